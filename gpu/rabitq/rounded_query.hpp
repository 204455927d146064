#pragma once

#include "core/quantize/rabitq_page.hpp"

namespace nearside::gpu {

/// How a query's rounded residual for one list lies in shared memory: its coarse values, and then its fine ones.
///
/// Dimension 8b + j of a word is value b of the word's quartet j, since `signs >> j & 0x01010101` gives those four.
/// The coarse values are [step of four words][j / 4][word of the step][j % 4][b], times 2^(3 - j % 4), so that signs
/// need only a mask and no shift. The fine ones are [word][j][b].
struct RoundedQuery {
  static constexpr int kStepWords = 4;
  static constexpr uint32_t kStepBytes = kStepWords * RabitqPage::kWordDims;

  int words;

  NEARSIDE_ANYWHERE int steps() const { return ceil_div(words, kStepWords); }
  NEARSIDE_ANYWHERE uint32_t coarse_bytes() const { return steps() * kStepBytes; }
  /// An odd multiple of 64, so that two neighbouring queries fall in different banks.
  NEARSIDE_ANYWHERE uint32_t bytes() const { return coarse_bytes() + (words | 1) * 64; }
  NEARSIDE_ANYWHERE static uint32_t coarse_offset(int word) {
    return word / kStepWords * kStepBytes + word % kStepWords * 16;
  }
};

}  // namespace nearside::gpu
