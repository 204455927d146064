#pragma once

#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "core/backend.hpp"

namespace nearside {

/// The back end of a group: the CPU's, which can also copy to and from the memory of its members' devices.
class Front final : public Backend {
 public:
  explicit Front(std::shared_ptr<Backend> host) : host_(std::move(host)) {}

  void reach(std::vector<std::shared_ptr<Backend>> devices) noexcept {
    const std::lock_guard lock(mutex_);
    devices_.swap(devices);
  }

  int device() const override { return kCpu; }
  Accounts& accounts() const override { return host_->accounts(); }
  std::shared_ptr<Backend> host() override { return host_; }
  DenseOperations& dense() override { return host_->dense(); }
  ListOperations& lists() override { return host_->lists(); }
  std::unique_ptr<RowStore> make_store(int dim, Metric metric) override { return host_->make_store(dim, metric); }
  std::unique_ptr<Buffer> make_buffer(size_t bytes, Purpose purpose) override {
    return host_->make_buffer(bytes, purpose);
  }
  std::shared_ptr<void> borrow(size_t bytes, const CallOptions& options) override {
    return host_->borrow(bytes, options);
  }
  size_t chunk_bytes() const override { return host_->chunk_bytes(); }
  void require_possible(size_t bytes, Purpose purpose) const override { host_->require_possible(bytes, purpose); }
  size_t store_bytes(int dim, int64_t rows) const override { return host_->store_bytes(dim, rows); }

  bool on_device(const void* pointer) const override { return owner_of(pointer) != nullptr; }
  void copy(void* to, const void* from, size_t bytes, const CallOptions& options) override {
    std::shared_ptr<Backend> owner = owner_of(to);
    if (!owner) owner = owner_of(from);
    (owner ? owner : host_)->copy(to, from, bytes, options);
  }

 private:
  /// Null for host memory. A GPU refuses another's memory, and that stands only if no member has it.
  std::shared_ptr<Backend> owner_of(const void* pointer) const {
    const std::lock_guard lock(mutex_);
    std::exception_ptr refusal;
    for (const std::shared_ptr<Backend>& device : devices_) {
      try {
        if (device->on_device(pointer)) return device;
      } catch (const Error& error) {
        if (error.status() != Status::invalid_argument) throw;
        refusal = std::current_exception();
      }
    }
    if (refusal) std::rethrow_exception(refusal);
    return nullptr;
  }

  std::shared_ptr<Backend> host_;
  mutable std::mutex mutex_;
  std::vector<std::shared_ptr<Backend>> devices_;
};

}  // namespace nearside
