// Shards and replicas, held against one index that gets the same calls.
#include <gmock/gmock.h>

#include <cfloat>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

using support::make_dataset;
using testing::ElementsAre;

size_t member_count(const FaissIndex* index) {
  size_t count = 0;
  must(nearside_index_member_count(index, &count));
  return count;
}

Ids shard_sizes(FaissIndex* shards) {
  Ids sizes(member_count(shards));
  for (int i = 0; i < std::ssize(sizes); ++i) sizes[i] = faiss_Index_ntotal(faiss_IndexShards_at(shards, i));
  return sizes;
}

class Groups : public OnTrained {
 protected:
  Index spread(const FaissIndex* source, size_t count, int layout = NEARSIDE_SHARDS) const {
    const std::vector<int> devices(count, device());
    const std::vector<FaissGpuResourcesProvider*> providers(count, resources);
    Index group;
    must(nearside_index_distribute(group.out(), source, layout, count, devices.data(), providers.data()));
    return group;
  }

  /// It owns the shards.
  template <typename... Shards>
  static Index shards_of(int dim, bool successive, Shards... shards) {
    Index group;
    must(faiss_IndexShards_new_with_options(group.out(), dim, 1, successive ? 1 : 0));
    faiss_IndexShards_set_own_indices(group, 1);
    (must(faiss_IndexShards_add_shard(group, shards.release())), ...);
    return group;
  }

  static void expect_alike(const FaissIndex* group, const FaissIndex* one, const Matrix& queries, int64_t k,
                           Here here = Here()) {
    const Bitmap third(10'000, 0.3, 5);
    const Selector selector = third.selector();
    EXPECT_EQ(faiss_Index_ntotal(group), faiss_Index_ntotal(one));
    expect_same(search(group, queries, k), search(one, queries, k), here);
    expect_same(search_among(group, queries, k, selector), search_among(one, queries, k, selector), here);
  }

  /// Puts both through adds of all sizes, removals and upserts.
  static void churn(FaissIndex* group, FaissIndex* one, const Dataset& data, bool with_ids, int64_t k) {
    const auto both = [&](const std::function<void(FaissIndex*)>& change, Here here = Here()) {
      change(group);
      change(one);
      expect_alike(group, one, data.queries, k, here);
    };
    int64_t added = 0;
    const auto add_next = [&](int64_t count) {
      Ids ids = run_of(added, with_ids ? count : 0);
      for (idx_t& id : ids) id = id * 37 % 9'973;
      both([&](FaissIndex* index) { add(index, data.base.slice(added, count), ids); });
      added += count;
    };
    const Bitmap gone(10'000, 0.4, 6);
    for (const int64_t count : {2, 300, 1, 1, 33}) add_next(count);
    EXPECT_EQ(remove_ids(group, gone.selector()), remove_ids(one, gone.selector()));
    add_next(data.base.rows - added);
    const Ids known = part_of(search(one, data.queries, 3), 0, 1, 3).labels;
    Ids ids = known;
    ids.push_back(with_ids ? 9'999 : faiss_Index_ntotal(one));
    both([&](FaissIndex* index) { upsert(index, data.queries.slice(1, 4), ids); });
    both([&](FaissIndex* index) { remove_ids(index, select_range(0, 120)); });
  }
};
NEARSIDE_ON_BOTH_BACKENDS(Groups);

TEST_P(Groups, OfOneToFourShardsEqualOneIndexBitForBit) {
  const Dataset data = make_dataset("small_integers", {900, 6, 9}, 1);
  for (const Measure measure : kMeasures) {
    for (size_t shards = 1; shards <= 4; ++shards) {
      for (const std::string wrapper : {"", "IDMap2,"}) {
        SCOPED_TRACE(testing::Message() << shards << " shards of " << wrapper << "Flat");
        const Index one = empty_index(6, measure, wrapper);
        const Index group = spread(one, shards);
        expect_alike(group, one, data.queries, 3);
        churn(group, one, data, !wrapper.empty(), 400);
      }
    }
  }
}

TEST_P(Groups, OfLargeShardsEqualThePlainLoop) {
  const Dataset data = make_dataset("duplicates", {on_gpu() ? 60'000 : 6'000, 32, 150}, 2);
  const Index group = spread(flat(data.base), 3);
  EXPECT_THAT(shard_sizes(group), testing::Each(data.base.rows / 3));
  expect_same(search(group, data.queries, 20), nearest(Measure::l2, data.base, data.queries, 20));
}

TEST_P(Groups, OfListsEqualOneIndex) {
  const Dataset data = make_dataset("clusters", {900, 8, 9}, 3);
  for (const std::string description : {"IVF4,Flat", "IVF4,SQ8", "IVF4,PQ2x4", "IDMap2,PCA4,IVF4,Flat"}) {
    for (const int layout : {NEARSIDE_SHARDS, NEARSIDE_REPLICAS}) {
      SCOPED_TRACE(description + (layout == NEARSIDE_SHARDS ? " in shards" : " in replicas"));
      const Index one = trained(description, data.base);
      const Index group = spread(one, 3, layout);
      adjust(one, "nprobe=2");
      adjust(group, "nprobe=2");
      churn(group, one, data, true, 30);
      expect_alike(copy_to(group, device(), resources), one, data.queries, 30);
    }
  }
}

TEST_P(Groups, TrainOnceForAllShards) {
  const Dataset data = make_dataset("clusters", {600, 8, 9}, 4);
  const Index one = untrained("IVF5,SQ8", 8);
  const Index group = spread(one, 3);
  EXPECT_EQ(faiss_Index_is_trained(group), 0);
  for (FaissIndex* index : {+one, +group}) {
    train(index, data.base);
    add(index, data.base);
  }
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(vectors_of(faiss_IndexIVF_quantizer(faiss_IndexShards_at(group, i))).values,
              vectors_of(faiss_IndexIVF_quantizer(one)).values);
  }
  expect_alike(group, one, data.queries, 10);
}

TEST_P(Groups, FilterByTheIdsOfTheWhole) {
  const Index group = shards_of(4, true, flat(points({0, 1})), flat(points({2, 3})));
  EXPECT_THAT(search_among(group, points({0}), 2, select_ids({2})).labels, ElementsAre(2, -1));
  const Filter filter = prepare(group, select_range(1, 3));
  EXPECT_THAT(search(group, points({9}), 3, Filtered(filter)).labels, ElementsAre(2, 1, -1));
  EXPECT_THAT(range_search(group, points({1.6F}), 2).labels[0], testing::UnorderedElementsAre(1, 2, 3));
  EXPECT_EQ(reconstruct(group, 1, 2), points({1, 2}).values);
}

TEST_P(Groups, KeepOrShiftTheIdsThatShardsBring) {
  const Index group = shards_of(4, false, mapped(points({0, 1}), {70, 80}), empty_index(4, Measure::l2, "IDMap2,"),
                                mapped(points({2}), {5}));
  EXPECT_THAT(search(group, points({9}), 4).labels, ElementsAre(5, 80, 70, -1));
  faiss_IndexShards_set_successive_ids(group, 1);
  EXPECT_THAT(search(group, points({9}), 3).labels, ElementsAre(7, 80, 70));
  EXPECT_EQ(reconstruct(group, 7), points({2}).values);
}

TEST_P(Groups, LetAShardGoWithItsVectors) {
  const Index first = flat(points({0, 1}));
  const Index second = flat(points({2, 3}));
  Index group;
  must(faiss_IndexShards_new(group.out(), 4));
  must(faiss_IndexShards_add_shard(group, first));
  must(faiss_IndexShards_add_shard(group, second));
  EXPECT_NE(faiss_Index_add(first, 1, points({5}).row(0)), 0);
  must(faiss_IndexShards_remove_shard(group, first));
  EXPECT_THAT(search(group, points({0}), 3).distances, ElementsAre(4, 9, FLT_MAX));
  add(first, points({5}));
  EXPECT_THAT(search(first, points({9}), 3).labels, ElementsAre(2, 1, 0));
  expect_invalid(faiss_IndexShards_remove_shard(group, first), "not in the index");
}

TEST_P(Groups, SpreadSmallAddsEvenly) {
  const Index group = spread(empty_index(4), 3);
  for (int i = 0; i < 900; ++i) add(group, points({static_cast<float>(i)}));
  EXPECT_THAT(shard_sizes(group), testing::Each(testing::AllOf(testing::Ge(280), testing::Le(320))));
  EXPECT_EQ(vectors_of(group).values, line(900).values);
}

TEST_P(Groups, OfReplicasDivideALargeBatch) {
  const Dataset data = make_dataset("gaussian", {200, 4, 3'100}, 5);
  const Index group = spread(flat(data.base), 3, NEARSIDE_REPLICAS);
  EXPECT_EQ(faiss_Index_ntotal(faiss_IndexReplicas_at(group, 2)), 200);
  expect_same(search(group, data.queries, 2), nearest(Measure::l2, data.base, data.queries, 2));
}

TEST_P(Groups, AreClonedAsGroupsAndSavedAsOneIndex) {
  const Dataset data = make_dataset("gaussian", {300, 4, 5}, 6);
  const Index one = mapped(data.base, run_of(50, 300));
  Index group = spread(one, 3);
  EXPECT_EQ(bytes_of(group), bytes_of(one));
  Index clone;
  must(faiss_clone_index(group, clone.out()));
  group.reset();
  EXPECT_EQ(member_count(clone), 3U);
  expect_alike(clone, one, data.queries, 7);
  must(faiss_Index_reset(clone));
  EXPECT_THAT(shard_sizes(clone), ElementsAre(0, 0, 0));
}

TEST_P(Groups, RefuseWhatDoesNotFit) {
  Index group;
  must(faiss_IndexShards_new(group.out(), 4));
  expect_invalid(faiss_Index_add(group, 1, line(1).row(0)), "no shard yet");
  const Index shard = flat(line(3));
  must(faiss_IndexShards_add_shard(group, shard));
  expect_invalid(faiss_IndexShards_add_shard(group, empty_index(5)), "5 dimensions");
  expect_invalid(faiss_IndexShards_add_shard(group, empty_index(4, Measure::inner_product)), "metric");
  expect_invalid(faiss_IndexShards_add_shard(group, untrained("IVF2,Flat", 4)), "not trained");
  expect_invalid(faiss_IndexShards_add_shard(group, group), "inside itself");
  expect_invalid(faiss_IndexReplicas_add_replica(group, empty_index(4)), "not an IndexReplicas");
  EXPECT_NE(faiss_IndexShards_add_shard(group, shard), 0);
  EXPECT_EQ(faiss_IndexShards_at(group, 1), nullptr);
  EXPECT_THAT(shard_sizes(group), ElementsAre(3));
  expect_invalid(faiss_IndexReplicas_add_replica(spread(shard, 2, NEARSIDE_REPLICAS), flat(line(2))), "the same 3");

  const Index mixed = shards_of(4, true, flat(line(3)), filled("SQ8", line(3)));
  Index merged;
  expect_refused(nearside_index_copy(merged.out(), mixed, device(), resources), NEARSIDE_UNSUPPORTED, "differ in kind");
  const int on = device();
  expect_invalid(nearside_index_distribute(merged.out(), shard, 2, 1, &on, nullptr), "layout is 2");
  expect_invalid(nearside_index_distribute(merged.out(), shard, NEARSIDE_SHARDS, 0, &on, nullptr), "count is 0");
}

TEST_P(Groups, GiveNewRowsIdsThatNoRowHas) {
  for (const int layout : {NEARSIDE_SHARDS, NEARSIDE_REPLICAS}) {
    const Index one = filled("IVF2,Flat", line(100));
    adjust(one, "nprobe=2");
    const Index group = spread(one, 3, layout);
    for (FaissIndex* index : {+one, +group}) {
      remove_ids(index, select_ids({0}));
      add(index, points({100, 101}));
    }
    EXPECT_THAT(search(group, points({200}), 3).labels, ElementsAre(101, 100, 99));
    EXPECT_EQ(reconstruct(group, 99, 3), points({99, 100, 101}).values);
    expect_alike(group, one, points({0, 200}), 110);
  }
}

TEST_P(Groups, GiveAShardThatJoinsAfterARemovalIdsThatNoRowHas) {
  const Index group = shards_of(4, true, filled("IVF1,Flat", line(10)));
  remove_ids(group, select_ids({0, 1}));
  must(faiss_IndexShards_add_shard(group, filled("IVF1,Flat", points({10, 11})).release()));
  EXPECT_THAT(search(group, points({20}), 4).labels, ElementsAre(11, 10, 9, 8));
  EXPECT_EQ(reconstruct(group, 8, 4), points({8, 9, 10, 11}).values);
}

TEST_P(Groups, KeepOneRowOfAnIdAfterAnUpsert) {
  for (const std::string description : {"IDMap,Flat", "IDMap2,Flat", "IVF1,Flat", "IDMap2,IVF1,Flat,RFlat"}) {
    for (const int layout : {NEARSIDE_SHARDS, NEARSIDE_REPLICAS}) {
      SCOPED_TRACE(description + (layout == NEARSIDE_SHARDS ? " in shards" : " in replicas"));
      const Index one = trained(description, line(9));
      add(one, line(9), {7, 7, 1, 7, 2, 2, 7, 3, 7});
      const Index group = spread(one, 3, layout);
      expect_invalid(nearside_index_upsert(group, 2, points({20, NAN}).row(0), Ids{7, 1}.data(), nullptr), "row 1 ");
      expect_alike(group, one, points({0}), 10);
      for (FaissIndex* index : {+one, +group}) upsert(index, points({7, 21, 22}), {7, 50, 1});
      EXPECT_THAT(search(group, points({0}), 7).labels, ElementsAre(2, 2, 3, 7, 50, 1, -1));
      expect_alike(group, one, points({0, 7}), 10);
      for (FaissIndex* index : {+one, +group}) upsert(index, points({1}), {2});
      EXPECT_THAT(search(group, points({0}), 6).labels, ElementsAre(2, 3, 7, 50, 1, -1));
    }
  }
}

TEST_P(Groups, RefuseAReplicaWithOtherVectors) {
  Matrix other = line(40);
  std::swap(other.row(17)[0], other.row(18)[0]);
  const auto holding = [&](const std::string& description, const Matrix& rows) {
    Index index = trained(description, line(40));
    add(index, rows, description.starts_with("IDMap") ? run_of(0, 40) : Ids());
    return index;
  };
  for (const std::string description : {"Flat", "IDMap,Flat", "IVF2,Flat", "IVF2,SQ8", "RR,Flat", "SQ8,RFlat"}) {
    SCOPED_TRACE(description);
    const Index group = spread(holding(description, line(40)), 1, NEARSIDE_REPLICAS);
    Index same = holding(description, line(40));
    const Index different = holding(description, other);
    if (description.starts_with("IVF")) adjust(different, "nprobe=2");
    expect_invalid(faiss_IndexReplicas_add_replica(group, different), "vector 17 of replica differs");
    must(faiss_Index_reset(different));
    must(faiss_IndexReplicas_add_replica(group, same.release()));
    EXPECT_EQ(member_count(group), 2U);
  }
  const Index group = spread(flat(line(40)), 1, NEARSIDE_REPLICAS);
  Index graph;
  must(nearside_index_new(graph.out(), 4, "HNSW8", METRIC_L2, NEARSIDE_DEVICE_CPU, nullptr));
  add(graph, other);
  expect_invalid(faiss_IndexReplicas_add_replica(group, graph), "vector 17 of replica differs");
  must(faiss_IndexReplicas_add_replica(group, holding("SQ4", line(40)).release()));
}

TEST_P(Groups, RefuseCallsWhileAMembersIdsAreRewritten) {
  const Index first = mapped(points({0, 1}), {10, 11});
  const Index second = mapped(points({2, 3}), {12, 13});
  Index group;
  must(faiss_IndexShards_new_with_options(group.out(), 4, 0, 0));
  must(faiss_IndexShards_add_shard(group, first));
  must(faiss_IndexShards_add_shard(group, second));
  const auto rename_last = [&](idx_t id) {
    idx_t* ids = nullptr;
    faiss_IndexIDMap2_id_map(second, &ids, nullptr);
    ids[1] = id;
    must(faiss_IndexIDMap2_construct_rev_map(second));
  };
  rename_last(99);
  Found found = blank(1, 1);
  const Matrix query = points({3});
  expect_invalid(faiss_Index_search(group, 1, query.row(0), 1, found.distances.data(), found.labels.data()),
                 "id 13 of shard 1 was changed to 99");
  expect_invalid(nearside_index_upsert(group, 1, query.row(0), Ids{13}.data(), nullptr), "was changed to 99");
  rename_last(13);
  EXPECT_THAT(search(group, query, 1).labels, ElementsAre(13));
  rename_last(99);
  must(faiss_IndexShards_remove_shard(group, second));
  must(faiss_IndexShards_add_shard(group, second));
  EXPECT_THAT(search(group, query, 5).labels, ElementsAre(99, 12, 11, 10, -1));
}

TEST_P(Groups, NameAValuePastACodeByItsRowInTheCall) {
  const Index group = spread(untrained("SQfp16", 4), 3);
  Matrix rows = line(90);
  add(group, rows);
  rows.row(77)[1] = 70'000;
  expect_invalid(faiss_Index_add(group, 90, rows.row(0)), "row 77");
  expect_invalid(nearside_index_upsert(group, 90, rows.row(0), run_of(0, 90).data(), nullptr), "row 77");
  EXPECT_EQ(vectors_of(group).values, line(90).values);
}

TEST_P(Groups, UndoAChangeThatOneMemberRefuses) {
  Matrix rows = line(90);
  const Index one = mapped(rows, run_of(0, 90));
  const Index group = spread(one, 3);
  for (float& value : rows.values) value += 1'000;
  rows.row(77)[1] = NAN;
  expect_invalid(faiss_Index_add_with_ids(group, 90, rows.row(0), run_of(90, 90).data()), "row 77 ");
  expect_invalid(nearside_index_upsert(group, 90, rows.row(0), run_of(10, 90).data(), nullptr), "row 77 ");
  EXPECT_THAT(shard_sizes(group), ElementsAre(30, 30, 30));
  expect_alike(group, one, points({0, 1'000}), 95);
}

TEST_P(Groups, StillFindAnIdAfterARepeatOfItHasGone) {
  const Index group = spread(empty_index(4, Measure::l2, "IDMap2,"), 2);
  add(group, line(1'000), run_of(0, 1'000));
  Matrix again = line(40);
  again.row(39)[0] = NAN;
  expect_invalid(faiss_Index_add_with_ids(group, 40, again.row(0), run_of(0, 40).data()), "row 39 ");
  EXPECT_EQ(reconstruct(group, 0, 40), line(40).values);
  upsert(group, points({-50}), {3});
  EXPECT_THAT(search(group, points({-50, 3.25}), 1).labels, ElementsAre(3, 4));

  const Index small = flat(line(10));
  const Index large = flat(line(1'000));
  Index pair;
  must(faiss_IndexShards_new_with_options(pair.out(), 4, 0, 0));
  must(faiss_IndexShards_add_shard(pair, large));
  must(faiss_IndexShards_add_shard(pair, small));
  must(faiss_IndexShards_remove_shard(pair, small));
  EXPECT_EQ(reconstruct(pair, 0, 10), line(10).values);
}

TEST_P(Groups, UndoAnAddThatIsOverOneMembersBudget) {
  const Resources tight = new_resources();
  const Index group = shards_of(4, true, flat(line(10)), new_index(device(), tight, 4, Measure::l2));
  must(nearside_resources_set_budget(tight, memory_kind(), 3 * kMiB));
  const Matrix rows = line(600'000);
  expect_refused(faiss_Index_add(group, rows.rows, rows.row(0)), NEARSIDE_OVER_BUDGET, "budget");
  EXPECT_THAT(shard_sizes(group), ElementsAre(10, 0));
  add(group, points({20}));
  EXPECT_THAT(search(group, points({30}), 2).labels, ElementsAre(10, 9));
}

TEST_P(Groups, AndRerankingKeepJustTheEarlierRoomWhenAReserveIsRefused) {
  const auto held = [&] { return memory().by_purpose[NEARSIDE_PURPOSE_ROWS].live_bytes; };
  const auto expect_undone = [&](const Index& index) {
    must(nearside_index_reserve(index, 20'000));
    const size_t both = held();
    must(nearside_index_trim(index));
    must(nearside_index_reserve(index, 1'000));
    const size_t before = held();
    set_budget(both / 4 * 3);
    expect_refused(nearside_index_reserve(index, 20'000), NEARSIDE_OVER_BUDGET, "budget");
    EXPECT_EQ(held(), before);
    set_budget(SIZE_MAX);
  };
  expect_undone(untrained("Flat,RFlat", 64));
  expect_undone(spread(empty_index(64), 2, NEARSIDE_REPLICAS));
}

TEST_P(Groups, ShowOtherThreadsAChangeOnAllMembersOrOnNone) {
  for (const int layout : {NEARSIDE_SHARDS, NEARSIDE_REPLICAS}) {
    const Index group = spread(mapped(points(Floats(6, 0)), run_of(0, 6)), 3, layout);
    side_by_side(5, [&](int thread) {
      for (int turn = 1; turn <= 60; ++turn) {
        if (thread == 0) upsert(group, points(Floats(6, static_cast<float>(turn))), run_of(0, 6));
        const Found found = search(group, points({0}), 6);
        EXPECT_EQ(found.labels, run_of(0, 6));
        EXPECT_EQ(found.distances.front(), found.distances.back());
      }
    });
  }
}

TEST_P(Groups, ComeFromTheClonerForSeveralGpus) {
  if (!on_gpu()) GTEST_SKIP() << "the cloner is for GPUs";
  const Dataset data = make_dataset("clusters", {900, 8, 9}, 7);
  const Index one = copy_to(filled("IVF4,Flat", data.base), NEARSIDE_DEVICE_CPU, resources);
  const std::array<FaissGpuResourcesProvider*, 2> providers = {resources, resources};
  const std::array devices = {0, 0};
  Owned<FaissGpuMultipleClonerOptions, faiss_GpuMultipleClonerOptions_free> options;
  must(faiss_GpuMultipleClonerOptions_new(options.out()));
  for (const int shard : {0, 1}) {
    faiss_GpuMultipleClonerOptions_set_shard(options, shard);
    Index group;
    must(faiss_index_cpu_to_gpu_multiple_with_options(providers.data(), 2, devices.data(), 2, one, options,
                                                      group.out()));
    EXPECT_EQ(faiss_Index_ntotal((shard == 1 ? faiss_IndexShards_at : faiss_IndexReplicas_at)(group, 1)),
              shard == 1 ? 450 : 900);
    expect_alike(group, one, data.queries, 10);
    Index back;
    must(faiss_index_gpu_to_cpu(group, back.out()));
    EXPECT_EQ(bytes_of(back), bytes_of(one));
  }
}

TEST(MergeResults, TakesTheBestOfAllPartsAndPads) {
  const Floats left = {1, 4, 5, 2, FLT_MAX, FLT_MAX};
  const Floats right = {1, 3, 9, FLT_MAX, FLT_MAX, FLT_MAX};
  const Ids left_labels = {20, 21, 22, 23, -1, -1};
  const Ids right_labels = {10, 11, 12, -1, -1, -1};
  const std::array distances = {left.data(), right.data()};
  const std::array labels = {left_labels.data(), right_labels.data()};
  Found merged = blank(2, 3);
  const auto merge = [&](FaissMetricType metric, idx_t n, idx_t k, size_t parts) {
    return nearside_merge_results(metric, n, k, parts, distances.data(), labels.data(), merged.distances.data(),
                                  merged.labels.data());
  };
  must(merge(METRIC_L2, 2, 3, 2));
  EXPECT_THAT(merged.labels, ElementsAre(10, 20, 11, 23, -1, -1));
  EXPECT_THAT(merged.distances, ElementsAre(1, 1, 3, 2, FLT_MAX, FLT_MAX));
  must(merge(METRIC_INNER_PRODUCT, 6, 1, 2));
  EXPECT_THAT(merged.labels, ElementsAre(10, 21, 12, 23, -1, -1));
  EXPECT_THAT(merged.distances, ElementsAre(1, 4, 9, 2, -FLT_MAX, -FLT_MAX));
  must(merge(METRIC_L2, 2, 3, 0));
  EXPECT_THAT(merged.labels, testing::Each(-1));
  expect_invalid(merge(METRIC_L2, 2, 3, 65'537), "the limit is 65536");
  expect_invalid(merge(METRIC_L2, 2, 0, 2), "k is 0");
  expect_invalid(merge(METRIC_INNER_PRODUCT, 2, 3, 2), "in part 0, result 1 of query 0 is better");
  expect_invalid(merge(METRIC_L2, 1, 6, 2), "in part 0, result 3 of query 0 is better");
}

TEST(MergeResults, SkipsHolesAndRefusesAnOutputThatOverlaps) {
  Floats costs = {1, 0, 3, NAN, 0, 0, 0};
  Ids names = {10, -1, 12, 13, 0, 0, 0};
  const float* distances = costs.data();
  const idx_t* labels = names.data();
  Found merged = blank(1, 4);
  const auto merge = [&](float* out_distances, idx_t* out_labels) {
    return nearside_merge_results(METRIC_L2, 1, 4, 1, &distances, &labels, out_distances, out_labels);
  };
  must(merge(merged.distances.data(), merged.labels.data()));
  EXPECT_THAT(merged.labels, ElementsAre(10, 12, 13, -1));
  EXPECT_THAT(merged.distances, ElementsAre(1, 3, INFINITY, FLT_MAX));
  expect_invalid(merge(&costs[3], merged.labels.data()), "must not overlap");
  expect_invalid(merge(nullptr, &names[1]), "must not overlap");
}

}  // namespace
}  // namespace nearside::abi
