#pragma once

#include "core/operations.hpp"
#include "cpu/kernels.hpp"
#include "cpu/memory.hpp"

namespace nearside::cpu {

void search_lists(const Kernels& kernels, const Lists& lists, const ListScan& scan, const Search& search,
                  ScratchGate& gate, Accounts& accounts);

}  // namespace nearside::cpu
