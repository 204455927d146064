#pragma once

#include <memory>

#include "core/backend.hpp"

namespace nearside::cpu {

/// Its memory is charged to Pool::host.
std::shared_ptr<Backend> make_backend(std::shared_ptr<Accounts> accounts);

}  // namespace nearside::cpu
