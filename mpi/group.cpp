#include "mpi/group.hpp"

#include <cinttypes>
#include <cstdio>
#include <new>
#include <utility>

#include "mpi/pending.hpp"

namespace nearside::mpi {
namespace {

constexpr size_t kMaxArgs = 14;
constexpr std::array kCallNames{"new", "train", "add", "remove", "search", "save", "load", "search_documents"};
/// How long a rank waits past its deadline for the others, so that ranks which all expire still meet.
constexpr std::chrono::milliseconds kVoteGrace{50};
/// The same wait for a confirmation. It is longer, since all ranks have arrived and leaving can lose the index.
constexpr std::chrono::milliseconds kConfirmationGrace{1'000};
constexpr int64_t kNobodyLeft = INT64_MAX;

/// Formats a failure that needs no further vote. It must not allocate: bad_alloc would start a vote on this rank alone.
template <typename... Values>
Failure settled_failure(nearside_status status, const char* format, Values... values) noexcept {
  Failure failure{.status = status, .settled = true};
  std::snprintf(failure.message.data(), failure.message.size(), format, values...);
  return failure;
}

Failure mpi_failure(int code) noexcept {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return settled_failure(NEARSIDE_IO_ERROR, "MPI failed: %s", text.data());
}

/// Encodes a rank that left a vote and its reason, so that MPI_MIN picks the lowest rank.
int64_t leaver_code(int rank, nearside_status reason) {
  return 2 * int64_t{rank} + (reason == NEARSIDE_CANCELLED ? 1 : 0);
}

Failure leaver_failure(int64_t code) noexcept {
  const bool interrupted = code % 2 == 1;
  return settled_failure(interrupted ? NEARSIDE_CANCELLED : NEARSIDE_DEADLINE_PASSED,
                         "rank %" PRId64 ": the call%s while it waited for the other ranks", code / 2,
                         interrupted ? " was interrupted" : "'s deadline passed");
}

bool mpi_is_running() {
  int initialized = 0;
  int finalized = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  return initialized != 0 && finalized == 0;
}

void require_running() {
  if (mpi_is_running()) return;
  throw settled_failure(NEARSIDE_INVALID_ARGUMENT, "%s", "MPI is not running; call between MPI_Init and MPI_Finalize");
}

}  // namespace

RowType::RowType(int64_t elements, MPI_Datatype element) {
  int code = MPI_Type_contiguous(static_cast<int>(elements), element, &type_);
  if (code == MPI_SUCCESS) code = MPI_Type_commit(&type_);
  if (code != MPI_SUCCESS) throw Failure::of(NEARSIDE_IO_ERROR, mpi_failure(code).message.data());
}

/// The buffers of one vote and its confirmation. MPI uses them until both requests complete.
struct Group::Ballot {
  /// The minimum and maximum of a value over the ranks. max(x) = ~min(~x), so one MPI_MIN reduction finds both.
  struct Range {
    int64_t min = 0;
    int64_t complement = 0;

    static Range of(int64_t value) { return {value, ~value}; }
    int64_t max() const { return ~complement; }
  };
  enum Place { kFailedRank, kCall, kMayLeave, kFirstArg };

  std::array<Range, kFirstArg + kMaxArgs> ranges{};
  /// The confirmation's buffer: the minimum leaver_code() of all ranks.
  int64_t leaver = kNobodyLeft;
  MPI_Request voting = MPI_REQUEST_NULL;
  MPI_Request confirming = MPI_REQUEST_NULL;
  std::unique_ptr<Ballot> older;

  bool has_finished() {
    int voted = 0;
    int confirmed = 0;
    MPI_Test(&voting, &voted, MPI_STATUS_IGNORE);
    MPI_Test(&confirming, &confirmed, MPI_STATUS_IGNORE);
    return voted != 0 && confirmed != 0;
  }
};

Group::Group(MPI_Comm parent, const Options& options) {
  require_running();
  require(parent != MPI_COMM_NULL, "comm is MPI_COMM_NULL");
  int is_inter = 0;
  check_mpi(MPI_Comm_test_inter(parent, &is_inter));
  require(is_inter == 0, "comm is an intercommunicator; it must be an intracommunicator");
  check_mpi(MPI_Comm_rank(parent, &rank_));
  check_mpi(MPI_Comm_size(parent, &size_));
  const Waited waited = duplicate(parent, comm_, options, kVoteGrace);
  check_mpi(waited.code);
  if (waited.gave_up != NEARSIDE_OK) throw leaver_failure(leaver_code(rank_, waited.gave_up));
  check_mpi(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN));
}

Group::Group(Group&& other) noexcept
    : comm_(std::exchange(other.comm_, MPI_COMM_NULL)), rank_(other.rank_), size_(other.size_) {}

Group::~Group() {
  if (comm_ == MPI_COMM_NULL || !mpi_is_running()) return;
  free_finished_ballots();
  // MPI may still write to a pending ballot, so it and its communicator are leaked on purpose.
  if (pending_.release() == nullptr) MPI_Comm_free(&comm_);
}

void Group::begin(Call call, const Options& options) {
  require_running();
  if (running_) {
    throw settled_failure(NEARSIDE_INVALID_ARGUMENT, "%s", "a callback cannot use the index of the call that runs it");
  }
  if (broken_) throw Failure{*broken_};
  call_ = call;
  options_ = options;
  running_ = true;
  committed_ = false;
}

void Group::resolve_doubt() {
  if (std::exchange(unconfirmed_, false)) {
    const Waited waited = wait_for(pending_->confirming, options_, kVoteGrace);
    check_mpi(waited.code);
    if (waited.gave_up != NEARSIDE_OK || pending_->leaver == kNobodyLeft) {
      throw Failure{broken_.emplace(settled_failure(
          NEARSIDE_IO_ERROR, "rank %d gave up on a call that the others may have finished; free the index", rank_))};
    }
  }
  free_finished_ballots();
}

void Group::free_finished_ballots() noexcept {
  for (std::unique_ptr<Ballot>* link = &pending_; *link;) {
    if ((*link)->has_finished()) {
      *link = std::move((*link)->older);
    } else {
      link = &(*link)->older;
    }
  }
}

std::vector<int64_t> Group::collect(int64_t own) {
  std::vector<int64_t> all(size_);
  all[rank_] = own;
  exchange([&](Transfers& transfers) { transfers.sum(all); });
  return all;
}

// One rank sums each piece and broadcasts it, since MPI does not promise that an allreduce rounds alike on all ranks.
void Group::sum(std::span<double> values) {
  constexpr size_t kPiece = size_t{1} << 20;
  for (size_t first = 0; first < values.size(); first += kPiece) {
    const std::span piece = values.subspan(first, std::min(kPiece, values.size() - first));
    const auto root = static_cast<int>(first / kPiece % size_);
    exchange([&](Transfers& transfers) { transfers.sum_to(root, root == rank_, piece); });
    exchange([&](Transfers& transfers) {
      transfers.broadcast(piece.data(), static_cast<int>(piece.size()), MPI_DOUBLE, root);
    });
  }
}

void Group::broadcast(std::string& bytes) {
  constexpr size_t kPiece = size_t{1} << 30;
  bytes.resize(collect(std::ssize(bytes)).front());
  for (size_t first = 0; first < bytes.size(); first += kPiece) {
    const auto count = static_cast<int>(std::min(kPiece, bytes.size() - first));
    exchange([&](Transfers& transfers) { transfers.broadcast(&bytes[first], count, MPI_BYTE, 0); });
  }
}

void Group::reduce_ballot(Ballot& ballot, std::unique_ptr<Ballot>& kept) {
  const Options no_deadline;
  const Options& options = kept ? options_ : no_deadline;
  const auto leave = [&](nearside_status reason) {
    kept->older = std::move(pending_);
    pending_ = std::move(kept);
    return leaver_failure(leaver_code(rank_, reason));
  };
  const auto confirm = [&] {
    check_mpi(MPI_Iallreduce(MPI_IN_PLACE, &ballot.leaver, 1, MPI_INT64_T, MPI_MIN, comm_, &ballot.confirming));
  };

  ballot.ranges[Ballot::kMayLeave] = Ballot::Range::of(kept ? 1 : 0);
  check_mpi(MPI_Iallreduce(MPI_IN_PLACE, ballot.ranges.data(), static_cast<int>(2 * ballot.ranges.size()), MPI_INT64_T,
                           MPI_MIN, comm_, &ballot.voting));
  const Waited voted = wait_for(ballot.voting, options, kVoteGrace);
  check_mpi(voted.code);
  if (voted.gave_up != NEARSIDE_OK) {
    ballot.leaver = leaver_code(rank_, voted.gave_up);
    const Failure failure = leave(voted.gave_up);
    confirm();
    throw Failure{failure};
  }
  if (ballot.ranges[Ballot::kMayLeave].max() == 0) return;

  confirm();
  const Waited confirmed = wait_for(ballot.confirming, options, kConfirmationGrace);
  check_mpi(confirmed.code);
  unconfirmed_ = confirmed.gave_up != NEARSIDE_OK;
  if (unconfirmed_) throw leave(confirmed.gave_up);
  if (ballot.leaver != kNobodyLeft) throw leaver_failure(ballot.leaver);
}

void Group::cast_vote(std::initializer_list<AgreedArg> args, const Failure* own) {
  using Range = Ballot::Range;
  // A ballot that this rank may leave must outlive the call. If it cannot be allocated, the rank waits without limit.
  std::unique_ptr<Ballot> kept(options_.may_stop() ? new (std::nothrow) Ballot : nullptr);
  Ballot local;
  Ballot& ballot = kept ? *kept : local;
  auto& ranges = ballot.ranges;
  ranges[Ballot::kFailedRank] = Range::of(own != nullptr ? rank_ : size_);
  ranges[Ballot::kCall] = Range::of(static_cast<int64_t>(call_));
  std::ranges::transform(args, &ranges[Ballot::kFirstArg], [](const AgreedArg& arg) { return Range::of(arg.value); });
  reduce_ballot(ballot, kept);

  if (const auto failed = static_cast<int>(ranges[Ballot::kFailedRank].min); failed < size_) {
    Failure failure;
    if (failed == rank_) failure = settled_failure(own->status, "rank %d: %.1000s", rank_, own->message.data());
    check_mpi(MPI_Bcast(&failure, sizeof failure, MPI_BYTE, failed, comm_));
    throw Failure{failure};
  }
  if (const Range calls = ranges[Ballot::kCall]; calls.min != calls.max()) {
    throw settled_failure(NEARSIDE_INVALID_ARGUMENT, "some ranks called nearside_mpi_index_%s, and others %s",
                          kCallNames[calls.min], kCallNames[calls.max()]);
  }
  for (size_t i = 0; i < args.size(); ++i) {
    const AgreedArg& arg = std::data(args)[i];
    const Range range = ranges[Ballot::kFirstArg + i];
    if (range.min == range.max()) continue;
    if (!arg.shown) throw settled_failure(NEARSIDE_INVALID_ARGUMENT, "%s must be the same on all ranks", arg.name);
    throw settled_failure(NEARSIDE_INVALID_ARGUMENT,
                          "%s is %" PRId64 " on one rank and %" PRId64 " on another; it must be the same on all",
                          arg.name, range.min, range.max());
  }
}

void Group::check_mpi(int code) {
  if (code != MPI_SUCCESS) throw Failure{broken_.emplace(mpi_failure(code))};
}

}  // namespace nearside::mpi
