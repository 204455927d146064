// A file that appears whole or not at all.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/failure.hpp"
#include "cli/input_file.hpp"

namespace nearside::cli {

/// Paths of the temporary files, for the signal handler to remove. No subcommand writes more than two files.
inline std::array<std::atomic<const char*>, 2> drafts;

inline void remove_drafts_and_end(int signal) {
  for (const auto& draft : drafts) {
    if (const char* path = draft.load()) unlink(path);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

inline std::string resolved(std::string_view path) {
  std::error_code error;
  std::filesystem::path whole = std::filesystem::absolute(path);
  constexpr int kMaxLinks = 40;  // As in Linux. A link is followed even if its target is yet to be made.
  for (int i = 0; i < kMaxLinks && is_symlink(whole, error); ++i) whole = whole.parent_path() / read_symlink(whole);
  whole = weakly_canonical(whole, error);
  if (error) fail("cannot reach ", path, ": ", error.message());
  return whole;
}

/// The mode of the file being replaced, or else the umask's default. Throws if the file may not be replaced.
inline mode_t permissions_for(const std::string& path) {
  struct stat old {};
  if (stat(path.c_str(), &old) != 0) {
    const mode_t mask = umask(0);
    umask(mask);
    return 0666 & ~mask;
  }
  if (!S_ISREG(old.st_mode)) {
    fail(path, ": found ", S_ISDIR(old.st_mode) ? "a folder" : "a pipe or a device", "; expected a file to write");
  }
  return old.st_mode & 0777;
}

/// Refuses an output that is one of `others`, the other files of the command.
inline void refuse_overlap(const std::string& path, const std::vector<std::string_view>& others) {
  for (const std::string_view other : others) {
    if (!other.empty() && resolved(other) == resolved(path)) {
      fail("the output ", path, " would replace ", other, ", which this command also uses; give it another name");
    }
  }
}

/// Throws before the work, and not after it, if the library will not be able to save an index there.
inline void check_index_output(const std::string& path, const std::vector<std::string_view>& others) {
  permissions_for(path);
  refuse_overlap(path, others);
  const std::filesystem::path target = resolved(path);
  if (access(target.parent_path().c_str(), W_OK | X_OK) != 0 ||
      (access(target.c_str(), W_OK) != 0 && errno != ENOENT)) {
    fail_to("write", path);
  }
}

/// For results. Writes a hidden temporary file (the draft), which commit() renames over the target. Otherwise it is
/// removed.
class OutputFile {
 public:
  OutputFile(std::string path, const std::vector<std::string_view>& others) : path_(std::move(path)) {
    const mode_t permissions = permissions_for(path_);
    refuse_overlap(path_, others);
    target_ = resolved(path_);
    listed_ = &drafts.at(std::find(drafts.begin(), drafts.end(), nullptr) - drafts.begin());
    draft_ = std::filesystem::path(target_).replace_filename(".nearside-XXXXXX");
    *listed_ = draft_.c_str();
    descriptor_.emplace(mkstemp(draft_.data()));
    if (descriptor_->number() < 0) {
      *listed_ = nullptr;
      fail_to("write", path_);
    }
    fchmod(descriptor_->number(), permissions);  // Fails on file systems that have no permissions.
  }
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  ~OutputFile() {
    if (listed_ == nullptr) return;
    unlink(draft_.c_str());
    *listed_ = nullptr;
  }

  void write(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t written = ::write(descriptor_->number(), bytes.data(), bytes.size());
      if (written < 0) fail_to("write", path_);
      bytes.remove_prefix(written);
    }
  }

  /// Syncs the file to disk. A command with two outputs flushes both before it commits either.
  void flush() {
    if (fsync(descriptor_->number()) != 0) fail_to("write", path_);
  }

  void commit() {
    flush();
    descriptor_.reset();  // If standard output was closed, this is descriptor 1 and would get the report.
    if (rename(draft_.c_str(), target_.c_str()) != 0) fail_to("write", path_);
    *listed_ = nullptr;
    listed_ = nullptr;
  }

 private:
  std::string path_;
  std::string target_;  ///< The path with its links followed.
  std::string draft_;
  std::optional<Descriptor> descriptor_;
  std::atomic<const char*>* listed_ = nullptr;
};

/// Makes the signals that end the process remove the drafts first.
inline void remove_drafts_on_signals() {
  for (const int signal : {SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM}) {
    if (std::signal(signal, remove_drafts_and_end) == SIG_IGN) std::signal(signal, SIG_IGN);  // As under nohup.
  }
  std::signal(SIGXFSZ, SIG_IGN);  // The write then fails, with a message.
}

}  // namespace nearside::cli
