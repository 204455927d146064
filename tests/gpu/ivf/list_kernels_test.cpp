// The bounds of the list screens, pair by pair, and each path by itself, whichever the planner would have picked.
#include <gtest/gtest.h>

#include <bit>
#include <numeric>

#include "core/ids/masks.hpp"
#include "core/lists/list_store.hpp"
#include "gpu/ivf/probed_lists.hpp"
#include "tests/gpu/flat/one_batch.hpp"
#include "tests/gpu/with_gpu.hpp"
#include "tests/support/datasets.hpp"

namespace nearside::gpu {
namespace {

using support::Matrix;

constexpr std::array kListScreens{ListScreen::half, ListScreen::int8_by_list, ListScreen::int8_by_query};
constexpr ListPath kDeferring{.screen = ListScreen::int8_by_list, .defers = true};

Rows all_rows(const Matrix& matrix) { return Rows::dense(matrix.row(0), matrix.rows, matrix.dim); }

/// The lower bound that a page's three give one of its rows, in ordered bits.
uint32_t bound_of_row(const PageBounds& bounds, uint32_t row) {
  const uint32_t least = bounds.best / kPageRows * kPageRows;
  if (least == 0 || row == bounds.best % kPageRows) return least;
  const uint32_t gap = (row == bounds.others % kPageRows ? bounds.others >> 18 : bounds.others >> 5) & 0x1FFF;
  const double sum = double{from_ordered_bits(least)} + std::bit_cast<float>(gap << 18);
  const auto nearest = static_cast<float>(sum);
  return ordered_bits(nearest > sum ? std::nextafter(nearest, -INFINITY) : nearest);
}

/// Runs a search, and brings its plan and bounds to the host.
class BoundsSpy final : public SearchMethod {
 public:
  explicit BoundsSpy(ProbedLists& method) : method_(method) {}

  size_t plan(const SearchShape& shape, size_t room) override { return method_.plan(shape, room); }
  Staging start(const SearchShape& shape, std::byte* block) override { return method_.start(shape, block); }
  void accept(const KernelQueue& queue, const Rows& piece, uint32_t offset) override {
    method_.accept(queue, piece, offset);
  }
  void answer(const KernelQueue& queue, const SearchContext& batch, int64_t first) override {
    method_.answer(queue, batch, first);
    const auto read = [&]<typename T>(std::vector<T>& to, const T* from, size_t each) {
      to.resize(batch.queries.count * each);
      if (!to.empty()) queue.runtime.copy(to.data(), from, sizeof(T) * to.size(), queue.stream);
    };
    const ListSearch& search = method_.arguments();
    read(probed, search.probed, search.probes);
    read(probes, search.plan, search.probes);
    read(bounds, search.bounds, search.max_pages);
    queue.runtime.wait_for_stream(queue.stream);
  }

  std::vector<int64_t> probed;
  std::vector<Probe> probes;
  std::vector<PageBounds> bounds;

 private:
  ProbedLists& method_;
};

/// A search's settings. Query q has a mask of one row in kept_one_in[q % size], or none where that is 0.
struct ListCase {
  uint32_t nprobe = 1;
  int64_t k = 10;
  std::vector<int> kept_one_in = {};
  bool probes_on = true;
  uint64_t max_codes = UINT64_MAX;
};

/// A data set in lists. The centroids are zeros, and some of its rows.
class StoredLists {
 public:
  StoredLists(std::shared_ptr<Gpu> gpu, support::Dataset data, Metric metric, int64_t lists, const Quantizer& encoder)
      : gpu_(std::move(gpu)),
        data_(std::move(data)),
        measure_(metric == Metric::l2 ? support::Measure::l2 : support::Measure::inner_product),
        centroids_([&] {
          Matrix centroids(lists, data_.base.dim);
          for (int64_t i = 1; i < lists; ++i) {
            std::copy_n(data_.base.row(i * data_.base.rows / lists), centroids.dim, centroids.row(i));
          }
          return centroids;
        }()),
        homes_(support::nearest(measure_, centroids_, data_.base, 1).labels),
        store_(metric, TileStore::of(backend_of(*gpu_), all_rows(centroids_), metric), encoder, !encoder.is_float32()),
        metric_(metric) {
    store_.write_to_lists(all_rows(data_.base), {}, homes_, {});
    if (!encoder.is_float32()) store_.read(run_of(0, data_.base.rows), data_.base.values.data());
  }

  /// Removes every `step`-th row. With `merge`, others then move into the holes.
  void remove(int64_t step, bool merge) {
    std::vector<int64_t> keys;
    for (int64_t key = 0; key < data_.base.rows; key += step) {
      if (std::exchange(homes_[key], -1) >= 0) keys.push_back(key);
    }
    store_.erase(keys);
    while (merge && store_.merge(MergeGoal::reclaim)) {
    }
  }

  /// No row's cost is below its bound. A narrow mask gives most of the rows that it keeps a bound of their own.
  void check_bounds(ListScreen screen, int kept_one_in) const {
    SCOPED_TRACE(testing::Message() << "screen " << static_cast<int>(screen) << ", 1 in " << kept_one_in);
    const auto lists = static_cast<uint32_t>(centroids_.rows);
    std::optional<BoundsSpy> spy;
    run({.screen = screen}, {.nprobe = lists, .k = 1, .kept_one_in = {kept_one_in}, .probes_on = false}, &spy);
    std::vector<std::vector<int64_t>> members(lists);
    for (int64_t row = 0; row < data_.base.rows; ++row) members[homes_[row]].push_back(row);
    for (size_t at = 0; at < spy->probes.size(); ++at) {
      const auto query = static_cast<int64_t>(at / lists);
      const std::vector<int64_t>& rows = members.at(spy->probed[at]);
      ASSERT_EQ(spy->probes[at].rows, rows.size());
      const size_t first =
          spy->bounds.size() / data_.queries.rows * query + spy->probes[at].end - ceil_div(rows.size(), kPageRows);
      for (size_t i = 0; i < rows.size(); ++i) {
        if (!is_kept(kept_one_in, rows[i])) continue;
        const float distance =
            support::distance(measure_, data_.queries.row(query), data_.base.row(rows[i]), centroids_.dim);
        const uint32_t bound = bound_of_row(spy->bounds[first + i / kPageRows], i % kPageRows);
        ASSERT_LE(bound, make_key(metric_, distance, 0) >> 32)
            << "query " << query << ", row " << i << " of list " << spy->probed[at] << ": bound "
            << from_ordered_bits(bound) << ", distance " << distance;
      }
    }
  }

  void check_results(std::span<const ListPath> paths, const ListCase& asked) const {
    const std::vector<char> scanned = lists_scanned(asked);
    const support::Found truth =
        support::nearest(measure_, data_.base, data_.queries, asked.k, [&](int64_t query, int64_t row) {
          return homes_[row] >= 0 && scanned[query * centroids_.rows + homes_[row]] != 0 &&
                 is_kept(share_of(asked, query), row);
        });
    for (const ListPath& path : paths) {
      const support::Found found = run(path, asked);
      const auto wrong = std::ranges::mismatch(found.labels, truth.labels).in1;
      ASSERT_TRUE(wrong == found.labels.end() && found.distances == truth.distances)
          << "screen " << static_cast<int>(path.screen) << ", chooses " << path.chooses << ", gathers " << path.gathers
          << ", defers " << path.defers << ", near " << path.near_probes << ", groups of " << path.centroid_group_rows
          << ", by warp " << path.ranks_by_warp << ", shifts of " << path.shift_pages << ", nprobe " << asked.nprobe
          << ", k " << asked.k << ", 1 in " << testing::PrintToString(asked.kept_one_in) << ": result "
          << wrong - found.labels.begin();
    }
  }

  /// The rows that are scored in float32, for each query.
  uint64_t survivors(const ListPath& path, const ListCase& asked) const {
    const auto counted = [&] {
      gpu_->resources->collect_counters();
      return gpu_->resources->accounts()->read(Counter::survivors);
    };
    const uint64_t before = counted();
    check_results({&path, 1}, asked);
    return (counted() - before) / data_.queries.rows;
  }

 private:
  static bool is_kept(int one_in, int64_t row) { return one_in == 0 || support::Random(row).below(one_in) == 0; }
  static int share_of(const ListCase& asked, int64_t query) {
    return asked.kept_one_in.empty() ? 0 : asked.kept_one_in[query % asked.kept_one_in.size()];
  }

  /// [query][list], by the rule of ProbeBudget.
  std::vector<char> lists_scanned(const ListCase& asked) const {
    const int64_t lists = centroids_.rows;
    const support::Found order = support::nearest(measure_, centroids_, data_.queries, lists);
    std::vector<char> scanned(order.labels.size());
    for (int64_t query = 0; query < data_.queries.rows; ++query) {
      const std::span own = std::span(order.labels).subspan(query * lists, lists);
      if (own[0] < 0) continue;
      std::vector<uint64_t> selected(lists);
      for (int64_t row = 0; row < data_.base.rows; ++row) {
        if (homes_[row] >= 0 && is_kept(asked.probes_on ? share_of(asked, query) : 0, row)) ++selected[homes_[row]];
      }
      uint64_t budget = 0;
      for (const int64_t list : own.first(asked.nprobe)) budget += store_.list_size(list);
      const uint32_t all = store_.scan_of(asked.nprobe, {asked.max_codes}, /*probes_on=*/true).budget.all_rows;
      budget = std::reduce(selected.begin(), selected.end()) <= all ? UINT64_MAX : std::min(budget, asked.max_codes);
      uint64_t seen = 0;
      for (const int64_t list : own) {
        scanned[query * lists + list] = static_cast<char>(seen < budget);
        seen += selected[list];
      }
    }
    return scanned;
  }

  support::Found run(const ListPath& path, const ListCase& asked, std::optional<BoundsSpy>* spy = nullptr) const {
    std::vector<std::vector<uint32_t>> words;
    for (const int one_in : asked.kept_one_in) {
      std::vector<uint32_t>& own = words.emplace_back(one_in > 0 ? mask_words(data_.base.rows) : 0);
      for (int64_t row = 0; row < data_.base.rows && one_in > 0; ++row)
        own[row / 32] |= uint32_t{is_kept(one_in, row)} << row % 32;
    }
    std::vector<RowMask> masks(words.size() > 1 ? data_.queries.rows : words.size());
    for (size_t i = 0; i < masks.size(); ++i) {
      if (const std::vector<uint32_t>& own = words[i % words.size()]; !own.empty()) {
        masks[i] = {.host = own.data(), .selected = count_members(own)};
      }
    }
    const ListStore::Pinned pinned = store_.pin(/*outlives_call=*/false);
    const ListScan scan = store_.scan_of(asked.nprobe, {asked.max_codes}, asked.probes_on && !masks.empty());
    ProbedLists method(*gpu_, pinned.lists, scan, masks, path);
    support::Found found(data_.queries.rows, asked.k);
    const Search search{all_rows(data_.queries), asked.k, found.distances.data(), found.labels.data(), masks};
    run_search(*gpu_, method.target(), spy != nullptr ? static_cast<SearchMethod&>(spy->emplace(method)) : method,
               search);
    return found;
  }

  std::shared_ptr<Gpu> gpu_;
  support::Dataset data_;
  support::Measure measure_;
  Matrix centroids_;
  std::vector<int64_t> homes_;  ///< The list of each row, or -1 once it is removed.
  ListStore store_;
  Metric metric_;
};

class ListKernels : public WithGpu {
 protected:
  /// Calls check(StoredLists&) for both metrics, with float32 rows unless a scalar code is named.
  template <typename Check>
  void on(const support::Dataset& data, int64_t lists, Check check, std::string_view code = "") {
    const int dim = data.base.dim;
    for (const Metric metric : {Metric::l2, Metric::inner_product}) {
      SCOPED_TRACE(testing::Message() << dim << " dimensions, metric " << static_cast<int>(metric));
      StoredLists stored(gpu, data, metric, lists,
                         code.empty() ? Quantizer::floats(dim) : Quantizer::scalar(dim, code).value());
      check(stored);
    }
  }
  template <typename Check>
  void on(std::string_view generator, const support::Shape& shape, int64_t lists, Check check) {
    SCOPED_TRACE(generator);
    on(support::make_dataset(generator, shape, ++seed_), lists, check);
  }

  static void check_bounds(const StoredLists& stored) {
    for (const ListScreen screen : kListScreens) {
      for (const int kept_one_in : {0, 13}) stored.check_bounds(screen, kept_one_in);
    }
  }

  static std::vector<ListPath> paths(bool chooses) {
    std::vector<ListPath> all{{.chooses = chooses}, {ListScreen::int8_by_list, chooses, false, true}};
    for (const ListScreen screen : kListScreens) all.push_back({screen, chooses});
    return all;
  }
  static void check_unmasked(const StoredLists& stored, const ListCase& asked) {
    for (const bool chooses : {false, true}) stored.check_results(paths(chooses), asked);
    std::vector<ListPath> batched = paths(/*chooses=*/false);
    for (size_t i = 0; i < batched.size(); ++i) {
      batched[i].centroid_group_rows = i % 2 == 0 ? 8 : 16;
      batched[i].ranks_by_warp = batched[i].screen != ListScreen::none;
    }
    stored.check_results(batched, asked);
  }
  static void check_shifts(const StoredLists& stored, const ListCase& asked, uint32_t pages) {
    std::vector<ListPath> shifted{{ListScreen::half}, {ListScreen::int8_by_list}, kDeferring, kDeferring};
    shifted.back().centroid_group_rows = 8;
    shifted.back().ranks_by_warp = true;
    for (ListPath& path : shifted) path.shift_pages = pages;
    stored.check_results(shifted, asked);
  }
  static constexpr std::array<ListPath, 2> kGathering{
      {{ListScreen::none, true, true}, {ListScreen::int8_by_list, true, true}}};
  static void check_masked(const StoredLists& stored, const ListCase& asked) {
    stored.check_results(paths(/*chooses=*/true), asked);
    stored.check_results(kGathering, asked);
    // These leave some queries short of nearest lists, and of room for their probes.
    std::vector<ListPath> cramped = paths(/*chooses=*/true);
    for (ListPath& path : cramped) {
      path.near_probes = 3 * asked.nprobe;
      path.max_probes = 6 * asked.nprobe;
    }
    stored.check_results(cramped, asked);
    cramped[0].centroid_group_rows = 16;
    stored.check_results({cramped.data(), 1}, asked);
  }
  uint64_t seed_ = 0;
};

TEST_F(ListKernels, BoundsHoldForEveryPairOfEveryKindOfData) {
  for (const support::Generator& generator : support::kGenerators) {
    for (const support::Shape& shape : {support::Shape{1100, 128, 21}, {500, 333, 10}})
      on(generator.name, shape, 9, check_bounds);
  }
}

TEST_F(ListKernels, BoundsHoldForEveryPairOfEveryShape) {
  for (const int dim : {32, 33, 64, 96, 256, 768, 1025, 1536, 3072}) {
    on("wide_dimensions", {300, dim, dim <= 256 ? 50 + dim : 41}, 3, check_bounds);
  }
  on("clusters", {30'000, 40, 8}, 2, check_bounds);
}

// Rotated, such vectors have all their values near the greatest, which makes the integer products as large as can be.
TEST_F(ListKernels, BoundsHoldWhereOneDimensionCarriesEverything) {
  support::Dataset data = support::make_dataset("gaussian", {600, 2048, 16}, 1);
  support::reshape::each_row(data, [](float* x, int64_t i) {
    for (int j = 0; j < 2048; ++j) x[j] *= j % 1024 == i % 4 ? 1.0F : 0x1p-12F;
  });
  on(data, 1, check_bounds);
}

TEST_F(ListKernels, EveryPathEqualsThePlainLoopOnEveryKindOfData) {
  for (const support::Generator& generator : support::kGenerators) {
    on(generator.name, {4'000, 72, 67}, 20, [](const StoredLists& stored) {
      check_unmasked(stored, {.nprobe = 5});
      check_unmasked(stored, {.nprobe = 3, .kept_one_in = {3, 0, 40}, .probes_on = false});
    });
  }
}

TEST_F(ListKernels, EveryPathEqualsThePlainLoopAtEveryKAndAfterRemovals) {
  for (const int64_t queries : {1, 37}) {
    on("clusters", {40'000, 36, queries}, queries == 1 ? 7 : 1'100, [&](StoredLists& stored) {
      for (const int64_t k : {1, 130, 3'000}) check_unmasked(stored, {.nprobe = queries == 1 ? 6U : 1'050U, .k = k});
      for (const bool merge : {false, true}) {
        stored.remove(merge ? 7 : 3, merge);
        check_unmasked(stored, {.nprobe = 4});
        check_masked(stored, {.nprobe = 2, .kept_one_in = {5}});
      }
    });
  }
}

// A query has about 40 pages, so the least shifts hold one query or none.
TEST_F(ListKernels, ShiftsOfEverySizeEqualThePlainLoopOnEveryKindOfData) {
  for (const support::Generator& generator : support::kGenerators) {
    on(generator.name, {4'000, 72, 41}, 20, [](const StoredLists& stored) {
      for (const uint32_t pages : {30U, 500U, 1'900U}) check_shifts(stored, {.nprobe = 5}, pages);
      check_shifts(stored, {.nprobe = 3, .kept_one_in = {3, 0, 40}, .probes_on = false}, 400);
    });
  }
}

// Short enough for compute-sanitizer.
TEST_F(ListKernels, SmallListsOnEveryPath) {
  on("clusters", {2'000, 40, 9}, 150, [](const StoredLists& stored) {
    check_unmasked(stored, {.nprobe = 6, .k = 70});
    check_shifts(stored, {.nprobe = 6}, 50);
  });
  on("clusters", {1'400, 6, 9}, 700, [](const StoredLists& stored) {
    stored.check_results(std::array{ListPath{.centroid_group_rows = 8}}, {.nprobe = 9, .k = 5});
  });
}

// Equal centroids overflow the shortlist, and 193 probes are too many for it.
TEST_F(ListKernels, AFewQueriesChooseTheNearestListsOfEveryKindOfData) {
  const std::array choosing{ListPath{.chooses = true}};
  for (const support::Generator& generator : support::kGenerators) {
    on(generator.name, {7'000, 6, 3}, 5'000, [&](const StoredLists& stored) {
      for (const uint32_t nprobe : {1U, 33U, 192U, 193U}) stored.check_results(choosing, {.nprobe = nprobe, .k = 400});
    });
  }
}

// A list has few rows here, and all are results, so a list that is wrongly chosen shows.
TEST_F(ListKernels, TheCentroidsScreenFindsTheNearestListsOfEveryKindOfData) {
  const std::array both{ListPath{.centroid_group_rows = 8}, ListPath{.centroid_group_rows = 16}};
  for (const support::Generator& generator : support::kGenerators) {
    for (const support::Shape& shape : {support::Shape{1'400, 5, 20}, {1'400, 100, 131}}) {
      on(generator.name, shape, 700, [&](const StoredLists& stored) {
        for (const uint32_t nprobe : {1U, 9U, 70U}) stored.check_results(both, {.nprobe = nprobe, .k = 200});
      });
    }
  }
}

TEST_F(ListKernels, EveryPathProbesOnAlikeOnEveryKindOfData) {
  for (const support::Generator& generator : support::kGenerators) {
    on(generator.name, {3'000, 40, 35}, 50, [](const StoredLists& stored) {
      check_masked(stored, {.nprobe = 3, .kept_one_in = {3}});
      check_masked(stored, {.nprobe = 2, .k = 40, .kept_one_in = {2, 0, 6, 11, 500, 1'000'000}});
    });
  }
}

TEST_F(ListKernels, MasksOfEveryWidthEqualThePlainLoop) {
  support::Dataset data = support::make_dataset("clusters", {20'000, 48, 270}, 1);
  data.queries.row(5)[7] = NAN;
  on(data, 1'500, [](const StoredLists& stored) {
    check_unmasked(stored, {.nprobe = 20});
    for (const int kept_one_in : {1, 3, 14, 200, 10'000'000})
      check_masked(stored, {.nprobe = 20, .kept_one_in = {kept_one_in}});
    check_masked(stored, {.nprobe = 20, .k = 300, .kept_one_in = {4}, .max_codes = 100});
  });
}

TEST_F(ListKernels, OtherCodesAreGatheredAndScreened) {
  const std::array own{ListPath{.chooses = true}, ListPath{ListScreen::half, true}, kGathering[0], kGathering[1]};
  on(
      support::make_dataset("clusters", {5'000, 19, 40}, 1), 30,
      [&](const StoredLists& stored) {
        stored.check_results(own, {.nprobe = 2, .kept_one_in = {5, 9}});
      },
      "SQfp16");
}

TEST_F(ListKernels, Int8NarrowsOrdinaryDataAtAnyScale) {
  for (const char* generator : {"gaussian", "clusters", "scale_1e12", "scale_1e_12", "wide_dimensions"}) {
    on(generator, {10'000, 128, 140}, 8, [](const StoredLists& stored) {
      for (const ListScreen screen : {ListScreen::int8_by_list, ListScreen::int8_by_query}) {
        EXPECT_LT(stored.survivors({screen}, {.nprobe = 4}), 600U) << "screen " << static_cast<int>(screen);
      }
    });
  }
}

TEST_F(ListKernels, TightClustersWithinAListAreLeftToTheHalfScreen) {
  support::Dataset data = support::make_dataset("gaussian", {20'000, 128, 140}, 1);
  support::Random random(1);
  support::reshape::around_centres(data, random, 6, 0.2F);
  uint64_t alone = 0;
  uint64_t deferred = 0;
  on(data, 1, [&](const StoredLists& stored) {
    alone += stored.survivors({ListScreen::int8_by_list}, {});
    deferred += stored.survivors(kDeferring, {});
  });
  EXPECT_LT(2 * deferred, alone);
}

}  // namespace
}  // namespace nearside::gpu
