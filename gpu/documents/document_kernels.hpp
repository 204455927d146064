// The kernels of a document search. docs/documents.md says how they work together, and proves the bound.
#pragma once

#include "core/backend/documents.hpp"
#include "gpu/screen/screen.hpp"
#include "gpu/select/key_space.hpp"

namespace nearside::gpu {

/// A query's vectors are padded to whole units. A warp of the screen holds one, so it sums within one query.
inline constexpr uint32_t kUnitVectors = 16;
/// The weight of a vector that pads a unit.
inline constexpr float kNoWeight = -1;

/// A warp scores this many rows at a time, which it first decodes into shared memory.
inline constexpr int kStagedRows = 4;
inline constexpr size_t kMaxStagedBytes = size_t{48} * 1024;

// A screen has its own int8 tiles, in which the documents are sorted by length and taken kGroupsPerTile at a time: a
// bundle. Each group of a tile goes on with one document of the bundle, so a thread sees one document after another,
// and those of a whole warp end together. A document repeats its last row up to the bundle's length, which is even.

/// Where the bundles lie in one tile.
struct TileMarks {
  uint32_t bundle;  ///< The one that its groups start with.
  uint32_t done;    ///< The rows of each document of that which are in earlier tiles.
  uint32_t ends;    ///< Bit i is set if a bundle ends with row 2 i + 1 of each group.
};

struct Bundles {
  const TileMarks* marks = nullptr;
  const uint32_t* documents = nullptr;  ///< The number of the document at each place; null if that is the place.
  uint32_t count = 0;                   ///< Of the places.

  NEARSIDE_ANYWHERE uint32_t document_at(uint32_t place) const {
    return documents != nullptr ? documents[place] : place;
  }
  NEARSIDE_ANYWHERE size_t pitch() const { return round_up(size_t{count}, kGroupsPerTile); }
};

/// Writes the float32 rows of some slots of a screen's tiles, padded.
struct BundleGather {
  DocumentRows rows;
  DocumentTable table;
  Bundles bundles;
  size_t first = 0;
  size_t step = 1;
  size_t count = 0;
  float* out = nullptr;
};
void launch_gather_bundles(const KernelQueue& queue, const BundleGather& gather);

void launch_locate_rows(const KernelQueue& queue, const DocumentRows& rows, uint32_t* slots);

struct BatchQuery {
  const float* source;  ///< Its vectors, dense.
  uint32_t count;
  uint32_t first;  ///< Where they start among the batch's.
  const uint32_t* mask;
  const int64_t* candidates;
  size_t candidate_count;
};

/// For each query, some documents: keys whose positions are their numbers. kNoKey stands for none.
struct DocumentLists {
  Key* keys = nullptr;
  size_t capacity = 0;
  uint32_t* counts = nullptr;  ///< Zero at the start; null if every list is full.
};

struct DocumentBatch {
  DocumentRows rows;
  DocumentTable table;
  uint32_t count = 0;
  const BatchQuery* queries = nullptr;
  uint32_t* spoilt = nullptr;  ///< Whether each query has NaN or infinity. Zero at the start.
  uint32_t units = 0;
  const uint32_t* unit_queries = nullptr;
  const float* weights = nullptr;  ///< kUnitVectors for each unit, like the next.
  float* vectors = nullptr;        ///< Padded.

  /// The documents that may be ranked, and with `bounds` a lower bound on each one's cost: [query][place].
  Bundles bundles;
  float* bounds = nullptr;
  /// With bounds: a promising document from each class of places, and then the k-th least of their costs.
  DocumentLists leads;
  uint32_t* ceilings = nullptr;
  uint32_t* seen = nullptr;  ///< With candidates, mask_words() for each query. Zero at the start.

  DocumentLists lists;
  KeySpace key_space;
  Key* best = nullptr;  ///< k for each query, in no order.
  uint64_t* statistics = nullptr;
};

/// Fills `vectors` and `spoilt`.
void launch_pad_vectors(const KernelQueue& queue, const DocumentBatch& batch);

/// Adds to `bounds`, which start at zero. `screen` has the screen's tiles, and the batch's vectors as prepared queries.
struct DocumentBounding {
  Screen screen;
  DocumentBatch batch;
  float slack = 0;  ///< The share of each term's size that covers the roundings of both sums.
};
/// Must precede the first launch of `loop` on the current device.
void load_document_screen(Runtime& runtime, MainLoop loop, size_t max_shared_bytes);
void launch_bound_documents(const KernelQueue& queue, const DocumentBounding& job);

/// `leads` start as kNoKey, and their capacity is a power of two.
void launch_pick_leads(const KernelQueue& queue, const DocumentBatch& batch);
/// From the scored leads.
void launch_find_ceilings(const KernelQueue& queue, const DocumentBatch& batch);
/// Lists the documents that each query may find, but for those whose bounds are above its ceiling.
void launch_list_documents(const KernelQueue& queue, const DocumentBatch& batch);
/// Lists those of its candidates instead, of which no query has more than `most`.
void launch_list_candidates(const KernelQueue& queue, const DocumentBatch& batch, size_t most);
/// Gives each key of the lists its document's cost.
void launch_score_documents(const KernelQueue& queue, const Card& card, const DocumentBatch& batch,
                            const DocumentLists& lists);

inline constexpr uint32_t kBestBurst = 1024;
/// From `lists` to `best`.
void launch_keep_best(const KernelQueue& queue, const DocumentBatch& batch);

}  // namespace nearside::gpu
