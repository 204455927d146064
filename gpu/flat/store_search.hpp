#pragma once

#include "core/backend/backend.hpp"
#include "gpu/device/gpu.hpp"
#include "gpu/flat/workspace.hpp"
#include "gpu/select/search_driver.hpp"

namespace nearside::gpu {

/// The search of every row that the masks allow.
class AllRows final : public SearchMethod {
 public:
  explicit AllRows(Gpu& gpu) : gpu_(gpu) {}

  size_t plan(const SearchShape& shape, size_t room) override;
  Staging start(const SearchShape& shape, std::byte* block) override;
  void accept(const KernelQueue& /*queue*/, const Rows& piece, uint32_t /*offset*/) override { source_ = piece; }
  void answer(const KernelQueue& queue, const SearchContext& batch, int64_t first) override;

  Path path() const { return plan_.path; }
  /// answer() on the tensor path, where the plan is for a `copy` of the selected rows that has only their codes.
  /// `origins` lacks its candidates.
  void answer_by_copy(const KernelQueue& queue, const SearchContext& batch, const SearchContext& copy,
                      CandidateOrigins origins);

 private:
  Gpu& gpu_;
  SearchPlan plan_;
  std::optional<Workspace> space_;
  Rows source_;
};

/// TileOperations::search and TileOperations::rerank.
void search_store(Gpu& gpu, const StoreView& store, const Search& search);
void rerank_store(Gpu& gpu, const StoreView& store, const Search& search, const int64_t* candidates, int64_t count);

}  // namespace nearside::gpu
