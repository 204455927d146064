// A graph and the vectors of its nodes, as a device sees them. Kernels include this file too.
#pragma once

#include <algorithm>

#include "core/backend/quantizer_view.hpp"
#include "core/backend/tiles.hpp"
#include "core/base/random.hpp"
#include "core/base/ranking.hpp"

namespace nearside {

inline constexpr int32_t kNoNode = -1;

/// The tables of a Graph as flat arrays.
struct GraphView {
  const int32_t* base = nullptr;         ///< The slots of each node on level 0.
  const int32_t* upper = nullptr;        ///< Rows of slots. Those of one node follow each other, from level 1 up.
  const int32_t* first_upper = nullptr;  ///< Each node's row for level 1.
  const uint32_t* dead = nullptr;        ///< A bit for each node; null if all are live.
  int base_width = 0;
  int upper_width = 0;
  int32_t entry = kNoNode;
  int top_level = -1;

  NEARSIDE_ANYWHERE int width(int level) const { return level == 0 ? base_width : upper_width; }
  NEARSIDE_ANYWHERE const int32_t* slots(int32_t node, int level) const {
    if (level == 0) return base + static_cast<size_t>(node) * base_width;
    return upper + static_cast<size_t>(first_upper[node] + level - 1) * upper_width;
  }
  NEARSIDE_ANYWHERE bool is_live(int32_t node) const {
    return dead == nullptr || (dead[node / 32] >> node % 32 & 1) == 0;
  }
};

/// What follows a node's RaBitQ code, at the end of its row.
struct RabitqTail {
  float step;  ///< RabitqCode::step()
  float bias;  ///< RaBitQ's estimate of a query's distance, less the distance to the decoded vector.
};

/// A code of `stride` bytes for each node.
struct CodeRows {
  uint8_t* data = nullptr;
  uint32_t stride = 0;
  const uint32_t* offsets = nullptr;  ///< For each node, its row minus the node; null if all are 0.

  NEARSIDE_ANYWHERE uint8_t* row(int32_t node) const {
    const auto number = static_cast<uint32_t>(node);
    return data + static_cast<size_t>(offsets != nullptr ? number + offsets[number] : number) * stride;
  }
  NEARSIDE_ANYWHERE const RabitqTail& tail(const uint8_t* row) const {
    return *reinterpret_cast<const RabitqTail*>(row + stride - sizeof(RabitqTail));
  }
};

/// The vectors of a graph's nodes. A node's number is the order key of its row.
struct NodeVectors {
  StoreView store;     ///< Readable by key. If `coded`, only its geometry, metric and keys are set.
  bool coded = false;  ///< Whether `codes` are the vectors, and not the back end's int8 copy of `store`.
  CodeRows codes = {};
  QuantizerView quantizer = {};   ///< If `coded`.
  const float* centre = nullptr;  ///< Of the int8 copy, or of RaBitQ codes.
  bool estimates = false;         ///< Whether walks rank by estimate(), as searches of RaBitQ codes do.

  NEARSIDE_ANYWHERE float* row(int32_t node) const { return store.row(store.slot(static_cast<uint32_t>(node))); }
  /// From the distance to the decoded vector of a RaBitQ code.
  NEARSIDE_ANYWHERE float estimate(int32_t node, float distance) const {
    const float sum = distance + codes.tail(codes.row(node)).bias;
    return store.metric == Metric::l2 && sum < 0 ? 0.0F : sum;
  }
};

/// One search of a graph: a narrow beam descends from the entry node to `level`, where it widens.
///
/// Equal rows follow each other on the graph's ring. They would fill the beam and stop the walk, so it passes over a
/// node's successor on the ring if the two have one cost. It takes those in at the end, if they could be results.
struct Walk {
  int level = 0;
  uint32_t width = 1;        ///< Of the beam: efSearch. Nodes that a mask leaves out count too.
  uint32_t needed = 0;       ///< A query that finds fewer nodes gets no results at all.
  bool takes_copies = true;  ///< False to leave equal rows out for good.
  uint32_t descent = 0;      ///< The width of the beam above `level`; 0 for one that suits `width`.

  NEARSIDE_ANYWHERE uint32_t descent_width() const {
    if (descent > 0) return descent;
    return width < 256 ? 2 : width < 512 ? width / 32 : 16;
  }
  /// The rows that a walk over int8 copies re-ranks. Their costs must spread further than the errors of the codes do.
  static int64_t reranked(int64_t k) { return k + std::max<int64_t>(k / 2, 14); }
};

/// Whether a link that has been chosen makes a further candidate needless, since it is nearer to that than the node is.
/// The margin keeps rounding from deciding between equal rows.
NEARSIDE_ANYWHERE inline bool occludes(float cost_from_link, float cost_from_node) {
  return cost_from_link < cost_from_node - 0x1p-16F * (cost_from_node < 0 ? -cost_from_node : cost_from_node);
}

/// A row's fingerprint is the sum of these over its dimensions. Equal rows have equal ones.
NEARSIDE_ANYWHERE inline uint64_t fingerprint_term(float value, int dimension) {
  return mix_bits((uint64_t{bits_of(value + 0.0F)} << 32 | static_cast<uint32_t>(dimension)) * kMixStep);
}

}  // namespace nearside
