#include "core/indexes/flat.hpp"
#include "c_api/faiss/stored_rows.hpp"
#include "c_api/support/arguments.hpp"
#include "c_api/support/placement.hpp"
#include "core/base/metrics.hpp"
#include "faiss/c_api/IndexFlat_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

constexpr Flat::Variant kPlain = Flat::Variant::plain;
constexpr Flat::Variant kNamed = Flat::Variant::named_for_metric;

/// With no `d`, makes the index of Faiss's default constructors.
int new_flat(FaissIndex** p_index, std::optional<idx_t> d, FaissMetricType metric, Flat::Variant variant) {
  return construct(p_index, "p_index", [&] {
    const int dim = d ? checked_dim(*d) : 0;
    const Metric measure = checked_metric(metric);
    const std::shared_ptr<Backend> backend = default_backend();
    return new IndexHandle(index_of<Flat>(is_screened(measure) ? backend : backend->host(), dim, measure, variant));
  });
}

FaissIndex* cast_named(FaissIndex* index, Metric metric) {
  const Flat* flat = engine_as<Flat>(index);
  return flat != nullptr && flat->variant() == kNamed && flat->metric() == metric ? index : nullptr;
}

const Index& unwrap_flat(const FaissIndex* index) { return *unwrap_with_engine<Flat>(index, "a Flat").index; }

}  // namespace

int faiss_IndexFlat_new_with(FaissIndexFlat** p_index, idx_t d, FaissMetricType metric) {
  return new_flat(p_index, d, metric, kPlain);
}

int faiss_IndexFlatIP_new_with(FaissIndexFlatIP** p_index, idx_t d) {
  return new_flat(p_index, d, METRIC_INNER_PRODUCT, kNamed);
}

int faiss_IndexFlatL2_new_with(FaissIndexFlatL2** p_index, idx_t d) { return new_flat(p_index, d, METRIC_L2, kNamed); }

int faiss_IndexFlat_new(FaissIndexFlat** p_index) { return new_flat(p_index, {}, METRIC_L2, kPlain); }
int faiss_IndexFlatIP_new(FaissIndexFlatIP** p_index) { return new_flat(p_index, {}, METRIC_INNER_PRODUCT, kNamed); }
int faiss_IndexFlatL2_new(FaissIndexFlatL2** p_index) { return new_flat(p_index, {}, METRIC_L2, kNamed); }

void faiss_IndexFlat_free(FaissIndexFlat* obj) { faiss_Index_free(obj); }
void faiss_IndexFlatIP_free(FaissIndexFlatIP* obj) { faiss_Index_free(obj); }
void faiss_IndexFlatL2_free(FaissIndexFlatL2* obj) { faiss_Index_free(obj); }

FaissIndexFlat* faiss_IndexFlat_cast(FaissIndex* index) { return engine_as<Flat>(index) != nullptr ? index : nullptr; }
FaissIndexFlatIP* faiss_IndexFlatIP_cast(FaissIndex* index) { return cast_named(index, Metric::inner_product); }
FaissIndexFlatL2* faiss_IndexFlatL2_cast(FaissIndex* index) { return cast_named(index, Metric::l2); }

void faiss_IndexFlat_xb(FaissIndexFlat* index, float** p_xb, size_t* p_size) {
  lend_array(p_xb, "p_xb", p_size, [&] {
    std::span<float> rows;
    unwrap_flat(index).read([&](const Engine& engine) { rows = static_cast<const Flat&>(engine).lend_rows(); });
    return rows;
  });
}

int faiss_IndexFlat_compute_distance_subset(FaissIndex* index, idx_t n, const float* x, idx_t k, float* distances,
                                            const idx_t* labels) {
  return guarded([&] {
    const Index& self = unwrap_flat(index);
    Options().rows(self, n, x);
    checked_k(k);
    checked_array(distances, n, "distances");
    checked_array(labels, n, "labels");
    write_named_distances(self, n, x, k, labels, distances);
  });
}

int faiss_IndexFlat1D_new(FaissIndexFlat1D** p_index) { return new_flat(p_index, 1, METRIC_L1, kPlain); }
int faiss_IndexFlat1D_new_with(FaissIndexFlat1D** p_index, int /*continuous_update*/) {
  return faiss_IndexFlat1D_new(p_index);
}
void faiss_IndexFlat1D_free(FaissIndexFlat1D* obj) { faiss_Index_free(obj); }

FaissIndexFlat1D* faiss_IndexFlat1D_cast(FaissIndex* index) {
  const Flat* flat = engine_as<Flat>(index);
  return flat != nullptr && flat->dim() == 1 && static_cast<int>(flat->metric()) == METRIC_L1 ? index : nullptr;
}

int faiss_IndexFlat1D_update_permutation(FaissIndexFlat1D* index) {
  return guarded([&] { require(faiss_IndexFlat1D_cast(index) != nullptr, "index is not a Flat1D index"); });
}
