/*
 * Buffers of device, pinned, managed and ordinary memory. They count against the budgets of their resources, under
 * NEARSIDE_PURPOSE_BUFFERS, and keep them alive. Any thread may call these functions at any time. A failed call leaves
 * its outputs as they were, and a range that does not lie within its buffer is refused before any byte moves.
 */
#ifndef NEARSIDE_BUFFERS_H
#define NEARSIDE_BUFFERS_H

#include <stddef.h>
#include <stdint.h>

#include "devices.h"

#ifdef __cplusplus
extern "C" {
#endif

/** A contiguous range of bytes. Slices share the memory, which lives until the last of them is freed. */
typedef struct nearside_buffer nearside_buffer;

enum {
  NEARSIDE_BUFFER_DEVICE = 0,  /**< In the device budget, and from the caller's allocator if one is set. */
  NEARSIDE_BUFFER_PINNED = 1,  /**< Host memory that every GPU can reach. In the pinned budget. */
  NEARSIDE_BUFFER_MANAGED = 2, /**< Moves between the host and the GPUs on demand. In the device budget. */
  NEARSIDE_BUFFER_HOST = 3     /**< Ordinary memory, which needs no GPU. In the host budget. */
};

/**
 * Where a buffer lies. Zero is the default of every field but `size`, and NULL in place of the struct means all
 * defaults: device memory on GPU 0. Later versions add fields at the end; one that this library does not know must be
 * zero.
 */
typedef struct nearside_buffer_options {
  size_t size;    /**< sizeof(nearside_buffer_options). */
  int32_t kind;   /**< A NEARSIDE_BUFFER_* value. */
  int32_t device; /**< The GPU whose streams run the buffer's operations. Ordinary memory ignores it. */

  /**
   * Nonzero binds device memory to `stream`, a cudaStream_t that must outlive the buffer and its slices. The memory is
   * then the buffer's from this point of the stream to the point at which it is freed, and neither step waits.
   * Operations of this library on other streams are ordered between the two; the caller's own must be too.
   */
  int32_t use_stream;
  int32_t read_only; /**< For nearside_buffer_wrap(): nonzero refuses the operations that would write. */
  void* stream;
} nearside_buffer_options;

/** Allocates `bytes`, which may be 0, aligned to 256 bytes and not cleared. */
NEARSIDE_API nearside_status nearside_buffer_new(nearside_buffer** p_buffer, FaissStandardGpuResources* resources,
                                                 size_t bytes, const nearside_buffer_options* options);

/** Called once a wrapped buffer's memory is no longer in use, on the thread that frees its last user. */
typedef void (*nearside_release_callback)(void* context);

/**
 * Makes a buffer of memory that the caller owns, which no budget counts. Its kind is found from the address, as is the
 * device of device memory; `options->kind` is ignored. With `use_stream`, its operations go on that stream.
 *
 * If this succeeds and `release` is not NULL, that is called once: after the buffer, its slices and all else that
 * holds it are freed, and the operations that this library queued on them have finished.
 */
NEARSIDE_API nearside_status nearside_buffer_wrap(nearside_buffer** p_buffer, FaissStandardGpuResources* resources,
                                                  void* data, size_t bytes, const nearside_buffer_options* options,
                                                  nearside_release_callback release, void* context);

/** Makes a buffer of a range of `buffer`, with no copy. Either may be freed first. */
NEARSIDE_API nearside_status nearside_buffer_slice(nearside_buffer** p_slice, const nearside_buffer* buffer,
                                                   size_t offset, size_t bytes);

/**
 * Frees a buffer, also while operations of this header or launches that were given it are queued: memory that is bound
 * to a stream goes in stream order, and for any other this waits. Work that was given the bare address is the caller's
 * to order. It accepts NULL.
 */
NEARSIDE_API void nearside_buffer_free(nearside_buffer* buffer);

typedef struct nearside_buffer_facts {
  size_t size; /**< sizeof(nearside_buffer_facts). */
  void* data;  /**< NULL for an empty allocation. */
  size_t bytes;
  int32_t kind;
  int32_t device; /**< -1 for ordinary memory. */
  int32_t use_stream;
  int32_t read_only;
  void* stream; /**< The stream that it is bound to, if `use_stream` is set. */
} nearside_buffer_facts;

NEARSIDE_API nearside_status nearside_buffer_describe(const nearside_buffer* buffer, nearside_buffer_facts* facts);

/**
 * Copies `bytes` from `from` to `offset`. Ordinary memory at `from` is free again on return. Pinned, managed or device
 * memory is read in place, and must stay as it is until the operation has finished.
 */
NEARSIDE_API nearside_status nearside_buffer_write(nearside_buffer* buffer, size_t offset, const void* from,
                                                   size_t bytes, const nearside_order* order);

/** Copies `bytes` from `offset` to `to`. A copy to ordinary memory is always complete on return. */
NEARSIDE_API nearside_status nearside_buffer_read(const nearside_buffer* buffer, size_t offset, void* to, size_t bytes,
                                                  const nearside_order* order);

/**
 * Copies between buffers of any kinds, devices and resources. Ranges that overlap are refused. The operation is
 * one of `to`, unless `to` is host memory and `from` is not ordinary memory; then it is one of `from`.
 */
NEARSIDE_API nearside_status nearside_buffer_copy(nearside_buffer* to, size_t to_offset, const nearside_buffer* from,
                                                  size_t from_offset, size_t bytes, const nearside_order* order);

/** Repeats a pattern of 1 to 128 bytes, in any memory, over `bytes`, a multiple of its size. The pattern is copied. */
NEARSIDE_API nearside_status nearside_buffer_fill(nearside_buffer* buffer, size_t offset, size_t bytes,
                                                  const void* pattern, size_t pattern_bytes,
                                                  const nearside_order* order);

/** What the host does with a mapped range. */
enum {
  NEARSIDE_MAP_READ = 1,
  NEARSIDE_MAP_WRITE = 2, /**< The range starts with its contents, so bytes that are not written keep theirs. */
  NEARSIDE_MAP_READ_WRITE = 3
};

/**
 * Gives the host a range of at least one byte, and is always complete on return. Device memory is mapped as a copy in
 * pinned memory, within that budget; the other kinds in place. A mapping that is never unmapped goes with the buffer's
 * memory, and is not written back.
 */
NEARSIDE_API nearside_status nearside_buffer_map(nearside_buffer* buffer, size_t offset, size_t bytes, int access,
                                                 const nearside_order* order, void** p_host);

/** Ends a mapping and writes it back if it was writable. It is complete on return; if it fails the mapping stays. */
NEARSIDE_API nearside_status nearside_buffer_unmap(nearside_buffer* buffer, void* host, const nearside_order* order);

/**
 * Prefetches managed memory to a GPU, or with -1 to the host. Its address stays. Other kinds
 * cannot move, and get NEARSIDE_UNSUPPORTED unless they are there already.
 */
NEARSIDE_API nearside_status nearside_buffer_migrate(nearside_buffer* buffer, int device, const nearside_order* order);

/** Reads a buffer like a file, from position 0, and keeps it alive. Each read is complete on return. */
typedef struct nearside_buffer_reader nearside_buffer_reader;

NEARSIDE_API nearside_status nearside_buffer_reader_new(nearside_buffer_reader** p_reader,
                                                        const nearside_buffer* buffer);

/** Copies the next `bytes`, or as many as are left, and stores how many in `p_read`. */
NEARSIDE_API nearside_status nearside_buffer_reader_read(nearside_buffer_reader* reader, void* to, size_t bytes,
                                                         size_t* p_read);

/** Makes a slice of the next `bytes`, or of as many as are left, and moves past them. */
NEARSIDE_API nearside_status nearside_buffer_reader_slice(nearside_buffer_reader* reader, size_t bytes,
                                                          nearside_buffer** p_slice);

/** `position` is at most the buffer's size. */
NEARSIDE_API nearside_status nearside_buffer_reader_seek(nearside_buffer_reader* reader, size_t position);
NEARSIDE_API nearside_status nearside_buffer_reader_tell(const nearside_buffer_reader* reader, size_t* p_position);

/** It accepts NULL. */
NEARSIDE_API void nearside_buffer_reader_free(nearside_buffer_reader* reader);

/** Writes a buffer like a file, from position 0, and keeps it alive. A write past the end is refused whole. */
typedef struct nearside_buffer_writer nearside_buffer_writer;

NEARSIDE_API nearside_status nearside_buffer_writer_new(nearside_buffer_writer** p_writer, nearside_buffer* buffer);

/**
 * Flushes, and from now on gathers writes of less than `bytes` in that much host memory, pinned unless the buffer is
 * ordinary memory. With 0, as at first, each write is complete on return.
 */
NEARSIDE_API nearside_status nearside_buffer_writer_set_buffer_size(nearside_buffer_writer* writer, size_t bytes);

/** Stores the writer's buffer size, and how many bytes are waiting for a flush. Either output may be NULL. */
NEARSIDE_API nearside_status nearside_buffer_writer_buffered(const nearside_buffer_writer* writer,
                                                             size_t* p_buffer_size, size_t* p_waiting);

/** `from` may be any memory, and is free again on return. Only ordinary memory is gathered. */
NEARSIDE_API nearside_status nearside_buffer_writer_write(nearside_buffer_writer* writer, const void* from,
                                                          size_t bytes);

/** A seek and a write in one step, which other threads cannot come between. */
NEARSIDE_API nearside_status nearside_buffer_writer_write_at(nearside_buffer_writer* writer, size_t position,
                                                             const void* from, size_t bytes);

/** Flushes and moves. `position` is at most the buffer's size. */
NEARSIDE_API nearside_status nearside_buffer_writer_seek(nearside_buffer_writer* writer, size_t position);
NEARSIDE_API nearside_status nearside_buffer_writer_tell(const nearside_buffer_writer* writer, size_t* p_position);

/** Puts what was gathered into the buffer; complete on return. */
NEARSIDE_API nearside_status nearside_buffer_writer_flush(nearside_buffer_writer* writer);

/** Flushes and frees. A failure only sets the thread's last error, so flush first to see it. It accepts NULL. */
NEARSIDE_API void nearside_buffer_writer_free(nearside_buffer_writer* writer);

#ifdef __cplusplus
}
#endif

#endif
