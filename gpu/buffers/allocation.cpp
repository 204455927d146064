#include "gpu/buffers/allocation.hpp"

#include "gpu/resources/lane_pool.hpp"

namespace nearside::gpu {

Whereabouts whereabouts_of(Resources& resources, const void* pointer, int device) {
  if (resources.device_count() == 0) return {};
  const Location location = resources.runtime().locate(pointer);
  if (location.kind == Location::Kind::device) return {MemoryKind::device, location.device};
  if (location.kind == Location::Kind::managed) return {MemoryKind::managed, device};
  if (resources.runtime().interop().pinned_address(pointer) != nullptr) return {MemoryKind::pinned, device};
  return {};
}

Region Region::part(size_t offset, size_t bytes, const char* name) const {
  require(offset <= size && bytes <= size - offset, name, " is ", offset, " and bytes is ", bytes,
          "; their sum must be at most the buffer's ", size);
  return {owner, where, data + offset, bytes};
}

const Region& Region::writable() const {
  require(!where.read_only, "the buffer is read-only");
  return *this;
}

void Region::require_usable() const {
  if (owner && owner->gate) owner->gate->require_open();
}

Gate::Pass Region::pass() const { return owner && owner->gate ? owner->gate->enter() : nullptr; }

Region Allocation::make(const std::shared_ptr<Resources>& resources, size_t bytes, const Whereabouts& where) {
  require(bytes <= PTRDIFF_MAX / 2, "bytes is ", bytes, "; it must be at most ", PTRDIFF_MAX / 2);
  Region region = wrap(resources, nullptr, bytes, where);
  if (bytes > 0) region.data = region.owner->obtain(bytes);
  return region;
}

Region Allocation::wrap(const std::shared_ptr<Resources>& resources, void* data, size_t bytes,
                        const Whereabouts& where) {
  if (where.kind != MemoryKind::host) resources->device(where.device);
  return {std::make_shared<Allocation>(resources, where), where, static_cast<std::byte*>(data), bytes};
}

Region Allocation::make_opaque(const std::shared_ptr<Resources>& resources, int device, size_t bytes,
                               const std::function<void*()>& allocate, const std::function<void(void*)>& destroy) {
  Region region = wrap(resources, nullptr, 0, {MemoryKind::device, device});
  Allocation& self = *region.owner;
  Memory& memory = resources->memory();
  Device& target = resources->device(device);
  memory.require_possible(target.facts(), bytes, Purpose::buffers);
  target.within([&](Runtime&) {
    resources->lanes().with_room(Pool::device,
                                 [&] { self.block_ = memory.make_buffer(Pool::device, bytes, allocate, destroy); });
  });
  self.count_on(target, bytes);
  return region;
}

void Allocation::count_on(Device& device, size_t bytes) {
  counted_on_ = &device;
  counted_ = bytes;
  device.buffer_bytes() += bytes;
}

std::byte* Allocation::obtain(size_t bytes) {
  Memory& memory = resources->memory();
  LanePool& lanes = resources->lanes();
  if (where_.kind == MemoryKind::host) {
    static constexpr std::align_val_t kAligned{kAlignment};
    block_ = memory.make_buffer(
        Pool::host, bytes, [&] { return ::operator new(bytes, kAligned); },
        [](void* data) { ::operator delete(data, kAligned); });
    return block_->data();
  }
  Device& device = resources->device(where_.device);
  if (where_.kind == MemoryKind::pinned) {
    device.within([&](Runtime&) {
      lanes.with_room(Pool::pinned, [&] { block_ = memory.make_pinned(bytes, Purpose::buffers); });
    });
    return block_->data();
  }
  if (where_.stream) {
    exportable = false;
    const auto take = [&] { held_ = resources->cache().take(device, *where_.stream, bytes); };
    device.watch([&] { lanes.with_room(Pool::device, std::ref(take)); });
  } else {
    memory.require_possible(device.facts(), bytes, Purpose::buffers);
    device.within([&](Runtime& runtime) {
      lanes.with_room(Pool::device, [&] {
        if (where_.kind == MemoryKind::device) {
          block_ = memory.make_lasting(where_.device, bytes, Purpose::buffers);
          return;
        }
        Interop& interop = runtime.interop();
        block_ = memory.make_buffer(
            Pool::device, bytes, [&] { return interop.allocate_managed(bytes); },
            [&interop](void* data) { interop.free_managed(data); });
      });
    });
  }
  count_on(device, bytes);
  return (block_ ? block_ : held_.front().block)->data();
}

Allocation::~Allocation() {
  if (where_.kind != MemoryKind::host && in_forked_child()) {
    [[maybe_unused]] const Block* parents = block_.release();
    for (auto& entry : held_) {
      parents = entry.block.release();
      [[maybe_unused]] const void* event = entry.freed.release();
    }
  }
  if (counted_on_ != nullptr) counted_on_->buffer_bytes() -= counted_;
  uses.settle(held_.empty() ? std::nullopt : where_.stream);
  if (!held_.empty() && !in_forked_child()) resources->cache().give_back(held_, *where_.stream);
  if (block_ && where_.kind != MemoryKind::host) {
    const DeviceScope scope(resources->runtime(), where_.device, std::nothrow);
    block_.reset();
  }
  if (release) release();
}

}  // namespace nearside::gpu
