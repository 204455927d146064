// The manifest: a text file that names the shard files of a saved index.
#pragma once

#include <optional>
#include <vector>

#include "mpi/failure.hpp"

namespace nearside::mpi {

inline constexpr const char* kManifestName = "nearside-shards.txt";

struct Manifest {
  uint64_t save = 0;  ///< Random id of the save, part of its shard file names.
  idx_t largest_id = -1;
  std::vector<int64_t> rows;  ///< The number of vectors in each shard.

  std::string text() const;
  /// Throws if `text` is malformed or of another version. `path` is used only in error messages.
  static Manifest parse(std::string_view text, const std::string& path);
};

struct ShardName {
  uint64_t save = 0;
  int rank = 0;

  std::string text() const { return join("shard-", save, "-", rank, ".faiss"); }
  /// The inverse of text(). Returns nullopt for any other file name.
  static std::optional<ShardName> parse(std::string_view name);
};

}  // namespace nearside::mpi
