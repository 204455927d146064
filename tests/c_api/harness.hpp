// The C interface with owning handles, and a fixture that runs a test on each back end. Helpers throw when a call
// fails.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <ostream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "nearside/nearside.h"
#include "tests/support/datasets.hpp"
#include "tests/support/reference.hpp"

namespace nearside::abi {

using support::Dataset;
using support::Found;
using support::gaussian_matrix;
using support::Matrix;
using support::Measure;
using support::nearest;
using support::Random;
using Ids = std::vector<idx_t>;
using Floats = std::vector<float>;

inline constexpr size_t kMiB = size_t{1} << 20;
inline constexpr std::array kMeasures = {Measure::l2, Measure::inner_product, Measure::cosine};

/// As a default argument, the place of the call.
struct Here {
  explicit Here(const char* in = __builtin_FILE(), int at = __builtin_LINE()) : file(in), line(at) {}
  const char* file;
  int line;
};

/// Throws unless `code`, from a faiss_* or a nearside_* call, is success.
void must(int code, Here here = Here());
/// Expects that the call which returned `code` failed with `status`, and that its message has `text` in it.
void expect_refused(int code, nearside_status status, std::string_view text, Here here = Here());
inline void expect_invalid(int code, std::string_view text, Here here = Here()) {
  expect_refused(code, NEARSIDE_INVALID_ARGUMENT, text, here);
}

template <typename T, void (*Free)(T*)>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(other.release()) {}
  Owned& operator=(Owned&& other) noexcept {
    std::swap(handle_, other.handle_);
    other.reset();
    return *this;
  }
  ~Owned() { reset(); }

  operator T*() const { return handle_; }
  T* release() { return std::exchange(handle_, nullptr); }
  void reset() { Free(release()); }
  /// Where a constructor of that kind of handle may store it.
  template <typename Kind = T>
  Kind** out() {
    reset();
    return reinterpret_cast<Kind**>(&handle_);
  }

 private:
  T* handle_ = nullptr;
};

using Index = Owned<FaissIndex, faiss_Index_free>;
using Resources = Owned<FaissStandardGpuResources, faiss_StandardGpuResources_free>;
using Selector = Owned<FaissIDSelector, faiss_IDSelector_free>;
using Parameters = Owned<FaissSearchParameters, faiss_SearchParameters_free>;
using RangeResult = Owned<FaissRangeSearchResult, faiss_RangeSearchResult_free>;
using Filter = Owned<nearside_filter, nearside_filter_free>;
using Request = Owned<nearside_request, nearside_request_free>;

/// Call options with their size set.
struct Options : nearside_call_options {
  Options() : nearside_call_options{} { size = sizeof(nearside_call_options); }
};

/// Options with one filter for all queries.
struct Filtered : Options {
  explicit Filtered(const nearside_filter* filter) : only(filter) {
    filters = &only;
    filter_count = 1;
  }
  Filtered(const Filtered&) = delete;
  Filtered& operator=(const Filtered&) = delete;

  const nearside_filter* only;
};

/// A bit an id, as a bitmap selector borrows them.
class Bitmap {
 public:
  /// Keeps each of the ids below `ids` with the chance `share`.
  Bitmap(int64_t ids, double share, uint64_t seed);
  bool has(int64_t id) const { return (bytes_[id / 8] >> (id % 8) & 1) != 0; }
  Selector selector() const;

 private:
  std::vector<uint8_t> bytes_;
};

/// The hits of each query of a range search.
struct Hits {
  std::vector<Ids> labels;
  std::vector<Floats> distances;
};

/// `rows` vectors of 4 elements; vector i is (i, 0, 0, 0).
Matrix line(int64_t rows);
/// Vectors on that line.
Matrix points(const Floats& places);
Ids run_of(idx_t first, int64_t count);

Resources new_resources();
/// `wrapper` goes before the description: "", "IDMap," or "IDMap2,".
Index new_index(int device, FaissStandardGpuResources* resources, int dim, Measure measure,
                const std::string& wrapper = "");
Selector select_ids(const Ids& ids);
Selector select_range(idx_t first, idx_t end);
Parameters parameters_of(FaissIDSelector* selector);
RangeResult new_range_result(idx_t queries);
Filter prepare(const FaissIndex* index, const FaissIDSelector* selector);

void add(FaissIndex* index, const Matrix& rows, const Ids& ids = {}, Here here = Here());
void upsert(FaissIndex* index, const Matrix& rows, const Ids& ids, Here here = Here());
size_t remove_ids(FaissIndex* index, const FaissIDSelector* selector, Here here = Here());
/// Outputs filled with values that no search gives.
Found blank(int64_t queries, int64_t k);
Found search(const FaissIndex* index, const Matrix& queries, int64_t k, Here here = Here());
Found search(const FaissIndex* index, const Matrix& queries, int64_t k, const Options& options, Here here = Here());
Found search_among(const FaissIndex* index, const Matrix& queries, int64_t k, FaissIDSelector* selector,
                   Here here = Here());
Hits hits_of(FaissRangeSearchResult* result);
Hits range_search(const FaissIndex* index, const Matrix& queries, float radius, const Options& options = {});
Floats reconstruct(const FaissIndex* index, idx_t first, int64_t count = 1, Here here = Here());
nearside_statistics statistics(FaissStandardGpuResources* resources);

/// The `k` best of `count` queries from `first` on.
Found part_of(const Found& found, int64_t first, int64_t count, int64_t k);
/// Puts ids[position] in place of each position.
Found labelled(Found found, const Ids& ids);
/// Empty if labels and distances have the same bits, and otherwise a description of the first that differ.
std::string difference(const Found& found, const Found& expected);
void expect_same(const Found& found, const Found& expected, Here here = Here());

/// Runs work(0) to work(threads - 1), released together. An exception fails the test.
void side_by_side(int threads, const std::function<void(int)>& work);
/// The number in an environment variable, or `usual` if it is not set.
int setting(const char* name, int usual);
int gpu_count();

enum class Backend { cpu, gpu };
inline std::ostream& operator<<(std::ostream& out, Backend backend) {
  return out << (backend == Backend::cpu ? "cpu" : "gpu");
}

/// Gives a test fresh resources, and checks afterwards that its indexes gave all their memory back.
class OnBackend : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override;
  void TearDown() override;

  static bool on_gpu() { return GetParam() == Backend::gpu; }
  static int device() { return on_gpu() ? 0 : NEARSIDE_DEVICE_CPU; }
  /// The kind of memory that holds this back end's vectors and scratch.
  static int memory_kind() { return on_gpu() ? NEARSIDE_MEMORY_DEVICE : NEARSIDE_MEMORY_HOST; }
  nearside_memory_statistics memory() const;
  void set_budget(size_t bytes) const { must(nearside_resources_set_budget(resources, memory_kind(), bytes)); }

  Index empty_index(int dim, Measure measure = Measure::l2, const std::string& wrapper = "") const;
  Index flat(const Matrix& rows, Measure measure = Measure::l2) const;
  Index mapped(const Matrix& rows, const Ids& ids, const std::string& wrapper = "IDMap2,") const;

  Resources resources;
};

}  // namespace nearside::abi

/// Names the tests of a suite Abi/<suite>.<test>/cpu and Abi/<suite>.<test>/gpu.
#define NEARSIDE_ON_BOTH_BACKENDS(suite) \
  INSTANTIATE_TEST_SUITE_P(Abi, suite, testing::Values(Backend::cpu, Backend::gpu), testing::PrintToStringParamName())
