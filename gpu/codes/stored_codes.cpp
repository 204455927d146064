#include "gpu/codes/stored_codes.hpp"

#include "gpu/flat/plan.hpp"

namespace nearside::gpu {

StoredCodes::StoredCodes(const Gpu& gpu, const Lists& lists, const ListScan& scan, SearchMethod& general)
    : gpu_(gpu), lists_(lists), general_(general) {
  if (lists.centroids.rows == 1 && lists.view.residual && scan.chosen == nullptr && scan.limit.rows >= scan.rows) {
    element_ = element_of(lists.view.quantizer);
  }
}

size_t StoredCodes::plan(const SearchShape& shape, size_t room) {
  if (element_) plan_ = plan_codes(shape, *element_, gpu_.card, room);
  return plan_ ? CodeWorkspace(shape, *plan_, nullptr).bytes : general_.plan(shape, room);
}

Staging StoredCodes::start(const SearchShape& shape, std::byte* block) {
  if (!plan_) return general_.start(shape, block);
  const CodeWorkspace space(shape, *plan_, block);
  search_ = space.search;
  search_.lists = lists_.view;
  return space.staging;
}

void StoredCodes::accept(const KernelQueue& queue, const Rows& piece, uint32_t offset) {
  if (!plan_) return general_.accept(queue, piece, offset);
  source_ = piece;
}

void StoredCodes::answer(const KernelQueue& queue, const SearchContext& batch, int64_t first) {
  if (!plan_) return general_.answer(queue, batch, first);
  CodeSearch search = search_;
  search.context = batch;
  search.context.store = lists_.centroids;
  search.context.queries.vectors = search_.context.queries.vectors;
  launch_prepare_codes(queue, search, source_, /*with_pages=*/first == 0);
  const KernelQueue next = gpu_.overlapping(queue);
  if (!plan_->screened) return launch_scan_codes(next, search);
  launch_screen_codes(next, search, gpu_.card.multiprocessors);
  const uint32_t threads = plan_refine_threads(gpu_.card, batch.queries.count, search.keys.k);
  launch_rank_codes(next, search, std::min(threads, kMaxCodeRankThreads));
}

}  // namespace nearside::gpu
