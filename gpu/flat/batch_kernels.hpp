#pragma once

#include "gpu/device/gpu.hpp"
#include "gpu/flat/workspace.hpp"

namespace nearside::gpu {

/// The kernels of one batch, each of which reads what those before it wrote.
class BatchKernels {
 public:
  /// `context.queries` is the workspace's, with the batch's count and masks.
  BatchKernels(Gpu& gpu, const KernelQueue& queue, const SearchPlan& plan, const Workspace& space,
               const SearchContext& context);

  /// Queues all that the plan's path needs, for queries that the device can read.
  void run(const Rows& source) const;

  void prepare(const Rows& source) const;
  /// Does nothing in a store with no cells.
  void visit_cells() const;
  void few_scan() const;
  void few_refine() const;
  void sample() const;
  void estimate() const;
  void screen() const;
  void refine() const;
  void exact_scan() const;

 private:
  bool has_cells() const { return space_.cells.visits != nullptr; }
  Screen screen_of(uint32_t tiles) const;
  Screen cell_screen(const CellItems& work) const;
  template <typename Arguments>
  Arguments for_batch(Arguments arguments) const {
    arguments.context = context_;
    return arguments;
  }

  const Card& card_;
  KernelQueue queue_;
  const SearchPlan& plan_;
  const Workspace& space_;
  SearchContext context_;
};

}  // namespace nearside::gpu
