// Timing whole calls through the C ABI.
#pragma once

#include <benchmark/benchmark.h>
#include <nearside/nearside.h>

#include <chrono>
#include <functional>
#include <iostream>
#include <memory>
#include <string>

namespace nearside::bench {

inline void check(int code) {
  if (code != 0) throw std::runtime_error(faiss_get_last_error());
}

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T, typename Make>
Owned<T> own(void (*release)(T*), Make make) {
  T* handle = nullptr;
  check(make(&handle));
  return {handle, release};
}

template <typename Work>
double seconds_of(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Runs `timed` once to warm up, and then reports the mean of the seconds that it returns.
inline void measure(benchmark::State& state, const std::function<double()>& timed) {
  timed();
  while (state.KeepRunning()) state.SetIterationTime(timed());
}

using Body = std::function<void(benchmark::State&)>;

inline void add_benchmark(const std::string& name, int repeats, const Body& body) {
  benchmark::RegisterBenchmark(name.c_str(), body)->UseManualTime()->Iterations(repeats)->Unit(benchmark::kMillisecond);
}

/// Adds GPU 0 to the report's heading, or says that there is none.
inline bool name_the_card() {
  int devices = 0;
  check(nearside_device_count(&devices));
  if (devices == 0) {
    std::cout << "No GPU, so its searches are not timed.\n";
    return false;
  }
  nearside_device_facts facts{};
  facts.size = sizeof facts;
  check(nearside_device_describe(0, &facts));
  benchmark::AddCustomContext("card", facts.name);
  return true;
}

/// A program's main. It takes Google Benchmark's options out of the arguments, and then calls `run`.
inline int run_program(int& argc, char** argv, const std::function<void()>& run) try {
  benchmark::Initialize(&argc, argv);
  run();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

}  // namespace nearside::bench
