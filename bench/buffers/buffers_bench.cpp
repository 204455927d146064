// Buffers through the C interface. `share` is the time of the bare CUDA calls over ours, taken in turns.
#include <benchmark/benchmark.h>
#include <cuda_runtime_api.h>

#include <cstdio>

#include "bench/buffers/in_turns.hpp"
#include "nearside/nearside.h"

namespace {

FaissStandardGpuResources* resources = nullptr;
cudaStream_t stream = nullptr;

void pinned_copy(benchmark::State& state, bool up) {
  const size_t bytes = static_cast<size_t>(state.range(0)) << 20;
  const nearside_buffer_options pinned{sizeof pinned, NEARSIDE_BUFFER_PINNED, 0, 0, 0, nullptr};
  nearside_buffer* from = nullptr;
  nearside_buffer* to = nullptr;
  nearside_buffer_facts source{};
  source.size = sizeof source;
  nearside_buffer_facts target = source;
  if (nearside_buffer_new(&from, resources, bytes, up ? &pinned : nullptr) ||
      nearside_buffer_new(&to, resources, bytes, up ? nullptr : &pinned) || nearside_buffer_describe(from, &source) ||
      nearside_buffer_describe(to, &target)) {
    state.SkipWithError(faiss_get_last_error());
  } else {
    compare(
        state, stream, 1, [&] { return nearside_buffer_copy(to, 0, from, 0, bytes, nullptr); },
        [&] { return cudaMemcpyAsync(target.data, source.data, bytes, cudaMemcpyDefault, stream); });
    state.SetBytesProcessed(static_cast<int64_t>(state.iterations() * bytes));
  }
  nearside_buffer_free(from);
  nearside_buffer_free(to);
}

void allocate_and_free(benchmark::State& state) {
  const size_t bytes = static_cast<size_t>(state.range(0)) << 10;
  const nearside_buffer_options bound{sizeof bound, NEARSIDE_BUFFER_DEVICE, 0, 1, 0, stream};
  compare(
      state, stream, 1000,
      [&] {
        nearside_buffer* buffer = nullptr;
        const nearside_status status = nearside_buffer_new(&buffer, resources, bytes, &bound);
        nearside_buffer_free(buffer);
        return status;
      },
      [&] {
        void* memory = nullptr;
        return cudaMallocAsync(&memory, bytes, stream) || cudaFreeAsync(memory, stream);
      });
}

BENCHMARK_CAPTURE(pinned_copy, upload, true)->ArgName("MiB")->Arg(16)->Arg(256)->UseManualTime()->Iterations(20);
BENCHMARK_CAPTURE(pinned_copy, download, false)->ArgName("MiB")->Arg(16)->Arg(256)->UseManualTime()->Iterations(20);
BENCHMARK(allocate_and_free)->ArgName("KiB")->Arg(4)->Arg(65'536)->UseManualTime()->Iterations(100);

}  // namespace

int main(int argc, char** argv) {
  benchmark::SetDefaultTimeUnit(benchmark::kMicrosecond);
  benchmark::Initialize(&argc, argv);
  cudaMemPool_t pool = nullptr;
  uint64_t keep_all = UINT64_MAX;  // Or CUDA's pool would go cold at each wait.
  if (cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) || cudaDeviceGetDefaultMemPool(&pool, 0) ||
      cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep_all) ||
      faiss_StandardGpuResources_new(&resources)) {
    std::puts("Skipped: there is no GPU with a memory pool.");
    return 0;
  }
  benchmark::RunSpecifiedBenchmarks();
  faiss_StandardGpuResources_free(resources);
  benchmark::Shutdown();
}
