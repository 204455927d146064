#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "core/base/accounts.hpp"
#include "core/base/error.hpp"
#include "gpu/runtime/handles.hpp"

namespace nearside::gpu {

/// What a resources object keeps for one device apart from its lanes. Any thread may call.
///
/// The streams and the cuBLAS handle here are the ones that callers see. No lane owns them, so a caller's work on
/// them holds up only the calls that have to be ordered after it.
class Device {
 public:
  Device(Runtime& runtime, Accounts& accounts, int number) : runtime_(runtime), accounts_(accounts), number_(number) {}
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  int number() const { return number_; }
  Runtime& runtime() const { return runtime_; }
  /// Needs no set-up.
  const DeviceFacts& facts();

  /// Sets the device up, once and all or nothing. Throws device_fault after a fault.
  void prepare();
  bool is_prepared() const { return prepared_; }

  /// Runs the step, and remembers a fault that it throws.
  template <typename Step>
  decltype(auto) watch(const Step& step) {
    try {
      return step();
    } catch (const Error& error) {
      if (error.status() == Status::device_fault) note_fault(error);
      throw;
    }
  }

  /// watch() with the device current. The step takes the Runtime.
  template <typename Step>
  decltype(auto) within(const Step& step) {
    return watch([&] {
      const DeviceScope scope(runtime_, number_);
      return step(runtime_);
    });
  }

  /// Runs a wait that clean-up depends on. It returns once the work has ended or the device is lost.
  template <typename Wait>
  void wait_quietly(const Wait& wait) noexcept {
    const auto watched = [&] { watch(wait); };
    if (!quietly(watched) && !faulted_) quietly(watched);  // Retry once after a transient error.
  }

  /// Throws unsupported if the device was set up in another context.
  void adopt(void* context);
  /// The sum of the sizes of callers' buffers here.
  std::atomic<size_t>& buffer_bytes() { return buffer_bytes_; }

  /// The stream is borrowed, and waits for the one it replaces. Needs no set-up.
  void set_default_stream(Stream stream);
  /// Needs no set-up. After a fault it adds nothing.
  void collect_counters();

  // The rest need prepare() first.
  Stream default_stream() const { return default_stream_; }
  void wait_for_default_stream() {
    within([&](Runtime& runtime) { runtime.wait_for_stream(default_stream_); });
  }
  /// Makes the default stream wait for what is now on CUDA's legacy stream, and so on per-thread default streams.
  /// Like the next, it does nothing if the caller has set the default stream.
  void follow_legacy_stream() { order_with_legacy_stream(true); }
  /// Makes the legacy stream wait for what is now on the default stream.
  void precede_legacy_stream() { order_with_legacy_stream(false); }
  Stream copy_stream();
  /// Bound to the default stream.
  Blas blas();
  uint64_t* counters() const { return static_cast<uint64_t*>(parts_->counters.get()); }

 private:
  using Counts = std::array<uint64_t, 2>;
  struct Parts {
    Owned stream;
    Owned counters_stream;
    Owned counters;
    Owned copy_stream = nullptr;
    Owned blas = nullptr;
    Owned legacy_fence = nullptr;
  };

  void set_up();
  void order_with_legacy_stream(bool legacy_first);
  void note_fault(const Error& error);
  template <typename Step>
  decltype(auto) locked(const Step& step);

  Runtime& runtime_;
  Accounts& accounts_;
  const int number_;

  std::mutex mutex_;
  std::atomic<bool> has_facts_ = false;
  DeviceFacts facts_;
  std::atomic<bool> prepared_ = false;
  std::optional<Parts> parts_;
  bool borrows_stream_ = false;
  std::atomic<Stream> default_stream_ = nullptr;
  std::atomic<size_t> buffer_bytes_ = 0;
  Counts collected_{};
  std::atomic<bool> faulted_ = false;
  std::string fault_;  ///< Fixed once `faulted_` is set.
};

}  // namespace nearside::gpu
