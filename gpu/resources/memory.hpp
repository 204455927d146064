// Where a resources object's memory comes from, and the limits on it.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>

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
  Memory(Runtime& runtime, std::shared_ptr<Accounts> accounts);

  Accounts& accounts() const { return *accounts_; }

  std::unique_ptr<Block> make_lasting(int device, size_t bytes, Purpose purpose);
  /// Scratch for work queued on `first_user` from now on, freed on `home`. Neither step waits for a device with a pool.
  std::unique_ptr<Block> make_scratch(int device, const DeviceFacts& facts, size_t bytes, Stream first_user,
                                      Stream home, Purpose purpose = Purpose::scratch);
  /// A caller's buffer, from `allocate` and freed by `release`.
  std::unique_ptr<Block> make_buffer(Pool pool, size_t bytes, const std::function<void*()>& allocate,
                                     std::function<void(void*)> release);
  /// Pinned memory that counts against the budget but not the pinned limit.
  std::unique_ptr<Block> make_pinned(size_t bytes);
  /// Pinned memory within the budget and the pinned limit, or null.
  std::unique_ptr<Block> try_make_staging(size_t bytes);

  /// What the device budget leaves once every stack is freed.
  size_t scratch_budget() const;
  size_t staging_room() const;
  /// Throws if `bytes` cannot fit however many stacks are freed.
  void require_possible(const DeviceFacts& facts, size_t bytes, Purpose purpose) const;

  size_t stack_limit(const DeviceFacts& facts) const;
  void set_stack_limit(size_t bytes);
  size_t pinned_limit() const { return staging_->budget(Pool::pinned); }
  /// Throws over_budget if lanes hold more.
  void set_pinned_limit(size_t bytes) { staging_->set_budget(Pool::pinned, bytes); }
  void set_allocator(std::shared_ptr<const Allocator> allocator);

 private:
  std::unique_ptr<Block> charged(Pool pool, Purpose purpose, size_t bytes) const;
  /// False if no allocator is set.
  bool fill_from_allocator(Block& block, int device) const;

  Runtime& runtime_;
  std::shared_ptr<Accounts> accounts_;
  std::shared_ptr<Accounts> staging_;  ///< Its pinned budget is the pinned limit.
  std::atomic<bool> has_stack_limit_ = false;
  std::atomic<size_t> stack_limit_ = 0;
  mutable std::mutex allocator_mutex_;
  std::shared_ptr<const Allocator> allocator_;
};

}  // namespace nearside::gpu
