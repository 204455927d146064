#include "gpu/workspace.hpp"

#include <algorithm>

#include "core/backend.hpp"

namespace nearside::gpu {
namespace {

/// The lists of the exact scan that may be handed over.
uint32_t exact_handovers(const SearchPlan& plan) {
  return plan.exact_slices > 1 && plan.exact_blocks > 1 ? plan.exact_blocks * plan.exact_keys.lists : 0;
}

ExactScan take_exact(Carver& carver, const SearchPlan& plan) {
  ExactScan exact;
  exact.blocks = plan.exact_blocks;
  exact.most_slices = plan.exact_slices;
  exact.keys = take_keys(carver, plan.exact_keys, plan.exact_blocks);
  exact.handover.keys = carver.take<Key>(size_t{exact_handovers(plan)} * plan.exact_keys.k);
  return exact;
}

FewSearch take_few(Carver& carver, const SearchShape& shape, const SearchPlan& plan) {
  const size_t queries = plan.batch;
  FewSearch few;
  few.scan_blocks = plan.scan_blocks;
  few.sift_blocks = plan.sift_blocks;
  few.cached_tiles = plan.cached_tiles;
  few.most_survivors = plan.most_survivors;
  few.bounds = carver.take<float>(queries * shape.tiles() * kTileRows);
  few.champions = carver.take<Key>(queries * plan.scan_blocks);
  few.keys = take_keys(carver, plan.rescore_keys, queries * plan.sift_blocks);
  few.handover.keys = carver.take<Key>(queries * plan.sift_blocks * shape.k);
  return few;
}

Refine take_refine(Carver& carver, const SearchPlan& plan) {
  Refine refine;
  refine.most_survivors = plan.most_survivors;
  refine.keys = take_keys(carver, plan.rescore_keys, plan.batch);
  refine.candidates.thresholds = carver.take<float>(plan.batch);
  refine.candidates.capacity = plan.candidate_capacity;
  refine.candidates.lists = carver.take<Candidates>(size_t{plan.batch} * plan.candidate_capacity);
  return refine;
}

Staging::Set take_set(Carver& carver, const SearchShape& shape, size_t queries) {
  return {
      .queries = carver.take<std::byte>(queries * shape.staged_query_bytes),
      .results = carver.take<std::byte>(queries * shape.staged_result_bytes),
      .mask_table = carver.take<const uint32_t*>(shape.mask_table ? queries : 0),
      .masks = carver.take<uint32_t>(shape.mask_table && shape.staged_masks ? queries * mask_words(shape.rows) : 0)};
}

}  // namespace

Staging::Staging(Carver& carver, const SearchShape& shape, uint32_t first, uint32_t later)
    : first_batch(std::min(first, later)), batch(later), piece(later) {
  sets[0] = take_set(carver, shape, batch);
  if (first_batch < shape.queries) sets[1] = take_set(carver, shape, batch);
  shared_mask = carver.take<uint32_t>(shape.staged_masks && !shape.mask_table ? mask_words(shape.rows) : 0);
}

KeySpace take_keys(Carver& carver, KeySpace keys, size_t blocks) {
  keys.scratch = carver.take<Key>(keys.scratch_keys() * blocks);
  return keys;
}

Workspace::Workspace(const SearchShape& shape, const SearchPlan& plan, std::byte* block) {
  Carver carver(block);
  staging = Staging(carver, shape, plan.first_batch, plan.batch);

  const size_t padded = round_up(plan.batch, kPanelQueries);
  queries.vectors = carver.take<float>(size_t{plan.batch} * shape.geometry.pitch);
  queries.bounds = carver.take<QueryBounds>(padded);
  queries.codes = carver.take<int8_t>(plan.path == Path::exact ? 0 : padded * shape.geometry.width);

  const size_t before_counters = carver.used();
  const uint32_t handovers = plan.path == Path::few ? plan.batch : exact_handovers(plan);
  counters = carver.take<uint32_t>(1);
  auto* handover_counters = carver.take<uint32_t>(size_t{handovers} * Handover::kCounters);
  auto* query_counters = carver.take<uint32_t>(plan.path == Path::exact ? 0 : plan.batch);
  counter_count = static_cast<uint32_t>((carver.used() - before_counters) / sizeof(uint32_t));

  if (plan.path == Path::few) {
    few = take_few(carver, shape, plan);
    few.handover.counters = handover_counters;
    few.survivors = query_counters;
    bytes = carver.used();
    return;
  }
  const SlowQueries slow{carver.take<uint32_t>(plan.path == Path::tensor ? plan.batch : 0), counters};
  Carver after_screen = carver;  // The exact scan starts once the screen is done with its memory.
  exact = take_exact(after_screen, plan);
  exact.handover.counters = handover_counters;
  if (plan.path == Path::tensor) {
    samples = plan.samples;
    samples.scores = carver.take<float>(size_t{plan.batch} * samples.per_query());
    refine = take_refine(carver, plan);
    refine.candidates.counts = query_counters;
    refine.slow = exact.only = slow;
  }
  bytes = std::max(carver.used(), after_screen.used());
}

size_t exact_scan_bytes(const SearchPlan& plan) {
  Carver carver(nullptr);
  take_exact(carver, plan);
  return carver.used();
}

}  // namespace nearside::gpu
