// Writes, moves and reads the rows of RaBitQ lists. ListOperations (core/backend/operations.hpp) describes each.
#pragma once

#include "core/backend/operations.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

/// `job.x` has the residuals.
void encode_rabitq(const Kernels& kernels, const Encoding& job);
/// All but the patches.
void place_rabitq(const ListsView& view, const Placement& placement);
void read_rabitq(const Lists& lists, std::span<const uint32_t> slots, const SlotContents& out);

}  // namespace nearside::cpu
