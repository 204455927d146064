#include "cpu/ivf/rabitq_scanner.hpp"

#include <bit>

#include "cpu/simd/code_loops.hpp"

namespace nearside::cpu {

RabitqScanner::RabitqScanner(const Kernels& kernels, const ListsView& view, const StoreView& centroids, uint32_t list,
                             const float* query, std::byte* block, Best& best)
    : kernels_(rabitq_kernels(kernels)),
      view_(view),
      layout_(RabitqPage::of(view_.quantizer)),
      query_(layout_, block),
      best_(best) {
  const float* centroid = centroids.row(list);
  float distance = 0;
  kernels.distances(view_.metric, view_.quantizer.dim, {&query, 1}, {&centroid, 1}, &distance);
  kernels_.prepare(view_, list, query, centroid, distance, query_);
}

void RabitqScanner::keep(uint32_t page, uint32_t rows) {
  for (; rows != 0; rows &= rows - 1) {
    const int row = std::countr_zero(rows);
    waiting_[count_++] =
        make_key(Metric::l2, std::isnan(bounds_[row]) ? -INFINITY : bounds_[row], page * kPageRows + row);
  }
  if (count_ + kPageRows > kMaxWaiting) flush();
}

size_t RabitqScanner::flush() {
  constexpr size_t kPromising = 16;  // At first. Each later round takes twice as many.
  constexpr size_t kAhead = 4;
  const auto page_of = [&](Key key) { return view_.pages[position_of(key) / kPageRows].data; };
  const auto fetch = [&](Key key) {
    const auto* rest = reinterpret_cast<const uint8_t*>(layout_.rest(page_of(key), position_of(key) % kPageRows));
    prefetch(rest, std::min<size_t>(layout_.rest_bytes() + 60, kBytesAhead));  // It may start late in a line.
    __builtin_prefetch(view_.keys + position_of(key));
  };
  std::span<Key> left = std::span(waiting_).first(std::exchange(count_, 0));
  for (size_t wanted = kPromising; !left.empty(); wanted *= 2) {
    const std::span round = left.first(left.size() > 2 * wanted ? wanted : left.size());
    if (round.size() < left.size()) std::ranges::nth_element(left, left.begin() + std::ssize(round));
    for (const Key key : round.first(std::min(round.size(), kAhead))) fetch(key);
    for (size_t i = 0; i < round.size(); ++i) {
      if (i + kAhead < round.size()) fetch(round[i + kAhead]);
      if (cost_of(round[i]) > best_.limit()) continue;
      const uint32_t slot = position_of(round[i]);
      uint8_t* page = page_of(round[i]);
      const int64_t product = kernels_.multiply(layout_, query_, page, slot % kPageRows);
      best_.offer(query_.visit.key(view_, page, slot % kPageRows, product, cost_of(round[i]), view_.keys[slot]));
      ++scored_;
    }
    left = left.subspan(round.size());
    const auto is_beaten = [limit = best_.limit()](Key key) { return cost_of(key) > limit; };
    left = {left.begin(), std::remove_if(left.begin(), left.end(), is_beaten)};
  }
  return scored_;
}

}  // namespace nearside::cpu
