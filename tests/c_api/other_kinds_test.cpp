// Fast-scan PQ, PQ above 8 bits, additive codes, the multi-index and NSG.
#include <gmock/gmock.h>

#include <algorithm>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

class OtherKinds : public OnTrained {
 protected:
  /// With every list probed, the answers have the bits of an exact search of the decoded vectors.
  static void expect_exact(FaissIndex* index, const Matrix& queries, Measure measure) {
    if (faiss_IndexIVF_cast(index) != nullptr) adjust(index, "nprobe=100000");
    const Matrix decoded = vectors_of(index);
    for (const int64_t k : {1, 40}) expect_same(search(index, queries, k), nearest(measure, decoded, queries, k));
    expect_same(search(index, queries.slice(0, 1), 7), nearest(measure, decoded, queries.slice(0, 1), 7));
    const Index plain = new_index(NEARSIDE_DEVICE_CPU, nullptr, decoded.dim, measure);
    add(plain, decoded);
    for (const double share : {0.6, 0.05}) {
      const Bitmap kept(decoded.rows, share, 5);
      expect_same(search_among(index, queries, 9, kept.selector()), search_among(plain, queries, 9, kept.selector()));
    }
  }

  Index reread(const FaissIndex* index) const {
    const std::string bytes = bytes_of(index);
    Index read;
    must(faiss_read_index_buf(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), 0, read.out()));
    EXPECT_EQ(bytes_of(read), bytes);
    return copy_to(read, device(), resources);
  }
};

TEST_P(OtherKinds, FastScanIsExactForItsCodes) {
  const Matrix rows = gaussian_matrix(3'001, 40, 1);
  const Matrix queries = gaussian_matrix(21, 40, 2);
  for (const Measure measure : {Measure::l2, Measure::inner_product}) {
    for (const char* description : {"PQ40x4fs", "PQ5x4fs_96", "IVF7,PQ8x4fs", "IVF7,PQ20x4fsr_64", "IVF7,PQ5"}) {
      SCOPED_TRACE(description);
      expect_exact(reread(filled(description, rows, measure)), queries, measure);
    }
  }
}

TEST_P(OtherKinds, FastScanIsExactWhereItsBoundTellsLittle) {
  const Matrix queries = gaussian_matrix(5, 16, 4);
  for (const auto& [scale, offset] : {std::pair{1.0F, 3e4F}, {1e-25F, 0.0F}, {1e16F, 0.0F}, {0.0F, 2.0F}}) {
    SCOPED_TRACE(scale);
    Matrix rows = gaussian_matrix(700, 16, 3), asked = queries;
    for (Matrix* matrix : {&rows, &asked}) {
      for (float& value : matrix->values) value = value * scale + offset;
    }
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      for (const char* description : {"PQ8x4fs", "IVF3,PQ8x4fs", "PQ2"})
        expect_exact(filled(description, rows, measure), asked, measure);
    }
  }
}

TEST_P(OtherKinds, FastScanRowsSurviveRemovalsAndMerges) {
  const Matrix rows = gaussian_matrix(900, 16, 5);
  for (const char* description : {"PQ8x4fs", "PQ2x4fs", "PQ4"}) {
    const Index index = filled(description, rows);
    const Matrix before = vectors_of(index);
    remove_ids(index, select_range(0, 450));
    must(nearside_index_trim(index));
    EXPECT_EQ(vectors_of(index).values, before.slice(450, 450).values);
    expect_exact(index, rows.slice(0, 4), Measure::l2);
  }
}

TEST_P(OtherKinds, MoreBitsGiveBetterProductCodes) {
  const Matrix rows = gaussian_matrix(2'100, 6, 6);
  double error = squared_error(vectors_of(filled("PQ3x8", rows)), rows);
  for (const char* description : {"IVF2,PQ3x9", "PQ3x11"}) {
    SCOPED_TRACE(description);
    const Index index = trained(description, rows);
    add(index, rows);
    const double less = squared_error(vectors_of(index), rows);
    EXPECT_LT(less, 0.7 * std::exchange(error, less));
    expect_exact(reread(index), gaussian_matrix(5, 6, 7), Measure::l2);
  }
}

TEST_P(OtherKinds, ResidualStagesEachLowerTheError) {
  if (on_gpu()) {
    Index index;
    return expect_refused(nearside_index_new(index.out(), 8, "RQ2x4", METRIC_L2, 0, resources), NEARSIDE_UNSUPPORTED,
                          "only on the CPU");
  }
  const Matrix rows = gaussian_matrix(1'200, 12, 8);
  double error = 1;
  for (const char* description : {"RQ1x5", "RQ3x5_Nqint8", "IVF4,RQ5x5"}) {
    SCOPED_TRACE(description);
    const double less = squared_error(vectors_of(filled(description, rows)), rows);
    EXPECT_LT(less, 0.7 * std::exchange(error, less));
    for (const Measure measure : {Measure::l2, Measure::inner_product})
      expect_exact(reread(filled(description, rows, measure)), gaussian_matrix(5, 12, 9), measure);
  }
}

TEST_P(OtherKinds, SumsOfUnlikeCodebooksAreExactForTheirCodes) {
  if (on_gpu()) GTEST_SKIP() << "They run only on the CPU.";
  const Matrix rows = gaussian_matrix(600, 12, 14);
  // Each has more bits than the PQ beside it.
  for (const auto& [description, fewer] : {std::pair{"RQ1x9_2x3", "PQ3x3"},
                                           {"PRQ3x2x4", "PQ3x5"},
                                           {"IVF4,PLSQ2x3x3", "PQ2x6"},
                                           {"Residual300,PQ4x3", "PQ4x4"},
                                           {"Residual2x3,PQ12x2", "PQ12x2"},
                                           {"IMI2x2,PQ2+3", "PQ2"}}) {
    SCOPED_TRACE(description);
    const Index index = reread(filled(description, rows));
    std::array<char, NEARSIDE_DESCRIPTION_BYTES> text{};
    must(nearside_index_describe(reread(untrained(description, 12)), text.data(), text.size()));
    EXPECT_STREQ(text.data(), description);
    EXPECT_LT(squared_error(vectors_of(index), rows), squared_error(vectors_of(filled(fewer, rows)), rows));
    expect_exact(index, gaussian_matrix(5, 12, 15), Measure::l2);
  }
  expect_exact(filled("PRQ2x2x5", rows, Measure::inner_product), gaussian_matrix(5, 12, 15), Measure::inner_product);
}

TEST_P(OtherKinds, ASecondPqKeepsItsVectorsByPosition) {
  if (on_gpu()) GTEST_SKIP() << "It runs only on the CPU.";
  const Matrix rows = gaussian_matrix(300, 8, 16);
  const Index index = filled("IVF3,PQ2+2", rows);
  const Index other = reread(index);
  const Matrix before = vectors_of(index);
  expect_refused(faiss_Index_add_with_ids(index, 1, rows.row(0), Ids{900}.data()), NEARSIDE_UNSUPPORTED, "IDMap");
  remove_ids(index, select_range(0, 100));
  expect_invalid(faiss_IndexIVF_merge_from(index, other, 0), "follow on");
  must(faiss_IndexIVF_merge_from(index, other, 200));
  const Matrix after = vectors_of(reread(index));
  EXPECT_EQ(after.slice(0, 200).values, before.slice(100, 200).values);
  EXPECT_EQ(after.slice(200, 300).values, before.values);
}

TEST_P(OtherKinds, AGraphOverTwoLevelCodesFindsTheirNeighbours) {
  if (on_gpu()) GTEST_SKIP() << "It runs only on the CPU.";
  const Matrix rows = gaussian_matrix(500, 8, 17);
  const Matrix queries = gaussian_matrix(20, 8, 18);
  for (const char* description : {"HNSW8,10+PQ2x5", "HNSW8_2x3+PQ4x3"}) {
    const Index index = reread(filled(description, rows));
    adjust(index, "efSearch=64");
    EXPECT_GT(recall(search(index, queries, 5), nearest(Measure::l2, vectors_of(index), queries, 5)), 0.95);
  }
}

TEST_P(OtherKinds, ATwoLevelCodeWithNoSuchCentroidIsRefused) {
  if (on_gpu()) GTEST_SKIP() << "It runs only on the CPU.";
  std::string bytes = bytes_of(filled("Residual5,PQ2x4", gaussian_matrix(40, 4, 19)));
  bytes[bytes.size() - 2] = 5;
  Index index;
  expect_refused(faiss_read_index_buf(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), 0, index.out()),
                 NEARSIDE_CORRUPT_FILE, "centroid past the last");
}

TEST_P(OtherKinds, TheEncoderOfListsCanBeTrainedAlone) {
  const Index index = trained("IVF1,SQ8", Matrix(1, {-1, 1}));
  must(faiss_IndexIVF_train_encoder(index, 2, Floats{-100, 100}.data(), nullptr));
  add(index, Matrix(1, {-90, 70}));
  EXPECT_THAT(vectors_of(index).values, testing::Pointwise(testing::FloatNear(0.5), Floats{-90, 70}));
  expect_invalid(faiss_IndexIVF_train_encoder(index, 2, Floats{0, 1}.data(), nullptr), "holds vectors");
  expect_invalid(faiss_IndexIVF_train_encoder(untrained("IVF1,SQ8", 1), 2, Floats{0, 1}.data(), nullptr), "centroids");
}

TEST_P(OtherKinds, SearchesOfListsOnTheCpuAreCounted) {
  const Matrix rows = gaussian_matrix(200, 8, 20);
  const Index index = filled("IVF4,Flat", rows);
  adjust(index, "nprobe=4");
  FaissIndexIVFStats* stats = faiss_get_indexIVF_stats();
  faiss_IndexIVFStats_reset(stats);
  search(index, rows.slice(0, 3), 5);
  search(filled("SQ8", rows), rows.slice(0, 3), 5);
  const size_t queries = on_gpu() ? 0 : 3;
  EXPECT_EQ(std::tuple(stats->nq, stats->nlist, stats->ndis), std::tuple(queries, 4 * queries, 200 * queries));
}

TEST_P(OtherKinds, AMultiIndexProbesTheListsWithTheNearestCentroids) {
  if (on_gpu()) GTEST_SKIP() << "It runs only on the CPU.";
  const Matrix rows = gaussian_matrix(200, 8, 10);
  const Matrix queries = gaussian_matrix(9, 8, 11);
  const Index index = reread(filled("IMI2x4,Flat", rows));
  FaissIndex* pairs = faiss_IndexIVF_quantizer(index);
  ASSERT_EQ(faiss_Index_ntotal(pairs), 256);
  const Found lists = nearest(Measure::l2, vectors_of(pairs), queries, 40);
  EXPECT_EQ(search(pairs, queries, 40).labels, lists.labels);
  adjust(index, "nprobe=40");
  Found expected = blank(9, 5);
  must(faiss_IndexIVF_search_preassigned(index, 9, queries.row(0), 5, lists.labels.data(), nullptr,
                                         expected.distances.data(), expected.labels.data(), 0));
  expect_same(search(index, queries, 5), expected);
  expect_exact(index, queries, Measure::l2);
  expect_refused(faiss_Index_add(faiss_IndexIVF_quantizer(trained("IMI2x2,SQ8", rows)), 1, rows.row(0)),
                 NEARSIDE_UNSUPPORTED, "pairs");
}

TEST_P(OtherKinds, AnNsgIsSavedAsOneAndFindsTheNeighbours) {
  const Matrix rows = gaussian_matrix(1'000, 8, 12);
  const Matrix queries = gaussian_matrix(30, 8, 13);
  for (const char* description : {"NSG16", "NSG15,SQ8"}) {
    const Index index = filled(description, rows);
    adjust(index, "efSearch=64");
    const std::string bytes = bytes_of(index);
    EXPECT_TRUE(bytes.starts_with("INS"));
    Index read;
    must(faiss_read_index_buf(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), 0, read.out()));
    EXPECT_GT(recall(search(read, queries, 10), nearest(Measure::l2, rows, queries, 10)), 0.95);
  }
}

NEARSIDE_ON_BOTH_BACKENDS(OtherKinds);

}  // namespace
}  // namespace nearside::abi
