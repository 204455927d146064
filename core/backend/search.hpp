// The arguments of a search, as they pass from the C interface down to a device.
#pragma once

#include <array>
#include <span>
#include "core/base/call_options.hpp"
#include "core/base/rows.hpp"

namespace nearside {

class Buffer;

/// A set of positions: position i is bit i % 32 of word i / 32. It has mask_words(size) words, and the bits from
/// `size` on are 0. With neither member set, every position is in it.
struct RowMask {
  const uint32_t* host = nullptr;
  const Buffer* resident = nullptr;
};

constexpr size_t mask_words(int64_t rows) { return static_cast<size_t>(round_up(rows, 128) / 32); }

struct IvfParams {
  uint64_t nprobe = 1;
  uint64_t max_codes = 0;         ///< Rows for each query; 0 for no limit.
  bool ensure_topk_full = false;  ///< Raises that to k, and finishes the list in which it is reached.

  bool operator==(const IvfParams&) const = default;
};

/// How hard an approximate index looks, in place of its own settings.
struct SearchParams {
  std::optional<IvfParams> ivf;
  float rerank_factor = 0;  ///< 0 for the index's, like the next.
  int ef_search = 0;

  bool operator==(const SearchParams&) const = default;
};

class UserDistance;

struct Search {
  Rows queries;                            ///< At least one. A query with NaN or infinity finds nothing.
  int64_t k = 0;                           ///< 1 to kMaxRows. Label -1 and distance_of(kNoKey) pad a short row.
  float* distances = nullptr;              ///< count * k, or null if they are not wanted.
  int64_t* labels = nullptr;               ///< count * k.
  std::span<const RowMask> masks;          ///< None, one for all queries, or one each.
  const Buffer* ids = nullptr;             ///< The int64 label of each position; null makes the position the label.
  const int64_t* host_ids = nullptr;       ///< The same on the host.
  bool by_position = false;                ///< Whether the labels are positions even if the index has ids.
  const UserDistance* distance = nullptr;  ///< In place of the metric. Only for a GPU's RowStore.
  float metric_argument = 0;
  SearchParams params = {};
  CallOptions options = {};
  /// Addresses that are known to be host memory, so that no layer has to ask CUDA about them again.
  std::array<const void*, 3> host_arrays = {};

  /// Records that the queries and both outputs are now in host memory.
  void note_host_arrays() { host_arrays = {queries.data, distances, labels}; }
  bool is_known_host(const void* array) const { return std::ranges::find(host_arrays, array) != host_arrays.end(); }

  Search slice(int64_t first, int64_t count) const {
    Search part = *this;
    part.queries = queries.slice(first, count);
    if (distances != nullptr) part.distances += first * k;
    part.labels += first * k;
    if (masks.size() > 1) part.masks = masks.subspan(first, count);
    return part;
  }
};

}  // namespace nearside
