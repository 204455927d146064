// A child forked after a GPU was used inherits CUDA's state and our locks, but not the threads behind them. It may
// touch neither, so there every use is refused and every free is skipped.
#pragma once

#include <pthread.h>

#include <atomic>

#include "core/base/error.hpp"

namespace nearside::gpu {

inline std::atomic<bool> gpu_used = false;       ///< Set once this process, or an ancestor, has used a GPU.
inline std::atomic<bool> gpu_inherited = false;  ///< Whether `gpu_used` was set before the fork that made this process.
inline const int kForkWatch = pthread_atfork(nullptr, nullptr, [] { gpu_inherited = gpu_used.load(); });

inline bool in_forked_child() noexcept { return gpu_inherited; }

inline void refuse_forked_child() {
  if (!in_forked_child()) return;
  fail(Status::no_device, "this process was forked after its parent used a GPU, and CUDA does not survive a fork");
}

}  // namespace nearside::gpu
