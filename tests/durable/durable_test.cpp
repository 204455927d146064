// Every way to change a durable index survives a crash, or is refused.
#include <sys/wait.h>

#include <future>
#include <thread>

#include "tests/durable/faults.hpp"
#include "tests/durable/folder.hpp"

namespace nearside::abi {
namespace {

class Durable : public InFolder {
 protected:
  /// A plain load sees what a recovery would.
  void expect_on_disk(const FaissIndex* index, Here here = Here()) const {
    EXPECT_TRUE(bytes_of(loaded(here)) == bytes_of(index)) << "line " << here.line;
  }
};

TEST_P(Durable, IndexesOfEveryKindComeBackAfterEachChange) {
  const Matrix rows = gaussian_matrix(90, 8, 1);
  for (const std::string description :
       {"Flat", "IDMap,Flat", "IDMap2,L2norm,SQ8", "PQ2x3", "IVF3,Flat", "IVF3_HNSW4,SQ8", "HNSW4", "IDMap2,HNSW4",
        "LSH6rt", "IDMap2,OPQ2,IVF3,PQ2x3,RFlat", "L2norm,IDMap,Flat"}) {
    SCOPED_TRACE(description);
    restore({});
    Index index = opened(description.c_str(), 8);
    const bool ids = description.find("IDMap") != std::string::npos;
    const auto recover = [&] {
      const std::string before = bytes_of(index);
      crash(index);
      index = opened(description.c_str(), 8);
      EXPECT_TRUE(bytes_of(index) == before);
    };
    recover();
    train(index, description.find("OPQ") != std::string::npos ? gaussian_matrix(256, 8, 2) : rows);
    recover();
    if (description.find("HNSW") != std::string::npos) adjust(index, "efConstruction=3,efSearch=9");
    if (description.find("IVF") != std::string::npos) adjust(index, "nprobe=2");
    if (description.ends_with("RFlat")) adjust(index, "k_factor_rf=3");
    expect_on_disk(index);
    add(index, rows.slice(0, 50), ids ? run_of(0, 50) : Ids());
    upsert(index, rows.slice(50, 3), {3, 50, 40});
    EXPECT_EQ(remove_ids(index, select_range(10, 20)), 10U);
    add(index, rows.slice(60, 5), ids ? run_of(900, 5) : Ids());
    const Found expected = search(index, rows.slice(70, 20), 5);
    crash(index);
    index = opened(description.c_str(), 8);
    EXPECT_EQ(faiss_Index_ntotal(index), 46);
    expect_same(search(index, rows.slice(70, 20), 5), expected);
    must(faiss_Index_reset(index));
    recover();
  }
}

TEST_P(Durable, RemovalsFindTheirRowsAfterAFileHasReorderedThem) {
  Index index = opened("IVF2,Flat");
  train(index, line(40));
  add(index, points({39, 0, 38, 1, 37}), {5, 9, 7, 9, 3});
  must(nearside_index_checkpoint(index, nullptr));
  EXPECT_EQ(remove_ids(index, select_ids({9, 3, 100})), 3U);
  add(index, points({2}));
  crash(index);
  index = opened();
  adjust(index, "nprobe=2");
  EXPECT_EQ(search(index, points({0}), 4).labels, (Ids{8, 7, 5, -1}));
}

TEST_P(Durable, RowsAreLoggedWithTheirTypeStrideAndScaling) {
  const Index index = opened("Flat", 3);
  const std::array<int8_t, 8> bytes{3, 0, -4, 99, 0, 2, 0, 99};
  Options options;
  options.element = NEARSIDE_ELEMENT_I8;
  options.row_stride = 4;
  must(nearside_index_add(index, 2, bytes.data(), nullptr, &options));
  EXPECT_EQ(reconstruct(loaded(), 0, 2), (Floats{3, 0, -4, 0, 2, 0}));
}

TEST_P(Durable, ChangesThroughOtherHandlesAreKeptOrRefused) {
  const Index index = opened("IDMap2,IVF2_HNSW4,Flat");
  FaissIndex* ivf = faiss_IndexIDMap2_sub_index(index);
  FaissIndex* quantizer = faiss_IndexIVF_quantizer(ivf);
  expect_refused(faiss_Index_add(quantizer, 2, line(2).row(0)), NEARSIDE_UNSUPPORTED, "quantizer of a durable index");
  train(ivf, line(40));
  expect_on_disk(index);
  expect_refused(faiss_Index_reset(quantizer), NEARSIDE_UNSUPPORTED, "quantizer of a durable index");
  faiss_IndexIVF_set_nprobe(ivf, 2);
  adjust(quantizer, "efSearch=7");
  expect_on_disk(index);
  must(faiss_IndexIVF_make_direct_map(ivf, 1));
  expect_on_disk(index);
  add(index, line(3), {7, 8, 9});
  expect_refused(faiss_Index_reset(ivf), NEARSIDE_UNSUPPORTED, "inside another");

  Index wrapper;
  expect_refused(faiss_IndexPreTransform_new_with(wrapper.out(), index), NEARSIDE_UNSUPPORTED, "durable");
  Owned<FaissVectorTransform, faiss_VectorTransform_free> norm;
  must(faiss_NormalizationTransform_new_with(norm.out(), 4, 2));
  expect_refused(faiss_IndexPreTransform_new_with_transform(wrapper.out(), norm, index), NEARSIDE_UNSUPPORTED,
                 "durable");

  idx_t* ids = nullptr;
  size_t count = 0;
  faiss_IndexIDMap2_id_map(index, &ids, &count);
  ids[0] = 70;
  must(faiss_IndexIDMap2_construct_rev_map(index));
  EXPECT_EQ(search(loaded(), points({0}), 1).labels, Ids{70});
  faiss_IndexIDMap2_id_map(index, &ids, &count);
  ids[1] = 80;
  add(index, points({3}), {10});
  EXPECT_EQ(search(loaded(), points({0}), 4).labels, (Ids{70, 80, 9, 10}));
}

TEST_P(Durable, ListsKeepWhatIsMergedCopiedOrAssigned) {
  const Index index = opened("IVF2,Flat");
  train(index, line(40));
  const Index other = copy_to(index, device(), resources);
  must(faiss_IndexIVFFlat_add_core(index, 2, line(2).row(0), Ids{5, 6}.data(), Ids{0, 1}.data()));
  expect_on_disk(index);
  add(other, line(3), {7, 8, 9});
  must(faiss_IndexIVF_copy_subset_to(other, index, 0, 7, 8));
  expect_on_disk(index);
  must(faiss_IndexIVF_merge_from(index, other, 100));
  EXPECT_EQ(faiss_Index_ntotal(loaded()), 6);
  {
    const Faults full([](std::string_view /*call*/) { return ENOSPC; });
    expect_refused(faiss_IndexIVF_merge_from(other, index, 0), NEARSIDE_IO_ERROR, "No space");
  }
  EXPECT_EQ(std::pair(faiss_Index_ntotal(other), faiss_Index_ntotal(index)), (std::pair<idx_t, idx_t>(0, 6)));
  must(faiss_IndexIVF_merge_from(other, index, 0));
  EXPECT_EQ(std::pair(faiss_Index_ntotal(other), faiss_Index_ntotal(loaded())), (std::pair<idx_t, idx_t>(6, 0)));
}

TEST_P(Durable, TrainingThatCannotBeSavedLeavesNoCentroids) {
  const Index index = opened("IVF2,Flat");
  const std::string before = bytes_of(index);
  {
    const Faults full([](std::string_view /*call*/) { return ENOSPC; });
    expect_refused(faiss_Index_train(index, 40, line(40).row(0)), NEARSIDE_IO_ERROR, "No space");
  }
  EXPECT_EQ(bytes_of(index), before);
  train(index, line(9));
  add(index, line(3));
  expect_on_disk(index);
}

TEST_P(Durable, BinaryIndexesAreToo) {
  Owned<FaissIndexBinary, faiss_IndexBinary_free> index;
  Owned<FaissIndexBinary, faiss_IndexBinary_free> read;
  must(nearside_binary_index_open_durable(index.out(), path.c_str(), 16, "BFlat", device(), resources, nullptr));
  const std::array<uint8_t, 6> codes{1, 2, 3, 4, 5, 6};
  must(faiss_IndexBinary_add(index, 3, codes.data()));
  must(faiss_IndexBinary_remove_ids(index, select_ids({1}), nullptr));
  must(faiss_read_index_binary_fname(path.c_str(), 0, read.out()));
  std::array<uint8_t, 4> found{};
  must(faiss_IndexBinary_reconstruct_n(read, 0, 2, found.data()));
  EXPECT_EQ(found, (std::array<uint8_t, 4>{1, 2, 5, 6}));
}

TEST_P(Durable, OpeningChecksItsArgumentsAgainstTheFile) {
  Index index;
  expect_refused(open(index), NEARSIDE_IO_ERROR, "does not exist");
  expect_refused(open(index, "Nonsense"), NEARSIDE_UNSUPPORTED, "Nonsense");
  EXPECT_TRUE(files().empty());
  opened("IDMap2,Flat");
  expect_invalid(open(index, "IDMap2,Flat", 5), "d is 5");
  for (const char* other : {"Flat", "IDMap,Flat", "IDMap2,SQ8", "IDMap2,L2norm,Flat"}) {
    expect_invalid(open(index, other), "another kind");
  }
  expect_invalid(nearside_index_open_durable(index.out(), path.c_str(), 4, "IDMap2,Flat", METRIC_INNER_PRODUCT,
                                             device(), resources, nullptr),
                 "metric");
  expect_invalid(nearside_index_checkpoint(flat(line(1)), nullptr), "not durable");
  EXPECT_EQ(files().size(), 1U);
}

TEST_P(Durable, ALockRefusesOpenersAndSavesUntilTheIndexIsClosed) {
  Index index = opened("Flat");
  fs::create_symlink(path, folder / "link");
  Index second;
  for (int round = 0; round < 2; ++round) {
    add(index, line(2));
    expect_refused(open(second), NEARSIDE_BUSY, "locked");
    expect_refused(nearside_index_save(flat(line(1)), (folder / "link").c_str(), nullptr), NEARSIDE_BUSY, "locked");
    must(nearside_index_load(second.out(), (folder / "link").c_str(), device(), resources, nullptr));
    EXPECT_EQ(bytes_of(second), bytes_of(index));
    must(nearside_index_save(index, path.c_str(), nullptr));
  }
  add(index, line(1));
  must(nearside_index_close(index));
  expect_refused(faiss_Index_reset(index), NEARSIDE_UNSUPPORTED, "closed");
  EXPECT_EQ(search(index, line(1), 1).labels, Ids{0});
  EXPECT_FALSE(fs::exists(log));
  EXPECT_EQ(faiss_Index_ntotal(opened()), 5);
}

TEST_P(Durable, AForkedChildCannotChangeItOrUnlockIt) {
  if (on_gpu()) GTEST_SKIP() << "CUDA does not survive a fork";
  Index index = opened("Flat");
  const Matrix rows = line(1);
  const pid_t child = fork();
  if (child == 0) {
    const nearside_status status = nearside_index_add(index, 1, rows.row(0), nullptr, nullptr);
    index.reset();
    _exit(status);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), NEARSIDE_UNSUPPORTED);
  Index second;
  expect_refused(open(second), NEARSIDE_BUSY, "locked");
}

TEST_P(Durable, AStreamOfTheFileSeesTheLogToo) {
  const Index index = opened("Flat");
  add(index, line(3));
  std::FILE* stream = std::fopen(path.c_str(), "rb");
  ASSERT_NE(stream, nullptr);
  Index read;
  must(faiss_read_index(stream, 0, read.out()));
  EXPECT_EQ(faiss_Index_ntotal(read), 3);
  must(nearside_index_checkpoint(index, nullptr));
  EXPECT_EQ(std::fseek(stream, 0, SEEK_SET), 0);
  expect_refused(faiss_read_index(stream, 0, read.out()), NEARSIDE_BUSY, "was replaced");
  std::fclose(stream);
}

TEST_P(Durable, ALogIsNeverAppliedToAnotherFileNorDroppedInSilence) {
  put(path, bytes_of(flat(line(2))));  // Any file will do, also one with no trailer.
  Index index = opened();
  add(index, line(1));
  crash(index);
  EXPECT_EQ(faiss_Index_ntotal(loaded()), 3);
  const Files crashed = files();
  put(path, bytes_of(flat(line(7))));
  expect_refused(load(index), NEARSIDE_CORRUPT_FILE, "index-wal holds changes");
  expect_refused(open(index), NEARSIDE_CORRUPT_FILE, "index-wal holds changes");
  fs::remove(path);
  expect_refused(open(index, "Flat"), NEARSIDE_CORRUPT_FILE, "missing");

  restore(crashed);
  must(nearside_index_save(flat(line(7)), path.c_str(), nullptr));
  EXPECT_FALSE(fs::exists(log));
  put(log, crashed.at("index-wal"));  // As if the save was killed before it removed that.
  EXPECT_EQ(faiss_Index_ntotal(opened()), 7);
}

TEST_P(Durable, AnIndexWhoseFilesAreTakenAwaySaysSo) {
  const Index index = opened("Flat");
  add(index, line(2));
  fs::remove(log);
  expect_refused(faiss_Index_add(index, 1, line(1).row(0)), NEARSIDE_IO_ERROR, "was removed");
  add(index, line(1));
  expect_on_disk(index);
  put(path, "another");
  expect_refused(faiss_Index_add(index, 1, line(1).row(0)), NEARSIDE_IO_ERROR, "was replaced");
  expect_refused(nearside_index_checkpoint(index, nullptr), NEARSIDE_IO_ERROR, "was replaced");
  EXPECT_EQ(contents(path), "another");
  must(nearside_index_save(index, path.c_str(), nullptr));
  add(index, line(1));
  EXPECT_EQ(faiss_Index_ntotal(loaded()), 4);
}

TEST_P(Durable, ChangesAreHiddenUntilTheirFlushWhichTheyShareOrFailTogether) {
  constexpr int kWriters = 16;
  const Index index = opened("IDMap2,Flat");
  for (const int error : {EIO, 0}) {
    std::atomic<int> started = 0;
    std::atomic<int> flushes = 0;
    std::atomic<int> acknowledged = 0;
    const Faults slow([&](std::string_view call) {
      if (call != "fdatasync" || flushes++ > 0) return 0;
      while (started < kWriters) std::this_thread::yield();
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      EXPECT_EQ(std::async([&] { return search(index, points({0}), 1).labels; }).get(), Ids{-1});
      return error;
    });
    side_by_side(kWriters, [&](int thread) {
      const Matrix row = points({static_cast<float>(thread)});
      const idx_t id = thread;
      ++started;
      acknowledged += nearside_index_upsert(index, 1, row.row(0), &id, nullptr) == NEARSIDE_OK ? 1 : 0;
    });
    EXPECT_EQ(acknowledged == kWriters, error == 0);
    EXPECT_LT(flushes, kWriters);
    EXPECT_EQ(faiss_Index_ntotal(index), acknowledged);
    expect_on_disk(index);
    must(faiss_Index_reset(index));
  }
}

TEST_P(Durable, SmallCallsThatAreMergedEachGetTheirOwnOutcome) {
  constexpr int kWriters = 24;
  for (const bool spoilt : {false, true}) {
    const Index index = opened("IDMap2,Flat");
    must(faiss_Index_reset(index));
    const auto changes = [&] {
      nearside_index_counts now{};
      now.size = sizeof now;
      must(nearside_index_statistics(index, &now));
      return now.changes;
    };
    const uint64_t before = changes();
    std::atomic<int> started = 0;
    std::atomic<bool> first = true;
    const Faults slow([&](std::string_view call) {
      if (call != "fdatasync" || !first.exchange(false)) return 0;
      while (started < kWriters) std::this_thread::yield();
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      return 0;
    });
    // Eight writers add a row each, and sixteen upsert eight other ids in pairs.
    side_by_side(kWriters, [&](int thread) {
      const idx_t id = thread < 16 ? thread : thread - 8;
      const Matrix row = points({static_cast<float>(id)});
      ++started;
      if (spoilt && thread == 23) {
        return expect_invalid(nearside_index_upsert(index, 1, points({NAN}).row(0), &id, nullptr), "row 0 of x");
      }
      thread < 8 ? add(index, row, {id}) : upsert(index, row, {id});
    });
    EXPECT_EQ(changes() - before, kWriters - (spoilt ? 1 : 0));
    EXPECT_EQ(faiss_Index_ntotal(index), 16);
    EXPECT_EQ(search(index, points({0}), 16).labels, run_of(0, 16));
    expect_on_disk(index);
  }
}

TEST_P(Durable, CheckpointsRunBesideChangesAndKeepTheLogShort) {
  const Index index = opened("IDMap2,Flat");
  add(index, line(1), {0});
  std::atomic<bool> first = true;
  {
    const Faults paused([&](std::string_view call) {
      if (call == "fsync" && first.exchange(false)) std::async([&] { add(index, points({1}), {1}); }).get();
      return 0;
    });
    must(nearside_index_checkpoint(index, nullptr));
  }
  EXPECT_EQ(search(loaded(), points({0}), 2).labels, (Ids{0, 1}));
  must(nearside_index_set_log_limit(index, 1'000));
  for (uintmax_t longest = 0; fs::file_size(log) >= longest; upsert(index, points({2}), {2})) {
    longest = fs::file_size(log);
    ASSERT_LT(longest, kMiB);
  }
  expect_on_disk(index);
}

TEST_P(Durable, ALargeAddIsWrittenOnce) {
  const Index index = opened("Flat", 1'024);
  add(index, Matrix(1'024, Floats(size_t{4'200} * 1'024, 1)));
  EXPECT_LT(fs::file_size(log), 100U);
  EXPECT_GT(fs::file_size(path), 16 * kMiB);
}

NEARSIDE_ON_BOTH_BACKENDS(Durable);

}  // namespace
}  // namespace nearside::abi
