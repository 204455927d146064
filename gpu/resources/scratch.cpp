#include "gpu/resources/scratch.hpp"

#include <algorithm>

#include "gpu/resources/lane_pool.hpp"

namespace nearside::gpu {

Scratch::Scratch(Lease& lease, size_t least, size_t wanted) : lane_(lease.lane_) {
  wanted = std::max(least, wanted);
  if (wanted == 0) return;
  LanePool& pool = lease.pool();
  block_ = pool.push(lane_, {std::max<size_t>(least, 1), wanted, pool.sharers()}, lease.deadline_);
}

Scratch::~Scratch() { lane_.pop(block_.data()); }

}  // namespace nearside::gpu
