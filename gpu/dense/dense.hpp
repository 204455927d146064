// The kernels behind DenseOperations (core/backend/operations.hpp), which describes what each computes.
#pragma once

#include "core/backend/operations.hpp"
#include "gpu/device/kernel_queue.hpp"
#include "gpu/device/layout.hpp"

namespace nearside::gpu {

/// Unless null, `*first_bad` is lowered to the index of the first row that is not finite.
struct Convert {
  Rows rows;
  float* out = nullptr;
  uint32_t* first_bad = nullptr;
};
void launch_convert(const KernelQueue& queue, const Convert& convert);

struct Gather {
  const float* from = nullptr;
  const uint32_t* picks = nullptr;
  Dense out;
};
void launch_gather(const KernelQueue& queue, const Gather& gather);

struct Multiply {
  Dense x;
  Dense matrix;
  const float* bias = nullptr;
  float* out = nullptr;
};
void launch_multiply(const KernelQueue& queue, const Multiply& multiply);

struct Remap {
  Dense x;
  const int32_t* sources = nullptr;
  const float* bias = nullptr;
  Dense out;
};
void launch_remap(const KernelQueue& queue, const Remap& remap);

struct Subtract {
  Dense x;
  StoreView store;
  const int64_t* labels = nullptr;
};
void launch_subtract(const KernelQueue& queue, const Subtract& subtract);

struct NearestCodewords {
  Dense x;
  QuantizerView quantizer;
  uint8_t* words = nullptr;
};
void launch_nearest_codewords(const KernelQueue& queue, const NearestCodewords& nearest);

/// Sorts points by cluster.
struct Grouping {
  Assignment assignment;
  uint32_t* sizes = nullptr;  ///< Zero at the start.
  uint32_t* order = nullptr;

  // Scratch. Each array has an entry per point and subspace.
  uint32_t* clusters = nullptr;
  uint32_t* sorted_clusters = nullptr;
  uint32_t* points = nullptr;
  std::byte* sorting = nullptr;
  size_t sorting_bytes = 0;
};
/// Temporary storage that CUB's radix sort needs on the current device.
size_t sorting_bytes(const Assignment& assignment);
void launch_grouping(const KernelQueue& queue, const Grouping& grouping);

struct Average {
  Dense x;
  int parts = 1;
  const uint32_t* order = nullptr;
  const Run* runs = nullptr;
  int64_t run_count = 0;
  bool whole_numbers = false;
  float* means = nullptr;
};
void launch_average(const KernelQueue& queue, const Average& average);

struct Overshoot {
  Dense x;
  const float* before = nullptr;
  const uint8_t* stays = nullptr;
};
void launch_overshoot(const KernelQueue& queue, const Overshoot& overshoot);

struct PartialSums {
  const float* values = nullptr;
  int64_t count = 0;
  double* sums = nullptr;  ///< kTotalSums of them.
};
void launch_partial_sums(const KernelQueue& queue, const PartialSums& sums);

/// The product of one tall matrix's transpose with another. cuBLAS has this product, but it cannot start where the
/// driver must compile everything from PTX.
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
