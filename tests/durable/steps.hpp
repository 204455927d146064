// What the threads of durable_writer do. Each has ids of its own, and changes them all in each step.
#pragma once

#include <cstdint>

namespace nearside::steps {

inline constexpr int kThreads = 6;
inline constexpr int kIdsEach = 16;  ///< Few enough that concurrent upserts are merged.
inline constexpr int kDim = 40;
inline constexpr float kAbsent = -1;

/// The value of every element of the thread's vectors after a step, or kAbsent if it removes them.
inline float value_after(int32_t step) { return step % 5 == 4 ? kAbsent : static_cast<float>(step); }

/// Written to standard output when a step has returned.
struct Acknowledgement {
  int32_t thread;
  int32_t step;
};

}  // namespace nearside::steps
