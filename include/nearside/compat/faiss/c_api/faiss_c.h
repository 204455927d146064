/*
 * The types and conventions that all faiss_* functions share.
 *
 * An `int` status is 0 on success and otherwise a negative FaissErrorCode (error_c.h). A failed call leaves its
 * out-handles, and the object it was to change, as they were. A function that returns no status answers a NULL handle,
 * or one of the wrong kind, with 0 or NULL, and sets the thread's error. Every _free accepts NULL. Matrices are dense
 * and row-major. No pointer is kept after a call unless its comment says so.
 */
#ifndef FAISS_C_H
#define FAISS_C_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define FAISS_C_API __attribute__((visibility("default")))
#else
#define FAISS_C_API
#endif

/* As in C, so in C++ any int is a value of an enum, and the library can refuse a wrong one. */
#if defined(__cplusplus) && __cplusplus >= 201103L
#define FAISS_C_ANY_INT : int
#else
#define FAISS_C_ANY_INT
#endif

typedef int64_t faiss_idx_t; /**< An id, a position or a count of vectors. */
typedef faiss_idx_t idx_t;
typedef float faiss_component_t;
typedef float faiss_distance_t;

#endif
