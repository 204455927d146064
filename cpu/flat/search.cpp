#include "cpu/flat/search.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <limits>
#include <vector>

#include "core/base/float_mode.hpp"
#include "core/base/parallel.hpp"
#include "cpu/flat/scanner.hpp"

namespace nearside::cpu {
namespace {

/// Less work than this many products does not pay for a thread.
constexpr double kProductsPerThread = 1 << 20;
/// With this many queries, a thread's pass over the rows is no longer bound by memory.
constexpr int64_t kQueriesPerThread = 32;
/// A thread that takes rows has to find its own k best, so it wants this many rows, and several for each result.
constexpr int64_t kRowsPerThread = 2048;
constexpr int64_t kRowsPerResult = 8;
/// A tile of queries stays in the second-level cache.
constexpr int64_t kTileValues = 192 << 10;
constexpr int64_t kMinTile = 8;
constexpr int64_t kMaxTile = 256;

Plan make_plan(const SearchShape& shape, int threads, int64_t max_tile) {
  const int64_t for_queries = std::min<int64_t>(threads, shape.queries);
  const int64_t for_rows = std::min<int64_t>(threads, shape.rows / std::max(kRowsPerThread, kRowsPerResult * shape.k));
  Plan plan{};
  plan.by_rows = for_rows > 1 && for_rows >= for_queries && shape.queries < kQueriesPerThread * threads;
  plan.threads = static_cast<int>(plan.by_rows ? for_rows : for_queries);
  const int64_t at_once = plan.by_rows ? 1 : plan.threads;
  plan.tile = ceil_div(shape.queries, round_up(ceil_div(shape.queries, max_tile), at_once));
  plan.keys = plan.by_rows ? static_cast<size_t>(shape.k) : 0;
  plan.bytes = Scanner::bytes(shape.dim, static_cast<size_t>(plan.tile), plan.keys);
  return plan;
}

void share_tiles(std::span<Scanner> scanners, int64_t queries, int64_t tile, Accounts& accounts) {
  std::atomic<int64_t> next = 0;
  parallel_for(std::ssize(scanners), [&](int64_t thread) {
    const DefaultFloatMode mode;
    Scanner& scanner = scanners[static_cast<size_t>(thread)];
    for (int64_t first = next.fetch_add(tile); first < queries; first = next.fetch_add(tile)) {
      scanner.load(first, std::min(tile, queries - first));
      for (size_t step = 0; step < scanner.steps(); ++step) scanner.scan(step);
      scanner.finish(accounts);
    }
  });
}

void share_rows(std::span<Scanner> scanners, int64_t first, int64_t count, Accounts& accounts) {
  std::atomic<size_t> next = 0;
  std::array<std::atomic<float>, kMaxTile> limits;
  std::fill_n(limits.begin(), count, std::numeric_limits<float>::infinity());
  parallel_for(std::ssize(scanners), [&](int64_t thread) {
    const DefaultFloatMode mode;
    Scanner& scanner = scanners[static_cast<size_t>(thread)];
    scanner.load(first, count);
    for (size_t step = next++; step < scanner.steps(); step = next++) {
      scanner.scan(step);
      scanner.share_limits(limits);
    }
  });
  const DefaultFloatMode mode;
  for (const Scanner& other : scanners.subspan(1)) scanners[0].merge(other);
  scanners[0].finish(accounts);
}

}  // namespace

Plan plan_search(const SearchShape& shape, int width, size_t room) {
  const double products =
      static_cast<double>(shape.queries) * static_cast<double>(shape.rows) * std::max(shape.dim, kPartialSums);
  int threads = static_cast<int>(std::clamp<double>(products / kProductsPerThread, 1, width));
  int64_t max_tile = std::clamp(kTileValues / std::max(shape.dim, 1), kMinTile, kMaxTile);
  for (;;) {
    const Plan plan = make_plan(shape, threads, max_tile);
    // The other half is left to calls that run beside this one.
    if (plan.total_bytes() <= room / 2 || (plan.threads == 1 && plan.tile == 1)) return plan;
    if (plan.tile > kMinTile || plan.threads == 1) {
      max_tile = plan.tile / 2;
    } else {
      threads = plan.threads / 2;
    }
  }
}

void search_tiles(const Kernels& kernels, const StoreView& store, const Search& search, ScratchGate& gate,
                  Accounts& accounts) {
  const SearchShape shape{search.queries.count, store.rows, store.geometry.dim, search.k};
  Plan plan{};
  size_t order_bytes = 0;
  const ScratchGate::Lease scratch = gate.lease(
      [&](size_t room) {
        order_bytes = TileOrder::bytes(store);
        if (order_bytes + Scanner::bytes(shape.dim, 1, 0) > room) order_bytes = 0;
        plan = plan_search(shape, parallel_width(), room - order_bytes);
        return order_bytes + plan.total_bytes();
      },
      search.options);
  const TileOrder order(store, order_bytes > 0 ? reinterpret_cast<uint32_t*>(scratch.data()) : nullptr);
  std::vector<Scanner> scanners;
  scanners.reserve(static_cast<size_t>(plan.threads));
  for (size_t i = 0; i < static_cast<size_t>(plan.threads); ++i) {
    scanners.emplace_back(kernels, store, order, search, static_cast<size_t>(plan.tile), plan.keys,
                          scratch.data() + order_bytes + i * plan.bytes);
  }
  if (!plan.by_rows) return share_tiles(scanners, shape.queries, plan.tile, accounts);
  for (int64_t first = 0; first < shape.queries; first += plan.tile) {
    share_rows(scanners, first, std::min(plan.tile, shape.queries - first), accounts);
  }
}

}  // namespace nearside::cpu
