// Ids that repeat in an upsert, points that repeat in k-means, and an index that takes centroids.
#include <gmock/gmock.h>

#include <set>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

using OwnedClustering = Owned<FaissClustering, faiss_Clustering_free>;

std::set<Floats> distinct_rows(const Matrix& rows) {
  std::set<Floats> distinct;
  for (int64_t i = 0; i < rows.rows; ++i) distinct.emplace(rows.row(i), rows.row(i) + rows.dim);
  return distinct;
}

/// `copies` of a point, and `each` at 8 to either side of it along each of the first `axes` axes.
Matrix star(int dim, int copies, int each, int axes, bool shuffled) {
  std::vector<Floats> all(copies, Floats(dim, 3));
  for (int arm = 0; arm < 2 * axes; ++arm) {
    Floats point(dim, 3);
    point[arm / 2] += arm % 2 == 0 ? 8 : -8;
    all.insert(all.end(), each, point);
  }
  Matrix rows(0, dim);
  // A stride of 7 is coprime with the sizes that the tests use.
  for (size_t i = 0; i < all.size(); ++i) rows.append(all[shuffled ? i * 7 % all.size() : i].data(), 1);
  return rows;
}

OwnedClustering clustering_with(int dim, int k, int seed, int rounds) {
  FaissClusteringParameters parameters;
  faiss_ClusteringParameters_init(&parameters);
  parameters.seed = seed;
  parameters.niter = rounds;
  OwnedClustering clustering;
  must(faiss_Clustering_new_with_params(clustering.out(), dim, k, &parameters));
  return clustering;
}

class Repeats : public OnTrained {
 protected:
  /// Adds the ids 7 and 9 three times and twice, upserts 7 and a new id, and checks every row.
  static void expect_upsert_leaves_one_row(FaissIndex* index) {
    add(index, points({1, 2, 3}), {7, 8, 9});
    add(index, points({4, 5, 6}), {7, 9, 7});
    const Found before = search(index, points({0}), 7);
    const Ids ids{7, 20};
    expect_invalid(nearside_index_upsert(index, 2, points({10, NAN}).row(0), ids.data(), nullptr), "NaN");
    expect_same(search(index, points({0}), 7), before);

    upsert(index, points({10, 11}), ids);
    EXPECT_EQ(faiss_Index_ntotal(index), 5);
    const Found found = search(index, points({0}), 6);
    EXPECT_EQ(found.labels, (Ids{8, 9, 9, 7, 20, -1}));
    EXPECT_NEAR(found.distances[3], 100, 1);
    upsert(index, points({0}), {9});
    EXPECT_EQ(search(index, points({0}), 5).labels, (Ids{9, 8, 7, 20, -1}));
    EXPECT_EQ(remove_ids(index, select_ids({7, 9})), 2U);
  }

  Index probing_all(const std::string& description) const {
    Index index = trained(description, line(16));
    if (description.find("IVF") != std::string::npos) adjust(index, "nprobe=2");
    return index;
  }
};

TEST_P(Repeats, AnUpsertLeavesOneRowWithItsId) {
  for (const std::string description : {"IDMap,Flat", "IDMap2,Flat", "IDMap2,HNSW4", "IDMap,SQfp16,RFlat", "IVF2,Flat",
                                        "IDMap2,IVF2,Flat", "RR4,IVF2,SQfp16"}) {
    SCOPED_TRACE(description);
    expect_upsert_leaves_one_row(probing_all(description));
  }
}

TEST_P(Repeats, AnUpsertLeavesOneRowWithItsIdInShardsAndReplicas) {
  for (const char* description : {"IDMap2,Flat", "IVF2,Flat"}) {
    SCOPED_TRACE(description);
    const std::array<Index, 4> members{probing_all(description), probing_all(description), probing_all(description),
                                       probing_all(description)};
    Index shards;
    Index replicas;
    must(faiss_IndexShards_new_with_options(shards.out<FaissIndexShards>(), 4, 0, /*successive_ids=*/0));
    must(faiss_IndexReplicas_new(replicas.out<FaissIndexReplicas>(), 4));
    for (int i = 0; i < 2; ++i) {
      must(faiss_IndexShards_add_shard(shards, members[i]));
      must(faiss_IndexReplicas_add_replica(replicas, members[2 + i]));
    }
    expect_upsert_leaves_one_row(shards);
    expect_upsert_leaves_one_row(replicas);
    EXPECT_EQ(faiss_Index_ntotal(members[0]) + faiss_Index_ntotal(members[1]), 2);
    EXPECT_EQ(faiss_Index_ntotal(members[3]), 2);
  }
}

TEST_P(Repeats, KMeansFindsEachOfKDistinctPointsFromAnySeed) {
  for (const Matrix& rows : {star(4, 380, 10, 1, false), star(4, 380, 10, 1, true), star(8, 200, 1, 8, true)}) {
    const std::set<Floats> expected = distinct_rows(rows);
    for (int seed = 0; seed < 12; ++seed) {
      const Index index = empty_index(rows.dim);
      const Index on_cpu = new_index(NEARSIDE_DEVICE_CPU, resources, rows.dim, Measure::l2);
      for (FaissIndex* holder : {static_cast<FaissIndex*>(index), static_cast<FaissIndex*>(on_cpu)}) {
        must(faiss_Clustering_train(clustering_with(rows.dim, static_cast<int>(expected.size()), seed, 10), rows.rows,
                                    rows.row(0), holder));
      }
      EXPECT_EQ(distinct_rows(vectors_of(index)), expected) << "seed " << seed;
      EXPECT_EQ(vectors_of(index).values, vectors_of(on_cpu).values) << "seed " << seed;
    }
  }
}

TEST_P(Repeats, ListsCodebooksAndSphericalCentroidsSplitToo) {
  const Matrix rows = star(4, 380, 10, 1, false);
  for (const Measure measure : {Measure::l2, Measure::inner_product}) {
    const Index lists = filled("IVF3,Flat", rows, measure);
    std::multiset<size_t> sizes;
    for (size_t list = 0; list < 3; ++list) sizes.insert(faiss_IndexIVF_get_list_size(lists, list));
    EXPECT_EQ(sizes, (std::multiset<size_t>{10, 10, 380}));
  }
  const Matrix wide = star(4, 380, 5, 4, false);  // Each half of a row has five values.
  EXPECT_EQ(vectors_of(filled("PQ2x3", wide)).values, wide.values);
}

TEST_P(Repeats, AClusteringThatFailsLeavesItsIndexAsItWas) {
  const Matrix rows = gaussian_matrix(64, 4, 1);
  for (const std::string description : {"Flat", "HNSW4", "SQ8", "IVF2,Flat", "L2norm,Flat", "SQ8,RFlat"}) {
    for (const bool fresh : {false, true}) {
      SCOPED_TRACE(description + (fresh ? ", untrained" : ""));
      const Index index = fresh ? untrained(description, 4) : filled(description, rows.slice(0, 20));
      const std::string before = bytes_of(index);
      const OwnedClustering clustering = clustering_with(4, 8, 1, 1);
      int polls_left = 0;
      Options options;
      options.interrupt_context = &polls_left;
      options.interrupt = [](void* left) { return --*static_cast<int*>(left) < 0 ? 1 : 0; };
      for (int polls = 0;; ++polls) {
        polls_left = polls;
        const nearside_status status = nearside_clustering_train(clustering, rows.rows, rows.row(0), index, &options);
        if (status == NEARSIDE_OK) break;
        ASSERT_EQ(status, NEARSIDE_CANCELLED);
        ASSERT_TRUE(bytes_of(index) == before) << "cancelled at poll " << polls;
      }
      float* centroids = nullptr;
      faiss_Clustering_centroids(clustering, &centroids, nullptr);
      EXPECT_EQ(faiss_Index_ntotal(index), 8);
      EXPECT_EQ(search(index, Matrix(4, Floats(centroids, centroids + 32)), 1).labels, run_of(0, 8));
    }
  }
}

NEARSIDE_ON_BOTH_BACKENDS(Repeats);

}  // namespace
}  // namespace nearside::abi
