// What every RowStore promises, for tiles and for lists, against a plain matrix.
#include <deque>

#include "core/lists/list_store.hpp"
#include "tests/core/spy_backend.hpp"
#include "tests/support/datasets.hpp"
#include "tests/support/found.hpp"

namespace nearside::test {
namespace {

using support::Matrix;
constexpr int kStoreDim = 6;

Rows dense_rows(const Matrix& matrix) { return Rows::dense(matrix.values.data(), matrix.rows, matrix.dim); }

/// Small whole numbers, which tie often.
Matrix tying_rows(int64_t count, support::Random& random) {
  return support::make_dataset("small_integers", {count, kStoreDim, 0}, random.bits()).base;
}

template <typename Store>
Store empty_store(const std::shared_ptr<Backend>& backend) {
  if constexpr (std::is_same_v<Store, TileStore>) {
    return {backend, kStoreDim, Metric::l2, /*read_by_key=*/true};
  } else {
    const TileStore centroids =
        TileStore::of(backend, dense_rows(support::gaussian_matrix(7, kStoreDim, 1)), Metric::l2);
    return {Metric::l2, centroids, Quantizer::floats(kStoreDim), /*residual=*/false};
  }
}

/// A store and what it should hold. A copy is a snapshot of both.
template <typename Store>
struct ModelledStore {
  explicit ModelledStore(const std::shared_ptr<Backend>& on) : backend(on), store(empty_store<Store>(on)) {}

  /// Replaces one live row in `one_in` with new values, and appends `added`.
  void write(int64_t added, int64_t one_in, support::Random& random) {
    std::vector<int64_t> targets = one_in > 0 ? pick(one_in, random) : std::vector<int64_t>();
    std::ranges::copy(run_of(keys.end(), added), std::back_inserter(targets));
    const Matrix fresh = tying_rows(std::ssize(targets), random);
    if (fresh.rows == 0) return;
    store.write(dense_rows(fresh), one_in > 0 ? targets : std::vector<int64_t>(), {});
    keys.reserve(backend, keys.end() + added, /*eager=*/false);
    keys.append(added);
    rows.append(fresh.row(0), added);
    for (int64_t i = 0; i < fresh.rows; ++i) std::copy_n(fresh.row(i), kStoreDim, rows.row(targets[i]));
  }
  std::vector<int64_t> pick(int64_t one_in, support::Random& random) const {
    std::vector<int64_t> picked = keys.keys_from(0, keys.size());
    std::erase_if(picked, [&](int64_t) { return random.below(one_in) != 0; });
    return picked;
  }
  void erase(const std::vector<int64_t>& gone) {
    store.erase(gone);
    keys.erase(gone);
  }
  void compact() {
    rows = live_rows();
    store.compact_keys(keys);
    keys.compact();
  }
  Matrix live_rows() const {
    Matrix live(0, kStoreDim);
    for (const int64_t key : keys.keys_from(0, keys.size())) live.append(rows.row(key));
    return live;
  }

  void check(support::Random& random) const {
    ASSERT_EQ(store.size(), keys.size());
    if (keys.size() == 0) return;
    Matrix stored(keys.size(), kStoreDim);
    store.read(keys.keys_from(0, keys.size()), stored.row(0));
    ASSERT_EQ(stored.values, live_rows().values);

    const Matrix queries = tying_rows(3, random);
    std::vector<uint32_t> words(mask_words(keys.end()));
    std::ranges::generate(words, [&] { return static_cast<uint32_t>(random.bits()); });
    clear_from(words, keys.end());
    const std::array<RowMask, 3> masks{{{words.data()}, {words.data()}, {}}};
    const size_t mask_count = std::array{0, 1, 3}[random.below(3)];
    support::Found found(queries.rows, 20);
    store.search(
        {dense_rows(queries), found.k, found.distances.data(), found.labels.data(), {masks.data(), mask_count}});
    const auto allowed = [&](int64_t query, int64_t key) {
      return keys.is_live(key) &&
             (mask_count == 0 || (mask_count == 3 && query == 2) || has_position(words.data(), key));
    };
    ASSERT_TRUE(same_bits(found, nearest(support::Measure::l2, rows, queries, found.k, allowed)));
  }

  std::shared_ptr<Backend> backend;
  Store store;
  RowKeys keys;
  Matrix rows{0, kStoreDim};  ///< By key.
};

template <typename Store>
class RowStores : public testing::Test {
 protected:
  /// Merges as an index does, with a new snapshot after each piece.
  void merge(MergeGoal goal) {
    for (bool more = true; more && now.store.wants_merge(goal);) {
      const Store published = now.store;
      more = now.store.merge(goal);
    }
  }
  size_t live_bytes() const { return spy->accounts().usage(Pool::host).live; }

  std::shared_ptr<SpyBackend> spy = std::make_shared<SpyBackend>();
  /// --gtest_shuffle with --gtest_repeat tries other seeds.
  support::Random random{
      GTEST_FLAG_GET(shuffle) ? static_cast<uint64_t>(testing::UnitTest::GetInstance()->random_seed()) : 1};
  ModelledStore<Store> now{spy};
};

using StoreTypes = testing::Types<TileStore, ListStore>;
TYPED_TEST_SUITE(RowStores, StoreTypes, );

TYPED_TEST(RowStores, SnapshotsOutlastChangesMergesAndRollbacks) {
  auto& state = this->now;
  auto& dice = this->random;
  std::deque snapshots{state};
  for (int step = 0; step < 400; ++step) {
    const int64_t one_in = std::array{1, 3, 20, 20, 300, 300}[dice.below(6)];
    if (const int64_t kind = dice.below(12); kind < 4) {
      state.write(1 + dice.below(int64_t{1} << dice.below(10)), kind < 2 ? 0 : one_in, dice);
    } else if (kind < 6) {
      state.erase(state.pick(one_in, dice));
    } else if (kind == 6) {
      state.compact();
    } else {
      // A merge that is not routine waits for older snapshots to go.
      if (kind > 9) snapshots = {snapshots.back()};
      state.store.merge(kind == 11 ? MergeGoal::trim : kind == 10 ? MergeGoal::reclaim : MergeGoal::routine);
    }
    if (dice.below(6) == 0) state = snapshots.back();
    snapshots.push_back(state);
    if (snapshots.size() > 3) snapshots.erase(snapshots.begin() + dice.below(3));
    for (const auto& snapshot : snapshots) ASSERT_NO_FATAL_FAILURE(snapshot.check(dice)) << step;
  }
}

TYPED_TEST(RowStores, DeadRowsAndMemoryStayBoundedWhileEveryRowIsReplacedTenTimes) {
  this->now.write(20'000, 0, this->random);
  this->now.check(this->random);  // Lists make their table of places at the first read by key.
  const size_t fresh = this->live_bytes();
  for (int step = 0; step < 200; ++step) {
    this->now.write(0, 20, this->random);
    this->merge(MergeGoal::routine);
    const int64_t dead = this->now.store.statistics().dead_rows;
    ASSERT_LE(dead, (20'000 + dead) / TileStore::kMaxDeadShare + kTileRows);
  }
  EXPECT_LT(this->live_bytes(), fresh * 13 / 10);
  this->now.check(this->random);
}

TYPED_TEST(RowStores, TrimGivesMemoryBack) {
  const size_t empty = this->live_bytes();
  this->now.write(50'000, 0, this->random);
  const size_t full = this->live_bytes();
  std::vector<int64_t> gone = run_of(0, 50'000);
  std::erase_if(gone, [](int64_t key) { return key % 100 == 0; });
  this->now.erase(gone);
  this->now.compact();
  this->merge(MergeGoal::trim);
  EXPECT_EQ(this->now.store.statistics().dead_rows, 0);
  EXPECT_LT(this->live_bytes() - empty, full / 40);
  this->now.check(this->random);

  this->now.erase(run_of(0, 500));
  this->now.compact();
  this->merge(MergeGoal::trim);
  EXPECT_EQ(this->live_bytes(), empty);
}

TYPED_TEST(RowStores, AMergeThatFailsAtAnyCallIsUndoneByAssignment) {
  auto& state = this->now;
  state.write(3000, 0, this->random);
  state.erase(state.pick(2, this->random));
  int failures = 0;
  for (int doomed = 0, more = 1; more != 0;) {
    const auto published = state;
    int calls = 0;
    this->spy->on_change = [&] {
      if (calls++ == doomed) fail(Status::out_of_memory, "this call fails");
    };
    const bool done = if_memory_allows([&] { more = state.store.merge(MergeGoal::trim) ? 1 : 0; });
    this->spy->on_change = [] {};
    if (!done) state = published;
    failures += done ? 0 : 1;
    doomed = done ? 0 : doomed + 1;
    ASSERT_NO_FATAL_FAILURE(state.check(this->random));
  }
  EXPECT_GT(failures, 3);
  EXPECT_EQ(state.store.statistics().dead_rows, 0);
}

using ListMerges = RowStores<ListStore>;

TEST_F(ListMerges, WaitUntilAListHasItsShareOfDeadRows) {
  now.write(20'000, 0, random);
  now.erase(now.pick(100, random));
  const int64_t dead = now.store.statistics().dead_rows;
  EXPECT_GT(dead, 0);
  EXPECT_FALSE(now.store.wants_merge(MergeGoal::routine));
  now.check(random);

  // The same few rows again and again make their own lists long, however large the others are.
  const std::vector<uint32_t> sizes = now.store.list_sizes();
  const std::vector<int64_t> key{now.keys.key_at(0)};
  const uint32_t size = sizes[now.store.read_coded(key).lists[0]];
  for (int i = 0; i < 3'000; ++i) {
    now.store.write(dense_rows(now.rows.slice(key[0], 1)), key, {});
    merge(MergeGoal::routine);
    ASSERT_LE(now.store.statistics().dead_rows, dead + size / (ListTable::kMaxDeadShare - 1));
  }
  EXPECT_EQ(now.store.list_sizes(), sizes);
  now.check(random);
  merge(MergeGoal::reclaim);
  EXPECT_EQ(now.store.statistics().dead_rows, 0);
  now.check(random);
}

// The directory has several runs, which threads edit side by side.
TEST(LongLists, ARemovalKillsItsRowsAndLeavesASnapshotWhole) {
  constexpr uint32_t kLists = 40'000;
  ListTable table(std::make_shared<SpyBackend>(), kLists, 64);
  std::vector<int64_t> lists(size_t{3} * kLists);
  for (size_t i = 0; i < lists.size(); ++i) lists[i] = static_cast<int64_t>(i % kLists);
  ListTable::Edits edits;
  std::vector<Place> places;
  ListTable::Appender appender(table, std::ssize(lists));
  appender.append(lists, edits, &places);
  appender.finish();
  const ListTable before = table;

  std::ranges::shuffle(places, std::mt19937(1));
  constexpr size_t kKilled = 2'000;
  table.kill(std::span(places).first(kKilled));
  EXPECT_EQ(table.dead(), kKilled);
  for (size_t i = 0; i < places.size(); ++i) {
    ASSERT_EQ(table.is_live(places[i]), i >= kKilled) << i;
    ASSERT_TRUE(before.is_live(places[i])) << i;
  }
}

TEST_F(ListMerges, GoRoundAListThatIsTooLongForOnePiece) {
  now.store = ListStore::with_one_list(spy, Metric::l2, Quantizer::floats(kStoreDim));
  constexpr int64_t kRows = 30'000;
  now.write(kRows, 0, random);
  int64_t replaced = 0;
  for (int step = 0; step < 150; ++step) {
    const std::vector<int64_t> gone = now.pick(100, random);
    now.erase(gone);
    merge(MergeGoal::routine);
    const int64_t dead = now.store.statistics().dead_rows;
    ASSERT_LE(dead * ListTable::kMaxDeadShare, now.store.size() + dead);
    now.write(std::ssize(gone), 0, random);
    replaced += std::ssize(gone);
  }
  now.check(random);
  // Where a sweep goes on, about one row in eight is dead. At the start of the list, far fewer are.
  EXPECT_LT(now.store.statistics().merged_rows, 12 * replaced);
}

TEST(TileImage, CarriesDeadAndMovedRowsAndIsChecked) {
  support::Random random(2);
  ModelledStore<TileStore> source(std::make_shared<SpyBackend>());
  source.write(700, 0, random);
  source.write(10, 5, random);
  source.erase(source.pick(7, random));
  TileStore::Image image = source.store.image(source.keys);
  ModelledStore<TileStore> opened = source;
  opened.rows = source.live_rows();
  opened.keys.compact();
  opened.store = TileStore(source.backend, kStoreDim, Metric::l2, image);
  for (int i = 0; i < 5; ++i) opened.check(random);

  *std::ranges::find(image.positions, 0) = 1;
  EXPECT_THROW(TileStore(source.backend, kStoreDim, Metric::l2, image), Error);
}

}  // namespace
}  // namespace nearside::test
