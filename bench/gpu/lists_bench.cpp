// Builds and searches IVF indexes through the C ABI, from ordinary host arrays, a million rows to an add. Recall is
// that of the first 1,000 queries. With --huge it builds one of 100 million rows instead.
#include <algorithm>
#include <deque>
#include <string_view>

#include "bench/gpu/calls.hpp"
#include "bench/gpu/vectors.hpp"

namespace nearside::bench {
namespace {

constexpr int64_t kChunkRows = 1'000'000;
constexpr int64_t kQueries = 10'000;
constexpr int64_t kChecked = 1'000;
constexpr int64_t kK = 10;

class ListCalls {
 public:
  ListCalls(std::string description, int dim, int chunks, int training_chunks)
      : description_(std::move(description)), dim_(dim), chunks_(chunks), training_chunks_(training_chunks) {
    const std::string name = std::to_string(chunks) + "Mx" + std::to_string(dim) + "/" + description_;
    add_benchmark(name + "/build", 1, [this](benchmark::State& state) { build(state); });
    for (const auto& [n, probes] : {std::pair{kQueries, 8}, {kQueries, 32}, {kQueries, 128}, {64, 32}, {1, 32}}) {
      add_benchmark(name + "/n:" + std::to_string(n) + "/nprobe:" + std::to_string(probes),
                    std::max(static_cast<int>(kChecked / n) + 1, 10),
                    [this, n = n, probes = probes](benchmark::State& state) { search(state, n, probes); });
    }
    for (const int one_in : {2, 20, 100, 10'000}) {
      add_benchmark(name + "/n:" + std::to_string(kQueries) + "/nprobe:32/one_in:" + std::to_string(one_in), 10,
                    [this, one_in](benchmark::State& state) { search_among(state, one_in); });
    }
  }

 private:
  Owned<FaissIndex> empty(const std::string& description, FaissStandardGpuResources* resources) const {
    return own(faiss_Index_free, [&](FaissIndex** made) {
      return nearside_index_new(made, dim_, description.c_str(), METRIC_L2, 0, resources);
    });
  }

  void load() {
    if (index_) return;
    queries_ = embedded(kQueries, dim_, 0);
    resources_ = own(faiss_StandardGpuResources_free, faiss_StandardGpuResources_new);
    index_ = empty(description_, resources_.get());
    const Owned<FaissIndex> exact = empty("Flat", nullptr);
    const support::Matrix sample = embedded(training_chunks_ * kChunkRows, dim_, 1);
    train_seconds_ = seconds_of([&] { check(faiss_Index_train(index_.get(), sample.rows, sample.row(0))); });
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      const support::Matrix rows = chunk < training_chunks_ ? sample.slice(chunk * kChunkRows, kChunkRows)
                                                            : embedded(kChunkRows, dim_, 1 + chunk);
      add_seconds_ += seconds_of([&] { check(faiss_Index_add(index_.get(), rows.rows, rows.row(0))); });
      check(faiss_Index_add(exact.get(), rows.rows, rows.row(0)));
    }
    check(faiss_Index_assign(exact.get(), kChecked, queries_.row(0), truth_.data(), kK));
  }

  void build(benchmark::State& state) {
    load();
    while (state.KeepRunning()) state.SetIterationTime(train_seconds_ + add_seconds_);
    nearside_statistics statistics{};
    statistics.size = sizeof statistics;
    check(nearside_resources_statistics(resources_.get(), &statistics));
    const auto& held = statistics.device.by_purpose;
    const auto rows = static_cast<double>(chunks_ * kChunkRows);
    state.counters["train_ms"] = 1e3 * train_seconds_;
    state.counters["add_ms"] = 1e3 * add_seconds_;
    state.counters["bytes_per_row"] =
        static_cast<double>(held[NEARSIDE_PURPOSE_ROWS].live_bytes + held[NEARSIDE_PURPOSE_IDS].live_bytes) / rows;
    state.counters["on_host"] = static_cast<double>(statistics.host.total.live_bytes) / rows;
  }

  void search(benchmark::State& state, int64_t n, int probes) {
    load();
    faiss_IndexIVF_set_nprobe(index_.get(), probes);
    support::Found found(kQueries, kK);
    int64_t turn = 0;
    measure(state, [&] {
      const int64_t first = turn++ * n % kQueries;
      return seconds_of([&] {
        check(faiss_Index_search(index_.get(), n, queries_.row(first), kK, &found.distances[first * kK],
                                 &found.labels[first * kK]));
      });
    });
    int64_t hits = 0;
    for (int64_t i = 0; i < kChecked * kK; ++i)
      hits += std::count(&found.labels[i / kK * kK], &found.labels[i / kK * kK] + kK, truth_[i]);
    state.counters["recall"] = static_cast<double>(hits) / (kChecked * kK);
  }

  /// With a bitmap that keeps every `one_in`-th id.
  void search_among(benchmark::State& state, int one_in) {
    load();
    std::vector<uint8_t> bitmap(chunks_ * kChunkRows / 8);
    for (size_t id = 0; id < 8 * bitmap.size(); id += one_in) bitmap[id / 8] |= 1U << id % 8;
    const auto selector = own(faiss_IDSelectorBitmap_free, [&](FaissIDSelectorBitmap** made) {
      return faiss_IDSelectorBitmap_new(made, bitmap.size(), bitmap.data());
    });
    const auto parameters = own(faiss_SearchParameters_free, [&](FaissSearchParameters** made) {
      return faiss_SearchParametersIVF_new_with(made, reinterpret_cast<FaissIDSelector*>(selector.get()), 32, 0);
    });
    support::Found found(kQueries, kK);
    measure(state, [&] {
      return seconds_of([&] {
        check(faiss_Index_search_with_params(index_.get(), kQueries, queries_.row(0), kK, parameters.get(),
                                             found.distances.data(), found.labels.data()));
      });
    });
  }

  std::string description_;
  int dim_;
  int chunks_;
  int training_chunks_;
  support::Matrix queries_;
  std::vector<idx_t> truth_ = std::vector<idx_t>(kChecked * kK);
  Owned<FaissStandardGpuResources> resources_{nullptr, faiss_StandardGpuResources_free};
  Owned<FaissIndex> index_{nullptr, faiss_Index_free};
  double train_seconds_ = 0;
  double add_seconds_ = 0;
};

void run(bool huge) {
  if (!name_the_card()) return;
  std::deque<ListCalls> all;
  if (huge) {
    all.emplace_back("IVF65536,PQ24", 96, 100, 4);
  } else {
    for (const std::string code : {"Flat", "SQ8", "PQ32"}) all.emplace_back("IVF4096," + code, 128, 1, 1);
    for (const std::string code : {"Flat", "PQ96"}) all.emplace_back("IVF4096," + code, 768, 1, 1);
    for (const int dim : {128, 768}) all.emplace_back("RR,IVF4096,RaBitQ4", dim, 1, 1);
  }
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace
}  // namespace nearside::bench

int main(int argc, char** argv) {
  return nearside::bench::run_program(argc, argv,
                                      [&] { nearside::bench::run(argc > 1 && argv[1] == std::string_view("--huge")); });
}
