// Codes that a query's table can screen, fast-scan among them, are scanned query by query.
#pragma once

#include <atomic>

#include "cpu/ivf/fast_scanner.hpp"
#include "cpu/ivf/list_scanner.hpp"
#include "cpu/ivf/query_table.hpp"
#include "cpu/simd/code_loops.hpp"

namespace nearside::cpu {

class ScanByQuery : public ListScanner {
 public:
  using ListScanner::ListScanner;

  void scan(uint32_t share, uint32_t shares) {
    start(share, shares);
    if (plan_.team > 0) return fast_scan();
    for (uint32_t query = 0; query < count_; ++query) scan_by_table(query);
  }

 private:
  static constexpr size_t kFastScanRunBytes = size_t{128} << 10;  ///< Stays in the second-level cache.
  static constexpr uint64_t kMinFastScanPart = 8;                 ///< Pages.
  static constexpr uint64_t kFastScanStep = 4096;                 ///< Pages between two looks at the deadline.

  /// Scores the rows with the least bounds, a few more than k. Only near ties call for a second pass.
  void scan_by_table(uint32_t query) {
    if (!has_lists(query)) return;
    spend(view_.quantizer.levels());
    const QueryTable table(kernels_, view_, vector(query), space_.table);
    const uint32_t first_turn = turn_;
    Best likely({space_.likely, plan_.likely_keys()});
    screen_by_table(query, table, likely, [&](Key key) { likely.offer(key); });
    for (const Key key : likely.keys()) score_slot(query, position_of(key));
    if (!likely.full() || likely.limit() > space_.best[query].limit()) return;
    turn_ = first_turn;
    screen_by_table(query, table, space_.best[query], [&, last = likely.keys().front()](Key key) {
      if (key > last) score_slot(query, position_of(key));
    });
  }

  void score_slot(uint32_t query, uint32_t slot) {
    spend(1);
    const Picked row = decode(view_.pages[slot / kPageRows], 1U << slot % kPageRows);
    const float* values = vector(query);
    float distance = 0;
    kernels_.distances(view_.metric, view_.quantizer.dim, {&values, 1}, {row.vectors.data(), 1}, &distance);
    offer(query, row, &distance, ~0U);
  }

  /// By the lists' metric. `found` is what the choice of the lists gave.
  float centroid_distance(uint32_t query, uint32_t list, float found) const {
    if (scan_.chosen == nullptr && centroids_.metric == view_.metric) return found;
    const float* values = vector(query);
    const float* centroid = centroids_.row(list);
    kernels_.distances(view_.metric, view_.quantizer.dim, {&values, 1}, {&centroid, 1}, &found);
    return found;
  }

  void fast_scan() {
    const size_t bytes = FastScanner::bytes(view_.quantizer, plan_.keys);
    const auto run = static_cast<uint32_t>(ceil_div(kFastScanRunBytes, view_.page_bytes()));
    // A team has one list, and takes it run by run.
    const uint32_t pages = plan_.team > 1 ? ceil_div(view_.heads[0].rows, kPageRows) : 1;
    for (uint32_t first = 0; first < count_; first += plan_.team) {
      std::array<std::optional<FastScanner>, kMaxFastScanTeam> team;
      const auto size = std::min<uint32_t>(plan_.team, count_ - first);
      for (uint32_t page = 0; page < pages; page += run) {
        for (uint32_t i = 0, query = first; i < size; ++i, ++query) {
          if (!has_lists(query)) continue;
          if (!team[i]) team[i].emplace(kernels_, lists_, vector(query), space_.best[query], space_.table + i * bytes);
          team[i]->set_cached(i > 0);
          fast_scan_pages(query, *team[i], page, plan_.team > 1 ? page + run : UINT32_MAX);
        }
      }
      for (uint32_t i = 0; i < size; ++i) {
        while (team[i] && !team[i]->finish()) fast_scan_pages(first + i, *team[i], 0, UINT32_MAX);
        if (team[i]) scored_ += team[i]->scored();
      }
    }
  }

  /// Those from `first` to `end` in each list. Threads take a part each of a long list, and short ones whole.
  void fast_scan_pages(uint32_t query, FastScanner& scanner, uint32_t first, uint32_t end) {
    const auto keep = [&](const Page& page, uint32_t rows) { return allowed(query, page, rows); };
    for_each_probe(query, [&](uint32_t list, uint32_t rows, float found) {
      const uint64_t pages = ceil_div(uint64_t{rows}, kPageRows);
      const uint64_t parts = pages >= kMinFastScanPart * shares_ ? shares_ : 1;
      if (parts == 1 && list % shares_ != share_) return;
      const uint64_t stop = std::min<uint64_t>(pages * (share_ % parts + 1) / parts, end);
      for (uint64_t at = std::max<uint64_t>(pages * (share_ % parts) / parts, first); at < stop; at += kFastScanStep) {
        spend(std::min(kFastScanStep, stop - at));
        scanner.scan(list, centroid_distance(query, list, found), rows, at, std::min(at + kFastScanStep, stop), keep);
      }
    });
  }

  /// Calls take(key) with the bound and the slot of each row whose bound is within the limit of `judge`.
  template <typename Take>
  void screen_by_table(uint32_t query, const QueryTable& table, const Best& judge, Take take) {
    const float factor = ListBound::factor(view_.metric);
    for_each_probe(query, [&](uint32_t list, uint32_t rows, float found) {
      const float distance = centroid_distance(query, list, found);
      const float shift = table.shift(centroids_.row(list));
      for_each_page(list, rows, [&](Page& page, uint32_t first, uint32_t live) {
        spend(kPageRows);
        const uint32_t count = std::min(rows - first, kPageRows);
        std::array<float, kPageRows> sums{};
        table.multiply(view_.code(page, 0), count, sums.data());
        // An add to the page may be raising its radius.
        const float radius = std::atomic_ref(page.radius).load(std::memory_order_relaxed);
        const float floor = table.bound().floor(view_, distance, radius) + shift;
        for (uint32_t row = 0; row < count; ++row)
          sums[row] = floor + ((view_.metric == Metric::l2 ? ListsView::biases(page)[row] : 0) + factor * sums[row]);
        uint32_t survivors = not_above(sums, judge.limit()) & first_rows(count);
        for (survivors = allowed(query, page, survivors & live); survivors != 0; survivors &= survivors - 1) {
          const int row = std::countr_zero(survivors);
          const uint32_t slot = number_of(page) * kPageRows + row;
          take(make_key(Metric::l2, std::isnan(sums[row]) ? -INFINITY : sums[row], slot));
        }
      });
    });
  }
};

}  // namespace nearside::cpu
