// A rank that is late for a call, or never makes it. The last rank holds back until the others have returned.
#include <functional>

#include "tests/mpi/faults.hpp"
#include "tests/mpi/job.hpp"

namespace nearside::job {
namespace {

using TimedCall = std::function<nearside_status(const nearside_call_options*)>;

nearside_call_options short_deadline() {
  nearside_call_options options = no_options();
  options.timeout_ns = 1'000'000;
  return options;
}

/// All ranks but the last make the call with `options` and give up. Then the last makes it, with no deadline.
void expect_all_fail_with_a_late_rank(const TimedCall& call, const nearside_call_options& options,
                                      nearside_status expected) {
  nearside_status status = is_last() ? NEARSIDE_OK : call(&options);
  MPI_Barrier(MPI_COMM_WORLD);
  if (is_last()) status = call(nullptr);
  EXPECT_EQ(status, expected) << nearside_mpi_last_error();
  EXPECT_NE(std::string(nearside_mpi_last_error()).find("waited for the other ranks"), std::string::npos);
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST(Lateness, ALateRankFailsEveryCallOnAllAndLosesNothing) {
  if (ranks() == 1) GTEST_SKIP() << "one rank";
  const Folder folder;
  Twins twins(NEARSIDE_DEVICE_CPU);
  twins.add(tying(50, 1));
  nearside_mpi_index* index = twins.sharded.get();
  const Index lists = make_index("IVF2,Flat", NEARSIDE_DEVICE_CPU);
  const Matrix rows = gaussian(10, rank());
  const Range all(0, 50);
  idx_t label = 0;
  const std::vector<TimedCall> calls{
      [&](const auto* with) { return train(lists, rows, with); },
      [&](const auto* with) { return nearside_mpi_index_add(index, rows.rows, rows.row(0), nullptr, with); },
      [&](const auto* with) { return nearside_mpi_index_remove_with_options(index, all.get(), nullptr, with); },
      [&](const auto* with) { return nearside_mpi_index_search(index, 0, 1, rows.row(0), 1, nullptr, &label, with); },
      [&](const auto* with) { return nearside_mpi_index_save(index, folder.path().c_str(), with); }};
  for (const TimedCall& call : calls) {
    expect_all_fail_with_a_late_rank(call, short_deadline(), NEARSIDE_DEADLINE_PASSED);
    EXPECT_TRUE(twins.agree(50));
  }
  nearside_call_options interrupted = no_options();
  interrupted.interrupt = [](void*) { return 1; };
  expect_all_fail_with_a_late_rank(calls[1], interrupted, NEARSIDE_CANCELLED);
  EXPECT_TRUE(twins.agree(50));
  EXPECT_EQ(nearside_mpi_index_shard(lists.get()), nullptr);
  EXPECT_TRUE(succeeds(train(lists, rows)));
}

TEST(Lateness, AnIndexCanBeFreedAfterARankNeverCame) {
  if (ranks() == 1) GTEST_SKIP() << "one rank";
  const Index index = make_index("Flat", NEARSIDE_DEVICE_CPU);
  const nearside_call_options options = short_deadline();
  for (int tries = 0; tries < 2 && !is_last(); ++tries) {
    EXPECT_EQ(nearside_mpi_index_add(index.get(), 0, nullptr, nullptr, &options), NEARSIDE_DEADLINE_PASSED);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST(Lateness, ARankThatStallsBeforeItConfirmsIsLeftAloneAndTheOthersAreTold) {
  if (ranks() == 1) GTEST_SKIP() << "one rank";
  const Index index = make_index("Flat", NEARSIDE_DEVICE_CPU);
  nearside_call_options options = no_options();
  options.interrupt = [](void*) { return votes_left < 0 ? 1 : 0; };
  votes_left = 5;  // An add has three votes, each with a confirmation. This is the last confirmation.
  stall = is_last() ? +[] { MPI_Barrier(MPI_COMM_WORLD); } : +[] {};
  const nearside_status status =
      nearside_mpi_index_add(index.get(), 0, nullptr, nullptr, is_last() ? nullptr : &options);
  stall = nullptr;
  if (!is_last()) MPI_Barrier(MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  EXPECT_EQ(status, is_last() ? NEARSIDE_OK : NEARSIDE_CANCELLED);
  if (is_last()) return;
  EXPECT_EQ(nearside_mpi_index_add(index.get(), 0, nullptr, nullptr, nullptr), NEARSIDE_IO_ERROR);
  EXPECT_NE(std::string(nearside_mpi_last_error()).find("free the index"), std::string::npos);
}

TEST(Lateness, NewAndLoadGiveUpAndTheNextTryMeetsTheLateRank) {
  if (ranks() == 1) GTEST_SKIP() << "one rank";
  const nearside_call_options options = short_deadline();
  // MPI requires the same order of collectives on all ranks of a communicator. MPI_COMM_WORLD will have a pending
  // MPI_Comm_idup on only some ranks, so the barrier needs another communicator.
  MPI_Comm barrier_comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &barrier_comm);
  nearside_mpi_index* index = nullptr;
  if (!is_last()) {
    EXPECT_EQ(nearside_mpi_index_new_with_options(&index, MPI_COMM_WORLD, kDim, "Flat", METRIC_L2, -1, {}, &options),
              NEARSIDE_DEADLINE_PASSED);
    EXPECT_EQ(nearside_mpi_index_load(&index, MPI_COMM_WORLD, "absent", -1, {}, &options), NEARSIDE_DEADLINE_PASSED);
  }
  EXPECT_EQ(index, nullptr);
  MPI_Barrier(barrier_comm);
  Twins twins(NEARSIDE_DEVICE_CPU);
  twins.add(tying(50, 1));
  EXPECT_TRUE(twins.agree());
  MPI_Comm_free(&barrier_comm);
}

TEST(Lateness, CallsThatMeetTheirDeadlinesSucceedAndRefuseTheirCallbacks) {
  const Index index = make_index("IVF2,Flat", NEARSIDE_DEVICE_CPU);
  nearside_call_options options = no_options();
  options.timeout_ns = is_last() ? 3'600'000'000'000 : 0;
  options.interrupt = rank() == 0 ? +[](void*) { return 0; } : nullptr;
  options.progress_context = index.get();
  options.progress = [](void* context, const char*, int64_t, int64_t) {
    auto* same = static_cast<nearside_mpi_index*>(context);
    nearside_mpi_index_free(same);
    return nearside_mpi_index_add(same, 0, nullptr, nullptr, nullptr) == NEARSIDE_INVALID_ARGUMENT ? 0 : 1;
  };
  const Matrix all = gaussian(40, 1);
  const Matrix own = part_of(all);
  EXPECT_TRUE(succeeds(train(index, own, &options)));
  EXPECT_TRUE(succeeds(nearside_mpi_index_add(index.get(), own.rows, own.row(0), nullptr, &options)));
  EXPECT_EQ(search(index, all.slice(38, 2), 1, &options).labels, (std::vector<idx_t>{38, 39}));
}

}  // namespace
}  // namespace nearside::job
