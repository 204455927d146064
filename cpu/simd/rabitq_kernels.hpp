// The inner loops for RaBitQ, once for each instruction set. All need DefaultFloatMode, and all give the same bits.
//
// A scan looks up each four signs of 16 rows in a table of 16 bytes, by a byte shuffle.
#pragma once

#include "core/quantize/rabitq_page.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

/// Where a page has the signs of a row's group. A word is [half of the rows][group][16 rows], and rows alternate so
/// that the low bytes of 16-bit lanes are the first eight.
inline size_t sign_offset(size_t row, size_t group) {
  return group / 4 * RabitqPage::kWordBytes + row / 16 * 64 + group % 4 * 16 + row % 8 * 2 + row / 8 % 2;
}

/// A query as it is for one list.
struct RabitqQuery {
  /// `block` has bytes() and starts on a cache line.
  RabitqQuery(const RabitqPage& layout, std::byte* block)
      : tables(reinterpret_cast<uint8_t*>(block)),
        fine(reinterpret_cast<int16_t*>(tables + layout.words() * RabitqPage::kWordBytes)),
        halves(reinterpret_cast<uint16_t*>(fine + ptrdiff_t{RabitqPage::kWordDims} * layout.words())) {}
  static size_t bytes(const RabitqPage& layout) { return size_t{2} * layout.words() * RabitqPage::kWordBytes; }

  /// [word][low or high four bits][group][their value]: the sizes of the coarse values whose signs agree.
  uint8_t* tables;
  int16_t* fine;
  uint16_t* halves;  ///< Each coarse value's size: in the high byte if it is positive, and otherwise in the low one.
  int negative = 0;  ///< The sum of the sizes of the negative coarse values.
  RabitqVisit visit = {};
};

struct RabitqKernels {
  void (*encode)(const RabitqCode& layout, Metric metric, const float* residual, const float* centroid, uint8_t* code);
  decltype(Kernels::decode) decode;
  /// `distance` is as in RabitqVisit::of().
  void (*prepare)(const ListsView& lists, uint32_t list, const float* query, const float* centroid, float distance,
                  RabitqQuery& out);
  /// Writes the bound of each of a page's rows, used or not, and returns a bit for each that is not above `limit`.
  uint32_t (*scan)(const ListsView& lists, const RabitqQuery& query, uint8_t* page, float limit, float* bounds);
  /// The product that RabitqVisit::key() takes.
  int64_t (*multiply)(const RabitqPage& layout, const RabitqQuery& query, uint8_t* page, uint32_t row);
};

/// Those of the same instruction set.
const RabitqKernels& rabitq_kernels(const Kernels& kernels);

/// Kernels::decode, also for RaBitQ.
inline auto decoder_of(const Kernels& kernels, const CodeFormat& format) {
  return is_rabitq(format) ? rabitq_kernels(kernels).decode : kernels.decode;
}

}  // namespace nearside::cpu
