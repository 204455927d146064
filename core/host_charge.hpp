#pragma once

#include <memory>

#include "core/backend.hpp"

namespace nearside {

/// Charges the host budget of a back end's accounts, and keeps them alive.
inline Charge charge_host(const std::shared_ptr<Backend>& backend, Purpose purpose, size_t bytes) {
  return {std::shared_ptr<Accounts>(backend, &backend->accounts()), Pool::host, purpose, bytes};
}

}  // namespace nearside
