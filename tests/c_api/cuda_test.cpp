// A caller with CUDA code of its own: device pointers, streams and a memory pool.
#include <chrono>
#include <future>
#include <map>
#include <mutex>

#include "tests/c_api/cuda_arrays.hpp"

namespace nearside::abi {
namespace {

using support::make_dataset;

/// A caller's allocator, which keeps a record of its blocks.
class Pool {
 public:
  void serve(FaissStandardGpuResources* resources) {
    must(nearside_resources_set_allocator(resources, allocate, release, this));
  }
  size_t live_bytes() {
    const std::lock_guard lock(mutex_);
    size_t sum = 0;
    for (const auto& [memory, bytes] : blocks_) sum += bytes;
    return sum;
  }

  std::atomic<int> requests = 0;
  std::atomic<bool> exhausted = false;

 private:
  static void* allocate(void* context, int device, size_t bytes) {
    auto& pool = *static_cast<Pool*>(context);
    EXPECT_EQ(device, 0);
    ++pool.requests;
    void* memory = nullptr;
    if (pool.exhausted || cudaMalloc(&memory, bytes) != cudaSuccess) return nullptr;
    cudaMemset(memory, 0xFF, bytes);  // A pool's blocks hold whatever their last user left.
    cudaDeviceSynchronize();
    const std::lock_guard lock(pool.mutex_);
    pool.blocks_[memory] = bytes;
    return memory;
  }

  static void release(void* context, int, void* memory, size_t bytes) {
    auto& pool = *static_cast<Pool*>(context);
    const std::lock_guard lock(pool.mutex_);
    EXPECT_EQ(pool.blocks_[memory], bytes);
    pool.blocks_.erase(memory);
    cudaFree(memory);
  }

  std::mutex mutex_;
  std::map<void*, size_t> blocks_;
};

class Cuda : public OnCuda {
 protected:
  /// Enough rows for both screens.
  static Dataset screened(int64_t queries) { return make_dataset("clusters", {42'001, 99, queries}, 1); }

  /// Calls `between` while the stream, held up, has yet to write the queries, search and copy the results out.
  static void search_behind_a_gate(const FaissIndex* index, const Matrix& queries, const Found& truth,
                                   cudaStream_t stream, const Options& options,
                                   const std::function<void(Gate&)>& between) {
    const Array<float> source(Place::device, queries.values);
    const Array<float> x(Place::device, Floats(queries.values.size()));
    const Outputs out(Place::device, Place::device, queries.rows, truth.k);
    const Outputs copied(Place::pinned, Place::pinned, queries.rows, truth.k);
    // Loading a kernel may wait for the device. These results are wrong, as `x` is still zeros.
    must(nearside_index_search(index, queries.rows, x, truth.k, out.distances, out.labels, &options));
    cuda(cudaStreamSynchronize(stream));
    {
      Gate gate(stream);
      cuda(cudaMemcpyAsync(x, source, x.bytes(), cudaMemcpyDefault, stream));
      must(nearside_index_search(index, queries.rows, x, truth.k, out.distances, out.labels, &options));
      cuda(cudaMemcpyAsync(copied.labels, out.labels, out.labels.bytes(), cudaMemcpyDefault, stream));
      cuda(cudaMemcpyAsync(copied.distances, out.distances, out.distances.bytes(), cudaMemcpyDefault, stream));
      between(gate);
    }
    expect_same(copied.read(stream), truth);
  }

  static void expect_no_wait(Gate& gate) { EXPECT_TRUE(gate.open()) << "the host waited for the stream"; }
};
INSTANTIATE_TEST_SUITE_P(Abi, Cuda, testing::Values(Backend::gpu), testing::PrintToStringParamName());

TEST_P(Cuda, SearchesWithEachArrayOnEitherSide) {
  const Dataset data = screened(3'001);
  const Index index = flat(data.base);
  const Found truth = search(index, data.queries, 10);
  expect_same(part_of(truth, 0, 16, 10), nearest(Measure::l2, data.base, data.queries.slice(0, 16), 10));
  const auto side = [](int bit) { return bit != 0 ? Place::device : Place::host; };
  std::vector<std::array<Place, 3>> layouts = {{Place::pinned, Place::pinned, Place::pinned},
                                               {Place::managed, Place::managed, Place::managed}};
  for (int bits = 1; bits < 8; ++bits) layouts.push_back({side(bits & 1), side(bits & 2), side(bits & 4)});
  for (const auto& [for_x, for_distances, for_labels] : layouts) {
    SCOPED_TRACE(testing::PrintToString(std::array{for_x, for_distances, for_labels}));
    const Array<float> x(for_x, data.queries.values);
    for (const int64_t count : {1, 9, 3'001}) {
      const Outputs out(for_distances, for_labels, count, 10);
      must(faiss_Index_search(index, count, x, 10, out.distances, out.labels));
      expect_same(out.read(default_stream()), part_of(truth, 0, count, 10));
    }
  }
}

TEST_P(Cuda, ChangesAndReadsASmallIndexFromEitherSide) {
  for (const auto& [for_x, for_ids] :
       {std::pair{Place::device, Place::device}, {Place::device, Place::host}, {Place::host, Place::device}}) {
    const Index index = empty_index(4, Measure::l2, "IDMap2,");
    must(faiss_Index_add_with_ids(index, 3, Array(for_x, line(3).values), Array(for_ids, Ids{10, 11, 12})));
    must(nearside_index_upsert(index, 2, Array(for_x, points({7, 8}).values), Array(for_ids, Ids{13, 11}), nullptr));
    expect_invalid(faiss_Index_add_with_ids(index, 2, Array(for_x, points({1, NAN}).values), Array(for_ids, Ids{1, 2})),
                   "row 1");

    const Array<float> rows(for_x, Floats(16));
    must(faiss_Index_reconstruct_n(index, 10, 4, rows));
    EXPECT_EQ(rows.read(default_stream()), points({0, 8, 2, 7}).values);
    const Array<float> residual(for_ids, Floats(4));
    must(faiss_Index_compute_residual(index, rows + 4, residual, 12));
    EXPECT_EQ(residual.read(default_stream()), points({6}).values);

    const Outputs out(for_x, for_ids, 2, 6);
    must(faiss_Index_search(index, 2, rows, 6, out.distances, out.labels));
    expect_same(out.read(default_stream()),
                labelled(nearest(Measure::l2, points({0, 8, 2, 7}), points({0, 8}), 6), run_of(10, 4)));
    const RangeResult result = new_range_result(2);
    must(faiss_Index_range_search(index, 2, rows, 5, result));
    EXPECT_EQ(hits_of(result).labels, (std::vector<Ids>{{10, 12}, {11, 13}}));
  }
}

TEST_P(Cuda, ReadsSmallStridedBytesFromAnOddAddress) {
  const Array<uint8_t> bytes(Place::device, {9, 1, 2, 3, 9, 9, 200, 5, 6, 9, 9, 7, 8, 255});
  Options options;
  options.element = NEARSIDE_ELEMENT_U8;
  options.row_stride = 5;
  const Index index = empty_index(3);
  must(nearside_index_add(index, 3, bytes + 1, nullptr, &options));
  EXPECT_EQ(reconstruct(index, 0, 3), (Floats{1, 2, 3, 200, 5, 6, 7, 8, 255}));
  Ids labels(2);
  must(nearside_index_search(index, 2, bytes + 6, 1, nullptr, labels.data(), &options));
  EXPECT_EQ(labels, (Ids{1, 2}));
}

TEST_P(Cuda, QueuesASearchOnTheCallersStreamWithoutWaiting) {
  const Stream stream = new_stream();
  const Dataset data = screened(70);
  const Index index = flat(data.base);
  const Found truth = nearest(Measure::l2, data.base, data.queries, 700);
  for (const auto& [count, k] : {std::pair{1, 10}, {70, 10}, {3, 700}}) {
    search_behind_a_gate(index, data.queries.slice(0, count), part_of(truth, 0, count, k), stream, on_stream(stream),
                         expect_no_wait);
  }
  const Filter filter = prepare(index, select_range(0, 999));
  Filtered options(filter);
  options.use_stream = 1;
  options.stream = stream;
  search_behind_a_gate(index, data.queries, nearest(Measure::l2, data.base.slice(0, 999), data.queries, 10), stream,
                       options, expect_no_wait);
}

TEST_P(Cuda, TrainsAddsAndQueuesSearchesOfListsFromDeviceMemory) {
  const Dataset data = make_dataset("clusters", {4'000, 32, 2'000}, 20);
  const Array<float> rows(Place::device, data.base.values);
  const Array<float> queries(Place::device, data.queries.values);
  const Stream stream = new_stream();
  const Options options = on_stream(stream);
  for (const std::string description : {"IVF8,Flat", "RR,IVF8,PQ8,RFlat"}) {
    const Index twin = filled(description, data.base);
    const Index index = untrained(description, 32);
    must(nearside_index_train(index, 2'000, rows, &options));
    must(nearside_index_add(index, data.base.rows, rows, nullptr, &options));
    for (FaissIndex* each : {+twin, +index}) adjust(each, "nprobe=4");
    for (const int64_t count : {2'000, 2}) {
      const Found expected = search(twin, data.queries.slice(0, count), 5);
      const Outputs out(Place::device, Place::device, count, 5);
      const auto queue = [&] {
        must(nearside_index_search(index, count, queries, 5, out.distances, out.labels, &options));
      };
      queue();
      cuda(cudaMemsetAsync(out.labels, 0, out.labels.bytes(), stream));
      cuda(cudaStreamSynchronize(stream));
      Gate gate(stream);
      queue();
      EXPECT_TRUE(gate.open()) << description;
      expect_same(out.read(stream), expected);
    }
    if (!description.ends_with("RFlat")) continue;
    must(nearside_index_rerank_on_host(index, 1));
    const Outputs out(Place::device, Place::device, 9, 5);
    must(nearside_index_search(index, 9, queries, 5, out.distances, out.labels, &options));
    expect_same(out.read(stream), search(twin, data.queries.slice(0, 9), 5));
  }
}

TEST_P(Cuda, FillsAndSearchesShardsFromDeviceMemory) {
  const Dataset data = make_dataset("clusters", {3'000, 20, 50}, 1);
  const std::array devices = {0, int{NEARSIDE_DEVICE_CPU}, 0};
  const std::array<FaissGpuResourcesProvider*, 3> providers = {resources, resources, resources};
  Index shards;
  must(nearside_index_distribute(shards.out(), empty_index(20), NEARSIDE_SHARDS, 3, devices.data(), providers.data()));
  must(faiss_Index_add(shards, data.base.rows, Array(Place::device, data.base.values)));
  const Array x(Place::device, data.queries.values);
  const Outputs out(Place::device, Place::device, data.queries.rows, 5);
  must(faiss_Index_search(shards, data.queries.rows, x, 5, out.distances, out.labels));
  EXPECT_EQ(difference(out.read(default_stream()), nearest(Measure::l2, data.base, data.queries, 5)), "");
  must(faiss_Index_reconstruct_n(shards, 975, 50, x));
  EXPECT_EQ(x.read(default_stream()), data.base.slice(975, 50).values);
}

TEST_P(Cuda, HalvesAFlatIndexOnRequest) {
  const Index whole = new_index(NEARSIDE_DEVICE_CPU, nullptr, 4, Measure::l2, "IDMap2,");
  add(whole, points({1, 2'049, 4'000}), {7, 8, 9});
  Owned<FaissGpuClonerOptions, faiss_GpuClonerOptions_free> options;
  must(faiss_GpuClonerOptions_new(options.out()));
  faiss_GpuClonerOptions_set_useFloat16(options, 1);
  Index halved;
  must(faiss_index_cpu_to_gpu_with_options(resources, 0, whole, options, halved.out()));
  EXPECT_EQ(search(halved, points({2'050}), 1).distances, Floats{4});
  Index back;
  must(faiss_index_gpu_to_cpu(halved, back.out()));
  EXPECT_NE(faiss_IndexFlat_cast(faiss_IndexIDMap_sub_index(back)), nullptr);
  EXPECT_EQ(reconstruct(back, 8), points({2'048}).values);
}

TEST_P(Cuda, OrdersDevicePointersOnTheDefaultStream) {
  const Stream stream = new_stream();
  const Index index = flat(line(100));
  const Found truth = nearest(Measure::l2, line(100), points({40, 7}), 3);
  search_behind_a_gate(index, points({40, 7}), truth, default_stream(), {}, expect_no_wait);
  must(faiss_StandardGpuResources_setDefaultStream(resources, 0, stream));
  search_behind_a_gate(index, points({40, 7}), truth, stream, {}, expect_no_wait);
  must(faiss_StandardGpuResources_setDefaultNullStreamAllDevices(resources));
  search_behind_a_gate(index, points({40, 7}), truth, nullptr, {}, expect_no_wait);
}

TEST_P(Cuda, AnswersOtherCallersWhileAStreamIsHeldUp) {
  const Stream stream = new_stream();
  const Index index = flat(line(100));
  const Found truth = nearest(Measure::l2, line(100), points({40}), 3);
  search_behind_a_gate(index, points({40}), truth, stream, on_stream(stream), [&](Gate& gate) {
    expect_same(search(index, points({40}), 3), truth);
    expect_no_wait(gate);
  });
}

TEST_P(Cuda, LetsAQueuedSearchFinishBeforeAChangeOrAFree) {
  const Stream stream = new_stream();
  Index index;
  const std::vector<std::function<void()>> changes = {[&] { remove_ids(index, select_range(0, 50)); },
                                                      [&] { upsert(index, points({99}), {40}); },
                                                      [&] { must(faiss_Index_reset(index)); }, [&] { index.reset(); }};
  const Found truth = nearest(Measure::l2, line(100), points({40}), 3);
  for (const auto& change : changes) {
    index = mapped(line(100), run_of(0, 100));
    search_behind_a_gate(index, points({40}), truth, stream, on_stream(stream), [&](Gate& gate) {
      std::future<void> changed = std::async(std::launch::async, change);
      changed.wait_for(std::chrono::milliseconds(20));  // Time to do harm, if it does not wait.
      gate.open();
      changed.get();
    });
  }
}

TEST_P(Cuda, GivesUpBetweenTheBatchesOfALongSearch) {
  const Dataset data = screened(100'000);
  const Index index = flat(data.base);
  Found found = blank(data.queries.rows, 10);
  Options options;
  options.timeout_ns = 500'000;  // Less than the queries take to reach the device.
  expect_refused(nearside_index_search(index, data.queries.rows, data.queries.row(0), 10, found.distances.data(),
                                       found.labels.data(), &options),
                 NEARSIDE_DEADLINE_PASSED, "deadline");
  const Matrix few = data.queries.slice(0, 9);
  expect_same(search(index, few, 10), nearest(Measure::l2, data.base, few, 10));
}

TEST_P(Cuda, TakesAllItsMemoryFromTheCallersPool) {
  const Dataset data = screened(70);
  const Found truth = nearest(Measure::l2, data.base, data.queries, 700);
  Pool pool;
  {
    const Resources pooled = new_resources();
    pool.serve(pooled);
    const Index index = new_index(0, pooled, data.base.dim, Measure::l2, "IDMap,");
    add(index, data.base, run_of(0, data.base.rows));
    for (const auto& [count, k] : {std::pair{1, 10}, {70, 10}, {70, 700}}) {
      must(nearside_index_warm_up(index, count, k));
      const int requests = pool.requests;
      expect_same(search(index, data.queries.slice(0, count), k), part_of(truth, 0, count, k));
      EXPECT_EQ(pool.requests, requests) << "a warm search allocated";
    }
    EXPECT_GT(pool.live_bytes(), data.base.values.size() * sizeof(float));
    EXPECT_EQ(pool.live_bytes(), statistics(pooled).device.total.live_bytes);

    pool.exhausted = true;
    const Ids more = run_of(100'000, data.base.rows);
    expect_refused(faiss_Index_add_with_ids(index, data.base.rows, data.base.row(0), more.data()),
                   NEARSIDE_OUT_OF_MEMORY, "alloc");
    pool.exhausted = false;
    expect_same(search(index, data.queries, 10), part_of(truth, 0, 70, 10));
    must(nearside_resources_set_allocator(pooled, nullptr, nullptr, nullptr));
    add(index, data.base, more);
  }
  EXPECT_EQ(pool.live_bytes(), 0U);
}

TEST_P(Cuda, AddsAndSearchesWhileTheCallerHoldsAllItsScratchBlocks) {
  const Matrix rows = gaussian_matrix(300, 12, 1);
  const Index index = filled("PCA8,IVF4,Flat,RFlat", rows);
  const Found expected = search(index, rows.slice(0, 40), 5);
  must(faiss_Index_reset(index));
  std::vector<void*> blocks(64);
  for (void*& block : blocks) must(nearside_resources_take_scratch(resources, 0, 256, default_stream(), &block));
  add(index, rows);
  expect_same(search(index, rows.slice(0, 40), 5), expected);
  for (void* block : blocks) must(nearside_resources_return_scratch(resources, block));
}

TEST_P(Cuda, CountsAndLogsScratchThatDoesNotFitItsStack) {
  const Dataset data = screened(70);
  const Index index = flat(data.base);
  must(faiss_StandardGpuResources_noTempMemory(resources));
  int warnings = 0;
  const auto count = [](void* sum, int level, const char*) {
    *static_cast<int*>(sum) += level == NEARSIDE_LOG_WARNING;
  };
  must(nearside_resources_set_log(resources, count, &warnings));
  const Found found = search(index, data.queries, 10);
  must(nearside_resources_set_log(resources, nullptr, nullptr));
  expect_same(found, nearest(Measure::l2, data.base, data.queries, 10));
  EXPECT_GT(statistics(resources).stack_overflows, 0U);
  EXPECT_GT(warnings, 0);
}

}  // namespace
}  // namespace nearside::abi
