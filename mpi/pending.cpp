#include "mpi/pending.hpp"

#include <new>
#include <thread>

namespace nearside::mpi {
namespace {

struct PendingCopy {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Comm comm = MPI_COMM_NULL;
};

/// The attribute key for a communicator's PendingCopy. It has no delete callback, since MPI may still write to the
/// copy.
int pending_copy_key() {
  static const int key = [] {
    int made = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &made, nullptr);
    return made;
  }();
  return key;
}

}  // namespace

Waited wait_for(MPI_Request& request, const Options& options, std::chrono::milliseconds grace) noexcept {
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

Waited duplicate(MPI_Comm parent, MPI_Comm& copy, const Options& options, std::chrono::milliseconds grace) noexcept {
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
