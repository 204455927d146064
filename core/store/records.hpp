#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/base/rows.hpp"

namespace nearside {

/// Vectors on the host as an engine stores them, so that an engine of the same kind and training takes them unchanged.
struct Records {
  size_t width = 0;  ///< The bytes of each.
  std::vector<uint8_t> bytes;

  static Records of_floats(int64_t count, int dim) {
    return {sizeof(float) * dim, std::vector<uint8_t>(sizeof(float) * dim * count)};
  }
  float* floats() { return reinterpret_cast<float*>(bytes.data()); }
  /// Of records that are floats.
  Rows rows() const { return {bytes.data(), count(), static_cast<int>(width / sizeof(float)), Element::f32, width}; }

  int64_t count() const { return width > 0 ? static_cast<int64_t>(bytes.size() / width) : 0; }
  std::span<const uint8_t> operator[](int64_t i) const { return std::span(bytes).subspan(i * width, width); }
  void push_back(std::span<const uint8_t> record) {
    width = record.size();
    bytes.insert(bytes.end(), record.begin(), record.end());
  }

  /// Each record of this, followed by that of `other`.
  Records beside(const Records& other) const {
    Records both{width + other.width, {}};
    both.bytes.reserve(bytes.size() + other.bytes.size());
    for (int64_t i = 0; i < count(); ++i) {
      for (const auto part : {(*this)[i], other[i]}) both.bytes.insert(both.bytes.end(), part.begin(), part.end());
    }
    return both;
  }
  /// The same bytes of each record.
  Records columns(size_t first, size_t length) const {
    Records part;
    part.bytes.reserve(count() * length);
    for (int64_t i = 0; i < count(); ++i) part.push_back((*this)[i].subspan(first, length));
    return part;
  }
};

}  // namespace nearside
