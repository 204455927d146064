// The functions of bleve's fork of Faiss, used as its segments use them, and Faiss's helpers for filling results.
#include <algorithm>
#include <array>
#include <numeric>

#include "tests/c_api/harness.hpp"

namespace nearside::abi {
namespace {

class Bleve : public OnBackend {
 protected:
  static constexpr int kDim = 16;
  static constexpr int64_t kLists = 8;

  Index made(const char* description) const {
    Index index;
    must(nearside_index_new(index.out(), kDim, description, METRIC_L2, device(), resources));
    return index;
  }

  Index segment(const char* description, const Matrix& some) const {
    Index index = made(description);
    must(faiss_Index_train(index, 600, rows.row(0)));
    add(index, some);
    return index;
  }

  const Matrix rows = gaussian_matrix(600, kDim, 1);
  const Matrix queries = gaussian_matrix(1, kDim, 2);
};

TEST_P(Bleve, SegmentsShareTheirTrainingAndMerge) {
  for (const char* description : {"IVF8,SQ8", "IVF8,RaBitQ", "SQ8"}) {
    SCOPED_TRACE(description);
    const Index first = segment(description, rows.slice(0, 250));
    const Index second = made(description);
    must(faiss_Set_quantizers(second, first));
    add(second, rows.slice(250, 350));
    expect_invalid(faiss_Set_quantizers(second, first), "holds vectors");
    expect_invalid(faiss_Set_quantizers(made("IVF4,SQ4"), first), "differ");
    must(faiss_Index_merge_from(first, second, faiss_IndexIVF_cast(first) != nullptr ? 250 : 0));
    EXPECT_EQ(faiss_Index_ntotal(second), 0);
    expect_same(search(first, queries, 20), search(segment(description, rows), queries, 20));
    EXPECT_EQ(faiss_IndexIVF_has_RaBitQ(first) == 0, std::string(description).ends_with("RaBitQ"));
  }
}

TEST_P(Bleve, AnIndexPassesThroughBytesThatMayThenGo) {
  const Index index = segment("IVF8,Flat", rows);
  must(faiss_IndexIVF_set_direct_map(index, 2));
  expect_invalid(faiss_IndexIVF_set_direct_map(index, 3), "direct_map_type");
  uint8_t* bytes = nullptr;
  size_t size = 0;
  must(faiss_write_index_buf(index, &size, &bytes));
  Index read;
  expect_refused(faiss_read_index_buf(bytes, size - 1, 0, read.out()), NEARSIDE_CORRUPT_FILE, "byte");
  must(faiss_read_index_buf(bytes, size, FAISS_IO_FLAG_READ_MMAP | FAISS_IO_FLAG_ONDISK_IVF, read.out()));
  faiss_free_buf(&bytes);
  EXPECT_EQ(bytes, nullptr);
  const Found found = search(read, queries, 3);
  expect_same(found, search(index, queries, 3));

  Floats values(size_t{3} * kDim), distances(3);
  must(faiss_Index_reconstruct_batch(read, 3, found.labels.data(), values.data()));
  EXPECT_TRUE(std::equal(values.end() - kDim, values.end(), rows.row(found.labels[2])));
  must(faiss_Index_dist_compute(read, queries.row(0), found.labels.data(), 3, distances.data()));
  EXPECT_EQ(distances, found.distances);
  must(faiss_Index_size(read, &size));
  EXPECT_GT(size, sizeof(float) * rows.values.size());
}

TEST_P(Bleve, AFilteredSearchVisitsOnlyListsWithSelectedVectors) {
  const Index index = segment("IVF8,Flat", rows);
  const Selector kept = select_range(100, 105);
  Ids homes(5), counts(kLists), expected(kLists);
  must(faiss_GpuIndexIVF_assign(index, 5, rows.row(100), homes.data()));
  for (const idx_t list : homes) ++expected[list];
  must(faiss_IndexIVF_list_vector_count(index, counts.data(), kLists, parameters_of(kept)));
  EXPECT_EQ(counts, expected);
  expect_invalid(faiss_IndexIVF_list_vector_count(index, counts.data(), 7, nullptr), "list_counts_size");

  const int64_t eligible = kLists - std::ranges::count(counts, 0);
  Found lists = blank(1, eligible);
  must(faiss_IndexIVF_search_closest_eligible_centroids(index, 1, queries.row(0), eligible, lists.distances.data(),
                                                        lists.labels.data(), parameters_of(select_ids(homes))));
  Parameters parameters;
  must(faiss_SearchParametersRaBitQ_new_with(parameters.out(), kept, eligible, 0));
  Found found = blank(1, 8);
  must(faiss_IndexIVF_search_preassigned_with_params(index, 1, queries.row(0), 8, lists.labels.data(), nullptr,
                                                     found.distances.data(), found.labels.data(), 0, parameters));
  expect_same(found, search_among(flat(rows), queries, 8, kept));

  Floats centroids(kLists * kDim);
  std::vector<size_t> sizes(kLists);
  must(faiss_IndexIVF_get_centroids_and_cardinality(index, centroids.data(), sizes.data(), counts.data()));
  EXPECT_EQ(centroids, reconstruct(faiss_IndexIVF_quantizer(index), 0, kLists));
  EXPECT_EQ(std::reduce(sizes.begin(), sizes.end()), 600U);
  EXPECT_EQ(counts, run_of(0, kLists));
}

TEST_P(Bleve, AnAddFitsTheRoomThatWasPlannedForIt) {
  const Index index = segment("IVF8,Flat", rows.slice(0, 10));
  const Ids counts(kLists, 500);
  size_t more = 0;
  must(faiss_GpuIndexIVF_compute_required_memory(index, kLists, counts.data(), &more));
  EXPECT_GE(more, sizeof(float) * kDim * 3'900);
  must(faiss_GpuIndexIVF_reserve_assigned_memory(index, kLists, counts.data()));
  must(faiss_GpuIndex_add(index, 600, rows.row(0)));
  EXPECT_EQ(faiss_Index_ntotal(index), 610);
  int problem = -1;
  must(faiss_probe_gpu(gpu_count(), &problem));
  EXPECT_NE(problem, 0);
  if (!on_gpu()) return;
  must(faiss_probe_gpu(0, &problem));
  EXPECT_EQ(problem, 0);
  must(faiss_GpuMemoryEstimate_for_cpu_index(index, 0, nullptr, &more));
  EXPECT_GE(more, sizeof(float) * kDim * 610);
  must(faiss_gpu_free_memory(0, &more));
  EXPECT_GT(more, 0U);
}

TEST_P(Bleve, AnIndexTellsItsDescriptionSettingsAndIds) {
  const Index index = made("IDMap,PCA8,IVF8,PQ4x4fs,Refine(SQ8)");
  std::array<char, NEARSIDE_DESCRIPTION_BYTES> text{};
  must(nearside_index_describe(index, text.data(), text.size()));
  EXPECT_STREQ(text.data(), "IDMap,PCA8,IVF8,PQ4x4fs,Refine(SQ8)");
  expect_invalid(nearside_index_describe(index, text.data(), 5), "capacity");
  double value = 0;
  must(nearside_index_setting(index, "nlist", &value));
  EXPECT_EQ(value, 8);
  expect_refused(nearside_index_setting(index, "efSearch", &value), NEARSIDE_UNSUPPORTED, "efSearch");

  must(faiss_Index_train(index, 600, rows.row(0)));
  add(index, rows.slice(0, 3), {70, 50, 60});
  remove_ids(index, select_ids({50}));
  std::array<uint8_t, 3> found{};
  must(nearside_index_contains(index, 3, Ids{50, 60, 0}.data(), found.data()));
  EXPECT_EQ(found, (std::array<uint8_t, 3>{0, 1, 0}));
  Ids ids(2, -5);
  idx_t count = 0;
  must(nearside_index_ids(index, 1, ids.data(), &count));
  EXPECT_EQ(ids[0], -5);
  must(nearside_index_ids(index, count, ids.data(), &count));
  EXPECT_EQ(ids, (Ids{70, 60}));
}

NEARSIDE_ON_BOTH_BACKENDS(Bleve);

TEST(BleveBits, AreFilteredByList) {
  const Matrix rows = gaussian_matrix(200, 16, 3);
  std::vector<uint8_t> bits(400);
  faiss_real_to_binary(200, 16, rows.row(0), bits.data());
  for (size_t i = 0; i < rows.values.size(); ++i) ASSERT_EQ((bits[i / 8] >> i % 8 & 1) != 0, rows.values[i] > 0);
  Owned<FaissIndexBinary, faiss_IndexBinary_free> model, index, read;
  must(faiss_index_binary_factory(model.out(), 16, "BIVF4"));
  must(faiss_index_binary_factory(index.out(), 16, "BIVF4"));
  must(faiss_IndexBinary_train(model, 200, bits.data()));
  must(faiss_Set_quantizers_binary(index, model));
  must(faiss_IndexBinary_add(index, 200, bits.data()));
  uint8_t* bytes = nullptr;
  size_t size = 0;
  must(faiss_write_index_binary_buf(index, &size, &bytes));
  must(faiss_read_index_binary_buf(bytes, size, 0, read.out()));
  faiss_free_buf(&bytes);

  Parameters parameters;
  must(faiss_SearchParametersIVF_new_with(parameters.out(), select_ids({7}), 1, 0));
  Ids counts(4), labels(2);
  must(faiss_IndexBinaryIVF_list_vector_count(read, counts.data(), 4, parameters));
  const idx_t list = std::ranges::find(counts, 1) - counts.begin();
  std::array<int32_t, 2> distances{};
  must(faiss_IndexBinaryIVF_search_preassigned_with_params(read, 1, &bits[14], 2, &list, nullptr, distances.data(),
                                                           labels.data(), 0, parameters));
  EXPECT_EQ(labels, (Ids{7, -1}));
  EXPECT_EQ(distances[0], 0);
}

TEST(PartialResults, FillAResultInTheOrderOfTheQueries) {
  const RangeResult result = new_range_result(3);
  Owned<FaissRangeSearchPartialResult, faiss_RangeSearchPartialResult_free> partial;
  must(faiss_RangeSearchPartialResult_new(partial.out(), result));
  FaissRangeQueryResult* hits = nullptr;
  for (const idx_t query : {2, 0}) {
    must(faiss_RangeSearchPartialResult_new_result(partial, query, &hits));
    for (idx_t id = 0; id <= query; ++id) must(faiss_RangeQueryResult_add(hits, 0.5F, 10 * query + id));
    EXPECT_EQ(faiss_RangeQueryResult_nres(hits), static_cast<size_t>(query + 1));
  }
  expect_invalid(faiss_RangeSearchPartialResult_new_result(partial, 3, &hits), "qno");
  must(faiss_RangeSearchPartialResult_finalize(partial));
  EXPECT_EQ(hits_of(result).labels, (std::vector<Ids>{{0}, {}, {20, 21, 22}}));
  expect_invalid(faiss_RangeSearchPartialResult_finalize(partial), "already");
}

TEST(PartialResults, ABufferListCountsThroughItsBuffers) {
  Owned<FaissBufferList, faiss_BufferList_free> list;
  must(faiss_BufferList_new(list.out(), 2));
  for (idx_t id = 0; id < 5; ++id) must(faiss_BufferList_add(list, id, static_cast<float>(id) / 2));
  EXPECT_EQ(faiss_BufferList_wp(list), 1U);
  Ids ids(3);
  Floats distances(3);
  must(faiss_BufferList_copy_range(list, 1, 3, ids.data(), distances.data()));
  EXPECT_EQ(ids, (Ids{1, 2, 3}));
  EXPECT_EQ(distances, (Floats{0.5F, 1, 1.5F}));
  expect_invalid(faiss_BufferList_copy_range(list, 3, 3, ids.data(), distances.data()), "5 hits");
}

TEST(Flat1D, GivesAbsoluteDifferences) {
  Index index;
  must(faiss_IndexFlat1D_new(index.out()));
  add(index, Matrix(1, Floats{5, 1, 9}));
  must(faiss_IndexFlat1D_update_permutation(index));
  const Found found = search(index, Matrix(1, Floats{2}), 2);
  EXPECT_EQ(found.labels, (Ids{1, 0}));
  EXPECT_EQ(found.distances, (Floats{1, 3}));
}

}  // namespace
}  // namespace nearside::abi
