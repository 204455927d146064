#include "core/indexes/refine.hpp"
#include "c_api/support/handles.hpp"
#include "faiss/c_api/IndexFlat_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

IndexHandle& unwrap_refined(const FaissIndex* index) { return unwrap_with_engine<RefineIndex>(index, "an RFlat"); }

}  // namespace

int faiss_IndexRefineFlat_new(FaissIndexRefineFlat** p_index, FaissIndex* base_index) {
  return construct(p_index, "p_index", [&] {
    auto& base = unwrap<IndexHandle>(base_index, "base_index");
    return new IndexHandle(index_of<RefineIndex>(base.index, /*unit_length=*/false), base);
  });
}

void faiss_IndexRefineFlat_free(FaissIndexRefineFlat* obj) { faiss_Index_free(obj); }

FaissIndexRefineFlat* faiss_IndexRefineFlat_cast(FaissIndex* index) {
  const auto* refined = engine_as<RefineIndex>(index);
  return refined != nullptr && refined->is_flat() ? index : nullptr;
}

int faiss_IndexRefineFlat_own_fields(const FaissIndexRefineFlat* index) {
  return guarded_value([&] { return unwrap_refined(index).owns_inner ? 1 : 0; });
}

void faiss_IndexRefineFlat_set_own_fields(FaissIndexRefineFlat* index, int own_fields) {
  guarded([&] { unwrap_refined(index).owns_inner = own_fields != 0; });
}

float faiss_IndexRefineFlat_k_factor(const FaissIndexRefineFlat* index) {
  return guarded_value([&] { return layer_of<RefineIndex>(*unwrap_refined(index).index)->factor(); });
}

void faiss_IndexRefineFlat_set_k_factor(FaissIndexRefineFlat* index, float k_factor) {
  guarded([&] { unwrap_refined(index).index->set_parameter("k_factor_rf", k_factor); });
}
