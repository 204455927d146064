#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "core/groups/shard_row_map.hpp"
#include "core/ids/id_column.hpp"
#include "core/serving/index.hpp"
#include "core/serving/reservation.hpp"

namespace nearside {

inline constexpr size_t kMaxMembers = 1'024;

/// Several indexes, on any devices, that answer as one. The group has the positions and ids that one index would have
/// after the same calls, and its members work side by side on host arrays.
///
/// A change takes effect when the members' row_maps change, which cannot fail. Rows that it has removed, or that a
/// failed change has left behind, are dead until their member manages to drop them.
class Group final : public Engine {
 public:
  enum class Mode { shards, replicas };
  /// Who made a new member. The vectors of the library's own copies need no comparing.
  enum class Origin { caller, library };

  /// It takes the metric of its first member. With `successive`, a shard's ids are shifted by the vectors before it.
  Group(std::shared_ptr<Backend> host, int dim, Mode mode, bool successive);
  ~Group() override { tidy(); }

  // These need no lock.
  Mode mode() const { return mode_; }
  bool successive() const { return successive_; }
  std::vector<std::shared_ptr<Index>> members() const;

  /// Its vectors become the last of a group of shards. A replica must have the ids and vectors that the others have.
  void attach(std::unique_ptr<Index::OwnedSubIndex> hold, Origin origin);
  void detach(const Index& index);
  /// IndexList the vectors afresh, shard after shard.
  void set_successive(bool successive);

  int device() const override;
  int copies() const override;
  Footprint footprint(int64_t rows) const override;
  size_t code_bytes() const override;
  bool trained() const override;
  float metric_argument() const override;
  bool ranks_by_cosine() const override;
  bool is_group() const override { return true; }
  bool results_depend_on_k() const override;
  bool set_parameter(std::string_view name, double value) const override;
  Numbering numbering() const override { return numbering_; }
  IdView ids() const override { return ids_.view(size_); }
  uint64_t version() const override { return version_; }

  void train(const RowSource& rows, const CallOptions& options) override;
  void add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void retain(std::span<const uint32_t> mask, IdPolicy policy) override;
  void clear() override;
  void reserve(int64_t rows) override;
  void trim() override;

  void search(const Search& search) const override;
  void reconstruct(std::span<const int64_t> ids, float* out) const override;
  void encode(const RowSource& rows, uint8_t* codes) const override;
  void decode(const uint8_t* codes, int64_t count, float* out) const override;
  Records read_records(std::span<const int64_t> positions) const override;
  void replace_records(const Records& records, std::span<const int64_t> positions) override;
  /// Unless it is to stay a group, the copy is one index of the members' kind.
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;

 private:
  struct Placement {
    ShardRowMap row_map;
    bool labelled = false;  ///< Whether the member holds the group's ids, or else numbers its rows itself.
    int64_t shift = 0;      ///< What the group's ids have more than those.
  };

  struct Member {
    std::unique_ptr<Index::OwnedSubIndex> hold;
    Placement placement;
    IdPolicy policy = IdPolicy::renumber;      ///< For the dropping of its dead rows.
    mutable std::atomic<int64_t> queries = 0;  ///< That it is searching for.
    /// The engine's version when its ids were last known to be those that the group has for it.
    mutable std::atomic<uint64_t> checked_version = 0;

    const Index& index() const { return *hold->index(); }
    /// Calls apply(Engine&) as a change that the group makes.
    template <typename Apply>
    void change(Apply apply) const {
      hold->change([&](Engine& engine) {
        const bool checked = engine.version() == checked_version;
        apply(engine);
        if (checked) checked_version = engine.version();
      });
    }
    bool has_dead_rows() const { return index().size() > placement.row_map.live(); }
    bool has_dead_rows_called(std::span<const int64_t> keys) const;
    /// What the member calls the vector at `row`, which the group calls `id`.
    int64_t key(int64_t id, int64_t row) const;
    void drop_dead_rows();
  };

  /// The new rows of a call that go to one member.
  struct Portion {
    int64_t first = 0;
    int64_t count = 0;
  };

  /// Those of a call's positions that one member has: their places in the call, and its rows.
  struct Picks {
    std::vector<int64_t> places;
    std::vector<int64_t> rows;
  };

  /// What the members are asked in place of a search's masks.
  class MemberMasks;

  // Members
  const char* member_noun() const { return mode_ == Mode::shards ? "shard" : "replica"; }
  std::shared_ptr<Index> first_member() const;
  /// Throws if a failed change was not undone, or if a member's ids were rewritten through its own handle.
  void require_whole() const;
  void require_ids_unchanged(size_t number) const;
  /// Throws if a would-be replica of the group's size can be compared with a member, and holds other vectors.
  void require_same_vectors(const Index& replica) const;
  void for_each_member(const std::function<void(size_t)>& task) const;
  /// Appends the member's ids to those of `size` vectors.
  Placement place_after(int64_t size, OwnIds& ids, const Engine& member, bool successive) const;
  void set_members(std::vector<std::shared_ptr<Member>> members, const std::function<void()>& change_rows);
  /// For replicas, `all` gives each member every position, and otherwise only the first has them.
  std::vector<Picks> pick(std::span<const int64_t> positions, bool all) const;

  // Changes
  std::vector<Portion> apportion(int64_t count) const;
  /// Seats `count` new rows once `write` has given each member its portion.
  void grow(int64_t count, const std::function<void(std::span<const Portion>)>& write);
  /// Calls write(member's number, engine) for each member with picks. If one fails, the others get their rows back.
  void overwrite(std::span<const Picks> picks, const std::function<void(size_t, Engine&)>& write);
  /// Takes the other positions out of the row_maps and the ids.
  void drop_positions(std::span<const uint32_t> mask, bool keep_ids);
  void drop_dead_rows();
  /// The same, but a member that cannot keeps them for now.
  void tidy() noexcept;
  void trim_members();

  // Searches. Their arrays are on the host, and their labels become positions.
  static void search_member(const Member& member, const Search& search);
  void search_shards(const Search& search) const;
  void search_replicas(const Search& search) const;

  std::unique_ptr<Engine> copy_members() const;

  const Mode mode_;
  std::atomic<bool> successive_;
  std::atomic<Numbering> numbering_ = Numbering::positions;
  /// Guards the list for the calls that need no lock, and is held only for a moment.
  mutable std::mutex members_mutex_;
  std::vector<std::shared_ptr<Member>> members_;
  OwnIds ids_;
  Reservation reservation_;
  int64_t size_ = 0;
  uint64_t version_ = 0;
  Poison poison_;
  mutable std::mutex choice_mutex_;
};

/// A group with a member at each destination, which together hold the vectors of `source` under the same ids.
std::shared_ptr<Index> distribute(const Index& source, Group::Mode mode, std::span<const Destination> destinations);

}  // namespace nearside
