#pragma once

#include <array>
#include <cstddef>

#include "gpu/kernels/exact.hpp"
#include "gpu/kernels/few.hpp"
#include "gpu/kernels/refine.hpp"
#include "gpu/plan.hpp"

namespace nearside::gpu {

/// Hands out aligned pieces of one block. Without a block it only measures.
class Carver {
 public:
  explicit Carver(std::byte* block) : block_(block) {}

  template <typename T>
  T* take(size_t count) {
    T* piece = block_ != nullptr && count > 0 ? reinterpret_cast<T*>(block_ + used_) : nullptr;
    used_ += round_up(count * sizeof(T), 256);
    return piece;
  }
  size_t used() const { return used_; }

 private:
  std::byte* block_;
  size_t used_ = 0;
};

/// The scratch of one search.
struct Workspace {
  /// What is copied while the batch before or after runs.
  struct Staged {
    std::byte* queries = nullptr;
    std::byte* results = nullptr;  ///< The labels of the batch, then its distances.
    const uint32_t** mask_table = nullptr;
    uint32_t* masks = nullptr;
  };

  /// With a null `block`, only `bytes` means anything.
  Workspace(const SearchShape& shape, const SearchPlan& plan, std::byte* block);

  size_t bytes = 0;
  std::array<Staged, 2> staged;
  uint32_t* shared_mask = nullptr;
  QueryView queries;
  uint32_t* counters = nullptr;  ///< Every counter below lies in these, so that one kernel clears them.
  uint32_t counter_count = 0;

  // The kernels' arguments, but for what changes from batch to batch.
  FewSearch few;
  Samples samples;
  Refine refine;
  ExactScan exact;
};

/// The part of a workspace that the exact scan takes.
size_t exact_scan_bytes(const SearchPlan& plan);

}  // namespace nearside::gpu
