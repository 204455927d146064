// The ranks of one index, and how they stay in step.
//
// Every exchange begins with a vote, and every call ends with one. A rank that throws, at any point, goes straight to
// a vote against, which meets the others at their next. They learn of the failure there, and throw it.
//
// A rank with a deadline or an interrupt may leave a vote that another has not come to. Its ballot is cast by then, so
// a vote in which any rank may leave is followed by a confirmation. A rank that leaves posts its "no" to that at once,
// and the latecomer fails there too. Both have then made the same collective calls, and the index stays usable.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "mpi/failure.hpp"
#include "mpi/options.hpp"

namespace nearside::mpi {

/// The public functions, by which ranks that have made different calls find that out.
enum class Call { create, train, add, remove, search, save, load };

/// Something that must be the same on all ranks.
struct Term {
  const char* name;
  int64_t value;
  bool shown = true;  ///< Whether the value means anything to a reader.

  static Term text(const char* name, std::string_view text);
  static Term flag(const char* name, bool value) { return {name, value ? 1 : 0, false}; }
};

/// A run of elements as one MPI datatype. Counts are then of rows, and fit an int where those of elements would not.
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

/// How rows are shared out: rank r has counts[r] of them, from firsts[r].
struct Shares {
  std::vector<int> counts;
  std::vector<int> firsts;

  /// The sum must fit an int.
  static Shares of(std::span<const int64_t> counts);
  static Shares even(int64_t rows, int ranks);
  int total() const { return firsts.back() + counts.back(); }
};

/// Nonblocking collectives that are under way together. Their arrays must stay as they are until all have finished.
class Transfers {
 public:
  explicit Transfers(MPI_Comm comm) : comm_(comm) { requests_.fill(MPI_REQUEST_NULL); }

  void broadcast(void* rows, int count, MPI_Datatype row, int root) noexcept;
  void sum_to(int root, const double* own, double* sums, int count) noexcept;
  void sum(std::span<int64_t> values) noexcept;
  void gather(const void* own, int count, void* all, const Shares& shares, MPI_Datatype row, int root) noexcept;
  void gather_to_all(const void* own, int count, void* all, const Shares& shares, MPI_Datatype row) noexcept;
  void all_to_all(const void* sent, const Shares& to, void* received, const Shares& from, MPI_Datatype row) noexcept;
  /// Waits, and returns MPI's first error.
  int finish() noexcept;

 private:
  void note(int code) noexcept;

  MPI_Comm comm_;
  std::array<MPI_Request, 5> requests_;
  int started_ = 0;
  int code_ = MPI_SUCCESS;
};

class Group {
 public:
  /// Duplicates the communicator. What this throws is known only to this rank.
  Group(MPI_Comm parent, const Options& options);
  Group(Group&& other) noexcept;
  Group& operator=(Group&&) = delete;
  ~Group();

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Whether this rank cannot know how its last vote ended on the others: MPI failed, or it left the confirmation.
  bool in_doubt() const { return broken_.has_value() || unconfirmed_; }
  /// Whether a call is under way, so that a new one would come from its callback.
  bool running() const { return running_; }

  /// Runs a public call, and throws the same settled Failure on all ranks if it fails on any.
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
      ballot({}, &failure);
    }
  }

  /// Returns once all ranks have come this far, with the same terms, of which there may be 14.
  void vote(std::initializer_list<Term> terms = {}) { ballot(terms, nullptr); }

  /// The vote after which a call cannot fail: from then on the ranks wait for each other whatever their deadlines.
  void commit() {
    vote();
    committed_ = true;
    options_ = {};
  }

  /// Votes, calls start(transfers), which may begin up to five and must not throw, and waits for them.
  template <typename Start>
  void exchange(Start start) {
    vote();
    Transfers transfers(comm_);
    start(transfers);
    insist(transfers.finish());
  }

  /// Each rank's value, in their order.
  std::vector<int64_t> collect(int64_t own);
  /// Gives all ranks the bytes of rank 0.
  void broadcast(std::string& bytes);

 private:
  struct Ballot;

  void begin(Call call, const Options& options);
  /// Learns how the confirmation that this rank left has ended. If the others went on, the index is lost.
  void resolve_doubt();
  /// Casts the ballot, and confirms it if need be. If this rank leaves, it keeps `kept`, which holds the ballot.
  void count(Ballot& ballot, std::unique_ptr<Ballot>& kept);
  /// Frees the ballots that were left and have finished since.
  void reap() noexcept;
  /// The vote. It throws if any rank has a failure of its `own`, or the terms differ.
  void ballot(std::initializer_list<Term> terms, const Failure* own);
  /// After an error of MPI's, nothing more is sent.
  void insist(int code);

  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  Call call_ = Call::create;
  Options options_;
  bool running_ = false;
  bool committed_ = false;
  std::optional<Failure> broken_;
  std::unique_ptr<Ballot> left_;  ///< The ballots that MPI may still use, newest first.
  bool unconfirmed_ = false;      ///< Whether this rank had said "yes" to the newest when it left.
};

}  // namespace nearside::mpi
