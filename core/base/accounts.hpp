// The budgets, statistics and log of one resources object. Every member may be called from any thread.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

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
  void set_budget(Pool pool, size_t bytes);
  size_t budget(Pool pool) const;
  /// The bytes left in the budget.
  size_t room(Pool pool) const;
  Usage usage(Pool pool) const;
  Usage usage(Pool pool, Purpose purpose) const;

  void count(Counter counter, uint64_t amount = 1) noexcept;
  /// Makes the counter at least `value`.
  void raise(Counter counter, uint64_t value) noexcept;
  uint64_t read(Counter counter) const noexcept;

  /// Once this returns, the old sink is not running and is not called again.
  void set_log(LogSink sink);
  void log(LogLevel level, const std::string& message) const;

 private:
  friend class Charge;
  struct PoolState {
    size_t budget = kUnlimited;
    Usage total;
    std::array<Usage, kPurposes> by_purpose;
  };
  void take(Pool pool, Purpose purpose, size_t bytes);
  void give_back(Pool pool, Purpose purpose, size_t bytes) noexcept;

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
  Charge(std::shared_ptr<Accounts> accounts, Pool pool, Purpose purpose, size_t bytes);
  Charge(Charge&& other) noexcept = default;
  Charge& operator=(Charge&& other) noexcept;
  ~Charge();

  /// Takes over the bytes of a charge on the same accounts, pool and purpose.
  void absorb(Charge other) noexcept { bytes_ += std::exchange(other.bytes_, 0); }
  /// Reduces the charge to at most `bytes`.
  void shrink_to(size_t bytes) noexcept;
  size_t bytes() const { return accounts_ ? bytes_ : 0; }
  /// Counts the same bytes under another purpose.
  void reassign(Purpose purpose) noexcept;

 private:
  std::shared_ptr<Accounts> accounts_;
  Pool pool_ = Pool::device;
  Purpose purpose_ = Purpose::rows;
  size_t bytes_ = 0;
};

}  // namespace nearside
