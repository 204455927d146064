// What graphs ask of a device. Spans are on the host.
//
// An operation with an array in device memory is ordered on the default stream, or a walk on its search's, and may
// return before it is done. The others are complete on return.
#pragma once

#include "core/links/graph.hpp"
#include "core/links/reverse_links.hpp"

namespace nearside {

/// What a back end can do, and the sizes at which it does so best.
struct GraphLimits {
  int max_degree = 0;           ///< Of a Graph.
  int max_candidates = 0;       ///< Of a LinkChoice, with the links that it revises.
  uint32_t max_width = 0;       ///< Of a Walk, and of its search's k.
  int64_t max_batch = 0;        ///< Nodes that are linked at once.
  int64_t scanned_rows = 0;     ///< Among how many rows an approximate k-NN graph looks for each row's neighbours.
  int64_t links_per_build = 0;  ///< About how many nodes a build takes in the time that one is linked.
  int64_t rows_per_beam = 0;    ///< About how many rows an exact search takes in the time of one place in a beam.
  int64_t wide_beam = 0;        ///< Past this width, the time of a place grows with the beam.
};

/// Picks links for some nodes.
///
/// Candidates are taken from the nearest on. One that no link before it occludes() becomes a link, so that links lead
/// in all directions. The slots that are left go to those that the fewest links occlude. Of equal rows, only the first
/// counts.
struct LinkChoice {
  std::span<const int32_t> nodes;
  const int64_t* candidates = nullptr;  ///< `count` for each node. Negative ones and the node are skipped.
  int count = 0;
  int32_t* links = nullptr;  ///< Gets `slots` for each node, in that order. In the same memory as `candidates`.
  int slots = 0;
  std::span<const int32_t> names = {};  ///< If set, a candidate is an index into this.
  std::span<const int32_t> rows = {};   ///< If set, each node's row of `links`. Only for the back end's memory.
  bool revises = false;                 ///< Whether a node's `links` are candidates too. Likewise.
};

class GraphOperations {
 public:
  virtual ~GraphOperations() = default;

  virtual GraphLimits limits() const = 0;
  /// The bytes of a node's int8 copy; 0 if walks read the float32 rows.
  virtual uint32_t int8_bytes(int /*dim*/) const { return 0; }
  /// Writes the int8 copies of the nodes, or if the vectors are coded their codes, one after another. `out` is in the
  /// back end's memory. Complete on return.
  virtual void pack(const NodeVectors& vectors, std::span<const int32_t> nodes, uint8_t* out) = 0;
  /// Writes the nodes' vectors as dense float32.
  virtual void gather(const NodeVectors& vectors, std::span<const int32_t> nodes, float* out) = 0;
  virtual std::vector<uint64_t> fingerprints(const NodeVectors& vectors, std::span<const int32_t> nodes) = 0;

  /// The k best nodes that each query's walk finds, with their exact distances. The graph has an entry node.
  virtual void walk(const Graph& graph, const NodeVectors& vectors, const Walk& walk, const Search& search) = 0;
  virtual void choose_links(const NodeVectors& vectors, const LinkChoice& choice, const CallOptions& options) = 0;
  /// Fills `offers` itself.
  virtual void add_reverse_links(const ReverseLinks& job, const CallOptions& options) = 0;
};

}  // namespace nearside
