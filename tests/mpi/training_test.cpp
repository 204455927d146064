#include <numeric>

#include "tests/mpi/job.hpp"

namespace nearside::job {
namespace {

std::string file_of_shard(const Index& index) {
  std::string file;
  const auto append = [](void* to, const void* bytes, size_t size) {
    static_cast<std::string*>(to)->append(static_cast<const char*>(bytes), size);
    return 0;
  };
  must(nearside_index_write(nearside_mpi_index_shard(index.get()), append, &file, nullptr));
  return file;
}

Matrix centroids_of(FaissIndex* lists) {
  Matrix centroids(static_cast<int64_t>(faiss_IndexIVF_nlist(lists)), faiss_Index_d(lists));
  must(faiss_Index_reconstruct_n(faiss_IndexIVF_quantizer(lists), 0, centroids.rows, centroids.row(0)));
  return centroids;
}

Matrix centroids_of(const Index& index) {
  return centroids_of(faiss_IndexIDMap2_sub_index(nearside_mpi_index_shard(index.get())));
}

/// The sum of the squared distances from the rows to their nearest centroids.
double error_of(const Matrix& centroids, const Matrix& rows) {
  const Single nearest = make_single("Flat");
  must(faiss_Index_add(nearest.get(), centroids.rows, centroids.row(0)));
  double error = 0;
  for (const float distance : search(nearest, rows, 1).distances) error += distance;
  return error;
}

void set_nprobe(FaissIndex* index, int lists) {
  FaissParameterSpace* space = nullptr;
  must(faiss_ParameterSpace_new(&space));
  must(faiss_ParameterSpace_set_index_parameter(space, index, "nprobe", lists));
  faiss_ParameterSpace_free(space);
}

TEST_P(Sharded, TheOneCentroidIsTheMeanOfAllRanks) {
  const Index index = make_index("IVF1,Flat", device_);
  Matrix own(rank() + 1, kDim);
  std::ranges::fill(own.values, static_cast<float>(3 * rank()));
  EXPECT_TRUE(succeeds(train(index, own)));
  EXPECT_EQ(centroids_of(index).values, std::vector(kDim, 2.0F * static_cast<float>(ranks() - 1)));
}

TEST(Training, CentroidsTooLargeForOneReductionAreMeansToo) {
  if (ranks() != 2) GTEST_SKIP() << "slow, and two ranks show it";
  constexpr int kWide = 65'536;
  constexpr int kLists = 17;
  Matrix pairs(2 * kLists, kWide);
  Matrix means(kLists, kWide);
  for (int i = 0; i < kLists; ++i) {
    means.row(i)[kWide - 1] = static_cast<float>(10 * i);
    pairs.row(2 * i)[kWide - 1] = static_cast<float>(10 * i - 1);
    pairs.row(2 * i + 1)[kWide - 1] = static_cast<float>(10 * i + 1);
  }
  nearside_mpi_index* made = nullptr;
  EXPECT_TRUE(succeeds(nearside_mpi_index_new(&made, MPI_COMM_WORLD, kWide, "IVF17,Flat", METRIC_L2, -1, nullptr)));
  const Index index(made, nearside_mpi_index_free);
  EXPECT_TRUE(succeeds(train(index, part_of(pairs))));
  EXPECT_TRUE(centroids_of(index).values == means.values);
}

TEST_P(Sharded, ClustersAsWellAsOneIndexWhenRanksHoldDifferentRegions) {
  Matrix all = gaussian(3'000, 1);
  for (int64_t i = 0; i < all.rows; ++i) all.row(i)[0] += static_cast<float>(i) / 100;
  const Index index = make_index("IVF32,Flat", device_);
  EXPECT_EQ(nearside_mpi_index_shard(index.get()), nullptr);
  EXPECT_TRUE(succeeds(train(index, part_of(all))));
  const Single single = make_single("IVF32,Flat");
  must(faiss_Index_train(single.get(), all.rows, all.row(0)));
  EXPECT_LT(error_of(centroids_of(index), all), 1.03 * error_of(centroids_of(single.get()), all));
}

TEST_P(Sharded, RestartsEmptyClusters) {
  Matrix all(400, kDim);  // Half are at the origin, where half the centroids therefore start.
  std::ranges::copy(gaussian(200, 1).values, all.row(200));
  const Index index = make_index("IVF8,Flat", device_);
  EXPECT_TRUE(succeeds(train(index, part_of(all))));
  const Matrix centroids = centroids_of(index);
  EXPECT_LT(std::ranges::count(centroids.values, 0.0F), 2 * kDim);
}

TEST_P(Sharded, ListsThatAreAllProbedEqualExactSearch) {
  for (const FaissMetricType metric : {METRIC_L2, METRIC_INNER_PRODUCT}) {
    Twins twins(device_, metric, "IVF16,Flat");
    const Matrix all = gaussian(1'000, 1);
    EXPECT_TRUE(succeeds(train(twins.sharded, is_last() ? all : Matrix(0, kDim))));
    twins.add(all);
    set_nprobe(nearside_mpi_index_shard(twins.sharded.get()), 16);
    const Matrix queries = gaussian(20, 2);
    EXPECT_TRUE(same_bits(search(twins.sharded, queries, 30), search(twins.single, queries, 30)));
  }
}

TEST_P(Sharded, CodesAndTransformsAreTheSameOnAllRanksAndFindRows) {
  const Matrix all = gaussian(600, 1);
  const Matrix queries = gaussian(30, 2);
  nearside_call_options dense = no_options();
  dense.row_stride = sizeof(float) * kDim;
  for (const char* description : {"SQ8", "IVF4,SQ8,IDMap", "IVF4,PQ8x4", "Pad12,IVF4,SQ8", "PCA6,IVF4,SQ4,RFlat",
                                  "RR,IVF4,RaBitQ7", "RR,IVF4,RaBitQ7,Refine(SQ8)"}) {
    SCOPED_TRACE(description);
    const Index index = make_index(description, device_);
    EXPECT_TRUE(succeeds(train(index, part_of(all), &dense)));
    const std::string file = file_of_shard(index);
    const std::string digest = std::to_string(std::hash<std::string>()(file));
    EXPECT_EQ(digest, text_of_rank_0(digest));
    EXPECT_TRUE(succeeds(train(index, queries)));
    EXPECT_TRUE(file_of_shard(index) == file);

    FaissIndex* copy = nullptr;
    must(faiss_clone_index(nearside_mpi_index_shard(index.get()), &copy));
    const Single single(copy, faiss_Index_free);
    std::vector<idx_t> ids(all.rows);
    std::iota(ids.begin(), ids.end(), 0);
    must(faiss_Index_add_with_ids(copy, all.rows, all.row(0), ids.data()));
    EXPECT_TRUE(succeeds(add(index, part_of(all))));
    const Found own = search(index, all, 1);
    EXPECT_GT(std::inner_product(ids.begin(), ids.end(), own.labels.begin(), 0, std::plus(), std::equal_to()), 590);
    // Each shard re-ranks its own candidates, so the shards together re-rank more than a single index does.
    if (const std::string_view text = description; text.ends_with("RFlat") || text.ends_with(")")) continue;
    EXPECT_EQ(search(index, queries, 5).distances, search(single, queries, 5).distances);
  }
}

TEST_P(Sharded, TrainingThatFailsCanBeRepeated) {
  const Index index = make_index("IVF16,Flat", device_);
  const Matrix own = gaussian(100, rank());
  EXPECT_TRUE(refuses(add(index, own), "not trained"));
  EXPECT_TRUE(refuses(train(index, Matrix(0, kDim)), "n is 0 on all ranks"));
  EXPECT_TRUE(refuses(train(index, own.slice(0, 3)), "too few to train 16 lists"));
  Matrix bad = own;
  if (is_last()) bad.row(7)[2] = INFINITY;
  EXPECT_TRUE(refuses(train(index, bad), "row 7"));

  nearside_call_options options = no_options();
  options.progress = [](void*, const char*, int64_t done, int64_t) { return is_last() && done == 3 ? 1 : 0; };
  EXPECT_TRUE(fails(train(index, own, &options), NEARSIDE_CANCELLED, "cancelled"));
  options = no_options();
  options.timeout_ns = is_last() ? -1 : 0;
  EXPECT_TRUE(fails(train(index, own, &options), NEARSIDE_DEADLINE_PASSED, "deadline"));
  options = no_options();
  options.element = is_last() ? NEARSIDE_ELEMENT_F16 : NEARSIDE_ELEMENT_F32;
  EXPECT_TRUE(fails(train(index, own, &options), NEARSIDE_UNSUPPORTED, "dense float32"));
  const nearside_reduction reduction{};
  options = no_options();
  options.reduction = is_last() ? &reduction : nullptr;
  EXPECT_TRUE(refuses(train(index, own, &options), "options.reduction"));

  EXPECT_EQ(nearside_mpi_index_shard(index.get()), nullptr);
  EXPECT_TRUE(succeeds(train(index, own)));
  EXPECT_TRUE(succeeds(add(index, own)));
}

TEST_P(Sharded, KMeansSplitsAClusterWhoseMeanIsOneOfItsPoints) {
  for (const int arms : {2, 8}) {
    Matrix all(380 + 10 * arms, kDim);
    std::ranges::fill(all.values, 3);
    for (int i = 0; i < 10 * arms; ++i) all.row(380 + i)[i % arms / 2] += i % 2 == 0 ? 8 : -8;
    const Index index = make_index(("IVF" + std::to_string(arms + 1) + ",IDMap,Flat").c_str(), device_);
    EXPECT_TRUE(succeeds(train(index, part_of(all))));
    FaissIndex* lists = faiss_IndexIDMap2_sub_index(faiss_IndexIDMap2_cast(nearside_mpi_index_shard(index.get())));
    Found found(all.rows, 1);
    must(faiss_Index_search(faiss_IndexIVF_quantizer(lists), all.rows, all.row(0), 1, found.distances.data(),
                            found.labels.data()));
    EXPECT_EQ(std::ranges::max(found.distances), 0) << arms;
  }
}

}  // namespace
}  // namespace nearside::job
