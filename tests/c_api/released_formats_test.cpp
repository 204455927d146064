// Files that released versions wrote still open, and answer as they did. tests/formats/README.md describes them.
#include <filesystem>
#include <fstream>
#include <map>

#include "tests/c_api/approximate.hpp"
#include "tests/formats/answers.hpp"

namespace nearside::abi {
namespace {

class ReleasedFormats : public OnTrained {
 protected:
  using Path = std::filesystem::path;

  /// Looks upwards from the working directory, so that the tests also run from a copy of the tree.
  static Path formats_folder() {
    Path root = std::filesystem::current_path();
    while (root.has_relative_path() && !exists(root / "tests/formats/v1")) root = root.parent_path();
    return (exists(root / "tests/formats/v1") ? root : Path(NEARSIDE_SOURCE_DIR)) / "tests/formats";
  }

  /// The recorded answers of every file with that extension, in every version's folder.
  static std::map<Path, std::string> recorded(std::string_view extension) {
    std::map<Path, std::string> answers;
    for (const Path& folder : std::filesystem::directory_iterator(formats_folder())) {
      std::ifstream lines(folder / "answers.txt");
      for (std::string name, text; lines >> name >> std::ws && std::getline(lines, text);) {
        if (name.ends_with(extension)) answers[folder / name] = text;
      }
    }
    return answers;
  }

  static std::string contents_of(const Path& path) {
    return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
  }

  /// From version 2 on, a trailer follows the index.
  static std::string index_in(const Path& path) {
    const std::string bytes = contents_of(path);
    return path.parent_path().filename() == "v1" ? bytes : bytes.substr(0, bytes.size() - 48);
  }

  /// Version 1 re-ranked `L2norm,...,RFlat` without scaling, so its right answers are those of the explicit form.
  static Path corrected(const Path& path) {
    std::string name = path.filename();
    const size_t at = name.find("RFlat.ip");
    return at == std::string::npos || path.parent_path().filename() != "v1"
               ? path
               : path.parent_path() / name.replace(at, 5, "Refine_L2norm_Flat");
  }
};

TEST_P(ReleasedFormats, IndexesAnswerAsTheyDidAndAreSavedWithTheSameBytes) {
  const auto answers = recorded(".index");
  EXPECT_GE(answers.size(), 140U);
  for (const auto& entry : answers) {
    const Path& path = entry.first;
    SCOPED_TRACE(path);
    Index index;
    must(
        nearside_index_load(index.out(), path.c_str(), on_gpu() ? NEARSIDE_DEVICE_AUTO : device(), resources, nullptr));
    EXPECT_EQ(formats::answers_of(index), answers.at(corrected(path)));
    if (path.filename().native().starts_with("NSG")) continue;  // A load chooses its entry node anew.
    EXPECT_TRUE(bytes_of(index) == index_in(corrected(path)) || exists(Path(path) += "-wal"));
  }
}

TEST_P(ReleasedFormats, BinaryIndexesDoToo) {
  const auto answers = recorded(".binary");
  EXPECT_GE(answers.size(), 6U);
  for (const auto& [path, expected] : answers) {
    SCOPED_TRACE(path);
    Owned<FaissIndexBinary, faiss_IndexBinary_free> loaded;
    Owned<FaissIndexBinary, faiss_IndexBinary_free> index;
    must(faiss_read_index_binary_fname(path.c_str(), 0, loaded.out()));
    must(nearside_binary_index_copy(index.out(), loaded, device(), resources));
    EXPECT_EQ(formats::binary_answers_of(index), expected);
    std::string saved(1 << 12, 0);
    std::FILE* stream = fmemopen(saved.data(), saved.size(), "w");
    EXPECT_EQ(faiss_write_index_binary(index, stream), 0);
    saved.resize(std::ftell(stream));
    EXPECT_TRUE(saved == index_in(path));
    std::fclose(stream);
  }
}

TEST_P(ReleasedFormats, TransformsMapAsTheyDid) {
  const auto answers = recorded(".transform");
  EXPECT_GE(answers.size(), 9U);
  for (const auto& [path, expected] : answers) {
    Owned<FaissVectorTransform, faiss_VectorTransform_free> transform;
    must(faiss_read_VectorTransform_fname(path.c_str(), transform.out()));
    EXPECT_EQ(formats::transform_answers_of(transform), expected) << path;
  }
}

NEARSIDE_ON_BOTH_BACKENDS(ReleasedFormats);

}  // namespace
}  // namespace nearside::abi
