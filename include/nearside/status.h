/* Statuses and error messages. */
#ifndef NEARSIDE_STATUS_H
#define NEARSIDE_STATUS_H

#if defined(__GNUC__)
#define NEARSIDE_API __attribute__((visibility("default")))
#else
#define NEARSIDE_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/** What a nearside_* call returns. Later versions may add values; treat any but NEARSIDE_OK as a failure. */
typedef int nearside_status;

enum {
  NEARSIDE_OK = 0,
  NEARSIDE_INVALID_ARGUMENT = 1, /**< The message names the argument, its value and the limit. */
  NEARSIDE_OUT_OF_MEMORY = 2,    /**< An allocation failed on the host, the device or the caller's allocator. */
  NEARSIDE_OVER_BUDGET = 3,      /**< The call would exceed a budget of the resources object. */
  NEARSIDE_NO_DEVICE = 4,        /**< That GPU, its driver or the GPU back end is not there. */
  NEARSIDE_DEVICE_FAULT = 5,     /**< The GPU is lost to this process, or a failure left a pipe half-changed. */
  NEARSIDE_IO_ERROR = 6,         /**< A read or a write failed. */
  NEARSIDE_CORRUPT_FILE = 7,     /**< A file is truncated or inconsistent. */
  NEARSIDE_UNSUPPORTED = 8,      /**< This index, device or build cannot do that. */
  NEARSIDE_BUSY = 9,             /**< A queue is full or a file is locked; the same call may succeed later. */
  NEARSIDE_DEADLINE_PASSED = 10, /**< The call gave up at its deadline. */
  NEARSIDE_INTERNAL_ERROR = 11,  /**< A defect of the library, or a CUDA failure that the GPU survives. */
  NEARSIDE_CANCELLED = 12        /**< A progress or interrupt callback cancelled the call. */
};

/**
 * The status of the calling thread's latest failed call, whether faiss_* or nearside_*, or NEARSIDE_OK if none has
 * failed. Neither success nor reading clears it. faiss_get_last_error() gives the message that goes with it.
 */
NEARSIDE_API nearside_status nearside_last_status(void);

/**
 * The message of that same failure, or "" if there has been none. It is valid until the thread fails again. Unlike
 * faiss_get_last_error(), it is never the message of another thread.
 */
NEARSIDE_API const char* nearside_last_message(void);

/** A short fixed name, such as "over budget", or "unknown" for a value that is not a status. Never NULL. */
NEARSIDE_API const char* nearside_status_name(nearside_status status);

#ifdef __cplusplus
}
#endif

#endif
