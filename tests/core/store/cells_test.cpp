// Which data gets cells, and what sorting does to a store.
#include "core/store/tile_store.hpp"
#include "cpu/backend.hpp"
#include "tests/support/rough.hpp"

namespace nearside::test {
namespace {

class Cells : public testing::Test {
 protected:
  static constexpr support::Shape kShape{12'000, 16, 0};

  static Rows rows_of(const support::Matrix& matrix) {
    return Rows::dense(matrix.values.data(), matrix.rows, matrix.dim);
  }
  static support::Matrix rough(std::string_view name, uint64_t seed = 1) {
    return support::make_dataset(*std::ranges::find(support::kRoughGenerators, name, &support::Generator::name), kShape,
                                 seed)
        .base;
  }

  /// Merges as an index does, with a new snapshot after each piece.
  void add(const support::Matrix& rows) {
    store.write(rows_of(rows), {}, {});
    for (bool more = true; more && store.wants_merge(MergeGoal::routine);) {
      const TileStore published = store;
      more = store.merge(MergeGoal::routine);
    }
  }

  /// The greatest distance from a live row to its centre, for each cell; -1 if it has no rows.
  std::vector<float> radii() const {
    const TileStore::Pinned pinned = store.pin(/*outlives_call=*/false);
    const StoreView& view = pinned.view;
    std::vector<float> radii(view.cells, -1);
    for (uint32_t slot = 0; slot < view.rows; ++slot) {
      if (view.live != nullptr && !has_position(view.live, slot)) continue;
      const uint32_t cell = view.cell_of(slot / kTileRows);
      radii[cell] = std::max(radii[cell], std::sqrt(support::distance(support::Measure::l2, view.row(slot),
                                                                      view.centering_of(cell).centre, kShape.dim)));
    }
    return radii;
  }

  std::shared_ptr<Backend> backend = cpu::make_backend(std::make_shared<Accounts>());
  TileStore store{backend, kShape.dim, Metric::l2};
};

TEST_F(Cells, OrdinaryDataStaysAsItWasAdded) {
  add(support::gaussian_matrix(kShape.rows, kShape.dim, 1));
  EXPECT_TRUE(store.is_plain());
  EXPECT_EQ(store.statistics().merged_rows, 0);
}

TEST_F(Cells, EachTightClusterGetsACellAndEveryRowKeepsItsKey) {
  const support::Matrix rows = rough("tight_clusters");
  add(rows);
  const std::vector<float> found = radii();
  EXPECT_EQ(found.size(), 1 + 9);
  EXPECT_LT(std::ranges::max(std::span(found).subspan(1)), 0.2F);
  EXPECT_EQ(store.values(), rows.values);
  EXPECT_EQ(store.statistics().dead_rows, 0);
}

TEST_F(Cells, EqualRowsGetACellOfTheirOwnEvenAtTheRoot) {
  for (const char* name : {"zero_rows", "mostly_equal"}) {
    store.clear();
    add(rough(name));
    const std::vector<float> found = radii();
    ASSERT_EQ(found.size(), 2) << name;
    EXPECT_EQ(found[1], 0) << name;
  }
}

TEST_F(Cells, SmallAddsLeaveAtMostOneUnfilledTileInEachBin) {
  const support::Matrix rows = rough("tight_clusters");
  add(rows.slice(0, 6'000));
  for (int64_t first = 6'000; first < rows.rows; first += 50) add(rows.slice(first, 50));
  EXPECT_LE(store.statistics().segments, rows.rows / kTileRows + 9 + 3);
  EXPECT_EQ(store.values(), rows.values);
}

TEST_F(Cells, NewClustersGetCellsAndReuseThoseOfRemovedOnes) {
  for (int era = 0; era < 4; ++era) {
    if (era > 0) store.erase(run_of((era - 1) * kShape.rows, kShape.rows));
    add(rough("tight_clusters", era));
    const std::vector<float> found = radii();
    EXPECT_LT(found.size(), 1 + 3 * 9);
    EXPECT_EQ(
        std::ranges::count_if(std::span(found).subspan(1), [](float radius) { return radius > 0 && radius < 0.2F; }), 9)
        << "era " << era;
  }
}

TEST_F(Cells, SortingIsPutOffWhileTheBudgetIsFull) {
  const support::Matrix rows = rough("tight_clusters");
  add(rows.slice(0, 6'000));
  store.reserve(rows.rows + 10 * kTileRows);
  backend->accounts().set_budget(Pool::host, backend->accounts().usage(Pool::host).live + 100'000);
  add(rows.slice(6'000, 6'000));
  EXPECT_EQ(store.values(), rows.values);
  backend->accounts().set_budget(Pool::host, kUnlimited);
  add(rows.slice(0, 1));
  EXPECT_FALSE(store.wants_merge(MergeGoal::routine));
}

}  // namespace
}  // namespace nearside::test
