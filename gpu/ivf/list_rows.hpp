// Writes, moves and reads the rows of inverted lists. ListOperations (core/backend/operations.hpp) describes each.
#pragma once

#include "core/backend/operations.hpp"
#include "gpu/device/kernel_queue.hpp"
#include "gpu/device/layout.hpp"

namespace nearside::gpu {

struct FindOutside {
  ValueRange range;
  const float* values = nullptr;
  size_t count = 0;
  uint32_t* first = nullptr;  ///< Lowered to the place of each value that is not in the range.
};
void launch_find_outside(const KernelQueue& queue, const FindOutside& find);

struct PackCodes {
  QuantizerView quantizer;
  Dense x;
  const uint8_t* words = nullptr;
  uint8_t* codes = nullptr;
};
void launch_pack_codes(const KernelQueue& queue, const PackCodes& pack);

struct UnpackCodes {
  QuantizerView quantizer;
  const uint8_t* codes = nullptr;
  StoreView centroids;  ///< With no tiles, none is added.
  const int64_t* labels = nullptr;
  Dense out;
};
void launch_unpack_codes(const KernelQueue& queue, const UnpackCodes& unpack);

struct Slots {
  ListsView lists;
  StoreView centroids;
  const uint32_t* numbers = nullptr;
  int64_t count = 0;
};
void launch_place_rows(const KernelQueue& queue, const Slots& slots, const uint8_t* codes, const uint32_t* keys);
void launch_read_rows(const KernelQueue& queue, const Slots& slots, const SlotContents& out);

void launch_move_slots(const KernelQueue& queue, const ListsView& lists, const Move* moves, size_t count);

}  // namespace nearside::gpu
