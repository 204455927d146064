#pragma once

#include <atomic>
#include <shared_mutex>
#include <thread>

#include "core/base/reentry.hpp"
#include "core/base/rw_lock.hpp"
#include "core/serving/batcher.hpp"
#include "core/serving/dispatcher.hpp"
#include "core/serving/engine.hpp"
#include "core/serving/filter.hpp"
#include "core/serving/journal.hpp"
#include "core/serving/range_search.hpp"
#include "core/serving/write_batcher.hpp"

namespace nearside {

inline constexpr size_t kDefaultQueueLimit = 16'384;

struct IndexStatistics : StoreStatistics {
  int64_t rows = 0;
  uint64_t changes = 0;
  uint64_t merges = 0;          ///< Pieces of upkeep.
  uint64_t merges_put_off = 0;  ///< For lack of memory.
};

/// An Engine that any thread may use at any time. It lives in a shared_ptr.
///
/// Searches, saves and copies read the latest snapshot, and so never wait for a change. Changes take turns. Each is
/// published whole, or undone. Pointers and sizes arrive checked; what depends on the index's state is checked here or
/// in the engine. Arrays may be in any kind of memory (core/backend/caller_arrays.hpp), and may have no rows.
class Index : public std::enable_shared_from_this<Index> {
 public:
  class Pin;
  class Transaction;

  explicit Index(std::unique_ptr<Engine> engine);
  ~Index();

  /// Only for the members that need no lock; snapshot(), read() and write() give the rest.
  const Engine& engine() const { return *engine_; }
  const std::shared_ptr<Backend>& backend() const { return engine_->backend(); }
  int dim() const { return engine_->dim(); }
  Metric metric() const { return engine_->metric(); }
  /// As of the last finished change, like the next two.
  int64_t size() const { return shared_->size; }
  uint64_t changes() const { return shared_->changes; }
  std::shared_ptr<const Engine> snapshot() const;
  IndexStatistics statistics() const;

  /// Does nothing to an index that holds vectors.
  void train(const Rows& rows, const CallOptions& options);
  /// `ids` may be null.
  void add(const Rows& rows, const int64_t* ids, const CallOptions& options);
  void upsert(const Rows& rows, const int64_t* ids, const CallOptions& options);
  /// See Engine::replace.
  void replace(const Rows& rows, const int64_t* ids, const CallOptions& options);
  /// A change that stores a caller's rows. Calls apply(engine, rows, ids, options) once the back end can read the rows,
  /// with the ids checked and on the host. If memory is short, it frees dead rows and calls it again.
  using Store = std::function<void(Engine&, const Rows&, std::span<const int64_t>, const CallOptions&)>;
  /// `logged` says what it does, but for the rows and the ids.
  void store(const Rows& rows, const int64_t* ids, const CallOptions& options, Change logged, const Store& apply);
  /// Returns how many rows went.
  int64_t remove(const Selector& selector);
  void clear();
  void trim();
  /// Makes each row's key its position.
  void compact();

  /// The search has neither masks nor ids.
  void search(const Search& given, const Selection& selection) const;
  void submit(const Search& call, Selection selection, Completion done) const;
  RangeHits range_search(const Rows& queries, float radius, const Selection& selection, const SearchParams& params,
                         const CallOptions& options) const;
  std::shared_ptr<const Filter> prepare(const Selector& selector) const;
  void warm_up(int64_t queries, int64_t k) const;
  void set_queue_limit(size_t calls) { queue_limit_ = calls; }
  /// How many blocked calls are waiting, for the lock or for a batch.
  size_t waiting() const { return shared_->lock.waiting() + batcher_.waiting(); }
  std::shared_ptr<Index> copy_to(const Destination& to) const;

  static void require_trained(const Engine& engine);
  void require_trained() const { require_trained(*engine_); }
  /// While the mark lives, this thread's callbacks cannot use the index, nor one that shares its lock.
  InUse mark_in_use() const { return InUse(shared_.get()); }
  /// Throws if this thread is in a callback of a call that uses the index.
  void refuse_reentry() const { InUse::refuse(shared_.get()); }
  /// Refuses every later write().
  void freeze() { shared_->frozen = true; }
  /// Refuses every later change of the rows.
  void freeze_rows() { shared_->rows_frozen = true; }
  /// Frees a member of a group that has left it, though snapshots of the group may still hold it.
  void disown() { owner_ = 0; }

  /// Calls use(const Engine&) between changes. Unlike a snapshot, that engine has the tables for finding ids and keys.
  template <typename Use>
  void read(Use use, const Deadline& deadline = {}) const {
    const InUse mark = mark_in_use();
    if (!shared_->lock.try_lock_shared_until(deadline)) give_up();
    const std::shared_lock lock(shared_->lock, std::adopt_lock);
    Journal* journal = shared_->journal;
    use(journal == nullptr || journal->settle() ? engine() : *snapshot());
  }
  /// Calls use(Engine&) and publishes the result. It may not change the rows; change() may.
  /// A durable index logs `logged`, which `use` may fill in, and with none writes its whole file.
  void write(const std::function<void(Engine&)>& use, const CallOptions& options = {}, const Change* logged = nullptr);
  void change(const CallOptions& options, const std::function<void(Engine&)>& apply, const Change* logged = nullptr);
  /// write() for what changes no answer and nothing that a file holds, such as reserving.
  void tend(const std::function<void(Engine&)>& use);
  /// Calls set(), which changes settings of this index that a file may hold. Only a durable index takes its lock.
  void configure(const std::function<void()>& set);
  /// Engine::set_parameter() within configure().
  bool set_parameter(std::string_view name, double value);
  /// Calls apply(Engine&, Engine&) as one change of two indexes that share no lock.
  static void change_both(Index& a, Index& b, const std::function<void(Engine&, Engine&)>& apply);

  /// Makes an index that no other thread knows yet durable. `parts` are the other indexes that its file holds, which
  /// then change only within its own changes.
  void attach(const std::function<std::unique_ptr<Journal>(VersionPtr)>& make,
              std::span<const std::shared_ptr<Index>> parts);
  /// Null unless it is the outermost layer of a durable index.
  Journal* journal() const { return shared_->journal != nullptr ? journal_.get() : nullptr; }
  /// Closes the files of a durable index, which is read-only from then on.
  void close_journal() noexcept;
  /// Within read(): notes that a caller may write these ids in place.
  void watch(const RowIds& ids) const;

 private:
  friend class SubIndex;
  friend struct Version;

  /// A wrapper and the indexes inside it have one of these, so a change through one handle is whole through the others.
  struct Shared {
    RwLock lock;
    std::vector<Index*> layers;  ///< From the inside out. Under the lock, like the next.
    int changing_calls = 0;      ///< Those whose rows the transaction adds or removes.
    std::atomic<bool> in_group_change = false;
    std::atomic<int64_t> size = 0;
    std::atomic<bool> frozen = false;
    std::atomic<bool> rows_frozen = false;
    std::atomic<uint64_t> changes = 0;
    std::atomic<uint64_t> merges = 0;
    std::atomic<uint64_t> merges_put_off = 0;
    std::atomic<int> pins = 0;
    std::atomic<Journal*> journal = nullptr;
    std::atomic<std::thread::id> writer;  ///< The thread whose transaction it is.
    std::weak_ptr<Index> keeper;          ///< The durable index that this is a part of.
  };

  [[noreturn]] static void give_up();
  void check(const Selection& selection) const;
  void require_writable() const;
  /// Returns the engine, for a change of its rows under the lock.
  Engine& changing();
  /// Stores rows that the back end can read, for `calls` callers. `waiting` has the stops of the wait for the lock.
  void store_readable(const Change& logged, const Store& apply, int calls, const CallOptions& waiting,
                      const CallOptions& working);
  /// Runs pieces of upkeep, each published by itself, until the goal is met or memory is short.
  void merge(MergeGoal goal, const CallOptions& options = {});

  const uint64_t serial_ = unique_stamp();
  const std::unique_ptr<Engine> engine_;
  const std::shared_ptr<Shared> shared_;
  std::unique_ptr<Journal> journal_;
  mutable std::mutex snapshot_mutex_;
  std::shared_ptr<const Engine> snapshot_;
  std::shared_ptr<const Engine> next_snapshot_;  ///< While a change is being published.
  std::atomic<uint64_t> owner_ = 0;              ///< The stamp of the SubIndex that holds it, or 0.
  std::atomic<size_t> queue_limit_ = kDefaultQueueLimit;
  mutable Batcher batcher_;
  mutable Dispatcher dispatcher_;
  WriteBatcher write_batcher_;
};

/// Only for the members of that engine that need no lock.
template <typename Class>
const Class* layer_of(const Index& index) {
  return layer_of<Class>(index.engine());
}

template <typename Class, typename... Arguments>
std::shared_ptr<Index> index_of(Arguments&&... arguments) {
  return std::make_shared<Index>(std::make_unique<Class>(std::forward<Arguments>(arguments)...));
}

/// An IVF index's hold on its quantizer, whose rows then cannot change. It is taken under the quantizer's lock.
class Index::Pin {
 public:
  explicit Pin(const Index& index) : shared_(index.shared_) { ++shared_->pins; }
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  ~Pin() { --shared_->pins; }

 private:
  std::shared_ptr<Shared> shared_;
};

}  // namespace nearside
