// Scoped ownership of what a Runtime hands out.
#pragma once

#include <exception>
#include <memory>
#include <new>
#include <optional>

#include "gpu/runtime/runtime.hpp"

namespace nearside::gpu {

/// Runs a clean-up step and swallows its exception. Returns whether it succeeded.
template <typename Step>
bool quietly(const Step& step) noexcept {
  try {
    step();
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

/// Waits for work on memory that an exception would free. Even if it throws, the work has ended or the device is lost.
inline void drain(Runtime& runtime, Stream stream) {
  try {
    runtime.wait_for_stream(stream);
  } catch (const std::exception&) {
    quietly([&] { runtime.wait_for_stream(stream); });
    throw;
  }
}

/// Synchronous copy for a caller's host memory, which cudaMemcpyAsync may still use after it returns.
inline void copy_and_wait(Runtime& runtime, void* to, const void* from, size_t bytes, Stream stream) {
  runtime.copy(to, from, bytes, stream);
  drain(runtime, stream);
}

/// Makes a device current, and puts the thread's device and context back.
class DeviceScope {
 public:
  DeviceScope(Runtime& runtime, int device) : runtime_(runtime), previous_(runtime.enter(device)) {}
  /// For clean-up, which goes on even if the device cannot be entered.
  DeviceScope(Runtime& runtime, int device, std::nothrow_t /*tag*/) noexcept : runtime_(runtime) {
    quietly([&] { previous_ = runtime.enter(device); });
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope() {
    if (previous_) runtime_.leave(*previous_);
  }

 private:
  Runtime& runtime_;
  std::optional<Runtime::Context> previous_;
};

struct Release {
  Runtime* runtime = nullptr;
  void (Runtime::*release)(void*) noexcept = nullptr;
  void operator()(void* handle) const noexcept { (runtime->*release)(handle); }
};

/// A stream, an event, a cuBLAS handle or memory. The runtime must outlive it.
using Owned = std::unique_ptr<void, Release>;

inline Owned make_stream(Runtime& runtime) { return {runtime.create_stream(), {&runtime, &Runtime::destroy_stream}}; }
inline Owned make_event(Runtime& runtime) { return {runtime.create_event(), {&runtime, &Runtime::destroy_event}}; }
inline Owned make_blas(Runtime& runtime) { return {runtime.create_blas(), {&runtime, &Runtime::destroy_blas}}; }

}  // namespace nearside::gpu
