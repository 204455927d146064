// Index files by every route. tests/faiss holds them against Faiss itself.
#include <gmock/gmock.h>
#include <sys/resource.h>

#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {
namespace {

namespace fs = std::filesystem;

/// Gives at most 1,000 bytes a call.
int64_t take_front(void* context, void* data, size_t size) {
  auto& rest = *static_cast<std::string_view*>(context);
  const size_t count = rest.copy(static_cast<char*>(data), std::min<size_t>(size, 1'000));
  rest.remove_prefix(count);
  return static_cast<int64_t>(count);
}

class Files : public OnTrained {
 protected:
  Files() { fs::create_directory(folder); }
  ~Files() override { fs::remove_all(folder); }

  int read(std::string_view bytes, Index& index) const {
    return nearside_index_read(index.out(), take_front, &bytes, device(), resources, nullptr);
  }
  int load(Index& index, const nearside_call_options* options = nullptr) const {
    return nearside_index_load(index.out(), path.c_str(), device(), resources, options);
  }
  void put(const std::string& bytes) const { std::ofstream(path, std::ios::binary) << bytes; }
  std::string contents() const { return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str(); }

  std::string without_trailer() const { return contents().substr(0, fs::file_size(path) - kTrailerBytes); }

  static constexpr int64_t kTrailerBytes = 48;
  const fs::path folder = fs::temp_directory_path() / ("nearside-é-" + std::to_string(getpid()));
  const fs::path path = folder / "an index.faiss";
};

TEST_P(Files, HoldWhatTheFormatSays) {
  const std::string expected(
      "IxF2\2\0\0\0\1\0\0\0\0\0\0\0\0\0\x10\0\0\0\0\0\0\0\x10\0\0\0\0\0\1\1\0\0\0"
      "\2\0\0\0\0\0\0\0\0\0\x80\x3F\0\0\0\x40",
      53);
  EXPECT_EQ(bytes_of(flat(Matrix(2, {1, 2}))), expected);
  Index index;
  must(read(expected, index));
  EXPECT_EQ(reconstruct(index, 0), (Floats{1, 2}));
  EXPECT_EQ(faiss_IndexFlatL2_cast(index), index);
}

TEST_P(Files, SmallOnesOfEveryKindComeBackWithTheSameBits) {
  const Dataset data = support::make_dataset("clusters", {900, 12, 10}, 1);
  for (const std::string description :
       {"Flat", "IDMap2,L2norm,Flat", "SQ6", "PQ3x5", "IVF7,Flat", "IVF700,SQ8", "IDMap,PCA8,IVF7,PQ4x4,RFlat",
        "ITQ8,Pad10,SQfp16", "L2norm,SQ4,Refine(L2norm,Flat)", "IVF7_HNSW4,SQbf16"}) {
    SCOPED_TRACE(description);
    const Index index = filled(description, data.base, Measure::inner_product);
    if (description.find("IVF") != std::string::npos) adjust(index, "nprobe=3");
    if (description.ends_with("RFlat")) adjust(index, "k_factor_rf=4");
    for (int removals = 0; removals < 3; ++removals) {
      must(nearside_index_save(index, path.c_str(), nullptr));
      Index loaded;
      must(load(loaded));
      expect_same(search(loaded, data.queries, 9), search(index, data.queries, 9));
      EXPECT_EQ(bytes_of(loaded), without_trailer());
      remove_ids(index, removals == 0 ? select_range(50, 300) : select_range(0, INT64_MAX));
    }
  }
}

TEST_P(Files, LongOnesAreStreamedWithProgress) {
  const Matrix rows = gaussian_matrix(70'000, 128, 2);
  for (const std::string description : {"Flat", "IVF2,Flat"}) {
    const Index index = filled(description, rows);
    std::vector<std::pair<int64_t, int64_t>> reports;
    Options options;
    options.progress_context = &reports;
    options.progress = [](void* context, const char*, int64_t done, int64_t total) {
      static_cast<decltype(reports)*>(context)->emplace_back(done, total);
      return 0;
    };
    must(nearside_index_save(index, path.c_str(), &options));
    const auto size = static_cast<int64_t>(fs::file_size(path));
    EXPECT_EQ(reports.back(), std::pair(size, size));
    reports.clear();
    must(nearside_index_write(
        index, [](void*, const void*, size_t) { return 0; }, nullptr, &options));
    EXPECT_EQ(reports.back(), std::pair(size - kTrailerBytes, size - kTrailerBytes));
    reports.clear();
    Index loaded;
    must(load(loaded, &options));
    EXPECT_GE(reports.size(), 2U);
    EXPECT_EQ(reports.back(), std::pair(size, size));
    EXPECT_EQ(vectors_of(loaded).values, rows.values);
    options.progress = [](void*, const char*, int64_t, int64_t) { return 1; };
    expect_refused(load(loaded, &options), NEARSIDE_CANCELLED, "cancelled");
    expect_refused(nearside_index_save(flat(line(1)), path.c_str(), &options), NEARSIDE_CANCELLED, "cancelled");
    EXPECT_EQ(fs::file_size(path), size);
  }
}

TEST_P(Files, ThatAreCutAnywhereAreRefusedWithTheOffset) {
  const std::string whole = bytes_of(filled("IDMap,PCA2,IVF2,SQ8,RFlat", line(6)));
  Index index;
  for (size_t size = 0; size < whole.size(); ++size) {
    put(whole.substr(0, size));
    expect_refused(load(index), NEARSIDE_CORRUPT_FILE, "ends at byte " + std::to_string(size));
    expect_refused(read(whole.substr(0, size), index), NEARSIDE_CORRUPT_FILE, "ends at byte " + std::to_string(size));
  }
}

TEST_P(Files, ThatClaimTooMuchAreRefusedBeforeMemoryIsTaken) {
  std::string bytes = bytes_of(flat(line(3)));
  const auto set = [&](size_t offset, auto value) { std::memcpy(&bytes[offset], &value, sizeof value); };
  Index index;
  set(45 + 20, NAN);
  expect_refused(read(bytes, index), NEARSIDE_CORRUPT_FILE, "vector 1 holds NaN");
  set(8, int64_t{3'000'000'000});
  expect_refused(read(bytes, index), NEARSIDE_CORRUPT_FILE,
                 "at byte 37: the size of the vectors is 12, not 12000000000");
  set(37, int64_t{12'000'000'000});
  put(bytes);
  expect_refused(load(index), NEARSIDE_CORRUPT_FILE, "truncated");
  expect_refused(read(bytes, index), NEARSIDE_CORRUPT_FILE, "truncated");
  EXPECT_LT(memory().by_purpose[NEARSIDE_PURPOSE_ROWS].peak_bytes, kMiB);
}

TEST_P(Files, OfAnotherSortAreNamed) {
  Index index;
  for (const auto& [bytes, text] : {std::pair{"\x1F\x8B\x08\x08", "gzip"},
                                    {"\x93NUMPY", "NumPy"},
                                    {"version https", "Git LFS"},
                                    {"hello", "\"hell\" at byte 0"},
                                    {"", "empty"}}) {
    expect_refused(read(bytes, index), NEARSIDE_CORRUPT_FILE, text);
  }
  expect_refused(read("IBxF", index), NEARSIDE_UNSUPPORTED, "a binary index");
  expect_refused(load(index), NEARSIDE_IO_ERROR, "an index.faiss for reading: No such file");
  fs::create_directory(path);
  expect_refused(load(index), NEARSIDE_IO_ERROR, "Is a directory");
}

TEST_P(Files, AreReplacedWholeOrNotAtAll) {
  const fs::path link = folder / "link";
  must(faiss_write_index_fname(flat(line(3)), path.c_str()));
  fs::create_symlink(path, link);
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  const std::string old = contents();
  const Index larger = flat(line(5'000));

  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit full_disk{10'000, usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &full_disk);
  const int code = faiss_write_index_fname(larger, link.c_str());
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  expect_refused(code, NEARSIDE_IO_ERROR, "writing failed");
  EXPECT_EQ(contents(), old);

  must(faiss_write_index_fname(larger, link.c_str()));
  EXPECT_EQ(without_trailer(), bytes_of(larger));
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 2);
  expect_refused(faiss_write_index_fname(larger, (folder / "none" / "x").c_str()), NEARSIDE_IO_ERROR, "No such file");
}

TEST_P(Files, GoWhereALinkLeadsEvenIfNoNameIsThere) {
  const Index index = flat(line(3));
  fs::create_symlink("second", folder / "first");
  fs::create_symlink(path.filename(), folder / "second");
  must(faiss_write_index_fname(index, (folder / "first").c_str()));
  EXPECT_TRUE(fs::is_symlink(folder / "first") && fs::is_symlink(folder / "second"));
  EXPECT_EQ(without_trailer(), bytes_of(index));

  fs::create_symlink("loop", folder / "loop");
  expect_refused(faiss_write_index_fname(index, (folder / "loop").c_str()), NEARSIDE_IO_ERROR, "symbolic links");

  std::FILE* unnamed = std::tmpfile();
  ASSERT_NE(unnamed, nullptr);
  const fs::path descriptor = "/proc/self/fd/" + std::to_string(fileno(unnamed));
  EXPECT_EQ(faiss_write_index_fname(index, descriptor.c_str()), 0);
  EXPECT_EQ(fs::file_size(descriptor), contents().size());
  std::fclose(unnamed);
}

TEST_P(Files, ShareAStreamOrGoThroughCallbacks) {
  const Index first = flat(gaussian_matrix(200'000, 8, 3));
  const Index second = mapped(line(2), {8, 9});
  std::FILE* stream = std::tmpfile();
  must(faiss_write_index(first, stream));
  must(faiss_write_index(second, stream));
  ASSERT_EQ(std::fseek(stream, 0, SEEK_SET), 0);
  Index index;
  must(faiss_read_index(stream, 0, index.out()));
  EXPECT_EQ(vectors_of(index).values, vectors_of(first).values);
  must(faiss_read_index(stream, FAISS_IO_FLAG_READ_ONLY, index.out()));
  EXPECT_EQ(bytes_of(index), bytes_of(second));
  std::fclose(stream);

  std::array<char, 60> small{};
  stream = fmemopen(small.data(), small.size(), "w");
  expect_refused(faiss_write_index(second, stream), NEARSIDE_IO_ERROR, "writing failed");
  std::fclose(stream);

  static std::string kept;
  kept.clear();
  Owned<FaissIOWriter, faiss_IOWriter_free> writer;
  must(faiss_CustomIOWriter_new(writer.out<FaissCustomIOWriter>(), [](const void* data, size_t size, size_t count) {
    kept.append(static_cast<const char*>(data), size * count);
    return kept.size() > 1'000 ? count / 2 : count;
  }));
  must(faiss_write_index_custom(second, writer, 0));
  Owned<FaissIOReader, faiss_IOReader_free> reader;
  must(faiss_CustomIOReader_new(reader.out<FaissCustomIOReader>(), [](void* data, size_t size, size_t count) {
    const size_t bytes = kept.copy(static_cast<char*>(data), size * count);
    kept.erase(0, bytes);
    return bytes / size;
  }));
  must(faiss_read_index_custom(reader, 0, index.out()));
  EXPECT_EQ(bytes_of(index), bytes_of(second));
  expect_refused(faiss_write_index_custom(first, writer, 0), NEARSIDE_IO_ERROR, "the write callback took");
}

TEST_P(Files, AndConstructorsFollowTheEnvironment) {
  must(faiss_write_index_fname(filled("IDMap,IVF2,Flat", line(50)), path.c_str()));
  const auto device_of = [](const FaissIndex* index) {
    int number = 99;
    must(nearside_index_device(index, &number));
    return number;
  };
  std::array<Index, 5> made;
  for (const char* name : {on_gpu() ? "gpu" : "cpu", on_gpu() ? "gpu:0" : "", "auto"}) {
    setenv("NEARSIDE_DEVICE", name, 1);
    must(faiss_index_factory(made[0].out(), 4, "PQ2", METRIC_L2));
    must(faiss_IndexFlatL2_new_with(made[1].out(), 4));
    must(faiss_IndexIVFFlat_new_with(made[2].out(), made[1], 4, 2));
    must(faiss_read_index_fname(path.c_str(), 0, made[3].out()));
    must(faiss_index_factory(made[4].out(), 4, "HNSW4", METRIC_L2));
    const int expected = name[0] == 'a' && gpu_count() > 0 ? 0 : device();
    for (const Index& each : made) EXPECT_EQ(device_of(each), expected);
    EXPECT_EQ(faiss_IndexIVF_nlist(faiss_IndexIVF_cast(faiss_IndexIDMap_sub_index(made[3]))), 2U);
  }
  setenv("NEARSIDE_DEVICE", "gpu:1x", 1);
  expect_invalid(faiss_IndexFlatIP_new_with(made[0].out(), 4), "NEARSIDE_DEVICE is \"gpu:1x\"");
  setenv("NEARSIDE_DEVICE", "gpu:99", 1);
  expect_refused(faiss_IndexFlatIP_new_with(made[0].out(), 4), NEARSIDE_NO_DEVICE, "99");
  unsetenv("NEARSIDE_DEVICE");
}

TEST_P(Files, HoldAsManyPrependedTransformsAsAnIndexTakes) {
  Owned<FaissVectorTransform, faiss_VectorTransform_free> scaling;
  must(faiss_NormalizationTransform_new_with(scaling.out(), 4, 2));
  const Index inner = flat(line(3));
  Index index;
  must(faiss_IndexPreTransform_new_with(index.out(), inner));
  for (int i = 0; i < 64; ++i) must(faiss_IndexPreTransform_prepend_transform(index, scaling));
  expect_invalid(faiss_IndexPreTransform_prepend_transform(index, scaling), "limit of 64 transforms");
  Index loaded;
  must(read(bytes_of(index), loaded));
  EXPECT_EQ(search(loaded, points({9}), 3).distances, (Floats{0, 1, 1}));
}

TEST_P(Files, ThatCouldNotBeLoadedAreNotSaved) {
  std::vector<Index> layers(81);
  layers[0] = flat(line(3));
  for (size_t i = 1; i < layers.size(); ++i) must(faiss_IndexPreTransform_new_with(layers[i].out(), layers[i - 1]));
  Index index;
  must(read(bytes_of(layers[79]), index));
  EXPECT_EQ(vectors_of(index).values, line(3).values);
  expect_invalid(faiss_write_index_fname(layers[80], path.c_str()), "nested more than 80 deep");
  for (const auto make : {faiss_IndexIVFFlat_new, faiss_IndexScalarQuantizer_new, faiss_IndexIVFScalarQuantizer_new}) {
    must(make(index.out()));
    expect_invalid(faiss_write_index_fname(index, path.c_str()), "d = 0");
  }
  EXPECT_TRUE(fs::is_empty(folder));
}

NEARSIDE_ON_BOTH_BACKENDS(Files);

}  // namespace
}  // namespace nearside::abi
