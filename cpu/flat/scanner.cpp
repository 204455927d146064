#include "cpu/flat/scanner.hpp"

#include <array>
#include <bit>
#include <memory>
#include <utility>

#include "cpu/base/convert.hpp"

namespace nearside::cpu {
namespace {

/// Each query chooses between the screen and plain scoring once for this many rows.
constexpr int kWindowRows = 256;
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

const uint32_t* words_of(const RowMask& mask) {
  return mask.resident != nullptr ? static_cast<const uint32_t*>(mask.resident->data()) : mask.host;
}

int count_allowed(const uint32_t* mask, int64_t position, int count) {
  if (mask == nullptr) return count;
  int allowed = 0;
  for (int i = 0; i < count; i += kStripRows) allowed += std::popcount(mask[(position + i) / kStripRows]);
  return allowed;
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

Scanner::Scanner(const Table& table, const Search& search, size_t tile, size_t own_keys, std::byte* memory)
    : table_(table),
      search_(search),
      shared_mask_(search.masks.size() == 1 ? words_of(search.masks[0]) : nullptr),
      own_keys_(own_keys) {
  const Offsets offsets(table.space.dim, tile, own_keys);
  values_ = reinterpret_cast<float*>(memory);
  queries_ = {reinterpret_cast<Query*>(memory + offsets.queries), 0};
  keys_ = reinterpret_cast<Key*>(memory + offsets.keys);
  active_ = reinterpret_cast<ScreenQuery**>(memory + offsets.active);
  wanted_ = reinterpret_cast<uint32_t*>(memory + offsets.wanted);
  codes_ = reinterpret_cast<int8_t*>(memory + offsets.codes);
}

void Scanner::load(int64_t first, int64_t count) {
  if (first > 0) search_.options.check_deadline();
  const int dim = table_.space.dim;
  const auto kept = static_cast<size_t>(std::min(search_.k, table_.size));
  first_query_ = first;
  queries_ = {queries_.data(), static_cast<size_t>(count)};
  for (size_t i = 0; i < queries_.size(); ++i) {
    const int64_t index = first + static_cast<int64_t>(i);
    Query& query = *std::construct_at(&queries_[i]);
    query.values = values_ + i * values_stride(dim);
    query.codes = codes_ + i * codes_stride(dim);
    query.mask = search_.masks.size() > 1 ? words_of(search_.masks[static_cast<size_t>(index)]) : nullptr;
    Key* keys = own_keys_ > 0 ? keys_ + i * own_keys_ : reinterpret_cast<Key*>(search_.labels + index * search_.k);
    query.best = Best({keys, kept});
    query.limit = std::numeric_limits<float>::infinity();
    query.finite = is_finite(search_.queries, index);
    if (query.finite) convert(search_.queries, index, query.values);
  }
}

void Scanner::scan(size_t block) {
  const Block& rows = table_.blocks[block];
  const int64_t position = table_.layout.first(block);
  // A block is quick for a few queries, but with a whole tile and a large k it can take a tenth of a second.
  const int rows_per_check = queries_.size() > kScoredTogether ? kWindowRows : rows.count();
  for (int first = 0; first < rows.count(); first += kWindowRows) {
    if (first % rows_per_check == 0) search_.options.check_deadline();
    scan_window({rows, first, std::min(kWindowRows, rows.count() - first), position + first});
  }
}

void Scanner::scan_window(const Run& window) {
  const int allowed_to_all = count_allowed(shared_mask_, window.position, window.count);
  if (allowed_to_all == 0) return;
  active_count_ = screened_count_ = 0;
  for (Query& query : queries_) {
    query.allowed = query.mask != nullptr ? count_allowed(query.mask, window.position, window.count) : allowed_to_all;
    if (!query.finite || query.allowed == 0) continue;
    query.seen += query.allowed;
    query.passed = 0;
    active_[active_count_++] = &query;
    if (will_screen(query, window)) std::swap(active_[screened_count_++], active_[active_count_ - 1]);
  }
  if (active_count_ == 0) return;
  for (int i = 0; i < window.count; i += kStripRows) {
    scan_strip({window.block, window.first + i, std::min(kStripRows, window.count - i), window.position + i});
  }
  for (size_t i = 0; i < screened_count_; ++i) judge_screen(active(i));
}

bool Scanner::will_screen(Query& query, const Run& window) {
  if (!window.block.screened() || !query.best.full() || query.allowed * kSparsestMask < window.count) return false;
  if (query.rest > 0) {
    --query.rest;
  } else {
    if (query.prepared_for != &window.block) query.in_range = window.block.prepare(query.values, query);
    query.prepared_for = &window.block;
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
void Scanner::scan_strip(const Run& strip) {
  const int64_t word = strip.position / kStripRows;
  const uint32_t rows = shared_mask_ != nullptr ? shared_mask_[word] : ~0U >> (kStripRows - strip.count);
  if (rows == 0) return;
  table_.space.kernels->screen(strip.block.strip(strip.first), {active_, screened_count_}, wanted_);
  std::fill(wanted_ + screened_count_, wanted_ + active_count_, rows);

  const int max_alone = std::popcount(rows) * (active_count_ > 2 ? 1 : 2) / 3;
  std::array<size_t, kScoredTogether> together;
  size_t waiting = 0;
  for (size_t i = 0; i < active_count_; ++i) {
    if (wanted_[i] == 0) continue;
    Query& query = active(i);
    wanted_[i] &= query.mask != nullptr ? query.mask[word] : rows;
    if (wanted_[i] == 0) continue;
    const int count = std::popcount(wanted_[i]);
    query.passed += count;
    query.scored += count;
    if (count <= max_alone) {
      score(strip, wanted_[i], {&i, 1});
      continue;
    }
    together[waiting++] = i;
    if (waiting == together.size()) score(strip, rows, {together.data(), std::exchange(waiting, 0)});
  }
  if (waiting > 0) score(strip, rows, {together.data(), waiting});
}

/// Scores `rows` for some of the active queries, and offers each the ones it wants.
void Scanner::score(const Run& strip, uint32_t rows, std::span<const size_t> members) {
  std::array<const float*, kStripRows> row_values;
  std::array<uint32_t, kStripRows> lanes;
  size_t count = 0;
  for (; rows != 0; rows &= rows - 1, ++count) {
    const int lane = std::countr_zero(rows);
    lanes[count] = static_cast<uint32_t>(lane);
    row_values[count] = strip.block.row(strip.first + lane);
  }
  std::array<const float*, kScoredTogether> query_values;
  for (size_t m = 0; m < members.size(); ++m) query_values[m] = active(members[m]).values;

  const Space& space = table_.space;
  std::array<float, kScoredTogether * kStripRows> distances;
  space.kernels->distances(space.metric, space.dim, {query_values.data(), members.size()}, {row_values.data(), count},
                           distances.data());

  const float sign = space.metric == Metric::l2 ? 1 : -1;
  for (size_t m = 0; m < members.size(); ++m) {
    Query& query = active(members[m]);
    for (size_t r = 0; r < count; ++r) {
      const float distance = distances[m * kStripRows + r];
      if (sign * distance > query.limit || (wanted_[members[m]] >> lanes[r] & 1U) == 0) continue;
      query.best.offer(make_key(space.metric, distance, static_cast<uint32_t>(strip.position) + lanes[r]));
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
    query.best.write(search_, table_.space.metric, index++);
    scored += static_cast<uint64_t>(query.scored);
    if (2 * query.unnarrowed > query.seen) ++slow;
  }
  accounts.count(Counter::survivors, scored);
  accounts.count(Counter::slow_path_queries, slow);
}

}  // namespace nearside::cpu
