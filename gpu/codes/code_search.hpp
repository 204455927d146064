// A search of every row of one list whose codes are float16, bfloat16 or bytes. docs/exactness.md derives the bound.
//
// `prepare` codes the queries and looks up the pages. `screen` multiplies the codes, as they are stored, on Hopper's
// tensor cores and notes three bounds for each query and page. `rank` scores in float32 the rows that those do not rule
// out. A single query takes `scan` in place of the last two, which scores every row.
#pragma once

#include "core/backend/pages.hpp"
#include "core/base/float_bits.hpp"
#include "gpu/device/kernel_queue.hpp"
#include "gpu/select/search_context.hpp"

namespace nearside::gpu {

enum class CodeElement : int { f16, bf16, byte };

inline constexpr uint32_t kStripPages = 8;  ///< A strip is the rows of one tensor-core instruction.
inline constexpr uint32_t kStripRows = kStripPages * kPageRows;
inline constexpr uint32_t kLineBytes = 128;  ///< Of each row or query in a stage of the screen.
inline constexpr uint32_t kQueryTileBytes = kQueryTileSize * kLineBytes;
inline constexpr uint32_t kMaxQueryTiles = 3;  ///< In a block of the screen: a warpgroup each.
inline constexpr uint32_t kMaxCodeRankThreads = 256;
inline constexpr uint32_t kCodeScanThreads = 256;
inline constexpr uint32_t kCodeScanBlocksPerSm = 3;
inline constexpr float kExcludedBias = 0x1p126F;  ///< Of a row that cannot be a result. It stays finite in any sum.

/// A byte or a bfloat16 is too coarse for a query, which then has a high and a low part in lines 8 apart.
NEARSIDE_ANYWHERE constexpr uint32_t tile_queries(CodeElement element) {
  return element == CodeElement::f16 ? kQueryTileSize : kQueryTileSize / 2;
}

/// Where byte `at` of a line lies under wgmma's 128-byte swizzle.
NEARSIDE_ANYWHERE constexpr uint32_t swizzled(uint32_t line, uint32_t at) {
  return line * kLineBytes + (at ^ line % 8 * 16);
}

struct alignas(16) ListedPage {
  const uint8_t* codes;
  uint32_t number;   ///< In the pool.
  uint32_t allowed;  ///< A bit for each row that is there, live and in the shared mask.
};

/// The rows' side of the bound.
struct alignas(16) StripTerms {
  /// Row r of page p is at [p % 2][r / 4][p / 2][r % 4], so that the lanes of a quad read adjacent words.
  float biases[2][kPageRows / 4][kStripPages / 2][4];
  float radii[kStripPages];
};

/// The query's side: a row costs at least `base - per_radius * radius + bias + weight * product`.
struct alignas(16) QueryTerms {
  float weight;
  float base;  ///< Minus infinity if the query is too long to screen.
  float per_radius;
  uint32_t finite;  ///< 0 if the query has NaN or infinity.
};

/// Lower bounds on a query's costs in a page, whose rows are taken as 8 runs of 4. A gap is the top bits of a float32,
/// to be added to the least bound. A bound of NaN stands for minus infinity.
struct alignas(8) GridBounds {
  uint32_t best;  ///< ordered_bits() of the least, with the *named* row in place of the last 5 bits.
  uint32_t gaps;  ///< From the top: a signed gap of 14 bits, one of 13, and the first row of a *second* run.

  NEARSIDE_ANYWHERE uint32_t least() const { return best & ~(kPageRows - 1); }
  NEARSIDE_ANYWHERE uint32_t named_row() const { return 1U << best % kPageRows; }
  /// The named row's run and the second run.
  NEARSIDE_ANYWHERE uint32_t named_runs() const { return 0xFU << (best & 28) | 0xFU << (gaps & 28); }
  /// For all rows but the named one, and for all but the named runs.
  NEARSIDE_ANYWHERE float row_gap() const { return float_of(gaps & 0xFFFC0000); }
  NEARSIDE_ANYWHERE float run_gap() const { return float_of((gaps & 0x3FFE0) << 13); }
};

struct CodeSearch {
  SearchContext context;  ///< Its store holds the centroid, to which each code is added.
  ListsView lists;
  CodeElement element = CodeElement::f16;
  uint32_t strips = 0;
  uint32_t row_bytes = 0;
  ListedPage* pages = nullptr;  ///< Of whole strips.
  QueryTerms* query_terms = nullptr;

  // Null if nothing is screened.
  StripTerms* strip_terms = nullptr;
  uint8_t* query_codes = nullptr;    ///< [query tile][stage][kQueryTileBytes].
  GridBounds* bounds = nullptr;      ///< [query][page].
  uint32_t* strip_bounds = nullptr;  ///< [query][strip]: the least `best` of its pages.

  uint32_t slices = 1;  ///< Blocks that rank or scan for one query.
  KeySpace keys;
  MergeBuffer merge_buffer;

  NEARSIDE_ANYWHERE uint32_t stages() const { return ceil_div(row_bytes, kLineBytes); }
  NEARSIDE_ANYWHERE uint32_t page_count() const { return strips * kStripPages; }
  NEARSIDE_ANYWHERE uint32_t query_blocks() const {
    return ceil_div(context.queries.count, kMaxQueryTiles * tile_queries(element));
  }
  /// In each block of queries. The last block is padded to as many.
  NEARSIDE_ANYWHERE uint32_t query_tiles() const {
    return ceil_div(context.queries.count, query_blocks() * tile_queries(element));
  }
};

/// `with_pages` is for a call's first batch.
void launch_prepare_codes(const KernelQueue& queue, const CodeSearch& search, const Rows& source, bool with_pages);
void launch_screen_codes(const KernelQueue& queue, const CodeSearch& search, uint32_t multiprocessors);
void launch_rank_codes(const KernelQueue& queue, const CodeSearch& search, uint32_t threads);
void launch_scan_codes(const KernelQueue& queue, const CodeSearch& search);

}  // namespace nearside::gpu
