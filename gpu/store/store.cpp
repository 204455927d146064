#include "gpu/store/store.hpp"

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "core/base/chunks.hpp"
#include "core/ids/masks.hpp"
#include "gpu/device/ordered_call.hpp"
#include "gpu/flat/distance_search.hpp"
#include "gpu/flat/store_search.hpp"
#include "gpu/runtime/trace.hpp"
#include "gpu/store/encode.hpp"
#include "gpu/store/move_rows.hpp"

namespace nearside::gpu {
namespace {

constexpr uint32_t kNoRow = ~0U;

size_t centering_bytes(const Geometry& geometry) { return round_up(2 * geometry.row_bytes(), 256); }

Centering centering_in(const DeviceMemory& memory, const Geometry& geometry) {
  auto* floats = reinterpret_cast<float*>(memory.data());
  return floats != nullptr ? Centering{floats, floats + geometry.pitch} : Centering{};
}

IndexList run_of(int64_t first, int64_t count) {
  return {nullptr, static_cast<uint32_t>(first), static_cast<uint32_t>(count)};
}

IndexList part_of(const IndexList& numbers, int64_t first, int64_t count) {
  IndexList part = run_of(numbers.first + first, count);
  if (numbers.listed != nullptr) part.listed = numbers.listed + first;
  return part;
}

/// Scratch for `fixed` bytes, and for a chunk of as many of `count` items as there is room for.
class ChunkScratch {
 public:
  ChunkScratch(const Gpu& gpu, Lease& lease, size_t fixed, size_t item_bytes, int64_t count)
      : fixed_(round_up(fixed, 256)),
        scratch_(lease, fixed_ + item_bytes * Chunks(count, item_bytes, gpu.modest_scratch()).size(),
                 fixed_ + item_bytes * Chunks(count, item_bytes, 2 * kChunkBytes).size()),
        chunks_(count, item_bytes, item_bytes > 0 ? scratch_.size() - fixed_ : SIZE_MAX) {}

  std::byte* fixed() const { return scratch_.data(); }
  std::byte* chunk() const { return scratch_.data() + fixed_; }
  const Chunks* operator->() const { return &chunks_; }

 private:
  size_t fixed_;
  Scratch scratch_;
  Chunks chunks_;
};

/// Where a write puts its rows. One that replaces another first lands past the end, since it may yet be refused.
struct Landing {
  int64_t appended = 0;
  std::vector<uint32_t> landings;  ///< Of each row; empty if all are appended.
  std::vector<uint32_t> replaced;
  std::vector<uint32_t> replaced_tiles;

  Landing(int64_t size, int64_t count, std::span<const int64_t> positions)
      : appended(count - std::ranges::count_if(positions, [&](int64_t position) { return position < size; })) {
    if (appended == count) return;
    for (const int64_t position : positions) {
      const int64_t spare = size + appended + std::ssize(replaced);
      landings.push_back(static_cast<uint32_t>(position < size ? spare : position));
      if (position >= size) continue;
      replaced.push_back(static_cast<uint32_t>(position));
      replaced_tiles.push_back(static_cast<uint32_t>(position / kTileRows));
    }
    std::ranges::sort(replaced_tiles);
    replaced_tiles.erase(std::unique(replaced_tiles.begin(), replaced_tiles.end()), replaced_tiles.end());
  }

  size_t bytes() const { return sizeof(uint32_t) * (landings.size() + replaced.size() + replaced_tiles.size()); }
};

/// Uploads `numbers` to `next`, and moves that past them.
IndexList upload_numbers(Lease& lease, uint32_t*& next, std::span<const uint32_t> numbers) {
  upload(lease, next, numbers);
  return {std::exchange(next, next + numbers.size()), 0, static_cast<uint32_t>(numbers.size())};
}

/// Puts `ingest.rows` in place, through the two halves of the chunk if they are `staged`, and waits for the verdict.
void ingest_rows(Lease& lease, const ChunkScratch& chunks, bool staged, const Ingest& whole,
                 const CallOptions& options) {
  lease.runtime().fill(whole.first_bad, 0xFF, sizeof(uint32_t), lease.stream());
  chunks->for_each([&](int64_t first, int64_t count) {
    options.check_deadline();
    Ingest part{whole.store, whole.rows.slice(first, count), part_of(whole.positions, first, count),
                static_cast<uint32_t>(first), whole.first_bad};
    if (staged) {
      const auto half = static_cast<size_t>(first / chunks->size() % 2 * chunks->size());
      part.rows = upload(lease, chunks.chunk() + half * whole.rows.row_bytes(), part.rows);
      if (first > 0) lease.fence_copies();  // The next upload overwrites what the launch before this one reads.
    }
    launch_ingest(queue_of(lease), part);
  });
  uint32_t first_bad = kNoRow;
  lease.download(&first_bad, whole.first_bad, sizeof first_bad);
  lease.finish();
  require(first_bad == kNoRow, "row ", first_bad, " of x holds NaN or infinity; nothing was added");
}

void encode_from(const KernelQueue& queue, const StoreView& store, int64_t row) {
  const int64_t tile = row / kTileRows;
  if (tile < store.tile_count()) launch_encode_tiles(queue, store, run_of(tile, store.tile_count() - tile));
}

}  // namespace

/// The memory that a store needs for more rows, which is the store's only after commit().
class Store::Room {
 public:
  Room(Store& store, int64_t rows, bool ahead) : store_(store), growth_(store.table_, rows, ahead) {
    if (store.centering_.size() == 0)
      centering_ = store.gpu_->allocate(centering_bytes(store.geometry_), Purpose::rows);
  }

  /// The store as it is, with the new memory.
  StoreView publish(Lease& lease) {
    StoreView view = store_.view();
    view.tiles = growth_.publish(lease);
    if (centering_.size() > 0) view.centering = centering_in(centering_, view.geometry);
    return view;
  }

  void commit() noexcept {
    growth_.commit();
    if (centering_.size() > 0) store_.centering_ = std::move(centering_);
  }

 private:
  Store& store_;
  TileTable::Growth growth_;
  DeviceMemory centering_;
};

Store::Store(std::shared_ptr<Gpu> gpu, int dim, Metric metric)
    : gpu_(std::move(gpu)), geometry_(Geometry::of(dim)), metric_(metric), table_(*gpu_, geometry_) {}

Store::~Store() { clear(); }

size_t Store::bytes_for(int dim, int64_t rows) {
  const Geometry geometry = Geometry::of(dim);
  return rows == 0 ? 0 : TileTable::bytes_for(geometry, rows) + centering_bytes(geometry);
}

StoreView Store::view() const {
  poison_.check();
  return {table_.tiles(), static_cast<uint32_t>(rows_), geometry_, metric_, centering_in(centering_, geometry_)};
}

std::vector<std::span<std::byte>> Store::pieces() const {
  std::vector<std::span<std::byte>> all;
  if (view().rows == 0) return all;
  for (const DeviceMemory& extent : table_.extents()) all.emplace_back(extent.data(), extent.size());
  all.emplace_back(centering_.data(), centering_.size());
  return all;
}

void Store::adopt(std::vector<DeviceMemory> pieces, int64_t rows) {
  if (rows == 0) return;
  require(!pieces.empty() && pieces.back().size() == centering_bytes(geometry_),
          "the memory is not that of an index of ", geometry_.dim, " dimensions");
  centering_ = std::move(pieces.back());
  pieces.pop_back();
  table_.adopt(std::move(pieces), rows);
  rows_ = rows;
}

void Store::write(const Rows& rows, std::span<const int64_t> positions, const CallOptions& options) {
  if (rows.count == 0) return;
  const TraceRange range("nearside write");
  require(rows_ + rows.count < int64_t{kNoRow} - kTileRows, "n is ", rows.count, ", too many to replace at once");
  const Landing landing(rows_, rows.count, positions);
  const bool staged = !gpu_->holds(rows.data);
  Room room(*this, rows_ + rows.count, true);
  Lease lease = gpu_->lease(!staged, options);
  lease.await_detached();
  const ChunkScratch chunks(*gpu_, lease, sizeof(uint32_t) + landing.bytes(), staged ? 2 * rows.row_bytes() : 0,
                            rows.count);
  StoreView store = room.publish(lease);
  auto* first_bad = reinterpret_cast<uint32_t*>(chunks.fixed());
  uint32_t* next = first_bad + 1;
  const IndexList landings = upload_numbers(lease, next, landing.landings);
  const IndexList replaced = upload_numbers(lease, next, landing.replaced);
  const IndexList replaced_tiles = upload_numbers(lease, next, landing.replaced_tiles);
  const IndexList targets = landings.count > 0 ? landings : run_of(rows_, rows.count);
  ingest_rows(lease, chunks, staged, {store, rows, targets, 0, first_bad}, options);

  room.commit();
  const KernelQueue queue = queue_of(lease);
  store.rows += static_cast<uint32_t>(landing.appended);
  const bool refit = rows.count >= rows_until_refit_;
  if (replaced.count > 0) {
    poison_.retry_or_poison([&] { launch_copy_rows(queue, store, {run_of(store.rows, replaced.count)}, {replaced}); });
    if (!refit) poison_.retry_or_poison([&] { launch_encode_tiles(queue, store, replaced_tiles); });
  }
  if (refit) poison_.retry_or_poison([&] { launch_fit_centering(queue, store); });
  if (refit || landing.appended > 0) poison_.retry_or_poison([&] { encode_from(queue, store, refit ? 0 : rows_); });
  poison_.retry_or_poison([&] { lease.finish(); });
  rows_ = store.rows;
  rows_until_refit_ = refit ? rows_ : rows_until_refit_ - rows.count;
}

void Store::retain(std::span<const uint32_t> mask) {
  const TraceRange range("nearside retain");
  StoreView store = view();
  std::vector<RankedWord> words = rank_words(mask);
  const uint32_t kept = words.empty() ? 0 : words.back().rank + std::popcount(words.back().bits);
  words.push_back({0, kept});
  if (kept == rows_) return;
  const int64_t intact = std::ranges::find_if(mask, [](uint32_t bits) { return bits != ~0U; }) - mask.begin();
  const std::span<const RankedWord> moving = std::span(words).subspan(static_cast<size_t>(intact));

  Lease lease = gpu_->lease();
  lease.await_detached();
  const int64_t word_count = std::ssize(moving) - 1;
  const ChunkScratch chunks(*gpu_, lease, moving.size_bytes(), sizeof(float) * kGroupRows * geometry_.dim, word_count);
  auto* ranked = reinterpret_cast<RankedWord*>(chunks.fixed());
  auto* dense = reinterpret_cast<float*>(chunks.chunk());
  upload(lease, ranked, moving);
  lease.finish();

  const KernelQueue queue = queue_of(lease);
  chunks->for_each([&](int64_t first, int64_t count) {
    const uint32_t rank = moving[first].rank;
    const uint32_t packed = moving[first + count].rank - rank;
    if (packed == 0) return;
    const Pack pack{store, ranked + first, static_cast<uint32_t>(intact + first), static_cast<uint32_t>(count), dense};
    poison_.retry_or_poison([&] { launch_pack_rows(queue, pack); });
    poison_.retry_or_poison([&] {
      launch_copy_rows(queue, store, {run_of(0, packed), dense}, {run_of(rank, packed)});
    });
  });
  store.rows = kept;
  poison_.retry_or_poison([&] { encode_from(queue, store, intact * kGroupRows); });
  poison_.retry_or_poison([&] { lease.finish(); });
  rows_ = kept;
  rows_until_refit_ = std::min(rows_until_refit_, rows_);
}

/// The last tile keeps the codes of the dropped rows. Its bounds still hold, and no kernel returns a row past the end.
void Store::truncate(int64_t size) noexcept { rows_ = size; }

void Store::clear() {
  rows_ = rows_until_refit_ = 0;
  poison_.set(false);
  trim();
}

void Store::reserve(int64_t rows) {
  if (rows == 0) return;
  Room room(*this, rows, false);
  Lease lease = gpu_->lease();
  lease.await_detached();
  room.publish(lease);
  lease.finish();
  room.commit();
}

void Store::trim() {
  if (centering_.size() > 0) gpu_->await_detached();
  table_.shrink_to(rows_);
  if (rows_ == 0) centering_ = {};
}

void Store::read(int64_t first, int64_t count, float* out) const { copy_out(first, {}, count, out); }

void Store::gather(std::span<const int64_t> positions, float* out) const {
  copy_out(0, positions, std::ssize(positions), out);
}

void Store::copy_out(int64_t first_row, std::span<const int64_t> positions, int64_t total, float* out) const {
  if (total == 0) return;
  const StoreView store = view();
  const std::vector<uint32_t> listed(positions.begin(), positions.end());
  const bool staged = !gpu_->holds(out);
  const size_t row_bytes = sizeof(float) * geometry_.dim;
  Lease lease = gpu_->lease(!staged);
  const ChunkScratch chunks(*gpu_, lease, sizeof(uint32_t) * (listed.size() + 1), staged ? row_bytes : 0, total);
  auto* next = reinterpret_cast<uint32_t*>(chunks.fixed());
  const IndexList numbers = listed.empty() ? run_of(first_row, total) : upload_numbers(lease, next, listed);
  float* dense = staged ? reinterpret_cast<float*>(chunks.chunk()) : out;
  chunks->for_each([&](int64_t first, int64_t count) {
    if (first > 0) lease.await_copies();
    launch_copy_rows(queue_of(lease), store, {part_of(numbers, first, count)}, {run_of(0, count), dense});
    if (staged) lease.download(out + first * geometry_.dim, dense, count * row_bytes);
  });
  if (staged) {
    lease.finish();
  } else {
    lease.detach();
  }
}

void Store::search(const Search& search) const {
  if (search.distance != nullptr) return search_by_distance(*gpu_, view(), search);
  search_store(*gpu_, view(), search);
}

void Store::rerank(const Search& search, const int64_t* candidates, int64_t count) const {
  rerank_store(*gpu_, view(), search, candidates, count);
}

}  // namespace nearside::gpu
