// The search that assigns many queries in device memory to their nearest rows, against the CPU's.
#include <gmock/gmock.h>

#include "core/backend/backend_memory.hpp"
#include "gpu/flat/nearest_search.hpp"
#include "tests/gpu/flat/one_batch.hpp"
#include "tests/gpu/with_gpu.hpp"
#include "tests/support/datasets.hpp"

namespace nearside::gpu {
namespace {

class NearestSearch : public WithGpu {
 protected:
  /// The queries lie `skipped` floats into their device memory.
  void check(const support::Dataset& data, Metric metric, size_t skipped = 0) const {
    SCOPED_TRACE(testing::Message() << data.base.rows << " x " << data.base.dim << ", " << data.queries.rows
                                    << " queries, metric " << static_cast<int>(metric));
    const Rows rows = Rows::dense(data.base.values.data(), data.base.rows, data.base.dim);
    const int64_t count = data.queries.rows;
    const std::shared_ptr<Backend> backend = backend_of(*gpu);
    std::vector<int64_t> labels(count);
    std::vector<float> distances(count);
    Search search{Rows::dense(data.queries.values.data(), count, rows.dim), 1, distances.data(), labels.data()};
    TileStore::of(cpu::make_backend(std::make_shared<Accounts>()), rows, metric).search(search);

    const auto queries = backend->make_buffer(sizeof(float) * (skipped + count * rows.dim), Purpose::scratch);
    queries->write(sizeof(float) * skipped, std::as_bytes(std::span(data.queries.values)));
    std::vector<int64_t> found(count);
    std::vector<float> costs(count);
    search = {Rows::dense(queries->as<float>() + skipped, count, rows.dim), 1, costs.data(), found.data()};
    const TileStore store = TileStore::of(backend, rows, metric);
    ASSERT_TRUE(is_assignment(*gpu, store.pin(/*outlives_call=*/false).view, search));
    store.search(search);
    for (int64_t i = 0; i < count; ++i) {
      ASSERT_EQ(found[i], labels[i]) << "query " << i;
      ASSERT_EQ(bits_of(costs[i]), bits_of(distances[i])) << "query " << i;
    }
  }

  void check_both(const support::Dataset& data) const {
    for (const Metric metric : {Metric::l2, Metric::inner_product}) check(data, metric);
  }

  uint64_t counted(Counter counter) const {
    gpu->resources->collect_counters();
    return gpu->resources->accounts()->read(counter);
  }
};

TEST_F(NearestSearch, EqualsTheCpuOnEveryKindOfData) {
  uint64_t seed = 0;
  for (const support::Generator& generator : support::kGenerators) {
    SCOPED_TRACE(generator.name);
    const int dim = std::array{20, 64, 96, 128, 160, 300}.at(++seed % 6);
    check_both(support::make_dataset(generator, {1'100, dim, 8'201}, seed));
  }
}

// One tile, several batches with a short last one, many slices, rows that need padding, and streamed queries.
TEST_F(NearestSearch, EqualsTheCpuInEveryShape) {
  for (const support::Shape& shape :
       {support::Shape{40, 128, 9'000}, {700, 32, 140'001}, {20'000, 48, 8'192}, {900, 33, 9'000}, {300, 1'540, 8'300}})
    check_both(support::make_dataset("clusters", shape, 1));
  check(support::make_dataset("gaussian", {900, 64, 9'000}, 2), Metric::l2, /*skipped=*/1);
}

// Short enough for compute-sanitizer.
TEST_F(NearestSearch, ASmallStoreEqualsTheCpu) {
  check(support::make_dataset("clusters", {300, 32, 8'200}, 6), Metric::l2);
}

TEST_F(NearestSearch, AnswersQueriesOfZerosHugeValuesAndNaNAmongOthers) {
  for (const int dim : {64, 400}) {
    support::Dataset data = support::make_dataset("gaussian", {1'000, dim, 8'200}, 3);
    std::fill_n(data.queries.row(5), dim, 0.0F);
    data.queries.row(6)[1] = 1e30F;
    data.queries.row(7)[2] = std::numeric_limits<float>::infinity();
    data.queries.row(8'199)[dim - 1] = std::numeric_limits<float>::quiet_NaN();
    check_both(data);
  }
}

TEST_F(NearestSearch, ScoresFewRowsOfOrdinaryData) {
  constexpr support::Shape kShape{4'000, 128, 10'000};
  check(support::make_dataset("gaussian", kShape, 4), Metric::l2);
  EXPECT_THAT(counted(Counter::survivors) / kShape.queries, testing::AllOf(testing::Ge(1), testing::Lt(10)));
  EXPECT_LT(counted(Counter::slow_path_queries), kShape.queries / 100);
}

TEST_F(NearestSearch, LeavesCrowdsOfCandidatesToTheScan) {
  constexpr support::Shape kShape{4'000, 32, 8'200};
  check(support::make_dataset("near_copies", kShape, 5), Metric::l2);
  EXPECT_GT(counted(Counter::slow_path_queries), kShape.queries / 2);
}

}  // namespace
}  // namespace nearside::gpu
