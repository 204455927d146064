// Ordering, threads, devices and failures, which only the fake can stage.
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <map>
#include <set>

#include "gpu/resources/lane_pool.hpp"
#include "tests/gpu/resources/rig.hpp"

namespace nearside::gpu {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using Mode = FailingRuntime::Mode;

constexpr size_t kCardBytes = 256 * kMiB;

class Lanes : public testing::Test, public Rig {
 protected:
  Lanes() : Lanes(std::make_shared<FakeRuntime>(2, kCardBytes)) {}
  explicit Lanes(const std::shared_ptr<FakeRuntime>& runtime) : Rig(runtime), fake(*runtime) {}

  /// Leaves a call queued on `stream` that fills its scratch with `byte`, and then copies it to `result`.
  void detach_call(Stream stream, uint8_t byte, const DeviceMemory& result) {
    Lease call = lease_on(stream);
    const Scratch scratch(call, result.size());
    call.upload(scratch.data(), Bytes(result.size(), byte).data(), result.size(), result.size(), 1);
    counted->copy(result.data(), scratch.data(), result.size(), stream);
    call.detach();
  }

  /// A thread that holds a lane, and scratch, until it is destroyed.
  class Holder {
   public:
    Holder(const Rig& rig, size_t bytes) {
      std::promise<void> holding;
      std::future<void> held = holding.get_future();
      thread_ = std::jthread([&rig, bytes, holding = std::move(holding), stop = stop_.get_future()]() mutable {
        Lease call = rig.lease();
        const Scratch scratch(call, bytes);
        holding.set_value();
        stop.wait();
      });
      held.wait();
    }
    ~Holder() { stop_.set_value(); }

   private:
    std::promise<void> stop_;
    std::jthread thread_;
  };

  FakeRuntime& fake;
};

TEST_F(Lanes, TouchNoDeviceUntilUsed) {
  resources->set_budget(Pool::device, kMiB);
  resources->set_stack_limit(10);
  resources->set_pinned_limit(10);
  resources->trim();
  resources->collect_counters();
  resources->await_detached(0);
  EXPECT_TRUE(resources->callers_pinned_memory().empty());
  EXPECT_EQ(counted->calls(), 0);
  EXPECT_EQ(resources->facts(1).name, "fake card 1");
  EXPECT_EQ(counted->live_objects(), 0);
}

TEST_F(Lanes, MissingDeviceIsNamedWithTheCount) {
  const Error error = error_of([&] { lease(7); });
  EXPECT_EQ(error.status(), Status::no_device);
  EXPECT_THAT(error.what(), AllOf(HasSubstr("device 7"), HasSubstr("count is 2")));
  EXPECT_EQ(status_of([&] { resources->facts(-1); }), Status::no_device);
  EXPECT_THAT(error_of([] { Resources(std::make_shared<FakeRuntime>(0)).facts(0); }).what(), HasSubstr("has none"));
}

TEST_F(Lanes, AnotherDevicesPointerIsRefusedAndManagedMemoryIsEveryones) {
  const DeviceMemory rows = memory(8, 1);
  const Owned managed(fake.allocate_managed(8), {&fake, &Runtime::free});
  EXPECT_TRUE(resources->on_device(rows.data(), 1));
  EXPECT_EQ(status_of([&] { resources->on_device(rows.data(), 0); }), Status::invalid_argument);
  EXPECT_TRUE(resources->on_device(managed.get(), 1));
}

TEST_F(Lanes, CallsAndFreesRestoreTheThreadsDevice) {
  const DeviceScope callers(fake, 1);
  EXPECT_EQ(status_of([&] {
              const Lease call = lease(0);
              EXPECT_EQ(fake.context_device(), 0);
              fail(Status::io, "thrown under a lease");
            }),
            Status::io);
  EXPECT_TRUE(survives_round_trip(100));
  memory(100, 0);
  resources.reset();
  EXPECT_EQ(fake.context_device(), 1);
}

TEST_F(Lanes, WarmCallCostsOneEntryAndOneWait) {
  const auto call = [&] {
    Lease held = lease();
    const Scratch scratch(held, 100, 1000);
    held.mailbox();
    held.finish();
  };
  call();
  const int64_t before = counted->calls();
  call();
  EXPECT_EQ(counted->calls() - before, 2);
}

TEST_F(Lanes, RaceInFirstUseSetsUpOnce) {
  std::array<uint64_t*, 16> counters{};
  std::array<Stream, 16> streams{};
  in_threads(16, [&](int thread) {
    const Lease call = lease();
    counters[thread] = call.counters();
    streams[thread] = call.stream();
  });
  EXPECT_THAT(counters, Each(counters[0]));
  EXPECT_EQ(fake.allocated_bytes(0), 2 * sizeof(uint64_t));
  EXPECT_LE(std::set(streams.begin(), streams.end()).size(), LanePool::kLanes);
}

TEST_F(Lanes, FifthCallWaitsUntilItsDeadlineOrAFreeLane) {
  std::list<Holder> holders;
  for (size_t i = 0; i < LanePool::kLanes; ++i) holders.emplace_back(*this, 0);
  EXPECT_EQ(status_of([&] { Lease(*resources, 0, false, soon()); }), Status::deadline_passed);
  EXPECT_EQ(round_trip({1, 2}, /*device=*/1), (Bytes{1, 2}));
  auto fifth = std::async(std::launch::async, [&] { return survives_round_trip(100); });
  holders.pop_back();
  EXPECT_TRUE(fifth.get());
}

TEST_F(Lanes, CallsThatKeepComingDoNotStarveOneThatWaits) {
  resources->set_budget(Pool::device, 64 * kKiB);
  std::atomic<bool> served = false;
  in_threads(12, [&](int thread) {
    for (int i = 0; thread == 0 && i < 20; ++i) EXPECT_TRUE(survives_round_trip(32 * kKiB));
    for (int i = 0; thread == 0 && i < 20; ++i) EXPECT_EQ(memory(63 * kKiB).size(), 63 * kKiB);
    if (thread == 0) served = true;
    while (!served) EXPECT_TRUE(survives_round_trip(256));
  });
}

TEST_F(Lanes, CallThatIsAboutToWakeIsWaitedForAndNotTakenForADeadlock) {
  resources->set_budget(Pool::device, 512);  // One call at a time fits, and the others hold lanes while they wait.
  std::atomic<bool> done = false;
  in_threads(1 + LanePool::kLanes, [&](int thread) {
    while (thread > 0 && !done) EXPECT_TRUE(survives_round_trip(256));
    for (int i = 0; thread == 0 && i < 1000; ++i) {
      resources->set_pinned_limit(64 * kKiB);
      EXPECT_TRUE(survives_round_trip(256));
      EXPECT_EQ(status_of([&] { resources->set_pinned_limit(0); }), Status::ok);
    }
    done = true;
  });
}

TEST_F(Lanes, ScratchWaitsForABusyLaneUntilItsDeadline) {
  resources->set_budget(Pool::device, kMiB);
  std::optional<Holder> holder(std::in_place, *this, kMiB);
  EXPECT_EQ(status_of([&] {
              Lease call(*resources, 0, false, soon());
              const Scratch scratch(call, 1);
            }),
            Status::deadline_passed);
  auto patient = std::async(std::launch::async, [&] { return survives_round_trip(kMiB / 2); });
  holder.reset();
  EXPECT_TRUE(patient.get());
}

TEST_F(Lanes, FullCardShrinksAFlexibleBlockAndReclaimsStacks) {
  const DeviceMemory rows = memory(kCardBytes - 5 * kMiB);
  {
    Lease call = lease();
    EXPECT_EQ(Scratch(call, kMiB, kUnlimited).size(), 4 * kMiB);
  }
  const DeviceMemory more = memory(4 * kMiB);
  EXPECT_EQ(status_of([&] { memory(kMiB); }), Status::out_of_memory);
}

TEST_F(Lanes, CardWithNoPoolStillGrowsOverflowsAndLends) {
  fake.remove_pool();
  resources->set_stack_limit(2 * kMiB);
  for (const size_t bytes : {kKiB, kMiB, 2 * kMiB}) EXPECT_TRUE(survives_round_trip(bytes)) << bytes;
  EXPECT_EQ(accounts->read(Counter::stack_overflows), 1);
  resources->take_back(resources->lend(0, 100, callers_stream()));
  resources->trim();
  EXPECT_EQ(live(Pool::device), 0);
}

TEST_F(Lanes, StreamUnderCaptureIsRefusedAndKeepsItsBlock) {
  Stream stream = callers_stream();
  std::byte* block = resources->lend(0, 100, stream);
  fake.set_capturing(stream, true);
  EXPECT_EQ(status_of([&] { lease_on(stream); }), Status::unsupported);
  EXPECT_EQ(status_of([&] { resources->lend(0, 100, stream); }), Status::unsupported);
  EXPECT_EQ(status_of([&] { resources->take_back(block); }), Status::unsupported);
  EXPECT_TRUE(survives_round_trip(100));
  fake.set_capturing(stream, false);
  EXPECT_EQ(status_of([&] { resources->take_back(block); }), Status::ok);
}

TEST_F(Lanes, OneDevicesStackGivesWayToAnothers) {
  resources->set_budget(Pool::device, 200);
  const Bytes bytes = noise(100, 0);
  for (const int device : {0, 1, 0}) EXPECT_EQ(round_trip(bytes, device), bytes);
}

TEST_F(Lanes, DetachedCallsNeverWaitAndKeepTheirOrderAcrossStreams) {
  std::vector<Stream> streams;
  std::vector<DeviceMemory> results;
  for (size_t i = 0; i < 3 * LanePool::kLanes; ++i) {
    streams.push_back(callers_stream());
    results.push_back(memory(i < 8 ? 64 : 2 * kMiB));  // The stacks also grow while they are in use.
    fake.hold(streams.back());
  }
  const int64_t before = counted->waits();
  for (size_t i = 0; i < streams.size(); ++i) detach_call(streams[i], i, results[i]);
  EXPECT_EQ(counted->waits(), before);
  for (Stream stream : streams) fake.resume(stream);
  for (size_t i = streams.size(); i-- > 0;) {
    EXPECT_TRUE(read(results[i].data(), results[i].size(), streams[i]) == Bytes(results[i].size(), i)) << i;
  }
}

TEST_F(Lanes, DetachedCallsReuseTheirOverflowBlock) {
  resources->set_stack_limit(0);
  Stream stream = callers_stream();
  const DeviceMemory result = memory(64);
  fake.hold(stream);
  for (uint8_t i = 0; i < 10; ++i) detach_call(stream, i, result);
  EXPECT_EQ(accounts->usage(Pool::device, Purpose::scratch).peak, 64);
  fake.resume(stream);
  EXPECT_THAT(read(result.data(), 64, stream), Each(9));
}

TEST_F(Lanes, UploadFollowsEarlierWorkOnTheCallersStreamButNotTheCallsOwn) {
  Stream stream = callers_stream();
  const DeviceMemory target = memory(2);
  counted->fill(target.data(), 1, 2, stream);
  Lease call = lease_on(stream);
  Bytes seen(2);
  fake.enqueue(stream, [&] { memcpy(seen.data(), target.data(), 2); });
  call.upload(target.data(), Bytes{2}.data(), 1, 1, 1);
  call.finish();
  EXPECT_THAT(seen, ElementsAre(2, 1));
}

TEST_F(Lanes, HostCallIsNotHeldUpByCallersWork) {
  const DeviceMemory result = memory(64);
  Stream stream = resources->device(0).default_stream();
  fake.hold(stream);
  for (size_t i = 0; i < 2 * LanePool::kLanes; ++i) detach_call(stream, 1, result);
  EXPECT_TRUE(survives_round_trip(100));
  resources->trim();
  EXPECT_GT(accounts->usage(Pool::device, Purpose::scratch).live, 0);

  auto waiter = std::async(std::launch::async, [&] { resources->await_detached(0); });
  fake.await_blocked_thread();
  fake.resume(stream);
  waiter.get();
  EXPECT_EQ(*result.data(), std::byte{1});
}

TEST_F(Lanes, ScratchWaitsForDetachedWorkBeforeItTakesItsStack) {
  resources->set_budget(Pool::device, 300);
  const DeviceMemory result = memory(100);
  Stream stream = callers_stream();
  fake.hold(stream);
  detach_call(stream, 3, result);
  EXPECT_EQ(status_of([&] {
              Lease call(*resources, 0, false, soon());
              const Scratch scratch(call, 200);
            }),
            Status::deadline_passed);
  fake.resume(stream);
  EXPECT_TRUE(survives_round_trip(100));
  EXPECT_THAT(read(result.data(), 100, stream), Each(3));
}

TEST_F(Lanes, AbandonedCallWaitsForItsWorkAndWritesNothingLater) {
  Bytes host(64, 9);
  bool ran = false;
  {
    Lease call = lease();
    const Scratch scratch(call, 64);
    fake.enqueue(call.stream(), [&] { ran = true; });
    call.download(host.data(), scratch.data(), 64);
    EXPECT_EQ(status_of([&] { call.detach(); }), Status::internal);
  }
  EXPECT_TRUE(ran);
  EXPECT_TRUE(survives_round_trip(64));
  EXPECT_THAT(host, Each(9));
}

TEST_F(Lanes, NewDefaultStreamFollowsTheOldOneAndTakesTheBlasHandle) {
  const DeviceMemory target = memory(1);
  Device& device = resources->device(0);
  Blas blas = device.blas();
  counted->fill(target.data(), 5, 1, device.default_stream());
  Stream stream = callers_stream();
  device.set_default_stream(stream);
  EXPECT_THAT(read(target.data(), 1, stream), ElementsAre(5));
  EXPECT_EQ(fake.stream_of(blas), stream);
  EXPECT_EQ(Lease(*resources, 0, true, {}).stream(), stream);
  resources->use_legacy_streams();
  for (const int number : {0, 1}) EXPECT_EQ(Lease(*resources, number, true, {}).stream(), nullptr);
}

TEST_F(Lanes, BlasHandleFollowsEachCallsStream) {
  for (Stream stream : {callers_stream(), callers_stream()}) EXPECT_EQ(fake.stream_of(lease_on(stream).blas()), stream);
}

TEST_F(Lanes, CallersPinnedBlockFixesTheLimit) {
  resources->set_pinned_limit(1000);
  resources->device(1);
  const std::span<std::byte> block = resources->callers_pinned_memory();
  EXPECT_EQ(block.size(), 1000);
  EXPECT_EQ(status_of([&] { resources->set_pinned_limit(2000); }), Status::unsupported);
  resources->trim();
  EXPECT_EQ(resources->callers_pinned_memory().data(), block.data());
}

TEST_F(Lanes, CallersAllocatorSuppliesRowsAndScratchAndGetsThemBack) {
  std::map<void*, size_t> out;
  const auto allocate = [&](int device, size_t bytes) -> void* {
    EXPECT_EQ(fake.context_device(), device);
    return bytes > kMiB ? nullptr : out.emplace(fake.allocate(bytes), bytes).first->first;
  };
  const auto free = [&](int device, void* memory, size_t bytes) {
    EXPECT_EQ(fake.context_device(), device);
    EXPECT_EQ(out.extract(memory).mapped(), bytes);
    fake.free(memory);
  };
  resources->set_allocator(std::make_shared<Allocator>(Allocator{allocate, free}));
  DeviceMemory rows = memory(100, 1);
  EXPECT_TRUE(survives_round_trip(100));
  EXPECT_EQ(out.size(), 2);
  EXPECT_EQ(status_of([&] { memory(2 * kMiB); }), Status::out_of_memory);
  resources->set_allocator(nullptr);
  rows = memory(100);
  EXPECT_TRUE(out.empty());
}

TEST_F(Lanes, MisalignedMemoryFromTheCallerIsHandedBack) {
  alignas(256) std::array<std::byte, 512> pool{};
  void* returned = nullptr;
  resources->set_allocator(std::make_shared<Allocator>(
      Allocator{[&](int, size_t) { return &pool[8]; }, [&](int, void* memory, size_t) { returned = memory; }}));
  EXPECT_EQ(status_of([&] { memory(8); }), Status::invalid_argument);
  EXPECT_EQ(returned, &pool[8]);
}

TEST_F(Lanes, MemoryKeepsItsResourcesAlive) {
  DeviceMemory rows = memory(100);
  resources.reset();
  EXPECT_GT(counted->live_objects(), 1);
  in_threads(1, [&](int) { rows = {}; });
  EXPECT_EQ(counted->live_objects(), 0);
}

TEST_F(Lanes, FaultIsLoggedOnceAndStaysWithItsDevice) {
  auto errors = std::make_shared<std::vector<std::string>>();
  const DeviceMemory rows = memory(100);
  EXPECT_TRUE(survives_round_trip(100));
  accounts->set_log([errors](LogLevel, const std::string& text) { errors->push_back(text); });
  counted->fail_after(3, Mode::fatal);
  EXPECT_EQ(status_of([&] { survives_round_trip(100); }), Status::device_fault);
  const int64_t before = counted->calls();
  EXPECT_THAT(error_of([&] { lease(); }).what(), HasSubstr("device 0 is unusable"));
  EXPECT_EQ(status_of([&] { memory(1); }), Status::device_fault);
  resources->collect_counters();
  EXPECT_EQ(counted->calls(), before);
  resources->trim();
  EXPECT_EQ(live(Pool::device), 100);
  EXPECT_THAT(*errors, ElementsAre(HasSubstr("device 0 faulted")));
}

TEST_F(Lanes, ForkedChildIsRefusedAndFreesHarmlessly) {
  DeviceMemory rows = memory(100);
  EXPECT_TRUE(survives_round_trip(100));
  const pid_t child = fork();
  if (child == 0) {
    const int64_t calls = counted->calls();
    const int64_t objects = counted->live_objects();
    const bool refused = std::string(error_of([&] { lease(); }).what()).find("forked") != std::string::npos;
    const bool no_devices = resources->device_count() == 0;
    resources->await_detached(0);
    resources->trim();
    rows = {};
    resources.reset();
    _exit(refused && no_devices && counted->calls() == calls && counted->live_objects() == objects ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(survives_round_trip(100));
}

TEST_F(Lanes, SeededMixOfEverythingStaysRightAndWithinBudget) {
  constexpr size_t kBudget = 256 * kKiB;
  constexpr int kThreads = 8;
  resources->set_budget(Pool::device, kBudget);
  std::array<Stream, kThreads> streams{};
  for (Stream& stream : streams) stream = callers_stream();
  in_threads(kThreads, [&](int thread) {
    std::minstd_rand random(thread + 1);
    for (uint8_t i = 0; i < 200; ++i) {
      const size_t bytes = 1 + random() % (8 * kKiB);
      switch (random() % 8) {
        case 0:
          resources->trim();
          resources->collect_counters();
          break;
        case 1:
          resources->set_stack_limit(bytes * 16);
          resources->set_pinned_limit(bytes * 64);
          break;
        case 2:
          resources->take_back(resources->lend(0, bytes, streams[thread]));
          break;
        case 3:
        case 4: {
          const DeviceMemory result = memory(bytes);
          detach_call(streams[thread], i, result);
          resources->await_detached(0);
          EXPECT_EQ(result.data()[bytes - 1], std::byte{i});
          break;
        }
        default:
          EXPECT_TRUE(survives_round_trip(8 * bytes, i));
      }
    }
  });
  EXPECT_LE(accounts->usage(Pool::device).peak, kBudget);
}

/// Goes through set-up and every kind of use, and says whether the bytes came out right.
bool use_everything(const Rig& rig) {
  static const Bytes bytes = noise(20 * kKiB, 0);
  rig.resources->set_stack_limit(48 * kKiB);
  rig.resources->set_pinned_limit(272 * kKiB);  // The mailbox, and one slot that each copy fills twice.
  const DeviceMemory rows = rig.memory(bytes.size());
  Device& device = rig.resources->device(0);
  device.blas();
  device.set_default_stream(device.copy_stream());
  {
    Lease call(*rig.resources, 0, true, {});
    const Scratch scratch(call, bytes.size());
    const Scratch overflow(call, 32 * kKiB);
    call.blas();
    call.mailbox();
    call.upload(scratch.data(), bytes.data(), bytes.size(), bytes.size(), 1);
    rig.counted->copy(rows.data(), scratch.data(), bytes.size(), call.stream());
    call.detach();
  }
  rig.resources->await_detached(0);
  rig.resources->take_back(rig.resources->lend(0, 100, device.default_stream()));
  const Bytes back = rig.read(rows.data(), bytes.size(), device.default_stream());
  const bool right = rig.round_trip(back) == bytes;
  rig.resources->collect_counters();
  rig.resources->trim();
  rig.resources->set_pinned_limit(0);
  return rig.round_trip(back) == bytes && right;
}

TEST(Sweep, EachCallFailsInTurnWithNoLeakAndARetrySucceeds) {
  for (const Mode mode : {Mode::once, Mode::fatal}) {
    int64_t refused = 0;
    for (int64_t spared = 0;; ++spared) {
      SCOPED_TRACE(spared);
      const Rig rig(std::make_shared<FakeRuntime>());
      rig.counted->fail_after(spared, mode);
      const Status status = status_of([&] { EXPECT_TRUE(use_everything(rig)); });
      rig.counted->disarm();
      if (!rig.counted->has_failed()) {
        EXPECT_EQ(status, Status::ok);
        EXPECT_GT(refused, spared / 2);
        break;
      }
      refused += status == Status::ok ? 0 : 1;
      if (mode == Mode::once) {
        EXPECT_TRUE(use_everything(rig));
      } else {
        EXPECT_THAT(status, testing::AnyOf(Status::ok, Status::device_fault));
        EXPECT_EQ(status_of([&] { rig.lease(); }), Status::device_fault);
      }
    }
  }
}

}  // namespace
}  // namespace nearside::gpu
