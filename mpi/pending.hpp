// Waiting for other ranks no longer than a call's deadline.
//
// MPI can neither cancel nor free the request of a nonblocking collective. So one that is given up stays pending, with
// its buffers, and goes on whenever this rank calls MPI.
#pragma once

#include <mpi.h>

#include <chrono>

#include "mpi/options.hpp"

namespace nearside::mpi {

/// How a wait ended.
struct Waited {
  int code = MPI_SUCCESS;
  /// NEARSIDE_DEADLINE_PASSED or NEARSIDE_CANCELLED if the request is still pending.
  nearside_status gave_up = NEARSIDE_OK;
};

/// Waits for the request, but for at most `grace` once the call's deadline has passed or it is interrupted.
Waited wait_for(MPI_Request& request, const Options& options, std::chrono::milliseconds grace) noexcept;

/// MPI_Comm_dup() with such a wait. A duplicate that is given up stays with `parent`, and the next call goes on with
/// it.
Waited duplicate(MPI_Comm parent, MPI_Comm& copy, const Options& options, std::chrono::milliseconds grace) noexcept;

}  // namespace nearside::mpi
