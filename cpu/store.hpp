#pragma once

#include <memory>

#include "core/backend.hpp"
#include "cpu/block.hpp"

namespace nearside::cpu {

/// The stores that share `accounts` should share `gate`.
std::unique_ptr<RowStore> make_store(const Space& space, std::shared_ptr<Accounts> accounts,
                                     std::shared_ptr<ScratchGate> gate);

}  // namespace nearside::cpu
