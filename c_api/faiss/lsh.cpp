#include "core/indexes/lsh.hpp"
#include "c_api/support/arguments.hpp"
#include "c_api/support/placement.hpp"
#include "faiss/c_api/IndexLSH_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

const Lsh& unwrap_lsh(const FaissIndex* index) {
  return static_cast<const Lsh&>(unwrap_with_engine<Lsh>(index, "an LSH").index->engine());
}

}  // namespace

int faiss_IndexLSH_new(FaissIndexLSH** p_index, idx_t d, int nbits) {
  return faiss_IndexLSH_new_with_options(p_index, d, nbits, 1, 0);
}

int faiss_IndexLSH_new_with_options(FaissIndexLSH** p_index, idx_t d, int nbits, int rotate_data,
                                    int train_thresholds) {
  return construct(p_index, "p_index", [&] {
    const Lsh::Shape shape{nbits, rotate_data != 0, train_thresholds != 0, {}, {}};
    return new IndexHandle(index_of<Lsh>(make_backend(Backend::kCpu, nullptr), checked_dim(d), shape));
  });
}

void faiss_IndexLSH_free(FaissIndexLSH* obj) { faiss_Index_free(obj); }
FaissIndexLSH* faiss_IndexLSH_cast(FaissIndex* index) { return engine_as<Lsh>(index) != nullptr ? index : nullptr; }

int faiss_IndexLSH_nbits(const FaissIndexLSH* index) {
  return guarded_value([&] { return unwrap_lsh(index).shape().bits; });
}

int faiss_IndexLSH_code_size(const FaissIndexLSH* index) {
  return guarded_value([&] { return static_cast<int>(unwrap_lsh(index).code_bytes()); });
}

int faiss_IndexLSH_rotate_data(const FaissIndexLSH* index) {
  return guarded_value([&] { return unwrap_lsh(index).shape().rotate; });
}

int faiss_IndexLSH_train_thresholds(const FaissIndexLSH* index) {
  return guarded_value([&] { return unwrap_lsh(index).shape().train_thresholds; });
}
