#include "core/io/descriptor.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/io/system.hpp"

namespace nearside {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Descriptor Descriptor::if_exists(const Path& path, int flags) {
  Descriptor file(-1, path);
  file.number_ = open(path.c_str(), flags | O_CLOEXEC);
  check_io(file || errno == ENOENT || errno == ENAMETOOLONG, "could not open ", path.native(),
           (flags & O_ACCMODE) == O_RDONLY ? " for reading" : " for writing");
  return file;
}

struct stat Descriptor::facts() const {
  struct stat found {};
  check_io(fstat(number_, &found) == 0, "could not examine ", name_.native());
  return found;
}

bool Descriptor::is_at(const Path& path) const {
  struct stat named {};
  if (stat(path.c_str(), &named) != 0) {
    check_io(errno == ENOENT || errno == ENOTDIR, "could not examine ", path.native());
    return false;
  }
  const struct stat own = facts();
  return named.st_dev == own.st_dev && named.st_ino == own.st_ino;
}

size_t Descriptor::read(uint64_t offset, std::span<std::byte> bytes) const {
  size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t got = pread(number_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (got == 0) break;
    check_io(got > 0 || errno == EINTR, "reading failed in ", name_.native());
    done += std::max<ssize_t>(got, 0);
  }
  return done;
}

void Descriptor::write(uint64_t offset, std::span<const std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t put = pwrite(number_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    check_io(put >= 0 || errno == EINTR, "writing failed in ", name_.native());
    done += std::max<ssize_t>(put, 0);
  }
}

void Descriptor::flush() const { check_io(fdatasync(number_) == 0, "flushing failed in ", name_.native()); }

void Descriptor::truncate(uint64_t size) const {
  check_io(ftruncate(number_, static_cast<off_t>(size)) == 0, "could not shorten ", name_.native());
}

bool Descriptor::try_lock(int kind) const {
  if (flock(number_, kind | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  // Only durable indexes must have their lock. Saves also work on a file system that has none.
  check_io(kind == LOCK_SH, "could not lock ", name_.native());
  return true;
}

void Descriptor::unlock() const noexcept {
  if (number_ >= 0) flock(number_, LOCK_UN);
}

Path target_of(const Path& path) {
  namespace fs = std::filesystem;
  constexpr int kMaxLinks = 40;  // As in Linux.
  try {
    Path target = fs::absolute(path);
    for (int i = 0; i < kMaxLinks && fs::is_symlink(target); ++i)
      target = target.parent_path() / fs::read_symlink(target);
    return fs::weakly_canonical(target);
  } catch (const fs::filesystem_error& error) {
    fail(Status::io, "could not open ", path.native(), ": ", error.code().message());
  }
}

void flush_folder_of(const Path& path) {
  Path name = path.parent_path();
  const int number = open(name.c_str(), O_RDONLY | O_CLOEXEC);
  const Descriptor folder(number, std::move(name));
  // Some file systems have nothing to flush, and say EINVAL.
  check_io(folder && (fsync(number) == 0 || errno == EINVAL), path.native(),
           " was written, but its folder could not be flushed");
}

}  // namespace nearside
