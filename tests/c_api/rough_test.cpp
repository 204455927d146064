// Exact search on rough data, which the index sorts into cells, while it changes.
#include "tests/support/rough.hpp"

#include <set>

#include "tests/c_api/harness.hpp"

namespace nearside::abi {
namespace {

/// An IDMap2 index, and the rows that it should have in the order that decides ties.
class RoughModel {
 public:
  RoughModel(Index index, Measure measure, int dim) : index_(std::move(index)), measure_(measure), rows_(0, dim) {}

  void append(const Matrix& rows) {
    const Ids ids = run_of(next_id_, rows.rows);
    add(index_, rows, ids);
    rows_.append(rows.row(0), rows.rows);
    ids_.insert(ids_.end(), ids.begin(), ids.end());
    next_id_ += rows.rows;
  }

  void replace_some(const Matrix& rows, Random& random) {
    const int64_t step = rows_.rows / rows.rows;
    Ids ids;
    for (int64_t i = 0; i < rows.rows; ++i) {
      const int64_t position = i * step + random.below(step);
      ids.push_back(ids_[position]);
      std::copy_n(rows.row(i), rows.dim, rows_.row(position));
    }
    upsert(index_, rows, ids);
  }

  void remove_some(double share, Random& random) {
    const Bitmap gone(next_id_, share, random.bits());
    remove_ids(index_, gone.selector());
    Matrix rows(0, rows_.dim);
    for (int64_t i = 0; i < rows_.rows; ++i) {
      if (!gone.has(ids_[i])) rows.append(rows_.row(i));
    }
    rows_ = std::move(rows);
    std::erase_if(ids_, [&](idx_t id) { return gone.has(id); });
  }

  void check(const Matrix& queries, int64_t k) const {
    SCOPED_TRACE(testing::Message() << queries.rows << " queries, k " << k);
    expect_same(search(index_, queries, k), labelled(nearest(measure_, rows_, queries, k), ids_));
  }

  void check_filters(const Matrix& queries, int64_t k, double share, Random& random) const {
    SCOPED_TRACE(testing::Message() << queries.rows << " queries, k " << k << ", filter " << share);
    const Bitmap kept(next_id_, share, random.bits());
    const auto among = [&](bool all_queries) {
      return labelled(
          nearest(measure_, rows_, queries, k,
                  [&](int64_t query, int64_t row) { return (!all_queries && query % 3 == 0) || kept.has(ids_[row]); }),
          ids_);
    };
    expect_same(search_among(index_, queries, k, kept.selector()), among(true));
    const Filter filter = prepare(index_, kept.selector());
    std::vector<const nearside_filter*> each(queries.rows, filter);
    for (size_t query = 0; query < each.size(); query += 3) each[query] = nullptr;
    Options options;
    options.filters = each.data();
    options.filter_count = std::ssize(each);
    expect_same(search(index_, queries, k, options), among(false));
  }

  FaissIndex* index() const { return index_; }

 private:
  Index index_;
  Measure measure_;
  Matrix rows_;
  Ids ids_;
  idx_t next_id_ = 0;
};

class Rough : public OnBackend {
 protected:
  /// A GPU needs more work before it screens at all.
  static int64_t scaled(int64_t count) { return on_gpu() ? 5 * count : count; }

  void check_changes(const support::Generator& generator, int dim, Random& random) {
    const Measure measure = random.below(3) == 0 ? Measure::inner_product : Measure::l2;
    SCOPED_TRACE(testing::Message() << generator.name << ", d " << dim << ", measure " << static_cast<int>(measure));
    const int64_t rows = scaled(8'000);
    const Dataset data = support::make_dataset(generator, {rows + 1'000, dim, scaled(16)}, random.bits());
    RoughModel model(empty_index(dim, measure, "IDMap2,"), measure, dim);
    model.append(data.base.slice(0, rows));
    model.check(data.queries, 10);
    model.check(data.queries.slice(0, 1), 5);
    for (int64_t first = rows; first < rows + 500; first += 100) model.append(data.base.slice(first, 100));
    model.remove_some(0.05, random);
    model.replace_some(data.base.slice(rows + 500, 500), random);
    model.check(data.queries, 150);
    model.check(data.queries.slice(0, 3), 20);
    model.check_filters(data.queries, 7, 0.5, random);
    model.check_filters(data.queries, 7, 0.002, random);
    model.remove_some(0.3, random);
    must(nearside_index_trim(model.index()));
    model.check(data.queries, 1);
  }
};
NEARSIDE_ON_BOTH_BACKENDS(Rough);

TEST_P(Rough, EveryKindEqualsThePlainLoopThroughAddsUpsertsAndRemovals) {
  Random random(setting("NEARSIDE_SEED", 1));
  for (const support::Generator& generator : support::kRoughGenerators) {
    check_changes(generator, on_gpu() ? std::array{20, 64, 128, 200}[random.below(4)] : 12, random);
  }
}

TEST_P(Rough, RowsOfAFewDimensionsEqualThePlainLoopThroughAddsUpsertsAndRemovals) {
  if (!on_gpu()) GTEST_SKIP() << "the CPU has no path of their own";
  Random random(setting("NEARSIDE_SEED", 3));
  int dim = 0;
  for (const support::Generator& generator : support::kRoughGenerators) check_changes(generator, ++dim, random);
}

TEST_P(Rough, MixedKindsEqualThePlainLoopAsTheDataDrifts) {
  Random random(setting("NEARSIDE_SEED", 2));
  for (const Measure measure : {Measure::l2, Measure::inner_product}) {
    const int dim = on_gpu() ? 96 : 8;
    RoughModel model(empty_index(dim, measure, "IDMap2,"), measure, dim);
    Matrix queries(0, dim);
    for (int era = 0; era < 8; ++era) {
      const support::Generator& generator =
          era % 2 == 0 ? support::kRoughGenerators[random.below(support::kRoughGenerators.size())]
                       : support::kGenerators[random.below(support::kGenerators.size())];
      SCOPED_TRACE(testing::Message() << "era " << era << ": " << generator.name);
      const Dataset data = support::make_dataset(generator, {scaled(3'000), dim, scaled(2)}, random.bits());
      model.append(data.base);
      queries.append(data.queries.row(0), data.queries.rows);
      model.remove_some(0.2, random);
      model.check(queries, 1 + random.below(40));
      model.check(data.queries.slice(0, 2), 3);
    }
  }
}

TEST_P(Rough, ValuesOfEveryMagnitudeEqualThePlainLoopOnceSorted) {
  for (const support::Generator& generator : support::kGenerators) {
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      SCOPED_TRACE(testing::Message() << generator.name << ", measure " << static_cast<int>(measure));
      const Dataset data = support::make_dataset(generator, {scaled(4'200), on_gpu() ? 200 : 5, scaled(8)}, 3);
      const Index index = flat(data.base, measure);
      const Found truth = nearest(measure, data.base, data.queries, 6);
      expect_same(search(index, data.queries, 6), truth);
      expect_same(search(index, data.queries.slice(0, 2), 6), part_of(truth, 0, 2, 6));
    }
  }
}

// More queries than a block of the screen takes, and enough tiles to go round its ring.
TEST_P(Rough, FewRowsSurviveTheScreen) {
  if (!on_gpu()) GTEST_SKIP() << "tests/cpu has a smaller test of this";
  for (const support::Generator& generator : support::kRoughGenerators) {
    for (const auto& [measure, dim] : {std::pair{Measure::l2, 128}, {Measure::inner_product, 40}, {Measure::l2, 300}}) {
      SCOPED_TRACE(testing::Message() << generator.name << ", d " << dim);
      const Dataset data = support::make_dataset(generator, {100'000, dim, 1'500}, 4);
      const Index index = flat(data.base, measure);
      const nearside_statistics before = statistics(resources);
      const Found found = search(index, data.queries, 10);
      const nearside_statistics after = statistics(resources);
      EXPECT_LT((after.survivors - before.survivors) / data.queries.rows, 600);
      EXPECT_LT(after.slow_path_queries - before.slow_path_queries, 15);
      expect_same(part_of(found, 1'480, 20, 10), nearest(measure, data.base, data.queries.slice(1'480, 20), 10));
    }
  }
}

// Enough ids for a GPU to test them itself, and to gather the rows of the narrow selectors.
TEST_P(Rough, SelectorsOverManyIdsKeepExactlyTheirRows) {
  constexpr int64_t kRows = 140'001;
  const Dataset data = support::make_dataset("gaussian", {kRows, on_gpu() ? 64 : 4, scaled(on_gpu() ? 800 : 3)}, 6);
  Ids ids(kRows);
  for (int64_t i = 0; i < kRows; ++i) ids[i] = (i * 7'919) % kRows * 3 - 1'000;
  std::ranges::replace(ids, -1, -2);
  const Index index = mapped(data.base, ids);
  const Ids removed(ids.begin(), ids.begin() + 100);
  remove_ids(index, select_ids(removed));
  const auto check = [&](FaissIDSelector* selector, const std::function<bool(idx_t)>& has) {
    const Found truth = nearest(Measure::l2, data.base, data.queries.slice(0, 3), 9,
                                [&](int64_t, int64_t row) { return row >= 100 && has(ids[row]); });
    expect_same(part_of(search_among(index, data.queries, 9, selector), 0, 3, 9), labelled(truth, ids));
  };
  check(select_range(-500, 2'000), [](idx_t id) { return id >= -500 && id < 2'000; });
  for (const double share : {0.4, 0.003, 0.0}) {
    const Bitmap kept(2 * kRows, share, 7);
    check(kept.selector(), [&](idx_t id) { return id >= 0 && id < 2 * kRows && kept.has(id); });
  }
  const std::set<idx_t> listed(ids.begin() + 50, ids.begin() + 900);
  check(select_ids({listed.begin(), listed.end()}), [&](idx_t id) { return listed.contains(id); });
}

// Every row is exactly as far from every query, though no two are equal.
TEST_P(Rough, RowsThatAllTieComeInOrder) {
  Random random(5);
  for (const int dim : {24, 128, 333}) {
    Matrix rows(scaled(6'000), dim);
    for (float& value : rows.values) value = random.below(2) == 0 ? 1 : -1;
    const Matrix queries(scaled(30), dim);  // Under the inner product, they all share one scan.
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      const Index index = flat(rows, measure);
      const Found truth = nearest(measure, rows, queries.slice(0, 1), 300);
      for (const int64_t k : {1, 300}) {
        const Found found = search(index, queries, k);
        for (int64_t query = 0; query < queries.rows; ++query)
          expect_same(part_of(found, query, 1, k), part_of(truth, 0, 1, k));
      }
    }
  }
}

}  // namespace
}  // namespace nearside::abi
