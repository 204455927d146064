// From what a caller selects to the masks that a back end reads.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/ids/selector.hpp"
#include "core/serving/engine.hpp"

namespace nearside {

/// A selector whose mask for one index is kept in the back end's memory. Any thread may use it.
class Filter {
 public:
  /// `owner` is the serial number of the index.
  Filter(uint64_t owner, const Selector& selector) : owner_(owner), selector_(selector.snapshot()) {}

  uint64_t owner() const { return owner_; }
  struct Mask {
    Mirrored<uint32_t>::Resident words;
    uint32_t selected = 0;  ///< As in a RowMask.
  };

  /// The mask for a snapshot of the owner; null if that has no rows. Only the keys that are new since the last call are
  /// tested, unless ids have changed: by a compaction, or by a removal where they are positions.
  Mask mask(const Engine& engine, bool outlives_call) const;

 private:
  uint64_t owner_;
  SelectorPtr selector_;
  mutable std::mutex mutex_;
  mutable Mirrored<uint32_t> words_;
  mutable uint32_t selected_ = 0;
  // What the words are right for.
  mutable uint64_t epoch_ = 0;
  mutable int64_t renumbered_ = 0;
  mutable int64_t keys_ = 0;
};

/// Which ids a search may return: a selector, or filters, or neither.
struct Selection {
  SelectorPtr selector;
  std::vector<std::shared_ptr<const Filter>> filters;  ///< One for all queries or one each. Null selects every id.
};

/// The masks of a selection, for one snapshot.
class Masks {
 public:
  Masks(const Selection& selection, const Engine& engine, bool outlives_call);
  Masks(const Masks&) = delete;
  Masks& operator=(const Masks&) = delete;

  std::span<const RowMask> span() const { return masks_; }

 private:
  RowMask make_mask(const Selector& selector, const RowIds& ids);

  std::vector<uint32_t> words_;
  std::unique_ptr<uint32_t[]> copied_words_;  ///< In their place, for a bitmap whose ids are the keys.
  std::unordered_map<const Filter*, Filter::Mask> resident_;
  std::vector<RowMask> masks_;
};

}  // namespace nearside
