// Data for the float16 screen and the settling of ties.
#pragma once

#include "tests/support/datasets.hpp"

namespace nearside::support {

/// Each query's best row has a float16 product with it that is too low by nearly all that the bound allows. The values
/// of both have the same signs, and lie just below halfway from a power of two to the next half. Most rows are zeros,
/// which puts the centre there. The other rows are those best rows, each with a rival that is worse by a few times the
/// allowance.
inline Dataset close_calls(const Shape& shape, uint64_t seed) {
  constexpr float kRoundsDown = 1 + 0x1p-11F - 0x1p-20F;
  Dataset data{Matrix(shape.rows, shape.dim), gaussian_matrix(shape.queries, shape.dim, seed)};
  for (float& value : data.queries.values) value = std::copysign(kRoundsDown, value);
  for (int64_t query = 0; query < shape.queries; ++query) {
    const int64_t row = query * shape.rows / shape.queries;
    for (int i = 0; i < shape.dim; ++i) {
      data.base.row(row)[i] = data.queries.row(query)[i] / 2;
      data.base.row(row + 1)[i] = data.base.row(row)[i] * (1 - 0x1p-8F);
    }
  }
  return data;
}

/// The queries are long in a dimension in which every row is 0.
inline Dataset stand_ins(const Shape& shape, uint64_t seed) {
  Dataset data = make_dataset("gaussian", shape, seed);
  for (int64_t i = 0; i < shape.rows; ++i) data.base.row(i)[0] = 0;
  for (int64_t i = 0; i < shape.queries; ++i) data.queries.row(i)[0] = -999;
  return data;
}

/// Returns a maker of `count` tight clusters.
inline auto islands(int64_t count, float spread) {
  return [=](const Shape& shape, uint64_t seed) {
    Dataset data = make_dataset("gaussian", shape, seed);
    Random random(seed + 1);
    reshape::around_centres(data, random, count, spread);
    return data;
  };
}

/// Rare quarters among zeros, so that many costs tie. A row has four, and a query one or two.
inline Dataset flags(const Shape& shape, uint64_t seed) {
  Random random(seed);
  Dataset data{Matrix(shape.rows, shape.dim), Matrix(shape.queries, shape.dim)};
  for (Matrix* matrix : {&data.base, &data.queries}) {
    for (int64_t i = 0; i < matrix->rows; ++i) {
      const int64_t ones = matrix == &data.base ? 4 : 1 + i % 2;
      for (int64_t one = 0; one < ones; ++one)
        matrix->row(i)[one * (shape.dim / 4) + random.below(shape.dim / 4)] = 0.25F;
    }
  }
  return data;
}

}  // namespace nearside::support
