#include "core/indexes/pre_transform.hpp"
#include "c_api/support/handles.hpp"
#include "c_api/support/placement.hpp"
#include "core/indexes/flat.hpp"
#include "core/indexes/ivf.hpp"
#include "faiss/c_api/IndexPreTransform_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

IndexHandle& unwrap_chain(const FaissIndex* index) { return unwrap_with_engine<PreTransform>(index, "a PreTransform"); }

size_t count_transforms(const Index& index) {
  size_t count = 0;
  const std::shared_ptr<const Engine> engine = index.snapshot();
  for (const auto* front = layer_of<PreTransform>(*engine); front != nullptr;
       front = layer_of<PreTransform>(*front->inner_engine())) {
    count += front->transforms().size();
  }
  return count;
}

/// Wraps the handle's index in one more PreTransform.
void prepend(IndexHandle& handle, FaissVectorTransform* ltrans) {
  auto& transform = unwrap<TransformHandle>(ltrans, "ltrans");
  require(count_transforms(*handle.index) < kMaxTransforms, "index already has the limit of ", kMaxTransforms,
          " transforms");
  std::vector<Transform> copy;
  {
    const std::lock_guard lock(transform.shared->mutex);
    copy.push_back(transform.shared->transform);
  }
  if (const auto* coded = layer_of<CodedEngine>(*handle.index)) require_codable(copy[0], *coded->encoder_settings());
  handle.transforms.reserve(handle.transforms.size() + 1);
  handle.index = index_of<PreTransform>(std::move(copy), handle.index, transform.shared);
  handle.transforms.push_back(&transform);
}

}  // namespace

int faiss_IndexPreTransform_new_with_transform(FaissIndexPreTransform** p_index, FaissVectorTransform* ltrans,
                                               FaissIndex* index) {
  return construct(p_index, "p_index", [&] {
    auto& inner = unwrap<IndexHandle>(index, "index");
    auto handle = std::make_unique<IndexHandle>(inner.index, inner);
    prepend(*handle, ltrans);
    return handle.release();
  });
}

int faiss_IndexPreTransform_new_with(FaissIndexPreTransform** p_index, FaissIndex* index) {
  return construct(p_index, "p_index", [&] {
    auto& inner = unwrap<IndexHandle>(index, "index");
    return new IndexHandle(index_of<PreTransform>(std::vector<Transform>(), inner.index), inner);
  });
}

int faiss_IndexPreTransform_new(FaissIndexPreTransform** p_index) {
  return construct(p_index, "p_index", [&] {
    const auto inner = index_of<Flat>(default_backend(), 0, Metric::l2, Flat::Variant::plain);
    return new IndexHandle(index_of<PreTransform>(std::vector<Transform>(), inner));
  });
}

int faiss_IndexPreTransform_prepend_transform(FaissIndexPreTransform* index, FaissVectorTransform* ltrans) {
  return guarded([&] { prepend(unwrap_chain(index), ltrans); });
}

void faiss_IndexPreTransform_free(FaissIndexPreTransform* obj) { faiss_Index_free(obj); }

FaissIndexPreTransform* faiss_IndexPreTransform_cast(FaissIndex* index) {
  return engine_as<PreTransform>(index) != nullptr ? index : nullptr;
}

FaissIndex* faiss_IndexPreTransform_index(const FaissIndexPreTransform* index) {
  return guarded_value([&] { return wrap<FaissIndex>(unwrap_chain(index).inner); });
}

int faiss_IndexPreTransform_own_fields(const FaissIndexPreTransform* index) {
  return guarded_value([&] { return unwrap_chain(index).owns_inner.load(); });
}

void faiss_IndexPreTransform_set_own_fields(FaissIndexPreTransform* index, int own_fields) {
  guarded([&] { unwrap_chain(index).owns_inner = own_fields != 0; });
}
