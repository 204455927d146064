// Fails each host allocation of a call in turn. This program replaces operator new, also for libnearside.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <new>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "nearside/nearside.h"

namespace {

std::atomic<int64_t> live_blocks = 0;
/// Allocations are numbered; those from `fail_from` up to `fail_until` fail.
std::atomic<int64_t> next_allocation = 0;
std::atomic<int64_t> fail_from = 0;
std::atomic<int64_t> fail_until = 0;

void* allocate(size_t bytes, std::align_val_t alignment = std::align_val_t{alignof(std::max_align_t)}) noexcept {
  const int64_t number = next_allocation++;
  void* block = nullptr;
  if (number >= fail_from && number < fail_until) return nullptr;
  if (posix_memalign(&block, std::max(static_cast<size_t>(alignment), sizeof block), bytes) != 0) return nullptr;
  ++live_blocks;
  return block;
}

void* or_throw(void* block) { return block != nullptr ? block : throw std::bad_alloc(); }

[[gnu::noinline]] void release(void* block) noexcept {
  if (block != nullptr) --live_blocks;
  std::free(block);
}

}  // namespace

// All forms, since a sanitizer's own do not forward to one another.
void* operator new(size_t bytes) { return or_throw(allocate(bytes)); }
void* operator new[](size_t bytes) { return or_throw(allocate(bytes)); }
void* operator new(size_t bytes, std::align_val_t to) { return or_throw(allocate(bytes, to)); }
void* operator new[](size_t bytes, std::align_val_t to) { return or_throw(allocate(bytes, to)); }
void* operator new(size_t bytes, const std::nothrow_t&) noexcept { return allocate(bytes); }
void* operator new[](size_t bytes, const std::nothrow_t&) noexcept { return allocate(bytes); }
void* operator new(size_t bytes, std::align_val_t to, const std::nothrow_t&) noexcept { return allocate(bytes, to); }
void* operator new[](size_t bytes, std::align_val_t to, const std::nothrow_t&) noexcept { return allocate(bytes, to); }
void operator delete(void* block) noexcept { release(block); }
void operator delete[](void* block) noexcept { release(block); }
void operator delete(void* block, size_t) noexcept { release(block); }
void operator delete[](void* block, size_t) noexcept { release(block); }
void operator delete(void* block, std::align_val_t) noexcept { release(block); }
void operator delete[](void* block, std::align_val_t) noexcept { release(block); }
void operator delete(void* block, size_t, std::align_val_t) noexcept { release(block); }
void operator delete[](void* block, size_t, std::align_val_t) noexcept { release(block); }

namespace {

constexpr int kDim = 4;
constexpr idx_t kRows = 64;  // Fills the list of ids, so that an add has to replace it.
constexpr idx_t kAdded = 70;
constexpr idx_t kQueries = 3;
constexpr idx_t kK = 5;
constexpr idx_t kAbsentId = 9999;

/// All that a caller can see.
struct Seen {
  std::vector<idx_t> labels;
  std::vector<float> values;
  uint64_t live_bytes = 0;
  bool operator==(const Seen&) const = default;
};

/// An index, what the calls take, and where they put their results.
struct Scene {
  /// A "2" or an "=" before the description asks for two shards or two replicas.
  explicit Scene(const char* kind)
      : description(kind + std::strspn(kind, "2=")), has_ids(std::string(description).starts_with("IDMap")) {
    for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i * i % 251);
    std::iota(ids.begin(), ids.end(), has_ids ? 1000 : 0);
    EXPECT_EQ(faiss_StandardGpuResources_new(&resources), 0);
    EXPECT_EQ(nearside_index_new(&index, kDim, description, METRIC_L2, NEARSIDE_DEVICE_CPU, resources), 0);
    if (description != kind) distribute(*kind == '2' ? NEARSIDE_SHARDS : NEARSIDE_REPLICAS);
    EXPECT_EQ(faiss_Index_train(index, 16, x.data()), 0);
    EXPECT_EQ(nearside_index_add(index, kRows, x.data(), has_ids ? ids.data() : nullptr, nullptr), 0);
    EXPECT_EQ(faiss_IDSelectorBatch_new(&batch, 40, &ids[10]), 0);
    EXPECT_EQ(faiss_IDSelectorBatch_new(&absent, 1, &kAbsentId), 0);
    EXPECT_EQ(faiss_IDSelectorXOr_new(&nothing, as_selector(batch), as_selector(batch)), 0);
    EXPECT_EQ(faiss_IDSelectorOr_new(&selector, as_selector(batch), as_selector(nothing)), 0);
    EXPECT_EQ(faiss_SearchParameters_new(&params, as_selector(selector)), 0);
    EXPECT_EQ(faiss_RangeSearchResult_new(&hits, kQueries), 0);
    options.size = sizeof options;
  }
  Scene(const Scene&) = delete;
  Scene& operator=(const Scene&) = delete;
  ~Scene() {
    nearside_filter_free(filter);
    faiss_RangeSearchResult_free(hits);
    faiss_SearchParameters_free(params);
    for (auto* each : {as_selector(selector), as_selector(nothing), as_selector(batch), as_selector(absent)})
      faiss_IDSelector_free(each);
    faiss_Index_free(made);
    faiss_Index_free(index);
    faiss_StandardGpuResources_free(resources);
  }

  void distribute(int layout) {
    const std::array devices = {int{NEARSIDE_DEVICE_CPU}, int{NEARSIDE_DEVICE_CPU}};
    const std::array<FaissGpuResourcesProvider*, 2> providers = {resources, resources};
    FaissIndex* one = index;
    EXPECT_EQ(nearside_index_distribute(&index, one, layout, 2, devices.data(), providers.data()), 0);
    faiss_Index_free(one);
  }

  static FaissIDSelector* as_selector(void* derived) { return static_cast<FaissIDSelector*>(derived); }
  const float* fresh_rows() const { return &x[kRows * kDim]; }

  /// `answers` adds the outputs of a search, which hold nothing of use after a failure.
  Seen look(bool answers) const {
    Seen seen;
    for (const FaissIndex* each : {index, made}) {
      if (each == nullptr) continue;
      seen.labels.push_back(faiss_Index_is_trained(each));
      if (seen.labels.back() == 1) read_index(each, seen);
    }
    // The first look-up builds the table of ids, which stays even if its call then fails. This one finds nothing.
    EXPECT_EQ(faiss_Index_remove_ids(index, as_selector(absent), nullptr), 0);
    size_t* limits = nullptr;
    idx_t* hit_labels = nullptr;
    float* hit_distances = nullptr;
    faiss_RangeSearchResult_lims(hits, &limits);
    faiss_RangeSearchResult_labels(hits, &hit_labels, &hit_distances);
    seen.labels.insert(seen.labels.end(), hit_labels, hit_labels + limits[kQueries]);
    seen.values.insert(seen.values.end(), hit_distances, hit_distances + limits[kQueries]);
    if (answers) {
      seen.labels.insert(seen.labels.end(), labels.begin(), labels.end());
      seen.values.insert(seen.values.end(), distances.begin(), distances.end());
    }
    nearside_statistics statistics{};
    statistics.size = sizeof statistics;
    EXPECT_EQ(nearside_resources_statistics(resources, &statistics), 0);
    seen.live_bytes = statistics.host.total.live_bytes;
    return seen;
  }

  void read_index(const FaissIndex* which, Seen& seen) const {
    const idx_t k = faiss_Index_ntotal(which) + 1;
    std::vector<idx_t> found(k);
    std::vector<float> values(k);
    EXPECT_EQ(faiss_Index_search(which, 1, x.data(), k, values.data(), found.data()), 0);
    for (const idx_t id : found) {
      std::array<float, kDim> row{};  // Stays 0 where the index cannot tell.
      faiss_Index_reconstruct(which, id, row.data());
      values.insert(values.end(), row.begin(), row.end());
    }
    seen.labels.insert(seen.labels.end(), found.begin(), found.end());
    seen.values.insert(seen.values.end(), values.begin(), values.end());
  }

  const char* description;
  bool has_ids;
  std::array<float, (kRows + kAdded) * kDim> x{};
  std::array<idx_t, kRows + kAdded> ids{};
  std::array<idx_t, kQueries * kK> labels{};
  std::array<float, kQueries * kK> distances{};
  nearside_call_options options{};
  FaissStandardGpuResources* resources = nullptr;
  FaissIndex* index = nullptr;
  FaissIndex* made = nullptr;
  FaissIDSelectorBatch* batch = nullptr;
  FaissIDSelectorBatch* absent = nullptr;
  FaissIDSelectorXOr* nothing = nullptr;
  FaissIDSelectorOr* selector = nullptr;
  FaissSearchParameters* params = nullptr;
  FaissRangeSearchResult* hits = nullptr;
  nearside_filter* filter = nullptr;
};

/// Returns 0 on success, as both families of functions do.
using Call = std::function<int(Scene&)>;

/// The thread that runs submitted searches frees its queue a moment after the index has gone.
int64_t blocks_beyond(int64_t expected) {
  for (int i = 0; i < 100'000 && live_blocks > expected; ++i)
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  return std::max<int64_t>(live_blocks - expected, 0);
}

class Allocations : public testing::TestWithParam<const char*> {
 protected:
  static bool is_group() { return std::strspn(GetParam(), "2=") > 0; }
  /// It makes the same few allocations thousands of times, so the later ones are sampled.
  static bool is_graph() { return std::strstr(GetParam(), "HNSW") != nullptr; }
  /// Lists keep the tables that they grew for a failed change, and members the room for one that was undone.
  static bool keeps_room() { return is_group() || std::strstr(GetParam(), "IVF") != nullptr; }

  /// First each allocation fails alone, and then with all that follow it, as those of the error's message do.
  static void sweep(const Call& call, bool also_all_that_follow = true) {
    Seen before;
    Seen after;
    {
      Scene scene(GetParam());
      before = scene.look(false);
      const Seen untouched = scene.look(true);
      ASSERT_EQ(call(scene), 0) << faiss_get_last_error();
      after = scene.look(true);
      ASSERT_FALSE(after == untouched);
    }
    for (const int64_t length : {1, 1 << 30}) {
      if (length > 1 && !also_all_that_follow) break;
      int refusals = 0;
      bool reached = true;
      for (int64_t doomed = 0; reached && !HasFailure(); doomed += 1 + (is_graph() ? doomed / 8 : 0)) {
        SCOPED_TRACE(testing::Message() << length << " allocations fail from number " << doomed);
        const int64_t blocks = live_blocks;
        {
          Scene scene(GetParam());
          fail_from = next_allocation + doomed;
          fail_until = fail_from + length;
          const int code = call(scene);
          fail_until = 0;
          reached = next_allocation > fail_from;
          if (code != 0) {
            ++refusals;
            EXPECT_TRUE(code == NEARSIDE_OUT_OF_MEMORY || code == STD_EXCEPT || code == FAISS_EXCEPT) << code;
            EXPECT_EQ(nearside_last_status(), NEARSIDE_OUT_OF_MEMORY) << faiss_get_last_error();
            Seen left = scene.look(false);
            if (keeps_room()) left.live_bytes = before.live_bytes;
            EXPECT_TRUE(left == before);
            EXPECT_EQ(call(scene), 0) << faiss_get_last_error();
          }
          Seen seen = scene.look(true);
          // A call that goes on after a failure makes do with less room to spare.
          if (reached && (code == 0 || keeps_room())) seen.live_bytes = after.live_bytes;
          EXPECT_TRUE(seen == after);
        }
        EXPECT_EQ(blocks_beyond(blocks), 0);
      }
      EXPECT_GT(refusals, 0);
    }
  }
};

TEST_P(Allocations, Create) {
  sweep([](Scene& s) { return faiss_index_factory(&s.made, kDim, s.description, METRIC_L2); });
  sweep([](Scene& s) {
    return nearside_index_new(&s.made, kDim, s.description, METRIC_L2, NEARSIDE_DEVICE_CPU, s.resources);
  });
}

TEST_P(Allocations, Clone) {
  sweep([](Scene& s) { return faiss_clone_index(s.index, &s.made); });
}

TEST_P(Allocations, Add) {
  sweep([](Scene& s) {
    return s.has_ids ? faiss_Index_add_with_ids(s.index, kAdded, s.fresh_rows(), &s.ids[kRows])
                     : faiss_Index_add(s.index, kAdded, s.fresh_rows());
  });
}

TEST_P(Allocations, Upsert) {
  sweep([](Scene& s) { return nearside_index_upsert(s.index, kAdded, s.fresh_rows(), &s.ids[kRows - 5], nullptr); },
        !is_group());  // Putting a member's vectors back takes memory.
}

TEST_P(Allocations, Reserve) {
  sweep([](Scene& s) { return nearside_index_reserve(s.index, 500); });
}

TEST_P(Allocations, Remove) {
  sweep([](Scene& s) { return faiss_Index_remove_ids(s.index, Scene::as_selector(s.selector), nullptr); });
}

TEST_P(Allocations, Search) {
  sweep([](Scene& s) {
    return faiss_Index_search_with_params(s.index, kQueries, s.fresh_rows(), kK, s.params, s.distances.data(),
                                          s.labels.data());
  });
}

TEST_P(Allocations, RangeSearch) {
  sweep([](Scene& s) {
    s.options.params = s.params;
    return nearside_index_range_search(s.index, kQueries, s.fresh_rows(), 1e9F, s.hits, &s.options);
  });
}

TEST_P(Allocations, PrepareAFilter) {
  sweep([](Scene& s) { return nearside_filter_new(&s.filter, s.index, Scene::as_selector(s.selector)); });
}

TEST_P(Allocations, Submit) {
  sweep([](Scene& s) {
    s.options.params = s.params;
    nearside_request* request = nullptr;
    nearside_status status = nearside_index_submit(s.index, kQueries, s.fresh_rows(), kK, s.distances.data(),
                                                   s.labels.data(), &s.options, &request);
    if (status == NEARSIDE_OK) status = nearside_request_wait(request);
    nearside_request_free(request);
    return status;
  });
}

INSTANTIATE_TEST_SUITE_P(Host, Allocations,
                         testing::Values("Flat", "IDMap,Flat", "IDMap2,L2norm,Flat", "IVF2,SQ8", "HNSW2",
                                         "IDMap2,L2norm,IVF1,Flat", "2IDMap2,Flat", "=Flat"),
                         [](const auto& each) {
                           std::string name = each.param;
                           std::erase(name, ',');
                           std::ranges::replace(name, '=', 'R');
                           return name;
                         });

}  // namespace
