// In each kernel a warp takes a row.
#include "gpu/rabitq/rabitq_rows.hpp"

#include "core/quantize/rabitq_page.hpp"
#include "gpu/device/grid.cuh"

namespace nearside::gpu {
namespace {

__device__ uint8_t& sign_byte(uint8_t* page, uint32_t row, int group) {
  return RabitqPage::signs(page)[group / 4 * RabitqPage::kWordBytes + 4 * row + group % 4];
}

struct Trial {
  uint32_t scale = 0;
  uint64_t product = 0;
};

/// The first of the trials with the greatest merit.
__device__ Trial best_trial(const RabitqEncoder& encoder, const float* residual, int dim) {
  constexpr int kTrials = RabitqEncoder::kTrials;
  static_assert(kMaxRabitqDim / kWarpSize <= RabitqEncoder::kRunDims);
  uint32_t products[kTrials] = {};
  uint32_t squares[kTrials] = {};
  for (int i = lane_id(); i < dim; i += kWarpSize) {
    const uint32_t size = encoder.size_of(residual[i]);
#pragma unroll
    for (int trial = 0; trial < kTrials; ++trial) {
      const uint32_t odd = encoder.odd_level(size, encoder.trial_scale(trial));
      products[trial] += size * odd;
      squares[trial] += odd * odd;
    }
  }
  // Lane t finishes trial t.
  uint32_t low = 0;
  uint32_t high = 0;
  uint32_t square = 1;
#pragma unroll
  for (int trial = 0; trial < kTrials; ++trial) {
    const uint32_t lows = __reduce_add_sync(kAllLanes, products[trial] & 0xFFFF);
    const uint32_t highs = __reduce_add_sync(kAllLanes, products[trial] >> 16);
    const uint32_t all = __reduce_add_sync(kAllLanes, squares[trial]);
    if (lane_id() != trial) continue;
    low = lows;
    high = highs;
    square = all;
  }
  const uint64_t product = (uint64_t{high} << 16) + low;
  const double merit = RabitqEncoder::merit(product, square);
  const int best = __ffs(static_cast<int>(__ballot_sync(kAllLanes, merit == lanes_max(merit)))) - 1;
  return {encoder.trial_scale(best), __shfl_sync(kAllLanes, product, best)};
}

__global__ __launch_bounds__(kPlainThreads) void encode_rabitq_kernel(const __grid_constant__ RabitqCoding job) {
  const int64_t row = item_of_warp();
  if (row >= job.x.count) return;
  const RabitqCode layout = RabitqCode::of(job.format);
  const float* residual = job.x.data + row * layout.dim;
  const float* centroid = job.centroids.row(job.labels != nullptr ? job.labels[row] : 0);
  float top = 0;
  ResidualSums sums;
#pragma unroll 4
  for (int i = lane_id(); i < layout.dim; i += kWarpSize) {
    const double value = residual[i];
    const double centre = centroid[i];
    top = fmaxf(top, fabsf(residual[i]));
    sums = {fma(value, value, sums.squares), sums.sizes + fabs(value), fma(value, centre, sums.across),
            fma(centre, centre, sums.centroid_squares)};
  }
  sums = {lanes_sum(sums.squares), lanes_sum(sums.sizes), lanes_sum(sums.across), lanes_sum(sums.centroid_squares)};
  const RabitqEncoder encoder(layout, __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(top))));
  const Trial best = layout.bits > 1 ? best_trial(encoder, residual, layout.dim) : Trial();
  uint8_t* code = job.codes + row * layout.bytes();
  for (int group = lane_id(); group < layout.groups(); group += kWarpSize) {
    encoder.write_group(residual, best.scale, group, code);
  }
  if (lane_id() == 0) layout.set_factors(code, encoder.factors(job.metric, sums, best.product));
}

__global__ void decode_rabitq_kernel(const __grid_constant__ RabitqCoding job) {
  const int64_t row = item_of_warp();
  if (row >= job.x.count) return;
  const RabitqCode layout = RabitqCode::of(job.format);
  const uint8_t* code = job.codes + row * layout.bytes();
  const float* centroid = job.centroids.row(job.labels != nullptr ? job.labels[row] : 0);
  for (int group = lane_id(); group < layout.groups(); group += kWarpSize) {
    layout.decode(layout.factors(code), group, code[group], layout.extras(code, group), centroid,
                  job.x.data + row * layout.dim);
  }
}

struct RabitqSlots {
  ListsView lists;
  StoreView centroids;
  const uint32_t* slots;
  size_t count;
  SlotContents contents;
};

__global__ void place_rabitq_kernel(const __grid_constant__ RabitqSlots job) {
  const auto i = static_cast<size_t>(item_of_warp());
  if (i >= job.count) return;
  const RabitqPage layout = RabitqPage::of(job.lists.quantizer);
  const uint8_t* code = job.contents.codes + i * layout.code.bytes();
  const uint32_t slot = job.slots[i];
  uint8_t* page = job.lists.pages[slot / kPageRows].data;
  for (int group = lane_id(); group < 4 * layout.words(); group += kWarpSize) {
    sign_byte(page, slot % kPageRows, group) = group < layout.code.groups() ? code[group] : 0;
    layout.set_extras(page, slot % kPageRows, group, layout.code.extras(code, group));
  }
  if (lane_id() != 0) return;
  layout.set_factors(page, slot % kPageRows, layout.code.factors(code));
  job.lists.keys[slot] = job.contents.keys[i];
}

__global__ void read_rabitq_kernel(const __grid_constant__ RabitqSlots job) {
  const auto i = static_cast<size_t>(item_of_warp());
  if (i >= job.count) return;
  const SlotContents& out = job.contents;
  if (out.keys != nullptr && lane_id() == 0) out.keys[i] = job.lists.keys[job.slots[i]];
  if (out.codes == nullptr && out.vectors == nullptr) return;
  const RabitqPage layout = RabitqPage::of(job.lists.quantizer);
  const Page page = job.lists.pages[job.slots[i] / kPageRows];
  const uint32_t row = job.slots[i] % kPageRows;
  const RabitqFactors factors = layout.factors(job.lists, page, row);
  uint8_t* code = out.codes != nullptr ? out.codes + i * layout.code.bytes() : nullptr;
  if (code != nullptr && lane_id() == 0) layout.code.set_factors(code, factors);
  for (int group = lane_id(); group < layout.code.groups(); group += kWarpSize) {
    const uint8_t signs = sign_byte(page.data, row, group);
    const uint64_t extras = layout.extras(page.data, row, group);
    if (code != nullptr) {
      code[group] = signs;
      layout.code.set_extras(code, group, extras);
    }
    if (out.vectors == nullptr) continue;
    layout.code.decode(factors, group, signs, extras, job.centroids.row(page.list), out.vectors + i * layout.code.dim);
  }
}

struct RabitqMoves {
  ListsView lists;
  const Move* moves;
  size_t count;
};

__global__ void move_rabitq_kernel(const __grid_constant__ RabitqMoves job) {
  if (item_of_warp() / kPageRows >= job.count) return;
  const Move run = job.moves[item_of_warp() / kPageRows];
  const auto offset = static_cast<uint32_t>(item_of_warp() % kPageRows);
  if (offset >= run.count) return;
  const RabitqPage layout = RabitqPage::of(job.lists.quantizer);
  uint8_t* from = job.lists.pages[run.from / kPageRows].data;
  uint8_t* to = job.lists.pages[run.to / kPageRows].data;
  const uint32_t old_row = run.from % kPageRows + offset;
  const uint32_t row = run.to % kPageRows + offset;
  // The adds and the scales lie like two more words of signs.
  for (int word = lane_id(); word < 2 + layout.words(); word += kWarpSize) {
    reinterpret_cast<uint32_t*>(to)[word * kPageRows + row] =
        reinterpret_cast<uint32_t*>(from)[word * kPageRows + old_row];
  }
  for (uint32_t i = lane_id(); i < layout.rest_bytes() / sizeof(uint32_t); i += kWarpSize) {
    layout.rest(to, row)[i] = layout.rest(from, old_row)[i];
  }
  if (lane_id() == 0) job.lists.keys[run.to + offset] = job.lists.keys[run.from + offset];
}

}  // namespace

void launch_encode_rabitq(const KernelQueue& queue, const RabitqCoding& job) {
  queue.launch(encode_rabitq_kernel, warp_each(job.x.count), job);
}

void launch_decode_rabitq(const KernelQueue& queue, const RabitqCoding& job) {
  queue.launch(decode_rabitq_kernel, warp_each(job.x.count), job);
}

void launch_place_rabitq(const KernelQueue& queue, const ListsView& lists, std::span<const uint32_t> slots,
                         const uint8_t* codes, const uint32_t* keys) {
  const SlotContents contents{const_cast<uint32_t*>(keys), const_cast<uint8_t*>(codes)};
  queue.launch(place_rabitq_kernel, warp_each(slots.size()), {lists, {}, slots.data(), slots.size(), contents});
}

void launch_read_rabitq(const KernelQueue& queue, const Lists& lists, std::span<const uint32_t> slots,
                        const SlotContents& out) {
  queue.launch(read_rabitq_kernel, warp_each(slots.size()),
               {lists.view, lists.centroids, slots.data(), slots.size(), out});
}

void launch_move_rabitq(const KernelQueue& queue, const ListsView& lists, std::span<const Move> moves) {
  queue.launch(move_rabitq_kernel, warp_each(moves.size() * kPageRows), {lists, moves.data(), moves.size()});
}

}  // namespace nearside::gpu
