#include "cpu/simd/kernels.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <cfloat>
#include <vector>

#include "core/base/ranking.hpp"
#include "cpu/flat/tile_codes.hpp"
#include "tests/support/datasets.hpp"

namespace nearside::cpu {
namespace {

using support::Dataset;
using support::Matrix;

constexpr std::array kMetrics{Metric::l2, Metric::inner_product};

float plain_cost(Metric metric, const float* query, const float* row, int dim) {
  const auto measure = metric == Metric::l2 ? support::Measure::l2 : support::Measure::inner_product;
  return cost_of(make_key(metric, support::distance(measure, query, row, dim), 0));
}

std::vector<const float*> pointers_to(const Matrix& matrix) {
  std::vector<const float*> rows(matrix.rows);
  for (int64_t i = 0; i < matrix.rows; ++i) rows[i] = matrix.row(i);
  return rows;
}

void multiply(Matrix& matrix, float factor) {
  for (float& value : matrix.values) value *= factor;
}

std::vector<float> median_of(const Matrix& matrix) {
  std::vector<float> median(matrix.dim);
  std::vector<float> column(matrix.rows);
  for (int i = 0; i < matrix.dim; ++i) {
    for (int64_t row = 0; row < matrix.rows; ++row) column[row] = matrix.row(row)[i];
    std::ranges::nth_element(column, column.begin() + (matrix.rows - 1) / 2);
    median[i] = column[(matrix.rows - 1) / 2];
  }
  return median;
}

/// A tile of a data set's rows, coded about their median, with each query that is in range prepared for it.
class Screened {
 public:
  Screened(const Kernels& kernels, Metric metric, const Dataset& data)
      : kernels_(kernels),
        metric_(metric),
        data_(data),
        memory_(std::make_shared<Accounts>(), Purpose::rows, TileCodes::bytes(data.base.dim)),
        tile_(memory_.at<int8_t>(0), data.base.dim),
        centre_(median_of(data.base)),
        codes_(data.queries.rows, std::vector<int8_t>(round_up(data.base.dim, kGroup))) {
    const int dim = data.base.dim;
    std::vector<float> rows = data.base.values;
    const Tile tile{memory_.at<int8_t>(0), rows.data()};
    encode_tiles(kernels,
                 {{{dim, dim, dim}, metric, {&tile, 1}, 0, static_cast<uint32_t>(data.base.rows)},
                  {centre_.data(), centre_.data()}},
                 {});
    for (int64_t q = 0; q < data.queries.rows; ++q) {
      ScreenQuery query{.codes = codes_[q].data()};
      if (!tile_.prepare(kernels, metric, centre_.data(), data.queries.row(q), query)) continue;
      queries_.push_back(query);
      values_.push_back(data.queries.row(q));
    }
  }

  size_t queries() const { return queries_.size(); }
  float cost(size_t q, int row) const { return plain_cost(metric_, values_[q], data_.base.row(row), data_.base.dim); }

  float bound(size_t q, int row) const {
    const Strip strip = tile_.strip(row / kStripRows);
    const size_t lane = row % kStripRows;
    int32_t product = 0;
    for (int i = 0; i < data_.base.dim; ++i) {
      product += queries_[q].codes[i] * strip.codes[i / kGroup * kGroupBytes + lane * kGroup + i % kGroup];
    }
    return lower_bound(queries_[q], *strip.terms, lane, product);
  }

  /// Whether the bound for all the rows rules them out for one of the data set's queries, in range or not.
  bool rules_out(int64_t q, float limit) const {
    const int dim = data_.base.dim;
    const float* query = data_.queries.row(q);
    const float* centre = centre_.data();
    std::array<float, kStripRows> distance{};
    kernels_.distances(metric_, dim, {&query, 1}, {&centre, 1}, distance.data());
    return ShellBound(metric_, dim, distance[0], std::sqrt(kernels_.wide_product(query, query, dim)))
        .rules_out(metric_, tile_.shell(), limit);
  }

  float least_cost(int64_t q) const {
    float least = INFINITY;
    for (int64_t row = 0; row < data_.base.rows; ++row)
      least = std::min(least, plain_cost(metric_, data_.queries.row(q), data_.base.row(row), data_.base.dim));
    return least;
  }

  /// For how many queries the kernel passes the row, given each one's limit.
  template <typename Limit>
  size_t passes(int row, const Limit& limit) {
    std::vector<const ScreenQuery*> all;
    for (size_t q = 0; q < queries(); ++q) {
      queries_[q].limit = limit(q);
      all.push_back(&queries_[q]);
    }
    std::vector<uint32_t> words(all.size());
    kernels_.screen(tile_.strip(row / kStripRows), all, words.data());
    return std::ranges::count_if(words, [&](uint32_t word) { return (word >> (row % kStripRows) & 1U) != 0; });
  }

 private:
  const Kernels& kernels_;
  Metric metric_;
  const Dataset& data_;
  HostMemory memory_;
  TileCodes tile_;
  std::vector<float> centre_;
  std::vector<std::vector<int8_t>> codes_;
  std::vector<ScreenQuery> queries_;
  std::vector<const float*> values_;
};

class CpuKernels : public testing::TestWithParam<const Kernels*> {
 protected:
  static const Kernels& kernels() { return *GetParam(); }

  static void expect_plain_distances(const Dataset& data) {
    for (const Metric metric : kMetrics) {
      std::vector<float> out(data.queries.rows * kStripRows);
      kernels().distances(metric, data.base.dim, pointers_to(data.queries), pointers_to(data.base), out.data());
      for (int64_t q = 0; q < data.queries.rows; ++q) {
        for (int64_t r = 0; r < data.base.rows; ++r) {
          ASSERT_EQ(std::bit_cast<uint32_t>(cost_of(make_key(metric, out[q * kStripRows + r], 0))),
                    std::bit_cast<uint32_t>(plain_cost(metric, data.queries.row(q), data.base.row(r), data.base.dim)));
        }
      }
    }
  }

  static void expect_code_distances(const FieldCodes& rows, const float* query) {
    std::vector<float> vector(rows.quantizer.dim);
    std::vector<float> out(rows.codes.size());
    for (const Metric metric : kMetrics) {
      kernels().code_distances(metric, rows, query, out.data());
      for (size_t row = 0; row < out.size(); ++row) {
        kernels().decode(rows.quantizer, rows.codes[row], rows.base, vector.data());
        ASSERT_EQ(cost_of(make_key(metric, out[row], 0)), plain_cost(metric, query, vector.data(), rows.quantizer.dim));
      }
    }
  }

  /// Returns how many queries were in range, for both metrics together.
  static size_t expect_bound_holds(const Dataset& data) {
    size_t in_range = 0;
    for (const Metric metric : kMetrics) {
      Screened screened(kernels(), metric, data);
      in_range += screened.queries();
      int broken = 0;
      for (int row = 0; row < data.base.rows; ++row) {
        for (size_t q = 0; q < screened.queries(); ++q) broken += screened.bound(q, row) > screened.cost(q, row);
      }
      for (int64_t q = 0; q < data.queries.rows; ++q) broken += screened.rules_out(q, screened.least_cost(q));
      EXPECT_EQ(broken, 0) << "metric " << static_cast<int>(metric) << ", dimension " << data.base.dim;
    }
    return in_range;
  }
};

TEST_P(CpuKernels, DistancesHaveThePlainLoopsBitsInEveryShape) {
  for (int dim = 1; dim <= 130; ++dim) {
    SCOPED_TRACE(dim);
    expect_plain_distances(support::make_dataset("gaussian", {1 + dim * 7 % kStripRows, dim, 1 + dim % 5}, dim));
  }
  expect_plain_distances(support::make_dataset("gaussian", {5, kMaxDim, 3}, 1));
}

TEST_P(CpuKernels, DistancesHaveThePlainLoopsBitsOnAwkwardData) {
  for (const auto& generator : support::kGenerators) {
    SCOPED_TRACE(generator.name);
    expect_plain_distances(support::make_dataset(generator, {31, 117, 5}, 2));
  }
}

TEST_P(CpuKernels, DistancesToCodesHaveTheBitsOfThoseToTheirVectors) {
  constexpr int kRows = 5;
  using Kind = std::pair<CodeKind, int>;
  for (const auto& [kind, bits] : {Kind{CodeKind::f16, 16}, Kind{CodeKind::bf16, 16}, Kind{CodeKind::scalar, 8},
                                   Kind{CodeKind::scalar, 6}, Kind{CodeKind::scalar, 4}, Kind{CodeKind::scalar, 1}}) {
    for (int dim = 1; dim <= 73; ++dim) {
      SCOPED_TRACE(testing::Message() << bits << " bits, dimension " << dim);
      Dataset data = support::make_dataset("gaussian", {kRows, dim, 2}, dim);
      data.base.row(0)[0] = 1e-6F;  // A denormal in float16.
      const Dataset grid = support::make_dataset("gaussian", {4, round_up(dim, 4), 1}, bits);
      const QuantizerView quantizer{{kind, dim, dim, bits}, grid.base.values.data()};
      std::array<std::vector<uint8_t>, kRows> codes;
      std::array<const uint8_t*, kRows> pointers{};
      for (int row = 0; row < kRows; ++row) {
        for (int at = 0; at < static_cast<int>(quantizer.bytes()); ++at)
          codes[row].push_back(encode_byte(quantizer, data.base.row(row), nullptr, at));
        codes[row].shrink_to_fit();
        pointers[row] = codes[row].data();
      }
      for (const float* base : std::array<const float*, 2>{nullptr, data.queries.row(1)}) {
        expect_code_distances({quantizer, pointers, base}, data.queries.row(0));
      }
    }
  }
}

TEST_P(CpuKernels, ScreenTurnsExactlyAtTheBound) {
  for (const int dim : {1, 5, 64, 131}) {
    const Dataset data = support::make_dataset("clusters", {70, dim, 15}, dim);
    for (const Metric metric : kMetrics) {
      Screened screened(kernels(), metric, data);
      for (int row = 0; row < data.base.rows; ++row) {
        ASSERT_EQ(screened.passes(row, [&](size_t q) { return screened.bound(q, row); }), 15);
        ASSERT_EQ(screened.passes(row, [&](size_t q) { return std::nextafter(screened.bound(q, row), -FLT_MAX); }), 0);
      }
    }
  }
}

TEST_P(CpuKernels, LargestCodesInTheMostDimensionsDoNotOverflow) {
  Dataset data{Matrix(64, kMaxDim), Matrix(2, kMaxDim)};
  for (float* row : {data.base.row(1), data.queries.row(0)}) std::fill_n(row, kMaxDim, 1.0F);
  for (float* row : {data.base.row(2), data.queries.row(1)}) std::fill_n(row, kMaxDim, -1.0F);
  Screened screened(kernels(), Metric::inner_product, data);
  for (const int row : {1, 2}) {
    EXPECT_EQ(screened.passes(row, [&](size_t q) { return screened.cost(q, row); }), 2);
    EXPECT_EQ(screened.passes(row, [&](size_t q) { return screened.cost(q, row) - 100; }), 0);
  }
}

TEST_P(CpuKernels, ARowTooLargeForTheBoundAlwaysSurvives) {
  Dataset data = support::make_dataset("gaussian", {64, 20, 9}, 3);
  data.base.row(37)[4] = -FLT_MAX;
  for (const Metric metric : kMetrics) {
    Screened screened(kernels(), metric, data);
    EXPECT_EQ(screened.passes(37, [](size_t) { return -FLT_MAX; }), 9);
    EXPECT_EQ(screened.passes(36, [](size_t) { return -FLT_MAX; }), 0);
  }
}

TEST_P(CpuKernels, BoundHoldsOnAwkwardData) {
  for (const auto& generator : support::kGenerators) {
    SCOPED_TRACE(generator.name);
    for (const int dim : {1, 2, 3, 33, 128, 1027}) {
      const size_t in_range = expect_bound_holds(support::make_dataset(generator, {97, dim, 9}, dim));
      if (generator.name != "scale_1e30" && generator.name != "near_overflow") {
        EXPECT_EQ(in_range, 18);
      }
    }
  }
}

TEST_P(CpuKernels, BoundHoldsAtEveryPairOfScales) {
  constexpr std::array kScales{1e-43F, 1e-38F, 1e-30F, 1e-22F, 1e-19F, 1e-12F, 1e-6F, 1.0F, 1e6F, 1e12F, 1e16F, 1e30F};
  for (const float row_scale : kScales) {
    for (const float query_scale : kScales) {
      SCOPED_TRACE(testing::Message() << "rows at " << row_scale << ", queries at " << query_scale);
      for (const char* name : {"gaussian", "far_offset"}) {
        Dataset data = support::make_dataset(name, {64, 6, 6}, 4);
        multiply(data.base, row_scale);
        multiply(data.queries, query_scale);
        expect_bound_holds(data);
      }
    }
  }
}

/// Values that the codes hold exactly leave no rounding to int8 that could hide a missing float32 term.
TEST_P(CpuKernels, BoundHoldsWhenTheCodesAreExact) {
  support::Random random(5);
  for (const int dim : {2, 40, 4096}) {
    for (const float step : {0x1p-80F, 1.0F, 4097.0F}) {
      Dataset data{Matrix(64, dim), Matrix(12, dim)};
      support::reshape::each_row(data, [&](float* x, int64_t i) {
        if (i % 2 == 0) return;  // These rows choose the centre, which is then 0.
        for (int j = 0; j < dim; ++j) x[j] = step * static_cast<float>(j == 0 ? 127 : 100 + random.below(28));
      });
      EXPECT_EQ(expect_bound_holds(data), 24);
    }
  }
}

/// The query's product with the centre then dwarfs all other terms, so only its own slack covers the rounding.
TEST_P(CpuKernels, BoundHoldsForRowsThatAllButEqualTheirCentre) {
  for (const int dim : {3, 64, 5000}) {
    Dataset data = support::make_dataset("gaussian", {64, dim, 30}, dim);
    const Matrix centre = support::gaussian_matrix(1, dim, 7);
    support::reshape::each_row(data, [&](float* x, int64_t) {
      for (int j = 0; j < dim; ++j) x[j] = centre.row(0)[j] * (1 + 1e-7F * x[j]);
    });
    EXPECT_EQ(expect_bound_holds(data), 60);
  }
}

/// The triangle inequality is an equality for points on one line.
TEST_P(CpuKernels, ShellBoundIsReachedButNotPassedOnALine) {
  support::Random random(6);
  for (const int dim : {1, 7, 300, 5000}) {
    const Matrix line = support::gaussian_matrix(1, dim, dim);
    Dataset data{Matrix(3, dim), Matrix(40, dim)};
    for (int64_t i = 0; i < 43; ++i) {
      const float place = i < 3 ? static_cast<float>(i - 1) : 1.5F + 30 * random.uniform();
      float* x = i < 3 ? data.base.row(i) : data.queries.row(i - 3);
      for (int j = 0; j < dim; ++j) x[j] = place * line.row(0)[j];
    }
    for (const Metric metric : kMetrics) {
      const Screened screened(kernels(), metric, data);
      for (int64_t q = 0; q < data.queries.rows; ++q) {
        const float least = screened.least_cost(q);
        EXPECT_FALSE(screened.rules_out(q, least));
        EXPECT_TRUE(screened.rules_out(q, least - 1e-3F * std::abs(least)));
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, CpuKernels, testing::ValuesIn(supported_kernels().begin(), supported_kernels().end()),
                         [](const auto& test) { return test.param->name; });

}  // namespace
}  // namespace nearside::cpu
