// The rest of Faiss's families: binary indexes, HNSW, LSH, other metrics, transforms, and work on lists.
#include <gmock/gmock.h>

#include <thread>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

using testing::ElementsAre;
using BinaryIndex = Owned<FaissIndexBinary, faiss_IndexBinary_free>;
using Transform = Owned<FaissVectorTransform, faiss_VectorTransform_free>;

Index from_factory(const char* description, int dim, FaissMetricType metric = METRIC_L2) {
  Index index;
  must(faiss_index_factory(index.out(), dim, description, metric));
  return index;
}

Floats applied(const FaissVectorTransform* transform, const Floats& x) {
  const idx_t n = std::ssize(x) / faiss_VectorTransform_d_in(transform);
  float* out = faiss_VectorTransform_apply(transform, n, x.data());
  Floats values(out, out != nullptr ? out + n * faiss_VectorTransform_d_out(transform) : out);
  std::free(out);
  return values;
}

class Families : public OnTrained {
 protected:
  /// Lists around 0, 100 and 200.
  Index three_lists(Index& quantizer) const {
    if (quantizer == nullptr) quantizer = flat(points({0, 100, 200}));
    Index index;
    must(faiss_IndexIVFFlat_new_with(index.out(), quantizer, 4, 3));
    return index;
  }
};

TEST_P(Families, SmallBinaryIndexesRankByHammingDistance) {
  for (const int bits : {8, 72, 256}) {
    const int64_t asked = on_gpu() ? 80'000'000 / 1'500 / bits : 10;
    std::vector<uint8_t> codes((1'500 + asked) * bits / 8);
    Random random(bits);
    Matrix values(1'500 + asked, bits);
    for (uint8_t& byte : codes) byte = static_cast<uint8_t>(random.bits());
    for (size_t i = 0; i < values.values.size(); ++i) values.values[i] = static_cast<float>(codes[i / 8] >> i % 8 & 1);
    const Found truth = nearest(Measure::l2, values.slice(0, 1'500), values.slice(1'500, 10), 6);
    for (const std::string description : {"BFlat", "BIVF5"}) {
      BinaryIndex made;
      BinaryIndex index;
      must(faiss_index_binary_factory(made.out(), bits, description.c_str()));
      must(nearside_binary_index_copy(index.out(), made, device(), resources));
      must(faiss_IndexBinary_train(index, 1'500, codes.data()));
      if (faiss_IndexBinaryIVF_cast(index) != nullptr) faiss_IndexBinaryIVF_set_nprobe(index, 5);
      std::vector<int32_t> distances(asked * 6);
      Ids labels(asked * 6);
      must(faiss_IndexBinary_search(index, 1, codes.data(), 1, distances.data(), labels.data()));
      EXPECT_EQ(std::pair(distances[0], labels[0]), std::pair(INT32_MAX, idx_t{-1}));
      must(faiss_IndexBinary_add(index, 1'500, codes.data()));
      must(faiss_clone_index_binary(index, made.out()));
      for (const int64_t count : {asked, int64_t{10}}) {
        must(faiss_IndexBinary_search(made, count, &codes[1'500 * bits / 8], 6, distances.data(), labels.data()));
        EXPECT_EQ(Ids(labels.begin(), labels.begin() + 60), truth.labels);
        EXPECT_EQ(Floats(distances.begin(), distances.begin() + 60), truth.distances);
      }
      std::vector<uint8_t> stored(1'500 * bits / 8);
      must(faiss_IndexBinary_reconstruct_n(index, 0, 1'500, stored.data()));
      EXPECT_TRUE(std::equal(stored.begin(), stored.end(), codes.begin()));
      const RangeResult result = new_range_result(1);
      must(faiss_IndexBinary_range_search(index, 1, codes.data(), 1, result));
      EXPECT_THAT(hits_of(result).distances[0], testing::AllOf(testing::Not(testing::IsEmpty()), testing::Each(0)));
    }
  }
  BinaryIndex index;
  expect_invalid(faiss_index_binary_factory(index.out(), 9, "BFlat"), "a multiple of 8");
}

TEST_P(Families, ListsAreMergedAndCopiedInPart) {
  Index quantizer;
  const Index index = three_lists(quantizer);
  add(index, line(120));
  const std::vector<std::tuple<int, idx_t, idx_t, Ids>> subsets{
      {0, 49, 52, {49, 50, 51}}, {1, 50, 3, {3, 53, 103}}, {2, 0, 3, {0, 51, 52}}, {3, 40, 0, {0, 51}}, {4, 2, 3, {}}};
  for (const auto& [type, a1, a2, expected] : subsets) {
    const Index part = three_lists(quantizer);
    must(faiss_IndexIVF_copy_subset_to(index, part, type, a1, a2));
    Ids ids = ids_in_list(part, 0);
    std::ranges::copy(ids_in_list(part, 1), std::back_inserter(ids));
    EXPECT_EQ(ids, expected) << "type " << type;
  }
  const Index other = three_lists(quantizer);
  add(other, points({199, 3}));
  must(faiss_IndexIVF_merge_from(index, other, 1'000));
  EXPECT_EQ(faiss_Index_ntotal(other), 0);
  EXPECT_THAT(search(index, points({198, 3}), 2).labels, ElementsAre(1'000, -1, 3, 1'001));
  expect_invalid(faiss_IndexIVF_merge_from(index, index, 0), "one and the same");
  expect_invalid(faiss_IndexIVF_merge_from(index, filled("IVF3,Flat", line(9)), 0), "differ in their centroids");
}

TEST_P(Families, ListsInsideAWrapperAreCopiedFromButNotTo) {
  Index quantizer;
  const Index older = three_lists(quantizer);
  const Index inner = three_lists(quantizer);
  const Index newer = three_lists(quantizer);
  Index wrapper;
  must(faiss_IndexPreTransform_new_with(wrapper.out(), inner));
  add(wrapper, line(10));
  for (const Index* part : {&older, &newer}) {
    must(faiss_IndexIVF_copy_subset_to(inner, *part, 0, 2, 5));
    EXPECT_THAT(ids_in_list(*part, 0), ElementsAre(2, 3, 4));
    expect_refused(faiss_IndexIVF_copy_subset_to(*part, inner, 0, 2, 5), NEARSIDE_UNSUPPORTED, "inside another");
  }
}

TEST_P(Families, ListsTakeTheCallersChoice) {
  Index quantizer;
  const Index index = three_lists(quantizer);
  must(faiss_IndexIVFFlat_add_core(index, 3, points({1, 2, 3}).row(0), Ids{7, 8, 9}.data(), Ids{2, 2, 0}.data()));
  expect_invalid(faiss_IndexIVFFlat_add_core(index, 1, line(1).row(0), nullptr, Ids{3}.data()),
                 "precomputed_idx[0] is 3");
  faiss_IndexIVF_set_nprobe(index, 2);
  Found found = blank(3, 2);
  for (const int pairs : {0, 1}) {
    must(faiss_IndexIVF_search_preassigned(index, 3, points({2, 2, NAN}).row(0), 2, Ids{2, 2, -1, 0, 0, 2}.data(),
                                           nullptr, found.distances.data(), found.labels.data(), pairs));
    EXPECT_EQ(found.labels, pairs == 0 ? (Ids{8, 7, 9, -1, -1, -1}) : (Ids{(2L << 32) + 1, 2L << 32, 0, -1, -1, -1}));
  }
  const Dataset data = support::make_dataset("clusters", {2'000, 32, on_gpu() ? 4'000 : 20}, 1);
  const Index coded = filled("IVF8,PQ8x4", data.base);
  faiss_IndexIVF_set_nprobe(coded, 3);
  found = blank(data.queries.rows, 5);
  must(faiss_IndexIVF_search_preassigned(coded, data.queries.rows, data.queries.row(0), 5,
                                         search(faiss_IndexIVF_quantizer(coded), data.queries, 3).labels.data(),
                                         nullptr, found.distances.data(), found.labels.data(), 0));
  expect_same(found, search(coded, data.queries, 5));
}

TEST_P(Families, ScalarRangesFollowTheirRule) {
  const auto range_by = [&](FaissRangeStat rule, float argument) {
    const Index index = untrained("SQ6", 4);
    FaissScalarQuantizer* code = faiss_IndexScalarQuantizer_sq(index);
    faiss_ScalarQuantizer_set_rangestat(code, rule);
    faiss_ScalarQuantizer_set_rangestat_arg(code, argument);
    train(index, points({2, 4, 4, 4, 5, 5, 7, 9}));
    EXPECT_EQ(faiss_ScalarQuantizer_code_size(code), 3U);
    Floats values(faiss_ScalarQuantizer_trained_size(code));
    faiss_ScalarQuantizer_trained(code, values.data());
    return std::pair(values.at(0), values.at(4));
  };
  EXPECT_EQ(range_by(RS_minmax, 0.5F), std::pair(-1.5F, 14.0F));
  EXPECT_EQ(range_by(RS_meanstd, 1), std::pair(3.0F, 4.0F));
  EXPECT_EQ(range_by(RS_quantiles, 0.125F), std::pair(4.0F, 3.0F));
  EXPECT_THROW(range_by(RS_optim, 0), std::runtime_error);
}

TEST_P(Families, TransformsAreTrainedWithTheIndexThatBorrowsThem) {
  const Matrix rows = gaussian_matrix(200, 6, 2);
  Transform pca;
  Transform padding;
  must(faiss_PCAMatrix_new_with(pca.out(), 8, 3, 0, 1));
  must(faiss_RemapDimensionsTransform_new_with(padding.out(), 6, 8, 1));
  Index inner = empty_index(3);
  Index index;
  must(faiss_IndexPreTransform_new_with_transform(index.out(), pca, inner));
  expect_invalid(faiss_IndexPreTransform_prepend_transform(index, pca), "index takes 8 dimensions");
  must(faiss_IndexPreTransform_prepend_transform(index, padding));
  EXPECT_THAT(applied(pca, Floats(8)), testing::IsEmpty());
  train(index, rows);
  add(index, rows);
  EXPECT_EQ(faiss_LinearTransform_is_orthonormal(pca), 1);
  EXPECT_EQ(vectors_of(faiss_IndexPreTransform_index(index)).values, applied(pca, applied(padding, rows.values)));
  faiss_IndexPreTransform_set_own_fields(index, 1);
  for (Transform* owned : {&pca, &padding}) owned->release();
  inner.release();
}

TEST_P(Families, ListsAreMergedWholeOrNotAtAllUnderAnyBudget) {
  const Matrix rows = gaussian_matrix(1'144, 64, 3);
  const Index model = trained("IVF4,Flat", rows.slice(0, 40));
  int merged = 0;
  for (size_t room = 0; merged < 8; room += 4'000 + room / 16) {
    ASSERT_LT(room, 64 * kMiB);
    const Index index = copy_to(model, device(), resources);
    const Index other = copy_to(model, NEARSIDE_DEVICE_CPU, nullptr);
    add(index, rows.slice(0, 1'024), run_of(5'000, 1'024));
    add(other, rows.slice(1'024, 120), run_of(6'024, 120));
    must(nearside_resources_trim(resources));
    set_budget(memory().total.live_bytes + room);
    const int code = faiss_IndexIVF_merge_from(index, other, 0);
    if (code != 0) expect_refused(code, NEARSIDE_OVER_BUDGET, "budget");
    set_budget(SIZE_MAX);
    const int64_t expected = code == 0 ? 1'144 : 1'024;
    merged += code == 0 ? 1 : 0;
    size_t listed = 0;
    for (size_t list = 0; list < 4; ++list) listed += faiss_IndexIVF_get_list_size(index, list);
    ASSERT_EQ(listed, expected) << "room " << room;
    EXPECT_EQ(faiss_Index_ntotal(other), 1'144 - expected);
    EXPECT_EQ(reconstruct(index, 5'000, expected), rows.slice(0, expected).values);
  }
}

TEST_P(Families, OneTransformMayComeTwiceInAChain) {
  Transform scaling;
  Transform centring;
  must(faiss_NormalizationTransform_new_with(scaling.out(), 6, 2));
  must(faiss_CenteringTransform_new_with(centring.out(), 6));
  const Index inner = empty_index(6);
  Index index;
  must(faiss_IndexPreTransform_new_with_transform(index.out(), scaling, inner));
  must(faiss_IndexPreTransform_prepend_transform(index, centring));
  must(faiss_IndexPreTransform_prepend_transform(index, scaling));
  const Matrix rows = gaussian_matrix(20, 6, 2);
  train(index, rows);
  add(index, rows);
  EXPECT_EQ(vectors_of(inner).values, applied(scaling, applied(centring, applied(scaling, rows.values))));
}

NEARSIDE_ON_BOTH_BACKENDS(Families);

TEST(NoDimensions, IndexesOfTheDefaultConstructorsAnswer) {
  Index index;
  for (const auto make : {faiss_IndexIVFFlat_new, faiss_IndexScalarQuantizer_new, faiss_IndexIVFScalarQuantizer_new}) {
    must(make(index.out()));
    size_t host_bytes = 1;
    must(nearside_index_estimate(index, 10, nullptr, &host_bytes));
    EXPECT_EQ(host_bytes, 0U);
  }
  float value = 0;
  must(faiss_IndexPreTransform_new(index.out()));
  expect_invalid(faiss_Index_reconstruct(index, 0, &value), "id 0 is not in the index");
  must(faiss_IndexFlat_new(index.out()));
  const std::array<int, 2> devices{NEARSIDE_DEVICE_CPU, NEARSIDE_DEVICE_CPU};
  Index shards;
  must(nearside_index_distribute(shards.out(), index, NEARSIDE_SHARDS, 2, devices.data(), nullptr));
  expect_invalid(faiss_Index_reconstruct(shards, 0, &value), "id 0 is not in the index");
}

TEST(Transforms, MapAndMapBack) {
  Transform transform;
  must(faiss_RemapDimensionsTransform_new_with(transform.out(), 2, 5, 1));
  EXPECT_THAT(applied(transform, {1, 2}), ElementsAre(1, 0, 2, 0, 0));
  must(faiss_NormalizationTransform_new_with(transform.out(), 2, 2));
  EXPECT_THAT(applied(transform, {3, 4}), ElementsAre(0.6F, 0.8F));
  must(faiss_CenteringTransform_new_with(transform.out(), 2));
  must(faiss_VectorTransform_train(transform, 2, Floats{1, 10, 3, 30}.data()));
  EXPECT_THAT(applied(transform, {2, 21}), ElementsAre(0, 1));
  Floats back(2);
  faiss_VectorTransform_reverse_transform(transform, 1, Floats{0, 1}.data(), back.data());
  EXPECT_THAT(back, ElementsAre(2, 21));

  // ITQ turns the corners of a tilted square onto the diagonals.
  must(faiss_ITQMatrix_new_with(transform.out(), 2));
  must(faiss_VectorTransform_train(transform, 4, Floats{4, 3, -3, 4, -4, -3, 3, -4}.data()));
  const Floats corner = applied(transform, {4, 3});
  EXPECT_NEAR(std::abs(corner[0]), std::abs(corner[1]), 1e-4);
  faiss_LinearTransform_transform_transpose(transform, 1, corner.data(), back.data());
  EXPECT_THAT(back, testing::Pointwise(testing::FloatNear(1e-4), Floats{4, 3}));
}

TEST(Hnsw, FindsNeighboursThroughAddsUpsertsFiltersAndRemovals) {
  Dataset data = support::make_dataset("clusters", {3'000, 16, 50}, 3);
  const Index index = from_factory("HNSW12", 16);
  const auto recall_now = [&] {
    return recall(search(index, data.queries, 10), nearest(Measure::l2, data.base, data.queries, 10));
  };
  for (int64_t i = 0; i < 50; ++i) add(index, data.base.slice(i, 1));
  add(index, data.base.slice(50, 2'950));
  adjust(index, "efSearch=48");
  EXPECT_GT(recall_now(), 0.95);
  EXPECT_THAT(search_among(index, data.queries.slice(0, 1), 3, select_ids({5, 2'000})).labels,
              testing::UnorderedElementsAre(5, 2'000, -1));
  EXPECT_THAT(search(index, Matrix(16, Floats(16, NAN)), 1).labels, ElementsAre(-1));

  upsert(index, data.queries, run_of(100, 50));
  std::ranges::copy(data.queries.values, data.base.row(100));
  EXPECT_GT(recall_now(), 0.95);
  EXPECT_EQ(remove_ids(index, select_range(0, 2'000)), 2'000U);
  data.base = data.base.slice(2'000, 1'000);
  EXPECT_GT(recall_now(), 0.9);
  EXPECT_EQ(vectors_of(index).values, data.base.values);

  Parameters wide;
  must(faiss_SearchParametersHNSW_new_with(wide.out(), nullptr, 1'000));
  adjust(index, "efSearch=1");
  const double narrow = recall_now();
  Options options;
  options.params = wide;
  EXPECT_GT(recall(search(index, data.queries, 10, options), nearest(Measure::l2, data.base, data.queries, 10)),
            narrow);
}

TEST(Hnsw, GrowsUntilItsBudgetIsNearlyFull) {
  const Resources resources = new_resources();
  Index index;
  must(nearside_index_new(index.out(), 4, "HNSW16", METRIC_L2, NEARSIDE_DEVICE_CPU, resources));
  size_t bytes = 0;
  must(nearside_index_estimate(index, 200, nullptr, &bytes));
  must(nearside_resources_set_budget(resources, NEARSIDE_MEMORY_HOST, bytes));
  const Matrix rows = line(195);
  for (int64_t first = 0; first < rows.rows; first += 5) add(index, rows.slice(first, 5));
  must(nearside_index_reserve(index, 200));
  expect_refused(nearside_index_reserve(index, 201), NEARSIDE_OVER_BUDGET, "budget");
  EXPECT_EQ(statistics(resources).host.total.live_bytes, bytes);
  EXPECT_EQ(vectors_of(index).values, rows.values);
}

TEST(Lsh, CountsTheSignsThatDiffer) {
  Index index;
  must(faiss_IndexLSH_new_with_options(index.out(), 4, 3, 0, 1));
  train(index, Matrix(4, {0, 10, 0, 0, 2, 20, 2, 0}));
  add(index, Matrix(4, {5, 16, 5, 0, 0, 14, 0, 0, 0, 99, 0, 7}));
  const Found found = search(index, Matrix(4, {0, 15, 0, 9}), 3);
  EXPECT_THAT(found.labels, ElementsAre(2, 1, 0));
  EXPECT_THAT(found.distances, ElementsAre(0, 1, 2));

  const Dataset data = support::make_dataset("clusters", {1'000, 32, 30}, 4);
  must(faiss_IndexLSH_new(index.out(), 32, 256));
  add(index, data.base);
  EXPECT_GT(recall(search(index, data.queries, 30), nearest(Measure::cosine, data.base, data.queries, 5)), 0.9);
}

TEST(Metrics, OthersHaveTheirDefinitions) {
  const Matrix rows(3, {9, 9, 9, 1, 0, 3});
  const auto entropy = static_cast<float>((2 * std::log(4.0 / 3) + std::log(2.0 / 3) + 3 * std::log(2)) / 2);
  for (const auto& [metric, distance] : {std::pair{METRIC_L1, 4.0F},
                                         {METRIC_Linf, 3},
                                         {METRIC_Canberra, 4.0F / 3},
                                         {METRIC_BrayCurtis, 4.0F / 6},
                                         {METRIC_JensenShannon, entropy}}) {
    const Index index = from_factory("IDMap,Flat", 3, metric);
    add(index, rows, {5, 6});
    const Found found = search(index, Matrix(3, {2, 0, 0}), 3);
    EXPECT_THAT(found.labels, ElementsAre(6, 5, -1));
    EXPECT_FLOAT_EQ(found.distances[0], distance);
    EXPECT_THAT(range_search(index, Matrix(3, {2, 0, 0}), distance * 1.01F).labels[0], ElementsAre(6));
  }
}

TEST(Distances, BetweenCallersRows) {
  Floats x{3, 4, 9, 0, 0, 9};
  Floats out(4, -1);
  faiss_pairwise_L2sqr(2, 2, x.data(), 1, x.data(), out.data(), 3, -1, 2);
  EXPECT_THAT(out, ElementsAre(0, -1, 25, -1));
  faiss_fvec_inner_products_ny(out.data(), x.data(), x.data(), 2, 3);
  EXPECT_THAT(out, ElementsAre(25, 27, 36, -1));
  faiss_fvec_norms_L2(out.data(), x.data(), 2, 3);
  EXPECT_THAT(out, ElementsAre(5, 9, 9, -1));
  faiss_fvec_renorm_L2(2, 3, x.data());
  EXPECT_THAT(x, ElementsAre(0.6F, 0.8F, 1, 0, 0, 1));
}

TEST(Errors, ReachAThreadThatHasNoneOfItsOwn) {
  Index index;
  EXPECT_NE(faiss_index_factory(index.out(), -77, "Flat", METRIC_L2), 0);
  std::thread([] { EXPECT_THAT(faiss_get_last_error(), testing::HasSubstr("d is -77")); }).join();
  std::thread([] { EXPECT_STREQ(nearside_last_message(), ""); }).join();
  EXPECT_THAT(nearside_last_message(), testing::HasSubstr("d is -77"));
}

}  // namespace
}  // namespace nearside::abi
