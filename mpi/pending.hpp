// Waits on MPI requests that end at a call's deadline or interrupt.
//
// MPI can neither cancel nor free the request of a nonblocking collective. An abandoned request stays pending, needs
// its buffers, and progresses whenever this rank calls MPI.
#pragma once

#include <mpi.h>

#include <chrono>
#include <new>
#include <thread>

#include "mpi/options.hpp"

namespace nearside::mpi {

/// The outcome of a wait: an MPI error code, and the reason if the wait was abandoned.
struct Waited {
  int code = MPI_SUCCESS;
  /// NEARSIDE_DEADLINE_PASSED or NEARSIDE_CANCELLED if the request is still pending.
  nearside_status gave_up = NEARSIDE_OK;
};

/// Waits for the request, but for at most `grace` once the call's deadline has passed or it is interrupted.
inline Waited wait_for(MPI_Request& request, const Options& options, std::chrono::milliseconds grace) noexcept {
  using Clock = std::chrono::steady_clock;
  // The analyzer cannot see the call that started the request.
  if (!options.may_stop()) return {MPI_Wait(&request, MPI_STATUS_IGNORE)};  // NOLINT(clang-analyzer-optin.mpi.*)
  nearside_status reason = NEARSIDE_OK;
  Clock::time_point end;
  for (;; std::this_thread::yield()) {
    int finished = 0;
    const int code = MPI_Test(&request, &finished, MPI_STATUS_IGNORE);
    if (code != MPI_SUCCESS || finished != 0) return {code};
    if (reason == NEARSIDE_OK) {
      reason = options.reason_to_stop();
      end = Clock::now() + grace;
    } else if (Clock::now() >= end) {
      return {MPI_SUCCESS, reason};
    }
  }
}

struct PendingCopy {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Comm comm = MPI_COMM_NULL;
};

/// The attribute key for a communicator's PendingCopy. It has no delete callback, since MPI may still write to the
/// copy.
inline int pending_copy_key() {
  static const int key = [] {
    int made = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &made, nullptr);
    return made;
  }();
  return key;
}

/// MPI_Comm_idup() followed by wait_for(). An abandoned duplication is cached on `parent`, and the next call resumes
/// it.
inline Waited duplicate(MPI_Comm parent, MPI_Comm& copy, const Options& options,
                        std::chrono::milliseconds grace) noexcept {
  PendingCopy* kept = nullptr;
  int resumed = 0;
  if (const int code = MPI_Comm_get_attr(parent, pending_copy_key(), &kept, &resumed)) return {code};
  if (resumed == 0) kept = options.may_stop() ? new (std::nothrow) PendingCopy : nullptr;
  PendingCopy local;
  PendingCopy& pending = kept != nullptr ? *kept : local;
  Waited waited;
  if (resumed == 0) waited.code = MPI_Comm_idup(parent, &pending.comm, &pending.request);
  if (waited.code == MPI_SUCCESS) waited = wait_for(pending.request, kept != nullptr ? options : Options(), grace);
  if (waited.gave_up != NEARSIDE_OK) {
    if (resumed == 0) waited.code = MPI_Comm_set_attr(parent, pending_copy_key(), kept);
    return waited;
  }
  if (waited.code == MPI_SUCCESS) copy = pending.comm;
  if (resumed != 0) MPI_Comm_delete_attr(parent, pending_copy_key());
  delete kept;
  return waited;
}

}  // namespace nearside::mpi
