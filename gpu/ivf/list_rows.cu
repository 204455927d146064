#include "gpu/ivf/list_rows.hpp"

#include "gpu/device/grid.cuh"
#include "gpu/ivf/int8_page.cuh"
#include "gpu/ivf/list_rows.cuh"

namespace nearside::gpu {
namespace {

__global__ void find_outside_kernel(FindOutside find) {
  const auto at = static_cast<size_t>(item_of_thread());
  const uint32_t outside = __ballot_sync(kAllLanes, at < find.count && !find.range.has(find.values[at]));
  if (lane_id() == __ffs(static_cast<int>(outside)) - 1) atomicMin(find.first, static_cast<uint32_t>(at));
}

__global__ void pack_codes_kernel(PackCodes pack) {
  const QuantizerView& quantizer = pack.quantizer;
  const int64_t row = item_of_warp();
  if (row >= pack.x.count) return;
  const uint8_t* codewords =
      pack.words != nullptr ? pack.words + row * quantizer.fields * quantizer.codeword_bytes() : nullptr;
  for (int at = lane_id(); at < quantizer.bytes(); at += kWarpSize) {
    pack.codes[row * quantizer.bytes() + at] = encode_byte(quantizer, pack.x.data + row * quantizer.dim, codewords, at);
  }
}

__global__ void unpack_codes_kernel(UnpackCodes unpack) {
  const int64_t row = item_of_warp();
  if (row >= unpack.out.count) return;
  const float* base = unpack.centroids.tiles != nullptr ? unpack.centroids.row(unpack.labels[row]) : nullptr;
  decode_row(unpack.quantizer, unpack.codes + row * unpack.quantizer.bytes(), base,
             unpack.out.data + row * unpack.out.dim);
}

/// With a warp, copies `bytes` and writes zeros up to `padded`.
__device__ void copy_code(const uint8_t* from, uint8_t* to, size_t bytes, size_t padded) {
  const auto copy = [&]<typename Unit>(Unit* __restrict__ target) {
#pragma unroll 4
    for (size_t i = lane_id(); i < padded / sizeof(Unit); i += kWarpSize) {
      target[i] = i < bytes / sizeof(Unit) ? reinterpret_cast<const Unit*>(from)[i] : 0;
    }
  };
  if ((reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to) | bytes | padded) % 4 == 0) {
    copy(reinterpret_cast<uint32_t*>(to));
  } else {
    copy(to);
  }
}

struct PlaceArguments {
  Slots slots;
  const uint8_t* codes;
  const uint32_t* keys;
};

__global__ void place_rows_kernel(const __grid_constant__ PlaceArguments place) {
  const int64_t i = item_of_warp();
  if (i >= place.slots.count) return;
  const ListsView& lists = place.slots.lists;
  const QuantizerView& quantizer = lists.quantizer;
  Page& page = lists.pages[place.slots.numbers[i] / kPageRows];
  const uint32_t row = place.slots.numbers[i] % kPageRows;
  uint8_t* code = lists.code(page, row);
  copy_code(place.codes + i * quantizer.bytes(), code, quantizer.bytes(), quantizer.stored_bytes());
  __syncwarp();  // The given code may lie in host memory, so the copy is read from here on.

  const float* centroid = place.slots.centroids.row(page.list);
  double squares = 0;
  double across = 0;
  for (int j = lane_id(); j < quantizer.dim; j += kWarpSize) {
    const double offset = double{row_value(quantizer, code, lists.residual ? centroid : nullptr, j)} - centroid[j];
    squares += offset * offset;
    across += offset * (double{centroid[j]} - lists.origin[j]);
  }
  squares = lanes_sum(squares);
  across = lanes_sum(across);
  if (lane_id() != 0) return;
  lists.keys[place.slots.numbers[i]] = place.keys[i];
  if (lists.metric == Metric::l2) ListsView::biases(page)[row] = static_cast<float>(squares + 2 * across);
  raise(page.radius, length_from(squares));
}

/// Follows place_rows_kernel, for float32 rows.
__global__ __launch_bounds__(4 * kWarpSize, 5) void place_int8_kernel(const __grid_constant__ Slots slots) {
  if (item_with_floats() >= slots.count) return;
  const ListsView& lists = slots.lists;
  const uint32_t slot = slots.numbers[item_with_floats()];
  const Page page = lists.pages[slot / kPageRows];
  const auto* vector = reinterpret_cast<const float*>(lists.code(page, slot % kPageRows));
  const bool takes_share = lists.inverse_norms != nullptr && lists.inverse_norms[page.list] > 0;
  write_int8_row(lists, lists.int8_width, vector, slots.centroids.row(page.list), takes_share,
                 {page.data + lists.int8_offset()}, slot % kPageRows, floats_of_warp(2 * lists.int8_width));
}

struct ReadArguments {
  Slots slots;
  SlotContents out;
};

__global__ void read_rows_kernel(const __grid_constant__ ReadArguments read) {
  const int64_t i = item_of_warp();
  if (i >= read.slots.count) return;
  const ListsView& lists = read.slots.lists;
  const QuantizerView& quantizer = lists.quantizer;
  const Page page = lists.pages[read.slots.numbers[i] / kPageRows];
  const uint32_t row = read.slots.numbers[i] % kPageRows;
  const uint8_t* code = lists.code(page, row);
  if (read.out.keys != nullptr && lane_id() == 0) read.out.keys[i] = lists.keys[read.slots.numbers[i]];
  if (read.out.codes != nullptr)
    copy_code(code, read.out.codes + i * quantizer.bytes(), quantizer.bytes(), quantizer.bytes());
  if (read.out.vectors == nullptr) return;
  decode_row(quantizer, code, lists.residual ? read.slots.centroids.row(page.list) : nullptr,
             read.out.vectors + i * quantizer.dim);
}

struct MoveArguments {
  ListsView lists;
  const Move* moves;
};

/// With a warp.
__device__ void move_slot(const ListsView& lists, const Move& move) {
  const Page& from = lists.pages[move.from / kPageRows];
  Page& to = lists.pages[move.to / kPageRows];
  const uint32_t old_row = move.from % kPageRows;
  const uint32_t row = move.to % kPageRows;
  copy_code(lists.code(from, old_row), lists.code(to, row), lists.quantizer.stored_bytes(),
            lists.quantizer.stored_bytes());
  if (lists.int8_width > 0) {
    copy_int8_row(lists.int8_width, {from.data + lists.int8_offset()}, old_row, {to.data + lists.int8_offset()}, row);
  }
  if (lane_id() != 0) return;
  lists.keys[move.to] = lists.keys[move.from];
  if (lists.metric == Metric::l2) ListsView::biases(to)[row] = ListsView::biases(from)[old_row];
  raise(to.radius, from.radius);
}

/// A block takes a move, and reads it once, since it may lie in host memory.
__global__ void move_slots_kernel(const __grid_constant__ MoveArguments all) {
  __shared__ uint32_t run[3];
  if (threadIdx.x < 3) run[threadIdx.x] = reinterpret_cast<const uint32_t*>(all.moves + blockIdx.x)[threadIdx.x];
  __syncthreads();
  const auto [from, to, count] = Move{run[0], run[1], run[2]};
  for (uint32_t row = warp_id(); row < count; row += blockDim.x / kWarpSize)
    move_slot(all.lists, {from + row, to + row});
}

}  // namespace

void launch_find_outside(const KernelQueue& queue, const FindOutside& find) {
  queue.launch(find_outside_kernel, thread_each(find.count), find);
}

void launch_pack_codes(const KernelQueue& queue, const PackCodes& pack) {
  queue.launch(pack_codes_kernel, warp_each(pack.x.count), pack);
}

void launch_unpack_codes(const KernelQueue& queue, const UnpackCodes& unpack) {
  queue.launch(unpack_codes_kernel, warp_each(unpack.out.count), unpack);
}

void launch_place_rows(const KernelQueue& queue, const Slots& slots, const uint8_t* codes, const uint32_t* keys) {
  queue.launch(place_rows_kernel, warp_each(slots.count), {slots, codes, keys});
  if (const int width = slots.lists.int8_width; width > 0) {
    queue.launch(place_int8_kernel, warps_with_floats(slots.count, 2 * width), slots);
  }
}

void launch_read_rows(const KernelQueue& queue, const Slots& slots, const SlotContents& out) {
  queue.launch(read_rows_kernel, warp_each(slots.count), {slots, out});
}

void launch_move_slots(const KernelQueue& queue, const ListsView& lists, const Move* moves, size_t count) {
  queue.launch(move_slots_kernel, {static_cast<unsigned>(count), 1, kPlainThreads, 0}, {lists, moves});
}

}  // namespace nearside::gpu
