// Waits on MPI requests that end at a call's deadline or interrupt.
//
// MPI can neither cancel nor free the request of a nonblocking collective. An abandoned request stays pending, needs
// its buffers, and progresses whenever this rank calls MPI.
#pragma once

#include <mpi.h>

#include <chrono>

#include "mpi/options.hpp"

namespace nearside::mpi {

/// The outcome of a wait: an MPI error code, and the reason if the wait was abandoned.
struct Waited {
  int code = MPI_SUCCESS;
  /// NEARSIDE_DEADLINE_PASSED or NEARSIDE_CANCELLED if the request is still pending.
  nearside_status gave_up = NEARSIDE_OK;
};

/// Waits for the request, but for at most `grace` once the call's deadline has passed or it is interrupted.
Waited wait_for(MPI_Request& request, const Options& options, std::chrono::milliseconds grace) noexcept;

/// MPI_Comm_idup() followed by wait_for(). An abandoned duplication is cached on `parent`, and the next call resumes
/// it.
Waited duplicate(MPI_Comm parent, MPI_Comm& copy, const Options& options, std::chrono::milliseconds grace) noexcept;

}  // namespace nearside::mpi
