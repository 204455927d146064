// The order of callers' arrays, over a fake runtime of two cards whose queued work runs only when it is waited for.
#include "core/backend/caller_arrays.hpp"

#include <gtest/gtest.h>

#include <bit>

#include "cpu/backend.hpp"
#include "gpu/backend.hpp"
#include "gpu/resources/caller_streams.hpp"
#include "tests/gpu/resources/rig.hpp"

namespace nearside::gpu {
namespace {

class CallersMemory : public testing::Test {
 protected:
  void TearDown() override {
    for (void* each : allocations_) fake->free(each);
  }

  int* array(Location::Kind kind, int device = 0) {
    const DeviceScope scope(*fake, device);
    void* memory = kind == Location::Kind::device    ? fake->allocate(sizeof(int))
                   : kind == Location::Kind::managed ? fake->allocate_managed(sizeof(int))
                                                     : fake->allocate_pinned(sizeof(int));
    return new (allocations_.emplace_back(memory)) int(0);
  }

  void queue(Stream stream, std::function<void()> work, int device = 0) const {
    const DeviceScope scope(*fake, device);
    fake->enqueue(stream, std::move(work));
  }

  void run_stream(Stream stream) const { fake->wait_for_stream(stream); }

  /// A call whose kernel copies `in` to `out`.
  void queue_copy(const int* in, int* out, const CallOptions& options = {}) const {
    CallerArrays arrays(*card, options);
    const int* from = arrays.input(in, 1);
    int* to = arrays.output(out, 1);
    arrays.run([&](const CallOptions& call) {
      queue(call.stream.value_or(resources->device(0).default_stream()), [=] { *to = *from; });
    });
  }

  /// A call whose host code copies `in` to `out`, through stand-ins if `staged`.
  static void host_copy(const Backend& backend, const int* in, int* out, bool staged, const CallOptions& options = {}) {
    CallerArrays arrays(backend, options);
    const int* from = arrays.input(in, 1);
    int* to = arrays.output(out, 1);
    EXPECT_EQ(from != in, staged);
    EXPECT_EQ(to != out, staged);
    arrays.run([&](const CallOptions& call) {
      EXPECT_FALSE(call.stream);
      *to = *from;
    });
  }

  std::shared_ptr<FakeRuntime> fake = std::make_shared<FakeRuntime>(2);
  std::shared_ptr<Resources> resources = std::make_shared<Resources>(fake);
  std::shared_ptr<Backend> host = cpu::make_backend(resources->accounts(), make_caller_memory(resources));
  std::shared_ptr<Backend> card = make_backend(resources, 0, host);
  Stream legacy = nullptr;

 private:
  std::vector<void*> allocations_;
};

TEST_F(CallersMemory, RunsBetweenTheWorkOfTheLegacyStreamIfNoneIsNamed) {
  int* in = array(Location::Kind::device);
  int* out = array(Location::Kind::device);
  int seen = 0;
  queue(legacy, [&] { *in = 7; });
  queue_copy(in, out);
  EXPECT_EQ(*out, 0) << "the host waited";
  queue(legacy, [&] { seen = *out; });
  run_stream(legacy);
  EXPECT_EQ(seen, 7);
}

TEST_F(CallersMemory, LeavesTheLegacyStreamAloneIfOneIsNamed) {
  int* in = array(Location::Kind::device);
  int* out = array(Location::Kind::device);
  const Owned stream = make_stream(*fake);
  queue(legacy, [&] { *in = -1; });
  queue(stream.get(), [&] { *in = 7; });
  queue_copy(in, out, on(stream.get()));
  run_stream(stream.get());
  EXPECT_EQ(*out, 7);
  resources->device(0).set_default_stream(stream.get());
  queue_copy(in, out);
  run_stream(stream.get());
  EXPECT_EQ(*in, 7);
}

TEST_F(CallersMemory, CompletesAManagedOutput) {
  int* in = array(Location::Kind::device);
  int* out = array(Location::Kind::managed);
  const Owned stream = make_stream(*fake);
  *in = 7;
  queue_copy(in, out, on(stream.get()));
  EXPECT_EQ(*out, 7);
}

TEST_F(CallersMemory, WaitsForWorkOnPinnedArrays) {
  int* in = array(Location::Kind::pinned);
  int* out = array(Location::Kind::pinned);
  int value = 0;
  for (const Backend* backend : {card.get(), host.get()}) {
    for (Stream stream : {legacy, resources->device(0).default_stream()}) {
      queue(stream, [&] { *in = ++value; });
      host_copy(*backend, in, out, /*staged=*/false);
      EXPECT_EQ(*out, value);
    }
  }
  EXPECT_EQ(value, 4);
}

TEST_F(CallersMemory, CopiesWhatTheBackEndCannotRead) {
  int* in = array(Location::Kind::device, 1);
  int* out = array(Location::Kind::device, 1);
  const Owned stream = [&] {
    const DeviceScope scope(*fake, 1);
    return make_stream(*fake);
  }();
  int value = 0;
  for (const Backend* backend : {card.get(), host.get()}) {
    queue(
        legacy, [&] { *in = ++value; }, 1);
    host_copy(*backend, in, out, /*staged=*/true);
    EXPECT_EQ(*out, value);
    queue(
        stream.get(), [&] { *in = ++value; }, 1);
    host_copy(*backend, in, out, /*staged=*/true, on(stream.get()));
    EXPECT_EQ(*out, value);
  }
  EXPECT_EQ(value, 4);
}

TEST_F(CallersMemory, CarriesThePerThreadStreamToAnotherThread) {
  auto* const per_thread = std::bit_cast<Stream>(uintptr_t{2});
  int* in = array(Location::Kind::device);
  int* out = array(Location::Kind::device);
  queue(per_thread, [&] { *in = 7; });
  CallerArrays arrays(*card, on(per_thread));
  const int* from = arrays.input(in, 1);
  int* to = arrays.output(out, 1);
  arrays.hand_over();
  in_threads(1, [&](int) { arrays.run([&](const CallOptions& call) { queue(*call.stream, [=] { *to = *from; }); }); });
  EXPECT_EQ(*out, 7);
}

TEST_F(CallersMemory, GivesUpOnAHeldStreamAtTheDeadline) {
  int* in = array(Location::Kind::pinned);
  fake->hold(legacy);
  EXPECT_EQ(status_of([&] { host_copy(*card, in, in, /*staged=*/false, soon()); }), Status::deadline_passed);
  fake->resume(legacy);
}

TEST_F(CallersMemory, RefusesToTouchTheLegacyStreamDuringACapture) {
  int* in = array(Location::Kind::device);
  fake->set_capturing(legacy, true);
  EXPECT_THAT(error_of([&] { queue_copy(in, in); }).what(), testing::HasSubstr("name a stream"));
}

}  // namespace
}  // namespace nearside::gpu
