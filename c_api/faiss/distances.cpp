#include <atomic>
#include <cmath>

#include "c_api/support/arguments.hpp"
#include "c_api/support/placement.hpp"
#include "core/backend/operations.hpp"
#include "core/base/float_mode.hpp"
#include "core/base/parallel.hpp"
#include "faiss/c_api/utils/distances_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

constexpr int64_t kLongestVector = int64_t{1} << 30;

// With Faiss's defaults.
std::atomic<int> blas_threshold = 128000;
std::atomic<int> blas_query_bs = 4096;
std::atomic<int> blas_database_bs = 1024;
std::atomic<int> min_k_reservoir = 100;

/// These functions return no status, so they take any length rather than only those of an index.
int checked_length(int64_t d) { return static_cast<int>(checked_range(d, 0, kLongestVector, "d")); }

void distances_to_rows(Metric metric, int dim, const float* query, const float* rows, int64_t count, int64_t stride,
                       float* out) {
  if (dim == 0) return static_cast<void>(std::fill_n(out, count, 0.0F));
  const DefaultFloatMode mode;
  std::array<const float*, 32> some;
  for (int64_t first = 0; first < count; first += some.size()) {
    const size_t length = std::min<size_t>(some.size(), count - first);
    for (size_t i = 0; i < length; ++i) some[i] = rows + (first + i) * stride;
    shared_host().host_math().distances(metric, dim, query, {some.data(), length}, out + first);
  }
}

void one_to_many(Metric metric, float* out, const float* x, const float* y, size_t d, size_t ny) {
  guarded([&] {
    const int dim = checked_length(static_cast<int64_t>(d));
    const int64_t count = checked_count(static_cast<idx_t>(ny), "ny");
    distances_to_rows(metric, dim, checked_array(x, count, "x"), checked_array(y, count, "y"), count, dim,
                      checked_array(out, count, "the output"));
  });
}

void write_norms(float* norms, const float* x, size_t d, size_t nx, bool squared) {
  guarded([&] {
    const int dim = checked_length(static_cast<int64_t>(d));
    const int64_t count = checked_count(static_cast<idx_t>(nx), "nx");
    const std::vector<float> origin(dim);
    distances_to_rows(Metric::l2, dim, origin.data(), checked_array(x, count, "x"), count, dim,
                      checked_array(norms, count, "norms"));
    if (!squared) std::transform(norms, norms + count, norms, [](float value) { return std::sqrt(value); });
  });
}

int64_t checked_stride(int64_t stride, int64_t dense, const char* name) {
  require(stride == -1 || (stride >= dense && stride <= INT32_MAX), name, " is ", stride, "; it must be -1, or from ",
          dense, " to ", INT32_MAX);
  return stride == -1 ? dense : stride;
}

}  // namespace

void faiss_pairwise_L2sqr(int64_t d, int64_t nq, const float* xq, int64_t nb, const float* xb, float* dis, int64_t ldq,
                          int64_t ldb, int64_t ldd) {
  guarded([&] {
    const int dim = checked_length(d);
    if (checked_count(nq, "nq") == 0 || checked_count(nb, "nb") == 0) return;
    checked_array(xq, 1, "xq");
    checked_array(xb, 1, "xb");
    checked_array(dis, 1, "dis");
    ldq = checked_stride(ldq, dim, "ldq");
    ldb = checked_stride(ldb, dim, "ldb");
    ldd = checked_stride(ldd, nb, "ldd");
    parallel_for(nq, [&](int64_t i) { distances_to_rows(Metric::l2, dim, xq + i * ldq, xb, nb, ldb, dis + i * ldd); });
  });
}

void faiss_pairwise_L2sqr_with_defaults(int64_t d, int64_t nq, const float* xq, int64_t nb, const float* xb,
                                        float* dis) {
  faiss_pairwise_L2sqr(d, nq, xq, nb, xb, dis, -1, -1, -1);
}

void faiss_fvec_inner_products_ny(float* ip, const float* x, const float* y, size_t d, size_t ny) {
  one_to_many(Metric::inner_product, ip, x, y, d, ny);
}

void faiss_fvec_L2sqr_ny(float* dis, const float* x, const float* y, size_t d, size_t ny) {
  one_to_many(Metric::l2, dis, x, y, d, ny);
}

float faiss_fvec_norm_L2sqr(const float* x, size_t d) {
  float norm = 0;
  write_norms(&norm, x, d, 1, /*squared=*/true);
  return norm;
}

void faiss_fvec_norms_L2(float* norms, const float* x, size_t d, size_t nx) { write_norms(norms, x, d, nx, false); }
void faiss_fvec_norms_L2sqr(float* norms, const float* x, size_t d, size_t nx) { write_norms(norms, x, d, nx, true); }

void faiss_fvec_renorm_L2(size_t d, size_t nx, float* x) {
  guarded([&] {
    const int64_t count = checked_count(static_cast<idx_t>(nx), "nx");
    if (d == 0) return;
    Rows rows = Rows::dense(checked_array(x, count, "x"), count, checked_length(static_cast<int64_t>(d)));
    rows.unit_length = true;
    shared_host().dense().convert(rows, x, /*check=*/false, {});
  });
}

int faiss_get_distance_compute_blas_threshold() { return blas_threshold; }
void faiss_set_distance_compute_blas_threshold(int value) { blas_threshold = value; }
int faiss_get_distance_compute_blas_query_bs() { return blas_query_bs; }
void faiss_set_distance_compute_blas_query_bs(int value) { blas_query_bs = value; }
int faiss_get_distance_compute_blas_database_bs() { return blas_database_bs; }
void faiss_set_distance_compute_blas_database_bs(int value) { blas_database_bs = value; }
int faiss_get_distance_compute_min_k_reservoir() { return min_k_reservoir; }
void faiss_set_distance_compute_min_k_reservoir(int value) { min_k_reservoir = value; }
