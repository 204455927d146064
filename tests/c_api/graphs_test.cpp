// HNSW on both back ends: builds, changes, awkward data, filters, codes, merges, and the k-NN graph.
#include <gmock/gmock.h>

#include <cstring>
#include <numeric>
#include <set>
#include <span>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

using testing::Each;
using testing::ElementsAre;

Matrix clustered(int64_t rows, int dim, int64_t clusters, float spread, uint64_t seed) {
  Dataset data{gaussian_matrix(rows, dim, seed), Matrix(0, dim)};
  Random centres(7);
  support::reshape::around_centres(data, centres, clusters, spread);
  return data.base;
}

/// Rows on a curved surface of 8 dimensions, as real vectors roughly are.
Matrix smooth(int64_t rows, int dim, uint64_t seed) {
  const Matrix latent = gaussian_matrix(rows, 8, seed);
  const Matrix bend = gaussian_matrix(dim, 8, 99);
  Matrix out(rows, dim);
  for (int64_t i = 0; i < rows * dim; ++i)
    out.values[i] =
        std::tanh(std::inner_product(bend.row(i % dim), bend.row(i % dim) + 8, latent.row(i / dim), 0.0F) / 3);
  return out;
}

Matrix at_unit_length(Matrix rows) {
  for (int64_t i = 0; i < rows.rows; ++i) {
    const float length = std::sqrt(std::inner_product(rows.row(i), rows.row(i + 1), rows.row(i), 0.0F));
    support::reshape::scale_and_shift(rows.row(i), rows.dim, 1 / length, 0);
  }
  return rows;
}

/// The share of the results that are as good as the true k-th, which counts equal rows alike.
double recall_by_distance(const Found& found, const Found& truth, Measure measure = Measure::l2) {
  double hits = 0;
  for (size_t i = 0; i < found.labels.size(); ++i) {
    const float kth = truth.distances[(i / found.k + 1) * truth.k - 1];
    hits += found.labels[i] >= 0 && (measure == Measure::l2 ? found.distances[i] <= kth : found.distances[i] >= kth)
                ? 1
                : 0;
  }
  return hits / static_cast<double>(found.labels.size());
}

double share_that_find_themselves(const FaissIndex* index, const Matrix& rows) {
  return static_cast<double>(std::ranges::count(search(index, rows, 1).distances, 0.0F)) /
         static_cast<double>(rows.rows);
}

/// How many nodes the links of level 0 lead to from node 0, in the file of an HNSW index.
size_t reachable_in_file(const std::string& bytes) {
  size_t at = bytes.find("IHN") + 37;
  const auto array = [&]<typename T>(T /*item*/) {
    uint64_t count = 0;
    std::memcpy(&count, &bytes[at], sizeof count);
    std::vector<T> values(count);
    std::memcpy(values.data(), &bytes[at + sizeof count], sizeof(T) * count);
    at += sizeof count + sizeof(T) * count;
    return values;
  };
  array(double{});
  const int width = array(int32_t{})[1];
  std::vector<bool> seen(array(int32_t{}).size());
  const std::vector<uint64_t> starts = array(uint64_t{});
  const std::vector<int32_t> links = array(int32_t{});
  std::vector<int32_t> reached{0};
  seen[0] = true;
  for (size_t i = 0; i < reached.size(); ++i) {
    for (const int32_t link : std::span(links).subspan(starts[reached[i]], width)) {
      if (link < 0 || seen[link]) continue;
      seen[link] = true;
      reached.push_back(link);
    }
  }
  return reached.size();
}

class Graphs : public OnTrained {
 protected:
  /// Adds `step` rows a call. Few are linked, and many are built from their k-NN graph.
  Index graph(const std::string& description, const Matrix& rows, int64_t step, const std::string& settings,
              Measure measure = Measure::l2) const {
    Index index = trained(description, rows.slice(0, std::min<int64_t>(rows.rows, 1'000)), measure);
    for (int64_t first = 0; first < rows.rows; first += step) {
      const int64_t count = std::min(step, rows.rows - first);
      add(index, rows.slice(first, count), description.starts_with("IDMap") ? run_of(first, count) : Ids());
    }
    adjust(index, settings);
    return index;
  }

  Found knn_graph(const Matrix& rows, int64_t k, FaissMetricType metric, bool exact) const {
    Found found = blank(rows.rows, k);
    must(nearside_knn_graph(rows.rows, rows.dim, rows.row(0), k, metric, exact ? 0 : NEARSIDE_KNN_APPROXIMATE, device(),
                            resources, found.distances.data(), found.labels.data(), nullptr));
    return found;
  }

  /// Each change waits for a GPU many times, so there they are fewer.
  int64_t small_step(int64_t rows) const { return on_gpu() ? 8 * rows : rows; }

  static constexpr int64_t kAtOnce = 1'000'000;
};
NEARSIDE_ON_BOTH_BACKENDS(Graphs);

TEST_P(Graphs, FindNeighboursWithExactDistancesWhetherBuiltOrLinked) {
  for (const auto& [dim, description] : {std::pair{21, "HNSW12"}, {200, "HNSW8"}, {32, "HNSW64"}}) {
    const Matrix rows = smooth(1'500, dim, 1);
    const Matrix queries = smooth(100, dim, 2);
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      const Found truth = nearest(measure, rows, queries, 10);
      for (const int64_t step : {kAtOnce, int64_t{500}}) {
        SCOPED_TRACE(testing::Message() << description << ", adds of " << step << ", measure "
                                        << static_cast<int>(measure));
        const Index index = graph(description, rows, step, "efSearch=48", measure);
        int placed = 0;
        must(nearside_index_device(index, &placed));
        EXPECT_EQ(placed, device());
        const Found found = search(index, queries, 10);
        EXPECT_GT(recall(found, truth), 0.97);
        for (size_t i = 0; i < found.labels.size(); ++i) {
          ASSERT_TRUE(found.labels[i] != truth.labels[i] || found.distances[i] == truth.distances[i]) << i;
        }
      }
    }
  }
}

TEST_P(Graphs, GiveAQueryTheSameAnswerInAnyBatch) {
  const Index index = graph("HNSW4", gaussian_matrix(3'000, 24, 1), kAtOnce, "efSearch=40");
  Matrix queries = gaussian_matrix(on_gpu() ? 20'000 : 200, 24, 2);
  queries.row(1)[3] = NAN;
  const Found all = search(index, queries, 10);
  for (const int64_t count : {1, 64})
    expect_same(search(index, queries.slice(0, count), 10), part_of(all, 0, count, 10));
  expect_same(search(index, queries.slice(queries.rows - 5, 5), 10), part_of(all, queries.rows - 5, 5, 10));
  EXPECT_THAT(part_of(all, 1, 1, 10).labels, Each(-1));
}

// Over codes, since a scan would take the place of such a walk of so few float32 rows.
TEST_P(Graphs, GiveAQueryTheSameAnswerInAnyBatchWithAWideBeam) {
  const Index index = graph("HNSW32,SQfp16", gaussian_matrix(3'000, 16, 1), kAtOnce, "efSearch=16");
  const Matrix queries = gaussian_matrix(on_gpu() ? 1'500 : 20, 16, 2);
  for (const int64_t k : {100, 333, 1'024}) {
    const Found all = search(index, queries, k);
    expect_same(search(index, queries.slice(0, 3), k), part_of(all, 0, 3, k));
    const std::set<idx_t> distinct(all.labels.begin(), all.labels.begin() + k);
    EXPECT_TRUE(std::ssize(distinct) == k && !distinct.contains(-1));
    EXPECT_TRUE(std::is_sorted(all.distances.begin(), all.distances.begin() + k));
  }
}

TEST_P(Graphs, OfFewRowsAreScannedForALargeK) {
  if (!on_gpu()) GTEST_SKIP() << "the CPU walks for any k";
  const Matrix rows = gaussian_matrix(20'000, 64, 1);
  const Matrix queries = gaussian_matrix(8, 64, 2);
  expect_same(search(graph("HNSW4", rows, kAtOnce, "efSearch=16"), queries, 129),
              nearest(Measure::l2, rows, queries, 129));
}

// Short enough for compute-sanitizer.
TEST_P(Graphs, SmallWalksFindEachRow) {
  const Matrix rows = gaussian_matrix(60, 8, 1);
  const Index index = graph("HNSW4", rows, kAtOnce, "efSearch=40");
  EXPECT_EQ(share_that_find_themselves(index, rows), 1);
}

TEST_P(Graphs, AreNotTrappedByEqualRows) {
  for (const int64_t every : {100, 10}) {
    for (const bool first : {false, true}) {
      Matrix rows = at_unit_length(gaussian_matrix(2'000, 32, 3));
      for (int64_t i = 0; i < rows.rows / every; ++i) std::fill_n(rows.row(first ? i : i * every), rows.dim, 0.0F);
      for (const int64_t step : {kAtOnce, small_step(50)}) {
        SCOPED_TRACE(testing::Message() << "one in " << every << (first ? ", first" : "") << ", adds of " << step);
        const Index index = graph("HNSW16", rows, step, "efSearch=64");
        EXPECT_GT(share_that_find_themselves(index, rows.slice(1'500, 500)), 0.99);
        EXPECT_THAT(search(index, Matrix(1, 32), 20).distances, Each(0.0F));
      }
    }
  }
}

TEST_P(Graphs, FillKAmongEqualRows) {
  const Matrix rows(4, Floats(8'000, 1.5F));
  for (const Measure measure : {Measure::l2, Measure::inner_product}) {
    for (const int64_t step : {kAtOnce, small_step(7)}) {
      const Index index = graph("IDMap2,HNSW16,SQfp16", rows, step, "efSearch=1000", measure);
      for (const idx_t removed : {0, 700}) {
        remove_ids(index, select_range(0, removed));
        const Ids labels = search(index, rows.slice(0, 1), 500).labels;
        EXPECT_EQ(std::set(labels.begin(), labels.end()).size(), 500U);
        EXPECT_GE(std::ranges::min(labels), removed);
      }
    }
  }
}

TEST_P(Graphs, CanReachEveryRow) {
  const Matrix rows = gaussian_matrix(1'200, 128, 4);
  for (const Measure measure : {Measure::l2, Measure::inner_product}) {
    for (const int64_t step : {kAtOnce, int64_t{300}}) {
      const Index index = graph("HNSW4", rows, step, "efSearch=4000", measure);
      EXPECT_EQ(reachable_in_file(bytes_of(index)), 1'200U);
      expect_same(search(index, rows.slice(0, 2), 1'200), nearest(measure, rows, rows.slice(0, 2), 1'200));
      remove_ids(index, select_range(100, 400));
      EXPECT_EQ(reachable_in_file(bytes_of(index)), 900U);
      expect_same(search(index, rows.slice(0, 2), 900), nearest(measure, vectors_of(index), rows.slice(0, 2), 900));
    }
  }
}

TEST_P(Graphs, FindRowsOfAnyLengthAndInTightClusters) {
  for (const char* name : {"mixed_norms", "near_copies", "far_offset", "wide_dimensions", "scale_1e12", "duplicates"}) {
    const Dataset data = support::make_dataset(name, {2'000, 12, 100}, 5);
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      const Found found = search(graph("HNSW16", data.base, kAtOnce, "efSearch=96", measure), data.queries, 10);
      EXPECT_GT(recall_by_distance(found, nearest(measure, data.base, data.queries, 10), measure), 0.9)
          << name << ", measure " << static_cast<int>(measure);
    }
  }
}

TEST_P(Graphs, LeadIntoClustersThatAreLargerThanTheNeighbourLists) {
  const Matrix rows = clustered(8'000, 32, 200, 0.05F, 6);
  EXPECT_GT(share_that_find_themselves(graph("HNSW8", rows, kAtOnce, "efSearch=32"), rows.slice(0, 1'000)), 0.98);
}

TEST_P(Graphs, KeepTheirRecallWhileRowsAreReplacedAFewAtATime) {
  constexpr int64_t kRows = 1'500;
  const Matrix rows = clustered(2 * kRows, 16, 20, 0.05F, 8);
  const Matrix later = rows.slice(kRows, kRows);
  const int64_t step = on_gpu() ? 20 : 3;  // Too few for the graph to be built anew.
  for (const bool upserts : {false, true}) {
    const Index index = graph("IDMap2,HNSW8", rows.slice(0, kRows), kAtOnce, "efSearch=16");
    for (int64_t first = 0; first < kRows; first += step) {
      if (!upserts) remove_ids(index, select_range(first, first + step));
      upsert(index, later.slice(first, step), run_of(first, step));
    }
    EXPECT_GT(share_that_find_themselves(index, later), 0.96);
    EXPECT_EQ(reachable_in_file(bytes_of(index)), size_t{kRows});
  }
}

TEST_P(Graphs, ChangeAlikeWhetherOrNotTheirDeadRowsAreGone) {
  const Matrix rows = smooth(2'400, 8, 9);
  const std::array twins = {graph("IDMap2,HNSW4,SQfp16", rows.slice(0, 2'000), kAtOnce, "efSearch=8"),
                            graph("IDMap2,HNSW4,SQfp16", rows.slice(0, 2'000), kAtOnce, "efSearch=8")};
  for (int64_t round = 0; round < 20; ++round) {
    for (const Index& index : twins) {
      remove_ids(index, select_range(20 * round, 20 * round + 10));
      upsert(index, rows.slice(2'000 + 20 * round, 20), run_of(1'990 + 10 * round, 20));
    }
    must(nearside_index_trim(twins[0]));
  }
  nearside_index_counts counts{};
  counts.size = sizeof counts;
  must(nearside_index_statistics(twins[1], &counts));
  EXPECT_GE(counts.dead_rows, 200U);
  EXPECT_TRUE(bytes_of(twins[0]) == bytes_of(twins[1]));
  expect_same(search(twins[0], rows.slice(0, 100), 5), search(twins[1], rows.slice(0, 100), 5));
}

TEST_P(Graphs, FillKUnderWideNarrowAndDistantFilters) {
  Matrix rows = smooth(on_gpu() ? 400'000 : 6'000, 8, 10);
  const int64_t half = rows.rows / 2;
  for (int64_t i = half; i < rows.rows; ++i) rows.row(i)[0] += 50;
  const Matrix queries = smooth(20, 8, 11);
  const Bitmap wide(rows.rows, 0.6, 1);
  const Bitmap narrow(rows.rows, 0.01, 2);
  const std::array selectors = {wide.selector(), narrow.selector(), select_range(half, rows.rows), select_ids({})};
  for (const std::string description : {"HNSW8", "IDMap2,HNSW8,SQfp16"}) {
    const Index index = graph(description, rows, kAtOnce, "efSearch=32");
    const Index exact = filled(description == "HNSW8" ? "Flat" : "IDMap2,SQfp16", rows);
    for (FaissIndex* each : {+index, +exact}) remove_ids(each, select_range(10, 30));
    std::vector<Filter> prepared;
    std::vector<const nearside_filter*> filters(queries.rows);
    for (int64_t i = 0; i < queries.rows; ++i) filters[i] = prepared.emplace_back(prepare(index, selectors[i % 4]));
    Options options;
    options.filters = filters.data();
    options.filter_count = filters.size();
    const Found mixed = search(index, queries, 10, options);
    for (int64_t i = 0; i < 4; ++i) {
      const Found found = search_among(index, queries, 10, selectors[i]);
      const Found truth = search_among(exact, queries, 10, selectors[i]);
      EXPECT_GT(recall(found, truth), 0.95);
      if (i > 0) expect_same(found, truth);
      expect_same(part_of(mixed, i + 4, 1, 10), part_of(found, i + 4, 1, 10));
    }
    const Hits hits = range_search(index, queries, search(exact, queries, 50).distances[49]);
    EXPECT_GE(hits.labels[0].size(), 45U);
  }
}

TEST_P(Graphs, OverCodesFindWhatAScanOfThoseCodesFinds) {
  const Matrix rows = smooth(1'300, 18, 12);
  const Matrix queries = smooth(50, 18, 13);
  for (const std::string code : {"SQ8", "SQ6", "SQbf16", "PQ6x5"}) {
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      SCOPED_TRACE(code);
      const Index index = graph("HNSW12," + code, rows, 1'100, "efSearch=64", measure);
      const Index scan = trained(code, rows.slice(0, 1'000), measure);
      add(scan, rows);
      for (FaissIndex* each : {+index, +scan}) {
        upsert(each, queries.slice(0, 20), run_of(1'290, 20));
        remove_ids(each, select_range(5, 50));
      }
      EXPECT_EQ(vectors_of(index).values, vectors_of(scan).values);
      const Found found = search(index, queries, 10);
      EXPECT_GT(recall_by_distance(found, search(scan, queries, 10), measure), 0.97);
      expect_same(search(from_bytes(bytes_of(index)), queries, 10), found);
      EXPECT_TRUE(bytes_of(copy_to(index, NEARSIDE_DEVICE_CPU, resources)) == bytes_of(index));
    }
  }
  expect_invalid(faiss_Index_add(untrained("HNSW8_SQ8", 18), 1, rows.row(0)), "not trained");
  expect_invalid(faiss_Index_add(untrained("HNSW8,SQfp16", 1), 2, Floats{1, 70'000}.data()), "row 1");
}

TEST_P(Graphs, OverRabitqCodesGiveTheEstimatesOfAScan) {
  Matrix rows = smooth(1'350, 70, 22);
  for (float& value : rows.values) value += 0.5F;
  const Matrix queries = rows.slice(1'300, 50);
  rows = rows.slice(0, 1'300);
  const Selector narrow = select_range(100, 130);
  for (const std::string code : {"RaBitQ", "RaBitQ4", "RaBitQ9"}) {
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      SCOPED_TRACE(testing::Message() << code << ", measure " << static_cast<int>(measure));
      const Index index = graph("RR,HNSW12," + code, rows, 1'100, "efSearch=64", measure);
      const Index scan = trained("RR," + code, rows.slice(0, 1'000), measure);
      add(scan, rows);
      for (FaissIndex* each : {+index, +scan}) remove_ids(each, select_range(5, 50));
      EXPECT_EQ(vectors_of(index).values, vectors_of(scan).values);
      const Found found = search(index, queries, 10);
      const Found truth = search(scan, queries, 10);
      EXPECT_GT(recall(found, truth), 0.93);
      // A scan rounds the query, and raises a few estimates to their bounds.
      int close = 0;
      for (size_t i = 0; i < found.labels.size(); ++i)
        close += std::abs(found.distances[i] - truth.distances[i]) < 0.01F ? 1 : 0;
      EXPECT_GT(close, 350);
      expect_same(search_among(index, queries, 10, narrow), search_among(scan, queries, 10, narrow));
      expect_same(search(from_bytes(bytes_of(index)), queries, 10), found);
      EXPECT_TRUE(bytes_of(copy_to(index, NEARSIDE_DEVICE_CPU, resources)) == bytes_of(index));
      must(faiss_Index_reset(index));
      add(index, rows.slice(0, 20));
      EXPECT_EQ(search(index, rows.slice(7, 1), 1).labels[0], 7);
    }
  }
}

TEST_P(Graphs, LinkAnAddOfNewClustersWithinItself) {
  const int64_t count = on_gpu() ? 200'000 : 6'000;
  const Index index = graph("HNSW8", smooth(count, 16, 23), kAtOnce, "efSearch=32");
  Matrix later = clustered(3'000, 16, 10, 0.05F, 24);
  for (float& value : later.values) value += 20;  // So far out that a GPU's int8 copy of them is only noise.
  add(index, later);
  EXPECT_GT(share_that_find_themselves(index, later), 0.98);
  EXPECT_EQ(reachable_in_file(bytes_of(index)), static_cast<size_t>(count + later.rows));
}

TEST_P(Graphs, MergeToTheRecallOfABuild) {
  const Matrix rows = gaussian_matrix(6'000, 16, 25);
  const Matrix queries = gaussian_matrix(500, 16, 26);
  const Found truth = nearest(Measure::l2, rows, queries, 10);
  for (const char* description : {"HNSW6", "HNSW6,SQfp16"}) {
    const double built = recall(search(graph(description, rows, kAtOnce, "efSearch=24"), queries, 10), truth);
    const Index index = graph(description, rows.slice(0, 3'000), kAtOnce, "efSearch=24");
    must(nearside_index_merge(index, graph(description, rows.slice(3'000, 3'000), kAtOnce, "efSearch=24")));
    EXPECT_GT(recall(search(index, queries, 10), truth), built - 0.01) << description;
  }
}

TEST_P(Graphs, OfBitsTakeIds) {
  const Matrix values = smooth(1'500, 64, 14);
  std::vector<uint8_t> codes(values.values.size() / 8);
  for (size_t i = 0; i < values.values.size(); ++i) codes[i / 8] |= values.values[i] > 0 ? 1 << i % 8 : 0;
  std::array<std::vector<int32_t>, 2> distances;
  for (int i = 0; const char* description : {"IDMap2,BFlat", "IDMap2,BHNSW16"}) {
    Owned<FaissIndexBinary, faiss_IndexBinary_free> made;
    Owned<FaissIndexBinary, faiss_IndexBinary_free> index;
    must(faiss_index_binary_factory(made.out(), 64, description));
    EXPECT_EQ(faiss_IndexBinaryFlat_cast(made), nullptr);
    must(nearside_binary_index_copy(index.out(), made, device(), resources));
    must(faiss_IndexBinary_add_with_ids(index, 1'500, codes.data(), run_of(5'000, 1'500).data()));
    Ids labels(500);
    distances[i].resize(500);
    must(faiss_IndexBinary_search(index, 100, codes.data(), 5, distances[i++].data(), labels.data()));
    std::vector<uint8_t> first(8);
    must(faiss_IndexBinary_reconstruct(index, labels[0], first.data()));
    EXPECT_TRUE(std::ranges::equal(first, std::span(codes).first(8)));
  }
  EXPECT_GT(std::inner_product(distances[0].begin(), distances[0].end(), distances[1].begin(), 0, std::plus(),
                               std::equal_to()),
            485);
}

TEST_P(Graphs, LoadFromCagraRecords) {
  const Matrix rows = smooth(1'200, 8, 15);
  const std::string plain = bytes_of(graph("HNSW8", rows, kAtOnce, "efSearch=32"));
  for (const std::string tag : {"IHNc", "IHc2"}) {
    for (const char base_only : {'\0', '\1'}) {
      std::string bytes = plain;
      bytes.replace(0, 4, tag).insert(37, tag == "IHc2" ? 10 : 6, '\0');
      bytes[38] = base_only;
      const Index index = from_bytes(bytes);
      EXPECT_GT(share_that_find_themselves(index, rows), 0.99);
      EXPECT_EQ(bytes_of(index).substr(0, 4), "IHNf");
    }
  }
}

TEST_P(Graphs, MergeWithTheirIdsAndLinks) {
  const Matrix rows = smooth(3'000, 16, 16);
  const Matrix queries = smooth(100, 16, 17);
  const Found truth = nearest(Measure::l2, rows.slice(10, 2'990), queries, 10);
  for (const int64_t own : {0, 1'000, 2'000, 2'950}) {
    const Index index = graph("IDMap2,HNSW8", rows.slice(0, own), kAtOnce, "efSearch=32");
    const Index other = untrained("IDMap2,HNSW8", 16);
    add(other, rows.slice(own, 3'000 - own), run_of(own, 3'000 - own));
    remove_ids(own > 0 ? index : other, select_range(0, 10));
    const std::string before = bytes_of(other);
    must(nearside_index_merge(index, other));
    EXPECT_TRUE(bytes_of(other) == before);
    EXPECT_GT(recall(search(index, queries, 10), labelled(truth, run_of(10, 2'990))), 0.97) << own;
    EXPECT_EQ(reachable_in_file(bytes_of(index)), 2'990U);
    EXPECT_EQ(remove_ids(index, select_range(500, 2'990)), 2'490U);
    EXPECT_EQ(reachable_in_file(bytes_of(index)), 500U);
  }
  const Index index = untrained("HNSW8", 16);
  expect_invalid(nearside_index_merge(index, untrained("HNSW9", 16)), "differ");
  expect_invalid(nearside_index_merge(index, index), "the same");
  expect_invalid(nearside_index_merge(index, flat(rows)), "differ in description");
}

TEST_P(Graphs, AreTunedByEfSearch) {
  const Matrix queries = gaussian_matrix(50, 24, 19);
  const Matrix rows = gaussian_matrix(2'000, 24, 18);
  const Index index = graph("IDMap,HNSW4", rows, kAtOnce, "efSearch=1");
  nearside_tuning tuning{};
  tuning.size = sizeof tuning;
  must(nearside_index_tune(index, 50, queries.row(0), 10, 0.95, nullptr, &tuning, nullptr));
  EXPECT_EQ(tuning.nprobe, 0U);
  EXPECT_THAT(tuning.ef_search, testing::AllOf(testing::Gt(24U), testing::Lt(1'000U)));
  EXPECT_GE(tuning.recall, 0.95);
  EXPECT_EQ(recall(search(index, queries, 10), nearest(Measure::l2, rows, queries, 10)), tuning.recall);

  tuning.size = offsetof(nearside_tuning, ef_search);  // As a program that was built before that field passes it.
  tuning.ef_search = 7;
  must(nearside_index_tune(index, 50, queries.row(0), 10, 0.95, nullptr, &tuning, nullptr));
  EXPECT_EQ(tuning.ef_search, 7U);
}

TEST_P(Graphs, AreBuiltInPartsUnderATightBudget) {
  const Matrix rows = smooth(6'000, 8, 20);
  const Index index = untrained("HNSW16", 8);
  must(nearside_index_reserve(index, rows.rows));
  // A build of all rows would take 1.4 MB for its links and offers.
  const size_t budget = memory().total.live_bytes + kMiB + (on_gpu() ? kMiB / 4 : 0);
  set_budget(budget);
  add(index, rows);
  EXPECT_LE(memory().total.peak_bytes, budget);
  EXPECT_GT(share_that_find_themselves(index, rows.slice(2'500, 1'000)), 0.99);
}

TEST_P(Graphs, TheKnnGraphLeavesOutEachRowItself) {
  const Found found = knn_graph(points({0, 1, 1, 1, 5}), 2, METRIC_L2, /*exact=*/true);
  EXPECT_THAT(found.labels, ElementsAre(1, 2, 2, 3, 1, 3, 1, 2, 1, 2));
  EXPECT_THAT(found.distances, ElementsAre(1, 1, 0, 0, 0, 0, 0, 0, 16, 16));
  EXPECT_THAT(knn_graph(points({1, 2, 3}), 1, METRIC_INNER_PRODUCT, /*exact=*/true).labels, ElementsAre(2, 2, 1));
  EXPECT_THAT(knn_graph(points({1, 2}), 3, METRIC_L2, /*exact=*/false).labels, ElementsAre(1, -1, -1, 0, -1, -1));
  idx_t label = 0;
  expect_invalid(
      nearside_knn_graph(1, 1, Floats{NAN}.data(), 1, METRIC_L2, 1, device(), resources, nullptr, &label, nullptr),
      "NaN");
  expect_invalid(
      nearside_knn_graph(1, 1, Floats{1}.data(), 0, METRIC_L2, 1, device(), resources, nullptr, &label, nullptr),
      "k is 0");
}

TEST_P(Graphs, TheApproximateKnnGraphHasNearlyAllNeighbours) {
  const Matrix rows = smooth(on_gpu() ? 600'000 : 70'000, 8, 21);
  const Found truth = nearest(Measure::l2, rows, rows.slice(0, 100), 4);
  const Found found = part_of(knn_graph(rows, 3, METRIC_L2, /*exact=*/false), 0, 100, 3);
  EXPECT_GT(recall(truth, found), 0.98);
  EXPECT_GT(recall_by_distance(found, truth), 0.98);
  EXPECT_THAT(found.distances, Each(testing::Gt(0.0F)));
}

}  // namespace
}  // namespace nearside::abi
