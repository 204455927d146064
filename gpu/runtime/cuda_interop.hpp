#pragma once

#include <atomic>

#include "gpu/runtime/interop.hpp"

namespace nearside::gpu {

/// Null if the driver is older than `version`, or lacks the function.
void* find_driver_function(const char* name, int version);
/// Whether CUDA may already have torn itself down.
bool process_is_exiting() noexcept;

class CudaInterop final : public Interop {
 public:
  /// Null for the device's primary context.
  void* adopted(int device) const {
    return static_cast<size_t>(device) < adopted_.size() ? adopted_[device].load() : nullptr;
  }

  int attribute(int device, int which) override;
  Uuid uuid(int device) override;
  uint64_t process() override;
  size_t free_bytes() override;
  void* context() override;
  int device_of(void* context) override;
  void adopt(int device, void* context) override;
  void* pinned_address(const void* pointer) override;
  void* allocate_managed(size_t bytes) override;
  void free_managed(void* memory) noexcept override;
  void prefetch(const void* managed, size_t bytes, int device, Stream stream) override;
  std::optional<uint64_t> mark(void* context, Stream stream, Event event) override;
  ExportedAddress export_address(const void* device) override;
  std::span<std::byte> open_allocation(const ExportedAddress& address) override;
  void close_allocation(void* start) noexcept override;
  void* load_module(const void* image) override;
  void unload_module(void* module) noexcept override;
  std::optional<Function> find_function(void* module, const char* name) override;
  void launch(void* function, const LaunchGrid& grid, void** arguments, Stream stream) override;

 private:
  std::array<std::atomic<void*>, 64> adopted_{};
};

}  // namespace nearside::gpu
