#include "core/durable/draft.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "core/durable/checksum.hpp"
#include "core/io/system.hpp"

namespace nearside {
namespace {

/// A sweep looks past gaps up to this number, since saves that overlap end in any order.
constexpr int kSweptNames = 8;

Path hidden_name(const Path& target, int number) {
  const std::string name = target.filename();
  return target.parent_path() /
         join(".nearside-", std::hex, checksum_of(std::as_bytes(std::span(name))), "-", number, ".tmp");
}

std::string link_to(const Descriptor& file) { return join("/proc/self/fd/", file.number()); }

}  // namespace

void Draft::sweep(const Path& target) {
  for (int number = 0;; ++number) {
    const Path name = hidden_name(target, number);
    const Descriptor file(open(name.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK), {});
    if (!file && number >= kSweptNames) return;
    if (file && flock(file.number(), LOCK_EX | LOCK_NB) == 0 && file.is_at(name)) unlink(name.c_str());
  }
}

template <typename Claim>
void Draft::take_name(Claim claim) {
  for (int number = 0; hidden_.empty(); ++number) {
    Path name = hidden_name(target_, number);
    if (claim(name)) {
      hidden_ = std::move(name);
    } else {
      check_io(errno == EEXIST, "could not create a file beside ", target_.native());
    }
  }
}

Draft::Draft(Path target, const std::optional<struct stat>& like, int lock) : target_(std::move(target)) {
  sweep(target_);
  const mode_t mode = like ? 0600 : 0666;
  const auto create = [&](const Path& place, int flags) {
    Path name = target_;
    file_ = {open(place.c_str(), flags | O_RDWR | O_CLOEXEC, mode), std::move(name)};
    return static_cast<bool>(file_);
  };
  if (!create(target_.parent_path(), O_TMPFILE) || access(link_to(file_).c_str(), F_OK) != 0 || !file_.try_lock(lock)) {
    take_name([&](const Path& name) {
      if (!create(name, O_CREAT | O_EXCL)) return false;
      const bool kept = file_.try_lock(lock) && file_.is_at(name);  // Or a sweep came before the lock.
      errno = EEXIST;
      return kept;
    });
  }
  if (!like) return;
  const auto give = [&](uid_t owner) { return fchown(file_.number(), owner, like->st_gid) == 0; };
  const bool permitted = fchmod(file_.number(), like->st_mode & 0777) == 0 || errno == EPERM || errno == EOPNOTSUPP;
  if (!permitted && !hidden_.empty()) unlink(hidden_.c_str());
  check_io(permitted, "could not set the permissions of ", target_.native());
  if (!give(like->st_uid)) give(static_cast<uid_t>(-1));
}

Draft::~Draft() {
  if (!hidden_.empty()) unlink(hidden_.c_str());
}

void Draft::flush() const { check_io(fsync(file_.number()) == 0, "flushing failed in ", target_.native()); }

Descriptor Draft::commit(bool replace) {
  const std::string link = link_to(file_);
  take_name(
      [&](const Path& name) { return linkat(AT_FDCWD, link.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0; });
  if (replace || renameat2(AT_FDCWD, hidden_.c_str(), AT_FDCWD, target_.c_str(), RENAME_NOREPLACE) != 0) {
    if (!replace && access(target_.c_str(), F_OK) == 0) {
      fail(Status::busy, target_.native(), " was created by another at the same time");
    }
    check_io(std::rename(hidden_.c_str(), target_.c_str()) == 0, "could not replace ", target_.native());
  }
  hidden_.clear();
  return std::move(file_);
}

}  // namespace nearside
