#include "gpu/flat/distance_search.hpp"

#include "gpu/buffers/program.hpp"
#include "gpu/screen/prepare.hpp"
#include "gpu/select/pick.hpp"
#include "gpu/select/search_driver.hpp"

namespace nearside::gpu {
namespace {

static_assert(kTileRows == 128 && sizeof(Tile) == 16 && offsetof(Tile, rows) == 8, "Callers keep compiled distances");

class ScoredRows final : public SearchMethod {
 public:
  ScoredRows(const Gpu& gpu, const UserDistance& distance) : gpu_(gpu), distance_(distance) {}

  size_t plan(const SearchShape& shape, size_t room) override {
    for (batch_ = static_cast<uint32_t>(std::min<int64_t>(shape.queries, 1024));; batch_ /= 2) {
      start(shape, nullptr);
      if (bytes_ <= room || batch_ == 1) return bytes_;
    }
  }
  Staging start(const SearchShape& shape, std::byte* block) override {
    BumpAllocator arena(block);
    const Staging staging(arena, shape, batch_, batch_);
    vectors_ = arena.take<float>(size_t{batch_} * shape.geometry.pitch);
    bounds_ = arena.take<QueryBounds>(batch_);
    scores_ = arena.take<float>(size_t{batch_} * shape.rows);
    keys_ = take_keys(arena, KeySpace::of(shape.k, kPickBurst), batch_);
    bytes_ = arena.used();
    return staging;
  }
  void accept(const KernelQueue& /*queue*/, const Rows& piece, uint32_t /*offset*/) override { source_ = piece; }
  void answer(const KernelQueue& queue, const SearchContext& batch, int64_t /*first*/) override {
    SearchContext context = batch;
    StoreView& store = context.store;
    QueryView& queries = context.queries;
    queries.vectors = vectors_;
    queries.bounds = bounds_;
    launch_prepare_queries(queue, {store, source_, queries});
    if (store.rows > 0) {
      std::array<void*, 9> arguments{&store.tiles,          &store.rows,    &store.geometry.dim,
                                     &store.geometry.pitch, &vectors_,      &queries.count,
                                     &queries.shared_mask,  &queries.masks, &scores_};
      const LaunchGrid grid{{store.tile_count() * queries.count, 1, 1}, {kTileRows, 1, 1}, 0};
      queue.runtime.interop().launch(distance_.function.handle, grid, arguments.data(), queue.stream);
      distance_.module->uses.add(Point::record(gpu_.resources, gpu_.device, queue.stream));
    }
    launch_pick_least(queue, {context, scores_, keys_});
  }

 private:
  const Gpu& gpu_;
  const UserDistance& distance_;
  uint32_t batch_ = 1;
  size_t bytes_ = 0;
  float* vectors_ = nullptr;
  QueryBounds* bounds_ = nullptr;
  float* scores_ = nullptr;
  KeySpace keys_;
  Rows source_;
};

}  // namespace

void search_by_distance(Gpu& gpu, StoreView store, const Search& search) {
  const Module& module = *search.distance->module;
  require(module.device == gpu.device, "distance is on device ", module.device, ", but the index is on ", gpu.device);
  const void* context =
      within(*gpu.resources, gpu.device, [](Runtime& runtime) { return runtime.interop().context(); });
  require(module.context == context, "distance is in context ", module.context, ", but the index is in ", context);
  store.metric = Metric::l2;  // Less is nearer.
  ScoredRows method(gpu, *search.distance);
  run_search(gpu, {store, store.rows}, method, search);
}

}  // namespace nearside::gpu
