#include "core/store/tile_store.hpp"

#include "core/base/metrics.hpp"

namespace nearside {

namespace {

size_t tiles_for(size_t slots) { return ceil_div(slots, kTileRows); }
size_t row_block_bytes(const Geometry& geometry) { return kTileRows * geometry.row_bytes(); }
size_t layout_bytes(const Geometry& geometry, uint32_t cells = 1) {
  return round_up(sizeof(float) * CellTable::size(cells, geometry.pitch), 256);
}

}  // namespace

TileStore::TileStore(std::shared_ptr<Backend> backend, int dim, Metric metric, bool read_by_key)
    : backend_(std::move(backend)),
      geometry_(Geometry::of(dim)),
      metric_(metric),
      read_by_key_(read_by_key),
      row_pool_(backend_, row_block_bytes(geometry_)),
      code_pool_(backend_, backend_->tiles().code_bytes(geometry_)) {
  if (backend_->device() != Backend::kCpu) require_screened(metric);
  padded_.resize(CellLayout::kBins);
}

TileStore::TileStore(std::shared_ptr<Backend> backend, int dim, Metric metric, const Image& image)
    : TileStore(std::move(backend), dim, metric) {
  const size_t tiles = tiles_for(image.slots);
  require(image.rows >= 0 && image.rows <= image.slots && image.slots <= RowKeys::kMaxKeys &&
              image.blocks.size() == 3 * tiles && image.layout.size() % CellTable::size(1, geometry_.pitch) == 0 &&
              image.layout.size() <= CellTable::size(kMaxCells, geometry_.pitch) &&
              (image.positions.empty() ? image.rows : std::ssize(image.positions)) == image.slots,
          "the description of ", image.rows, " vectors in ", image.slots, " slots is inconsistent");
  borrowed_ = true;
  if (tiles == 0) return;
  set_layout({image.layout, geometry_.pitch});
  row_pool_ = BlockPool(backend_, row_pool_.block_bytes(), image.extents[0]);
  code_pool_ = BlockPool(backend_, code_pool_.block_bytes(), image.extents[1]);
  tiles_.reserve(backend_, tiles, Purpose::rows, /*ahead=*/false);
  if (layout_->host.cells() > 1) tile_cells_.reserve(backend_, tiles, Purpose::rows, /*ahead=*/false);
  resize_tiles(tiles);
  for (size_t tile = 0; tile < tiles; ++tile) {
    const Blocks blocks{image.blocks[3 * tile], image.blocks[3 * tile + 1],
                        static_cast<uint16_t>(image.blocks[3 * tile + 2]), 0, false};
    require(blocks.rows < row_pool_.capacity() && blocks.codes < code_pool_.capacity() &&
                CellLayout::cell_of(blocks.bin) < std::max(layout_->host.cells(), 1U),
            "the memory does not hold ", image.rows, " vectors of ", dim, " dimensions");
    set_blocks(tile, blocks);
  }
  slots_ = static_cast<uint32_t>(image.slots);
  keys_ = static_cast<uint32_t>(image.rows);
  slot_offsets_.resize(keys_);

  if (image.positions.empty()) return;
  reserve_tables(slots_, keys_, /*ahead=*/false);
  live_.resize(mask_words(slots_));
  key_offsets_.resize(slots_);
  std::vector<bool> taken(keys_);
  for (uint32_t slot = 0; slot < slots_; ++slot) {
    const uint32_t position = image.positions[slot];
    dead_ += position == kDeadSlot ? 1 : 0;
    if (position == kDeadSlot) continue;
    require(position < keys_ && !taken[position], "slot ", slot, " has position ", position,
            ", which is out of range or repeated");
    taken[position] = true;
    live_.edit(slot / 32) |= 1U << slot % 32;
    set_key(slot, position);
  }
  require(size() == image.rows, "the slots hold ", size(), " vectors, not ", image.rows);
}

TileStore TileStore::of(std::shared_ptr<Backend> backend, const Rows& rows, Metric metric) {
  TileStore store(std::move(backend), rows.dim, metric);
  store.write(rows, {}, {});
  store.keeps_order_ = true;
  return store;
}

Footprint TileStore::footprint(Backend& backend, int dim, int64_t rows, bool read_by_key) {
  if (rows == 0) return {};
  const Geometry geometry = Geometry::of(dim);
  const size_t tiles = tiles_for(rows);
  const size_t slots = (tiles + 1) * kTileRows;
  const size_t tables = Mirrored<Tile>::bytes_for(tiles + 1) + Mirrored<uint32_t>::bytes_for(slots / 32) +
                        (read_by_key ? 2 : 1) * Mirrored<uint32_t>::bytes_for(slots);
  return BlockPool::footprint(row_block_bytes(geometry), tiles + (tiles > 1 ? 1 : 0)) +
         BlockPool::footprint(backend.tiles().code_bytes(geometry), tiles + 1 + (tiles > 1 ? 1 : 0)) +
         Footprint{tables + layout_bytes(geometry), 0};
}

TileStore::Image TileStore::image(const RowKeys& keys) const {
  Image image;
  image.extents[0].assign(row_pool_.extents().begin(), row_pool_.extents().end());
  image.extents[1].assign(code_pool_.extents().begin(), code_pool_.extents().end());
  for (size_t tile = 0; tile < blocks_.size(); ++tile)
    image.blocks.insert(image.blocks.end(), {blocks_[tile].rows, blocks_[tile].codes, blocks_[tile].bin});
  if (layout_) image.layout = layout_->host.values();
  image.rows = size();
  image.slots = slots_;
  if (is_plain()) return image;
  const std::vector<RankedWord> ranks = rank_words(keys.live_mask());
  image.positions.resize(slots_, kDeadSlot);
  for (uint32_t slot = 0; slot < slots_; ++slot) {
    if ((live_[slot / 32] >> slot % 32 & 1) != 0) image.positions[slot] = rank_in(ranks.data(), key_of(slot));
  }
  return image;
}

std::vector<float> TileStore::values() const {
  std::vector<float> values(size() * geometry_.dim);
  read(run_of(0, size()), values.data());
  return values;
}

TileStore TileStore::on(const std::shared_ptr<Backend>& backend, Metric metric) const {
  if (backend == backend_ && metric == metric_) return *this;
  return of(backend, Rows::dense(values().data(), size(), geometry_.dim), metric);
}

TileStore::Pinned TileStore::pin(bool outlives_call, bool by_key) const {
  Pinned pinned{{nullptr, slots_, geometry_, metric_}, {}};
  StoreView& view = pinned.view;
  view.keys = keys_;
  view.centering = centering();
  view.sorted = outside_bin_0_ > 0;
  const auto keep = [&](size_t place, const auto& table) {
    const auto resident = table.resident(outlives_call);
    pinned.tables[place] = resident;
    return resident.get();
  };
  view.tiles = keep(0, tiles_);
  if (dead_ > 0 && !by_key) view.live = keep(1, live_);
  if (reordered_) view.key_offsets = keep(2, key_offsets_);
  if (reordered_ && by_key) view.slot_offsets = keep(3, slot_offsets_);
  if (outside_root_ > 0 && !by_key) {
    view.cells = layout_->host.cells();
    view.tile_cells = keep(4, tile_cells_);
  }
  return pinned;
}

void TileStore::upload_keys() const {
  key_offsets_.resident(/*outlives_call=*/false);
  if (read_by_key_) slot_offsets_.resident(/*outlives_call=*/false);
}

std::array<uint32_t, kTileRows / 32> TileStore::live_words(size_t tile) const {
  std::array<uint32_t, kTileRows / 32> words{};
  live_.read(tile * words.size(), words);
  return words;
}

int TileStore::live_rows(size_t tile) const {
  int count = 0;
  for (const uint32_t word : live_words(tile)) count += std::popcount(word);
  return count;
}

/// The tables have room for a tile more, which a merge fills before it drops one.
void TileStore::reserve_tables(size_t slots, size_t keys, bool ahead) {
  const size_t tiles = tiles_for(slots) + 1;
  tiles_.reserve(backend_, tiles, Purpose::rows, ahead);
  if (layout_ && layout_->host.cells() > 1) tile_cells_.reserve(backend_, tiles, Purpose::rows, ahead);
  live_.reserve(backend_, tiles * kTileRows / 32, Purpose::rows, ahead);
  const size_t capacities = key_offsets_.capacity() + slot_offsets_.capacity();
  key_offsets_.reserve(backend_, tiles * kTileRows, Purpose::rows, ahead);
  if (read_by_key_) slot_offsets_.reserve(backend_, (tiles_for(keys) + 1) * kTileRows, Purpose::rows, ahead);
  if (reordered_ && capacities != key_offsets_.capacity() + slot_offsets_.capacity()) upload_keys();
}

void TileStore::reserve(int64_t rows) {
  if (rows == 0) return;
  const size_t tiles = tiles_for(rows);
  const size_t spare = tiles > 1 ? 1 : 0;
  row_pool_.reserve(tiles + spare);
  code_pool_.reserve(tiles + spare + 1);  // The last tile's new codes are written beside its old ones.
  reserve_tables(rows, rows + keys_ - size(), /*ahead=*/false);
  if (!layout_) set_layout({});
}

void TileStore::tally(size_t tile, int sign) {
  const Blocks blocks = blocks_[tile];
  padding_ += int64_t{sign} * blocks.padding;
  unsorted_ += blocks.unsorted ? sign : 0;
  if (blocks.unsorted) unsorted_end_ = std::max(unsorted_end_, tile + 1);
  outside_bin_0_ += blocks.bin > 0 ? sign : 0;
  outside_root_ += CellLayout::cell_of(blocks.bin) > 0 ? sign : 0;
  if (blocks.padding > 0 && (sign > 0 || padded_[blocks.bin] == tile + 1))
    padded_.edit(blocks.bin) = sign > 0 ? static_cast<uint32_t>(tile + 1) : 0;
}

void TileStore::resize_tiles(size_t tiles) {
  for (size_t tile = tiles; tile < blocks_.size(); ++tile) tally(tile, -1);
  blocks_.resize(tiles);
  tiles_.resize(tiles);
  tile_cells_.resize(tiles);
}

void TileStore::set_unsorted(size_t tile, bool unsorted) {
  if (blocks_[tile].unsorted == unsorted) return;
  blocks_.edit(tile).unsorted = unsorted;
  unsorted_ += unsorted ? 1 : -1;
  if (unsorted) unsorted_end_ = std::max(unsorted_end_, tile + 1);
}

void TileStore::set_blocks(size_t tile, const Blocks& blocks) {
  tally(tile, -1);
  blocks_.edit(tile) = blocks;
  tally(tile, 1);
  if (const uint32_t cell = CellLayout::cell_of(blocks.bin); tile_cells_[tile] != cell) tile_cells_.edit(tile) = cell;
  tiles_.edit(tile) = {reinterpret_cast<int8_t*>(code_pool_.address(blocks.codes)),
                       reinterpret_cast<float*>(row_pool_.address(blocks.rows))};
}

void TileStore::set_key(uint32_t slot, uint32_t key) {
  reordered_ |= slot != key;
  if (!reordered_) return;
  key_offsets_.edit(slot) = key - slot;
  slot_offsets_.edit(key) = slot - key;
}

void TileStore::kill(uint32_t slot) {
  live_.edit(slot / 32) &= ~(1U << slot % 32);
  ++dead_;
}

void TileStore::set_layout(CellLayout layout) {
  // Room that was reserved holds no layout yet, so no search reads it.
  std::shared_ptr<Buffer> memory = layout_ && layout_->host.empty() && layout.cells() <= 1 ? layout_->memory : nullptr;
  if (!memory) memory = backend_->make_buffer(layout_bytes(geometry_, std::max(layout.cells(), 1U)), Purpose::rows);
  memory->write(0, std::as_bytes(std::span(layout.values())));
  layout_ = std::make_shared<ResidentLayout>(ResidentLayout{std::move(layout), std::move(memory)});
}

Centering TileStore::centering() const {
  return layout_ ? Centering{layout_->memory->as<float>(), layout_->memory->as<float>() + geometry_.pitch}
                 : Centering();
}

std::vector<const float*> TileStore::draw(int64_t count) const {
  std::vector<const float*> rows;
  for (uint32_t i = 0; i < std::min<int64_t>(count, slots_); ++i) {
    // Multiples of the golden ratio are spread evenly, however many are taken.
    const uint32_t fraction = i * 0x9E3779B9U;
    const uint32_t slot = count >= slots_ ? i : static_cast<uint32_t>(uint64_t{fraction} * slots_ >> 32);
    if ((live_[slot / 32] >> slot % 32 & 1) != 0) rows.push_back(address_of(slot));
  }
  if (rows.empty()) rows.push_back(address_of(slots_ - 1));
  return rows;
}

RowSample TileStore::download_rows(std::span<const float* const> rows) const {
  RowSample drawn{std::vector<float>(rows.size() * geometry_.pitch), geometry_, size()};
  backend_->tiles().copy(rows, {Geometry::of(geometry_.pitch), metric_, {}}, drawn.values.data());
  return drawn;
}

bool TileStore::refit(size_t old_tiles) {
  rows_until_refit_ = size();
  const bool first = !layout_ || layout_->host.empty();
  std::optional<CellLayout> fitted =
      (first ? CellLayout() : layout_->host).with_better_root(download_rows(draw(CellLayout::kRootSampleRows)));
  if (!fitted) return false;
  if (first) {
    set_layout(std::move(*fitted));
    return true;
  }
  // Snapshots keep the old codes, so all the new ones need room beside them. Without it the old root stays.
  const size_t bytes = old_tiles * code_pool_.block_bytes() + layout_bytes(geometry_, fitted->cells());
  return 2 * bytes <= backend_->room() && if_memory_allows([&] {
           code_pool_.require_free(tiles_.size(), /*keep_spare=*/false);
           set_layout(std::move(*fitted));
         });
}

void TileStore::encode_from(size_t first, uint32_t old_slots, const int8_t* previous, const CallOptions& options) {
  std::vector<Tile> tiles;
  std::vector<uint32_t> cells;
  for (size_t tile = first; tile < tiles_.size(); ++tile) {
    Blocks blocks = blocks_[tile];
    const uint32_t old = std::exchange(blocks.codes, code_pool_.take());
    set_blocks(tile, blocks);
    if (tile < tiles_for(old_slots)) code_pool_.retire(old);
    tiles.push_back(tiles_[tile]);
    cells.push_back(CellLayout::cell_of(blocks.bin));
  }
  const auto base = static_cast<uint32_t>(first * kTileRows);
  std::vector<float> norms(tiles.size());
  backend_->tiles().encode(
      {{geometry_, metric_, tiles, old_slots - base, slots_ - base}, centering(), previous, cells, norms}, options);
  for (size_t i = 0; i < tiles.size() && layout_; ++i) set_unsorted(first + i, layout_->host.needs_sorting(norms[i]));
}

void TileStore::append(int64_t count, std::span<const int64_t> keys, const Fill& fill, const CallOptions& options) {
  const uint32_t before = slots_;
  const size_t old_tiles = tiles_.size();
  const size_t first = before / kTileRows;
  const int8_t* previous = old_tiles > 0 ? tiles_[old_tiles - 1].codes : nullptr;
  slots_ += static_cast<uint32_t>(count);
  resize_tiles(tiles_for(slots_));
  std::vector<Tile> tiles;
  for (size_t tile = first; tile < tiles_.size(); ++tile) {
    if (tile >= old_tiles) set_blocks(tile, {row_pool_.take(), 0, 0, 0, false});
    tiles.push_back(tiles_[tile]);
  }
  fill({geometry_, metric_, tiles, before % kTileRows, static_cast<uint32_t>(before % kTileRows + count)});

  live_.resize(mask_words(slots_));
  for (uint32_t slot = before; slot < slots_; slot = (slot | 31) + 1) {
    live_.edit(slot / 32) |= low_bits(std::min(slots_ - slot / 32 * 32, 32U)) & ~low_bits(slot % 32);
  }
  const uint32_t old_keys = keys_;
  keys_ = static_cast<uint32_t>(keys.empty() ? keys_ + count : std::max<int64_t>(keys_, std::ranges::max(keys) + 1));
  key_offsets_.resize(slots_);
  slot_offsets_.resize(keys_);
  const bool was_reordered = reordered_;
  for (uint32_t i = 0; i < count && (!keys.empty() || reordered_ || old_keys != before); ++i) {
    const uint32_t key = keys.empty() ? old_keys + i : static_cast<uint32_t>(keys[i]);
    set_key(before + i, key);
  }
  if (reordered_ && !was_reordered) upload_keys();

  const bool refitted = rows_until_refit_ <= 0 && refit(old_tiles);
  encode_from(refitted ? 0 : first, before, refitted ? nullptr : previous, options);
}

void TileStore::write_from(Backend& reader, const RowSource& rows, std::span<const int64_t> keys,
                           const CallOptions& options) {
  if (rows.count() == 0) return;
  if (rows.count() > RowKeys::kMaxKeys - slots_)
    fail(Status::out_of_memory, "n is ", rows.count(), ", too many to replace at once");
  const size_t tiles = tiles_for(slots_ + rows.count());
  row_pool_.require_free(tiles - tiles_.size(), /*keep_spare=*/tiles > 1);
  code_pool_.require_free(tiles - slots_ / kTileRows, /*keep_spare=*/slots_ % kTileRows == 0 || tiles > 1);
  const auto is_new = [&](int64_t key) { return key >= keys_; };
  reserve_tables(slots_ + rows.count(), keys_ + (keys.empty() ? rows.count() : std::ranges::count_if(keys, is_new)),
                 /*ahead=*/true);
  rows_until_refit_ -= rows.count();
  rows_until_survey_ -= rows.count();
  keeps_order_ = false;
  for (const int64_t key : keys) {
    if (!is_new(key)) kill(slot_of(key));
  }

  const bool same = reader.device() == backend_->device();
  const auto ingest = [&](const Rows& some, int64_t first, TileRun run) {
    const size_t start = run.first + first;
    run.first = start % kTileRows;
    run.end = static_cast<uint32_t>(run.first + some.count);
    run.tiles = run.tiles.subspan(start / kTileRows, tiles_for(run.end));
    const std::optional<int64_t> bad = backend_->tiles().ingest(some, run, options);
    require(!bad, "row ", first + bad.value_or(0), " of x holds NaN or infinity; nothing was added");
  };
  const auto fill = [&](const TileRun& run) {
    if (const Rows* given = rows.direct(); given != nullptr && (same || !reader.on_device(given->data)))
      return ingest(*given, 0, run);
    rows.for_each(reader, 0, RowSource::NotFinite::refuse, options, [&](int64_t first, const Dense& chunk) {
      if (same) return ingest(chunk.rows(), first, run);
      ingest(Rows::dense(download(reader, chunk.data, chunk.values(), options).data(), chunk.count, chunk.dim), first,
             run);
    });
  };
  append(rows.count(), keys, fill, options);
}

void TileStore::erase(std::span<const int64_t> keys) {
  for (const int64_t key : keys) kill(slot_of(key));
}

void TileStore::rewind() {
  for (size_t tile = 0; tile < blocks_.size(); ++tile) {
    row_pool_.retire(blocks_[tile].rows);
    code_pool_.retire(blocks_[tile].codes);
  }
  resize_tiles(0);
  for (CowArray<uint32_t>* table : std::array<CowArray<uint32_t>*, 3>{&live_, &key_offsets_, &slot_offsets_})
    *table = CowArray<uint32_t>();
  slots_ = keys_ = 0;
  dead_ = 0;
  reordered_ = false;
  cursor_ = 0;
  backend_->settle(/*wait=*/true);  // So that the next write reuses the blocks.
}

void TileStore::compact_keys(const RowKeys& keys) {
  const std::vector<RankedWord> ranks = rank_words(keys.live_mask());
  std::vector<uint32_t> key_offsets(slots_);
  key_offsets_.read(0, key_offsets);
  std::vector<uint32_t> live(live_.size());
  live_.read(0, live);
  std::vector<uint32_t> slot_offsets(keys.size());
  reordered_ = slots_ != keys.size();
  for (uint32_t slot = 0; slot < slots_; ++slot) {
    const bool is_live = has_position(live.data(), slot);
    const uint32_t key = is_live ? rank_in(ranks.data(), slot + key_offsets[slot]) : slot;
    key_offsets[slot] = key - slot;
    if (is_live) slot_offsets[key] = slot - key;
    reordered_ |= key != slot;
  }
  keys_ = static_cast<uint32_t>(keys.size());
  const auto replace = [&](CowArray<uint32_t>& table, const std::vector<uint32_t>& values) {
    table = CowArray<uint32_t>();
    table.resize(values.size());
    if (reordered_) table.fill(0, values.size(), [&](size_t i) { return values[i]; });
  };
  replace(key_offsets_, key_offsets);
  replace(slot_offsets_, slot_offsets);
  if (!reordered_) return;
  // New replicas, if the budget has room for them, so that searches go on with the old ones meanwhile.
  if (8 * sizeof(uint32_t) * (key_offsets_.capacity() + slot_offsets_.capacity()) > backend_->room()) return;
  key_offsets_.allocate(backend_, key_offsets_.capacity(), Purpose::rows);
  slot_offsets_.allocate(backend_, slot_offsets_.capacity(), Purpose::rows);
  upload_keys();
}

void TileStore::read(std::span<const int64_t> keys, float* out) const {
  for_each_chunk(std::ssize(keys), geometry_.row_bytes() + sizeof(void*), [&](int64_t first, int64_t count) {
    std::vector<const float*> rows(count);
    for (int64_t i = 0; i < count; ++i) rows[i] = address_of(slot_of(keys[first + i]));
    backend_->tiles().copy(rows, {geometry_, metric_, {}}, out + first * geometry_.dim);
  });
}

void TileStore::search(const Search& search) const {
  backend_->tiles().search(pin(search.may_outlive_call()).view, search);
}

void TileStore::rerank(const Search& search, const int64_t* candidates, int64_t count) const {
  backend_->tiles().rerank(pin(search.may_outlive_call(), /*by_key=*/true).view, search, candidates, count);
}

}  // namespace nearside
