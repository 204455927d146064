// The part of TileStore that drops dead rows and gives memory back, a bounded piece at a time.
#include "core/store/tile_store.hpp"

namespace nearside {
namespace {

constexpr size_t kWordsPerTile = kTileRows / 32;

}  // namespace

bool TileStore::wants_merge(MergeGoal goal) const {
  if (borrowed_) return false;
  if (goal != MergeGoal::reclaim && (wants_survey() || wants_sorting())) return true;
  return has_dead_rows_to_merge(goal) || goal == MergeGoal::trim;
}

bool TileStore::has_dead_rows_to_merge(MergeGoal goal) const {
  const int64_t dead = removable(goal);
  return goal == MergeGoal::routine ? dead >= kTileRows && dead * kMaxDeadShare > slots_ - padding_ : dead > 0;
}

bool TileStore::merge(MergeGoal goal) {
  if (!wants_merge(goal)) return false;
  if (goal != MergeGoal::reclaim && wants_survey()) {
    survey();
    return true;
  }
  if (goal != MergeGoal::reclaim && wants_sorting() && sort_rows()) return true;
  if (has_dead_rows_to_merge(goal) && merge_dead_rows(goal)) return true;
  return goal == MergeGoal::trim && give_back_memory();
}

void TileStore::move_tile(size_t from, size_t to) {
  set_blocks(to, blocks_[from]);
  const auto words = live_words(from);
  for (size_t i = 0; i < kWordsPerTile; ++i) live_.edit(to * kWordsPerTile + i) = words[i];
  for (uint32_t row = 0; row < kTileRows; ++row) {
    const auto slot = static_cast<uint32_t>(to * kTileRows + row);
    if (has_position(words.data(), row)) set_key(slot, key_of(static_cast<uint32_t>(from * kTileRows + row)));
  }
}

/// The last full tile takes its place in the table, so that only the last tile is ever partly written.
void TileStore::drop_tile(size_t tile) {
  row_pool_.retire(blocks_[tile].rows);
  code_pool_.retire(blocks_[tile].codes);
  const int rows = written_rows(tile);
  const size_t last = tiles_.size() - 1;
  if (const bool partial = written_rows(last) < kTileRows; partial && tile + 1 < last) {
    move_tile(last - 1, tile);
    move_tile(last, last - 1);
  } else if (tile < last) {
    move_tile(last, tile);
  }
  slots_ -= rows;
  dead_ -= rows;
  resize_tiles(last);
  live_.resize(last * kWordsPerTile);
  key_offsets_.resize(slots_);
}

bool TileStore::merge_dead_rows(MergeGoal goal) {
  const bool routine = goal == MergeGoal::routine;
  const size_t piece = std::clamp<size_t>(kMergePieceBytes / row_pool_.block_bytes(), 1, 1 + tiles_.size() / 64);
  const bool open = slots_ % kTileRows != 0;
  // Rows first go to the free slots of the last tile, whose codes then need a block too.
  const size_t code_blocks = code_pool_.offer(piece + 1, /*patient=*/!routine);
  const size_t new_tiles =
      std::min(row_pool_.offer(piece, /*patient=*/!routine), code_blocks - std::min<size_t>(code_blocks, open ? 1 : 0));
  const size_t room = code_blocks == 0 ? 0 : new_tiles * kTileRows + (open ? kTileRows - slots_ % kTileRows : 0);

  // Tiles are visited in a circle. By the time that the circle comes round, a tile has about twice the mean share dead.
  const int min_dead = routine ? kTileRows / kMaxDeadShare : 1;
  std::vector<size_t> emptied;
  std::vector<int64_t> keys;
  std::vector<const float*> rows;
  for (size_t seen = 0; seen < tiles_.size() && emptied.size() < 4 * piece + 64; ++seen, ++cursor_) {
    const size_t tile = cursor_ %= tiles_.size();
    const int live = live_rows(tile);
    if (written_rows(tile) - live - (goal == MergeGoal::reclaim ? 0 : blocks_[tile].padding) < min_dead) continue;
    // The last tile takes the new rows, so it is merged only by itself, once no other is left to do.
    if (open && tile + 1 == tiles_.size() && (routine || removable(goal) > written_rows(tile) - live)) continue;
    const auto words = live_words(tile);
    for (const int64_t row : members_of(words)) {
      if (keys.size() == room) break;
      const auto slot = static_cast<uint32_t>(tile * kTileRows + row);
      keys.push_back(key_of(slot));
      rows.push_back(address_of(slot));
    }
    if (live > 0 && room == 0) continue;
    emptied.push_back(tile);
    if (live > 0 && keys.size() == room) break;
  }
  if (emptied.empty()) return false;

  const bool was_reordered = reordered_;
  if (open && emptied.back() + 1 == tiles_.size()) {
    // Its old rows stay where they are for snapshots, so the live ones go to a new tile in its place.
    if (keys.size() < static_cast<size_t>(live_rows(emptied.back())) || (!keys.empty() && new_tiles == 0)) return false;
    erase(keys);
    drop_tile(emptied.back());
    emptied.clear();
  } else {
    erase(keys);
  }
  if (!keys.empty()) {
    reserve_tables(slots_ + keys.size() - std::min<size_t>(keys.size(), kTileRows), keys_, /*ahead=*/true);
    append(std::ssize(keys), keys, [&](const TileRun& run) { backend_->tiles().copy(rows, run, nullptr); }, {});
    merged_ += std::ssize(keys);
  }
  std::ranges::sort(emptied, std::greater());
  for (const size_t tile : emptied) {
    if (live_rows(tile) == 0) drop_tile(tile);
  }
  if (reordered_ && !was_reordered) upload_keys();
  return true;
}

bool TileStore::relocate(BlockPool TileStore::*member, BlockPool& to, uint32_t end) {
  BlockPool& from = this->*member;
  const bool same = &from == &to;
  size_t copied = 0;
  for (size_t tile = 0; tile < tiles_.size(); ++tile) {
    Blocks blocks = blocks_[tile];
    uint32_t& block = member == &TileStore::row_pool_ ? blocks.rows : blocks.codes;
    if (block < end) continue;
    if (same && (copied >= 4 * kMergePieceBytes || !to.can_take_below(end))) return copied > 0;
    const uint32_t old = std::exchange(block, to.take());
    backend_->copy(to.address(block), from.address(old), from.block_bytes(), {});
    if (same) from.retire(old);
    blocks_.edit(tile) = blocks;
    copied += from.block_bytes();
    if (same) set_blocks(tile, blocks);
  }
  if (same) {
    from.shrink_to(end);
  } else {
    from = to;
    for (size_t tile = 0; tile < tiles_.size(); ++tile) set_blocks(tile, blocks_[tile]);
  }
  return true;
}

bool TileStore::give_back_memory() {
  if (slots_ == 0 && keys_ == 0) {
    const bool held = tiles_.capacity() > 0;
    clear();
    return held;
  }
  for (BlockPool TileStore::*member : {&TileStore::row_pool_, &TileStore::code_pool_}) {
    BlockPool& pool = this->*member;
    if (pool.is_worth_rebuilding() && pool.used() > 0) {
      BlockPool tight(backend_, pool.block_bytes());
      tight.reserve(pool.used() + 1);
      return relocate(member, tight, 0);
    }
    if (pool.trimmed_capacity() < pool.capacity() && relocate(member, pool, pool.trimmed_capacity())) return true;
  }
  const size_t slots = (tiles_.size() + 1) * kTileRows;
  if (key_offsets_.capacity() <= slots || 16 * (slots + keys_) > backend_->room()) return false;
  for (Mirrored<uint32_t>* table : {&tile_cells_, &live_, &key_offsets_, &slot_offsets_})
    table->allocate(backend_, 0, Purpose::rows);
  tiles_.allocate(backend_, 0, Purpose::rows);
  reserve_tables(slots_, keys_, /*ahead=*/false);
  return true;
}

}  // namespace nearside
