// Images and pipes through the C interface. `share` is the time of the bare CUDA calls over ours, taken in turns.
#include <array>
#include <cstdio>
#include <memory>

#include "bench/buffers/in_turns.hpp"
#include "nearside/nearside.h"

namespace {

FaissStandardGpuResources* resources = nullptr;
cudaStream_t stream = nullptr;

constexpr size_t kTexelBytes = 4;

template <typename T>
using Owner = std::unique_ptr<T, void (*)(T*)>;

/// An RGBA8 image, and a bare CUDA array of its shape.
struct Twins {
  explicit Twins(const cudaExtent& extent) {
    const nearside_image_options options{sizeof options, {}, 0, 0, extent.width, extent.height, extent.depth, 0, 0};
    const cudaChannelFormatDesc channels{8, 8, 8, 8, cudaChannelFormatKindUnsigned};
    failed = nearside_image_new(&image, resources, &options) || cudaMalloc3DArray(&array, &channels, extent, 0);
  }
  Twins(const Twins&) = delete;
  Twins& operator=(const Twins&) = delete;
  ~Twins() {
    nearside_image_free(image);
    cudaFreeArray(array);
  }

  nearside_image* image = nullptr;
  cudaArray_t array = nullptr;
  bool failed = false;
};

enum class Way { write, read, between_images };

void copy(benchmark::State& state, Way way, int kind) {
  const auto side = static_cast<size_t>(state.range(0));
  const auto depth = static_cast<size_t>(state.range(1));
  const size_t bytes = side * side * std::max<size_t>(depth, 1) * kTexelBytes;
  const Twins first({side, side, depth});
  const Twins second({side, side, depth});
  const nearside_buffer_options options{sizeof options, kind, 0, 0, 0, nullptr};
  nearside_buffer* buffer = nullptr;
  nearside_buffer_facts rows{};
  rows.size = sizeof rows;
  const bool failed = first.failed || second.failed || nearside_buffer_new(&buffer, resources, bytes, &options) ||
                      nearside_buffer_describe(buffer, &rows) ||
                      nearside_buffer_fill(buffer, 0, bytes, "a", 1, nullptr);
  const Owner<nearside_buffer> owner(buffer, nearside_buffer_free);
  if (failed) return state.SkipWithError("the memory could not be allocated");

  cudaMemcpy3DParms box{};
  box.extent = {side, side, std::max<size_t>(depth, 1)};
  box.kind = cudaMemcpyDefault;
  (way == Way::write ? box.dstArray : box.srcArray) = first.array;
  if (way == Way::between_images) {
    box.dstArray = second.array;
  } else {
    (way == Way::write ? box.srcPtr : box.dstPtr) = {rows.data, side * kTexelBytes, side * kTexelBytes, side};
  }
  const nearside_order on_stream{sizeof on_stream, 1, 0, stream, nullptr, 0, nullptr};
  const nearside_order* order = state.range(2) != 0 ? &on_stream : nullptr;
  const auto ours = [&] {
    if (way == Way::between_images) return nearside_image_copy(second.image, nullptr, first.image, nullptr, order);
    if (way == Way::write) return nearside_image_write(first.image, nullptr, rows.data, bytes, order);
    return nearside_image_read(first.image, nullptr, rows.data, bytes, order);
  };
  const auto bare = [&] { return cudaMemcpy3DAsync(&box, stream) || (!order && cudaStreamSynchronize(stream)); };
  compare(state, stream, kind == NEARSIDE_BUFFER_DEVICE ? 20 : 2, ours, bare);
  state.SetBytesProcessed(static_cast<int64_t>(state.iterations() * bytes));
}

/// One kernel fills a pipe of a million packets, and the next empties it.
void through_a_pipe(benchmark::State& state) {
  constexpr const char* kSource = R"(#include <nearside/pipe.cuh>
    extern "C" __global__ void move(nearside::Pipe pipe, int writes) {
      uint4 packet = make_uint4(blockIdx.x, threadIdx.x, 0, 0);
      if ((writes ? pipe_write(pipe, packet) : pipe_read(pipe, packet)) != nearside::PipeResult::ok) __trap();
    })";
  constexpr uint32_t kPackets = 1 << 20;
  nearside_program* program = nullptr;
  nearside_kernel* kernel = nullptr;
  nearside_pipe* pipe = nullptr;
  int writes = 0;
  std::array<nearside_argument, 2> arguments{{{}, {nullptr, &writes, sizeof writes}}};
  const nearside_launch launch{sizeof launch, {kPackets / 256}, {256}, 0, arguments.data(), arguments.size()};
  bool failed = nearside_program_compile(&program, kSource, nullptr) ||
                nearside_kernel_new(&kernel, program, "move", resources, 0) ||
                nearside_pipe_new(&pipe, resources, 0, 16, kPackets) || nearside_pipe_argument(pipe, arguments.data());
  for ([[maybe_unused]] auto turn : state) {
    for (const int each : {1, 0}) {
      writes = each;
      failed = failed || nearside_kernel_launch(kernel, &launch, nullptr);
    }
  }
  if (failed) state.SkipWithError(faiss_get_last_error());
  state.SetItemsProcessed(state.iterations() * kPackets);
  nearside_pipe_free(pipe);
  nearside_kernel_free(kernel);
  nearside_program_free(program);
}

// 4, 16 and 64 MiB in 2D, and 64 MiB in 3D. Unless `queued`, each copy is waited for.
void shapes(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgNames({"side", "depth", "queued"})->UseManualTime()->Iterations(8);
  for (const int queued : {0, 1}) {
    for (const int side : {1024, 2048, 4096}) benchmark->Args({side, 0, queued});
    benchmark->Args({256, 256, queued});
  }
}

BENCHMARK_CAPTURE(copy, from_ordinary, Way::write, NEARSIDE_BUFFER_HOST)->Apply(shapes);
BENCHMARK_CAPTURE(copy, to_ordinary, Way::read, NEARSIDE_BUFFER_HOST)->Apply(shapes);
BENCHMARK_CAPTURE(copy, from_pinned, Way::write, NEARSIDE_BUFFER_PINNED)->Apply(shapes);
BENCHMARK_CAPTURE(copy, to_pinned, Way::read, NEARSIDE_BUFFER_PINNED)->Apply(shapes);
BENCHMARK_CAPTURE(copy, from_device, Way::write, NEARSIDE_BUFFER_DEVICE)->Apply(shapes);
BENCHMARK_CAPTURE(copy, to_device, Way::read, NEARSIDE_BUFFER_DEVICE)->Apply(shapes);
BENCHMARK_CAPTURE(copy, between_images, Way::between_images, NEARSIDE_BUFFER_DEVICE)->Apply(shapes);
BENCHMARK(through_a_pipe)->UseRealTime()->Iterations(20);

}  // namespace

int main(int argc, char** argv) {
  benchmark::SetDefaultTimeUnit(benchmark::kMicrosecond);
  benchmark::Initialize(&argc, argv);
  if (cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) || faiss_StandardGpuResources_new(&resources)) {
    std::puts("Skipped: there is no GPU.");
    return 0;
  }
  benchmark::RunSpecifiedBenchmarks();
  faiss_StandardGpuResources_free(resources);
  benchmark::Shutdown();
}
