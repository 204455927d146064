// Indexes whose rows stay in a mapped file.
#include <span>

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

TEST_P(Mapped, TiesFallAsAfterAPlainLoad) {
  Matrix rows = gaussian_matrix(600, 4, 3);
  for (float& value : rows.values) value = std::round(value);
  const Matrix queries = rows.slice(0, 12);
  const auto ids_by = [&](auto id_of) {
    Ids ids = run_of(0, rows.rows);
    std::ranges::transform(ids, ids.begin(), id_of);
    return ids;
  };
  const std::array all_ids = {
      Ids(),
      ids_by([](idx_t i) { return i * 7 % 600; }),
      ids_by([](idx_t i) { return i == 300 ? 600 : i * 7 % 600; }),  // One id keeps these from being positions.
      ids_by([](idx_t i) { return i == 300 ? 1 : i * 7 % 600; }),
      ids_by([](idx_t i) { return i * 7 % 600 - (idx_t{1} << 32); }),
  };
  for (const std::string description : {"IVF8,Flat", "L2norm,IVF8,PQ2x4", "IDMap,IVF8,SQ8", "IDMap2,Flat"}) {
    for (const Ids& ids : std::span(all_ids).subspan(description.starts_with("IDMap") ? 3 : 0)) {
      SCOPED_TRACE(description + ", ids " + std::to_string(&ids - all_ids.data()));
      const Index original = trained(description, rows);
      add(original, rows, ids);
      if (description.find("IVF") != std::string::npos) adjust(original, "nprobe=5");
      must(nearside_index_save(original, path.c_str(), nullptr));
      const Index plain = read(0);
      for (const int64_t k : {1, 2, 30, 700}) {
        // Each is the first search of its index, which has yet to learn what the ids are.
        for (int64_t i = 0; i < queries.rows; ++i)
          expect_same(search(read(kReadOnly), queries.slice(i, 1), k), search(plain, queries.slice(i, 1), k));
        expect_same(search(read(kReadOnly), queries, k), search(plain, queries, k));
      }
      expect_same(search_among(read(kReadOnly), queries, 9, select_range(0, 200)),
                  search_among(plain, queries, 9, select_range(0, 200)));
      const Index changing = read(FAISS_IO_FLAG_MMAP);
      if (description.find("PQ") != std::string::npos) {
        adjust(changing, "ht=3");
        adjust(plain, "ht=3");
        expect_same(search(changing, queries, 30), search(plain, queries, 30));
      }
      EXPECT_EQ(remove_ids(changing, select_range(0, 50)), remove_ids(plain, select_range(0, 50)));
      expect_same(search(changing, queries, 30), search(plain, queries, 30));
      EXPECT_TRUE(bytes_of(changing) == bytes_of(plain));
    }
  }
}

TEST_P(Mapped, LentIdsAreWrittenInMemory) {
  must(nearside_index_save(mapped(line(3), {7, 8, 9}), path.c_str(), nullptr));
  const Index index = read(kReadOnly);
  idx_t* ids = nullptr;
  size_t count = 0;
  faiss_IndexIDMap2_id_map(index, &ids, &count);
  ASSERT_EQ(Ids(ids, ids + count), (Ids{7, 8, 9}));
  ids[1] = 80;
  EXPECT_EQ(search(index, points({1}), 1).labels, Ids{80});
  must(faiss_IndexIDMap2_construct_rev_map(index));
  EXPECT_EQ(reconstruct(index, 80), points({1}).values);
  EXPECT_EQ(search(read(kReadOnly), points({1}), 1).labels, Ids{8});
}

TEST_P(Mapped, RowNumbersInsideAnIdMapMayHaveGapsOrBeDamaged) {
  const Index original = trained("IDMap2,IVF1,Flat", line(3));
  add(original, line(3), {7, 8, 9});
  must(nearside_index_save(original, path.c_str(), nullptr));
  const std::string bare = bytes_of(original);
  const std::string trailer = contents(path).substr(bare.size());
  // The last row's number is followed by the count of the ids, and those.
  const auto numbered = [&](idx_t last) {
    return std::string(bare).replace(bare.size() - 5 * sizeof last, sizeof last, reinterpret_cast<const char*>(&last),
                                     sizeof last);
  };
  Floats vector(4);
  Found found = blank(1, 3);
  for (const idx_t number : {idx_t{-1}, idx_t{1}, idx_t{3}, idx_t{1} << 32}) {
    put(path, numbered(number) + trailer);
    const Index index = read(FAISS_IO_FLAG_MMAP);
    const int code = faiss_Index_search(index, 1, vector.data(), 3, found.distances.data(), found.labels.data());
    number == 1 ? must(code) : expect_refused(code, NEARSIDE_CORRUPT_FILE, "each row once");
    expect_refused(faiss_Index_reconstruct(index, 7, vector.data()), NEARSIDE_CORRUPT_FILE, "each row once");
    expect_refused(faiss_Index_reset(index), NEARSIDE_CORRUPT_FILE, "each row once");
    EXPECT_EQ(faiss_Index_ntotal(index), 3);
  }
  put(path, numbered(5));  // As Faiss leaves it after a removal.
  const Index index = read(kReadOnly);
  EXPECT_EQ(search(index, points({2}), 3).labels, (Ids{9, 8, 7}));
  EXPECT_EQ(reconstruct(index, 9), points({2}).values);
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
