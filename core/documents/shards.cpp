// The part of Collection that ranks the documents of a group. Each shard ranks those that it has whole.
#include <algorithm>
#include <map>

#include "core/base/float_mode.hpp"
#include "core/base/parallel.hpp"
#include "core/documents/collection.hpp"
#include "core/documents/host_scores.hpp"

namespace nearside::documents {
namespace {

const uint32_t* words_of(const RowMask& mask) { return mask.resident != nullptr ? mask.resident : mask.host; }

}  // namespace

void Collection::enlist_members() {
  const auto members = layers_.group->member_snapshots();
  std::vector<std::vector<int64_t>> names(members.size());
  std::vector<int64_t> seen;
  for (size_t i = 0; i < members.size(); ++i) {
    const RowKeys& keys = members[i].first->ids().keys();
    const std::vector<int64_t> own_keys = keys.keys_from(0, keys.size());
    const std::vector<int64_t> group_keys = members[i].second->group_keys();
    names[i].assign(keys.end(), -1);
    for (size_t row = 0; row < own_keys.size(); ++row) names[i][own_keys[row]] = name_of(group_keys[row]);
    if (layers_.group->mode() == Group::Mode::replicas) continue;
    std::vector<int64_t> ids;
    std::ranges::unique_copy(names[i], std::back_inserter(ids));
    std::ranges::sort(ids);
    std::ranges::unique_copy(ids, std::back_inserter(seen));
  }
  std::ranges::sort(seen);
  for (size_t i = 1; i < seen.size(); ++i) {
    if (seen[i] == seen[i - 1] && seen[i] != -1 && (scattered_.empty() || scattered_.back() != seen[i]))
      scattered_.push_back(seen[i]);
  }
  for (size_t i = 0; i < members.size(); ++i) {
    if (members[i].first->size() == 0) continue;
    std::ranges::replace_if(
        names[i], [&](int64_t id) { return std::ranges::binary_search(scattered_, id); }, -1);
    members_.push_back({members[i].second, std::make_unique<const Collection>(*members[i].first, std::move(names[i]))});
  }
}

void Collection::rank_in_group(const Request& request, std::span<Hit> hits) const {
  std::span<const Member> asked = members_;
  if (layers_.group->mode() == Group::Mode::replicas && !asked.empty())
    asked = asked.subspan(next_replica_++ % asked.size(), 1);
  const std::vector<float> vectors = layers_.on_host(request.vectors, request.options);
  std::mutex merging;
  parallel_for(std::ssize(asked), [&](int64_t number) {
    const Member& member = asked[number];
    Request own = request;
    own.vectors = Rows::dense(vectors.data(), request.vectors.count, layers_.holder->dim());
    own.options = request.options.stops();
    std::map<const uint32_t*, std::pair<std::vector<uint32_t>, uint32_t>> translated;
    for (RowMask& mask : own.masks) {
      if (words_of(mask) == nullptr) continue;
      auto& [words, selected] = translated[words_of(mask)];
      if (words.empty()) {
        words = member.map->member_mask(words_of(mask), member.documents->engine_.ids().keys());
        selected = count_members(words);
      }
      mask = {.host = words.data(), .selected = selected};
    }
    std::vector<Hit> found(hits.size());
    member.documents->rank(own, found);
    const std::lock_guard lock(merging);
    for (size_t at = 0; at < hits.size(); at += request.k)
      merge_hits(hits.subspan(at, request.k), std::span(found).subspan(at, request.k));
  });
  if (!scattered_.empty()) rank_scattered(request, hits);
}

/// The host scores these documents, from the best matches on each shard.
void Collection::rank_scattered(const Request& request, std::span<Hit> hits) const {
  constexpr size_t kRowsAtOnce = 4'096;
  parallel_for(request.count(), [&](int64_t query) {
    const DefaultFloatMode mode;
    const Request own = request.slice(query, query + 1);
    const uint32_t* mask = own.masks.empty() ? nullptr : words_of(own.masks[0]);
    const IdSet candidates(own.candidates);
    for (auto next = scattered_.begin(); next != scattered_.end();) {
      request.options.check_deadline();
      KeyLists lists;
      std::vector<int64_t> ids;
      for (; next != scattered_.end() && lists.keys.size() < kRowsAtOnce; ++next) {
        if ((own.candidate_limits.empty() || candidates.find(*next) != kNotFound) && lists.append(parts_, *next))
          ids.push_back(*next);
      }
      const std::vector<Key> matches = best_matches(layers_, own.vectors, lists, request.options);
      const size_t count = own.weights.size();
      std::vector<Hit> found;
      for (size_t i = 0; i < ids.size() && matches[0] != kNoKey; ++i) {
        if (mask != nullptr && !has_position(mask, lists.keys[lists.starts[i]])) continue;
        const Key key = score_of(engine_.metric(), std::span(matches).subspan(i * count, count), own.weights, 0);
        found.push_back({static_cast<uint32_t>(key >> 32), ids[i]});
      }
      std::ranges::sort(found);
      merge_hits(hits.subspan(query * request.k, request.k), found);
    }
  });
}

}  // namespace nearside::documents
