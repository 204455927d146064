#include "mpi/shard.hpp"

#include <algorithm>

namespace nearside::mpi {

Shard::Shard(OwnedIndex index) : index_(std::move(index)), live_(size()) {
  check(nearside_index_device(get(), &device_));
}

void Shard::require_ready() {
  require(trained(), "the index is not trained; call train with a sample of the vectors first");
  if (holds_retired_) sweep();
  require(size() == live_, "the shard holds ", size(), " vectors in place of ", live_,
          "; vectors must be added and removed by the collective calls, not through the lent shard");
}

std::span<idx_t> Shard::ids() const noexcept {
  idx_t* ids = nullptr;
  size_t count = 0;
  faiss_IndexIDMap2_id_map(get(), &ids, &count);
  return {ids, count};
}

void Shard::sweep() {
  check(faiss_IndexIDMap2_construct_rev_map(get()));
  const auto retired = make<OwnedRange>(faiss_IDSelectorRange_new, kRetired, kRetired + 1);
  check(faiss_Index_remove_ids(get(), reinterpret_cast<FaissIDSelector*>(retired.get()), nullptr));
  holds_retired_ = false;
}

void Shard::undo_add() noexcept {
  if (live_ == size()) return;
  std::ranges::fill(ids().subspan(live_), kRetired);
  try_sweep();
}

void Shard::remove(const FaissIDSelector* selector) noexcept {
  if (faiss_Index_remove_ids(get(), selector, nullptr) == 0) {
    live_ = size();
    return;
  }
  for (idx_t& id : ids()) {
    if (faiss_IDSelector_is_member(selector, id) != 1) continue;
    id = kRetired;
    --live_;
  }
  try_sweep();
}

void Shard::try_sweep() noexcept {
  holds_retired_ = true;
  try {
    sweep();
  } catch (...) {
    // The next call tries again, and fails on all ranks if this one still cannot.
  }
}

}  // namespace nearside::mpi
