#pragma once

#include "gpu/gpu.hpp"
#include "gpu/workspace.hpp"

namespace nearside::gpu {

/// The kernels of one batch, each of which reads what those before it wrote.
class BatchKernels {
 public:
  /// `rerank.queries` is the workspace's, with the batch's count and masks.
  BatchKernels(Gpu& gpu, const Queue& queue, const SearchPlan& plan, const Workspace& space, const Rerank& rerank);

  /// Queues all that the plan's path needs, for queries that the device can read.
  void run(const Rows& source) const;

  void prepare(const Rows& source) const;
  void few_scan() const;
  void few_sift() const;
  void sample() const;
  void guess() const;
  void screen() const;
  void refine() const;
  void exact_scan() const;

 private:
  Screen screen_of(uint32_t tiles) const;
  template <typename Arguments>
  Arguments for_batch(Arguments arguments) const {
    arguments.rerank = rerank_;
    return arguments;
  }

  const Card& card_;
  Queue queue_;
  const SearchPlan& plan_;
  const Workspace& space_;
  Rerank rerank_;
};

}  // namespace nearside::gpu
