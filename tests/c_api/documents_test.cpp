// Document search, held against a plain loop.
#include "tests/c_api/documents.hpp"

#include <unistd.h>

#include <atomic>
#include <filesystem>

namespace nearside::abi {
namespace {

class Documents : public OnTrained {
 protected:
  Index holding(const std::string& description, const Matrix& rows, const Ids& ids,
                Measure measure = Measure::inner_product) const {
    Index index = trained(description, rows.slice(0, std::min<int64_t>(rows.rows, 2'000)), measure);
    add(index, rows, ids);
    return index;
  }

  Index exact(const Matrix& rows, const Ids& ids, Measure measure = Measure::inner_product) const {
    return holding(measure == Measure::cosine ? "IDMap,L2norm,Flat" : "IDMap,Flat", rows, ids, measure);
  }

  static void replace(FaissIndex* index, const Matrix& rows, const Ids& ids) {
    must(nearside_index_upsert_documents(index, rows.rows, rows.row(0), ids.data(), nullptr));
  }

  static Ids shuffled(Ids ids) {
    Random random(5);
    for (int64_t i = std::ssize(ids); i > 1; --i) std::swap(ids[i - 1], ids[random.below(i)]);
    return ids;
  }

  /// Each query is a noisy copy of consecutive rows.
  static DocumentQueries near_rows(const Matrix& rows, int64_t count, int64_t length) {
    Matrix vectors = gaussian_matrix(count * length, rows.dim, 77);
    for (int64_t i = 0; i < vectors.rows; ++i) {
      const float* row = rows.row((i / length * 97 + i % length) % rows.rows);
      for (int j = 0; j < rows.dim; ++j) vectors.row(i)[j] = row[j] + 0.1F * vectors.row(i)[j];
    }
    return DocumentQueries::of(vectors, {length});
  }
};

TEST_P(Documents, ScoresAreSumsOfBestMatches) {
  const Index index = exact(points({1, 5, -2, 3, 5}), {7, 7, 4, 9, 8});
  DocumentQueries queries = DocumentQueries::of(points({1, -1, 2}), {2, 1});
  queries.weights = {1, 10, 1};
  Ids matches;
  const Found found = search_documents(index, queries, 5, {}, &matches);
  EXPECT_EQ(found.labels, (Ids{4, 7, 9, 8, -1, 7, 8, 9, 4, -1}));
  EXPECT_EQ(found.distances, (Floats{18, -5, -27, -45, -FLT_MAX, 10, 10, 6, -4, -FLT_MAX}));
  EXPECT_EQ(matches, (Ids{0, 1, 0, 0, -1, 0, 0, 0, 0, -1, 1, 0, 0, 0, -1}));
}

TEST_P(Documents, MatchThePlainLoopOnEveryKindOfData) {
  for (size_t i = 0; i < support::kGenerators.size(); ++i) {
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      SCOPED_TRACE(support::kGenerators[i].name);
      const Dataset data = support::make_dataset(support::kGenerators[i], {2'500, i % 2 == 0 ? 12 : 35, 24}, i);
      const Ids ids = document_ids(data.base.rows, 9, i);
      const DocumentQueries queries = DocumentQueries::of(data.queries, {1, 3, 18, 2});
      expect_same(search_documents(exact(data.base, ids, measure), queries, 7),
                  PlainDocuments(measure, data.base, ids).search(queries, 7));
    }
  }
}

TEST_P(Documents, MatchThePlainLoopInAnyOrderAndWidth) {
  for (const auto& [dim, rows] :
       {std::pair{1, 3'000}, {128, 2'200}, {130, 2'100}, {384, 2'100}, {1'540, 300}, {3'100, 40}}) {
    SCOPED_TRACE(dim);
    const Measure measure = kMeasures[dim % 3];
    const Matrix base = gaussian_matrix(rows, dim, 1);
    const Ids ids = shuffled(document_ids(rows, 20, 2, -300));
    DocumentQueries queries = DocumentQueries::of(gaussian_matrix(38, dim, 3), {33, 1, 4});
    for (int64_t i = 0; i < queries.vectors.rows; ++i) queries.weights.push_back(static_cast<float>(i % 5) / 3);
    Ids matches;
    Ids expected;
    expect_same(search_documents(exact(base, ids, measure), queries, 3, {}, &matches),
                PlainDocuments(measure, base, ids).search(queries, 3, {}, &expected));
    EXPECT_EQ(matches, expected);
  }
}

TEST_P(Documents, MayHaveOneRowOrTenThousand) {
  const Matrix base = gaussian_matrix(13'000, 8, 1);
  Ids ids = run_of(0, base.rows);
  std::fill_n(ids.begin() + 1'500, 10'000, 1'500);
  const Index index = exact(base, ids);
  const PlainDocuments plain(Measure::inner_product, base, ids);
  const DocumentQueries queries = DocumentQueries::of(gaussian_matrix(1'006, 8, 2), {1, 1'000, 5});
  const Found all = plain.search(queries, 4'000);
  for (const int64_t k : {1, 10, 200, 4'000}) expect_same(search_documents(index, queries, k), part_of(all, 0, 3, k));
}

TEST_P(Documents, LargeBatchesAnswerAsSingleQueriesDo) {
  const Matrix base = gaussian_matrix(on_gpu() ? 60'000 : 3'000, on_gpu() ? 160 : 8, 1);
  const Index index = exact(base, document_ids(base.rows, 40, 1));
  const DocumentQueries queries = DocumentQueries::of(gaussian_matrix(9'000, base.dim, 2), {32, 7, 1, 17});
  const Found batch = search_documents(index, queries, 10);
  if (on_gpu()) {  // The screen has ruled out most rows.
    EXPECT_LT(statistics(resources).survivors, static_cast<uint64_t>(base.rows * queries.count() / 2));
  }
  const Index on_cpu = copy_to(index, NEARSIDE_DEVICE_CPU, resources);
  for (int64_t query = 0; query < queries.count(); query += 49) {
    const int64_t length = queries.limits[query + 1] - queries.limits[query];
    const DocumentQueries one = DocumentQueries::of(queries.vectors.slice(queries.limits[query], length), {length});
    expect_same(search_documents(index, one, 10), part_of(batch, query, 1, 10));
    expect_same(search_documents(on_cpu, one, 10), part_of(batch, query, 1, 10));
  }
}

TEST_P(Documents, EmptyAndSpoiltQueriesGetPaddingAndSpareTheOthers) {
  const Matrix base = gaussian_matrix(3'000, 16, 1);
  const Ids ids = document_ids(base.rows, 8, 1);
  DocumentQueries queries = DocumentQueries::of(gaussian_matrix(20, 16, 2), {0, 4, 4, 1, 0, 4, 1, 3, 3});
  queries.vectors.row(6)[3] = NAN;
  queries.vectors.row(8)[0] = INFINITY;
  queries.weights.assign(20, 1);
  queries.weights[15] = NAN;
  Ids matches;
  Ids expected;
  const Found found = search_documents(exact(base, ids), queries, 4, {}, &matches);
  expect_same(found, PlainDocuments(Measure::inner_product, base, ids).search(queries, 4, {}, &expected));
  EXPECT_EQ(matches, expected);
  EXPECT_EQ(std::ranges::count(found.labels, -1), 5 * 4);
  EXPECT_EQ(search_documents(untrained("IDMap,Flat", 16), queries, 1).labels, Ids(queries.count(), -1));
}

TEST_P(Documents, BadArgumentsAreRefused) {
  const Index index = exact(line(4), {1, 1, 2, 2});
  const auto status = [&](const DocumentQueries& queries, const FaissIndex* searched) {
    Ids ids(queries.count());
    const nearside_document_queries described = queries.described();
    return nearside_index_search_documents(searched, &described, 1, nullptr, ids.data(), nullptr, nullptr);
  };
  constexpr int64_t kMost = NEARSIDE_MAX_QUERY_VECTORS;
  must(status({line(kMost), {0, kMost}}, index));
  expect_invalid(status({line(kMost + 1), {0, kMost + 1}}, index), "the limit is 4096");
  expect_invalid(status({line(2), {1, 2}}, index), "queries.limits[0] is 1");
  expect_invalid(status({line(2), {0, 2, 1}}, index), "queries.limits[2] is 1");
  expect_invalid(status({line(2), {0, 2}, {1, -1}}, index), "queries.weights[1] is -1");
  expect_invalid(status({line(2), {0, 2}, {}, {1}}, index), "candidate_limits is NULL");
  expect_invalid(status({line(2), {0, 2}, {}, {}, {0, 1}}, index), "queries.candidates is NULL");
  expect_invalid(status({line(2), {0, 2}}, untrained("IVF4,Flat", 4)), "not trained");
  if (!on_gpu())
    expect_refused(status({line(2), {0, 2}}, untrained("LSH", 4)), NEARSIDE_UNSUPPORTED, "measures otherwise");
  expect_invalid(nearside_index_search_documents(index, nullptr, 1, nullptr, nullptr, nullptr, nullptr),
                 "queries is NULL");
  const Ids ids = {0};
  expect_refused(nearside_index_upsert_documents(flat(line(2)), 1, line(1).row(0), ids.data(), nullptr),
                 NEARSIDE_UNSUPPORTED, "IDMap");
}

TEST_P(Documents, FiltersSelectWholeDocuments) {
  const Matrix base = gaussian_matrix(4'000, 16, 1);
  const Ids ids = document_ids(base.rows, 6, 1);
  const PlainDocuments plain(Measure::l2, base, ids);
  const Index index = exact(base, ids, Measure::l2);
  const DocumentQueries queries = DocumentQueries::of(gaussian_matrix(24, 16, 2), {5, 1});
  for (const double share : {0.5, 0.01, 0.0}) {
    const Bitmap kept(ids.back() + 1, share, 3);
    const Selector selector = kept.selector();
    const Parameters parameters = parameters_of(selector);
    Options options;
    options.params = parameters;
    expect_same(search_documents(index, queries, 20, options),
                plain.search(queries, 20, [&](int64_t, idx_t id) { return kept.has(id); }));

    const Filter filter = prepare(index, selector);
    std::vector<const nearside_filter*> each(queries.count());
    for (size_t i = 0; i < each.size(); i += 3) each[i] = filter;
    Options own;
    own.filters = each.data();
    own.filter_count = each.size();
    expect_same(search_documents(index, queries, 20, own),
                plain.search(queries, 20, [&](int64_t query, idx_t id) { return query % 3 != 0 || kept.has(id); }));
  }
}

TEST_P(Documents, FollowEachKindOfChange) {
  const Matrix base = gaussian_matrix(5'000, 8, 1);
  const Ids ids = document_ids(base.rows, 5, 1);
  const DocumentQueries queries = DocumentQueries::of(gaussian_matrix(7, 8, 2), {3, 1});
  for (const std::string description : {"IDMap,Flat", "IVF1,Flat"}) {
    SCOPED_TRACE(description);
    PlainDocuments plain(Measure::inner_product, base, ids);
    const Index index = holding(description, base, ids);
    Random random(3);
    for (int round = 0; round < 40; ++round) {
      const Found found = search_documents(index, queries, 5);
      expect_same(found, plain.search(queries, 5));
      // Changes of the best documents show in the next answer.
      const idx_t best = found.labels[random.below(15)];
      Matrix rows = gaussian_matrix(round == 25 ? 900 : 4, 8, 10 + round);
      for (float& value : rows.values) value *= 2;
      Ids changed = document_ids(rows.rows, 3, round, 3 * random.below(1'500) + round % 2);
      changed[0] = best;
      if (round % 4 == 0) {
        add(index, rows, changed);
      } else if (round % 4 == 1) {
        replace(index, rows, changed);
        plain.remove(changed);
      } else if (round % 16 == 14) {
        rows = rows.slice(0, 1);
        upsert(index, rows, changed = {best});
        plain.remove(changed);
      } else {
        if (round == 31) changed = run_of(0, 2'500);
        remove_ids(index, select_ids(changed));
        plain.remove(changed);
        continue;
      }
      plain.add(rows, changed);
    }
  }
}

TEST_P(Documents, TablesGiveWayToAnAddAndToTrim) {
  const Matrix base = gaussian_matrix(100'000, 4, 1);
  const Index index = exact(base, run_of(0, base.rows));
  const DocumentQueries queries = DocumentQueries::of(gaussian_matrix(2, 4, 2), {2});
  const auto id_bytes = [&] { return memory().by_purpose[NEARSIDE_PURPOSE_IDS].live_bytes; };
  must(nearside_index_trim(index));
  const uint64_t without = id_bytes();
  const Found found = search_documents(index, queries, 5);
  EXPECT_GT(id_bytes(), without + 1'000'000);
  must(nearside_index_trim(index));
  EXPECT_EQ(id_bytes(), without);

  expect_same(search_documents(index, queries, 5), found);
  must(nearside_resources_trim(resources));
  set_budget(memory().total.live_bytes);
  add(index, base.slice(0, 1), {0});
}

TEST_P(Documents, OfAnIndexWithNoIdsAreItsRows) {
  const Matrix base = gaussian_matrix(3'000, 8, 1);
  const Index index = flat(base);
  const DocumentQueries queries = DocumentQueries::of(gaussian_matrix(6, 8, 2), {3});
  expect_same(search_documents(index, queries, 5),
              PlainDocuments(Measure::l2, base, run_of(0, 3'000)).search(queries, 5));
  remove_ids(index, select_range(0, 5));
  expect_same(search_documents(index, queries, 5),
              PlainDocuments(Measure::l2, base.slice(5, 2'995), run_of(0, 2'995)).search(queries, 5));
}

TEST_P(Documents, ASearchSeesAReplacementWholeOrNotAtAll) {
  const Matrix base = gaussian_matrix(3'000, 4, 1);
  const Index index = exact(base, document_ids(base.rows, 5, 1, 3));
  // Every version of document 0 has the score 100, but a mixture of two would have more, and a part of one less.
  const auto version = [](int round) { return points({static_cast<float>(round), static_cast<float>(round - 100)}); };
  replace(index, version(1), {0, 0});
  const DocumentQueries queries = DocumentQueries::of(points({1, -1}), {2});
  std::atomic<bool> done = false;
  side_by_side(6, [&](int thread) {
    for (int round = 2; thread == 0 && round < 80; ++round) replace(index, version(round), {0, 0});
    if (thread == 0) done = true;
    for (int round = 0; round < 500 && (!done || round < 5); ++round) {
      const Found found = search_documents(index, queries, 2);
      ASSERT_EQ(found.labels[0], 0);
      ASSERT_EQ(found.distances[0], 100);
    }
  });
}

TEST_P(Documents, ConcurrentCallsShareBatchesAndKeepTheirAnswers) {
  const Matrix base = gaussian_matrix(9'000, 32, 1);
  const Ids ids = document_ids(base.rows, 9, 1);
  const Index index = exact(base, ids);
  const Selector low = select_range(0, 900);
  const Filter filter = prepare(index, low);
  const auto filter_of = [&](int thread) -> const nearside_filter* {
    return thread % 3 == 0 ? static_cast<nearside_filter*>(filter) : nullptr;
  };
  constexpr int kThreads = 8;
  std::vector<DocumentQueries> queries;
  std::vector<Found> expected;
  std::vector<Ids> matches(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    queries.push_back(DocumentQueries::of(gaussian_matrix(1 + 5 * i, 32, i), {20}));
    expected.push_back(search_documents(index, queries[i], 5, Filtered(filter_of(i)), &matches[i]));
  }
  for (int attempt = 0; attempt < 100 && statistics(resources).merged_calls < 20; ++attempt) {
    side_by_side(kThreads, [&](int i) {
      for (int round = 0; round < 5; ++round) {
        Ids own;
        expect_same(search_documents(index, queries[i], 5, Filtered(filter_of(i)), &own), expected[i]);
        EXPECT_EQ(own, matches[i]);
      }
    });
  }
  EXPECT_GE(statistics(resources).merged_calls, 20U);
}

TEST_P(Documents, CodesAreScoredAsTheyDecode) {
  const Matrix base = gaussian_matrix(2'400, 44, 1);
  const Ids ids = document_ids(base.rows, 7, 1);
  for (const std::string code : {"SQfp16", "SQbf16", "SQ8", "SQ4", "PQ4x4", "IVF8,Flat", "IVF8,SQ6", "IVF8,RaBitQ",
                                 "IVF8,RaBitQ4", "HNSW8", "IVF8,SQ4,RFlat", "SQ4,Refine(SQfp16)"}) {
    SCOPED_TRACE(code);
    const Measure measure = code.size() % 2 == 0 ? Measure::l2 : Measure::inner_product;
    const Index index = holding("IDMap," + code, base, ids, measure);
    const PlainDocuments plain(measure, vectors_of(faiss_IndexIDMap_sub_index(faiss_IndexIDMap_cast(index))), ids);
    DocumentQueries queries = DocumentQueries::of(gaussian_matrix(12, 44, 2), {4});
    if (code == "SQfp16" || code == "SQbf16" || code == "SQ8")
      expect_same(search_documents(index, queries, 6), plain.search(queries, 6));

    // Some candidates repeat, some are absent, and one query has none.
    queries.candidates = document_ids(90, 2, 3, -6);
    queries.candidate_limits = {0, 4, 4, 90};
    const Found found = search_documents(index, queries, 6);
    const Found expected = plain.search(queries, 6);
    if (code.find("RaBitQ") == std::string::npos) expect_same(found, expected);
    EXPECT_EQ(found.labels, expected.labels);  // Reading a RaBitQ row undoes a rotation, which rounds.
    expect_same(found, search_documents(copy_to(index, NEARSIDE_DEVICE_CPU, resources), queries, 6));
  }
}

TEST_P(Documents, ApproximateIndexesFindThemAndCanBeTuned) {
  const Matrix base = support::make_dataset("clusters", {4'000, 32, 1}, 1).base;
  const Ids ids = document_ids(base.rows, 9, 1);
  const Index truth = exact(base, ids, Measure::l2);
  const DocumentQueries queries = near_rows(base, 20, 4);
  const Found expected = search_documents(truth, queries, 3);
  for (const std::string description : {"IVF32,Flat", "IVF32,RaBitQ8", "IDMap,IVF32,SQ4,RFlat", "IDMap,HNSW8"}) {
    SCOPED_TRACE(description);
    const Index index = holding(description, base, ids, Measure::l2);
    nearside_tuning tuning{};
    tuning.size = sizeof tuning;
    const nearside_document_queries described = queries.described();
    must(nearside_index_tune_documents(index, &described, 3, 0.8, truth, &tuning, nullptr));
    const Found found = search_documents(index, queries, 3);
    EXPECT_GE(tuning.recall, 0.8);
    EXPECT_LT(tuning.nprobe, 32U);
    EXPECT_DOUBLE_EQ(recall(found, expected), tuning.recall);
    if (description.find("HNSW") == std::string::npos)
      expect_same(found, search_documents(copy_to(index, NEARSIDE_DEVICE_CPU, resources), queries, 3));
  }
}

TEST_P(Documents, AQueryLooksDeeperIfItsBestRowsAreInFewDocuments) {
  Matrix base = gaussian_matrix(3'000, 4, 1);
  Ids ids = document_ids(base.rows, 4, 1, 3);
  for (int64_t i = 0; i < 700; ++i) {
    ids[i] = 0;
    base.row(i)[0] += 50;
  }
  const Index index = holding("IVF2,Flat", base, ids);
  adjust(index, "nprobe=2,max_codes=5000");  // It scans every row, but not as an exact search.
  for (const int64_t length : {1, 2}) {
    const Found found = search_documents(index, DocumentQueries::of(points(Floats(length, 1)), {length}), 5);
    EXPECT_EQ(found.labels[0], 0);
    EXPECT_EQ(std::set(found.labels.begin(), found.labels.end()).size(), 5U);
    EXPECT_NE(found.labels[4], -1);
  }
}

TEST_P(Documents, ShardsAndReplicasAnswerAsOneIndex) {
  const Matrix base = gaussian_matrix(7'000, 12, 1);
  const Ids ids = document_ids(base.rows, 9, 1);
  const DocumentQueries queries = DocumentQueries::of(gaussian_matrix(12, 12, 2), {5, 1});
  const Selector low = select_range(0, 2'000);
  for (const int layout : {NEARSIDE_SHARDS, NEARSIDE_REPLICAS}) {
    PlainDocuments plain(Measure::cosine, base, ids);
    const std::vector<int> devices(3, device());
    const std::vector<FaissGpuResourcesProvider*> providers(3, resources);
    Index group;
    must(nearside_index_distribute(group.out(), exact(base, ids, Measure::cosine), layout, 3, devices.data(),
                                   providers.data()));
    const Filter filter = prepare(group, low);
    const auto check = [&](Here here = Here()) {
      Ids matches;
      Ids expected;
      expect_same(search_documents(group, queries, 30, {}, &matches), plain.search(queries, 30, {}, &expected), here);
      EXPECT_EQ(matches, expected);
      expect_same(search_documents(group, queries, 30, Filtered(filter)),
                  plain.search(queries, 30, [](int64_t, idx_t id) { return id < 2'000; }), here);
    };
    check();
    const Matrix more = gaussian_matrix(900, 12, 3);
    const Ids scattered = shuffled(document_ids(more.rows, 5, 4));
    add(group, more, scattered);
    if (layout == NEARSIDE_SHARDS) {  // Those ids were all on the first shard.
      EXPECT_GE(faiss_Index_ntotal(faiss_IndexShards_at(group, 0)), base.rows / 3 + more.rows);
    }
    plain.add(more, scattered);
    check();
    const Ids replaced = document_ids(100, 4, 5, 30);
    replace(group, more.slice(0, 100), replaced);
    plain.remove(replaced);
    plain.add(more.slice(0, 100), replaced);
    check();
  }
}

TEST_P(Documents, MayLieOnSeveralShards) {
  const Matrix base = gaussian_matrix(900, 12, 1);
  Ids ids = document_ids(base.rows, 9, 1);
  for (int64_t i = 0; i < base.rows; i += 4) ids[i] = ids[base.rows - 1 - i];
  const std::vector<int> devices(3, device());
  const std::vector<FaissGpuResourcesProvider*> providers(3, resources);
  Index group;
  must(nearside_index_distribute(group.out(), holding("IVF1,Flat", base, ids), NEARSIDE_SHARDS, 3, devices.data(),
                                 providers.data()));
  const PlainDocuments plain(Measure::inner_product, base, ids);
  DocumentQueries queries = DocumentQueries::of(gaussian_matrix(12, 12, 2), {5, 1});
  Ids matches;
  Ids expected;
  expect_same(search_documents(group, queries, 30, {}, &matches), plain.search(queries, 30, {}, &expected));
  EXPECT_EQ(matches, expected);
  const Selector low = select_range(0, 400);
  queries.candidates = run_of(0, 600);
  queries.candidate_limits = {0, 100, 200, 600, 600};
  expect_same(search_documents(group, queries, 30, Filtered(prepare(group, low))),
              plain.search(queries, 30, [](int64_t, idx_t id) { return id < 400; }));
}

TEST_P(Documents, ReplacementsAreInTheLogOfADurableIndex) {
  const std::filesystem::path folder = testing::TempDir() + "documents-" + std::to_string(getpid());
  std::filesystem::create_directory(folder);
  const auto open = [&](const char* name) {
    Index index;
    must(nearside_index_open_durable(index.out(), (folder / name).c_str(), 4, "IDMap2,Flat", METRIC_INNER_PRODUCT,
                                     device(), resources, nullptr));
    return index;
  };
  {
    const Index index = open("a");
    add(index, points({1, 9, 3, 4}), {1, 1, 2, 3});
    replace(index, points({2, 7, -1, 6}), {1, 5, 1, 1});
    // A copy of the open files is what a crash would leave.
    std::filesystem::copy(folder / "a", folder / "b");
    std::filesystem::copy(folder / "a-wal", folder / "b-wal");
    const Found found = search_documents(open("b"), DocumentQueries::of(points({1, -1}), {2}), 5);
    EXPECT_EQ(found.labels, (Ids{1, 2, 3, 5, -1}));
    EXPECT_EQ(found.distances, (Floats{7, 0, 0, 0, -FLT_MAX}));
  }
  std::filesystem::remove_all(folder);
}

NEARSIDE_ON_BOTH_BACKENDS(Documents);

}  // namespace
}  // namespace nearside::abi
