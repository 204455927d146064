#pragma once

#include <cstddef>
#include <span>

#include "gpu/resources/lease.hpp"

namespace nearside::gpu {

/// A 256-byte aligned block of the lane's stack, valid on the lease's streams. It may be destroyed with work still
/// queued, but before its Lease. What does not fit the stack's limit is allocated apart, and counted.
///
/// When memory is short it frees idle stacks, then waits for busy lanes until the lease's deadline, and throws
/// over_budget or out_of_memory only if the block does not fit even then.
class Scratch {
 public:
  Scratch(Lease& lease, size_t bytes) : Scratch(lease, bytes, bytes) {}
  /// At least `least` bytes, and as near to `wanted` as the stack's limit and the budget allow without a wait.
  Scratch(Lease& lease, size_t least, size_t wanted);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::byte* data() const { return block_.data(); }
  size_t size() const { return block_.size(); }

 private:
  Lane& lane_;
  std::span<std::byte> block_;
};

}  // namespace nearside::gpu
