/* Making an index from a description. */
#ifndef FAISS_INDEX_FACTORY_C_H
#define FAISS_INDEX_FACTORY_C_H

#include "Index_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Makes an empty index on the CPU for vectors of `d` elements, 1 to 65,536. `description` is case-sensitive:
 *
 *   Flat                  exact search
 *   L2norm,Flat           the same on vectors and queries scaled to unit length (also spelt L2Norm); with
 *                         METRIC_INNER_PRODUCT this is cosine similarity
 *   IDMap,X or X,IDMap    X with the caller's ids
 *   IDMap2,X or X,IDMap2  the same, and a vector can be found by its id
 *
 * Any other description is refused as unsupported. nearside_index_new() does the same on any device.
 */
FAISS_C_API int faiss_index_factory(FaissIndex** p_index, int d, const char* description, FaissMetricType metric);

#ifdef __cplusplus
}
#endif

#endif
