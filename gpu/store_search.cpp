#include "gpu/store_search.hpp"

#include <optional>

#include "gpu/batch_kernels.hpp"
#include "gpu/kernels/prepare.hpp"
#include "gpu/search.hpp"

namespace nearside::gpu {
namespace {

Rerank with_arrays(Rerank batch, const QueryView& arrays) {
  batch.queries.vectors = arrays.vectors;
  batch.queries.bounds = arrays.bounds;
  batch.queries.codes = arrays.codes;
  return batch;
}

class AllRows final : public SearchMethod {
 public:
  explicit AllRows(Gpu& gpu) : gpu_(gpu) {}

  size_t plan(const SearchShape& shape, size_t room) override {
    plan_ = plan_search(shape, gpu_.card, room);
    return Workspace(shape, plan_, nullptr).bytes;
  }
  Staging start(const SearchShape& shape, std::byte* block) override {
    return space_.emplace(shape, plan_, block).staging;
  }
  void accept(const Queue& /*queue*/, const Rows& piece, uint32_t /*offset*/) override { source_ = piece; }
  void answer(const Queue& queue, const Rerank& batch, int64_t /*first*/) override {
    BatchKernels(gpu_, queue, plan_, *space_, with_arrays(batch, space_->queries)).run(source_);
  }

 private:
  Gpu& gpu_;
  SearchPlan plan_;
  std::optional<Workspace> space_;
  Rows source_;
};

class GivenRows final : public SearchMethod {
 public:
  GivenRows(const int64_t* candidates, int64_t count) : candidates_(candidates), count_(static_cast<uint32_t>(count)) {}

  size_t plan(const SearchShape& shape, size_t room) override {
    constexpr int64_t kMostBatch = 4096;
    for (batch_ = static_cast<uint32_t>(std::min(shape.queries, kMostBatch));; batch_ /= 2) {
      start(shape, nullptr);
      if (bytes_ <= room || batch_ == 1) return bytes_;
    }
  }
  Staging start(const SearchShape& shape, std::byte* block) override {
    Carver carver(block);
    const Staging staging(carver, shape, batch_, batch_);
    arrays_.vectors = carver.take<float>(size_t{batch_} * shape.geometry.pitch);
    arrays_.bounds = carver.take<QueryBounds>(batch_);
    keys_ = take_keys(carver, KeySpace::of(shape.k, kRescoreBurst), batch_);
    bytes_ = carver.used();
    return staging;
  }
  void accept(const Queue& /*queue*/, const Rows& piece, uint32_t /*offset*/) override { source_ = piece; }
  void answer(const Queue& queue, const Rerank& batch, int64_t first) override {
    const Rerank rerank = with_arrays(batch, arrays_);
    launch_prepare_queries(queue, {rerank.store, source_, rerank.queries});
    launch_rank_given(queue, {rerank, candidates_ + first * count_, count_, keys_});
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

void search_store(Gpu& gpu, const StoreView& store, const Search& search) {
  AllRows method(gpu);
  run_search(gpu, {store, store.rows}, method, search);
}

void rerank_store(Gpu& gpu, const StoreView& store, const Search& search, const int64_t* candidates, int64_t count) {
  GivenRows method(candidates, count);
  run_search(gpu, {store, static_cast<uint32_t>(count), /*ordered=*/true}, method, search);
}

}  // namespace nearside::gpu
