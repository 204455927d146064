// Document search over all ranks, against one index of the same documents.
#include "tests/mpi/job.hpp"

namespace nearside::job {
namespace {

TEST_P(Sharded, RanksDocumentsAsOneIndexDoes) {
  const Index index = make_index("Flat", device_, METRIC_INNER_PRODUCT);
  const Single single = make_single("IDMap,Flat", METRIC_INNER_PRODUCT);
  const Matrix rows = tying(900, 1);
  std::vector<idx_t> ids;
  std::vector<idx_t> own_ids;
  Matrix own(0, kDim);
  for (int64_t i = 0; i < rows.rows; ++i) {
    ids.push_back(i % 200);
    if (ids[i] % ranks() != rank()) continue;
    own_ids.push_back(ids[i]);
    own.append(rows.row(i));
  }
  EXPECT_TRUE(succeeds(add(index, own, own_ids.data())));
  must(faiss_Index_add_with_ids(single.get(), rows.rows, rows.row(0), ids.data()));

  const Matrix vectors = tying(6, 2);
  const std::array<idx_t, 4> limits = {0, 5, 5, 6};
  const std::array<float, 6> weights = {1, 2, 3, 1, 0.5, 1};
  const std::array<idx_t, 6> candidates = {3, 4, 5, 900, 7, 8};
  nearside_document_queries queries{sizeof queries, 3, vectors.row(0), limits.data(), weights.data(), nullptr, nullptr};
  Found found(3, 7);
  const auto search_documents = [&] {
    return nearside_mpi_index_search_documents(index.get(), ranks() - 1, is_last() ? &queries : nullptr, found.k,
                                               found.distances.data(), found.labels.data(), nullptr);
  };
  for (int round = 0; round < 2; ++round) {
    Found expected(3, found.k);
    must(nearside_index_search_documents(single.get(), &queries, found.k, expected.distances.data(),
                                         expected.labels.data(), nullptr, nullptr));
    EXPECT_TRUE(succeeds(search_documents()));
    EXPECT_TRUE(!is_last() || (found.labels == expected.labels && found.distances == expected.distances));
    queries.candidates = candidates.data();
    queries.candidate_limits = limits.data();
  }

  if (ranks() == 1) return;
  const idx_t first = 0;
  EXPECT_TRUE(succeeds(add(index, rows.slice(0, is_last() ? 1 : 0), &first)));
  EXPECT_TRUE(refuses(search_documents(), "document 0 has rows on several ranks"));
  EXPECT_TRUE(succeeds(nearside_mpi_index_remove(index.get(), Range(0, 1).get(), nullptr)));
  EXPECT_TRUE(succeeds(search_documents()));
}

}  // namespace
}  // namespace nearside::job
