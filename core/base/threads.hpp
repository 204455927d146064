#pragma once

#include <functional>

namespace nearside {

/// The CPU's pause hint, for a spin loop.
inline void relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Runs `body` on a detached thread, which leaves the process's signals to the host program's threads. Throws
/// out_of_memory if there can be no more threads.
void start_thread(std::function<void()> body);

}  // namespace nearside
