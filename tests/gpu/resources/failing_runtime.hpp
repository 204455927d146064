// Wraps any Runtime, counts what passes through it, and fails a chosen call.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "core/base/error.hpp"
#include "gpu/runtime/runtime.hpp"

namespace nearside::gpu {

/// Only the members that can throw are counted as calls. One that fails does not reach the wrapped runtime.
class FailingRuntime final : public Runtime {
 public:
  enum class Mode {
    once,   ///< That call alone fails: an allocation with out_of_memory, any other with internal.
    fatal,  ///< That call and all later ones fail with device_fault, and no work is running any more.
  };

  explicit FailingRuntime(std::shared_ptr<Runtime> inner) : inner_(std::move(inner)) {}

  /// Fails the call that follows `spared` more.
  void fail_after(int64_t spared, Mode mode = Mode::once) {
    mode_ = mode;
    failed_ = false;
    failing_call_ = calls_ + spared;
  }
  /// Fails nothing more, unless a fatal failure has happened.
  void disarm() { failing_call_ = -1; }
  /// Whether the call chosen last was reached.
  bool has_failed() const { return failed_; }

  int64_t calls() const { return calls_; }
  /// Of device, pool and pinned memory.
  int64_t allocations() const { return allocations_; }
  /// Calls that block the host until a stream, an event or the device is done.
  int64_t waits() const { return waits_; }
  int64_t device_waits() const { return device_waits_; }
  /// Streams, events, cuBLAS handles and allocations.
  int64_t live_objects() const { return live_; }

  DeviceCount count_devices() override { return pass("count_devices").count_devices(); }
  DeviceFacts facts(int device) override { return pass("facts").facts(device); }
  Location locate(const void* pointer) override { return pass("locate").locate(pointer); }
  int current_device() override { return pass("current_device").current_device(); }
  Context enter(int device) override { return pass("enter").enter(device); }
  void leave(Context previous) noexcept override { inner_->leave(previous); }

  Stream create_stream() override { return made(pass("create_stream").create_stream()); }
  void destroy_stream(Stream stream) noexcept override { unmade().destroy_stream(stream); }
  bool is_capturing(Stream stream) override { return pass("is_capturing").is_capturing(stream); }
  Event create_event() override { return made(pass("create_event").create_event()); }
  void destroy_event(Event event) noexcept override { unmade().destroy_event(event); }
  Blas create_blas() override { return made(pass("create_blas").create_blas()); }
  void destroy_blas(Blas blas) noexcept override { unmade().destroy_blas(blas); }
  void bind_blas(Blas blas, Stream stream) override { pass("bind_blas").bind_blas(blas, stream); }

  void* allocate(size_t bytes) override { return made(allocating("allocate").allocate(bytes)); }
  void free(void* device) noexcept override { unmade().free(device); }
  void* allocate_on(Stream stream, size_t bytes) override {
    return made(allocating("allocate_on").allocate_on(stream, bytes));
  }
  void free_on(Stream stream, void* device) noexcept override { unmade().free_on(stream, device); }
  void* allocate_pinned(size_t bytes) override { return made(allocating("allocate_pinned").allocate_pinned(bytes)); }
  void free_pinned(void* host) noexcept override { unmade().free_pinned(host); }

  void copy(void* to, const void* from, size_t bytes, Stream stream) override {
    pass("copy").copy(to, from, bytes, stream);
  }
  void fill(void* device, int byte, size_t bytes, Stream stream) override {
    pass("fill").fill(device, byte, bytes, stream);
  }
  LoadedKernel load_kernel(const void* kernel, size_t max_dynamic_shared_bytes) override {
    return pass("load_kernel").load_kernel(kernel, max_dynamic_shared_bytes);
  }
  void launch(const void* kernel, const LaunchShape& shape, void** arguments, Stream stream) override {
    pass("launch").launch(kernel, shape, arguments, stream);
  }

  void record(Event event, Stream stream) override { pass("record").record(event, stream); }
  void order_after(Stream stream, Event event) override { pass("order_after").order_after(stream, event); }
  bool has_happened(Event event) override { return pass("has_happened").has_happened(event); }
  void wait_for_event(Event event) override { waiting("wait_for_event").wait_for_event(event); }
  void wait_for_stream(Stream stream) override { waiting("wait_for_stream").wait_for_stream(stream); }
  void wait_for_device() override {
    ++device_waits_;
    waiting("wait_for_device").wait_for_device();
  }
  void set_profiling(bool on) override { pass("set_profiling").set_profiling(on); }
  Interop& interop() override { return pass("interop").interop(); }

 private:
  Runtime& pass(const char* call, Status status = Status::internal) {
    if (calls_++ == failing_call_) {
      failed_ = true;
      if (mode_ == Mode::once) fail(status, call, " was made to fail");
      inner_->wait_for_device();
      lost_ = true;
    }
    if (lost_) fail(Status::device_fault, call, " found the device lost");
    return *inner_;
  }
  Runtime& allocating(const char* call) {
    ++allocations_;
    return pass(call, Status::out_of_memory);
  }
  Runtime& waiting(const char* call) {
    ++waits_;
    return pass(call);
  }
  void* made(void* object) {
    ++live_;
    return object;
  }
  Runtime& unmade() {
    --live_;
    return *inner_;
  }

  std::shared_ptr<Runtime> inner_;
  std::atomic<Mode> mode_ = Mode::once;
  std::atomic<int64_t> failing_call_ = -1;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> lost_ = false;
  std::atomic<int64_t> calls_ = 0;
  std::atomic<int64_t> allocations_ = 0;
  std::atomic<int64_t> waits_ = 0;
  std::atomic<int64_t> device_waits_ = 0;
  std::atomic<int64_t> live_ = 0;
};

}  // namespace nearside::gpu
