#pragma once

#include <cstddef>
#include <memory>
#include <mutex>

#include "core/base/waiting.hpp"
#include "core/serving/batch.hpp"
#include "core/serving/request_queue.hpp"

namespace nearside {

/// Merges the small searches of blocked callers, on those callers' own threads.
///
/// A few searches may run at once, each in a slot. A call that finds a slot free runs there directly. The others gather
/// in groups, and a slot that falls free passes to the oldest group, so there is no timer. One member of a group, its
/// leader, waits for the slot and searches for all. It passes the slot on before it wakes the rest, and each of them
/// copies out its own results.
class Batcher {
 public:
  /// Throws busy if it would wait behind `queue_limit` others.
  void search(const Snapshot& engine, const Search& call, size_t queue_limit);
  /// How many calls have no slot yet.
  size_t waiting() const;

 private:
  struct Group;
  class Slot;
  using GroupPtr = std::shared_ptr<Group>;

  static int slot_count(const Engine& engine);
  bool try_take_slot(const Engine& engine);
  void pass_slot() noexcept;
  /// The group that the call joined, or null if it got a slot after all.
  GroupPtr join(const Snapshot& engine, const Search& call, size_t queue_limit);
  /// Returns when the group has been answered, or true as soon as it needs a leader, which the caller then is.
  bool follow(const GroupPtr& group, const Search& call);
  void lead(const Engine& engine, const GroupPtr& group, const Search& call);
  /// With the mutex held, takes an expired or interrupted call out of a group that has no slot, and throws.
  [[noreturn]] void withdraw(const GroupPtr& group, const Search& call, bool interrupted);

  mutable std::mutex mutex_;
  int running_ = 0;  ///< All slots are taken whenever a group waits.
  RequestQueue<Group> queue_;
};

}  // namespace nearside
