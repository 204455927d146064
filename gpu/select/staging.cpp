#include "gpu/select/staging.hpp"

namespace nearside::gpu {

namespace {

/// One mask for all queries is placed once, in the first set.
Staging::Set take_set(BumpAllocator& arena, const SearchShape& shape, size_t queries, bool first) {
  const size_t masks = shape.mask_table ? queries : first ? 1 : 0;
  return {.queries = arena.take<std::byte>(queries * shape.staged_query_bytes),
          .results = arena.take<std::byte>(queries * shape.staged_result_bytes),
          .mask_table = arena.take<const uint32_t*>(shape.mask_table ? queries + std::min(masks, shape.slot_masks) : 0),
          .masks = arena.take<uint32_t>(std::min(masks, shape.staged_masks) * shape.staged_mask_words),
          .slot_masks = arena.take<uint32_t>(std::min(masks, shape.slot_masks) * shape.slot_mask_words)};
}

}  // namespace

Staging::Staging(BumpAllocator& arena, const SearchShape& shape, uint32_t first, uint32_t later)
    : first_batch(std::min(first, later)), batch(later), piece(later) {
  sets[0] = take_set(arena, shape, batch, /*first=*/true);
  if (first_batch < shape.queries) sets[1] = take_set(arena, shape, batch, /*first=*/false);
}

KeySpace take_keys(BumpAllocator& arena, KeySpace keys, size_t blocks) {
  keys.scratch = arena.take<Key>(keys.scratch_keys() * blocks);
  return keys;
}

}  // namespace nearside::gpu
