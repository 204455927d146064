// Fault injection. The test program interposes operator new, MPI_Ibcast and MPI_Iallreduce, in the libraries too.
#pragma once

#include <cstdint>

namespace nearside::job {

/// The number of this thread's allocations that succeed before one fails. Negative disables the fault.
extern thread_local int64_t allocations_left;

extern bool broadcasts_fail;

/// The number of votes (MPI_Iallreduce with MPI_MIN) that succeed before one fails. Negative disables the fault.
extern int64_t votes_left;
/// Whether the vote that fails on this rank still reaches the others.
extern bool failed_vote_arrives;
/// If set, that vote does not fail, but starts only after this has returned.
extern void (*stall)();

}  // namespace nearside::job
