// Makes, writes, moves and reads RaBitQ codes. ListOperations (core/backend/operations.hpp) describes each.
//
// On a GPU, each word of a page's signs has 32 bits for each row in turn.
#pragma once

#include "core/backend/operations.hpp"
#include "gpu/device/kernel_queue.hpp"

namespace nearside::gpu {

struct RabitqCoding {
  CodeFormat format;
  Metric metric = Metric::l2;
  Dense x;
  uint8_t* codes = nullptr;
  StoreView centroids;
  const int64_t* labels = nullptr;  ///< Null if there is one centroid.
};
/// From the residuals in `x` to the codes.
void launch_encode_rabitq(const KernelQueue& queue, const RabitqCoding& job);
/// From the codes to the vectors in `x`.
void launch_decode_rabitq(const KernelQueue& queue, const RabitqCoding& job);

void launch_place_rabitq(const KernelQueue& queue, const ListsView& lists, std::span<const uint32_t> slots,
                         const uint8_t* codes, const uint32_t* keys);
void launch_read_rabitq(const KernelQueue& queue, const Lists& lists, std::span<const uint32_t> slots,
                        const SlotContents& out);
void launch_move_rabitq(const KernelQueue& queue, const ListsView& lists, std::span<const Move> moves);

}  // namespace nearside::gpu
