// The int8 copy of a tile, which screens its rows. It is relative to the centre of the tile's cell.
#pragma once

#include <algorithm>

#include "core/backend/operations.hpp"
#include "cpu/base/memory.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

/// Where some rows lie about their centre.
struct Shell {
  double inner = 0;  ///< The least distance of a row from the centre.
  double outer = 0;  ///< The greatest. It is 0 only if all the rows equal the centre.
  double centre_norm = 0;

  Shell with(const Shell& other) const {
    return {std::min(inner, other.inner), std::max(outer, other.outer), centre_norm};
  }
};

/// Bounds a query's cost for all the rows of a shell at once, by the triangle inequality. Needs DefaultFloatMode.
class ShellBound {
 public:
  ShellBound() = default;
  /// `distance` is that of the query and the centre, from Kernels::distances. L2 needs no `query_norm`.
  ShellBound(Metric metric, int dim, float distance, double query_norm);

  float distance() const { return distance_; }
  /// Whether every row's cost is sure to be greater than the limit.
  bool rules_out(Metric metric, const Shell& shell, float limit) const;

 private:
  double root_ = 0;  ///< For L2 the root of the distance, and otherwise the query's length.
  float distance_ = 0;
  float slack_ = 0;
};

/// A view of one tile's block: a shell, and the codes and then the terms of each strip. A screen reads it in that
/// order.
class TileCodes {
 public:
  static constexpr int kStrips = kTileRows / kStripRows;

  TileCodes(int8_t* block, int dim) : block_(block), dim_(dim) {}
  static size_t bytes(int dim) { return strip_offset(dim, kStrips); }

  Shell& shell() const { return *reinterpret_cast<Shell*>(block_); }

  StripTerms* terms(int strip) const { return reinterpret_cast<StripTerms*>(codes(strip + 1)) - 1; }
  int8_t* codes(int strip) const { return block_ + strip_offset(dim_, strip); }
  Strip strip(int number) const { return {codes(number), terms(number), ceil_div(dim_, kGroup)}; }

  /// Fills in all but the query's limit, for every tile of this one's cell. False if the values are too large for the
  /// bound. Needs DefaultFloatMode.
  bool prepare(const Kernels& kernels, Metric metric, const float* centre, const float* values,
               ScreenQuery& query) const;

 private:
  static size_t strip_offset(int dim, int strip) {
    return kCacheLine + (sizeof(StripTerms) + kGroupBytes * ceil_div(dim, kGroup)) * strip;
  }

  int8_t* block_;
  int dim_;
};

/// See TileOperations::encode.
void encode_tiles(const Kernels& kernels, const TileEncoding& encoding, const CallOptions& options);

}  // namespace nearside::cpu
