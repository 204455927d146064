#include "core/documents/host_scores.hpp"

#include <algorithm>
#include <cmath>

#include "core/base/float_mode.hpp"
#include "core/base/parallel.hpp"

namespace nearside::documents {
namespace {

constexpr int64_t kStrip = 32;           // Rows, and vectors, in one call of HostMath::distances().
constexpr int64_t kTaskFloats = 65'536;  // A task's rows stay in a core's cache.

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

/// The rows of some documents, as float32.
class LoadedRows {
 public:
  LoadedRows(const Engine& holder, const KeyLists& documents)
      : holder_(holder),
        starts_(documents.starts),
        values_(*holder.backend()->host(), documents.keys.size() * holder.dim()) {
    if (!documents.keys.empty()) holder.read(documents.keys, values_.data());
  }

  /// As best_matches(), for the documents from `first` up to `end`.
  void match(std::span<const float> vectors, int64_t first, int64_t end, std::vector<Key>& best) const {
    const int dim = holder_.dim();
    const Metric metric = holder_.metric();
    const int64_t count = std::ssize(vectors) / dim;
    best.assign((end - first) * count, kNoKey);
    std::array<const float*, kStrip> queries{};
    std::array<const float*, kStrip> rows{};
    std::array<float, kStrip * kStrip> distances;  // NOLINT(*-member-init): it is written before each read.
    for (int64_t vector = 0; vector < count; vector += kStrip) {
      const int64_t width = std::min(kStrip, count - vector);
      for (int64_t i = 0; i < width; ++i) queries[i] = &vectors[(vector + i) * dim];
      int64_t document = first;
      for (int64_t row = starts_[first]; row < starts_[end]; row += kStrip) {
        const int64_t height = std::min(kStrip, starts_[end] - row);
        for (int64_t j = 0; j < height; ++j) rows[j] = values_.data() + (row + j) * dim;
        holder_.backend()->host_math().distances(metric, dim, std::span(queries).first(width),
                                                 std::span(rows).first(height), distances.data());
        for (int64_t j = 0; j < height; ++j) {
          while (row + j >= starts_[document + 1]) ++document;
          Key* own = &best[(document - first) * count + vector];
          const auto place = static_cast<uint32_t>(row + j - starts_[document]);
          for (int64_t i = 0; i < width; ++i)
            own[i] = std::min(own[i], make_key(metric, distances[i * kStrip + j], place));
        }
      }
    }
  }

 private:
  const Engine& holder_;
  std::span<const int64_t> starts_;
  Temporary<float> values_;
};

class HostRanking {
 public:
  HostRanking(const Engine& holder, const DocumentTable& table, const DocumentQueries& queries, std::span<Key> best)
      : holder_(holder), table_(table), queries_(queries), best_(best), locks_(queries.count()) {
    std::ranges::fill(best, kNoKey);
    for (int64_t query = 0; query < queries.count(); ++query) {
      if (all_finite(vectors_of(query))) finite_.push_back(query);
    }
  }

  void run() {
    if (queries_.candidate_limits.empty()) {
      std::vector<uint32_t> documents;
      for (uint32_t document = 0; document < table_.count; ++document) {
        const auto allows = [&](int64_t query) { return table_.allows(mask_of(query), document); };
        if (std::ranges::any_of(finite_, allows)) documents.push_back(document);
      }
      rank(documents, finite_);
    } else {
      parallel_for(std::ssize(finite_), [&](int64_t i) { rank(candidates_of(finite_[i]), {&finite_[i], 1}); });
    }
    for (int64_t query = 0; query < queries_.count(); ++query) std::ranges::sort(heap_of(query));
  }

 private:
  std::span<const float> vectors_of(int64_t query) const {
    const std::span<const int64_t> limits = queries_.limits;
    return {queries_.vectors + limits[query] * holder_.dim(), queries_.vectors + limits[query + 1] * holder_.dim()};
  }

  const uint32_t* mask_of(int64_t query) const { return queries_.masks.empty() ? nullptr : queries_.masks[query].host; }
  std::span<Key> heap_of(int64_t query) const { return best_.subspan(query * queries_.k, queries_.k); }

  std::vector<uint32_t> candidates_of(int64_t query) const {
    std::vector<uint32_t> documents;
    for (int64_t i = queries_.candidate_limits[query]; i < queries_.candidate_limits[query + 1]; ++i) {
      const uint32_t document = table_.find(queries_.candidates[i]);
      if (document < table_.count && table_.allows(mask_of(query), document)) documents.push_back(document);
    }
    std::ranges::sort(documents);
    documents.erase(std::unique(documents.begin(), documents.end()), documents.end());
    return documents;
  }

  /// Each task reads the rows of a few documents once, for all the queries.
  void rank(std::span<const uint32_t> documents, std::span<const int64_t> queries) {
    std::vector<size_t> cuts{0};
    int64_t floats = 0;
    for (size_t i = 0; i < documents.size(); ++i) {
      floats += int64_t{table_.starts[documents[i] + 1] - table_.starts[documents[i]]} * std::max(holder_.dim(), 64);
      if (floats < kTaskFloats && i + 1 < documents.size()) continue;
      cuts.push_back(i + 1);
      floats = 0;
    }
    parallel_for(std::ssize(cuts) - 1, [&](int64_t task) {
      const DefaultFloatMode mode;
      const std::span<const uint32_t> own = documents.subspan(cuts[task], cuts[task + 1] - cuts[task]);
      KeyLists lists;
      for (const uint32_t document : own) lists.append(table_, document);
      const LoadedRows rows(holder_, lists);
      std::vector<Key> matches;
      for (const int64_t query : queries) {
        queries_.options.check_deadline();
        const auto allowed = [&](uint32_t document) { return table_.allows(mask_of(query), document); };
        for (auto first = own.begin(); (first = std::find_if(first, own.end(), allowed)) != own.end();) {
          const auto end = std::find_if_not(first, own.end(), allowed);
          rows.match(vectors_of(query), first - own.begin(), end - own.begin(), matches);
          offer(query, {first, end}, matches);
          first = end;
        }
      }
    });
  }

  void offer(int64_t query, std::span<const uint32_t> documents, std::span<Key> matches) {
    const size_t count = queries_.limits[query + 1] - queries_.limits[query];
    const std::span<const float> weights = queries_.weights.subspan(queries_.limits[query], count);
    for (size_t i = 0; i < documents.size(); ++i)
      matches[i] = score_of(holder_.metric(), matches.subspan(i * count, count), weights, documents[i]);
    const std::span<Key> heap = heap_of(query);
    const std::lock_guard lock(locks_[query]);
    for (const Key key : matches.first(documents.size())) {
      if (key >= heap.front()) continue;
      std::ranges::pop_heap(heap);
      heap.back() = key;
      std::ranges::push_heap(heap);
    }
  }

  const Engine& holder_;
  const DocumentTable& table_;
  const DocumentQueries& queries_;
  std::span<Key> best_;
  std::vector<std::mutex> locks_;
  std::vector<int64_t> finite_;
};

/// Lowers `best` by the matches among the rows that one member of a group has.
void match_in_member(const Engine& member, const ShardRowMap& map, const Rows& query, const KeyLists& documents,
                     const CallOptions& options, std::vector<Key>& best) {
  KeyLists own;
  std::vector<uint32_t> places;
  for (int64_t document = 0; document < documents.count(); ++document) {
    for (int64_t i = documents.starts[document]; i < documents.starts[document + 1]; ++i) {
      const std::optional<int64_t> slot = map.find(documents.keys[i]);
      if (!slot) continue;
      own.keys.push_back(map.member_key(*slot, member.ids().keys()));
      places.push_back(static_cast<uint32_t>(i - documents.starts[document]));
    }
    own.starts.push_back(std::ssize(own.keys));
  }
  if (own.keys.empty()) return;
  const std::vector<Key> found = best_matches(Layers(member), query, own, options);
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i] == kNoKey) continue;
    best[i] = std::min(best[i], found[i] >> 32 << 32 | places[own.starts[i / query.count] + position_of(found[i])]);
  }
}

}  // namespace

Key score_of(Metric metric, std::span<const Key> matches, std::span<const float> weights, uint32_t document) {
  float score = 0;
  for (size_t i = 0; i < matches.size(); ++i)
    score = add_match(metric, score, weights[i], static_cast<uint32_t>(matches[i] >> 32));
  return make_key(metric, score, document);
}

void rank_on_host(const Engine& holder, const DocumentTable& table, const DocumentQueries& queries,
                  std::span<Key> best) {
  HostRanking(holder, table, queries, best).run();
}

std::vector<Key> best_matches(const Layers& layers, const Rows& query, const KeyLists& documents,
                              const CallOptions& options) {
  const std::vector<float> vectors = layers.on_host(query, options);
  std::vector<Key> best(documents.count() * query.count, kNoKey);
  if (!all_finite(vectors)) return best;
  if (layers.group == nullptr) {
    const DefaultFloatMode mode;
    LoadedRows(*layers.holder, documents).match(vectors, 0, documents.count(), best);
    return best;
  }
  for (const auto& [member, map] : layers.group->member_snapshots()) {
    match_in_member(*member, *map, Rows::dense(vectors.data(), query.count, layers.holder->dim()), documents,
                    options.stops(), best);
    if (layers.group->mode() == Group::Mode::replicas) break;
  }
  return best;
}

}  // namespace nearside::documents
