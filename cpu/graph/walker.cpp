#include "cpu/graph/walker.hpp"

#include <algorithm>

#include "core/ids/masks.hpp"

namespace nearside::cpu {
namespace {

int32_t node_of(Key key) { return static_cast<int32_t>(position_of(key)); }
uint32_t cost_bits(Key key) { return static_cast<uint32_t>(key >> 32); }

}  // namespace

void Walker::Visited::clear() {
  std::ranges::fill(slots_, kNoNode);
  count_ = 0;
}

void Walker::Visited::make_room(size_t count) {
  if (4 * (count_ + count) <= slots_.size()) return;
  const size_t size = std::max<size_t>(std::bit_ceil(8 * (count_ + count)), 4'096);
  const std::vector<int32_t> old = std::exchange(slots_, std::vector<int32_t>(size, kNoNode));
  count_ = 0;
  for (const int32_t node : old) {
    if (node != kNoNode) add(node);
  }
}

bool Walker::Visited::add(int32_t node) {
  const size_t last = slots_.size() - 1;
  size_t at = static_cast<uint64_t>(node) * 0x9E3779B97F4A7C15U >> 32 & last;
  // One test for both ends of the probe, since which of them comes cannot be predicted.
  while (std::min(static_cast<uint32_t>(slots_[at] ^ node), static_cast<uint32_t>(~slots_[at])) != 0)
    at = (at + 1) & last;
  const bool is_new = std::exchange(slots_[at], node) != node;
  count_ += is_new ? 1 : 0;
  return is_new;
}

void Walker::offer(Key key) {
  if (beam_.size() == width_) {
    if (cost_bits(key) >= cost_bits(beam_.front())) return;
    std::ranges::pop_heap(beam_);
    beam_.pop_back();
  }
  beam_.push_back(key);
  std::ranges::push_heap(beam_);
  open_.push_back(key);
  std::ranges::push_heap(open_, std::greater());
}

/// While the beam keeps its width, a node that it has turned down need not be scored again.
void Walker::start_level(int level) {
  width_ = level > walk_.level ? std::min(walk_.descent_width(), walk_.width) : walk_.width;
  open_ = beam_;
  std::ranges::make_heap(open_, std::greater());
  if (level > walk_.level && level < graph_.top_level()) return;
  visited_.clear();
  visited_.make_room(beam_.size());
  for (const Key key : beam_) visited_.add(node_of(key));
}

void Walker::drain(int level, bool holds_copies_back) {
  const bool all_live = graph_.size() == graph_.end();
  while (!open_.empty() && (beam_.size() < width_ || open_.front() <= beam_.front())) {
    const Key parent = open_.front();
    std::ranges::pop_heap(open_, std::greater());
    open_.pop_back();
    const std::span<const int32_t> slots = graph_.slots(node_of(parent), level);
    visited_.make_room(slots.size());
    size_t count = 0;
    for (const int32_t node : slots) {
      if (node < 0) break;
      fresh_[count] = node;
      count += visited_.add(node) && (all_live || graph_.is_live(node)) ? 1 : 0;
    }
    if (!open_.empty()) __builtin_prefetch(graph_.slots(node_of(open_.front()), level).data());
    scorer_.score({fresh_.data(), count}, keys_.data());
    const bool is_copy =
        holds_copies_back && count > 0 && fresh_[0] == slots[0] && cost_bits(keys_[0]) == cost_bits(parent);
    if (is_copy) copies_.push_back(keys_[0]);
    for (size_t i = is_copy ? 1 : 0; i < count; ++i) offer(keys_[i]);
  }
}

std::span<const Key> Walker::run(const float* query, int64_t k, const uint32_t* mask) {
  fresh_.resize(graph_.max_width());
  keys_.resize(fresh_.size());
  copies_.clear();
  beam_.resize(1);
  const bool rounded = scorer_.set_query_for_walk(query);
  scorer_.score({&graph_.entry, 1}, beam_.data());
  for (int level = graph_.top_level(); level >= walk_.level; --level) {
    start_level(level);
    drain(level, /*holds_copies_back=*/level == 0);
  }
  if (walk_.takes_copies && !copies_.empty()) {
    const Key best = std::ranges::min(copies_);
    const auto better = std::ranges::count_if(beam_, [&](Key key) { return cost_bits(key) < cost_bits(best); });
    if (better < k || mask != nullptr) {
      for (const Key key : copies_) offer(key);
      drain(0, /*holds_copies_back=*/false);
    }
  }
  if (mask != nullptr) std::erase_if(beam_, [&](Key key) { return !has_position(mask, position_of(key)); });
  if (beam_.size() < walk_.needed) return {};
  const auto results = std::min<ptrdiff_t>(k, std::ssize(beam_));
  std::ranges::partial_sort(beam_, beam_.begin() + results);
  const std::span best = std::span(beam_).first(results);
  if (!rounded) return best;
  fresh_.resize(results);
  std::ranges::transform(best, fresh_.begin(), node_of);
  scorer_.set_query(query);
  scorer_.score(fresh_, best.data());
  std::ranges::sort(best);
  return best;
}

}  // namespace nearside::cpu
