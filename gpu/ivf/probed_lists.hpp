#pragma once

#include <optional>

#include "gpu/ivf/list_plan.hpp"
#include "gpu/select/search_driver.hpp"

namespace nearside::gpu {

/// The kernels of one search of inverted lists.
class ProbedLists final : public SearchMethod {
 public:
  /// With a `path`, which tests give, it runs all queries as one batch on that path.
  ProbedLists(Gpu& gpu, const Lists& lists, const ListScan& scan, std::span<const RowMask> masks,
              std::optional<ListPath> path = {});

  /// Has each query go through the rotation with these Stage::shuffles first, unless they are null.
  void rotate_by(const uint32_t* shuffles);

  SearchTarget target() const;
  size_t plan(const SearchShape& shape, size_t room) override;
  Staging start(const SearchShape& shape, std::byte* block) override;
  void accept(const KernelQueue& queue, const Rows& given, uint32_t offset) override;
  void answer(const KernelQueue& queue, const SearchContext& batch, int64_t first) override;

  /// The kernels' arguments since start(), but for what changes from batch to batch.
  const ListSearch& arguments() const { return space_->search; }

 private:
  void screen_and_rank(const KernelQueue& queue, ListSearch search) const;

  Gpu& gpu_;
  const Lists& lists_;
  ListShape shape_;
  std::optional<ListPath> path_;
  const uint32_t* rotation_ = nullptr;
  ListPlan plan_;
  bool halved_ = false;  ///< Whether the scratch has the centroids in fp16.
  std::optional<ListWorkspace> space_;
  std::optional<Workspace> centroid_space_;
};

}  // namespace nearside::gpu
