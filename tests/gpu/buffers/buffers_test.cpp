#include <dlfcn.h>

#include "tests/gpu/buffers/fixture.hpp"

namespace nearside::gpu {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr std::array kKinds{NEARSIDE_BUFFER_DEVICE, NEARSIDE_BUFFER_PINNED, NEARSIDE_BUFFER_MANAGED,
                            NEARSIDE_BUFFER_HOST};
constexpr uint8_t kSeven = 7;

TEST_P(Pipeline, CopiesBetweenAllKindsAndCountsThem) {
  const Bytes bytes = noise(100'001, 1);
  for (const int from_kind : kKinds) {
    for (const int to_kind : kKinds) {
      const ScopedBuffer from = holding(bytes, from_kind);
      const ScopedBuffer to = make(bytes.size() - 1, to_kind, nullptr, GetParam() ? 0 : 1);
      ASSERT_OK(nearside_buffer_copy(to, 0, from, 1, bytes.size() - 1, nullptr));
      EXPECT_TRUE(contents(to) == Bytes(bytes.begin() + 1, bytes.end())) << from_kind << " to " << to_kind;
      EXPECT_EQ(live(Pool::device) + live(Pool::pinned) + live(Pool::host), 2 * bytes.size() - 1);
    }
  }
}

TEST_P(Pipeline, FillsAndMapsAllKinds) {
  for (const int kind : kKinds) {
    const ScopedBuffer buffer = holding(Bytes(11, 9), kind);
    ASSERT_OK(nearside_buffer_fill(buffer, 1, 9, "\1\2\3", 3, nullptr));
    void* host = nullptr;
    ASSERT_OK(nearside_buffer_map(buffer, 2, 2, NEARSIDE_MAP_READ_WRITE, nullptr, &host));
    static_cast<uint8_t*>(host)[1] += 40;
    ASSERT_OK(nearside_buffer_unmap(buffer, host, nullptr));
    EXPECT_REFUSED(nearside_buffer_unmap(buffer, host, nullptr), INVALID_ARGUMENT, "not a mapping");
    if (kind == NEARSIDE_BUFFER_MANAGED) {
      EXPECT_OK(nearside_buffer_migrate(buffer, 0, nullptr));
      EXPECT_OK(nearside_buffer_migrate(buffer, -1, nullptr));
    }
    EXPECT_THAT(contents(buffer), ElementsAre(9, 1, 2, 43, 1, 2, 3, 1, 2, 3, 9)) << kind;
  }
}

TEST_P(Pipeline, RefusesBadBufferArguments) {
  const ScopedBuffer buffer = holding({1, 2, 3, 4});
  ScopedBuffer other;
  EXPECT_REFUSED(nearside_buffer_write(buffer, 2, "abc", 3, nullptr), INVALID_ARGUMENT, "offset is 2 and bytes is 3");
  EXPECT_REFUSED(nearside_buffer_slice(other, buffer, SIZE_MAX, 2), INVALID_ARGUMENT, "buffer's 4");
  EXPECT_REFUSED(nearside_buffer_copy(buffer, 0, buffer, 1, 2, nullptr), INVALID_ARGUMENT, "overlap");
  EXPECT_REFUSED(nearside_buffer_fill(buffer, 0, 4, "abc", 3, nullptr), INVALID_ARGUMENT, "multiple of 3");
  EXPECT_REFUSED(nearside_buffer_migrate(buffer, -1, nullptr), UNSUPPORTED, "managed");
  ASSERT_OK(nearside_resources_set_budget(resources, NEARSIDE_MEMORY_DEVICE, 100));
  EXPECT_REFUSED(nearside_buffer_new(other, resources, 97, nullptr), OVER_BUDGET, "for buffers");
  EXPECT_THAT(contents(buffer), ElementsAre(1, 2, 3, 4));
}

TEST_P(Pipeline, WrappedMemoryIsReleasedAfterItsSlicesAndQueuedWork) {
  const ScopedBuffer pinned = holding(Bytes(64), NEARSIDE_BUFFER_PINNED);
  auto* data = static_cast<uint8_t*>(facts(pinned).data);
  ScopedBuffer view;
  ScopedBuffer slice;
  ASSERT_OK(nearside_buffer_wrap(
      view, resources, data, 64, nullptr,
      [](void* seen) { static_cast<uint8_t*>(seen)[0] += static_cast<uint8_t*>(seen)[63] + 1; }, data));
  EXPECT_EQ(facts(view).kind, NEARSIDE_BUFFER_PINNED);
  ASSERT_OK(nearside_buffer_slice(slice, view, 32, 32));
  view.reset();
  EXPECT_EQ(data[0], 0);
  const nearside_order order = queued_on(rig->callers_stream());
  ASSERT_OK(nearside_buffer_fill(slice, 0, 32, &kSeven, 1, &order));
  slice.reset();
  EXPECT_EQ(data[0], 8);
}

TEST_P(Pipeline, EventsOrderStreams) {
  const ScopedBuffer buffer = holding(Bytes(1 << 20));
  ScopedEvent filled;
  const nearside_order first = queued_on(rig->callers_stream(), filled);
  const int64_t waits = rig->counted->waits();
  ASSERT_OK(nearside_buffer_fill(buffer, 0, 1 << 20, &kSeven, 1, &first));
  EXPECT_EQ(rig->counted->waits(), waits);
  const nearside_order second = after(filled);
  EXPECT_TRUE(contents(buffer, &second) == Bytes(1 << 20, 7));
  int happened = 0;
  ASSERT_OK(nearside_event_poll(filled, &happened));
  EXPECT_EQ(happened, 1);
}

TEST_P(Pipeline, BoundMemoryIsReusedInStreamOrderAndYieldsToTheBudget) {
  Stream stream = rig->callers_stream();
  const nearside_order elsewhere = queued_on(rig->callers_stream());
  const ScopedBuffer kept = make(4096);
  ScopedBuffer first = make(4096, NEARSIDE_BUFFER_DEVICE, stream);
  const nearside_order here = queued_on(stream);
  ASSERT_OK(nearside_buffer_fill(first, 0, 4096, &kSeven, 1, &here));
  ASSERT_OK(nearside_buffer_copy(kept, 0, first, 0, 4096, &elsewhere));
  const void* address = facts(first).data;
  const int64_t costly = rig->counted->waits() + rig->counted->allocations();
  first.reset();
  ScopedBuffer second = make(4000, NEARSIDE_BUFFER_DEVICE, stream);
  EXPECT_EQ(rig->counted->waits() + rig->counted->allocations(), costly);
  EXPECT_EQ(facts(second).data, address);
  ASSERT_OK(nearside_buffer_fill(second, 0, 4000, "", 1, nullptr));
  EXPECT_THAT(contents(kept), Each(7));
  second.reset();
  ASSERT_OK(nearside_resources_set_budget(resources, NEARSIDE_MEMORY_DEVICE, 8192));
  EXPECT_EQ(facts(make(4096)).bytes, 4096);
}

TEST_P(Pipeline, ThreadsShareTheCache) {
  const std::array streams{rig->callers_stream(), rig->callers_stream()};
  in_threads(4, [&](int thread) {
    for (int turn = 0; turn < 30; ++turn) {
      const ScopedBuffer buffer = make(512, NEARSIDE_BUFFER_DEVICE, streams[thread % 2]);
      EXPECT_OK(nearside_buffer_fill(buffer, 0, 512, &thread, 1, nullptr));
      EXPECT_THAT(contents(buffer), Each(thread));
    }
  });
}

TEST_P(Pipeline, WritesAndReadsLikeAFile) {
  const ScopedBuffer buffer = holding(Bytes(8));
  Scoped<nearside_buffer_writer, nearside_buffer_writer_free> writer;
  ASSERT_OK(nearside_buffer_writer_new(writer, buffer));
  ASSERT_OK(nearside_buffer_writer_set_buffer_size(writer, 4));
  ASSERT_OK(nearside_buffer_writer_write(writer, "\1\2", 2));
  EXPECT_THAT(contents(buffer), Each(0));
  ASSERT_OK(nearside_buffer_writer_write(writer, "\3\4\5\6", 4));
  EXPECT_REFUSED(nearside_buffer_writer_write(writer, "abc", 3), INVALID_ARGUMENT, "position is 6");
  ASSERT_OK(nearside_buffer_writer_write_at(writer, 7, "\7", 1));
  writer.reset();
  Scoped<nearside_buffer_reader, nearside_buffer_reader_free> reader;
  ScopedBuffer slice;
  Bytes rest(9);
  size_t count = 0;
  ASSERT_OK(nearside_buffer_reader_new(reader, buffer));
  ASSERT_OK(nearside_buffer_reader_seek(reader, 1));
  ASSERT_OK(nearside_buffer_reader_slice(reader, 3, slice));
  ASSERT_OK(nearside_buffer_reader_read(reader, rest.data(), 9, &count));
  rest.resize(count);
  EXPECT_THAT(contents(slice), ElementsAre(2, 3, 4));
  EXPECT_THAT(rest, ElementsAre(5, 6, 0, 7));
}

TEST_P(Pipeline, ReportsItsContextAndMemory) {
  const ScopedBuffer device = make(1000);
  const ScopedBuffer pinned = make(8, NEARSIDE_BUFFER_PINNED);
  void* found = nullptr;
  size_t bytes = 0;
  ASSERT_OK(nearside_resources_context(resources, 0, &found));
  EXPECT_OK(nearside_resources_adopt_context(resources, found, nullptr));
  if (!GetParam()) {
    EXPECT_REFUSED(nearside_resources_adopt_context(resources, &bytes, nullptr), UNSUPPORTED, "already");
  }
  EXPECT_OK(nearside_resources_synchronize(resources, 0));
  ASSERT_OK(nearside_resources_allocated(resources, 0, &bytes, nullptr));
  EXPECT_EQ(bytes, 1000);
  ASSERT_OK(nearside_resources_device_address(resources, 0, facts(pinned).data, &found));
  EXPECT_EQ(found, facts(pinned).data);
  EXPECT_REFUSED(nearside_resources_device_address(resources, 0, &bytes, &found), INVALID_ARGUMENT, "not pinned");
}

TEST_P(Pipeline, WorksInAnAdoptedContext) {
  int stand_in = 0;
  void* context = &stand_in;
  if (GetParam()) {
    void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
    ASSERT_NE(driver, nullptr);
    ASSERT_EQ(reinterpret_cast<int (*)(void**, unsigned, int)>(dlsym(driver, "cuCtxCreate_v2"))(&context, 0, 0), 0);
    ASSERT_EQ(reinterpret_cast<int (*)(void**)>(dlsym(driver, "cuCtxPopCurrent_v2"))(&context), 0);
  }
  int device = -1;
  void* used = nullptr;
  ASSERT_OK(nearside_resources_adopt_context(resources, context, &device));
  ASSERT_OK(nearside_resources_context(resources, 0, &used));
  EXPECT_EQ(device, 0);
  EXPECT_EQ(used, context);
  const ScopedBuffer bound = make(2, NEARSIDE_BUFFER_DEVICE, rig->callers_stream());
  ASSERT_OK(nearside_buffer_copy(bound, 0, holding({1, 2}), 0, 2, nullptr));
  EXPECT_THAT(contents(bound), ElementsAre(1, 2));
  if (!GetParam()) return;
  const std::array<float, 3> rows{0, 4, 9};
  idx_t label = -1;
  ScopedIndex index;
  ASSERT_OK(nearside_index_new(index, 1, "Flat", METRIC_L2, 0, resources));
  ASSERT_OK(nearside_index_add(index, 3, rows.data(), nullptr, nullptr));
  ASSERT_OK(nearside_index_search(index, 1, &rows[1], 1, nullptr, &label, nullptr));
  EXPECT_EQ(label, 1);
}

// The rig checks at its end that nothing leaked.
TEST_P(Pipeline, SurvivesTheFailureOfEachCall) {
  const nearside_buffer_options bound{sizeof bound, 0, 0, 1, 0, rig->callers_stream()};
  const nearside_order order = queued_on(rig->callers_stream());
  for (int64_t spared = 0; spared == 0 || rig->counted->has_failed(); ++spared) {
    rig->counted->fail_after(spared);
    ScopedBuffer buffer;
    Bytes back(4);
    const bool failed = nearside_buffer_new(buffer, resources, 4, &bound) ||
                        nearside_buffer_write(buffer, 0, "\1\2\3\4", 4, &order) ||
                        nearside_buffer_read(buffer, 0, back.data(), 4, &order);
    rig->counted->disarm();
    EXPECT_TRUE(failed ? rig->counted->has_failed() : back == Bytes({1, 2, 3, 4})) << spared;
    buffer.reset();
    EXPECT_EQ(live(Pool::device), 0);
  }
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(On, Pipeline, testing::Bool(), [](const auto& each) { return each.param ? "gpu" : "fake"; });

}  // namespace nearside::gpu
