// The kinds of code that an index can be asked for, and their training.
#pragma once

#include <string>
#include <vector>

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

struct Coding {
  CodeFormat format;
  ScalarType scalar = ScalarType::bits8;  ///< Unless the code is f32 or a product.
  /// As in Faiss's files: the minima and then the spans of a scalar code, or the words of a product code.
  std::vector<float> trained;

  static Coding floats(int dim) { return {{CodeKind::f32, dim, dim, 32}, {}, {}}; }
  static Coding scalars(int dim, ScalarType type);
  /// Refuses a shape that does not work, and names those that do.
  static Coding product(int dim, int64_t parts, int64_t bits);

  bool is_scalar() const { return format.kind != CodeKind::f32 && format.kind != CodeKind::product; }
  /// How many values training gives; 0 if the code needs none.
  size_t trained_values() const;
  /// The fewest and the most rows that training takes.
  int64_t least_rows() const;
  int64_t most_rows() const;
  void train(Backend& backend, const Dense& points, Random& random, const CallOptions& options);

  size_t table_values() const;
  /// Those of a Codec.
  std::vector<float> tables() const;
};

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
