// What descriptions and settings mean, that whatever is saved also loads, and that refusals name their cause.
#include <gmock/gmock.h>

#include <cstring>
#include <span>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

using VectorTransform = Owned<FaissVectorTransform, faiss_VectorTransform_free>;

/// Rows with lengths from 0.2 to 5, so that the greatest product is seldom the greatest cosine.
Matrix rows_of_many_lengths(int64_t count, int dim, uint64_t seed) {
  Matrix rows = gaussian_matrix(count, dim, seed);
  for (int64_t i = 0; i < count; ++i) {
    const float scale = (0.2F + 0.048F * static_cast<float>(i * 37 % 101)) / std::sqrt(static_cast<float>(dim));
    for (float& value : std::span(rows.row(i), dim)) value *= scale;
  }
  return rows;
}

class Descriptions : public OnTrained {
 protected:
  Index reloaded(const FaissIndex* index) const {
    int place = 0;
    must(nearside_index_device(index, &place));
    Index loaded;
    must(read_bytes(bytes_of(index), loaded, place, resources));
    return loaded;
  }
  int make(const std::string& description) const {
    Index index;
    return nearside_index_new(index.out(), 8, description.c_str(), METRIC_L2, device(), resources);
  }
  static nearside_tuning tuned(FaissIndex* index, const Matrix& queries, const FaissIndex* exact = nullptr) {
    nearside_tuning tuning{};
    tuning.size = sizeof tuning;
    must(nearside_index_tune(index, queries.rows, queries.row(0), 10, 0.95, exact, &tuning, nullptr));
    return tuning;
  }
};

TEST_P(Descriptions, WithL2normAreReRankedByCosine) {
  const Matrix rows = rows_of_many_lengths(3'000, 16, 1);
  const Matrix queries = rows_of_many_lengths(10, 16, 2);
  const Found truth = nearest(Measure::cosine, rows, queries, 10);
  for (const std::string description :
       {"L2norm,IVF4,SQ8,RFlat", "IDMap2,L2norm,IVF4,SQ8,Refine(Flat)", "L2norm,IDMap,IVF4,SQ8,RFlat",
        "RR,L2norm,IVF4,SQ8,RFlat", "L2norm,PCA15,IVF4,SQ8,RFlat", "PCA15,L2norm,Pad16,IVF4,SQ4,RFlat,IDMap"}) {
    SCOPED_TRACE(description);
    const Index index = trained(description, rows.slice(0, 500), Measure::inner_product);
    add(index, rows, description.find("IDMap") != std::string::npos ? run_of(0, rows.rows) : Ids());
    // A PCA that drops a dimension finds worse candidates.
    adjust(index,
           description.find("PCA") != std::string::npos ? "nprobe=4,k_factor_rf=128" : "nprobe=4,k_factor_rf=16");
    expect_same(search(index, queries, 10), truth);
    expect_same(search(reloaded(index), queries, 10), truth);
  }
}

TEST_P(Descriptions, AndConstructorsReRankByCosineInEitherOrder) {
  const Matrix rows = rows_of_many_lengths(500, 8, 3);
  const Matrix queries = rows_of_many_lengths(10, 8, 4);
  const Found truth = nearest(Measure::cosine, rows, queries, 10);
  VectorTransform scaling;
  must(faiss_NormalizationTransform_new_with(scaling.out(), 8, 2));
  for (const bool scaling_outside : {false, true}) {
    const Index inner = untrained(scaling_outside ? "SQ8,RFlat" : "L2norm,SQ8", 8, Measure::inner_product);
    Index index;
    must(scaling_outside ? faiss_IndexPreTransform_new_with_transform(index.out(), scaling, inner)
                         : faiss_IndexRefineFlat_new(index.out(), inner));
    train(index, rows);
    add(index, rows);
    EXPECT_GE(tuned(index, queries).recall, 0.95);
    adjust(index, "k_factor_rf=8");
    expect_same(search(index, queries, 10), truth);
  }
}

TEST_P(Descriptions, WithL2normAreTunedAgainstTheCosineNeighbours) {
  const Matrix rows = rows_of_many_lengths(1'500, 16, 5);
  const Matrix queries = rows_of_many_lengths(20, 16, 6);
  const Found truth = nearest(Measure::cosine, rows, queries, 10);
  const Index unscaled = flat(rows, Measure::inner_product);
  for (const std::string description : {"L2norm,IVF8,SQ8,RFlat", "L2norm,IVF8,SQ8"}) {
    const Index index = filled(description, rows, Measure::inner_product);
    const nearside_tuning tuning =
        tuned(index, queries, description.ends_with("RFlat") ? nullptr : static_cast<FaissIndex*>(unscaled));
    EXPECT_GE(tuning.recall, 0.95) << description;
    EXPECT_DOUBLE_EQ(tuning.recall, recall(search(index, queries, 10), truth)) << description;
    EXPECT_THROW(tuned(index, queries, flat(rows.slice(0, 9), Measure::inner_product)), std::runtime_error);
  }
}

TEST_P(Descriptions, TakeAnIdMapAnywhere) {
  const Matrix rows = gaussian_matrix(60, 8, 7);
  for (const std::string description :
       {"L2norm,IDMap,Flat", "L2norm,IDMap2,Pad9,Flat", "RR,L2norm,IDMap2,IVF1,Flat", "IVF1,IDMap,Flat",
        "SQ8,IDMap2,RFlat", "Pad9,IDMap2,SQ8,RFlat", "Pad9,Flat,IDMap"}) {
    SCOPED_TRACE(description);
    const Index index = trained(description, rows);
    add(index, rows.slice(0, 50), run_of(1'000, 50));
    upsert(index, rows.slice(50, 1), {1'003});
    EXPECT_EQ(remove_ids(index, select_range(1'000, 1'002)), 2U);
    const Index loaded = reloaded(index);
    EXPECT_THAT(search(loaded, rows.slice(49, 2), 1).labels, testing::ElementsAre(1'049, 1'003));
  }
  const Index index = untrained("L2norm,IDMap2,Flat", 8);
  EXPECT_NE(faiss_IndexIDMap2_cast(faiss_IndexPreTransform_index(index)), nullptr);
}

TEST_P(Descriptions, TakeTheSettingsThatFaissPrints) {
  const Matrix rows = gaussian_matrix(256, 8, 8);
  const Index index = filled("RR,IVF8_HNSW8,PQ4x4,RFlat", rows);
  adjust(index, "nprobe=8,k_factor_rf=2");
  const Found expected = search(index, rows.slice(0, 5), 5);
  for (const char* settings : {"nprobe=8,efSearch=32,ht=2048", "k_factor_rf=2,nprobe=8,quantizer_efSearch=4,ht=16",
                               "nprobe=1.04858e+06,max_codes=inf"}) {
    adjust(index, "nprobe=1");
    adjust(index, settings);
    expect_same(search(index, rows.slice(0, 5), 5), expected);
  }
  adjust(untrained("OPQ4,IVF8_HNSW8,PQ4x4", 8), "nprobe=8,efSearch=32,ht=2048");

  const Index plain = filled("PQ4x4", rows);
  const Found unfiltered = search(plain, rows.slice(0, 5), 20);
  adjust(plain, "ht=3");
  EXPECT_NE(search(plain, rows.slice(0, 5), 20).labels, unfiltered.labels);
  expect_same(search(reloaded(plain), rows.slice(0, 5), 20), search(plain, rows.slice(0, 5), 20));
}

TEST_P(Descriptions, KeepDirectBytesWhole) {
  for (const char* description : {"L2norm,SQ8_direct", "PCA4,IVF2,SQ8_direct", "RR,Pad9,SQ8_direct_signed,RFlat",
                                  "OPQ2,IDMap,SQ8_direct", "ITQ,SQ8_direct"}) {
    expect_invalid(make(description), "SQ8_direct holds only whole numbers");
  }
  VectorTransform centring;
  must(faiss_CenteringTransform_new_with(centring.out(), 8));
  Index index;
  expect_invalid(faiss_IndexPreTransform_new_with_transform(index.out(), centring, untrained("IDMap,SQ8_direct", 8)),
                 "whole numbers");
  Matrix rows(32, Floats(size_t{2'000} * 32));
  Random random(9);
  for (float& value : rows.values) value = static_cast<float>(random.bits() % 256);
  for (const char* description : {"IVF4,SQ8_direct", "Pad40,IVF4,SQ8_direct"}) {
    index = filled(description, rows);
    adjust(index, "nprobe=4");
    expect_same(search(index, rows.slice(0, 5), 10), nearest(Measure::l2, rows, rows.slice(0, 5), 10));
  }
}

TEST_P(Descriptions, ThatAreRefusedSayWhy) {
  for (const auto& [description, cause] : {std::pair{"IVF4,RQ4x4fs", "fast-scan"},
                                           {"HNSW8,PQ4x4fs", "fast-scan"},
                                           {"NSG8,RaBitQ", "graph over RaBitQ"},
                                           {"SQ8,Refine(Flat),Refine(SQfp16)", "re-ranking by anything but"},
                                           {"PQ4,Refine(SQ8),RFlat", "re-ranking by anything but"},
                                           {"IVF4(IVF2(Flat),Flat),Flat", "brackets"},
                                           {"IMI2x14,Flat", "multi-index"},
                                           {"IDMap,L2norm,IDMap2,Flat", "more than one IDMap"},
                                           {"IVF4,HNSW8", "at \"HNSW8\" there should be a code"}}) {
    expect_refused(make(description), NEARSIDE_UNSUPPORTED, cause);
  }
}

TEST_P(Descriptions, OfTheWidestVectorsAreSavedAndLoaded) {
  for (const int dim : {20'000, 65'536}) {
    const Matrix rows = gaussian_matrix(2, dim, 10);
    for (const std::string description :
         {"LSH256", "LSH16t", "HNSW4", "L2norm,SQ4,RFlat", "IVF1,SQfp16", "Pad65536,Flat"}) {
      SCOPED_TRACE(description);
      Index index;
      must(nearside_index_new(index.out(), dim, description.c_str(), METRIC_L2,
                              on_gpu() ? NEARSIDE_DEVICE_AUTO : device(), resources));
      train(index, rows);
      add(index, rows);
      expect_same(search(reloaded(index), rows, 2), search(index, rows, 2));
    }
  }
}

TEST_P(Descriptions, ThatCouldNotBeLoadedOnceTrainedAreNotTrained) {
  const Index index = untrained("PCAW4,Flat", 4);
  const Matrix rows(4, Floats(32, 0x1p100F));
  expect_invalid(faiss_Index_train(index, rows.rows, rows.row(0)), "vary too little to be whitened");
  EXPECT_EQ(faiss_Index_is_trained(reloaded(index)), 0);
}

TEST_P(Descriptions, InFilesThatAreRefusedAreNamed) {
  Index index;
  for (const auto& [bytes, cause] : {std::pair{"INS2", "two-level codes"},
                                     {"IBMp", "inside an IDMap"},
                                     {"Pcam", "is a transform, which cannot be read as an index"}}) {
    expect_refused(read_bytes(bytes, index, device(), resources), NEARSIDE_UNSUPPORTED, cause);
  }
  std::string wide = bytes_of(empty_index(4));
  const int32_t dim = 100'000;
  std::memcpy(&wide[4], &dim, sizeof dim);
  expect_refused(read_bytes(wide, index, device(), resources), NEARSIDE_UNSUPPORTED,
                 "d is 100000, and the limit is 65536");
}

/// The file has the lists of `points({0, 1, 3})` with the ids 0, 1 and 3, inside wrappers that have five rows.
TEST_P(Descriptions, InFilesWhoseListsLackRowsHaveTheRest) {
  constexpr size_t kHeaderBytes = 37;
  const auto with_five_rows = [](std::string record) { return record.replace(8, 1, 1, 5); };
  const Index lists = trained("IVF1,Flat", line(5));
  add(lists, points({0, 1, 3}), {0, 1, 3});
  const std::string inner = with_five_rows(bytes_of(lists));
  const auto wrapped = [&](const char* tag, const std::string& body) {
    return tag + inner.substr(4, kHeaderBytes - 4) + body;
  };
  const std::string whole_map = bytes_of(mapped(line(5), run_of(10, 5)));
  const std::string ids = whole_map.substr(whole_map.size() - 6 * sizeof(int64_t));
  const std::string refined = wrapped("IxRF", inner + bytes_of(flat(line(5))) + std::string("\0\0\0\x40", 4));
  const std::string transformed = wrapped("IxPT", std::string(4, 0) + inner);
  for (const auto& [bytes, first] : {std::pair{inner, 0},
                                     {transformed, 0},
                                     {refined, 0},
                                     {wrapped("IxM2", inner + ids), 10},
                                     {wrapped("IxM2", transformed + ids), 10},
                                     {wrapped("IxM2", refined + ids), 10}}) {
    Index index;
    must(read_bytes(bytes, index, device(), resources));
    EXPECT_EQ(faiss_Index_ntotal(index), 3);
    const Found found = search(reloaded(index), points({4}), 4);
    EXPECT_THAT(found.labels, testing::ElementsAre(first + 3, first + 1, first, -1));
    EXPECT_EQ(reconstruct(index, first + 3), points({3}).values);
  }
}

NEARSIDE_ON_BOTH_BACKENDS(Descriptions);

}  // namespace
}  // namespace nearside::abi
