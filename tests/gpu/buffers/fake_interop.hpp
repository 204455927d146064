#pragma once

#include <atomic>
#include <cstring>
#include <functional>

#include "gpu/runtime/handles.hpp"
#include "gpu/runtime/interop.hpp"
#include "tests/gpu/resources/fake_runtime.hpp"

namespace nearside::gpu {

/// A context is a number. Every program has the kernel add(uint8_t*, int count, int amount), a distance that does
/// nothing, and the kernel `custom`.
class FakeInterop final : public Interop {
 public:
  explicit FakeInterop(FakeRuntime& runtime) : runtime_(runtime) { runtime.set_interop(*this); }

  uint64_t process_number = 1;
  uint8_t first_uuid = 0;
  std::atomic<int> open_objects = 0;  ///< Modules and other processes' allocations.
  Graphics* borrowed_graphics = nullptr;
  /// Gets the arguments of a launch of `custom`, and returns the work to queue.
  std::function<std::function<void()>(void** arguments)> custom;

  int attribute(int device, int /*which*/) override { return device; }
  Uuid uuid(int device) override { return {static_cast<uint8_t>(first_uuid + device)}; }
  uint64_t process() override { return process_number; }
  size_t free_bytes() override { return runtime_.facts(0).total_bytes - runtime_.allocated_bytes(0); }
  void* context() override { return contexts_[runtime_.current_device()]; }
  int device_of(void* /*context*/) override { return 0; }
  void adopt(int device, void* context) override { contexts_[device] = context; }
  void* pinned_address(const void* pointer) override {
    return runtime_.locate(pointer).kind == Location::Kind::pinned ? const_cast<void*>(pointer) : nullptr;
  }
  void* allocate_managed(size_t bytes) override { return runtime_.allocate_managed(bytes); }
  void free_managed(void* memory) noexcept override { runtime_.free(memory); }
  void prefetch(const void* /*managed*/, size_t /*bytes*/, int /*device*/, Stream stream) override {
    runtime_.enqueue(stream, nullptr);
  }
  std::optional<uint64_t> mark(void* context, Stream stream, Event event) override {
    const DeviceScope scope(runtime_, context == contexts_[1] ? 1 : 0);
    if (runtime_.is_capturing(stream)) return std::nullopt;
    if (event != nullptr) runtime_.record(event, stream);
    return reinterpret_cast<uint64_t>(stream);
  }
  ExportedAddress export_address(const void* device) override {
    const std::byte* start = runtime_.allocation_of(device).data();
    ExportedAddress address{{}, static_cast<uint64_t>(static_cast<const std::byte*>(device) - start)};
    std::memcpy(address.allocation.data(), &start, sizeof start);
    return address;
  }
  std::span<std::byte> open_allocation(const ExportedAddress& address) override {
    const void* start = nullptr;
    std::memcpy(&start, address.allocation.data(), sizeof start);
    ++open_objects;
    return runtime_.allocation_of(start);
  }
  void close_allocation(void* /*start*/) noexcept override { --open_objects; }
  void* load_module(const void* /*image*/) override {
    ++open_objects;
    return this;
  }
  void unload_module(void* /*module*/) noexcept override { --open_objects; }
  std::optional<Function> find_function(void* /*module*/, const char* name) override {
    if (std::string_view(name).starts_with("nearside_")) return Function{};
    if (std::string_view(name) == "custom") return Function{&custom, 1024, 0, 0, 0, 0, 8, std::nullopt};
    if (std::string_view(name) != "add") return std::nullopt;
    return Function{this, 1024, 227 << 10, 0, 0, 0, 8, {{8, 4, 4}}};
  }
  void launch(void* function, const LaunchGrid& /*grid*/, void** arguments, Stream stream) override {
    if (function == nullptr) return;
    if (function == &custom) return runtime_.enqueue(stream, custom(arguments));
    runtime_.enqueue(stream, [data = *static_cast<uint8_t**>(arguments[0]), count = *static_cast<int*>(arguments[1]),
                              amount = *static_cast<int*>(arguments[2])] {
      for (int i = 0; i < count; ++i) data[i] += amount;
    });
  }
  Graphics& graphics() override { return *borrowed_graphics; }

 private:
  FakeRuntime& runtime_;
  std::array<void*, 2> contexts_{&process_number, &first_uuid};
};

}  // namespace nearside::gpu
