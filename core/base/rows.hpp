// Views of callers' matrices, and the limits on their sizes. Kernels include this file too.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define NEARSIDE_ANYWHERE __host__ __device__
#else
#define NEARSIDE_ANYWHERE
#endif

namespace nearside {

inline constexpr int kMaxDim = 65'536;
inline constexpr int64_t kMaxK = int64_t{1} << 24;
inline constexpr int64_t kMaxRows = 4'000'000'000;  // A position fits 32 bits.

/// The values are Faiss's. core/base/metrics.hpp has those after the first two.
enum class Metric : int { inner_product = 0, l2 = 1, l1, l_infinity, lp, canberra = 20, bray_curtis, jensen_shannon };

/// Element types, all exact in float32. Bits become 0 and 1, lowest first, so that L2 is the Hamming distance.
enum class Element : int { f32 = 0, f16 = 1, bf16 = 2, i8 = 3, u8 = 4, bit = 5 };

NEARSIDE_ANYWHERE constexpr size_t size_of(Element element) {
  if (element == Element::f32) return 4;
  return element == Element::f16 || element == Element::bf16 ? 2 : 1;
}

template <typename T, typename U>
NEARSIDE_ANYWHERE constexpr T ceil_div(T value, U step) {
  return (value + static_cast<T>(step) - 1) / static_cast<T>(step);
}

template <typename T, typename U>
NEARSIDE_ANYWHERE constexpr T round_up(T value, U step) {
  return ceil_div(value, step) * static_cast<T>(step);
}

/// Vectors that a caller hands in, in host or device memory, aligned to their element.
struct Rows {
  const void* data = nullptr;
  int64_t count = 0;
  int dim = 0;
  Element element = Element::f32;
  size_t stride = 0;         ///< Bytes from a row to the next: a multiple of the element, at least row_bytes().
  bool unit_length = false;  ///< Whether each row is to be scaled to unit length as it is read.

  static Rows dense(const float* data, int64_t count, int dim) {
    return {data, count, dim, Element::f32, sizeof(float) * static_cast<size_t>(dim)};
  }
  static Rows of_bits(const uint8_t* data, int64_t count, int dim) {
    return {data, count, dim, Element::bit, static_cast<size_t>(ceil_div(dim, 8))};
  }
  NEARSIDE_ANYWHERE size_t row_bytes() const {
    return size_of(element) * static_cast<size_t>(element == Element::bit ? ceil_div(dim, 8) : dim);
  }
  NEARSIDE_ANYWHERE const std::byte* row(int64_t i) const {
    return static_cast<const std::byte*>(data) + static_cast<size_t>(i) * stride;
  }
  /// Bytes from the start of the first row to the end of the last. Requires count > 0.
  int64_t extent() const { return static_cast<int64_t>((count - 1) * stride + row_bytes()); }
  Rows slice(int64_t first, int64_t length) const { return {row(first), length, dim, element, stride, unit_length}; }
};

}  // namespace nearside
