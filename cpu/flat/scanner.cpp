#include "cpu/flat/scanner.hpp"

#include <array>
#include <bit>
#include <memory>
#include <utility>

#include "core/ids/masks.hpp"
#include "cpu/base/convert.hpp"

namespace nearside::cpu {
namespace {

/// A block has at most about this many rows and values, so that threads share the work evenly and soon see a deadline.
constexpr int kBlockRows = 2048;
constexpr int kBlockValues = 1 << 22;
/// In sorted data nearly every row of a block may beat the limit, so a block is a small share of the rows.
constexpr uint32_t kMinBlocks = 128;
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

int count_rows(std::span<const uint32_t> words) {
  int count = 0;
  for (const uint32_t word : words) count += word == ~0U ? kStripRows : word != 0 ? std::popcount(word) : 0;
  return count;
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

uint32_t Scanner::block_rows(const StoreView& store) {
  const auto most = static_cast<uint32_t>(std::min(kBlockRows, kBlockValues / std::max(store.geometry.dim, 1)));
  return round_up(std::clamp(store.rows / kMinBlocks, 1U, most), kWindowRows);
}

Scanner::Scanner(const Kernels& kernels, const StoreView& store, const Search& search, size_t tile, size_t own_keys,
                 std::byte* memory)
    : kernels_(kernels),
      store_(store),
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
    if (query.finite) convert(search_.queries, index, query.values);
  }
}

void Scanner::scan(size_t block) {
  const uint32_t rows = block_rows(store_);
  const auto begin = static_cast<uint32_t>(block * rows);
  const uint32_t end = begin + std::min(rows, store_.rows - begin);
  for (uint32_t first = begin, count = 0; first < end; first += count) {
    // A block is quick for a few queries, but with a whole tile of them and a large k it can take a tenth of a second.
    if (first == begin || queries_.size() > kScoredTogether) search_.options.check_deadline();
    count = std::min(kWindowRows - first % kWindowRows, end - first);
    // The screen needs k results for its limit, so the window that finds them is short.
    if (search_.k > scanned_)
      count = static_cast<uint32_t>(std::min<int64_t>(count, round_up(search_.k - scanned_, kStripRows)));
    if (codes_at(first).header().centre_id != codes_at(first + count - 1).header().centre_id)
      count = kTileRows - first % kTileRows;
    scanned_ += count;
    scan_window(first, count);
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
  // The line before the first strip is the header.
  for (const int8_t* line = codes.codes(strip) - kCacheLine; line < codes.codes(strip + 1); line += kCacheLine) {
    __builtin_prefetch(line, 0, 2);
  }
}

void Scanner::scan_window(uint32_t first, uint32_t count) {
  WindowMask rows{};
  for (uint32_t i = 0; i < count; i += kStripRows) {
    rows[i / kStripRows] = low_bits(std::min<uint32_t>(count - i, kStripRows)) &
                           (store_.live != nullptr ? store_.live[(first + i) / kStripRows] : ~0U);
  }
  if (shared_mask_ != nullptr) rows = select(shared_mask_, first, rows);
  const int allowed_to_all = count_rows(rows);
  if (allowed_to_all == 0) return;
  const TileCodes codes = codes_at(first);
  active_count_ = screened_count_ = 0;
  const Query* last = nullptr;
  for (Query& query : queries_) {
    query.allowed = allowed_to_all;
    if (query.mask != nullptr) {
      query.words = last != nullptr && last->mask == query.mask ? last->words : select(query.mask, first, rows);
      query.allowed = count_rows(query.words);
      last = &query;
    }
    if (!query.finite || query.allowed == 0) continue;
    query.seen += query.allowed;
    query.passed = 0;
    active_[active_count_++] = &query;
    if (will_screen(query, codes, count)) std::swap(active_[screened_count_++], active_[active_count_ - 1]);
  }
  if (active_count_ == 0) return;
  const int dim = store_.geometry.dim;
  const bool prefetches = screened_count_ > 0 && dim <= kMaxPrefetchedDim && int64_t{store_.rows} * dim > kCachedCodes;
  for (uint32_t word = 0; word < rows.size(); ++word) {
    if (rows[word] == 0) continue;
    if (prefetches) prefetch_strip(first + (word + kStripsAhead) * kStripRows);
    scan_strip(first + word * kStripRows, word, rows[word]);
  }
  for (size_t i = 0; i < screened_count_; ++i) judge_screen(active(i));
}

bool Scanner::will_screen(Query& query, const TileCodes& codes, uint32_t count) {
  const uint64_t centre = codes.header().centre_id;
  if (centre == 0 || !query.best.full() || query.allowed * kSparsestMask < static_cast<int>(count)) return false;
  if (query.rest > 0) {
    --query.rest;
  } else {
    if (std::exchange(query.prepared_for, centre) != centre)
      query.in_range = codes.prepare(kernels_, store_.metric, query.values, query);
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
  std::array<const float*, kStripRows> row_values;
  std::array<uint32_t, kStripRows> lanes;
  const float* strip = store_.row(first);
  size_t count = 0;
  for (; rows != 0; rows &= rows - 1, ++count) {
    const int lane = std::countr_zero(rows);
    lanes[count] = static_cast<uint32_t>(lane);
    row_values[count] = strip + static_cast<ptrdiff_t>(lane) * store_.geometry.pitch;
  }
  std::array<const float*, kScoredTogether> query_values;
  for (size_t m = 0; m < members.size(); ++m) query_values[m] = active(members[m]).values;

  std::array<float, kScoredTogether * kStripRows> distances;
  kernels_.distances(store_.metric, store_.geometry.dim, {query_values.data(), members.size()},
                     {row_values.data(), count}, distances.data());

  const float sign = store_.metric == Metric::l2 ? 1 : -1;
  for (size_t m = 0; m < members.size(); ++m) {
    Query& query = active(members[m]);
    for (size_t r = 0; r < count; ++r) {
      const float distance = distances[m * kStripRows + r];
      if (sign * distance > query.limit || (wanted_[members[m]] >> lanes[r] & 1U) == 0) continue;
      query.best.offer(make_key(store_.metric, distance, store_.key(first + lanes[r])));
      query.limit = query.best.limit();
    }
  }
}

void Scanner::merge(const Scanner& other) {
  for (size_t i = 0; i < queries_.size(); ++i) {
    Query& query = queries_[i];
    const Query& theirs = other.queries_[i];
    for (const Key key : theirs.best.keys()) query.best.offer(key);
    query.seen += theirs.seen;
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
    if (2 * query.unnarrowed > query.seen) ++slow;
  }
  accounts.count(Counter::survivors, scored);
  accounts.count(Counter::slow_path_queries, slow);
}

}  // namespace nearside::cpu
