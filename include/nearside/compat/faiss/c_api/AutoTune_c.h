/* Changing the search settings of an index by name. nearside_index_tune() finds good values. */
#ifndef FAISS_AUTO_TUNE_C_H
#define FAISS_AUTO_TUNE_C_H

#include "IndexBinary_c.h"
#include "Index_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissParameterSpace_H FaissParameterSpace;
/** The values to try for one setting. The C interface cannot add any, so it is always empty. */
typedef struct FaissParameterRange_H FaissParameterRange;

FAISS_C_API int faiss_ParameterSpace_new(FaissParameterSpace** space);
FAISS_C_API void faiss_ParameterSpace_free(FaissParameterSpace* obj);

/**
 * Changes one setting of an index on any device, or of the index that it wraps. Searches may be running.
 *
 *   nprobe            the lists that an IVF index scans for a query, at least 1
 *   max_codes         the most vectors that it scans for one; 0 and infinity mean no limit
 *   ht                a PQ or IVF-PQ search skips codes that differ from the query's in this many bits or more;
 *                     0, or at least the bits of a code, skips none
 *   k_factor_rf       how many times k candidates an RFlat index re-ranks; the fraction is dropped
 *   efSearch          the candidates that an HNSW index keeps in a search
 *   efConstruction    the candidates that it keeps in an add
 *   quantizer_<name>  a setting of an IVF index's quantizer
 *   verbose           as faiss_Index_set_verbose()
 *
 * efSearch on an IVF index goes to its quantizer. A name that does not apply to the index is an error.
 */
FAISS_C_API int faiss_ParameterSpace_set_index_parameter(const FaissParameterSpace* space, FaissIndex* index,
                                                         const char* name, double value);

/** The same for items such as "nprobe=32", between commas or spaces, in turn. It stops at the first that fails. */
FAISS_C_API int faiss_ParameterSpace_set_index_parameters(const FaissParameterSpace* space, FaissIndex* index,
                                                          const char* description);

/** Lends the range called `name`, which it adds if it is new, for as long as the space lives. `p_range` may be NULL. */
FAISS_C_API int faiss_ParameterSpace_add_range(FaissParameterSpace* space, const char* name,
                                               FaissParameterRange** p_range);
FAISS_C_API const char* faiss_ParameterRange_name(const FaissParameterRange* range);
FAISS_C_API void faiss_ParameterRange_values(FaissParameterRange* range, double** p_values, size_t* p_size);

/** The product of the ranges' sizes: 1 with no ranges, and otherwise 0. */
FAISS_C_API size_t faiss_ParameterSpace_n_combinations(const FaissParameterSpace* space);
/** Writes the description of a combination, with its final zero, to `size` bytes. */
FAISS_C_API int faiss_ParameterSpace_combination_name(const FaissParameterSpace* space, size_t number, char* buffer,
                                                      size_t size);
FAISS_C_API int faiss_ParameterSpace_set_index_parameters_cno(const FaissParameterSpace* space, FaissIndex* index,
                                                              size_t number);
/** Prints the ranges on standard output. */
FAISS_C_API void faiss_ParameterSpace_display(const FaissParameterSpace* space);

/* The same for binary indexes. */
FAISS_C_API int faiss_ParameterSpace_set_index_parameter_binary(const FaissParameterSpace* space,
                                                                FaissIndexBinary* index, const char* name,
                                                                double value);
FAISS_C_API int faiss_ParameterSpace_set_index_parameters_binary(const FaissParameterSpace* space,
                                                                 FaissIndexBinary* index, const char* description);
FAISS_C_API int faiss_ParameterSpace_set_index_parameters_cno_binary(const FaissParameterSpace* space,
                                                                     FaissIndexBinary* index, size_t number);

#ifdef __cplusplus
}
#endif

#endif
