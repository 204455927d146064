#pragma once

#include "core/serving/index.hpp"

namespace nearside {

/// One change of an index, with every layer and every member of it. It holds their locks. Unless it is committed, all
/// go back to their last snapshots.
class Index::Transaction {
 public:
  Transaction(Index& index, const Deadline& deadline);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  Engine& outermost() const { return *shared_->layers.back()->engine_; }
  /// Takes the new snapshots.
  void prepare();
  /// Publishes them, or leaves that to the journal of a durable index. See Index::write() for `logged`.
  Journal::Wait record(const Change* logged, const CallOptions& options);
  /// For upkeep, which needs no record.
  void commit() {
    prepare();
    publish();
  }

 private:
  void enlist_members();
  /// Shows the new snapshots to searches.
  void publish() noexcept;
  void end() noexcept;

  std::shared_ptr<Shared> shared_;
  Deadline deadline_;
  InUse mark_;
  std::vector<std::pair<std::shared_ptr<Index>, std::unique_ptr<Transaction>>> members_;
  Journal* journal_ = nullptr;
  VersionPtr version_;  ///< For the journal.
  bool published_ = false;
};

/// The hold of a wrapper or a group on an index inside it, whose rows only the holder may then change. A copy that is
/// made for a snapshot reads that index's snapshot.
class SubIndex {
 public:
  /// Refuses an index that is held already, or with `size` one that has other than so many rows numbered by position.
  SubIndex(std::shared_ptr<Index> index, std::optional<int64_t> size);
  SubIndex(const SubIndex& other)
      : hold_(other.hold_), frozen_(other.frozen_ ? other.frozen_ : index()->next_snapshot_) {}
  SubIndex& operator=(const SubIndex&) = delete;

  const std::shared_ptr<Index>& index() const { return hold_->index; }
  /// Under the lock of the index, unless this is in a snapshot or the member called needs none.
  const Engine* operator->() const { return frozen_ ? frozen_.get() : index()->engine_.get(); }
  Engine* operator->() { return index()->engine_.get(); }
  std::shared_ptr<Index> copy_to(const Destination& to) const { return std::make_shared<Index>((*this)->copy_to(to)); }

  // For a group, which does not share its members' locks.
  /// Within a change of the group.
  Engine& changing() const { return index()->changing(); }
  template <typename Use>
  void read(Use use) const {
    if (frozen_ || index()->shared_->in_group_change) return use(*operator->());
    index()->read(use);
  }

 private:
  struct Hold {
    std::shared_ptr<Index> index;
    uint64_t stamp = unique_stamp();

    ~Hold() { index->owner_.compare_exchange_strong(stamp, 0); }
  };

  std::shared_ptr<Hold> hold_ = std::make_shared<Hold>();
  std::shared_ptr<const Engine> frozen_;
};

}  // namespace nearside
