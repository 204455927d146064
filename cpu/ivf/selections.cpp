#include "cpu/ivf/selections.hpp"

#include <atomic>
#include <bit>
#include <unordered_map>

#include "core/backend/host_results.hpp"
#include "core/ids/masks.hpp"
#include "cpu/base/tasks.hpp"
#include "cpu/simd/code_loops.hpp"

namespace nearside::cpu {
namespace {

constexpr uint32_t kUnknownRows = UINT32_MAX;
constexpr size_t kPagesAhead = 8;  // Whose keys are on their way, since the pages of a list lie apart.

/// Calls visit(entry, live) for each page of a list, with the entry's index in the directory.
template <typename Visit>
void for_each_entry(const ListsView& view, uint32_t list, Visit visit) {
  const ListHead head = view.heads[list];
  for (uint64_t first = 0; first < head.rows; first += kPageRows) {
    const size_t entry = head.first + first / kPageRows;
    visit(entry, view.directory[entry].live & low_bits(std::min(head.rows - static_cast<uint32_t>(first), kPageRows)));
  }
}

uint32_t rows_in_mask(const uint32_t* keys, uint32_t live, const uint32_t* mask) {
  uint32_t kept = 0;
  if (live == ~0U) {
    for (uint32_t row = kPageRows; row-- > 0;) kept = 2 * kept + static_cast<uint32_t>(has_position(mask, keys[row]));
    return kept;
  }
  for (; live != 0; live &= live - 1) kept |= has_position(mask, keys[std::countr_zero(live)]) ? live & -live : 0;
  return kept;
}

}  // namespace

uint32_t live_rows(const ListsView& view, uint32_t list) {
  uint32_t rows = 0;
  for_each_entry(view, list, [&](size_t, uint32_t live) { rows += std::popcount(live); });
  return rows;
}

SelectedRows::SelectedRows(const Lists& lists, const uint32_t* mask, uint32_t* memory)
    : view_(&lists.view), mask_(mask), rows_(memory), kept_(memory + lists.centroids.rows) {
  std::fill(rows_, kept_, kUnknownRows);
}

// Threads that ask for one list at once all write the same values.
uint32_t SelectedRows::rows(uint32_t list) const {
  const std::atomic_ref known(rows_[list]);
  if (const uint32_t rows = known.load(std::memory_order_acquire); rows != kUnknownRows) return rows;
  uint32_t rows = 0;
  size_t fetched = view_->heads[list].first;
  const size_t end = mask_ != nullptr ? fetched + ceil_div(size_t{view_->heads[list].rows}, kPageRows) : 0;
  for_each_entry(*view_, list, [&](size_t entry, uint32_t live) {
    for (; fetched < std::min(entry + kPagesAhead, end); ++fetched) {
      const uint32_t* keys = view_->keys_of(view_->directory[fetched].page);
      prefetch(reinterpret_cast<const uint8_t*>(keys), sizeof(uint32_t) * kPageRows);
    }
    if (mask_ != nullptr) live = rows_in_mask(view_->keys_of(view_->directory[entry].page), live, mask_);
    std::atomic_ref(kept_[entry]).store(live, std::memory_order_relaxed);
    if (live != 0) rows += std::popcount(live);
  });
  known.store(rows, std::memory_order_release);
  return rows;
}

bool SelectedRows::is_known_empty(uint32_t list) const {
  return std::atomic_ref(rows_[list]).load(std::memory_order_relaxed) == 0;
}

uint32_t SelectedRows::kept(size_t entry) const {
  return std::atomic_ref(kept_[entry]).load(std::memory_order_relaxed);
}

Selections::Selections(const Search& search, size_t max_masks) {
  std::unordered_map<const uint32_t*, uint32_t> seen;
  for (const RowMask& mask : search.masks) {
    const uint32_t* words = host_mask(search, std::ssize(numbers_));
    const auto [entry, is_new] = seen.try_emplace(words, static_cast<uint32_t>(masks_.size()));
    if (is_new && masks_.size() == max_masks) break;
    if (is_new) masks_.push_back({words, mask.selected.value_or(UINT32_MAX)});
    numbers_.push_back(entry->second);
  }
  queries_ = search.masks.size() > 1 ? std::ssize(numbers_) : search.queries.count;
}

double Selections::share(uint32_t rows) const {
  double kept = 0;
  for (const uint32_t number : numbers_) kept += std::clamp(masks_[number].selected, 1U, rows);
  return kept / static_cast<double>(numbers_.size()) / rows;
}

void Selections::open(const Lists& lists, const ListScan& scan, uint32_t* memory, const CallOptions& options) {
  const uint32_t count = lists.centroids.rows;
  const uint32_t all_rows = scan.budget.all_rows;
  for (const Mask& mask : masks_) {
    selections_.emplace_back(lists, mask.words, memory + selections_.size() * SelectedRows::size(lists, scan));
  }
  // A mask this narrow sends one query through more lists than each thread has to count if all share the work.
  const uint64_t narrow = std::max<uint64_t>(all_rows, uint64_t{scan.rows} * scan.probes / count * parallel_width());
  for_each_run(std::ssize(masks_) * count, items_per_task(scan.rows / count + 1), [&](int64_t first, int64_t end) {
    options.check_deadline();
    for (int64_t i = first; i < end; ++i) {
      if (masks_[i / count].selected <= narrow) selections_[i / count].rows(i % count);
    }
  });
  for_each_index(std::ssize(masks_), 1, [&](int64_t number) {
    options.check_deadline();
    uint64_t rows = 0;
    for (uint32_t list = 0; list < count && rows <= all_rows; ++list) rows += selections_[number].rows(list);
    selections_[number].takes_all = rows <= all_rows;
  });
}

}  // namespace nearside::cpu
