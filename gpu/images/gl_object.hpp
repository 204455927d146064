#pragma once

#include "gpu/images/image.hpp"

namespace nearside::gpu {

/// The GPU of the thread's OpenGL context.
int current_gl_device(Resources& resources);

/// An OpenGL buffer, texture or renderbuffer that is registered with CUDA. Thread-safe.
///
/// Each acquisition has an Allocation of its own, whose gate closes at the release. So a buffer or an image that
/// outlives its acquisition is refused, and never reaches memory that CUDA has unmapped.
class GlObject {
 public:
  GlObject(std::shared_ptr<Resources> resources, int device, const GlSource& source, const ImageFormat& format);
  GlObject(const GlObject&) = delete;
  GlObject& operator=(const GlObject&) = delete;
  ~GlObject();

  /// Each acts on all of the objects or on none. A release can also fail after it has taken effect.
  static PointPtr acquire(std::span<GlObject* const> objects, const Order& order);
  static PointPtr release(std::span<GlObject* const> objects, Order order);

  int device() const { return device_; }
  const GlSource& source() const { return source_; }
  const ImageFormat& format() const { return format_; }
  bool is_acquired() const { return acquired_; }
  /// These refuse an object that is not acquired, or is of the other kind.
  Region buffer();
  std::shared_ptr<Image> image();

 private:
  class Group;
  struct View {
    Region memory;
    std::shared_ptr<Image> image;
  };

  View make_view(Runtime& runtime) const;
  /// Waits for the work on the latest view, whose gate is closed, and lets go of it.
  void retire_view() noexcept;

  const std::shared_ptr<Resources> resources_;
  const int device_;
  const GlSource source_;
  const ImageFormat format_;
  Charge charge_;
  Graphics* graphics_ = nullptr;
  void* handle_ = nullptr;

  std::mutex mutex_;
  std::atomic<bool> acquired_ = false;
  View view_;
};

}  // namespace nearside::gpu
