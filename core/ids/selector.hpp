// Sets of ids, and their translation to masks of positions. A selector never changes once it is made.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/ids/id_table.hpp"
#include "core/ids/masks.hpp"

namespace nearside {

/// Expressions are evaluated by recursion, an operand as often as it occurs, so both are bounded.
inline constexpr int kMaxSelectorDepth = 1'024;
inline constexpr int kMaxSelectorTerms = 65'536;

class Selector;
using SelectorPtr = std::shared_ptr<const Selector>;

class Selector : public std::enable_shared_from_this<Selector> {
 public:
  virtual ~Selector() = default;
  virtual bool contains(int64_t id) const = 0;
  /// The words of the RowMask of the positions whose ids are members.
  std::vector<uint32_t> mask(IdView ids) const;
  /// Its members, perhaps with repeats, if it can list them and they are at most `limit`.
  virtual std::optional<std::vector<int64_t>> list(int64_t /*limit*/) const { return std::nullopt; }
  /// The same set, borrowing no memory.
  virtual SelectorPtr snapshot() const { return shared_from_this(); }

  /// Sets the members' bits in `words`, which come zeroed. It may also set bits from ids.count on.
  virtual void mark(IdView ids, std::span<uint32_t> words) const = 0;
  int depth() const { return depth_; }
  int terms() const { return terms_; }

 protected:
  /// Throws invalid_argument past the limits.
  explicit Selector(int depth = 1, int terms = 1);

 private:
  int depth_;
  int terms_;
};

class RangeSelector final : public Selector {
 public:
  RangeSelector(int64_t begin, int64_t end) : begin_(begin), end_(end) {}
  int64_t begin() const { return begin_; }
  int64_t end() const { return end_; }
  bool contains(int64_t id) const override { return id >= begin_ && id < end_; }
  std::optional<std::vector<int64_t>> list(int64_t limit) const override {
    const uint64_t width = begin_ < end_ ? static_cast<uint64_t>(end_) - static_cast<uint64_t>(begin_) : 0;
    return width <= static_cast<uint64_t>(limit) ? std::optional(run_of(begin_, static_cast<int64_t>(width)))
                                                 : std::nullopt;
  }
  void mark(IdView ids, std::span<uint32_t> words) const override;

 private:
  int64_t begin_;
  int64_t end_;
};

class BatchSelector final : public Selector {
 public:
  explicit BatchSelector(std::span<const int64_t> ids) : set_(ids) {}
  const IdSet& set() const { return set_; }
  bool contains(int64_t id) const override { return set_.find(id) != kNotFound; }
  std::optional<std::vector<int64_t>> list(int64_t limit) const override {
    return std::ssize(set_.ids()) <= limit ? std::optional(std::vector(set_.ids().begin(), set_.ids().end()))
                                           : std::nullopt;
  }
  void mark(IdView ids, std::span<uint32_t> words) const override;

 private:
  IdSet set_;
};

class BitmapSelector final : public Selector {
 public:
  explicit BitmapSelector(std::span<const uint8_t> borrowed) : bytes_(borrowed) {}
  explicit BitmapSelector(std::vector<uint8_t>&& owned) : owned_(std::move(owned)), bytes_(owned_) {}
  std::span<const uint8_t> bytes() const { return bytes_; }
  bool contains(int64_t id) const override {
    return id >= 0 && static_cast<size_t>(id / 8) < bytes_.size() && ((bytes_[id / 8] >> (id % 8)) & 1) != 0;
  }
  SelectorPtr snapshot() const override {
    return std::make_shared<BitmapSelector>(std::vector<uint8_t>(bytes_.begin(), bytes_.end()));
  }
  void mark(IdView ids, std::span<uint32_t> words) const override;
  /// Writes the mask of the ids below `count` to mask_words(count) words, and returns the number of its members.
  uint32_t copy_mask(int64_t count, uint32_t* words) const;

 private:
  std::vector<uint8_t> owned_;
  std::span<const uint8_t> bytes_;
};

enum class SetOperation { both, either, exactly_one };

SelectorPtr complement(SelectorPtr operand);
SelectorPtr combine(SetOperation operation, SelectorPtr left, SelectorPtr right);

}  // namespace nearside
