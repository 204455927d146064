// Lease and Scratch, which keep the lanes out of their users' headers.
#include "gpu/resources/lease.hpp"

#include <algorithm>

#include "gpu/resources/lane_pool.hpp"
#include "gpu/resources/scratch.hpp"

namespace nearside::gpu {
namespace {

Lane& begin(LanePool& pool, Device& device, bool device_pointers, const CallOptions& options) {
  options.check_deadline();
  std::optional<Stream> stream;
  if (device_pointers) stream = options.stream.value_or(device.default_stream());
  return device.watch([&]() -> Lane& { return pool.begin(device, stream, options); });
}

}  // namespace

Lease::Lease(Resources& resources, int device, bool device_pointers, const CallOptions& options)
    : resources_(resources),
      device_(resources.device(device)),
      deadline_(options.deadline),
      scope_(device_.watch([&] { return DeviceScope(resources.runtime(), device); })),
      lane_(begin(pool(), device_, device_pointers, options)) {}

Lease::~Lease() { pool().end(lane_, /*failed=*/std::uncaught_exceptions() > exceptions_); }

Stream Lease::stream() const { return lane_.stream(); }
Blas Lease::blas() { return lane_.blas(); }
uint64_t* Lease::counters() const { return device_.counters(); }

void Lease::upload(void* device, const void* host, size_t row_bytes, size_t host_stride, size_t rows) {
  lane_.upload(static_cast<std::byte*>(device), {static_cast<const std::byte*>(host), row_bytes, host_stride, rows});
}

void Lease::download(void* host, const void* device, size_t bytes) {
  lane_.download(static_cast<std::byte*>(host), static_cast<const std::byte*>(device), bytes);
}

void Lease::fence_copies() { lane_.fence_copies(); }
void Lease::wait_for_fence() { lane_.wait_for_fence(); }
void Lease::await_copies() { lane_.await_copies(); }
std::span<std::byte> Lease::mailbox() { return lane_.mailbox(); }
void Lease::finish() { lane_.finish(); }
void Lease::detach() { lane_.detach(); }

Scratch::Scratch(Lease& lease, size_t least, size_t wanted) : lane_(lease.lane_) {
  wanted = std::max(least, wanted);
  if (wanted == 0) return;
  LanePool& pool = lease.pool();
  block_ = pool.push(lane_, {std::max<size_t>(least, 1), wanted, pool.sharers()}, lease.deadline_);
}

Scratch::~Scratch() { lane_.pop(block_.data()); }

}  // namespace nearside::gpu
