#pragma once

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <span>
#include <vector>

#include "core/base/bump_allocator.hpp"
#include "gpu/device/gpu.hpp"
#include "gpu/resources/scratch.hpp"

namespace nearside::gpu {

/// A lease that ends with finish(), and memory for its arguments and results. If they are small they lie in the
/// mailbox, which spares the call its copies. Each piece of that memory is written once.
class WaitingCall {
 public:
  /// With `ordered` the work is on the call's stream, and otherwise on one of the lane's own.
  WaitingCall(const Gpu& gpu, bool ordered, const CallOptions& options, std::initializer_list<size_t> pieces)
      : lease_(gpu.lease(ordered, options)) {
    BumpAllocator measure(nullptr);
    for (const size_t bytes : pieces) measure.take<std::byte>(bytes);
    const std::span<std::byte> mailbox = lease_.mailbox();
    arena_ = BumpAllocator(measure.used() <= mailbox.size() ? mailbox.data()
                                                            : scratch_.emplace(lease_, measure.used()).data());
  }

  Lease& lease() { return lease_; }
  KernelQueue queue() const { return queue_of(lease_); }

  /// Null for a count of 0.
  template <typename T>
  T* take(size_t count) {
    return arena_.take<T>(count);
  }

  template <typename T>
  T* send(std::span<const T> values) {
    T* to = take<T>(values.size());
    scratch_ ? upload(lease_, to, values) : void(std::ranges::copy(values, to));
    return to;
  }

  /// Host rows, packed.
  Rows send(Rows rows) {
    auto* to = take<std::byte>(rows.count * rows.row_bytes());
    return scratch_ ? upload(lease_, to, rows) : pack(to, rows);
  }

  /// What the queued work leaves at `from` is in `host` after finish().
  template <typename T>
  void receive(T* host, const T* from, size_t count) {
    if (count == 0) return;
    scratch_ ? lease_.download(host, from, count * sizeof(T)) : deliveries_.push_back({host, from, count * sizeof(T)});
  }

  void finish() {
    lease_.finish();
    for (const auto& [to, from, bytes] : deliveries_) std::memcpy(to, from, bytes);
  }

 private:
  struct Delivery {
    void* to;
    const void* from;
    size_t bytes;
  };

  Lease lease_;
  std::optional<Scratch> scratch_;
  BumpAllocator arena_{nullptr};
  std::vector<Delivery> deliveries_;
};

}  // namespace nearside::gpu
