// Transforms that need no matrix, and stopping the training of those that do.
#include <gmock/gmock.h>

#include <thread>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

using OwnedTransform = Owned<FaissVectorTransform, faiss_VectorTransform_free>;

class ChainedTransforms : public OnTrained {
 protected:
  Index behind(FaissVectorTransform* transform, Index& inner) const {
    inner = empty_index(faiss_VectorTransform_d_out(transform));
    Index index;
    must(faiss_IndexPreTransform_new_with_transform(index.out(), transform, inner));
    return index;
  }
};

TEST_P(ChainedTransforms, RemapAndCentreWithMemoryByTheDimension) {
  constexpr int kDim = 16'384;
  const Matrix rows = gaussian_matrix(2, kDim, 1);
  for (const bool centres : {false, true}) {
    OwnedTransform transform;
    must(centres ? faiss_CenteringTransform_new_with(transform.out(), kDim)
                 : faiss_RemapDimensionsTransform_new_with(transform.out(), kDim, kDim, 1));
    Index inner;
    const Index index = behind(transform, inner);
    train(index, rows.slice(1, 1));
    size_t device_bytes = 0;
    size_t host_bytes = 0;
    must(nearside_index_estimate(index, 0, &device_bytes, &host_bytes));
    EXPECT_LT(device_bytes + host_bytes, kMiB);
    add(index, rows.slice(0, 1));
    Floats expected = rows.slice(0, 1).values;
    for (int i = 0; centres && i < kDim; ++i) expected[i] -= rows.row(1)[i];
    EXPECT_EQ(reconstruct(inner, 0), expected);
    for (int i = 0; centres && i < kDim; ++i) expected[i] += rows.row(1)[i];
    EXPECT_EQ(reconstruct(index, 0), expected);
  }
  EXPECT_LT(memory().total.peak_bytes, 512 * kMiB);  // One matrix of these dimensions takes twice that.
}

TEST_P(ChainedTransforms, ThatDropDimensionsStillSeeWhatIsNotFinite) {
  OwnedTransform transform;
  must(faiss_RemapDimensionsTransform_new_with(transform.out(), 4, 2, 1));
  Index inner;
  const Index index = behind(transform, inner);
  add(index, Matrix(4, {-0.0F, 5, 1e-42F, 7}));
  EXPECT_EQ(reconstruct(inner, 0), (Floats{0, 1e-42F}));
  EXPECT_FALSE(std::signbit(reconstruct(inner, 0)[0]));
  EXPECT_EQ(reconstruct(index, 0), (Floats{0, 0, 1e-42F, 0}));
  EXPECT_THAT(search(index, Matrix(4, {0, NAN, 0, 0, 0, 0, 0, INFINITY, 1, 1, 1, 1}), 1).labels,
              testing::ElementsAre(-1, -1, 0));
  expect_invalid(faiss_Index_add(index, 1, Floats{0, NAN, 0, 0}.data()), "row 0 of x holds NaN");
}

TEST_P(ChainedTransforms, OfAPcaWithBinsShareOutTheVariance) {
  Matrix rows(4, Floats(32));
  for (int axis = 0; axis < 4; ++axis) {
    rows.values[9 * axis] = static_cast<float>(4 - axis);
    rows.values[9 * axis + 4] = static_cast<float>(axis - 4);
  }
  OwnedTransform pca;
  must(faiss_PCAMatrix_new_with(pca.out(), 4, 4, 0, 0));
  faiss_PCAMatrix_set_balanced_bins(pca, 3);
  expect_invalid(faiss_VectorTransform_train(pca, 8, rows.row(0)), "must divide");
  faiss_PCAMatrix_set_balanced_bins(pca, 2);
  EXPECT_EQ(faiss_PCAMatrix_balanced_bins(pca), 2);
  must(faiss_VectorTransform_train(pca, 8, rows.row(0)));
  Floats out(4);
  faiss_VectorTransform_apply_noalloc(pca, 1, Floats{4, 3, 2, 1}.data(), out.data());
  for (float& value : out) value = std::abs(value);
  EXPECT_THAT(out, testing::Pointwise(testing::FloatNear(1e-4F), Floats{4, 1, 3, 2}));
}

TEST_P(ChainedTransforms, ThatFailGiveNaN) {
  OwnedTransform transform;
  must(faiss_PCAMatrix_new_with(transform.out(), 4, 2, 0, 0));
  Floats out{1, 2, 3};
  faiss_VectorTransform_apply_noalloc(transform, 1, line(1).row(0), out.data());
  EXPECT_THAT(nearside_last_message(), testing::HasSubstr("not trained"));
  EXPECT_THAT(out, testing::ElementsAre(testing::IsNan(), testing::IsNan(), 3));
}

/// The interrupt is asked at each place where a call can stop, so counting those needs no clock.
TEST_P(ChainedTransforms, StopWithinARoundAndStayAsTheyWere) {
  const Matrix rows = gaussian_matrix(256, 8, 2);
  for (const std::string description : {"PCAR6,Flat", "OPQ2,Flat", "ITQ6,Flat", "RR,PCA4,Flat", "PCA6,LSH6t"}) {
    SCOPED_TRACE(description);
    Index index;
    must(nearside_index_new(index.out(), 8, description.c_str(), METRIC_L2, on_gpu() ? NEARSIDE_DEVICE_AUTO : device(),
                            resources));
    const std::string before = bytes_of(index);
    for (int allowed = 0; allowed < 12; ++allowed) {
      int left = allowed;
      Options options;
      options.interrupt_context = &left;
      options.interrupt = [](void* context) { return (*static_cast<int*>(context))-- == 0 ? 1 : 0; };
      expect_refused(nearside_index_train(index, rows.rows, rows.row(0), &options), NEARSIDE_CANCELLED, "");
      EXPECT_EQ(bytes_of(index), before);
    }
  }
}

TEST_P(ChainedTransforms, StopWithinAFactorisation) {
  constexpr int kDim = 256;
  const Index index = untrained("RR257,Flat", kDim);  // A square one is not factorised.
  const Matrix rows = gaussian_matrix(2, kDim, 3);
  // Drawing the matrix asks once a row. After those, only the factorisation and the wait for it ask.
  int stopped = 0;
  for (int allowed = kDim + 1; faiss_Index_is_trained(index) == 0; allowed += stopped < 6 ? 1 : 1'000) {
    int left = allowed;
    Options options;
    options.interrupt_context = &left;
    options.interrupt = [](void* context) { return (*static_cast<int*>(context))-- == 0 ? 1 : 0; };
    const int code = nearside_index_train(index, rows.rows, rows.row(0), &options);
    if (code != 0) expect_refused(code, NEARSIDE_CANCELLED, "");
    stopped += code != 0 ? 1 : 0;
  }
  EXPECT_GT(stopped, 0);
  add(index, rows);
  EXPECT_LT(squared_error(vectors_of(index), rows), 1e-9);
}

TEST_P(ChainedTransforms, RepeatTheirProgressWithinALongRound) {
  const Index index = untrained("OPQ2,Flat", 8);
  const Matrix rows = gaussian_matrix(256, 8, 4);
  int64_t heard = -1;
  Options options;
  options.interrupt = [](void*) {  // Makes each step slow.
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return 0;
  };
  options.progress_context = &heard;
  options.progress = [](void* context, const char*, int64_t done, int64_t) {
    *static_cast<int64_t*>(context) = done;
    return 1;
  };
  expect_refused(nearside_index_train(index, rows.rows, rows.row(0), &options), NEARSIDE_CANCELLED, "progress");
  EXPECT_EQ(heard, 0);
}

NEARSIDE_ON_BOTH_BACKENDS(ChainedTransforms);

}  // namespace
}  // namespace nearside::abi
