// Fast-scan: the inner loop for PQ with four bits a field, once for each instruction set. It needs DefaultFloatMode.
//
// A subspace's 16 products, rounded to bytes, fit one register, so a byte shuffle looks them up for many rows at once.
#pragma once

#include "core/backend/pages.hpp"
#include "cpu/simd/kernels.hpp"

namespace nearside::cpu {

inline bool has_nibbles(const CodeFormat& format) { return has_codec<ProductCodec>(format) && format.bits == 4; }

/// One query's side of the bound in one list: `floor + constant + bias + step * (the sum of a row's table entries)`.
struct NibbleQuery {
  const uint8_t* table = nullptr;
  ListBound bound = {};
  float distance = 0;  ///< To the centroid, as ListBound::floor() takes it.
  float constant = 0;
  float step = 0;
};

/// The bounds of a page's rows, used or not, and a bit for each that is not above the limit.
struct PageBounds {
  std::array<float, kPageRows> bounds;
  uint32_t rows;
};

struct NibbleKernel {
  /// A page has its codes as [byte / unit][row][byte % unit].
  size_t unit;
  /// Returns the first entry whose page has a row within `limit`, and fills `out` for it; or else returns `end`.
  const DirectoryEntry* (*scan)(const ListsView& lists, const NibbleQuery& query, const DirectoryEntry* entry,
                                const DirectoryEntry* end, float limit, PageBounds& out);

  /// Where a table has the 16 entries of a subspace. It is [byte / unit][low or high four bits][byte % unit][entry].
  size_t table_offset(size_t subspace) const {
    const size_t byte = subspace / 2;
    return 16 * (byte / unit * unit * 2 + subspace % 2 * unit + byte % unit);
  }
};

/// That of the same instruction set, for codes of this format.
const NibbleKernel& nibble_kernel(const Kernels& kernels, const CodeFormat& format);

}  // namespace nearside::cpu
