#include "gpu/resources/resources.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "gpu/resources/loans.hpp"
#include "gpu/runtime/fork.hpp"

namespace nearside::gpu {

/// Each member may use those above it until it is destroyed.
struct Resources::State {
  State(Runtime& runtime, std::shared_ptr<Accounts> accounts) : memory(runtime, std::move(accounts)) {}

  Memory memory;

  std::mutex devices_mutex;
  std::atomic<bool> counted = false;  ///< The next two are fixed once it is set.
  std::vector<std::unique_ptr<Device>> devices;
  std::string why_none;

  BlockCache cache{memory};
  LanePool lanes{memory, cache};
  Loans loans{memory, lanes};

  std::mutex pinned_mutex;
  std::unique_ptr<Block> callers_pinned;
  int callers_pinned_device = 0;
};

Resources::Resources(std::shared_ptr<Runtime> runtime)
    : runtime_(std::move(runtime)),
      accounts_(std::make_shared<Accounts>()),
      state_(std::make_unique<State>(*runtime_, accounts_)) {}

Resources::~Resources() {
  if (in_forked_child() && state_->counted) {
    [[maybe_unused]] const State* parents = state_.release();
  } else if (state_->callers_pinned) {
    const DeviceScope scope(*runtime_, state_->callers_pinned_device, std::nothrow);
    state_->callers_pinned.reset();
  }
}

Memory& Resources::memory() { return state_->memory; }
BlockCache& Resources::cache() { return state_->cache; }
LanePool& Resources::lanes() { return state_->lanes; }

std::span<const std::unique_ptr<Device>> Resources::devices() {
  if (state_->counted || in_forked_child()) return devices_in_use();
  const std::lock_guard lock(state_->devices_mutex);
  if (state_->counted) return state_->devices;
  DeviceCount found = runtime_->count_devices();
  if (found.count > 0) gpu_used = true;
  std::vector<std::unique_ptr<Device>> made(found.count);
  for (int i = 0; i < found.count; ++i) made[i] = std::make_unique<Device>(*runtime_, *accounts_, i);
  state_->devices = std::move(made);
  state_->why_none = std::move(found.why_none);
  state_->counted = true;
  return state_->devices;
}

std::span<const std::unique_ptr<Device>> Resources::devices_in_use() const noexcept {
  if (!state_->counted || in_forked_child()) return {};
  return state_->devices;
}

Device& Resources::find(int number) {
  refuse_forked_child();
  const auto all = devices();
  if (number < 0 || number >= std::ssize(all)) {
    fail(Status::no_device, "device ", number, " is not there: the device count is ", all.size(),
         all.empty() ? ", as " + state_->why_none : "");
  }
  return *all[number];
}

Device& Resources::device(int number) {
  Device& found = find(number);
  found.prepare();
  return found;
}

int Resources::adopt_context(void* context) {
  find(0);
  const int number = runtime_->interop().device_of(context);
  find(number).adopt(context);
  return number;
}

int Resources::device_count() { return static_cast<int>(devices().size()); }

int Resources::current_device() {
  find(0);
  return runtime_->current_device();
}

const DeviceFacts& Resources::facts(int device) { return find(device).facts(); }

Location Resources::locate(const void* pointer, int device) {
  return find(device).watch([&] { return runtime_->locate(pointer); });
}

Location Resources::locate_for_cpu(const void* pointer) noexcept {
  Location location;
  if (!in_forked_child()) quietly([&] { location = runtime_->locate(pointer); });
  return location;
}

bool Resources::on_device(const void* pointer, int device) {
  const Location location = locate(pointer, device);
  if (location.kind == Location::Kind::device && location.device != device) {
    fail(Status::invalid_argument, "pointer ", pointer, " is memory of device ", location.device,
         ", but the call is for device ", device);
  }
  return location.kind == Location::Kind::device || location.kind == Location::Kind::managed;
}

void Resources::require_possible(int device, size_t bytes, Purpose purpose) {
  memory().require_possible(facts(device), bytes, purpose);
}

void Resources::await_detached(int device) noexcept {
  const auto all = devices_in_use();
  if (device < 0 || device >= std::ssize(all) || !all[device]->is_prepared()) return;
  const DeviceScope scope(*runtime_, device, std::nothrow);
  all[device]->wait_quietly([&] { lanes().await_detached(*all[device]); });
}

bool Resources::has_detached_work(int device) {
  Device& target = this->device(device);
  return target.watch([&] { return lanes().has_detached_work(target); });
}

void Resources::set_budget(Pool pool, size_t bytes) {
  const auto apply = [&] { accounts_->set_budget(pool, bytes); };
  if (pool == Pool::host || devices_in_use().empty()) return apply();
  lanes().with_room(pool, apply);
}

void Resources::set_stack_limit(size_t bytes) {
  memory().set_stack_limit(bytes);
  drop_idle_stacks();
}

void Resources::set_pinned_limit(size_t bytes) {
  if (in_forked_child() && state_->counted) refuse_forked_child();
  const std::lock_guard lock(state_->pinned_mutex);
  if (state_->callers_pinned && bytes != memory().pinned_limit()) {
    fail(Status::unsupported, "the pinned limit cannot become ", bytes, " bytes: the caller holds a pinned block of ",
         state_->callers_pinned->size(), " bytes");
  }
  lanes().with_room(Pool::pinned, [&] { memory().set_pinned_limit(bytes); });
}

void Resources::set_allocator(std::shared_ptr<const Allocator> allocator) {
  if (in_forked_child() && state_->counted) refuse_forked_child();
  memory().set_allocator(std::move(allocator));
  drop_idle_stacks();
}

// Errors are ignored: the new setting already holds, even if a stack is freed only later.
void Resources::drop_idle_stacks() noexcept {
  if (!devices_in_use().empty()) quietly([&] { lanes().shed(Pool::device); });
}

void Resources::trim() {
  if (devices_in_use().empty()) return;
  lanes().shed(Pool::device);
  lanes().shed(Pool::pinned);
}

void Resources::collect_counters() {
  for (const auto& each : devices_in_use()) each->collect_counters();
}

void Resources::use_legacy_streams() {
  for (const auto& each : devices()) each->set_default_stream(nullptr);
}

std::span<std::byte> Resources::callers_pinned_memory() {
  const auto all = devices_in_use();
  const auto ready = std::find_if(all.begin(), all.end(), [](const auto& each) { return each->is_prepared(); });
  if (ready == all.end()) return {};
  const std::lock_guard lock(state_->pinned_mutex);
  std::unique_ptr<Block>& block = state_->callers_pinned;
  if (!block) {
    const size_t bytes = std::min(memory().pinned_limit(), accounts_->budget(Pool::pinned));
    if (bytes == 0) return {};
    state_->callers_pinned_device = (*ready)->number();
    const DeviceScope scope(*runtime_, state_->callers_pinned_device);
    lanes().with_room(Pool::pinned, [&] { block = memory().make_pinned(bytes); });
  }
  return {block->data(), block->size()};
}

std::byte* Resources::lend(int device, size_t bytes, Stream stream, Borrower borrower) {
  Device& lender = this->device(device);
  return lender.watch([&] { return state_->loans.lend(lender, bytes, stream, borrower); });
}

void Resources::take_back(void* block) {
  refuse_forked_child();
  state_->loans.take_back(block);
}

}  // namespace nearside::gpu
