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

struct PartialSums {
  const float* values = nullptr;
  int64_t count = 0;
  double* sums = nullptr;  ///< kTotalSums of them.
};
void launch_partial_sums(const KernelQueue& queue, const PartialSums& sums);

}  // namespace nearside::gpu
