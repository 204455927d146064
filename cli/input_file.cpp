#include "cli/input_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "cli/failure.hpp"

namespace nearside::cli {

// Without O_NONBLOCK, opening a pipe would wait for its writer.
InputFile::InputFile(std::string path, std::string expected)
    : path_(std::move(path)), expected_(std::move(expected)), descriptor_(open(path_.c_str(), O_RDONLY | O_NONBLOCK)) {
  struct stat status {};
  if (descriptor_.number() < 0 || fstat(descriptor_.number(), &status) != 0) fail_to("read", path_);
  if (S_ISDIR(status.st_mode)) refuse("a folder");
  if (!S_ISREG(status.st_mode)) refuse("a pipe or a device", "a regular file, since it is not read in order");
  size_ = status.st_size;
  if (size_ == 0) refuse("an empty file");
}

void InputFile::read(int64_t offset, void* bytes, size_t count) const {
  for (size_t done = 0; done < count;) {
    const int64_t at = offset + static_cast<int64_t>(done);
    const ssize_t got = pread(descriptor_.number(), static_cast<char*>(bytes) + done, count - done, at);
    if (got < 0) fail_to("read", path_);
    if (got == 0) fail(path_, " had ", size_, " bytes, but became shorter while it was being read");
    done += got;
  }
}

std::string InputFile::head(int64_t count) const {
  std::string bytes(std::min(count, size_), '\0');
  read(0, bytes.data(), bytes.size());
  return bytes;
}

void InputFile::refuse(const std::string& found, const std::string& expected) const {
  fail(path_, ": found ", found, "; expected ", expected);
}

}  // namespace nearside::cli
