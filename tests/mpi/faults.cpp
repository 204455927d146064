#include "tests/mpi/faults.hpp"

#include <mpi.h>

#include <cstdlib>
#include <new>

thread_local int64_t nearside::job::allocations_left = -1;
bool nearside::job::broadcasts_fail = false;
int64_t nearside::job::votes_left = -1;
bool nearside::job::failed_vote_arrives = false;
void (*nearside::job::stall)() = nullptr;

void* operator new(size_t bytes) {
  void* block = nearside::job::allocations_left-- == 0 ? nullptr : std::malloc(bytes + (bytes == 0 ? 1 : 0));
  return block != nullptr ? block : throw std::bad_alloc();
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

int MPI_Ibcast(void* buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm, MPI_Request* request) {
  return nearside::job::broadcasts_fail ? MPI_ERR_OTHER : PMPI_Ibcast(buffer, count, datatype, root, comm, request);
}

int MPI_Iallreduce(const void* sendbuf, void* recvbuf, int count, MPI_Datatype datatype, MPI_Op op, MPI_Comm comm,
                   MPI_Request* request) {
  if (op != MPI_MIN || nearside::job::votes_left-- != 0) {
    return PMPI_Iallreduce(sendbuf, recvbuf, count, datatype, op, comm, request);
  }
  if (nearside::job::stall != nullptr) {
    nearside::job::stall();
    return PMPI_Iallreduce(sendbuf, recvbuf, count, datatype, op, comm, request);
  }
  if (nearside::job::failed_vote_arrives) {
    PMPI_Iallreduce(sendbuf, recvbuf, count, datatype, op, comm, request);
    PMPI_Wait(request, MPI_STATUS_IGNORE);
  }
  return MPI_ERR_OTHER;
}
