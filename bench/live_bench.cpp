// What changes cost, what they cost the searches beside them, and what they leave behind. On the CPU, and on GPU 0.
#include <atomic>
#include <future>
#include <numeric>

#include "bench/gpu/calls.hpp"
#include "bench/gpu/vectors.hpp"

namespace nearside::bench {
namespace {

constexpr int kDim = 128;
constexpr int64_t kK = 10;
constexpr int64_t kPoolRows = 100'000;

/// An index with the ids 0, 1, ..., filled from a pool of vectors that are each moved a little.
class LiveIndex {
 public:
  LiveIndex(int device, const std::string& description, int64_t rows)
      : rows_(rows),
        has_ids_(description != "Flat"),
        resources_(own(faiss_StandardGpuResources_free, faiss_StandardGpuResources_new)),
        index_(own(faiss_Index_free, [&](FaissIndex** made) {
          return nearside_index_new(made, kDim, description.c_str(), METRIC_L2, device, resources_.get());
        })) {
    check(faiss_Index_train(index_.get(), 20'000, pool().row(0)));
    if (description.starts_with("IVF")) faiss_IndexIVF_set_nprobe(index_.get(), 8);
    for (int64_t first = 0; first < rows; first += kPoolRows) {
      std::vector<idx_t> ids(std::min(kPoolRows, rows - first));
      std::iota(ids.begin(), ids.end(), first);
      check(nearside_index_add(index_.get(), std::ssize(ids), vectors(std::ssize(ids)).row(0),
                               has_ids_ ? ids.data() : nullptr, nullptr));
    }
  }

  /// Each of these returns the seconds that its call took.
  double search(int64_t queries) const {
    static const support::Matrix all = clustered(kPoolRows, kDim, 2);
    support::Found found(queries, kK);
    const float* first = all.row(next_query_++ % (all.rows - queries + 1));
    return seconds_of([&] {
      check(faiss_Index_search(index_.get(), queries, first, kK, found.distances.data(), found.labels.data()));
    });
  }
  double upsert(const std::vector<idx_t>& ids) {
    const support::Matrix fresh = vectors(std::ssize(ids));
    return seconds_of(
        [&] { check(nearside_index_upsert(index_.get(), fresh.rows, fresh.row(0), ids.data(), nullptr)); });
  }
  double upsert_one() { return upsert({random_.below(rows_)}); }
  /// Then puts a row back, so that the size stays.
  double remove_one() {
    const idx_t id = random_.below(rows_);
    const auto selector = own(faiss_IDSelector_free, [&](FaissIDSelector** made) {
      return faiss_IDSelectorBatch_new(reinterpret_cast<FaissIDSelectorBatch**>(made), 1, &id);
    });
    const double seconds = seconds_of([&] { check(faiss_Index_remove_ids(index_.get(), selector.get(), nullptr)); });
    upsert({has_ids_ ? id : rows_ - 1});
    return seconds;
  }
  double save() const {
    const auto discard = [](void* /*context*/, const void* /*bytes*/, size_t /*size*/) { return 0; };
    return seconds_of([&] { check(nearside_index_write(index_.get(), discard, nullptr, nullptr)); });
  }

  /// In a random order, a hundredth at a time.
  void replace_every_row() {
    std::vector<idx_t> ids(rows_);
    std::iota(ids.begin(), ids.end(), 0);
    for (int64_t i = 1; i < rows_; ++i) std::swap(ids[i], ids[random_.below(i + 1)]);
    for (int64_t part = 0; part < 100; ++part)
      upsert({ids.begin() + rows_ * part / 100, ids.begin() + rows_ * (part + 1) / 100});
  }

  void report_storage(benchmark::State& state) const {
    nearside_statistics all{};
    all.size = sizeof all;
    check(nearside_resources_statistics(resources_.get(), &all));
    double bytes = 0;
    for (const nearside_memory_statistics& memory : {all.device, all.host}) {
      for (const int purpose : {NEARSIDE_PURPOSE_ROWS, NEARSIDE_PURPOSE_IDS})
        bytes += static_cast<double>(memory.by_purpose[purpose].live_bytes);
    }
    nearside_index_counts counts{};
    counts.size = sizeof counts;
    check(nearside_index_statistics(index_.get(), &counts));
    state.counters["MiB"] = bytes / (1 << 20);
    state.counters["dead_rows"] = static_cast<double>(counts.dead_rows);
  }

 private:
  static const support::Matrix& pool() {
    static const support::Matrix points = clustered(kPoolRows, kDim, 1);
    return points;
  }
  support::Matrix vectors(int64_t count) {
    support::Matrix some = pool().slice(random_.below(kPoolRows - count + 1), count);
    for (int64_t i = 0; i < count; ++i) {
      for (int moved = 0; moved < 8; ++moved) some.row(i)[random_.below(kDim)] += 2 * random_.gaussian();
    }
    return some;
  }

  int64_t rows_;
  bool has_ids_;
  Owned<FaissStandardGpuResources> resources_;
  Owned<FaissIndex> index_;
  support::Random random_{3};
  mutable std::atomic<int64_t> next_query_ = 0;
};

/// Reports the mean of the seconds that `timed` returns, and their median and 99th percentile in microseconds.
void measure_spread(benchmark::State& state, const std::function<double()>& timed) {
  std::vector<double> all;
  measure(state, [&] { return all.emplace_back(timed()); });
  all.erase(all.begin());  // The warm-up.
  std::ranges::sort(all);
  state.counters["p50_us"] = 1e6 * all[all.size() / 2];
  state.counters["p99_us"] = 1e6 * all[all.size() * 99 / 100];
}

/// Times single queries, a millisecond apart, while each task repeats on a thread of its own.
void search_beside(benchmark::State& state, const LiveIndex& index, const std::vector<std::function<void()>>& tasks) {
  std::atomic<bool> stop = false;
  std::vector<std::future<void>> running;
  const Owned<std::atomic<bool>> stop_after_failure(&stop, [](std::atomic<bool>* flag) { *flag = true; });
  running.reserve(tasks.size());
  for (const auto& task : tasks) {
    running.push_back(std::async(std::launch::async, [&] {
      while (!stop) task();
    }));
  }
  measure_spread(state, [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return index.search(1);
  });
  stop = true;
  for (std::future<void>& task : running) task.get();
}

/// Benchmarks that follow each other share an index, which the first of them to run makes.
class Shelf {
 public:
  LiveIndex& get(const std::string& name, const std::function<std::unique_ptr<LiveIndex>()>& make) {
    if (name != name_) {
      index_.reset();
      index_ = make();
      name_ = name;
    }
    return *index_;
  }

 private:
  std::string name_;
  std::unique_ptr<LiveIndex> index_;
};

void add_benchmarks(Shelf& shelf, int device, const std::string& description, int64_t rows, bool largest) {
  const bool gpu = device != NEARSIDE_DEVICE_CPU;
  const std::string prefix = (gpu ? "gpu/" : "cpu/") + description + "/rows:" + std::to_string(rows) + "/";
  const auto add = [&](const std::string& name, int repeats,
                       const std::function<void(benchmark::State&, LiveIndex&)>& body) {
    add_benchmark(prefix + name, repeats, [=, &shelf](benchmark::State& state) {
      body(state, shelf.get(prefix, [&] { return std::make_unique<LiveIndex>(device, description, rows); }));
    });
  };
  const auto add_searches = [&](const std::string& name, int rounds) {
    add(name + "/n:1000", gpu ? 20 : 3, [=](benchmark::State& state, LiveIndex& index) {
      for (int round = 0; round < rounds; ++round) index.replace_every_row();
      measure(state, [&] { return index.search(1'000); });
      index.report_storage(state);
    });
    add(name + "/n:1", 200, [](benchmark::State& state, LiveIndex& index) { search_beside(state, index, {}); });
  };
  if (!largest) add_searches("fresh", 0);
  add("remove_one", 500,
      [](benchmark::State& state, LiveIndex& index) { measure_spread(state, [&] { return index.remove_one(); }); });
  add("upsert_one", 500,
      [](benchmark::State& state, LiveIndex& index) { measure_spread(state, [&] { return index.upsert_one(); }); });
  if (!largest) add_searches("replaced_ten_times", 10);
  if (!largest || description.starts_with("IDMap")) return;

  for (const std::string beside : {"nothing", "write", "batch", "batch+write", "save", "save+write"}) {
    add("query_beside/" + beside, gpu ? 300 : 200, [=](benchmark::State& state, LiveIndex& index) {
      std::vector<std::function<void()>> tasks;
      if (beside.starts_with("batch")) tasks.emplace_back([&] { index.search(gpu ? 20'000 : 2'000); });
      if (beside.starts_with("save")) tasks.emplace_back([&] { index.save(); });
      if (beside.ends_with("write")) {
        tasks.emplace_back([&] {
          index.remove_one();
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        });
      }
      search_beside(state, index, tasks);
    });
  }
}

void run() {
  Shelf shelf;
  for (const int device : {int{NEARSIDE_DEVICE_CPU}, 0}) {
    if (device == 0 && !name_the_card()) continue;
    const int64_t rows = device == 0 ? 200'000 : 20'000;
    for (const char* description : {"Flat", "IDMap2,Flat", device == 0 ? "IVF512,Flat" : "IVF64,Flat"}) {
      add_benchmarks(shelf, device, description, rows, /*largest=*/false);
      add_benchmarks(shelf, device, description, 10 * rows, /*largest=*/true);
    }
  }
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace
}  // namespace nearside::bench

int main(int argc, char** argv) { return nearside::bench::run_program(argc, argv, nearside::bench::run); }
