#include "gpu/resources/block_cache.hpp"

#include <algorithm>

#include "core/base/rows.hpp"

namespace nearside::gpu {

BlockCache::~BlockCache() {
  for (const Entry& entry : cached_) {
    Device& device = *entry.home->device;
    const DeviceScope scope(device.runtime(), device.number(), std::nothrow);
    device.wait_quietly([&] {
      if (!entry.stream_id) return device.runtime().wait_for_device();
      device.runtime().wait_for_event(entry.freed.get());
    });
  }
  discard(cached_);
  for (auto& [number, home] : homes_) {
    const DeviceScope scope(home.device->runtime(), number, std::nothrow);
    home.stream.reset();
  }
}

const BlockCache::Home& BlockCache::home_of(Device& device) {
  if (const auto found = homes_.find(device.number()); found != homes_.end()) return found->second;
  Runtime& runtime = device.runtime();
  const DeviceScope scope(runtime, device.number());
  Interop& interop = runtime.interop();
  return homes_.emplace(device.number(), Home{&device, &interop, interop.context(), make_stream(runtime)})
      .first->second;
}

BlockCache::Held BlockCache::remove(Held::iterator entry) {
  Held held;
  cached_bytes_ -= entry->block->size();
  held.splice(held.end(), cached_, entry);
  return held;
}

bool BlockCache::is_idle(const Entry& entry) {
  Device& device = *entry.home->device;
  try {
    const DeviceScope scope(device.runtime(), device.number());
    return entry.stream_id && device.runtime().has_happened(entry.freed.get());
  } catch (const Error& error) {
    if (error.status() != Status::device_fault) throw;
    return true;  // A lost device runs nothing more.
  }
}

void BlockCache::discard(Held& entries) noexcept {
  while (!entries.empty()) {
    const Home& home = *entries.front().home;
    const DeviceScope scope(home.device->runtime(), home.device->number(), std::nothrow);
    entries.pop_front();
    // The pool hands freed memory back to the system at a wait.
    home.device->wait_quietly([&] { home.device->runtime().wait_for_stream(home.stream.get()); });
  }
}

BlockCache::Held BlockCache::take(Device& device, Stream stream, size_t bytes) {
  const size_t size = round_up(bytes, kAlignment);
  std::unique_lock lock(mutex_);
  const Home& home = home_of(device);
  const std::optional<uint64_t> id = home.interop->mark(home.context, stream, nullptr);
  if (!id) refuse_capture(stream);
  const auto fits = [&](const Entry& entry) {
    return entry.home == &home && entry.block->size() >= size && entry.block->size() - size <= size / 8;
  };
  auto found = std::ranges::find_if(cached_, [&](const Entry& entry) { return entry.stream_id == id && fits(entry); });
  if (found == cached_.end()) {
    found = std::ranges::find_if(cached_, [&](const Entry& entry) { return fits(entry) && is_idle(entry); });
  }
  if (found != cached_.end()) {
    found->block->reassign(Purpose::buffers);
    return remove(found);
  }
  lock.unlock();

  const DeviceScope scope(device.runtime(), device.number());
  Held held;
  held.push_back({&home, make_event(device.runtime()), nullptr});
  held.front().block =
      memory_.make_scratch(device.number(), device.facts(), size, stream, home.stream.get(), Purpose::buffers);
  return held;
}

void BlockCache::give_back(Held& held, Stream stream) noexcept {
  constexpr size_t kMaxBlocks = 256;  // A request reads the whole list.
  Entry& entry = held.front();
  const Home& home = *entry.home;
  entry.stream_id.reset();
  quietly([&] { entry.stream_id = home.interop->mark(home.context, stream, entry.freed.get()); });
  entry.block->reassign(Purpose::scratch);
  Held surplus;
  quietly([&] {
    const std::lock_guard lock(mutex_);
    cached_bytes_ += entry.block->size();
    cached_.splice(cached_.begin(), held);
    const size_t limit = memory_.stack_limit(home.device->facts());
    while ((cached_bytes_ > limit || cached_.size() > kMaxBlocks) && is_idle(cached_.back())) {
      surplus.splice(surplus.end(), remove(std::prev(cached_.end())));
    }
  });
  discard(surplus);
}

Shed BlockCache::shed() {
  Held idle;
  Shed result;
  {
    const std::lock_guard lock(mutex_);
    for (auto next = cached_.begin(); next != cached_.end();) {
      const auto entry = next++;
      bool done = false;
      quietly([&] {
        if (entry->stream_id) {
          done = is_idle(*entry);
          return;
        }
        Device& device = *entry->home->device;
        const DeviceScope scope(device.runtime(), device.number());
        device.runtime().wait_for_device();
        done = true;
      });
      if (done) idle.splice(idle.end(), remove(entry));
    }
    result = {.freed = !idle.empty(), .later = !cached_.empty()};
  }
  discard(idle);
  return result;
}

}  // namespace nearside::gpu
