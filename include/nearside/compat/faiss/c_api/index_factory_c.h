/* Making an index from a description. */
#ifndef FAISS_INDEX_FACTORY_C_H
#define FAISS_INDEX_FACTORY_C_H

#include "IndexBinary_c.h"
#include "Index_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Makes an empty index for vectors of `d` elements, 1 to 65,536. `description` is case-sensitive:
 *
 *   Flat                  exact search
 *   SQ8, SQ6, SQ4         that many bits an element; also SQfp16, SQbf16, SQ8_direct and SQ8_direct_signed
 *   SQtqmse1, 2, 3, 4, 8  that many bits an element, at fixed levels for rotated vectors of unit length
 *   PQ<m>[x<b>][np]       m subspaces, where m divides d, of b bits each: 1 to 16, by default 8
 *   PQ<m>x4fs[r][_<bbs>]  PQ<m>x4, saved in the fast-scan layout; under IVF only the form with r codes residuals
 *   RaBitQ[fs][<b>]       b bits an element: 1 to 9, by default 1; it needs RR in front
 *   RQ<m>x<b>             the sum of m codewords of b bits, on the CPU; also LSQ, PRQ and PLSQ
 *   IVF<n>[k|M],C         n lists (k is 1,024, M is 1,048,576) of the code C, which is one of the above
 *   IVF<n>_HNSW[<M>],C    the same; the quantizer is a graph, but the lists are still picked exactly
 *   IMI2x<b>,C            the same with the 4^b lists of a multi-index, on the CPU
 *   HNSW[<M>][,C]         a graph with M links a node, by default 32, over float32 vectors or a code
 *   NSG[<R>][,C]          the same with R links on level 0, and saved as that level alone
 *   LSH[<b>][r][t]        b sign bits, by default d, on the CPU; r projects at random, t trains thresholds
 *   T,X                   X on vectors and queries that went through the transform T:
 *     L2norm                to unit length (also L2Norm); with METRIC_INNER_PRODUCT this is cosine similarity
 *     PCA[W][R]<d>          to the d main directions; W whitens, R then rotates at random
 *     OPQ<m>[_<d>]          a rotation, to d dimensions, that suits PQ<m>
 *     RR[<d>]               a random rotation
 *     ITQ[<d>]              a rotation, to d dimensions, that suits LSH
 *     Pad<d>                zeros up to d dimensions
 *   X,RFlat               X, re-ranked by the vectors as they were given, or if X has L2norm by those at unit length
 *                         (also Refine(Flat))
 *   X,Refine(L2norm,Flat) the same at unit length over any X
 *   X,Refine([T,]C)       X, re-ranked by a second code, on the host
 *   IDMap,X               X with the caller's ids; the word may stand at any place in the description
 *   IDMap2,X              the same, and a vector can be found by its id
 *
 * docs/indexes.md has the rarer forms. Any other description is refused as unsupported. SQ8_direct holds whole
 * numbers, so it takes no transform but Pad.
 *
 * The index goes where the environment variable NEARSIDE_DEVICE says at the time: "cpu", which is the default, "gpu",
 * "gpu:N" or "auto". So do those of the constructors and of faiss_read_index(). All that it places on GPUs share one
 * resources object. A kind that runs only on the CPU stays there. nearside_index_new() takes the device itself.
 */
FAISS_C_API int faiss_index_factory(FaissIndex** p_index, int d, const char* description, FaissMetricType metric);

/**
 * The same for vectors of `d` bits, a multiple of 8: "BFlat", "BIVF<n>" or "BHNSW[<M>]", each also after "IDMap," or
 * "IDMap2,".
 */
FAISS_C_API int faiss_index_binary_factory(FaissIndexBinary** p_index, int d, const char* description);

#ifdef __cplusplus
}
#endif

#endif
