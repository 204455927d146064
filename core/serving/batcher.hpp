#pragma once

#include <cstddef>
#include <memory>
#include <mutex>

#include "core/base/waiting.hpp"
#include "core/serving/absentees.hpp"
#include "core/serving/batch.hpp"
#include "core/serving/request_queue.hpp"

namespace nearside {

/// Merges the small searches of blocked callers, on those callers' own threads.
///
/// A few searches may run at once, each in a slot. A call that finds a slot free runs there directly. The others gather
/// in groups, and a slot that falls free passes to the oldest group. One member of a group, its leader, waits for the
/// slot and searches for all. It passes the slot on before it wakes the rest, and each of them copies out its own
/// results. On a GPU, a group with a slot stays open for a moment if callers are on their way back.
class Batcher {
 public:
  /// Throws busy if it would wait behind `queue_limit` others.
  void search(const Snapshot& engine, const Search& call, size_t queue_limit);
  /// How many calls are in groups that others may yet join.
  size_t waiting() const;

 private:
  struct Group;
  class Slot;
  using GroupPtr = std::shared_ptr<Group>;

  static int slot_count(const Engine& engine);
  /// After a search for so many members of a group.
  void pass_slot(size_t answered) noexcept;
  /// The group that the call joined, or null if it got a slot of its own.
  GroupPtr join(const Snapshot& engine, const Search& call, size_t queue_limit);
  /// Returns when the group has been answered, or true as soon as it needs a leader, which the caller then is.
  bool follow(const Engine& engine, const GroupPtr& group, const Search& call);
  void lead(const Engine& engine, const GroupPtr& group, const Search& call);
  /// Closes a group that has a slot, searches for it, and passes the slot on. A lone call is also delivered.
  void run(const Engine& engine, const GroupPtr& group, const Search& call);
  /// With the mutex held, takes an expired or interrupted call out of a group that has no slot, and throws.
  [[noreturn]] void withdraw(const GroupPtr& group, const Search& call, bool interrupted);

  alignas(64) mutable std::mutex mutex_;
  int running_ = 0;     ///< All slots are taken whenever a group waits for one.
  size_t grouped_ = 0;  ///< The calls in groups that have not been answered.
  RequestQueue<Group> queue_;
  Absentees absentees_;
};

}  // namespace nearside
