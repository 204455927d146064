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

  /// For the steps of a round, on the default stream. Whatever they report counts as a beat().
  const CallOptions& options() const { return inner_; }
  /// Throws if the call is to stop. Only for the calling thread.
  void beat() const { inner_.report(stage_, done_, rounds_); }
  void finish_round() {
    ++done_;
    tell();
  }

 private:
  static constexpr std::chrono::milliseconds kInterval{100};

  bool advance(const char* /*stage*/, int64_t /*done*/, int64_t /*total*/) const override {
    if (Clock::now() - told_ >= kInterval) tell();
    return true;
  }
  void tell() const {
    outer_.report(stage_, done_, rounds_);
    told_ = Clock::now();
  }

  CallOptions outer_;
  CallOptions inner_;
  const char* stage_;
  int64_t rounds_;
  int64_t done_ = 0;
  mutable Clock::time_point told_ = Clock::now();
};

}  // namespace nearside
