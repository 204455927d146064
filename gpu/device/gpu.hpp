#pragma once

#include <atomic>
#include <memory>

#include "core/base/rows.hpp"
#include "gpu/device/card.hpp"
#include "gpu/device/kernel_queue.hpp"
#include "gpu/resources/device_memory.hpp"
#include "gpu/resources/lease.hpp"
#include "gpu/resources/ring.hpp"

namespace nearside::gpu {

/// One device of a resources object, as a back end and all its stores and buffers share it.
struct Gpu {
  std::shared_ptr<Resources> resources;
  int device = 0;
  Card card;
  std::atomic<bool> screen_loaded = false;
  std::atomic<bool> cell_screen_loaded = false;
  std::atomic<bool> document_screen_loaded = false;

  /// Throws as make_backend does.
  static std::shared_ptr<Gpu> open(std::shared_ptr<Resources> resources, int device);

  bool holds(const void* pointer) const { return pointer != nullptr && resources->on_device(pointer, device); }
  Lease lease(bool device_pointers = false, const CallOptions& options = {}) const {
    return {*resources, device, device_pointers, options};
  }
  DeviceMemory allocate(size_t bytes, Purpose purpose) const { return {resources, device, bytes, purpose}; }
  void await_detached() const noexcept { resources->await_detached(device); }

  /// `queue` with programmatic dependent launch enabled, if the card supports it.
  KernelQueue overlapping(const KernelQueue& queue) const { return {queue.runtime, queue.stream, card.early_launch}; }

  /// Scratch bytes to request even above the stack limit, since less makes work very slow.
  size_t modest_scratch() const { return std::min(size_t{32} << 20, resources->accounts()->room(Pool::device) / 8); }
};

inline KernelQueue queue_of(const Lease& lease) { return {lease.runtime(), lease.stream()}; }

template <typename T>
void upload(Lease& lease, T* device, std::span<const std::type_identity_t<T>> host) {
  if (!host.empty()) lease.upload(device, host.data(), host.size_bytes(), host.size_bytes(), 1);
}

/// Packs host rows into device memory, and returns them there.
inline Rows upload(Lease& lease, std::byte* device, Rows rows) {
  lease.upload(device, rows.data, rows.row_bytes(), rows.stride, static_cast<size_t>(rows.count));
  rows.data = device;
  rows.stride = rows.row_bytes();
  return rows;
}

/// As upload(), but into host memory that kernels read in place.
inline Rows pack(std::byte* pinned, Rows rows) {
  const HostRows host{rows.row(0), rows.row_bytes(), rows.stride, static_cast<size_t>(rows.count)};
  host.pack(pinned, 0, host.bytes());
  rows.data = pinned;
  rows.stride = host.row_bytes;
  return rows;
}

}  // namespace nearside::gpu
