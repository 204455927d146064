#pragma once

#include <vector>

#include "core/groups/group.hpp"
#include "core/indexes/pre_transform.hpp"
#include "core/lists/list_store.hpp"

namespace nearside::documents {

/// What a document search needs from each layer of a snapshot, which must outlive it.
struct Layers {
  /// Refuses an index whose distances are not those between vectors, by L2 or inner product.
  explicit Layers(const Engine& snapshot);

  /// A caller's vectors as the holder has its rows.
  RowSource transformed(const Rows& vectors) const;
  /// The same, on the host.
  std::vector<float> on_host(const Rows& vectors, const CallOptions& options) const;
  /// How many rows to find for each vector of a query. 0 if every document is to be scored.
  int64_t depth(int64_t k, const SearchParams& params) const;

  std::vector<const PreTransform*> transforms;
  const Engine* holder = nullptr;  ///< Its rows are those that are scored.
  const Engine* finder = nullptr;  ///< Finds rows near a transformed vector.
  const Group* group = nullptr;    ///< The holder, if that is a group.
  /// Whether a search scores every document, with a screen if there is a GPU.
  bool exact = false;
  // The holder's store, if it has one that a GPU can read by slot.
  const TileStore* tiles = nullptr;
  const ListStore* lists = nullptr;
};

}  // namespace nearside::documents
