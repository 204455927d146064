#pragma once

#include <optional>

#include "core/io/descriptor.hpp"

namespace nearside {

/// A new file that appears under its name whole, or not at all.
///
/// It has no name while it is written, so a crash leaves nothing. It needs a hidden one for the rename, and on a file
/// system with no O_TMPFILE from the start. Those names follow from the target's, and a live draft is locked, so the
/// next draft of that target finds and removes what a crash has left.
class Draft {
 public:
  /// The file gets the permissions of `like`, and its owner and group where the process may give them. It is locked
  /// with `lock`, LOCK_SH or LOCK_EX, for as long as it is open.
  Draft(Path target, const std::optional<struct stat>& like, int lock);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  const Descriptor& file() const { return file_; }
  /// Waits until the contents and the attributes are on the disk.
  void flush() const;
  /// Renames it to the target, whose folder is then yet to be flushed. Unless `replace` is set, throws busy if the
  /// target exists.
  Descriptor commit(bool replace = true);

  /// Removes the hidden files that crashes have left for `target`.
  static void sweep(const Path& target);

 private:
  /// Tries the hidden names in turn until claim(name) takes one.
  template <typename Claim>
  void take_name(Claim claim);

  Path target_;
  Path hidden_;
  Descriptor file_;
};

}  // namespace nearside
