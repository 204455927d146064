// The part of TileStore that finds cells and sorts rows into their bins, a bounded piece at a time.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/backend/host_charge.hpp"
#include "core/base/metrics.hpp"
#include "core/base/parallel.hpp"
#include "core/store/tile_store.hpp"

namespace nearside {
namespace {

/// A smaller store is searched quickly enough without a screen.
constexpr int64_t kMinSortedRows = 4096;
/// A survey follows each time that one row in this many is new.
constexpr int64_t kSurveyShare = 8;
/// After one that found nothing, a small store waits for half its rows, up to this many, since a survey would cost it
/// more than the adds.
constexpr int64_t kQuietRows = 65'536;
constexpr int64_t kRowsPerSampled = 8;
constexpr int64_t kMaxSampledRows = 8192;  // This finds a cluster of a thousandth of the rows.
constexpr int64_t kMaxSampledBytes = int64_t{32} << 20;

}  // namespace

/// The live rows of the tiles that a piece rewrites.
struct TileStore::SortedRows {
  std::vector<size_t> tiles;
  std::vector<const float*> addresses;
  std::vector<uint32_t> keys;
  std::vector<uint32_t> bins;
  std::vector<uint32_t> targets;  ///< Where each goes among the rows of the new tiles.

  explicit SortedRows(size_t most_tiles) {
    addresses.reserve(most_tiles * kTileRows);
    keys.reserve(most_tiles * kTileRows);
    bins.reserve(most_tiles * kTileRows);
  }
  void resize(size_t rows, uint32_t bin) {
    addresses.resize(rows);
    keys.resize(rows);
    bins.resize(rows, bin);
  }
  /// Moves `count` rows back to an earlier place.
  void shift(size_t from, size_t to, size_t count) {
    const auto move = [&](auto& all) { std::memmove(all.data() + to, all.data() + from, count * sizeof all[0]); };
    move(addresses);
    move(keys);
    move(bins);
  }
};

bool TileStore::may_sort() const {
  return !read_by_key_ && !keeps_order_ && is_screened(metric_) && size() >= kMinSortedRows;
}

void TileStore::survey() {
  rows_until_survey_ = std::max(size() / kSurveyShare, std::min(size() / 2, kQuietRows));
  const auto row_bytes = static_cast<int64_t>(geometry_.row_bytes());
  const int64_t count = std::min({size() / kRowsPerSampled, kMaxSampledRows, kMaxSampledBytes / row_bytes});
  const auto bytes = static_cast<size_t>(count * row_bytes);
  if (8 * bytes > std::min(backend_->room(), backend_->accounts().room(Pool::host))) return;
  const Charge charge = charge_host(backend_, Purpose::scratch, bytes);
  const std::vector<const float*> drawn = draw(count);
  if (drawn.size() <= CellLayout::kNeighbours) return;
  const auto first_rows = [&](size_t most) {
    return download_rows(std::span(drawn).first(std::min(most, drawn.size())));
  };

  // The sample is a store of its own, in one allocation.
  std::vector<Tile> table(ceil_div(drawn.size(), kTileRows));
  const size_t table_bytes = round_up(sizeof(Tile) * table.size(), 256);
  const size_t tile_bytes = row_pool_.block_bytes() + code_pool_.block_bytes();
  const std::unique_ptr<Buffer> memory =
      backend_->make_buffer(table_bytes + table.size() * tile_bytes, Purpose::scratch);
  for (size_t i = 0; i < table.size(); ++i) {
    int8_t* start = memory->as<int8_t>() + table_bytes + i * tile_bytes;
    table[i] = {start + row_pool_.block_bytes(), reinterpret_cast<float*>(start)};
  }
  memory->write(0, std::as_bytes(std::span(table)));
  const TileRun run{geometry_, Metric::l2, table, 0, static_cast<uint32_t>(drawn.size())};
  backend_->tiles().copy(drawn, run, nullptr);
  backend_->tiles().encode({run, centering()}, {});
  const auto neighbours = [&](size_t most) {
    constexpr int64_t kEach = CellLayout::kNeighbours + 1;
    CellLayout::Neighbourhoods found{first_rows(most), {}};
    found.distances.resize(found.rows.size() * kEach);
    std::vector<int64_t> labels(found.distances.size());
    Search nearest{Rows::dense(found.rows.values.data(), static_cast<int64_t>(found.rows.size()), geometry_.dim), kEach,
                   found.distances.data(), labels.data()};
    nearest.queries.stride = geometry_.row_bytes();
    nearest.note_host_arrays();
    nearest.unscreened = most == CellLayout::kProbes;
    backend_->tiles().search({memory->as<Tile>(), run.end, geometry_, Metric::l2, centering(), run.end}, nearest);
    return found;
  };
  std::vector<bool> occupied(kMaxCells);
  for (size_t tile = 0; tile < tiles_.size() && outside_root_ > 0; ++tile) occupied[tile_cells_[tile]] = true;
  std::optional<CellLayout> more = layout_->host.with_more_cells(neighbours, occupied);
  if (!more) return;
  rows_until_survey_ = size() / kSurveyShare;
  set_layout(std::move(*more));
  reserve_tables(slots_, keys_, /*ahead=*/false);
  for (size_t tile = 0; tile < tiles_.size(); ++tile) set_unsorted(tile, true);
}

/// The last tile is left to fill up first.
bool TileStore::wants_sorting() const {
  const bool filling = slots_ % kTileRows != 0 && blocks_[blocks_.size() - 1].unsorted;
  return unsorted_ > (filling ? 1 : 0) && may_sort();
}

void TileStore::collect_rows(size_t tile, SortedRows& rows) const {
  std::array<uint32_t, kTileRows> offsets{};
  key_offsets_.read(tile * kTileRows, std::span(offsets).first(written_rows(tile)));
  const auto live = live_words(tile);
  const float* first = tiles_[tile].rows;
  size_t count = rows.keys.size();
  rows.resize(count + kTileRows, blocks_[tile].bin);
  for (uint32_t row = 0; row < kTileRows; ++row) {
    rows.addresses[count] = first + size_t{row} * geometry_.pitch;
    rows.keys[count] = static_cast<uint32_t>(tile * kTileRows) + row + offsets[row];
    count += has_position(live.data(), row) ? 1 : 0;
  }
  rows.resize(count, 0);
  rows.tiles.push_back(tile);
}

bool TileStore::sort_rows() {
  const CellLayout& layout = layout_->host;
  const size_t affordable =
      std::min(row_pool_.capacity() - row_pool_.used(), code_pool_.capacity() - code_pool_.used()) +
      backend_->room() / 4 / (row_pool_.block_bytes() + code_pool_.block_bytes());
  // Each bin's padded tile is written again, which a piece should have enough other work to outweigh.
  const size_t wanted = std::max({kMergePieceBytes / row_pool_.block_bytes(),
                                  std::min<size_t>(size_t{2} * layout.cells(), tiles_.size() / 8), size_t{2}});
  const size_t piece = std::min(wanted, affordable / 4);
  if (piece < 2) return false;

  // New tiles are the last. One that is not full always takes part, so that all are full afterwards.
  const size_t full_tiles = slots_ / kTileRows;
  SortedRows rows(std::min<size_t>(piece, unsorted_) + layout.cells() + 8);
  std::vector<size_t> ends{0};
  const auto collect = [&](size_t tile) {
    collect_rows(tile, rows);
    ends.push_back(rows.keys.size());
  };
  if (full_tiles < tiles_.size()) collect(full_tiles);
  unsorted_end_ = std::min(unsorted_end_, tiles_.size());
  while (unsorted_end_ > 0 && !blocks_[unsorted_end_ - 1].unsorted) --unsorted_end_;
  int64_t left = unsorted_ - (unsorted_end_ > full_tiles ? 1 : 0);
  for (size_t tile = std::min(unsorted_end_, full_tiles); tile-- > 0 && left > 0 && rows.tiles.size() < piece;) {
    if (!blocks_[tile].unsorted) continue;
    collect(tile);
    --left;
  }
  std::vector<CellChoice> choices(rows.keys.size());
  if (!choices.empty())
    backend_->tiles().place(rows.addresses, {layout_->memory->as<float>(), layout.cells(), geometry_.pitch}, choices);
  layout.find_bins(choices, rows.bins);

  // A tile whose rows are all in their bin stays as it is.
  const std::vector<size_t> seen = std::exchange(rows.tiles, {});
  size_t moving = 0;
  for (size_t i = 0; i < seen.size(); ++i) {
    const auto bins = std::span(rows.bins).subspan(ends[i], ends[i + 1] - ends[i]);
    if (seen[i] < full_tiles && std::ranges::count(bins, blocks_[seen[i]].bin) == std::ssize(bins)) {
      set_unsorted(seen[i], false);
      continue;
    }
    rows.tiles.push_back(seen[i]);
    if (moving < ends[i]) rows.shift(ends[i], moving, bins.size());
    moving += bins.size();
  }
  rows.resize(moving, 0);
  if (rows.tiles.empty() || rows.tiles.back() == full_tiles) return true;
  std::array<bool, CellLayout::kBins> touched{};
  for (const uint32_t bin : rows.bins) touched[bin] = true;
  for (uint32_t bin = 0; bin < CellLayout::kBins; ++bin) {
    if (touched[bin] && padded_[bin] > 0 && std::ranges::count(rows.tiles, padded_[bin] - 1) == 0)
      collect_rows(padded_[bin] - 1, rows);
  }
  if (rows.tiles.size() + std::ranges::count(touched, true) > affordable) return false;
  replace_tiles(rows);
  if (!wants_sorting()) upload_keys();
  return true;
}

void TileStore::replace_tiles(SortedRows& rows) {
  std::vector<uint32_t> next(CellLayout::kBins);  // First each bin's rows, and then its next place in the new tiles.
  for (const uint32_t bin : rows.bins) ++next[bin];
  std::vector<Blocks> made;
  for (uint16_t bin = 0; bin < CellLayout::kBins; ++bin) {
    const auto first = static_cast<uint32_t>(made.size() * kTileRows);
    for (int64_t left = std::exchange(next[bin], first); left > 0; left -= kTileRows) {
      made.push_back({0, 0, bin, static_cast<uint8_t>(std::max<int64_t>(kTileRows - left, 0)), false});
    }
  }
  row_pool_.require_free(made.size(), /*keep_spare=*/true);
  code_pool_.require_free(made.size(), /*keep_spare=*/true);

  // The new tiles take the places of the old in the table, and then further ones.
  std::vector<size_t>& places = rows.tiles;
  std::ranges::sort(places);
  const size_t old_places = places.size();
  while (places.size() < made.size()) places.push_back(tiles_.size() + places.size() - old_places);
  const size_t tiles = tiles_.size() + places.size() - old_places;
  reserve_tables(tiles * kTileRows, keys_, /*ahead=*/true);
  resize_tiles(tiles);
  dead_ += static_cast<int64_t>(tiles * kTileRows) - slots_;
  slots_ = static_cast<uint32_t>(tiles * kTileRows);
  live_.resize(mask_words(slots_));
  key_offsets_.resize(slots_);

  rows.targets = std::move(rows.bins);
  for (uint32_t& bin : rows.targets) bin = next[bin]++;
  reordered_ = true;
  // The three edit different tables. The first calls the back end, so it stays on this thread.
  const auto both = [&](const std::function<void()>& own, const std::function<void()>& other) {
    constexpr size_t kMinThreadedTiles = 64;  // Fewer take less time than waking a thread.
    if (made.size() >= kMinThreadedTiles) return run_beside(own, other);
    own();
    other();
  };
  both([&] { write_tiles(rows, made, old_places); },
       [&] { both([&] { set_key_offsets(rows, made); }, [&] { set_slot_offsets(rows); }); });
  for (size_t i = places.size(); i-- > made.size();) drop_tile(places[i]);
  merged_ += std::ssize(rows.keys);
}

void TileStore::write_tiles(const SortedRows& rows, std::span<const Blocks> made, size_t old_places) {
  std::vector<const float*> sources(made.size() * kTileRows);
  for (size_t i = 0; i < rows.keys.size(); ++i) sources[rows.targets[i]] = rows.addresses[i];
  std::vector<Tile> run;
  std::vector<uint32_t> cells;
  for (size_t i = 0; i < rows.tiles.size(); ++i) {
    const size_t tile = rows.tiles[i];
    const int64_t live = i < made.size() ? kTileRows - made[i].padding : 0;
    live_.fill(tile * kTileRows / 32, kTileRows / 32, [&](size_t word) {
      return low_bits(std::clamp<int64_t>(live - static_cast<int64_t>(word * 32 - tile * kTileRows), 0, 32));
    });
    if (i >= made.size()) continue;
    if (i < old_places) {
      row_pool_.retire(blocks_[tile].rows);
      code_pool_.retire(blocks_[tile].codes);
    }
    Blocks blocks = made[i];
    blocks.rows = row_pool_.take();
    blocks.codes = code_pool_.take();
    set_blocks(tile, blocks);
    const std::span own = std::span(sources).subspan(i * kTileRows, kTileRows);
    std::ranges::fill(own.subspan(live), own[live - 1]);
    run.push_back(tiles_[tile]);
    cells.push_back(CellLayout::cell_of(blocks.bin));
  }
  if (run.empty()) return;
  const TileRun written{geometry_, metric_, run, 0, static_cast<uint32_t>(sources.size())};
  backend_->tiles().copy(sources, written, nullptr);
  backend_->tiles().encode({written, centering(), nullptr, cells}, {});
}

void TileStore::set_key_offsets(const SortedRows& rows, std::span<const Blocks> made) {
  std::vector<uint32_t> keys(made.size() * kTileRows);
  for (size_t i = 0; i < rows.keys.size(); ++i) keys[rows.targets[i]] = rows.keys[i];
  for (size_t i = 0; i < made.size(); ++i) {
    const size_t first = rows.tiles[i] * kTileRows;
    key_offsets_.fill(first, kTileRows - made[i].padding,
                      [&](size_t slot) { return static_cast<uint32_t>(keys[i * kTileRows + slot - first] - slot); });
  }
}

void TileStore::set_slot_offsets(const SortedRows& rows) {
  for (size_t first = 0, end = 0; first < rows.keys.size(); first = end) {
    for (end = first + 1; end < rows.keys.size() && rows.keys[end] == rows.keys[end - 1] + 1;) ++end;
    slot_offsets_.fill(rows.keys[first], end - first, [&](size_t key) {
      const uint32_t to = rows.targets[first + key - rows.keys[first]];
      return static_cast<uint32_t>(rows.tiles[to / kTileRows] * kTileRows + to % kTileRows - key);
    });
  }
}

}  // namespace nearside
