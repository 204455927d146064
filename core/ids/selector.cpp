#include "core/ids/selector.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <utility>

#include "core/backend/backend.hpp"
#include "core/base/parallel.hpp"

namespace nearside {
namespace {

static_assert(std::endian::native == std::endian::little, "A bitmap's bytes are copied as a mask's words");

constexpr int64_t kIdsPerTask = 32'768;

using Ids = std::span<const int64_t>;

/// The word whose bit i is test(ids[i]), of at most 32 ids.
template <typename Test>
uint32_t word_where(Ids ids, Test test) {
  uint32_t word = 0;
#pragma GCC unroll 8
  for (size_t i = ids.size(); i > 0; --i) word = 2 * word + static_cast<uint32_t>(test(ids[i - 1]));
  return word;
}

/// Sets each word to word_of() its ids. One core reads a million ids more slowly than a GPU searches their rows.
template <typename WordOf>
void mark_words(IdView ids, std::span<uint32_t> words, WordOf word_of) {
  parallel_for(ceil_div(ids.count, kIdsPerTask), [&](int64_t task) {
    const WordOf local = word_of;  // The words cannot alias this, so what it holds stays in registers.
    const int64_t end = std::min((task + 1) * kIdsPerTask, ids.count);
    int64_t first = task * kIdsPerTask;
    for (; first + 32 <= end; first += 32) words[first / 32] = local(Ids(ids.values + first, 32));
    if (first < end) words[first / 32] = local(Ids(ids.values + first, ids.values + end));
  });
}

/// A GPU reads ids far faster than the host, which pays once there are many, and the test is small beside them.
bool mark_on_device(const IdTest& test, IdView ids, std::span<uint32_t> words) {
  constexpr int64_t kMinDeviceIds = 131'072;
  bool marked = false;
  if (ids.resident != nullptr && ids.count >= kMinDeviceIds && test.bytes() <= 2 * static_cast<size_t>(ids.count)) {
    if_memory_allows([&] { marked = ids.backend->mark(test, ids.resident, ids.count, words.data()); });
  }
  return marked;
}

/// Whether there are 32 ids, each one more than the one before.
bool is_run(Ids ids) {
  const auto id = [&](size_t i) { return static_cast<uint64_t>(ids[i]); };
  if (ids.size() != 32 || id(31) - id(0) != 31) return false;
  uint64_t differences = 0;
  for (size_t i = 0; i < 32; ++i) differences |= (id(i) - i) ^ id(0);
  return differences == 0;
}

uint32_t word_from_bitmap(std::span<const uint8_t> bytes, Ids ids) {
  const auto first = static_cast<uint64_t>(ids[0]);  // A negative id is past every bitmap.
  if (uint64_t bits = 0; first / 8 + sizeof bits <= bytes.size() && is_run(ids)) {
    std::memcpy(&bits, &bytes[first / 8], sizeof bits);
    return static_cast<uint32_t>(bits >> (first % 8));
  }
  return word_where(ids, [=](uint64_t id) { return id / 8 < bytes.size() ? (bytes[id / 8] >> (id % 8)) & 1 : 0; });
}

class Complement final : public Selector {
 public:
  explicit Complement(SelectorPtr operand)
      : Selector(operand->depth() + 1, operand->terms() + 1), operand_(std::move(operand)) {}
  bool contains(int64_t id) const override { return !operand_->contains(id); }
  SelectorPtr snapshot() const override { return complement(operand_->snapshot()); }
  void mark(IdView ids, std::span<uint32_t> words) const override {
    operand_->mark(ids, words);
    invert(words, ids.count);
  }

 private:
  SelectorPtr operand_;
};

class Combination final : public Selector {
 public:
  Combination(SetOperation operation, SelectorPtr first, SelectorPtr second)
      : Selector(std::max(first->depth(), second->depth()) + 1, first->terms() + second->terms() + 1),
        operation_(operation),
        first_(std::move(first)),
        second_(std::move(second)) {}
  bool contains(int64_t id) const override {
    return apply(static_cast<uint32_t>(first_->contains(id)), static_cast<uint32_t>(second_->contains(id))) != 0;
  }
  SelectorPtr snapshot() const override { return combine(operation_, first_->snapshot(), second_->snapshot()); }
  void mark(IdView ids, std::span<uint32_t> words) const override {
    first_->mark(ids, words);
    std::vector<uint32_t> other(words.size());
    second_->mark(ids, other);
    for (size_t i = 0; i < words.size(); ++i) words[i] = apply(words[i], other[i]);
  }

 private:
  uint32_t apply(uint32_t a, uint32_t b) const {
    if (operation_ == SetOperation::both) return a & b;
    return operation_ == SetOperation::either ? a | b : a ^ b;
  }

  SetOperation operation_;
  SelectorPtr first_;
  SelectorPtr second_;
};

}  // namespace

Selector::Selector(int depth, int terms) : depth_(depth), terms_(terms) {
  require(depth <= kMaxSelectorDepth, "the selector would be ", depth, " levels deep; the limit is ",
          kMaxSelectorDepth);
  require(terms <= kMaxSelectorTerms, "the selector would have ", terms, " terms; the limit is ", kMaxSelectorTerms);
}

std::vector<uint32_t> Selector::mask(IdView ids) const {
  std::vector<uint32_t> words(mask_words(ids.count));
  if (words.empty()) return words;
  mark(ids, words);
  clear_from(words, ids.count);
  return words;
}

void RangeSelector::mark(IdView ids, std::span<uint32_t> words) const {
  if (begin_ >= end_ || mark_on_device({.begin = begin_, .end = end_}, ids, words)) return;
  if (ids.values != nullptr) {
    const auto lowest = static_cast<uint64_t>(begin_);
    const uint64_t width = static_cast<uint64_t>(end_) - lowest;
    const auto inside = [=](uint64_t id) { return id - lowest < width; };
    return mark_words(ids, words, [=](Ids some) { return word_where(some, inside); });
  }
  const int64_t first = std::max<int64_t>(begin_, 0);
  const int64_t end = std::min(end_, ids.count);
  if (first >= end) return;
  std::fill(words.begin() + first / 32, words.begin() + ceil_div(end, 32), ~0U);
  words[first / 32] &= ~low_bits(first % 32);
  if (end % 32 != 0) words[end / 32] &= low_bits(end % 32);
}

void BatchSelector::mark(IdView ids, std::span<uint32_t> words) const {
  if (ids.values == nullptr) {
    for (const int64_t id : set_.ids()) {
      if (id >= 0 && id < ids.count) words[id / 32] |= 1U << (id % 32);
    }
    return;
  }
  if (mark_on_device(set_.test(), ids, words)) return;
  mark_words(ids, words, [this](Ids some) {
    // The sieve runs with no branch; only what passes it is looked up.
    uint32_t word = word_where(some, [this](int64_t id) { return set_.may_contain(id); });
    for (uint32_t left = word; left != 0; left &= left - 1) {
      const int bit = std::countr_zero(left);
      if (!contains(some[bit])) word &= ~(1U << bit);
    }
    return word;
  });
}

void BitmapSelector::mark(IdView ids, std::span<uint32_t> words) const {
  if (bytes_.empty() || mark_on_device({.bitmap = bytes_.data(), .bitmap_bytes = bytes_.size()}, ids, words)) return;
  if (ids.values != nullptr)
    return mark_words(ids, words, [bytes = bytes_](Ids some) { return word_from_bitmap(bytes, some); });
  std::memcpy(words.data(), bytes_.data(), std::min(bytes_.size(), words.size_bytes()));
}

// Threads share it, and count each part while it is in their cache: one alone would take longer than most searches.
uint32_t BitmapSelector::copy_mask(int64_t count, uint32_t* words) const {
  constexpr size_t kWordsPerPart = 32'768;
  const size_t all = mask_words(count);
  std::atomic<uint32_t> members = 0;
  parallel_for(static_cast<int64_t>(ceil_div(all, kWordsPerPart)), [&](int64_t number) {
    const size_t first = number * kWordsPerPart;
    const std::span part(words + first, std::min(kWordsPerPart, all - first));
    const std::span to = std::as_writable_bytes(part);
    const std::span from = std::as_bytes(bytes_).subspan(std::min(bytes_.size(), first * sizeof(uint32_t)));
    const size_t copied = std::min(from.size(), to.size());
    std::fill(std::copy_n(from.begin(), copied, to.begin()), to.end(), std::byte{0});
    if (first + part.size() == all) clear_from(part, count - static_cast<int64_t>(32 * first));
    members += count_members(part);
  });
  return members;
}

SelectorPtr complement(SelectorPtr operand) { return std::make_shared<Complement>(std::move(operand)); }

SelectorPtr combine(SetOperation operation, SelectorPtr left, SelectorPtr right) {
  // With the larger operand first, the temporary masks alive at once are logarithmic in the terms.
  if (left->terms() < right->terms()) std::swap(left, right);
  return std::make_shared<Combination>(operation, std::move(left), std::move(right));
}

}  // namespace nearside
