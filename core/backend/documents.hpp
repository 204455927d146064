// What a document search asks of a GPU. docs/documents.md defines the score. Kernels include this file too.
#pragma once

#include <memory>
#include <span>

#include "core/backend/operations.hpp"

namespace nearside {

/// The most vectors in one query.
inline constexpr int64_t kMaxQueryVectors = 4'096;

/// Adds one query vector's best match to a document's score. Scores start at +0 and take the vectors in order.
NEARSIDE_ANYWHERE inline float add_match(Metric metric, float score, float weight, uint32_t ordered_cost) {
  return fmaf(weight, distance_of(metric, Key{ordered_cost} << 32), score);
}

/// An index's rows, in tiles or in lists, as one search sees them.
struct DocumentRows {
  Geometry geometry;
  Metric metric = Metric::l2;
  StoreView store = {};  ///< With lists, their centroids.
  ListsView lists = {};
  uint32_t list_count = 0;          ///< 0 for tiles.
  const uint32_t* slots = nullptr;  ///< The slot of each live key; null if that is the key.

  NEARSIDE_ANYWHERE uint32_t slot_of(uint32_t key) const { return slots != nullptr ? slots[key] : key; }
};

/// Some documents in the back end's memory, numbered in the order of their ids.
struct DocumentTable {
  uint32_t count = 0;
  const int64_t* ids = nullptr;
  const uint32_t* starts = nullptr;  ///< Where each document begins in `keys`, and then where the last ends.
  const uint32_t* keys = nullptr;    ///< The order keys of the rows; null if they are 0, 1, 2, ...
  const uint32_t* gone = nullptr;    ///< If set, a bit for each document that is to be passed over.

  NEARSIDE_ANYWHERE uint32_t key_at(uint32_t place) const { return keys != nullptr ? keys[place] : place; }

  /// All rows of a document have one id, so its first stands for them in a mask, which may be null.
  NEARSIDE_ANYWHERE bool allows(const uint32_t* mask, uint32_t document) const {
    if (gone != nullptr && (gone[document / 32] >> document % 32 & 1) != 0) return false;
    if (mask == nullptr) return true;
    const uint32_t key = key_at(starts[document]);
    return (mask[key / 32] >> key % 32 & 1) != 0;
  }

  /// The number of the document with that id, or else `count`.
  NEARSIDE_ANYWHERE uint32_t find(int64_t id) const {
    uint32_t low = 0;
    for (uint32_t high = count; low < high;) {
      const uint32_t middle = low + (high - low) / 2;
      if (ids[middle] < id) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low < count && ids[low] == id ? low : count;
  }
};

/// A back end's own copy of some documents, with which it bounds their scores.
class DocumentScreen {
 public:
  virtual ~DocumentScreen() = default;
};

/// Queries of at least one vector each. Spans are on the host, and pointers in the back end's memory.
struct DocumentQueries {
  const float* vectors = nullptr;   ///< Dense.
  std::span<const int64_t> limits;  ///< Where each query begins among them, and then where the last ends.
  std::span<const float> weights;   ///< For each vector; finite, and not negative.
  std::span<const RowMask> masks;   ///< None, or one for each query.
  /// The ids that each query ranks, which may repeat or be absent. With no limits, it ranks every document.
  const int64_t* candidates = nullptr;
  std::span<const int64_t> candidate_limits;
  int64_t k = 0;
  CallOptions options;

  int64_t count() const { return std::ssize(limits) - 1; }
};

/// Each of these is complete on return.
class DocumentOperations {
 public:
  virtual ~DocumentOperations() = default;

  /// Whether it can score rows of this shape.
  virtual bool takes(const Geometry& geometry) const = 0;
  /// Fills a table for DocumentRows::slots.
  virtual void locate(const DocumentRows& rows, uint32_t* slots) = 0;
  /// For the documents with these numbers. `starts` is the table's, on the host.
  virtual std::unique_ptr<DocumentScreen> make_screen(const DocumentRows& rows, const DocumentTable& table,
                                                      std::span<const uint32_t> starts, std::vector<uint32_t> documents,
                                                      const CallOptions& options) = 0;
  /// Writes each query's k least keys of (score, document's number), padded with kNoKey. A query with NaN or infinity
  /// finds nothing. `screen` may be null; if not, there are no candidates, and it has each document that is not gone.
  virtual void rank(const DocumentRows& rows, const DocumentTable& table, const DocumentScreen* screen,
                    const DocumentQueries& queries, std::span<Key> best) = 0;
};

}  // namespace nearside
