// Files that are saved by name: their checksum, their owner, and what a crash leaves beside them.
#include <sys/stat.h>

#include <thread>

#include "tests/durable/faults.hpp"
#include "tests/durable/folder.hpp"

namespace nearside::abi {
namespace {

constexpr size_t kTrailerBytes = 48;

class SavedFiles : public InFolder {
 protected:
  void save(const FaissIndex* index) const { must(nearside_index_save(index, path.c_str(), nullptr)); }
};

/// NEARSIDE_ALL_BITS=1 flips each bit, and not one of each byte, and takes a file of each kind.
TEST_P(SavedFiles, WithAFlippedBitAreRefused) {
  const bool all = setting("NEARSIDE_ALL_BITS", 0) != 0;
  std::vector<std::string> originals;
  for (const char* description : {"Flat", "IDMap2,PCA2,IVF2,SQ8,RFlat", "PQ2x2", "HNSW2", "LSH4"}) {
    if (on_gpu() && (description[0] == 'H' || description[0] == 'L')) continue;  // CPU only.
    save(filled(description, gaussian_matrix(8, 4, 1)));
    originals.push_back(contents(path));
  }
  for (const fs::path& file : all ? fs::directory_iterator("tests/formats/v2") : fs::directory_iterator()) {
    if (file.extension() == ".index") originals.push_back(contents(file));
  }
  Index index;
  for (const std::string& original : originals) {
    put(path, original);
    must(load(index));
    std::fstream file(path, std::ios::binary | std::ios::in | std::ios::out);
    const auto write = [&](size_t at, int byte) {
      file.seekp(static_cast<std::streamoff>(at)).put(static_cast<char>(byte)).flush();
    };
    for (size_t bit = 0; bit < 8 * original.size(); bit += all ? 1 : 9) {
      write(bit / 8, original[bit / 8] ^ (1 << bit % 8));
      ASSERT_EQ(load(index), NEARSIDE_CORRUPT_FILE) << "bit " << bit << " of " << original.substr(0, 4);
      write(bit / 8, original[bit / 8]);
    }
  }
}

TEST_P(SavedFiles, ThatAreLongAreCheckedByEveryRouteThatHasTheFile) {
  save(flat(gaussian_matrix(5'000, 128, 1)));
  std::string bytes = contents(path);
  EXPECT_EQ(faiss_Index_ntotal(loaded()), 5'000);
  bytes[bytes.size() / 2 & ~3U] ^= 1;
  put(path, bytes);
  Index index;
  expect_refused(load(index), NEARSIDE_CORRUPT_FILE, "checksum");
  expect_refused(open(index), NEARSIDE_CORRUPT_FILE, "checksum");
  std::FILE* stream = std::fopen(path.c_str(), "rb");
  ASSERT_NE(stream, nullptr);
  expect_refused(faiss_read_index(stream, 0, index.out()), NEARSIDE_CORRUPT_FILE, "checksum");
  std::fclose(stream);

  fs::remove(path);
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  std::thread writer([&] { std::ofstream(path, std::ios::binary) << bytes; });
  expect_refused(load(index), NEARSIDE_CORRUPT_FILE, "checksum");
  writer.join();
}

TEST_P(SavedFiles, ThatAreCutLoadOnlyAsTheWholeBareIndex) {
  const Index original = mapped(line(3), {7, 8, 9});
  save(original);
  const std::string whole = contents(path);
  ASSERT_EQ(whole.substr(0, whole.size() - kTrailerBytes), bytes_of(original));
  Index index;
  for (size_t size = 0; size < whole.size(); ++size) {
    put(path, whole.substr(0, size));
    EXPECT_EQ(load(index), size == whole.size() - kTrailerBytes ? NEARSIDE_OK : NEARSIDE_CORRUPT_FILE) << size;
  }
  put(path, whole + "more");
  EXPECT_EQ(bytes_of(loaded()), bytes_of(original));
}

TEST_P(SavedFiles, KeepTheirOwnerAndGroup) {
  if (geteuid() != 0) GTEST_SKIP() << "only root may give a file away";
  save(flat(line(3)));
  if (chown(path.c_str(), 1'234, 4'321) != 0) GTEST_SKIP() << "this file system has no such owner";
  ASSERT_EQ(chmod(path.c_str(), 0640), 0);
  save(flat(line(4)));
  const Index index = opened();
  add(index, line(1));
  must(nearside_index_checkpoint(index, nullptr));
  for (const fs::path& file : {path, log}) {
    struct stat facts {};
    ASSERT_EQ(stat(file.c_str(), &facts), 0);
    EXPECT_EQ(std::tuple(facts.st_uid, facts.st_gid, facts.st_mode & 0777), std::tuple(1'234U, 4'321U, 0640U));
  }
}

TEST_P(SavedFiles, LeaveNothingAfterACrashThatTheNextSaveDoesNotRemove) {
  const Index index = flat(line(3));
  std::vector<Files> crashes;
  {
    const Faults watching([&](std::string_view /*call*/) {
      crashes.push_back(files());
      return 0;
    });
    save(index);
  }
  EXPECT_GE(crashes.size(), 4U);
  for (const Files& left : crashes) {
    restore(left);
    save(index);
    EXPECT_EQ(files().size(), 1U);
  }
}

TEST_P(SavedFiles, MayBeSavedByManyAtOnce) {
  const Index index = flat(line(3));
  side_by_side(4, [&](int /*thread*/) {
    for (int i = 0; i < 5; ++i) save(index);
  });
  EXPECT_EQ(files().size(), 1U);
  EXPECT_EQ(bytes_of(loaded()), bytes_of(index));
}

NEARSIDE_ON_BOTH_BACKENDS(SavedFiles);

}  // namespace
}  // namespace nearside::abi
