// The communicator of one index, and the protocol by which its ranks agree on success or failure.
//
// A vote is an MPI_Iallreduce of each rank's status and arguments. One precedes every data exchange and ends every
// call. A rank that throws goes straight to a vote that reports its failure. That matches the other ranks' next vote,
// where they throw the same failure.
//
// A rank with a deadline or an interrupt may stop waiting for a vote ("leave" it), but cannot withdraw its ballot. So
// if any rank may leave, a second allreduce confirms the vote. A rank that leaves posts its "no" to the confirmation at
// once, so the late rank fails too. All ranks have then issued the same collectives, and the index stays usable.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "mpi/failure.hpp"
#include "mpi/options.hpp"

namespace nearside::mpi {

/// Identifies the public function in a vote, to detect ranks that made different calls.
enum class Call { create, train, add, remove, search, save, load, search_documents };

/// An argument that must be equal on all ranks.
struct AgreedArg {
  const char* name;
  int64_t value;
  bool shown = true;  ///< Whether an error message prints the value. False for hashes and flags.

  static AgreedArg text(const char* name, std::string_view text) {
    uint64_t hash = 0xCBF29CE484222325U;  // FNV-1a, since std::hash may differ between processes.
    for (const char letter : text) hash = (hash ^ static_cast<uint8_t>(letter)) * 0x100000001B3U;
    return {name, static_cast<int64_t>(hash), false};
  }

  static AgreedArg flag(const char* name, bool value) { return {name, value ? 1 : 0, false}; }
};

/// An MPI datatype for one row. Counts are then in rows, and fit an int where element counts would not.
class RowType {
 public:
  RowType(int64_t elements, MPI_Datatype element);
  RowType(const RowType&) = delete;
  RowType& operator=(const RowType&) = delete;
  ~RowType() { MPI_Type_free(&type_); }

  MPI_Datatype get() const { return type_; }

 private:
  MPI_Datatype type_ = MPI_DATATYPE_NULL;
};

/// Counts and displacements in rows, as for MPI_Gatherv: rank r has counts[r] rows, starting at firsts[r].
struct Shares {
  std::vector<int> counts;
  std::vector<int> firsts;

  /// The sum of `counts` must fit an int.
  static Shares of(std::span<const int64_t> counts) {
    Shares shares;
    for (const int64_t count : counts) {
      shares.firsts.push_back(shares.counts.empty() ? 0 : shares.total());
      shares.counts.push_back(static_cast<int>(count));
    }
    return shares;
  }

  static Shares even(int64_t rows, int ranks) {
    std::vector<int64_t> counts(ranks, rows / ranks);
    std::fill_n(counts.begin(), rows % ranks, rows / ranks + 1);
    return of(counts);
  }

  int total() const { return firsts.back() + counts.back(); }
};

/// Up to five concurrent nonblocking collectives. Their buffers must stay untouched until finish() returns.
class Transfers {
 public:
  explicit Transfers(MPI_Comm comm) : comm_(comm) { requests_.fill(MPI_REQUEST_NULL); }

  void broadcast(void* rows, int count, MPI_Datatype row, int root) noexcept {
    record_error(MPI_Ibcast(rows, count, row, root, comm_, &requests_[started_++]));
  }

  /// The sums replace `values` on `root` only.
  void sum_to(int root, bool is_root, std::span<double> values) noexcept {
    record_error(MPI_Ireduce(is_root ? MPI_IN_PLACE : values.data(), is_root ? values.data() : nullptr,
                             static_cast<int>(values.size()), MPI_DOUBLE, MPI_SUM, root, comm_,
                             &requests_[started_++]));
  }

  void sum(std::span<int64_t> values) noexcept {
    record_error(MPI_Iallreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_INT64_T, MPI_SUM,
                                comm_, &requests_[started_++]));
  }

  void gather(const void* own, int count, void* all, const Shares& shares, MPI_Datatype row, int root) noexcept {
    record_error(MPI_Igatherv(own, count, row, all, shares.counts.data(), shares.firsts.data(), row, root, comm_,
                              &requests_[started_++]));
  }

  void all_to_all(const void* sent, const Shares& to, void* received, const Shares& from, MPI_Datatype row) noexcept {
    record_error(MPI_Ialltoallv(sent, to.counts.data(), to.firsts.data(), row, received, from.counts.data(),
                                from.firsts.data(), row, comm_, &requests_[started_++]));
  }

  /// Waits for all the collectives, and returns the first MPI error code or MPI_SUCCESS.
  int finish() noexcept {
    for (MPI_Request& request : std::span(requests_).first(started_)) {
      record_error(MPI_Wait(&request, MPI_STATUS_IGNORE));
    }
    return code_;
  }

 private:
  void record_error(int code) noexcept {
    if (code_ == MPI_SUCCESS) code_ = code;
  }

  MPI_Comm comm_;
  std::array<MPI_Request, 5> requests_;
  int started_ = 0;
  int code_ = MPI_SUCCESS;
};

class Group {
 public:
  /// Duplicates `parent`. A failure here is not propagated to the other ranks.
  Group(MPI_Comm parent, const Options& options);
  Group(Group&& other) noexcept;
  Group& operator=(Group&&) = delete;
  ~Group();

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Whether this rank cannot know how its last vote ended on the others: MPI failed, or it left the confirmation.
  bool in_doubt() const { return broken_.has_value() || unconfirmed_; }
  /// Whether a call is in progress. Detects re-entry from a callback.
  bool running() const { return running_; }

  /// Runs `body` as a collective call. If it fails on any rank, all ranks throw the same Failure.
  template <typename Body>
  void run(Call call, const Options& options, Body body) {
    begin(call, options);
    const std::unique_ptr<Group, void (*)(Group*)> end(this, [](Group* self) { self->running_ = false; });
    try {
      resolve_doubt();
      body();
      if (!committed_) vote();
    } catch (...) {
      const Failure failure = caught_failure();
      if (failure.settled) throw;
      cast_vote({}, &failure);
    }
  }

  /// Barrier that throws if any rank has failed or `args` differ between ranks. Takes at most 14 arguments.
  void vote(std::initializer_list<AgreedArg> args = {}) { cast_vote(args, nullptr); }

  /// The vote that commits the call. Nothing may fail after it, and later votes ignore deadlines and interrupts.
  void commit() {
    vote();
    committed_ = true;
    options_ = {};
  }

  /// Votes, calls start(transfers), and waits for the collectives that it started. `start` must not throw.
  template <typename Start>
  void exchange(Start start) {
    vote();
    Transfers transfers(comm_);
    start(transfers);
    check_mpi(transfers.finish());
  }

  /// Allgather of one value per rank.
  std::vector<int64_t> collect(int64_t own);
  /// Replaces each value by its sum over the ranks, with the same bits on all.
  void sum(std::span<double> values);
  /// Broadcasts rank 0's `bytes`, of any length.
  void broadcast(std::string& bytes);

 private:
  struct Ballot;

  void begin(Call call, const Options& options);
  /// Waits for a confirmation that this rank left. If the other ranks may have gone on, marks the group broken.
  void resolve_doubt();
  /// Runs the allreduce, and its confirmation if any rank may leave. `kept` owns `ballot`, or is null if this rank must
  /// not leave. On leaving, `kept` moves to `pending_`.
  void reduce_ballot(Ballot& ballot, std::unique_ptr<Ballot>& kept);
  /// Frees the pending ballots whose requests have completed.
  void free_finished_ballots() noexcept;
  /// Votes, and throws if any rank passes a failure as `own` or `args` differ between ranks.
  void cast_vote(std::initializer_list<AgreedArg> args, const Failure* own);
  /// Throws unless `code` is MPI_SUCCESS, and then marks the group broken so that it sends nothing more.
  void check_mpi(int code);

  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  Call call_ = Call::create;
  Options options_;
  bool running_ = false;
  bool committed_ = false;
  std::optional<Failure> broken_;
  std::unique_ptr<Ballot> pending_;  ///< Ballots that this rank left and MPI may still use, newest first.
  bool unconfirmed_ = false;         ///< Whether this rank left the newest one's confirmation after saying "yes".
};

}  // namespace nearside::mpi
