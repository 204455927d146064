// The interface through which the library calls CUDA. Tests substitute a fake.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "core/backend/caller_memory.hpp"

namespace nearside::gpu {

class Interop;

using Stream = void*;  ///< A cudaStream_t. Null is CUDA's legacy stream.
using Event = void*;   ///< A cudaEvent_t.
using Blas = void*;    ///< A cublasHandle_t.

/// Whether the handle is cudaStreamPerThread, which names another stream on each thread.
inline bool is_per_thread(Stream stream) { return reinterpret_cast<uintptr_t>(stream) == 2; }

struct DeviceFacts {
  std::string name;
  int major = 0;
  int minor = 0;
  int multiprocessors = 0;
  size_t shared_bytes_per_block = 0;  ///< The most that a kernel may opt in to.
  size_t total_bytes = 0;
  size_t l2_bytes = 0;
  bool has_pool = true;  ///< Whether Runtime::allocate_on works. Some virtual GPUs lack it.
};

struct DeviceCount {
  int count = 0;
  std::string why_none;  ///< Set when the count is 0.
};

struct LaunchShape {
  unsigned blocks_x = 1;
  unsigned blocks_y = 1;
  unsigned threads = 1;
  size_t shared_bytes = 0;
  bool early = false;  ///< Programmatic dependent launch: may start before the previous kernel ends.
};

/// What the driver has loaded for a kernel on the current device.
struct LoadedKernel {
  int ptx_architecture = 0;  ///< Virtual architecture of its PTX: 90 is compute_90.
  int max_threads = 0;       ///< In a block.
};

/// Any thread may call. Members that name no device act on the calling thread's current one. A failure is an Error
/// that names the call; its status is device_fault if the device is lost for good. What is noexcept may be called
/// after a fault and at exit.
class Runtime {
 public:
  /// What a thread had before it entered a device.
  struct Context {
    void* current = nullptr;
    int capture_mode = 0;
  };

  virtual ~Runtime() = default;

  /// A machine with no driver has 0 devices.
  virtual DeviceCount count_devices() = 0;
  virtual DeviceFacts facts(int device) = 0;
  /// Leaves the thread's context alone, and does not start CUDA: until something has, all memory is the host's.
  virtual Location locate(const void* pointer) = 0;
  virtual int current_device() = 0;
  /// Makes the device current and the thread's stream-capture mode relaxed. Returns what `leave` restores.
  virtual Context enter(int device) = 0;
  virtual void leave(Context previous) noexcept = 0;

  /// The stream does not synchronise with the legacy stream.
  virtual Stream create_stream() = 0;
  virtual void destroy_stream(Stream stream) noexcept = 0;
  /// Whether work on the stream now goes into a graph instead of running. For the legacy stream, whether that holds
  /// for any stream that synchronises with it.
  virtual bool is_capturing(Stream stream) = 0;
  virtual Event create_event() = 0;
  virtual void destroy_event(Event event) noexcept = 0;
  virtual Blas create_blas() = 0;
  virtual void destroy_blas(Blas blas) noexcept = 0;
  virtual void bind_blas(Blas blas, Stream stream) = 0;

  /// Device memory is 256-byte aligned.
  virtual void* allocate(size_t bytes) = 0;
  virtual void free(void* device) noexcept = 0;
  /// From the stream-ordered pool: neither call waits.
  virtual void* allocate_on(Stream stream, size_t bytes) = 0;
  virtual void free_on(Stream stream, void* device) noexcept = 0;
  /// Pinned host memory, mapped at the same address on every device.
  virtual void* allocate_pinned(size_t bytes) = 0;
  virtual void free_pinned(void* host) noexcept = 0;

  /// Queues a copy in any direction. With pageable memory it may or may not wait.
  virtual void copy(void* to, const void* from, size_t bytes, Stream stream) = 0;
  virtual void fill(void* device, int byte, size_t bytes, Stream stream) = 0;
  /// Loads the kernel and, unless the size is 0, raises its limit. Throws unsupported if the build has no code for
  /// the device.
  virtual LoadedKernel load_kernel(const void* kernel, size_t max_dynamic_shared_bytes) = 0;
  virtual void launch(const void* kernel, const LaunchShape& shape, void** arguments, Stream stream) = 0;

  virtual void record(Event event, Stream stream) = 0;
  /// Later work on the stream waits for the event's latest record; the host does not.
  virtual void order_after(Stream stream, Event event) = 0;
  virtual bool has_happened(Event event) = 0;
  virtual void wait_for_event(Event event) = 0;
  virtual void wait_for_stream(Stream stream) = 0;
  virtual void wait_for_device() = 0;

  virtual void set_profiling(bool on) = 0;
  /// Valid for the lifetime of this Runtime.
  virtual Interop& interop() = 0;
};

/// CUDA, or in a build without it a runtime that has no device. Making one touches no device.
std::shared_ptr<Runtime> system_runtime();

}  // namespace nearside::gpu
