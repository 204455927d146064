#pragma once

#include "core/durable/draft.hpp"
#include "core/durable/index_file.hpp"
#include "core/durable/log_file.hpp"

namespace nearside {

/// Throws busy unless it gets the lock, LOCK_SH or LOCK_EX, on an index file or its log.
void lock_or_refuse(const Descriptor& file, int kind);

/// The index file and the log of a durable index, both locked. A crash between any two system calls leaves a pair that
/// gives every record that append() has returned from. One thread at a time uses it.
class DurableFiles {
 public:
  /// Takes over a locked index file, and `log` if it continues that file. Otherwise it starts a log.
  DurableFiles(Descriptor file, const std::optional<Trailer>& trailer, std::optional<LogFile> log);
  /// Writes the first index file, and an empty log.
  static DurableFiles create(const Path& path, const Engine& snapshot, Holds holds, const CallOptions& options);

  const Path& path() const { return path_; }
  const LogFile& log() const { return log_; }
  struct stat facts() const {
    return file_.facts();
  }
  /// Whether the pair may hold a change that has failed, or be unfit for more records. Only install() clears it.
  bool stale() const { return stale_; }
  /// Throws io, and gives up the locks, if another program has replaced, overwritten or removed the index file.
  void require_in_place();

  /// If it throws, the record is gone or the pair is stale.
  void append(std::span<const std::byte> body);
  /// Makes a flushed draft the index file, and drops the records up to `covered` from the log. With `retake` it also
  /// replaces another program's file. If it throws, the pair holds what it did, or is stale.
  void install(Draft& draft, const Trailer& trailer, LogFile::Mark covered, bool retake);
  /// The file that install() has replaced. Closing it frees its blocks, which can take long.
  Descriptor take_replaced() { return std::exchange(replaced_, {}); }
  /// Removes a log that holds nothing, and gives up the locks.
  void close() noexcept;

 private:
  /// What tells the index file from another that was copied into it.
  using Stamp = std::array<uint64_t, 2>;
  Stamp read_stamp() const;
  void unlock() const noexcept;

  Path path_;
  Descriptor file_;
  Descriptor replaced_;
  Stamp stamp_{};
  LogFile log_;
  bool stale_ = false;
  bool lost_ = false;
};

}  // namespace nearside
