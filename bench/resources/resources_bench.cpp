// Start-up, the lease, the stack and staging. `ceiling_us` is the time of the bare CUDA calls that a case cannot do
// without, measured in the same run, and `share` is that time over the case's own.
#include <benchmark/benchmark.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <map>
#include <utility>
#include <vector>

#include "bench/resources/empty_kernel.hpp"
#include "gpu/resources/device_memory.hpp"
#include "gpu/resources/memory.hpp"
#include "gpu/resources/scratch.hpp"

namespace nearside::gpu {
namespace {

constexpr double kCaseSeconds = 0.1;
constexpr double kCeilingSeconds = 0.04;
constexpr size_t kMaxBytes = 128 * kMiB;

void check(cudaError_t error) {
  if (error != cudaSuccess) fail(Status::internal, cudaGetErrorString(error));
}

template <typename Work>
double seconds_of(const Work& work) {
  const auto start = Clock::now();
  work();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// The card's limits, each measured when first asked for.
class Ceilings {
 public:
  Stream stream() const { return stream_.get(); }
  std::byte* device() const { return static_cast<std::byte*>(device_.get()); }

  double launch_and_wait() {
    return median({cudaMemcpyDefault, 0},
                  [&] { return cudaLaunchKernel(empty_kernel(), dim3(1), dim3(1), nullptr, 0, native()); });
  }
  double pinned_copy(cudaMemcpyKind way, size_t bytes) {
    void* to = way == cudaMemcpyHostToDevice ? device_.get() : pinned_.get();
    const void* from = way == cudaMemcpyHostToDevice ? pinned_.get() : device_.get();
    return median({way, bytes}, [&] { return cudaMemcpyAsync(to, from, bytes, way, native()); });
  }

 private:
  using Key = std::pair<cudaMemcpyKind, size_t>;

  cudaStream_t native() const { return static_cast<cudaStream_t>(stream_.get()); }

  template <typename Queue>
  double median(Key key, const Queue& queue) {
    if (known_.contains(key)) return known_[key];
    const auto once = [&] {
      check(queue());
      check(cudaStreamSynchronize(native()));
    };
    once();
    std::vector<double> times;
    double total = 0;
    while (total < kCeilingSeconds || times.size() < 5) total += times.emplace_back(seconds_of(once));
    std::ranges::sort(times);
    return known_[key] = times[times.size() / 2];
  }

  std::shared_ptr<Runtime> runtime_ = system_runtime();
  Owned stream_ = make_stream(*runtime_);
  Owned device_{runtime_->allocate(kMaxBytes), {runtime_.get(), &Runtime::free}};
  Owned pinned_{runtime_->allocate_pinned(kMaxBytes), {runtime_.get(), &Runtime::free_pinned}};
  std::map<Key, double> known_;
};

/// What the cases share, so that each runs warm.
struct Bench {
  Ceilings ceilings;
  std::shared_ptr<Resources> resources = std::make_shared<Resources>();
  std::vector<std::byte> host = std::vector<std::byte>(kMaxBytes, std::byte{1});

  Lease lease() const { return {*resources, 0, false, {}}; }
};

std::vector<std::shared_ptr<Resources>> started;  ///< Kept, so that the second start has the first beside it.
std::unique_ptr<Bench> warm;

/// Made after the starts, which it would warm.
Bench& shared_bench() {
  if (!warm) warm = std::make_unique<Bench>();
  return *warm;
}

template <typename Work>
void measure(benchmark::State& state, double ceiling, const Work& work) {
  for (int i = 0; i < 3; ++i) work();
  const double total = seconds_of([&] {
    while (state.KeepRunning()) work();
  });
  state.counters["ceiling_us"] = 1e6 * ceiling;
  state.counters["share"] = ceiling * static_cast<double>(state.iterations()) / total;
}

void launch_and_finish(Lease& lease) {
  lease.runtime().launch(empty_kernel(), {}, nullptr, lease.stream());
  lease.finish();
}

double mib_in_use() {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total));
  return static_cast<double>(total - free) / kMiB;
}

/// The steps that a first add and search take, on resources that are new.
void start(benchmark::State& state) {
  const auto resources = started.emplace_back(std::make_shared<Resources>());
  const std::vector<std::byte> rows(500 * kKiB);
  const auto step = [&](const char* name, const auto& work) { state.counters[name] = 1e3 * seconds_of(work); };
  const double before = mib_in_use();
  while (state.KeepRunning()) {
    step("device_ms", [&] { resources->device(0); });
    step("lane_ms", [&] { Lease(*resources, 0, false, {}).finish(); });
    step("rows_ms", [&] { const DeviceMemory memory(resources, 0, kMiB, Purpose::rows); });
    Lease lease(*resources, 0, false, {});
    step("stack_ms", [&] { const Scratch scratch(lease, kMiB); });
    const Scratch scratch(lease, kMiB);
    step("staging_ms", [&] {
      lease.mailbox();
      lease.upload(scratch.data(), rows.data(), rows.size(), rows.size(), 1);
      lease.finish();
    });
  }
  state.counters["device_MiB"] = mib_in_use() - before;
}

void lease(benchmark::State& state) {
  Bench& bench = shared_bench();
  measure(state, bench.ceilings.launch_and_wait(), [&] {
    Lease call = bench.lease();
    launch_and_finish(call);
  });
}

/// The caller queues a call on its stream, and waits by itself.
void lease_on_callers_stream(benchmark::State& state) {
  Bench& bench = shared_bench();
  const CallOptions options{.stream = bench.ceilings.stream(), .deadline = {}};
  measure(state, bench.ceilings.launch_and_wait(), [&] {
    {
      Lease call(*bench.resources, 0, true, options);
      call.runtime().launch(empty_kernel(), {}, nullptr, call.stream());
      call.detach();
    }
    bench.resources->runtime().wait_for_stream(bench.ceilings.stream());
  });
}

void call_with_scratch(benchmark::State& state, Resources& resources) {
  measure(state, shared_bench().ceilings.launch_and_wait(), [&] {
    Lease call(resources, 0, false, {});
    const Scratch scratch(call, 16 * kMiB);
    launch_and_finish(call);
  });
}

void stack(benchmark::State& state) { call_with_scratch(state, *shared_bench().resources); }

void stack_overflow(benchmark::State& state) {
  Resources stackless;
  stackless.set_stack_limit(0);
  call_with_scratch(state, stackless);
}

void callers_block(benchmark::State& state) {
  Bench& bench = shared_bench();
  Runtime& runtime = bench.resources->runtime();
  Stream stream = bench.ceilings.stream();
  measure(state, bench.ceilings.launch_and_wait(), [&] {
    std::byte* block = bench.resources->lend(0, 16 * kMiB, stream);
    runtime.launch(empty_kernel(), {}, nullptr, stream);
    bench.resources->take_back(block);
    runtime.wait_for_stream(stream);
  });
}

/// Between pageable memory and the device.
void staging(benchmark::State& state, cudaMemcpyKind way) {
  Bench& bench = shared_bench();
  const auto bytes = static_cast<size_t>(state.range(0)) * kKiB;
  measure(state, bench.ceilings.pinned_copy(way, bytes), [&] {
    Lease call = bench.lease();
    if (way == cudaMemcpyHostToDevice) {
      call.upload(bench.ceilings.device(), bench.host.data(), bytes, bytes, 1);
    } else {
      call.download(bench.host.data(), bench.ceilings.device(), bytes);
    }
    call.finish();
  });
  state.SetBytesProcessed(state.iterations() * static_cast<int64_t>(bytes));
}

void once(benchmark::internal::Benchmark* each) { each->Iterations(1)->UseRealTime(); }
void briefly(benchmark::internal::Benchmark* each) { each->MinTime(kCaseSeconds)->UseRealTime(); }

/// 10,000 vectors of 128 and of 768 floats are among them.
void sizes(benchmark::internal::Benchmark* each) {
  each->Apply(briefly)->ArgName("KiB")->ArgsProduct({{4, 500, 5'000, 30'000, kMaxBytes / kKiB}});
}

BENCHMARK(start)->Name("start/first")->Apply(once);
BENCHMARK(start)->Name("start/second")->Apply(once);
BENCHMARK(lease)->Apply(briefly);
BENCHMARK(lease_on_callers_stream)->Apply(briefly);
BENCHMARK(stack)->Apply(briefly);
BENCHMARK(stack_overflow)->Apply(briefly);
BENCHMARK(callers_block)->Apply(briefly);
BENCHMARK_CAPTURE(staging, upload, cudaMemcpyHostToDevice)->Apply(sizes);
BENCHMARK_CAPTURE(staging, download, cudaMemcpyDeviceToHost)->Apply(sizes);

void run_all() {
  check(cudaSetDevice(0));  // The context is not part of our start-up.
  benchmark::RunSpecifiedBenchmarks();
  warm.reset();
  started.clear();
}

}  // namespace
}  // namespace nearside::gpu

int main(int argc, char** argv) {
  benchmark::SetDefaultTimeUnit(benchmark::kMicrosecond);
  benchmark::Initialize(&argc, argv);
  try {
    const nearside::gpu::DeviceCount devices = nearside::gpu::system_runtime()->count_devices();
    if (devices.count == 0) {
      std::printf("Skipped: there is no GPU (%s).\n", devices.why_none.c_str());
      return 0;
    }
    nearside::gpu::run_all();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  benchmark::Shutdown();
}
