#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <utility>

#include "core/base/call_options.hpp"

namespace nearside {

/// The callers that a batch has just answered. The workers of a busy service are back as soon as they wake, and a batch
/// that waits for them saves a whole scan. Only prompt threads are awaited: those that have lately done next to nothing
/// between their calls.
///
/// dismiss(), count_back() and give_up() run under one mutex.
class alignas(64) Absentees {
 public:
  static bool is_prompt() noexcept { return own_.prompt_calls >= kMinPrompt; }

  /// Notes that a batch with so many prompt callers ran from `start` to `end`, while `others` were in other batches.
  /// Returns when its callers are due.
  Clock::time_point dismiss(int64_t callers, int64_t others, Clock::time_point start, Clock::time_point end) noexcept {
    const Clock::duration patience = std::min<Clock::duration>(end - start, kMaxAbsence);
    if ((callers + others) * kReturnTime > patience) return {};
    away_ = (end < due_.load() ? away_.load() : 0) + callers;
    due_ = std::max(due_.load(), end + patience);
    return end + patience;
  }
  /// On the thread of each caller of that batch.
  void leave(Clock::time_point due, Clock::time_point now) const noexcept {
    own_ = {this, now + kMaxPause, due, own_.prompt_calls};
  }
  /// On the thread of each new call. Returns whether it was awaited, and so must be counted back.
  bool arrive(Clock::time_point now) const noexcept {
    const Absentees* from = std::exchange(own_.from, nullptr);
    if (from == nullptr) return false;
    const bool awaited = from == this && is_prompt() && now < own_.due;
    const bool prompt = from == this && now < own_.pause_end;
    own_.prompt_calls = prompt ? std::min(own_.prompt_calls + 1, kMaxPrompt) : own_.prompt_calls / 2;
    return awaited;
  }
  void count_back() noexcept { away_ = std::max<int64_t>(away_ - 1, 0); }
  void give_up() noexcept { away_ = 0; }
  bool are_awaited(Clock::time_point now) const noexcept { return away_ > 0 && now < due_.load(); }

 private:
  static constexpr std::chrono::microseconds kMaxPause{30};  ///< Between two calls of a prompt thread.
  static constexpr std::chrono::microseconds kMaxAbsence{400};
  /// Callers come back one after the other. If all would outlast a batch, two batches that take turns are quicker.
  static constexpr std::chrono::microseconds kReturnTime{4};
  static constexpr int kMinPrompt = 3;
  static constexpr int kMaxPrompt = 8;

  struct Leave {
    const Absentees* from;
    Clock::time_point pause_end;
    Clock::time_point due;
    int prompt_calls;
  };
  // NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is constinit, so no constructor runs.
  static constinit inline thread_local Leave own_{};

  std::atomic<int64_t> away_ = 0;
  std::atomic<Clock::time_point> due_;
};

}  // namespace nearside
