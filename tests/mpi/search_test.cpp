// Adds, removals and exact searches, against one index of the same rows.
#include "tests/mpi/job.hpp"

namespace nearside::job {
namespace {

TEST_P(Sharded, EqualsOneIndexBitForBit) {
  for (const FaissMetricType metric : {METRIC_L2, METRIC_INNER_PRODUCT}) {
    for (const auto make : {gaussian, tying}) {
      Twins twins(device_, metric);
      for (const int rows : {700, 1, 1'300}) twins.add(make(rows, rows));
      for (const int k : {1, 10, 300}) EXPECT_TRUE(twins.agree(k)) << "metric " << metric << ", k " << k;
    }
  }
}

TEST_P(Sharded, BreaksTiesByIdAcrossShards) {
  const Index index = make_index("IDMap,Flat", device_);
  const Matrix origin(1, kDim);
  const idx_t id = (idx_t{1} << 40) - rank();
  EXPECT_TRUE(succeeds(add(index, origin, &id)));
  const Found found = search(index, origin, ranks() + 1);
  for (int i = 0; i < ranks(); ++i) EXPECT_EQ(found.labels[i], (idx_t{1} << 40) - ranks() + 1 + i);
  EXPECT_EQ(found.labels.back(), -1);
  EXPECT_EQ(found.distances.back(), FLT_MAX);
}

TEST_P(Sharded, PadsWhenShardsAreEmptyOrSmallerThanK) {
  for (const FaissMetricType metric : {METRIC_L2, METRIC_INNER_PRODUCT}) {
    Twins twins(device_, metric);
    EXPECT_TRUE(twins.agree());
    const Matrix few = tying(6, 1);
    twins.add(few, is_last() ? few : Matrix(0, kDim));
    EXPECT_TRUE(twins.agree(4));
    twins.add(tying(40, 2));
    for (const int k : {35, 46, 47, 2'500}) EXPECT_TRUE(twins.agree(k)) << k;
  }
}

TEST_P(Sharded, RemovesFromAllShardsAndNeverReusesANumber) {
  Twins twins(device_);
  twins.add(tying(800, 1));
  // The first range is the whole shard of rank 0, if there are four. The last holds the largest id.
  for (const auto& [first, end] : {std::pair{0, 50}, {120, 600}, {790, 800}}) {
    const Range range(first, end);
    size_t removed = 0;
    EXPECT_TRUE(succeeds(nearside_mpi_index_remove(twins.sharded.get(), range.get(), &removed)));
    EXPECT_EQ(removed, static_cast<size_t>(end - first));
    must(faiss_Index_remove_ids(twins.single.get(), range.get(), nullptr));
    EXPECT_TRUE(twins.agree(100));
  }
  twins.add(tying(100, 2));
  EXPECT_TRUE(twins.agree(400));
}

TEST_P(Sharded, AppliesASelector) {
  Twins twins(device_);
  twins.add(tying(800, 1));
  std::vector<uint8_t> bits(100);
  FaissIDSelectorBitmap* bitmap = nullptr;
  FaissSearchParameters* params = nullptr;
  must(faiss_IDSelectorBitmap_new(&bitmap, bits.size(), bits.data()));
  must(faiss_SearchParameters_new(&params, reinterpret_cast<FaissIDSelector*>(bitmap)));
  nearside_call_options options = no_options();
  options.params = params;
  for (const int step : {1'000, 30, 1}) {
    for (size_t i = step - 1; i < bits.size(); i += step) bits[i] = 0x25;
    EXPECT_TRUE(twins.agree(20, &options)) << step;
  }
  faiss_SearchParameters_free(params);
  faiss_IDSelectorBitmap_free(bitmap);
}

/// Per-query filters: runs of queries alternate between two id ranges and no filter.
template <typename Searched>
Found search_by_turns(const Searched& index, const FaissIndex* filtered, const Matrix& queries, int64_t k) {
  std::array<nearside_filter*, 3> kinds{};
  must(nearside_filter_new(&kinds[0], filtered, Range(0, 7).get()));
  must(nearside_filter_new(&kinds[1], filtered, Range(20, 150).get()));
  std::vector<const nearside_filter*> filters(queries.rows);
  for (size_t i = 0; i < filters.size(); ++i) filters[i] = kinds[i / 500 % 3];
  nearside_call_options options = no_options();
  options.filters = filters.data();
  options.filter_count = filters.size();
  Found found = search(index, queries, k, &options);
  for (nearside_filter* filter : kinds) nearside_filter_free(filter);
  return found;
}

TEST_P(Sharded, KeepsEachQueryWithItsFilterAcrossBatches) {
  Twins twins(device_);
  twins.add(tying(200, 1));
  const Matrix queries = tying(8'200, 2);
  EXPECT_TRUE(same_bits(search_by_turns(twins.sharded, nearside_mpi_index_shard(twins.sharded.get()), queries, 3),
                        search_by_turns(twins.single, twins.single.get(), queries, 3)));
}

TEST_P(Sharded, AnswersAnyNumberOfQueriesForAnyRoot) {
  Twins twins(device_);
  twins.add(gaussian(100, 1));
  int root = 0;
  for (const int count : {0, 1, 3, 8'193, 33'001, 2}) {
    const Matrix queries = gaussian(count, count);
    root = (root + 1) % ranks();
    EXPECT_TRUE(same_bits(search(twins.sharded, queries, 2, nullptr, root), search(twins.single, queries, 2))) << count;
  }
}

TEST_P(Sharded, TakesStridedBytesAndGivesLabelsAlone) {
  Twins twins(device_);
  twins.add(tying(100, 1));
  const Matrix queries = tying(8'195, 2);
  nearside_call_options options = no_options();
  options.element = NEARSIDE_ELEMENT_I8;
  options.row_stride = kDim + 3;
  std::vector<int8_t> bytes(queries.rows * options.row_stride, 77);
  for (int64_t i = 0; i < queries.rows; ++i) std::copy_n(queries.row(i), kDim, &bytes[i * options.row_stride]);
  std::vector<idx_t> labels(queries.rows * 2, -7);
  EXPECT_TRUE(succeeds(nearside_mpi_index_search(twins.sharded.get(), 0, queries.rows, bytes.data(), 2, nullptr,
                                                 labels.data(), &options)));
  EXPECT_TRUE(labels ==
              (rank() == 0 ? search(twins.single, queries, 2).labels : std::vector<idx_t>(labels.size(), -7)));
}

TEST_P(Sharded, PadsTheRowOfAQueryWithNan) {
  Twins twins(device_);
  twins.add(gaussian(50, 1));
  Matrix queries = gaussian(5, 2);
  queries.row(3)[1] = NAN;
  const Found found = search(twins.sharded, queries, 1);
  EXPECT_EQ(found.labels[3], -1);
  EXPECT_TRUE(same_bits(found, search(twins.single, queries, 1)));
}

TEST(Metrics, ThosePastL2MergeToo) {
  Twins twins(NEARSIDE_DEVICE_CPU, METRIC_L1);
  twins.add(tying(300, 1));
  EXPECT_TRUE(twins.agree(40));
}

TEST(Communicator, MayBeAPartOfTheJobAndBeFreed) {
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank() % 2, 0, &half);
  nearside_mpi_index* made = nullptr;
  EXPECT_TRUE(succeeds(nearside_mpi_index_new(&made, half, kDim, "Flat", METRIC_L2, NEARSIDE_DEVICE_CPU, nullptr)));
  const Index index(made, nearside_mpi_index_free);
  MPI_Comm_free(&half);
  EXPECT_TRUE(succeeds(add(index, gaussian(5, 1))));
  EXPECT_EQ(nearside_mpi_index_ntotal(made), 5 * ((ranks() + 1 - rank() % 2) / 2));
}

}  // namespace
}  // namespace nearside::job
