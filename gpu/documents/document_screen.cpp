#include "gpu/documents/document_screen.hpp"

#include <algorithm>
#include <cmath>

#include "gpu/device/ordered_call.hpp"
#include "gpu/store/encode.hpp"

namespace nearside::gpu {
namespace {

constexpr size_t kCentreRows = 255;

/// A centre and then a spread, as in a Centering. They are medians, so that a few far rows move neither.
std::vector<float> median_centering(std::span<const float> sample, int pitch) {
  std::vector<float> both(size_t{2} * pitch);
  std::vector<float> column(sample.size() / pitch);
  const auto median = [&] {
    std::ranges::nth_element(column, column.begin() + std::ssize(column) / 2);
    return column[column.size() / 2];
  };
  for (int i = 0; i < pitch; ++i) {
    for (size_t row = 0; row < column.size(); ++row) column[row] = sample[row * pitch + i];
    const float centre = both[i] = std::clamp(median(), -FLT_MAX, FLT_MAX);
    for (float& value : column) value = std::abs(value - centre);
    both[pitch + i] = std::min(1.5F * median(), FLT_MAX);  // About a standard deviation.
  }
  return both;
}

}  // namespace

std::vector<TileMarks> plan_bundles(std::span<const uint32_t> starts, std::vector<uint32_t>& documents) {
  const auto length_of = [&](uint32_t document) {
    return round_up(uint64_t{starts[document + 1] - starts[document]}, 2);
  };
  std::ranges::stable_sort(documents, std::greater(), length_of);
  std::vector<TileMarks> marks;
  uint64_t start = 0;
  for (size_t place = 0; place < documents.size(); place += kGroupsPerTile) {
    const uint64_t end = start + length_of(documents[place]);
    while (marks.size() * kGroupRows < end) {
      marks.push_back(
          {static_cast<uint32_t>(place / kGroupsPerTile), static_cast<uint32_t>(marks.size() * kGroupRows - start), 0});
    }
    marks.back().ends |= 1U << (end - 1) % kGroupRows / 2;
    start = end;
  }
  marks.emplace_back();
  return marks;
}

BundleScreen::BundleScreen(Gpu& gpu, const DocumentRows& rows, const DocumentTable& table,
                           std::span<const uint32_t> starts, std::vector<uint32_t> documents,
                           const CallOptions& options) {
  const std::vector<TileMarks> marks = plan_bundles(starts, documents);
  const Geometry& geometry = rows.geometry;
  std::vector<Tile> tiles(marks.size() - 1);
  const size_t slots = tiles.size() * kTileRows;
  if (slots > kMaxRows) fail(Status::out_of_memory, "the documents are too many for a screen");
  const size_t tile_bytes = tile_code_bytes(geometry) + kTrailerSpace;
  const auto lay_out = [&](BumpAllocator& arena) {
    return std::tuple{arena.take<int8_t>(tiles.size() * tile_bytes), arena.take<Tile>(tiles.size()),
                      arena.take<float>(size_t{2} * geometry.pitch), arena.take<TileMarks>(marks.size()),
                      arena.take<uint32_t>(documents.size())};
  };
  BumpAllocator measure(nullptr);
  lay_out(measure);
  BumpAllocator arena(memory_.emplace(gpu.resources, gpu.device, measure.used(), Purpose::rows).data());
  const auto [codes, tile_table, centering, resident_marks, order] = lay_out(arena);
  store_ = {tile_table, static_cast<uint32_t>(slots), geometry, rows.metric, {centering, centering + geometry.pitch}};
  bundles_ = {resident_marks, order, static_cast<uint32_t>(documents.size())};

  // The rows pass through scratch, a piece at a time.
  const size_t tile_floats = size_t{kTileRows} * geometry.pitch;
  Lease lease = gpu.lease(/*device_pointers=*/false, options);
  const size_t piece_bytes = sizeof(float) * tile_floats;
  const Scratch scratch(lease, 2 * piece_bytes,
                        std::clamp(tiles.size(), size_t{2}, size_t{8} * gpu.card.multiprocessors) * piece_bytes);
  const size_t piece = scratch.size() / piece_bytes;
  auto* values = reinterpret_cast<float*>(scratch.data());
  for (size_t i = 0; i < tiles.size(); ++i) tiles[i] = {codes + i * tile_bytes, values + i % piece * tile_floats};
  upload(lease, tile_table, tiles);
  upload(lease, resident_marks, marks);
  upload(lease, order, documents);

  static_assert(kCentreRows <= size_t{2} * kTileRows);
  const size_t sampled = std::min(kCentreRows, slots);
  std::vector<float> sample(sampled * geometry.pitch);
  launch_gather_bundles(queue_of(lease), {rows, table, bundles_, 0, slots / sampled, sampled, values});
  lease.download(sample.data(), values, sizeof(float) * sample.size());
  lease.finish();
  upload(lease, centering, median_centering(sample, geometry.pitch));

  for (size_t first = 0; first < tiles.size(); first += piece) {
    StoreView some = store_;
    some.tiles += first;
    some.rows = static_cast<uint32_t>(std::min(piece, tiles.size() - first) * kTileRows);
    launch_gather_bundles(queue_of(lease), {rows, table, bundles_, first * kTileRows, 1, some.rows, values});
    launch_encode_tiles(queue_of(lease), some);
  }
  lease.finish();
}

}  // namespace nearside::gpu
