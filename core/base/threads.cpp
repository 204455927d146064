#include "core/base/threads.hpp"

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <thread>
#include <utility>

#include "core/base/error.hpp"

namespace nearside {
namespace {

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

}  // namespace

void start_thread(std::function<void()> body) {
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
