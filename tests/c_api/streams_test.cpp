// Arrays that a caller's queued work has yet to write, on every kind of stream and in every kind of memory.
// NEARSIDE_STREAM_ROUNDS sets how often each race is run.
#include <thread>

#include "tests/c_api/cuda_arrays.hpp"

namespace nearside::abi {
namespace {

/// Stands for a kernel that takes a millisecond.
void delay(cudaStream_t stream) {
  cuda(cudaLaunchHostFunc(
      stream, [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(1)); }, nullptr));
}

/// Queues a delay, and then a copy of device memory.
template <typename T>
void write_late(T* to, const T* from, size_t count, cudaStream_t stream) {
  delay(stream);
  cuda(cudaMemcpyAsync(to, from, sizeof(T) * count, cudaMemcpyDefault, stream));
}

class Streams : public OnCuda {
 protected:
  static constexpr int kDim = 16;
  static constexpr int64_t kRows = 2'000;
  static constexpr int64_t kQueries = 100;

  /// Counts the rounds that go wrong. Each gets other rows than the last: kQueries from `first` on.
  static void race(const std::function<bool(int64_t first)>& is_right) {
    const int rounds = setting("NEARSIDE_STREAM_ROUNDS", 20);
    int wrong = 0;
    for (int round = 0; round < rounds; ++round) {
      wrong += is_right(round * 37 % (kRows - kQueries) + 1) ? 0 : 1;
      cuda(cudaDeviceSynchronize());
    }
    EXPECT_EQ(wrong, 0) << "of " << rounds << " rounds";
  }

  /// Searches for stored rows that `stream` is late to write into memory of that kind.
  void race_queries(const FaissIndex* index, Place place, cudaStream_t stream, const Options& options = {}) const {
    const Array<float> source(Place::device, rows.values);
    const Array<float> x(place, Floats(kQueries * kDim));
    race([&](int64_t first) {
      write_late<float>(x, source + first * kDim, kQueries * kDim, stream);
      Ids labels(kQueries);
      must(nearside_index_search(index, kQueries, x, 1, nullptr, labels.data(), &options));
      return labels == run_of(first, kQueries);
    });
  }

  void race_rows(FaissIndex* index, Place place, cudaStream_t stream) const {
    const Array<float> source(Place::device, rows.values);
    const Array<float> x(place, Floats(kQueries * kDim));
    race([&](int64_t first) {
      must(faiss_Index_reset(index));
      write_late<float>(x, source + first * kDim, kQueries * kDim, stream);
      must(faiss_Index_add(index, kQueries, x));
      return reconstruct(index, 0, kQueries) == rows.slice(first, kQueries).values;
    });
  }

  Index on_any_device(const char* description) const {
    Index index;
    must(nearside_index_new(index.out(), kDim, description, METRIC_L2, NEARSIDE_DEVICE_AUTO, nullptr));
    return index;
  }

  Matrix rows = gaussian_matrix(kRows, kDim, 1);
};
INSTANTIATE_TEST_SUITE_P(Abi, Streams, testing::Values(Backend::gpu), testing::PrintToStringParamName());

TEST_P(Streams, AddsRowsThatTheLegacyStreamIsWriting) { race_rows(on_any_device("Flat"), Place::device, nullptr); }

TEST_P(Streams, AddsRowsThatThePerThreadStreamIsWriting) {
  race_rows(on_any_device("Flat"), Place::device, cudaStreamPerThread);
}

TEST_P(Streams, SearchesForQueriesThatTheLegacyStreamIsWriting) { race_queries(flat(rows), Place::device, nullptr); }

TEST_P(Streams, MakesTheLegacyAndPerThreadStreamsWaitForDeviceOutputs) {
  const Index index = flat(rows);
  const Array<float> source(Place::device, rows.values);
  const Array<idx_t> labels(Place::device, Ids(kQueries));
  for (cudaStream_t reader : {cudaStreamLegacy, cudaStreamPerThread}) {
    race([&](int64_t first) {
      delay(default_stream());
      must(nearside_index_search(index, kQueries, source + first * kDim, 1, nullptr, labels, nullptr));
      return labels.read(reader) == run_of(first, kQueries);
    });
  }
}

TEST_P(Streams, CompletesManagedOutputsOnReturn) {
  const Index index = flat(rows);
  const Array<float> source(Place::device, rows.values);
  const Array<idx_t> labels(Place::managed, Ids(kQueries));
  const Array<float> vectors(Place::managed, Floats(kQueries * kDim));
  race([&](int64_t first) {
    delay(default_stream());
    must(nearside_index_search(index, kQueries, source + first * kDim, 1, nullptr, labels, nullptr));
    const bool found = Ids(+labels, labels + kQueries) == run_of(first, kQueries);
    delay(default_stream());
    must(faiss_Index_reconstruct_n(index, first, kQueries, vectors));
    return found && Floats(+vectors, vectors + kQueries * kDim) == rows.slice(first, kQueries).values;
  });
}

TEST_P(Streams, KeepsASubmittedSearchInOrderOnThePerThreadStream) {
  const Index index = flat(rows);
  const Array<float> source(Place::device, rows.values);
  const Array<float> x(Place::device, Floats(kQueries * kDim));
  const Array<idx_t> labels(Place::device, Ids(kQueries));
  const auto submit_late = [&](const Options& options) {
    race([&](int64_t first) {
      write_late<float>(x, source + first * kDim, kQueries * kDim, cudaStreamPerThread);
      Request request;
      must(nearside_index_submit(index, kQueries, x, 1, nullptr, labels, &options, request.out()));
      must(nearside_request_wait(request));
      return labels.read(cudaStreamPerThread) == run_of(first, kQueries);
    });
  };
  submit_late(on_stream(cudaStreamPerThread));
  submit_late({});
  must(faiss_StandardGpuResources_setDefaultStream(resources, 0, cudaStreamPerThread));
  submit_late({});
}

TEST_P(Streams, WaitsForCopiesIntoPinnedQueries) {
  const Stream stream = new_stream();
  const Index index = flat(rows);
  race_queries(index, Place::pinned, default_stream());
  race_queries(index, Place::pinned, stream, on_stream(stream));
  race_queries(index, Place::pinned, nullptr);
}

TEST_P(Streams, CopiesDeviceMemoryForAnIndexOnTheCpu) {
  const Index graph = on_any_device("HNSW32");
  race_rows(graph, Place::device, nullptr);

  const Stream stream = new_stream();
  const Index index = copy_to(flat(rows), NEARSIDE_DEVICE_CPU, resources);
  race_queries(index, Place::device, default_stream());
  race_queries(index, Place::managed, stream, on_stream(stream));
  race_queries(index, Place::pinned, cudaStreamPerThread);
}

TEST_P(Streams, TakesLateArraysInEveryKindOfIndexAndCall) {
  const Array<float> source(Place::device, rows.values);
  const Array<idx_t> all_ids(Place::device, run_of(0, kRows));
  const std::array devices = {0, int{NEARSIDE_DEVICE_CPU}};
  const auto make = [&](const std::string& description) {
    if (!description.starts_with("shards")) return on_any_device(description.c_str());
    Index shards;
    must(nearside_index_distribute(shards.out(), empty_index(kDim), NEARSIDE_SHARDS, 2, devices.data(), nullptr));
    if (description == "shards") return shards;
    Index wrapper;
    must(faiss_IndexRefineFlat_new(wrapper.out(), shards));
    faiss_IndexRefineFlat_set_own_fields(wrapper, 1);
    shards.release();
    return wrapper;
  };
  for (const std::string description : {"IDMap2,Flat", "IVF4,SQ8", "PQ4x4", "RR,IVF4,Flat,RFlat", "IDMap2,HNSW8",
                                        "PCA8,HNSW8", "LSH", "shards", "shards,RFlat"}) {
    const bool has_ids = description.starts_with("IDMap");
    const Index twin = make(description);
    train(twin, rows);
    add(twin, rows, has_ids ? run_of(0, kRows) : Ids());
    for (const Place place : {Place::device, Place::managed, Place::pinned}) {
      SCOPED_TRACE(description + ", " + testing::PrintToString(place));
      const Array<float> x(place, Floats(rows.values.size()));
      const Array<idx_t> ids(place, Ids(kRows));
      const auto refill = [&] {
        cuda(cudaMemset(x, 0, x.bytes()));
        cuda(cudaDeviceSynchronize());
        write_late<float>(x, source, rows.values.size(), nullptr);
      };
      const Index index = make(description);
      refill();
      must(faiss_Index_train(index, kRows, x));
      refill();
      write_late<idx_t>(ids, all_ids, kRows, nullptr);
      must(nearside_index_add(index, kRows, x, has_ids ? +ids : nullptr, nullptr));

      const Outputs out(place, place, 9, 3);
      refill();
      must(faiss_Index_search(index, 9, x, 3, out.distances, out.labels));
      expect_same(out.read(nullptr), search(twin, rows.slice(0, 9), 3));
      if (description == "LSH") continue;
      const RangeResult result = new_range_result(9);
      refill();
      must(faiss_Index_range_search(index, 9, x, 9, result));
      EXPECT_EQ(hits_of(result).labels, range_search(twin, rows.slice(0, 9), 9).labels);
      refill();  // It would overwrite an output that did not wait for it.
      must(faiss_Index_reconstruct_n(index, 1, kRows - 1, x));
      const Floats back = x.read(nullptr);
      EXPECT_EQ(Floats(back.begin(), back.end() - kDim), reconstruct(twin, 1, kRows - 1));
    }
  }
}

TEST_P(Streams, LeavesHostArraysAndNamedStreamsFreeOfTheLegacyStream) {
  const Index index = flat(rows);
  const Stream stream = new_stream();
  const Options options = on_stream(stream);
  const Array<float> x(Place::device, rows.values);
  Ids labels(1);
  const auto search_both = [&] {
    EXPECT_EQ(search(index, rows.slice(7, 1), 1).labels, Ids{7});
    must(nearside_index_search(index, 1, x + kDim, 1, nullptr, labels.data(), &options));
    EXPECT_EQ(labels, Ids{1});
  };
  search_both();
  Gate gate(nullptr);
  search_both();
  EXPECT_TRUE(gate.open());
}

TEST_P(Streams, GivesUpOnAStreamThatHoldsUpPinnedQueries) {
  const Index index = flat(rows);
  const Stream stream = new_stream();
  const Array<float> x(Place::pinned, rows.values);
  Options options = on_stream(stream);
  options.timeout_ns = 2'000'000;
  Ids labels(1);
  Gate gate(stream);
  expect_refused(nearside_index_search(index, 1, x, 1, nullptr, labels.data(), &options), NEARSIDE_DEADLINE_PASSED,
                 "deadline");
  EXPECT_TRUE(gate.open());
}

TEST_P(Streams, LeavesTheCaptureOfABlockingStreamIntact) {
  const Index index = flat(rows);
  const Array<float> x(Place::device, rows.values);
  const Stream free_stream = new_stream();
  const Options options = on_stream(free_stream);
  Ids labels(1);
  Stream captured;
  cuda(cudaStreamCreate(captured.out()));
  cuda(cudaStreamBeginCapture(captured, cudaStreamCaptureModeRelaxed));
  expect_refused(nearside_index_search(index, 1, x, 1, nullptr, labels.data(), nullptr), NEARSIDE_UNSUPPORTED,
                 "name a stream");
  must(nearside_index_search(index, 1, x + kDim, 1, nullptr, labels.data(), &options));
  EXPECT_EQ(labels, Ids{1});
  cudaGraph_t graph = nullptr;
  cuda(cudaStreamEndCapture(captured, &graph));
  cuda(cudaGraphDestroy(graph));
}

}  // namespace
}  // namespace nearside::abi
