// Adding and removing vectors.
#include <algorithm>
#include <numeric>
#include <utility>

#include "mpi/index.hpp"

namespace nearside::mpi {
namespace {

int64_t sum_of(std::span<const int64_t> values) { return std::accumulate(values.begin(), values.end(), int64_t{0}); }

/// Throws if an id is negative. Returns the largest id, or -1 if `count` is 0.
idx_t largest_of(const idx_t* ids, int64_t count, const Shard& shard) {
  require_host_array(ids, count, alignof(idx_t), "ids", shard.device());
  idx_t largest = -1;
  for (int64_t i = 0; i < count; ++i) {
    require(ids[i] >= 0, "ids[", i, "] is ", ids[i], "; it must not be negative");
    largest = std::max(largest, ids[i]);
  }
  return largest;
}

/// Adds this rank's vectors, and rolls the add back if any rank fails.
void append_on_all(Group& group, Shard& shard, int64_t count, const void* rows, const idx_t* ids,
                   const Options& options) {
  const nearside_call_options remaining = options.remaining();
  check(nearside_index_add(shard.get(), count, rows, ids, &remaining));
  try {
    group.commit();
  } catch (...) {
    shard.undo_add();
    throw;
  }
  shard.keep_add();
}

}  // namespace

void add(Group& group, State& state, int64_t count, const void* rows, const idx_t* ids, const Options& options) {
  require_count(count);
  require(rows != nullptr || count == 0, "x is NULL");
  state.shard.require_ready();
  const idx_t own_largest = ids != nullptr ? largest_of(ids, count, state.shard) : -1;
  const std::vector<int64_t> counts = group.collect(count);
  const std::vector<int64_t> largest = group.collect(own_largest);
  const int64_t added = sum_of(counts);
  idx_t largest_id = std::ranges::max(largest);
  std::vector<idx_t> numbers;
  if (largest_id >= 0) {
    require(ids != nullptr || count == 0, "ids is NULL, but other ranks give ids");
  } else if (added > 0) {
    require(!__builtin_add_overflow(state.largest_id, added, &largest_id), "the index has held the id ",
            state.largest_id, ", above which there is no room to number ", added, " vectors; give ids");
    numbers.resize(count);
    idx_t last = state.largest_id + sum_of(std::span(counts).first(group.rank()));
    for (idx_t& number : numbers) number = ++last;
    ids = numbers.data();
  }
  append_on_all(group, state.shard, count, rows, ids, options);
  state.total += added;
  state.has_whole_documents = false;
  state.largest_id = std::max(state.largest_id, largest_id);
}

int64_t remove(Group& group, State& state, const FaissIDSelector* selector, const Options& options) {
  require(selector != nullptr, "selector is NULL");
  make<OwnedParameters>(faiss_SearchParameters_new, const_cast<FaissIDSelector*>(selector));  // Validates `selector`.
  state.shard.require_ready();
  options.require_time();
  group.commit();
  state.shard.remove(selector);
  int64_t total = state.shard.live();
  group.exchange([&](Transfers& transfers) { transfers.sum({&total, 1}); });
  return std::exchange(state.total, total) - total;
}

}  // namespace nearside::mpi
