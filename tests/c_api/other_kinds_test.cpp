// Fast-scan PQ, PQ above 8 bits, residual quantizers, the multi-index and NSG.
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
    for (const char* description : {"PQ40x4fs", "PQ5x4fs_96", "IVF7,PQ8x4fs", "IVF7,PQ20x4fsr_64"}) {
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
      for (const char* description : {"PQ8x4fs", "IVF3,PQ8x4fs"})
        expect_exact(filled(description, rows, measure), asked, measure);
    }
  }
}

TEST_P(OtherKinds, FastScanRowsSurviveRemovalsAndMerges) {
  const Matrix rows = gaussian_matrix(900, 16, 5);
  for (const char* description : {"PQ8x4fs", "PQ2x4fs"}) {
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
