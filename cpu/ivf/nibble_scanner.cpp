#include "cpu/ivf/nibble_scanner.hpp"

#include <atomic>

#include "core/base/bump_allocator.hpp"

namespace nearside::cpu {
namespace {

constexpr int kNibbleLevels = 16;
constexpr float kTopEntry = 255;

}  // namespace

NibbleScanner::Arrays::Arrays(const QuantizerView& quantizer, size_t k, std::byte* block) {
  BumpAllocator arena(block);
  const size_t capacity = 3 * k + size_t{3} * kPageRows;
  products = arena.take<std::byte>(QueryTable::bytes(quantizer));
  table = arena.take<uint8_t>(quantizer.stored_bytes() * 2 * kNibbleLevels);
  Key* keys = arena.take<Key>(capacity);
  candidates = {keys, keys != nullptr ? capacity : 0};
  code = arena.take<uint8_t>(quantizer.stored_bytes());
  vector = arena.take<float>(quantizer.dim);
  bytes = arena.used();
}

size_t NibbleScanner::bytes(const QuantizerView& quantizer, size_t k) { return Arrays(quantizer, k, nullptr).bytes; }

NibbleScanner::NibbleScanner(const Kernels& kernels, const Lists& lists, const float* query, Best& best,
                             std::byte* block)
    : kernels_(kernels),
      kernel_(nibble_kernel(kernels, lists.view.quantizer)),
      view_(lists.view),
      centroids_(lists.centroids),
      values_(query),
      best_(best),
      arrays_(view_.quantizer, best.capacity(), block),
      products_(kernels, view_, query, arrays_.products),
      query_{arrays_.table, products_.bound()} {
  round_table();
}

/// An entry is how many whole steps a codeword's product lies below the greatest of its subspace.
void NibbleScanner::round_table() {
  const size_t fields = view_.quantizer.fields;
  const float* products = products_.codeword_products();
  float* tops = arrays_.vector;
  float widest = 0;
  double top_sum = 0;
  double sizes = 0;  // NaN or infinite if any product is.
  for (size_t field = 0; field < fields; ++field) {
    const float* own = products + field * kNibbleLevels;
    float top = own[0];
    float bottom = own[0];
    float size = 0;
#pragma omp simd reduction(max : top) reduction(min : bottom) reduction(+ : size)
    for (int i = 0; i < kNibbleLevels; ++i) {
      top = own[i] > top ? own[i] : top;
      bottom = own[i] < bottom ? own[i] : bottom;
      size += std::abs(own[i]);
    }
    tops[field] = top;
    top_sum += top;
    sizes += size;
    widest = std::max(widest, top - bottom);
  }
  std::fill_n(arrays_.table, view_.quantizer.stored_bytes() * 2 * kNibbleLevels, 0);
  if (!(sizes <= 0x1p100)) {
    constant_ = -INFINITY;
    return;
  }
  const float step = std::max(widest / kTopEntry, 0x1p-100F);
  const float per_step = 1 / step;
  for (size_t field = 0; field < fields; ++field) {
    const float* __restrict own = products + field * kNibbleLevels;
    uint8_t* __restrict entries = arrays_.table + kernel_.table_offset(field);
    const float top = tops[field];
#pragma omp simd
    for (int i = 0; i < kNibbleLevels; ++i)
      entries[i] = static_cast<uint8_t>(static_cast<int>((top - own[i]) * per_step));
  }
  const float weight = -ListBound::factor(view_.metric);
  const auto count = static_cast<float>(fields);
  query_.step = weight * step;
  constant_ = static_cast<float>(-weight * (top_sum + 0x1p-20 * (sizes + double{kTopEntry} * count * step)));
  // Each entry loses up to a step, and their sum is within four standard deviations of half as much.
  rounding_slack_ = query_.step * std::min(count, count / 2 + 1.2F * std::sqrt(count));
}

void NibbleScanner::open(uint32_t list, float distance, Page& page) {
  query_.distance = distance;
  query_.constant = constant_ + products_.shift(centroids_.row(list));
  const float floor = query_.bound.floor(view_, distance, std::atomic_ref(page.radius).load(std::memory_order_relaxed));
  floor_slack_ = std::max(floor_slack_, 2 * ((view_.metric == Metric::l2 ? distance : -distance) - floor));
}

void NibbleScanner::take(uint32_t page, uint32_t rows, const PageBounds& found) {
  for (; rows != 0; rows &= rows - 1) {
    const int row = std::countr_zero(rows);
    const float bound = std::isnan(found.bounds[row]) ? -INFINITY : found.bounds[row];
    arrays_.candidates[count_++] = Key{ordered_bits(bound)} << 32 | (page * kPageRows + row);
  }
  if (count_ + kPageRows <= arrays_.candidates.size()) return;
  thin();
  if (count_ > arrays_.candidates.size() / 2) score();
}

void NibbleScanner::thin() {
  if (!guesses_ || count_ <= best_.capacity()) return;
  Key* first = arrays_.candidates.data();
  Key* kth = first + best_.capacity() - 1;
  std::nth_element(first, kth, first + count_);
  const float guess = cost_of(*kth) + rounding_slack_ + floor_slack_;
  if (std::isfinite(guess)) guess_ = std::min(guess_, guess);
  limit_ = std::min(limit_, guess_);
  count_ = std::remove_if(kth + 1, first + count_, [&](Key key) { return cost_of(key) > limit_; }) - first;
}

void NibbleScanner::score() {
  const std::span candidates = arrays_.candidates.first(std::exchange(count_, 0));
  const PageCodes codes(kernels_, view_);
  for (const Key key : candidates) __builtin_prefetch(view_.keys + position_of(key));
  std::ranges::sort(candidates);
  for (const Key key : candidates) {
    if (cost_of(key) > best_.limit()) break;
    const uint32_t slot = position_of(key);
    const Page& page = view_.pages[slot / kPageRows];
    kernels_.decode(view_.quantizer, codes.whole(codes.first(page, slot % kPageRows), arrays_.code),
                    view_.residual ? centroids_.row(page.list) : nullptr, arrays_.vector);
    float distance = 0;
    kernels_.distances(view_.metric, view_.quantizer.dim, {&values_, 1}, {&arrays_.vector, 1}, &distance);
    best_.offer(make_key(view_.metric, distance, view_.keys[slot]));
    ++scored_;
  }
  limit_ = std::min(guess_, best_.limit());
}

bool NibbleScanner::finish() {
  thin();
  score();
  if (best_.limit() <= guess_) return true;
  // The rows that it has scored give a sure limit, whatever else the next scan finds.
  guess_ = limit_ = best_.limit();
  guesses_ = false;
  best_.clear();
  return false;
}

}  // namespace nearside::cpu
