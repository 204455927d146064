#include "core/durable/durable_files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <random>

namespace nearside {
namespace {

uint64_t new_log_id() {
  std::random_device random;
  return uint64_t{random()} << 32 | random() | 1;
}

}  // namespace

void lock_or_refuse(const Descriptor& file, int kind) {
  if (file.try_lock(kind)) return;
  fail(Status::busy, file.name().native(), " is locked: it is open as a durable index, in this process or another");
}

DurableFiles::DurableFiles(Descriptor file, const std::optional<Trailer>& trailer, std::optional<LogFile> log)
    : path_(file.name()), file_(std::move(file)), stamp_(read_stamp()) {
  // A process that was killed may have left any of this in the page cache alone.
  file_.flush();
  if (log) {
    log_ = std::move(*log);
    log_.drop_tail();
  } else {
    const uint64_t checksum = trailer ? trailer->checksum : checksum_of(file_, file_.size(), CallOptions());
    log_ = LogFile::create(log_path_of(path_), facts(), new_log_id(), checksum, log_, log_.end());
  }
  flush_folder_of(path_);
}

DurableFiles DurableFiles::create(const Path& path, const Engine& snapshot, Holds holds, const CallOptions& options) {
  Draft draft(path, std::nullopt, LOCK_EX);
  const Trailer trailer = write_index_file(draft.file(), snapshot, holds, {}, options);
  draft.flush();
  Descriptor file = draft.commit(/*replace=*/false);
  flush_folder_of(path);  // Before the log, which must never be there alone.
  return {std::move(file), trailer, std::nullopt};
}

DurableFiles::Stamp DurableFiles::read_stamp() const {
  if (const std::optional<Trailer> trailer = Trailer::at_end_of(file_)) return {trailer->offset, trailer->checksum};
  const struct stat now = facts();
  return {static_cast<uint64_t>(now.st_size),
          static_cast<uint64_t>(now.st_mtim.tv_sec) * 1'000'000'000 + now.st_mtim.tv_nsec};
}

void DurableFiles::unlock() const noexcept {
  // A forked child may hold the descriptors too, so closing them is not enough.
  log_.file().unlock();
  file_.unlock();
}

void DurableFiles::require_in_place() {
  if (!lost_ && file_.is_at(path_) && read_stamp() == stamp_) return;
  lost_ = stale_ = true;
  unlock();
  fail(Status::io, path_.native(), " was replaced or removed while it was open, so this index takes no more changes; ",
       "open that file, or save this index over it");
}

void DurableFiles::append(std::span<const std::byte> body) {
  require_in_place();
  stale_ = stale_ || !log_.file().is_at(log_.file().name());
  if (stale_) fail(Status::io, "the log ", log_.file().name().native(), " was removed, or could not be repaired");
  try {
    log_.append(body);
  } catch (...) {
    stale_ = true;
    try {
      log_.drop_tail();
      stale_ = false;
    } catch (const std::exception&) {  // The first failure is the one to report.
    }
    throw;
  }
}

void DurableFiles::install(Draft& draft, const Trailer& trailer, LogFile::Mark covered, bool retake) {
  Descriptor other;
  try {
    require_in_place();
  } catch (const Error&) {
    if (!retake || !lost_) throw;
    other = Descriptor::if_exists(path_, O_RDONLY);
    if (other) lock_or_refuse(other, LOCK_SH);
  }
  replaced_ = std::exchange(file_, draft.commit());
  stamp_ = {trailer.offset, trailer.checksum};
  lost_ = false;
  // A file that is ahead of the log holds a change of its own, and the old log cannot continue it.
  stale_ = stale_ || covered.sequence > log_.end().sequence;
  flush_folder_of(path_);
  // The change is durable now. If the log cannot be shortened, the file's trailer says which records to skip.
  try {
    log_ = LogFile::create(log_path_of(path_), facts(), log_.id(), trailer.checksum, log_, covered);
    stale_ = true;
    flush_folder_of(path_);
    stale_ = false;
  } catch (const std::exception&) {
  }
}

void DurableFiles::close() noexcept {
  if (!stale_ && log_.bytes() == 0) unlink(log_.file().name().c_str());
  unlock();
}

}  // namespace nearside
