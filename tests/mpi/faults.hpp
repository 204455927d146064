// Failures on demand. This program replaces operator new and MPI_Ibcast, also for the libraries.
#pragma once

#include <cstdint>

namespace nearside::job {

/// How many more of this thread's allocations succeed before one fails. It is negative after that, and at first.
extern thread_local int64_t allocations_left;

extern bool broadcasts_fail;

}  // namespace nearside::job
