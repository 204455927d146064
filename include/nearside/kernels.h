/*
 * The caller's own CUDA kernels, and distances for Flat search. Any thread may call, handles may be freed in any order,
 * and a failed call leaves its outputs as they were. The code runs unchecked in the resources' context: one that
 * faults gives NEARSIDE_DEVICE_FAULT from then on.
 */
#ifndef NEARSIDE_KERNELS_H
#define NEARSIDE_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#include "buffers.h"
#include "search.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Compiled code, which belongs to no device. */
typedef struct nearside_program nearside_program;

/** A file that source may include by its name. */
typedef struct nearside_header {
  const char* name;
  const char* source;
} nearside_header;

/**
 * Zero is the default of every field but `size`, and NULL in place of the struct means all defaults. Later versions
 * add fields at the end; one that this library does not know must be zero.
 */
typedef struct nearside_compile_options {
  size_t size; /**< sizeof(nearside_compile_options). */

  /**
   * "sm_90" gives machine code and "compute_80" PTX, and neither needs a GPU. NULL means machine code for `device`, or
   * PTX if that card is newer than NVRTC.
   */
  const char* architecture;
  int32_t device;
  int32_t reserved; /**< Must be 0. */

  /** `flag_count` options of NVRTC, such as "-DWIDTH=4" or "-I/usr/local/cuda/include". */
  const char* const* flags;
  size_t flag_count;

  /** Gets the whole build log, if there is one, before the call returns: as an error, or else as a warning. */
  nearside_log_callback log;
  void* log_context;

  /** `header_count` headers with distinct names. <nearside/pipe.cuh> is always there. */
  const nearside_header* headers;
  size_t header_count;

  /** Nonzero makes an object for nearside_program_link(), which may use functions and variables of other objects. */
  int32_t relocatable;
  int32_t reserved_2; /**< Must be 0. */
} nearside_compile_options;

/**
 * Compiles CUDA C++ with NVRTC, which is loaded at the first call (NEARSIDE_UNSUPPORTED if it is not there). Source
 * that does not compile gets NEARSIDE_INVALID_ARGUMENT, with the start of the build log in the message.
 */
NEARSIDE_API nearside_status nearside_program_compile(nearside_program** p_program, const char* source,
                                                      const nearside_compile_options* options);

/**
 * Links `count` relocatable programs, as machine code, PTX or fatbins, into machine code. nvJitLink is loaded at the
 * first call (NEARSIDE_UNSUPPORTED if it is not there). Of `options`, the architecture must start with "sm_", the flags
 * are nvJitLink's, and the headers and `relocatable` must be unset. An undefined or doubly defined name gets
 * NEARSIDE_INVALID_ARGUMENT, with the start of the log in the message; a second definition in a fatbin may pass.
 */
NEARSIDE_API nearside_status nearside_program_link(nearside_program** p_program,
                                                   const nearside_program* const* programs, size_t count,
                                                   const nearside_compile_options* options);

/**
 * Lends the sorted names of the kernels, as nearside_kernel_new() takes them, until the program is freed. It needs no
 * GPU. A fatbin gets NEARSIDE_UNSUPPORTED.
 */
NEARSIDE_API nearside_status nearside_program_kernels(const nearside_program* program, const char* const** p_names,
                                                      size_t* p_count);

/** Copies a cubin, a fatbin or PTX text. One that is cut short is refused here, and CUDA judges the rest on use. */
NEARSIDE_API nearside_status nearside_program_load(nearside_program** p_program, const void* binary, size_t bytes);

/** Lends the binary, in a form that nearside_program_load() takes, until the program is freed. */
NEARSIDE_API nearside_status nearside_program_binary(const nearside_program* program, const void** p_binary,
                                                     size_t* p_bytes);

/** It accepts NULL. */
NEARSIDE_API void nearside_program_free(nearside_program* program);

/** A __global__ function on one GPU. */
typedef struct nearside_kernel nearside_kernel;

/**
 * Loads the kernel `name`, which is extern "C" or else mangled. Live kernels of one program, resources and device share
 * their __device__ variables. Code that is for another architecture gets NEARSIDE_UNSUPPORTED.
 */
NEARSIDE_API nearside_status nearside_kernel_new(nearside_kernel** p_kernel, const nearside_program* program,
                                                 const char* name, FaissStandardGpuResources* resources, int device);

/** Freeing the last kernel of a program waits for its queued launches. It accepts NULL. */
NEARSIDE_API void nearside_kernel_free(nearside_kernel* kernel);

typedef struct nearside_kernel_facts {
  size_t size; /**< sizeof(nearside_kernel_facts). */
  uint64_t max_threads_per_block;
  uint64_t max_shared_bytes; /**< The most that a launch may ask for. */
  uint64_t static_shared_bytes;
  uint64_t constant_bytes;
  uint64_t local_bytes_per_thread;
  uint64_t registers_per_thread;
} nearside_kernel_facts;

NEARSIDE_API nearside_status nearside_kernel_describe(const nearside_kernel* kernel, nearside_kernel_facts* facts);

/** One argument of a kernel: a buffer, or else a value. images.h and pipes.h have functions that fill in the others. */
typedef struct nearside_argument {
  const nearside_buffer* buffer; /**< Passed as its address. Not ordinary memory, nor another device's. */
  const void* value;             /**< A scalar or a struct, which is copied. */
  size_t value_bytes;
} nearside_argument;

/** Later versions add fields at the end; one that this library does not know must be zero. */
typedef struct nearside_launch {
  size_t size;         /**< sizeof(nearside_launch). */
  uint32_t blocks[3];  /**< In x, y and z. In y and z, 0 counts as 1. */
  uint32_t threads[3]; /**< Threads in each block, likewise. */
  size_t shared_bytes; /**< Dynamic shared memory for each block. */
  const nearside_argument* arguments;
  size_t argument_count;
} nearside_launch;

/**
 * Launches the kernel. Unless `order` gives a stream it runs on one from the resources' pool, after what is now queued
 * on the default and the legacy stream, which wait for it, and on the streams that its buffers are bound to.
 * The shape is checked against the kernel's limits, and with a driver for CUDA 12.4 or later the arguments against the
 * number and sizes of its parameters.
 */
NEARSIDE_API nearside_status nearside_kernel_launch(const nearside_kernel* kernel, const nearside_launch* launch,
                                                    const nearside_order* order);

/** A distance of the caller's, on one GPU. */
typedef struct nearside_distance nearside_distance;

/**
 * nearside_program_compile() for source that defines
 *
 *   __device__ float distance(const float* query, const float* row, int d)
 *
 * One thread calls it for each pair. Less is nearer, and NaN leaves the row out. Both arrays are aligned to 16 bytes.
 */
NEARSIDE_API nearside_status nearside_distance_compile(nearside_program** p_program, const char* source,
                                                       const nearside_compile_options* options);

/** Loads a program that nearside_distance_compile() made. */
NEARSIDE_API nearside_status nearside_distance_new(nearside_distance** p_distance, const nearside_program* program,
                                                   FaissStandardGpuResources* resources, int device);

/** Waits for the searches that are queued. It accepts NULL. */
NEARSIDE_API void nearside_distance_free(nearside_distance* distance);

/**
 * nearside_index_search() by `distance` in place of the index's metric: ascending, with ties to the vector stored
 * first, and FLT_MAX as padding. Every selected vector is scored, in 4 bytes of scratch for each. The index must be on
 * the distance's GPU and in its context, and Flat, alone or after IDMap, IDMap2 or L2norm (NEARSIDE_UNSUPPORTED).
 */
NEARSIDE_API nearside_status nearside_index_search_by_distance(const FaissIndex* index,
                                                               const nearside_distance* distance, idx_t n,
                                                               const void* x, idx_t k, float* distances, idx_t* labels,
                                                               const nearside_call_options* options);

#ifdef __cplusplus
}
#endif

#endif
