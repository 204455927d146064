// What the handles of indexes, and of the things passed to them, hold.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "c_api/support/handle.hpp"
#include "core/quantize/transform.hpp"
#include "core/serving/index.hpp"
#include "faiss/c_api/IndexBinary_c.h"

namespace nearside::c_api {

struct TransformHandle : HandleOf<Kind::transform> {
  explicit TransformHandle(Transform made) { shared->transform = std::move(made); }
  const std::shared_ptr<SharedTransform> shared = std::make_shared<SharedTransform>();
  std::atomic<bool> verbose = false;
};

/// Behind a FaissScalarQuantizer. It is a member of its index's handle.
struct ScalarCodeHandle : HandleOf<Kind::scalar_code> {
  explicit ScalarCodeHandle(const std::shared_ptr<Index>& of) : index(of) {}
  const std::shared_ptr<Index>& index;
};

struct IndexHandle : HandleOf<Kind::index> {
  /// Makes and owns a handle for the inner index, the quantizer or each member, if there is one.
  explicit IndexHandle(std::shared_ptr<Index> whole);
  /// Borrows `wrapped` as the inner handle.
  IndexHandle(std::shared_ptr<Index> wrapper, IndexHandle& wrapped)
      : index(std::move(wrapper)), inner(&wrapped), may_be_durable(false) {}
  ~IndexHandle() {
    if (index && may_be_durable) index->close_journal();  // A submitted search may keep the index for longer.
    if (!owns_inner) return;
    delete inner;
    for (const IndexHandle* member : members) delete member;
    for (const TransformHandle* transform : transforms) delete transform;
  }

  std::shared_ptr<Index> index;
  IndexHandle* inner = nullptr;
  const bool may_be_durable = true;  ///< A wrapper never is, though one that was refused holds an index that is.
  std::atomic<bool> owns_inner = false;
  std::atomic<bool> verbose = false;
  std::mutex members_mutex;
  std::vector<IndexHandle*> members;         ///< Shards or replicas, owned as an inner handle is.
  std::vector<TransformHandle*> transforms;  ///< Owned if the inner handle is.
  ScalarCodeHandle code{index};
};

struct BinaryHandle : HandleOf<Kind::binary_index> {
  /// Makes and owns a handle for the quantizer, if there is one.
  explicit BinaryHandle(std::shared_ptr<Index> whole);
  ~BinaryHandle() {
    if (owns_quantizer) delete quantizer;
  }

  std::shared_ptr<Index> index;
  BinaryHandle* quantizer = nullptr;
  std::atomic<bool> owns_quantizer = true;
  std::atomic<bool> verbose = false;
  std::atomic<bool> use_heap = true;
  std::atomic<bool> by_list = false;
};

using SelectorHandle = Holder<Kind::selector, SelectorPtr>;
using FilterHandle = Holder<Kind::filter, std::shared_ptr<const Filter>>;

struct ParametersHandle : HandleOf<Kind::search_parameters> {
  struct ForLists {
    size_t probes = 1;
    size_t max_codes = 0;
    size_t max_lists = 0;
    bool ensure_topk_full = false;
    size_t max_empty_lists = 0;
  };

  struct ForGraphs {
    int width = 16;
    bool relative = true;
    bool bounded = true;
  };

  /// `sel` may be null.
  explicit ParametersHandle(const FaissIDSelector* sel)
      : given(sel), selector(sel != nullptr ? unwrap<SelectorHandle>(sel, "sel").value : nullptr) {}

  const FaissIDSelector* given;
  SelectorPtr selector;
  std::optional<ForLists> lists;
  std::optional<ForGraphs> graphs;
};

struct RangeResultHandle : HandleOf<Kind::range_result> {
  /// Replaces the hits, which are for at most `queries` queries. Pointers to `lims` stay valid.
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

inline Index& unwrap_binary(const FaissIndexBinary* index, const char* name = "index") {
  return *unwrap<BinaryHandle>(index, name).index;
}

inline const SelectorPtr& unwrap_selector(const void* selector, const char* name) {
  return unwrap<SelectorHandle>(selector, name).value;
}

inline FaissIndex* new_index_handle(std::shared_ptr<Index> index) {
  return wrap<FaissIndex>(new IndexHandle(std::move(index)));
}

/// Calls use(const Engine&) with the latest snapshot, which must be trained. It takes no lock.
template <typename Use>
void use_trained_snapshot(const Index& index, Use use) {
  const InUse mark = index.mark_in_use();
  const std::shared_ptr<const Engine> engine = index.snapshot();
  Index::require_trained(*engine);
  use(*engine);
}

/// The engine of an index, for its members that need no lock, or null if `index` is not a handle of one of that class.
template <typename Class>
const Class* engine_as(const FaissIndex* index) noexcept {
  const IndexHandle* handle = try_unwrap<IndexHandle>(index);
  return handle != nullptr ? dynamic_cast<const Class*>(&handle->index->engine()) : nullptr;
}

/// The handle of an index whose engine is a `Class`. `kind` names the class in the refusal, as in "a Flat".
template <typename Class>
IndexHandle& unwrap_with_engine(const FaissIndex* index, const char* kind) {
  auto& handle = unwrap<IndexHandle>(index, "index");
  require(engine_as<Class>(index) != nullptr, "index is not ", kind, " index");
  return handle;
}

}  // namespace nearside::c_api
