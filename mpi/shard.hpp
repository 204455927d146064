// One rank's part of an index.
#pragma once

#include <algorithm>
#include <span>

#include "mpi/owned.hpp"

namespace nearside::mpi {

/// The device and resources on which a rank creates its indexes.
struct Place {
  int device = NEARSIDE_DEVICE_CPU;
  FaissGpuResourcesProvider* resources = nullptr;

  OwnedIndex make_index(int dim, const std::string& description, FaissMetricType metric) const {
    return make<OwnedIndex>(nearside_index_new, dim, description.c_str(), metric, device, resources);
  }
};

/// An IDMap2 with rollback. An add is undone by position, since ids may repeat: its vectors get the id kTombstone,
/// which cannot fail, and are purged afterwards. A committed removal that fails locally uses tombstones too.
class Shard {
 public:
  static constexpr idx_t kTombstone = -1;

  Shard() = default;

  explicit Shard(OwnedIndex index) : index_(std::move(index)), live_(size()) {
    check(nearside_index_device(get(), &device_));
  }

  FaissIndex* get() const { return index_.get(); }
  int device() const { return device_; }
  int dim() const { return faiss_Index_d(get()); }
  FaissMetricType metric() const { return faiss_Index_metric_type(get()); }
  bool trained() const { return faiss_Index_is_trained(get()) != 0; }
  int64_t size() const { return faiss_Index_ntotal(get()); }
  /// The number of vectors that collective calls have stored here, excluding tombstones.
  int64_t live() const { return live_; }

  /// Purges any tombstones. Throws if that fails, if the shard is untrained, or if its size was changed through
  /// nearside_mpi_index_shard().
  void require_ready() {
    require(trained(), "the index is not trained; call train with a sample of the vectors first");
    if (has_tombstones_) purge();
    require(size() == live_, "the shard holds ", size(), " vectors in place of ", live_,
            "; vectors must be added and removed by the collective calls, not through the lent shard");
  }

  /// Counts the vectors that were just added as live.
  void keep_add() noexcept { live_ = size(); }

  /// Tombstones the vectors that were just added, and tries to purge them.
  void undo_add() noexcept {
    if (live_ == size()) return;
    std::ranges::fill(ids().subspan(live_), kTombstone);
    try_purge();
  }

  /// Removes the selected vectors, or tombstones them if that fails.
  void remove(const FaissIDSelector* selector) noexcept {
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

  std::span<idx_t> ids() const noexcept {
    idx_t* ids = nullptr;
    size_t count = 0;
    faiss_IndexIDMap2_id_map(get(), &ids, &count);
    return {ids, count};
  }

 private:
  void purge() {
    check(faiss_IndexIDMap2_construct_rev_map(get()));
    const auto tombstones = make<OwnedRange>(faiss_IDSelectorRange_new, kTombstone, kTombstone + 1);
    check(faiss_Index_remove_ids(get(), reinterpret_cast<FaissIDSelector*>(tombstones.get()), nullptr));
    has_tombstones_ = false;
  }

  void try_purge() noexcept {
    has_tombstones_ = true;
    try {
      purge();
    } catch (...) {
      // require_ready() retries the purge, and fails the next call on all ranks if it cannot.
    }
  }

  OwnedIndex index_;
  int device_ = NEARSIDE_DEVICE_CPU;
  int64_t live_ = 0;
  bool has_tombstones_ = false;
};

}  // namespace nearside::mpi
