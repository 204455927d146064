// The bound, pair by pair, and each path of a search by itself, whichever the planner would have picked.
#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "gpu/store/encode.hpp"
#include "tests/gpu/flat/close_calls.hpp"
#include "tests/gpu/flat/one_batch.hpp"
#include "tests/gpu/with_gpu.hpp"

namespace nearside::gpu {
namespace {

using support::Matrix;
using support::Measure;
using support::Shape;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Rows rows_of(const Matrix& matrix, int64_t first, int64_t count) {
  return Rows::dense(matrix.row(first), count, matrix.dim);
}

/// A data set in a store. It is added in parts, so that later rows meet a centering that was fitted without them.
class Stored {
 public:
  Stored(std::shared_ptr<Gpu> gpu, support::Dataset data, Metric metric)
      : gpu_(std::move(gpu)),
        data_(std::move(data)),
        metric_(metric),
        store_(backend_of(*gpu_), data_.base.dim, metric) {
    const int64_t head = data_.base.rows * 3 / 5;
    store_.write(rows_of(data_.base, 0, head), {}, {});
    store_.write(rows_of(data_.base, head, data_.base.rows - head), {}, {});
  }

  /// Each row's bound, as the scan for a few queries finds it, is no less than what its distance implies.
  void check_row_bounds() {
    for (int64_t first = 0; first < queries(); first += kFewQueries) {
      const int64_t count = std::min<int64_t>(kFewQueries, queries() - first);
      const OneBatch batch(gpu_, store_, rows_of(data_.queries, first, count), 1, Path::few);
      batch.run([&](const BatchKernels& kernels, Lease&) {
        kernels.prepare(batch.source());
        kernels.few_scan();
      });
      const size_t padded = round_up(rows(), kTileRows);
      const std::vector bounds = batch.read(batch.space().few.bounds, count * padded);
      const std::vector sides = batch.read(batch.space().queries.bounds, count);
      for (int64_t q = 0; q < count; ++q) {
        row_bounds_.emplace_back(&bounds[q * padded], &bounds[q * padded] + rows());
        std::vector<float>& least = least_scores_.emplace_back();
        if (sides[q].kind != QueryKind::ordinary) continue;
        for (int64_t row = 0; row < rows(); ++row) {
          least.push_back(score_threshold(sides[q], first + q, row));
          ASSERT_GE(bounds[q * padded + row], least.back()) << "query " << first + q << ", row " << row;
        }
      }
    }
  }

  /// The tensor cores list every row whose bound reaches the threshold, and give its group its greatest bound.
  /// Query q's threshold keeps 1 / 2^(q % 8) of the rows, or more.
  void check_candidates() const {
    const OneBatch batch(gpu_, store_, rows_of(data_.queries, 0, queries()), 1, Path::tensor);
    const CandidateLists& lists = batch.space().refine.candidates;
    std::vector<float> thresholds(queries(), kInfinity);
    for (int64_t q = 0; q < queries(); ++q) {
      std::vector<float> least = least_scores_[q];
      std::ranges::sort(least, std::greater());
      if (!least.empty()) thresholds[q] = least[(least.size() - 1) >> q % 8];
    }
    batch.run([&](const BatchKernels& kernels, Lease& lease) {
      kernels.prepare(batch.source());
      upload(lease, lists.thresholds, thresholds);
      kernels.screen();
    });
    const std::vector counts = batch.read(lists.counts, queries());
    const std::vector entries = batch.read(lists.lists, queries() * lists.capacity);
    for (int64_t q = 0; q < queries(); ++q) {
      if (least_scores_[q].empty()) continue;
      ASSERT_LE(counts[q], lists.capacity);
      std::vector<Candidates> groups(mask_words(rows()));
      for (const Candidates& entry : std::span(&entries[q * lists.capacity], counts[q])) groups.at(entry.group) = entry;
      for (int64_t row = 0; row < rows(); ++row) {
        if (least_scores_[q][row] < thresholds[q]) continue;
        const Candidates& group = groups[row / kGroupRows];
        ASSERT_NE(group.rows >> row % kGroupRows & 1, 0) << "query " << q << " lost row " << row;
        const auto first = row_bounds_[q].begin() + row / kGroupRows * kGroupRows;
        const auto last = first + std::min<int64_t>(kGroupRows, row_bounds_[q].end() - first);
        ASSERT_EQ(group.bound, *std::max_element(first, last)) << "query " << q << ", row " << row;
      }
    }
  }

  /// One row in `kept_one_in` passes the mask.
  void check_results(Path path, uint32_t k, int kept_one_in = 1) const {
    SCOPED_TRACE(testing::Message() << "path " << static_cast<int>(path) << ", k " << k << ", 1 in " << kept_one_in);
    const int64_t count = path == Path::few ? std::min<int64_t>(1 + k % kFewQueries, queries()) : queries();
    const OneBatch batch(gpu_, store_, rows_of(data_.queries, 0, count), k, path, mask_of(kept_one_in));
    if (path == Path::few && k > batch.plan().scan_blocks) return;  // On a small card. Plans keep to a quarter of that.
    batch.run([&](const BatchKernels& kernels, Lease&) { kernels.run(batch.source()); });
    expect_results(batch, nearest(count, k, kept_one_in));
  }

  /// Leaves every query to the tiled scan. With `tight`, its limit is its k-th result, which so is lost if the float16
  /// bound on it is too low by any amount.
  void check_tiled_scan(uint32_t k, bool tight, int kept_one_in = 1) const {
    SCOPED_TRACE(testing::Message() << "k " << k << ", tight " << tight << ", 1 in " << kept_one_in);
    const OneBatch batch(gpu_, store_, rows_of(data_.queries, 0, queries()), k, Path::tensor, mask_of(kept_one_in));
    const ExactScan& scan = batch.space().exact;
    ASSERT_GT(scan.tiled.blocks, 0);
    const support::Found truth = nearest(queries(), k, kept_one_in);
    std::vector<uint32_t> numbers(queries());
    std::iota(numbers.rbegin(), numbers.rend(), 0);
    std::vector<Key> limits(queries(), kNoKey);
    for (int64_t q = 0; q < queries() && tight; ++q) {
      if (const int64_t last = (q + 1) * k - 1; truth.labels[last] >= 0)
        limits[q] = make_key(metric_, truth.distances[last], static_cast<uint32_t>(truth.labels[last]));
    }
    const std::vector count{static_cast<uint32_t>(queries())};
    batch.run([&](const BatchKernels& kernels, Lease&) { kernels.prepare(batch.source()); });
    batch.run([&](const BatchKernels&, Lease& lease) {
      upload(lease, scan.only.numbers, numbers);
      upload(lease, scan.only.count, count);
      upload(lease, scan.tiled.limits, limits);
    });
    batch.run([&](const BatchKernels& kernels, Lease&) { kernels.exact_scan(); });
    expect_results(batch, truth);
  }

  /// Returns how many cells that gives. Only check_tiled_scan() with no mask follows the rows to their new slots.
  uint32_t sort_rows() {
    while (store_.wants_merge(MergeGoal::routine) && store_.merge(MergeGoal::routine)) {
    }
    return store_.pin(/*outlives_call=*/false).view.cells;
  }

  uint32_t exact_team() const {
    return OneBatch(gpu_, store_, rows_of(data_.queries, 0, queries()), 1, Path::exact).plan().exact_keys.lists;
  }

 private:
  int64_t rows() const { return data_.base.rows; }
  int64_t queries() const { return data_.queries.rows; }
  Measure measure() const { return metric_ == Metric::l2 ? Measure::l2 : Measure::inner_product; }

  static bool is_kept(int64_t row, int one_in) { return support::Random(row).below(one_in) == 0; }

  std::vector<uint32_t> mask_of(int kept_one_in) const {
    std::vector<uint32_t> mask(kept_one_in > 1 ? mask_words(rows()) : 0);
    for (int64_t row = 0; row < rows() && !mask.empty(); ++row)
      mask[row / 32] |= uint32_t{is_kept(row, kept_one_in)} << row % 32;
    return mask;
  }

  support::Found nearest(int64_t count, uint32_t k, int kept_one_in) const {
    return support::nearest(measure(), data_.base, data_.queries.slice(0, count), k,
                            [&](int64_t, int64_t row) { return is_kept(row, kept_one_in); });
  }

  static void expect_results(const OneBatch& batch, const support::Found& truth) {
    ASSERT_EQ(batch.read(batch.labels(), truth.labels.size()), truth.labels);
    ASSERT_EQ(batch.read(batch.distances(), truth.distances.size()), truth.distances);
  }

  float score_threshold(const QueryBounds& side, int64_t query, int64_t row) const {
    const float distance = support::distance(measure(), data_.queries.row(query), data_.base.row(row), data_.base.dim);
    const double score = side.offset - side.slope * cost_of(make_key(metric_, distance, 0));
    const auto nearest = static_cast<float>(score);
    return nearest > score ? std::nextafter(nearest, -kInfinity) : nearest;
  }

  std::shared_ptr<Gpu> gpu_;
  support::Dataset data_;
  Metric metric_;
  TileStore store_;
  std::vector<std::vector<float>> row_bounds_;
  std::vector<std::vector<float>> least_scores_;  ///< None for a query that is not screened.
};

class Kernels : public WithGpu {
 protected:
  /// Calls check(Stored&) for both metrics. `make(shape, seed)` gives the data.
  template <typename Make, typename Check>
  void on_made(Make make, const Shape& shape, Check check) {
    for (const Metric metric : {Metric::l2, Metric::inner_product}) {
      SCOPED_TRACE(testing::Message() << shape << ", metric " << static_cast<int>(metric));
      Stored stored(gpu, make(shape, ++seed_), metric);
      check(stored);
    }
  }

  template <typename Check>
  void on(std::string_view generator, const Shape& shape, Check check) {
    SCOPED_TRACE(generator);
    on_made([&](const Shape& same, uint64_t seed) { return support::make_dataset(generator, same, seed); }, shape,
            check);
  }

  /// The rows that `search` scores in float32 after a screen, for each query.
  template <typename Search>
  double survivors_of(const Shape& shape, Search search) const {
    const uint64_t before = counted(Counter::survivors);
    search();
    return static_cast<double>(counted(Counter::survivors) - before) / static_cast<double>(shape.queries);
  }

  static void check_bounds(Stored& stored) {
    stored.check_row_bounds();
    if (!HasFatalFailure()) stored.check_candidates();
  }

  uint64_t counted(Counter counter) const {
    gpu->resources->collect_counters();
    return gpu->resources->accounts()->read(counter);
  }

 private:
  uint64_t seed_ = 0;
};

TEST_F(Kernels, BoundHoldsForEveryPairOfEveryKindOfData) {
  for (const support::Generator& generator : support::kGenerators) {
    for (const Shape& shape : {Shape{700, 3, 9}, Shape{1100, 128, 21}, Shape{500, 777, 10}}) {
      on(generator.name, shape, check_bounds);
    }
  }
}

TEST_F(Kernels, BoundHoldsForEveryPairOfEveryShape) {
  for (const int dim : {1, 31, 33, 64, 96, 160, 256, 352, 768, 1024, 1057, 1536, 4100}) {
    on("wide_dimensions", {300, dim, dim % 64 == 0 ? 270 : 70}, check_bounds);
  }
  on("clusters", {130, kMaxDim, 5}, check_bounds);
  on("clusters", {40'000, 40, 8}, check_bounds);
}

TEST_F(Kernels, ASmallAddCodesItsTilesAsALargeOneDoes) {
  for (const int dim : {257, 777, 2100}) {
    const Matrix rows = support::make_dataset("wide_dimensions", {300, dim, 0}, 1).base;
    TileStore store(backend_of(*gpu), dim, dim == 777 ? Metric::inner_product : Metric::l2);
    store.write(rows_of(rows, 0, rows.rows), {}, {});
    const TileStore::Pinned pinned = store.pin(/*outlives_call=*/false);
    const StoreView& view = pinned.view;
    ASSERT_GT(spread_encoding_bytes(view.geometry, view.tile_count()), 0);
    const auto codes = [&] {
      std::vector<std::vector<int8_t>> all;
      for (const Tile& tile : download(*store.backend(), view.tiles, view.tile_count()))
        all.push_back(download(*store.backend(), tile.codes, tile_code_bytes(view.geometry) + sizeof(TileTrailer)));
      return all;
    };
    const auto spread = codes();
    {
      Lease lease = gpu->lease();
      launch_encode_tiles(queue_of(lease), view);
      lease.finish();
    }
    EXPECT_TRUE(spread == codes()) << dim;
  }
}

TEST_F(Kernels, EveryPathEqualsThePlainLoopOnEveryKindOfData) {
  for (const support::Generator& generator : support::kGenerators) {
    on(generator.name, {6'000, 72, 67}, [](const Stored& stored) {
      for (const Path path : {Path::few, Path::tensor, Path::exact}) {
        stored.check_results(path, 8);
        stored.check_results(path, 31, 3);
      }
    });
  }
}

TEST_F(Kernels, EveryPathEqualsThePlainLoopAtEveryKAndFilter) {
  on("clusters", {150'001, 20, 19}, [](const Stored& stored) {
    for (const Path path : {Path::few, Path::tensor, Path::exact}) {
      for (const uint32_t k : {1, 128, 130, 400}) stored.check_results(path, k);
      for (const int kept_one_in : {100, 10'000, 1'000'000}) stored.check_results(path, 20, kept_one_in);
      if (path != Path::few) stored.check_results(path, 2'300);
    }
    stored.check_results(Path::exact, 150'001, 2);
  });
}

// Enough tiles for every block to go round its ring, with four warpgroups, two and one.
TEST_F(Kernels, NarrowRowsOfEveryWidthEqualThePlainLoop) {
  for (const auto& [dim, queries] : {std::pair{128, 9}, {96, 65}, {64, 129}, {32, 200}}) {
    on("clusters", {450'001, dim, queries}, [](const Stored& stored) { stored.check_results(Path::tensor, 10); });
  }
}

TEST_F(Kernels, RowsOfUpToFourDimensionsEqualThePlainLoopOnEveryKindOfData) {
  int dim = 0;
  for (const support::Generator& generator : support::kGenerators) {
    on(generator.name, {70'001, 1 + dim++ % 4, 83}, [](const Stored& stored) {
      ASSERT_EQ(stored.exact_team(), kExactTeam);
      stored.check_results(Path::exact, 7);
      stored.check_results(Path::exact, 100, 3);
    });
  }
}

TEST_F(Kernels, TileMinimaEqualThePlainLoopInEachDimensionOnEveryKindOfData) {
  int dim = 0;
  for (const support::Generator& generator : support::kGenerators) {
    on(generator.name, {30'001, 1 + dim++ % kMaxMinimaDim, 131}, [](const Stored& stored) {
      for (const int kept_one_in : {1, 3, 5'000}) stored.check_results(Path::minima, 7, kept_one_in);
      for (const uint32_t k : {1, 100, 300}) stored.check_results(Path::minima, k);
    });
  }
}

// More tiles than a block marks at a time.
TEST_F(Kernels, TileMinimaOfManyEqualRowsFindTheFirstOfThem) {
  for (const std::string_view generator : {"duplicates", "zeros", "clusters"}) {
    on(generator, {600'000, 2, 9}, [](const Stored& stored) {
      for (const int kept_one_in : {1, 40}) stored.check_results(Path::minima, 20, kept_one_in);
      stored.check_results(Path::minima, 1'100);
    });
  }
}

// More keys of one cost than a block's list holds.
TEST_F(Kernels, SlicesFullOfTiesAreMerged) {
  on("duplicates", {400'000, 8, 2}, [](const Stored& stored) {
    for (const Path path : {Path::few, Path::exact}) stored.check_results(path, 60);
  });
}

// The best row of every block ties, so that only positions can narrow the keys.
TEST_F(Kernels, AFewQueriesAmongEqualRowsFindTheFirstOfThem) {
  for (const std::string_view generator : {"duplicates", "zeros"}) {
    on(generator, {150'000, 40, 4}, [](const Stored& stored) {
      for (const uint32_t k : {1, 10, 64, 67}) {
        for (const int kept_one_in : {1, 3}) stored.check_results(Path::few, k, kept_one_in);
      }
    });
  }
}

TEST_F(Kernels, ManyQueriesOfAFewRowsEqualThePlainLoopOnEveryKindOfData) {
  for (const support::Generator& generator : support::kGenerators) {
    on(generator.name, {3'000, 24, 1'088}, [](const Stored& stored) {
      for (const int kept_one_in : {1, 50, 1'000'000}) stored.check_results(Path::tensor, 1, kept_one_in);
      stored.check_results(Path::tensor, 32);
      stored.check_results(Path::tensor, 150, 2);
    });
  }
}

TEST_F(Kernels, ScreenNarrowsOrdinaryDataAtAnyScaleAndOffset) {
  constexpr Shape kShape{30'000, 128, 64};
  for (const char* generator : {"gaussian", "clusters", "scale_1e12", "scale_1e_12", "wide_dimensions"}) {
    for (const Path path : {Path::few, Path::tensor}) {
      on(generator, kShape, [&](const Stored& stored) {
        const uint64_t before = counted(Counter::survivors);
        stored.check_results(path, 8);
        const int64_t queries = path == Path::few ? 1 : kShape.queries;
        EXPECT_THAT((counted(Counter::survivors) - before) / queries,
                    testing::AllOf(testing::Ge(8), testing::Lt(1500)));
      });
    }
  }
  EXPECT_EQ(counted(Counter::slow_path_queries), 0);
}

TEST_F(Kernels, QueriesThatNoScreenCanNarrowTakeTheSlowPath) {
  on("duplicates", {50'000, 32, 9}, [](const Stored& stored) { stored.check_results(Path::tensor, 5); });
  EXPECT_EQ(counted(Counter::slow_path_queries), 2 * 9);
}

TEST_F(Kernels, TiledScanEqualsThePlainLoopOnEveryKindOfData) {
  size_t turn = 0;
  for (const support::Generator& generator : support::kGenerators) {
    const int dim = std::array{7, 40, 128, 70, 200}.at(turn++ % 5);
    on(generator.name, {160'001 / dim, dim, 131}, [](const Stored& stored) {
      for (const uint32_t k : {1, 7, 150}) stored.check_tiled_scan(k, /*tight=*/true);
      stored.check_tiled_scan(9, /*tight=*/false);
      stored.check_tiled_scan(40, /*tight=*/false, 30);
    });
  }
}

// The widths are those whose queries lie in shared memory, and in scratch.
TEST_F(Kernels, Float16BoundIsReachedButNotPassed) {
  for (const int dim : {64, 100, 640, 641, kMaxHalfWidth}) {
    const Shape shape{dim > 100 ? 1'000 : 4'000, dim, 90};
    on_made(support::close_calls, shape, [&](const Stored& stored) {
      EXPECT_EQ(survivors_of(shape, [&] { stored.check_tiled_scan(1, /*tight=*/true); }), 1);
    });
  }
  on("clusters", {300, kMaxHalfWidth + 1, 40}, [](const Stored& stored) { stored.check_tiled_scan(3, true); });
}

TEST_F(Kernels, Float16ScreenNarrowsLongQueriesAndTies) {
  constexpr Shape kShape{20'000, 40, 70};
  for (const auto make : {support::stand_ins, support::flags}) {
    on_made(make, kShape, [&](const Stored& stored) {
      EXPECT_THAT(survivors_of(kShape, [&] { stored.check_tiled_scan(10, /*tight=*/true); }),
                  testing::AllOf(testing::Ge(10), testing::Lt(25)));
    });
  }
}

TEST_F(Kernels, Float16ScreenFollowsTheCells) {
  for (const Shape& shape : {Shape{30'000, 100, 70}, Shape{20'000, 8, 200}}) {
    on_made(support::islands(9, 0.005F), shape, [&](Stored& stored) {
      ASSERT_GT(stored.sort_rows(), 1);
      EXPECT_THAT(survivors_of(shape, [&] { stored.check_tiled_scan(5, /*tight=*/true); }),
                  testing::AllOf(testing::Ge(5), testing::Lt(20)));
    });
  }
}

// A query's whole cluster survives, which is more than quick_survivors. Float16 narrows only the wider clusters.
TEST_F(Kernels, CrowdsEqualThePlainLoopInEitherTier) {
  for (const float spread : {0.1F, 1e-4F}) {
    on_made(support::islands(50, spread), {60'000, 40, 70},
            [](const Stored& stored) { stored.check_results(Path::tensor, 10); });
  }
}

// Thousands of rows tie with the k-th, and the int8 bound shows that they can do no more.
TEST_F(Kernels, TiesAreSettledByTheirKeys) {
  constexpr Shape kShape{60'000, 40, 70};
  on_made(support::flags, kShape, [&](const Stored& stored) {
    EXPECT_LT(survivors_of(kShape, [&] { stored.check_results(Path::tensor, 10); }), 1'000);
    stored.check_results(Path::tensor, 70, 2);
  });
  EXPECT_EQ(counted(Counter::slow_path_queries), 0);
}

// One stream's kernels hold up another's on the same multiprocessor, which lays bare any order left to timing. The
// store is large enough for each block to go round its ring several times.
TEST_F(Kernels, SearchesOnSeveralStreamsDoNotDisturbEachOther) {
  constexpr int64_t kCall = 20;
  const support::Dataset data = support::make_dataset("gaussian", {700'000, 128, 100 * kCall}, 1);
  TileStore store(backend_of(*gpu), data.base.dim, Metric::l2);
  store.write(rows_of(data.base, 0, data.base.rows), {}, {});
  const auto search = [&](int64_t first, int64_t count) {
    support::Found found(count, 30);
    Search call;
    call.queries = rows_of(data.queries, first, count);
    call.k = found.k;
    call.labels = found.labels.data();
    store.search(call);
    return found.labels;
  };
  std::vector<std::vector<int64_t>> alone;
  for (int64_t first = 0; first < data.queries.rows; first += kCall) alone.push_back(search(first, kCall));
  std::atomic<int> wrong = 0;
  support::on_all_cores(50 * std::ssize(alone), [&](int64_t turn) {
    const int64_t call = turn % std::ssize(alone);
    if (search(call * kCall, kCall) != alone[call]) ++wrong;
  });
  EXPECT_EQ(wrong, 0);
}

TEST_F(Kernels, SmallShapesOnEveryPath) {
  for (const Shape& shape : {Shape{1'400, 40, 66}, Shape{300, 1'700, 66}}) {
    on("clusters", shape, [](const Stored& stored) {
      for (const Path path : {Path::few, Path::tensor, Path::exact}) stored.check_results(path, 2);
      stored.check_results(Path::tensor, 3, 2);
    });
  }
  on("clusters", {9'000, 2, 600}, [](const Stored& stored) { stored.check_results(Path::exact, 3); });
  on("clusters", {2'500, 5, 130}, [](const Stored& stored) { stored.check_results(Path::minima, 4, 2); });
  on("duplicates", {1'400, 8, 3}, [](const Stored& stored) {
    for (const Path path : {Path::tensor, Path::minima, Path::exact}) stored.check_results(path, 300);
  });
}

}  // namespace
}  // namespace nearside::gpu
