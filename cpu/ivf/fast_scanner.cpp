#include "cpu/ivf/fast_scanner.hpp"

#include <atomic>
#include <bit>

#include "core/base/bump_allocator.hpp"

namespace nearside::cpu {
namespace {

constexpr size_t kRowsDecodedTogether = 4;

/// Signed, since every instruction set compares those.
int32_t rank_of(float bound) { return static_cast<int32_t>(ordered_bits(bound) ^ 0x80000000U); }
float bound_of(int32_t rank) { return from_ordered_bits(static_cast<uint32_t>(rank) ^ 0x80000000U); }

}  // namespace

FastScanner::Arrays::Arrays(const QuantizerView& quantizer, size_t k, std::byte* block) {
  BumpAllocator arena(block);
  capacity = 3 * k + size_t{3} * kPageRows;
  products = arena.take<std::byte>(QueryTable::bytes(quantizer));
  table = arena.take<uint8_t>(FastScanKernel::table_bytes(quantizer));
  bounds = arena.take<int32_t>(capacity);
  slots = arena.take<uint32_t>(capacity);
  code = arena.take<uint8_t>(quantizer.stored_bytes());
  vectors = arena.take<float>(kRowsDecodedTogether * quantizer.dim);
  bytes = arena.used();
}

size_t FastScanner::bytes(const QuantizerView& quantizer, size_t k) { return Arrays(quantizer, k, nullptr).bytes; }

FastScanner::FastScanner(const Kernels& kernels, const Lists& lists, const float* query, Best& best, std::byte* block)
    : kernels_(kernels),
      kernel_(fast_scan_kernel(kernels, lists.view.quantizer)),
      view_(lists.view),
      centroids_(lists.centroids),
      values_(query),
      best_(best),
      arrays_(view_.quantizer, best.capacity(), block),
      products_(kernels, view_, query, arrays_.products),
      query_{arrays_.table, products_.bound()} {
  round_table();
}

void FastScanner::round_table() {
  const TableScale scale =
      kernel_.round_table(kernel_, view_.quantizer, products_.codeword_products(), arrays_.vectors, arrays_.table);
  const float weight = -ListBound::factor(view_.metric);
  const auto count = static_cast<float>(view_.quantizer.fields);
  query_.step = weight * scale.step;
  constant_ = static_cast<float>(-weight * scale.most);
  // Each entry loses up to a step, and their sum is within four standard deviations of half as much.
  rounding_slack_ = query_.step * std::min(count, count / 2 + 1.2F * std::sqrt(count));
}

void FastScanner::open(uint32_t list, float distance, Page& page) {
  query_.distance = distance;
  query_.constant = constant_ + products_.shift(centroids_.row(list));
  const float floor = query_.bound.floor(view_, distance, std::atomic_ref(page.radius).load(std::memory_order_relaxed));
  floor_slack_ = std::max(floor_slack_, 2 * ((view_.metric == Metric::l2 ? distance : -distance) - floor));
}

void FastScanner::take(uint32_t page, uint32_t rows, const PageBounds& found) {
  for (; rows != 0; rows &= rows - 1) {
    const int row = std::countr_zero(rows);
    arrays_.bounds[count_] = rank_of(std::isnan(found.bounds[row]) ? -INFINITY : found.bounds[row]);
    arrays_.slots[count_++] = page * kPageRows + row;
  }
  if (count_ + kPageRows <= arrays_.capacity) return;
  const int32_t kth = thin();
  if (count_ > arrays_.capacity / 2) score(kth);
}

/// It bisects by counting, which unlike a selection has no branch for each candidate.
int32_t FastScanner::kth_bound() const {
  const size_t k = best_.capacity();
  if (count_ <= k) return INT32_MAX;
  const int32_t* bounds = arrays_.bounds;
  int32_t least = INT32_MAX;
  int32_t enough = INT32_MIN;
#pragma omp simd reduction(min : least) reduction(max : enough)
  for (size_t i = 0; i < count_; ++i) {
    least = bounds[i] < least ? bounds[i] : least;
    enough = bounds[i] > enough ? bounds[i] : enough;
  }
  for (int64_t too_low = int64_t{least} - 1; enough - too_low > 1;) {
    const auto middle = static_cast<int32_t>(too_low + (enough - too_low) / 2);
    uint32_t within = 0;
#pragma omp simd reduction(+ : within)
    for (size_t i = 0; i < count_; ++i) within += bounds[i] <= middle ? 1 : 0;
    if (within < k) {
      too_low = middle;
      continue;
    }
    enough = middle;
    if (within <= k + k / 16) break;
  }
  return enough;
}

int32_t FastScanner::thin() {
  const int32_t kth = kth_bound();
  const float guess = bound_of(kth) + rounding_slack_ + floor_slack_;
  if (!guesses_ || !std::isfinite(guess)) return kth;
  guess_ = std::min(guess_, guess);
  limit_ = std::min(limit_, guess_);
  const int32_t most = rank_of(limit_ + 0.0F);
  size_t kept = 0;
  for (size_t i = 0; i < count_; ++i) {
    arrays_.slots[kept] = arrays_.slots[i];
    const int32_t bound = arrays_.bounds[kept] = arrays_.bounds[i];
    kept += bound <= most ? 1 : 0;
  }
  count_ = kept;
  return kth;
}

void FastScanner::score(int32_t kth) {
  std::array<uint32_t, kRowsDecodedTogether> slots{};
  for (const bool likely : {true, false}) {
    size_t waiting = 0;
    int32_t most = rank_of(best_.limit() + 0.0F);
    for (size_t i = 0; i < count_; ++i) {
      slots[waiting] = arrays_.slots[i];
      waiting +=
          static_cast<size_t>((arrays_.bounds[i] <= kth) == likely) & static_cast<size_t>(arrays_.bounds[i] <= most);
      if (waiting < kRowsDecodedTogether) continue;
      score_slots({slots.data(), std::exchange(waiting, 0)});
      most = rank_of(best_.limit() + 0.0F);
    }
    if (waiting > 0) score_slots({slots.data(), waiting});
  }
  count_ = 0;
  limit_ = std::min(guess_, best_.limit());
}

void FastScanner::score_slots(std::span<const uint32_t> slots) {
  const PageCodes codes(kernels_, view_);
  const size_t dim = view_.quantizer.dim;
  std::array<const float*, kRowsDecodedTogether> vectors{};
  for (const uint32_t slot : slots) __builtin_prefetch(view_.keys + slot);
  for (size_t i = 0; i < slots.size(); ++i) {
    const Page& page = view_.pages[slots[i] / kPageRows];
    vectors[i] = arrays_.vectors + i * dim;
    kernels_.decode(view_.quantizer, codes.whole(codes.first(page, slots[i] % kPageRows), arrays_.code),
                    view_.residual ? centroids_.row(page.list) : nullptr, arrays_.vectors + i * dim);
  }
  std::array<float, kStripRows> distances;
  kernels_.distances(view_.metric, view_.quantizer.dim, {&values_, 1}, {vectors.data(), slots.size()},
                     distances.data());
  for (size_t i = 0; i < slots.size(); ++i) best_.offer(make_key(view_.metric, distances[i], view_.keys[slots[i]]));
  scored_ += slots.size();
}

bool FastScanner::finish() {
  score(thin());
  if (best_.limit() <= guess_) return true;
  // The rows that it has scored give a sure limit, whatever else the next scan finds.
  guess_ = limit_ = best_.limit();
  guesses_ = false;
  best_.clear();
  return false;
}

}  // namespace nearside::cpu
