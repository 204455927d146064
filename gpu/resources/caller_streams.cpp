#include "gpu/resources/caller_streams.hpp"

#include <chrono>
#include <thread>
#include <utility>

#include "gpu/resources/lane.hpp"
#include "gpu/resources/lease.hpp"
#include "gpu/runtime/device.hpp"

namespace nearside::gpu {
namespace {

// CUDA has no wait that can be given up, so a call that may be stopped polls: first without a pause, since an idle
// stream answers sooner than a sleeping thread wakes.
constexpr std::chrono::microseconds kStreamSpin{200};
constexpr std::chrono::microseconds kStreamPollInterval{50};

class DeviceStreamOrder final : public StreamOrder {
 public:
  DeviceStreamOrder(std::shared_ptr<Resources> resources, int device, std::optional<Stream> named)
      : resources_(std::move(resources)), device_(resources_->device(device)), named_(named) {}

  // On the other thread the handle of the per-thread stream names another stream, so an event carries the order across.
  void hand_over() override {
    if (!is_per_thread(stream())) return;
    device_.within([&](Runtime& runtime) {
      if (runtime.is_capturing(stream())) refuse_capture(stream());
      submitted_ = make_event(runtime);
      runtime.record(submitted_.get(), stream());
    });
  }

  void begin() override {
    device_.within([&](Runtime& runtime) {
      if (runtime.is_capturing(stream())) refuse_capture(stream());
      if (submitted_) runtime.order_after(stream(), submitted_.get());
      if (!named_) device_.follow_legacy_stream();
    });
  }

  void wait(const CallOptions& options) override {
    device_.within([&](Runtime& runtime) {
      const Owned reached = options.deadline || options.interrupt != nullptr ? make_event(runtime) : nullptr;
      // A stream of another GPU takes no event of this one.
      if (!reached || !quietly([&] { runtime.record(reached.get(), stream()); })) return drain(runtime, stream());
      const Clock::time_point patient_from = Clock::now() + kStreamSpin;
      while (!runtime.has_happened(reached.get())) {
        options.check_deadline();
        if (Clock::now() > patient_from) std::this_thread::sleep_for(kStreamPollInterval);
      }
    });
  }

  void copy(void* to, const void* from, size_t bytes) override {
    Lease lease(*resources_, device_.number(), /*device_pointers=*/false, {});
    lease.runtime().copy(to, from, bytes, lease.stream());
    lease.finish();
  }

  void end() override {
    device_.within([&](Runtime& runtime) {
      // Nothing can be queued on the submitter's own stream from here.
      if (submitted_) return drain(runtime, stream());
      if (!named_) device_.precede_legacy_stream();
    });
  }

 private:
  Stream stream() const { return named_.value_or(device_.default_stream()); }

  std::shared_ptr<Resources> resources_;
  Device& device_;
  std::optional<Stream> named_;
  Owned submitted_;
};

class ResourcesCallerMemory final : public CallerMemory {
 public:
  explicit ResourcesCallerMemory(std::shared_ptr<Resources> resources) : resources_(std::move(resources)) {}

  Location locate(const void* pointer, int device) const override {
    return device == Backend::kCpu ? resources_->locate_for_cpu(pointer) : resources_->locate(pointer, device);
  }
  std::unique_ptr<StreamOrder> order(int device, std::optional<void*> stream) const override {
    return std::make_unique<DeviceStreamOrder>(resources_, device, stream);
  }

 private:
  std::shared_ptr<Resources> resources_;
};

}  // namespace

std::shared_ptr<const CallerMemory> make_caller_memory(std::shared_ptr<Resources> resources) {
  return std::make_shared<ResourcesCallerMemory>(std::move(resources));
}

}  // namespace nearside::gpu
