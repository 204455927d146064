// The functions that every index has.
#include "c_api/faiss/stored_rows.hpp"
#include "c_api/support/arguments.hpp"
#include "core/backend/caller_arrays.hpp"
#include "core/serving/row_math.hpp"
#include "faiss/c_api/Index_c.h"
#include "faiss/c_api/clone_index_c.h"

using namespace nearside;
using namespace nearside::c_api;

static_assert(static_cast<int>(Metric::l2) == METRIC_L2 &&
              static_cast<int>(Metric::inner_product) == METRIC_INNER_PRODUCT);

int faiss_SearchParameters_new(FaissSearchParameters** p_sp, FaissIDSelector* sel) {
  return construct(p_sp, "p_sp", [&] { return new ParametersHandle(sel); });
}

void faiss_SearchParameters_free(FaissSearchParameters* obj) { destroy<ParametersHandle>(obj, "obj"); }

void faiss_Index_free(FaissIndex* obj) { destroy<IndexHandle>(obj, "obj"); }

int faiss_Index_d(const FaissIndex* index) {
  return guarded_value([&] { return unwrap_index(index).dim(); });
}

int faiss_Index_is_trained(const FaissIndex* index) {
  return guarded_value([&] { return unwrap_index(index).engine().trained() ? 1 : 0; });
}

idx_t faiss_Index_ntotal(const FaissIndex* index) {
  return guarded_value([&] { return unwrap_index(index).size(); });
}

FaissMetricType faiss_Index_metric_type(const FaissIndex* index) {
  return guarded_value([&] { return static_cast<FaissMetricType>(unwrap_index(index).metric()); });
}

int faiss_Index_verbose(const FaissIndex* index) {
  return guarded_value([&] { return unwrap<IndexHandle>(index, "index").verbose ? 1 : 0; });
}

void faiss_Index_set_verbose(FaissIndex* index, int verbose) {
  guarded([&] { unwrap<IndexHandle>(index, "index").verbose = verbose != 0; });
}

int faiss_Index_train(FaissIndex* index, idx_t n, const float* x) {
  return guarded([&] {
    Index& self = unwrap_index(index);
    self.train(Options().rows(self, n, x), {});
  });
}

int faiss_Index_add(FaissIndex* index, idx_t n, const float* x) {
  return guarded([&] {
    Index& self = unwrap_index(index);
    self.add(Options().rows(self, n, x), nullptr, {});
  });
}

int faiss_Index_add_with_ids(FaissIndex* index, idx_t n, const float* x, const idx_t* xids) {
  return guarded([&] {
    Index& self = unwrap_index(index);
    const Rows rows = Options().rows(self, n, x);
    self.add(rows, checked_array(xids, n, "xids"), {});
  });
}

int faiss_Index_search(const FaissIndex* index, idx_t n, const float* x, idx_t k, float* distances, idx_t* labels) {
  return faiss_Index_search_with_params(index, n, x, k, nullptr, distances, labels);
}

int faiss_Index_search_with_params(const FaissIndex* index, idx_t n, const float* x, idx_t k,
                                   const FaissSearchParameters* params, float* distances, idx_t* labels) {
  return guarded([&] {
    const Index& self = unwrap_index(index);
    const Options options(params);
    const Search search = options.search(self, n, x, k, distances, labels);
    checked_array(distances, n, "distances");
    self.search(search, options.selection(n));
  });
}

int faiss_Index_range_search(const FaissIndex* index, idx_t n, const float* x, float radius,
                             FaissRangeSearchResult* result) {
  return guarded([&] { range_search(unwrap_index(index), n, x, radius, result, Options()); });
}

int faiss_Index_assign(FaissIndex* index, idx_t n, const float* x, idx_t* labels, idx_t k) {
  return guarded([&] {
    const Index& self = unwrap_index(index);
    self.search(Options().search(self, n, x, k, nullptr, labels), {});
  });
}

int faiss_Index_reset(FaissIndex* index) {
  return guarded([&] { unwrap_index(index).clear(); });
}

int faiss_Index_remove_ids(FaissIndex* index, const FaissIDSelector* sel, size_t* n_removed) {
  return guarded([&] {
    const int64_t removed = unwrap_index(index).remove(*unwrap_selector(sel, "sel"));
    if (n_removed != nullptr) *n_removed = static_cast<size_t>(removed);
  });
}

int faiss_Index_reconstruct(const FaissIndex* index, idx_t key, float* recons) {
  return guarded([&] {
    const Index& self = unwrap_index(index);
    checked_array(recons, 1, "recons");
    self.require_trained();
    CallerArrays arrays(*self.backend());
    float* out = arrays.output(recons, self.dim());
    read_with(self, arrays, [&](const Engine& engine) { engine.reconstruct({&key, 1}, out); });
  });
}

int faiss_Index_reconstruct_n(const FaissIndex* index, idx_t i0, idx_t ni, float* recons) {
  return guarded([&] {
    const Index& self = unwrap_index(index);
    checked_array(recons, checked_count(ni, "ni"), "recons");
    require(i0 <= INT64_MAX - ni, "i0 + ni is ", i0, " + ", ni, "; the limit is ", INT64_MAX);
    if (ni == 0) return;
    self.require_trained();
    CallerArrays arrays(*self.backend());
    float* out = arrays.output(recons, ni * self.dim());
    read_with(self, arrays, [&](const Engine& engine) { engine.reconstruct_run(i0, ni, out); });
  });
}

int faiss_Index_compute_residual(const FaissIndex* index, const float* x, float* residual, idx_t key) {
  return faiss_Index_compute_residual_n(index, 1, x, residual, &key);
}

int faiss_Index_compute_residual_n(const FaissIndex* index, idx_t n, const float* x, float* residuals,
                                   const idx_t* keys) {
  return guarded([&] {
    const Index& self = unwrap_index(index);
    Options().rows(self, n, x);
    checked_array(residuals, n, "residuals");
    checked_array(keys, n, "keys");
    if (n > 0) self.require_trained();
    CallerArrays arrays(*self.backend());
    const float* vectors = arrays.input(x, n * self.dim());
    const idx_t* ids = arrays.input(keys, n);
    float* out = arrays.output(residuals, n * self.dim());
    read_with(self, arrays, [&](const Engine& engine) { compute_residuals(engine, vectors, n, ids, out); });
  });
}

int faiss_Index_sa_code_size(const FaissIndex* index, size_t* size) {
  return guarded([&] { pointee(size, "size") = unwrap_index(index).engine().code_bytes(); });
}

int faiss_Index_sa_encode(const FaissIndex* index, idx_t n, const float* x, uint8_t* bytes) {
  return guarded([&] {
    const Index& self = unwrap_index(index);
    const Rows rows = Options().rows(self, n, x);
    checked_array(bytes, n, "bytes");
    self.require_trained();
    if (n == 0) return;
    CallerArrays arrays(*self.backend());
    const Rows vectors = arrays.input(rows);
    uint8_t* out = arrays.output(bytes, n * static_cast<int64_t>(self.engine().code_bytes()));
    arrays.run([&](const CallOptions& /*options*/) {
      use_trained_snapshot(self, [&](const Engine& engine) { engine.encode(vectors, out); });
    });
  });
}

int faiss_Index_sa_decode(const FaissIndex* index, idx_t n, const uint8_t* bytes, float* x) {
  return guarded([&] {
    const Index& self = unwrap_index(index);
    Options().rows(self, n, x);
    checked_array(bytes, n, "bytes");
    self.require_trained();
    if (n == 0) return;
    CallerArrays arrays(*self.backend());
    const uint8_t* codes = arrays.input(bytes, n * static_cast<int64_t>(self.engine().code_bytes()));
    float* out = arrays.output(x, n * self.dim());
    arrays.run([&](const CallOptions& /*options*/) {
      use_trained_snapshot(self, [&](const Engine& engine) { engine.decode(codes, n, out); });
    });
  });
}

int faiss_clone_index(const FaissIndex* index, FaissIndex** p_out) {
  return construct(p_out, "p_out", [&] {
    const Index& self = unwrap_index(index);
    return new IndexHandle(self.copy_to({.backend = self.backend(), .keep_groups = true}));
  });
}
