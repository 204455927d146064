/* Arithmetic on vectors in host memory, on the CPU. Distances have the bits that a search gives. */
#ifndef FAISS_DISTANCES_C_H
#define FAISS_DISTANCES_C_H

#include "../faiss_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/** L2 from each of `nq` rows to each of `nb`. `ldq`, `ldb` and `ldd` are the floats from a row to the next, or -1. */
FAISS_C_API void faiss_pairwise_L2sqr(int64_t d, int64_t nq, const float* xq, int64_t nb, const float* xb, float* dis,
                                      int64_t ldq, int64_t ldb, int64_t ldd);
FAISS_C_API void faiss_pairwise_L2sqr_with_defaults(int64_t d, int64_t nq, const float* xq, int64_t nb, const float* xb,
                                                    float* dis);

/** From `x` to each of the `ny` rows of `y`. */
FAISS_C_API void faiss_fvec_inner_products_ny(float* ip, const float* x, const float* y, size_t d, size_t ny);
FAISS_C_API void faiss_fvec_L2sqr_ny(float* dis, const float* x, const float* y, size_t d, size_t ny);

FAISS_C_API float faiss_fvec_norm_L2sqr(const float* x, size_t d);
FAISS_C_API void faiss_fvec_norms_L2(float* norms, const float* x, size_t d, size_t nx);
FAISS_C_API void faiss_fvec_norms_L2sqr(float* norms, const float* x, size_t d, size_t nx);
/** Scales each row to unit length, as "L2norm" does. A row of zeros stays as it is. */
FAISS_C_API void faiss_fvec_renorm_L2(size_t d, size_t nx, float* x);

/* Settings of Faiss's own flat search. They keep their values, and have no effect. */
FAISS_C_API int faiss_get_distance_compute_blas_threshold(void);
FAISS_C_API void faiss_set_distance_compute_blas_threshold(int value);
FAISS_C_API int faiss_get_distance_compute_blas_query_bs(void);
FAISS_C_API void faiss_set_distance_compute_blas_query_bs(int value);
FAISS_C_API int faiss_get_distance_compute_blas_database_bs(void);
FAISS_C_API void faiss_set_distance_compute_blas_database_bs(int value);
FAISS_C_API int faiss_get_distance_compute_min_k_reservoir(void);
FAISS_C_API void faiss_set_distance_compute_min_k_reservoir(int value);

#ifdef __cplusplus
}
#endif

#endif
