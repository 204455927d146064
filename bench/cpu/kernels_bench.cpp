// The CPU kernels on one thread, beside OpenBLAS's product, and whole calls on every thread.
#include <benchmark/benchmark.h>
#include <cblas.h>

#include <string>
#include <vector>

#include "core/store/tile_store.hpp"
#include "cpu/backend.hpp"
#include "cpu/flat/tile_codes.hpp"
#include "tests/support/datasets.hpp"

namespace nearside::cpu {
namespace {

constexpr int kRows = 4096;
constexpr int kQueries = 256;

support::Dataset block_data(const benchmark::State& state) {
  return support::make_dataset("gaussian", {kRows, static_cast<int>(state.range(0)), kQueries}, 1);
}

TileStore store_of(const support::Matrix& rows) {
  return TileStore::of(make_backend(std::make_shared<Accounts>()), Rows::dense(rows.row(0), rows.rows, rows.dim),
                       Metric::l2);
}

void report_products(benchmark::State& state) {
  const double products = double{kRows} * kQueries * static_cast<double>(state.range(0));
  state.counters["products"] = {products, benchmark::Counter::kIsIterationInvariantRate};
}

void screen(benchmark::State& state, const Kernels* kernels) {
  const support::Dataset data = block_data(state);
  const TileStore store = store_of(data.base);
  const TileStore::Pinned pinned = store.pin(/*outlives_call=*/false);
  std::vector<int8_t> codes(data.queries.values.size());
  std::vector<ScreenQuery> queries(kQueries);
  std::vector<const ScreenQuery*> all(kQueries);
  for (size_t q = 0; q < kQueries; ++q) {
    queries[q].codes = &codes[q * data.queries.dim];
    all[q] = &queries[q];
  }
  std::vector<uint32_t> survivors(kQueries);
  while (state.KeepRunning()) {
    const auto codes_at = [&](int slot) { return TileCodes(pinned.view.tiles[slot / kTileRows].codes, data.base.dim); };
    for (int q = 0; q < kQueries; ++q)
      codes_at(0).prepare(*kernels, Metric::l2, pinned.view.centering.centre, data.queries.row(q), queries[q]);
    for (int first = 0; first < kRows; first += kStripRows)
      kernels->screen(codes_at(first).strip(first % kTileRows / kStripRows), all, survivors.data());
  }
  report_products(state);
}

void distances(benchmark::State& state, const Kernels* kernels) {
  const support::Dataset data = block_data(state);
  const TileStore store = store_of(data.base);
  const TileStore::Pinned pinned = store.pin(/*outlives_call=*/false);
  std::vector<const float*> rows(kRows);
  for (int i = 0; i < kRows; ++i) rows[i] = pinned.view.row(i);
  std::vector<float> out(size_t{kQueries} * kStripRows);
  while (state.KeepRunning()) {  // The first rows serve as queries, since they are aligned as a search's are.
    for (int first = 0; first < kRows; first += kStripRows) {
      kernels->distances(Metric::l2, data.base.dim, {rows.data(), kQueries}, {&rows[first], kStripRows}, out.data());
    }
  }
  report_products(state);
}

void encode(benchmark::State& state, const Kernels* kernels) {
  const TileStore store = store_of(block_data(state).base);
  const TileStore::Pinned pinned = store.pin(/*outlives_call=*/false);
  const TileRun run{pinned.view.geometry, Metric::l2, {pinned.view.tiles, pinned.view.tile_count()}, 0, kRows};
  while (state.KeepRunning()) {  // A tile at a time, which keeps it on one thread.
    for (size_t i = 0; i < run.tiles.size(); ++i) {
      encode_tiles(*kernels, {{run.geometry, run.metric, run.tiles.subspan(i, 1), 0, kTileRows}, pinned.view.centering},
                   {});
    }
  }
  state.SetItemsProcessed(state.iterations() * kRows);
}

void openblas_sgemm(benchmark::State& state) {
  const support::Dataset data = block_data(state);
  const int dim = data.base.dim;
  std::vector<float> out(size_t{kQueries} * kRows);
  openblas_set_num_threads(1);
  while (state.KeepRunning()) {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, kQueries, kRows, dim, 1, data.queries.row(0), dim,
                data.base.row(0), dim, 0, out.data(), kRows);
  }
  report_products(state);
  state.SetLabel(openblas_get_corename());
}

void search(benchmark::State& state, const char* dataset) {
  constexpr int64_t kStored = 100'000;
  constexpr int64_t kResults = 10;
  const int dim = static_cast<int>(state.range(0));
  const int64_t count = state.range(1);
  const support::Dataset data = support::make_dataset(dataset, {kStored, dim, count}, 1);
  const TileStore store = store_of(data.base);
  std::vector<int64_t> labels(count * kResults);
  Search call;
  call.queries = Rows::dense(data.queries.row(0), count, dim);
  call.k = kResults;
  call.labels = labels.data();
  while (state.KeepRunning()) store.search(call);
  state.SetItemsProcessed(state.iterations() * count);
  const double scored =
      static_cast<double>(store.backend()->accounts().read(Counter::survivors)) / static_cast<double>(count);
  state.counters["scored"] = {scored, benchmark::Counter::kAvgIterations};
}

/// With a snapshot after each, as an index takes.
void add_one_row(benchmark::State& state) {
  const support::Dataset data = block_data(state);
  TileStore store = store_of(data.base);
  TileStore published = store;
  while (state.KeepRunning()) {
    store.write(Rows::dense(data.base.row(store.size() % kRows), 1, data.base.dim), {}, {});
    published = store;
  }
}

void register_all() {
  benchmark::RegisterBenchmark("add_one_row", add_one_row)
      ->Arg(128)
      ->Arg(768)
      ->Iterations(50'000)
      ->Unit(benchmark::kMicrosecond);
  const auto on_a_block = [](const std::string& name, auto function, auto... arguments) {
    benchmark::RegisterBenchmark(name.c_str(), function, arguments...)->Arg(128)->Arg(768);
  };
  on_a_block("openblas_sgemm", openblas_sgemm);
  for (const Kernels* kernels : supported_kernels()) {
    on_a_block(join("screen/", kernels->name), screen, kernels);
    on_a_block(join("distances/", kernels->name), distances, kernels);
    on_a_block(join("encode/", kernels->name), encode, kernels);
  }
  for (const char* dataset : {"gaussian", "wide_dimensions", "near_copies"}) {
    benchmark::RegisterBenchmark(join("search/", dataset).c_str(), search, dataset)
        ->ArgsProduct({{128, 768}, {1, 1000}})
        ->UseRealTime();
  }
}

}  // namespace
}  // namespace nearside::cpu

int main(int argc, char** argv) {
  benchmark::SetDefaultTimeUnit(benchmark::kMillisecond);
  benchmark::Initialize(&argc, argv);
  nearside::cpu::register_all();
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
