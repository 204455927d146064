#pragma once

#include <algorithm>
#include <cstddef>
#include <mutex>
#include <vector>

#include "gpu/resources/lane_pool.hpp"

namespace nearside::gpu {

/// Scratch blocks that are held outside a lease. Each has a stack of its own, which no call ever waits for. Those of
/// callers together take at most half of what the budget leaves for scratch. Any thread may call.
class Loans {
 public:
  Loans(Memory& memory, LanePool& lanes) : memory_(memory), lanes_(lanes) {}
  Loans(const Loans&) = delete;
  Loans& operator=(const Loans&) = delete;

  /// Waits for the devices on which blocks are still out, since their streams may be gone.
  ~Loans() {
    for (const Loan& loan : loans_) {
      Device& device = loan.lane->device();
      const DeviceScope scope(device.runtime(), device.number(), std::nothrow);
      device.wait_quietly([&] { device.runtime().wait_for_device(); });
    }
  }

  std::byte* lend(Device& device, size_t bytes, Stream stream, Borrower borrower) {
    require(bytes > 0, "bytes is 0; a block has at least 1");
    const std::lock_guard lending(lending_mutex_);
    const bool for_caller = borrower == Borrower::caller;
    const size_t half = memory_.scratch_budget() / 2;
    size_t allowance = half;
    {
      const std::lock_guard lock(mutex_);
      for (const Loan& loan : loans_) allowance -= std::min(allowance, loan.held);
      loans_.reserve(loans_.size() + 1);
    }
    memory_.require_possible(device.facts(), bytes, Purpose::scratch);
    if (for_caller && bytes > allowance) {
      fail(Status::over_budget, "bytes is ", bytes, ", but callers' blocks may take only ", allowance,
           " more of the device budget; the rest is kept for searches");
    }

    const DeviceScope scope(device.runtime(), device.number());
    Lane& lane = lanes_.begin_loan(device, stream, borrower, for_caller ? allowance : std::max(half, bytes));
    std::byte* block = nullptr;
    try {
      lanes_.with_room(Pool::device, [&] { block = lane.push({bytes, bytes, 1, /*headroom=*/false}).data(); });
    } catch (...) {
      lanes_.end(lane, /*failed=*/true);
      throw;
    }
    lanes_.mark_lent(lane);
    const std::lock_guard lock(mutex_);
    loans_.push_back({&lane, block, for_caller ? lane.stack_bytes() : 0});
    return block;
  }

  void take_back(void* block) {
    std::unique_lock lock(mutex_);
    const auto found =
        std::find_if(loans_.begin(), loans_.end(), [&](const Loan& loan) { return loan.block == block; });
    require(found != loans_.end(), "block ", block, " is not one that was taken from these resources and is still out");
    Lane& lane = *found->lane;
    Runtime& runtime = lane.device().runtime();
    const DeviceScope scope(runtime, lane.device().number(), std::nothrow);
    bool capturing = false;
    quietly([&] { capturing = runtime.is_capturing(lane.stream()); });  // A lost device takes its blocks back too.
    if (capturing) refuse_capture(lane.stream());
    loans_.erase(found);
    lock.unlock();

    const bool detached = quietly([&] { lane.detach(); });
    lane.pop(static_cast<std::byte*>(block));
    lanes_.end(lane, /*failed=*/!detached);
  }

 private:
  struct Loan {
    Lane* lane;
    std::byte* block;
    size_t held;  ///< Bytes counted against the callers' allowance.
  };

  Memory& memory_;
  LanePool& lanes_;
  std::mutex lending_mutex_;  ///< One loan is made at a time, so that the allowance holds.
  std::mutex mutex_;
  std::vector<Loan> loans_;
};

}  // namespace nearside::gpu
