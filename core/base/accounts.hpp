// The budgets, statistics and log of one resources object. Every member may be called from any thread.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "core/base/error.hpp"

namespace nearside {

/// A kind of memory with its own budget. `host` is the pageable memory of CPU indexes.
enum class Pool : int { device, pinned, host };
/// What memory is used for. `rows` includes the low-precision copy that a search screens.
enum class Purpose : int { rows, ids, filters, scratch, staging, buffers };
enum class Counter : int {
  queries,            ///< Queries answered.
  batches,            ///< Searches that reached a back end.
  merged_calls,       ///< Calls that shared their batch with another.
  largest_batch,      ///< The most calls in one batch.
  queued_ns,          ///< Time that calls waited for their batch.
  refused_calls,      ///< Calls that found the queue full.
  survivors,          ///< Rows that passed the screen and were scored in float32.
  slow_path_queries,  ///< Queries that the screen could not narrow.
  stack_overflows,    ///< Scratch blocks that did not fit their stack.
};
enum class LogLevel : int { debug, info, warning, error };

inline constexpr size_t kPools = 3;
inline constexpr size_t kPurposes = 6;
inline constexpr size_t kCounters = 9;
inline constexpr size_t kUnlimited = SIZE_MAX;

struct Usage {
  size_t live = 0;
  size_t peak = 0;
};

class Accounts {
 public:
  using LogSink = std::function<void(LogLevel, const std::string&)>;

  /// Throws over_budget if more than `bytes` are live.
  void set_budget(Pool pool, size_t bytes) {
    const std::lock_guard lock(pools_mutex_);
    PoolState& state = entry(pools_, pool);
    if (state.total.live > bytes) {
      fail(Status::over_budget, "a ", entry(kPoolNames, pool), " budget of ", bytes, " bytes is less than the ",
           state.total.live, " bytes in use");
    }
    state.budget = bytes;
  }
  size_t budget(Pool pool) const { return state_of(pool).budget; }
  /// The bytes left in the budget.
  size_t room(Pool pool) const { return state_of(pool).room(); }
  Usage usage(Pool pool) const { return state_of(pool).total; }
  Usage usage(Pool pool, Purpose purpose) const { return state_of(pool).by_purpose[static_cast<size_t>(purpose)]; }

  void count(Counter counter, uint64_t amount = 1) noexcept {
    entry(counters_, counter).fetch_add(amount, std::memory_order_relaxed);
  }
  /// Makes the counter at least `value`.
  void raise(Counter counter, uint64_t value) noexcept {
    std::atomic<uint64_t>& most = entry(counters_, counter);
    uint64_t seen = most.load(std::memory_order_relaxed);
    while (seen < value && !most.compare_exchange_weak(seen, value, std::memory_order_relaxed)) {
    }
  }
  uint64_t read(Counter counter) const noexcept { return entry(counters_, counter).load(std::memory_order_relaxed); }

  /// Once this returns, the old sink is not running and is not called again.
  void set_log(LogSink sink) {
    const std::lock_guard lock(log_mutex_);
    log_ = std::move(sink);
  }
  void log(LogLevel level, const std::string& message) const {
    const std::lock_guard lock(log_mutex_);
    if (const LogSink sink = log_) sink(level, message);  // A copy, since the sink may replace itself.
  }

 private:
  friend class Charge;
  static constexpr std::array<const char*, kPools> kPoolNames{"device", "pinned", "host"};
  static constexpr std::array<const char*, kPurposes> kPurposeNames{"rows",    "ids",     "filters",
                                                                    "scratch", "staging", "buffers"};

  struct PoolState {
    size_t room() const { return budget - total.live; }
    size_t budget = kUnlimited;
    Usage total;
    std::array<Usage, kPurposes> by_purpose;
  };

  template <typename Array, typename Enum>
  static auto entry(Array& array, Enum which) -> decltype(array[0]) {
    return array[static_cast<size_t>(which)];
  }
  static void add(Usage& usage, size_t bytes) {
    usage.live += bytes;
    usage.peak = std::max(usage.peak, usage.live);
  }
  PoolState state_of(Pool pool) const {
    const std::lock_guard lock(pools_mutex_);
    return entry(pools_, pool);
  }
  void take(Pool pool, Purpose purpose, size_t bytes) {
    const std::lock_guard lock(pools_mutex_);
    PoolState& state = entry(pools_, pool);
    if (bytes > state.room()) {
      fail(Status::over_budget, bytes, " more bytes for ", entry(kPurposeNames, purpose), " do not fit the ",
           entry(kPoolNames, pool), " budget of ", state.budget, " bytes, of which ", state.total.live, " are in use");
    }
    add(state.total, bytes);
    add(entry(state.by_purpose, purpose), bytes);
  }
  void give_back(Pool pool, Purpose purpose, size_t bytes) noexcept {
    const std::lock_guard lock(pools_mutex_);
    PoolState& state = entry(pools_, pool);
    state.total.live -= bytes;
    entry(state.by_purpose, purpose).live -= bytes;
  }

  mutable std::mutex pools_mutex_;
  std::array<PoolState, kPools> pools_;
  std::array<std::atomic<uint64_t>, kCounters> counters_{};
  mutable std::recursive_mutex log_mutex_;
  LogSink log_;
};

/// Bytes reserved from a budget. Construct it before allocating, and destroy it after freeing.
class Charge {
 public:
  Charge() = default;
  /// Throws over_budget.
  Charge(std::shared_ptr<Accounts> accounts, Pool pool, Purpose purpose, size_t bytes)
      : accounts_(std::move(accounts)), pool_(pool), purpose_(purpose), bytes_(bytes) {
    accounts_->take(pool, purpose, bytes);
  }
  Charge(Charge&& other) noexcept = default;
  Charge& operator=(Charge&& other) noexcept {
    const Charge old(std::move(*this));
    accounts_ = std::move(other.accounts_);
    pool_ = other.pool_;
    purpose_ = other.purpose_;
    bytes_ = other.bytes_;
    return *this;
  }
  ~Charge() {
    if (accounts_) accounts_->give_back(pool_, purpose_, bytes_);
  }

  /// Takes over the bytes of a charge on the same accounts, pool and purpose.
  void absorb(Charge other) noexcept { bytes_ += std::exchange(other.bytes_, 0); }
  /// Reduces the charge to at most `bytes`.
  void shrink_to(size_t bytes) noexcept {
    if (bytes >= this->bytes()) return;
    accounts_->give_back(pool_, purpose_, bytes_ - bytes);
    bytes_ = bytes;
  }
  size_t bytes() const { return accounts_ ? bytes_ : 0; }
  /// Counts the same bytes under another purpose.
  void reassign(Purpose purpose) noexcept {
    const std::lock_guard lock(accounts_->pools_mutex_);
    auto& by_purpose = Accounts::entry(accounts_->pools_, pool_).by_purpose;
    Accounts::entry(by_purpose, std::exchange(purpose_, purpose)).live -= bytes_;
    Accounts::add(Accounts::entry(by_purpose, purpose), bytes_);
  }

 private:
  std::shared_ptr<Accounts> accounts_;
  Pool pool_ = Pool::device;
  Purpose purpose_ = Purpose::rows;
  size_t bytes_ = 0;
};

}  // namespace nearside
