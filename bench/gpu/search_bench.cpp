// Whole calls through the C ABI, with ordinary host arrays in and out, on a million rows.
#include <numeric>
#include <string>

#include "bench/gpu/calls.hpp"
#include "bench/gpu/vectors.hpp"

namespace nearside::bench {
namespace {

using support::Matrix;

constexpr int64_t kRows = 1'000'000;
constexpr int64_t kQueries = 10'000;

class Calls {
 public:
  Calls(int dim, FaissMetricType metric)
      : metric_(metric), rows_(clustered(kRows, dim, 1)), queries_(clustered(kQueries, dim, 2)), ids_(kRows) {
    std::iota(ids_.begin(), ids_.end(), 0);
    check(faiss_StandardGpuResources_new(&resources_));
    index_ = filled("Flat");
    add("add", 3, [this](benchmark::State& state) { add_all(state); });
    for (const auto& [n, k] : {std::pair{10'000, 10}, {10'000, 100}, {1'000, 1'024}, {64, 10}, {1, 10}}) {
      add("search/n:" + std::to_string(n) + "/k:" + std::to_string(k), n > 100 ? 10 : 500,
          [this, n = n, k = k](benchmark::State& state) { search(state, n, k, nullptr); });
    }
    for (const int percent : {50, 1}) {
      add("search/n:10000/k:10/bitmap_percent:" + std::to_string(percent), 10,
          [this, percent](benchmark::State& state) { search_bitmap(state, percent); });
    }
    for (const std::string description : {"Flat", "IDMap2,Flat"}) {
      add("remove_1000/" + description, 10,
          [this, description](benchmark::State& state) { remove(state, description); });
    }
    add("64_callers", 1, [this](benchmark::State& state) { callers(state, 64); });
  }
  Calls(const Calls&) = delete;
  Calls& operator=(const Calls&) = delete;
  ~Calls() { faiss_StandardGpuResources_free(resources_); }

 private:
  void add(const std::string& name, int repeats, const Body& body) const {
    add_benchmark("d:" + std::to_string(rows_.dim) + "/" + name, repeats, body);
  }

  Owned<FaissIndex> filled(const std::string& description) const {
    auto index = own(faiss_Index_free, [&](FaissIndex** made) {
      return nearside_index_new(made, rows_.dim, description.c_str(), metric_, 0, resources_);
    });
    const idx_t* ids = description == "Flat" ? nullptr : ids_.data();
    check(nearside_index_add(index.get(), kRows, rows_.row(0), ids, nullptr));
    return index;
  }

  void add_all(benchmark::State& state) const {
    measure(state, [&] {
      Owned<FaissIndex> index(nullptr, faiss_Index_free);
      return seconds_of([&] { index = filled("Flat"); });
    });
  }

  void search(benchmark::State& state, int64_t n, int64_t k, const FaissSearchParameters* params) const {
    support::Found found(n, k);
    int64_t turn = 0;
    measure(state, [&] {
      const float* x = queries_.row(turn++ % (kQueries / n) * n);
      return seconds_of([&] {
        check(
            faiss_Index_search_with_params(index_.get(), n, x, k, params, found.distances.data(), found.labels.data()));
      });
    });
  }

  /// The selector is not prepared: each call works out its mask and uploads it.
  void search_bitmap(benchmark::State& state, int percent) const {
    std::vector<uint8_t> bits(kRows / 8);
    support::Random random(3);
    for (int64_t id = 0; id < kRows; ++id) bits[id / 8] |= random.below(100) < percent ? 1U << id % 8 : 0U;
    const auto bitmap = own(faiss_IDSelectorBitmap_free, [&](FaissIDSelectorBitmap** made) {
      return faiss_IDSelectorBitmap_new(made, bits.size(), bits.data());
    });
    const auto params = own(faiss_SearchParameters_free, [&](FaissSearchParameters** made) {
      return faiss_SearchParameters_new(made, reinterpret_cast<FaissIDSelector*>(bitmap.get()));
    });
    search(state, kQueries, 10, params.get());
  }

  /// The ids are spread over the whole index, so nearly every row moves.
  void remove(benchmark::State& state, const std::string& description) const {
    const Owned<FaissIndex> index = filled(description);
    std::vector<idx_t> ids(1'000);
    idx_t turn = 0;
    measure(state, [&] {
      for (size_t i = 0; i < ids.size(); ++i) ids[i] = static_cast<idx_t>(i) * 980 + turn;
      ++turn;
      FaissIDSelectorBatch* batch = nullptr;
      check(faiss_IDSelectorBatch_new(&batch, ids.size(), ids.data()));
      const Owned<FaissIDSelector> selector(reinterpret_cast<FaissIDSelector*>(batch), faiss_IDSelector_free);
      size_t removed = 0;
      const double seconds = seconds_of([&] { check(faiss_Index_remove_ids(index.get(), selector.get(), &removed)); });
      state.counters["removed"] = static_cast<double>(removed);
      return seconds;
    });
  }

  /// Each thread sends one query a call, and its next as soon as that returns.
  void callers(benchmark::State& state, int threads) const {
    constexpr int64_t kCalls = 3 * kQueries;
    constexpr int64_t kK = 10;
    std::vector<double> latencies(kCalls);
    std::atomic<int64_t> next = 0;
    std::atomic<int64_t> failures = 0;
    const auto call = [&] {
      support::Found found(1, kK);
      for (int64_t i = next++; i < kCalls; i = next++) {
        const float* x = queries_.row(i % kQueries);
        latencies[i] = seconds_of([&] {
          if (faiss_Index_search(index_.get(), 1, x, kK, found.distances.data(), found.labels.data()) != 0) ++failures;
        });
      }
    };
    double seconds = 0;
    measure(state, [&] {
      next = 0;
      return seconds = seconds_of([&] {
               std::vector<std::jthread> all(threads);
               for (std::jthread& thread : all) thread = std::jthread(call);
             });
    });
    if (failures > 0) state.SkipWithError("some searches failed");
    std::ranges::sort(latencies);
    state.counters["queries_per_s"] = kCalls / seconds;
    state.counters["p99_ms"] = 1e3 * latencies[kCalls * 99 / 100];
  }

  FaissMetricType metric_;
  Matrix rows_;
  Matrix queries_;
  std::vector<idx_t> ids_;
  FaissStandardGpuResources* resources_ = nullptr;
  Owned<FaissIndex> index_{nullptr, faiss_Index_free};
};

void run() {
  if (!name_the_card()) return;
  Calls narrow(128, METRIC_L2);
  Calls wide(768, METRIC_INNER_PRODUCT);
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace
}  // namespace nearside::bench

int main(int argc, char** argv) { return nearside::bench::run_program(argc, argv, nearside::bench::run); }
