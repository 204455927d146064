// Several files of vectors, read as one.
#pragma once

#include <optional>

#include "cli/arrays.hpp"

namespace nearside::cli {

/// Rows are numbered through the files in turn. Only one is open at a time, so there may be thousands.
class VectorFiles {
 public:
  /// Reads every header, so that a wrong file is refused before any work.
  explicit VectorFiles(std::vector<std::string> paths) : paths_(std::move(paths)) {
    for (const std::string& path : paths_) {
      const VectorFile& file = open_.emplace(path);
      if (starts_.size() == 1) dim_ = file.dim();
      if (file.dim() != dim_) file.refuse(join("vectors of ", dim_, " dimensions, as in ", paths_[0]));
      starts_.push_back(starts_.back() + file.rows());
    }
    open_number_ = paths_.size() - 1;
  }

  int dim() const { return dim_; }
  int64_t rows() const { return starts_.back(); }
  /// How many rows to read at a time.
  int64_t chunk_rows() const { return std::min(kChunkValues / dim_, kMostChunkRows); }

  [[noreturn]] void refuse(const std::string& expected) {
    if (paths_.size() == 1) file(0).refuse(expected);
    fail(paths_[0], " to ", paths_.back(), ": found ", rows(), " vectors; expected ", expected);
  }

  void require_rows() {
    if (rows() == 0) refuse("at least one vector");
  }

  void require_dim(int index_dim) { file(0).require_dim(index_dim); }

  /// Up to `most` rows from `first`, valid until the next call.
  std::span<const float> read(int64_t first, int64_t most) {
    const int64_t end = first + std::min(most, rows() - first);
    joined_.clear();
    for (int64_t row = first; row < end;) {
      const size_t number = std::upper_bound(starts_.begin(), starts_.end(), row) - starts_.begin() - 1;
      const std::span<const float> some = file(number).read(row - starts_[number], std::min(chunk_rows(), end - row));
      if (std::ssize(some) == (end - first) * dim_) return some;
      joined_.reserve((end - first) * dim_);
      joined_.insert(joined_.end(), some.begin(), some.end());
      row += std::ssize(some) / dim_;
    }
    return joined_;
  }

 private:
  VectorFile& file(size_t number) {
    if (!open_ || open_number_ != number) open_.emplace(paths_[number]);
    open_number_ = number;
    if (open_->dim() != dim_ || open_->rows() != starts_[number + 1] - starts_[number]) {
      fail(paths_[number], " changed while it was being read");
    }
    return *open_;
  }

  std::vector<std::string> paths_;
  std::vector<int64_t> starts_{0};  ///< The first row of each file, and then the number of rows.
  int dim_ = 0;
  std::optional<VectorFile> open_;
  size_t open_number_ = 0;
  std::vector<float> joined_;
};

}  // namespace nearside::cli
