/*
 * Bounded queues of fixed-size packets in device memory. Kernels write and read them through pipe.cuh. A pipe counts
 * against the device budget of its resources, under NEARSIDE_PURPOSE_BUFFERS, and keeps them alive.
 *
 * Any thread may call. A call that counts or moves packets first waits for the launches that were given the pipe, keeps
 * new ones out while it runs, and is complete on return. If it fails, the pipe keeps its packets and the outputs their
 * values.
 */
#ifndef NEARSIDE_PIPES_H
#define NEARSIDE_PIPES_H

#include <stddef.h>
#include <stdint.h>

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct nearside_pipe nearside_pipe;

/** Makes an empty pipe for 1 to 2^30 packets of 1 to 2^20 bytes. Each takes 4 bytes more of device memory. */
NEARSIDE_API nearside_status nearside_pipe_new(nearside_pipe** p_pipe, FaissStandardGpuResources* resources, int device,
                                               size_t packet_bytes, size_t capacity);

/** Waits for the launches that were given the pipe, and frees it. It accepts NULL. */
NEARSIDE_API void nearside_pipe_free(nearside_pipe* pipe);

typedef struct nearside_pipe_facts {
  size_t size; /**< sizeof(nearside_pipe_facts). */
  size_t packet_bytes;
  size_t capacity;
  int32_t device;
} nearside_pipe_facts;

NEARSIDE_API nearside_status nearside_pipe_describe(const nearside_pipe* pipe, nearside_pipe_facts* facts);

/**
 * Makes the argument for a kernel's nearside::Pipe, which is valid until the pipe is freed. Its `value` points to that
 * struct. Kernels that the caller launches itself may take it too, but must not run during a call of this header.
 */
NEARSIDE_API nearside_status nearside_pipe_argument(nearside_pipe* pipe, nearside_argument* p_argument);

/** Stores the number of packets in the pipe. */
NEARSIDE_API nearside_status nearside_pipe_count(nearside_pipe* pipe, const nearside_order* order, size_t* p_count);

/** Appends `count` packets from any memory, or as many as fit, and stores how many. */
NEARSIDE_API nearside_status nearside_pipe_write(nearside_pipe* pipe, const void* packets, size_t count,
                                                 const nearside_order* order, size_t* p_written);

/** Moves the oldest `most` packets, or as many as there are, to any memory, and stores how many. */
NEARSIDE_API nearside_status nearside_pipe_read(nearside_pipe* pipe, void* packets, size_t most,
                                                const nearside_order* order, size_t* p_read);

/**
 * Drains the oldest `most` packets, or as many as there are, into one nearside_index_add(), and stores how many. A
 * packet is one vector of `options->element`, or else a struct of such a vector and then an int64_t, which is its id.
 * An index on the pipe's GPU reads the vectors there. Packets that wrap around the pipe's end take a temporary copy.
 */
NEARSIDE_API nearside_status nearside_pipe_add(nearside_pipe* pipe, FaissIndex* index, size_t most,
                                               const nearside_call_options* options, size_t* p_added);

/**
 * Likewise into one nearside_index_search(). `distances` and `labels` have room for `most` rows of `k`. Unless it is
 * NULL, `ids` receives the id of each query's packet, in host memory. After a failure these three hold nothing of use.
 */
NEARSIDE_API nearside_status nearside_pipe_search(nearside_pipe* pipe, const FaissIndex* index, size_t most, idx_t k,
                                                  float* distances, idx_t* labels, idx_t* ids,
                                                  const nearside_call_options* options, size_t* p_searched);

#ifdef __cplusplus
}
#endif

#endif
