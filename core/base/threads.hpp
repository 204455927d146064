#pragma once

#include <pthread.h>

#include <csignal>
#include <functional>
#include <system_error>
#include <thread>
#include <utility>

#include "core/base/error.hpp"

namespace nearside {

/// The CPU's pause hint, for a spin loop.
inline void relax() noexcept {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Blocks signals, so that new threads inherit that mask. Faults stay unblocked, for crash handlers and runtimes.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int fault : {SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

/// Runs `body` on a detached thread, which leaves the process's signals to the host program's threads. Throws
/// out_of_memory if there can be no more threads.
inline void start_thread(std::function<void()> body) {
  const SignalsBlocked blocked;
  try {
    std::thread([body = std::move(body)] {
      pthread_setname_np(pthread_self(), "nearside");
      body();
    }).detach();
  } catch (const std::system_error& error) {
    fail(Status::out_of_memory, "cannot start a thread: ", error.what());
  }
}

}  // namespace nearside
