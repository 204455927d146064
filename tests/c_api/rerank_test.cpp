// Re-ranking by codes, and from a file; and the advice on which index to build.
#include <filesystem>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

class Rerank : public OnTrained {
 protected:
  void TearDown() override {
    std::filesystem::remove(path);
    OnTrained::TearDown();
  }
  Index mapped_again(const FaissIndex* index) const {
    must(nearside_index_save(index, path.c_str(), nullptr));
    Index again;
    must(nearside_index_load_rerank_in_file(again.out(), path.c_str(), device(), resources, nullptr));
    return again;
  }
  uint64_t host_bytes() const { return statistics(resources).host.total.live_bytes; }

  const std::string path = testing::TempDir() + "rerank-" + std::to_string(getpid());
  const Matrix base = gaussian_matrix(3'000, 64, 1);
  const Matrix asked = gaussian_matrix(30, 64, 2);
};
NEARSIDE_ON_BOTH_BACKENDS(Rerank);

TEST_P(Rerank, WithEveryRowAsACandidateItGivesWhatItsCodeGivesAlone) {
  for (const Measure measure : {Measure::l2, Measure::inner_product}) {
    for (const std::string code : {"SQ8", "SQfp16", "PQ16x4", "RR,SQ6", "L2norm,SQ8", "PCA20,Flat"}) {
      SCOPED_TRACE(code);
      const Index index = filled("RaBitQ,Refine(" + code + ")", base, measure);
      const Index alone = filled(code, base, measure);
      adjust(index, "k_factor_rf=300");
      expect_same(search(index, asked, 10), search(alone, asked, 10));
      EXPECT_EQ(reconstruct(index, 5, 20), reconstruct(alone, 5, 20));
    }
  }
}

TEST_P(Rerank, CodesRankByCosineIfTheirBaseDoes) {
  Matrix uneven = base;
  for (int64_t i = 0; i < uneven.rows; ++i)
    support::reshape::scale_and_shift(uneven.row(i), 64, 1 + static_cast<float>(i % 9), 0);
  const Index index = filled("L2norm,RR,IVF4,RaBitQ2,Refine(RR,RaBitQ9)", uneven, Measure::inner_product);
  adjust(index, "nprobe=4,k_factor_rf=40");
  EXPECT_GT(recall(search(index, asked, 10), nearest(Measure::cosine, uneven, asked, 10)), 0.96);
}

TEST_P(Rerank, AnswersAndChangesAreTheSameWhereverTheRowsLie) {
  for (const std::string rerank : {"RFlat", "Refine(SQ8)", "Refine(RR,RaBitQ7)", "Refine(PQ8x4)"}) {
    SCOPED_TRACE(rerank);
    const Index plain = filled("IDMap2,IVF4,RaBitQ2," + rerank, base);
    adjust(plain, "nprobe=3,k_factor_rf=4");
    const Index in_file = copy_to(plain, device(), resources);
    must(nearside_index_rerank_in_file(in_file, testing::TempDir().c_str()));
    const Index in_mapping = mapped_again(plain);
    const Matrix more = gaussian_matrix(700, 64, 3);
    for (FaissIndex* index : std::array<FaissIndex*, 3>{plain, in_file, in_mapping}) {
      upsert(index, more.slice(0, 200), run_of(2'900, 200));
      upsert(index, asked, run_of(3, 30));
      remove_ids(index, select_range(100, 400));
      add(index, more.slice(200, 500), run_of(9'000, 500));
    }
    const Found wanted = search(plain, asked, 10);
    EXPECT_EQ(wanted.labels[0], 3);
    for (FaissIndex* index : std::array<FaissIndex*, 2>{in_file, in_mapping}) {
      expect_same(search(index, asked, 10), wanted);
      expect_same(search(copy_to(index, NEARSIDE_DEVICE_CPU, resources), asked, 10), wanted);
      must(nearside_index_trim(index));
      expect_same(search(index, asked, 10), wanted);
      must(nearside_index_rerank_on_host(index, 1));
      expect_same(search(mapped_again(index), asked, 10), wanted);
    }
  }
}

TEST_P(Rerank, RowsInAFileTakeNoMemoryAndTheEstimateKnows) {
  const Index index = trained("RaBitQ,Refine(SQfp16)", base);
  const auto estimate = [&] {
    size_t bytes = 0;
    must(nearside_index_estimate(index, 1'000'000, nullptr, &bytes));
    return static_cast<double>(bytes);
  };
  const double in_memory = estimate();
  must(nearside_index_rerank_in_file(index, testing::TempDir().c_str()));
  EXPECT_NEAR(in_memory - estimate(), 128e6, 1e6);
  const uint64_t before = host_bytes();
  for (int i = 0; i < 10; ++i) add(index, base);
  EXPECT_LT(host_bytes() - before, 30'000 * 64);
  expect_refused(nearside_index_rerank_in_file(index, (path + "/none").c_str()), NEARSIDE_IO_ERROR, "could not make");
  EXPECT_EQ(search(index, base.slice(7, 1), 1).labels, Ids{7});
}

nearside_advice advised(const FaissIndex* like, nearside_need need, const Matrix& sample = {}) {
  need.size = sizeof need;
  nearside_advice advice{};
  advice.size = sizeof advice;
  must(nearside_index_advise(like, &need, sample.rows, sample.values.data(), &advice, nullptr));
  return advice;
}

TEST_P(Rerank, AdviceFitsTheMemoryAndSpendsBitsOnRecall) {
  const Index like = untrained("Flat", 64);
  EXPECT_STREQ(advised(like, {0, 10'000, 10, 0.9, 0}).description, "Flat");
  const auto bytes = [](const nearside_advice& advice) { return on_gpu() ? advice.device_bytes : advice.host_bytes; };
  const nearside_advice low = advised(like, {0, 5'000'000, 10, 0.5, 0}, base);
  const nearside_advice high = advised(like, {0, 5'000'000, 10, 0.9, 0}, base);
  EXPECT_TRUE(std::string_view(high.description).starts_with("RR,IVF8192,RaBitQ")) << high.description;
  EXPECT_GE(high.recall, 0.95);
  EXPECT_LT(bytes(low), bytes(high));
  EXPECT_LE(bytes(advised(like, {0, 5'000'000, 10, 0.9, bytes(low)})), bytes(low));

  nearside_need need{sizeof need, 5'000'000, 10, 0.9, kMiB};
  nearside_advice advice = low;
  expect_refused(nearside_index_advise(like, &need, 0, nullptr, &advice, nullptr), NEARSIDE_OVER_BUDGET,
                 "the smallest, \"RR,IVF8192,RaBitQ");
  expect_invalid(nearside_index_advise(like, &need, 10, base.row(0), &advice, nullptr), "at least 1000");
  need.recall = 0;
  expect_invalid(nearside_index_advise(like, &need, 0, nullptr, &advice, nullptr), "recall is 0");
}

TEST_P(Rerank, AReservationThatCannotFitSaysWhatWould) {
  set_budget(400 * kMiB);
  const Index index = untrained("IVF1024,Flat", 128);
  expect_refused(nearside_index_reserve(index, 5'000'000), NEARSIDE_OVER_BUDGET,
                 "vectors would fit, or all 5000000 as \"RR,IVF8192,RaBitQ");
}

}  // namespace
}  // namespace nearside::abi
