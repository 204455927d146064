// A regular file that is read at any offset.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <string>

#include "cli/failure.hpp"

namespace nearside::cli {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int number() const { return number_; }

 private:
  int number_;
};

class InputFile {
 public:
  /// `expected` says what the file should be, for the messages that refuse it.
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  InputFile(std::string path, std::string expected)
      : path_(std::move(path)),
        expected_(std::move(expected)),
        descriptor_(open(path_.c_str(), O_RDONLY | O_NONBLOCK)) {
    struct stat status {};
    if (descriptor_.number() < 0 || fstat(descriptor_.number(), &status) != 0) fail_to("read", path_);
    if (S_ISDIR(status.st_mode)) refuse("a folder");
    if (!S_ISREG(status.st_mode)) refuse("a pipe or a device", "a regular file, since it is not read in order");
    size_ = status.st_size;
    if (size_ == 0) refuse("an empty file");
  }

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }

  void read(int64_t offset, void* bytes, size_t count) const {
    for (size_t done = 0; done < count;) {
      const int64_t at = offset + static_cast<int64_t>(done);
      const ssize_t got = pread(descriptor_.number(), static_cast<char*>(bytes) + done, count - done, at);
      if (got < 0) fail_to("read", path_);
      if (got == 0) fail(path_, " had ", size_, " bytes, but became shorter while it was being read");
      done += got;
    }
  }

  /// The first `count` bytes, or as many as there are.
  std::string head(int64_t count) const {
    std::string bytes(std::min(count, size_), '\0');
    read(0, bytes.data(), bytes.size());
    return bytes;
  }

  [[noreturn]] void refuse(const std::string& found) const { refuse(found, expected_); }

  [[noreturn]] void refuse(const std::string& found, const std::string& expected) const {
    fail(path_, ": found ", found, "; expected ", expected);
  }

 private:
  std::string path_;
  std::string expected_;
  Descriptor descriptor_;
  int64_t size_ = 0;
};

}  // namespace nearside::cli
