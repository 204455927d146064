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
/// in a step that cannot fail: its vectors get the id kRetired, and are swept away afterwards.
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

  /// Throws unless the shard is trained and holds no retired vector, which it tries again to sweep away.
  void require_ready();

  /// Retires all but the first `kept` vectors, and tries to sweep them away.
  void truncate(int64_t kept) noexcept;

  std::span<idx_t> ids() const noexcept;

 private:
  void sweep();

  OwnedIndex index_;
  int device_ = NEARSIDE_DEVICE_CPU;
  bool holds_retired_ = false;
};

}  // namespace nearside::mpi
