/*
 * Contexts and events, for working beside other CUDA libraries. Any thread may call these functions at any time, and a
 * failed call leaves its outputs as they were. resources.h counts and describes the devices.
 */
#ifndef NEARSIDE_DEVICES_H
#define NEARSIDE_DEVICES_H

#include <stddef.h>
#include <stdint.h>

#include "resources.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Stores any property of a GPU, without setting it up. `attribute` is a value of CUDA's cudaDeviceAttr. */
NEARSIDE_API nearside_status nearside_device_attribute(int device, int attribute, int* p_value);

/**
 * Stores the CUcontext in which the resources work on `device`. Unless one was adopted it is the device's primary
 * context, which the CUDA runtime, PyTorch, CuPy and Numba use too.
 */
NEARSIDE_API nearside_status nearside_resources_context(FaissStandardGpuResources* resources, int device,
                                                        void** p_context);

/**
 * Makes the resources work in another library's CUcontext on that context's device, whose number goes to `p_device`
 * unless that is NULL. The context is borrowed, and must outlive the resources and all that was made from them.
 * Call it before anything else uses that device through these resources; from then on, any context but the one in use
 * gets NEARSIDE_UNSUPPORTED.
 */
NEARSIDE_API nearside_status nearside_resources_adopt_context(FaissStandardGpuResources* resources, void* context,
                                                              int* p_device);

/** Waits for all work in the context of `device`, whichever library queued it. */
NEARSIDE_API nearside_status nearside_resources_synchronize(FaissStandardGpuResources* resources, int device);

/**
 * Stores the sum of the sizes of the device and managed buffers, images and pipes that the resources have allocated on
 * `device` and not yet freed, and what CUDA reports as free on the card. Either output may be NULL.
 */
NEARSIDE_API nearside_status nearside_resources_allocated(FaissStandardGpuResources* resources, int device,
                                                          size_t* p_buffer_bytes, size_t* p_free_bytes);

/** Stores the address at which kernels on `device` reach pinned memory of any library. Other memory is refused. */
NEARSIDE_API nearside_status nearside_resources_device_address(FaissStandardGpuResources* resources, int device,
                                                               const void* pinned, void** p_address);

/** A CUDA event. The library never records it again, and it keeps its resources alive. */
typedef struct nearside_event nearside_event;

/** Marks the end of the work that is now queued on `stream`, a cudaStream_t of `device`. */
NEARSIDE_API nearside_status nearside_event_record(nearside_event** p_event, FaissStandardGpuResources* resources,
                                                   int device, void* stream);

/** Borrows another library's cudaEvent_t of `device`, which must outlive the handle. */
NEARSIDE_API nearside_status nearside_event_wrap(nearside_event** p_event, FaissStandardGpuResources* resources,
                                                 int device, void* cuda_event);

/** Lends the cudaEvent_t. It is NULL for the event of a call that used no GPU, which has always happened. */
NEARSIDE_API nearside_status nearside_event_native(const nearside_event* event, void** p_cuda_event);

/** Stores 1 in `p_happened` if the work before the event has finished, and otherwise 0. It does not wait. */
NEARSIDE_API nearside_status nearside_event_poll(const nearside_event* event, int* p_happened);

/** Waits for the work before the event. */
NEARSIDE_API nearside_status nearside_event_wait(const nearside_event* event);

/** Makes later work on `stream`, a cudaStream_t of the event's device, wait for the event. The host does not wait. */
NEARSIDE_API nearside_status nearside_event_precede(const nearside_event* event, void* stream);

/** Frees an event, whether or not it has happened. It accepts NULL. */
NEARSIDE_API void nearside_event_free(nearside_event* event);

/**
 * When an operation on buffers runs. Zero is the default of every field but `size`, and NULL in place of the struct
 * means all defaults. Later versions add fields at the end; one that this library does not know must be zero.
 *
 * An operation runs on `stream`, or else on the stream that its buffer is bound to, or else on the resources' default
 * stream. In that last case, unless the caller has set the default stream, it also follows the work queued on CUDA's
 * legacy stream, and later work there follows it. Other streams are ordered by events alone. With `use_stream` or
 * `p_done` the operation is only queued; with neither it is complete on return. A stream that is being captured into a
 * graph gets NEARSIDE_UNSUPPORTED.
 *
 * An operation on nothing but ordinary host memory ignores the stream, waits for the events and is complete on return.
 */
typedef struct nearside_order {
  size_t size;        /**< sizeof(nearside_order). */
  int32_t use_stream; /**< Nonzero makes `stream` count, even the null stream. */
  int32_t reserved;   /**< Must be 0. */
  void* stream;       /**< A cudaStream_t of the operation's device. */

  /** `wait_count` events, of any device, that must happen first. They may be freed as soon as the call returns. */
  const nearside_event* const* wait_for;
  size_t wait_count;

  /** If not NULL, receives on success an event for the end of the operation, which the caller frees. */
  nearside_event** p_done;
} nearside_order;

#ifdef __cplusplus
}
#endif

#endif
