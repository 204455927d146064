#include "gpu/dense/dense.hpp"

#include "core/quantize/product_quantizer.hpp"
#include "gpu/device/distance.cuh"
#include "gpu/device/grid.cuh"
#include "gpu/device/read_row.cuh"

namespace nearside::gpu {
namespace {

__global__ void convert_kernel(Convert convert) {
  const int64_t row = item_of_warp();
  if (row >= convert.rows.count) return;
  const bool finite = read_row(convert.rows, row, convert.out + row * convert.rows.dim, convert.rows.dim);
  if (!finite && lane_id() == 0 && convert.first_bad != nullptr) atomicMin(convert.first_bad, uint32_t(row));
}

__global__ void gather_kernel(Gather gather) {
  const int64_t row = item_of_warp();
  if (row >= gather.out.count) return;
  const int dim = gather.out.dim;
  const float* __restrict__ from = gather.from + size_t{gather.picks[row]} * dim;
  float* __restrict__ to = gather.out.data + row * dim;
#pragma unroll 4
  for (int i = lane_id(); i < dim; i += kWarpSize) to[i] = from[i];
}

/// A row that may be neither aligned nor padded.
struct UnalignedRow {
  const float* values;
  int dim;

  __device__ float4 four(int i) const {
    if (dim % 4 == 0) return __ldg(reinterpret_cast<const float4*>(values + i));
    const auto at = [&](int j) { return j < dim ? __ldg(values + j) : 0.0F; };
    return {at(i), at(i + 1), at(i + 2), at(i + 3)};
  }
};

constexpr int kOctetSide = 4;  // An octet takes this many rows and columns, and a block 4 times 8 octets.
constexpr int kBlockRows = 4 * kOctetSide;
constexpr int kBlockColumns = kPlainThreads / kWarpSize * kOctetSide;

__global__ __launch_bounds__(kPlainThreads) void multiply_kernel(Multiply multiply) {
  const int64_t first_row = int64_t{blockIdx.x} * kBlockRows + lane_id() / kOctetLanes * kOctetSide;
  const int64_t first_column = blockIdx.y * kBlockColumns + warp_id() * kOctetSide;
  const int dim = multiply.x.dim;
  UnalignedRow rows[kOctetSide];
  UnalignedRow columns[kOctetSide];
#pragma unroll
  for (int i = 0; i < kOctetSide; ++i) {
    rows[i] = {multiply.x.data + min(first_row + i, multiply.x.count - 1) * dim, dim};
    columns[i] = {multiply.matrix.data + min(first_column + i, multiply.matrix.count - 1) * dim, dim};
  }
  float products[kOctetSide][kOctetSide];
  octet_distances<1>(Metric::inner_product, rows, columns, dim, products);
#pragma unroll
  for (int i = 0; i < kOctetSide * kOctetSide; ++i) {
    const int64_t row = first_row + i / kOctetSide;
    const int64_t column = first_column + i % kOctetSide;
    if (i % kOctetLanes != lane_id() % kOctetLanes || row >= multiply.x.count || column >= multiply.matrix.count)
      continue;
    const float product = __fadd_rn(products[i / kOctetSide][i % kOctetSide], 0.0F);
    multiply.out[row * multiply.matrix.count + column] = multiply.bias ? product + multiply.bias[column] : product;
  }
}

/// A warp takes a row.
__global__ void remap_kernel(Remap remap) {
  const int64_t row = item_of_warp();
  if (row >= remap.x.count) return;
  const float* __restrict__ from = remap.x.data + row * remap.x.dim;
  float* __restrict__ to = remap.out.data + row * remap.out.dim;
  bool finite = true;
#pragma unroll 4
  for (int i = lane_id(); i < remap.x.dim; i += kWarpSize) finite &= isfinite(from[i]);
  const float zero = __all_sync(kAllLanes, finite) ? 0.0F : NAN;
#pragma unroll 4
  for (int i = lane_id(); i < remap.out.dim; i += kWarpSize) {
    const int32_t source = remap.sources[i];
    const float value = source >= 0 ? __fadd_rn(from[source], zero) : zero;
    to[i] = remap.bias != nullptr ? __fadd_rn(value, remap.bias[i]) : value;
  }
}

__global__ void subtract_kernel(Subtract subtract) {
  const int64_t row = item_of_warp();
  if (row >= subtract.x.count) return;
  const float* __restrict__ taken = subtract.store.row(subtract.labels != nullptr ? subtract.labels[row] : 0);
  float* __restrict__ values = subtract.x.data + row * subtract.x.dim;
#pragma unroll 4
  for (int i = lane_id(); i < subtract.x.dim; i += kWarpSize) values[i] -= taken[i];
}

constexpr int kCodewordsAtOnce = 64;
constexpr int kDimsAtOnce = 64;

/// A block takes one subspace of kPlainThreads points, one point per thread.
__global__ __launch_bounds__(kPlainThreads) void nearest_codewords_kernel(NearestCodewords nearest) {
  __shared__ __align__(16) float columns[kDimsAtOnce][kCodewordsAtOnce];
  const QuantizerView& quantizer = nearest.quantizer;
  const int subspace = static_cast<int>(blockIdx.x % quantizer.fields);
  const int64_t point = int64_t{blockIdx.x / quantizer.fields} * kPlainThreads + threadIdx.x;
  const int subspace_dim = quantizer.subspace_dim();
  const float* values = nearest.x.data + min(point, nearest.x.count - 1) * quantizer.dim + subspace * subspace_dim;
  uint32_t least = ~0U;
  int best = 0;
  for (int first_codeword = 0; first_codeword < quantizer.levels(); first_codeword += kCodewordsAtOnce) {
    float sums[kCodewordsAtOnce] = {};
    for (int first = 0; first < subspace_dim; first += kDimsAtOnce) {
      const int dims = min(kDimsAtOnce, subspace_dim - first);
      __syncthreads();
      for (int at = threadIdx.x; at < dims * kCodewordsAtOnce; at += kPlainThreads) {
        const int codeword = first_codeword + at % kCodewordsAtOnce;  // Padded with copies of codeword 0.
        columns[at / kCodewordsAtOnce][at % kCodewordsAtOnce] = ProductCodec::codeword(
            quantizer, subspace, codeword < quantizer.levels() ? codeword : 0)[first + at / kCodewordsAtOnce];
      }
      __syncthreads();
      for (int i = 0; i < dims; ++i) {
        const float value = __ldg(values + first + i);
#pragma unroll
        for (int j = 0; j < kCodewordsAtOnce; ++j) sums[j] = add_term<Metric::l2>(value, columns[i][j], sums[j]);
      }
    }
#pragma unroll
    for (int j = 0; j < kCodewordsAtOnce; ++j) {
      if (__float_as_uint(sums[j]) < least) best = first_codeword + j;
      least = min(least, __float_as_uint(sums[j]));
    }
  }
  if (point < nearest.x.count)
    set_codeword(nearest.words, point * quantizer.fields + subspace, quantizer.levels(), best);
}

__global__ void average_kernel(Average average) {
  const int width = average.x.dim / average.parts;
  const int64_t cluster = item_of_thread() / width;
  if (cluster >= average.run_count) return;
  const Run run = average.runs[cluster];
  const float* column =
      average.x.data + cluster / (average.run_count / average.parts) * width + item_of_thread() % width;
  double sum = 0;
#pragma unroll 8
  for (uint32_t i = 0; i < run.count; ++i) {
    sum += __ldg(column + size_t{__ldg(average.order + run.first + i)} * average.x.dim);
  }
  const double mean = sum / run.count;
  average.means[item_of_thread()] = static_cast<float>(average.whole_numbers ? round(mean) : mean);
}

__global__ void overshoot_kernel(Overshoot overshoot) {
  const int64_t i = item_of_thread();
  const int64_t row = i / overshoot.x.dim;
  if (row >= overshoot.x.count || overshoot.stays[row] != 0) return;
  overshoot.x.data[i] = overshot(overshoot.x.data[i], overshoot.before[i]);
}

__global__ void partial_sums_kernel(PartialSums partial) {
  double sum = 0;
#pragma unroll 8
  for (int64_t i = item_of_thread(); i < partial.count; i += kTotalSums) sum += __ldg(partial.values + i);
  partial.sums[item_of_thread()] = sum;
}

}  // namespace

void launch_convert(const KernelQueue& queue, const Convert& convert) {
  queue.launch(convert_kernel, warp_each(convert.rows.count), convert);
}

void launch_gather(const KernelQueue& queue, const Gather& gather) {
  queue.launch(gather_kernel, warp_each(gather.out.count), gather);
}

void launch_multiply(const KernelQueue& queue, const Multiply& multiply) {
  const LaunchShape shape{static_cast<unsigned>(ceil_div(multiply.x.count, kBlockRows)),
                          static_cast<unsigned>(ceil_div(multiply.matrix.count, kBlockColumns)), kPlainThreads, 0};
  queue.launch(multiply_kernel, shape, multiply);
}

void launch_remap(const KernelQueue& queue, const Remap& remap) {
  queue.launch(remap_kernel, warp_each(remap.x.count), remap);
}

void launch_subtract(const KernelQueue& queue, const Subtract& subtract) {
  queue.launch(subtract_kernel, warp_each(subtract.x.count), subtract);
}

void launch_nearest_codewords(const KernelQueue& queue, const NearestCodewords& nearest) {
  queue.launch(nearest_codewords_kernel,
               thread_each(round_up(nearest.x.count, kPlainThreads) * nearest.quantizer.fields), nearest);
}

void launch_average(const KernelQueue& queue, const Average& average) {
  queue.launch(average_kernel, thread_each(average.run_count * (average.x.dim / average.parts)), average);
}

void launch_overshoot(const KernelQueue& queue, const Overshoot& overshoot) {
  queue.launch(overshoot_kernel, thread_each(overshoot.x.values()), overshoot);
}

void launch_partial_sums(const KernelQueue& queue, const PartialSums& sums) {
  static_assert(kTotalSums % kPlainThreads == 0);
  queue.launch(partial_sums_kernel, thread_each(kTotalSums), sums);
}

}  // namespace nearside::gpu
