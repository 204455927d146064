#pragma once

#include <array>
#include <cstddef>

#include "core/carver.hpp"
#include "gpu/kernels/exact.hpp"
#include "gpu/kernels/few.hpp"
#include "gpu/kernels/refine.hpp"
#include "gpu/plan.hpp"

namespace nearside::gpu {

/// The scratch through which a search's queries, masks and results pass.
struct Staging {
  /// What is copied while the batch before or after runs.
  struct Set {
    std::byte* queries = nullptr;
    std::byte* results = nullptr;  ///< The labels of the batch, then its distances.
    const uint32_t** mask_table = nullptr;
    uint32_t* masks = nullptr;
  };

  Staging() = default;
  Staging(Carver& carver, const SearchShape& shape, uint32_t first, uint32_t later);

  uint32_t first_batch = 0;
  uint32_t batch = 0;
  uint32_t piece = 0;  ///< Queries of a batch that are copied at a time.
  std::array<Set, 2> sets;
  uint32_t* shared_mask = nullptr;
};

/// Gives the keys of `blocks` blocks their scratch, if they need any.
KeySpace take_keys(Carver& carver, KeySpace keys, size_t blocks);

/// The scratch of one search of a store.
struct Workspace {
  /// With a null `block`, only `bytes` means anything.
  Workspace(const SearchShape& shape, const SearchPlan& plan, std::byte* block);

  size_t bytes = 0;
  Staging staging;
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
