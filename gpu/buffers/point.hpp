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

/// An event that is never recorded again. Any thread may call.
class Point {
 public:
  /// Borrows the event. With none, the point has always happened.
  Point(std::shared_ptr<Resources> resources, int device, Event event)
      : resources_(std::move(resources)), device_(device), event_(event) {}
  Point(const Point&) = delete;
  Point& operator=(const Point&) = delete;
  ~Point();

  static std::shared_ptr<Point> record(std::shared_ptr<Resources> resources, int device, Stream stream);

  const Event& event() const { return event_; }
  bool has_happened() const;
  void wait() const;
  /// Makes a stream of the point's device wait.
  void precede(Stream stream) const;

 private:
  std::shared_ptr<Resources> resources_;
  int device_;
  Event event_;
  bool owned_ = false;
};

using PointPtr = std::shared_ptr<Point>;

/// The ends of the queued work that uses something. Any thread may call.
class Uses {
 public:
  void add(PointPtr end);
  void wait();
  /// For clean-up. It makes the stream wait where it can, and otherwise waits itself.
  void settle(std::optional<Stream> stream = {}) noexcept;

 private:
  std::mutex mutex_;
  std::list<PointPtr> ends_;
};

}  // namespace nearside::gpu
