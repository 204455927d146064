// Budgets, statistics, and the lives of handles and of the process.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "tests/c_api/harness.hpp"

namespace nearside::abi {
namespace {

using support::make_dataset;
using support::Shape;

class Memory : public OnBackend {
 protected:
  /// What indexes hold on this back end, without scratch.
  size_t stored() const {
    const nearside_memory_statistics now = memory();
    return now.by_purpose[NEARSIDE_PURPOSE_ROWS].live_bytes + now.by_purpose[NEARSIDE_PURPOSE_IDS].live_bytes;
  }
};
NEARSIDE_ON_BOTH_BACKENDS(Memory);

TEST_P(Memory, RefusesAnAddOverBudgetAndGoesOn) {
  set_budget(64 * kMiB);
  const Dataset data = make_dataset("gaussian", {1'000, 128, 5}, 1);
  const Found truth = nearest(Measure::l2, data.base, data.queries, 10);
  const int64_t many = on_gpu() ? 1'000'000 : 140'000;
  const Floats zeros(many * 128);
  const Index bare = flat(data.base);
  const Index map = mapped(data.base, run_of(0, 1'000));
  const size_t before = stored();
  expect_refused(faiss_Index_add(bare, many, zeros.data()), NEARSIDE_OVER_BUDGET, "budget of 67108864");
  expect_refused(nearside_index_upsert(map, many, zeros.data(), run_of(0, many).data(), nullptr), NEARSIDE_OVER_BUDGET,
                 "budget of 67108864");
  expect_refused(nearside_index_reserve(map, many), NEARSIDE_OVER_BUDGET, "budget of 67108864");
  EXPECT_EQ(stored(), before);
  expect_same(search(bare, data.queries, 10), truth);
  expect_same(search(map, data.queries, 10), truth);
  add(bare, data.queries);
  EXPECT_EQ(search(bare, data.queries, 1).labels, run_of(1'000, 5));
  EXPECT_LE(memory().total.peak_bytes, 64 * kMiB);
}

TEST_P(Memory, ReportsAMachineThatIsTooSmallAndGoesOn) {
  const Matrix rows = gaussian_matrix(3, 65'536, 2);
  const Index index = flat(rows);
  const size_t before = stored();
  expect_refused(nearside_index_reserve(index, 4'000'000'000), NEARSIDE_OUT_OF_MEMORY, "bytes");
  EXPECT_EQ(stored(), before);
  EXPECT_EQ(search(index, rows, 1).labels, run_of(0, 3));
}

TEST_P(Memory, RefusesABudgetBelowWhatIsStored) {
  const Index index = flat(line(10'000));
  expect_refused(nearside_resources_set_budget(resources, memory_kind(), stored() - 1), NEARSIDE_OVER_BUDGET, "in use");
  EXPECT_EQ(memory().budget_bytes, NEARSIDE_UNLIMITED);
  EXPECT_EQ(search(index, points({77}), 1).labels, Ids{77});
}

TEST_P(Memory, GrowsWithoutASecondCopy) {
  const size_t budget = (on_gpu() ? 1'280 : 32) * kMiB;
  const int64_t rows_per_add = on_gpu() ? 10'000 : 250;
  set_budget(budget);
  Matrix rows = gaussian_matrix(rows_per_add, 256, 1);
  const Index index = empty_index(256);
  for (int i = 0; i < 80; ++i) {
    rows.values.back() = static_cast<float>(i);
    add(index, rows);
  }
  EXPECT_EQ(search(index, rows.slice(rows_per_add - 1, 1), 1).labels, Ids{80 * rows_per_add - 1});
  const nearside_usage held = memory().by_purpose[NEARSIDE_PURPOSE_ROWS];
  EXPECT_LE(held.peak_bytes, held.live_bytes + kMiB) << "an add held two copies of some rows";
  EXPECT_LE(memory().total.peak_bytes, budget);
}

TEST_P(Memory, GivesTheSameAnswersWithLittleScratch) {
  const Shape shape = on_gpu() ? Shape{50'000, 200, 10'000} : Shape{2'000, 40, 500};
  const Dataset data = make_dataset("clusters", shape, 3);
  const Index plentiful = new_index(device(), nullptr, shape.dim, Measure::l2);
  add(plentiful, data.base);
  const Found truth = search(plentiful, data.queries, 50);
  expect_same(part_of(truth, 0, 16, 50), nearest(Measure::l2, data.base, data.queries.slice(0, 16), 50));

  for (const size_t room : {64 * kMiB, 2 * kMiB, kMiB / 8}) {
    SCOPED_TRACE(room);
    resources = new_resources();
    const Index index = empty_index(shape.dim);
    size_t on_device = 0;
    size_t on_host = 0;
    must(nearside_index_estimate(index, shape.rows, &on_device, &on_host));
    set_budget(on_device + on_host + room);
    must(nearside_resources_set_budget(resources, NEARSIDE_MEMORY_PINNED, room));
    add(index, data.base);
    for (const int64_t count : {int64_t{1}, room > kMiB ? shape.queries : 100}) {
      expect_same(search(index, data.queries.slice(0, count), 50), part_of(truth, 0, count, 50));
    }
    EXPECT_LE(memory().total.peak_bytes, on_device + on_host + room);
    EXPECT_LE(statistics(resources).pinned.total.peak_bytes, room);
  }
}

TEST_P(Memory, TakesSettingsAfterItsFirstUse) {
  const Dataset data = make_dataset("gaussian", {on_gpu() ? 40'000 : 1'000, 128, 30}, 4);
  const Found truth = nearest(Measure::l2, data.base, data.queries, 10);
  const Index index = flat(data.base);
  expect_same(search(index, data.queries, 10), truth);
  for (const size_t bytes : {size_t{0}, size_t{4'097}, 64 * kMiB}) {
    must(faiss_StandardGpuResources_setPinnedMemory(resources, bytes));
    must(faiss_StandardGpuResources_setTempMemory(resources, bytes));
    expect_same(search(index, data.queries, 10), truth);
    expect_same(search(flat(data.base), data.queries.slice(0, 1), 10), part_of(truth, 0, 1, 10));
    EXPECT_LE(statistics(resources).pinned.total.live_bytes, bytes);
  }
}

TEST_P(Memory, HoldsWhatItEstimatedAndNeedsNoMoreForTheAdds) {
  const Matrix rows = gaussian_matrix(9'001, 33, 5);
  for (const std::string wrapper : {"", "IDMap,", "IDMap2,"}) {
    SCOPED_TRACE(wrapper);
    const Index index = empty_index(33, Measure::l2, wrapper);
    size_t on_device = 0;
    size_t on_host = 0;
    must(nearside_index_estimate(index, rows.rows, &on_device, &on_host));
    const auto expect_estimate = [&] {
      EXPECT_EQ(stored(), on_gpu() ? on_device : on_host);
      EXPECT_EQ(statistics(resources).host.total.live_bytes, on_host);
    };
    must(nearside_index_reserve(index, rows.rows));
    expect_estimate();
    for (const auto& [first, count] : {std::pair{0, 1}, {1, 4'000}, {4'001, 5'000}}) {
      add(index, rows.slice(first, count), wrapper.empty() ? Ids{} : run_of(first, count));
    }
    must(nearside_index_reserve(index, 5));
    expect_estimate();
  }
}

TEST_P(Memory, TrimsWhatIsNotUsed) {
  const Index index = mapped(line(1'000), run_of(0, 1'000));
  const size_t small = stored();
  must(nearside_index_reserve(index, 100'000));
  EXPECT_GT(stored(), 50 * small);
  must(nearside_index_trim(index));
  EXPECT_LT(stored(), 2 * small);
  EXPECT_EQ(search(index, points({999}), 2).labels, (Ids{999, 998}));
  must(faiss_Index_reset(index));
  EXPECT_EQ(stored(), 0U);
}

TEST_P(Memory, IsReusedByChurn) {
  const Matrix rows = gaussian_matrix(1'000, 16, 6);
  const Index index = mapped(gaussian_matrix(5'000, 16, 7), run_of(0, 5'000));
  size_t at_first = 0;
  size_t settled = 0;
  for (idx_t first = 0; first < 150'000; first += 1'000) {
    ASSERT_EQ(remove_ids(index, select_range(first, first + 1'000)), 1'000U);
    add(index, rows, run_of(first + 5'000, 1'000));
    upsert(index, rows, run_of(first + 2'000, 1'000));
    // The share of dead rows takes some rounds to reach its peak.
    if (first == 0) at_first = stored();
    if (first <= 100'000) settled = stored();
    ASSERT_LE(stored(), at_first + at_first / 4);
    ASSERT_EQ(stored(), settled);
  }
  EXPECT_EQ(search(index, rows.slice(9, 1), 2).labels, (Ids{150'009, 151'009}));
}

TEST_P(Memory, AllComesBackAfterAThousandIndexes) {
  const Matrix rows = line(50);
  const Ids ids = run_of(0, 50);
  for (int round = 0; round < 1'000; ++round) {
    const Index index = mapped(rows, ids);
    const Filter filter = prepare(index, select_range(0, 50));
    ASSERT_EQ(search(index, rows.slice(round % 50, 1), 1, Filtered(filter)).labels, Ids{round % 50});
  }
  must(nearside_resources_trim(resources));
  const nearside_statistics after = statistics(resources);
  EXPECT_GT(memory().total.peak_bytes, 0U);
  EXPECT_EQ(after.host.total.live_bytes, 0U);
  EXPECT_EQ(after.pinned.total.live_bytes, 0U);
  EXPECT_EQ(after.device.total.live_bytes, 0U);
}

TEST_P(Memory, DoesNotGrowInASearchThatWasWarmedUp) {
  const Dataset data = make_dataset("gaussian", {on_gpu() ? 40'000 : 2'000, 128, 200}, 8);
  const Index index = flat(data.base);
  must(nearside_resources_trim(resources));
  must(nearside_index_warm_up(index, 200, 10));
  const nearside_memory_statistics warm = memory();
  EXPECT_GT(warm.by_purpose[NEARSIDE_PURPOSE_SCRATCH].peak_bytes, 0U);
  search(index, data.queries, 10);
  EXPECT_EQ(memory().total.live_bytes, warm.total.live_bytes);
  EXPECT_EQ(memory().total.peak_bytes, warm.total.peak_bytes);
}

TEST_P(Memory, IsCountedByPurposeAndSearchesByNumber) {
  const Index index = mapped(line(8'000), run_of(0, 8'000));
  const Filter filter = prepare(index, select_range(0, 5));
  search(index, line(7), 3);
  search(index, line(50), 3);
  const nearside_memory_statistics held = memory();
  EXPECT_GE(held.by_purpose[NEARSIDE_PURPOSE_ROWS].live_bytes, 8'000U * 4 * sizeof(float));
  EXPECT_GE(held.by_purpose[NEARSIDE_PURPOSE_IDS].live_bytes, 8'000U * sizeof(idx_t));
  EXPECT_GE(held.by_purpose[NEARSIDE_PURPOSE_FILTERS].live_bytes, 8'000U / 8);
  uint64_t sum = 0;
  for (const nearside_usage& usage : held.by_purpose) sum += usage.live_bytes;
  EXPECT_EQ(sum, held.total.live_bytes);
  const nearside_statistics counts = statistics(resources);
  EXPECT_EQ(counts.queries, 57U);
  EXPECT_EQ(counts.batches, 2U);
  EXPECT_EQ(counts.merged_calls, 0U);
  EXPECT_EQ(counts.largest_batch, 1U);
}

class Process : public OnBackend {};
NEARSIDE_ON_BOTH_BACKENDS(Process);

FaissIndex* freed_by_atexit = nullptr;
/// Made before main(), so it is freed after the exit handlers that CUDA registers on its first use.
Index freed_last;

TEST_P(Process, FreesResourcesFirstAndIndexesAtExit) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto program = [&] {
    std::atexit([] { faiss_Index_free(freed_by_atexit); });
    freed_by_atexit = flat(line(10)).release();
    freed_last = mapped(line(10), run_of(100, 10));
    resources.reset();
    std::exit(search(freed_by_atexit, points({3}), 1).labels == Ids{3} &&
                      search(freed_last, points({3}), 1).labels == Ids{103}
                  ? 0
                  : 1);
  };
  EXPECT_EXIT(program(), testing::ExitedWithCode(0), testing::Eq(""));
}

TEST_P(Process, LetsAForkedChildUseTheCpuAndTellsItWhyNotAGpu) {
#ifdef __SANITIZE_THREAD__
  constexpr int64_t kRows = 100;  // ThreadSanitizer lets no child of a process with threads start any.
#else
  constexpr int64_t kRows = 100'000;
#endif
  const Matrix rows = line(kRows);
  Index index = flat(rows);
  EXPECT_EQ(search(index, line(8), 1).labels, run_of(0, 8));
  std::fflush(nullptr);
  const pid_t child = fork();
  ASSERT_NE(child, -1);
  if (child == 0) {
    alarm(60);
    Found found = blank(8, 1);
    const int code = faiss_Index_search(index, 8, rows.row(0), 1, found.distances.data(), found.labels.data());
    if (on_gpu()) {
      expect_refused(code, NEARSIDE_NO_DEVICE, "fork");
      expect_refused(faiss_Index_add(index, 1, rows.row(0)), NEARSIDE_NO_DEVICE, "fork");
    } else {
      EXPECT_EQ(found.labels, run_of(0, 8));
    }
    index = new_index(NEARSIDE_DEVICE_CPU, nullptr, 4, Measure::l2);
    resources.reset();
    add(index, rows);
    EXPECT_EQ(search(index, line(8), 1).labels, run_of(0, 8));
    std::fflush(nullptr);
    _exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(search(index, line(8), 1).labels, run_of(0, 8));
}

}  // namespace
}  // namespace nearside::abi
