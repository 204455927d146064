// A search of every row of one list whose codes are float16, bfloat16 or bytes. docs/exactness.md derives the bound.
//
// `prepare` codes the queries and looks up the pages. `screen` multiplies the codes, as they are stored, on Hopper's
// tensor cores and notes two bounds for each query and page. `rank` scores in float32 the rows that those do not rule
// out. A single query takes `scan` in place of the last two, which scores every row.
#pragma once

#include "core/backend/pages.hpp"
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

/// Against bytes a query is two 8-bit digits, which take a line of the query tile each.
NEARSIDE_ANYWHERE constexpr uint32_t tile_queries(CodeElement element) {
  return element == CodeElement::byte ? kQueryTileSize / 2 : kQueryTileSize;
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

/// Lower bounds on a query's costs in a page.
struct alignas(8) TwoBounds {
  float least;
  float others;  ///< For all rows but the one that its last 5 bits name. NaN stands for minus infinity.
};

struct CodeSearch {
  SearchContext context;  ///< Its store holds the centroid, to which each code is added.
  ListsView lists;
  CodeElement element = CodeElement::f16;
  uint32_t max_tiles = kMaxQueryTiles, mode = 0;  // TEMPORARY
  uint32_t strips = 0;
  uint32_t row_bytes = 0;
  ListedPage* pages = nullptr;  ///< Of whole strips.
  QueryTerms* query_terms = nullptr;

  // Null if nothing is screened.
  StripTerms* strip_terms = nullptr;
  uint8_t* query_codes = nullptr;  ///< [query tile][stage][kQueryTileBytes].
  TwoBounds* bounds = nullptr;     ///< [query][page].
  float* strip_bounds = nullptr;   ///< [query][strip]: the least of its pages'.

  uint32_t slices = 1;  ///< Blocks that rank or scan for one query.
  KeySpace keys;
  MergeBuffer merge_buffer;

  NEARSIDE_ANYWHERE uint32_t stages() const { return ceil_div(row_bytes, kLineBytes); }
  NEARSIDE_ANYWHERE uint32_t page_count() const { return strips * kStripPages; }
  NEARSIDE_ANYWHERE uint32_t query_blocks() const {
    return ceil_div(context.queries.count, max_tiles * tile_queries(element));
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
