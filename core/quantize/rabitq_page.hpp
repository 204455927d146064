// RaBitQ codes as a page stores them, and a query's cost for such a row. Kernels include this file too.
//
// The cost is the estimate from all the bits, or the lower bound from the signs if that is greater. So a scan may drop
// any row by its bound, at any time, and no order of work changes an answer.
#pragma once

#include "core/backend/pages.hpp"
#include "core/quantize/rabitq_code.hpp"

namespace nearside {

/// A page starts with what a scan reads: each row's `add`, each row's scales, and the signs, 32 dimensions (a word) of
/// all rows at a time. Then each row has its `full_scale`, and for each word a plane of 32 bits for each other bit.
struct RabitqPage {
  static constexpr int kWordDims = 32;
  static constexpr size_t kWordBytes = kPageRows * sizeof(uint32_t);

  RabitqCode code;

  NEARSIDE_ANYWHERE static RabitqPage of(const CodeFormat& format) { return {RabitqCode::of(format)}; }

  NEARSIDE_ANYWHERE int words() const { return ceil_div(code.dim, kWordDims); }
  NEARSIDE_ANYWHERE uint32_t scanned_bytes() const { return (2 + words()) * kWordBytes; }
  NEARSIDE_ANYWHERE uint32_t rest_bytes() const { return code.bits > 1 ? 4 * (1 + words() * code.extra_bits()) : 0; }
  NEARSIDE_ANYWHERE uint32_t row_bytes() const { return scanned_bytes() / kPageRows + rest_bytes(); }

  NEARSIDE_ANYWHERE static float* adds(uint8_t* page) { return reinterpret_cast<float*>(page); }
  NEARSIDE_ANYWHERE static uint32_t* scales(uint8_t* page) { return reinterpret_cast<uint32_t*>(page + kWordBytes); }
  /// The order within a word's bytes is the back end's own.
  NEARSIDE_ANYWHERE static uint8_t* signs(uint8_t* page) { return page + 2 * kWordBytes; }
  NEARSIDE_ANYWHERE uint32_t* rest(uint8_t* page, uint32_t row) const {
    return reinterpret_cast<uint32_t*>(page + (scanned_bytes() + size_t{row} * rest_bytes()));
  }

  /// A row's scales are its `sign_scale`, and with more bits that and its `error`, as two bfloat16.
  NEARSIDE_ANYWHERE uint32_t error_mask() const { return code.bits > 1 ? 0xFFFF : 0; }
  NEARSIDE_ANYWHERE float sign_scale(uint32_t scales) const { return float_of(scales & ~error_mask()); }
  NEARSIDE_ANYWHERE float error(uint32_t scales) const { return float_of((scales & error_mask()) << 16); }

  NEARSIDE_ANYWHERE void set_factors(uint8_t* page, uint32_t row, const RabitqFactors& factors) const {
    adds(page)[row] = factors.add;
    scales(page)[row] =
        code.bits > 1 ? to_bf16(factors.sign_scale) << 16 | to_bf16(factors.error) : bits_of(factors.sign_scale);
    if (code.bits > 1) *rest(page, row) = bits_of(factors.full_scale);
  }
  /// `full_add` is not stored, since it follows from `add`.
  NEARSIDE_ANYWHERE RabitqFactors factors(const ListsView& lists, const Page& page, uint32_t row) const {
    const float add = adds(page.data)[row];
    const uint32_t both = scales(page.data)[row];
    return {add, sign_scale(both), error(both),
            lists.metric == Metric::l2 ? add : fmaf(-0.5F, add, -0.5F * lists.centroid_squares[page.list]),
            code.bits > 1 ? float_of(*rest(page.data, row)) : 0};
  }

  /// As RabitqCode::extras(), for any group of the row's words.
  NEARSIDE_ANYWHERE uint64_t extras(uint8_t* page, uint32_t row, int group) const {
    uint64_t spread = 0;
    for (int bit = 0; bit < code.extra_bits(); ++bit) {
      const uint64_t own = *plane_byte(page, row, group, bit) * kOnes & 0x8040201008040201U;
      spread |= ((own + 0x7F * kOnes) >> 7 & kOnes) << bit;
    }
    return spread;
  }
  NEARSIDE_ANYWHERE void set_extras(uint8_t* page, uint32_t row, int group, uint64_t spread) const {
    for (int bit = 0; bit < code.extra_bits(); ++bit) {
      *plane_byte(page, row, group, bit) = static_cast<uint8_t>((spread >> bit & kOnes) * 0x0102040810204080U >> 56);
    }
  }

 private:
  static constexpr uint64_t kOnes = 0x0101010101010101U;

  NEARSIDE_ANYWHERE uint8_t* plane_byte(uint8_t* page, uint32_t row, int group, int bit) const {
    const int plane = group / 4 * code.extra_bits() + bit;
    return reinterpret_cast<uint8_t*>(rest(page, row) + 1 + plane) + group % 4;
  }
};

/// Rounds p = query - centroid twice: coarsely for the signs, and finely for all the bits.
class RabitqRounding {
 public:
  /// Four coarse values add up within a quarter of a byte, and eight times one fits a signed byte.
  static constexpr int kCoarseTop = 15;
  static constexpr int kFineTop = 8191;

  /// `top` is the greatest size of a value of p.
  NEARSIDE_ANYWHERE explicit RabitqRounding(float top)
      : top_(top > kMinRabitqTop ? top : kMinRabitqTop), coarse_(kCoarseTop / top_), fine_(kFineTop / top_) {}

  NEARSIDE_ANYWHERE int coarse(float value) const { return round_product(value, coarse_); }
  NEARSIDE_ANYWHERE int fine(float value) const { return round_product(value, fine_); }
  NEARSIDE_ANYWHERE float coarse_step() const { return top_ / kCoarseTop; }
  NEARSIDE_ANYWHERE float fine_step() const { return top_ / kFineTop; }

 private:
  float top_;
  float coarse_;
  float fine_;
};

/// Sums over the rounded values of p.
struct RoundedSums {
  int coarse = 0;
  int coarse_squares = 0;
  int fine = 0;
};

/// One query's side of its costs in one list.
struct alignas(16) RabitqVisit {
  float base;
  float length;  ///< Of p.
  float coarse_weight;
  int coarse_offset;
  float fine_weight;
  int fine_sum;

  /// `distance` is the float32 one from the query to the centroid, by the lists' metric.
  NEARSIDE_ANYWHERE static RabitqVisit of(const ListsView& lists, uint32_t list, float distance,
                                          const RabitqRounding& rounding, const RoundedSums& sums) {
    const bool l2 = lists.metric == Metric::l2;
    const bool one_bit = lists.quantizer.bits == 1;
    const float root = sqrtf(static_cast<float>(lists.quantizer.dim));
    const float per_sign = (l2 ? 2.0F : 1.0F) / root;
    // Rounding moves the signs' product by sqrt(d / 12) steps on average. The bound allows three times that, or once
    // where the row's own error comes on top.
    const int slack = static_cast<int>(root * (one_bit ? 0.87F : 0.29F)) + 1;
    return {l2 ? distance : fmaf(0.5F, lists.centroid_squares[list], -distance),
            sqrtf(static_cast<float>(sums.coarse_squares)) * rounding.coarse_step(),
            rounding.coarse_step() * per_sign / 4,
            4 * (slack - sums.coarse),
            rounding.fine_step() * (one_bit ? per_sign
                                    : l2    ? -0.5F
                                            : 0.5F),
            sums.fine};
  }

  NEARSIDE_ANYWHERE static float add_weight(Metric metric) { return metric == Metric::l2 ? 1.0F : 0.5F; }

  /// `product` is 8 times the sum of the coarse values where the row is positive. NaN rules out nothing.
  NEARSIDE_ANYWHERE float bound(Metric metric, float add, float sign_scale, float error, int product) const {
    return fmaf(-sign_scale, static_cast<float>(product + coarse_offset) * coarse_weight,
                fmaf(-error, length, fmaf(add, add_weight(metric), base)));
  }

  /// `product` is that of the fine values with the row's levels, which count from 0. `bound` is the row's.
  NEARSIDE_ANYWHERE Key key(const ListsView& lists, uint8_t* page, uint32_t row, int64_t product, float bound,
                            uint32_t order) const {
    const RabitqPage layout = RabitqPage::of(lists.quantizer);
    const float scale = float_of(layout.code.bits > 1 ? *layout.rest(page, row) : RabitqPage::scales(page)[row]);
    const auto centred = static_cast<float>(2 * product - int64_t{lists.quantizer.levels() - 1} * fine_sum);
    float cost = fmaf(-scale, centred * fine_weight, fmaf(RabitqPage::adds(page)[row], add_weight(lists.metric), base));
    if (bound > cost) cost = bound;
    if (lists.metric == Metric::l2 && cost < 0) cost = 0;
    return make_key(Metric::l2, cost, order);
  }
};

}  // namespace nearside
