#pragma once

#include "core/backend/operations.hpp"
#include "gpu/codes/code_plan.hpp"
#include "gpu/select/search_driver.hpp"

namespace nearside::gpu {

/// Searches a single list of 16-bit floats or bytes as it is stored, and hands any other search to `general`.
class StoredCodes final : public SearchMethod {
 public:
  StoredCodes(const Gpu& gpu, const Lists& lists, const ListScan& scan, SearchMethod& general);

  size_t plan(const SearchShape& shape, size_t room) override;
  Staging start(const SearchShape& shape, std::byte* block) override;
  void accept(const KernelQueue& queue, const Rows& piece, uint32_t offset) override;
  void answer(const KernelQueue& queue, const SearchContext& batch, int64_t first) override;

 private:
  const Gpu& gpu_;
  const Lists& lists_;
  SearchMethod& general_;
  std::optional<CodeElement> element_;
  std::optional<CodePlan> plan_;
  CodeSearch search_;
  Rows source_;
};

}  // namespace nearside::gpu
