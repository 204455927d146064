#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "gpu/resources/lane.hpp"
#include "gpu/resources/resources.hpp"
#include "gpu/runtime/device.hpp"
#include "gpu/runtime/fork.hpp"

namespace nearside::gpu {

/// Runs the step with the device set up and current.
template <typename Step>
decltype(auto) within(Resources& resources, int device, const Step& step) {
  return resources.device(device).within(step);
}

/// A CUDA event that is recorded once: a fixed point in a stream. Thread-safe.
class Point {
 public:
  /// Borrows the event. A null event counts as complete.
  Point(std::shared_ptr<Resources> resources, int device, Event event)
      : resources_(std::move(resources)), device_(device), event_(event) {}
  Point(const Point&) = delete;
  Point& operator=(const Point&) = delete;

  ~Point() {
    if (!owned_ || in_forked_child()) return;
    const DeviceScope scope(resources_->runtime(), device_, std::nothrow);
    resources_->runtime().destroy_event(event_);
  }

  static std::shared_ptr<Point> record(std::shared_ptr<Resources> resources, int device, Stream stream) {
    auto point = std::make_shared<Point>(std::move(resources), device, nullptr);
    within(*point->resources_, device, [&](Runtime& runtime) {
      if (runtime.is_capturing(stream)) refuse_capture(stream);
      point->event_ = runtime.create_event();
      point->owned_ = true;
      runtime.record(point->event_, stream);
    });
    return point;
  }

  const Event& event() const { return event_; }

  bool has_happened() const {
    return event_ == nullptr ||
           within(*resources_, device_, [&](Runtime& runtime) { return runtime.has_happened(event_); });
  }

  void wait() const {
    if (event_ != nullptr) within(*resources_, device_, [&](Runtime& runtime) { runtime.wait_for_event(event_); });
  }

  /// Makes `stream`, on the same device, wait for the event.
  void precede(Stream stream) const {
    if (event_ == nullptr) return;
    within(*resources_, device_, [&](Runtime& runtime) {
      if (runtime.is_capturing(stream)) refuse_capture(stream);
      runtime.order_after(stream, event_);
    });
  }

 private:
  std::shared_ptr<Resources> resources_;
  int device_;
  Event event_;
  bool owned_ = false;
};

using PointPtr = std::shared_ptr<Point>;

/// Completion events of the queued work that uses a buffer or module. Thread-safe.
class Uses {
 public:
  void add(PointPtr end) {
    const std::lock_guard lock(mutex_);
    while (!ends_.empty() && ends_.front()->has_happened()) ends_.pop_front();
    ends_.push_back(std::move(end));
  }

  std::list<PointPtr> ends() {
    const std::lock_guard lock(mutex_);
    return ends_;
  }

  void wait() {
    for (const PointPtr& end : ends()) end->wait();
  }

  /// For clean-up while others may add uses. It returns once the work has ended or the device is lost.
  void wait_quietly() noexcept {
    if (!quietly([&] { wait(); })) quietly([&] { wait(); });
  }

  /// For destructors: makes `stream` wait for every use or, failing that, blocks the host.
  void settle(std::optional<Stream> stream = {}) noexcept {
    for (const PointPtr& end : ends_) {
      if (stream && quietly([&] { end->precede(*stream); })) continue;
      const auto await = [&] { end->wait(); };
      if (!quietly(await)) quietly(await);  // Retry: a transient error does not mean the work ended.
    }
    ends_.clear();
  }

 private:
  std::mutex mutex_;
  std::list<PointPtr> ends_;
};

}  // namespace nearside::gpu
