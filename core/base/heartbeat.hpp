#pragma once

#include <chrono>

#include "core/base/call_options.hpp"

namespace nearside {

/// Reports the rounds of one stage. Within a long round it repeats the last report ten times a second, since a progress
/// callback can cancel a call only when it is called.
class Heartbeat final : private Progress {
 public:
  Heartbeat(const CallOptions& options, const char* stage, int64_t rounds)
      : outer_(options), inner_(options), stage_(stage), rounds_(rounds) {
    inner_.stream.reset();
    inner_.progress = this;
  }
  Heartbeat(const Heartbeat&) = delete;
  Heartbeat& operator=(const Heartbeat&) = delete;

  /// Options for the steps within a round. They use the default stream, and their progress reports count as beat().
  const CallOptions& options() const { return inner_; }
  /// Throws if the call was cancelled or its deadline has passed. Call it only on the caller's thread.
  void beat() const { inner_.report(stage_, done_, rounds_); }
  void finish_round() {
    ++done_;
    report_now();
  }

 private:
  static constexpr std::chrono::milliseconds kInterval{100};

  bool advance(const char* /*stage*/, int64_t /*done*/, int64_t /*total*/) const override {
    if (Clock::now() - last_report_ >= kInterval) report_now();
    return true;
  }
  void report_now() const {
    outer_.report(stage_, done_, rounds_);
    last_report_ = Clock::now();
  }

  CallOptions outer_;
  CallOptions inner_;
  const char* stage_;
  int64_t rounds_;
  int64_t done_ = 0;
  mutable Clock::time_point last_report_ = Clock::now();
};

}  // namespace nearside
