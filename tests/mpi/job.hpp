// Helpers of the MPI tests. Use EXPECT, never ASSERT: a rank that left a test early would deadlock the others.
#pragma once

#include <gtest/gtest.h>
#include <nearside/mpi.h>

#include <bit>
#include <cstring>
#include <filesystem>

#include "tests/support/datasets.hpp"
#include "tests/support/gpu.hpp"

namespace nearside::job {

using support::Found;
using support::Matrix;

constexpr int kDim = 8;

inline int rank() {
  int value = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &value);
  return value;
}

inline int ranks() {
  int value = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &value);
  return value;
}

/// Whether this is the last rank, on which tests inject their failures.
inline bool is_last() { return rank() == ranks() - 1; }

inline std::string text_of_rank_0(std::string text) {
  text.resize(2'048);
  MPI_Bcast(text.data(), static_cast<int>(text.size()), MPI_CHAR, 0, MPI_COMM_WORLD);
  return text.substr(0, text.find('\0'));
}

inline testing::AssertionResult succeeds(nearside_status status) {
  if (status == NEARSIDE_OK) return testing::AssertionSuccess();
  return testing::AssertionFailure() << nearside_status_name(status) << ": " << nearside_mpi_last_error();
}

/// Collective. Checks that `status` is `expected`, and that this rank's message equals rank 0's and contains `words`.
inline testing::AssertionResult fails(nearside_status status, nearside_status expected, const std::string& words) {
  const std::string message = nearside_mpi_last_error();
  const std::string first = text_of_rank_0(message);
  if (status == expected && message == first && message.find(words) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << nearside_status_name(status) << ": " << message << "; on rank 0: " << first;
}

inline testing::AssertionResult refuses(nearside_status status, const std::string& words) {
  return fails(status, NEARSIDE_INVALID_ARGUMENT, words);
}

/// Expects a libnearside call to have succeeded.
inline void must(int code) { EXPECT_EQ(code, 0) << faiss_get_last_error(); }

inline nearside_call_options no_options() {
  nearside_call_options options{};
  options.size = sizeof options;
  return options;
}

using Index = std::unique_ptr<nearside_mpi_index, void (*)(nearside_mpi_index*)>;
using Single = std::unique_ptr<FaissIndex, void (*)(FaissIndex*)>;

inline Index make_index(const char* description, int device, FaissMetricType metric = METRIC_L2,
                        FaissGpuResourcesProvider* resources = nullptr) {
  nearside_mpi_index* index = nullptr;
  EXPECT_TRUE(succeeds(nearside_mpi_index_new(&index, MPI_COMM_WORLD, kDim, description, metric, device, resources)));
  return {index, nearside_mpi_index_free};
}

inline Index load(const std::string& folder, int device) {
  nearside_mpi_index* index = nullptr;
  EXPECT_TRUE(succeeds(nearside_mpi_index_load(&index, MPI_COMM_WORLD, folder.c_str(), device, nullptr, nullptr)));
  return {index, nearside_mpi_index_free};
}

inline Single make_single(const char* description, FaissMetricType metric = METRIC_L2) {
  FaissIndex* index = nullptr;
  must(nearside_index_new(&index, kDim, description, metric, NEARSIDE_DEVICE_CPU, nullptr));
  return {index, faiss_Index_free};
}

/// Selects the ids in [first, end).
class Range {
 public:
  Range(idx_t first, idx_t end) { must(faiss_IDSelectorRange_new(&range_, first, end)); }
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
  ~Range() { faiss_IDSelectorRange_free(range_); }

  FaissIDSelector* get() const { return reinterpret_cast<FaissIDSelector*>(range_); }

 private:
  FaissIDSelectorRange* range_ = nullptr;
};

inline Matrix gaussian(int64_t rows, uint64_t seed) { return support::gaussian_matrix(rows, kDim, seed); }

/// Vectors of small integers, so that many distances tie.
inline Matrix tying(int64_t rows, uint64_t seed) {
  Matrix matrix = gaussian(rows, seed);
  for (float& value : matrix.values) value = std::trunc(value);
  return matrix;
}

/// This rank's slice of `all`, which is the same on every rank. Higher ranks get more rows.
inline Matrix part_of(const Matrix& all) {
  const auto start = [&](int64_t of) { return all.rows * of * of / ranks() / ranks(); };
  return all.slice(start(rank()), start(rank() + 1) - start(rank()));
}

inline nearside_status add(const Index& index, const Matrix& own, const idx_t* ids = nullptr) {
  return nearside_mpi_index_add(index.get(), own.rows, own.row(0), ids, nullptr);
}

inline nearside_status train(const Index& index, const Matrix& own, const nearside_call_options* options = nullptr) {
  return nearside_mpi_index_train(index.get(), own.rows, own.row(0), options);
}

/// Searches with arrays on the root only, then broadcasts the results so that every rank can check them.
inline Found search(const Index& index, const Matrix& queries, int64_t k,
                    const nearside_call_options* options = nullptr, int root = 0) {
  Found found(queries.rows, k);
  const bool is_root = rank() == root;
  EXPECT_TRUE(succeeds(nearside_mpi_index_search(index.get(), root, queries.rows, is_root ? queries.row(0) : nullptr, k,
                                                 is_root ? found.distances.data() : nullptr,
                                                 is_root ? found.labels.data() : nullptr, options)));
  const auto count = static_cast<int>(found.labels.size());
  MPI_Bcast(found.distances.data(), count, MPI_FLOAT, root, MPI_COMM_WORLD);
  MPI_Bcast(found.labels.data(), count, MPI_INT64_T, root, MPI_COMM_WORLD);
  return found;
}

inline Found search(const Single& index, const Matrix& queries, int64_t k,
                    const nearside_call_options* options = nullptr) {
  Found found(queries.rows, k);
  must(nearside_index_search(index.get(), queries.rows, queries.row(0), k, found.distances.data(), found.labels.data(),
                             options));
  return found;
}

inline testing::AssertionResult same_bits(const Found& found, const Found& expected) {
  for (size_t i = 0; i < expected.labels.size(); ++i) {
    if (found.labels[i] == expected.labels[i] &&
        std::bit_cast<uint32_t>(found.distances[i]) == std::bit_cast<uint32_t>(expected.distances[i])) {
      continue;
    }
    return testing::AssertionFailure() << "result " << i << " is " << found.labels[i] << " at " << found.distances[i]
                                       << ", and should be " << expected.labels[i] << " at " << expected.distances[i];
  }
  return testing::AssertionSuccess();
}

/// A sharded index, and on every rank a single reference index with the same rows and ids.
struct Twins {
  Index sharded;
  Single single;
  idx_t next_id = 0;

  explicit Twins(int device, FaissMetricType metric = METRIC_L2, const char* description = "Flat",
                 FaissGpuResourcesProvider* resources = nullptr)
      : sharded(make_index(description, device, metric, resources)), single(make_single("IDMap,Flat", metric)) {}

  /// Adds `own`, this rank's slice of `all`, to the sharded index, and `all` to the reference.
  void add(const Matrix& all, const Matrix& own) {
    EXPECT_TRUE(succeeds(job::add(sharded, own)));
    std::vector<idx_t> ids(all.rows);
    for (idx_t& id : ids) id = next_id++;
    must(faiss_Index_add_with_ids(single.get(), all.rows, all.row(0), ids.data()));
  }
  void add(const Matrix& all) { add(all, part_of(all)); }

  testing::AssertionResult agree(int64_t k = 10, const nearside_call_options* options = nullptr) const {
    const Matrix queries = tying(23, 99);
    EXPECT_EQ(nearside_mpi_index_ntotal(sharded.get()), faiss_Index_ntotal(single.get()));
    return same_bits(search(sharded, queries, k, options), search(single, queries, k, options));
  }
};

/// A temporary folder that all ranks share.
class Folder {
 public:
  Folder() : path_(testing::TempDir() + "nearside-mpi-XXXXXX") {
    EXPECT_TRUE(rank() != 0 || mkdtemp(path_.data()) != nullptr);
    path_ = text_of_rank_0(path_);
  }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    MPI_Barrier(MPI_COMM_WORLD);
    std::error_code ignored;
    if (rank() == 0) std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// Fixture that puts all shards on the CPU ("Cpu"), all on GPU 0 ("Gpu"), or alternates by rank ("Both").
class Sharded : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const std::string_view place = GetParam();
    if (place == "Cpu") return;
    int gpus = 0;
    must(nearside_device_count(&gpus));
    NEARSIDE_NEED_GPU(gpus > 0);
    if (place == "Gpu" || rank() % 2 == 1) device_ = 0;
  }

  int device_ = NEARSIDE_DEVICE_CPU;
};

}  // namespace nearside::job
