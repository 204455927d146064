#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "core/backend/backend.hpp"
#include "core/backend/caller_memory.hpp"

namespace nearside {

/// The back end of a group: the CPU's, with callers' memory on a GPU ordered on the streams of the member there.
class GroupBackend final : private CallerMemory, public Backend {
 public:
  /// The back ends of the members; null while there are none.
  using Devices = std::shared_ptr<const std::vector<std::shared_ptr<Backend>>>;

  explicit GroupBackend(std::shared_ptr<Backend> host)
      : Backend({kCpu, host->traits().accounts, &host->host_math(), host->caller_memory() != nullptr ? this : nullptr,
                 host}),
        host_(std::move(host)) {}

  void set_devices(Devices devices) noexcept {
    const std::lock_guard lock(mutex_);
    devices_.swap(devices);
  }

  TileOperations& tiles() override { return host_->tiles(); }
  DenseOperations& dense() override { return host_->dense(); }
  ListOperations& lists() override { return host_->lists(); }
  GraphOperations& graphs() override { return host_->graphs(); }
  std::unique_ptr<Buffer> make_buffer(size_t bytes, Purpose purpose) override {
    return host_->make_buffer(bytes, purpose);
  }
  std::shared_ptr<void> borrow(size_t bytes, const CallOptions& options) override {
    return host_->borrow(bytes, options);
  }

  void require_possible(size_t bytes, Purpose purpose) const override { host_->require_possible(bytes, purpose); }
  bool settle(bool wait) override { return host_->settle(wait); }
  void patch(std::span<const Patch> patches) override { host_->patch(patches); }

  bool on_device(const void* /*pointer*/) const override { return false; }
  void copy(void* to, const void* from, size_t bytes, const CallOptions& options) override {
    host_->copy(to, from, bytes, options);
  }

 private:
  Location locate(const void* pointer, int device) const override {
    return host_->caller_memory()->locate(pointer, device);
  }
  std::unique_ptr<StreamOrder> order(int device, std::optional<void*> stream) const override {
    const std::lock_guard lock(mutex_);
    const auto all = devices_ ? std::span(*devices_) : std::span<const std::shared_ptr<Backend>>();
    const auto member = std::ranges::find(all, device, &Backend::device);
    return (member != all.end() ? *member : host_)->caller_memory()->order(device, stream);
  }

  std::shared_ptr<Backend> host_;
  mutable std::mutex mutex_;
  Devices devices_;
};

}  // namespace nearside
