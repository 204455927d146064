/* What an index is and what it holds. No call here copies the vectors, so all are quick on a mapped index too. */
#ifndef NEARSIDE_CONTENTS_H
#define NEARSIDE_CONTENTS_H

#include "index.h"

#ifdef __cplusplus
extern "C" {
#endif

/** No description takes more bytes, with its final 0. */
#define NEARSIDE_DESCRIPTION_BYTES 2048

/**
 * Writes the description of an index like this one to `text`, which has room for `capacity` bytes. Shards and replicas
 * give that of a member. A transform or a code that no description can name gives NEARSIDE_UNSUPPORTED.
 */
NEARSIDE_API nearside_status nearside_index_describe(const FaissIndex* index, char* text, size_t capacity);

/**
 * Stores the value of "nprobe", "max_codes", "efSearch", "efConstruction", "k_factor_rf", "ht" or "nlist" in `p_value`.
 * An index that has no such setting gives NEARSIDE_UNSUPPORTED.
 */
NEARSIDE_API nearside_status nearside_index_setting(const FaissIndex* index, const char* name, double* p_value);

/** Stores 1 in found[i] if a vector has the id ids[i], and otherwise 0. Both arrays are in host memory. */
NEARSIDE_API nearside_status nearside_index_contains(const FaissIndex* index, idx_t n, const idx_t* ids,
                                                     uint8_t* found);

/**
 * Stores the number of vectors in `p_count`, and if that is at most `capacity`, their ids in `ids`, in host memory and
 * in the order of storing. Both are as of one change.
 */
NEARSIDE_API nearside_status nearside_index_ids(const FaissIndex* index, idx_t capacity, idx_t* ids, idx_t* p_count);

#ifdef __cplusplus
}
#endif

#endif
