// From what a caller selects to the masks that a back end reads.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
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
  /// The mask for the owner's engine as it is now. The caller holds the owner's lock for as long as it uses the mask.
  RowMask mask(const Engine& engine) const;

 private:
  static constexpr uint64_t kNever = UINT64_MAX;
  void refresh(const Engine& engine) const;

  uint64_t owner_;
  SelectorPtr selector_;
  mutable std::mutex refresh_mutex_;
  mutable std::atomic<uint64_t> version_ = kNever;  ///< The engine's, when the buffer was filled.
  mutable std::unique_ptr<Buffer> buffer_;
  mutable size_t buffer_bytes_ = 0;
};

/// Which ids a search may return: a selector, or filters, or neither.
struct Selection {
  SelectorPtr selector;
  std::vector<std::shared_ptr<const Filter>> filters;  ///< One for all queries or one each. Null selects every id.
};

/// The masks of a selection, good for as long as it lives and the engine stays locked.
class Masks {
 public:
  Masks(const Selection& selection, const Engine& engine);
  Masks(const Masks&) = delete;
  Masks& operator=(const Masks&) = delete;

  std::span<const RowMask> span() const { return masks_; }

 private:
  std::vector<uint32_t> words_;
  std::vector<RowMask> masks_;
};

}  // namespace nearside
