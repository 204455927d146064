// What dividing an index costs where it can gain nothing: 10M x 128 on one GPU, whole and as two shards.
#include <array>

#include "bench/gpu/calls.hpp"
#include "bench/gpu/vectors.hpp"

namespace nearside::bench {
namespace {

constexpr int kDim = 128;
constexpr int64_t kPart = 1'000'000;
constexpr int64_t kQueries = 10'000;
constexpr int64_t kK = 10;

void run() {
  if (!name_the_card()) return;
  const auto whole = own(faiss_Index_free, [](FaissIndex** made) {
    return nearside_index_new(made, kDim, "Flat", METRIC_L2, 0, nullptr);
  });
  const auto shards = own(faiss_Index_free, [&](FaissIndex** made) {
    return nearside_index_distribute(made, whole.get(), NEARSIDE_SHARDS, 2, std::array{0, 0}.data(), nullptr);
  });
  for (uint64_t part = 1; part <= 10; ++part) {
    const support::Matrix rows = clustered(kPart, kDim, part);
    for (FaissIndex* index : {whole.get(), shards.get()}) check(faiss_Index_add(index, kPart, rows.row(0)));
  }
  const support::Matrix queries = clustered(kQueries, kDim, 11);
  for (const int64_t n : {kQueries, int64_t{1}}) {
    support::Found expected(n, kK);
    check(faiss_Index_search(whole.get(), n, queries.row(0), kK, expected.distances.data(), expected.labels.data()));
    for (const auto& [name, index] : {std::pair{"whole", whole.get()}, {"two_shards", shards.get()}}) {
      const auto body = [&, n, expected, index = index](benchmark::State& state) {
        support::Found found(n, kK);
        measure(state, [&] {
          return seconds_of([&] {
            check(faiss_Index_search(index, n, queries.row(0), kK, found.distances.data(), found.labels.data()));
          });
        });
        if (found.labels != expected.labels) state.SkipWithError("the neighbours differ");
      };
      add_benchmark(std::string(name) + "/n:" + std::to_string(n), n > 1 ? 10 : 200, body);
    }
  }
  benchmark::RunSpecifiedBenchmarks();
}

}  // namespace
}  // namespace nearside::bench

int main(int argc, char** argv) { return nearside::bench::run_program(argc, argv, nearside::bench::run); }
