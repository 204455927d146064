#pragma once

#include <benchmark/benchmark.h>
#include <cuda_runtime_api.h>

#include <chrono>

/// Times both steps in turns, and reports the bare time over ours as `share`. Each step returns 0 if it worked.
template <typename Ours, typename Bare>
void compare(benchmark::State& state, cudaStream_t stream, int repeats, const Ours& ours, const Bare& bare) {
  bool failed = false;
  const auto seconds = [&](const auto& step) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i) failed |= step() != 0;
    failed |= cudaStreamSynchronize(stream) != cudaSuccess;
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / repeats;
  };
  seconds(ours);
  seconds(bare);
  double our_total = 0;
  double bare_total = 0;
  for ([[maybe_unused]] auto turn : state) {
    const double taken = seconds(ours);
    state.SetIterationTime(taken);
    our_total += taken;
    bare_total += seconds(bare);
  }
  state.counters["share"] = bare_total / our_total;
  if (failed) state.SkipWithError("a call failed");
}
