// The kinds of code that an index can be asked for, and their training.
#pragma once

#include <optional>
#include <vector>

#include "core/backend_memory.hpp"
#include "core/source.hpp"

namespace nearside {

/// The values are those of Faiss's quantizer types.
enum class ScalarType : int {
  bits8 = 0,
  bits4 = 1,
  uniform8 = 2,  ///< One range for all dimensions, like the next.
  uniform4 = 3,
  f16 = 4,
  direct8 = 5,  ///< The whole numbers from 0 to 255.
  bits6 = 6,
  bf16 = 7,
  signed8 = 8,  ///< Those from -128 to 127.
};

/// How training finds the range of a scalar code. The values are Faiss's.
enum class RangeRule : int {
  extremes = 0,    ///< The least and greatest values, each moved out by the argument times their distance.
  deviations = 1,  ///< The mean, give or take the argument times the standard deviation.
  quantiles = 2,   ///< All but the argument's share of the values at each end.
};

struct Coding {
  CodeFormat format;
  ScalarType scalar = ScalarType::bits8;  ///< Unless the code is f32 or a product.
  /// As in Faiss's files: the minima and then the spans of a scalar code, or the words of a product code.
  std::vector<float> trained;
  RangeRule range = RangeRule::extremes;
  float range_argument = 0;

  static Coding floats(int dim) { return {{CodeKind::f32, dim, dim, 32}, {}, {}}; }
  static Coding bits(int dim) { return {{CodeKind::scalar, dim, dim, 1}, ScalarType::direct8, {}}; }
  static Coding scalars(int dim, ScalarType type);
  /// Refuses a shape that does not work, and names those that do.
  static Coding product(int dim, int64_t parts, int64_t bits);

  bool is_scalar() const { return format.kind != CodeKind::f32 && format.kind != CodeKind::product; }
  /// Whether a byte holds a whole number as it is.
  bool is_direct() const {
    return format.bits == 8 && (scalar == ScalarType::direct8 || scalar == ScalarType::signed8);
  }
  /// How many values training gives; 0 if the code needs none.
  size_t trained_values() const;
  /// The fewest and the most rows that training takes.
  int64_t least_rows() const;
  int64_t most_rows() const;
  void train(Backend& backend, const Dense& points, Random& random, const CallOptions& options);

  /// The values that it takes, unless it takes every finite one. A trained code gives any value its nearest.
  std::optional<ValueRange> value_range() const;
  const char* value_range_in_words() const;

  size_t table_values() const;
  /// Those of a Codec.
  std::vector<float> tables() const;
};

/// The 1-bit codes of a multiple of 8 zeros and ones.
std::vector<uint8_t> packed_bits(std::span<const float> values);

/// Writes the dense codes of `x`, in the back end's memory. For f32 they are `x` itself.
class Encoder {
 public:
  Encoder(Backend& backend, const Codec& codec, const Dense& x, const CallOptions& options);
  static size_t row_bytes(const CodeFormat& format);
  const uint8_t* codes() const { return codes_; }

 private:
  Temporary<uint8_t> memory_;
  const uint8_t* codes_;
};

}  // namespace nearside
