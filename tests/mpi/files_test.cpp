#include <fstream>
#include <set>

#include "tests/mpi/faults.hpp"
#include "tests/mpi/job.hpp"

namespace nearside::job {
namespace {

nearside_status save(const Index& index, const std::string& folder, const nearside_call_options* options = nullptr) {
  return nearside_mpi_index_save(index.get(), folder.c_str(), options);
}

nearside_status try_load(const std::string& folder, MPI_Comm comm = MPI_COMM_WORLD) {
  nearside_mpi_index* index = nullptr;
  const nearside_status status =
      nearside_mpi_index_load(&index, comm, folder.c_str(), NEARSIDE_DEVICE_CPU, nullptr, nullptr);
  EXPECT_EQ(index == nullptr, status != NEARSIDE_OK);
  nearside_mpi_index_free(index);
  return status;
}

/// Lists the folder. Collective, so that no rank changes it meanwhile.
std::set<std::string> files_in(const std::string& folder) {
  std::set<std::string> paths;
  MPI_Barrier(MPI_COMM_WORLD);
  for (const auto& entry : std::filesystem::directory_iterator(folder)) paths.insert(entry.path());
  MPI_Barrier(MPI_COMM_WORLD);
  return paths;
}

std::string own_shard_in(const std::string& folder) {
  for (const std::string& path : files_in(folder)) {
    if (path.ends_with("-" + std::to_string(rank()) + ".faiss")) return path;
  }
  return "";
}

TEST_P(Sharded, LoadsWhatItSavedOnAnyDevice) {
  const Folder folder;
  const std::string path = folder.path() + "/made/on the way";
  Twins twins(device_);
  twins.add(tying(3, 1));  // Leaves a shard empty, if there is more than one.
  EXPECT_TRUE(succeeds(save(twins.sharded, path)));
  twins.sharded = load(path, NEARSIDE_DEVICE_CPU);
  EXPECT_TRUE(twins.agree());

  twins.add(tying(500, 2));
  const Range last(490, 503);
  EXPECT_TRUE(succeeds(nearside_mpi_index_remove(twins.sharded.get(), last.get(), nullptr)));
  must(faiss_Index_remove_ids(twins.single.get(), last.get(), nullptr));
  EXPECT_TRUE(succeeds(save(twins.sharded, path)));
  EXPECT_EQ(std::ssize(files_in(path)), ranks() + 1);
  twins.sharded = load(path, device_);
  int device = -7;
  must(nearside_index_device(nearside_mpi_index_shard(twins.sharded.get()), &device));
  EXPECT_EQ(device, device_);
  twins.add(tying(50, 3));
  EXPECT_TRUE(twins.agree(600));
}

TEST_P(Sharded, SavesListsAsOneFaissFileAShard) {
  const Folder folder;
  const Index index = make_index("IVF8,PQ4x4", device_);
  const Matrix own = gaussian(200 + rank(), rank());
  EXPECT_TRUE(refuses(save(index, folder.path()), "not trained"));
  EXPECT_TRUE(succeeds(train(index, own)));
  EXPECT_TRUE(succeeds(add(index, own)));
  EXPECT_TRUE(succeeds(save(index, folder.path())));
  const Matrix queries = gaussian(20, 9);
  EXPECT_TRUE(same_bits(search(load(folder.path(), device_), queries, 10), search(index, queries, 10)));

  FaissIndex* shard = nullptr;
  must(faiss_read_index_fname(own_shard_in(folder.path()).c_str(), 0, &shard));
  EXPECT_EQ(faiss_Index_ntotal(shard), own.rows);
  faiss_Index_free(shard);
}

class Saved : public testing::Test {
 protected:
  Saved() {
    twins_.add(tying(100, 1));
    EXPECT_TRUE(succeeds(save(twins_.sharded, path_)));
  }

  /// Writes the manifest on rank 0, the only rank that reads it.
  void write_manifest(const std::string& text) const {
    if (rank() == 0) std::ofstream(manifest_) << text;
  }

  Twins twins_{NEARSIDE_DEVICE_CPU};
  Folder folder_;
  std::string path_ = folder_.path();
  std::string manifest_ = path_ + "/nearside-shards.txt";
};

TEST_F(Saved, ASaveThatFailsOnOneRankLeavesTheOldOne) {
  if (rank() == 0) std::ofstream(path_ + "/shard-notes.faiss") << "The user's own.";
  const std::set<std::string> before = files_in(path_);
  const Index other = make_index("Flat", NEARSIDE_DEVICE_CPU);
  nearside_call_options options = no_options();
  options.timeout_ns = is_last() ? -1 : 0;
  EXPECT_TRUE(fails(save(other, path_, &options), NEARSIDE_DEADLINE_PASSED, "deadline"));
  EXPECT_TRUE(fails(save(other, manifest_ + "/below"), NEARSIDE_IO_ERROR, "could not make the folder"));
  EXPECT_TRUE(files_in(path_) == before);
  twins_.sharded = load(path_, NEARSIDE_DEVICE_CPU);
  EXPECT_TRUE(twins_.agree());
  EXPECT_TRUE(succeeds(save(other, path_)));
  EXPECT_EQ(files_in(path_).count(path_ + "/shard-notes.faiss"), 1U);
}

TEST_F(Saved, ARankThatMpiCutsOffKeepsTheShardThatTheManifestNames) {
  if (ranks() == 1) GTEST_SKIP() << "one rank";
  votes_left = -1;
  EXPECT_TRUE(succeeds(save(twins_.sharded, path_)));
  const int64_t votes = -1 - votes_left;
  twins_.add(tying(20, 2));
  // The third vote from the end says that all shards are written. It fails on the last rank but reaches the others,
  // whose next vote fails.
  votes_left = is_last() ? votes - 3 : votes - 2;
  failed_vote_arrives = is_last();
  EXPECT_TRUE(fails(save(twins_.sharded, path_), NEARSIDE_IO_ERROR, "MPI failed"));
  twins_.sharded = load(path_, NEARSIDE_DEVICE_CPU);
  EXPECT_TRUE(twins_.agree(120));
}

TEST_F(Saved, OneBadShardFailsTheLoadOnAllRanks) {
  const std::string own = own_shard_in(path_);
  if (is_last()) std::filesystem::resize_file(own, std::filesystem::file_size(own) - 9);
  EXPECT_TRUE(fails(try_load(path_), NEARSIDE_CORRUPT_FILE, "rank " + std::to_string(ranks() - 1)));
  for (const char* description : {"IDMap2,Flat", "Flat"}) {
    if (is_last()) must(faiss_write_index_fname(make_single(description).get(), own.c_str()));
    EXPECT_TRUE(fails(try_load(path_), NEARSIDE_CORRUPT_FILE, "is not the shard that the manifest describes"));
  }
  if (is_last()) std::filesystem::remove(own);
  EXPECT_TRUE(fails(try_load(path_), NEARSIDE_IO_ERROR, ".faiss"));
  EXPECT_TRUE(fails(try_load(path_ + "/absent"), NEARSIDE_IO_ERROR, "nearside-shards.txt"));
}

TEST_F(Saved, TheManifestSurvivesAnEditorAndNamesItsFaults) {
  std::string edited = "\xEF\xBB\xBF";
  std::ifstream lines(manifest_);
  for (std::string line; std::getline(lines, line);) edited += line + " \r\n";
  write_manifest(edited);
  EXPECT_TRUE(succeeds(try_load(path_)));
  write_manifest(edited + "rows 1");
  EXPECT_TRUE(fails(try_load(path_), NEARSIDE_CORRUPT_FILE, "nothing after the last shard"));
  write_manifest("");
  EXPECT_TRUE(fails(try_load(path_), NEARSIDE_CORRUPT_FILE, "no manifest"));
  write_manifest("nearside-shards 2\n");
  EXPECT_TRUE(fails(try_load(path_), NEARSIDE_UNSUPPORTED, "version 2"));
  write_manifest("nearside-shards 1\nsave 1\nlargest-id 1\nshards 2000000000\nrows 1\n");
  EXPECT_TRUE(fails(try_load(path_), NEARSIDE_CORRUPT_FILE, "for each shard"));
}

TEST_F(Saved, NeedsAsManyRanksAndOneName) {
  if (ranks() == 1) GTEST_SKIP() << "one rank";
  EXPECT_TRUE(refuses(try_load(path_, MPI_COMM_SELF), std::to_string(ranks()) + " shards, but comm has 1"));
  EXPECT_TRUE(refuses(save(twins_.sharded, is_last() ? path_ + "/other" : path_), "folder must be the same"));
}

// Version 0.1.0 saved these on two ranks: rows (i, 0, 0, 0) with the id i from 0 to 39, of which 38 and 39 were
// removed.
TEST(Released, FoldersOfVersion1StillLoad) {
  if (ranks() != 2) GTEST_SKIP() << "needs two ranks";
  for (const char* name : {"flat", "ivf"}) {
    const Index index = load(std::string(NEARSIDE_FORMATS_DIR "/v1/mpi/") + name, NEARSIDE_DEVICE_CPU);
    EXPECT_EQ(nearside_mpi_index_ntotal(index.get()), 38);
    const Found found = search(index, Matrix(4, {2.25F, 0, 0, 0, 50, 0, 0, 0}), 2);
    EXPECT_EQ(found.labels, (std::vector<idx_t>{2, 3, 37, 36})) << name;
    EXPECT_EQ(found.distances, (std::vector<float>{0.0625F, 0.5625F, 169, 196})) << name;
    const Matrix row(4, {50, 0, 0, 0});
    EXPECT_TRUE(succeeds(add(index, row.slice(0, rank()))));
    EXPECT_EQ(search(index, row, 1).labels[0], 40) << name;
  }
}

}  // namespace
}  // namespace nearside::job
