#include "mpi/shard.hpp"

#include <algorithm>

namespace nearside::mpi {

Shard::Shard(OwnedIndex index) : index_(std::move(index)), live_(size()) {
  check(nearside_index_device(get(), &device_));
}

void Shard::require_ready() {
  require(trained(), "the index is not trained; call train with a sample of the vectors first");
  if (has_tombstones_) purge();
  require(size() == live_, "the shard holds ", size(), " vectors in place of ", live_,
          "; vectors must be added and removed by the collective calls, not through the lent shard");
}

std::span<idx_t> Shard::ids() const noexcept {
  idx_t* ids = nullptr;
  size_t count = 0;
  faiss_IndexIDMap2_id_map(get(), &ids, &count);
  return {ids, count};
}

void Shard::purge() {
  check(faiss_IndexIDMap2_construct_rev_map(get()));
  const auto tombstones = make<OwnedRange>(faiss_IDSelectorRange_new, kTombstone, kTombstone + 1);
  check(faiss_Index_remove_ids(get(), reinterpret_cast<FaissIDSelector*>(tombstones.get()), nullptr));
  has_tombstones_ = false;
}

void Shard::undo_add() noexcept {
  if (live_ == size()) return;
  std::ranges::fill(ids().subspan(live_), kTombstone);
  try_purge();
}

void Shard::remove(const FaissIDSelector* selector) noexcept {
  if (faiss_Index_remove_ids(get(), selector, nullptr) == 0) {
    live_ = size();
    return;
  }
  for (idx_t& id : ids()) {
    if (faiss_IDSelector_is_member(selector, id) != 1) continue;
    id = kTombstone;
    --live_;
  }
  try_purge();
}

void Shard::try_purge() noexcept {
  has_tombstones_ = true;
  try {
    purge();
  } catch (...) {
    // require_ready() retries the purge, and fails the next call on all ranks if it cannot.
  }
}

}  // namespace nearside::mpi
