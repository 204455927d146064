// Where a resources object's memory comes from, and the limits on it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include "core/base/accounts.hpp"
#include "core/base/error.hpp"
#include "gpu/resources/resources.hpp"

namespace nearside::gpu {

inline constexpr size_t kAlignment = 256;
inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

/// An allocation and its charge to the budget. Destroy it with its device current, once no queued work uses it.
class Block {
 public:
  Block() = default;
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() {
    if (data_ != nullptr) free_(data_);
  }

  std::byte* data() const { return static_cast<std::byte*>(data_); }
  size_t size() const { return charge_.bytes(); }
  void reassign(Purpose purpose) noexcept { charge_.reassign(purpose); }

 private:
  friend class Memory;
  Charge charge_;
  Charge limit_charge_;
  std::function<void(void*)> free_;
  void* data_ = nullptr;
};

/// Any thread may call. The device must be current for whatever makes a Block.
class Memory {
 public:
  Memory(Runtime& runtime, std::shared_ptr<Accounts> accounts)
      : runtime_(runtime), accounts_(std::move(accounts)), staging_(std::make_shared<Accounts>()) {
    set_pinned_limit(kDefaultPinnedLimit);
  }

  Accounts& accounts() const { return *accounts_; }

  std::unique_ptr<Block> make_lasting(int device, size_t bytes, Purpose purpose) {
    auto block = charged(Pool::device, purpose, bytes);
    if (fill_from_allocator(*block, device)) return block;
    block->free_ = [this](void* data) { runtime_.free(data); };
    block->data_ = runtime_.allocate(bytes);
    return block;
  }

  /// Scratch for work queued on `first_user` from now on, freed on `home`. Neither step waits for a device with a pool.
  std::unique_ptr<Block> make_scratch(int device, const DeviceFacts& facts, size_t bytes, Stream first_user,
                                      Stream home, Purpose purpose = Purpose::scratch) {
    require_possible(facts, bytes, purpose);  // CUDA's answer to an absurd size need not be "out of memory".
    if (!facts.has_pool) return make_lasting(device, bytes, purpose);
    auto block = charged(Pool::device, purpose, bytes);
    if (fill_from_allocator(*block, device)) return block;
    block->free_ = [this, home](void* data) { runtime_.free_on(home, data); };
    block->data_ = runtime_.allocate_on(first_user, bytes);
    return block;
  }

  /// A caller's buffer, from `allocate` and freed by `release`.
  std::unique_ptr<Block> make_buffer(Pool pool, size_t bytes, const std::function<void*()>& allocate,
                                     std::function<void(void*)> release) {
    auto block = charged(pool, Purpose::buffers, bytes);
    block->free_ = std::move(release);
    block->data_ = allocate();
    return block;
  }

  /// Pinned memory that counts against the budget but not the pinned limit.
  std::unique_ptr<Block> make_pinned(size_t bytes, Purpose purpose = Purpose::staging) {
    auto block = charged(Pool::pinned, purpose, bytes);
    block->free_ = [this](void* data) { runtime_.free_pinned(data); };
    block->data_ = runtime_.allocate_pinned(bytes);
    return block;
  }

  /// Pinned memory within the budget and the pinned limit, or null.
  std::unique_ptr<Block> try_make_staging(size_t bytes) {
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

  /// What the device budget leaves once every stack is freed.
  size_t scratch_budget() const {
    size_t left = accounts_->budget(Pool::device);
    if (left == kUnlimited) return left;
    for (size_t i = 0; i < kPurposes; ++i) {
      const auto purpose = static_cast<Purpose>(i);
      if (purpose != Purpose::scratch) left -= std::min(left, accounts_->usage(Pool::device, purpose).live);
    }
    return left;
  }

  size_t staging_room() const { return std::min(accounts_->room(Pool::pinned), staging_->room(Pool::pinned)); }

  /// Throws if `bytes` cannot fit however many stacks are freed.
  void require_possible(const DeviceFacts& facts, size_t bytes, Purpose purpose) const {
    if (bytes > scratch_budget()) charged(Pool::device, purpose, bytes);  // Throws over_budget.
    if (bytes > facts.total_bytes) {
      fail(Status::out_of_memory, bytes, " bytes are more than the ", facts.total_bytes, " of the ", facts.name);
    }
  }

  size_t stack_limit(const DeviceFacts& facts) const {
    if (has_stack_limit_) return std::min(stack_limit_.load(), facts.total_bytes);
    return std::min(kDefaultStackLimit, facts.total_bytes / kStacksPerCard);
  }

  void set_stack_limit(size_t bytes) {
    stack_limit_ = bytes;
    has_stack_limit_ = true;
  }

  size_t pinned_limit() const { return staging_->budget(Pool::pinned); }
  /// Throws over_budget if lanes hold more.
  void set_pinned_limit(size_t bytes) { staging_->set_budget(Pool::pinned, bytes); }

  void set_allocator(std::shared_ptr<const Allocator> allocator) {
    const std::lock_guard lock(allocator_mutex_);
    allocator_ = std::move(allocator);
  }

 private:
  static constexpr size_t kDefaultPinnedLimit = 256 * kMiB;
  static constexpr size_t kDefaultStackLimit = 1024 * kMiB;
  static constexpr size_t kStacksPerCard = 16;  // By default a stack keeps at most this fraction of a small card.

  std::unique_ptr<Block> charged(Pool pool, Purpose purpose, size_t bytes) const {
    auto block = std::make_unique<Block>();
    block->charge_ = Charge(accounts_, pool, purpose, bytes);
    return block;
  }

  /// False if no allocator is set.
  bool fill_from_allocator(Block& block, int device) const {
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

  Runtime& runtime_;
  std::shared_ptr<Accounts> accounts_;
  std::shared_ptr<Accounts> staging_;  ///< Its pinned budget is the pinned limit.
  std::atomic<bool> has_stack_limit_ = false;
  std::atomic<size_t> stack_limit_ = 0;
  mutable std::mutex allocator_mutex_;
  std::shared_ptr<const Allocator> allocator_;
};

}  // namespace nearside::gpu
