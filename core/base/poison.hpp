// Steps that come after a change's point of no return.
#pragma once

#include <atomic>
#include "core/base/error.hpp"

namespace nearside {

/// Runs the step up to three times, since one that fails has had no effect. Then it throws device_fault.
template <typename Step>
void retry(Step step) {
  for (int tries = 1;; ++tries) {
    try {
      return step();
    } catch (const std::exception& error) {
      if (tries == 3) fail(Status::device_fault, "a change failed half-way: ", error.what());
    }
  }
}

/// Marks data that a change has left half done, so that it refuses all use and gives no wrong answer.
class Poison {
 public:
  void check() const {
    if (poisoned_) fail(Status::device_fault, "a change failed half-way; reset or free the index");
  }
  void set(bool poisoned) noexcept { poisoned_ = poisoned; }

  template <typename Step>
  void retry_or_poison(Step step) {
    try {
      retry(step);
    } catch (...) {
      set(true);
      throw;
    }
  }

 private:
  std::atomic<bool> poisoned_ = false;
};

}  // namespace nearside
