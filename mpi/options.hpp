// The caller's arguments, as far as this library must read them itself.
#pragma once

#include <chrono>

#include "mpi/failure.hpp"

namespace nearside::mpi {

/// The options of one call, whose deadline spans all the calls of libnearside that it makes.
class Options {
 public:
  explicit Options(const nearside_call_options* options);

  const nearside_call_options& given() const { return given_; }
  /// The same with the time that is left.
  nearside_call_options remaining() const;
  /// Only that time and the progress callback, for a step whose arrays are this library's own.
  nearside_call_options for_step() const;
  void require_time() const;
  /// Throws if the deadline has passed or the caller cancels.
  void report(const char* stage, int64_t done, int64_t total) const;

 private:
  using Clock = std::chrono::steady_clock;

  nearside_call_options given_{};
  Clock::time_point start_ = Clock::now();
};

void require_count(idx_t n);

/// Unless `count` is 0, refuses an array that is NULL, misaligned or, where `device` is a GPU, device memory.
void require_host_array(const void* array, int64_t count, size_t alignment, const char* name, int device);

}  // namespace nearside::mpi
