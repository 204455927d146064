#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "gpu/resources/resources.hpp"
#include "gpu/runtime/device.hpp"
#include "gpu/runtime/fork.hpp"

namespace nearside::gpu {

/// Runs the step with the device set up and current.
template <typename Step>
decltype(auto) within(Resources& resources, int device, const Step& step) {
  return resources.device(device).watch([&] {
    const DeviceScope scope(resources.runtime(), device);
    return step(resources.runtime());
  });
}

/// A CUDA event that is recorded once: a fixed point in a stream. Thread-safe.
class Point {
 public:
  /// Borrows the event. A null event counts as complete.
  Point(std::shared_ptr<Resources> resources, int device, Event event)
      : resources_(std::move(resources)), device_(device), event_(event) {}
  Point(const Point&) = delete;
  Point& operator=(const Point&) = delete;
  ~Point();

  static std::shared_ptr<Point> record(std::shared_ptr<Resources> resources, int device, Stream stream);

  const Event& event() const { return event_; }
  bool has_happened() const;
  void wait() const;
  /// Makes `stream`, on the same device, wait for the event.
  void precede(Stream stream) const;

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
  void add(PointPtr end);
  void wait();
  /// For destructors: makes `stream` wait for every use or, failing that, blocks the host.
  void settle(std::optional<Stream> stream = {}) noexcept;

 private:
  std::mutex mutex_;
  std::list<PointPtr> ends_;
};

}  // namespace nearside::gpu
