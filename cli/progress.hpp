// A line on standard error that shows how far a long step is. It appears only on a terminal.
#pragma once

#include <chrono>
#include <cstdint>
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
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  /// A `total` of 0 is one that is not known.
  void show(const char* stage, int64_t done, int64_t total);
  void clear();

  /// Options with which a call of the library reports here.
  nearside_call_options call_options();

 private:
  bool on_terminal_;
  std::string stage_;  ///< Empty while no line is shown.
  Stopwatch since_shown_;
};

}  // namespace nearside::cli
