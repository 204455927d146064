#include "gpu/buffers/transfer.hpp"

#include <algorithm>
#include <cstring>

#include "gpu/resources/lease.hpp"

namespace nearside::gpu {
namespace {

bool is_ordinary(const Region& region) { return region.where.kind == MemoryKind::host; }
bool is_on_host(const Region& region) { return is_ordinary(region) || region.where.kind == MemoryKind::pinned; }

/// Spreads the first `done` bytes over all, by calls of copy(to, count) that read from the start.
template <typename Copy>
void double_up(std::span<std::byte> bytes, size_t done, const Copy& copy) {
  for (; done < bytes.size(); done *= 2) copy(&bytes[done], std::min(done, bytes.size() - done));
}

/// The end of the work now queued on a device's default stream and on the legacy stream.
PointPtr end_of_default_streams(const std::shared_ptr<Resources>& resources, int number) {
  Device& device = resources->device(number);
  within(*resources, number, [&](Runtime&) { device.follow_legacy_stream(); });
  return Point::record(resources, number, device.default_stream());
}

}  // namespace

PointPtr operate(const std::shared_ptr<Resources>& resources, const Region& lead, const Order& order,
                 std::span<const Region> regions, const std::function<void(Runtime&, Stream)>& work) {
  if (is_ordinary(lead)) {
    for (const PointPtr& point : order.after) point->wait();
    return nullptr;
  }
  const int number = lead.where.device;
  if (const std::optional<Stream> named = order.stream ? order.stream : lead.where.stream) {
    return run_ordered(resources, number, *named, order, regions, work);
  }
  Order after_all = order;
  for (const auto& [owner, where, data, size] : regions) {
    // The other side of a copy may have default streams of its own.
    const std::shared_ptr<Resources>& home = owner ? owner->resources : resources;
    if (where.kind == MemoryKind::host || where.stream || (home == resources && where.device == number)) continue;
    after_all.after.push_back(end_of_default_streams(home, where.device));
  }
  Device& device = resources->device(number);
  const auto between_legacy_work = [&](Runtime& runtime, Stream stream) {
    device.follow_legacy_stream();
    work(runtime, stream);
    if (order.queued) device.precede_legacy_stream();
  };
  return run_ordered(resources, number, device.default_stream(), after_all, regions, between_legacy_work);
}

PointPtr only_order(const Region& region, const Order& order) {
  return operate(region.owner->resources, region, order, {&region, 1}, [](Runtime&, Stream) {});
}

Region callers_region(const Region& like, const void* pointer) {
  Resources& resources = *like.owner->resources;
  return {nullptr, whereabouts_of(resources, pointer, std::max(like.where.device, 0)),
          static_cast<std::byte*>(const_cast<void*>(pointer)), like.size};
}

PointPtr run_ordered(const std::shared_ptr<Resources>& resources, int device, Stream stream, const Order& order,
                     std::span<const Region> regions, const std::function<void(Runtime&, Stream)>& work) {
  std::vector<Gate::Pass> passes;
  for (const Region& region : regions) {
    if (Gate::Pass pass = region.pass()) passes.push_back(std::move(pass));
  }
  return within(*resources, device, [&](Runtime& runtime) -> PointPtr {
    if (runtime.is_capturing(stream)) refuse_capture(stream);
    for (const PointPtr& point : order.after) {
      if (point->event() != nullptr) runtime.order_after(stream, point->event());
    }
    for (const Gate::Pass& pass : passes) {
      if (pass->opened) runtime.order_after(stream, pass->opened->event());
    }
    for (const auto& [owner, where, data, size] : regions) {
      if (!where.stream || (*where.stream == stream && where.device == device)) continue;
      runtime.order_after(stream, Point::record(owner->resources, where.device, *where.stream)->event());
    }
    try {
      work(runtime, stream);
      if (!order.queued) {
        runtime.wait_for_stream(stream);
        return nullptr;
      }
      PointPtr end = Point::record(resources, device, stream);
      for (const Region& region : regions) {
        if (region.owner) region.owner->uses.add(end);
      }
      return end;
    } catch (const std::exception&) {
      quietly([&] { drain(runtime, stream); });  // Nothing else keeps the memory alive for what was queued.
      throw;
    }
  });
}

PointPtr copy_region(const Region& to, const Region& from, const Order& order) {
  const size_t bytes = to.writable().size;
  require(bytes == 0 || !std::less<>()(to.data, from.data + bytes) || !std::less<>()(from.data, to.data + bytes),
          "the ranges of ", bytes, " bytes at ", to.data, " and ", from.data, " overlap");
  const bool to_leads = is_ordinary(from) || (!is_ordinary(to) && (!from.owner || (to.owner && !is_on_host(to))));
  const Region& lead = to_leads ? to : from;
  const std::shared_ptr<Resources>& resources = (lead.owner ? lead : to.owner ? to : from).owner->resources;
  const std::array regions{to, from};
  const bool pageable = is_ordinary(to) || is_ordinary(from);
  if (pageable && is_on_host(lead)) {
    operate(resources, lead, {order.stream, order.after}, regions, [](Runtime&, Stream) {});
    if (bytes > 0) std::memcpy(to.data, from.data, bytes);
    return nullptr;
  }
  return operate(resources, lead, order, regions, [&](Runtime& runtime, Stream stream) {
    if (bytes == 0) return;
    if (!pageable) return runtime.copy(to.data, from.data, bytes, stream);
    Lease lease(*resources, lead.where.device, true, {.stream = stream, .deadline = {}});
    if (to_leads) {
      lease.upload(to.data, from.data, bytes, bytes, 1);
      return lease.detach();
    }
    lease.download(to.data, from.data, bytes);
    lease.finish();
  });
}

PointPtr write_region(const Region& to, const void* from, const Order& order) {
  return to.size == 0 ? only_order(to, order) : copy_region(to, callers_region(to, from), order);
}

PointPtr read_region(const Region& from, void* to, const Order& order) {
  return from.size == 0 ? only_order(from, order) : copy_region(callers_region(from, to), from, order);
}

// The pattern is set byte by byte, since queued work may not read the caller's copy. Then what is there is doubled.
void repeat_pattern(Runtime& runtime, std::span<std::byte> bytes, std::span<const std::byte> pattern, Stream stream) {
  if (std::ranges::count(pattern, pattern[0]) == std::ssize(pattern)) {
    return runtime.fill(bytes.data(), static_cast<int>(pattern[0]), bytes.size(), stream);
  }
  for (size_t i = 0; i < pattern.size(); ++i) runtime.fill(&bytes[i], static_cast<int>(pattern[i]), 1, stream);
  double_up(bytes, pattern.size(), [&](std::byte* to, size_t count) { runtime.copy(to, bytes.data(), count, stream); });
}

PointPtr fill_region(const Region& region, std::span<const std::byte> pattern, const Order& order) {
  const size_t bytes = region.writable().size;
  if (bytes == 0) return only_order(region, order);
  std::vector<std::byte> fetched;
  if (const Region given = callers_region(region.part(0, pattern.size()), pattern.data()); !is_ordinary(given)) {
    fetched.resize(pattern.size());
    read_region(Allocation::wrap(region.owner->resources, given.data, given.size, given.where), fetched.data(),
                {order.stream ? order.stream : region.where.stream, order.after});
    pattern = fetched;
  }
  if (is_ordinary(region)) {
    only_order(region, order);
    std::memmove(region.data, pattern.data(), pattern.size());
    double_up({region.data, bytes}, pattern.size(),
              [&](std::byte* to, size_t count) { std::memcpy(to, region.data, count); });
    return nullptr;
  }
  return operate(region.owner->resources, region, order, {&region, 1}, [&](Runtime& runtime, Stream stream) {
    repeat_pattern(runtime, {region.data, bytes}, pattern, stream);
  });
}

PointPtr migrate_region(const Region& region, int device, const Order& order) {
  require(device >= -1, "device is ", device, "; it must be a GPU's number, or -1 for the host");
  if (device >= 0) region.owner->resources->facts(device);
  if (region.where.kind != MemoryKind::managed) {
    if (device == (is_on_host(region) ? -1 : region.where.device)) return only_order(region, order);
    fail(Status::unsupported, "only managed memory can move to device ", device, "; copy this buffer instead");
  }
  return operate(region.owner->resources, region, order, {&region, 1}, [&](Runtime& runtime, Stream stream) {
    if (region.size > 0) runtime.interop().prefetch(region.data, region.size, device, stream);
  });
}

void* map_region(const Region& region, bool writes, Order order) {
  if (writes) region.writable();
  order.queued = false;
  Allocation& owner = *region.owner;
  Region host{nullptr, region.where, region.data, region.size};
  if (region.where.kind == MemoryKind::device) {
    host = Allocation::make(owner.resources, region.size, {MemoryKind::pinned, region.where.device});
  }
  if (host.owner) {
    copy_region(host, region, order);  // For a writer too, so that the bytes which it skips go back unchanged.
  } else {
    only_order(region, order);
  }
  const std::lock_guard lock(owner.mappings_mutex);
  owner.mappings.push_back({region.data, region.size, writes, host});
  return host.data;
}

void unmap_region(const Region& region, const void* host, Order order) {
  order.queued = false;
  Allocation& owner = *region.owner;
  const std::lock_guard lock(owner.mappings_mutex);
  const auto found =
      std::ranges::find(owner.mappings, host, [](const auto& each) -> const void* { return each.host.data; });
  require(found != owner.mappings.end(), "host is ", host, ", which is not a mapping of this buffer");
  if (found->host.owner && found->writes) {
    copy_region({region.owner, region.where, found->data, found->size}, found->host, order);
  } else {
    only_order(region, order);
  }
  owner.mappings.erase(found);
}

}  // namespace nearside::gpu
