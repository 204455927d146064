// Indexes with removed and replaced rows, whose keys are no longer their positions.
#include <cmath>
#include <thread>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

constexpr int kWidth = 8;
constexpr int64_t kFirstRows = 700;
constexpr std::array kExactKinds = {"Flat",           "SQ8",
                                    "PQ4x4",          "LSH12rt",
                                    "IVF5,Flat",      "IVF5_HNSW4,SQ8",
                                    "IDMap2,Flat",    "IDMap2,IVF5,PQ2x4",
                                    "RR,Flat",        "L2norm,IDMap2,SQfp16",
                                    "SQ4,RFlat",      "RaBitQ3",
                                    "IVF5,RaBitQ6",   "IDMap2,IVF5,RaBitQ2,Refine(SQ8)",
                                    "IVF5,SQ4,RFlat", "IDMap2,PCA6,IVF5,SQ8,RFlat"};

/// An index, and the rows and ids that it should hold, in order.
struct Tracked {
  Tracked(Index empty, const std::string& description, const Matrix& from)
      : index(std::move(empty)),
        source(from),
        mapped(description.find("IDMap") != std::string::npos),
        keeps_ids(mapped || (description.starts_with("IVF") && !description.ends_with("RFlat"))) {}

  void append(int64_t count) {
    const Ids fresh = run_of(ids.empty() ? (mapped ? 5'000 : 0) : ids.back() + 1, count);
    add(index, source.slice(used, count), keeps_ids ? fresh : Ids());
    for (const idx_t id : fresh) {
      ids.push_back(id);
      rows.push_back(used++);
    }
  }
  void replace_every(size_t step) {
    Ids chosen;
    for (size_t i = 1; i < ids.size(); i += step) {
      rows[i] = used + std::ssize(chosen);
      chosen.push_back(ids[i]);
    }
    upsert(index, source.slice(used, std::ssize(chosen)), chosen);
    used += std::ssize(chosen);
  }
  void remove_every(size_t step) {
    Ids chosen;
    for (size_t i = 0; i < ids.size(); i += step) {
      chosen.push_back(ids[i]);
      ids[i] = rows[i] = -1;
    }
    EXPECT_EQ(remove_ids(index, select_ids(chosen)), chosen.size());
    std::erase(ids, -1);
    std::erase(rows, -1);
    if (!keeps_ids) ids = run_of(0, std::ssize(ids));
  }
  /// Too few removals to start a compaction.
  void churn() {
    append(kFirstRows);
    remove_every(23);
    replace_every(31);
    append(40);
    remove_every(37);
  }
  Matrix vectors() const {
    Floats values;
    for (const int64_t row : rows) values.insert(values.end(), source.row(row), source.row(row) + kWidth);
    return {kWidth, values};
  }

  Index index;
  const Matrix& source;
  bool mapped;
  bool keeps_ids;
  Ids ids;
  Ids rows;  ///< Of the source.
  int64_t used = 0;
};

class DeadRows : public OnTrained {
 protected:
  Index ready(const std::string& description) const {
    Index index = trained(description, source.slice(0, 300));
    if (description.find("IVF") != std::string::npos) adjust(index, "nprobe=3");
    if (description.ends_with("RFlat")) adjust(index, "k_factor_rf=3");
    return index;
  }
  static std::vector<std::string> exact_kinds() {
    std::vector<std::string> kinds(kExactKinds.begin(), kExactKinds.end());
    std::erase_if(kinds, [](const std::string& kind) { return on_gpu() && kind.starts_with("LSH"); });
    return kinds;
  }
  Tracked churned(const std::string& description) const {
    Tracked tracked(ready(description), description, source);
    tracked.churn();
    return tracked;
  }
  /// An index that has only ever held the rows that the other holds now.
  Index rebuilt(const Tracked& tracked, const std::string& description) const {
    Index index = ready(description);
    add(index, tracked.vectors(), tracked.keeps_ids ? tracked.ids : Ids());
    return index;
  }

  void expect_alike(const FaissIndex* index, const FaissIndex* expected, const Ids& ids, Here here = Here()) const {
    const testing::ScopedTrace trace(here.file, here.line, "compared here");
    ASSERT_EQ(faiss_Index_ntotal(index), std::ssize(ids));
    const Found best = search(expected, queries, 12);
    expect_same(search(index, queries, 12), best);
    const Selector some = select_range(ids[ids.size() / 4], ids[ids.size() / 2]);
    const Found among = search_among(expected, queries, 12, some);
    expect_same(search_among(index, queries, 12, some), among);
    expect_same(search(index, queries, 12, Filtered(prepare(index, some))), among);
    const Hits hits = range_search(index, queries, best.distances[11]);
    const Hits expected_hits = range_search(expected, queries, best.distances[11]);
    EXPECT_EQ(hits.labels, expected_hits.labels);
    EXPECT_EQ(hits.distances, expected_hits.distances);
    for (size_t i = 0; i < ids.size(); i += 5)
      ASSERT_EQ(reconstruct(index, ids[i]), reconstruct(expected, ids[i])) << i;
  }

  /// Saves the index, and runs `change` on another thread once the first bytes have come.
  static std::string bytes_during(const FaissIndex* index, const std::function<void()>& change) {
    std::pair<std::string, const std::function<void()>*> state("", &change);
    const auto append = [](void* context, const void* data, size_t size) {
      auto& [bytes, work] = *static_cast<decltype(state)*>(context);
      if (bytes.empty()) std::thread([run = work] { EXPECT_NO_THROW((*run)()); }).join();
      bytes.append(static_cast<const char*>(data), size);
      return 0;
    };
    must(nearside_index_write(index, append, &state, nullptr));
    return state.first;
  }

  const Matrix source = gaussian_matrix(3'000, kWidth, 1);
  const Matrix queries = gaussian_matrix(6, kWidth, 2);
};

TEST_P(DeadRows, LeaveNoTraceInAnswersCopiesOrFiles) {
  for (const std::string& description : exact_kinds()) {
    SCOPED_TRACE(description);
    Tracked tracked = churned(description);
    for (int round = 0; round < 3; ++round) {
      SCOPED_TRACE(round);
      const Index expected = rebuilt(tracked, description);
      expect_alike(tracked.index, expected, tracked.ids);
      expect_alike(copy_to(tracked.index, device(), resources), expected, tracked.ids);
      const std::string bytes = bytes_of(tracked.index);
      EXPECT_EQ(bytes.size(), bytes_of(expected).size());
      // The order within a list depends on the index's history, and a file keeps no other.
      if (description.find("IVF") == std::string::npos) {
        EXPECT_TRUE(bytes == bytes_of(expected));
      }
      expect_same(search(from_bytes(bytes), queries, 12), search(expected, queries, 12));
      if (!tracked.keeps_ids) {
        EXPECT_EQ(vectors_of(tracked.index).values, vectors_of(expected).values);
      }
      tracked.remove_every(2);
      tracked.replace_every(3);
      if (round == 1) must(nearside_index_trim(tracked.index));
    }
  }
}

TEST_P(DeadRows, AGraphKeepsItsVectorsAndItsLinksThroughCopiesAndFiles) {
  for (const std::string description : {"HNSW8", "IDMap2,HNSW8", "HNSW8,RFlat"}) {
    SCOPED_TRACE(description);
    Tracked tracked = churned(description);
    const Index copy = copy_to(tracked.index, device(), resources);
    const std::string bytes = bytes_of(tracked.index);
    expect_alike(tracked.index, from_bytes(bytes), tracked.ids);
    const Matrix vectors = tracked.vectors();
    EXPECT_GT(recall(search(copy, queries, 40), search(mapped(vectors, tracked.ids), queries, 5)), 0.9);
    EXPECT_EQ(reconstruct(copy, tracked.ids[1]), vectors.slice(1, 1).values);
    tracked.replace_every(2);  // The copy shares the graph's pages until now.
    EXPECT_TRUE(bytes_of(copy) == bytes);
  }
}

TEST_P(DeadRows, ASaveHoldsTheStateAtItsStartAndHoldsUpNoChange) {
  std::vector<std::string> descriptions = exact_kinds();
  descriptions.emplace_back("IDMap2,HNSW4");
  for (const std::string& description : descriptions) {
    SCOPED_TRACE(description);
    Tracked tracked = churned(description);
    const std::string before = bytes_of(tracked.index);
    const auto overwrite_all = [&] {
      tracked.remove_every(2);
      tracked.replace_every(1);
      must(nearside_index_trim(tracked.index));
      tracked.append(500);
      must(faiss_Index_reset(tracked.index));
    };
    EXPECT_TRUE(bytes_during(tracked.index, overwrite_all) == before);
    EXPECT_EQ(faiss_Index_ntotal(tracked.index), 0);
  }
}

TEST_P(DeadRows, ASaveKeepsItsCentroidsButDoesNotPinTheQuantizer) {
  const Tracked tracked = churned("IDMap2,IVF5,Flat");
  const std::string before = bytes_of(tracked.index);
  FaissIndex* quantizer = faiss_IndexIVF_quantizer(faiss_IndexIDMap2_sub_index(tracked.index));
  const auto replace_centroids = [&] {
    must(faiss_Index_reset(tracked.index));
    must(faiss_Index_reset(quantizer));
    add(quantizer, queries.slice(0, 3));
  };
  EXPECT_TRUE(bytes_during(tracked.index, replace_centroids) == before);
  EXPECT_EQ(faiss_Index_is_trained(tracked.index), 0);
}

TEST_P(DeadRows, AChangeThatFailsAtItsLastRowLeavesEveryLayerAsItWas) {
  Matrix bad = source.slice(2'000, 200);
  bad.values.back() = NAN;
  for (const std::string& description : exact_kinds()) {
    SCOPED_TRACE(description);
    Tracked tracked = churned(description);
    const std::string before = bytes_of(tracked.index);
    Ids ids(tracked.ids.begin(), tracked.ids.begin() + 100);
    for (const idx_t id : run_of(tracked.ids.back() + 1, 100)) ids.push_back(id);
    expect_invalid(nearside_index_upsert(tracked.index, bad.rows, bad.row(0), ids.data(), nullptr), "row 199");
    EXPECT_TRUE(bytes_of(tracked.index) == before);
    tracked.append(150);
    tracked.replace_every(7);
    expect_alike(tracked.index, rebuilt(tracked, description), tracked.ids);
  }
}

TEST_P(DeadRows, AnIndexThatLostEveryRowCanBeTrainedAndFilledAgain) {
  for (const std::string& description : exact_kinds()) {
    SCOPED_TRACE(description);
    Tracked tracked = churned(description);
    tracked.remove_every(1);
    const Index expected = ready(description);
    train(expected, source.slice(300, 300));
    train(tracked.index, source.slice(300, 300));
    tracked.append(200);
    tracked.remove_every(9);
    add(expected, tracked.vectors(), tracked.keeps_ids ? tracked.ids : Ids());
    expect_alike(tracked.index, expected, tracked.ids);
  }
}

TEST_P(DeadRows, AreLeftOutOfTheArraysThatAreLent) {
  const Tracked tracked = churned("IDMap2,Flat");
  float* values = nullptr;
  size_t size = 0;
  faiss_IndexFlat_xb(faiss_IndexIDMap2_sub_index(tracked.index), &values, &size);
  EXPECT_EQ(Floats(values, values + size), tracked.vectors().values);
  idx_t* ids = nullptr;
  faiss_IndexIDMap2_id_map(tracked.index, &ids, &size);
  ASSERT_EQ(Ids(ids, ids + size), tracked.ids);
  EXPECT_EQ(Floats(values, values + size * kWidth), tracked.vectors().values);
  ids[3] = 77;
  must(faiss_IndexIDMap2_construct_rev_map(tracked.index));
  EXPECT_EQ(search(tracked.index, tracked.vectors().slice(3, 1), 1).labels, Ids{77});
  EXPECT_EQ(reconstruct(tracked.index, 77), tracked.vectors().slice(3, 1).values);
}

TEST_P(DeadRows, AnInnerIndexStillAnswersInPositions) {
  for (const std::string inner : {"Flat", "IVF5,SQ8", "SQ4,RFlat"}) {
    SCOPED_TRACE(inner);
    const Tracked tracked = churned("IDMap2," + inner);
    const Index expected = ready(inner);
    add(expected, tracked.vectors());
    expect_alike(faiss_IndexIDMap2_sub_index(tracked.index), expected, run_of(0, std::ssize(tracked.ids)));
  }
}

TEST_P(DeadRows, AnIndexWithGapsCanBeWrappedOrServeAsAQuantizer) {
  const Tracked tracked = churned("Flat");
  const Index plain = flat(tracked.vectors());
  std::array<Index, 2> lists;
  for (size_t i = 0; i < lists.size(); ++i) {
    must(faiss_IndexIVFFlat_new_with(lists[i].out(), i == 0 ? tracked.index : plain, kWidth, tracked.ids.size()));
    add(lists[i], source.slice(2'000, 400));
  }
  EXPECT_TRUE(bytes_of(lists[0]) == bytes_of(lists[1]));

  Tracked emptied = churned("SQ8");
  emptied.remove_every(1);
  Index map;
  must(faiss_IndexIDMap2_new(map.out(), emptied.index));
  add(map, queries, run_of(50, queries.rows));
  EXPECT_EQ(search(map, queries, 1).labels, run_of(50, queries.rows));
}

TEST_P(DeadRows, RowsThatReRankMoveToTheHostAndBack) {
  for (const std::string description : {"SQ4,RFlat", "IDMap2,IVF5,SQ4,RFlat"}) {
    SCOPED_TRACE(description);
    Tracked tracked = churned(description);
    for (const int on_host : {1, 0}) {
      must(nearside_index_rerank_on_host(tracked.index, on_host));
      tracked.remove_every(41);
      tracked.append(10);
      expect_alike(tracked.index, rebuilt(tracked, description), tracked.ids);
    }
  }
}

TEST_P(DeadRows, ListsNameOnlyTheirLiveRows) {
  for (const std::string description : {"IVF5,Flat", "IDMap2,IVF5,Flat"}) {
    SCOPED_TRACE(description);
    const Tracked tracked = churned(description);
    FaissIndex* ivf = tracked.mapped ? faiss_IndexIDMap2_sub_index(tracked.index) : tracked.index;
    std::vector<Ids> lists;
    Ids all;
    for (size_t list = 0; list < 5; ++list)
      std::ranges::copy(lists.emplace_back(ids_in_list(ivf, list)), std::back_inserter(all));
    std::ranges::sort(all);
    EXPECT_EQ(all, tracked.mapped ? run_of(0, std::ssize(tracked.ids)) : tracked.ids);

    const Ids assigned = search(faiss_IndexIVF_quantizer(ivf), queries, 3).labels;
    for (const int store_pairs : {0, 1}) {
      Found found = blank(queries.rows, 9);
      must(faiss_IndexIVF_search_preassigned(ivf, queries.rows, queries.row(0), 9, assigned.data(), nullptr,
                                             found.distances.data(), found.labels.data(), store_pairs));
      for (idx_t& label : found.labels) label = store_pairs == 1 ? lists.at(label >> 32).at(label & UINT32_MAX) : label;
      expect_same(found, search(ivf, queries, 9));
    }
  }
}

TEST_P(DeadRows, AreNotTakenByAMergeOrASubset) {
  const std::string description = "IVF5,SQ8";
  const Tracked from = churned(description);
  const Index subset = ready(description);
  must(faiss_IndexIVF_copy_subset_to(from.index, subset, 0, 0, 10'000));
  expect_alike(subset, from.index, from.ids);

  Tracked to = churned(description);
  to.remove_every(5);
  must(faiss_IndexIVF_merge_from(to.index, from.index, 10'000));
  EXPECT_EQ(faiss_Index_ntotal(from.index), 0);
  for (const idx_t id : from.ids) to.ids.push_back(id + 10'000);
  to.rows.insert(to.rows.end(), from.rows.begin(), from.rows.end());
  // Equal vectors tie in the order of their rows, which a merge takes list by list.
  const Index expected = rebuilt(to, description);
  EXPECT_EQ(search(to.index, queries, 20).distances, search(expected, queries, 20).distances);
  for (const idx_t id : to.ids) ASSERT_EQ(reconstruct(to.index, id), reconstruct(expected, id)) << id;
}

NEARSIDE_ON_BOTH_BACKENDS(DeadRows);

}  // namespace
}  // namespace nearside::abi
