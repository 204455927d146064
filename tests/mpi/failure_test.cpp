// A failure on one rank is returned on all ranks, and leaves the index unchanged.
#include "tests/mpi/faults.hpp"
#include "tests/mpi/job.hpp"

namespace nearside::job {
namespace {

template <typename T>
T on_last(T there, T elsewhere) {
  return is_last() ? there : elsewhere;
}

/// Searches for `count` zero vectors, with the last rank as the root.
nearside_status try_search(const Index& index, int64_t count, int64_t k,
                           const nearside_call_options* options = nullptr) {
  const Matrix queries(count, kDim);
  std::vector<idx_t> labels(count * k);
  return nearside_mpi_index_search(index.get(), ranks() - 1, count, queries.row(0), k, nullptr, labels.data(), options);
}

nearside_status try_new(int dim, const char* description, int device = NEARSIDE_DEVICE_CPU) {
  nearside_mpi_index* index = nullptr;
  const nearside_status status =
      nearside_mpi_index_new(&index, MPI_COMM_WORLD, dim, description, METRIC_L2, device, nullptr);
  nearside_mpi_index_free(index);
  return status;
}

TEST_P(Sharded, AnAddThatFailsOnOneRankIsUndoneOnAll) {
  for (const char* description : {"Flat", "IVF4,Flat", "SQ8,RFlat", "HNSW8"}) {
    SCOPED_TRACE(description);
    const Index index = make_index(description, description[0] == 'H' ? NEARSIDE_DEVICE_CPU : device_);
    const Matrix own = gaussian(20, rank());
    std::vector<idx_t> ids(own.rows);
    for (size_t i = 0; i < ids.size(); ++i) ids[i] = own.rows * rank() + static_cast<idx_t>(i);
    EXPECT_TRUE(succeeds(train(index, own)));
    EXPECT_TRUE(succeeds(add(index, own, ids.data())));
    const Matrix queries = gaussian(9, 7);
    const Found before = search(index, queries, 100);

    Matrix more = gaussian(own.rows, 10 + rank());
    if (is_last()) more.row(13)[0] = NAN;
    // The failing add repeats the ids of the first add, whose vectors must survive the rollback.
    EXPECT_TRUE(refuses(add(index, more, ids.data()), "rank " + std::to_string(ranks() - 1)));
    EXPECT_EQ(faiss_Index_ntotal(nearside_mpi_index_shard(index.get())), own.rows);
    EXPECT_EQ(nearside_mpi_index_ntotal(index.get()), own.rows * ranks());
    EXPECT_TRUE(same_bits(search(index, queries, 100), before));
  }
}

TEST_P(Sharded, OneRankOverItsBudgetFailsAll) {
  FaissStandardGpuResources* resources = nullptr;
  must(faiss_StandardGpuResources_new(&resources));
  Twins twins(device_, METRIC_L2, "Flat", resources);
  twins.add(tying(100, 1));
  const int memory = device_ == NEARSIDE_DEVICE_CPU ? NEARSIDE_MEMORY_HOST : NEARSIDE_MEMORY_DEVICE;
  must(nearside_resources_trim(resources));
  nearside_statistics used{};
  used.size = sizeof used;
  must(nearside_resources_statistics(resources, &used));
  const size_t held = (memory == NEARSIDE_MEMORY_HOST ? used.host : used.device).total.live_bytes;
  if (is_last()) must(nearside_resources_set_budget(resources, memory, held));
  EXPECT_TRUE(fails(add(twins.sharded, gaussian(5'000, 2)), NEARSIDE_OVER_BUDGET, "budget"));
  EXPECT_TRUE(fails(try_search(twins.sharded, 20'000, 5), NEARSIDE_OVER_BUDGET, "budget"));
  must(nearside_resources_set_budget(resources, memory, NEARSIDE_UNLIMITED));
  twins.add(tying(100, 3));
  EXPECT_TRUE(twins.agree(200));
  faiss_StandardGpuResources_free(resources);
}

TEST_P(Sharded, ASearchThatFailsInItsLastBatchFailsAll) {
  Twins twins(device_);
  twins.add(tying(50, 1));
  nearside_filter* foreign = nullptr;
  must(nearside_filter_new(&foreign, twins.single.get(), Range(0, 5).get()));
  std::vector<const nearside_filter*> filters(25'000);
  if (rank() == 0) filters.back() = foreign;
  nearside_call_options options = no_options();
  options.filters = filters.data();
  options.filter_count = filters.size();
  EXPECT_TRUE(refuses(try_search(twins.sharded, std::ssize(filters), 1, &options), "filter"));
  nearside_filter_free(foreign);
  EXPECT_TRUE(twins.agree());
}

TEST_P(Sharded, RefusesDeviceMemoryThatMpiWouldRead) {
  if (std::string_view(GetParam()) != "Gpu") GTEST_SKIP() << "needs a GPU on every rank";
  FaissStandardGpuResources* resources = nullptr;
  nearside_buffer* buffer = nullptr;
  nearside_buffer_facts facts{};
  facts.size = sizeof facts;
  must(faiss_StandardGpuResources_new(&resources));
  must(nearside_buffer_new(&buffer, resources, 256, nullptr));
  must(nearside_buffer_describe(buffer, &facts));
  const Index index = make_index("Flat", device_);
  idx_t label = 0;
  EXPECT_TRUE(refuses(nearside_mpi_index_search(index.get(), 0, 1, facts.data, 1, nullptr, &label, nullptr),
                      "x is device memory"));
  nearside_buffer_free(buffer);
  faiss_StandardGpuResources_free(resources);
}

TEST(Failure, ABadArgumentOnOneRankFailsAll) {
  EXPECT_TRUE(refuses(try_new(kDim, on_last<const char*>(nullptr, "Flat")), "description is NULL"));
  EXPECT_TRUE(fails(try_new(kDim, "Flatter"), NEARSIDE_UNSUPPORTED, "\"Flatter\""));
  EXPECT_TRUE(fails(try_new(kDim, "Flat", on_last(1'000, -1)), NEARSIDE_NO_DEVICE, "rank "));

  Twins twins(NEARSIDE_DEVICE_CPU);
  twins.add(tying(50, 1));
  nearside_mpi_index* index = twins.sharded.get();
  const Matrix row(1, kDim);
  const float* x = row.row(0);
  idx_t id = on_last(-1, 60);
  EXPECT_TRUE(refuses(add(twins.sharded, row, &id), "ids[0] is -1"));
  EXPECT_TRUE(refuses(nearside_mpi_index_add(index, on_last(-1, 1), x, nullptr, nullptr), "n is -1"));
  EXPECT_TRUE(
      refuses(nearside_mpi_index_add(index, on_last(4'000'000'000, 0L), nullptr, nullptr, nullptr), "x is NULL"));
  const Range all(0, 50);
  EXPECT_TRUE(refuses(nearside_mpi_index_remove(index, is_last() ? nullptr : all.get(), nullptr), "selector is NULL"));
  EXPECT_TRUE(refuses(nearside_mpi_index_search(index, on_last(9, 0), 1, x, 1, nullptr, &id, nullptr), "root is 9"));
  EXPECT_TRUE(refuses(nearside_mpi_index_search(index, 0, 1, x, 1, nullptr, nullptr, nullptr), "labels is NULL"));
  EXPECT_TRUE(refuses(nearside_mpi_index_search(index, 0, 1, x, 1L << 40, nullptr, &id, nullptr), "k is"));
  EXPECT_TRUE(refuses(try_search(twins.sharded, 1, on_last(0, 1)), "k is 0"));
  EXPECT_TRUE(refuses(nearside_mpi_index_save(index, nullptr, nullptr), "folder is NULL"));
  nearside_call_options options = no_options();
  options.timeout_ns = on_last(1, 0);
  EXPECT_TRUE(fails(try_search(twins.sharded, 1, 1, &options), NEARSIDE_DEADLINE_PASSED, "deadline"));
  options.size = on_last<size_t>(0, sizeof options);
  EXPECT_TRUE(refuses(try_search(twins.sharded, 1, 1, &options), "options.size is 0"));
  EXPECT_TRUE(twins.agree(60));

  id = INT64_MAX;
  EXPECT_TRUE(succeeds(add(twins.sharded, row, &id)));
  EXPECT_TRUE(refuses(add(twins.sharded, row), "no room to number"));
}

TEST(Failure, NoIndexAndNoCommunicatorAreRefused) {
  nearside_mpi_index* index = nullptr;
  EXPECT_TRUE(refuses(nearside_mpi_index_new(&index, MPI_COMM_NULL, kDim, "Flat", METRIC_L2, -1, nullptr), "comm is"));
  EXPECT_TRUE(
      refuses(nearside_mpi_index_new(nullptr, MPI_COMM_WORLD, kDim, "Flat", METRIC_L2, -1, nullptr), "p_index"));
  EXPECT_TRUE(refuses(nearside_mpi_index_add(nullptr, 0, nullptr, nullptr, nullptr), "index is NULL"));
  EXPECT_EQ(nearside_mpi_index_ntotal(nullptr), 0);
  EXPECT_EQ(nearside_mpi_index_shard(nullptr), nullptr);
}

TEST(Failure, RanksThatDisagreeAreAllTold) {
  if (ranks() == 1) GTEST_SKIP() << "one rank";
  EXPECT_TRUE(refuses(try_new(on_last(4, 8), "Flat"), "d is 4 on one rank and 8 on another"));
  EXPECT_TRUE(refuses(try_new(kDim, on_last<const char*>("SQ8", "Flat")), "description must be the same"));

  Twins twins(NEARSIDE_DEVICE_CPU);
  twins.add(tying(50, 1));
  const Matrix row(1, kDim);
  const idx_t id = 60;
  EXPECT_TRUE(refuses(try_search(twins.sharded, on_last(2, 3), 1), "n is 2 on one rank and 3"));
  EXPECT_TRUE(refuses(try_search(twins.sharded, 1, on_last(2, 3)), "k is 2 on one rank and 3"));
  EXPECT_TRUE(refuses(add(twins.sharded, row, is_last() ? nullptr : &id), "other ranks give ids"));
  EXPECT_TRUE(refuses(is_last() ? try_search(twins.sharded, 1, 1) : add(twins.sharded, row), "add, and others search"));
  FaissSearchParametersIVF* params = nullptr;
  must(faiss_SearchParametersIVF_new_with(&params, nullptr, on_last(2, 3), 0));
  nearside_call_options options = no_options();
  options.params = params;
  EXPECT_TRUE(refuses(try_search(twins.sharded, 1, 1, is_last() ? &options : nullptr), "options.params"));
  EXPECT_TRUE(refuses(try_search(twins.sharded, 1, 1, &options), "nprobe is 2 on one rank and 3"));
  faiss_SearchParametersIVF_free(params);
  EXPECT_TRUE(twins.agree(60));
}

TEST(Failure, AnErrorOfMpiEndsTheIndex) {
  const Index index = make_index("Flat", NEARSIDE_DEVICE_CPU);
  broadcasts_fail = true;
  EXPECT_TRUE(fails(try_search(index, 1, 1), NEARSIDE_IO_ERROR, "MPI failed"));
  broadcasts_fail = false;
  EXPECT_TRUE(fails(add(index, gaussian(1, 1)), NEARSIDE_IO_ERROR, "MPI failed"));
}

/// Fails every `step`th allocation that `call` makes on `victim`, in turn, until the call succeeds.
void sweep_allocation_failures(int victim, int step, const std::function<nearside_status()>& call) {
  int failures = 0;
  for (int64_t spared = 0;; spared += step, ++failures) {
    allocations_left = rank() == victim ? spared : -1;
    const nearside_status status = call();
    allocations_left = -1;
    if (status == NEARSIDE_OK) break;
    EXPECT_TRUE(fails(status, NEARSIDE_OUT_OF_MEMORY, "rank " + std::to_string(victim))) << spared;
    if (status != NEARSIDE_OUT_OF_MEMORY) break;
  }
  EXPECT_GT(failures, 1);
}

TEST(Failure, ARemovalTakesEffectOnAllRanksOrOnNone) {
  const Range middle(5, 45);
  Twins kept(NEARSIDE_DEVICE_CPU);
  kept.add(tying(50, 1));
  auto* wrong = reinterpret_cast<FaissIDSelector*>(kept.single.get());
  EXPECT_TRUE(
      refuses(nearside_mpi_index_remove(kept.sharded.get(), on_last(wrong, middle.get()), nullptr), "an index"));
  EXPECT_TRUE(kept.agree(50));

  int failures = 0;
  for (int spared = 0; spared < 16; ++spared) {
    Twins twins(NEARSIDE_DEVICE_CPU);
    twins.add(tying(50, 1));
    size_t removed = 0;
    allocations_left = on_last(spared, -1);
    const nearside_status status = nearside_mpi_index_remove(twins.sharded.get(), middle.get(), &removed);
    allocations_left = -1;
    if (status == NEARSIDE_OK) must(faiss_Index_remove_ids(twins.single.get(), middle.get(), nullptr));
    failures += status == NEARSIDE_OK ? 0 : 1;
    EXPECT_EQ(removed, status == NEARSIDE_OK ? 40U : 0U);
    EXPECT_TRUE(twins.agree(50)) << spared;
  }
  EXPECT_GT(failures, 0);
  EXPECT_LT(failures, 16);
}

TEST(Failure, AShardThatWasChangedThroughItsLentHandleIsRefused) {
  Twins twins(NEARSIDE_DEVICE_CPU);
  twins.add(tying(50, 1));
  FaissIndex* shard = nearside_mpi_index_shard(twins.sharded.get());
  const idx_t id = 99;
  if (is_last()) must(faiss_Index_add_with_ids(shard, 1, Matrix(1, kDim).row(0), &id));
  EXPECT_TRUE(refuses(try_search(twins.sharded, 1, 1), "not through the lent shard"));
  must(faiss_Index_remove_ids(shard, Range(id, id + 1).get(), nullptr));
  EXPECT_TRUE(twins.agree(50));
}

TEST(Failure, RunningOutOfMemoryAnywhereFailsAllAndLosesNothing) {
  const Folder folder;
  const char* path = folder.path().c_str();
  const Matrix all = gaussian(40, 1);
  const Matrix own = part_of(all);
  const Matrix queries = gaussian(5, 2);
  const Range first(0, 10);
  const Single single = make_single("IDMap,Flat");
  std::vector<idx_t> ids(30);
  for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<idx_t>(10 + i);
  must(faiss_Index_add_with_ids(single.get(), 30, all.row(10), ids.data()));

  // Rank 0 runs code that no other rank does, so jobs of odd size inject the failures there.
  const int victim = ranks() % 2 == 1 ? 0 : ranks() - 1;
  nearside_mpi_index* index = nullptr;
  sweep_allocation_failures(
      victim, 1, [&] { return nearside_mpi_index_new(&index, MPI_COMM_WORLD, kDim, "IVF1,Flat", METRIC_L2, -1, {}); });
  sweep_allocation_failures(victim, 13, [&] { return nearside_mpi_index_train(index, own.rows, own.row(0), nullptr); });
  sweep_allocation_failures(victim, 1,
                            [&] { return nearside_mpi_index_add(index, own.rows, own.row(0), nullptr, nullptr); });
  EXPECT_TRUE(succeeds(nearside_mpi_index_remove(index, first.get(), nullptr)));
  sweep_allocation_failures(victim, 5, [&] { return nearside_mpi_index_save(index, path, nullptr); });
  nearside_mpi_index_free(index);
  sweep_allocation_failures(
      victim, 3, [&] { return nearside_mpi_index_load(&index, MPI_COMM_WORLD, path, -1, nullptr, nullptr); });
  Found found(queries.rows, 40);
  sweep_allocation_failures(victim, 1, [&] {
    return nearside_mpi_index_search(index, 0, queries.rows, queries.row(0), found.k, found.distances.data(),
                                     found.labels.data(), nullptr);
  });
  EXPECT_EQ(nearside_mpi_index_ntotal(index), 30);
  EXPECT_TRUE(rank() != 0 || same_bits(found, search(single, queries, found.k)));
  nearside_mpi_index_free(index);
}

}  // namespace
}  // namespace nearside::job
