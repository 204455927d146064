#pragma once

#include <unistd.h>

#include <condition_variable>

#include "core/base/waiting.hpp"
#include "core/durable/changes.hpp"
#include "core/durable/durable_files.hpp"

namespace nearside {

/// Group commit and checkpoints for a durable index.
///
/// Writers add their changes to the open batch and wait. One of them flushes it as one record and publishes its last
/// version, while the next batch fills. A failed flush fails both batches, since the second builds on the first.
class DurableJournal final : public Journal {
 public:
  /// `version` is what the files hold.
  DurableJournal(DurableFiles files, Holds holds, VersionPtr version);

  const Path& path() const { return path_; }
  /// Writes the published version as the index file, beside searches and changes. See DurableFiles for `retake`.
  void checkpoint(const CallOptions& options, bool retake);
  /// A log that holds more bytes starts a checkpoint. With 0 that follows the size of the index file.
  void set_log_limit(uint64_t bytes) { log_limit_ = bytes; }

  uint64_t changes() const override { return latest_.version->changes; }
  void begin() override;
  void roll_back() noexcept override;
  Wait log(const Change& change, VersionPtr version, const CallOptions& options) override;
  void rewrite(VersionPtr version) override;
  void amend(VersionPtr version) noexcept override;
  bool settle() noexcept override;
  void watch(const RowIds& ids) override;
  void close() noexcept override;

 private:
  struct State {
    VersionPtr version;
    std::shared_ptr<const Settings> settings;
  };
  struct Batch {
    std::vector<std::byte> body;
    State state;
    Clock::duration work{};  ///< What its changes took to apply, and so would take to replay.
    Event done;
    std::exception_ptr error;
    std::condition_variable wake;
  };
  struct Loan {
    RowIds ids;
    uint64_t checksum = 0;
  };

  void require_own_process() const;
  bool loan_was_written() const;
  /// Flushes the batch, or waits for the thread that does.
  void finish(const std::shared_ptr<Batch>& batch) noexcept;
  void flush(Batch& batch) noexcept;
  /// Writes the index file: from the published version, or under the index's lock from a `newer` one.
  void write_checkpoint(const State* newer, const CallOptions& options, bool retake);
  /// The same under `checkpoint_mutex_`.
  void write_in_turn(const State* newer, const CallOptions& options, bool retake);
  /// Tries to rid stale files of a change that has failed.
  void repair() noexcept;
  /// Under both mutexes.
  void start_checkpoint_if_due() noexcept;

  const Path path_;
  const Holds holds_;
  const pid_t process_ = getpid();
  std::atomic<uint64_t> log_limit_ = 0;
  Index* quantizer_ = nullptr;  ///< Of an IVF index.
  // Of the transaction, under the index's lock.
  Clock::time_point began_;
  bool began_without_centroids_ = false;

  std::timed_mutex checkpoint_mutex_;  ///< The mutexes are taken in this order.

  std::mutex files_mutex_;
  DurableFiles files_;
  std::atomic<bool> stale_ = false;  ///< Of the files, for a writer that must not wait for a flush.
  std::atomic<uint64_t> file_bytes_;
  uint64_t excused_bytes_ = 0;  ///< Of the log, when a checkpoint last ended.
  Clock::duration unsaved_work_{};
  Clock::duration checkpoint_time_{};

  mutable std::mutex mutex_;
  State published_;
  State latest_;  ///< Changed only under the lock of the index too.
  std::shared_ptr<Batch> open_;
  std::shared_ptr<Batch> flushing_;
  std::exception_ptr failure_;  ///< Set while the engines hold changes whose flush has failed.
  std::optional<Loan> loan_;
  bool checkpointing_ = false;  ///< In the background.
  std::condition_variable checkpoint_ended_;
};

}  // namespace nearside
