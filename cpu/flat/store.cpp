#include "cpu/flat/store.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "core/base/metrics.hpp"
#include "core/ids/masks.hpp"
#include "cpu/base/best.hpp"
#include "cpu/base/convert.hpp"
#include "cpu/base/tasks.hpp"
#include "cpu/flat/search.hpp"

namespace nearside::cpu {
namespace {

void require_finite(const Rows& rows, const CallOptions& options) {
  std::atomic<bool> all = true;
  for_each_run(rows.count, items_per_task(rows.dim), [&](int64_t first, int64_t end) {
    options.check_deadline();
    for (int64_t i = first; i < end; ++i) {
      if (!is_finite(rows, i)) all = false;
    }
  });
  for (int64_t i = 0; !all && i < rows.count; ++i) require(is_finite(rows, i), "row ", i, " has NaN or infinity");
}

class Store final : public RowStore {
 public:
  Store(const Space& space, std::shared_ptr<Accounts> accounts, std::shared_ptr<ScratchGate> gate)
      : accounts_(std::move(accounts)), gate_(std::move(gate)), table_(space) {}

  int64_t size() const override { return table_.size; }

  void write(const Rows& rows, std::span<const int64_t> positions, const CallOptions& options) override {
    options.check_deadline();
    const int64_t before = size();
    const int64_t added =
        positions.empty() ? rows.count : std::ranges::count_if(positions, [&](int64_t at) { return at >= before; });
    require_finite(rows, options);
    const auto position_of_row = [&](int64_t i) {
      return positions.empty() ? before + i : positions[static_cast<size_t>(i)];
    };
    const size_t had = table_.blocks.size();
    reserve(before + added);
    try {
      for_each_run(added > 0 ? rows.count : 0, rows_per_task(), [&](int64_t first, int64_t end) {
        options.check_deadline();
        for (int64_t i = first; i < end; ++i) {
          const auto [block, offset] = locate(position_of_row(i));
          if (position_of_row(i) >= before) convert(rows, i, table_.blocks[block].row(offset));
        }
      });
      grow(before + added, options);
    } catch (...) {
      table_.size = before + added;
      truncate(before);
      keep_blocks(had);
      throw;
    }
    // A replaced row cannot be put back, so these come last, and are not interrupted.
    for_each_index(added < rows.count ? rows.count : 0, rows_per_task(), [&](int64_t i) {
      if (position_of_row(i) >= before) return;
      const auto [block, offset] = locate(position_of_row(i));
      convert(rows, i, table_.blocks[block].row(offset));
      table_.blocks[block].refresh(offset);
    });
  }

  void retain(std::span<const uint32_t> mask) override {
    const auto kept = [&](int64_t i) { return (mask[static_cast<size_t>(i / 32)] >> (i % 32) & 1U) != 0; };
    int64_t unmoved = 0;
    while (unmoved < size() && kept(unmoved)) ++unmoved;
    int64_t count = unmoved;
    for (int64_t i = unmoved; i < size(); ++i) {
      if (!kept(i)) continue;
      const auto [block, offset] = locate(count++);
      copy_row(i, table_.blocks[block].row(offset));
    }
    if (unmoved == size()) return;
    truncate(unmoved);
    grow(count);
  }

  void truncate(int64_t rows) noexcept override {
    if (rows == size()) return;
    for (size_t block = table_.layout.block_of(rows); block < table_.layout.blocks_for(size()); ++block) {
      table_.blocks[block].truncate(rows_in(block, rows));
    }
    table_.size = rows;
  }

  void clear() override {
    table_.blocks = std::vector<Block>();
    table_.size = 0;
  }

  void reserve(int64_t rows) override {
    const size_t had = table_.blocks.size();
    const size_t needed = table_.layout.blocks_for(rows);
    if (needed <= had) return;
    require_room(accounts_, Purpose::rows, table_.layout.bytes(needed) - table_.layout.bytes(had));
    try {
      for (size_t block = had; block < needed; ++block) {
        table_.blocks.emplace_back(accounts_, table_.space, table_.layout.capacity(block));
      }
    } catch (...) {
      keep_blocks(had);
      throw;
    }
  }

  void trim() override { keep_blocks(table_.layout.blocks_for(size())); }

  void read(int64_t first, int64_t count, float* out) const override {
    for_each_index(count, rows_per_task(), [&](int64_t i) { copy_row(first + i, out + i * table_.space.dim); });
  }

  void gather(std::span<const int64_t> positions, float* out) const override {
    for_each_index(std::ssize(positions), rows_per_task(),
                   [&](int64_t i) { copy_row(positions[static_cast<size_t>(i)], out + i * table_.space.dim); });
  }

  void search(const Search& search) const override {
    if (!is_screened(table_.space.metric)) return scan_plainly(search);
    search_table(table_, search, parallel_width(), *gate_, *accounts_);
  }

  void rerank(const Search& search, const int64_t* candidates, int64_t count) const override {
    const Space& space = table_.space;
    for_each_run(search.queries.count, items_per_task(count * space.dim), [&](int64_t first, int64_t end) {
      search.options.check_deadline();
      std::vector<float> values(space.dim);
      std::vector<Key> keys(std::min(search.k, count));
      for (int64_t query = first; query < end; ++query) {
        Best best(keys);
        if (is_finite(search.queries, query)) {
          convert(search.queries, query, values.data());
          score(values.data(), {candidates + query * count, static_cast<size_t>(count)}, best);
        }
        best.write(search, space.metric, query);
      }
    });
  }

  const float* host_row(int64_t position) const override { return table_.row(position); }
  const Table& table() const { return table_; }

 private:
  void scan_plainly(const Search& search) const {
    const Space& space = table_.space;
    for_each_index(search.queries.count, 1, [&](int64_t query) {
      search.options.check_deadline();
      std::vector<float> values(space.dim);
      Best best({reinterpret_cast<Key*>(search.labels + query * search.k), static_cast<size_t>(search.k)});
      const uint32_t* mask = host_mask(search, query);
      const int64_t rows = is_finite(search.queries, query) ? size() : 0;
      if (rows > 0) convert(search.queries, query, values.data());
      for (int64_t i = 0, next_check = rows_per_task(); i < rows; ++i) {
        if (i == next_check) {
          search.options.check_deadline();
          next_check += rows_per_task();
        }
        if (mask != nullptr && !has_position(mask, i)) continue;
        const float distance =
            other_distance(space.metric, search.metric_argument, values.data(), table_.row(i), space.dim);
        best.offer(make_key(space.metric, distance, static_cast<uint32_t>(i)));
      }
      best.write(search, space.metric, query);
    });
  }

  void score(const float* query, std::span<const int64_t> candidates, Best& best) const {
    const Space& space = table_.space;
    for (auto next = candidates.begin(); next != candidates.end();) {
      std::array<const float*, kStripRows> rows;
      std::array<uint32_t, kStripRows> positions;
      size_t count = 0;
      for (; next != candidates.end() && count < kStripRows; ++next) {
        if (*next < 0) continue;
        rows[count] = table_.row(*next);
        positions[count++] = static_cast<uint32_t>(*next);
      }
      std::array<float, kStripRows> distances;
      space.kernels->distances(space.metric, space.dim, {&query, 1}, {rows.data(), count}, distances.data());
      for (size_t i = 0; i < count; ++i) best.offer(make_key(space.metric, distances[i], positions[i]));
    }
  }

  int64_t rows_per_task() const { return items_per_task(table_.space.dim); }

  std::pair<size_t, int> locate(int64_t position) const {
    const size_t block = table_.layout.block_of(position);
    return {block, static_cast<int>(position - table_.layout.first(block))};
  }

  /// How many of the first `rows` positions are in the block.
  int rows_in(size_t block, int64_t rows) const {
    return static_cast<int>(std::clamp<int64_t>(rows - table_.layout.first(block), 0, table_.layout.capacity(block)));
  }

  void copy_row(int64_t position, float* out) const {
    std::memcpy(out, table_.row(position), sizeof(float) * static_cast<size_t>(table_.space.dim));
  }

  /// Takes in the rows that have been written from size() up to `rows`.
  void grow(int64_t rows, const CallOptions& options = {}) {
    const size_t first = table_.layout.block_of(size());
    const auto blocks = static_cast<int64_t>(table_.layout.blocks_for(rows) - first);
    const bool worth_threads = rows - size() > rows_per_task();
    for_each_index(blocks, worth_threads ? 1 : blocks + 1, [&](int64_t i) {
      options.check_deadline();
      const size_t block = first + static_cast<size_t>(i);
      table_.blocks[block].grow(rows_in(block, rows));
    });
    table_.size = rows;
  }

  void keep_blocks(size_t count) {
    while (table_.blocks.size() > count) table_.blocks.pop_back();
  }

  std::shared_ptr<Accounts> accounts_;
  std::shared_ptr<ScratchGate> gate_;
  Table table_;
};

}  // namespace

std::unique_ptr<RowStore> make_store(const Space& space, std::shared_ptr<Accounts> accounts,
                                     std::shared_ptr<ScratchGate> gate) {
  return std::make_unique<Store>(space, std::move(accounts), std::move(gate));
}

const Table& table_of(const RowStore& store) { return static_cast<const Store&>(store).table(); }

}  // namespace nearside::cpu
