// The index, queries and ground truth that tune and bench share.
#pragma once

#include <optional>
#include <vector>

#include "cli/index.hpp"
#include "cli/options.hpp"

namespace nearside::cli {

/// An index that holds vectors, and sample queries for it in memory.
struct Trial {
  explicit Trial(const Options& options) : Trial(options, VectorFile(options.queries)) {}

  Index index;
  int64_t count = 0;
  std::vector<float> queries;
  /// With --vectors: a Flat index of them, which has the ids and the metric of `index`.
  std::optional<Index> exact;

  /// Up to `most` queries from `first`.
  std::span<const float> slice(int64_t first, int64_t most) const;

 private:
  Trial(const Options& options, VectorFile&& file);
  void make_exact(const Options& options);
};

}  // namespace nearside::cli
