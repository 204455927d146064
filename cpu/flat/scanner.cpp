#include "cpu/flat/scanner.hpp"

#include <array>
#include <bit>
#include <memory>
#include <utility>

#include "core/ids/masks.hpp"
#include "cpu/base/convert.hpp"

namespace nearside::cpu {
namespace {

/// Fewer rows are quicker to score than to prepare a query for.
constexpr uint32_t kMinScreenedRows = 64;
/// Narrow tiles are too short for the hardware's prefetcher to reach full speed, which one query on 400,000 x 128
/// showed as 4.5 ms against 2.9 ms. Codes that fit the second-level cache need no help.
constexpr int kMaxPrefetchedDim = 256;
constexpr int64_t kCachedCodes = 1 << 20;
constexpr uint32_t kStripsAhead = 2;
/// Screening is not worth it for a mask that keeps less than one row in this many.
constexpr int kSparsestMask = 8;
/// Nor is it where more than one row in this many survives, since scattered rows are slower to score than all.
constexpr int kDensestSurvivors = 4;
/// The most windows for which a query leaves a failing screen alone.
constexpr int kLongestRest = 32;
/// How many queries are scored against the same rows in one call.
constexpr size_t kScoredTogether = 32;
/// From this k on, sorting one query's results takes long enough to check the deadline for each.
constexpr int64_t kLongSort = 1'024;

size_t values_stride(int dim) { return round_up(static_cast<size_t>(dim), kCacheLine / sizeof(float)); }
size_t codes_stride(int dim) { return round_up(static_cast<size_t>(dim), kGroup); }

bool is_sparse(int allowed, uint32_t slots) { return allowed * kSparsestMask < static_cast<int>(slots); }

int count_rows(std::span<const uint32_t> words) {
  int count = 0;
  for (const uint32_t word : words) count += word == ~0U ? kStripRows : word != 0 ? std::popcount(word) : 0;
  return count;
}

template <typename Each>
void for_each_slot(uint32_t first, std::span<const uint32_t> words, const Each& each) {
  for (uint32_t word : words) {
    for (; word != 0; word &= word - 1) each(first + std::countr_zero(word));
    first += kStripRows;
  }
}

/// Those of a strip's `rows` whose keys are in the mask, in a store that has key offsets.
uint32_t select_by_key(const StoreView& store, const uint32_t* mask, uint32_t first, uint32_t rows) {
  const uint32_t* offsets = store.key_offsets + first;
  if (rows == ~0U) {
    uint32_t differences = 0;
    for (int i = 0; i < kStripRows; ++i) differences |= offsets[i] ^ offsets[0];
    if (const uint32_t key = first + offsets[0]; differences == 0) {  // The keys are consecutive.
      return static_cast<uint32_t>((mask[key / 32] | uint64_t{mask[(key + 31) / 32]} << 32) >> key % 32);
    }
  }
  uint32_t selected = 0;
  for (; rows != 0; rows &= rows - 1) {
    const int lane = std::countr_zero(rows);
    selected |= static_cast<uint32_t>(has_position(mask, first + lane + offsets[lane])) << lane;
  }
  return selected;
}

}  // namespace

struct Scanner::Offsets {
  Offsets(int dim, size_t tile, size_t own_keys)
      : queries(tile * values_stride(dim) * sizeof(float)),
        keys(queries + tile * sizeof(Query)),
        active(keys + tile * own_keys * sizeof(Key)),
        wanted(active + tile * sizeof(void*)),
        codes(wanted + tile * sizeof(uint32_t)),
        end(round_up(codes + tile * codes_stride(dim), kCacheLine)) {}
  size_t queries, keys, active, wanted, codes, end;
};

size_t Scanner::bytes(int dim, size_t tile, size_t own_keys) { return Offsets(dim, tile, own_keys).end; }

Scanner::Scanner(const Kernels& kernels, const StoreView& store, const TileOrder& order, const Search& search,
                 size_t tile, size_t own_keys, std::byte* memory)
    : kernels_(kernels),
      store_(store),
      order_(order),
      search_(search),
      shared_mask_(search.masks.size() == 1 ? host_mask(search, 0) : nullptr),
      own_keys_(own_keys) {
  const Offsets offsets(store.geometry.dim, tile, own_keys);
  values_ = reinterpret_cast<float*>(memory);
  queries_ = {reinterpret_cast<Query*>(memory + offsets.queries), 0};
  keys_ = reinterpret_cast<Key*>(memory + offsets.keys);
  active_ = reinterpret_cast<ScreenQuery**>(memory + offsets.active);
  wanted_ = reinterpret_cast<uint32_t*>(memory + offsets.wanted);
  codes_ = reinterpret_cast<int8_t*>(memory + offsets.codes);
}

void Scanner::load(int64_t first, int64_t count) {
  if (first > 0) search_.options.check_deadline();
  const int dim = store_.geometry.dim;
  const auto kept = static_cast<size_t>(std::min<int64_t>(search_.k, store_.rows));
  first_query_ = first;
  scanned_ = 0;
  finite_count_ = 0;
  queries_ = {queries_.data(), static_cast<size_t>(count)};
  for (size_t i = 0; i < queries_.size(); ++i) {
    const int64_t index = first + static_cast<int64_t>(i);
    Query& query = *std::construct_at(&queries_[i]);
    query.values = values_ + i * values_stride(dim);
    query.codes = codes_ + i * codes_stride(dim);
    query.mask = search_.masks.size() > 1 ? host_mask(search_, index) : nullptr;
    Key* keys = own_keys_ > 0 ? keys_ + i * own_keys_ : reinterpret_cast<Key*>(search_.labels + index * search_.k);
    query.best = Best({keys, kept});
    query.limit = std::numeric_limits<float>::infinity();
    query.finite = is_finite(search_.queries, index);
    if (!query.finite) continue;
    ++finite_count_;
    convert(search_.queries, index, query.values);
    if (store_.metric != Metric::l2) query.norm = std::sqrt(kernels_.wide_product(query.values, query.values, dim));
  }
  if (store_.cells > 1) choose_homes();
}

void Scanner::choose_homes() {
  homes_.reset();
  for (Query& query : queries_) {
    Key nearest = kNoKey;
    for (uint32_t cell = 0; query.finite && cell < store_.cells;) {
      Batch centres;
      for (; cell < store_.cells && centres.count < kStripRows; ++cell) {
        if (order_.has_tiles(cell)) centres.add(store_.centering_of(cell).centre, cell);
      }
      std::array<float, kStripRows> distances;
      kernels_.distances(store_.metric, store_.geometry.dim, {&query.values, 1}, {centres.values.data(), centres.count},
                         distances.data());
      for (size_t i = 0; i < centres.count; ++i)
        nearest = std::min(nearest, make_key(store_.metric, distances[i], centres.keys[i]));
    }
    if (nearest == kNoKey) continue;
    query.home = position_of(nearest);
    homes_[query.home] = true;
  }
}

void Scanner::scan(size_t step) {
  search_.options.check_deadline();
  const bool home_round = step + order_.blocks() < steps();
  for (auto [place, last] = order_.places(step % order_.blocks()); place < last;) {
    const uint32_t tile = order_.tile_at(place++);
    const uint32_t cell = store_.cell_of(tile);
    if (home_round && !homes_[cell]) continue;
    const bool pair = place < last && order_.tile_at(place) == tile + 1 && store_.cell_of(tile + 1) == cell;
    place += pair ? 1 : 0;
    const uint32_t end = std::min(tile * kTileRows + (pair ? kWindowRows : kTileRows), store_.rows);
    for (uint32_t first = tile * kTileRows, count = 0; first < end; first += count) {
      // A block is quick for a few queries, but with a whole tile of them and a large k it can take a tenth of a
      // second.
      if (queries_.size() > kScoredTogether) search_.options.check_deadline();
      count = end - first;
      // The screen needs k results for its limit, so the window that finds them is short.
      if (search_.k > scanned_)
        count = static_cast<uint32_t>(std::min<int64_t>(count, round_up(search_.k - scanned_, kStripRows)));
      scanned_ += count;
      scan_window({first, count, cell, home_round});
    }
  }
  score_gathered();
}

/// Any limit that is read is some scanner's, so a lost update only costs time.
void Scanner::share_limits(std::span<std::atomic<float>> limits) {
  for (size_t i = 0; i < queries_.size(); ++i) {
    float& own = queries_[i].limit;
    const float shared = limits[i].load(std::memory_order_relaxed);
    if (own < shared) limits[i].store(own, std::memory_order_relaxed);
    own = std::min(own, shared);
  }
}

Scanner::WindowMask Scanner::select(const uint32_t* mask, uint32_t first, WindowMask rows) const {
  for (uint32_t& word : rows) {
    if (word != 0)
      word &= store_.key_offsets != nullptr ? select_by_key(store_, mask, first, word) : mask[first / kStripRows];
    first += kStripRows;
  }
  return rows;
}

void Scanner::prefetch_strip(uint32_t first) const {
  if (first >= store_.rows) return;
  const TileCodes codes = codes_at(first);
  const auto strip = static_cast<int>(first % kTileRows / kStripRows);
  // The line before the first strip is the shell.
  for (const int8_t* line = codes.codes(strip) - kCacheLine; line < codes.codes(strip + 1); line += kCacheLine) {
    __builtin_prefetch(line, 0, 2);
  }
}

bool Scanner::visits(Query& query, const Window& window) const {
  if (!query.finite || !store_.sorted) return query.finite;
  if ((query.home == window.cell) != window.home_round) return false;
  if (std::exchange(query.measured_to, window.cell) != window.cell) {
    const float* centre = store_.centering_of(window.cell).centre;
    std::array<float, kStripRows> distance;
    kernels_.distances(store_.metric, store_.geometry.dim, {&query.values, 1}, {&centre, 1}, distance.data());
    query.bound = {store_.metric, store_.geometry.dim, distance[0], query.norm};
    query.rest = query.next_rest = 0;
  }
  return !query.bound.rules_out(store_.metric, window.shell, query.limit);
}

void Scanner::scan_window(Window window) {
  const uint32_t first = window.first;
  const uint32_t count = window.count;
  if (store_.sorted) {
    window.shell = codes_at(first).shell().with(codes_at(first + count - 1).shell());
    if (std::ranges::none_of(queries_, [&](Query& query) { return visits(query, window); })) return;
  }
  WindowMask rows{};
  for (uint32_t i = 0; i < count; i += kStripRows) {
    rows[i / kStripRows] = low_bits(std::min<uint32_t>(count - i, kStripRows)) &
                           (store_.live != nullptr ? store_.live[(first + i) / kStripRows] : ~0U);
  }
  if (shared_mask_ != nullptr) rows = select(shared_mask_, first, rows);
  const int allowed_to_all = count_rows(rows);
  if (allowed_to_all == 0) return;
  const bool all_equal = store_.sorted && window.shell.outer == 0;
  active_count_ = screened_count_ = 0;
  const Query* last = nullptr;
  for (Query& query : queries_) {
    if (!visits(query, window)) continue;
    query.allowed = allowed_to_all;
    if (query.mask != nullptr) {
      query.words = last != nullptr && last->mask == query.mask ? last->words : select(query.mask, first, rows);
      query.allowed = count_rows(query.words);
      last = &query;
    }
    if (query.allowed == 0) continue;
    if (all_equal || query.norm == 0) {
      offer_equal_rows(query, all_equal ? query.bound.distance() : 0, window,
                       query.mask != nullptr ? query.words : rows);
      continue;
    }
    query.passed = 0;
    active_[active_count_++] = &query;
    if (will_screen(query, window)) std::swap(active_[screened_count_++], active_[active_count_ - 1]);
  }
  if (active_count_ == 0) return;
  if (active_count_ == finite_count_ && last == nullptr && is_sparse(allowed_to_all, count)) return gather(first, rows);
  const int dim = store_.geometry.dim;
  const bool prefetches = screened_count_ > 0 && dim <= kMaxPrefetchedDim && int64_t{store_.rows} * dim > kCachedCodes;
  for (uint32_t word = 0; word < rows.size(); ++word) {
    if (rows[word] == 0) continue;
    if (prefetches) prefetch_strip(first + (word + kStripsAhead) * kStripRows);
    scan_strip(first + word * kStripRows, word, rows[word]);
  }
  for (size_t i = 0; i < screened_count_; ++i) judge_screen(active(i));
}

void Scanner::offer_equal_rows(Query& query, float distance, Window& window, const WindowMask& rows) const {
  if (cost_of(make_key(store_.metric, distance, 0)) > query.limit) return;
  if (!window.least_key) {  // Dead slots can only lower it.
    uint32_t least = store_.key(window.first);
    const uint32_t end = store_.key_offsets != nullptr ? window.first + window.count : 0;
#pragma omp simd reduction(min : least)
    for (size_t slot = window.first; slot < end; ++slot) {
      const uint32_t key = static_cast<uint32_t>(slot) + store_.key_offsets[slot];
      least = least < key ? least : key;
    }
    window.least_key = least;
  }
  if (make_key(store_.metric, distance, *window.least_key) > query.best.worst()) return;
  for_each_slot(window.first, rows,
                [&](uint32_t slot) { query.offer(make_key(store_.metric, distance, store_.key(slot))); });
}

void Scanner::gather(uint32_t first, const WindowMask& rows) {
  for_each_slot(first, rows, [&](uint32_t slot) {
    gathered_.add(store_.row(slot), store_.key(slot), 1U << gathered_.count);
    if (gathered_.count == kStripRows) score_gathered();
  });
}

void Scanner::score_gathered() {
  const size_t count = gathered_.count;
  for (auto next = queries_.begin(); count > 0 && next != queries_.end();) {
    std::array<Query*, kScoredTogether> members;
    std::array<const float*, kScoredTogether> query_values;
    size_t size = 0;
    for (; next != queries_.end() && size < kScoredTogether; ++next) {
      if (!next->finite) continue;
      members[size] = &*next;
      query_values[size++] = next->values;
    }
    std::array<float, kScoredTogether * kStripRows> distances;
    kernels_.distances(store_.metric, store_.geometry.dim, {query_values.data(), size},
                       {gathered_.values.data(), count}, distances.data());
    for (size_t m = 0; m < size; ++m) {
      members[m]->scored += static_cast<int64_t>(count);
      offer_scored(*members[m], gathered_, &distances[m * kStripRows], ~0U);
    }
  }
  gathered_.count = 0;
}

bool Scanner::will_screen(Query& query, const Window& window) const {
  const bool has_limit = query.best.full() || query.limit < std::numeric_limits<float>::infinity();
  if (store_.rows < kMinScreenedRows || !has_limit || is_sparse(query.allowed, window.count)) return false;
  if (query.rest > 0) {
    --query.rest;
  } else {
    if (std::exchange(query.prepared_for, window.cell) != window.cell) {
      query.in_range =
          codes_at(window.first)
              .prepare(kernels_, store_.metric, store_.centering_of(window.cell).centre, query.values, query);
    }
    if (query.in_range) return true;
  }
  query.unnarrowed += query.allowed;
  return false;
}

/// A screen that passes many rows is only a cost, so it rests for longer each time that it does.
void Scanner::judge_screen(Query& query) {
  if (query.passed * kDensestSurvivors <= query.allowed) {
    query.next_rest = 0;
    return;
  }
  query.unnarrowed += query.allowed;
  query.rest = query.next_rest;
  query.next_rest = std::min(2 * query.next_rest + 1, kLongestRest);
}

/// Queries that want much of the strip are scored against all of it together, which reads each row once.
void Scanner::scan_strip(uint32_t first, size_t word, uint32_t rows) {
  kernels_.screen(codes_at(first).strip(static_cast<int>(first % kTileRows / kStripRows)), {active_, screened_count_},
                  wanted_);
  std::fill(wanted_ + screened_count_, wanted_ + active_count_, rows);

  const int max_alone = std::popcount(rows) * (active_count_ > 2 ? 1 : 2) / 3;
  std::array<size_t, kScoredTogether> together;
  size_t waiting = 0;
  for (size_t i = 0; i < active_count_; ++i) {
    if (wanted_[i] == 0) continue;
    Query& query = active(i);
    wanted_[i] &= query.mask != nullptr ? query.words[word] : rows;
    if (wanted_[i] == 0) continue;
    const int count = std::popcount(wanted_[i]);
    query.passed += count;
    query.scored += count;
    if (count <= max_alone) {
      score(first, wanted_[i], {&i, 1});
      continue;
    }
    together[waiting++] = i;
    if (waiting == together.size()) score(first, rows, {together.data(), std::exchange(waiting, 0)});
  }
  if (waiting > 0) score(first, rows, {together.data(), waiting});
}

/// Scores `rows` for some of the active queries, and offers each the ones it wants.
void Scanner::score(uint32_t first, uint32_t rows, std::span<const size_t> members) {
  Batch batch;
  const float* strip = store_.row(first);
  for (; rows != 0; rows &= rows - 1) {
    const int lane = std::countr_zero(rows);
    batch.add(strip + static_cast<ptrdiff_t>(lane) * store_.geometry.pitch, store_.key(first + lane), 1U << lane);
  }
  std::array<const float*, kScoredTogether> query_values;
  for (size_t m = 0; m < members.size(); ++m) query_values[m] = active(members[m]).values;

  std::array<float, kScoredTogether * kStripRows> distances;
  kernels_.distances(store_.metric, store_.geometry.dim, {query_values.data(), members.size()},
                     {batch.values.data(), batch.count}, distances.data());
  for (size_t m = 0; m < members.size(); ++m)
    offer_scored(active(members[m]), batch, &distances[m * kStripRows], wanted_[members[m]]);
}

/// Mostly no row is good enough, even where many tie, which a first pass finds without branches.
void Scanner::offer_scored(Query& query, const Batch& rows, const float* distances, uint32_t wanted) const {
  const float sign = store_.metric == Metric::l2 ? 1 : -1;
  const float limit = query.limit;
  const float worst_cost = cost_of(query.best.worst());
  const uint32_t worst_key = position_of(query.best.worst());
  uint32_t hopeful = 0;
#pragma omp simd reduction(| : hopeful)
  for (size_t r = 0; r < rows.count; ++r) {
    const float cost = sign * distances[r];
    const uint32_t loses_tie = (cost == worst_cost ? ~0U : 0U) & (rows.keys[r] > worst_key ? ~0U : 0U);
    hopeful |= rows.bits[r] & ~loses_tie & (cost > limit ? 0U : ~0U);
  }
  hopeful &= wanted;
  for (size_t r = 0; hopeful != 0 && r < rows.count; ++r) {
    if ((hopeful & rows.bits[r]) != 0) query.offer(make_key(store_.metric, distances[r], rows.keys[r]));
  }
}

void Scanner::merge(const Scanner& other) {
  for (size_t i = 0; i < queries_.size(); ++i) {
    Query& query = queries_[i];
    const Query& theirs = other.queries_[i];
    for (const Key key : theirs.best.keys()) query.best.offer(key);
    query.scored += theirs.scored;
    query.unnarrowed += theirs.unnarrowed;
  }
}

void Scanner::finish(Accounts& accounts) {
  uint64_t scored = 0;
  uint64_t slow = 0;
  int64_t index = first_query_;
  for (Query& query : queries_) {
    if (search_.k >= kLongSort) search_.options.check_deadline();
    query.best.write(search_, store_.metric, index++);
    scored += static_cast<uint64_t>(query.scored);
    if (2 * query.unnarrowed > store_.rows) ++slow;
  }
  accounts.count(Counter::survivors, scored);
  accounts.count(Counter::slow_path_queries, slow);
}

}  // namespace nearside::cpu
