#pragma once

#include <optional>
#include <span>

#include "core/base/bump_allocator.hpp"
#include "gpu/device/gpu.hpp"
#include "gpu/resources/scratch.hpp"

namespace nearside::gpu {

/// A lease on the call's stream, with one block of scratch that is handed out in pieces.
class OrderedCall {
 public:
  /// The scratch has room for pieces of these sizes. Unless `ordered`, the stream is one of the lane's own.
  OrderedCall(const Gpu& gpu, const CallOptions& options, std::initializer_list<size_t> pieces = {},
              bool ordered = true)
      : lease_(gpu.lease(ordered, options)) {
    make_room(pieces);
  }

  /// For sizes that are known only once the device is current.
  void make_room(std::initializer_list<size_t> pieces) {
    BumpAllocator measure(nullptr);
    for (const size_t bytes : pieces) measure.take<std::byte>(bytes);
    if (measure.used() > 0) arena_ = BumpAllocator(scratch_.emplace(lease_, measure.used()).data());
  }

  Lease* operator->() { return &lease_; }
  Lease& lease() { return lease_; }
  KernelQueue queue() const { return queue_of(lease_); }

  template <typename T>
  T* take(size_t count) {
    return arena_.take<T>(count);
  }
  template <typename T>
  const T* send(std::span<const T> values) {
    T* device = take<T>(values.size());
    upload(lease_, device, values);
    return device;
  }
  /// Downloads `count` values and finishes the lease.
  template <typename T>
  std::vector<T> receive(const T* device, size_t count) {
    std::vector<T> values(count);
    lease_.download(values.data(), device, count * sizeof(T));
    lease_.finish();
    return values;
  }

 private:
  Lease lease_;
  std::optional<Scratch> scratch_;
  BumpAllocator arena_{nullptr};
};

}  // namespace nearside::gpu
