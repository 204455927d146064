// The product of one tall matrix's transpose with another, for DenseOperations::cross. cuBLAS has this product, but it
// cannot start where the driver must compile everything from PTX.
#pragma once

#include "core/backend/operations.hpp"
#include "gpu/device/kernel_queue.hpp"

namespace nearside::gpu {

/// The rows are cut into slices, each of which writes a product of its own. Those are then added in order.
struct Cross {
  Dense left;
  Dense right;
  float* products = nullptr;  ///< [slice][left.dim][right.dim]. The first ends up as the sum.

  static constexpr int kTileSide = 64;  ///< A block computes this many rows and columns of a product.

  NEARSIDE_ANYWHERE int tiles() const { return ceil_div(left.dim, kTileSide) * ceil_div(right.dim, kTileSide); }
  /// About 1,024 blocks fill any card several times over. A slice has at least 256 rows.
  NEARSIDE_ANYWHERE int slices() const {
    const int64_t most = ceil_div(left.count, 256);
    return static_cast<int>(most < 1024 / tiles() ? most : ceil_div(1024, tiles()));
  }
  NEARSIDE_ANYWHERE size_t values() const { return static_cast<size_t>(left.dim) * right.dim; }
};

void launch_cross(const KernelQueue& queue, const Cross& cross);

}  // namespace nearside::gpu
