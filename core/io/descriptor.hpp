#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <span>
#include <utility>

namespace nearside {

using Path = std::filesystem::path;

/// An open file, which is read and written at offsets. Failures throw io, with the file's name.
class Descriptor {
 public:
  Descriptor() = default;
  Descriptor(int number, Path name) : number_(number), name_(std::move(name)) {}
  Descriptor(Descriptor&& other) noexcept { swap(other); }
  Descriptor& operator=(Descriptor&& other) noexcept {
    swap(other);
    return *this;
  }
  ~Descriptor();

  /// Opens with open(2)'s `flags`. The result is not valid if there is no such file.
  static Descriptor if_exists(const Path& path, int flags);

  explicit operator bool() const { return number_ >= 0; }
  int number() const { return number_; }
  const Path& name() const { return name_; }
  struct stat facts() const;
  uint64_t size() const { return facts().st_size; }
  /// Whether `path` is a name of this file.
  bool is_at(const Path& path) const;

  /// Returns the bytes read, which are fewer only at the end of the file.
  size_t read(uint64_t offset, std::span<std::byte> bytes) const;
  void write(uint64_t offset, std::span<const std::byte> bytes) const;
  /// Waits until the contents and the length are on the disk.
  void flush() const;
  void truncate(uint64_t size) const;
  /// Takes flock(2)'s LOCK_SH or LOCK_EX. False if another holds a lock that conflicts.
  bool try_lock(int kind) const;
  void unlock() const noexcept;

 private:
  void swap(Descriptor& other) noexcept {
    std::swap(number_, other.number_);
    name_.swap(other.name_);
  }

  int number_ = -1;
  Path name_;
};

/// Resolves all symbolic links in `path`. The final target need not exist.
Path target_of(const Path& path);
/// Waits until the name `path` is on the disk.
void flush_folder_of(const Path& path);

}  // namespace nearside
