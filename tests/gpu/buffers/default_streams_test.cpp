// Buffers, shares and Arrow batches whose memory is still being written on a stream. The fake runtime runs queued work
// only once something waits for it, so a missing order shows as old bytes.
#include "tests/gpu/buffers/fixture.hpp"

namespace nearside::gpu {
namespace {

constexpr void* kLegacy = nullptr;
constexpr std::array kCudaKinds{NEARSIDE_BUFFER_DEVICE, NEARSIDE_BUFFER_PINNED, NEARSIDE_BUFFER_MANAGED};

class DefaultStreams : public Pipeline {
 protected:
  /// Queues a fill as another library would, behind some milliseconds of other work on a real GPU.
  void fill_late(void* data, size_t bytes, uint8_t value, Stream stream = kLegacy, int device = 0) {
    if (GetParam() && !ballast_) ballast_.emplace(make(kBallastBytes));
    const DeviceScope scope(*rig->counted, device);
    for (int i = 0; ballast_ && i < 64; ++i) rig->counted->fill(facts(*ballast_).data, i, kBallastBytes, stream);
    rig->counted->fill(data, value, bytes, stream);
  }
  void fill_late(const ScopedBuffer& buffer, uint8_t value) {
    fill_late(facts(buffer).data, facts(buffer).bytes, value);
  }

 private:
  static constexpr size_t kBallastBytes = size_t{256} << 20;
  std::optional<ScopedBuffer> ballast_;
};
INSTANTIATE_TEST_SUITE_P(On, DefaultStreams, testing::Bool(),
                         [](const testing::TestParamInfo<bool>& real) { return real.param ? "gpu" : "fake"; });

TEST_P(DefaultStreams, ReadsCopiesAndMapsFollowTheLegacyStream) {
  for (const int kind : kCudaKinds) {
    SCOPED_TRACE(kind);
    const ScopedBuffer buffer = holding(Bytes(64), kind);
    const ScopedBuffer other = holding(Bytes(64));
    fill_late(buffer, 1);
    EXPECT_EQ(contents(buffer), Bytes(64, 1));
    fill_late(buffer, 2);
    ASSERT_OK(nearside_buffer_copy(other, 0, buffer, 0, 64, nullptr));
    EXPECT_EQ(contents(other), Bytes(64, 2));
    fill_late(buffer, 3);
    ASSERT_OK(nearside_buffer_write(other, 0, facts(buffer).data, 64, nullptr));
    EXPECT_EQ(contents(other), Bytes(64, 3));
    fill_late(buffer, 4);
    void* host = nullptr;
    ASSERT_OK(nearside_buffer_map(buffer, 0, 64, NEARSIDE_MAP_READ, nullptr, &host));
    EXPECT_EQ(static_cast<uint8_t*>(host)[63], 4);
    ASSERT_OK(nearside_buffer_unmap(buffer, host, nullptr));
  }
}

TEST_P(DefaultStreams, WritesAndFillsFollowTheLegacyStreamAndItFollowsThem) {
  for (const int kind : kCudaKinds) {
    SCOPED_TRACE(kind);
    const ScopedBuffer buffer = holding(Bytes(64), kind);
    fill_late(buffer, 1);
    ASSERT_OK(nearside_buffer_write(buffer, 0, Bytes(64, 2).data(), 64, nullptr));
    EXPECT_EQ(rig->read(facts(buffer).data, 64, kLegacy), Bytes(64, 2));
    fill_late(buffer, 3);
    ScopedEvent done;
    auto queued = sized<nearside_order>();
    queued.p_done = done;
    ASSERT_OK(nearside_buffer_fill(buffer, 0, 64, "\4", 1, &queued));
    EXPECT_EQ(rig->read(facts(buffer).data, 64, kLegacy), Bytes(64, 4));
  }
}

TEST_P(DefaultStreams, APatternAndAGatheredWriteMayComeFromCudaMemory) {
  for (const int kind : kCudaKinds) {
    SCOPED_TRACE(kind);
    const ScopedBuffer source = holding(Bytes(2), kind);
    const ScopedBuffer target = holding(Bytes(4));
    fill_late(source, 5);
    ASSERT_OK(nearside_buffer_fill(target, 0, 4, facts(source).data, 2, nullptr));
    EXPECT_EQ(contents(target), Bytes(4, 5));
    Scoped<nearside_buffer_writer, nearside_buffer_writer_free> writer;
    ASSERT_OK(nearside_buffer_writer_new(writer, target));
    ASSERT_OK(nearside_buffer_writer_set_buffer_size(writer, 64));
    ASSERT_OK(nearside_buffer_writer_write(writer, "\1", 1));
    fill_late(source, 6);
    ASSERT_OK(nearside_buffer_writer_write(writer, facts(source).data, 2));
    ASSERT_OK(nearside_buffer_writer_write(writer, "\2", 1));
    ASSERT_OK(nearside_buffer_writer_flush(writer));
    EXPECT_EQ(contents(target), (Bytes{1, 6, 6, 2}));
  }
}

TEST_P(DefaultStreams, ACopyFollowsTheLegacyStreamOfItsSourcesCard) {
  if (rig->resources->device_count() < 2) GTEST_SKIP() << "it takes two GPUs";
  const ScopedBuffer source = make(64, NEARSIDE_BUFFER_DEVICE, nullptr, 1);
  const ScopedBuffer target = holding(Bytes(64));
  fill_late(facts(source).data, 64, 7, kLegacy, 1);
  ASSERT_OK(nearside_buffer_copy(target, 0, source, 0, 64, nullptr));
  EXPECT_EQ(contents(target), Bytes(64, 7));
}

TEST_P(DefaultStreams, AShareWaitsForTheLegacyStream) {
  const ScopedBuffer buffer = holding(Bytes(64));
  Stream elsewhere = rig->callers_stream();
  fill_late(buffer, 8);
  Scoped<nearside_share, nearside_share_free> share;
  ASSERT_OK(nearside_buffer_share(share, buffer));
  EXPECT_EQ(rig->read(facts(buffer).data, 64, elsewhere), Bytes(64, 8));
}

TEST_P(DefaultStreams, AMappingForWritingKeepsTheBytesThatAreNotWritten) {
  const ScopedBuffer buffer = holding({1, 2, 3, 4});
  void* host = nullptr;
  ASSERT_OK(nearside_buffer_map(buffer, 0, 4, NEARSIDE_MAP_WRITE, nullptr, &host));
  static_cast<uint8_t*>(host)[1] = 9;
  ASSERT_OK(nearside_buffer_unmap(buffer, host, nullptr));
  EXPECT_EQ(contents(buffer), (Bytes{1, 9, 3, 4}));
}

TEST_P(DefaultStreams, SelectorsAndMergesTakeDeviceMemoryOrRefuseIt) {
  if (!GetParam()) GTEST_SKIP() << "these calls take no resources, so the fake cannot get behind them";
  constexpr idx_t kOnes = 0x0101'0101'0101'0101;
  const ScopedBuffer memory = holding(Bytes(16));
  auto* labels = static_cast<idx_t*>(facts(memory).data);
  fill_late(labels, 8, 1);
  Scoped<FaissIDSelector, faiss_IDSelector_free> selector;
  ASSERT_OK(faiss_IDSelectorBatch_new(reinterpret_cast<FaissIDSelectorBatch**>(&selector.handle), 1, labels));
  EXPECT_EQ(faiss_IDSelector_is_member(selector, kOnes), 1);
  FaissIDSelectorBitmap* bitmap = nullptr;
  EXPECT_NE(faiss_IDSelectorBitmap_new(&bitmap, 8, static_cast<uint8_t*>(facts(memory).data)), 0);
  EXPECT_THAT(faiss_get_last_error(), testing::HasSubstr("bitmap is device memory"));

  const float distance = 1;
  const float* distances = &distance;
  const idx_t* part = labels;
  fill_late(labels, 8, 2);
  ASSERT_OK(nearside_merge_results(METRIC_L2, 1, 1, 1, &distances, &part, nullptr, labels + 1));
  EXPECT_EQ(contents(memory), Bytes(16, 2));
}

/// One row with no sync event. Its id is the first 8 of `bytes`, its vector of uint8 the next 2, and its bitmap the
/// last.
struct OneRowBatch {
  OneRowBatch(const void* bytes, ArrowDeviceType type) {
    const auto* start = static_cast<const uint8_t*>(bytes);
    buffers = {nullptr, start + 8, nullptr, start, start + 10, nullptr};
    batch.device_type = type;
  }
  static void keep(auto* /*released*/) {}

  std::array<const void*, 6> buffers{};
  ArrowSchema types[3] = {{"+w:2", "v", nullptr, 0, 1, type_list + 2, nullptr, keep, nullptr},
                          {"l", "id", nullptr, 0, 0, nullptr, nullptr, keep, nullptr},
                          {"C", "item", nullptr, 0, 0, nullptr, nullptr, keep, nullptr}};
  ArrowSchema* type_list[3] = {types, types + 1, types + 2};
  ArrowSchema schema{"+s", "", nullptr, 0, 2, type_list, nullptr, keep, nullptr};
  ArrowArray arrays[3] = {{1, -1, 0, 1, 1, &buffers[4], array_list + 2, nullptr, keep, nullptr},
                          {1, 0, 0, 2, 0, &buffers[2], nullptr, nullptr, keep, nullptr},
                          {2, 0, 0, 2, 0, buffers.data(), nullptr, nullptr, keep, nullptr}};
  ArrowArray* array_list[3] = {arrays, arrays + 1, arrays + 2};
  ArrowDeviceArray batch{{1, 0, 0, 1, 2, &buffers[5], array_list, nullptr, keep, nullptr}, 0, 0, nullptr, {}};
};

TEST_P(DefaultStreams, AnyIndexTakesABatchInCudaMemoryInStreamOrder) {
  constexpr std::array kTypes{ARROW_DEVICE_CUDA, ARROW_DEVICE_CUDA_HOST, ARROW_DEVICE_CUDA_MANAGED};
  constexpr int64_t kOnes = 0x0101'0101'0101'0101;
  const auto first_int64 = [&](const ArrowArray* column) {
    int64_t value = 0;
    std::memcpy(&value, rig->read(column->buffers[1], 8, kLegacy).data(), 8);
    return value;
  };
  const auto add_and_search = [&](FaissIndex* index, int kind, Stream stream) {
    auto options = sized<nearside_call_options>();
    options.use_stream = stream != kLegacy ? 1 : 0;
    options.stream = stream;
    const ScopedBuffer memory = holding(Bytes(11), kind);
    const OneRowBatch row(facts(memory).data, kTypes[kind]);
    ASSERT_OK(faiss_Index_reset(index));
    fill_late(facts(memory).data, 11, 1, stream);
    ASSERT_OK(nearside_index_add_batch(index, &row.schema, &row.batch, "v", "id", &options));
    std::array<float, 2> stored{};
    ASSERT_OK(faiss_Index_reconstruct(index, kOnes, stored.data()));
    EXPECT_THAT(stored, testing::ElementsAre(1, 1));

    fill_late(facts(memory).data, 11, 3, stream);
    ArrowSchema schema{};
    ArrowDeviceArray found{};
    ASSERT_OK(nearside_index_search_batch(index, &row.schema, &row.batch, "v", "id", 1, &options, &schema, &found));
    if (stream != kLegacy) rig->read(facts(memory).data, 1, stream);
    EXPECT_EQ(first_int64(found.array.children[0]), 3 * kOnes);
    EXPECT_EQ(first_int64(found.array.children[1]->children[0]), kOnes);
    schema.release(&schema);
    found.array.release(&found.array);
  };
  for (const int device : {int{NEARSIDE_DEVICE_CPU}, 0}) {
    if (device == 0 && !GetParam()) continue;  // The fake's kernels do nothing.
    ScopedIndex index;
    ScopedIndex shards;
    ASSERT_OK(nearside_index_new(index, 2, "IDMap2,Flat", METRIC_L2, device, resources));
    const std::array devices{device, device};
    const std::array<FaissGpuResourcesProvider*, 2> providers{resources, resources};
    ASSERT_OK(nearside_index_distribute(shards, index, NEARSIDE_SHARDS, 2, devices.data(), providers.data()));
    for (const int kind : kCudaKinds) {
      if (kind == NEARSIDE_BUFFER_MANAGED && !GetParam()) continue;  // The fake's belongs to no device.
      SCOPED_TRACE(testing::Message() << "device " << device << ", kind " << kind);
      for (Stream stream : {kLegacy, rig->callers_stream()}) {
        add_and_search(index, kind, stream);
        add_and_search(shards, kind, stream);
      }
    }
  }
}

TEST_P(DefaultStreams, PackingFollowsTheLegacyStream) {
  const ScopedBuffer memory = holding(Bytes(11), NEARSIDE_BUFFER_PINNED);
  const OneRowBatch row(facts(memory).data, ARROW_DEVICE_CUDA_HOST);
  fill_late(memory, 1);
  const nearside_buffer_options on_host{sizeof on_host, NEARSIDE_BUFFER_HOST, 0, 0, 0, nullptr};
  ScopedBuffer packed;
  ASSERT_OK(nearside_batch_pack(packed, resources, &row.schema, &row.batch, &on_host));
  ArrowSchema schema{};
  ArrowDeviceArray view{};
  ASSERT_OK(nearside_batch_view(packed, &schema, &view));
  EXPECT_EQ(view.array.children[0]->null_count, 0);
  EXPECT_EQ(*static_cast<const uint8_t*>(view.array.children[1]->buffers[1]), 1);
  schema.release(&schema);
  view.array.release(&view.array);
}

}  // namespace
}  // namespace nearside::gpu
