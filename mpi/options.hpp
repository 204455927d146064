// The caller's arguments, as far as this library must read them itself.
#pragma once

#include <chrono>

#include "mpi/failure.hpp"

namespace nearside::mpi {

/// The options of one call, whose deadline spans all the calls of libnearside that it makes.
class Options {
 public:
  Options() = default;
  explicit Options(const nearside_call_options* options);
  /// The defaults in place of options that are refused, for the wait before the other ranks can be told of that.
  static Options or_defaults(const nearside_call_options* options) noexcept;

  /// The same, with the timeout counted from when `earlier` was made.
  Options since(const Options& earlier) const {
    Options copy = *this;
    copy.start_ = earlier.start_;
    return copy;
  }

  const nearside_call_options& given() const { return given_; }
  /// The same with the time that is left.
  nearside_call_options remaining() const;
  /// Only that time and the callbacks, for a step whose arrays are this library's own.
  nearside_call_options for_step() const;
  /// Whether the call has a deadline or an interrupt.
  bool may_stop() const { return given_.timeout_ns != 0 || given_.interrupt != nullptr; }
  /// NEARSIDE_DEADLINE_PASSED, NEARSIDE_CANCELLED for an interrupt, or NEARSIDE_OK to go on.
  nearside_status reason_to_stop() const noexcept;
  /// Throws if there is such a reason.
  void require_time() const;
  /// Throws if the deadline has passed or the caller cancels.
  void report(const char* stage, int64_t done, int64_t total) const;

 private:
  using Clock = std::chrono::steady_clock;

  nearside_call_options given_{};
  Clock::time_point start_ = Clock::now();
  mutable bool interrupted_ = false;
};

void require_count(idx_t n);

/// Unless `count` is 0, refuses an array that is NULL, misaligned or, where `device` is a GPU, device memory.
void require_host_array(const void* array, int64_t count, size_t alignment, const char* name, int device);

}  // namespace nearside::mpi
