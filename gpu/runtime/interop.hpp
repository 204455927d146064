// The CUDA calls that only callers' buffers, contexts, IPC and kernels need.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "gpu/runtime/runtime.hpp"

namespace nearside::gpu {

class Graphics;

using Uuid = std::array<uint8_t, 16>;

/// A CUDA IPC handle of a whole allocation, and a byte offset in it.
struct ExportedAddress {
  std::array<uint8_t, 64> allocation{};  ///< A cudaIpcMemHandle_t.
  uint64_t offset = 0;
};

/// A kernel of a loaded module.
struct Function {
  void* handle = nullptr;
  size_t max_threads = 0;
  size_t max_shared_bytes = 0;
  size_t static_shared_bytes = 0;
  size_t constant_bytes = 0;
  size_t local_bytes = 0;
  size_t registers = 0;
  std::optional<std::vector<size_t>> parameter_bytes;  ///< Older drivers do not tell.
};

struct LaunchGrid {
  std::array<uint32_t, 3> blocks{1, 1, 1};
  std::array<uint32_t, 3> threads{1, 1, 1};
  size_t shared_bytes = 0;
};

/// The rules of Runtime hold here too.
class Interop {
 public:
  virtual ~Interop() = default;

  virtual int attribute(int device, int which) = 0;
  /// The same in every process, whatever number the device has there.
  virtual Uuid uuid(int device) = 0;
  /// An id of this process, unique even across containers.
  virtual uint64_t process() = 0;
  virtual size_t free_bytes() = 0;

  virtual void* context() = 0;
  virtual int device_of(void* context) = 0;
  /// From now on Runtime::enter makes this context current.
  virtual void adopt(int device, void* context) = 0;

  /// The device pointer of pinned memory, or null for other memory. Leaves the thread's context alone.
  virtual void* pinned_address(const void* pointer) = 0;
  virtual void* allocate_managed(size_t bytes) = 0;
  virtual void free_managed(void* memory) noexcept = 0;
  /// A device of -1 is the host.
  virtual void prefetch(const void* managed, size_t bytes, int device, Stream stream) = 0;

  /// Records the event unless it is null, and returns a number that no other stream ever has. For a stream that is
  /// being captured it does neither. It costs less than entering the device, which it does not need.
  virtual std::optional<uint64_t> mark(void* context, Stream stream, Event event) = 0;

  virtual ExportedAddress export_address(const void* device) = 0;
  /// Maps the whole allocation.
  virtual std::span<std::byte> open_allocation(const ExportedAddress& address) = 0;
  virtual void close_allocation(void* start) noexcept = 0;

  virtual void* load_module(const void* image) = 0;
  virtual void unload_module(void* module) noexcept = 0;
  /// Looks up a kernel, and opts it in to the device's maximum dynamic shared memory.
  virtual std::optional<Function> find_function(void* module, const char* name) = 0;
  virtual void launch(void* function, const LaunchGrid& grid, void** arguments, Stream stream) = 0;

  /// Valid for the lifetime of the Runtime.
  virtual Graphics& graphics() = 0;
};

}  // namespace nearside::gpu
