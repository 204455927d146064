#include "tests/c_api/harness.hpp"

#include <bit>
#include <cstdlib>
#include <iomanip>
#include <latch>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <thread>

#include "tests/support/gpu.hpp"

namespace nearside::abi {
namespace {

std::string last_failure() {
  const char* message = faiss_get_last_error();
  return std::string(nearside_status_name(nearside_last_status())) + ": " + (message != nullptr ? message : "NULL");
}

}  // namespace

void must(int code, Here here) {
  if (code != 0) throw std::runtime_error(here.file + (":" + std::to_string(here.line)) + ": " + last_failure());
}

void expect_refused(int code, nearside_status status, std::string_view text, Here here) {
  if ((code == status || code == FAISS_EXCEPT) && nearside_last_status() == status &&
      std::string_view(faiss_get_last_error()).find(text) != std::string_view::npos) {
    return;
  }
  ADD_FAILURE_AT(here.file, here.line) << "expected " << nearside_status_name(status) << " with \"" << text
                                       << "\", but the call returned " << code << "; last error " << last_failure();
}

Bitmap::Bitmap(int64_t ids, double share, uint64_t seed) : bytes_((ids + 7) / 8) {
  Random random(Random(seed).bits());
  for (int64_t id = 0; id < ids; ++id) bytes_[id / 8] |= (random.uniform() < share ? 1 : 0) << (id % 8);
}

Selector Bitmap::selector() const {
  Selector made;
  must(faiss_IDSelectorBitmap_new(made.out<FaissIDSelectorBitmap>(), bytes_.size(), bytes_.data()));
  return made;
}

Matrix line(int64_t rows) {
  Floats places(rows);
  std::iota(places.begin(), places.end(), 0.0F);
  return points(places);
}

Matrix points(const Floats& places) {
  Matrix matrix(std::ssize(places), 4);
  for (int64_t i = 0; i < matrix.rows; ++i) *matrix.row(i) = places[i];
  return matrix;
}

Ids run_of(idx_t first, int64_t count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

Resources new_resources() {
  Resources made;
  must(faiss_StandardGpuResources_new(made.out()));
  return made;
}

Index new_index(int device, FaissStandardGpuResources* resources, int dim, Measure measure,
                const std::string& wrapper) {
  const std::string description = wrapper + (measure == Measure::cosine ? "L2norm,Flat" : "Flat");
  const FaissMetricType metric = measure == Measure::l2 ? METRIC_L2 : METRIC_INNER_PRODUCT;
  Index made;
  must(nearside_index_new(made.out(), dim, description.c_str(), metric, device, resources));
  return made;
}

Selector select_ids(const Ids& ids) {
  Selector made;
  must(faiss_IDSelectorBatch_new(made.out<FaissIDSelectorBatch>(), ids.size(), ids.data()));
  return made;
}

Selector select_range(idx_t first, idx_t end) {
  Selector made;
  must(faiss_IDSelectorRange_new(made.out<FaissIDSelectorRange>(), first, end));
  return made;
}

Parameters parameters_of(FaissIDSelector* selector) {
  Parameters made;
  must(faiss_SearchParameters_new(made.out(), selector));
  return made;
}

RangeResult new_range_result(idx_t queries) {
  RangeResult made;
  must(faiss_RangeSearchResult_new(made.out(), queries));
  return made;
}

Filter prepare(const FaissIndex* index, const FaissIDSelector* selector) {
  Filter made;
  must(nearside_filter_new(made.out(), index, selector));
  return made;
}

void add(FaissIndex* index, const Matrix& rows, const Ids& ids, Here here) {
  must(ids.empty() ? faiss_Index_add(index, rows.rows, rows.values.data())
                   : faiss_Index_add_with_ids(index, rows.rows, rows.values.data(), ids.data()),
       here);
}

void upsert(FaissIndex* index, const Matrix& rows, const Ids& ids, Here here) {
  must(nearside_index_upsert(index, rows.rows, rows.values.data(), ids.data(), nullptr), here);
}

size_t remove_ids(FaissIndex* index, const FaissIDSelector* selector, Here here) {
  size_t removed = SIZE_MAX;
  must(faiss_Index_remove_ids(index, selector, &removed), here);
  return removed;
}

Found blank(int64_t queries, int64_t k) {
  Found found(queries, k);
  std::ranges::fill(found.distances, NAN);
  std::ranges::fill(found.labels, -77);
  return found;
}

Found search(const FaissIndex* index, const Matrix& queries, int64_t k, Here here) {
  Found found = blank(queries.rows, k);
  must(faiss_Index_search(index, queries.rows, queries.row(0), k, found.distances.data(), found.labels.data()), here);
  return found;
}

Found search(const FaissIndex* index, const Matrix& queries, int64_t k, const Options& options, Here here) {
  Found found = blank(queries.rows, k);
  must(nearside_index_search(index, queries.rows, queries.row(0), k, found.distances.data(), found.labels.data(),
                             &options),
       here);
  return found;
}

Found search_among(const FaissIndex* index, const Matrix& queries, int64_t k, FaissIDSelector* selector, Here here) {
  Found found = blank(queries.rows, k);
  must(faiss_Index_search_with_params(index, queries.rows, queries.row(0), k, parameters_of(selector),
                                      found.distances.data(), found.labels.data()),
       here);
  return found;
}

Hits hits_of(FaissRangeSearchResult* result) {
  size_t* limits = nullptr;
  idx_t* labels = nullptr;
  float* distances = nullptr;
  faiss_RangeSearchResult_lims(result, &limits);
  faiss_RangeSearchResult_labels(result, &labels, &distances);
  Hits hits;
  for (size_t i = 0; i < faiss_RangeSearchResult_nq(result); ++i) {
    hits.labels.emplace_back(labels + limits[i], labels + limits[i + 1]);
    hits.distances.emplace_back(distances + limits[i], distances + limits[i + 1]);
  }
  return hits;
}

Hits range_search(const FaissIndex* index, const Matrix& queries, float radius, const Options& options) {
  const RangeResult result = new_range_result(queries.rows);
  must(nearside_index_range_search(index, queries.rows, queries.row(0), radius, result, &options));
  return hits_of(result);
}

Floats reconstruct(const FaissIndex* index, idx_t first, int64_t count, Here here) {
  Floats values(count * faiss_Index_d(index), NAN);
  must(count == 1 ? faiss_Index_reconstruct(index, first, values.data())
                  : faiss_Index_reconstruct_n(index, first, count, values.data()),
       here);
  return values;
}

nearside_statistics statistics(FaissStandardGpuResources* resources) {
  nearside_statistics read{};
  read.size = sizeof read;
  must(nearside_resources_statistics(resources, &read));
  return read;
}

Found part_of(const Found& found, int64_t first, int64_t count, int64_t k) {
  if (k > found.k || (first + count) * found.k > std::ssize(found.labels)) throw std::out_of_range("part_of");
  Found part(count, k);
  for (int64_t i = 0; i < count; ++i) {
    std::copy_n(found.distances.begin() + (first + i) * found.k, k, part.distances.begin() + i * k);
    std::copy_n(found.labels.begin() + (first + i) * found.k, k, part.labels.begin() + i * k);
  }
  return part;
}

Found labelled(Found found, const Ids& ids) {
  for (idx_t& label : found.labels) label = label < 0 ? label : ids[label];
  return found;
}

std::string difference(const Found& found, const Found& expected) {
  if (found.k != expected.k || found.labels.size() != expected.labels.size()) return "the shapes differ";
  size_t wrong = 0;
  size_t first = 0;
  for (size_t i = 0; i < found.labels.size(); ++i) {
    const bool same = found.labels[i] == expected.labels[i] &&
                      std::bit_cast<uint32_t>(found.distances[i]) == std::bit_cast<uint32_t>(expected.distances[i]);
    if (!same && wrong++ == 0) first = i;
  }
  if (wrong == 0) return "";
  std::ostringstream text;
  text << std::setprecision(9) << wrong << " of " << found.labels.size() / found.k << " x " << found.k
       << " results differ; query " << first / found.k << " has at rank " << first % found.k << " label "
       << found.labels[first] << " at " << found.distances[first] << ", not " << expected.labels[first] << " at "
       << expected.distances[first];
  return text.str();
}

void expect_same(const Found& found, const Found& expected, Here here) {
  if (const std::string text = difference(found, expected); !text.empty()) ADD_FAILURE_AT(here.file, here.line) << text;
}

void side_by_side(int threads, const std::function<void(int)>& work) {
  std::latch start(threads);
  std::vector<std::jthread> running;
  running.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) {
    running.emplace_back([&, thread] {
      start.arrive_and_wait();
      try {
        work(thread);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "thread " << thread << ": " << error.what();
      }
    });
  }
}

int setting(const char* name, int usual) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != 0 ? std::stoi(value) : usual;
}

int gpu_count() {
  int count = -1;
  must(nearside_device_count(&count));
  return count;
}

void OnBackend::SetUp() {
  const std::string_view name = testing::UnitTest::GetInstance()->current_test_info()->name();
  if (name.find("Huge") != std::string_view::npos && setting("NEARSIDE_HUGE", 0) != 1) {
    GTEST_SKIP() << "needs many GB; set NEARSIDE_HUGE=1";
  }
  if (on_gpu()) NEARSIDE_NEED_GPU(gpu_count() > 0);
  resources = new_resources();
}

void OnBackend::TearDown() {
  if (resources == nullptr) return;
  const nearside_statistics after = statistics(resources);
  EXPECT_EQ(after.host.total.live_bytes, 0U);
  for (const int purpose : {NEARSIDE_PURPOSE_ROWS, NEARSIDE_PURPOSE_IDS, NEARSIDE_PURPOSE_FILTERS}) {
    EXPECT_EQ(after.device.by_purpose[purpose].live_bytes, 0U) << "purpose " << purpose;
  }
}

nearside_memory_statistics OnBackend::memory() const {
  const nearside_statistics all = statistics(resources);
  return on_gpu() ? all.device : all.host;
}

Index OnBackend::empty_index(int dim, Measure measure, const std::string& wrapper) const {
  return new_index(device(), resources, dim, measure, wrapper);
}

Index OnBackend::flat(const Matrix& rows, Measure measure) const {
  Index index = empty_index(rows.dim, measure);
  add(index, rows);
  return index;
}

Index OnBackend::mapped(const Matrix& rows, const Ids& ids, const std::string& wrapper) const {
  Index index = empty_index(rows.dim, Measure::l2, wrapper);
  add(index, rows, ids);
  return index;
}

}  // namespace nearside::abi
