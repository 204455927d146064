// Each kernel by itself on a million rows. `share` is its part of a ceiling that is measured in the same run: the
// int8 rate of cuBLAS for the tensor-core passes, and the rate of a device copy for the bytes that the others must
// move.
#include <benchmark/benchmark.h>
#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <functional>
#include <iostream>
#include <string>

#include "bench/gpu/vectors.hpp"
#include "gpu/store/encode.hpp"
#include "gpu/store/move_rows.hpp"
#include "tests/gpu/flat/one_batch.hpp"

namespace nearside::gpu {
namespace {

constexpr int64_t kRows = 1'000'000;
constexpr int64_t kQueries = 2'112;  // Whole blocks of 64 and of 192.
constexpr uint32_t kK = 10;
constexpr int kRepeats = 10;

void check(int code) {
  if (code != 0) fail(Status::internal, "a CUDA or cuBLAS call returned ", code);
}

/// The device's time for what `work` queues on the lease's stream.
double seconds_of(Lease& lease, const std::function<void()>& work) {
  std::array<cudaEvent_t, 2> marks{};
  for (cudaEvent_t& mark : marks) check(cudaEventCreate(&mark));
  check(cudaEventRecord(marks[0], static_cast<cudaStream_t>(lease.stream())));
  work();
  check(cudaEventRecord(marks[1], static_cast<cudaStream_t>(lease.stream())));
  lease.finish();
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, marks[0], marks[1]));
  for (cudaEvent_t mark : marks) check(cudaEventDestroy(mark));
  return milliseconds / 1e3;
}

struct Ceilings {
  double bytes = 0;       ///< Read and written, a second.
  double operations = 0;  ///< Multiplications and additions, a second.

  explicit Ceilings(const Gpu& gpu) {
    constexpr int kSide = 8'192;
    constexpr size_t kSquare = size_t{kSide} * kSide;
    const DeviceMemory memory = gpu.allocate(16 * kSquare, Purpose::scratch);
    std::byte* data = memory.data();
    const support::Matrix noise =
        bench::clustered(kSide, kSide / 2, 1);  // Zeros would draw less power, and run faster.
    Lease lease = gpu.lease();
    upload(lease, data, Rows::dense(noise.row(0), noise.rows, noise.dim));
    auto* blas = static_cast<cublasHandle_t>(lease.blas());
    const auto copy = [&] {
      lease.runtime().copy(data + 9 * kSquare, data + 2 * kSquare, 7 * kSquare, lease.stream());
    };
    const auto multiply = [&, one = 1, zero = 0] {
      check(cublasGemmEx(blas, CUBLAS_OP_T, CUBLAS_OP_N, kSide, kSide, kSide, &one, data, CUDA_R_8I, kSide,
                         data + kSquare, CUDA_R_8I, kSide, &zero, data + 2 * kSquare, CUDA_R_32I, kSide,
                         CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT));
    };
    for (int i = 0; i < kRepeats; ++i) {
      operations = std::max(operations, 2.0 * kSquare * kSide / seconds_of(lease, multiply));
      bytes = std::max(bytes, 14.0 * kSquare / seconds_of(lease, copy));
    }
  }
};

/// `floor` is the seconds that the work would take at its ceiling.
void add(const std::string& name, double floor, const std::function<double()>& timed) {
  const auto body = [floor, timed](benchmark::State& state) {
    timed();
    double total = 0;
    while (state.KeepRunning()) {
      const double seconds = timed();
      state.SetIterationTime(seconds);
      total += seconds;
    }
    state.counters["share"] = floor * static_cast<double>(state.iterations()) / total;
  };
  benchmark::RegisterBenchmark(name.c_str(), body)
      ->UseManualTime()
      ->Iterations(kRepeats)
      ->Unit(benchmark::kMicrosecond);
}

class Kernels {
 public:
  Kernels(const std::shared_ptr<Gpu>& gpu, const Ceilings& ceilings, int dim)
      : gpu_(gpu), ceilings_(ceilings), dim_(dim), store_(backend_of(*gpu), dim, Metric::l2) {
    const support::Matrix rows = bench::clustered(kRows, dim, 1);
    store_.write(Rows::dense(rows.row(0), kRows, dim), {}, {});
    add_batch();
    add_few();
    add_changes();
  }

 private:
  using Stage = std::function<void(const BatchKernels&)>;
  struct Step {
    const char* name;
    double floor;
    Stage stage;
  };

  std::string name_of(const char* kernel) const { return join(kernel, "/d:", dim_); }
  double moving(double bytes) const { return bytes / ceilings_.bytes; }
  double multiplying(double rows) const { return 2 * rows * kQueries * dim_ / ceilings_.operations; }

  std::shared_ptr<OneBatch> batch_of(int64_t count, Path path) const {
    const support::Matrix queries = bench::clustered(count, dim_, 2);
    return std::make_shared<OneBatch>(gpu_, store_, Rows::dense(queries.row(0), count, dim_), kK, path);
  }

  /// Each step runs after those before it, whose output it reads.
  void add_steps(const std::shared_ptr<OneBatch>& batch, const std::vector<Step>& steps) const {
    for (size_t last = 0; last < steps.size(); ++last) {
      if (steps[last].name == nullptr) continue;
      add(name_of(steps[last].name), steps[last].floor, [batch, steps, last] {
        double seconds = 0;
        batch->run([&](const BatchKernels& kernels, Lease& lease) {
          for (size_t i = 0; i < last; ++i) steps[i].stage(kernels);
          seconds = seconds_of(lease, [&] { steps[last].stage(kernels); });
        });
        return seconds;
      });
    }
  }

  static Stage prepare(const OneBatch& batch) {
    return [source = batch.source()](const BatchKernels& kernels) { kernels.prepare(source); };
  }

  void add_batch() const {
    const auto batch = batch_of(kQueries, Path::tensor);
    const Samples& samples = batch->plan().samples;
    add_steps(batch, {{"prepare", moving(9.0 * kQueries * dim_), prepare(*batch)},
                      {"sample", multiplying(1.0 * samples.tiles * kTileRows), &BatchKernels::sample},
                      {"estimate", moving(4.0 * kQueries * samples.per_query()), &BatchKernels::estimate},
                      {"screen", multiplying(kRows), &BatchKernels::screen},
                      {"refine", moving(4.0 * kQueries * (kK + 1) * dim_), &BatchKernels::refine}});
  }

  void add_few() const {
    const auto few = batch_of(1, Path::few);
    add_steps(few, {{nullptr, 0, prepare(*few)},
                    {"few_scan", moving(1.0 * kRows * (dim_ + 4)), &BatchKernels::few_scan},
                    {"few_refine", moving(4.0 * kRows), &BatchKernels::few_refine}});
    const auto exact = batch_of(1, Path::exact);
    add_steps(exact,
              {{nullptr, 0, prepare(*exact)}, {"exact_scan", moving(4.0 * kRows * dim_), &BatchKernels::exact_scan}});
  }

  void add_launch(const char* name, double bytes, const std::function<void(const KernelQueue&)>& launch) const {
    add(name_of(name), moving(bytes), [gpu = gpu_, launch] {
      Lease lease = gpu->lease();
      return seconds_of(lease, [&] { launch(queue_of(lease)); });
    });
  }

  /// Rows go out to a dense copy and come back in, so the store stays as it is.
  void add_changes() {
    pinned_ = store_.pin(/*outlives_call=*/false);
    const StoreView store = pinned_.view;
    const double bytes = 4.0 * kRows * dim_;
    dense_ = gpu_->allocate(sizeof(float) * (kRows * dim_ + 1), Purpose::scratch);
    auto* dense = reinterpret_cast<float*>(dense_.data());
    auto* first_bad = reinterpret_cast<uint32_t*>(dense + kRows * dim_);
    store_.read(run_of(0, kRows), dense);
    gpu_->await_detached();
    add_launch("ingest", 2 * bytes, [=](const KernelQueue& queue) {
      launch_ingest(queue, {store, Rows::dense(dense, kRows, store.geometry.dim), 0, 0, first_bad});
    });
    add_launch("encode_tiles", 1.25 * bytes, [=](const KernelQueue& queue) { launch_encode_tiles(queue, store); });
  }

  std::shared_ptr<Gpu> gpu_;
  Ceilings ceilings_;
  int dim_;
  TileStore store_;
  TileStore::Pinned pinned_;
  DeviceMemory dense_;
};

void run() {
  const auto resources = std::make_shared<Resources>();
  if (resources->device_count() == 0) {
    std::cout << "No GPU, so the kernels are not timed.\n";
    return;
  }
  const std::shared_ptr<Gpu> gpu = Gpu::open(resources, 0);
  const Ceilings ceilings(*gpu);
  benchmark::AddCustomContext("card", resources->facts(0).name);
  benchmark::AddCustomContext("copy, GB/s", join(ceilings.bytes / 1e9));
  benchmark::AddCustomContext("int8 product, TOP/s", join(ceilings.operations / 1e12));
  const Kernels narrow(gpu, ceilings, 128);
  const Kernels wide(gpu, ceilings, 768);
  benchmark::RunSpecifiedBenchmarks();
  benchmark::ClearRegisteredBenchmarks();
}

}  // namespace
}  // namespace nearside::gpu

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  nearside::gpu::run();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
