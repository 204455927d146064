// The text file that says which shard files of a folder are one index.
#pragma once

#include <optional>
#include <vector>

#include "mpi/failure.hpp"

namespace nearside::mpi {

inline constexpr const char* kManifestName = "nearside-shards.txt";

struct Manifest {
  uint64_t save = 0;  ///< Drawn at random for each save. It is in the names of that save's files.
  idx_t largest_id = -1;
  std::vector<int64_t> rows;  ///< Of each shard.

  std::string text() const;
  /// `path` is for messages.
  static Manifest parse(std::string_view text, const std::string& path);
};

struct ShardName {
  uint64_t save = 0;
  int rank = 0;

  std::string text() const { return join("shard-", save, "-", rank, ".faiss"); }
  /// Nothing for a name that text() does not give.
  static std::optional<ShardName> parse(std::string_view name);
};

}  // namespace nearside::mpi
