#include "cpu/flat/tiles.hpp"

#include <algorithm>
#include <atomic>

#include "core/base/metrics.hpp"
#include "core/ids/masks.hpp"
#include "cpu/base/best.hpp"
#include "cpu/base/convert.hpp"
#include "cpu/base/tasks.hpp"
#include "cpu/flat/search.hpp"
#include "cpu/flat/tile_codes.hpp"
#include "cpu/simd/code_loops.hpp"

namespace nearside::cpu {
namespace {

/// Where the i-th new row of a run goes.
float* new_row(const TileRun& run, int64_t i) {
  return StoreView{run.tiles.data(), run.end, run.geometry}.row(run.first + static_cast<uint32_t>(i));
}

/// For the metrics that have no screen.
void scan_plainly(const StoreView& store, const Search& search) {
  const int dim = store.geometry.dim;
  for_each_index(search.queries.count, 1, [&](int64_t query) {
    search.options.check_deadline();
    std::vector<float> values(dim);
    Best best({reinterpret_cast<Key*>(search.labels + query * search.k), static_cast<size_t>(search.k)});
    const uint32_t* mask = host_mask(search, query);
    const uint32_t rows = is_finite(search.queries, query) ? store.rows : 0;
    if (rows > 0) convert(search.queries, query, values.data());
    int64_t next_check = 0;
    for (uint32_t slot = 0; slot < rows; ++slot) {
      if (slot == next_check) {
        search.options.check_deadline();
        next_check += items_per_task(dim);
      }
      if (store.live != nullptr && !has_position(store.live, slot)) continue;
      if (mask != nullptr && !has_position(mask, store.key(slot))) continue;
      const float distance = other_distance(store.metric, search.metric_argument, values.data(), store.row(slot), dim);
      best.offer(make_key(store.metric, distance, store.key(slot)));
    }
    best.write(search, store.metric, query);
  });
}

class HostTiles final : public TileOperations {
 public:
  HostTiles(const Kernels& kernels, const std::shared_ptr<Accounts>& accounts)
      : kernels_(kernels), accounts_(accounts), gate_(accounts) {}

  size_t code_bytes(const Geometry& geometry) const override { return TileCodes::bytes(geometry.dim); }

  std::optional<int64_t> ingest(const Rows& rows, const TileRun& run, const CallOptions& options) override {
    std::atomic<bool> all_finite = true;
    for_each_run(rows.count, items_per_task(rows.dim), [&](int64_t first, int64_t end) {
      options.check_deadline();
      for (int64_t i = first; i < end && all_finite; ++i) {
        if (!is_finite(rows, i)) {
          all_finite = false;
          return;
        }
        float* row = new_row(run, i);
        convert(rows, i, row);
        std::fill(row + rows.dim, row + run.geometry.pitch, 0.0F);
      }
    });
    for (int64_t i = 0; !all_finite && i < rows.count; ++i) {
      if (!is_finite(rows, i)) return i;
    }
    return all_finite ? std::nullopt : std::optional<int64_t>(0);  // The caller changed the rows meanwhile.
  }

  void copy(std::span<const float* const> rows, const TileRun& run, float* out) override {
    const Geometry& geometry = run.geometry;
    for_each_index(std::ssize(rows), items_per_task(geometry.dim), [&](int64_t i) {
      if (out != nullptr) {
        std::copy_n(rows[i], geometry.dim, out + i * geometry.dim);
      } else {
        std::copy_n(rows[i], geometry.pitch, new_row(run, i));
      }
    });
  }

  void encode(const TileEncoding& encoding, const CallOptions& options) override {
    if (is_screened(encoding.run.metric)) encode_tiles(kernels_, encoding, options);
  }

  void place(std::span<const float* const> rows, const CellTable& table, std::span<CellChoice> choices) override {
    for_each_index(std::ssize(rows), items_per_task(table.pitch + int64_t{16} * table.cells),
                   [&](int64_t i) { choices[i] = table.place(rows[i]); });
  }

  void search(const StoreView& store, const Search& search) override {
    if (!is_screened(store.metric)) return scan_plainly(store, search);
    search_tiles(kernels_, store, search, gate_, *accounts_);
  }

  void rerank(const StoreView& store, const Search& search, const int64_t* candidates, int64_t count) override {
    const int dim = store.geometry.dim;
    for_each_run(search.queries.count, items_per_task(count * dim), [&](int64_t first, int64_t end) {
      search.options.check_deadline();
      std::vector<float> values(dim);
      std::vector<Key> keys(std::min(search.k, count));
      for (int64_t query = first; query < end; ++query) {
        Best best(keys);
        if (is_finite(search.queries, query)) {
          convert(search.queries, query, values.data());
          score(store, values.data(), {candidates + query * count, static_cast<size_t>(count)}, best);
        }
        best.write(search, store.metric, query);
      }
    });
  }

 private:
  void score(const StoreView& store, const float* query, std::span<const int64_t> candidates, Best& best) const {
    for (auto next = candidates.begin(); next != candidates.end();) {
      std::array<const float*, kStripRows> rows;
      std::array<uint32_t, kStripRows> keys;
      size_t count = 0;
      for (; next != candidates.end() && count < kStripRows; ++next) {
        if (*next < 0) continue;
        keys[count] = static_cast<uint32_t>(*next);
        rows[count] = store.row(store.slot(keys[count]));
        ++count;
      }
      // The rows lie apart, so the start of each is asked for before any is read.
      const size_t ahead = std::min<size_t>(sizeof(float) * store.geometry.dim, 512);
      for (size_t i = 0; i < count; ++i) prefetch(reinterpret_cast<const uint8_t*>(rows[i]), ahead);
      std::array<float, kStripRows> distances;
      kernels_.distances(store.metric, store.geometry.dim, {&query, 1}, {rows.data(), count}, distances.data());
      for (size_t i = 0; i < count; ++i) best.offer(make_key(store.metric, distances[i], keys[i]));
    }
  }

  const Kernels& kernels_;
  std::shared_ptr<Accounts> accounts_;
  ScratchGate gate_;
};

}  // namespace

std::unique_ptr<TileOperations> make_tile_operations(const Kernels& kernels,
                                                     const std::shared_ptr<Accounts>& accounts) {
  return std::make_unique<HostTiles>(kernels, accounts);
}

}  // namespace nearside::cpu
