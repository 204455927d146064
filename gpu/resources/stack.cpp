#include "gpu/resources/stack.hpp"

#include <algorithm>
#include <utility>

#include "core/base/rows.hpp"

namespace nearside::gpu {

size_t Stack::top() const {
  if (frames_.empty()) return 0;
  const std::span<std::byte> last = frames_.back();
  return round_up(static_cast<size_t>(last.data() - base_->data()) + last.size(), kAlignment);
}

size_t Stack::free_bytes() const { return capacity() - std::min(capacity(), top()); }

size_t Stack::held() const {
  size_t bytes = capacity();
  for (const Spare& spare : spares_) bytes += spare.block->size();
  return bytes;
}

bool Stack::has_live_blocks() const {
  return !frames_.empty() || std::any_of(spares_.begin(), spares_.end(), [](const Spare& spare) { return spare.live; });
}

bool Stack::has_idle_spare(size_t bytes) const {
  return std::any_of(spares_.begin(), spares_.end(), [&](const Spare& spare) { return spare.serves(bytes); });
}

std::span<std::byte> Stack::push(size_t bytes) { return frames_.emplace_back(base_->data() + top(), bytes); }

std::span<std::byte> Stack::push_spare(size_t bytes) {
  const auto found =
      std::find_if(spares_.begin(), spares_.end(), [&](const Spare& spare) { return spare.serves(bytes); });
  found->live = true;
  return {found->block->data(), bytes};
}

void Stack::pop(const std::byte* block) noexcept {
  std::erase_if(frames_, [&](std::span<std::byte> frame) { return frame.data() == block; });
  for (Spare& spare : spares_) {
    if (spare.block->data() == block) spare.live = false;
  }
}

void Stack::replace_base(std::unique_ptr<Block> base) {
  if (base_) add_spare(std::move(base_));
  base_ = std::move(base);
}

void Stack::add_spare(std::unique_ptr<Block> block) { spares_.push_back({std::move(block)}); }

void Stack::free_idle_spares() noexcept {
  std::erase_if(spares_, [](const Spare& spare) { return !spare.live; });
}

void Stack::free_idle_base() noexcept {
  if (frames_.empty()) base_.reset();
}

}  // namespace nearside::gpu
