#include "gpu/flat/workspace.hpp"

#include <algorithm>

#include "core/backend/backend.hpp"

namespace nearside::gpu {
namespace {

/// Top-k lists that the exact scan may write to its MergeBuffer.
uint32_t exact_merge_slots(const SearchPlan& plan) {
  return plan.exact_slices > 1 && plan.exact_blocks > 1 ? plan.exact_blocks * plan.exact_keys.lists : 0;
}

ExactScan take_exact(BumpAllocator& arena, const SearchPlan& plan) {
  ExactScan exact;
  exact.blocks = plan.exact_blocks;
  exact.max_slices = plan.exact_slices;
  exact.keys = take_keys(arena, plan.exact_keys, plan.exact_blocks);
  exact.merge_buffer.keys = arena.take<Key>(size_t{exact_merge_slots(plan)} * plan.exact_keys.k);
  return exact;
}

FewSearch take_few(BumpAllocator& arena, const SearchShape& shape, const SearchPlan& plan) {
  const size_t queries = plan.batch;
  FewSearch few;
  few.scan_blocks = plan.scan_blocks;
  few.refine_blocks = plan.refine_blocks;
  few.cached_tiles = plan.cached_tiles;
  few.max_survivors = plan.max_survivors;
  few.bounds = arena.take<float>(queries * shape.tiles() * kTileRows);
  few.block_best = arena.take<Key>(queries * plan.scan_blocks);
  few.keys = take_keys(arena, plan.rescore_keys, queries * plan.refine_blocks);
  few.merge_buffer.keys = arena.take<Key>(queries * plan.refine_blocks * shape.k);
  return few;
}

Refine take_refine(BumpAllocator& arena, const SearchPlan& plan) {
  Refine refine;
  refine.max_survivors = plan.max_survivors;
  refine.keys = take_keys(arena, plan.rescore_keys, plan.batch);
  refine.candidates.thresholds = arena.take<float>(plan.batch);
  refine.candidates.capacity = plan.candidate_capacity;
  refine.candidates.lists = arena.take<Candidates>(size_t{plan.batch} * plan.candidate_capacity);
  return refine;
}

}  // namespace

Workspace::Workspace(const SearchShape& shape, const SearchPlan& plan, std::byte* block) {
  BumpAllocator arena(block);
  staging = Staging(arena, shape, plan.first_batch, plan.batch);

  const size_t padded = round_up(plan.batch, kQueryTileSize);
  queries.vectors = arena.take<float>(size_t{plan.batch} * shape.geometry.pitch);
  queries.bounds = arena.take<QueryBounds>(padded);
  queries.codes = arena.take<int8_t>(plan.path == Path::exact ? 0 : padded * shape.geometry.width);

  const size_t before_counters = arena.used();
  const uint32_t merge_slots = plan.path == Path::few ? plan.batch : exact_merge_slots(plan);
  counters = arena.take<uint32_t>(1);
  auto* merge_counters = arena.take<uint32_t>(size_t{merge_slots} * MergeBuffer::kCounters);
  auto* query_counters = arena.take<uint32_t>(plan.path == Path::exact ? 0 : plan.batch);
  counter_count = static_cast<uint32_t>((arena.used() - before_counters) / sizeof(uint32_t));

  if (plan.path == Path::few) {
    few = take_few(arena, shape, plan);
    few.merge_buffer.counters = merge_counters;
    few.survivors = query_counters;
    bytes = arena.used();
    return;
  }
  const SlowQueries slow{arena.take<uint32_t>(plan.path == Path::tensor ? plan.batch : 0), counters};
  BumpAllocator after_screen = arena;  // The exact scan starts once the screen is done with its memory.
  exact = take_exact(after_screen, plan);
  exact.merge_buffer.counters = merge_counters;
  if (plan.path == Path::tensor) {
    samples = plan.samples;
    samples.scores = arena.take<float>(size_t{plan.batch} * samples.per_query());
    refine = take_refine(arena, plan);
    refine.candidates.counts = query_counters;
    refine.slow = exact.only = slow;
  }
  bytes = std::max(arena.used(), after_screen.used());
}

size_t exact_scan_bytes(const SearchPlan& plan) {
  BumpAllocator arena(nullptr);
  take_exact(arena, plan);
  return arena.used();
}

}  // namespace nearside::gpu
