#include "gpu/flat/store_search.hpp"

#include <optional>

#include "gpu/flat/batch_kernels.hpp"
#include "gpu/screen/prepare.hpp"
#include "gpu/select/search_driver.hpp"

namespace nearside::gpu {
namespace {

SearchContext with_arrays(SearchContext batch, const QueryView& arrays) {
  batch.queries.vectors = arrays.vectors;
  batch.queries.bounds = arrays.bounds;
  batch.queries.codes = arrays.codes;
  return batch;
}

class GivenRows final : public SearchMethod {
 public:
  GivenRows(const int64_t* candidates, int64_t count) : candidates_(candidates), count_(static_cast<uint32_t>(count)) {}

  size_t plan(const SearchShape& shape, size_t room) override {
    constexpr int64_t kMaxRerankBatch = 4096;
    for (batch_ = static_cast<uint32_t>(std::min(shape.queries, kMaxRerankBatch));; batch_ /= 2) {
      start(shape, nullptr);
      if (bytes_ <= room || batch_ == 1) return bytes_;
    }
  }
  Staging start(const SearchShape& shape, std::byte* block) override {
    BumpAllocator arena(block);
    const Staging staging(arena, shape, batch_, batch_);
    arrays_.vectors = arena.take<float>(size_t{batch_} * shape.geometry.pitch);
    arrays_.bounds = arena.take<QueryBounds>(batch_);
    keys_ = take_keys(arena, KeySpace::of(shape.k, kRescoreBurst), batch_);
    bytes_ = arena.used();
    return staging;
  }
  void accept(const KernelQueue& /*queue*/, const Rows& piece, uint32_t /*offset*/) override { source_ = piece; }
  void answer(const KernelQueue& queue, const SearchContext& batch, int64_t first) override {
    const SearchContext context = with_arrays(batch, arrays_);
    launch_prepare_queries(queue, {context.store, source_, context.queries});
    launch_rank_given(queue, {context, candidates_ + first * count_, count_, keys_});
  }

 private:
  const int64_t* candidates_;
  uint32_t count_;
  uint32_t batch_ = 1;
  size_t bytes_ = 0;
  QueryView arrays_;
  KeySpace keys_;
  Rows source_;
};

}  // namespace

size_t AllRows::plan(const SearchShape& shape, size_t room) {
  plan_ = plan_search(shape, gpu_.card, room);
  return Workspace(shape, plan_, nullptr).bytes;
}

Staging AllRows::start(const SearchShape& shape, std::byte* block) {
  return space_.emplace(shape, plan_, block).staging;
}

void AllRows::answer(const KernelQueue& queue, const SearchContext& batch, int64_t /*first*/) {
  BatchKernels(gpu_, queue, plan_, *space_, with_arrays(batch, space_->queries)).run(source_);
}

void AllRows::answer_by_copy(const KernelQueue& queue, const SearchContext& batch, const SearchContext& copy,
                             CandidateOrigins origins) {
  const BatchKernels on_copy(gpu_, queue, plan_, *space_, with_arrays(copy, space_->queries));
  on_copy.prepare(source_);
  on_copy.sample();
  on_copy.estimate();
  on_copy.screen();
  origins.candidates = space_->refine.candidates;
  launch_trace_candidates(gpu_.overlapping(queue), origins);
  const BatchKernels in_place(gpu_, queue, plan_, *space_, with_arrays(batch, space_->queries));
  in_place.refine();
  in_place.exact_scan();
}

void search_store(Gpu& gpu, const StoreView& store, const Search& search) {
  AllRows method(gpu);
  run_search(gpu, {store, store.rows}, method, search);
}

void rerank_store(Gpu& gpu, const StoreView& store, const Search& search, const int64_t* candidates, int64_t count) {
  GivenRows method(candidates, count);
  run_search(gpu, {store, static_cast<uint32_t>(count), /*ordered=*/true}, method, search);
}

}  // namespace nearside::gpu
