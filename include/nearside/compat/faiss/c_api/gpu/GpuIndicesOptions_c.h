/* Where a GPU index of inverted lists keeps its ids. */
#ifndef FAISS_GPU_INDICES_OPTIONS_C_H
#define FAISS_GPU_INDICES_OPTIONS_C_H

#include "../faiss_c.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum FaissIndicesOptions FAISS_C_ANY_INT {
  INDICES_CPU = 0,    /**< On the host. */
  INDICES_IVF = 1,    /**< Nowhere: a label is a list and an offset. */
  INDICES_32_BIT = 2, /**< On the device, in 32 bits. */
  INDICES_64_BIT = 3  /**< On the device, in 64 bits. */
} FaissIndicesOptions;

#ifdef __cplusplus
}
#endif

#endif
