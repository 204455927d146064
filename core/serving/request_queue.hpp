#pragma once

#include <deque>

#include "core/serving/batch.hpp"

namespace nearside {

/// The searches that wait for one index, gathered into the batches in which they will run, oldest first. `Entry` has a
/// Batch named `batch`, and whatever its users keep beside that. The caller holds a mutex.
template <typename Entry>
class RequestQueue {
 public:
  using EntryPtr = std::shared_ptr<Entry>;

  size_t waiting() const { return waiting_; }
  const std::deque<EntryPtr>& entries() const { return entries_; }

  /// Adds the call to the oldest batch that it can share, or to a new one. Throws busy if `limit` calls are waiting,
  /// beside so many that are `admitted` already.
  EntryPtr join(const Engine& engine, const Snapshot& snapshot, const Search& call, size_t limit, size_t admitted = 0) {
    if (const size_t ahead = waiting_ - admitted; ahead >= limit) {
      engine.backend()->accounts().count(Counter::refused_calls);
      fail(Status::busy, ahead, " searches are waiting for this index; its queue limit is ", limit);
    }
    const auto open = std::ranges::find_if(
        entries_, [&](const EntryPtr& each) { return each->batch.accepts(engine, snapshot, call); });
    EntryPtr entry = open != entries_.end() ? *open : std::make_shared<Entry>();
    entry->batch.add(snapshot, call);
    if (open == entries_.end()) entries_.push_back(entry);
    ++waiting_;
    return entry;
  }

  /// Takes out the oldest batch, or returns null.
  EntryPtr pop() noexcept {
    if (entries_.empty()) return nullptr;
    EntryPtr oldest = entries_.front();
    close(oldest);
    return oldest;
  }

  /// Takes out a batch, so that no more calls join it.
  void close(const EntryPtr& entry) noexcept {
    waiting_ -= entry->batch.size();
    entries_.erase(std::ranges::find(entries_, entry));
  }

  /// Takes a call out of a batch that is still queued.
  void withdraw(const EntryPtr& entry, const Search& call) noexcept {
    entry->batch.remove(call);
    --waiting_;
    if (entry->batch.size() == 0) std::erase(entries_, entry);
  }

 private:
  std::deque<EntryPtr> entries_;
  size_t waiting_ = 0;
};

}  // namespace nearside
