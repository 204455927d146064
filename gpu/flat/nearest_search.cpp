#include "gpu/flat/nearest_search.hpp"

#include <algorithm>

#include "gpu/flat/batch_kernels.hpp"
#include "gpu/flat/nearest.hpp"
#include "gpu/flat/store_search.hpp"
#include "gpu/screen/prepare.hpp"

namespace nearside::gpu {
namespace {

// A wave is a block of the screen on each multiprocessor.
constexpr int64_t kMinAssignedQueries = 8192;
constexpr size_t kWaveBytes = size_t{40} << 20;  // A second wave joins a batch if the queries of both stay in L2.
constexpr uint32_t kListedWaves = 4;             // The most in a batch, once it is cut into slices.
constexpr uint32_t kMinListCapacity = 8;
constexpr uint32_t kStartingSteps = 64;  // A block's start, and its first poor thresholds, in steps of the product.

/// The slices with which a batch ends soonest, which fill the last wave.
uint32_t plan_nearest_slices(const Card& card, const StoreView& store, uint32_t blocks) {
  const uint32_t steps = store.geometry.width / kStepBytes;
  const auto cost = [&](uint32_t slices) {
    return ceil_div(blocks * slices, card.multiprocessors) *
           (uint64_t{ceil_div(store.tile_count(), slices)} * steps + kStartingSteps);
  };
  uint32_t best = 1;
  const uint32_t most = std::min(kListedWaves * card.multiprocessors / blocks, store.tile_count());
  for (uint32_t slices = 2; slices <= most; ++slices) {
    if (cost(slices) < cost(best)) best = slices;
  }
  return best;
}

/// It takes the exact scan from the plan of an ordinary search, and all of that plan where it has too little room.
class NearestRows final : public SearchMethod {
 public:
  NearestRows(Gpu& gpu, const Rows& queries) : gpu_(gpu), ordinary_(gpu), source_(queries) {}

  size_t plan(const SearchShape& shape, size_t room) override {
    plan_ = plan_search(shape, gpu_.card, room);
    if (plan_.path == Path::tensor && plan_.screen.warpgroups == 1) {
      const uint32_t wave = gpu_.card.multiprocessors * block_queries();
      const int64_t waves = size_t{2} * wave * shape.geometry.row_bytes() <= kWaveBytes ? 2 : 1;
      plan_.batch = plan_.first_batch = static_cast<uint32_t>(std::min(shape.queries, waves * wave));
      plan_.in_place = is_padded(source_, shape.geometry);
      plan_.samples = {};
      plan_.candidate_capacity = 0;
      if (const size_t bytes = lay_out(shape, nullptr); bytes <= room) return bytes;
    }
    space_.reset();
    return ordinary_.plan(shape, room);
  }

  Staging start(const SearchShape& shape, std::byte* block) override {
    if (!space_) return ordinary_.start(shape, block);
    lay_out(shape, block);
    return space_->staging;
  }

  void accept(const KernelQueue& queue, const Rows& piece, uint32_t offset) override {
    ordinary_.accept(queue, piece, offset);
    source_ = piece;
  }

  void answer(const KernelQueue& plain, const SearchContext& batch, int64_t first) override {
    if (!space_) return ordinary_.answer(plain, batch, first);
    if (first == 0) load_nearest_screen(plain.runtime, gpu_.card.loop, gpu_.card.shared_bytes);
    const KernelQueue queue = gpu_.overlapping(plain);
    nearest_.context = batch;
    QueryView& queries = nearest_.context.queries = space_->queries;
    queries.count = batch.queries.count;
    if (plan_.in_place) queries.vectors = const_cast<float*>(static_cast<const float*>(source_.data));
    nearest_.screen.store = batch.store;
    nearest_.screen.queries = queries;
    nearest_.screen.slices = plan_nearest_slices(gpu_.card, batch.store, ceil_div(queries.count, block_queries()));
    nearest_.capacity = static_cast<uint32_t>(max_lists() * kMinListCapacity / nearest_.list_count());

    const BatchKernels others(gpu_, plain, plan_, *space_, nearest_.context);
    plan_.in_place ? launch_code_points(queue, nearest_) : others.prepare(source_);
    launch_nearest_screen(queue, nearest_);
    launch_nearest_refine(queue, nearest_);
    others.exact_scan();
  }

 private:
  /// Whether kernels can read the rows as they read stored ones.
  static bool is_padded(const Rows& rows, const Geometry& geometry) {
    return rows.element == Element::f32 && !rows.unit_length && rows.dim == geometry.pitch &&
           rows.stride == geometry.row_bytes() && reinterpret_cast<uintptr_t>(rows.data) % 16 == 0;
  }

  uint32_t block_queries() const { return plan_.screen.query_tiles * kQueryTileSize; }
  size_t max_lists() const {
    return size_t{kListedWaves} * gpu_.card.multiprocessors * block_queries() * kGroupsPerTile;
  }

  size_t lay_out(const SearchShape& shape, std::byte* block) {
    BumpAllocator arena(block);
    const size_t common = Workspace(shape, plan_, nullptr).bytes;
    space_.emplace(shape, plan_, arena.take<std::byte>(common));
    nearest_.screen.shape = plan_.screen;
    nearest_.lists = arena.take<NearestList>(max_lists());
    nearest_.candidates = arena.take<Candidates>(max_lists() * kMinListCapacity);
    nearest_.counters = space_->counters;
    nearest_.counter_count = space_->counter_count;
    nearest_.slow = space_->refine.slow;
    nearest_.limits = space_->refine.limits;
    return arena.used();
  }

  Gpu& gpu_;
  AllRows ordinary_;
  SearchPlan plan_;
  std::optional<Workspace> space_;  ///< Unset if the ordinary search serves.
  Nearest nearest_;
  Rows source_;  ///< All the queries, and then each batch.
};

}  // namespace

bool is_assignment(const Gpu& gpu, const StoreView& store, const Search& search) {
  return search.k == 1 && search.queries.count >= kMinAssignedQueries && search.masks.empty() && store.cells == 1 &&
         !store.translates_masks() && gpu.holds(search.queries.data);
}

void search_nearest(Gpu& gpu, const StoreView& store, const Search& search) {
  NearestRows method(gpu, search.queries);
  run_search(gpu, {store, store.rows}, method, search);
}

}  // namespace nearside::gpu
