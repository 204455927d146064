#include "mpi/group.hpp"

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <new>
#include <utility>

#include "mpi/pending.hpp"

namespace nearside::mpi {
namespace {

constexpr size_t kMostTerms = 14;
constexpr std::array kCallNames{"new", "train", "add", "remove", "search", "save", "load"};
/// How long a rank waits past its deadline for the others, so that ranks which all expire still meet.
constexpr std::chrono::milliseconds kVoteGrace{50};
/// All ranks have come by the confirmation, and leaving it can lose the index, so that wait is longer.
constexpr std::chrono::milliseconds kConfirmationGrace{1'000};
constexpr int64_t kNobodyLeft = INT64_MAX;

/// Allocates nothing: once a vote has ended a call, no rank may go on to another for a failure of its own.
template <typename... Values>
Failure settled_failure(nearside_status status, const char* format, Values... values) noexcept {
  Failure failure{.status = status, .settled = true};
  std::snprintf(failure.message.data(), failure.message.size(), format, values...);
  return failure;
}

Failure failure_of_mpi(int code) noexcept {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return settled_failure(NEARSIDE_IO_ERROR, "MPI failed: %s", text.data());
}

/// A rank that left a vote, and why, as one number that orders by rank.
int64_t leaver_code(int rank, nearside_status reason) {
  return 2 * int64_t{rank} + (reason == NEARSIDE_CANCELLED ? 1 : 0);
}

Failure failure_of_leaver(int64_t code) noexcept {
  const bool interrupted = code % 2 == 1;
  return settled_failure(interrupted ? NEARSIDE_CANCELLED : NEARSIDE_DEADLINE_PASSED,
                         "rank %" PRId64 ": the call%s while it waited for the other ranks", code / 2,
                         interrupted ? " was interrupted" : "'s deadline passed");
}

bool mpi_is_running() {
  int begun = 0;
  int ended = 0;
  MPI_Initialized(&begun);
  MPI_Finalized(&ended);
  return begun != 0 && ended == 0;
}

void require_running() {
  if (mpi_is_running()) return;
  throw settled_failure(NEARSIDE_INVALID_ARGUMENT, "%s", "MPI is not running; call between MPI_Init and MPI_Finalize");
}

}  // namespace

Term Term::text(const char* name, std::string_view text) {
  uint64_t hash = 0xCBF29CE484222325U;  // FNV-1a, since std::hash may differ between processes.
  for (const char letter : text) hash = (hash ^ static_cast<uint8_t>(letter)) * 0x100000001B3U;
  return {name, static_cast<int64_t>(hash), false};
}

RowType::RowType(int64_t elements, MPI_Datatype element) {
  int code = MPI_Type_contiguous(static_cast<int>(elements), element, &type_);
  if (code == MPI_SUCCESS) code = MPI_Type_commit(&type_);
  if (code != MPI_SUCCESS) throw Failure::of(NEARSIDE_IO_ERROR, failure_of_mpi(code).message.data());
}

Shares Shares::of(std::span<const int64_t> counts) {
  Shares shares;
  for (const int64_t count : counts) {
    shares.firsts.push_back(shares.counts.empty() ? 0 : shares.total());
    shares.counts.push_back(static_cast<int>(count));
  }
  return shares;
}

Shares Shares::even(int64_t rows, int ranks) {
  std::vector<int64_t> counts(ranks, rows / ranks);
  std::fill_n(counts.begin(), rows % ranks, rows / ranks + 1);
  return of(counts);
}

void Transfers::broadcast(void* rows, int count, MPI_Datatype row, int root) noexcept {
  note(MPI_Ibcast(rows, count, row, root, comm_, &requests_[started_++]));
}

void Transfers::sum_to(int root, const double* own, double* sums, int count) noexcept {
  note(MPI_Ireduce(own, sums, count, MPI_DOUBLE, MPI_SUM, root, comm_, &requests_[started_++]));
}

void Transfers::sum(std::span<int64_t> values) noexcept {
  note(MPI_Iallreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_INT64_T, MPI_SUM, comm_,
                      &requests_[started_++]));
}

void Transfers::gather(const void* own, int count, void* all, const Shares& shares, MPI_Datatype row,
                       int root) noexcept {
  note(MPI_Igatherv(own, count, row, all, shares.counts.data(), shares.firsts.data(), row, root, comm_,
                    &requests_[started_++]));
}

void Transfers::gather_to_all(const void* own, int count, void* all, const Shares& shares, MPI_Datatype row) noexcept {
  note(MPI_Iallgatherv(own, count, row, all, shares.counts.data(), shares.firsts.data(), row, comm_,
                       &requests_[started_++]));
}

void Transfers::all_to_all(const void* sent, const Shares& to, void* received, const Shares& from,
                           MPI_Datatype row) noexcept {
  note(MPI_Ialltoallv(sent, to.counts.data(), to.firsts.data(), row, received, from.counts.data(), from.firsts.data(),
                      row, comm_, &requests_[started_++]));
}

int Transfers::finish() noexcept {
  for (MPI_Request& request : std::span(requests_).first(started_)) note(MPI_Wait(&request, MPI_STATUS_IGNORE));
  return code_;
}

void Transfers::note(int code) noexcept {
  if (code_ == MPI_SUCCESS) code_ = code;
}

/// One vote and its confirmation. MPI reads and writes it until both requests have finished.
struct Group::Ballot {
  /// The least of the complements is the complement of the greatest, so one reduction finds both ends.
  struct Range {
    int64_t least = 0;
    int64_t complement = 0;

    static Range of(int64_t value) { return {value, ~value}; }
    int64_t most() const { return ~complement; }
  };
  enum Place { kFailedRank, kCall, kMayLeave, kFirstTerm };

  std::array<Range, kFirstTerm + kMostTerms> ranges{};
  /// The confirmation: the least leaver_code() of any rank.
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
  int joins_two = 0;
  insist(MPI_Comm_test_inter(parent, &joins_two));
  require(joins_two == 0, "comm is an intercommunicator; it must be an intracommunicator");
  insist(MPI_Comm_rank(parent, &rank_));
  insist(MPI_Comm_size(parent, &size_));
  const Waited waited = duplicate(parent, comm_, options, kVoteGrace);
  insist(waited.code);
  if (waited.gave_up != NEARSIDE_OK) throw failure_of_leaver(leaver_code(rank_, waited.gave_up));
  insist(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN));
}

Group::Group(Group&& other) noexcept
    : comm_(std::exchange(other.comm_, MPI_COMM_NULL)), rank_(other.rank_), size_(other.size_) {}

Group::~Group() {
  if (comm_ == MPI_COMM_NULL || !mpi_is_running()) return;
  reap();
  // MPI may yet write to a ballot that is pending, so that and its communicator are never freed.
  if (left_.release() == nullptr) MPI_Comm_free(&comm_);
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
    const Waited waited = wait_for(left_->confirming, options_, kVoteGrace);
    insist(waited.code);
    if (waited.gave_up != NEARSIDE_OK || left_->leaver == kNobodyLeft) {
      throw Failure{broken_.emplace(settled_failure(
          NEARSIDE_IO_ERROR, "rank %d gave up on a call that the others may have finished; free the index", rank_))};
    }
  }
  reap();
}

void Group::reap() noexcept {
  for (std::unique_ptr<Ballot>* link = &left_; *link;) {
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

void Group::broadcast(std::string& bytes) {
  constexpr size_t kPiece = size_t{1} << 30;
  bytes.resize(collect(std::ssize(bytes)).front());
  for (size_t first = 0; first < bytes.size(); first += kPiece) {
    const auto count = static_cast<int>(std::min(kPiece, bytes.size() - first));
    exchange([&](Transfers& transfers) { transfers.broadcast(&bytes[first], count, MPI_BYTE, 0); });
  }
}

void Group::count(Ballot& ballot, std::unique_ptr<Ballot>& kept) {
  const Options patient;
  const Options& options = kept ? options_ : patient;
  const auto leave = [&](nearside_status reason) {
    kept->older = std::move(left_);
    left_ = std::move(kept);
    return failure_of_leaver(leaver_code(rank_, reason));
  };
  const auto confirm = [&] {
    insist(MPI_Iallreduce(MPI_IN_PLACE, &ballot.leaver, 1, MPI_INT64_T, MPI_MIN, comm_, &ballot.confirming));
  };

  ballot.ranges[Ballot::kMayLeave] = Ballot::Range::of(kept ? 1 : 0);
  insist(MPI_Iallreduce(MPI_IN_PLACE, ballot.ranges.data(), 2 * std::ssize(ballot.ranges), MPI_INT64_T, MPI_MIN, comm_,
                        &ballot.voting));
  const Waited voted = wait_for(ballot.voting, options, kVoteGrace);
  insist(voted.code);
  if (voted.gave_up != NEARSIDE_OK) {
    ballot.leaver = leaver_code(rank_, voted.gave_up);
    const Failure failure = leave(voted.gave_up);
    confirm();
    throw Failure{failure};
  }
  if (ballot.ranges[Ballot::kMayLeave].most() == 0) return;

  confirm();
  const Waited confirmed = wait_for(ballot.confirming, options, kConfirmationGrace);
  insist(confirmed.code);
  unconfirmed_ = confirmed.gave_up != NEARSIDE_OK;
  if (unconfirmed_) throw leave(confirmed.gave_up);
  if (ballot.leaver != kNobodyLeft) throw failure_of_leaver(ballot.leaver);
}

void Group::ballot(std::initializer_list<Term> terms, const Failure* own) {
  using Range = Ballot::Range;
  // A ballot that may be left has to outlive the call. With no memory for one, this rank stays to the end.
  std::unique_ptr<Ballot> kept(options_.may_stop() ? new (std::nothrow) Ballot : nullptr);
  Ballot local;
  Ballot& ballot = kept ? *kept : local;
  auto& ranges = ballot.ranges;
  ranges[Ballot::kFailedRank] = Range::of(own != nullptr ? rank_ : size_);
  ranges[Ballot::kCall] = Range::of(static_cast<int64_t>(call_));
  std::ranges::transform(terms, &ranges[Ballot::kFirstTerm], [](const Term& term) { return Range::of(term.value); });
  count(ballot, kept);

  if (const auto failed = static_cast<int>(ranges[Ballot::kFailedRank].least); failed < size_) {
    Failure failure;
    if (failed == rank_) failure = settled_failure(own->status, "rank %d: %.1000s", rank_, own->message.data());
    insist(MPI_Bcast(&failure, sizeof failure, MPI_BYTE, failed, comm_));
    throw Failure{failure};
  }
  if (const Range calls = ranges[Ballot::kCall]; calls.least != calls.most()) {
    throw settled_failure(NEARSIDE_INVALID_ARGUMENT, "some ranks called nearside_mpi_index_%s, and others %s",
                          kCallNames[calls.least], kCallNames[calls.most()]);
  }
  for (size_t i = 0; i < terms.size(); ++i) {
    const Term& term = std::data(terms)[i];
    const Range range = ranges[Ballot::kFirstTerm + i];
    if (range.least == range.most()) continue;
    if (!term.shown) throw settled_failure(NEARSIDE_INVALID_ARGUMENT, "%s must be the same on all ranks", term.name);
    throw settled_failure(NEARSIDE_INVALID_ARGUMENT,
                          "%s is %" PRId64 " on one rank and %" PRId64 " on another; it must be the same on all",
                          term.name, range.least, range.most());
  }
}

void Group::insist(int code) {
  if (code != MPI_SUCCESS) throw Failure{broken_.emplace(failure_of_mpi(code))};
}

}  // namespace nearside::mpi
