// The arguments of a search, as they pass from the C interface down to a device.
#pragma once

#include <array>
#include <span>

#include "core/backend/labels.hpp"
#include "core/base/call_options.hpp"
#include "core/base/rows.hpp"

namespace nearside {

/// A set of order keys: key i is bit i % 32 of word i / 32. It has at least mask_words() words for the keys of the
/// index. With neither member set, every key is in it.
struct RowMask {
  const uint32_t* host = nullptr;
  const uint32_t* resident = nullptr;     ///< In the back end's memory.
  std::optional<uint32_t> selected = {};  ///< At least the number of live keys in it, if that is known.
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

/// What a search returns for a row.
enum class Labels { ids, positions, keys };

class Engine;
class UserDistance;

struct Search {
  Rows queries;                         ///< At least one. A query with NaN or infinity finds nothing.
  int64_t k = 0;                        ///< 1 to kMaxRows. Label -1 and distance_of(kNoKey) pad a short row.
  float* distances = nullptr;           ///< count * k, or null if they are not wanted.
  int64_t* labels = nullptr;            ///< count * k.
  std::span<const RowMask> masks = {};  ///< None, one for all queries, or one each.
  Labels label_kind = Labels::ids;
  KeyLabels naming = {};                   ///< Set by the outermost layer that has ids, which then asks for keys.
  const int64_t* host_ids = nullptr;       ///< naming.ids on the host.
  const UserDistance* distance = nullptr;  ///< In place of the metric. Only for a GPU's tiles.
  float metric_argument = 0;
  bool unscreened =
      false;  ///< Asks for every row to be scored, which takes a GPU no further kernels and little scratch.
  /// If set, the Stage::shuffles of a rotation that the queries have yet to go through. Only for a GPU's RaBitQ lists.
  const uint32_t* rotation = nullptr;
  bool counted = false;  ///< Whether the lists that it scans go into ivf_totals(). Only for the CPU.
  SearchParams params = {};
  CallOptions options = {};
  /// Addresses that are known to be host memory, so that no layer has to ask CUDA about them again.
  std::array<const void*, 3> host_arrays = {};

  /// If set, an Index calls this in place of Engine::search. Each row of `queries` is then a record that only it reads.
  void (*answer)(const Engine& snapshot, const Search& search) = nullptr;

  /// Records that the queries and both outputs are now in host memory.
  void note_host_arrays() { host_arrays = {queries.data, distances, labels}; }
  bool is_known_host(const void* array) const { return std::ranges::find(host_arrays, array) != host_arrays.end(); }

  /// Whether its kernels may still run when the call has returned.
  bool may_outlive_call() const { return !is_known_host(labels); }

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
