#include "core/durable/durable_journal.hpp"

#include <sys/file.h>

#include "core/base/threads.hpp"
#include "core/indexes/ivf.hpp"

namespace nearside {
namespace {

/// By default the log grows to half the index file, so that checkpoints write at most twice what the log does, but at
/// least to this.
constexpr uint64_t kMinLogLimit = uint64_t{16} << 20;
/// Changes can be short and yet slow, as in a graph. They start a checkpoint once they have taken this long, and
/// kWorkPerCheckpoint times as long as the last checkpoint.
constexpr std::chrono::seconds kMinUnsavedWork{2};
constexpr int kWorkPerCheckpoint = 10;

uint64_t checksum_of_ids(const RowIds& ids) {
  return checksum_of(std::as_bytes(std::span(ids.values(), ids.values() != nullptr ? ids.size() : 0)));
}

}  // namespace

DurableJournal::DurableJournal(DurableFiles files, Holds holds, VersionPtr version)
    : path_(files.path()), holds_(holds), files_(std::move(files)), file_bytes_(files_.facts().st_size) {
  published_.settings = std::make_shared<Settings>(settings_of(version->outermost()));
  if (const Ivf* ivf = layer_of<Ivf>(version->outermost())) quantizer_ = ivf->quantizer().get();
  published_.version = std::move(version);
  latest_ = published_;
}

void DurableJournal::require_own_process() const {
  if (getpid() == process_) return;
  fail(Status::unsupported, path_.native(),
       " was opened by the process that forked this one, which alone can change it");
}

void DurableJournal::begin() {
  require_own_process();
  began_ = Clock::now();
  began_without_centroids_ = quantizer_ != nullptr && quantizer_->size() == 0;
  if (const std::lock_guard lock(mutex_); !failure_) return;
  roll_back();
  repair();
}

void DurableJournal::roll_back() noexcept {
  std::unique_lock lock(mutex_);
  if (std::exchange(failure_, nullptr)) latest_ = published_;
  const State state = latest_;
  lock.unlock();
  state.version->restore();
  apply_settings(state.version->outermost(), *state.settings);
}

void DurableJournal::repair() noexcept {
  try {
    if (stale_) write_checkpoint(nullptr, {}, /*retake=*/false);
  } catch (const std::exception&) {  // The next change tries again, and fails if this does.
  }
}

Journal::Wait DurableJournal::log(const Change& change, VersionPtr version, const CallOptions& options) {
  // A change that would fill the log by itself is written once, as a checkpoint, and needs no copy of its rows.
  if (stale_ || payload_bytes(change) > std::max<uint64_t>(kMinLogLimit, file_bytes_ / 2) || loan_was_written()) {
    rewrite(std::move(version));
    return {};
  }
  const Engine& engine = version->outermost();
  State state{std::move(version), std::make_shared<Settings>(settings_of(engine))};
  std::vector<std::byte> bytes = encode_change(change, *state.settings, *engine.backend(), options);

  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  const bool idle = change.kind == Change::Kind::settings && *state.settings == *latest_.settings;
  if (idle && !open_ && !flushing_) return {};
  const std::shared_ptr<Batch> batch = open_ ? open_ : std::make_shared<Batch>();
  // A batch's first change sees to its flush. The others wake without the mutex, so they do not queue for it.
  Wait wait = [this, batch, first = !open_] {
    if (first) finish(batch);
    batch->done.wait();
    if (batch->error) std::rethrow_exception(batch->error);
  };
  if (batch->body.empty()) {
    batch->body.swap(bytes);
  } else {
    batch->body.insert(batch->body.end(), bytes.begin(), bytes.end());
  }
  batch->work += Clock::now() - began_;
  batch->state = latest_ = std::move(state);
  open_ = batch;
  if (change.kind != Change::Kind::settings) loan_.reset();
  return wait;
}

void DurableJournal::amend(VersionPtr version) noexcept {
  const std::lock_guard lock(mutex_);
  if (failure_) return;
  latest_.version = std::move(version);
  if (const std::shared_ptr<Batch>& last = open_ ? open_ : flushing_) {
    last->state = latest_;
  } else {
    published_ = latest_;
    published_.version->publish();
  }
}

void DurableJournal::finish(const std::shared_ptr<Batch>& batch) noexcept {
  std::unique_lock lock(mutex_);
  batch->wake.wait(lock, [&] { return batch->done.is_set() || !flushing_; });
  if (!batch->done.is_set()) {
    flushing_ = std::exchange(open_, nullptr);
    lock.unlock();
    flush(*batch);
  }
}

void DurableJournal::flush(Batch& batch) noexcept {
  State replaced;  // Its memory is freed after the locks.
  const std::lock_guard files_lock(files_mutex_);
  std::exception_ptr error;
  try {
    files_.append(batch.body);
  } catch (...) {
    error = std::current_exception();
  }
  stale_ = files_.stale();

  const std::lock_guard lock(mutex_);
  const auto end = [&](Batch& ended) {
    ended.state = {};
    ended.error = error;
    ended.done.set();
    ended.wake.notify_all();
  };
  if (error) {
    failure_ = error;
    if (open_) end(*std::exchange(open_, nullptr));
  } else {
    replaced = std::exchange(published_, batch.state);
    published_.version->publish();
    unsaved_work_ += batch.work;
    start_checkpoint_if_due();
  }
  flushing_.reset();
  if (open_) open_->wake.notify_one();
  end(batch);
}

bool DurableJournal::settle() noexcept {
  if (getpid() != process_) return false;
  std::unique_lock lock(mutex_);
  if (const std::shared_ptr<Batch> last = open_ ? open_ : flushing_) {
    lock.unlock();
    finish(last);
    lock.lock();
  }
  return !failure_;
}

void DurableJournal::rewrite(VersionPtr version) {
  if (!settle()) {
    const std::lock_guard lock(mutex_);
    std::rethrow_exception(failure_);
  }
  State state{nullptr, std::make_shared<Settings>(settings_of(version->outermost()))};
  state.version = std::move(version);
  try {
    write_checkpoint(&state, {}, /*retake=*/false);
  } catch (...) {
    apply_settings(state.version->outermost(), *latest_.settings);
    // A transaction does not undo what training has given the quantizer.
    if (began_without_centroids_) quantizer_->clear();
    repair();
    throw;
  }
}

void DurableJournal::checkpoint(const CallOptions& options, bool retake) {
  require_own_process();
  write_checkpoint(nullptr, options, retake);
}

void DurableJournal::write_checkpoint(const State* newer, const CallOptions& options, bool retake) {
  std::unique_lock turn(checkpoint_mutex_, std::defer_lock);
  while (!turn.try_lock_until(std::chrono::system_clock::now() + Interrupt::kPollInterval)) options.check_deadline();
  write_in_turn(newer, options, retake);
}

void DurableJournal::write_in_turn(const State* newer, const CallOptions& options, bool retake) {
  const Clock::time_point start = Clock::now();

  std::unique_lock files_lock(files_mutex_);
  std::unique_lock lock(mutex_);
  const VersionPtr version = (newer != nullptr ? *newer : published_).version;
  lock.unlock();
  require(version != nullptr, "index is closed");
  LogFile::Mark covered = files_.log().end();
  // A change of its own takes the next number, so that the file is never taken for the one before it.
  if (newer != nullptr) ++covered.sequence;
  const LogPosition includes{files_.log().id(), covered.sequence};
  const struct stat like = files_.facts();
  const Clock::duration saved_work = unsaved_work_;
  const auto use_files = [&](const auto& use) {
    try {
      use();
    } catch (...) {
      stale_ = files_.stale();
      throw;
    }
    stale_ = files_.stale();
  };
  if (!retake) use_files([&] { files_.require_in_place(); });
  files_lock.unlock();

  Draft draft(path_, like, LOCK_EX);
  const Trailer trailer = write_index_file(draft.file(), version->outermost(), holds_, includes, options);
  draft.flush();

  files_lock.lock();
  use_files([&] { files_.install(draft, trailer, covered, retake); });
  file_bytes_ = trailer.offset;
  excused_bytes_ = 0;
  unsaved_work_ -= std::min(saved_work, unsaved_work_);
  checkpoint_time_ = Clock::now() - start;
  if (newer != nullptr) {
    lock.lock();
    published_ = latest_ = *newer;
    published_.version->publish();
    loan_.reset();
    lock.unlock();
  }
  const Descriptor replaced = files_.take_replaced();
  files_lock.unlock();
}

void DurableJournal::start_checkpoint_if_due() noexcept {
  const uint64_t limit = log_limit_ > 0 ? log_limit_.load() : std::max(kMinLogLimit, file_bytes_ / 2);
  const bool slow = log_limit_ == 0 &&
                    unsaved_work_ > std::max<Clock::duration>(kMinUnsavedWork, kWorkPerCheckpoint * checkpoint_time_);
  if (checkpointing_ || (files_.log().bytes() - std::min(excused_bytes_, files_.log().bytes()) <= limit && !slow))
    return;
  const auto run = [this, backend = published_.version->outermost().backend()]() mutable {
    try {
      write_checkpoint(nullptr, {}, /*retake=*/false);
    } catch (const std::exception& error) {
      std::unique_lock files_lock(files_mutex_);
      excused_bytes_ = files_.log().bytes();
      unsaved_work_ = {};
      files_lock.unlock();
      try {
        backend->accounts().log(LogLevel::warning, join("a checkpoint failed, so the log grows: ", error.what()));
      } catch (const std::exception&) {
      }
    }
    backend.reset();  // While the index still holds it.
    const std::lock_guard lock(mutex_);
    checkpointing_ = false;
    checkpoint_ended_.notify_all();
  };
  try {
    start_thread(run);
    checkpointing_ = true;
  } catch (const std::exception&) {  // The next flush tries again.
  }
}

void DurableJournal::watch(const RowIds& ids) {
  if (loan_was_written()) return;
  Loan loan{ids, checksum_of_ids(ids)};
  const std::lock_guard lock(mutex_);
  loan_ = std::move(loan);
}

bool DurableJournal::loan_was_written() const {
  const std::lock_guard lock(mutex_);
  return loan_ && checksum_of_ids(loan_->ids) != loan_->checksum;
}

void DurableJournal::close() noexcept {
  std::unique_lock turn(checkpoint_mutex_, std::defer_lock);
  if (getpid() == process_) {
    settle();
    std::unique_lock lock(mutex_);
    checkpoint_ended_.wait(lock, [&] { return !checkpointing_; });
    lock.unlock();
    turn.lock();
    try {
      if (stale_ || files_.log().bytes() > 0 || loan_was_written()) write_in_turn(nullptr, {}, /*retake=*/false);
      files_.require_in_place();
    } catch (const std::exception&) {  // The log stays, and holds the changes.
    }
    files_.close();
  }
  published_ = latest_ = {};
  loan_.reset();
}

}  // namespace nearside
