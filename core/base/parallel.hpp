// The process's worker threads.
#pragma once

#include <cstdint>
#include <functional>

namespace nearside {

/// How many threads a parallel_for can use, the caller among them.
int parallel_width();
/// Makes that at most `threads` from now on, or with 0 the number of the process's CPUs again.
void limit_parallel_width(int threads);

/// Runs task(0) to task(count - 1) on the calling thread and on whichever workers are free, at most `width` threads
/// in all, and returns when all have run. Any thread may call at any time, also from a task, after a fork or at exit.
/// If tasks throw, some may be skipped, and one of the exceptions is thrown here.
void parallel_for(int64_t count, const std::function<void(int64_t)>& task, int width = parallel_width());

/// Runs `own` on the calling thread, and `other` beside it if a worker is free.
void run_beside(const std::function<void()>& own, const std::function<void()>& other);

}  // namespace nearside
