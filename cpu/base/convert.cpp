#include "cpu/base/convert.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <functional>

#include "cpu/simd/kernel_loops.hpp"

namespace nearside::cpu {
namespace {

template <typename T>
T element_at(const std::byte* row, int i) {
  T value{};
  std::memcpy(&value, row + sizeof(T) * static_cast<size_t>(i), sizeof value);
  return value;
}

/// NaN and infinity are the values with every bit of the exponent set.
template <typename Bits>
bool no_full_exponent(const std::byte* row, int dim, Bits exponent) {
  Bits full = 0;
  for (int i = 0; i < dim; ++i) full |= static_cast<Bits>((element_at<Bits>(row, i) & exponent) == exponent);
  return full == 0;
}

template <typename T, typename Widen>
void widen_row(const std::byte* row, int dim, float* out, const Widen& widen) {
  for (int i = 0; i < dim; ++i) out[i] = static_cast<float>(widen(element_at<T>(row, i)));
}

void scale_to_unit_length(float* row, int dim) {
  const double sum = ordered_sum<double>(dim, [&](int i, double partial) {
    return partial + double{row[i]} * row[i];  // The square is exact, so this is a fused multiply-add.
  });
  if (sum == 0) return;
  const double factor = 1 / std::sqrt(sum);
  for (int i = 0; i < dim; ++i) row[i] = static_cast<float>(row[i] * factor);
}

}  // namespace

bool is_finite(const Rows& rows, int64_t row) {
  switch (rows.element) {
    case Element::f32:
      return no_full_exponent<uint32_t>(rows.row(row), rows.dim, 0x7F800000U);
    case Element::f16:
      return no_full_exponent<uint16_t>(rows.row(row), rows.dim, 0x7C00U);
    case Element::bf16:
      return no_full_exponent<uint16_t>(rows.row(row), rows.dim, 0x7F80U);
    default:
      return true;
  }
}

void convert(const Rows& rows, int64_t row, float* out) {
  const std::byte* in = rows.row(row);
  switch (rows.element) {
    case Element::f32:
      std::memmove(out, in, rows.row_bytes());
      break;
    case Element::f16:
      widen_row<uint16_t>(in, rows.dim, out, [](uint32_t bits) { return from_f16(bits); });
      break;
    case Element::bf16:
      widen_row<uint16_t>(in, rows.dim, out, [](uint32_t bits) { return std::bit_cast<float>(bits << 16); });
      break;
    case Element::i8:
      widen_row<int8_t>(in, rows.dim, out, std::identity{});
      break;
    case Element::bit:
      for (int i = 0; i < rows.dim; ++i) out[i] = static_cast<float>(element_at<uint8_t>(in, i / 8) >> i % 8 & 1);
      break;
    case Element::u8:
      widen_row<uint8_t>(in, rows.dim, out, std::identity{});
      break;
  }
  if (rows.unit_length) scale_to_unit_length(out, rows.dim);
}

}  // namespace nearside::cpu
