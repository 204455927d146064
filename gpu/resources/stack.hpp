#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/base/rows.hpp"
#include "gpu/resources/memory.hpp"

namespace nearside::gpu {

/// The book-keeping of one lane's scratch memory: a base that is handed out from the bottom up, and spare blocks,
/// which are overflows and outgrown bases. It knows nothing of streams, so its lane says when memory may be freed.
class Stack {
 public:
  /// The base's size.
  size_t capacity() const { return base_ ? base_->size() : 0; }

  /// The offset at which the next block starts.
  size_t top() const {
    if (frames_.empty()) return 0;
    const std::span<std::byte> last = frames_.back();
    return round_up(static_cast<size_t>(last.data() - base_->data()) + last.size(), kAlignment);
  }

  size_t free_bytes() const { return capacity() - std::min(capacity(), top()); }

  /// The base and the spares together.
  size_t held() const {
    size_t bytes = capacity();
    for (const Spare& spare : spares_) bytes += spare.block->size();
    return bytes;
  }

  bool has_live_blocks() const { return !frames_.empty() || std::ranges::any_of(spares_, &Spare::live); }

  bool has_idle_spare(size_t bytes = 0) const {
    return std::ranges::any_of(spares_, [&](const Spare& spare) { return spare.serves(bytes); });
  }

  bool has_idle_base() const { return base_ && frames_.empty(); }

  /// 1 to free_bytes() bytes of the base.
  std::span<std::byte> push(size_t bytes) { return frames_.emplace_back(base_->data() + top(), bytes); }

  /// An idle spare must be that large.
  std::span<std::byte> push_spare(size_t bytes) {
    const auto found = std::ranges::find_if(spares_, [&](const Spare& spare) { return spare.serves(bytes); });
    found->live = true;
    return {found->block->data(), bytes};
  }

  void pop(const std::byte* block) noexcept {
    std::erase_if(frames_, [&](std::span<std::byte> frame) { return frame.data() == block; });
    for (Spare& spare : spares_) {
      if (spare.block->data() == block) spare.live = false;
    }
  }

  /// Nothing of the base may be live. The old base becomes a spare.
  void replace_base(std::unique_ptr<Block> base) {
    if (base_) add_spare(std::move(base_));
    base_ = std::move(base);
  }

  void add_spare(std::unique_ptr<Block> block) { spares_.push_back({std::move(block)}); }
  /// Makes sure that the next replace_base or add_spare cannot fail.
  void reserve_spare() { spares_.reserve(spares_.size() + 1); }

  void free_idle_spares() noexcept {
    std::erase_if(spares_, [](const Spare& spare) { return !spare.live; });
  }

  void free_idle_base() noexcept {
    if (frames_.empty()) base_.reset();
  }

 private:
  struct Spare {
    std::unique_ptr<Block> block;
    bool live = false;
    bool serves(size_t bytes) const { return !live && block->size() >= bytes; }
  };

  std::unique_ptr<Block> base_;
  std::vector<std::span<std::byte>> frames_;
  std::vector<Spare> spares_;
};

}  // namespace nearside::gpu
