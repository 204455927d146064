// The stack, staging and budgets, over the fake and over a real GPU.
#include "tests/gpu/resources/rig.hpp"
#include "tests/support/gpu.hpp"

namespace nearside::gpu {
namespace {

using testing::AllOf;
using testing::Each;
using testing::Ge;
using testing::HasSubstr;
using testing::Le;

enum class Behind { fake, gpu };

class OnAnyRuntime : public testing::TestWithParam<Behind>, protected Rig {
 protected:
  OnAnyRuntime() : Rig(GetParam() == Behind::fake ? std::make_shared<FakeRuntime>() : system_runtime()) {}
  void SetUp() override { NEARSIDE_NEED_GPU(resources->device_count() > 0); }

  void use_scratch(size_t bytes) {
    Lease call = lease();
    const Scratch scratch(call, bytes);
    call.finish();
  }
};

INSTANTIATE_TEST_SUITE_P(Resources, OnAnyRuntime, testing::Values(Behind::fake, Behind::gpu),
                         [](const auto& test) { return test.param == Behind::fake ? "fake" : "gpu"; });

TEST_P(OnAnyRuntime, CopiesSurviveAtEverySlotBoundary) {
  for (const size_t size :
       {size_t{1}, 128 * kKiB + 1, 256 * kKiB, 512 * kKiB, 512 * kKiB + 1, kMiB, kMiB + 1, 8 * kMiB + 1}) {
    EXPECT_TRUE(survives_round_trip(size)) << size;
  }
}

TEST_P(OnAnyRuntime, CopiesLargerThanTheRingSurvive) {
  EXPECT_TRUE(survives_round_trip(41 * kMiB + 3));
  EXPECT_THAT(accounts->usage(Pool::pinned).peak, AllOf(Ge(4 * kMiB), Le(32 * kMiB)));
}

TEST_P(OnAnyRuntime, SmallCallPinsLittle) {
  EXPECT_TRUE(survives_round_trip(1000));
  EXPECT_THAT(live(Pool::pinned), AllOf(Ge(1000), Le(512 * kKiB)));
}

TEST_P(OnAnyRuntime, CopiesFitAnyPinnedLimitOrBudget) {
  for (const size_t most : {5 * kMiB, 300 * kKiB, 20 * kKiB, size_t{10}, size_t{0}}) {
    resources->set_pinned_limit(most);
    EXPECT_TRUE(survives_round_trip(6 * kMiB + 1)) << most;
    EXPECT_THAT(live(Pool::pinned), AllOf(Ge(most / 2 / kKiB * kKiB), Le(most)));
  }
  resources->set_pinned_limit(kUnlimited);
  resources->set_budget(Pool::pinned, 100 * kKiB);
  EXPECT_TRUE(survives_round_trip(kMiB));
  EXPECT_EQ(live(Pool::pinned), 100 * kKiB);
}

TEST_P(OnAnyRuntime, UploadPacksStridedRowsAndFreesThemOnReturn) {
  constexpr size_t kRowBytes = 1001;
  constexpr size_t kStride = 1024;
  constexpr size_t kRows = 5000;
  for (const size_t pinned : {32 * kMiB, size_t{0}}) {
    resources->set_pinned_limit(pinned);
    Bytes rows = noise((kRows - 1) * kStride + kRowBytes, pinned);
    Bytes dense;
    for (size_t i = 0; i < kRows; ++i) dense.insert(dense.end(), &rows[i * kStride], &rows[i * kStride] + kRowBytes);
    Lease call = lease();
    const Scratch scratch(call, dense.size());
    call.upload(scratch.data(), rows.data(), kRowBytes, kStride, kRows);
    rows.assign(rows.size(), 0);
    EXPECT_TRUE(read(scratch.data(), dense.size(), call.stream()) == dense) << pinned;
  }
}

TEST_P(OnAnyRuntime, CallersPinnedRowsAreFreeOnReturnWithNoRing) {
  resources->set_pinned_limit(0);
  Lease call = lease();
  const Owned rows(counted->allocate_pinned(64), {counted.get(), &Runtime::free_pinned});
  const Scratch scratch(call, 64);
  memset(rows.get(), 1, 64);
  call.upload(scratch.data(), rows.get(), 64, 64, 1);
  memset(rows.get(), 2, 64);
  EXPECT_THAT(read(scratch.data(), 64, call.stream()), Each(1));
}

TEST_P(OnAnyRuntime, FenceMakesAnUploadWaitForTheStream) {
  Lease call = lease();
  const Scratch scratch(call, 64);
  counted->fill(scratch.data(), 1, 64, call.stream());
  call.fence_copies();
  call.upload(scratch.data(), Bytes(64, 2).data(), 64, 64, 1);
  EXPECT_THAT(read(scratch.data(), 64, call.stream()), Each(2));
}

TEST_P(OnAnyRuntime, AwaitCopiesProtectsWhatIsBeingDownloaded) {
  Bytes first(64);
  Bytes second(64);
  Lease call = lease();
  const Scratch scratch(call, 64);
  counted->fill(scratch.data(), 1, 64, call.stream());
  call.download(first.data(), scratch.data(), 64);
  call.await_copies();
  counted->fill(scratch.data(), 2, 64, call.stream());
  counted->wait_for_stream(call.stream());
  call.download(second.data(), scratch.data(), 64);
  call.finish();
  EXPECT_THAT(first, Each(1));
  EXPECT_THAT(second, Each(2));
}

TEST_P(OnAnyRuntime, DeviceReachesTheMailboxInPlace) {
  Lease call = lease();
  const std::span<std::byte> mailbox = call.mailbox();
  ASSERT_EQ(mailbox.size(), 256 * kKiB);
  const Scratch scratch(call, 1);
  counted->fill(scratch.data(), 7, 1, call.stream());
  counted->copy(&mailbox.back(), scratch.data(), 1, call.stream());
  call.finish();
  EXPECT_EQ(mailbox.back(), std::byte{7});
}

TEST_P(OnAnyRuntime, MailboxIsEmptyWithNoRoom) {
  resources->set_budget(Pool::pinned, 128 * kKiB - 1);
  EXPECT_TRUE(lease().mailbox().empty());
}

TEST_P(OnAnyRuntime, NestedBlocksAreAlignedApartAndReused) {
  Lease call = lease();
  const Scratch outer(call, 1);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(outer.data()) % 256, 0);
  for (int i = 0; i < 2; ++i) {
    const Scratch middle(call, 257);
    const Scratch inner(call, 10);
    EXPECT_EQ(middle.data(), outer.data() + 256);
    EXPECT_EQ(inner.data(), outer.data() + 768);
  }
  EXPECT_EQ(Scratch(call, 0).size(), 0);
}

TEST_P(OnAnyRuntime, ReusedBlockWaitsForItsLastUser) {
  Lease call = lease();
  {
    const Scratch first(call, 64);
    counted->fill(first.data(), 1, 64, call.stream());
  }
  const Scratch second(call, 64);
  call.upload(second.data(), Bytes(64, 2).data(), 64, 64, 1);
  EXPECT_THAT(read(second.data(), 64, call.stream()), Each(2));
}

TEST_P(OnAnyRuntime, StackLearnsTheDepthOfNestedBlocks) {
  for (int i = 0; i < 3; ++i) {
    Lease call = lease();
    const Scratch outer(call, 2 * kMiB);
    const Scratch inner(call, 3 * kMiB);
    call.finish();
  }
  EXPECT_EQ(accounts->read(Counter::stack_overflows), 1);
  EXPECT_EQ(live(Pool::device), 5 * kMiB);
}

TEST_P(OnAnyRuntime, WarmCallAllocatesNothingAndNeverWaitsForTheDevice) {
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(survives_round_trip(100 * kKiB));
  const int64_t before = counted->allocations();
  // A second slot is pinned the first time that the upload is still under way when the download starts.
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(survives_round_trip(100 * kKiB));
  EXPECT_LE(counted->allocations() - before, live(Pool::pinned) == 512 * kKiB ? 1 : 0);
  EXPECT_EQ(accounts->usage(Pool::device).peak, kMiB);
  EXPECT_EQ(counted->device_waits(), 0);
}

TEST_P(OnAnyRuntime, StackGrowsGeometricallyUpToItsLimit) {
  resources->set_stack_limit(12 * kMiB);
  use_scratch(1);
  const int64_t before = counted->allocations();
  for (size_t bytes = 1; bytes <= 12 * kMiB; bytes += 64 * kKiB) use_scratch(bytes);
  EXPECT_EQ(counted->allocations() - before, 4);  // 2, 4, 8 and 12 MiB.
  EXPECT_EQ(accounts->usage(Pool::device).peak, 12 * kMiB);
}

TEST_P(OnAnyRuntime, WhatPassesTheLimitOverflowsAndIsCountedAndLogged) {
  std::vector<std::string> warnings;
  accounts->set_log([&](LogLevel level, const std::string& text) {
    if (level == LogLevel::warning) warnings.push_back(text);
  });
  for (const size_t limit : {0, 10}) {
    resources->set_stack_limit(limit);
    EXPECT_TRUE(survives_round_trip(5000));
    EXPECT_EQ(live(Pool::device), 0);
  }
  EXPECT_EQ(accounts->read(Counter::stack_overflows), 2);
  EXPECT_THAT(warnings, AllOf(testing::SizeIs(2), Each(HasSubstr("10000 bytes"))));
  accounts->set_log(nullptr);
}

TEST_P(OnAnyRuntime, FlexibleBlockIsCutToTheLimitAndTheBudget) {
  resources->set_stack_limit(8 * kMiB);
  {
    Lease call = lease();
    EXPECT_EQ(Scratch(call, 100, kUnlimited).size(), 8 * kMiB);
  }
  resources->set_budget(Pool::device, 4 * kMiB);
  const DeviceMemory rows = memory(kMiB);
  Lease call = lease();
  EXPECT_EQ(Scratch(call, 100, kUnlimited).size(), 3 * kMiB);
  EXPECT_EQ(Scratch(call, 100, 200).size(), 200);
}

TEST_P(OnAnyRuntime, RefusalsHaveTheirOwnStatusAndLeaveAllUsable) {
  EXPECT_EQ(status_of([&] { use_scratch(kUnlimited); }), Status::out_of_memory);
  EXPECT_EQ(status_of([&] { memory(kUnlimited); }), Status::out_of_memory);
  resources->set_budget(Pool::device, 2 * kMiB);
  const Error error = error_of([&] { use_scratch(2 * kMiB + 1); });
  EXPECT_EQ(error.status(), Status::over_budget);
  EXPECT_THAT(error.what(), AllOf(HasSubstr("2097153"), HasSubstr("2097152")));
  EXPECT_EQ(status_of([&] { memory(2 * kMiB + 1); }), Status::over_budget);
  EXPECT_TRUE(survives_round_trip(kMiB));
}

TEST_P(OnAnyRuntime, LastingMemoryReclaimsStacksWithOrWithoutALease) {
  resources->set_budget(Pool::device, 4 * kMiB);
  use_scratch(4 * kMiB);
  EXPECT_EQ(memory(4 * kMiB).size(), 4 * kMiB);
  Lease call = lease();
  {
    const Scratch scratch(call, 4 * kMiB);
    EXPECT_EQ(status_of([&] { memory(1); }), Status::over_budget);
    counted->fill(scratch.data(), 1, 4 * kMiB, call.stream());
  }
  EXPECT_EQ(memory(4 * kMiB).size(), 4 * kMiB);
}

TEST_P(OnAnyRuntime, ManyThreadsAllSucceedWithinATightBudget) {
  constexpr size_t kBudget = 300 * kKiB;
  resources->set_budget(Pool::device, kBudget);
  resources->set_budget(Pool::pinned, 100 * kKiB);
  in_threads(64, [&](int thread) {
    for (unsigned i = 0; i < 5; ++i) EXPECT_TRUE(survives_round_trip(1 + (thread * 5 + i) * 7919 % (kBudget / 2), i));
  });
  EXPECT_LE(accounts->usage(Pool::device).peak, kBudget);
}

TEST_P(OnAnyRuntime, LateSettingsAreAppliedOrRefused) {
  const DeviceMemory rows = memory(kMiB);
  EXPECT_TRUE(survives_round_trip(2 * kMiB));
  resources->set_pinned_limit(0);
  EXPECT_EQ(live(Pool::pinned), 0);
  EXPECT_EQ(status_of([&] { resources->set_budget(Pool::device, kMiB - 1); }), Status::over_budget);
  EXPECT_EQ(accounts->budget(Pool::device), kUnlimited);
  {
    Lease call = lease();
    const Scratch scratch(call, 4 * kMiB);
    resources->set_stack_limit(kMiB);
  }
  EXPECT_EQ(live(Pool::device), kMiB);
}

TEST_P(OnAnyRuntime, TrimFreesScratchAndStaging) {
  EXPECT_TRUE(survives_round_trip(kMiB));
  EXPECT_FALSE(lease().mailbox().empty());
  resources->trim();
  EXPECT_EQ(live(Pool::device) + live(Pool::pinned), 0);
  EXPECT_TRUE(survives_round_trip(kMiB));
}

TEST_P(OnAnyRuntime, TellsDeviceFromHostMemoryOnAThreadWithNoContext) {
  const DeviceMemory rows = memory(100);
  Lease call = lease();
  const Scratch scratch(call, 100);
  const std::byte* pinned = call.mailbox().data();
  in_threads(1, [&](int thread) {
    EXPECT_TRUE(resources->on_device(rows.data() + 99, 0));
    EXPECT_TRUE(resources->on_device(scratch.data(), 0));
    EXPECT_FALSE(resources->on_device(pinned, 0));
    EXPECT_FALSE(resources->on_device(&thread, 0));
  });
}

TEST_P(OnAnyRuntime, ThreadWithNoContextIsLeftWithNone) {
  in_threads(1, [&](int) {
    EXPECT_TRUE(survives_round_trip(100));
    EXPECT_FALSE(resources->on_device(this, 0));
    memory(100);
    resources->trim();
    const Runtime::Context previous = counted->enter(0);
    counted->leave(previous);
    EXPECT_EQ(previous.current, nullptr);
  });
}

TEST_P(OnAnyRuntime, DeviceCountersReachTheAccountsOnce) {
  for (const uint64_t total : {5, 12}) {
    const std::array<uint64_t, 2> counts{total, 1};
    Lease call = lease();
    call.upload(call.counters(), counts.data(), sizeof counts, sizeof counts, 1);
    call.finish();
    resources->collect_counters();
    EXPECT_EQ(accounts->read(Counter::survivors), total);
    EXPECT_EQ(accounts->read(Counter::slow_path_queries), 1);
  }
}

TEST_P(OnAnyRuntime, MakesABlasHandleOnlyWhenAsked) {
  if (GetParam() != Behind::fake && !nearside::support::cublas_can_start()) GTEST_SKIP() << "cuBLAS has no PTX";
  Lease call = lease();
  const int64_t before = counted->live_objects();
  Blas blas = call.blas();
  EXPECT_EQ(call.blas(), blas);
  EXPECT_EQ(counted->live_objects(), before + 1);
}

TEST_P(OnAnyRuntime, CallersBlocksComeBackInAnyOrderAndAreReused) {
  Stream stream = callers_stream();
  std::byte* first = resources->lend(0, 100, stream);
  std::byte* second = resources->lend(0, 100, stream);
  counted->fill(first, 1, 100, stream);
  counted->fill(second, 2, 100, stream);
  EXPECT_THAT(read(first, 100, stream), Each(1));
  resources->take_back(first);
  EXPECT_EQ(status_of([&] { resources->take_back(first); }), Status::invalid_argument);
  EXPECT_EQ(resources->lend(0, 100, stream), first);
  resources->take_back(second);
  EXPECT_EQ(live(Pool::device), 200);
}

TEST_P(OnAnyRuntime, CallersBlocksLeaveHalfTheBudgetToCalls) {
  resources->set_budget(Pool::device, 128 * kKiB);
  Stream stream = callers_stream();
  for (int i = 0; i < 63; ++i) resources->lend(0, kKiB, stream);
  EXPECT_EQ(status_of([&] { resources->lend(0, kKiB + 1, stream); }), Status::over_budget);
  resources->lend(0, 1, stream);
  EXPECT_EQ(status_of([&] { resources->lend(0, 1, stream); }), Status::busy);
  EXPECT_TRUE(survives_round_trip(32 * kKiB));
  EXPECT_EQ(status_of([&] { use_scratch(100 * kKiB); }), Status::over_budget);
}

TEST_P(OnAnyRuntime, LibrarysBlocksAndCallersBlocksDoNotCountAgainstEachOther) {
  resources->set_budget(Pool::device, 256 * kKiB);
  Stream stream = callers_stream();
  const auto borrow = [&](size_t bytes) { return resources->lend(0, bytes, stream, Borrower::library); };
  resources->take_back(borrow(200 * kKiB));
  resources->trim();
  for (int i = 0; i < 70; ++i) borrow(kKiB);
  for (int i = 0; i < 64; ++i) resources->lend(0, 2 * kKiB - (i == 0 ? 256 : 0), stream);
  EXPECT_EQ(status_of([&] { resources->lend(0, 1, stream); }), Status::busy);
  EXPECT_EQ(status_of([&] { borrow(50 * kKiB); }), Status::ok);
  EXPECT_EQ(status_of([&] { borrow(10 * kKiB); }), Status::over_budget);
}

}  // namespace
}  // namespace nearside::gpu
