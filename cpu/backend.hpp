#pragma once

#include <memory>

#include "core/backend/backend.hpp"

namespace nearside::cpu {

/// Its memory is charged to Pool::host.
/// With no `caller_memory`, every array is taken for ordinary host memory.
std::shared_ptr<Backend> make_backend(std::shared_ptr<Accounts> accounts,
                                      std::shared_ptr<const CallerMemory> caller_memory = nullptr);

}  // namespace nearside::cpu
