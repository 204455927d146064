// The index, queries and ground truth that tune and bench share.
#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <vector>

#include "cli/failure.hpp"
#include "cli/index.hpp"
#include "cli/options.hpp"

namespace nearside::cli {

inline constexpr int64_t kMostTrialResults = int64_t{1} << 26;
inline constexpr int64_t kProbeQueries = 64;

/// The ids of the index's vectors: an IDMap's, in insertion order, or else the row numbers.
inline Index::IdSource ids_of(const Index& index) {
  FaissIndexIDMap* map = faiss_IndexIDMap_cast(index.past_transforms());
  if (map == nullptr) return row_numbers;
  idx_t* ids = nullptr;
  faiss_IndexIDMap_id_map(map, &ids, nullptr);
  return [ids](int64_t first, int64_t count) { return std::vector<idx_t>(ids + first, ids + first + count); };
}

/// An index that holds vectors, and sample queries for it in memory.
struct Trial {
  explicit Trial(const Options& options) : Trial(options, VectorFile(options.queries)) {}

  Index index;
  int64_t count = 0;
  std::vector<float> queries;
  /// With --vectors: a Flat index of them, which has the ids and the metric of `index`.
  std::optional<Index> exact;

  /// Up to `most` queries from `first`.
  std::span<const float> slice(int64_t first, int64_t most) const {
    return std::span(queries).subspan(first * index.dim(), std::min(most, count - first) * index.dim());
  }

 private:
  Trial(const Options& options, VectorFile&& file)
      : index(options.index, options.device, options.rerank), count(file.rows()) {
    file.require_rows();
    file.require_dim(index.dim());
    if (count > kMostTrialResults / options.k) {
      file.refuse(join("at most ", kMostTrialResults / options.k, " queries with -k ", options.k));
    }
    if (index.size() == 0) fail(options.index, ": found an empty index; expected one with vectors");
    queries = file.read_all();
    if (!options.vectors.empty()) make_exact(options);
  }

  void make_exact(const Options& options) {
    VectorFiles vectors(options.vectors);
    vectors.require_dim(index.dim());
    if (vectors.rows() != index.size()) vectors.refuse(join("the ", index.size(), " vectors of the index"));
    const Index::IdSource ids = options.ids.empty() ? ids_of(index) : ids_in(options.ids, vectors);

    const Neighbours nearest = index.search(slice(0, kProbeQueries), 1);
    std::set<idx_t> unmatched;
    for (int64_t query = 0; query < nearest.queries(); ++query) {
      if (nearest.found(query) > 0) unmatched.insert(nearest.ids[query]);
    }

    exact.emplace(index.dim(), index.normalizes() ? "IDMap,L2norm,Flat" : "IDMap,Flat",
                  faiss_Index_metric_type(index.handle()), index.device());
    exact->add(vectors, [&](int64_t first, int64_t rows) {
      std::vector<idx_t> chunk = ids(first, rows);
      for (const idx_t id : chunk) unmatched.erase(id);
      return chunk;
    });
    if (!unmatched.empty()) {
      fail(options.index, ": found the id ", *unmatched.begin(), "; expected ",
           options.ids.empty() ? "row numbers, since --ids is not given" : join("only those of ", options.ids));
    }
  }
};

}  // namespace nearside::cli
