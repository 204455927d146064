#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <shared_mutex>

#include "core/base/reentry.hpp"
#include "core/serving/batcher.hpp"
#include "core/serving/dispatcher.hpp"
#include "core/serving/engine.hpp"
#include "core/serving/filter.hpp"
#include "core/serving/range_search.hpp"
#include "core/serving/rw_lock.hpp"

namespace nearside {

inline constexpr size_t kDefaultQueueLimit = 16'384;

/// An Engine that any thread may use at any time. Every kind of index gets its locking, batching, filters and range
/// search from here. It lives in a shared_ptr.
///
/// Pointers and sizes arrive checked; what depends on the index's state is checked here or in the engine. Arrays may
/// be in any kind of memory (core/backend/caller_arrays.hpp), and may have no rows.
class Index : public std::enable_shared_from_this<Index> {
 public:
  class OwnedSubIndex;
  class Pin;

  explicit Index(std::unique_ptr<Engine> engine);

  /// Only for the members that need no lock; read() and write() give the rest.
  const Engine& engine() const { return *engine_; }
  const std::shared_ptr<Backend>& backend() const { return engine_->backend(); }
  int dim() const { return engine_->dim(); }
  Metric metric() const { return engine_->metric(); }
  /// As of the last finished change.
  int64_t size() const { return shared_->size; }
  /// How many changes have finished.
  uint64_t changes() const { return shared_->changes; }

  /// Does nothing to an index that holds vectors.
  void train(const Rows& rows, const CallOptions& options);
  /// Replaces the vectors with those of a store on `home`, which it may share and never changes. It trains on them if
  /// it must.
  void set_centroids(const std::shared_ptr<RowStore>& rows, const std::shared_ptr<Backend>& home,
                     const CallOptions& options);
  /// `ids` may be null.
  void add(const Rows& rows, const int64_t* ids, const CallOptions& options);
  void upsert(const Rows& rows, const int64_t* ids, const CallOptions& options);
  /// What every change that stores a caller's rows begins with. Calls apply(rows, ids, options) once the back end can
  /// read the rows, with the ids checked and on the host. `ids` may be null.
  using Store = std::function<void(const Rows&, std::span<const int64_t>, const CallOptions&)>;
  void store(const Rows& rows, const int64_t* ids, const CallOptions& options, const Store& apply) const;
  /// Returns how many rows went.
  int64_t remove(const Selector& selector);
  void clear();

  /// `call` has neither masks nor ids.
  void search(const Search& call, const Selection& selection) const;
  void submit(const Search& call, Selection selection, Completion done) const;
  RangeHits range_search(const Rows& queries, float radius, const Selection& selection, const SearchParams& params,
                         const CallOptions& options) const;
  std::shared_ptr<const Filter> prepare(const Selector& selector) const;
  void warm_up(int64_t queries, int64_t k) const;
  void set_queue_limit(size_t calls) { queue_limit_ = calls; }
  /// How many blocked calls are waiting, for the lock or for a batch.
  size_t waiting() const { return shared_->lock.waiting() + batcher_.waiting(); }

  std::shared_ptr<Index> copy_to(const Destination& to) const;
  void require_trained() const;
  /// While the mark lives, this thread's callbacks cannot use the index, nor one that shares its lock.
  InUse mark_in_use() const { return InUse(shared_.get()); }
  /// Throws if this thread is in a callback of a call that uses the index.
  void refuse_reentry() const { InUse::refuse(shared_.get()); }
  /// Refuses every later write().
  void freeze() { shared_->frozen = true; }

  /// Calls use(const Engine&) while nothing changes the engine, or returns false at the deadline.
  template <typename Use>
  bool try_read(const Deadline& deadline, Use use) const {
    const InUse mark = mark_in_use();
    if (!shared_->lock.try_lock_shared_until(deadline)) return false;
    const std::shared_lock lock(shared_->lock, std::adopt_lock);
    use(engine());
    return true;
  }
  template <typename Use>
  void read(Use use, const Deadline& deadline = {}) const {
    if (!try_read(deadline, use)) give_up();
  }
  /// Calls use(Engine&) while nothing else uses the engine. It may not change the rows; change() may.
  template <typename Use>
  void write(Use use, const Deadline& deadline = {}) {
    if (shared_->frozen) fail(Status::unsupported, "index is read-only; a copy of it can be changed");
    const InUse mark = mark_in_use();
    if (!shared_->lock.try_lock_until(deadline)) give_up();
    const std::lock_guard lock(shared_->lock, std::adopt_lock);
    use(*engine_);
  }

  /// Calls apply(Engine&, Engine&) as a change of two indexes that share no lock.
  template <typename Change>
  static void change_both(Index& a, Index& b, Change apply) {
    require(a.shared_ != b.shared_, "the two indexes are one and the same");
    const bool in_order = a.serial_ < b.serial_;
    (in_order ? a : b).change({}, [&](Engine& first) {
      (in_order ? b : a).change({}, [&](Engine& second) { in_order ? apply(first, second) : apply(second, first); });
    });
  }
  /// The same, for a change of `to` that only reads `from`: apply(const Engine&, Engine&).
  template <typename Change>
  static void change_from(const Index& from, Index& to, Change apply) {
    require(from.shared_ != to.shared_, "the two indexes are one and the same");
    if (from.serial_ < to.serial_) {
      from.read([&](const Engine& source) { to.change({}, [&](Engine& target) { apply(source, target); }); });
    } else {
      to.change({}, [&](Engine& target) { from.read([&](const Engine& source) { apply(source, target); }); });
    }
  }
  template <typename Change>
  void change(const CallOptions& options, Change apply) {
    options.check_deadline();
    write(
        [&](Engine& engine) {
          if (owned_) fail(Status::unsupported, "index is inside another; change it through that one");
          require_unpinned();
          apply(engine);
          shared_->size = engine.size();
          ++shared_->changes;
        },
        options.deadline);
  }

 private:
  /// A wrapper and its inner index have one of these, so a change through one handle is whole through the other.
  struct Shared {
    RwLock lock;
    std::atomic<int64_t> size = 0;
    std::atomic<bool> frozen = false;
    std::atomic<uint64_t> changes = 0;
    std::atomic<int> pins = 0;
  };

  [[noreturn]] static void give_up();
  void check(const Selection& selection) const;
  void require_unpinned() const;

  const uint64_t serial_;
  const std::unique_ptr<Engine> engine_;
  const std::shared_ptr<Shared> shared_;
  std::atomic<bool> owned_ = false;
  std::atomic<size_t> queue_limit_ = kDefaultQueueLimit;
  mutable Batcher batcher_;
  mutable Dispatcher dispatcher_;
};

/// The engine of that class which the index has or wraps, if any. Only for its members that need no lock.
template <typename Class>
const Class* layer_of(const Index& index) {
  for (const Index* layer = &index; layer != nullptr; layer = layer->engine().inner().get()) {
    if (const auto* found = dynamic_cast<const Class*>(&layer->engine())) return found;
  }
  return nullptr;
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

/// A wrapper's hold on its inner index, whose rows only the wrapper may then change. The wrapper's lock covers both.
class Index::OwnedSubIndex {
 public:
  /// Refuses an index that is enclosed already, or has other than `size` rows numbered by position.
  OwnedSubIndex(std::shared_ptr<Index> index, std::optional<int64_t> size);
  OwnedSubIndex(const OwnedSubIndex&) = delete;
  OwnedSubIndex& operator=(const OwnedSubIndex&) = delete;
  ~OwnedSubIndex() { index_->owned_ = false; }

  const std::shared_ptr<Index>& index() const { return index_; }
  std::shared_ptr<Index> copy_to(const Destination& to) const {
    return std::make_shared<Index>(index_->engine_->copy_to(to));
  }
  /// For a holder that does not share the index's lock.
  template <typename Change>
  void change(Change apply) {
    index_->write([&](Engine& engine) {
      index_->require_unpinned();
      apply(engine);
      index_->shared_->size = engine.size();
      ++index_->shared_->changes;
    });
  }
  Engine* operator->() { return index_->engine_.get(); }
  const Engine* operator->() const { return index_->engine_.get(); }

 private:
  std::shared_ptr<Index> index_;
};

}  // namespace nearside
