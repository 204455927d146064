#include "gpu/store/tiles.hpp"

#include "core/base/chunks.hpp"
#include "gpu/device/ordered_call.hpp"
#include "gpu/device/waiting_call.hpp"
#include "gpu/flat/distance_search.hpp"
#include "gpu/flat/nearest_search.hpp"
#include "gpu/flat/store_search.hpp"
#include "gpu/runtime/trace.hpp"
#include "gpu/store/encode.hpp"
#include "gpu/store/gather.hpp"
#include "gpu/store/move_rows.hpp"

namespace nearside::gpu {
namespace {

constexpr uint32_t kNoRow = ~0U;

/// The tiles of a run as a store of their own.
StoreView send_run(WaitingCall& call, const TileRun& run) {
  return {call.send(run.tiles), run.end, run.geometry, run.metric};
}

/// Host rows go up through the two halves of a block of scratch, so that a copy overlaps with the kernel before it.
void ingest_in_chunks(Lease& lease, const Chunks& chunks, const Ingest& whole, const CallOptions& options) {
  const size_t half = chunks.size() * whole.rows.row_bytes();
  const Scratch halves(lease, 2 * half);
  chunks.for_each([&](int64_t first, int64_t count) {
    options.check_deadline();
    Ingest part = whole;
    part.rows = upload(lease, halves.data() + first / chunks.size() % 2 * half, whole.rows.slice(first, count));
    part.first_number = static_cast<uint32_t>(first);
    if (first > 0) lease.fence_copies();  // The next upload overwrites what the launch before this one reads.
    launch_ingest(queue_of(lease), part);
  });
}

class DeviceTiles final : public TileOperations {
 public:
  explicit DeviceTiles(Gpu& gpu) : gpu_(gpu) {}

  size_t code_bytes(const Geometry& geometry) const override { return tile_code_bytes(geometry) + kTrailerSpace; }

  std::optional<int64_t> ingest(const Rows& rows, const TileRun& run, const CallOptions& options) override {
    const TraceRange range("nearside write");
    const bool staged = !gpu_.holds(rows.data);
    const Chunks chunks(rows.count, 2 * rows.row_bytes(), std::min(gpu_.modest_scratch(), kChunkBytes));
    const bool at_once = staged && std::cmp_greater_equal(chunks.size(), rows.count);
    WaitingCall call(gpu_, !staged, options,
                     {run.tiles.size_bytes(), sizeof kNoRow, at_once ? rows.count * rows.row_bytes() : 0});
    Ingest ingest{send_run(call, run), rows, run.first, 0, call.send(std::span(&kNoRow, 1))};
    if (at_once) ingest.rows = call.send(rows);
    at_once || !staged ? launch_ingest(call.queue(), ingest) : ingest_in_chunks(call.lease(), chunks, ingest, options);
    uint32_t first_bad = kNoRow;
    call.receive(&first_bad, ingest.first_bad, 1);
    call.finish();
    return first_bad != kNoRow ? std::optional<int64_t>(first_bad) : std::nullopt;
  }

  void copy(std::span<const float* const> rows, const TileRun& run, float* out) override {
    if (gpu_.holds(out)) {
      OrderedCall call(gpu_, {}, {rows.size_bytes()});
      launch_copy_rows(call.queue(), {call.send(rows), rows.size(), {.geometry = run.geometry}, 0, out});
      return call->detach();
    }
    const size_t width = out != nullptr ? run.geometry.dim : 0;
    const Chunks chunks(std::ssize(rows), sizeof(float) * width + sizeof(void*), gpu_.modest_scratch());
    chunks.for_each([&](int64_t first, int64_t count) {
      const auto some = rows.subspan(first, count);
      WaitingCall call(gpu_, /*ordered=*/false, {},
                       {some.size_bytes(), run.tiles.size_bytes(), sizeof(float) * width * count});
      const CopyRows job{call.send(some), some.size(), send_run(call, run), static_cast<uint32_t>(run.first + first),
                         call.take<float>(width * count)};
      launch_copy_rows(call.queue(), job);
      call.receive(out + first * width, job.dense, width * count);
      call.finish();
    });
  }

  void encode(const TileEncoding& encoding, const CallOptions& options) override {
    const size_t room = spread_encoding_bytes(encoding.run.geometry, encoding.run.tiles.size());
    WaitingCall call(gpu_, /*ordered=*/false, options,
                     {encoding.run.tiles.size_bytes(), encoding.cells.size_bytes(), encoding.norms.size_bytes(), room});
    StoreView store = send_run(call, encoding.run);
    store.centering = encoding.centering;
    store.tile_cells = call.send(encoding.cells);
    auto* norms = call.take<float>(encoding.norms.size());
    room > 0 ? launch_encode_spread(call.queue(), store, norms, call.take<std::byte>(room))
             : launch_encode_tiles(call.queue(), store, norms);
    call.receive(encoding.norms.data(), norms, encoding.norms.size());
    call.finish();
  }

  void place(std::span<const float* const> rows, const CellTable& table, std::span<CellChoice> choices) override {
    WaitingCall call(gpu_, /*ordered=*/false, {}, {rows.size_bytes(), choices.size_bytes()});
    const PlaceRows job{call.send(rows), rows.size(), table, call.take<CellChoice>(rows.size())};
    launch_place_in_cells(call.queue(), job);
    call.receive(choices.data(), job.choices, choices.size());
    call.finish();
  }

  void search(const StoreView& store, const Search& search) override {
    if (search.distance != nullptr) return search_by_distance(gpu_, store, search);
    if (is_assignment(gpu_, store, search)) return search_nearest(gpu_, store, search);
    is_worth_gathering(store, search) ? search_gathered(gpu_, store, search) : search_store(gpu_, store, search);
  }

  void rerank(const StoreView& store, const Search& search, const int64_t* candidates, int64_t count) override {
    rerank_store(gpu_, store, search, candidates, count);
  }

 private:
  Gpu& gpu_;
};

}  // namespace

std::unique_ptr<TileOperations> make_tile_operations(Gpu& gpu) { return std::make_unique<DeviceTiles>(gpu); }

}  // namespace nearside::gpu
