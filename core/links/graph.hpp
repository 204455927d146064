#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/backend/mirrored.hpp"
#include "core/links/graph_view.hpp"

namespace nearside {

/// A Graph as Faiss's files hold it.
struct FlatGraph {
  std::vector<int32_t> level_starts;  ///< Where each level's slots start among a node's, and then their end.
  std::vector<int32_t> heights;       ///< How many levels each node has.
  std::vector<uint64_t> starts;       ///< Where each node's slots start, and then their end.
  std::vector<int32_t> links;
  int32_t entry = kNoNode;
};

/// The links of a layered proximity graph. Copies share the pages that neither has changed.
///
/// On level 0, the first slots of the live nodes form one cycle, the ring. So a walk can reach every node from any
/// other, whatever the data and the changes. A graph from another library has no ring until thread_ring().
///
/// Links to dead nodes stay in their slots, and count as absent. So compacted() changes no answer.
class Graph {
 public:
  static constexpr int kMaxDegree = 4'096;

  /// The graph for one search, which keeps its tables in the back end's memory.
  struct Pinned {
    GraphView view;
    std::array<std::shared_ptr<const void>, 4> tables;
  };

  /// With `degree` slots a level, and twice that at the bottom.
  static Graph empty(int64_t degree);
  /// Refuses a graph that could lead a search astray in memory. It may lack an entry node.
  static Graph of(const FlatGraph& flat);
  /// An empty graph with the same levels.
  Graph without_nodes() const { return Graph(level_starts()); }
  /// The graph of the live nodes, numbered in order.
  Graph compacted() const;

  /// The number of live nodes.
  int32_t size() const { return size_; }
  /// The next node.
  int32_t end() const { return static_cast<int32_t>(heights_.size()); }
  bool is_live(int32_t node) const { return size_ == end() || (dead_[node / 32] >> node % 32 & 1) == 0; }
  std::vector<int32_t> live_nodes() const;
  int degree() const { return width(0) / 2; }
  int max_height() const { return static_cast<int>(level_starts().size()) - 1; }
  /// How many slots a node has on a level, and the most on any.
  int width(int level) const { return level_starts()[level + 1] - level_starts()[level]; }
  int max_width() const { return static_cast<int>(std::max(base_.width(), upper_.width())); }
  /// Those that are not the ring's.
  int max_links(int level) const { return width(level) - (level == 0 ? 1 : 0); }
  const std::vector<int32_t>& level_starts() const { return *level_starts_; }
  /// How many levels the node has.
  int height(int32_t node) const { return heights_[node]; }
  int top_level() const { return entry == kNoNode ? -1 : height(entry) - 1; }

  /// Unused slots come last, and are negative.
  std::span<const int32_t> slots(int32_t node, int level) const {
    return {level == 0 ? base_.find(node) : upper_.find(upper_row(node, level)), static_cast<size_t>(width(level))};
  }
  /// The live nodes in the slots that are not the ring's.
  std::vector<int32_t> links(int32_t node, int level) const;
  void append_links(int32_t node, int level, std::vector<int32_t>& out) const;
  void set_links(int32_t node, int level, std::span<const int32_t> links);
  /// Calls edit(i, links) with the links() of each of the ascending `nodes`, on several threads, and stores what it
  /// leaves there. It must read the slots of no other node or level.
  void edit_links(std::span<const int32_t> nodes, int level,
                  const std::function<void(int64_t, std::vector<int32_t>&)>& edit);
  /// Calls edit(node, slots) for level 0 of the nodes from `first` to `end`, on several threads.
  void edit_base(int32_t first, int32_t end, const std::function<void(int32_t, std::span<int32_t>)>& edit);

  /// Appends dead nodes with no links.
  void append(std::span<const uint8_t> heights);
  /// Appends the nodes and links of a compact graph with the same levels, and joins the two rings.
  void append(const Graph& other);

  /// Gives each node a new height, with no links above level 0.
  void reset_upper_levels(std::span<const uint8_t> heights);

  // The ring
  bool has_ring() const { return has_ring_; }
  int32_t next(int32_t node) const { return *base_.find(node); }
  int32_t previous(int32_t node) const { return previous_[node]; }
  /// Makes a dead node live, behind `after` on the ring. That is kNoNode for the first node.
  void insert(int32_t node, int32_t after);
  /// Makes live nodes dead. Each keeps its links, and as its next() the first live node behind it, if there is one.
  void erase(std::span<const int32_t> nodes);
  /// Makes the ring anew, with the live nodes. `previous` has the node before each, or kNoNode for a dead one.
  void set_ring(std::span<const int32_t> previous);
  /// Gives a graph that has none a ring. A node with no free slot loses its last link.
  void thread_ring();

  /// What the tables of `nodes` nodes take on the host, and on a GPU.
  size_t host_bytes(int64_t nodes) const;
  size_t device_bytes(int64_t nodes) const;
  /// Gives the tables room on a GPU for `nodes` nodes and those that there are. It must come before pin().
  void reserve(const std::shared_ptr<Backend>& backend, int64_t nodes, bool ahead);
  /// Takes over the room of the graph that this one is to replace.
  void take_room_of(const Graph& other);
  bool has_spare_room() const { return base_.capacity() > base_.size() + 64; }
  /// Lets go of that room, in a copy that is to go to another back end or to take less.
  void release();
  Pinned pin(bool outlives_call) const;

  int32_t entry = kNoNode;

 private:
  explicit Graph(std::span<const int32_t> level_starts);

  size_t upper_row(int32_t node, int level) const { return first_upper_[node] + level - 1; }
  size_t expected_upper_rows(int64_t nodes) const;
  std::span<int32_t> edit_slots(int32_t node, int level) {
    return {level == 0 ? &base_.edit(node) : &upper_.edit(upper_row(node, level)), static_cast<size_t>(width(level))};
  }
  void append_heights(std::span<const uint8_t> heights);
  void join(int32_t node, int32_t following);
  /// Sets which nodes are live, and previous(), from an array as set_ring() takes it.
  void set_members(std::span<const int32_t> previous);

  std::shared_ptr<const std::vector<int32_t>> level_starts_;  ///< Shared, so that a copy allocates nothing.
  Mirrored<int32_t> base_;
  Mirrored<int32_t> upper_;
  Mirrored<int32_t> first_upper_;
  Mirrored<uint32_t> dead_;
  CowArray<int32_t> previous_;
  CowArray<uint8_t> heights_;
  int32_t size_ = 0;
  bool has_ring_ = true;
};

/// Builds a ring one node at a time, for Graph::set_ring(). A node goes in front of a neighbour, so that most of the
/// ring's links are short, and so that it never parts a row from the equal ones behind it.
class RingBuilder {
 public:
  explicit RingBuilder(int32_t nodes) : previous_(nodes, kNoNode) {}

  /// `neighbour` is on the ring, or kNoNode for any place.
  void insert_before(int32_t node, int32_t neighbour) {
    const int32_t following = neighbour != kNoNode ? neighbour : latest_;
    previous_[node] = following != kNoNode ? std::exchange(previous_[following], node) : node;
    latest_ = node;
  }
  std::span<const int32_t> previous() const { return previous_; }

 private:
  std::vector<int32_t> previous_;
  int32_t latest_ = kNoNode;
};

}  // namespace nearside
