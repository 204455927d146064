#pragma once

#include <optional>
#include <span>

#include "core/carver.hpp"
#include "gpu/gpu.hpp"
#include "gpu/resources/scratch.hpp"

namespace nearside::gpu {

/// A lease on the call's stream, with one block of scratch that is handed out in pieces.
class OrderedCall {
 public:
  /// The scratch has room for pieces of these sizes.
  OrderedCall(const Gpu& gpu, const CallOptions& options, std::initializer_list<size_t> pieces = {})
      : lease_(gpu.lease(/*device_pointers=*/true, options)) {
    make_room(pieces);
  }

  /// For sizes that are known only once the device is current.
  void make_room(std::initializer_list<size_t> pieces) {
    Carver measure(nullptr);
    for (const size_t bytes : pieces) measure.take<std::byte>(bytes);
    if (measure.used() > 0) carver_ = Carver(scratch_.emplace(lease_, measure.used()).data());
  }

  Lease* operator->() { return &lease_; }
  Lease& lease() { return lease_; }
  Queue queue() const { return queue_of(lease_); }

  template <typename T>
  T* take(size_t count) {
    return carver_.take<T>(count);
  }
  template <typename T>
  const T* send(std::span<const T> values) {
    T* device = take<T>(values.size());
    upload(lease_, device, values);
    return device;
  }
  /// Ends the call.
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
  Carver carver_{nullptr};
};

/// Runs a step that comes after a change's point of no return. A call that CUDA refuses has had no effect, so it is
/// made again; if it keeps failing, that is a device fault.
template <typename Step>
void insist(Step step) {
  for (int tries = 1;; ++tries) {
    try {
      return step();
    } catch (const Error& error) {
      if (error.status() != Status::device_fault && tries < 3) continue;
      fail(Status::device_fault, "the device failed in the middle of a change: ", error.what());
    }
  }
}

}  // namespace nearside::gpu
