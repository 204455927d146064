#include "gpu/resources/device_memory.hpp"

#include <utility>

#include "gpu/resources/lane_pool.hpp"
#include "gpu/runtime/fork.hpp"

namespace nearside::gpu {

struct DeviceMemory::Holding {
  std::shared_ptr<Resources> resources;
  int device;
  std::unique_ptr<Block> block = nullptr;
};

DeviceMemory::DeviceMemory() noexcept = default;

DeviceMemory::DeviceMemory(std::shared_ptr<Resources> resources, int device, size_t bytes, Purpose purpose)
    : holding_(std::make_unique<Holding>(Holding{std::move(resources), device})) {
  Resources& owner = *holding_->resources;
  Device& target = owner.device(device);
  if (bytes == 0) return;
  owner.memory().require_possible(target.facts(), bytes, purpose);
  target.within([&](Runtime&) {
    owner.lanes().with_room(Pool::device,
                            [&] { holding_->block = owner.memory().make_lasting(device, bytes, purpose); });
  });
  bytes_ = {holding_->block->data(), bytes};
}

DeviceMemory::DeviceMemory(std::span<std::byte> bytes, std::shared_ptr<const void> keeper) noexcept
    : keeper_(std::move(keeper)), bytes_(bytes) {}

DeviceMemory::DeviceMemory(DeviceMemory&& other) noexcept
    : holding_(std::move(other.holding_)), keeper_(std::move(other.keeper_)), bytes_(std::exchange(other.bytes_, {})) {}

DeviceMemory& DeviceMemory::operator=(DeviceMemory&& other) noexcept {
  DeviceMemory taken(std::move(other));
  std::swap(holding_, taken.holding_);
  std::swap(keeper_, taken.keeper_);
  std::swap(bytes_, taken.bytes_);
  return *this;
}

DeviceMemory::~DeviceMemory() {
  if (!holding_ || !holding_->block) return;
  if (in_forked_child()) {
    [[maybe_unused]] const Holding* parents = holding_.release();
    return;
  }
  const DeviceScope scope(holding_->resources->runtime(), holding_->device, std::nothrow);
  holding_->block.reset();
}

}  // namespace nearside::gpu
