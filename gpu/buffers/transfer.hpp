// Operations on buffers. Each returns its completion event if it was only queued, and otherwise null.
#pragma once

#include <vector>

#include "gpu/buffers/allocation.hpp"

namespace nearside::gpu {

/// With no stream here or in the regions, an operation follows the work on the default stream and on CUDA's legacy
/// stream, and both wait for it.
struct Order {
  std::optional<Stream> stream = {};
  std::vector<PointPtr> after = {};
  bool queued = false;
};

/// Runs `work` with the device current, on a stream that waits for the order's events and for the streams that the
/// regions are bound to. The regions live until it has ended.
PointPtr run_ordered(const std::shared_ptr<Resources>& resources, int device, Stream stream, const Order& order,
                     std::span<const Region> regions, const std::function<void(Runtime&, Stream)>& work);

/// run_ordered() on the device of `lead`, and on the order's stream, that of `lead` or the default one. If `lead` is
/// pageable host memory, only waits for the order's events.
PointPtr operate(const std::shared_ptr<Resources>& resources, const Region& lead, const Order& order,
                 std::span<const Region> regions, const std::function<void(Runtime&, Stream)>& work);
/// An operation that does nothing.
PointPtr only_order(const Region& region, const Order& order);
/// The caller's memory at `pointer`, with the size of `like`.
Region callers_region(const Region& like, const void* pointer);
/// Queues the filling of device memory with a pattern, which is read before this returns.
void repeat_pattern(Runtime& runtime, std::span<std::byte> bytes, std::span<const std::byte> pattern, Stream stream);

/// The regions have one size, and at least one has an owner.
PointPtr copy_region(const Region& to, const Region& from, const Order& order = {});
PointPtr write_region(const Region& to, const void* from, const Order& order = {});
PointPtr read_region(const Region& from, void* to, const Order& order = {});
PointPtr fill_region(const Region& region, std::span<const std::byte> pattern, const Order& order);
PointPtr migrate_region(const Region& region, int device, const Order& order);

/// Both are complete on return.
void* map_region(const Region& region, bool writes, Order order);
void unmap_region(const Region& region, const void* host, Order order);

}  // namespace nearside::gpu
