// Data with the blemishes of real collections, which one centre and one scale do not suit.
#pragma once

#include "tests/support/datasets.hpp"

namespace nearside::support {
namespace reshape {

/// Calls change(row) on one base row in `one_in`.
template <typename Change>
void some_rows(Dataset& data, Random& random, int64_t one_in, Change change) {
  for (int64_t i = 0; i < data.base.rows; ++i) {
    if (random.below(one_in) == 0) change(data.base.row(i));
  }
}

/// Points of a surface with `free` dimensions, which are far closer to their neighbours than to their centre.
inline void on_a_surface(Dataset& data, Random& random, int free) {
  const int dim = data.base.dim;
  const Matrix axes = gaussian_matrix(free, dim, random.bits());
  each_row(data, [&](float* x, int64_t) {
    std::fill_n(x, dim, 0.0F);
    for (int axis = 0; axis < free; ++axis) {
      const float place = random.uniform();
      for (int j = 0; j < dim; ++j) x[j] += place * axes.row(axis)[j];
    }
  });
}

}  // namespace reshape

inline constexpr std::array<Generator, 8> kRoughGenerators = {{
    {"long_rows",
     [](Dataset& data, Random& random) {
       reshape::some_rows(data, random, 300, [&](float* x) { reshape::scale_and_shift(x, data.base.dim, 200, 0); });
     }},
    {"missing_values",
     [](Dataset& data, Random& random) { reshape::some_rows(data, random, 20, [](float* x) { x[0] = -99'999; }); }},
    {"uneven_lengths",
     [](Dataset& data, Random& random) {
       reshape::each_row(data, [&](float* x, int64_t) {
         reshape::scale_and_shift(x, data.base.dim, std::exp(1.2F * random.gaussian()), 0);
       });
     }},
    {"tight_clusters", [](Dataset& data, Random& random) { reshape::around_centres(data, random, 9, 0.02F); }},
    {"near_copies", [](Dataset& data, Random& random) { reshape::around_centres(data, random, 17, 1e-3F); }},
    {"zero_rows",
     [](Dataset& data, Random& random) {
       reshape::some_rows(data, random, 5, [&](float* x) { std::fill_n(x, data.base.dim, 0.0F); });
     }},
    {"mostly_equal",
     [](Dataset& data, Random& random) {
       reshape::some_rows(data, random, 1,
                          [&](float* x) { std::fill_n(x, random.below(4) > 0 ? data.base.dim : 0, 0.125F); });
     }},
    {"surface", [](Dataset& data, Random& random) { reshape::on_a_surface(data, random, 2); }},
}};

}  // namespace nearside::support
