#include "gpu/store/gather.hpp"

#include "gpu/flat/store_search.hpp"
#include "gpu/store/encode.hpp"
#include "gpu/store/move_rows.hpp"

namespace nearside::gpu {
namespace {

// In the time that a search takes to read one code, on an H100.
constexpr double kGatherCost = 24;       // For each value: it is read twice, written, and coded.
constexpr double kGatherLaunches = 1e8;  // 33 us.
constexpr double kQueriesPerRead = 200;  // With more, a screen is bound by its products.
/// Gathering mixes unlike rows again, so the exact scan may have to take them, at up to this many times the cost.
constexpr double kExactScanCost = 32;

/// What is copied to scratch. With only codes, a fifth of the bytes, the survivors are scored where they are.
enum class Copied { rows, codes, nothing };

class GatheredRows final : public SearchMethod {
 public:
  GatheredRows(Gpu& gpu, uint32_t selected) : rows_(gpu), selected_(selected) {}

  size_t plan(const SearchShape& shape, size_t room) override {
    for (const Copied copied : {Copied::rows, Copied::codes}) {
      copied_ = copied;
      const size_t bytes = lay_out(shape, nullptr);
      if (bytes > room / 4 * 3) continue;
      const size_t all = bytes + rows_.plan(narrowed(shape), room - bytes);
      if (copied == Copied::rows || (rows_.path() == Path::tensor && shape.cells == 1)) return all;
    }
    copied_ = Copied::nothing;
    return rows_.plan(shape, room);
  }

  Staging start(const SearchShape& shape, std::byte* block) override {
    if (copied_ == Copied::nothing) return rows_.start(shape, block);
    return rows_.start(narrowed(shape), block + lay_out(shape, block));
  }

  void accept(const KernelQueue& queue, const Rows& piece, uint32_t offset) override {
    rows_.accept(queue, piece, offset);
  }

  void answer(const KernelQueue& queue, const SearchContext& batch, int64_t first) override {
    if (copied_ == Copied::nothing) return rows_.answer(queue, batch, first);
    SearchContext context = batch;
    context.store = {gather_.tiles,         selected_,        batch.store.geometry, batch.store.metric,
                     batch.store.centering, batch.store.keys, gather_.live,         gather_.key_offsets};
    context.queries.shared_mask = gather_.live;
    if (first == 0) {
      gather_.from = batch.store;
      gather_.mask = batch.queries.shared_mask;
      launch_gather_rows(queue, gather_);
      launch_encode_tiles(queue, context.store, nullptr, gather_.sources);
    }
    if (copied_ == Copied::rows) return rows_.answer(queue, context, first);
    // Dead slots can then only be a few copies of a live row, which do no harm to the screen.
    if (batch.store.live == nullptr) context.queries.shared_mask = nullptr;
    rows_.answer_by_copy(queue, batch, context, {{}, batch.queries.count, gather_.slots, gather_.live});
  }

 private:
  SearchShape narrowed(SearchShape shape) const {
    shape.rows = selected_;
    shape.cells = 1;
    return shape;
  }

  size_t lay_out(const SearchShape& shape, std::byte* block) {
    BumpAllocator arena(block);
    const size_t tiles = narrowed(shape).tiles();
    gather_ = {};
    gather_.capacity = selected_;
    gather_.count = arena.take<uint32_t>(1);
    gather_.slots = arena.take<uint32_t>(selected_);
    gather_.tiles = arena.take<Tile>(tiles);
    gather_.live = arena.take<uint32_t>(tiles * kGroupsPerTile);
    gather_.memory.codes = arena.take<int8_t>(tiles * (tile_code_bytes(shape.geometry) + kTrailerSpace));
    if (copied_ == Copied::rows) {
      gather_.key_offsets = arena.take<uint32_t>(selected_);
      gather_.memory.rows = arena.take<float>(size_t{selected_} * shape.geometry.pitch);
    } else {
      gather_.sources = arena.take<const float*>(selected_);
    }
    return arena.used();
  }

  AllRows rows_;
  uint32_t selected_;
  Copied copied_ = Copied::nothing;
  GatherRows gather_;
};

}  // namespace

bool is_worth_gathering(const StoreView& store, const Search& search) {
  if (search.masks.size() != 1 || !search.masks[0].selected) return false;
  const double reads = std::max(static_cast<double>(search.queries.count) / kQueriesPerRead, 1.0);
  const double each = kGatherCost + reads * (store.sorted ? kExactScanCost : 1);
  return *search.masks[0].selected * each + kGatherLaunches / store.geometry.width < store.rows * reads;
}

void search_gathered(Gpu& gpu, const StoreView& store, const Search& search) {
  const uint32_t selected = std::max(search.masks[0].selected.value_or(store.rows), 1U);
  GatheredRows method(gpu, selected);
  run_search(gpu, {store, selected}, method, search);
}

}  // namespace nearside::gpu
