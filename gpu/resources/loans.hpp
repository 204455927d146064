#pragma once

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
  ~Loans();

  std::byte* lend(Device& device, size_t bytes, Stream stream, Borrower borrower);
  void take_back(void* block);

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
