#include "core/documents/document_search.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "core/backend/caller_arrays.hpp"
#include "core/backend/host_copy.hpp"
#include "core/base/float_mode.hpp"
#include "core/base/parallel.hpp"
#include "core/documents/collection.hpp"
#include "core/documents/host_scores.hpp"

namespace nearside::documents {
namespace {

/// The most bytes of vectors and hits that are in hand at once.
constexpr int64_t kMaxPieceBytes = int64_t{256} << 20;
/// A query of one vector tries this many ordinary searches, each for kMoreRows times as many rows.
constexpr int kRowSearches = 4;
constexpr int64_t kMoreRows = 4;

/// One query of a call, as a row of Search::queries, so that the batcher can merge those of several calls.
struct QueryRecord {
  const DocumentSearch* call;
  int64_t number;
  const void* vectors;  ///< Those of the call, where the back end can read them.
  int64_t* matches;     ///< Those of the call, on the host.

  int64_t first() const { return call->limits[number]; }
  int64_t count() const { return call->limits[number + 1] - first(); }
  bool has_candidates() const { return !call->candidate_limits.empty(); }
  std::span<const float> weights() const {
    return call->weights.empty() ? std::span<const float>() : std::span(call->weights).subspan(first(), count());
  }
  Rows rows() const {
    Rows all = call->vectors;
    all.data = vectors;
    return all.slice(first(), count());
  }
};

/// Turns the best rows of one vector into its `k` best documents, or more. False if a row that is not among them could
/// matter. Only an exact search needs to see the end of a tie.
bool take_documents(Metric metric, float weight, std::span<const float> distances, std::span<const int64_t> ids,
                    size_t k, bool is_exact, std::vector<Hit>& found) {
  constexpr size_t kFewRows = 128;
  std::unordered_set<int64_t> seen;
  found.clear();
  size_t row = 0;
  for (; row < ids.size() && ids[row] != -1; ++row) {
    const auto cost = static_cast<uint32_t>(make_key(metric, distances[row], 0) >> 32);
    const Hit hit{static_cast<uint32_t>(make_key(metric, add_match(metric, 0, weight, cost), 0) >> 32), ids[row]};
    if (found.size() >= k && hit.cost > found.back().cost) break;
    if (ids.size() <= kFewRows ? std::ranges::find(found, hit.id, &Hit::id) == found.end() : seen.insert(hit.id).second)
      found.push_back(hit);
  }
  if (!std::ranges::is_sorted(found)) std::ranges::sort(found);
  return row < ids.size() || (!is_exact && found.size() >= k);
}

/// Answers some records of a search on one snapshot.
class Answer {
 public:
  Answer(const Engine& snapshot, const Search& search, bool is_exact)
      : engine_(snapshot),
        search_(search),
        records_(static_cast<const QueryRecord*>(search.queries.data), search.queries.count),
        k_(std::clamp<int64_t>(snapshot.size(), 1, search.k)),
        is_exact_(is_exact) {}

  void run() {
    Numbers single;
    Numbers several;
    Numbers given;
    for (int64_t i = 0; i < std::ssize(records_); ++i) {
      const QueryRecord& query = records_[i];
      if (engine_.size() == 0 || query.count() == 0 ||
          !std::ranges::all_of(query.weights(), [](float each) { return std::isfinite(each); })) {
        deliver(i, {});
        continue;
      }
      // A weight of 0 would turn an infinite distance into NaN, out of the rows' order.
      const bool is_single =
          query.count() == 1 && !is_exhaustive() && (query.weights().empty() || query.weights()[0] > 0);
      (query.has_candidates() ? given : is_single ? single : several).push_back(i);
    }
    // An exact search takes about as long for twice the rows, and an approximate one does not.
    int64_t rows = is_exact_ ? std::max(2 * k_, k_ + 4) : k_ + k_ / 2 + 1;
    for (int round = 0; round < kRowSearches && rows <= kMaxK && !single.empty(); ++round, rows *= kMoreRows)
      single = search_rows(single, std::min(rows, engine_.size()));
    several.insert(several.end(), single.begin(), single.end());
    rank(several);
    rank(given);
    write_matches();
  }

 private:
  using Numbers = std::vector<int64_t>;

  bool is_exhaustive() const { return records_[0].call->exhaustive; }

  /// The vectors stay where they are if they follow each other, and are otherwise copied to `storage`.
  Request gather(const Numbers& numbers, std::vector<float>& storage) const {
    Request request{
        .vectors = {}, .k = k_, .params = search_.params, .exhaustive = is_exhaustive(), .options = search_.options};
    std::vector<Rows> runs;
    const QueryRecord* last = nullptr;
    for (const int64_t number : numbers) {
      const QueryRecord& query = records_[number];
      if (last != nullptr && last->call == query.call && last->first() + last->count() == query.first()) {
        runs.back().count += query.count();
      } else {
        runs.push_back(query.rows());
      }
      last = &query;
      request.limits.push_back(request.limits.back() + query.count());
      request.weights.insert(request.weights.end(), query.weights().begin(), query.weights().end());
      request.weights.resize(request.limits.back(), 1);
      if (!search_.masks.empty()) request.masks.push_back(search_.masks[search_.masks.size() > 1 ? number : 0]);
      if (!query.has_candidates()) continue;
      const auto all = query.call->candidates.begin();
      const int64_t* limits = &query.call->candidate_limits[query.number];
      if (request.candidate_limits.empty()) request.candidate_limits.push_back(0);
      request.candidates.insert(request.candidates.end(), all + limits[0], all + limits[1]);
      request.candidate_limits.push_back(std::ssize(request.candidates));
    }
    request.vectors = runs[0];
    if (runs.size() == 1) return request;
    Backend& backend = *engine_.backend();
    storage.resize(request.limits.back() * engine_.dim());
    request.vectors = Rows::dense(storage.data(), request.limits.back(), engine_.dim());
    float* to = storage.data();
    for (Rows run : runs) {
      const HostCopy bytes(backend, run.row(0), run.extent(), search_.options);
      run.data = bytes.span().data();
      backend.host()->dense().convert(run, to, /*check=*/false, {});
      to += run.count * run.dim;
    }
    return request;
  }

  /// Answers queries of one vector from their best rows, and returns those for which so many are too few.
  Numbers search_rows(const Numbers& numbers, int64_t rows) {
    constexpr int64_t kQueriesPerTask = 256;
    std::vector<float> storage;
    const Request request = gather(numbers, storage);
    const std::vector<RowMask> masks = request.vector_masks();
    std::vector<uint8_t> settled(numbers.size());
    for_each_chunk(request.count(), (sizeof(float) + sizeof(int64_t)) * rows, [&](int64_t first, int64_t count) {
      const auto distances = std::make_unique_for_overwrite<float[]>(count * rows);
      const auto ids = std::make_unique_for_overwrite<int64_t[]>(count * rows);
      Search ordinary{request.vectors.slice(first, count), rows, distances.get(), ids.get()};
      ordinary.masks = masks.size() > 1 ? std::span(masks).subspan(first, count) : std::span(masks);
      ordinary.params = search_.params;
      ordinary.options = search_.options;
      ordinary.host_arrays = {ids.get(), distances.get(), ids.get()};
      engine_.search(ordinary);
      parallel_for(ceil_div(count, kQueriesPerTask), [&](int64_t task) {
        const DefaultFloatMode mode;
        std::vector<Hit> found;
        const auto width = static_cast<size_t>(rows);
        for (int64_t i = task * kQueriesPerTask; i < std::min(count, (task + 1) * kQueriesPerTask); ++i) {
          const bool is_settled =
              take_documents(engine_.metric(), request.weights[first + i], {&distances[i * rows], width},
                             {&ids[i * rows], width}, k_, is_exact_, found) ||
              rows == engine_.size();
          if (is_settled) deliver(numbers[first + i], found);
          settled[first + i] = is_settled;
        }
      });
    });
    Numbers left;
    for (size_t i = 0; i < numbers.size(); ++i) {
      if (settled[i] == 0) left.push_back(numbers[i]);
    }
    return left;
  }

  void rank(const Numbers& numbers) {
    if (numbers.empty()) return;
    std::vector<float> storage;
    std::vector<Hit> found(numbers.size() * k_);
    Collection::of(engine_)->rank(gather(numbers, storage), found);
    for (size_t i = 0; i < numbers.size(); ++i) deliver(numbers[i], std::span(found).subspan(i * k_, k_));
  }

  /// Writes a query's results, and padding after them.
  void deliver(int64_t query, std::span<const Hit> hits) const {
    for (int64_t i = 0; i < search_.k; ++i) {
      const Hit hit = i < std::ssize(hits) ? hits[i] : Hit();
      search_.labels[query * search_.k + i] = hit.id;
      if (search_.distances == nullptr) continue;
      search_.distances[query * search_.k + i] =
          distance_of(engine_.metric(), hit.is_padding() ? kNoKey : Key{hit.cost} << 32);
    }
  }

  void write_matches() {
    if (std::ranges::none_of(records_, [](const QueryRecord& query) { return query.matches != nullptr; })) return;
    const std::shared_ptr<const Collection> collection = Collection::of(engine_);
    parallel_for(std::ssize(records_), [&](int64_t number) {
      const QueryRecord& query = records_[number];
      if (query.matches == nullptr) return;
      search_.options.check_deadline();
      int64_t* out = query.matches + query.first() * search_.k;
      std::fill_n(out, query.count() * search_.k, -1);
      KeyLists lists;
      for (const int64_t id : std::span(search_.labels + number * search_.k, k_)) {
        if (id != -1) lists.append(collection->parts(), id);
      }
      if (lists.count() == 0) return;
      const std::vector<Key> best = best_matches(collection->layers(), query.rows(), lists, search_.options);
      for (int64_t i = 0; i < std::ssize(best); ++i)
        out[i % query.count() * search_.k + i / query.count()] = position_of(best[i]);
    });
  }

  const Engine& engine_;
  const Search& search_;
  std::span<const QueryRecord> records_;
  int64_t k_;  ///< No more than there can be documents.
  bool is_exact_;
};

void answer_records(const Engine& snapshot, const Search& search) {
  const DefaultFloatMode mode;
  const Layers layers(snapshot);
  const auto* records = static_cast<const QueryRecord*>(search.queries.data);
  const int64_t hit_bytes = int64_t{sizeof(Hit)} * std::min(search.k, snapshot.size());
  for (int64_t first = 0, end = 0; first < search.queries.count; first = end) {
    for (int64_t bytes = 0; end < search.queries.count && bytes < kMaxPieceBytes &&
                            records[end].call->exhaustive == records[first].call->exhaustive;
         ++end) {
      bytes += hit_bytes + int64_t{sizeof(float)} * snapshot.dim() * records[end].count();
    }
    const Search piece = search.slice(first, end - first);
    Answer(snapshot, piece, /*is_exact=*/layers.depth(search.k, search.params) == 0).run();
  }
}

}  // namespace

void search_documents(const Index& index, const DocumentSearch& search, const Selection& selection) {
  Backend& backend = *index.backend();
  const int64_t results = search.count() * search.k;
  const int64_t match_count = search.matches != nullptr ? search.vectors.count * search.k : 0;
  CallerArrays arrays(backend, search.options);
  const Rows vectors = arrays.input(search.vectors);
  const HostTarget scores(backend, arrays.output(search.scores, results), results);
  const HostTarget ids(backend, arrays.output(search.ids, results), results);
  const HostTarget matches(backend, arrays.output(search.matches, match_count), match_count);
  std::vector<QueryRecord> records(search.count());
  for (int64_t i = 0; i < search.count(); ++i) records[i] = {&search, i, vectors.data, matches.data()};
  arrays.run([&](const CallOptions& call) {
    const Rows rows{records.data(), search.count(), sizeof(QueryRecord), Element::u8, sizeof(QueryRecord)};
    Search ordinary{rows, search.k, scores.data(), ids.data()};
    ordinary.params = search.params;
    ordinary.options = call;
    ordinary.answer = answer_records;
    index.search(ordinary, selection);
    scores.deliver(call);
    ids.deliver(call);
    matches.deliver(call);
  });
}

}  // namespace nearside::documents
