#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "gpu/resources/memory.hpp"

namespace nearside::gpu {

/// The book-keeping of one lane's scratch memory: a base that is handed out from the bottom up, and spare blocks,
/// which are overflows and outgrown bases. It knows nothing of streams, so its lane says when memory may be freed.
class Stack {
 public:
  /// The base's size.
  size_t capacity() const { return base_ ? base_->size() : 0; }
  /// The offset at which the next block starts.
  size_t top() const;
  size_t free_bytes() const;
  /// The base and the spares together.
  size_t held() const;
  bool has_live_blocks() const;
  bool has_idle_spare(size_t bytes = 0) const;
  bool has_idle_base() const { return base_ && frames_.empty(); }

  /// 1 to free_bytes() bytes of the base.
  std::span<std::byte> push(size_t bytes);
  /// An idle spare must be that large.
  std::span<std::byte> push_spare(size_t bytes);
  void pop(const std::byte* block) noexcept;

  /// Nothing of the base may be live. The old base becomes a spare.
  void replace_base(std::unique_ptr<Block> base);
  void add_spare(std::unique_ptr<Block> block);
  /// Makes sure that the next replace_base or add_spare cannot fail.
  void reserve_spare() { spares_.reserve(spares_.size() + 1); }
  void free_idle_spares() noexcept;
  void free_idle_base() noexcept;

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
