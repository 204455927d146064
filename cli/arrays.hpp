// Files of vectors and of ids, read some rows at a time.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "cli/layout.hpp"
#include "nearside/search.h"

namespace nearside::cli {

class ArrayFile {
 public:
  int64_t rows() const { return layout_.shape[0]; }
  int64_t columns() const { return layout_.shape.size() > 1 ? layout_.shape[1] : 1; }

  /// Refuses the file for its shape.
  [[noreturn]] void refuse(const std::string& expected) const { file_.refuse(layout_.describe(), expected); }

 protected:
  ArrayFile(const std::string& path, const char* expected) : file_(path, expected), layout_(read_layout(file_)) {}

  /// The elements of `count` rows, row by row and in the machine's byte order. Valid until the next call.
  const std::vector<char>& elements(int64_t first, int64_t count);

  InputFile file_;
  Layout layout_;

 private:
  void read_columns(int64_t first, int64_t count);
  void read_counted_rows(int64_t first, int64_t count);

  std::vector<char> elements_;
  std::vector<char> stored_;
};

class VectorFile : public ArrayFile {
 public:
  explicit VectorFile(const std::string& path);

  int dim() const { return static_cast<int>(columns()); }
  /// How many rows to read at a time.
  int64_t chunk_rows() const;

  void require_rows() const;
  void require_dim(int index_dim) const;

  /// Up to `most` rows from `first`, valid until the next call. Refuses values that are not finite in float32.
  std::span<const float> read(int64_t first, int64_t most);
  std::vector<float> read_all();

 private:
  std::vector<float> values_;
};

class IdFile : public ArrayFile {
 public:
  /// `axes` is 1 for a file with an id for each vector, and 2 for the neighbours of each query.
  IdFile(const std::string& path, size_t axes);

  std::vector<idx_t> read(int64_t first, int64_t count);
};

}  // namespace nearside::cli
