// Seeded data, ordinary and awkward. A name, a shape and a seed give the same finite values on every run.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <ostream>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tests/support/reference.hpp"

namespace nearside::support {

/// SplitMix64.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t bits() {
    uint64_t z = state_ += 0x9E3779B97F4A7C15U;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31);
  }
  /// 0 to limit - 1.
  int64_t below(int64_t limit) { return static_cast<int64_t>(bits() % static_cast<uint64_t>(limit)); }
  /// At least 0, and below 1.
  float uniform() { return static_cast<float>(bits() >> 40) * 0x1p-24F; }
  /// Mean 0 and variance 1, nearly normal: a sum of four uniform numbers, which is quick and stays within 3.5.
  float gaussian() {
    const uint64_t b = bits();
    const auto total = static_cast<int>((b & 0xFFFF) + (b >> 16 & 0xFFFF) + (b >> 32 & 0xFFFF) + (b >> 48));
    return static_cast<float>(total - 131'070) * (1 / 37'837.2F);
  }

 private:
  uint64_t state_;
};

struct Shape {
  int64_t rows = 0;
  int dim = 0;
  int64_t queries = 0;
};

inline std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  return out << shape.rows << " rows x " << shape.dim << ", " << shape.queries << " queries";
}

struct Dataset {
  Matrix base;
  Matrix queries;
};

inline Matrix gaussian_matrix(int64_t rows, int dim, uint64_t seed) {
  Matrix matrix(rows, dim);
  Random random(Random(seed).bits());
  for (float& value : matrix.values) value = random.gaussian();
  return matrix;
}

/// The generators below each reshape Gaussian base rows and queries.
namespace reshape {

/// Calls change(row, i) on every base row and every query.
template <typename Change>
void each_row(Dataset& data, Change change) {
  for (Matrix* matrix : {&data.base, &data.queries}) {
    for (int64_t i = 0; i < matrix->rows; ++i) change(matrix->row(i), i);
  }
}

inline void scale_and_shift(float* x, int dim, float scale, float shift) {
  for (int j = 0; j < dim; ++j) x[j] = x[j] * scale + shift;
}

inline void scale_and_shift(Dataset& data, float scale, float shift) {
  each_row(data, [&](float* x, int64_t) { scale_and_shift(x, data.base.dim, scale, shift); });
}

inline void around_centres(Dataset& data, Random& random, int64_t count, float spread) {
  const Matrix centres = gaussian_matrix(count, data.base.dim, random.bits());
  each_row(data, [&](float* x, int64_t) {
    const float* centre = centres.row(random.below(count));
    for (int j = 0; j < centres.dim; ++j) x[j] = centre[j] + spread * x[j];
  });
}

inline void mixed_norms(Dataset& data, Random& random) {
  each_row(data, [&](float* x, int64_t) {
    scale_and_shift(x, data.base.dim, std::ldexp(1.0F, static_cast<int>(random.below(41)) - 20), 0);
  });
}

inline void wide_dimensions(Dataset& data, Random& random) {
  for (int wide = 0; wide < 3; ++wide) {
    const int64_t j = random.below(data.base.dim);
    each_row(data, [&](float* x, int64_t) { x[j] = 40 * x[j] + 25; });
  }
}

/// Rows approach the queries as they go, in distance, product and angle alike.
inline void best_last(Dataset& data, Random& random) {
  const int dim = data.base.dim;
  const Matrix goal = gaussian_matrix(1, dim, random.bits());
  for (int64_t i = 0; i < data.base.rows; ++i) {
    const float part = static_cast<float>(i + 1) / static_cast<float>(data.base.rows);
    float* x = data.base.row(i);
    for (int j = 0; j < dim; ++j) x[j] = part * goal.values[j] + (1.02F - part) * 0.3F * x[j];
  }
  for (int64_t i = 0; i < data.queries.rows; ++i) {
    float* q = data.queries.row(i);
    for (int j = 0; j < dim; ++j) q[j] = goal.values[j] + 0.05F * q[j];
  }
}

/// Each quarter of the base has its own centre and scale; queries come from all four. Add it in several calls.
inline void drift(Dataset& data, Random& /*random*/) {
  constexpr std::array kScales = {1.0F, 0.01F, 300.0F, 2.0F};
  constexpr std::array kShifts = {0.0F, 5.0F, -1000.0F, 40'000.0F};
  for (Matrix* matrix : {&data.base, &data.queries}) {
    for (int64_t i = 0; i < matrix->rows; ++i) {
      const int64_t era = matrix == &data.base ? 4 * i / matrix->rows : (i + 1) % 4;
      scale_and_shift(matrix->row(i), matrix->dim, kScales.at(era), kShifts.at(era));
    }
  }
}

/// The first 300 rows, every third query and most other values are zeros, of both signs.
inline void zeros(Dataset& data, Random& random) {
  for (Matrix* matrix : {&data.base, &data.queries}) {
    for (int64_t i = 0; i < matrix->rows; ++i) {
      const bool empty = matrix == &data.base ? i < 300 : i % 3 == 1;
      float* x = matrix->row(i);
      for (int j = 0; j < matrix->dim; ++j) x[j] *= empty || random.bits() % 4 != 0 ? 0.0F : 1.0F;
    }
  }
}

}  // namespace reshape

struct Generator {
  std::string_view name;
  void (*change)(Dataset&, Random&);
};

inline constexpr std::array<Generator, 17> kGenerators = {{
    {"gaussian", [](Dataset&, Random&) {}},
    {"clusters", [](Dataset& data, Random& random) { reshape::around_centres(data, random, 64, 0.3F); }},
    {"far_offset", [](Dataset& data, Random&) { reshape::scale_and_shift(data, 1, 1e6F); }},
    {"scale_1e12", [](Dataset& data, Random&) { reshape::scale_and_shift(data, 1e12F, 0); }},
    {"scale_1e_12", [](Dataset& data, Random&) { reshape::scale_and_shift(data, 1e-12F, 0); }},
    // Products overflow, or underflow to 0; at 1e-21 they are subnormal.
    {"scale_1e30", [](Dataset& data, Random&) { reshape::scale_and_shift(data, 1e30F, 0); }},
    {"scale_1e_30", [](Dataset& data, Random&) { reshape::scale_and_shift(data, 1e-30F, 0); }},
    {"scale_1e_21", [](Dataset& data, Random&) { reshape::scale_and_shift(data, 1e-21F, 0); }},
    // Some distances overflow and some do not.
    {"near_overflow",
     [](Dataset& data, Random&) {
       reshape::scale_and_shift(data, 1.3e19F / std::sqrt(static_cast<float>(data.base.dim)), 0);
     }},
    {"mixed_norms", reshape::mixed_norms},
    {"wide_dimensions", reshape::wide_dimensions},
    {"duplicates", [](Dataset& data, Random& random) { reshape::around_centres(data, random, 7, 0); }},
    {"near_copies", [](Dataset& data, Random& random) { reshape::around_centres(data, random, 7, 1e-5F); }},
    {"best_last", reshape::best_last},
    {"drift", reshape::drift},
    {"zeros", reshape::zeros},
    // Many exact ties between different rows.
    {"small_integers",
     [](Dataset& data, Random&) {
       reshape::each_row(data, [&](float* x, int64_t) {
         for (int j = 0; j < data.base.dim; ++j) x[j] = static_cast<float>(static_cast<int>(x[j]));
       });
     }},
}};

inline Dataset make_dataset(const Generator& generator, const Shape& shape, uint64_t seed) {
  Random random(seed);
  Dataset data{gaussian_matrix(shape.rows, shape.dim, random.bits()),
               gaussian_matrix(shape.queries, shape.dim, random.bits())};
  generator.change(data, random);
  return data;
}

inline Dataset make_dataset(std::string_view name, const Shape& shape, uint64_t seed) {
  for (const Generator& generator : kGenerators) {
    if (generator.name == name) return make_dataset(generator, shape, seed);
  }
  throw std::invalid_argument("no generator is named " + std::string(name));
}

}  // namespace nearside::support
