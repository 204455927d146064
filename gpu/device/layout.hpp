// How rows and queries lie in device memory. docs/exactness.md derives the quantities named here.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/backend/labels.hpp"
#include "core/backend/tiles.hpp"
#include "core/base/ranking.hpp"
#include "core/base/rows.hpp"

namespace nearside::gpu {

inline constexpr int kGroupRows = 32;  ///< Consecutive rows that one thread of the screen holds: one mask word.
inline constexpr int kGroupsPerTile = kTileRows / kGroupRows;
inline constexpr int kQueryTileSize = 64;  ///< Queries that four warps hold.
inline constexpr int kPieceBytes = 16;     ///< Codes of one vector that are adjacent in memory.
inline constexpr int kStepBytes = 32;      ///< Codes of one vector that a tensor-core instruction consumes.
inline constexpr int kNarrowWidth = 128;  ///< Up to this many codes, a screen's epilogue costs as much as its products.

/// What the rows of a tile share. A row y, centred and rotated, is `scale * codes` to within `error`.
struct TileBounds {
  float scale;
  float norm;      ///< At least |y|; infinite where the tile is too large to screen.
  float error;     ///< At least |y - scale * codes|.
  float top_bias;  ///< A row's bias is at most top_bias - penalty * bias_step * scale.
  float bias_step;
};

/// Follows the codes of a tile, so that one copy fetches both.
struct alignas(16) TileTrailer {
  uint8_t penalties[kTileRows];
  TileBounds bounds;
  int grain;  ///< Every value of the rows is a multiple of 2 to this power.
};
inline constexpr int kTrailerSpace = 256;  ///< Keeps tiles on cache-line boundaries.
static_assert(sizeof(TileTrailer) <= kTrailerSpace);

/// A tile's codes lie as [piece][slot][16 bytes], which tensor cores read as it is.
NEARSIDE_ANYWHERE inline size_t tile_code_bytes(const Geometry& geometry) { return size_t{kTileRows} * geometry.width; }
NEARSIDE_ANYWHERE inline size_t query_tile_code_bytes(const Geometry& geometry) {
  return size_t{kQueryTileSize} * geometry.width;
}
NEARSIDE_ANYWHERE inline const TileTrailer& trailer_of(const StoreView& store, uint32_t tile) {
  return *reinterpret_cast<const TileTrailer*>(store.tiles[tile].codes + tile_code_bytes(store.geometry));
}
static_assert(Geometry::of(1).width == kStepBytes);

/// A bit for each row of `group` that exists in a store of `rows` rows.
NEARSIDE_ANYWHERE inline uint32_t stored_rows(uint32_t group, uint32_t rows) {
  const uint32_t first = group * kGroupRows;
  if (first >= rows) return 0;
  return rows - first >= kGroupRows ? ~0U : (1U << (rows - first)) - 1;
}

/// A thread of a tensor-core product gets slots 8j + 2t and 8j + 2t + 1. This order makes them consecutive rows.
NEARSIDE_ANYWHERE constexpr int slot_of_row(int row) { return row % 32 / 2 * 8 + row / 32 * 2 + row % 2; }
NEARSIDE_ANYWHERE constexpr int row_of_slot(int slot) { return slot % 8 / 2 * 32 + slot / 8 * 2 + slot % 2; }

enum class QueryKind : int {
  ordinary,
  too_large,   ///< The bound could overflow, so every row is scored.
  zero,        ///< Its inner product with every row is 0, so every row is scored.
  not_finite,  ///< Finds nothing. The queries that pad a query_tile are of this kind too.
};

/// The query's side of the bound. The query p, centred and rotated, is about `scale * codes`.
struct QueryWeights {
  float scale;
  float bias;            ///< What a row's bias counts for.
  float bias_per_scale;  ///< At most bias / scale.
  float norm;            ///< Multiplies TileBounds::norm; never 0.
  float error;           ///< Multiplies TileBounds::error.
};

struct QueryBounds {
  QueryWeights weights;
  QueryKind kind;
  float rounding;  ///< About how far the rounding of a float32 distance lowers score_threshold().
  double offset;   ///< A row of cost c scores at least offset - slope * c.
  double slope;
};

/// A batch of queries as launch_prepare_queries leaves them.
struct QueryView {
  uint32_t count = 0;
  float* vectors = nullptr;                ///< `pitch` apart.
  QueryBounds* bounds = nullptr;           ///< Padded to whole query_tiles where there are codes.
  int8_t* codes = nullptr;                 ///< [query_tile][piece][query][16 bytes]; null if nothing is screened.
  const uint32_t* shared_mask = nullptr;   ///< A bit for each slot of a store, or for each key of lists.
  const uint32_t* const* masks = nullptr;  ///< If set, one a query, null for a query that has none.

  NEARSIDE_ANYWHERE bool masked() const { return shared_mask != nullptr || masks != nullptr; }
  NEARSIDE_ANYWHERE const uint32_t* mask(uint32_t query) const {
    return masks != nullptr && query < count ? masks[query] : shared_mask;
  }
};

/// One of the two outputs of a search.
template <typename T>
struct Columns {
  T* data = nullptr;
  uint32_t count = 0;  ///< Entries a query; those past its results are padding.
};

struct ResultView {
  Columns<float> distances;
  Columns<int64_t> labels;
  KeyLabels naming;
};

/// The rows of one group that may be among a query's results.
struct Candidates {
  float bound;  ///< No row of the group scores more.
  uint32_t group;
  uint32_t rows;  ///< A bit a row.
};

/// The device counters of Lease::counters().
enum DeviceCounter : int { kSurvivors = 0, kSlowPathQueries = 1 };

}  // namespace nearside::gpu
