// Files of vectors and of ids, read some rows at a time.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>
#include <string>
#include <vector>

#include "cli/failure.hpp"
#include "cli/layout.hpp"
#include "nearside/search.h"

namespace nearside::cli {

static_assert(std::endian::native == std::endian::little);

inline constexpr int64_t kMostDimensions = 65'536;
inline constexpr int64_t kChunkValues = int64_t{1} << 22;
inline constexpr int64_t kMostChunkRows = 16'384;

struct Half {
  uint16_t bits;

  explicit operator float() const {
    const uint32_t magnitude = bits & 0x7FFFU;
    const float size = magnitude < 0x0400    ? static_cast<float>(magnitude) * 0x1p-24F
                       : magnitude < 0x7C00  ? std::bit_cast<float>((magnitude << 13) + ((127 - 15) << 23))
                       : magnitude == 0x7C00 ? INFINITY
                                             : NAN;
    return std::bit_cast<float>(std::bit_cast<uint32_t>(size) | (bits & 0x8000U) << 16);
  }
};

template <typename Stored>
Stored element_at(const char* elements, size_t place) {
  Stored value;
  std::memcpy(&value, elements + place * sizeof value, sizeof value);
  return value;
}

template <typename Stored, typename Wanted>
void convert(const std::vector<char>& elements, std::vector<Wanted>& values) {
  values.resize(elements.size() / sizeof(Stored));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<Wanted>(element_at<Stored>(elements.data(), i));  // NOLINT(bugprone-signed-char-misuse)
  }
}

template <typename Signed, typename Wanted>
void convert_integers(Element element, const std::vector<char>& elements, std::vector<Wanted>& values) {
  element.kind == 'i' ? convert<Signed>(elements, values) : convert<std::make_unsigned_t<Signed>>(elements, values);
}

/// Transposes in blocks of columns, so that each cache line serves several rows.
template <size_t kBytes>
void transpose(const char* from, char* to, int64_t rows, int64_t columns) {
  constexpr int64_t kBand = 8;
  for (int64_t band = 0; band < columns; band += kBand) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = band; column < std::min(band + kBand, columns); ++column) {
        std::memcpy(to + (row * columns + column) * kBytes, from + (column * rows + row) * kBytes, kBytes);
      }
    }
  }
}

class ArrayFile {
 public:
  int64_t rows() const { return layout_.shape[0]; }
  int64_t columns() const { return layout_.shape.size() > 1 ? layout_.shape[1] : 1; }

  /// Refuses the file for its shape.
  [[noreturn]] void refuse(const std::string& expected) const { file_.refuse(layout_.describe(), expected); }

 protected:
  ArrayFile(const std::string& path, const char* expected, Layout (*layout_of)(const InputFile&) = read_layout)
      : file_(path, expected), layout_(layout_of(file_)) {}

  /// The elements of `count` rows, row by row and in the machine's byte order. Valid until the next call.
  const std::vector<char>& elements(int64_t first, int64_t count) {
    const int bytes = layout_.element.bytes;
    elements_.resize(count * columns() * bytes);
    if (layout_.counted_rows) {
      read_counted_rows(first, count);
    } else if (layout_.by_columns) {
      read_columns(first, count);
    } else {
      file_.read(layout_.start + first * columns() * bytes, elements_.data(), elements_.size());
    }
    if (layout_.element.big_endian) {
      for (auto element = elements_.begin(); element != elements_.end(); element += bytes) {
        std::reverse(element, element + bytes);
      }
    }
    return elements_;
  }

  InputFile file_;
  Layout layout_;

 private:
  void read_columns(int64_t first, int64_t count) {
    const int bytes = layout_.element.bytes;
    stored_.resize(elements_.size());
    for (int64_t column = 0; column < columns(); ++column) {
      file_.read(layout_.start + (column * rows() + first) * bytes, stored_.data() + column * count * bytes,
                 count * bytes);
    }
    const auto turn = bytes == 1 ? transpose<1> : bytes == 2 ? transpose<2> : bytes == 4 ? transpose<4> : transpose<8>;
    turn(stored_.data(), elements_.data(), count, columns());
  }

  void read_counted_rows(int64_t first, int64_t count) {
    const int64_t row_bytes = columns() * layout_.element.bytes;
    const int64_t stride = 4 + row_bytes;
    stored_.resize(count * stride);
    file_.read(first * stride, stored_.data(), stored_.size());
    for (int64_t row = 0; row < count; ++row) {
      const char* stored = stored_.data() + row * stride;
      if (const auto length = element_at<int32_t>(stored, 0); length != columns()) {
        file_.refuse(join("the length ", length, " before row ", first + row), join(columns(), ", as before row 0"));
      }
      std::memcpy(elements_.data() + row * row_bytes, stored + 4, row_bytes);
    }
  }

  std::vector<char> elements_;
  std::vector<char> stored_;
};

class VectorFile : public ArrayFile {
 public:
  explicit VectorFile(const std::string& path)
      : ArrayFile(path, "vectors of numbers in .npy, .fvecs, .bvecs, .fbin, .f16bin, .u8bin or .i8bin") {
    if (layout_.element.kind != 'f' && layout_.element.bytes != 1) {
      refuse("vectors of float16, float32, float64, int8 or uint8");
    }
    if (layout_.shape.size() != 2) {
      refuse(join("two axes, (vectors, dimensions)",
                  layout_.shape.size() == 1 ? ", as from reshape(-1, dimensions)" : ""));
    }
    if (columns() < 1 || columns() > kMostDimensions) {
      refuse(join("a vector in each row, of 1 to ", kMostDimensions, " dimensions"));
    }
  }

  int dim() const { return static_cast<int>(columns()); }
  /// How many rows to read at a time.
  int64_t chunk_rows() const { return std::min(kChunkValues / columns(), kMostChunkRows); }

  void require_rows() const {
    if (rows() == 0) refuse("at least one vector");
  }

  void require_dim(int index_dim) const {
    if (dim() == index_dim) return;
    refuse(
        join("vectors of ", index_dim, " dimensions, as in the index", rows() == index_dim ? " (transpose it?)" : ""));
  }

  /// Up to `most` rows from `first`, valid until the next call. Refuses values that are not finite in float32.
  std::span<const float> read(int64_t first, int64_t most) {
    const Element element = layout_.element;
    const std::vector<char>& stored = elements(first, std::min(most, rows() - first));
    if (element.bytes == 1) convert_integers<int8_t>(element, stored, values_);
    if (element.bytes == 2) convert<Half>(stored, values_);
    if (element.bytes == 4) convert<float>(stored, values_);
    if (element.bytes == 8) convert<double>(stored, values_);
    const auto bad = std::find_if(values_.begin(), values_.end(), [](float value) { return !std::isfinite(value); });
    if (bad == values_.end()) return values_;
    const int64_t place = bad - values_.begin();
    const double value = element.bytes == 8 ? element_at<double>(stored.data(), place) : *bad;
    file_.refuse(join(std::isnan(value) ? "NaN" : join(value), " in row ", first + place / dim(), ", column ",
                      place % dim(), " (counted from 0)"),
                 "finite numbers in the range of float32");
  }

  /// All rows from `start` on, and at most `most` of them.
  std::vector<float> read_all(int64_t start = 0, int64_t most = INT64_MAX) {
    const int64_t end = start + std::min(most, rows() - start);
    std::vector<float> all;
    all.reserve((end - start) * dim());
    for (int64_t first = start; first < end; first += chunk_rows()) {
      const std::span<const float> chunk = read(first, std::min(chunk_rows(), end - first));
      all.insert(all.end(), chunk.begin(), chunk.end());
    }
    return all;
  }

 private:
  std::vector<float> values_;
};

class IdFile : public ArrayFile {
 public:
  /// `axes` is 1 for a file with an id for each vector, and 2 for the neighbours of each query.
  IdFile(const std::string& path, size_t axes)
      : ArrayFile(path, axes == 1 ? "integer ids in .npy" : "integer ids in .npy, .ivecs or .ibin",
                  axes == 1 ? read_layout : truth_layout) {
    if (layout_.element.kind == 'f') refuse("integer ids");
    if (layout_.shape.size() != axes) {
      refuse(axes == 1 ? "one axis, with an id for each vector, as from ravel()" : "two axes, (queries, k)");
    }
  }

  std::vector<idx_t> read(int64_t first, int64_t count) {
    const Element element = layout_.element;
    const std::vector<char>& stored = elements(first, count);
    std::vector<idx_t> ids;
    if (element.bytes == 1) convert_integers<int8_t>(element, stored, ids);
    if (element.bytes == 2) convert_integers<int16_t>(element, stored, ids);
    if (element.bytes == 4) convert_integers<int32_t>(element, stored, ids);
    if (element.bytes == 8) convert_integers<int64_t>(element, stored, ids);
    const auto wrapped = std::find_if(ids.begin(), ids.end(), [&](idx_t id) { return element.kind == 'u' && id < 0; });
    if (wrapped == ids.end()) return ids;
    file_.refuse(
        join("the id ", static_cast<uint64_t>(*wrapped), " in row ", first + (wrapped - ids.begin()) / columns()),
        "ids in the range of int64");
  }
};

}  // namespace nearside::cli
