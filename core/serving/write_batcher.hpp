#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>

#include "core/serving/journal.hpp"

namespace nearside {

/// Merges the small adds or upserts of blocked callers into one change, on those callers' own threads. That spares
/// each its own flush of a log and its own launches on a GPU.
///
/// One call or group writes at a time, and the calls that come meanwhile gather in groups. A group's first caller
/// writes for all. If that fails, or its turn is slow to come, each member writes alone. So a call never fails for
/// another's rows, and waits out a long change with its own deadline.
class WriteBatcher {
 public:
  /// The rows and ids of some calls, one after another.
  struct Merged {
    Rows rows;
    std::span<const int64_t> ids;
    int calls = 0;
    Deadline start_by;  ///< Ends the wait for the index's lock.
  };

  /// Whether a call on ordinary host arrays may go through write().
  static bool takes(const Change& call, const CallOptions& options);

  /// Stores the call's rows, by its own `alone` or by some member's `together`.
  void write(const Change& call, const Deadline& deadline, const std::function<void()>& alone,
             const std::function<void(const Merged&)>& together);

 private:
  struct Group;
  class Turn;
  using GroupPtr = std::shared_ptr<Group>;

  /// Returns once the group has been written, or has given up.
  void lead(const GroupPtr& group, const std::function<void(const Merged&)>& together) noexcept;
  void pass_turn() noexcept;

  std::mutex mutex_;
  bool writing_ = false;  ///< It is set whenever a group waits.
  std::deque<GroupPtr> groups_;
};

}  // namespace nearside
