// Sequential reader and writer over a buffer. Thread-safe.
#pragma once

#include <algorithm>
#include <cstring>

#include "gpu/buffers/transfer.hpp"

namespace nearside::gpu {

class RegionReader {
 public:
  explicit RegionReader(Region region) : region_(std::move(region)) {}

  /// Calls use(Region) with the next `bytes` or fewer, and moves past them unless that throws.
  template <typename Use>
  void advance(size_t bytes, const Use& use) {
    const std::lock_guard lock(mutex_);
    const Region next = region_.part(position_, std::min(bytes, region_.size - position_));
    use(next);
    position_ += next.size;
  }
  void seek(size_t position) {
    const std::lock_guard lock(mutex_);
    region_.part(position, 0, "position");
    position_ = position;
  }
  size_t tell() const { return position_; }

 private:
  std::mutex mutex_;
  Region region_;
  std::atomic<size_t> position_ = 0;
};

class RegionWriter {
 public:
  struct State {
    size_t position;
    size_t buffer_size;
    size_t waiting;
  };

  explicit RegionWriter(const Region& region) : region_(region.writable()) {}

  State state() {
    const std::lock_guard lock(mutex_);
    return {position_, gathered_.size, waiting_};
  }
  void set_buffer_size(size_t bytes) {
    const std::lock_guard lock(mutex_);
    send();
    const bool ordinary = region_.where.kind == MemoryKind::host;
    gathered_ = Allocation::make(region_.owner->resources, bytes,
                                 {ordinary ? MemoryKind::host : MemoryKind::pinned, region_.where.device});
  }
  /// Seeks first if there is a position.
  void write(std::optional<size_t> position, const void* from, size_t bytes) {
    const std::lock_guard lock(mutex_);
    const size_t start = position.value_or(position_);
    const Region target = region_.part(start, bytes, "position");
    // Only pageable host memory can be read without stream ordering.
    const bool gather = bytes < gathered_.size &&
                        (bytes == 0 || whereabouts_of(*region_.owner->resources, from, 0).kind == MemoryKind::host);
    if (position || bytes > gathered_.size - waiting_ || !gather) send();
    if (bytes > 0 && gather) {
      std::memcpy(gathered_.data + waiting_, from, bytes);
      waiting_ += bytes;
    } else if (bytes > 0) {
      write_region(target, from);
    }
    position_ = start + bytes;
  }
  void flush() {
    const std::lock_guard lock(mutex_);
    send();
  }

 private:
  void send() {
    if (waiting_ > 0) copy_region(region_.part(position_ - waiting_, waiting_), gathered_.part(0, waiting_));
    waiting_ = 0;
  }

  std::mutex mutex_;
  Region region_;
  Region gathered_;
  size_t position_ = 0;
  size_t waiting_ = 0;  ///< Buffered bytes not yet written; they end at `position_`.
};

}  // namespace nearside::gpu
