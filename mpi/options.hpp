// Call options and argument checks.
#pragma once

#include <chrono>

#include "mpi/failure.hpp"

namespace nearside::mpi {

/// The options of one collective call. Its deadline spans all the libnearside calls that it makes.
class Options {
 public:
  Options() = default;
  explicit Options(const nearside_call_options* options);
  /// Parses `options`, or returns the defaults if they are invalid. Governs the vote that reports invalid options.
  static Options or_defaults(const nearside_call_options* options) noexcept;

  /// A copy whose timeout counts from the construction of `earlier`.
  Options since(const Options& earlier) const {
    Options copy = *this;
    copy.start_ = earlier.start_;
    return copy;
  }

  const nearside_call_options& given() const { return given_; }
  /// The caller's options, with timeout_ns reduced to the time left (negative once it has run out).
  nearside_call_options remaining() const;
  /// Only the time left and the callbacks, for a libnearside call on internal arrays.
  nearside_call_options for_step() const;
  /// Whether the call has a deadline or an interrupt.
  bool may_stop() const { return given_.timeout_ns != 0 || given_.interrupt != nullptr; }
  /// NEARSIDE_DEADLINE_PASSED, NEARSIDE_CANCELLED for an interrupt, or NEARSIDE_OK to go on.
  nearside_status reason_to_stop() const noexcept;
  /// Throws if the deadline has passed or the call is interrupted.
  void require_time() const;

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
