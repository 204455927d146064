// IVF, SQ and PQ indexes. Within the lists that it probes, a search equals a plain loop over the decoded vectors.
#include <gmock/gmock.h>

#include <map>
#include <numeric>
#include <set>
#include <span>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

using support::make_dataset;
using testing::ElementsAre;

/// What an index whose ids are 0, 1, ... must find, worked out from its vectors, lists and centroids.
class Oracle {
 public:
  explicit Oracle(FaissIndex* index)
      : index_(index), vectors_(vectors_of(index)), lists_(vectors_.rows), ivf_(faiss_IndexIVF_cast(index) != nullptr) {
    for (size_t list = 0; ivf_ && list < faiss_IndexIVF_nlist(index); ++list) {
      for (const idx_t id : ids_in_list(index, list)) lists_.at(id) = static_cast<idx_t>(list);
    }
  }

  /// Under a filter it probes on, until it has seen as many rows that are allowed as its `probes` lists hold.
  Found find(const Matrix& queries, int64_t k, int64_t probes, const support::Filter& allowed = {},
             int64_t max_codes = INT64_MAX) const {
    if (!ivf_) return nearest(measure_of(index_), vectors_, queries, k, allowed);
    const FaissIndex* quantizer = faiss_IndexIVF_quantizer(index_);
    const int64_t lists = faiss_Index_ntotal(quantizer);
    probes = std::min(probes, lists);
    const Found order = nearest(measure_of(quantizer), vectors_of(quantizer), queries, lists);
    std::vector<bool> open(queries.rows * lists);
    for (int64_t query = 0; query < queries.rows; ++query) {
      const std::span own = std::span(order.labels).subspan(query * lists, lists);
      if (own[0] < 0) continue;
      Ids sizes(lists);
      Ids selected(lists);
      for (int64_t row = 0; row < vectors_.rows; ++row) {
        ++sizes[lists_[row]];
        selected[lists_[row]] += !allowed || allowed(query, row) ? 1 : 0;
      }
      int64_t left = 0;
      for (const idx_t list : own.first(probes)) left += sizes[list];
      const int64_t usual = vectors_.rows * probes / lists;
      const int64_t all = std::min(std::max(usual, std::min(8 * usual, vectors_.rows / 16)), max_codes);
      left = std::reduce(selected.begin(), selected.end()) <= all ? INT64_MAX : std::min(left, max_codes);
      for (const idx_t list : own) {
        open[query * lists + list] = left > 0;
        left -= selected[list];
      }
    }
    return nearest(measure_of(index_), vectors_, queries, k, [&](int64_t query, int64_t row) {
      return open[query * lists + lists_[row]] && (!allowed || allowed(query, row));
    });
  }

  /// In one batch, which a GPU screens if it is large enough, and for a few queries, which it scans.
  void check(const Matrix& queries, int64_t k, int64_t probes, Here here = Here()) const {
    if (ivf_) faiss_IndexIVF_set_nprobe(index_, probes);
    const int64_t checked = std::min<int64_t>(queries.rows, 100);
    const Found expected = find(queries.slice(0, checked), k, probes);
    expect_same(part_of(search(index_, queries, k), 0, checked, k), expected, here);
    for (const int64_t count : {1, 3}) {
      expect_same(search(index_, queries.slice(0, count), k), part_of(expected, 0, count, k), here);
    }
  }

  const Ids& lists() const { return lists_; }

 private:
  static Measure measure_of(const FaissIndex* index) {
    return faiss_Index_metric_type(index) == METRIC_L2 ? Measure::l2 : Measure::inner_product;
  }

  FaissIndex* index_;
  Matrix vectors_;
  Ids lists_;
  bool ivf_;
};

Parameters probing(size_t probes, size_t most_scanned = 0, FaissIDSelector* selector = nullptr) {
  Parameters parameters;
  must(faiss_SearchParametersIVF_new_with(parameters.out(), selector, probes, most_scanned));
  return parameters;
}

Found search_with(const FaissIndex* index, const Matrix& queries, int64_t k, const Parameters& parameters) {
  Options options;
  options.params = parameters;
  return search(index, queries, k, options);
}

class Lists : public OnTrained {
 protected:
  /// Enough queries for a GPU to screen the rows that each of them scans.
  static int64_t batch_for(int64_t scanned_rows, int dim) {
    return on_gpu() ? 1 + 80'000'000 / scanned_rows / dim : 20;
  }

  uint64_t survivors() const { return statistics(resources).survivors; }
};

TEST_P(Lists, WithEveryListProbedEqualFlat) {
  for (const Measure measure : kMeasures) {
    const Dataset data = make_dataset("clusters", {3'000, 50, batch_for(3'000, 50)}, 1);
    const Index index = filled(measure == Measure::cosine ? "L2norm,IVF20,Flat" : "IVF20,Flat", data.base, measure);
    adjust(index, "nprobe=1000");
    expect_same(search(index, data.queries, 15), search(flat(data.base, measure), data.queries, 15));
  }
}

TEST_P(Lists, PutEachVectorWithItsNearestCentroid) {
  for (const Measure measure : {Measure::l2, Measure::inner_product}) {
    const Matrix rows = gaussian_matrix(3'000, 9, 1);
    const Index index = filled("IVF50,SQ8", rows, measure);
    EXPECT_EQ(Oracle(index).lists(), nearest(measure, vectors_of(faiss_IndexIVF_quantizer(index)), rows, 1).labels);
  }
}

TEST_P(Lists, AreExactForEveryCode) {
  uint64_t seed = 0;
  for (const std::string code : {"Flat", "SQ8", "SQ6", "SQ4", "SQfp16", "SQbf16", "SQ8_direct_signed", "PQ3", "PQ9",
                                 "SQtqmse3", "PQ12x4", "PQ18x5", "PQ6x6", "PQ36x7", "PQ1x4"}) {
    const Measure measure = ++seed % 2 == 0 ? Measure::l2 : Measure::inner_product;
    SCOPED_TRACE(code);
    Dataset data = make_dataset("wide_dimensions", {1'500, 36, batch_for(500, 36)}, seed);
    for (float& value : data.base.values) {
      if (code == "SQ8_direct_signed") value = std::clamp(std::round(value), -128.0F, 127.0F);
      if (code == "SQfp16") value = std::clamp(value, -30'000.0F, 30'000.0F);
    }
    Oracle(filled("IVF12," + code, data.base, measure)).check(data.queries, 10, 4);
    const Measure other = measure == Measure::l2 ? Measure::inner_product : Measure::l2;
    Oracle(filled(code, data.base, other)).check(data.queries, 10, 1);
  }
}

TEST_P(Lists, AreExactOnEveryKindOfData) {
  for (const support::Generator& generator : support::kGenerators) {
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      const Dataset data = make_dataset(generator, {1'200, 40, batch_for(600, 40)}, 3);
      for (const std::string code : {"Flat", "SQ8", on_gpu() ? "PQ10" : "PQ10x4"}) {
        SCOPED_TRACE(testing::Message() << generator.name << ", " << code << ", " << static_cast<int>(measure));
        Oracle(filled("IVF6," + code, data.base, measure)).check(data.queries, 7, 3);
      }
    }
  }
}

TEST_P(Lists, AreExactInEveryDimension) {
  for (const int dim : {1, 2, 3, 5, 12, 18, 27, 31, 33, 64, 130, 257, 1'030}) {
    const Dataset data = make_dataset("clusters", {700, dim, std::min<int64_t>(batch_for(300, dim), 16'000)}, dim);
    for (const std::string code : {"Flat", "SQ8", "SQ6", "SQ4", "SQbf16", "PQ1x5", "SQtqmse3"}) {
      SCOPED_TRACE(testing::Message() << dim << ", " << code);
      Oracle(filled("IVF5," + code, data.base)).check(data.queries, 5, 3);
    }
  }
}

TEST_P(Lists, AreExactForEveryKAndNumberOfProbes) {
  const Dataset data = make_dataset("gaussian", {9'000, 24, on_gpu() ? 2'000 : 6}, 4);
  const Index index = trained("IVF2500,Flat", data.base);
  add(index, data.base);
  const Oracle oracle(index);
  for (const auto& [k, probes] :
       {std::pair{1, 1}, {1, 2'500}, {40, 5}, {10, 33}, {33, 150}, {130, 400}, {2'100, 2'100}, {9'100, 9'000}}) {
    SCOPED_TRACE(testing::Message() << "k " << k << ", " << probes << " probes");
    oracle.check(k > 1'000 ? data.queries.slice(0, on_gpu() ? 300 : 3) : data.queries, k, probes);
  }
}

TEST_P(Lists, SmallBatchesAndSingleQueries) {
  const Dataset data = make_dataset("clusters", {900, 160, on_gpu() ? 450 : 5}, 5);
  for (const std::string description : {"IVF3,Flat", "IVF3,SQ6", "IVF3,PQ20x4"}) {
    const Index index = filled(description, data.base);
    Oracle(index).check(data.queries, 3, 3);
    EXPECT_EQ(remove_ids(index, select_range(10, 500)), 490U);
    must(nearside_index_trim(index));
    EXPECT_THAT(search(index, data.queries, 3).labels,
                testing::Each(testing::AnyOf(testing::Lt(10), testing::Ge(500))));
  }
}

TEST_P(Lists, ScreenOutMostRowsOfOrdinaryData) {
  const Dataset data = make_dataset("clusters", {8'000, 64, batch_for(4'000, 64)}, 6);
  for (const Measure measure : {Measure::l2, Measure::inner_product}) {
    const Index index = filled("IVF16,PQ16x6", data.base, measure);
    adjust(index, "nprobe=8");
    const uint64_t before = survivors();
    search(index, data.queries, 10);
    EXPECT_THAT((survivors() - before) / data.queries.rows, testing::AllOf(testing::Ge(10), testing::Lt(500)));
  }
}

TEST_P(Lists, TakeAQuantizerOfAnotherMetric) {
  const Dataset data = make_dataset("clusters", {2'000, 32, batch_for(600, 32)}, 7);
  for (const int residual : {0, 1}) {
    const Index quantizer = empty_index(32, Measure::l2);
    Index index;
    must(faiss_IndexIVFScalarQuantizer_new_with_metric(index.out(), quantizer, 32, 10, QT_4bit_uniform,
                                                       METRIC_INNER_PRODUCT, residual));
    train(index, data.base);
    add(index, data.base);
    Oracle(index).check(data.queries, 10, 3);
  }
}

TEST_P(Lists, KeepTheCentroidsThatTheyWereGiven) {
  const Index quantizer = flat(points({0, 100, 1e6}));
  Index index;
  must(faiss_IndexIVFFlat_new_with(index.out(), quantizer, 4, 3));
  EXPECT_EQ(faiss_Index_is_trained(index), 1);
  EXPECT_EQ(faiss_IndexIVFFlat_quantizer(index), quantizer);
  train(index, line(10));
  add(index, line(200));
  EXPECT_EQ(vectors_of(quantizer).values, points({0, 100, 1e6}).values);
  EXPECT_EQ(ids_in_list(index, 0), run_of(0, 51));
  EXPECT_EQ(faiss_IndexIVF_get_list_size(index, 2), 0U);
  EXPECT_DOUBLE_EQ(faiss_IndexIVF_imbalance_factor(index), 3 * (51.0 * 51 + 149 * 149) / (200 * 200));
  EXPECT_THAT(search(index, points({49, 1e6}), 2).labels, ElementsAre(49, 48, -1, -1));
}

TEST_P(Lists, ProbeOnUnderFiltersThatKeepAnyShare) {
  const Dataset data = make_dataset("clusters", {6'000, 32, batch_for(3'000, 32)}, 8);
  const Matrix few = data.queries.slice(0, 20);
  constexpr std::array kShares{0.0, 0.02, 0.07, 0.2, 0.5, 0.99};
  for (const auto& [description, measure] : {std::pair{"IVF8,Flat", Measure::l2},
                                             {"IVF300,Flat", Measure::inner_product},
                                             {"IVF200,SQ8", Measure::l2},
                                             {"IVF8,PQ8x4", Measure::inner_product},
                                             {"IVF60,PQ8x4", Measure::l2}}) {
    SCOPED_TRACE(description);
    const Index index = filled(description, data.base, measure);
    faiss_IndexIVF_set_nprobe(index, 4);
    const Oracle oracle(index);
    std::vector<Bitmap> bitmaps;
    std::vector<Filter> filters;
    for (const double share : kShares) {
      const Bitmap& bitmap = bitmaps.emplace_back(data.base.rows, share, 1);
      filters.push_back(prepare(index, bitmap.selector()));
      const auto allowed = [&](int64_t, int64_t row) { return bitmap.has(row); };
      const Found expected = oracle.find(few, 10, 4, allowed);
      expect_same(part_of(search_among(index, data.queries, 10, bitmap.selector()), 0, few.rows, 10), expected);
      expect_same(search_with(index, few.slice(0, 1), 10, probing(4, 0, bitmap.selector())),
                  part_of(expected, 0, 1, 10));
      expect_same(search_with(index, few, 100, probing(4, 50, bitmap.selector())),
                  oracle.find(few, 100, 4, allowed, 50));
    }
    // Every seventh query has no filter.
    std::vector<const nearside_filter*> each(data.queries.rows);
    for (size_t query = 0; query < each.size(); ++query) each[query] = query % 7 < 6 ? +filters[query % 7] : nullptr;
    Options options;
    options.filters = each.data();
    options.filter_count = each.size();
    const auto allowed = [&](int64_t query, int64_t row) { return query % 7 == 6 || bitmaps[query % 7].has(row); };
    expect_same(part_of(search(index, data.queries, 10, options), 0, few.rows, 10), oracle.find(few, 10, 4, allowed));
    const Parameters limited = probing(4, 50);
    options.params = limited;
    options.filter_count = few.rows;
    const Found found = search(index, few, 100, options);
    expect_same(part_of(found, 6, 1, 100), search_with(index, few.slice(6, 1), 100, limited));
    expect_same(part_of(found, 7, 6, 100), oracle.find(few.slice(7, 6), 100, 4, allowed, 50));
  }
}

TEST_P(Lists, FindASmallTenantsNeighbours) {
  Dataset data = make_dataset("gaussian", {20'000, 16, 40}, 1);
  Random random(2);
  support::reshape::around_centres(data, random, 200, 0.3F);
  const Index index = filled("IVF128,Flat", data.base);
  adjust(index, "nprobe=8");
  const double unfiltered = recall(search(index, data.queries, 10), nearest(Measure::l2, data.base, data.queries, 10));
  for (const int64_t members : {15, 800, 5'000}) {
    std::set<idx_t> ids;
    while (std::ssize(ids) < members) ids.insert(random.below(data.base.rows));
    const Found found = search_among(index, data.queries, 10, select_ids({ids.begin(), ids.end()}));
    const Found truth =
        nearest(Measure::l2, data.base, data.queries, 10, [&](int64_t, int64_t row) { return ids.contains(row); });
    EXPECT_GE(recall(found, truth), std::max(unfiltered, 0.9)) << members;
    EXPECT_THAT(found.labels, testing::Each(testing::Ge(0))) << members;
  }
}

// A copy has no dead rows and other pages, and is on the CPU.
TEST_P(Lists, ProbeOnByLiveRowsAloneAndAsFarAsATenantLies) {
  const Dataset data = make_dataset("best_last", {8'000, 32, on_gpu() ? 1'500 : 12}, 1);
  for (const std::string description : {"IVF100,Flat", "IDMap,IVF100,PQ8x4", "IVF100,SQ6,RFlat"}) {
    SCOPED_TRACE(description);
    const Index index = trained(description, data.base);
    add(index, data.base, description.starts_with("IDMap") ? run_of(0, data.base.rows) : Ids());
    adjust(index, "nprobe=3");
    remove_ids(index, Bitmap(data.base.rows, 0.1, 1).selector());
    const Index copy = copy_to(index, NEARSIDE_DEVICE_CPU, resources);
    for (const idx_t end : {200, 490, 520, 900, 5'000}) {
      const Found found = search_among(index, data.queries, 10, select_range(0, end));
      EXPECT_THAT(found.labels, testing::Each(testing::Ge(0)));
      expect_same(found, search_among(copy, data.queries, 10, select_range(0, end)));
    }
  }
}

TEST_P(Lists, StopAtMaxCodes) {
  const Index quantizer = flat(points({50, 150}));
  Index index;
  must(faiss_IndexIVFFlat_new_with(index.out(), quantizer, 4, 2));
  add(index, line(200));
  const Matrix query = points({120});
  EXPECT_THAT(search_with(index, query, 3, probing(2, 2)).labels, ElementsAre(102, 101, -1));
  const Parameters parameters = probing(2, 99 + 2);
  EXPECT_EQ(search_with(index, query, 101, parameters).labels.back(), 0);
  faiss_SearchParametersIVF_set_ensure_topk_full(parameters, 1);
  EXPECT_THAT(search_with(index, points({100.6F}), 2, parameters).labels, ElementsAre(101, 100));
  faiss_SearchParametersIVF_set_max_lists_num(parameters, 1);
  EXPECT_THAT(search_with(index, points({100.6F}), 2, parameters).labels, ElementsAre(101, 102));
  adjust(index, "nprobe=2, max_codes=40");
  const Matrix many(4, Floats(4 * batch_for(128, 4), 100));
  EXPECT_THAT(search(index, many, 1).labels, testing::Each(39));
}

TEST_P(Lists, CountOnlyLiveRowsTowardMaxCodes) {
  const Index quantizer = flat(points({200, 600}));
  Index index;
  must(faiss_IndexIVFFlat_new_with(index.out(), quantizer, 4, 2));
  add(index, line(800));
  const Ids gone{0, 1, 31, 32, 70, 400, 401, 402, 440, 799};
  remove_ids(index, select_ids(gone));
  ASSERT_EQ(counts_of(index).dead_rows, gone.size());
  Ids live = run_of(0, 800);
  std::erase_if(live, [&](idx_t id) { return std::ranges::binary_search(gone, id); });
  for (const size_t most : {1, 29, 30, 64, 100, 394, 395, 396, 440, 789, 790, 795}) {
    Ids expected = live;
    expected.resize(std::min(most, live.size()));
    expected.resize(800, -1);
    EXPECT_EQ(search_with(index, points({0}), 800, probing(2, most)).labels, expected) << most;
  }
}

TEST_P(Lists, TakeRowsOneAtATimeAsTheyDoAllAtOnce) {
  for (const Measure measure : {Measure::l2, Measure::inner_product}) {
    const Dataset data = make_dataset("clusters", {600, 131, 20}, 1);
    const Index whole = filled("IVF10,Flat", data.base, measure);
    const Index index = copy_to(whole, device(), resources);
    must(faiss_Index_reset(index));
    for (int64_t row = 0; row < data.base.rows; ++row) add(index, data.base.slice(row, 1));
    Matrix bad = data.base.slice(0, 3);
    bad.row(1)[130] = INFINITY;
    expect_invalid(faiss_Index_add(index, bad.rows, bad.row(0)), "row 1 of x holds NaN or infinity");
    EXPECT_TRUE(bytes_of(index) == bytes_of(whole));
    expect_same(search(index, data.queries, 10), search(whole, data.queries, 10));
  }
}

TEST_P(Lists, RemoveAndKeepTheOtherIds) {
  const Index index = filled("IVF2,Flat", line(200));
  EXPECT_EQ(remove_ids(index, select_ids({3, 999})), 1U);
  EXPECT_THAT(search_with(index, points({3}), 2, probing(2)).labels, ElementsAre(2, 4));
  EXPECT_EQ(reconstruct(index, 199), points({199}).values);
  Floats row(4);
  expect_invalid(faiss_Index_reconstruct(index, 3, row.data()), "id 3 is not in the index");
}

TEST_P(Lists, FindRangesAndSpareOtherQueriesFromNaN) {
  for (const std::string description : {"IVF2,Flat", "SQfp16", "IVF2,SQ8,RFlat", "PCA4,IVF2,SQ8,RFlat"}) {
    const Index index = filled(description, line(100));
    if (description != "SQfp16") adjust(index, "nprobe=2");
    EXPECT_THAT(range_search(index, points({0}), 9).labels, ElementsAre(ElementsAre(0, 1, 2)));
    EXPECT_EQ(range_search(index, points({0}), 90 * 90).labels[0], run_of(0, 90));
    EXPECT_THAT(search(index, points({0, NAN, 2}), 1).labels, ElementsAre(0, -1, 2));
  }
}

/// Against a map from id to vector. With every list probed and vectors that are stored exactly, results are Flat's.
TEST_P(Lists, FollowAModelThroughChanges) {
  for (const std::string description : {"IVF7,Flat", "IDMap2,IVF7,Flat", "IDMap2,IVF7,PQ2x4,RFlat", "IDMap2,SQfp16"}) {
    SCOPED_TRACE(description);
    Random random(9);
    const auto some_rows = [&](int64_t count) {
      Matrix rows(count, 6);
      for (float& value : rows.values) value = static_cast<float>(random.below(2'000)) / 8;
      return rows;
    };
    const Index index = trained(description, some_rows(300));
    if (description != "IDMap2,SQfp16") adjust(index, "nprobe=7");
    if (description.ends_with("RFlat")) adjust(index, "k_factor_rf=1000");
    Matrix model(0, 6);
    Ids ids;
    idx_t next = 0;
    for (int step = 0; step < 120; ++step) {
      const int64_t kind = random.below(10);
      const int64_t count = 1 + random.below(random.below(3) == 0 ? 400 : 4);
      if (kind < 6) {
        const Matrix rows = some_rows(count);
        Ids given;
        for (int64_t i = 0; i < count; ++i) {
          const int64_t at = kind < 3 || ids.empty() ? model.rows : random.below(model.rows);
          const bool fresh = at == model.rows || std::ranges::count(given, ids[at]) > 0;
          if (fresh) ids.push_back(next += step > 20 ? 3 : next == 0 && ids.empty() ? 0 : 1);
          if (fresh) model.append(rows.row(i));
          if (!fresh) std::copy_n(rows.row(i), 6, model.row(at));
          given.push_back(fresh ? ids.back() : ids[at]);
        }
        kind < 3 ? add(index, rows, given) : upsert(index, rows, given);
      } else if (kind < 8) {
        const Bitmap gone(next + 1, kind == 6 ? 0.01 : 0.4, step);
        Matrix kept(0, 6);
        for (int64_t i = 0; i < model.rows; ++i) {
          if (!gone.has(ids[i])) kept.append(model.row(i));
        }
        EXPECT_EQ(remove_ids(index, gone.selector()), std::erase_if(ids, [&](idx_t id) { return gone.has(id); }));
        model = kept;
      } else if (kind == 8) {
        must(nearside_index_trim(index));
      } else if (faiss_IndexIVF_cast(index) != nullptr) {
        must(faiss_IndexIVF_make_direct_map(index, step % 2));
      }
      const Matrix queries = some_rows(3);
      ASSERT_EQ(faiss_Index_ntotal(index), model.rows);
      ASSERT_EQ(difference(search(index, queries, 20), labelled(nearest(Measure::l2, model, queries, 20), ids)), "");
      if (model.rows == 0) continue;
      const int64_t at = random.below(model.rows);
      ASSERT_EQ(reconstruct(index, ids[at]), model.slice(at, 1).values);
    }
  }
}

TEST_P(Lists, GiveTheSameBitsOnTheCpuAndInEveryCopy) {
  const Dataset data = make_dataset("clusters", {2'500, 24, 30}, 10);
  for (const std::string description : {"IVF9,Flat", "IDMap,IVF9,SQ4", "L2norm,IVF9,PQ6x5,RFlat", "PQ3", "RR,SQ6"}) {
    SCOPED_TRACE(description);
    const Index index = filled(description, data.base, Measure::inner_product);
    if (description.find("IVF") != std::string::npos) adjust(index, "nprobe=3");
    const Index fresh = untrained(description, 24, Measure::inner_product);
    const Index twin = copy_to(fresh, NEARSIDE_DEVICE_CPU, resources);
    train(twin, data.base.slice(0, 2'000));
    add(twin, data.base, description.starts_with("IDMap") ? run_of(0, data.base.rows) : Ids());
    if (description.find("IVF") != std::string::npos) adjust(twin, "nprobe=3");
    for (FaissIndex* each : {+index, +twin}) remove_ids(each, select_range(100, 900));

    const Found found = search(index, data.queries, 10);
    expect_same(search(twin, data.queries, 10), found);
    const Index on_cpu = copy_to(index, NEARSIDE_DEVICE_CPU, resources);
    expect_same(search(on_cpu, data.queries, 10), found);
    expect_same(search(copy_to(on_cpu, device(), resources), data.queries, 10), found);
  }
}

TEST_P(Lists, DecodeTheirCodesToWhatTheyStore) {
  const Matrix rows = gaussian_matrix(600, 10, 11);
  for (const auto& [description, bytes] : std::map<std::string, size_t>{{"IVF300,SQ6", 10},
                                                                        {"IVF3,PQ5x5", 5},
                                                                        {"SQ4", 5},
                                                                        {"IVF1,Flat", 40},
                                                                        {"PCA6,SQbf16", 12},
                                                                        {"PQ2,RFlat", 42}}) {
    SCOPED_TRACE(description);
    const Index index = filled(description, rows);
    size_t size = 0;
    must(faiss_Index_sa_code_size(index, &size));
    ASSERT_EQ(size, bytes);
    std::vector<uint8_t> codes(rows.rows * size);
    Matrix decoded(rows.rows, rows.dim);
    must(faiss_Index_sa_encode(index, rows.rows, rows.row(0), codes.data()));
    must(faiss_Index_sa_decode(index, rows.rows, codes.data(), decoded.row(0)));
    EXPECT_EQ(decoded.values, vectors_of(index).values);
  }
}

TEST_P(Lists, PackFieldsFromTheLowestBit) {
  const auto codes_of = [&](const std::string& description, const Floats& row) {
    const Index index = trained(description, Matrix(4, {0, 0, 0, 0, 63, 63, 63, 63}));
    size_t size = 0;
    must(faiss_Index_sa_code_size(index, &size));
    std::vector<uint8_t> code(size);
    must(faiss_Index_sa_encode(index, 1, row.data(), code.data()));
    return code;
  };
  EXPECT_THAT(codes_of("SQ6", {1.5F, 2, 99, -5}), ElementsAre(0x81, 0xF0, 0x03));
  EXPECT_THAT(codes_of("SQ4", {5, 63, 0, 9}), ElementsAre(0xF1, 0x20));
  EXPECT_THAT(codes_of("SQ8_direct_signed", {-128, 0, 127, -1}), ElementsAre(0, 128, 255, 127));
  EXPECT_THAT(codes_of("SQfp16", {1 + 0x1p-11F, -0x1.8p-24F, 65'510, 1 + 0x3p-11F}),
              ElementsAre(0, 0x3C, 2, 0x80, 0xFF, 0x7B, 2, 0x3C));
  EXPECT_THAT(codes_of("SQbf16", {1 + 0x1p-8F, -2, 3.39e38F, 0}), ElementsAre(0x81, 0x3F, 0, 0xC0, 0x7F, 0x7F, 0, 0));
}

TEST_P(Lists, LoseLessWithMoreBits) {
  const Matrix rows = gaussian_matrix(2'000, 8, 12);
  double worse = 1;
  for (const std::string description : {"PQ2x4", "PQ2", "PQ4x6", "SQ4", "SQ6", "SQ8", "SQbf16", "SQfp16"}) {
    const double error = squared_error(vectors_of(filled(description, rows)), rows);
    EXPECT_LT(error, worse * 0.9) << description;
    worse = error;
  }
  EXPECT_GT(worse, 0);
}

TEST_P(Lists, GiveTheSameAnswersWithLittleScratch) {
  const Dataset data = make_dataset("clusters", {20'000, 200, on_gpu() ? 10'000 : 30}, 13);
  const Index index = trained("IVF600,Flat", data.base.slice(0, 1'000));
  add(index, data.base);
  adjust(index, "nprobe=512");
  const Found plenty = search(index, data.queries, 10);
  must(nearside_resources_trim(resources));
  for (const size_t scratch : {on_gpu() ? 64 * kMiB : 2 * kMiB, kMiB}) {
    set_budget(memory().total.live_bytes + scratch);
    expect_same(search(index, data.queries, 10), plenty);
    must(nearside_resources_trim(resources));
  }
}

TEST_P(Lists, RefuseAnAddOverBudgetAndGoOn) {
  const Matrix rows = gaussian_matrix(60'000, 64, 14);
  for (const std::string description : {"IVF8,Flat", "IVF8,SQ4,RFlat", "RR,Flat", "IDMap,RR,IVF8,SQfp16"}) {
    SCOPED_TRACE(description);
    set_budget(SIZE_MAX);
    const Index index = filled(description, rows.slice(0, 1'000));
    const Found before = search(index, rows.slice(0, 5), 5);
    must(nearside_resources_trim(resources));
    set_budget(memory().total.live_bytes + 6 * kMiB);
    const Ids ids = run_of(0, rows.rows);
    expect_refused(
        nearside_index_add(index, rows.rows, rows.row(0), description[1] == 'D' ? ids.data() : nullptr, nullptr),
        NEARSIDE_OVER_BUDGET, "budget");
    EXPECT_EQ(faiss_Index_ntotal(index), 1'000);
    expect_same(search(index, rows.slice(0, 5), 5), before);
  }
}

TEST_P(Lists, RefuseBeforeTrainingToReserveWhatCannotFit) {
  const Index index = untrained("IVF4,Flat", 4);
  set_budget(16 * kMiB);
  expect_refused(nearside_index_reserve(index, 10'000'000), NEARSIDE_OVER_BUDGET, "budget");
  must(nearside_index_reserve(index, 1'000));
  train(index, line(40));
  EXPECT_EQ(faiss_Index_is_trained(index), 1);
}

TEST_P(Lists, TakeLittleMoreThanTheirCodesAlsoRowByRowAndGiveItBack) {
  const auto held = [&] {
    return memory().by_purpose[NEARSIDE_PURPOSE_ROWS].live_bytes + memory().by_purpose[NEARSIDE_PURPOSE_IDS].live_bytes;
  };
  const Matrix rows = gaussian_matrix(100'000, 32, 15);
  const Index index = trained("IVF256,SQ8", rows.slice(0, 2'000));
  size_t on_device = 0;
  size_t on_host = 0;
  must(nearside_index_estimate(index, rows.rows, &on_device, &on_host));
  for (int64_t i = 0; i < 500; ++i) add(index, rows.slice(i, 1));
  for (int64_t first = 500; first < rows.rows; first += 995) add(index, rows.slice(first, 995));
  const size_t full = held();
  EXPECT_LT(full, 1.15 * (100'000 * (32 + 8) + 256 * 32 * 4));
  EXPECT_LE(full, on_gpu() ? on_device : on_host);
  remove_ids(index, Bitmap(rows.rows, 0.9, 1).selector());
  must(nearside_index_trim(index));
  EXPECT_LT(held(), full / 4);
}

TEST_P(Lists, HugeIndexIsExactBeyond32BitOffsets) {
  const Matrix part = gaussian_matrix(500'000, 256, 16);
  const Index index = trained("IVF64,Flat", part.slice(0, 5'000));
  for (int turn = 0; turn < 10; ++turn) add(index, part);
  const Matrix last = gaussian_matrix(100, 256, 17);
  add(index, last);
  EXPECT_EQ(search(index, last, 1).labels, run_of(5'000'000, 100));
  EXPECT_THAT(search(index, last.slice(99, 1), 1).labels, ElementsAre(5'000'099));
}

TEST_P(Lists, GiveThreadsTheirOwnAnswersWhileOthersChangeTheIndex) {
  const Dataset data = make_dataset("clusters", {3'000, 16, 40}, 18);
  for (const std::string description : {"IVF12,PQ4x4", "IDMap2,PCA8,IVF12,SQ8,RFlat"}) {
    const Index index = filled(description, data.base);
    const Selector stable = select_range(0, data.base.rows);
    const auto ask = [&](int64_t query) {
      // All lists, since the rows that a filter leaves out decide how far it probes on.
      return search_with(index, data.queries.slice(query, 1), 1 + query % 7, probing(12 + query % 3, 0, stable));
    };
    std::vector<Found> alone(data.queries.rows);
    for (int64_t query = 0; query < data.queries.rows; ++query) alone[query] = ask(query);
    side_by_side(10, [&](int thread) {
      for (int turn = 0; turn < 100; ++turn) {
        if (thread > 1) {
          const int query = (thread * 7 + turn) % 40;
          ASSERT_EQ(difference(ask(query), alone[query]), "");
        } else if (turn % 4 == 3) {
          remove_ids(index, select_range(data.base.rows, INT64_MAX));
        } else {
          upsert(index, data.queries, run_of(data.base.rows + thread * 1'000 + turn, data.queries.rows));
        }
      }
    });
  }
}

NEARSIDE_ON_BOTH_BACKENDS(Lists);

}  // namespace
}  // namespace nearside::abi
