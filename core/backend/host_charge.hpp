#pragma once

#include <memory>

#include "core/backend/backend.hpp"

namespace nearside {

/// Charges the host budget of a back end's accounts, and keeps them alive.
inline Charge charge_host(const std::shared_ptr<Backend>& backend, Purpose purpose, size_t bytes) {
  return {backend->traits().accounts, Pool::host, purpose, bytes};
}

}  // namespace nearside
