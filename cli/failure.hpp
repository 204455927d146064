// The command's errors, whose text is for its user.
#pragma once

#include <cerrno>
#include <cstring>
#include <sstream>
#include <stdexcept>
#include <string>

namespace nearside::cli {

template <typename... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw std::runtime_error(join(parts...));
}

/// Reports the system call that has just failed, as in "cannot read x.npy: Permission denied".
[[noreturn]] inline void fail_to(const char* action, const std::string& path) {
  const int cause = errno;
  fail("cannot ", action, " ", path, ": ", std::strerror(cause));
}

}  // namespace nearside::cli
