// Fast-scan: the inner loop for PQ with 4 or 8 bits a field, once for each instruction set. It needs DefaultFloatMode.
//
// A subspace's products, rounded to bytes, fit one register or four, so byte shuffles look them up for many rows at
// once.
#pragma once

#include "core/backend/pages.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

inline bool is_fast_scanned(const CodeFormat& format) {
  return has_codec<ProductCodec>(format) && (format.bits == 4 || format.bits == 8);
}

/// One query's side of the bound in one list: `floor + constant + bias + step * (the sum of a row's table entries)`.
struct FastScanQuery {
  const uint8_t* table = nullptr;
  ListBound bound = {};
  float distance = 0;  ///< To the centroid, as ListBound::floor() takes it.
  float constant = 0;
  float step = 0;
  bool cached = false;  ///< Whether another query has just read the pages, so that they need no prefetch.
};

/// The bounds of a page's rows, used or not, and a bit for each that is not above the limit.
struct PageBounds {
  std::array<float, kPageRows> bounds;
  uint32_t rows;
};

/// A row's product is at most `most - step * (the sum of its table entries)`.
struct TableScale {
  double most;  ///< Infinite if the products are too large to round.
  float step;
};

struct FastScanKernel {
  /// A page has its codes as [byte / unit][row][byte % unit]. It is a power of two.
  size_t unit;
  /// Returns the first entry whose page has a row within `limit`, and fills `out` for it; or else returns `end`.
  const DirectoryEntry* (*scan)(const ListsView& lists, const FastScanQuery& query, const DirectoryEntry* entry,
                                const DirectoryEntry* end, float limit, PageBounds& out);
  /// Rounds products, as [subspace][codeword], to a table. `tops` has room for a float for each subspace.
  TableScale (*round_table)(const FastScanKernel& kernel, const CodeFormat& format, const float* products, float* tops,
                            uint8_t* table);

  static size_t table_bytes(const CodeFormat& format) { return format.stored_bytes() * (format.bits == 4 ? 32 : 256); }
  /// Where a table has the entries of a subspace. With 4 bits it is [byte / unit][low or high four][byte %
  /// unit][entry].
  size_t table_offset(size_t subspace, int bits) const {
    const size_t byte = subspace / 2;
    return bits == 8 ? 256 * subspace : 16 * ((byte & ~(unit - 1)) * 2 + subspace % 2 * unit + (byte & (unit - 1)));
  }
};

/// That of the same instruction set, for codes of this format.
const FastScanKernel& fast_scan_kernel(const Kernels& kernels, const CodeFormat& format);

}  // namespace nearside::cpu
