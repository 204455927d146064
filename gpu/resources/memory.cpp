#include "gpu/resources/memory.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace nearside::gpu {
namespace {

constexpr size_t kDefaultPinnedLimit = 256 * kMiB;
constexpr size_t kDefaultStackLimit = 1024 * kMiB;
constexpr size_t kStacksPerCard = 16;  // By default a stack keeps at most this fraction of a small card.

}  // namespace

Memory::Memory(Runtime& runtime, std::shared_ptr<Accounts> accounts)
    : runtime_(runtime), accounts_(std::move(accounts)), staging_(std::make_shared<Accounts>()) {
  set_pinned_limit(kDefaultPinnedLimit);
}

std::unique_ptr<Block> Memory::charged(Pool pool, Purpose purpose, size_t bytes) const {
  auto block = std::make_unique<Block>();
  block->charge_ = Charge(accounts_, pool, purpose, bytes);
  return block;
}

bool Memory::fill_from_allocator(Block& block, int device) const {
  std::unique_lock lock(allocator_mutex_);
  const std::shared_ptr<const Allocator> allocator = allocator_;
  lock.unlock();
  if (!allocator) return false;

  const size_t bytes = block.size();
  block.free_ = [allocator, device, bytes](void* data) { allocator->free(device, data, bytes); };
  block.data_ = allocator->allocate(device, bytes);
  if (block.data_ == nullptr) {
    fail(Status::out_of_memory, "the caller's allocator has no ", bytes, " bytes on device ", device);
  }
  require(reinterpret_cast<uintptr_t>(block.data_) % kAlignment == 0, "the caller's allocator returned ", block.data_,
          ", which is not a multiple of ", kAlignment);
  return true;
}

std::unique_ptr<Block> Memory::make_lasting(int device, size_t bytes, Purpose purpose) {
  auto block = charged(Pool::device, purpose, bytes);
  if (fill_from_allocator(*block, device)) return block;
  block->free_ = [this](void* data) { runtime_.free(data); };
  block->data_ = runtime_.allocate(bytes);
  return block;
}

std::unique_ptr<Block> Memory::make_scratch(int device, const DeviceFacts& facts, size_t bytes, Stream first_user,
                                            Stream home, Purpose purpose) {
  require_possible(facts, bytes, purpose);  // CUDA's answer to an absurd size need not be "out of memory".
  if (!facts.has_pool) return make_lasting(device, bytes, purpose);
  auto block = charged(Pool::device, purpose, bytes);
  if (fill_from_allocator(*block, device)) return block;
  block->free_ = [this, home](void* data) { runtime_.free_on(home, data); };
  block->data_ = runtime_.allocate_on(first_user, bytes);
  return block;
}

std::unique_ptr<Block> Memory::make_buffer(Pool pool, size_t bytes, const std::function<void*()>& allocate,
                                           std::function<void(void*)> release) {
  auto block = charged(pool, Purpose::buffers, bytes);
  block->free_ = std::move(release);
  block->data_ = allocate();
  return block;
}

std::unique_ptr<Block> Memory::make_pinned(size_t bytes) {
  auto block = charged(Pool::pinned, Purpose::staging, bytes);
  block->free_ = [this](void* data) { runtime_.free_pinned(data); };
  block->data_ = runtime_.allocate_pinned(bytes);
  return block;
}

std::unique_ptr<Block> Memory::try_make_staging(size_t bytes) {
  if (bytes > staging_room()) return nullptr;
  try {
    Charge limit_charge(staging_, Pool::pinned, Purpose::staging, bytes);
    auto block = make_pinned(bytes);
    block->limit_charge_ = std::move(limit_charge);
    return block;
  } catch (const Error& error) {
    if (!is_shortage(error)) throw;
    return nullptr;
  }
}

size_t Memory::scratch_budget() const {
  size_t left = accounts_->budget(Pool::device);
  if (left == kUnlimited) return left;
  for (size_t i = 0; i < kPurposes; ++i) {
    const auto purpose = static_cast<Purpose>(i);
    if (purpose != Purpose::scratch) left -= std::min(left, accounts_->usage(Pool::device, purpose).live);
  }
  return left;
}

size_t Memory::staging_room() const { return std::min(accounts_->room(Pool::pinned), staging_->room(Pool::pinned)); }

void Memory::require_possible(const DeviceFacts& facts, size_t bytes, Purpose purpose) const {
  if (bytes > scratch_budget()) charged(Pool::device, purpose, bytes);  // Throws over_budget.
  if (bytes > facts.total_bytes) {
    fail(Status::out_of_memory, bytes, " bytes are more than the ", facts.total_bytes, " of the ", facts.name);
  }
}

size_t Memory::stack_limit(const DeviceFacts& facts) const {
  if (has_stack_limit_) return std::min(stack_limit_.load(), facts.total_bytes);
  return std::min(kDefaultStackLimit, facts.total_bytes / kStacksPerCard);
}

void Memory::set_stack_limit(size_t bytes) {
  stack_limit_ = bytes;
  has_stack_limit_ = true;
}

void Memory::set_allocator(std::shared_ptr<const Allocator> allocator) {
  const std::lock_guard lock(allocator_mutex_);
  allocator_ = std::move(allocator);
}

}  // namespace nearside::gpu
