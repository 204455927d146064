// Failure handling for the steps of a change that can no longer be rolled back.
#pragma once

#include <atomic>
#include "core/base/error.hpp"

namespace nearside {

/// Tries `step` up to three times, then throws device_fault. A step that throws must have had no effect.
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

/// Marks data that a failed change left inconsistent, so that later calls throw instead of giving wrong answers.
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
