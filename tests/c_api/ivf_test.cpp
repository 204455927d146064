// What IVF, SQ and PQ indexes promise beyond their searches: ids, values, quantizers, the Hamming filter and deadlines.
#include <gmock/gmock.h>

#include <bit>
#include <cfloat>
#include <set>
#include <sstream>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

using testing::ElementsAre;

/// Whole numbers from `least` to `least` + 255.
Matrix byte_rows(int64_t count, int dim, int least, uint64_t seed) {
  Random random(seed);
  Matrix rows(count, dim);
  for (float& value : rows.values) value = static_cast<float>(least + random.below(256));
  return rows;
}

idx_t id_at(const FaissIndex* index, float place) { return search(index, points({place}), 1).labels[0]; }

Index index_in(const std::string& file, int device, FaissGpuResourcesProvider* resources) {
  const auto take = [](void* context, void* bytes, size_t size) -> int64_t {
    return static_cast<std::istringstream*>(context)->readsome(static_cast<char*>(bytes), static_cast<int64_t>(size));
  };
  std::istringstream stream(file);
  Index index;
  must(nearside_index_read(index.out(), take, &stream, device, resources, nullptr));
  return index;
}

Index spread_over_two(const FaissIndex* source, int layout, int device, FaissGpuResourcesProvider* resources) {
  Index group;
  must(nearside_index_distribute(group.out(), source, layout, 2, std::array{device, device}.data(),
                                 std::array{resources, resources}.data()));
  return group;
}

class IvfIds : public OnTrained {
 protected:
  Index on_a_line(const std::string& description) const {
    Index index = trained(description, line(101));
    adjust(index, "nprobe=2");
    return index;
  }
};

TEST_P(IvfIds, AfterARemovalAreNew) {
  for (const std::string description : {"IVF2,Flat", "IVF2,SQfp16", "RR,IVF2,Flat"}) {
    SCOPED_TRACE(description);
    const Index index = on_a_line(description);
    add(index, line(100));
    remove_ids(index, select_ids({0}));
    add(index, points({100}));
    add(index, points({101, 102}));
    EXPECT_EQ(search(index, points({99, 100, 101, 102}), 1).labels, run_of(99, 4));
    remove_ids(index, select_range(50, 60));
    const Index copy = copy_to(index, device(), resources);
    add(copy, points({103}));
    EXPECT_EQ(id_at(copy, 103), 103);
    must(faiss_Index_reset(index));
    add(index, points({7}));
    EXPECT_EQ(id_at(index, 7), 0);
  }
}

TEST_P(IvfIds, AfterARemovalAreNewInShardsAndReplicas) {
  const Index one = on_a_line("IVF2,Flat");
  add(one, line(100));
  for (const int layout : {NEARSIDE_SHARDS, NEARSIDE_REPLICAS}) {
    const Index group = spread_over_two(one, layout, device(), resources);
    remove_ids(group, select_ids({0, 70}));
    add(group, points({100, 101}));
    EXPECT_EQ(search(group, points({98, 99, 100, 101}), 1).labels, run_of(98, 4));
  }
}

TEST_P(IvfIds, FollowThoseThatWereGivenUpsertedOrMerged) {
  const Index index = on_a_line("IVF2,Flat");
  const Index other = copy_to(index, device(), resources);
  add(index, points({0, 1}), {-5, -9});
  add(index, points({2}));
  add(index, points({3}), {4});
  add(index, points({4}));
  upsert(index, points({5}), {20});
  add(index, points({6}));
  add(other, points({7}));
  must(faiss_IndexIVF_merge_from(index, other, 30));
  must(faiss_IndexIVFFlat_add_core(index, 1, points({8}).row(0), nullptr, Ids{0}.data()));
  EXPECT_THAT(search(index, line(9), 1).labels, ElementsAre(-5, -9, 2, 4, 5, 20, 21, 30, 31));
  add(other, points({9}));
  expect_invalid(faiss_IndexIVF_merge_from(index, other, -1), "is -1");
}

TEST_P(IvfIds, FillGapsOnceTheGreatestIdIsTaken) {
  const Index index = on_a_line("IVF2,Flat");
  add(index, line(3), {INT64_MAX, 3, 5});
  add(index, points({3, 4, 5}));
  EXPECT_THAT(search(index, line(6), 1).labels, ElementsAre(INT64_MAX, 3, 5, 4, 6, 7));
}

TEST_P(IvfIds, KeepAHashedDirectMapThroughCopiesAndMakeDirectMap) {
  const Index quantizer = flat(points({0}));
  Index index;
  must(faiss_IndexIVFFlat_new_with(index.out(), quantizer, 4, 1));
  must(faiss_IndexIVF_make_direct_map(index, 1));
  std::string file = bytes_of(index);
  // In an empty index the kind is followed by the array's length, and for a hash table by that of the table.
  file.replace(file.find("ilar") - 9, 1, std::string("\2") + std::string(8, 0));
  const Index hashed = index_in(file, device(), resources);
  add(hashed, line(3));
  must(faiss_IndexIVF_make_direct_map(hashed, 1));
  const std::string copied = bytes_of(copy_to(hashed, device(), resources));
  EXPECT_EQ(copied[copied.find("ilar") - 17 - size_t{3} * 16], 2);
  EXPECT_EQ(bytes_of(index_in(copied, device(), resources)), copied);
}

TEST_P(IvfIds, OfBitsFollowThoseThatWereGiven) {
  Owned<FaissIndexBinary, faiss_IndexBinary_free> index;
  must(faiss_index_binary_factory(index.out(), 8, "BIVF1"));
  const std::vector<uint8_t> rows{0x00, 0x0F, 0xFF};
  must(faiss_IndexBinary_train(index, 3, rows.data()));
  must(faiss_IndexBinary_add_with_ids(index, 2, rows.data(), Ids{2, 0}.data()));
  must(faiss_IndexBinary_add(index, 1, &rows[2]));
  Ids labels(3);
  std::vector<int32_t> distances(3);
  must(faiss_IndexBinary_search(index, 3, rows.data(), 1, distances.data(), labels.data()));
  EXPECT_THAT(labels, ElementsAre(2, 0, 3));
}

TEST_P(IvfIds, OfBitsAreAllFoundUnderANarrowSelector) {
  Random random(1);
  std::vector<uint8_t> rows(size_t{1'000} * 4);
  for (uint8_t& byte : rows) byte = static_cast<uint8_t>(random.bits());
  Parameters parameters;
  const Selector few = select_range(100, 145);
  must(faiss_SearchParametersIVF_new_with(parameters.out(), few, 1, 0));
  const auto found_by = [&](const char* description) {
    Owned<FaissIndexBinary, faiss_IndexBinary_free> index;
    must(faiss_index_binary_factory(index.out(), 32, description));
    must(faiss_IndexBinary_train(index, 1'000, rows.data()));
    must(faiss_IndexBinary_add(index, 1'000, rows.data()));
    std::pair found{Ids(30), std::vector<int32_t>(30)};
    must(faiss_IndexBinary_search_with_params(index, 3, rows.data(), 10, parameters, found.second.data(),
                                              found.first.data()));
    return found;
  };
  EXPECT_EQ(found_by("BIVF20"), found_by("BIVF1"));
}

NEARSIDE_ON_BOTH_BACKENDS(IvfIds);

class CodeValues : public OnTrained {};

TEST_P(CodeValues, ThatDoNotFitAreRefusedWhole) {
  struct Case {
    const char* description;
    float value;
    const char* message;
  };
  const Matrix rows = byte_rows(80, 4, 0, 1);
  for (const Case& bad : std::initializer_list<Case>{
           {"SQfp16", 70'000, "row 2, column 1 of x is 70000; float16 (SQfp16) holds values from -65504 to 65504"},
           {"SQfp16", -65'520, "row 2, column 1 of x is -65520;"},
           {"SQbf16", FLT_MAX, "row 2, column 1 of x is 3.4028235e+38; SQbf16"},
           {"SQ8_direct", 70'000, "row 2, column 1 of x is 70000; SQ8_direct holds the whole numbers from 0 to 255"},
           {"SQ8_direct", -1, "row 2, column 1 of x is -1;"},
           {"SQ8_direct", 255.00002F, "row 2, column 1 of x is 255.00002;"},
           {"IVF2,SQ8_direct", 1.5F, "row 2, column 1 of x is 1.5;"},
           {"IVF2,SQ8_direct_signed", 128, "row 2, column 1 of x is 128; SQ8_direct_signed"},
           {"IDMap2,SQ8_direct_signed", -129, "row 2, column 1 of x is -129;"},
           {"IVF2,SQfp16", 70'000, "away from its centroid"},
           {"SQfp16,RFlat", 1e9F, "row 2, column 1 of x is 1e+09;"},
           {"RR,SQfp16", 1e9F, "of x, once transformed, is"}}) {
    SCOPED_TRACE(testing::Message() << bad.description << ", " << bad.value);
    Matrix good = rows;
    for (float& value : good.values) value = std::floor(value / 2);
    const Index index = filled(bad.description, good);
    const std::string before = bytes_of(index);
    Matrix x = good.slice(10, 4);
    x.row(2)[1] = x.row(3)[0] = bad.value;
    const Ids ids = run_of(78, 4);
    const idx_t* given = bad.description[1] == 'D' ? ids.data() : nullptr;
    expect_invalid(nearside_index_add(index, x.rows, x.row(0), given, nullptr), bad.message);
    expect_invalid(nearside_index_upsert(index, x.rows, x.row(0), ids.data(), nullptr), bad.message);
    std::vector<uint8_t> codes(256);
    if (given == nullptr) expect_invalid(faiss_Index_sa_encode(index, x.rows, x.row(0), codes.data()), bad.message);
    EXPECT_EQ(bytes_of(index), before);
  }
}

TEST_P(CodeValues, AtTheEndsOfTheRangeAreHeld) {
  const auto held = [&](const std::string& description, const Floats& row) {
    return reconstruct(filled(description, Matrix(4, row)), 0);
  };
  EXPECT_THAT(held("SQfp16", {65'504, -65'519.996F, 1e-30F, 0}), ElementsAre(65'504, -65'504, 0, 0));
  EXPECT_THAT(held("SQbf16", {0x1.fefffep127F, -0x1.fep127F, 1, 0}), ElementsAre(0x1.fep127F, -0x1.fep127F, 1, 0));
  EXPECT_THAT(held("SQ8_direct", {0, 255, -0.0F, 1}), ElementsAre(0, 255, 0, 1));
  EXPECT_THAT(held("SQ8_direct_signed", {-128, 127, 0, -1}), ElementsAre(-128, 127, 0, -1));
}

TEST_P(CodeValues, AreNamedByTheirRowInALaterChunk) {
  Matrix rows(40'000, 16);
  rows.row(39'001)[15] = 1e5F;
  const Index index = untrained("SQfp16", 16);
  set_budget(16 * kMiB);
  expect_invalid(faiss_Index_add(index, rows.rows, rows.row(0)), "row 39001, column 15 of x is 1e+05");
  EXPECT_EQ(faiss_Index_ntotal(index), 0);
}

TEST_P(CodeValues, AreNamedByTheCallersRowInShards) {
  const Index group = spread_over_two(filled("SQfp16", line(10)), NEARSIDE_SHARDS, device(), resources);
  Matrix rows = line(10);
  rows.row(8)[2] = 1e5F;
  expect_invalid(faiss_Index_add(group, rows.rows, rows.row(0)), "row 8, column 2");
  expect_invalid(nearside_index_upsert(group, rows.rows, rows.row(0), run_of(0, 10).data(), nullptr),
                 "row 8, column 2");
  EXPECT_EQ(vectors_of(group).values, line(10).values);
}

TEST_P(CodeValues, WhoseResidualOverflowsAreRefused) {
  const Index quantizer = flat(points({-3e38F}));
  Index index;
  must(faiss_IndexIVFScalarQuantizer_new_with(index.out(), quantizer, 4, 1, QT_8bit));
  train(index, points({-3e38F, -2.9e38F}));
  expect_invalid(faiss_Index_add(index, 2, points({-3e38F, 3e38F}).row(0)), "row 1, column 0 of x is inf away from");
  EXPECT_EQ(faiss_Index_ntotal(index), 0);
}

TEST_P(CodeValues, PastFloat16AreRefusedByAHalvedFlatIndex) {
  if (!on_gpu()) GTEST_SKIP() << "only a GPU halves a Flat index";
  Owned<FaissGpuClonerOptions, faiss_GpuClonerOptions_free> options;
  must(faiss_GpuClonerOptions_new(options.out()));
  faiss_GpuClonerOptions_set_useFloat16(options, 1);
  const Index source = new_index(NEARSIDE_DEVICE_CPU, resources, 4, Measure::l2);
  Index halved;
  must(faiss_index_cpu_to_gpu_with_options(resources, 0, source, options, halved.out()));
  expect_invalid(faiss_Index_add(halved, 2, points({1, 70'000}).row(0)), "row 1, column 0 of x is 70000");
  add(source, points({1, 70'000}));
  expect_invalid(faiss_index_cpu_to_gpu_with_options(resources, 0, source, options, halved.out()), "row 1, column 0");
}

TEST_P(CodeValues, OfDirectBytesAreExactInLists) {
  for (const int least : {0, -128}) {
    const Matrix rows = byte_rows(2'000, 32, least, 2);
    const Matrix queries = byte_rows(on_gpu() ? 2'000 : 10, 32, least, 3);
    const Found truth = search(flat(rows), queries, 10);
    const Index described = untrained(least == 0 ? "IVF4,SQ8_direct" : "IVF4,SQ8_direct_signed", 32);
    const Index quantizer = empty_index(32);
    Index constructed;
    must(faiss_IndexIVFScalarQuantizer_new_with(constructed.out(), quantizer, 32, 4,
                                                least == 0 ? QT_8bit_direct : QT_8bit_direct_signed));
    for (FaissIndex* index : {+described, +constructed}) {
      train(index, rows.slice(0, 200));
      add(index, rows);
      adjust(index, "nprobe=4");
      expect_same(search(index, queries, 10), truth);
      EXPECT_EQ(vectors_of(index).values, rows.values);
    }
  }
}

TEST_P(CodeValues, OfDirectResidualsInAFileKeepTheirMeaning) {
  const Index quantizer = flat(points({100}));
  Index saved;
  must(faiss_IndexIVFScalarQuantizer_new_with(saved.out(), quantizer, 4, 1, QT_8bit_direct));
  add(saved, points({7}));
  std::string file = bytes_of(saved);
  file[file.find("ilar") - 1] = 1;  // by_residual
  const Index index = index_in(file, device(), resources);
  add(index, points({300}));
  EXPECT_EQ(vectors_of(index).values, points({107, 300}).values);
  expect_invalid(faiss_Index_add(index, 1, points({99}).row(0)), "is -1 away from its centroid");
}

NEARSIDE_ON_BOTH_BACKENDS(CodeValues);

class HammingFilter : public OnTrained {
 protected:
  static std::vector<uint8_t> codes_of(const FaissIndex* index, const Matrix& rows) {
    size_t size = 0;
    must(faiss_Index_sa_code_size(index, &size));
    std::vector<uint8_t> codes(size * rows.rows);
    must(faiss_Index_sa_encode(index, rows.rows, rows.row(0), codes.data()));
    return codes;
  }
};

TEST_P(HammingFilter, KeepsTheCodesThatAreFewerBitsAway) {
  const Matrix rows = gaussian_matrix(400, 8, 4);
  const Matrix queries = gaussian_matrix(12, 8, 5);
  // With one list probed, sa_encode gives the query's code in that list, after the list's number.
  for (const auto& [description, skipped, bytes] :
       {std::tuple{"PQ4x4", 0, 2}, {"PQ4x5", 0, 3}, {"IVF3,PQ4x4", 1, 3}, {"IVF3,PQ2", 1, 3}}) {
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      SCOPED_TRACE(description);
      const Index index = filled(description, rows, measure);
      const Found unfiltered = search(index, queries, 30);
      const std::vector<uint8_t> stored = codes_of(index, rows);
      const std::vector<uint8_t> asked = codes_of(index, queries);
      const auto passes = [&, skipped = skipped, bytes = bytes](int64_t query, int64_t row) {
        int distance = 0;
        for (int i = skipped; i < bytes; ++i) {
          distance += std::popcount<uint8_t>(asked[query * bytes + i] ^ stored[row * bytes + i]);
        }
        return distance < 7 && (skipped == 0 || asked[query * bytes] == stored[row * bytes]);
      };
      adjust(index, "ht=7");
      const Found expected = nearest(measure, vectors_of(index), queries, 30, passes);
      EXPECT_NE(expected.labels, unfiltered.labels);
      expect_same(search(index, queries, 30), expected);
      expect_same(search(copy_to(index, NEARSIDE_DEVICE_CPU, resources), queries, 30), expected);
      // A filter as narrow as this makes a query probe every list.
      const Found among = search_among(index, queries, 30, select_range(0, 120));
      if (skipped > 0) adjust(index, "nprobe=3");
      expect_same(among, skipped > 0
                             ? search_among(index, queries, 30, select_range(0, 120))
                             : nearest(measure, vectors_of(index), queries, 30,
                                       [&](int64_t query, int64_t row) { return row < 120 && passes(query, row); }));
      if (skipped > 0) adjust(index, "nprobe=1");
      for (const int off : {0, 8 * (bytes - skipped), 2'048}) {
        adjust(index, "ht=3,ht=" + std::to_string(off));
        expect_same(search(index, queries, 30), unfiltered);
      }
    }
  }
}

TEST_P(HammingFilter, ProbesOnUnderAFilterAsOtherSearchesDo) {
  const Matrix rows = gaussian_matrix(2'000, 8, 6);
  Matrix queries = gaussian_matrix(9, 8, 7);
  queries.row(4)[3] = NAN;
  const Index index = filled("IVF20,PQ4x4", rows);
  const std::array filters{prepare(index, select_range(0, 50)), prepare(index, select_range(0, 700))};
  const std::array<const nearside_filter*, 9> each{filters[0], filters[1], filters[1], nullptr, filters[1],
                                                   filters[1], filters[0], nullptr,    nullptr};
  Options options;
  options.filters = each.data();
  options.filter_count = each.size();
  const auto found = [&](const std::string& settings, int64_t query) {
    adjust(index, settings);
    const Ids labels = part_of(search(index, queries, rows.rows, options), query, 1, rows.rows).labels;
    return std::set(labels.begin(), labels.end());
  };
  for (int64_t query = 0; query < queries.rows; ++query) {
    std::set<idx_t> expected;
    std::ranges::set_intersection(found("nprobe=2,ht=0", query), found("nprobe=20,ht=8", query),
                                  std::inserter(expected, expected.end()));
    EXPECT_EQ(found("nprobe=2,ht=8", query), expected) << query;
  }
}

TEST_P(HammingFilter, CodesTheQueryAnewForEachList) {
  const Matrix rows = gaussian_matrix(600, 8, 6);
  Matrix queries = gaussian_matrix(on_gpu() ? 300 : 5, 8, 7);
  const Index index = filled("IVF3,PQ4x4", rows);
  adjust(index, "ht=6");
  std::vector<std::set<idx_t>> expected(queries.rows);
  Found found = blank(queries.rows, rows.rows);
  for (idx_t list = 0; list < 3; ++list) {
    must(faiss_IndexIVF_search_preassigned(index, queries.rows, queries.row(0), rows.rows,
                                           Ids(queries.rows, list).data(), nullptr, found.distances.data(),
                                           found.labels.data(), 0));
    for (int64_t query = 0; query < queries.rows; ++query) {
      const Ids labels = part_of(found, query, 1, rows.rows).labels;
      expected[query].insert(labels.begin(), labels.end());
    }
  }
  queries.row(1)[3] = NAN;
  expected[1] = {-1};
  adjust(index, "nprobe=3");
  found = search(index, queries, rows.rows);
  for (int64_t query = 0; query < queries.rows; ++query) {
    const Ids labels = part_of(found, query, 1, rows.rows).labels;
    EXPECT_EQ(std::set(labels.begin(), labels.end()), expected[query]);
  }
  EXPECT_THAT(expected[0].size(), testing::AllOf(testing::Gt(10U), testing::Lt(300U)));
}

TEST_P(HammingFilter, IsASettingOfProductCodesAlone) {
  const Index index = untrained("OPQ4,IVF8_HNSW8,PQ4x4", 8);
  adjust(index, "nprobe=8,efSearch=32,ht=2048");
  Space space;
  must(faiss_ParameterSpace_new(space.out()));
  expect_invalid(faiss_ParameterSpace_set_index_parameters(space, index, "ht=-1"), "ht is -1");
  expect_invalid(faiss_ParameterSpace_set_index_parameters(space, untrained("IVF2,SQ8", 8), "ht=4"), "ht");
}

NEARSIDE_ON_BOTH_BACKENDS(HammingFilter);

class IvfQuantizer : public OnTrained {
 protected:
  static Index lists_of(FaissIndex* quantizer, size_t lists) {
    Index index;
    must(faiss_IndexIVFFlat_new_with(index.out(), quantizer, 4, lists));
    return index;
  }
  static void expect_pinned(int code, Here here = Here()) {
    expect_refused(code, NEARSIDE_UNSUPPORTED, "the quantizer of an IVF index that holds vectors", here);
  }
};

TEST_P(IvfQuantizer, RefusesChangesWhileTheListsHoldVectors) {
  for (const std::string description : {"IVF2,Flat", "IVF2_HNSW8,SQ8"}) {
    SCOPED_TRACE(description);
    const Index index = filled(description, line(100));
    FaissIndex* quantizer = faiss_IndexIVF_quantizer(index);
    const std::string before = bytes_of(index);
    size_t removed = 0;
    expect_pinned(faiss_Index_add(quantizer, 1, line(1).row(0)));
    expect_pinned(nearside_index_upsert(quantizer, 1, line(1).row(0), Ids{1}.data(), nullptr));
    expect_pinned(faiss_Index_remove_ids(quantizer, select_ids({0}), &removed));
    expect_pinned(faiss_Index_reset(quantizer));
    const Index other = lists_of(quantizer, 3);
    expect_pinned(faiss_Index_train(other, 100, line(100).row(0)));
    EXPECT_EQ(faiss_Index_is_trained(other), 0);
    expect_pinned(faiss_Index_reset(faiss_IndexIVF_quantizer(copy_to(index, device(), resources))));
    EXPECT_EQ(bytes_of(index), before);
    remove_ids(index, select_range(0, 100));
    must(faiss_Index_reset(quantizer));
  }
}

TEST_P(IvfQuantizer, IsFollowedByEmptyLists) {
  for (const std::string description : {"IVF2,Flat", "IVF2_HNSW8,SQfp16"}) {
    SCOPED_TRACE(description);
    const Index index = filled(description, line(100));
    FaissIndex* quantizer = faiss_IndexIVF_quantizer(index);
    must(faiss_Index_reset(index));
    must(faiss_Index_reset(quantizer));
    EXPECT_EQ(faiss_Index_is_trained(index), 0);
    EXPECT_EQ(faiss_Index_is_trained(copy_to(index, device(), resources)), 0);
    expect_invalid(faiss_Index_add(index, 1, line(1).row(0)), "not trained");

    add(quantizer, points({0, 19}));
    std::array<uint8_t, 17> code{};
    must(faiss_Index_sa_encode(index, 1, points({10}).row(0), code.data()));
    EXPECT_EQ(code[0], 1);
    Floats decoded(4);
    must(faiss_Index_sa_decode(index, 1, code.data(), decoded.data()));
    EXPECT_EQ(decoded, points({10}).values);
    const Index copy = copy_to(index, device(), resources);
    EXPECT_EQ(bytes_of(copy), bytes_of(index));
    add(index, line(100));
    upsert(copy, line(100), run_of(0, 100));
    for (const FaissIndex* each : {+index, +copy}) EXPECT_EQ(ids_in_list(each, 0), run_of(0, 10));
  }
}

TEST_P(IvfQuantizer, IsTrainedAnewOnceReset) {
  const Index index = trained("IVF2,Flat", points({0, 10}));
  must(faiss_Index_reset(faiss_IndexIVF_quantizer(index)));
  train(index, points({500, 600}));
  add(index, points({501, 599}));
  EXPECT_EQ(faiss_IndexIVF_get_list_size(index, 0), 1U);
}

TEST_P(IvfQuantizer, ServesSeveralIndexes) {
  const Index quantizer = empty_index(4);
  Index first = lists_of(quantizer, 2);
  const Index second = lists_of(quantizer, 2);
  train(first, line(100));
  add(first, line(100));
  train(second, points({1, 2}));
  add(second, line(100));
  EXPECT_EQ(ids_in_list(first, 0), ids_in_list(second, 0));
  must(faiss_Index_reset(second));
  expect_pinned(faiss_Index_reset(quantizer));
  first.reset();
  expect_invalid(faiss_Index_add(second, 1, points({NAN}).row(0)), "NaN");
  upsert(quantizer, points({-10, 11}), {0, 1});
  add(second, line(100));
  EXPECT_THAT(ids_in_list(second, 0), ElementsAre(0));
}

TEST_P(IvfQuantizer, StaysAsItWasWhenTrainingFails) {
  const Matrix rows = gaussian_matrix(60, 4, 8);
  for (const std::string description : {"IVF3,PQ2x2", "IVF3_HNSW8,SQ8"}) {
    SCOPED_TRACE(description);
    const Index index = untrained(description, 4);
    add(faiss_IndexIVF_quantizer(index), points({1, 2}));
    const std::string before = bytes_of(index);
    Matrix bad = rows;
    bad.row(59)[0] = INFINITY;
    expect_invalid(faiss_Index_train(index, bad.rows, bad.row(0)), "row 59");
    // Each round cancels one report later, until the training gets to its end.
    for (int reports = 0;; ++reports) {
      ASSERT_EQ(bytes_of(index), before) << "cancelled after " << reports << " reports";
      int left = reports;
      Options options;
      options.progress = [](void* count, const char*, int64_t, int64_t) {
        return --*static_cast<int*>(count) < 0 ? 1 : 0;
      };
      options.progress_context = &left;
      const int status = nearside_index_train(index, rows.rows, rows.row(0), &options);
      if (status == NEARSIDE_OK && reports > 0) break;
      ASSERT_EQ(status, NEARSIDE_CANCELLED);
    }
    EXPECT_EQ(faiss_Index_ntotal(faiss_IndexIVF_quantizer(index)), 3);
  }
}

TEST_P(IvfQuantizer, StaysAsItWasWhenTrainingIsOverBudget) {
  const Matrix rows = gaussian_matrix(200, 16, 11);
  for (const std::string description : {"IVF40,SQ8", "IVF40_HNSW8,SQ8"}) {
    SCOPED_TRACE(description);
    set_budget(SIZE_MAX);
    const Index index = untrained(description, rows.dim);
    add(faiss_IndexIVF_quantizer(index), rows.slice(0, 2));
    const std::string before = bytes_of(index);
    int refusals = 0;
    for (size_t room = 1'024;; room += room / 4, ++refusals) {
      must(nearside_resources_trim(resources));
      set_budget(memory().total.live_bytes + room);
      const int status = nearside_index_train(index, rows.rows, rows.row(0), nullptr);
      set_budget(SIZE_MAX);
      if (status == NEARSIDE_OK) break;
      ASSERT_EQ(status, NEARSIDE_OVER_BUDGET);
      ASSERT_EQ(bytes_of(index), before) << room << " bytes of room";
    }
    EXPECT_GT(refusals, 0);
  }
}

NEARSIDE_ON_BOTH_BACKENDS(IvfQuantizer);

class IvfDeadlines : public OnTrained {};

/// The lists have too few pages for a count of pages to reach a check, and the work is in the number of queries.
TEST_P(IvfDeadlines, StopASearchOfShortListsByManyQueries) {
  if (on_gpu()) GTEST_SKIP() << "a GPU would finish in time";
  const Matrix rows = gaussian_matrix(16'000, 64, 9);
  const Index index = filled("SQfp16", rows);
  Found found = blank(rows.rows, 1);
  Options options;
  options.timeout_ns = 5'000'000;
  expect_refused(
      nearside_index_search(index, rows.rows, rows.row(0), 1, found.distances.data(), found.labels.data(), &options),
      NEARSIDE_DEADLINE_PASSED, "deadline");
}

TEST_P(IvfDeadlines, StopTheTrainingOfARange) {
  const Matrix rows = gaussian_matrix(16'000, 128, 10);
  Index index;
  must(faiss_IndexScalarQuantizer_new_with(index.out(), rows.dim, QT_8bit_uniform, METRIC_L2));
  faiss_ScalarQuantizer_set_rangestat(faiss_IndexScalarQuantizer_sq(index), RS_quantiles);
  faiss_ScalarQuantizer_set_rangestat_arg(faiss_IndexScalarQuantizer_sq(index), 0.25F);
  Options options;
  options.timeout_ns = 2'000'000;
  expect_refused(nearside_index_train(index, rows.rows, rows.row(0), &options), NEARSIDE_DEADLINE_PASSED, "deadline");
  EXPECT_EQ(faiss_Index_is_trained(index), 0);
}

NEARSIDE_ON_BOTH_BACKENDS(IvfDeadlines);

}  // namespace
}  // namespace nearside::abi
