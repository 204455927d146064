// Indexes whose rows stay in a mapped file.
#include "tests/durable/folder.hpp"

namespace nearside::abi {
namespace {

class Mapped : public InFolder {
 protected:
  static constexpr int kReadOnly = FAISS_IO_FLAG_MMAP | FAISS_IO_FLAG_READ_ONLY;

  Index read(int flags, Here here = Here()) const {
    Index index;
    must(faiss_read_index_fname(path.c_str(), flags, index.out()), here);
    return index;
  }
  bool is_mapped() const { return contents("/proc/self/maps").find(path) != std::string::npos; }
};

TEST_P(Mapped, IndexesAnswerWithTheBitsOfLoadedOnes) {
  const Matrix rows = gaussian_matrix(600, 6, 1);
  Matrix queries = gaussian_matrix(19, 6, 2);
  queries.values[7] = NAN;
  for (const std::string description : {"Flat", "IDMap2,Flat", "IVF20,Flat", "IVF20,SQ6", "IDMap2,IVF20,PQ3x4,RFlat"}) {
    for (const Measure measure : {Measure::l2, Measure::inner_product}) {
      SCOPED_TRACE(description);
      const Index original = filled(description, rows, measure);
      if (measure == Measure::l2) remove_ids(original, select_range(300, 330));
      must(nearside_index_save(original, path.c_str(), nullptr));
      const Index plain = read(0);
      EXPECT_FALSE(is_mapped());
      const Index index = read(kReadOnly);
      EXPECT_TRUE(is_mapped());
      for (const char* settings : {"nprobe=3", "max_codes=50", "nprobe=20,max_codes=0"}) {
        if (description.find("IVF") != std::string::npos) {
          adjust(plain, settings);
          adjust(index, settings);
        }
        expect_same(search(index, queries, 40), search(plain, queries, 40));
        for (const idx_t end : {5, 200}) {
          expect_same(search_among(index, queries, 9, select_range(0, end)),
                      search_among(plain, queries, 9, select_range(0, end)));
        }
      }
      EXPECT_EQ(range_search(index, queries, 3).labels, range_search(plain, queries, 3).labels);
      EXPECT_EQ(reconstruct(index, 10, 200), reconstruct(plain, 10, 200));
      EXPECT_TRUE(bytes_of(copy_to(index, device(), resources)) == bytes_of(plain));
      EXPECT_TRUE(bytes_of(index) == bytes_of(plain));
      expect_refused(faiss_Index_reset(index), NEARSIDE_UNSUPPORTED, "read-only");

      const Index changing = read(FAISS_IO_FLAG_MMAP);
      const Index expected = read(0);
      for (FaissIndex* each : {static_cast<FaissIndex*>(changing), static_cast<FaissIndex*>(expected)}) {
        EXPECT_NE(faiss_Index_add(each, 2, queries.row(0)), 0);
        upsert(each, queries.slice(2, 2), {1, 2});
      }
      EXPECT_TRUE(bytes_of(changing) == bytes_of(expected));
    }
  }
}

TEST_P(Mapped, ListsAreReadInPlace) {
  const Index original = filled("IVF2,Flat", line(50));
  must(nearside_index_save(original, path.c_str(), nullptr));
  const Index index = read(0x646F'0008);  // IO_FLAG_MMAP in Faiss's C++ and Python.
  EXPECT_TRUE(is_mapped());
  EXPECT_EQ(ids_in_list(index, 1), ids_in_list(original, 1));
  must(faiss_IndexIVF_make_direct_map(index, 1));
  must(nearside_index_trim(index));
  must(nearside_index_save(flat(line(1)), path.c_str(), nullptr));  // The old file lives on, with no name.
  EXPECT_EQ(search(index, points({49}), 1).labels, Ids{49});
}

TEST_P(Mapped, FilesAreCheckedForTheirLengthAndTheirLogButNotTheirChecksum) {
  Index index = opened("Flat");
  add(index, line(3));
  EXPECT_EQ(faiss_Index_ntotal(read(kReadOnly)), 3);
  index.reset();
  std::string bytes = contents(path);
  for (const size_t cut : {1, 60}) {
    put(path, bytes.substr(0, bytes.size() - cut));
    expect_refused(faiss_read_index_fname(path.c_str(), kReadOnly, index.out()), NEARSIDE_CORRUPT_FILE, "truncated");
  }
  bytes[bytes.size() - 52] ^= 1;
  put(path, bytes);
  EXPECT_EQ(faiss_Index_ntotal(read(kReadOnly)), 3);
  expect_refused(load(index), NEARSIDE_CORRUPT_FILE, "checksum");
}

NEARSIDE_ON_BOTH_BACKENDS(Mapped);

}  // namespace
}  // namespace nearside::abi
