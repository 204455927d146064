#include "core/lists/page_pool.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>

#include "core/backend/host_charge.hpp"

namespace nearside {
namespace {

constexpr size_t kMaxPages = (size_t{1} << 32) / kPageRows - 1;  // A slot fits 32 bits.
constexpr size_t kExtentBytes = size_t{256} << 20;
constexpr size_t kMinExtents = 8;  // So that trim can give back most of what one add took.
constexpr size_t kMinExtentBytes = size_t{1} << 20;
constexpr size_t kAheadShare = 64;
/// The free heap, and the page's place in its list.
constexpr size_t kHostBytesPerPage = 2 * sizeof(uint32_t);

}  // namespace

Footprint PagePool::footprint(size_t page_bytes, size_t pages) {
  return {pages * (page_bytes + sizeof(Page)), pages * kHostBytesPerPage};
}

void PagePool::reserve(size_t pages, bool ahead) {
  if (pages <= capacity()) return;
  require(pages <= kMaxPages, "the lists would take ", pages, " pages of ", kPageRows, " rows; the limit is ",
          kMaxPages);
  if (ahead) {
    const size_t roomy = std::clamp<size_t>(capacity() + capacity() / kAheadShare, pages, kMaxPages);
    try {
      return grow(roomy, roomy + roomy / 4);
    } catch (const Error& error) {
      if (error.status() != Status::out_of_memory && error.status() != Status::over_budget) throw;
    }
  }
  grow(pages, pages);
}

void PagePool::grow(size_t pages, size_t entries) {
  const uint32_t before = capacity();
  const size_t bytes = (pages - before) * page_bytes_;
  backend_->require_possible(bytes, Purpose::rows);
  const size_t step = ceil_div(std::clamp(bytes / kMinExtents, kMinExtentBytes, kExtentBytes), page_bytes_);
  try {
    for (size_t first = before; first < pages; first += step) {
      const size_t count = std::min(step, pages - first);
      extents_.push_back({backend_->make_buffer(count * page_bytes_, Purpose::rows), static_cast<uint32_t>(first),
                          static_cast<uint32_t>(first + count)});
    }
    if (pages > entries_) {
      Charge charge = charge_host(backend_, Purpose::rows, entries * kHostBytesPerPage);
      std::unique_ptr<Buffer> grown = backend_->make_buffer(entries * sizeof(Page), Purpose::rows);
      if (before > 0) backend_->copy(grown->data(), table(), before * sizeof(Page), {});
      free_.reserve(entries);
      table_ = std::move(grown);
      entries_ = entries;
      charge_ = std::move(charge);
    }
  } catch (...) {
    shrink_to(before);
    throw;
  }
  for (uint32_t page = before; page < pages; ++page) give_back(page);
}

uint32_t PagePool::take() noexcept {
  std::ranges::pop_heap(free_, std::greater());
  const uint32_t page = free_.back();
  free_.pop_back();
  return page;
}

void PagePool::open(uint32_t page, uint32_t list, std::vector<Patch>& patches) const {
  const Extent& extent = *std::ranges::upper_bound(extents_, page, {}, &Extent::end);
  const Page entry{extent.memory->as<uint8_t>() + (page - extent.first) * page_bytes_, list, 0};
  // Renumbering reads a whole page's positions. It is safe with any values, but memory checkers would object.
  if (backend_->device() == Backend::kCpu) std::fill_n(ListsView::positions(entry), kPageRows, 0);
  std::array<uint32_t, sizeof(Page) / sizeof(uint32_t)> words{};
  std::memcpy(words.data(), &entry, sizeof entry);
  auto* at = reinterpret_cast<uint32_t*>(table() + page);
  for (const uint32_t word : words) patches.push_back({at++, word});
}

void PagePool::give_back(uint32_t page) noexcept {
  free_.push_back(page);
  std::ranges::push_heap(free_, std::greater());
}

uint32_t PagePool::capacity_for(uint32_t pages) const {
  return pages == 0 ? 0 : std::ranges::lower_bound(extents_, pages, {}, &Extent::end)->end;
}

void PagePool::shrink_to(uint32_t first) noexcept {
  if (first >= capacity()) return;
  while (!extents_.empty() && extents_.back().first >= first) extents_.pop_back();
  std::erase_if(free_, [&](uint32_t page) { return page >= first; });
  std::ranges::make_heap(free_, std::greater());
  if (!extents_.empty()) return;
  table_.reset();
  entries_ = 0;
  free_ = std::vector<uint32_t>();
  charge_ = {};
}

}  // namespace nearside
