// The int8 copy of a tile, which screens its rows. It is relative to a centre that most tiles share.
#pragma once

#include "core/backend/operations.hpp"
#include "cpu/base/memory.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

/// A view of one tile's block: a header, the codes and then the terms of each strip, and a copy of the centre. A screen
/// reads it in that order.
class TileCodes {
 public:
  struct alignas(kCacheLine) Header {
    uint64_t centre_id = 0;  ///< Equal in tiles with equal centres. 0 for a few rows, which have no codes.
    double centre_norm = 0;
    uint64_t ordinal = 0;  ///< One more than that of the tile which was the last when this one was begun.
  };
  static constexpr int kStrips = kTileRows / kStripRows;

  TileCodes(int8_t* block, int dim) : block_(block), dim_(dim) {}
  static size_t bytes(int dim) { return round_up(strip_offset(dim, kStrips) + sizeof(float) * dim, kCacheLine); }

  Header& header() const { return *reinterpret_cast<Header*>(block_); }

  StripTerms* terms(int strip) const { return reinterpret_cast<StripTerms*>(codes(strip + 1)) - 1; }
  int8_t* codes(int strip) const { return block_ + strip_offset(dim_, strip); }
  float* centre() const { return reinterpret_cast<float*>(codes(kStrips)); }
  Strip strip(int number) const { return {codes(number), terms(number), ceil_div(dim_, kGroup)}; }

  /// Fills in all but the query's limit, for every tile with this centre. False if the values are too large for the
  /// bound. Needs DefaultFloatMode.
  bool prepare(const Kernels& kernels, Metric metric, const float* values, ScreenQuery& query) const;

 private:
  static size_t strip_offset(int dim, int strip) {
    return sizeof(Header) + (sizeof(StripTerms) + kGroupBytes * ceil_div(dim, kGroup)) * strip;
  }

  int8_t* block_;
  int dim_;
};

/// See TileOperations::encode.
void encode_tiles(const Kernels& kernels, const TileEncoding& encoding, const CallOptions& options);

}  // namespace nearside::cpu
