// Arrow batches, other processes and callers' kernels.
#include <spawn.h>
#include <sys/wait.h>

#include <numeric>

#include "tests/gpu/buffers/fixture.hpp"

namespace nearside::gpu {
namespace {

using testing::ElementsAreArray;
using ScopedShare = Scoped<nearside_share, nearside_share_free>;
using ScopedProgram = Scoped<nearside_program, nearside_program_free>;

#ifdef NEARSIDE_HAS_GPU
constexpr bool kHasKernels = true;
#else
constexpr bool kHasKernels = false;
#endif

/// Rows 3 to 11 of twelve, in which row i has the vector (i, i) and the id 100 + i.
struct SampleBatch {
  SampleBatch() {
    for (int i = 0; i < 24; ++i) values[i] = std::floor(static_cast<float>(i) / 2);
    std::iota(ids.begin(), ids.end(), 100);
  }
  static void keep(auto* /*released*/) {}

  std::array<float, 24> values{};
  std::array<int64_t, 12> ids{};
  uint16_t valid = 0xFFFE;
  const void* buffers[6] = {nullptr, values.data(), nullptr, ids.data(), &valid, nullptr};
  ArrowSchema types[3] = {{"+w:2", "v", nullptr, 0, 1, type_list + 2, nullptr, keep, nullptr},
                          {"l", "id", nullptr, 0, 0, nullptr, nullptr, keep, nullptr},
                          {"f", "item", nullptr, 0, 0, nullptr, nullptr, keep, nullptr}};
  ArrowSchema* type_list[3] = {types, types + 1, types + 2};
  ArrowSchema schema{"+s", "", nullptr, 0, 2, type_list, nullptr, keep, nullptr};
  ArrowArray arrays[3] = {{12, -1, 0, 1, 1, buffers + 4, array_list + 2, nullptr, keep, nullptr},
                          {12, 0, 0, 2, 0, buffers + 2, nullptr, nullptr, keep, nullptr},
                          {24, 0, 0, 2, 0, buffers, nullptr, nullptr, keep, nullptr}};
  ArrowArray* array_list[3] = {arrays, arrays + 1, arrays + 2};
  ArrowDeviceArray batch{
      {9, 0, 3, 1, 2, buffers + 5, array_list, nullptr, keep, nullptr}, -1, ARROW_DEVICE_CPU, nullptr, {}};
};
constexpr std::array<int64_t, 9> kSampleIds{103, 104, 105, 106, 107, 108, 109, 110, 111};

struct OwnedBatch {
  ~OwnedBatch() {
    if (schema.release != nullptr) schema.release(&schema);
    if (batch.array.release != nullptr) batch.array.release(&batch.array);
  }
  /// The values of a column of int64, or of lists of one.
  std::vector<int64_t> column(int number, const Rig& rig) const {
    const ArrowArray* array = batch.array.children[number];
    if (array->n_children > 0) array = array->children[0];
    if (batch.sync_event != nullptr) rig.counted->wait_for_event(*static_cast<Event*>(batch.sync_event));
    const Bytes bytes = rig.read(array->buffers[1], 8 * array->length, nullptr);
    std::vector<int64_t> values(array->length);
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }
  ArrowSchema schema{};
  ArrowDeviceArray batch{};
};

TEST_P(Pipeline, PacksAddsAndSearchesASlicedBatch) {
  for (const int device : {int{NEARSIDE_DEVICE_CPU}, 0}) {
    if (device == 0 && !kHasKernels) continue;
    const nearside_buffer_options where{
        sizeof where, device == 0 ? NEARSIDE_BUFFER_DEVICE : NEARSIDE_BUFFER_HOST, 0, 0, 0, nullptr};
    SampleBatch sample;
    ScopedBuffer packed;
    ScopedIndex index;
    OwnedBatch view;
    OwnedBatch found;
    ASSERT_OK(nearside_batch_pack(packed, resources, &sample.schema, &sample.batch, &where));
    ASSERT_OK(nearside_batch_view(packed, &view.schema, &view.batch));
    ASSERT_OK(nearside_buffer_write(packed, 40, "?", 1, nullptr));
    EXPECT_REFUSED(nearside_batch_view(packed, &found.schema, &found.batch), INVALID_ARGUMENT, "checksum");
    packed.reset();
    EXPECT_EQ(view.batch.device_type, device == 0 ? ARROW_DEVICE_CUDA : ARROW_DEVICE_CPU);
    ASSERT_OK(nearside_index_new(index, 2, "IDMap,Flat", METRIC_L2, device, resources));
    ASSERT_OK(nearside_index_add_batch(index, &view.schema, &view.batch, nullptr, "id", nullptr));
    ASSERT_OK(nearside_index_search_batch(index, &view.schema, &view.batch, "v", "id", 1, nullptr, &found.schema,
                                          &found.batch));
    EXPECT_THAT(found.column(0, *rig), ElementsAreArray(kSampleIds));
    if (GetParam() || device != 0) {
      EXPECT_THAT(found.column(1, *rig), ElementsAreArray(kSampleIds));
    }

    sample.valid &= ~(1 << 10);
    OwnedBatch holed;
    ASSERT_OK(nearside_batch_pack(packed, resources, &sample.schema, &sample.batch, &where));
    ASSERT_OK(nearside_batch_view(packed, &holed.schema, &holed.batch));
    EXPECT_REFUSED(nearside_index_add_batch(index, &holed.schema, &holed.batch, "v", "id", nullptr), INVALID_ARGUMENT,
                   "row 7 of batch has a null vector");
    EXPECT_REFUSED(nearside_index_add_batch(index, &sample.schema, &sample.batch, "v", "id", nullptr), INVALID_ARGUMENT,
                   "row 7");
    EXPECT_EQ(faiss_Index_ntotal(index), 9);
  }
}

TEST_P(Pipeline, ReadsABatchAfterItsSyncEvent) {
  SampleBatch sample;
  const ScopedBuffer ids = holding(Bytes(96), NEARSIDE_BUFFER_PINNED);
  const int64_t id = 42;
  ScopedEvent filled;
  const nearside_order order = queued_on(rig->callers_stream(), filled);
  ASSERT_OK(nearside_buffer_fill(ids, 0, 96, &id, 8, &order));
  void* event = nullptr;
  ASSERT_OK(nearside_event_native(filled, &event));
  sample.buffers[3] = facts(ids).data;
  sample.batch.device_type = ARROW_DEVICE_CUDA_HOST;
  sample.batch.sync_event = &event;
  ScopedBuffer packed;
  OwnedBatch view;
  ASSERT_OK(nearside_batch_pack(packed, resources, &sample.schema, &sample.batch, nullptr));
  ASSERT_OK(nearside_batch_view(packed, &view.schema, &view.batch));
  EXPECT_EQ(view.column(1, *rig), std::vector<int64_t>(9, 42));
}

std::string bytes_of(const nearside_share* share) {
  const void* bytes = nullptr;
  size_t size = 0;
  EXPECT_OK(nearside_share_bytes(share, &bytes, &size));
  return {static_cast<const char*>(bytes), size};
}

// On a GPU the test starts itself again, with the shares in the environment. The fake only plays another process.
TEST_P(Pipeline, SharesABufferABatchAndAnIndexWithAnotherProcess) {
  if (!kHasKernels) GTEST_SKIP() << "this build has no GPU index";
  constexpr int kDim = 128;
  const int64_t rows = GetParam() ? 1'000'000 : 3'000;
  const Bytes first_rows = noise(10 * kDim, 3);
  auto as_bytes = sized<nearside_call_options>();
  as_bytes.element = NEARSIDE_ELEMENT_U8;
  const auto open_all = [&](const std::array<std::string, 3>& sent) {
    std::array<idx_t, 10> labels{};
    ScopedBuffer buffer;
    ScopedBuffer packed;
    ScopedIndex index;
    OwnedBatch view;
    ASSERT_OK(nearside_buffer_open(buffer, resources, sent[0].data(), sent[0].size()));
    EXPECT_EQ(contents(buffer), Bytes({2, 3}));
    ASSERT_OK(nearside_buffer_write(buffer, 0, "\7", 1, nullptr));
    ASSERT_OK(nearside_buffer_open(packed, resources, sent[1].data(), sent[1].size()));
    ASSERT_OK(nearside_batch_view(packed, &view.schema, &view.batch));
    EXPECT_THAT(view.column(1, *rig), ElementsAreArray(kSampleIds));
    size_t before = 0;
    size_t later = 0;
    ASSERT_OK(nearside_resources_allocated(resources, 0, nullptr, &before));
    ASSERT_OK(nearside_index_open(index, resources, sent[2].data(), sent[2].size()));
    EXPECT_EQ(faiss_Index_ntotal(index), rows);
    EXPECT_REFUSED(nearside_index_add(index, 1, first_rows.data(), labels.data(), &as_bytes), UNSUPPORTED, "read-only");
    if (GetParam()) {
      ASSERT_OK(nearside_index_search(index, 10, first_rows.data(), 1, nullptr, labels.data(), &as_bytes));
      EXPECT_THAT(labels, ElementsAreArray({5, 6, 7, 8, 9, 10, 11, 12, 13, 14}));
    }
    ASSERT_OK(nearside_resources_allocated(resources, 0, nullptr, &later));
    std::printf("The opened index of %ld bytes took %ld more.\n", rows * 5 * kDim, static_cast<long>(before - later));
    EXPECT_LT(static_cast<int64_t>(before - later), rows * 5 * kDim / 10);
  };
  std::array<std::string, 3> sent;
  if (const char* text = std::getenv("NEARSIDE_TEST_SHARES")) {
    for (std::string& each : sent) {
      for (; *text != ' '; text += 2) each += static_cast<char>((text[0] - 'a') << 4 | (text[1] - 'a'));
      ++text;
    }
    return open_all(sent);
  }

  const ScopedBuffer whole = holding({1, 2, 3, 4});
  ScopedBuffer slice;
  ScopedBuffer packed;
  ScopedIndex index;
  SampleBatch sample;
  std::array<ScopedShare, 3> shares;
  std::vector<idx_t> ids(rows);
  std::iota(ids.begin(), ids.end(), 5);
  ASSERT_OK(nearside_buffer_slice(slice, whole, 1, 2));
  ASSERT_OK(nearside_batch_pack(packed, resources, &sample.schema, &sample.batch, nullptr));
  ASSERT_OK(nearside_index_new(index, kDim, "IDMap,L2norm,Flat", METRIC_INNER_PRODUCT, 0, resources));
  ASSERT_OK(nearside_index_add(index, rows, noise(rows * kDim, 3).data(), ids.data(), &as_bytes));
  ASSERT_OK(nearside_buffer_share(shares[0], slice));
  ASSERT_OK(nearside_buffer_share(shares[1], packed));
  ASSERT_OK(nearside_index_share(shares[2], index));
  ASSERT_EQ(faiss_Index_reset(index), 0);
  std::string setting = "NEARSIDE_TEST_SHARES=";
  for (int i = 0; i < 3; ++i) {
    sent[i] = bytes_of(shares[i]);
    for (const uint8_t byte : sent[i])
      setting += {static_cast<char>('a' + (byte >> 4)), static_cast<char>('a' + (byte & 15))};
    setting += ' ';
  }
  ScopedBuffer opened;
  EXPECT_REFUSED(nearside_buffer_open(opened, resources, sent[0].data(), sent[0].size()), INVALID_ARGUMENT,
                 "this process");
  interop.process_number = 2;
  EXPECT_REFUSED(nearside_buffer_open(opened, resources, sent[2].data(), sent[2].size()), INVALID_ARGUMENT,
                 "something else");
  for (size_t i = 0; i < sent[0].size(); ++i) {
    std::string damaged = sent[0];
    damaged[i] ^= 1;
    EXPECT_REFUSED(nearside_buffer_open(opened, resources, damaged.data(), damaged.size()), INVALID_ARGUMENT,
                   "not the share");
    EXPECT_REFUSED(nearside_buffer_open(opened, resources, sent[0].data(), i), INVALID_ARGUMENT, "not the share");
  }
  if (GetParam()) {
    std::string program = "/proc/self/exe";
    std::string filter = "--gtest_filter=*WithAnotherProcess/gpu";
    std::array<char*, 3> arguments{program.data(), filter.data(), nullptr};
    std::vector<char*> environment{setting.data()};
    for (char** each = environ; environment.back() != nullptr; ++each) environment.push_back(*each);
    pid_t child = 0;
    int status = -1;
    ASSERT_EQ(posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments.data(), environment.data()), 0);
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  } else {
    open_all(sent);
    interop.first_uuid = 9;
    EXPECT_REFUSED(nearside_buffer_open(opened, resources, sent[0].data(), sent[0].size()), NO_DEVICE, "not among");
  }
  EXPECT_EQ(contents(whole), Bytes({1, 7, 3, 4}));
}

nearside_compile_options for_device(bool real) {
  auto options = sized<nearside_compile_options>();
  options.architecture = real ? nullptr : "sm_90";
  return options;
}

TEST_P(Pipeline, CompilesReloadsAndLaunchesAKernel) {
  if (!kHasKernels) GTEST_SKIP() << "this build has no toolkit";
  auto options = for_device(GetParam());
  std::string log;
  options.log = [](void* to, int /*level*/, const char* text) { *static_cast<std::string*>(to) = text; };
  options.log_context = &log;
  ScopedProgram compiled;
  EXPECT_REFUSED(nearside_program_compile(compiled, "\n__global__ void f() { oops(); }", &options), INVALID_ARGUMENT,
                 "oops");
  EXPECT_THAT(log, testing::HasSubstr("source.cu(2)"));
  ASSERT_OK(nearside_program_compile(compiled,
                                     R"(extern "C" __global__ void add(unsigned char* data, int count, int amount) {
    extern __shared__ unsigned char held[];
    held[99000 + threadIdx.x] = amount;
    __syncthreads();
    if (threadIdx.x < count) data[threadIdx.x] += held[99000];
  })",
                                     &options));
  const void* binary = nullptr;
  size_t bytes = 0;
  ScopedProgram loaded;
  Scoped<nearside_kernel, nearside_kernel_free> kernel;
  ASSERT_OK(nearside_program_binary(compiled, &binary, &bytes));
  EXPECT_REFUSED(nearside_program_load(loaded, binary, bytes / 2), INVALID_ARGUMENT, "cut short");
  ASSERT_OK(nearside_program_load(loaded, binary, bytes));
  EXPECT_REFUSED(nearside_kernel_new(kernel, loaded, "absent", resources, 0), INVALID_ARGUMENT, "absent");
  ASSERT_OK(nearside_kernel_new(kernel, loaded, "add", resources, 0));
  loaded.reset();

  const ScopedBuffer buffer = holding({1, 2, 3});
  const int two = 2;
  std::array<nearside_argument, 3> arguments{{{buffer, nullptr, 0}, {nullptr, &two, 4}, {nullptr, &two, 4}}};
  nearside_launch launch{sizeof launch, {1}, {32}, 100'000, arguments.data(), 3};
  ScopedEvent done;
  auto order = sized<nearside_order>();
  order.p_done = done;
  ASSERT_OK(nearside_kernel_launch(kernel, &launch, nullptr));
  ASSERT_OK(nearside_kernel_launch(kernel, &launch, &order));
  order = after(done);
  EXPECT_EQ(contents(buffer, &order), Bytes({5, 6, 3}));
  arguments[2].value_bytes = 2;
  EXPECT_REFUSED(nearside_kernel_launch(kernel, &launch, nullptr), INVALID_ARGUMENT, "argument 2 has 2 bytes");
  launch.shared_bytes = 1 << 20;
  EXPECT_REFUSED(nearside_kernel_launch(kernel, &launch, nullptr), INVALID_ARGUMENT, "shared_bytes is 1048576");
}

TEST_P(Pipeline, SearchesByTheCallersDistance) {
  if (!kHasKernels) GTEST_SKIP() << "this build has no GPU index";
  constexpr int kDim = 5;
  constexpr int kRows = 9'001;
  constexpr int kQueries = 7;
  const auto options = for_device(GetParam());
  ScopedProgram program;
  Scoped<nearside_distance, nearside_distance_free> distance;
  ASSERT_OK(nearside_distance_compile(program, R"(__device__ float distance(const float* q, const float* x, int d) {
    float sum = -50;
    for (int i = 0; i < d; ++i) sum += fabsf(q[i] - x[i]);
    return sum;
  })",
                                      &options));
  ASSERT_OK(nearside_distance_new(distance, program, resources, 0));
  const Bytes bytes = noise(kRows * kDim, 5);
  const std::vector<float> x(bytes.begin(), bytes.end());
  ScopedIndex index;
  ScopedIndex on_cpu;
  ASSERT_OK(nearside_index_new(index, kDim, "Flat", METRIC_INNER_PRODUCT, 0, resources));
  ASSERT_OK(nearside_index_new(on_cpu, kDim, "Flat", METRIC_L2, NEARSIDE_DEVICE_CPU, resources));
  ASSERT_OK(nearside_index_add(index, kRows, x.data(), nullptr, nullptr));
  for (const int k : {10, 3'000}) {
    std::vector<float> distances(kQueries * k);
    std::vector<idx_t> labels(kQueries * k);
    EXPECT_REFUSED(nearside_index_search_by_distance(on_cpu, distance, 1, x.data(), k, nullptr, labels.data(), nullptr),
                   UNSUPPORTED, "GPU");
    ASSERT_OK(nearside_index_search_by_distance(index, distance, kQueries, x.data(), k, distances.data(), labels.data(),
                                                nullptr));
    for (int query = 0; GetParam() && query < kQueries; ++query) {
      std::vector<std::pair<float, idx_t>> all(kRows, {-50, 0});
      for (int i = 0; i < kRows * kDim; ++i)
        all[i / kDim] = {all[i / kDim].first + std::abs(x[query * kDim + i % kDim] - x[i]), i / kDim};
      std::sort(all.begin(), all.end());
      for (int i = 0; i < k; ++i) ASSERT_EQ(std::pair(distances[query * k + i], labels[query * k + i]), all[i]) << i;
    }
  }
  EXPECT_EQ(rig->accounts->read(Counter::queries), 2 * kQueries);
}

}  // namespace
}  // namespace nearside::gpu
