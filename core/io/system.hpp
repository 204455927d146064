#pragma once

#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "core/base/error.hpp"

namespace nearside {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

/// Throws io, with errno's text after the parts, unless a system call succeeded.
template <typename... Parts>
void check_io(bool succeeded, const Parts&... parts) {
  if (!succeeded) fail(Status::io, parts..., ": ", std::generic_category().message(errno));
}

/// A long read or write reports progress at this interval, in bytes.
inline constexpr uint64_t kReportBytes = uint64_t{16} << 20;

}  // namespace nearside
