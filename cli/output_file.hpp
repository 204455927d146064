// A file that appears whole or not at all.
#pragma once

#include <atomic>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "cli/input_file.hpp"

namespace nearside::cli {

/// Writes a hidden temporary file (the draft), which commit() renames over the target. Otherwise it is removed.
class OutputFile {
 public:
  /// Refuses to replace any of `others`, the other files of the command.
  OutputFile(std::string path, std::initializer_list<std::string_view> others);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::string_view bytes);
  /// Syncs the file to disk. A command with two outputs flushes both before it commits either.
  void flush();
  void commit();

 private:
  std::string path_;
  std::string target_;  ///< The path with its links followed.
  std::string draft_;
  std::optional<Descriptor> descriptor_;
  std::atomic<const char*>* listed_ = nullptr;
};

/// Makes the signals that end the process remove the drafts first.
void remove_drafts_on_signals();

}  // namespace nearside::cli
