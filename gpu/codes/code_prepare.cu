// Both sides of the bound. Every rounding here lowers it, or lies within relative_allowance().
#include <cuda_bf16.h>

#include "core/quantize/scalar_quantizer.hpp"
#include "gpu/codes/code_search.hpp"
#include "gpu/device/grid.cuh"
#include "gpu/device/read_row.cuh"

namespace nearside::gpu {
namespace {

struct PrepareCodes {
  CodeSearch search;
  Rows source;
  uint32_t queries;  ///< With those that pad the query tiles.
};

/// For the roundings of a float32 distance, and of the screen's float32 steps.
__device__ float relative_allowance(int dim) {
  return static_cast<float>(ceil_div(dim, kPartialSums) + 8) * 0x1p-24F + 0x1p-17F;
}

/// A lane takes a row.
__device__ void list_page(const CodeSearch& search, uint32_t index) {
  const ListsView& lists = search.lists;
  const ListHead head = lists.heads[0];
  const uint32_t row = lane_id();
  const bool there = uint64_t{index} * kPageRows < head.rows;
  const DirectoryEntry entry = there ? lists.directory[head.first + index] : DirectoryEntry{};
  const Page page = there ? lists.pages[entry.page] : Page{};
  bool allowed = (entry.live >> row & 1) != 0 && row < head.rows - index * kPageRows;
  if (const uint32_t* mask = search.context.queries.shared_mask; allowed && mask != nullptr) {
    const uint32_t key = lists.keys_of(entry.page)[row];
    allowed = (mask[key / 32] >> key % 32 & 1) != 0;
  }
  const uint32_t rows = __ballot_sync(kAllLanes, allowed);
  if (row == 0) search.pages[index] = {there ? lists.code(page, 0) : nullptr, entry.page, rows};
  if (search.strip_terms == nullptr) return;

  float bias = allowed ? 0 : kExcludedBias;
  if (allowed && lists.metric == Metric::l2) {
    bias = __fmul_rd(ListsView::biases(page)[row], 1 - relative_allowance(lists.quantizer.dim));
  }
  StripTerms& terms = search.strip_terms[index / kStripPages];
  terms.biases[index % 2][row / 4][index % kStripPages / 2][row % 4] = bias;
  if (row == 0) terms.radii[index % kStripPages] = rows != 0 ? page.radius : 0;
}

/// A warp codes p = query - origin. A lane reads the values that it wrote in read_row().
class QueryCoder {
 public:
  /// Without a `vector` it writes zeros.
  __device__ QueryCoder(const CodeSearch& search, uint32_t query, const float* vector)
      : search_(search), vector_(vector), dim_(vector != nullptr ? search.lists.quantizer.dim : 0) {
    const uint32_t each = tile_queries(search.element);
    tile_ = search.query_codes + size_t{query / each} * search.stages() * kQueryTileBytes;
    line_ = each == kQueryTileSize ? query % each : query % each / 8 * 16 + query % 8;
  }

  __device__ QueryTerms write() const {
    const ListsView& lists = search_.lists;
    const float* centroid = search_.context.store.row(0);
    double squares = 0;
    double across = 0;
#pragma unroll 4
    for (int i = lane_id(); i < dim_; i += kWarpSize) {
      squares += centred(i) * centred(i);
      across += centred(i) * (double{lists.origin[i]} - centroid[i]);
    }
    squares = lanes_sum(squares);
    const float length = length_from(squares);
    const double allowance = relative_allowance(dim_);
    const Product product = search_.element == CodeElement::byte ? write_digits(allowance) : write_halves(length);
    const bool l2 = lists.metric == Metric::l2;
    const double factor = l2 ? 2 : 1;
    const double per_radius = factor * (product.per_length + allowance * length);
    const double for_centroid = (l2 ? 0x1p-23 : allowance) * length * lists.centroid_norm;
    const double base =
        (l2 ? (1 - allowance) * squares : 0) + factor * (lanes_sum(across) - product.fixed - for_centroid) - 0x1p-120;
    if (!(length <= kMaxLength && fabs(base) <= 0x1p102 && product.unit <= 0x1p70)) return {0, -kInfinity, 0, 1};
    return {static_cast<float>(-factor * product.unit), __double2float_rd(base), __double2float_ru(per_radius), 1};
  }

 private:
  /// For a decoded code x, p * x is at most `unit` times what the tensor cores give, plus `per_length * |x| + fixed`.
  struct Product {
    double unit;
    double per_length;
    double fixed;
  };

  __device__ double centred(int i) const { return i < dim_ ? double{vector_[i]} - search_.lists.origin[i] : 0; }

  __device__ uint8_t* place(uint32_t line, uint32_t at) const {
    return tile_ + at / kLineBytes * kQueryTileBytes + swizzled(line, at % kLineBytes);
  }

  __device__ Product write_halves(float length) const {
    const int exponent = ilogbf(fminf(length, kMaxLength)) - 14;
    const double up = ldexp(1.0, -exponent);
    const double unit = ldexp(1.0, exponent);
    const bool f16 = search_.element == CodeElement::f16;
    double lost = 0;
#pragma unroll 4
    for (int i = lane_id(); i < search_.stages() * kLineBytes / 2; i += kWarpSize) {
      double rest = length <= kMaxLength ? centred(i) : 0;
      for (uint32_t line = line_; line <= line_ + (f16 ? 0 : 8); line += 8) {
        const __half half = __float2half_rn(static_cast<float>(rest * up));
        const __nv_bfloat16 brain = __float2bfloat16_rn(static_cast<float>(rest * up));
        *reinterpret_cast<uint16_t*>(place(line, 2 * i)) = f16 ? __half_as_ushort(half) : __bfloat16_as_ushort(brain);
        rest -= unit * (f16 ? __half2float(half) : __bfloat162float(brain));
      }
      lost += rest * rest;
    }
    const double adding = (dim_ + 64) * 0x1p-22 * length;
    // Tensor cores align a subnormal half as if it were the least normal one.
    return {unit, sqrt(lanes_sum(lost)) + adding, f16 ? adding * 0x1p-14 * sqrt(static_cast<double>(dim_)) : 0};
  }

  /// Each weight p[i] * step[i] becomes 256 * high + low units. The unit is a power of two, so whole numbers stay
  /// exact.
  __device__ Product write_digits(double allowance) const {
    constexpr double kMaxUnits = 127 * 256;
    const QuantizerView& quantizer = search_.lists.quantizer;
    const auto weight = [&](int i) { return i < dim_ ? centred(i) * ScalarCodec::steps(quantizer)[i] : 0; };
    double most = 0x1p-80;
    double fixed = 0;
#pragma unroll 4
    for (int i = lane_id(); i < dim_; i += kWarpSize) {
      most = fmax(most, fabs(weight(i)));
      fixed += centred(i) * ScalarCodec::offsets(quantizer)[i];
    }
    const int exponent = ilogb(fmin(lanes_max(most), 0x1p300) / kMaxUnits) + 1;
    const double up = ldexp(1.0, -exponent);
    const double unit = ldexp(1.0, exponent);
#pragma unroll 4
    for (int i = lane_id(); i < search_.stages() * kLineBytes; i += kWarpSize) {
      const int units = __double2int_rn(fmin(fmax(weight(i) * up, -kMaxUnits), kMaxUnits));
      *place(line_, i) = static_cast<uint8_t>((units + 128) >> 8);
      *place(line_ + 8, i) = static_cast<uint8_t>(units);
      const double rest = weight(i) - units * unit;
      fixed += 255 * (fmax(rest, 0.0) + allowance * (fabs(weight(i)) + fabs(rest)));
    }
    return {unit, 0, lanes_sum(fixed)};
  }

  const CodeSearch& search_;
  const float* vector_;
  int dim_;
  uint8_t* tile_;
  uint32_t line_;
};

/// A warp takes a query, or after those a page.
__global__ __launch_bounds__(kPlainThreads, 4) void prepare_codes_kernel(const __grid_constant__ PrepareCodes prepare) {
  admit_next_kernel();
  const CodeSearch& search = prepare.search;
  const auto query = static_cast<uint32_t>(item_of_warp());
  if (query >= prepare.queries) {
    if (query - prepare.queries < search.page_count()) list_page(search, query - prepare.queries);
    return;
  }
  const int pitch = search.lists.quantizer.pitch();
  const bool given = query < search.context.queries.count;
  float* vector = search.context.queries.vectors + size_t{query} * pitch;
  const bool finite = given && read_row<true>(prepare.source, query, vector, pitch);
  QueryTerms terms{};
  if (search.query_codes != nullptr) terms = QueryCoder(search, query, finite ? vector : nullptr).write();
  terms.finite = finite ? 1 : 0;
  if (lane_id() == 0) search.query_terms[query] = terms;
  if (given && lane_id() < MergeBuffer::kCounters) {
    search.merge_buffer.counters[query * MergeBuffer::kCounters + lane_id()] = 0;
  }
}

}  // namespace

void launch_prepare_codes(const KernelQueue& queue, const CodeSearch& search, const Rows& source, bool with_pages) {
  PrepareCodes prepare{search, source, search.context.queries.count};
  if (search.query_codes != nullptr) {
    prepare.queries = search.query_blocks() * search.query_tiles() * tile_queries(search.element);
  }
  if (!with_pages) prepare.search.strips = 0;
  queue.launch(prepare_codes_kernel, warp_each(size_t{prepare.queries} + prepare.search.page_count()), prepare);
}

}  // namespace nearside::gpu
