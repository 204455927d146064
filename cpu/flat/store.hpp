#pragma once

#include <memory>

#include "core/backend/backend.hpp"
#include "cpu/flat/table.hpp"

namespace nearside::cpu {

/// The stores that share `accounts` should share `gate`.
std::unique_ptr<RowStore> make_store(const Space& space, std::shared_ptr<Accounts> accounts,
                                     std::shared_ptr<ScratchGate> gate);

/// That of a store from make_store().
const Table& table_of(const RowStore& store);

}  // namespace nearside::cpu
