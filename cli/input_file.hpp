// A regular file that is read at any offset.
#pragma once

#include <unistd.h>

#include <cstdint>
#include <string>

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
  InputFile(std::string path, std::string expected);

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }

  void read(int64_t offset, void* bytes, size_t count) const;
  /// The first `count` bytes, or as many as there are.
  std::string head(int64_t count) const;

  [[noreturn]] void refuse(const std::string& found) const { refuse(found, expected_); }
  [[noreturn]] void refuse(const std::string& found, const std::string& expected) const;

 private:
  std::string path_;
  std::string expected_;
  Descriptor descriptor_;
  int64_t size_ = 0;
};

}  // namespace nearside::cli
