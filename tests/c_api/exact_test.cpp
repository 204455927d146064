// Results equal the plain loop's, bit for bit.
//
// A GPU has three ways to search, and shapes here are chosen to reach each. It scans exactly if k > rows / 64 or the
// job is small: rows * d <= 4e6 for up to 4 queries, and rows * d * queries <= 2e7 for more. Otherwise up to 4 queries
// take the few-query screen, and more take the tensor-core screen.
#include "tests/c_api/harness.hpp"

namespace nearside::abi {
namespace {

using support::make_dataset;
using support::Shape;

struct Call {
  int64_t queries;
  int64_t k;
};

std::string describe(std::string_view name, const Shape& shape, Measure measure) {
  constexpr std::array kNames = {"L2", "inner product", "cosine"};
  return (testing::Message() << name << ", " << shape << ", " << kNames.at(static_cast<size_t>(measure))).GetString();
}

/// Makes each call with some consecutive queries, and compares it with their part of `truth`.
void expect_calls(const FaissIndex* index, const Matrix& queries, const Found& truth, const std::vector<Call>& calls,
                  FaissIDSelector* selector = nullptr, Here here = Here()) {
  int64_t turn = 0;
  for (const auto [count, k] : calls) {
    const int64_t first = turn++ % (queries.rows - count + 1);
    expect_same(search_among(index, queries.slice(first, count), k, selector, here), part_of(truth, first, count, k),
                here);
  }
}

/// For jobs too large for the plain loop: the CPU back end answers, and the plain loop checks its first answers.
Found checked_cpu_answers(Measure measure, const Dataset& data, int64_t k) {
  const Index cpu = new_index(NEARSIDE_DEVICE_CPU, nullptr, data.base.dim, measure);
  add(cpu, data.base);
  Found found = search(cpu, data.queries, k);
  expect_same(part_of(found, 0, 16, k), nearest(measure, data.base, data.queries.slice(0, 16), k));
  return found;
}

class Exact : public OnBackend {
 protected:
  /// For each measure, adds the data in uneven parts and makes the calls.
  void expect_exact(std::string_view name, const Shape& shape, const std::vector<Call>& calls, Here here = Here()) {
    const Dataset data = make_dataset(name, shape, shape.rows + shape.dim);
    const int64_t most = std::ranges::max(calls, {}, &Call::k).k;
    for (const Measure measure : kMeasures) {
      SCOPED_TRACE(describe(name, shape, measure));
      const Index index = empty_index(shape.dim, measure);
      int64_t added = 0;
      for (const int64_t end : {shape.rows / 5, shape.rows * 3 / 4, shape.rows}) {
        must(faiss_Index_add(index, end - added, data.base.row(added)));
        added = end;
      }
      expect_calls(index, data.queries, nearest(measure, data.base, data.queries, most), calls, nullptr, here);
    }
  }

  /// Calls that take each of a GPU's paths, given enough rows.
  static std::vector<Call> every_path(const Shape& shape) {
    const int64_t k = std::clamp<int64_t>(shape.rows / 512, 1, 10);
    return {{1, 1}, {1, k}, {3, k}, {4, k}, {5, k}, {shape.queries, k}, {2, shape.rows / 64 + 1}};
  }

  /// One filter for all queries, as a selector and prepared, and then one of its own for each query.
  static void expect_filters(const FaissIndex* index, Measure measure, const Dataset& data,
                             const std::vector<double>& shares, const std::vector<Call>& calls) {
    const int64_t k = std::ranges::max(calls, {}, &Call::k).k;
    std::vector<Bitmap> bitmaps;
    std::vector<Filter> filters;
    std::vector<Found> truths;
    for (const double share : shares) {
      SCOPED_TRACE(share);
      const Bitmap& kept = bitmaps.emplace_back(data.base.rows, share, bitmaps.size());
      truths.push_back(nearest(measure, data.base, data.queries, k, [&](int64_t, int64_t i) { return kept.has(i); }));
      expect_calls(index, data.queries, truths.back(), calls, kept.selector());
      filters.push_back(prepare(index, kept.selector()));
      expect_same(search(index, data.queries, 10, Filtered(filters.back())),
                  part_of(truths.back(), 0, data.queries.rows, 10));
    }
    filters.emplace_back();
    truths.push_back(nearest(measure, data.base, data.queries, k));
    std::vector<const nearside_filter*> each(data.queries.rows);
    for (size_t i = 0; i < each.size(); ++i) each[i] = filters[i % filters.size()];
    for (const Call& call : calls) {
      Options options;
      options.filters = each.data();
      options.filter_count = call.queries;
      const Found found = search(index, data.queries.slice(0, call.queries), call.k, options);
      for (int64_t i = 0; i < call.queries; ++i) {
        ASSERT_EQ(difference(part_of(found, i, 1, call.k), part_of(truths[i % truths.size()], i, 1, call.k)), "")
            << "query " << i << " of " << call.queries;
      }
    }
  }
};
NEARSIDE_ON_BOTH_BACKENDS(Exact);

TEST_P(Exact, KeepsPrecisionFarFromTheOrigin) {
  const Matrix rows(2, Floats{1'000'100, 1'000'100, 1'000'003, 1'000'004, 1e6, 1e6});
  const Found found = search(flat(rows), rows.slice(2, 1), 3);
  EXPECT_EQ(found.labels, (Ids{2, 1, 0}));
  EXPECT_EQ(found.distances, (Floats{0, 25, 20'000}));
}

TEST_P(Exact, KeepsTinyDistances) {
  const Matrix rows(2, Floats{1, -0x1p-7, 1, 0x1p-7});
  const Found found = search(flat(rows), rows.slice(1, 1), 2);
  EXPECT_EQ(found.labels, (Ids{1, 0}));
  EXPECT_EQ(found.distances, (Floats{0, 0x1p-12}));
}

TEST_P(Exact, GivesTiesToTheEarlierRows) {
  const Matrix rows(64, Floats(5'000 * 64, 0.3F));
  for (const Measure measure : kMeasures) {
    const Index index = flat(rows, measure);
    EXPECT_EQ(search(index, rows.slice(0, 1), 10).labels, run_of(0, 10));
    EXPECT_EQ(part_of(search(index, rows.slice(0, 70), 10), 69, 1, 10).labels, run_of(0, 10));
  }
}

TEST_P(Exact, GivesAQueryTheSameBitsAloneAndInABatch) {
  const Dataset data = make_dataset("clusters", on_gpu() ? Shape{50'000, 96, 1'024} : Shape{1'500, 24, 1'024}, 1);
  const Index index = flat(data.base);
  const Found together = search(index, data.queries, 10);
  for (const int64_t i : {0, 63, 64, 700, 1'023}) {
    expect_same(search(index, data.queries.slice(i, 1), 10), part_of(together, i, 1, 10));
  }
}

TEST_P(Exact, PadsShortRows) {
  const Found by_distance = search(flat(line(2)), points({3}), 3);
  EXPECT_EQ(by_distance.labels, (Ids{1, 0, -1}));
  EXPECT_EQ(by_distance.distances, (Floats{4, 9, FLT_MAX}));
  const Found by_product = search(flat(line(2), Measure::inner_product), points({3}), 3);
  EXPECT_EQ(by_product.labels, (Ids{1, 0, -1}));
  EXPECT_EQ(by_product.distances, (Floats{3, 0, -FLT_MAX}));
  EXPECT_EQ(search(empty_index(4), points({1, 2}), 2).labels, Ids(4, -1));
}

TEST_P(Exact, FindsThousandsOfNeighbours) {
  EXPECT_EQ(search(flat(line(4'000)), points({0}), 3'000).labels, run_of(0, 3'000));
}

TEST_P(Exact, SparesTheOtherQueriesWhenOneIsNotFinite) {
  EXPECT_EQ(search(flat(line(10)), points({0, NAN, 2}), 1).labels, (Ids{0, -1, 2}));

  const Shape shape = on_gpu() ? Shape{40'000, 128, 70} : Shape{3'000, 20, 70};
  Dataset data = make_dataset("gaussian", shape, 2);
  data.queries.row(2)[shape.dim - 1] = NAN;
  data.queries.row(4)[0] = INFINITY;
  data.queries.row(69)[7] = -INFINITY;
  for (const Measure measure : kMeasures) {
    expect_calls(flat(data.base, measure), data.queries, nearest(measure, data.base, data.queries, 700),
                 every_path(shape));
  }
}

TEST_P(Exact, SmallScan) { expect_exact("gaussian", {300, 5, 9}, {{1, 3}, {9, 310}}); }

TEST_P(Exact, SmallScreenOfFewQueries) {
  const Dataset data = make_dataset("clusters", {on_gpu() ? 8'200 : 820, 500, 4}, 3);
  expect_filters(flat(data.base), Measure::l2, data, {0.5}, {{1, 10}, {3, 10}});
}

TEST_P(Exact, SmallScreenOfManyQueries) {
  const Dataset data = make_dataset("clusters", {2'500, 64, 130}, 4);
  expect_filters(flat(data.base, Measure::cosine), Measure::cosine, data, {0.5}, {{130, 10}});
}

TEST_P(Exact, SmallScreenOfWideRows) {
  const Dataset data = make_dataset("gaussian", {260, 2'100, 70}, 5);
  expect_calls(flat(data.base), data.queries, nearest(Measure::l2, data.base, data.queries, 3), {{70, 3}});
}

TEST_P(Exact, SmallScreenThatCannotNarrow) {
  Dataset data = make_dataset("gaussian", {3'000, 96, 70}, 6);
  for (int64_t i = 200; i < data.base.rows; ++i) std::copy_n(data.queries.row(0), data.base.dim, data.base.row(i));
  expect_calls(flat(data.base), data.queries, nearest(Measure::l2, data.base, data.queries, 5), {{70, 5}});
  EXPECT_GT(statistics(resources).slow_path_queries, 0U);
}

TEST_P(Exact, ScreensOutMostRowsOfOrdinaryData) {
  const Shape shape = {40'000, on_gpu() ? 128 : 16, 20};
  const Dataset data = make_dataset("gaussian", shape, 7);
  const Index index = flat(data.base);
  const Found truth = nearest(Measure::l2, data.base, data.queries, 10);
  for (const int64_t queries : {1, 4, 20}) {
    const uint64_t before = statistics(resources).survivors;
    expect_calls(index, data.queries, truth, {{queries, 10}});
    const auto each = static_cast<int64_t>(statistics(resources).survivors - before) / queries;
    EXPECT_GE(each, 10) << queries << " queries";
    EXPECT_LT(each, shape.rows / 8) << queries << " queries";
  }
  EXPECT_EQ(statistics(resources).slow_path_queries, 0U);
}

TEST_P(Exact, OnEveryKindOfData) {
  const Shape shape = on_gpu() ? Shape{70'001, 100, 20} : Shape{4'501, 35, 8};
  for (const support::Generator& generator : support::kGenerators) {
    expect_exact(generator.name, shape, every_path(shape));
  }
}

TEST_P(Exact, InEveryDimension) {
  for (const int dim : {1, 2, 3, 7, 31, 32, 33, 127, 129, 200, 384, 784, 1'000, 1'536, 2'049, 4'097, 65'535, 65'536}) {
    const int64_t screened = std::max(4'000'000 / ((dim + 3) / 4 * 4), 384) + 37;
    const Shape shape = {on_gpu() ? screened : std::clamp(100'000 / dim, 35, 700), dim, 6};
    expect_exact("gaussian", shape, every_path(shape));
  }
}

TEST_P(Exact, ForEveryCountOfRowsAroundATile) {
  for (const int64_t rows : {1, 2, 31, 32, 33, 127, 128, 129, 255, 256, 257, 4'095, 4'096, 4'097}) {
    expect_exact("small_integers", {rows, 6, 7}, {{1, 1}, {7, 4}, {2, rows}, {7, rows + 1}});
  }
}

TEST_P(Exact, ForEveryCountOfQueries) {
  const std::vector<Shape> large = {{60'001, 128, 9'001}, {12'001, 768, 1'300}, {2'501, 2'100, 600}};
  const std::vector<Shape> small = {{700, 12, 1'300}};
  for (const Shape& shape : on_gpu() ? large : small) {
    const Dataset data = make_dataset("clusters", shape, 8);
    std::vector<Call> calls = {{shape.queries, 10}};
    for (const int64_t count : {2, 5, 8, 9, 33, 63, 64, 65, 128, 129, 193, 256, 257, 513}) calls.push_back({count, 10});
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      SCOPED_TRACE(describe("clusters", shape, measure));
      expect_calls(flat(data.base, measure), data.queries, checked_cpu_answers(measure, data, 10), calls);
    }
  }
}

TEST_P(Exact, ForEveryK) {
  const Shape shape = on_gpu() ? Shape{300'007, 32, 7} : Shape{20'011, 8, 7};
  std::vector<Call> calls;
  for (const int64_t k : {1, 2, 31, 32, 33, 100, 256, 257, 1'000, 1'024, 2'048, 2'049, 4'096, 4'097, 17'000}) {
    calls.insert(calls.end(), {{1, k}, {7, k}});
  }
  expect_exact("clusters", shape, calls);
}

TEST_P(Exact, ForAMillionNeighbours) {
  constexpr int64_t kMillion = 1'048'576;
  const Dataset data = make_dataset("gaussian", {1'100'003, 4, on_gpu() ? 6 : 1}, 9);
  const int64_t all = data.queries.rows;
  expect_calls(flat(data.base), data.queries, nearest(Measure::l2, data.base, data.queries, kMillion),
               {{all, 17'000}, {1, 65'537}, {all, kMillion}});
}

// With so many rows a GPU takes its first threshold from a sample, which sorted or repeated rows may mislead.
TEST_P(Exact, WhenASampleOfTheRowsMisleads) {
  const Shape shape = on_gpu() ? Shape{400'003, 64, 16} : Shape{20'003, 16, 16};
  for (const char* name : {"best_last", "drift", "near_copies"}) {
    SCOPED_TRACE(name);
    const Dataset data = make_dataset(name, shape, 10);
    expect_calls(flat(data.base), data.queries, nearest(Measure::l2, data.base, data.queries, 500),
                 {{1, 10}, {4, 100}, {16, 1}, {16, 10}, {16, 500}});
  }
  Dataset data = make_dataset("gaussian", shape, 11);
  for (int64_t i = 0; i < data.queries.rows; ++i) {  // The best 20 of each query are all in a tile of their own.
    for (int64_t j = 0; j < 20; ++j) {
      float* row = data.base.row(128 * i + j);
      for (int at = 0; at < shape.dim; ++at) row[at] = data.queries.row(i)[at] + 0.01F * row[at];
    }
  }
  expect_calls(flat(data.base), data.queries, nearest(Measure::l2, data.base, data.queries, 30), {{16, 21}, {16, 30}});
}

TEST_P(Exact, AfterEachAddOfDriftingData) {
  const Shape shape = on_gpu() ? Shape{100'000, 128, 12} : Shape{6'000, 20, 12};
  const Dataset data = make_dataset("drift", shape, 12);
  for (const Measure measure : kMeasures) {
    const Index index = empty_index(shape.dim, measure);
    Matrix stored(0, shape.dim);
    for (const int64_t end : {int64_t{1}, int64_t{130}, shape.rows / 4, shape.rows / 4 + 3, shape.rows * 2 / 5,
                              shape.rows * 3 / 4 + 1, shape.rows}) {
      SCOPED_TRACE(describe("drift", {end, shape.dim, shape.queries}, measure));
      must(faiss_Index_add(index, end - stored.rows, data.base.row(stored.rows)));
      stored.append(data.base.row(stored.rows), end - stored.rows);
      expect_calls(index, data.queries, nearest(measure, stored, data.queries, 10), {{4, 10}, {12, 10}});
    }
  }
}

TEST_P(Exact, UnderFiltersThatKeepAnyShare) {
  const Shape shape = on_gpu() ? Shape{150'001, 64, 70} : Shape{20'001, 8, 9};
  const Dataset data = make_dataset("clusters", shape, 13);
  for (const Measure measure : kMeasures) {
    SCOPED_TRACE(describe("clusters", shape, measure));
    expect_filters(flat(data.base, measure), measure, data, {0.0001, 0.01, 0.5, 0.99, 0},
                   {{1, 10}, {4, 10}, {shape.queries, 1}, {shape.queries, 100}, {6, shape.rows / 64 + 1}});
  }
}

// On a GPU, the scratch then has room for the codes of the selected rows but not for the rows.
TEST_P(Exact, UnderAWideFilterWithLittleScratch) {
  const Shape shape = on_gpu() ? Shape{300'001, 64, 8'000} : Shape{3'001, 8, 40};
  const Dataset data = make_dataset("gaussian", shape, 16);
  const Bitmap kept(shape.rows, 0.4, 1);
  const Index index = mapped(data.base, run_of(0, shape.rows));
  for (const idx_t removed : {0, 1'000}) {
    remove_ids(index, select_range(0, removed));
    must(faiss_StandardGpuResources_setTempMemory(resources, size_t{1} << 30));
    const Found roomy = search_among(index, data.queries, 10, kept.selector());
    const auto allowed = [&](int64_t, int64_t row) { return row >= removed && kept.has(row); };
    expect_same(part_of(roomy, 0, 32, 10), nearest(Measure::l2, data.base, data.queries.slice(0, 32), 10, allowed));
    must(faiss_StandardGpuResources_noTempMemory(resources));
    expect_same(search_among(index, data.queries, 10, kept.selector()), roomy);
  }
}

TEST_P(Exact, UnderFiltersOnAwkwardData) {
  const Shape shape = on_gpu() ? Shape{70'001, 64, 12} : Shape{3'001, 8, 7};
  for (const char* name : {"duplicates", "near_copies", "best_last", "mixed_norms", "near_overflow"}) {
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      SCOPED_TRACE(describe(name, shape, measure));
      const Dataset data = make_dataset(name, shape, 14);
      expect_filters(flat(data.base, measure), measure, data, {0.002, 0.7}, {{3, 10}, {shape.queries, 10}});
    }
  }
}

TEST_P(Exact, HugeIndexFindsRowsBeyond32BitOffsets) {
  constexpr int64_t kPart = 100'000;
  constexpr int64_t kParts = 170;
  Matrix part = gaussian_matrix(kPart, 128, 15);
  const Index index = empty_index(part.dim);
  Matrix queries(0, part.dim);
  Ids positions;
  for (int64_t i = 0; i < kParts; ++i) {
    const Matrix last = gaussian_matrix(1, part.dim, 100 + i);
    std::ranges::copy(last.values, part.row(kPart - 1));
    add(index, part);
    queries.append(last.row(0));
    positions.push_back((i + 1) * kPart - 1);
  }
  const Matrix last = queries.slice(kParts - 1, 1);
  EXPECT_EQ(search(index, last, 1).labels, Ids{positions.back()});
  EXPECT_EQ(search(index, queries, 1).labels, positions);
  EXPECT_EQ(search(index, last, 300'000).labels[0], positions.back());
  EXPECT_EQ(reconstruct(index, positions.back()), last.values);
  EXPECT_EQ(remove_ids(index, select_range(16'900'000, 16'900'005)), 5U);
  EXPECT_EQ(search(index, last, 1).labels, Ids{positions.back() - 5});
}

}  // namespace
}  // namespace nearside::abi
