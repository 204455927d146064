// Failures on demand. This program replaces operator new and two functions of MPI, also for the libraries.
#pragma once

#include <cstdint>

namespace nearside::job {

/// How many more of this thread's allocations succeed before one fails. It is negative after that, and at first.
extern thread_local int64_t allocations_left;

extern bool broadcasts_fail;

/// The same count for the library's votes, which are its calls of MPI_Iallreduce with MPI_MIN.
extern int64_t votes_left;
/// Whether the vote that fails on this rank still reaches the others.
extern bool failed_vote_arrives;

}  // namespace nearside::job
