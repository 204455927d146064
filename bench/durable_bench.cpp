// What durability costs: the checksum, the log, recovery and checkpoints. The files go in the folder that TMPDIR names,
// which should be on a disk.
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <future>
#include <numeric>
#include <optional>

#include "bench/gpu/calls.hpp"
#include "bench/gpu/vectors.hpp"

namespace nearside::bench {
namespace {

namespace fs = std::filesystem;
using Index = Owned<FaissIndex>;

constexpr int kDim = 128;
constexpr int64_t kRows = 200'000;
constexpr size_t kNoLimit = size_t{1} << 60;

const support::Matrix& pool() {
  static const support::Matrix rows = clustered(kRows, kDim, 1);
  return rows;
}

fs::path folder() { return fs::temp_directory_path() / ("nearside-bench-" + std::to_string(getpid())); }

fs::path fresh_path() {
  fs::remove_all(folder());
  fs::create_directory(folder());
  return folder() / "index";
}

/// With no `path` it has no log.
Index filled(int device, const std::string& description, int64_t rows, const fs::path& path = {}) {
  Index index = own(faiss_Index_free, [&](FaissIndex** made) {
    return path.empty() ? nearside_index_new(made, kDim, description.c_str(), METRIC_L2, device, nullptr)
                        : nearside_index_open_durable(made, path.c_str(), kDim, description.c_str(), METRIC_L2, device,
                                                      nullptr, nullptr);
  });
  std::vector<idx_t> ids(rows);
  std::iota(ids.begin(), ids.end(), 0);
  check(faiss_Index_train(index.get(), 20'000, pool().row(0)));
  check(nearside_index_add(index.get(), rows, pool().row(0), ids.data(), nullptr));
  return index;
}

Index load(int device, const fs::path& path) {
  return own(faiss_Index_free,
             [&](FaissIndex** made) { return nearside_index_load(made, path.c_str(), device, nullptr, nullptr); });
}

void upsert(FaissIndex* index, int64_t number, int64_t rows) {
  const idx_t id = number * 7'919 % rows;
  check(nearside_index_upsert(index, 1, pool().row(number % kRows), &id, nullptr));
}

/// The steps of a save by name, but with no checksum.
void save_bare(const FaissIndex* index, const fs::path& path) {
  const fs::path draft = folder() / "draft";
  const Owned<std::FILE> stream(std::fopen(draft.c_str(), "wb"), [](std::FILE* file) { std::fclose(file); });
  check(faiss_write_index(index, stream.get()));
  fsync(fileno(stream.get()));
  fs::rename(draft, path);
  const int listing = open(folder().c_str(), O_RDONLY);
  fsync(listing);
  close(listing);
}

/// Takes a bare file and one with a checksum in turn, since the disk's speed drifts. `ratio` is that of the medians.
void time_files(benchmark::State& state, int device, const std::string& description, bool saving) {
  const fs::path summed = fresh_path();
  const fs::path bare = folder() / "bare";
  const Index index = filled(device, description, kRows);
  const auto save = [&](const fs::path& path) {
    path == bare ? save_bare(index.get(), path) : check(nearside_index_save(index.get(), path.c_str(), nullptr));
  };
  const auto time = [&](const fs::path& path) {
    std::optional<Index> loaded;  // Freed once the time is taken.
    return seconds_of([&] { saving ? save(path) : void(loaded = load(device, path)); });
  };
  save(bare);
  save(summed);
  std::vector<double> without;
  std::vector<double> with;
  measure(state, [&] {
    without.push_back(time(bare));
    return with.emplace_back(time(summed));
  });
  std::ranges::sort(without);
  std::ranges::sort(with);
  state.counters["ratio"] = with[with.size() / 2] / without[without.size() / 2];
}

void time_writers(benchmark::State& state, int device, int writers, bool durable) {
  constexpr int64_t kLiveRows = 20'000;
  const Index index = filled(device, "IDMap2,Flat", kLiveRows, durable ? fresh_path() : fs::path());
  std::atomic<int64_t> done = 0;
  while (state.KeepRunning()) {
    state.SetIterationTime(seconds_of([&] {
      const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(2);
      std::vector<std::future<void>> running(writers);
      for (std::future<void>& writer : running) {
        writer = std::async(std::launch::async, [&] {
          while (std::chrono::steady_clock::now() < end) upsert(index.get(), done++, kLiveRows);
        });
      }
      for (std::future<void>& writer : running) writer.get();
    }));
  }
  state.counters["upserts"] = {static_cast<double>(done), benchmark::Counter::kIsRate};
}

/// A plain load replays the log as a recovery does, and leaves it for the next round.
void time_recovery(benchmark::State& state, int device, int64_t history, int64_t logged) {
  constexpr int64_t kLiveRows = 20'000;
  constexpr int kWriters = 50;
  const fs::path path = fresh_path();
  const Index index = filled(device, "IDMap2,Flat", kLiveRows, path);
  const auto write = [&](int64_t count) {
    std::atomic<int64_t> next = 0;
    std::vector<std::future<void>> running(kWriters);
    for (std::future<void>& writer : running) {
      writer = std::async(std::launch::async, [&] {
        for (int64_t number = next++; number < count; number = next++) upsert(index.get(), number, kLiveRows);
      });
    }
    for (std::future<void>& writer : running) writer.get();
  };
  write(history);
  check(nearside_index_checkpoint(index.get(), nullptr));
  check(nearside_index_set_log_limit(index.get(), kNoLimit));
  write(logged);
  measure(state, [&] { return seconds_of([&] { load(device, path); }); });
}

void time_searches(benchmark::State& state, int device, const std::string& description, bool checkpoints) {
  const Index index = filled(device, description, kRows, fresh_path());
  if (description.starts_with("IVF")) faiss_IndexIVF_set_nprobe(index.get(), 8);
  std::atomic<bool> stop = false;
  std::future<void> beside = std::async(std::launch::async, [&] {
    while (checkpoints && !stop) check(nearside_index_checkpoint(index.get(), nullptr));
  });
  support::Found found(1, 10);
  std::vector<double> seconds;
  while (state.KeepRunning()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const float* query = pool().row(std::ssize(seconds));
    state.SetIterationTime(seconds.emplace_back(seconds_of(
        [&] { check(faiss_Index_search(index.get(), 1, query, 10, found.distances.data(), found.labels.data())); })));
  }
  stop = true;
  beside.get();
  std::ranges::sort(seconds);
  state.counters["p99_ms"] = 1e3 * seconds[seconds.size() * 99 / 100];
}

void add_benchmarks(int device) {
  const std::string prefix = device == NEARSIDE_DEVICE_CPU ? "cpu/" : "gpu/";
  const auto add = [&](const std::string& name, int repeats, auto time, const auto&... arguments) {
    add_benchmark(prefix + name, repeats, [=](benchmark::State& state) { time(state, device, arguments...); });
  };
  for (const std::string description : {"IDMap2,Flat", "IVF256,Flat"}) {
    add("save/" + description, 20, time_files, description, true);
    add("load/" + description, 20, time_files, description, false);
    add("search/" + description + "/alone", 1'000, time_searches, description, false);
    add("search/" + description + "/beside_checkpoints", 1'000, time_searches, description, true);
  }
  for (const int writers : {1, 64}) {
    add("upsert/no_log/writers:" + std::to_string(writers), 1, time_writers, writers, false);
    add("upsert/durable/writers:" + std::to_string(writers), 1, time_writers, writers, true);
  }
  for (const auto& [history, logged] : {std::pair(0, 0), {0, 2'000}, {0, 20'000}, {100'000, 2'000}}) {
    add("recover/history:" + std::to_string(history) + "/log:" + std::to_string(logged), 3, time_recovery, history,
        logged);
  }
}

void run() {
  add_benchmarks(NEARSIDE_DEVICE_CPU);
  if (name_the_card()) add_benchmarks(0);
  benchmark::RunSpecifiedBenchmarks();
  fs::remove_all(folder());
}

}  // namespace
}  // namespace nearside::bench

int main(int argc, char** argv) { return nearside::bench::run_program(argc, argv, nearside::bench::run); }
