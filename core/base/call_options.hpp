// Per-call options: the stream, the deadline and the callbacks.
#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "core/base/error.hpp"
#include "core/base/interrupt.hpp"

namespace nearside {

using Clock = std::chrono::steady_clock;
using Deadline = std::optional<Clock::time_point>;

inline bool has_passed(const Deadline& deadline) { return deadline && Clock::now() >= *deadline; }

/// Progress callback. Return false to cancel the call.
class Progress {
 public:
  virtual bool advance(const char* stage, int64_t done, int64_t total) const = 0;

 protected:
  ~Progress() = default;
};

struct CallOptions {
  /// The CUDA stream that orders the call's device pointers, in place of the resources' default stream.
  std::optional<void*> stream;
  Deadline deadline;
  const Progress* progress = nullptr;
  const Interrupt* interrupt = nullptr;

  void report(const char* stage, int64_t done, int64_t total) const {
    check_deadline();
    if (progress != nullptr && !progress->advance(stage, done, total)) {
      fail(Status::cancelled, "the progress callback cancelled the call");
    }
  }
  /// A cancellation point: throws if the deadline has passed or the call is interrupted. Any thread of the call may
  /// use it, with no mutex held. Long work has one at least every few tens of milliseconds.
  void check_deadline() const {
    if (has_passed(deadline)) fail(Status::deadline_passed, "the call's deadline passed");
    if (interrupted()) fail(Status::cancelled, "the call was interrupted");
  }
  bool interrupted() const { return interrupt != nullptr && interrupt->requested(); }
  /// The deadline and the interrupt alone, for work on the back end's default stream that reports no progress.
  CallOptions stops() const { return {std::nullopt, deadline, nullptr, interrupt}; }
  /// The next wake-up time of a wait: `until`, or sooner if there is an interrupt to poll.
  Deadline next_poll(const Deadline& until) const {
    if (interrupt == nullptr) return until;
    const Clock::time_point poll = Clock::now() + Interrupt::kPollInterval;
    return std::min(poll, until.value_or(poll));
  }
};

}  // namespace nearside
