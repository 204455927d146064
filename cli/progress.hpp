// A line on standard error that shows how far a long step is. It appears only on a terminal.
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <string>

#include "nearside/search.h"

namespace nearside::cli {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  /// A `total` of 0 is one that is not known.
  void show(const char* stage, int64_t done, int64_t total) {
    if (!on_terminal_ || (stage == stage_ && since_shown_.seconds() < kSecondsBetweenLines)) return;
    stage_ = stage;
    since_shown_ = {};
    if (total > 0) {
      std::fprintf(stderr, "%s%s %d%%", kEraseLine, stage, static_cast<int>(100 * done / total));
    } else {
      std::fprintf(stderr, "%s%s", kEraseLine, stage);
    }
  }

  void clear() {
    if (!stage_.empty()) std::fputs(kEraseLine, stderr);
    stage_.clear();
  }

  /// Options with which a call of the library reports here.
  nearside_call_options call_options() {
    nearside_call_options options{};
    options.size = sizeof options;
    options.progress_context = this;
    options.progress = [](void* context, const char* stage, int64_t done, int64_t total) {
      static_cast<Progress*>(context)->show(stage, done, total);
      return 0;
    };
    return options;
  }

 private:
  static constexpr double kSecondsBetweenLines = 0.1;
  static constexpr const char* kEraseLine = "\r\033[K";

  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  std::string stage_;  ///< Empty while no line is shown.
  Stopwatch since_shown_;
};

}  // namespace nearside::cli
