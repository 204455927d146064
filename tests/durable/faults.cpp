#include "tests/durable/faults.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>

namespace {

std::atomic<const nearside::abi::Faults::Hook*> current_hook = nullptr;

int error_for(std::string_view name) {
  const auto* hook = current_hook.load();
  return hook != nullptr ? (*hook)(name) : 0;
}

int succeed_or_fail(std::string_view name) {
  const int error = error_for(name);
  if (error != 0) errno = error;
  return error != 0 ? -1 : 0;
}

template <typename... Arguments>
int call_or_fail(std::string_view name, long number, Arguments... arguments) {
  return succeed_or_fail(name) != 0 ? -1 : static_cast<int>(syscall(number, arguments...));
}

}  // namespace

nearside::abi::Faults::Faults(Hook hook) : hook_(std::move(hook)) { current_hook = &hook_; }
nearside::abi::Faults::~Faults() { current_hook = nullptr; }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
#pragma GCC visibility push(default)
extern "C" {

ssize_t pwrite(int file, const void* bytes, size_t size, off_t offset) {
  const int error = error_for("pwrite");
  const ssize_t written = syscall(SYS_pwrite64, file, bytes, error != 0 ? size / 2 : size, offset);
  if (error == 0) return written;
  errno = error;
  return -1;
}

// No test cuts the power, so a flush need not wait for the disk.
int fsync(int /*file*/) { return succeed_or_fail("fsync"); }
int fdatasync(int /*file*/) { return succeed_or_fail("fdatasync"); }
int ftruncate(int file, off_t size) noexcept { return call_or_fail("ftruncate", SYS_ftruncate, file, size); }

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) noexcept {
  return call_or_fail("linkat", SYS_linkat, from_folder, from, to_folder, to, flags);
}

int rename(const char* from, const char* to) noexcept {
  return call_or_fail("rename", SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
