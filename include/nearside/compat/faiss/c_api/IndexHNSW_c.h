/* Search parameters for HNSW indexes, which come from the factory or from a file. */
#ifndef FAISS_INDEX_HNSW_C_H
#define FAISS_INDEX_HNSW_C_H

#include "Index_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct FaissSearchParameters_H FaissSearchParametersHNSW;

/** With no selector, and an efSearch of 16. */
FAISS_C_API int faiss_SearchParametersHNSW_new(FaissSearchParametersHNSW** p_sp);
FAISS_C_API int faiss_SearchParametersHNSW_new_with(FaissSearchParametersHNSW** p_sp, FaissIDSelector* sel,
                                                    int efSearch);
FAISS_C_API void faiss_SearchParametersHNSW_free(FaissSearchParametersHNSW* obj);
FAISS_C_API FaissSearchParametersHNSW* faiss_SearchParametersHNSW_cast(FaissSearchParameters* params);
FAISS_C_API const FaissIDSelector* faiss_SearchParametersHNSW_sel(const FaissSearchParametersHNSW* params);

/** How many candidates a search keeps; never fewer than k. */
FAISS_C_API int faiss_SearchParametersHNSW_efSearch(const FaissSearchParametersHNSW* params);
FAISS_C_API void faiss_SearchParametersHNSW_set_efSearch(FaissSearchParametersHNSW* params, int value);

/* Each is 1 at first. They are stored, and have no effect. */
FAISS_C_API int faiss_SearchParametersHNSW_check_relative_distance(const FaissSearchParametersHNSW* params);
FAISS_C_API void faiss_SearchParametersHNSW_set_check_relative_distance(FaissSearchParametersHNSW* params, int value);
FAISS_C_API int faiss_SearchParametersHNSW_bounded_queue(const FaissSearchParametersHNSW* params);
FAISS_C_API void faiss_SearchParametersHNSW_set_bounded_queue(FaissSearchParametersHNSW* params, int value);

#ifdef __cplusplus
}
#endif

#endif
