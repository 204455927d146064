#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <vector>

#include "core/backend/backend.hpp"
#include "gpu/resources/block_cache.hpp"
#include "gpu/resources/lane.hpp"

namespace nearside::gpu {

/// The lanes of every device, who holds them, and the passing of memory between them. Any thread may call.
class LanePool {
 public:
  static constexpr size_t kLanes = 4;   ///< For calls, on each device.
  static constexpr size_t kLoans = 64;  ///< For blocks that callers hold, on each device.

  LanePool(Memory& memory, BlockCache& cache) : memory_(memory), cache_(cache) {}

  /// Takes a lane, first come first served, and begins a call on it. The device must be current.
  Lane& begin(Device& device, std::optional<Stream> callers_stream, const CallOptions& options);
  /// Like begin(), on a loan lane that holds at most `max_held` bytes. Never waits: past kLoans a caller gets
  /// Status::busy, and the library gets an extra lane.
  Lane& begin_loan(Device& device, Stream stream, Borrower borrower, size_t max_held);
  /// Says that a caller now holds the lane, for as long as it likes, so that nobody waits for it.
  void mark_lent(Lane& lane) noexcept;
  /// Ends the call and gives the lane back.
  void end(Lane& lane, bool failed) noexcept;

  /// How many lanes divide the budget.
  size_t sharers() const { return sharers_; }
  /// Pushes a block on a lane that this thread holds, making room until the deadline.
  std::span<std::byte> push(Lane& lane, const ScratchRequest& request, Deadline deadline);
  /// Repeats `attempt` while it throws a shortage and lanes can still give up memory, for a few seconds at most.
  void with_room(Pool pool, const std::function<void()>& attempt);
  /// Frees the idle memory of the cache, and of the lanes that no other thread holds.
  Shed shed(Pool pool);

  void await_detached(Device& device);
  bool has_detached_work(Device& device);

 private:
  enum class Use { idle, call, lent, shedding };
  struct Entry {
    Entry(Device& device, Memory& memory, std::optional<Borrower> lent_to) : lane(device, memory), borrower(lent_to) {}
    Lane lane;
    const std::optional<Borrower> borrower;  ///< None for a lane of calls.
    Use use = Use::idle;
    std::thread::id holder;  ///< During a call.
    bool stuck = false;      ///< The holder waits for other lanes' memory, and has none to give.
  };
  struct Waiter {
    const Device* device;
    std::condition_variable turn;
  };
  class Shortage;

  // These need the lock.
  Entry* choose(Device& device, std::optional<Stream> stream, std::optional<Borrower> borrower, size_t max_held);
  Entry& wait_for_lane(std::unique_lock<std::mutex>& lock, Device& device, std::optional<Stream> stream,
                       const CallOptions& options);
  Waiter* first_waiter(const Device* device);
  void wake_first_waiters();
  Entry& entry_of(const Lane& lane);
  Entry* own_entry();
  void note_change();

  Lane& start(std::unique_lock<std::mutex>& lock, Entry& entry, std::optional<Stream> stream);
  void release(Lane& lane) noexcept;
  Shed shed(Entry& entry, Pool pool);
  /// Returns the last shortage if the time runs out, and null after a success. Throws it if nothing can relieve it.
  std::exception_ptr make_room(Pool pool, Deadline until, const std::function<void()>& attempt);
  /// Waits for a call to end or free memory. Returns false if none can.
  bool await_change(uint64_t seen, bool poll, Deadline until);
  std::vector<Entry*> all_entries();

  Memory& memory_;
  BlockCache& cache_;
  std::mutex shed_mutex_;  ///< Taken before `mutex_`.
  std::mutex mutex_;
  std::list<Entry> entries_;  ///< Never shrinks.
  std::list<Waiter> waiters_;
  std::atomic<size_t> sharers_ = 0;
  int shortages_ = 0;                  ///< While a thread is short of memory no call begins, so it cannot starve.
  std::atomic<uint64_t> changes_ = 0;  ///< Counts the ends of calls and the frees of lanes' memory.
  std::condition_variable changed_;
};

}  // namespace nearside::gpu
