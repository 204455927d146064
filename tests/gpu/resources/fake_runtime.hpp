// A Runtime with no GPU behind it, which is as unhelpful about order as CUDA is allowed to be.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "gpu/runtime/runtime.hpp"

namespace nearside::gpu {

/// Device memory is host memory, and kernels do nothing. Queued work runs only when the host waits for it, and then
/// whatever it awaits on other streams runs first, so a missing event shows as wrong bytes. A free waits for nothing,
/// and neither does a copy of pageable memory.
class FakeRuntime final : public Runtime {
 public:
  explicit FakeRuntime(int devices = 1, size_t bytes_each = size_t{1} << 32);

  /// Queues the test's own "kernel".
  void enqueue(Stream stream, std::function<void()> work);
  /// Stops the stream after what it has now, like a slow kernel, until resume().
  void hold(Stream stream);
  void resume(Stream stream);
  void set_capturing(Stream stream, bool capturing);
  /// Makes the cards ones with no stream-ordered pool. Call it before they are used.
  void remove_pool() { has_pool_ = false; }
  /// Blocks until a thread is waiting for a held stream.
  void await_blocked_thread();
  /// -1 if the thread has no context.
  int context_device();
  size_t allocated_bytes(int device);
  Stream stream_of(Blas blas);
  void* allocate_managed(size_t bytes);
  /// The allocation that holds the pointer; empty if none does.
  std::span<std::byte> allocation_of(const void* pointer);
  /// It is borrowed. Only buffers and callers' kernels need one.
  void set_interop(Interop& interop) { interop_ = &interop; }

  DeviceCount count_devices() override;
  DeviceFacts facts(int device) override;
  Location locate(const void* pointer) override;
  int current_device() override;
  Context enter(int device) override;
  void leave(Context previous) noexcept override;
  Stream create_stream() override;
  void destroy_stream(Stream stream) noexcept override;
  bool is_capturing(Stream stream) override;
  Event create_event() override;
  void destroy_event(Event event) noexcept override;
  Blas create_blas() override;
  void destroy_blas(Blas blas) noexcept override;
  void bind_blas(Blas blas, Stream stream) override;
  void* allocate(size_t bytes) override;
  void free(void* device) noexcept override;
  void* allocate_on(Stream stream, size_t bytes) override;
  void free_on(Stream stream, void* device) noexcept override;
  void* allocate_pinned(size_t bytes) override;
  void free_pinned(void* host) noexcept override { free(host); }
  void copy(void* to, const void* from, size_t bytes, Stream stream) override;
  void fill(void* device, int byte, size_t bytes, Stream stream) override;
  LoadedKernel load_kernel(const void* /*kernel*/, size_t /*max_dynamic_shared_bytes*/) override { return {}; }
  void launch(const void* kernel, const LaunchShape& shape, void** arguments, Stream stream) override;
  void record(Event event, Stream stream) override;
  void order_after(Stream stream, Event event) override;
  /// Says no the first time that it is asked about work that has not run, and runs it the second time.
  bool has_happened(Event event) override;
  void wait_for_event(Event event) override;
  void wait_for_stream(Stream stream) override;
  void wait_for_device() override;
  void set_profiling(bool /*on*/) override {}
  Interop& interop() override { return *interop_; }

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Queue;
  /// The first `steps` steps of a queue.
  struct Point {
    Queue* queue = nullptr;
    uint64_t steps = 0;
  };
  struct Step {
    std::function<void()> work = nullptr;
    Point after = {};
  };
  struct Queue {
    int device = 0;
    std::deque<Step> steps = {};
    uint64_t done = 0;
    uint64_t held_at = UINT64_MAX;
    bool capturing = false;
    Point end() { return {this, done + steps.size()}; }
  };
  struct Mark {
    Point point;
    bool asked = false;
  };
  struct Allocation {
    size_t bytes;
    Location location;
  };

  // These need the lock.
  int device_now();
  Queue& queue_of(Stream stream);
  /// False if a held stream is in the way.
  bool run_to(Point point);
  void wait_for(Lock& lock, Point point);
  void* make(size_t bytes, Location location);
  void unmake(void* memory);
  const Allocation* allocation_at(const void* pointer) const;

  const int devices_;
  const size_t bytes_each_;
  bool has_pool_ = true;
  Interop* interop_ = nullptr;
  std::mutex mutex_;
  std::condition_variable changed_;
  int blocked_threads_ = 0;
  std::map<std::thread::id, int> contexts_;
  std::deque<Queue> queues_;  ///< The legacy streams come first. None is removed, since events point into them.
  std::map<std::thread::id, Queue*> per_thread_;
  std::map<const std::byte*, Allocation> allocations_;
  std::vector<size_t> allocated_;
};

}  // namespace nearside::gpu
