#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "core/groups/group_backend.hpp"
#include "core/groups/shard_row_map.hpp"
#include "core/serving/transaction.hpp"

namespace nearside {

inline constexpr size_t kMaxMembers = 1'024;

/// Several indexes, on any devices, that answer as one. The group has the keys and ids that one index would have after
/// the same calls, and its members work side by side on host arrays. Its snapshots hold those of its members.
class Group final : public Engine {
 public:
  enum class Mode { shards, replicas };
  /// Who made a new member. The vectors of the library's own copies need no comparing.
  enum class Origin { caller, library };

  /// What the group and its snapshots share of one member.
  struct Link {
    explicit Link(std::shared_ptr<Index> index) : hold(std::move(index), std::nullopt) {}

    SubIndex hold;
    std::atomic<int64_t> queries = 0;  ///< That it is searching for.
    /// Its id_reloads() when its ids were last known to be those that the group has for it.
    std::atomic<uint64_t> checked_reloads = hold->id_reloads();
    /// The serial of the group's snapshot that has the rows which the member has now.
    std::atomic<uint64_t> current_snapshot = 0;
  };

  /// It takes the metric of its first member. With `successive`, a shard's ids are shifted by the vectors before it.
  Group(std::shared_ptr<Backend> host, int dim, Mode mode, bool successive);
  Group(const Group& other);

  // These need no lock.
  Mode mode() const { return mode_; }
  bool successive() const { return successive_; }

  /// Its vectors become the last of a group of shards. A replica must have the ids and vectors that the others have.
  void attach(std::shared_ptr<Link> link, Origin origin);
  /// Call Index::disown() once the change is published, while the result still keeps other holders out.
  std::shared_ptr<Link> detach(const Index& index);
  /// Numbers the vectors afresh, shard after shard.
  void set_successive(bool successive);

  /// Only in a snapshot: each member's own snapshot, with the keys that its rows have in the group.
  std::vector<std::pair<const Engine*, const ShardRowMap*>> member_snapshots() const;

  int device() const override;
  int copies() const override;
  Numbering numbering() const override { return numbering_; }
  float metric_argument() const override;
  bool is_group() const override { return true; }
  std::vector<std::shared_ptr<Index>> members() const override;
  Footprint footprint(int64_t rows) const override;
  size_t code_bytes() const override;
  bool trained() const override;
  bool results_depend_on_k() const override;
  bool set_parameter(std::string_view name, double value) const override;
  bool ranks_by_cosine() const override;
  bool finds_ids() const override;

  std::unique_ptr<Engine> snapshot() const override { return std::make_unique<Group>(*this); }
  void restore(const Engine& snapshot) noexcept override;

  const RowIds& ids() const override { return ids_; }
  void search(const Search& search) const override;
  void read(std::span<const int64_t> keys, float* out) const override;
  void encode(const RowSource& rows, uint8_t* codes) const override;
  void decode(const uint8_t* codes, int64_t count, float* out) const override;
  Records read_records(std::span<const int64_t> keys) const override;
  /// Unless it is to stay a group, the copy is one index of the members' kind.
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;
  StoreStatistics statistics() const override;

  void train(const RowSource& rows, const CallOptions& options) override;
  void write(const RowSource& rows, const Targets& targets, const CallOptions& options) override;
  void erase(std::span<const int64_t> keys, IdPolicy policy) override;
  void clear() override;
  void reserve(int64_t rows) override;

  void compact() override;
  bool wants_merge(MergeGoal goal) const override;
  bool merge(MergeGoal goal) override;
  void trim() override;

 private:
  struct Placement {
    ShardRowMap rows;
    bool labelled = false;  ///< Whether the member holds the group's ids, or else numbers its rows itself.
    int64_t shift = 0;      ///< What the group's ids have more than those.

    /// What a labelled member calls the vector that the group calls `id`.
    int64_t own_id(int64_t id) const {
      return static_cast<int64_t>(static_cast<uint64_t>(id) - static_cast<uint64_t>(shift));
    }
  };

  struct Member {
    std::shared_ptr<Link> link;
    Placement placement;

    const Index& index() const { return *link->hold.index(); }
  };

  /// The new rows of a call that go to one member.
  struct Portion {
    int64_t first = 0;
    int64_t count = 0;
  };

  /// Those of a call's keys that one member has: their places in the call, and their slots in its map.
  struct Picks {
    std::vector<int64_t> places;
    std::vector<int64_t> slots;
  };

  // Members
  const char* member_noun() const { return mode_ == Mode::shards ? "shard" : "replica"; }
  std::shared_ptr<Index> first_member() const;
  /// Whether test(const Engine&) holds for a member. It may use what needs no lock.
  template <typename Test>
  bool any_member(Test test) const;
  /// In a snapshot, this reads the member's snapshot.
  const SubIndex& hold(size_t number) const { return frozen_.empty() ? members_[number].link->hold : frozen_[number]; }
  /// Throws if a member's ids were rewritten through its own handle.
  void require_ids_unchanged() const;
  void require_ids_unchanged(size_t number, const Engine& engine) const;
  /// Throws if a would-be replica of the group's size can be compared with a member, and holds other vectors.
  void require_same_vectors(const Engine& replica) const;
  void for_each_member(const std::function<void(size_t)>& task) const;
  /// Appends the member's rows to `ids`.
  static Placement place_after(RowIds& ids, const Engine& member, bool successive);
  void add_member(Member member);
  /// Takes over the devices, the numbering and the metric of the members as they are now.
  void follow_members();
  /// For replicas, `all` gives each member every key, and otherwise only the first has them. New keys are left out.
  std::vector<Picks> pick(std::span<const int64_t> keys, bool all) const;
  std::vector<int64_t> member_keys(size_t number, const Picks& picks, const Engine& engine) const;

  // Changes
  std::vector<Portion> apportion(int64_t count) const;
  /// Sets `has_documents_` if two neighbouring ids are equal.
  void notice_documents(std::span<const int64_t> ids);
  /// The numbers of the new rows that each member gets. With documents, a row goes where its id is already.
  using Shares = std::vector<std::vector<int64_t>>;
  Shares share_out(std::span<const Portion> portions, std::span<const int64_t> ids) const;
  /// The ids that a member gets for `count` new rows, the first of which has that key in the group.
  std::vector<int64_t> member_ids(size_t number, int64_t first_key, int64_t count) const;
  /// In both, the new rows have the keys from `first_key` on, and are in `ids_` but not yet in the maps.
  void append_rows(const RowSource& rows, int64_t first_key, std::span<const Portion> portions,
                   const CallOptions& options);
  void write_rows(const RowSource& rows, std::span<const int64_t> keys, int64_t first_key, const Shares& shares,
                  const CallOptions& options);

  // Searches. Their arrays are on the host, and their labels become the group's keys.
  void search_member(size_t number, const Search& search) const;
  void search_shards(const Search& search) const;
  void search_replicas(const Search& search) const;

  // Copies
  std::unique_ptr<Engine> copy_member(size_t number, Destination to) const;
  std::unique_ptr<Engine> copy_members(bool empty) const;

  const Mode mode_;
  CopiedAtomic<bool> successive_;
  CopiedAtomic<Numbering> numbering_ = Numbering::positions;
  /// Guards the links in the list for the calls that need no lock, and is held only for a moment.
  mutable std::mutex members_mutex_;
  std::vector<Member> members_;
  std::vector<SubIndex> frozen_;  ///< One for each member, in a snapshot.
  GroupBackend::Devices devices_;
  RowIds ids_;
  const std::shared_ptr<std::mutex> choice_mutex_ = std::make_shared<std::mutex>();
  bool has_documents_ = false;  ///< From then on, each add looks its ids up. No answer depends on it.
};

/// A group with a member at each destination, which together hold the vectors of `source` under the same ids.
std::shared_ptr<Index> distribute(const Index& source, Group::Mode mode, std::span<const Destination> destinations);

/// Adds the vectors of one index to another of the same kind and training, with their ids and any links.
void merge_index(const Engine& from, Engine& to);

}  // namespace nearside
