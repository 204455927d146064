#include "gpu/buffers/point.hpp"

#include "gpu/resources/lane.hpp"

namespace nearside::gpu {

Point::~Point() {
  if (!owned_ || in_forked_child()) return;
  const DeviceScope scope(resources_->runtime(), device_, std::nothrow);
  resources_->runtime().destroy_event(event_);
}

PointPtr Point::record(std::shared_ptr<Resources> resources, int device, Stream stream) {
  auto point = std::make_shared<Point>(std::move(resources), device, nullptr);
  within(*point->resources_, device, [&](Runtime& runtime) {
    if (runtime.is_capturing(stream)) refuse_capture(stream);
    point->event_ = runtime.create_event();
    point->owned_ = true;
    runtime.record(point->event_, stream);
  });
  return point;
}

bool Point::has_happened() const {
  return event_ == nullptr ||
         within(*resources_, device_, [&](Runtime& runtime) { return runtime.has_happened(event_); });
}

void Point::wait() const {
  if (event_ != nullptr) within(*resources_, device_, [&](Runtime& runtime) { runtime.wait_for_event(event_); });
}

void Point::precede(Stream stream) const {
  if (event_ == nullptr) return;
  within(*resources_, device_, [&](Runtime& runtime) {
    if (runtime.is_capturing(stream)) refuse_capture(stream);
    runtime.order_after(stream, event_);
  });
}

void Uses::add(PointPtr end) {
  const std::lock_guard lock(mutex_);
  while (!ends_.empty() && ends_.front()->has_happened()) ends_.pop_front();
  ends_.push_back(std::move(end));
}

void Uses::wait() {
  std::unique_lock lock(mutex_);
  const std::list<PointPtr> ends = ends_;
  lock.unlock();
  for (const PointPtr& end : ends) end->wait();
}

void Uses::settle(std::optional<Stream> stream) noexcept {
  for (const PointPtr& end : ends_) {
    if (stream && quietly([&] { end->precede(*stream); })) continue;
    const auto await = [&] { end->wait(); };
    if (!quietly(await)) quietly(await);  // Retry: a transient error does not mean the work ended.
  }
  ends_.clear();
}

}  // namespace nearside::gpu
