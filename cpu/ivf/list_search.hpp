#pragma once

#include "core/backend/operations.hpp"
#include "cpu/base/memory.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

void search_lists(const Kernels& kernels, TileOperations& tiles, const Lists& lists, const ListScan& scan,
                  const Search& search, ScratchGate& gate, Accounts& accounts);

}  // namespace nearside::cpu
