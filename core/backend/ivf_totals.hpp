// What all searches of IVF indexes on the CPU have done, for faiss_get_indexIVF_stats().
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>

namespace nearside {

/// It has the layout of FaissIndexIVFStats, since callers read it in place.
struct IvfTotals {
  size_t queries = 0;
  size_t lists = 0;  ///< Those probed that are not empty.
  size_t rows = 0;   ///< In those lists, up to max_codes.
  size_t heap_updates = 0;
  double quantization_ms = 0;
  double search_ms = 0;

  void add_search(size_t more_queries, std::chrono::duration<double, std::milli> time) {
    add(queries, more_queries);
    add(search_ms, time.count());
  }
  void add_scan(size_t more_lists, size_t more_rows) {
    add(lists, more_lists);
    add(rows, more_rows);
  }

 private:
  template <typename T>
  static void add(T& total, T more) {
    std::atomic_ref(total).fetch_add(more, std::memory_order_relaxed);
  }
};

inline IvfTotals& ivf_totals() {
  alignas(64) static IvfTotals totals;
  return totals;
}

}  // namespace nearside
