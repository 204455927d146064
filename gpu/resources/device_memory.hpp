#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "gpu/resources/resources.hpp"

namespace nearside::gpu {

/// Owns 256-byte aligned device memory that is charged to the budget. It sets and restores the device itself, and
/// may be destroyed on any thread, at exit, after a fault or after a fork, once no queued work uses it.
class DeviceMemory {
 public:
  DeviceMemory() noexcept;
  /// When memory is short it frees idle stacks, and waits a few seconds at most for those of running calls, before it
  /// throws over_budget or out_of_memory. The thread may hold a Lease.
  DeviceMemory(std::shared_ptr<Resources> resources, int device, size_t bytes, Purpose purpose);
  /// Memory that is not charged here, and lives as long as `keeper`.
  DeviceMemory(std::span<std::byte> bytes, std::shared_ptr<const void> keeper) noexcept;
  DeviceMemory(DeviceMemory&& other) noexcept;
  DeviceMemory& operator=(DeviceMemory&& other) noexcept;
  ~DeviceMemory();

  std::byte* data() const { return bytes_.data(); }
  size_t size() const { return bytes_.size(); }

 private:
  struct Holding;

  std::unique_ptr<Holding> holding_;
  std::shared_ptr<const void> keeper_;
  std::span<std::byte> bytes_;
};

}  // namespace nearside::gpu
