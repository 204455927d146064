/*
 * Maps from vectors of d_in elements to vectors of d_out: each at most 16,384 for a matrix, and otherwise 65,536. By
 * themselves they run on the CPU, and copy arrays that are in device memory; in front of an index they run on its
 * device. Any thread may call. Applying one gives a vector the same bits on every device and in any batch.
 */
#ifndef FAISS_VECTOR_TRANSFORM_C_H
#define FAISS_VECTOR_TRANSFORM_C_H

#include "faiss_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissVectorTransform_H FaissVectorTransform;
typedef struct FaissVectorTransform_H FaissLinearTransform;
typedef struct FaissVectorTransform_H FaissRandomRotationMatrix;
typedef struct FaissVectorTransform_H FaissPCAMatrix;
typedef struct FaissVectorTransform_H FaissITQMatrix;
typedef struct FaissVectorTransform_H FaissITQTransform;
typedef struct FaissVectorTransform_H FaissOPQMatrix;
typedef struct FaissVectorTransform_H FaissRemapDimensionsTransform;
typedef struct FaissVectorTransform_H FaissNormalizationTransform;
typedef struct FaissVectorTransform_H FaissCenteringTransform;

FAISS_C_API int faiss_VectorTransform_is_trained(const FaissVectorTransform* vt);
FAISS_C_API int faiss_VectorTransform_d_in(const FaissVectorTransform* vt);
FAISS_C_API int faiss_VectorTransform_d_out(const FaissVectorTransform* vt);
/** Learns from a sample of the n * d_in floats of `x`. */
FAISS_C_API int faiss_VectorTransform_train(FaissVectorTransform* vt, idx_t n, const float* x);

/** Writes n * d_out floats. A row with NaN or infinity becomes NaN. After a failure, as before training, all are NaN.
 */
FAISS_C_API void faiss_VectorTransform_apply_noalloc(const FaissVectorTransform* vt, idx_t n, const float* x,
                                                     float* xt);
/** The same into an array that the caller releases with free(), or NULL after a failure. */
FAISS_C_API float* faiss_VectorTransform_apply(const FaissVectorTransform* vt, idx_t n, const float* x);
/** Undoes it as far as can be. ITQ, and a matrix that is not orthonormal, set the error and give NaN. */
FAISS_C_API void faiss_VectorTransform_reverse_transform(const FaissVectorTransform* vt, idx_t n, const float* xt,
                                                         float* x);

/* A linear transform is y = A x + b: a rotation, a PCA, an OPQ or an ITQ matrix. */
/** Writes the transpose of A times y - b. */
FAISS_C_API void faiss_LinearTransform_transform_transpose(const FaissLinearTransform* vt, idx_t n, const float* y,
                                                           float* x);
FAISS_C_API int faiss_LinearTransform_have_bias(const FaissLinearTransform* vt);
/** Computed from A on each call, so the function after it has no effect. */
FAISS_C_API int faiss_LinearTransform_is_orthonormal(const FaissLinearTransform* vt);
FAISS_C_API void faiss_LinearTransform_set_is_orthonormal(FaissLinearTransform* vt);

/** Training draws the rotation, and reads no vectors. */
FAISS_C_API int faiss_RandomRotationMatrix_new_with(FaissRandomRotationMatrix** p_vt, int d_in, int d_out);

/** Scales each direction by its eigenvalue to `eigen_power`: 0 leaves it, and -0.5 whitens. */
FAISS_C_API int faiss_PCAMatrix_new_with(FaissPCAMatrix** p_vt, int d_in, int d_out, float eigen_power,
                                         int random_rotation);
FAISS_C_API float faiss_PCAMatrix_eigen_power(const FaissPCAMatrix* vt);
FAISS_C_API int faiss_PCAMatrix_random_rotation(const FaissPCAMatrix* vt);
/**
 * Unless it is 0, the next training deals the directions to so many runs of the output, with about equal variance in
 * each, which suits a PQ with that many subspaces. It must divide `d_out`, and excludes a random rotation.
 */
FAISS_C_API int faiss_PCAMatrix_balanced_bins(const FaissPCAMatrix* vt);
FAISS_C_API void faiss_PCAMatrix_set_balanced_bins(FaissPCAMatrix* vt, int balanced_bins);

/** Iterative quantization: a rotation that minimises the error of keeping only a vector's signs. */
FAISS_C_API int faiss_ITQMatrix_new_with(FaissITQMatrix** p_vt, int d);
/** The same after centring, scaling to unit length and, with `do_pca`, a PCA. Without one, d_out is d_in. */
FAISS_C_API int faiss_ITQTransform_new_with(FaissITQTransform** p_vt, int d_in, int d_out, int do_pca);
FAISS_C_API int faiss_ITQTransform_do_pca(const FaissITQTransform* vt);

/** A rotation to `d2` dimensions, or with -1 to `d`, that suits PQ with `M` subspaces. */
FAISS_C_API int faiss_OPQMatrix_new_with(FaissOPQMatrix** p_vt, int d, int M, int d2);
/** Training iterations, by default 50. */
FAISS_C_API int faiss_OPQMatrix_niter(const FaissOPQMatrix* vt);
FAISS_C_API void faiss_OPQMatrix_set_niter(FaissOPQMatrix* vt, int niter);
/** Iterations of PQ's k-means within each training iteration, by default 4. */
FAISS_C_API int faiss_OPQMatrix_niter_pq(const FaissOPQMatrix* vt);
FAISS_C_API void faiss_OPQMatrix_set_niter_pq(FaissOPQMatrix* vt, int niter_pq);
/** Stored, and has no effect. */
FAISS_C_API int faiss_OPQMatrix_verbose(const FaissOPQMatrix* vt);
FAISS_C_API void faiss_OPQMatrix_set_verbose(FaissOPQMatrix* vt, int verbose);

/** Drops dimensions or adds zeros: evenly among the others with `uniform`, and otherwise at the end. */
FAISS_C_API int faiss_RemapDimensionsTransform_new_with(FaissRemapDimensionsTransform** p_vt, int d_in, int d_out,
                                                        int uniform);
/** Scales to unit length; `norm` must be 2. */
FAISS_C_API int faiss_NormalizationTransform_new_with(FaissNormalizationTransform** p_vt, int d, float norm);
FAISS_C_API float faiss_NormalizationTransform_norm(const FaissNormalizationTransform* vt);
/** Subtracts the mean of the training vectors. */
FAISS_C_API int faiss_CenteringTransform_new_with(FaissCenteringTransform** p_vt, int d);

/* Each frees a transform of any kind. */
FAISS_C_API void faiss_VectorTransform_free(FaissVectorTransform* obj);
FAISS_C_API void faiss_LinearTransform_free(FaissLinearTransform* obj);
FAISS_C_API void faiss_RandomRotationMatrix_free(FaissRandomRotationMatrix* obj);
FAISS_C_API void faiss_PCAMatrix_free(FaissPCAMatrix* obj);
FAISS_C_API void faiss_ITQMatrix_free(FaissITQMatrix* obj);
FAISS_C_API void faiss_ITQTransform_free(FaissITQTransform* obj);
FAISS_C_API void faiss_OPQMatrix_free(FaissOPQMatrix* obj);
FAISS_C_API void faiss_RemapDimensionsTransform_free(FaissRemapDimensionsTransform* obj);
FAISS_C_API void faiss_NormalizationTransform_free(FaissNormalizationTransform* obj);
FAISS_C_API void faiss_CenteringTransform_free(FaissCenteringTransform* obj);

#ifdef __cplusplus
}
#endif

#endif
