#include "gpu/select/staging.hpp"

#include "core/backend/search.hpp"

namespace nearside::gpu {

namespace {

Staging::Set take_set(BumpAllocator& arena, const SearchShape& shape, size_t queries) {
  return {.queries = arena.take<std::byte>(queries * shape.staged_query_bytes),
          .results = arena.take<std::byte>(queries * shape.staged_result_bytes),
          .mask_table = arena.take<const uint32_t*>(shape.mask_table ? queries : 0),
          .masks = arena.take<uint32_t>(shape.mask_table && shape.staged_masks ? queries * mask_words(shape.rows) : 0)};
}

}  // namespace

Staging::Staging(BumpAllocator& arena, const SearchShape& shape, uint32_t first, uint32_t later)
    : first_batch(std::min(first, later)), batch(later), piece(later) {
  sets[0] = take_set(arena, shape, batch);
  if (first_batch < shape.queries) sets[1] = take_set(arena, shape, batch);
  shared_mask = arena.take<uint32_t>(shape.staged_masks && !shape.mask_table ? mask_words(shape.rows) : 0);
}

KeySpace take_keys(BumpAllocator& arena, KeySpace keys, size_t blocks) {
  keys.scratch = arena.take<Key>(keys.scratch_keys() * blocks);
  return keys;
}

}  // namespace nearside::gpu
