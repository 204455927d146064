// The manifest: a text file that names the shard files of a saved index.
#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <vector>

#include "mpi/failure.hpp"

namespace nearside::mpi {

inline constexpr const char* kManifestName = "nearside-shards.txt";
inline constexpr int kManifestVersion = 1;

class FieldReader {
 public:
  explicit FieldReader(std::string_view text) : rest_(text) {}

  /// Skips white space and `label`, and reads the number that follows.
  template <typename Number>
  bool take(std::string_view label, Number& number) {
    skip_space();
    if (!rest_.starts_with(label)) return false;
    const auto [end, error] = std::from_chars(rest_.data() + label.size(), rest_.data() + rest_.size(), number);
    rest_.remove_prefix(end - rest_.data());
    return error == std::errc();
  }

  bool at_end() {
    skip_space();
    return rest_.empty();
  }

 private:
  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  std::string_view rest_;
};

struct Manifest {
  uint64_t save = 0;  ///< Random id of the save, part of its shard file names.
  idx_t largest_id = -1;
  std::vector<int64_t> rows;  ///< The number of vectors in each shard.

  std::string text() const {
    std::string text = join("nearside-shards ", kManifestVersion, "\nsave ", save, "\nlargest-id ", largest_id,
                            "\nshards ", rows.size(), "\n");
    for (const int64_t count : rows) text += join("rows ", count, "\n");
    return text;
  }

  /// Throws if `text` is malformed or of another version. `path` is used only in error messages.
  static Manifest parse(std::string_view text, const std::string& path) {
    constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
    FieldReader reader(text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0));
    const auto expect = [&](bool found, const char* wanted) {
      if (!found) fail(NEARSIDE_CORRUPT_FILE, path, " is no manifest of shards: expected ", wanted);
    };
    int version = 0;
    expect(reader.take("nearside-shards ", version), "\"nearside-shards\" and a version, in ASCII or UTF-8");
    if (version != kManifestVersion) {
      fail(NEARSIDE_UNSUPPORTED, path, " has version ", version, "; this library reads version ", kManifestVersion);
    }
    Manifest manifest;
    int shards = 0;
    expect(reader.take("save ", manifest.save), "\"save\" and a number");
    expect(reader.take("largest-id ", manifest.largest_id) && manifest.largest_id >= -1, "\"largest-id\" and an id");
    expect(reader.take("shards ", shards) && shards > 0, "\"shards\" and a count");
    for (int shard = 0; shard < shards; ++shard) {
      expect(reader.take("rows ", manifest.rows.emplace_back()), "\"rows\" and a count for each shard");
    }
    expect(reader.at_end(), "nothing after the last shard");
    return manifest;
  }
};

struct ShardName {
  uint64_t save = 0;
  int rank = 0;

  std::string text() const { return join("shard-", save, "-", rank, ".faiss"); }

  /// The inverse of text(). Returns nullopt for any other file name.
  static std::optional<ShardName> parse(std::string_view name) {
    FieldReader reader(name);
    ShardName parsed;
    if (reader.take("shard-", parsed.save) && reader.take("-", parsed.rank) && parsed.text() == name) return parsed;
    return std::nullopt;
  }
};

}  // namespace nearside::mpi
