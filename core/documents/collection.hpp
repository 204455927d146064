#pragma once

#include <atomic>

#include "core/documents/layers.hpp"
#include "core/documents/segment.hpp"

namespace nearside::documents {

/// A document with its score, in the order of results. The default is padding, which comes last.
struct Hit {
  uint32_t cost = UINT32_MAX;  ///< The high half of a Key.
  int64_t id = -1;

  bool is_padding() const { return cost == UINT32_MAX; }
  auto operator<=>(const Hit&) const = default;
};

/// Queries of at least one vector each, as in DocumentQueries. All but the vectors and the masks are on the host.
struct Request {
  Rows vectors;
  std::vector<int64_t> limits = {0};
  std::vector<float> weights = {};
  std::vector<RowMask> masks = {};
  std::vector<int64_t> candidates = {};
  std::vector<int64_t> candidate_limits = {};
  int64_t k = 0;
  SearchParams params = {};
  bool exhaustive = false;  ///< Asks for every document to be scored, whatever the index.
  CallOptions options = {};

  int64_t count() const { return std::ssize(limits) - 1; }
  Request slice(int64_t first, int64_t end) const;
  /// The masks for an ordinary search of the vectors.
  std::vector<RowMask> vector_masks() const;
};

/// The documents of one snapshot, which must outlive it. Any thread may use it.
class Collection {
 public:
  /// The first call for a snapshot makes it.
  static std::shared_ptr<const Collection> of(const Engine& snapshot);

  explicit Collection(const Engine& snapshot);
  /// For a member of a group, with the id that each of its keys has there, or -1.
  Collection(const Engine& member, std::vector<int64_t> names);

  const Layers& layers() const { return layers_; }
  std::span<const Part> parts() const { return parts_; }

  /// Fills each query's k hits, which come as padding.
  void rank(const Request& request, std::span<Hit> hits) const;

 private:
  struct Member {
    const ShardRowMap* map;
    std::unique_ptr<const Collection> documents;
  };

  /// The rows and the tables as a GPU reads them.
  struct OnDevice {
    DocumentRows rows;
    std::vector<DocumentTable> tables;
    TileStore::Pinned tiles;
    ListStore::Pinned lists;
  };

  int64_t name_of(int64_t key) const { return names_.empty() ? engine_.ids().id_of(key) : names_[key]; }
  void enlist_members();
  void rank_in_group(const Request& request, std::span<Hit> hits) const;
  void rank_scattered(const Request& request, std::span<Hit> hits) const;

  /// Scores the documents of the `depth` best rows of each vector; for 0, all or the given ones.
  void rank_at_depth(const Request& request, int64_t depth, std::span<Hit> hits) const;
  void rank_chunk(const Request& request, int64_t depth, std::span<Hit> hits) const;
  /// Writes the ids of the `depth` best rows of each vector.
  void find_candidates(const Request& request, const Dense& vectors, int64_t depth, int64_t* ids) const;
  void score_on_host(DocumentQueries queries, std::span<Hit> hits) const;
  void score_on_device(DocumentQueries queries, std::span<Hit> hits) const;
  OnDevice on_device() const;

  const Engine& engine_;
  Layers layers_;
  Charge charge_;
  std::vector<int64_t> names_;
  std::vector<Part> parts_;

  std::vector<Member> members_;
  std::vector<int64_t> scattered_;  ///< The ids of the documents that lie on several shards, ascending.
  mutable std::atomic<size_t> next_replica_ = 0;

  // Made by the first search that needs them.
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Buffer> resident_names_;
  mutable std::unique_ptr<Buffer> slots_;
  mutable std::unique_ptr<Buffer> gone_;  ///< Of the first part; no other has any.
};

/// Makes sorted `hits` the best of themselves and of `more`, which are sorted too.
void merge_hits(std::span<Hit> hits, std::span<const Hit> more);

}  // namespace nearside::documents
