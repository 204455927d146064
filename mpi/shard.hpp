// One rank's part of an index.
#pragma once

#include <span>

#include "mpi/owned.hpp"

namespace nearside::mpi {

/// Where a rank puts its indexes.
struct Place {
  int device = NEARSIDE_DEVICE_CPU;
  FaissGpuResourcesProvider* resources = nullptr;

  OwnedIndex make_index(int dim, const std::string& description, FaissMetricType metric) const {
    return make<OwnedIndex>(nearside_index_new, dim, description.c_str(), metric, device, resources);
  }
};

/// An IDMap2, whose ids can be overwritten. That lets an add be undone by position, as it must be when ids repeat, and
/// in a step that cannot fail: its vectors get the id kRetired, and are swept away afterwards. A removal that all
/// ranks have agreed on falls back on the same step.
class Shard {
 public:
  static constexpr idx_t kRetired = -1;

  Shard() = default;
  explicit Shard(OwnedIndex index);

  FaissIndex* get() const { return index_.get(); }
  int device() const { return device_; }
  int dim() const { return faiss_Index_d(get()); }
  FaissMetricType metric() const { return faiss_Index_metric_type(get()); }
  bool trained() const { return faiss_Index_is_trained(get()) != 0; }
  int64_t size() const { return faiss_Index_ntotal(get()); }
  /// The vectors that the collective calls have left here, without retired ones.
  int64_t live() const { return live_; }

  /// Throws unless the shard is trained, holds no retired vector, which it tries again to sweep away, and has
  /// neither gained nor lost one through its lent handle.
  void require_ready();

  /// Counts the vectors that were just added as live.
  void keep_add() noexcept { live_ = size(); }
  /// Retires them instead, and tries to sweep them away.
  void undo_add() noexcept;
  /// Removes the selected vectors, or retires them if that fails.
  void remove(const FaissIDSelector* selector) noexcept;

  std::span<idx_t> ids() const noexcept;

 private:
  void sweep();
  void try_sweep() noexcept;

  OwnedIndex index_;
  int device_ = NEARSIDE_DEVICE_CPU;
  int64_t live_ = 0;
  bool holds_retired_ = false;
};

}  // namespace nearside::mpi
