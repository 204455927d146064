// How inverted lists lie in a back end's memory. docs/exactness.md derives the bound. Kernels include this file too.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/backend/labels.hpp"
#include "core/backend/quantizer_view.hpp"
#include "core/base/ranking.hpp"

namespace nearside {

/// A slot is a page's number times this, plus a row of the page.
inline constexpr uint32_t kPageRows = 32;

struct alignas(16) Page {
  uint8_t* data;  ///< For L2 the rows' biases, then their codes, and then their int8 copy if there is one.
  uint32_t list;
  float radius;  ///< At least the distance from the list's centroid to each row.
};

struct alignas(8) ListHead {
  uint32_t first;  ///< Where its pages start in the directory.
  uint32_t rows;   ///< Dead ones among them.
};

struct alignas(8) DirectoryEntry {
  uint32_t page;
  uint32_t live;  ///< A bit for each row. Those past the end of the list are set, so that an add need not.
};

/// Of a page's int8 copy: a bias, a scale and `width` codes for each row.
NEARSIDE_ANYWHERE constexpr size_t int8_page_bytes(int width) {
  return width > 0 ? kPageRows * (2 * sizeof(float) + width) : 0;
}

struct ListsView {
  QuantizerView quantizer;
  Metric metric = Metric::l2;
  bool residual = false;  ///< Whether a vector is its list's centroid plus its decoded code, or else just the latter.
  const ListHead* heads = nullptr;
  const DirectoryEntry* directory = nullptr;
  Page* pages = nullptr;
  uint32_t* keys = nullptr;  ///< The order key of each slot.
  /// The point about which queries are screened, padded like a vector: the centroids' mean for L2, and otherwise 0.
  const float* origin = nullptr;
  float centroid_norm = 0;  ///< At least the length of each centroid.
  int int8_width = 0;       ///< Codes of a row in its page's int8 copy; 0 if there is none.
  /// For an int8 copy under the inner product: 1 over the length of each centroid, or 0 if that is out of range.
  const float* inverse_norms = nullptr;
  const float* centroid_squares = nullptr;  ///< For RaBitQ under the inner product: each centroid's squared length.

  NEARSIDE_ANYWHERE size_t header_bytes() const { return metric == Metric::l2 ? sizeof(float) * kPageRows : 0; }
  NEARSIDE_ANYWHERE size_t int8_offset() const { return header_bytes() + kPageRows * quantizer.stored_bytes(); }
  NEARSIDE_ANYWHERE size_t page_bytes() const {
    if (quantizer.own_stored_bytes > 0) return kPageRows * quantizer.stored_bytes();
    return int8_offset() + int8_page_bytes(int8_width);
  }
  NEARSIDE_ANYWHERE uint32_t* keys_of(uint32_t page) const { return keys + size_t{page} * kPageRows; }
  /// For y = row - centroid, each is y * (y + 2 (centroid - origin)).
  NEARSIDE_ANYWHERE static float* biases(const Page& page) { return reinterpret_cast<float*>(page.data); }
  NEARSIDE_ANYWHERE uint8_t* code(const Page& page, uint32_t row) const {
    return page.data + header_bytes() + row * quantizer.stored_bytes();
  }
};

/// Where the scan of one query's lists stops.
struct ScanLimit {
  uint64_t rows = UINT64_MAX;  ///< Live ones.
  bool whole_lists = false;    ///< Whether the list in which `rows` is reached is finished.

  /// How many of a list's `size` rows are scanned, if the lists probed before it hold `before`.
  NEARSIDE_ANYWHERE uint32_t share(uint64_t before, uint32_t size) const {
    if (before >= rows) return 0;
    return whole_lists || size < rows - before ? size : static_cast<uint32_t>(rows - before);
  }
  /// The same for a list with dead rows, which count in the result but not in `before`.
  NEARSIDE_ANYWHERE uint32_t share(uint64_t before, const ListsView& lists, ListHead head) const {
    const uint32_t live = share(before, head.rows);
    return live < head.rows ? walk(lists, head, live).rows : live;
  }
  /// What a list adds to `before`.
  NEARSIDE_ANYWHERE uint32_t spent_on(const ListsView& lists, ListHead head) const {
    return rows != UINT64_MAX ? walk(lists, head, rows).live : 0;
  }

 private:
  struct Walk {
    uint32_t rows;
    uint32_t live;
  };

  /// Goes through a list until it has seen `most` live rows.
  NEARSIDE_ANYWHERE static Walk walk(const ListsView& lists, ListHead head, uint64_t most) {
    Walk seen{0, 0};
    while (seen.rows < head.rows && seen.live < most) {
      const uint32_t bits = lists.directory[head.first + seen.rows / kPageRows].live;
      const bool whole = head.rows - seen.rows >= kPageRows && most - seen.live >= kPageRows;
      seen.live += whole ? count_ones(bits) : bits >> seen.rows % kPageRows & 1;
      seen.rows += whole ? kPageRows : 1;
    }
    return seen;
  }
};

/// How far a query probes under a mask. It takes whole lists, in the order of their centroids, until the live rows that
/// the mask keeps in them are as many as the live rows of its first `nprobe` lists, or are `max_rows`.
struct ProbeBudget {
  uint32_t max_rows = 0;  ///< 0 if queries take only their first `nprobe` lists.
  uint32_t all_rows = 0;  ///< A mask that keeps no more live rows than this has them all scanned.

  /// For an index of `rows` live rows.
  static ProbeBudget of(uint64_t rows, uint64_t nprobe, uint64_t lists, const ScanLimit& limit) {
    // Ranking thousands of lists for each query would cost more than the rows that it spares.
    constexpr uint64_t kAllRowsFactor = 8;
    constexpr uint64_t kRowsPerAllRow = 16;
    const uint64_t usual = rows * nprobe / lists;
    const uint64_t all = std::max(usual, std::min(kAllRowsFactor * usual, rows / kRowsPerAllRow));
    return {static_cast<uint32_t>(std::min(rows, limit.rows)), static_cast<uint32_t>(std::min(all, limit.rows))};
  }
};

/// Passes over the rows whose codes differ from the query's own in `ht` bits or more.
struct HammingFilter {
  uint32_t ht = 0;                 ///< 0 for no filter.
  const uint8_t* codes = nullptr;  ///< [query][probe]: the code that the query would have in that list.

  /// Whether a code of `bytes` passes for one probe of one query.
  NEARSIDE_ANYWHERE bool passes(const uint8_t* code, size_t bytes, size_t probe) const {
    const uint8_t* own = codes + probe * bytes;
    uint32_t distance = 0;
    for (size_t i = 0; i < bytes && distance < ht; ++i) distance += count_ones(own[i] ^ code[i]);
    return distance < ht;
  }

  /// Those of a page's `rows`, a bit each, that pass.
  NEARSIDE_ANYWHERE uint32_t keep(const ListsView& lists, const Page& page, size_t probe, uint32_t rows) const {
    for (uint32_t rest = rows; rest != 0; rest &= rest - 1) {
      const uint32_t bit = rest & -rest;
      if (!passes(lists.code(page, count_ones(bit - 1)), lists.quantizer.bytes(), probe)) rows ^= bit;
    }
    return rows;
  }
};

/// A screen takes no length for less than the first, and leaves alone what is longer than the second.
inline constexpr float kMinLength = 0x1p-46F;
inline constexpr float kMaxLength = 0x1p50F;

/// A float32 that is at least the root of a float64 sum of squares.
NEARSIDE_ANYWHERE inline float length_from(double squares) {
  const double length = sqrt(squares) * (1 + 0x1p-22);
  return length <= kMinLength ? kMinLength : length <= kMaxLength ? static_cast<float>(length) : INFINITY;
}

/// The query's side of the bound on its cost to a row: `floor(...) + bias + factor() * product`, where the product is
/// that of p = query - origin with y = row - centroid.
struct ListBound {
  float per_radius;
  float fixed;

  /// `length` is at least that of p, and the product is off by at most `error` times the two lengths.
  NEARSIDE_ANYWHERE static ListBound of(const ListsView& lists, float length, float error) {
    const float rounding = relative_rounding(lists.quantizer.dim);
    if (lists.metric == Metric::l2) return {2 * (error + rounding) * length, 0x1p-120F};
    return {(error + rounding) * length, distance_rounding(lists.quantizer.dim) * 4 * length * lists.centroid_norm};
  }

  NEARSIDE_ANYWHERE static float factor(Metric metric) { return metric == Metric::l2 ? -2.0F : -1.0F; }

  /// `distance` is the float32 one from the query to the centroid. Minus infinity if the bound could overflow.
  NEARSIDE_ANYWHERE float floor(const ListsView& lists, float distance, float radius) const {
    const bool l2 = lists.metric == Metric::l2;
    const float own = l2 ? relative_rounding(lists.quantizer.dim) * (distance + radius * radius) : 0.0F;
    const float floor = (l2 ? distance : -distance) - (per_radius * radius + fixed + own);
    return fabsf(distance) <= kMaxLength * kMaxLength && floor >= -FLT_MAX ? floor : -INFINITY;
  }

  NEARSIDE_ANYWHERE static float relative_rounding(int dim) { return 0x1p-15F + 4 * distance_rounding(dim); }

 private:
  NEARSIDE_ANYWHERE static float distance_rounding(int dim) {
    return static_cast<float>(ceil_div(dim, kPartialSums) + 8) * 0x1p-24F;
  }
};

}  // namespace nearside
