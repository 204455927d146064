// Ranking the documents of one index. shards.cpp does it for a group.
#include "core/documents/collection.hpp"

#include <algorithm>
#include <map>

#include "core/backend/host_charge.hpp"
#include "core/backend/host_copy.hpp"
#include "core/documents/host_scores.hpp"

namespace nearside::documents {
namespace {

/// Fewer rows are scored in about the time that a screen takes to launch.
constexpr int64_t kMinScreenedRows = 2'048;
/// Scoring a row in float32 takes about this many times as long as screening it.
constexpr int64_t kScoringCost = 32;
/// A query that finds too few documents looks this many times deeper, and past a limit scores them all.
constexpr int64_t kDeepening = 8;
constexpr int64_t kMaxDeepened = 16'384;

std::vector<int64_t> rebased(std::span<const int64_t> limits) {
  std::vector<int64_t> own(limits.begin(), limits.end());
  for (int64_t& limit : own) limit -= limits.front();
  return own;
}

/// Calls rank(span<Key>), which fills in `k` keys for each query, and merges those into the hits.
template <typename Rank>
void merge_keys(const Part& part, int64_t queries, int64_t k, std::span<Hit> hits, Rank rank) {
  std::vector<Key> keys(queries * k);
  rank(std::span(keys));
  const int64_t* ids = part.table().ids;
  const size_t width = hits.size() / queries;
  std::vector<Hit> found;
  for (int64_t query = 0; query < queries; ++query) {
    found.clear();
    for (const Key key : std::span(keys).subspan(query * k, k)) {
      if (key != kNoKey) found.push_back({static_cast<uint32_t>(key >> 32), ids[position_of(key)]});
    }
    merge_hits(hits.subspan(query * width, width), found);
  }
}

}  // namespace

Request Request::slice(int64_t first, int64_t end) const {
  Request part{.vectors = vectors.slice(limits[first], limits[end] - limits[first]),
               .limits = rebased(std::span(limits).subspan(first, end - first + 1)),
               .weights = {weights.begin() + limits[first], weights.begin() + limits[end]},
               .k = k,
               .params = params,
               .exhaustive = exhaustive,
               .options = options};
  if (!masks.empty()) part.masks.assign(masks.begin() + first, masks.begin() + end);
  if (candidate_limits.empty()) return part;
  part.candidates.assign(candidates.begin() + candidate_limits[first], candidates.begin() + candidate_limits[end]);
  part.candidate_limits = rebased(std::span(candidate_limits).subspan(first, end - first + 1));
  return part;
}

std::vector<RowMask> Request::vector_masks() const {
  if (masks.empty()) return {};
  const auto is_first = [&](const RowMask& mask) {
    return mask.host == masks[0].host && mask.resident == masks[0].resident;
  };
  if (std::ranges::all_of(masks, is_first)) return {masks[0]};
  std::vector<RowMask> each;
  for (int64_t query = 0; query < count(); ++query) each.resize(limits[query + 1], masks[query]);
  return each;
}

void merge_hits(std::span<Hit> hits, std::span<const Hit> more) {
  if (hits.front().is_padding())
    return void(std::ranges::copy(more.first(std::min(more.size(), hits.size())), hits.begin()));
  std::vector<Hit> both(hits.size() + more.size());
  std::merge(hits.begin(), hits.end(), more.begin(), more.end(), both.begin());
  std::copy_n(both.begin(), hits.size(), hits.begin());
}

std::shared_ptr<const Collection> Collection::of(const Engine& snapshot) {
  Memo& memo = snapshot.memo();
  const std::lock_guard lock(memo.mutex);
  if (!memo.value) memo.value = std::make_shared<const Collection>(snapshot);
  return std::static_pointer_cast<const Collection>(memo.value);
}

Collection::Collection(const Engine& snapshot) : engine_(snapshot), layers_(snapshot), parts_(parts_of(snapshot)) {
  if (layers_.group != nullptr) enlist_members();
}

Collection::Collection(const Engine& member, std::vector<int64_t> names)
    : engine_(member),
      layers_(member),
      charge_(charge_host(member.backend(), Purpose::ids, sizeof(int64_t) * names.size())),
      names_(std::move(names)) {
  std::vector<KeyRun> runs;
  for (int64_t key = 0; key < std::ssize(names_); ++key) extend(runs, names_[key], key);
  parts_.push_back({std::make_shared<const Segment>(member.backend(), std::move(runs))});
  if (layers_.group != nullptr) enlist_members();
}

void Collection::rank(const Request& request, std::span<Hit> hits) const {
  if (layers_.group != nullptr) return rank_in_group(request, hits);
  const bool finds = request.candidate_limits.empty() && !request.exhaustive;
  rank_at_depth(request, finds ? layers_.depth(request.k, request.params) : 0, hits);
}

void Collection::rank_at_depth(const Request& request, int64_t depth, std::span<Hit> hits) const {
  const int64_t k = request.k;
  const size_t vector_bytes = layers_.transformed(request.vectors).row_bytes() + sizeof(int64_t) * depth;
  const auto most = static_cast<int64_t>(engine_.backend()->chunk_bytes() / vector_bytes);
  for (int64_t first = 0, end = 0; first < request.count(); first = end) {
    for (++end; end < request.count() && request.limits[end + 1] - request.limits[first] <= most;) ++end;
    rank_chunk(request.slice(first, end), depth, hits.subspan(first * k, (end - first) * k));
  }

  // The rows that a query has found may all be in a few documents.
  int64_t longest = 0;
  for (const Part& part : parts_) longest = std::max(longest, part.segment->longest());
  const int64_t enough = std::min({k * longest, engine_.size(), kMaxK});
  if (depth == 0 || depth >= enough) return;
  const int64_t deeper = std::min(kDeepening * depth, enough);
  const auto is_short = [&](int64_t query) { return hits[query * k + k - 1].is_padding(); };
  for (int64_t first = 0, end = 0; first < request.count(); first = end + 1) {
    for (end = first; end < request.count() && is_short(end);) ++end;
    if (end == first) continue;
    const std::span<Hit> again = hits.subspan(first * k, (end - first) * k);
    std::ranges::fill(again, Hit());
    rank_at_depth(request.slice(first, end), deeper <= kMaxDeepened ? deeper : 0, again);
  }
}

void Collection::rank_chunk(const Request& request, int64_t depth, std::span<Hit> hits) const {
  Backend& backend = *engine_.backend();
  const CallOptions& options = request.options;
  const int dim = layers_.holder->dim();
  const Temporary<float> values(backend, request.vectors.count * dim, options);
  const Dense vectors{values.data(), request.vectors.count, dim};
  layers_.transformed(request.vectors).read(backend, 0, vectors, RowSource::NotFinite::pass, options);

  const bool on_gpu = backend.documents() != nullptr && backend.documents()->takes(Geometry::of(dim)) &&
                      (layers_.tiles != nullptr || layers_.lists != nullptr);
  const size_t given = on_gpu ? request.candidates.size() : 0;
  const Temporary<int64_t> ids(backend, depth > 0 ? vectors.count * depth : given, options);
  std::vector<int64_t> limits = request.candidate_limits;
  if (given > 0) backend.copy(ids.data(), request.candidates.data(), sizeof(int64_t) * given, options);
  if (depth > 0) {
    find_candidates(request, vectors, depth, ids.data());
    for (const int64_t limit : request.limits) limits.push_back(limit * depth);
  }
  const DocumentQueries queries{vectors.data,
                                request.limits,
                                request.weights,
                                request.masks,
                                ids.data() != nullptr ? ids.data() : request.candidates.data(),
                                limits,
                                request.k,
                                options};
  on_gpu ? score_on_device(queries, hits) : score_on_host(queries, hits);
}

void Collection::find_candidates(const Request& request, const Dense& vectors, int64_t depth, int64_t* ids) const {
  const std::vector<RowMask> masks = request.vector_masks();
  Search search{.queries = vectors.rows(), .k = depth, .labels = ids, .masks = masks};
  search.params = request.params;
  search.options = request.options;
  Backend& backend = *engine_.backend();
  if (backend.device() == Backend::kCpu) search.note_host_arrays();
  if (!names_.empty()) {
    search.label_kind = Labels::keys;
    search.naming.ids = search.host_ids = names_.data();
    if (backend.device() != Backend::kCpu) {
      const std::lock_guard lock(mutex_);
      if (!resident_names_) resident_names_ = resident_copy(backend, std::span(names_), Purpose::ids);
      search.naming.ids = resident_names_->as<int64_t>();
    }
  }
  const auto dead = engine_.ids().label(search);
  layers_.finder->search(search);
}

void Collection::score_on_host(DocumentQueries queries, std::span<Hit> hits) const {
  Backend& backend = *engine_.backend();
  const HostCopy vectors(backend, queries.vectors, queries.limits.back() * layers_.holder->dim(), queries.options);
  const HostCopy candidates(backend, queries.candidates,
                            queries.candidate_limits.empty() ? 0 : queries.candidate_limits.back(), queries.options);
  std::map<const uint32_t*, HostCopy<uint32_t>> words;
  std::vector<RowMask> masks(queries.masks.begin(), queries.masks.end());
  for (RowMask& mask : masks) {
    if (mask.resident == nullptr) continue;
    const auto count = static_cast<int64_t>(mask_words(engine_.ids().keys().end()));
    mask = {words.try_emplace(mask.resident, backend, mask.resident, count).first->second.span().data()};
  }
  queries.vectors = vectors.span().data();
  queries.candidates = candidates.span().data();
  queries.masks = masks;
  const int64_t k = queries.k;
  for (const Part& part : parts_) {
    queries.k = std::min<int64_t>(k, part.table().count);
    if (queries.k == 0) continue;
    merge_keys(part, queries.count(), queries.k, hits,
               [&](std::span<Key> keys) { rank_on_host(*layers_.holder, part.table(), queries, keys); });
  }
}

void Collection::score_on_device(DocumentQueries queries, std::span<Hit> hits) const {
  Backend& backend = *engine_.backend();
  const OnDevice device = on_device();
  const size_t mask_bytes = sizeof(uint32_t) * mask_words(engine_.ids().keys().end());
  std::map<const uint32_t*, std::shared_ptr<void>> words;
  std::vector<RowMask> masks(queries.masks.begin(), queries.masks.end());
  int64_t selected = masks.empty() ? engine_.size() * queries.count() : 0;
  for (RowMask& mask : masks) {
    selected += mask.selected ? *mask.selected : engine_.size();
    if (mask.resident != nullptr || mask.host == nullptr) continue;
    std::shared_ptr<void>& copy = words[mask.host];
    if (!copy) {
      copy = backend.borrow(mask_bytes, queries.options);
      backend.copy(copy.get(), mask.host, mask_bytes, queries.options);
    }
    mask.resident = static_cast<const uint32_t*>(copy.get());
  }
  queries.masks = masks;
  const bool screens =
      layers_.exact && queries.candidate_limits.empty() && selected / queries.count() * kScoringCost >= engine_.size();
  const int64_t k = queries.k;
  for (size_t i = 0; i < parts_.size(); ++i) {
    const Part& part = parts_[i];
    queries.k = std::min<int64_t>(k, part.table().count);
    if (queries.k == 0) continue;
    const DocumentScreen* screen =
        screens && part.segment->rows() >= kMinScreenedRows
            ? part.segment->screen(device.rows, part.table(), engine_.serial(), queries.options)
            : nullptr;
    merge_keys(part, queries.count(), queries.k, hits, [&](std::span<Key> keys) {
      backend.documents()->rank(device.rows, device.tables[i], screen, queries, keys);
    });
  }
}

Collection::OnDevice Collection::on_device() const {
  Backend& backend = *engine_.backend();
  OnDevice device{{Geometry::of(layers_.holder->dim()), engine_.metric()}, {}, {}, {}};
  DocumentRows& rows = device.rows;
  if (layers_.tiles != nullptr) {
    device.tiles = layers_.tiles->pin(/*outlives_call=*/false);
    rows.store = device.tiles.view;
  } else {
    device.lists = layers_.lists->pin(/*outlives_call=*/false);
    rows.store = device.lists.lists.centroids;
    rows.lists = device.lists.lists.view;
    rows.list_count = static_cast<uint32_t>(layers_.lists->centroids().size());
  }
  for (const Part& part : parts_) device.tables.push_back(part.segment->resident());

  const std::lock_guard lock(mutex_);
  if (!slots_ && (rows.list_count > 0 || rows.store.key_offsets != nullptr)) {
    std::unique_ptr<Buffer> slots = backend.make_buffer(sizeof(uint32_t) * engine_.ids().keys().end(), Purpose::ids);
    backend.documents()->locate(rows, slots->as<uint32_t>());
    slots_ = std::move(slots);
  }
  if (!gone_ && !parts_[0].gone.empty()) gone_ = resident_copy(backend, std::span(parts_[0].gone), Purpose::ids);
  if (slots_) rows.slots = slots_->as<uint32_t>();
  if (gone_) device.tables[0].gone = gone_->as<uint32_t>();
  return device;
}

}  // namespace nearside::documents
