/* The codes and messages of failed calls. */
#ifndef FAISS_ERROR_C_H
#define FAISS_ERROR_C_H

#include "faiss_c.h"

#ifdef __cplusplus
extern "C" {
#endif

/** nearside_last_status() tells the causes behind these codes apart. */
typedef enum FaissErrorCode {
  OK = 0,
  UNKNOWN_EXCEPT = -1, /**< A failure of no known kind. */
  FAISS_EXCEPT = -2,   /**< Nearly every failure: bad input, a budget, the device. */
  STD_EXCEPT = -4      /**< The C++ runtime failed, usually for want of host memory. */
} FaissErrorCode;

/**
 * The message of the calling thread's latest failed call, faiss_* or nearside_*. Neither success nor reading clears it;
 * it is valid until the thread next fails, calls this or ends. A thread that has not failed gets the latest of another,
 * so it is NULL only before the process's first failure.
 *
 * A goroutine may change threads between two calls. So in a Go program, a thread whose own message has been read gets
 * the latest that nobody has read, if there is one.
 */
FAISS_C_API const char* faiss_get_last_error(void);

#ifdef __cplusplus
}
#endif

#endif
