/*
 * Documents. A document is all the rows of an index that share an id, and a query is one or more vectors. A document's
 * score is the sum, over the query's vectors, of the best distance from that vector to any of its rows: MaxSim.
 */
#ifndef NEARSIDE_DOCUMENTS_H
#define NEARSIDE_DOCUMENTS_H

#include "search.h"
#include "training.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The most vectors in one query. */
#define NEARSIDE_MAX_QUERY_VECTORS 4096

/** Queries for documents. Any array may be in host or device memory. Later versions add fields at the end. */
typedef struct nearside_document_queries {
  size_t size; /**< sizeof(nearside_document_queries). */
  idx_t count;
  /** The vectors of all the queries in turn. The call's options give their element type and stride. */
  const void* vectors;
  /**
   * count + 1 numbers that start at 0 and never fall: query i has the vectors from limits[i] up to limits[i + 1]. NULL
   * gives each query one vector.
   */
  const idx_t* limits;
  /** A factor for each vector's distance, which may not be negative. NULL means 1 for all. */
  const float* weights;
  /**
   * With `candidate_limits`, which is like `limits`, query i ranks only the documents whose ids are candidates[j] for j
   * from candidate_limits[i] up to candidate_limits[i + 1]. An id counts once, and not at all if the index lacks it.
   */
  const idx_t* candidates;
  const idx_t* candidate_limits;
} nearside_document_queries;

/**
 * Writes the `k` best documents of each query, each once, to `scores` and `ids`, which have count * k entries. Of equal
 * scores the lower id is first. Short rows are padded as in faiss_Index_search(), and a query that has no vectors, or
 * has NaN or infinity in a vector or a weight, gets only padding. `scores` may be NULL.
 *
 * The search is exact on Flat indexes, on scalar codes of 8 bits or more with no lists, and among given candidates.
 * Other indexes score the documents of the rows that they find for each vector: k times options->rerank_factor rows, or
 * by default k times the k_factor of an RFlat index, twice nprobe, efSearch or 2 k, whichever is most.
 *
 * `matches` may be NULL. Otherwise it has k entries for each vector of the queries, and gets which row of each of the
 * query's documents is that vector's best match, counting from 0 in the order that they were added; or -1 for padding.
 *
 * Selectors, filters, nprobe and the deadline are as in nearside_index_search(). The outputs are complete on return.
 */
NEARSIDE_API nearside_status nearside_index_search_documents(const FaissIndex* index,
                                                             const nearside_document_queries* queries, idx_t k,
                                                             float* scores, idx_t* ids, idx_t* matches,
                                                             const nearside_call_options* options);

/**
 * Replaces whole documents, in one change: it removes every row that has one of the `n` ids, which may repeat, and adds
 * the `n` vectors under them. The index must take ids, as one with an IDMap or with lists does.
 */
NEARSIDE_API nearside_status nearside_index_upsert_documents(FaissIndex* index, idx_t n, const void* x,
                                                             const idx_t* ids, const nearside_call_options* options);

/**
 * nearside_index_tune() for document searches: finds the least `nprobe` or `efSearch` with which the queries, which
 * have no candidates, find the share `recall` of their true `k` best documents, and makes it the index's setting. The
 * true ones are those of `exact`, an index of the same documents. If that is NULL they are the best by the vectors as
 * this index stores them, so the loss of its codes is not counted. `result->rerank_factor` is 0.
 */
NEARSIDE_API nearside_status nearside_index_tune_documents(FaissIndex* index, const nearside_document_queries* queries,
                                                           idx_t k, double recall, const FaissIndex* exact,
                                                           nearside_tuning* result,
                                                           const nearside_call_options* options);

#ifdef __cplusplus
}
#endif

#endif
