/*
 * Indexes that store each element of a vector in 1 to 16 bits. A value past a trained range gets the nearest code. The
 * other types refuse a whole add, upsert or encoding, naming row and column, if a value would round to infinity, or for
 * the direct types is not one of their whole numbers.
 */
#ifndef FAISS_INDEX_SCALAR_QUANTIZER_C_H
#define FAISS_INDEX_SCALAR_QUANTIZER_C_H

#include "IndexIVF_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissIndex_H FaissIndexScalarQuantizer;
typedef struct FaissIndex_H FaissIndexIVFScalarQuantizer;

/** Indexes take those from 0 to 8 and from 10 to 14; the others are refused as unsupported. */
typedef enum FaissQuantizerType FAISS_C_ANY_INT {
  QT_8bit = 0, /**< An even grid over each dimension's trained range, like QT_6bit and QT_4bit. */
  QT_4bit = 1,
  QT_8bit_uniform = 2, /**< One range for all dimensions, like the next. */
  QT_4bit_uniform = 3,
  QT_fp16 = 4,
  QT_8bit_direct = 5, /**< The whole numbers from 0 to 255. */
  QT_6bit = 6,
  QT_bf16 = 7,
  QT_8bit_direct_signed = 8, /**< Those from -128 to 127. */
  QT_0bit = 9,
  QT_1bit_tqmse = 10, /**< Fixed levels for rotated vectors of unit length, like the next four. */
  QT_2bit_tqmse = 11,
  QT_3bit_tqmse = 12,
  QT_4bit_tqmse = 13,
  QT_8bit_tqmse = 14,
  QT_2bit_tq = 15,
  QT_3bit_tq = 16,
  QT_4bit_tq = 17,
  QT_5bit_tq = 18,
  QT_1bit_eden = 19,
  QT_2bit_eden = 20,
  QT_3bit_eden = 21,
  QT_4bit_eden = 22,
  QT_5bit_eden = 23,
  QT_6bit_eden = 24,
  QT_7bit_eden = 25,
  QT_8bit_eden = 26,
  QT_count = 27
} FaissQuantizerType;

/** Makes an index that scans all its codes. A vector's id is its position. */
FAISS_C_API int faiss_IndexScalarQuantizer_new_with(FaissIndexScalarQuantizer** p_index, idx_t d, FaissQuantizerType qt,
                                                    FaissMetricType metric);
FAISS_C_API void faiss_IndexScalarQuantizer_free(FaissIndexScalarQuantizer* obj);
FAISS_C_API FaissIndexScalarQuantizer* faiss_IndexScalarQuantizer_cast(FaissIndex* index);

/**
 * Like faiss_IndexIVFFlat_new_with_metric(), with codes. With `encode_residual` they are those of each vector's
 * difference from its centroid, except that the direct types always code the vector itself, which they hold exactly.
 * The first form means L2 and residuals.
 */
FAISS_C_API int faiss_IndexIVFScalarQuantizer_new_with(FaissIndexIVFScalarQuantizer** p_index, FaissIndex* quantizer,
                                                       idx_t d, size_t nlist, FaissQuantizerType qt);
FAISS_C_API int faiss_IndexIVFScalarQuantizer_new_with_metric(FaissIndexIVFScalarQuantizer** p_index,
                                                              FaissIndex* quantizer, size_t d, size_t nlist,
                                                              FaissQuantizerType qt, FaissMetricType metric,
                                                              int encode_residual);

/* As in IndexIVF_c.h, for this kind alone. */
FAISS_C_API void faiss_IndexIVFScalarQuantizer_free(FaissIndexIVFScalarQuantizer* obj);
FAISS_C_API FaissIndexIVFScalarQuantizer* faiss_IndexIVFScalarQuantizer_cast(FaissIndex* index);
FAISS_C_API size_t faiss_IndexIVFScalarQuantizer_nlist(const FaissIndexIVFScalarQuantizer* index);
FAISS_C_API size_t faiss_IndexIVFScalarQuantizer_nprobe(const FaissIndexIVFScalarQuantizer* index);
FAISS_C_API void faiss_IndexIVFScalarQuantizer_set_nprobe(FaissIndexIVFScalarQuantizer* index, size_t nprobe);
FAISS_C_API FaissIndex* faiss_IndexIVFScalarQuantizer_quantizer(const FaissIndexIVFScalarQuantizer* index);
FAISS_C_API int faiss_IndexIVFScalarQuantizer_own_fields(const FaissIndexIVFScalarQuantizer* index);
FAISS_C_API void faiss_IndexIVFScalarQuantizer_set_own_fields(FaissIndexIVFScalarQuantizer* index, int own_fields);

/** As faiss_IndexIVFFlat_add_core(). */
FAISS_C_API int faiss_IndexIVFScalarQuantizer_add_core(FaissIndexIVFScalarQuantizer* index, idx_t n, const float* x,
                                                       const idx_t* xids, const idx_t* precomputed_idx);

/** Each makes an index with d = 0, which refuses vectors and queries. */
FAISS_C_API int faiss_IndexScalarQuantizer_new(FaissIndexScalarQuantizer** p_index);
FAISS_C_API int faiss_IndexIVFScalarQuantizer_new(FaissIndexIVFScalarQuantizer** p_index);

/** How training finds the range of a dimension, with an argument that is at first 0. */
typedef enum FaissRangeStat FAISS_C_ANY_INT {
  RS_minmax = 0,    /**< [min, max], widened at each end by the argument times (max - min). */
  RS_meanstd = 1,   /**< The mean, give or take the argument times the standard deviation. */
  RS_quantiles = 2, /**< Drops that fraction, the argument, of the values at each end. */
  RS_optim = 3      /**< Training refuses it as unsupported. */
} FaissRangeStat;

/** An index's scalar quantizer. It is borrowed, and valid for as long as the index lives. */
typedef struct FaissScalarQuantizer_H FaissScalarQuantizer;
FAISS_C_API FaissScalarQuantizer* faiss_IndexScalarQuantizer_sq(FaissIndexScalarQuantizer* index);
FAISS_C_API FaissScalarQuantizer* faiss_IndexIVFScalarQuantizer_sq(FaissIndexIVFScalarQuantizer* index);

FAISS_C_API FaissQuantizerType faiss_ScalarQuantizer_qtype(const FaissScalarQuantizer* sq);
FAISS_C_API size_t faiss_ScalarQuantizer_bits(const FaissScalarQuantizer* sq);
FAISS_C_API size_t faiss_ScalarQuantizer_d(const FaissScalarQuantizer* sq);
FAISS_C_API size_t faiss_ScalarQuantizer_code_size(const FaissScalarQuantizer* sq);
FAISS_C_API FaissRangeStat faiss_ScalarQuantizer_rangestat(const FaissScalarQuantizer* sq);
FAISS_C_API void faiss_ScalarQuantizer_set_rangestat(FaissScalarQuantizer* sq, FaissRangeStat value);
FAISS_C_API float faiss_ScalarQuantizer_rangestat_arg(const FaissScalarQuantizer* sq);
FAISS_C_API void faiss_ScalarQuantizer_set_rangestat_arg(FaissScalarQuantizer* sq, float value);
/** The number of trained values, and a copy of them: the minima, and then the spans. */
FAISS_C_API size_t faiss_ScalarQuantizer_trained_size(const FaissScalarQuantizer* sq);
FAISS_C_API void faiss_ScalarQuantizer_trained(const FaissScalarQuantizer* sq, float* out);

#ifdef __cplusplus
}
#endif

#endif
