#include "cli/progress.hpp"

#include <unistd.h>

#include <cstdio>

namespace nearside::cli {
namespace {

constexpr double kSecondsBetweenLines = 0.1;
constexpr const char* kEraseLine = "\r\033[K";

}  // namespace

Progress::Progress() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

void Progress::show(const char* stage, int64_t done, int64_t total) {
  if (!on_terminal_ || (stage == stage_ && since_shown_.seconds() < kSecondsBetweenLines)) return;
  stage_ = stage;
  since_shown_ = {};
  if (total > 0) {
    std::fprintf(stderr, "%s%s %d%%", kEraseLine, stage, static_cast<int>(100 * done / total));
  } else {
    std::fprintf(stderr, "%s%s", kEraseLine, stage);
  }
}

void Progress::clear() {
  if (!stage_.empty()) std::fputs(kEraseLine, stderr);
  stage_.clear();
}

nearside_call_options Progress::call_options() {
  nearside_call_options options{};
  options.size = sizeof options;
  options.progress_context = this;
  options.progress = [](void* context, const char* stage, int64_t done, int64_t total) {
    static_cast<Progress*>(context)->show(stage, done, total);
    return 0;
  };
  return options;
}

}  // namespace nearside::cli
