// What the handles of indexes, and of the things passed to them, hold.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "c_api/handle.hpp"
#include "core/index.hpp"
#include "faiss/c_api/Index_c.h"

namespace nearside::c_api {

struct IndexHandle : HandleOf<Kind::index> {
  /// Makes and owns a handle for the inner index or the quantizer, if there is one.
  explicit IndexHandle(std::shared_ptr<Index> whole);
  /// Borrows that handle.
  IndexHandle(std::shared_ptr<Index> wrapper, IndexHandle& wrapped) : index(std::move(wrapper)), inner(&wrapped) {}
  ~IndexHandle();

  std::shared_ptr<Index> index;
  IndexHandle* inner = nullptr;
  std::atomic<bool> owns_inner = false;
  std::atomic<bool> verbose = false;
};

struct SelectorHandle : HandleOf<Kind::selector> {
  explicit SelectorHandle(SelectorPtr made) : selector(std::move(made)) {}
  SelectorPtr selector;
};

struct ParametersHandle : HandleOf<Kind::search_parameters> {
  struct ForLists {
    size_t probes = 1;
    size_t most_scanned = 0;
    size_t most_lists = 0;
    bool fill_results = false;
    size_t most_empty_lists = 0;
  };

  /// `sel` may be null.
  explicit ParametersHandle(const FaissIDSelector* sel);

  const FaissIDSelector* given;
  SelectorPtr selector;
  std::optional<ForLists> lists;
};

struct FilterHandle : HandleOf<Kind::filter> {
  explicit FilterHandle(std::shared_ptr<const Filter> made) : filter(std::move(made)) {}
  std::shared_ptr<const Filter> filter;
};

struct RangeResultHandle : HandleOf<Kind::range_result> {
  /// Replaces the hits, which are for at most `queries` queries. Limits that were lent stay where they are.
  void fill(RangeHits hits);

  size_t queries = 0;
  std::vector<size_t> limits;
  bool filled = false;
  std::vector<int64_t> labels;
  std::vector<float> distances;
};

inline Index& unwrap_index(const FaissIndex* index, const char* name = "index") {
  return *unwrap<IndexHandle>(index, name).index;
}

inline const SelectorPtr& unwrap_selector(const void* selector, const char* name) {
  return unwrap<SelectorHandle>(selector, name).selector;
}

inline FaissIndex* new_index_handle(std::shared_ptr<Index> index) {
  return wrap<FaissIndex>(new IndexHandle(std::move(index)));
}

/// The engine of an index, for its members that need no lock, or null if `index` is not a handle of one of that class.
template <typename Class>
const Class* engine_as(const FaissIndex* index) noexcept {
  const IndexHandle* handle = try_unwrap<IndexHandle>(index);
  return handle != nullptr ? dynamic_cast<const Class*>(&handle->index->engine()) : nullptr;
}

}  // namespace nearside::c_api
