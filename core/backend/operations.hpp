// What training, transforms and inverted lists ask of a device.
//
// Pointers are in the back end's memory and spans are on the host. An operation is ordered on the call's stream, or
// without options on the default one, and may return before it is done unless it returns values.
#pragma once

#include <cfloat>
#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "core/backend/backend.hpp"
#include "core/backend/cell_table.hpp"
#include "core/backend/host_math.hpp"
#include "core/backend/pages.hpp"
#include "core/backend/tiles.hpp"

namespace nearside {

struct Dense {
  float* data = nullptr;
  int64_t count = 0;
  int dim = 0;

  Rows rows() const { return Rows::dense(data, count, dim); }
  size_t values() const { return static_cast<size_t>(count) * static_cast<size_t>(dim); }
  Dense slice(int64_t first, int64_t length) const { return {data + first * dim, length, dim}; }
};

/// A cluster for each point, or with `words` set for each of a point's parts.
struct Assignment {
  int64_t points = 0;
  int parts = 1;
  int64_t clusters = 0;  ///< Of each part.
  const int64_t* labels = nullptr;
  const uint8_t* words = nullptr;  ///< [point][part], as codeword_at() reads them.

  NEARSIDE_ANYWHERE uint32_t cluster(int64_t point, int part) const {
    return static_cast<uint32_t>(words != nullptr ? part * clusters + codeword_at(words, point * parts + part, clusters)
                                                  : labels[point]);
  }
};

struct Run {
  uint32_t first = 0;
  uint32_t count = 0;
};

/// total() adds value i to partial sum i % kTotalSums, and then adds those in order.
inline constexpr int kTotalSums = 4096;

/// One step of a transform, in a back end's memory: a product with a matrix, a remap, the rotation of
/// core/quantize/hadamard.hpp, or with none of them a scaling to unit length.
struct Stage {
  static constexpr int kRounds = 3;
  static constexpr uint32_t kFlip = 1U << 31;

  Dense matrix;
  const float* bias = nullptr;
  std::span<const int32_t> sources = {};  ///< For a remap: the input dimension of each output, or -1 for a zero.
  /// For the rotation, [round][dimension]: where each value comes from, plus kFlip if it changes its sign.
  std::span<const uint32_t> shuffles = {};

  /// 0 for a scaling, which keeps the dimensions.
  int dim_out() const {
    if (!shuffles.empty()) return static_cast<int>(shuffles.size() / kRounds);
    return static_cast<int>(matrix.data != nullptr ? matrix.count : std::ssize(sources));
  }
};

/// Lengthens a step of k-means. Any length under twice that to the mean still lowers a cluster's squared error.
NEARSIDE_ANYWHERE inline float overshot(float mean, float before) {
  const float further = fmaf(0.8F, mean - before, mean);
  return fabsf(further) <= FLT_MAX ? further : mean;
}

class DenseOperations {
 public:
  virtual ~DenseOperations() = default;

  /// Writes a caller's rows, which may be `out` itself, as dense float32. With `check` it returns the first that has
  /// NaN or infinity, if any. Such a row still has them afterwards.
  virtual std::optional<int64_t> convert(const Rows& rows, float* out, bool check, const CallOptions& options) = 0;
  virtual void gather(const Dense& from, std::span<const uint32_t> picks, float* out) = 0;
  /// Applies a matrix, with the products of core/base/ranking.hpp, a remap or a rotation, and then adds any bias.
  /// A remap gives the bits of a matrix of zeros and ones: -0 becomes 0, and NaN or infinity spoils its whole row.
  virtual void transform(const Dense& x, const Stage& stage, float* out, const CallOptions& options) = 0;
  /// Takes row labels[i] of a store from x[i]; with no labels, row 0.
  virtual void subtract(const Dense& x, const StoreView& store, const int64_t* labels, const CallOptions& options) = 0;

  /// For each part of each point, the first nearest word. A distance adds its squares in order, by fused steps.
  virtual void nearest_codewords(const Dense& x, const QuantizerView& quantizer, uint8_t* words,
                                 const CallOptions& options) = 0;
  /// Lists the points of each cluster in `order`, ascending, cluster after cluster. Returns the clusters' sizes.
  virtual std::vector<uint32_t> group(const Assignment& assignment, uint32_t* order) = 0;
  /// Writes for each run of `order` the mean of one part of its points, summed in order in float64. Each part has as
  /// many runs.
  virtual void average(const Dense& x, int parts, const uint32_t* order, std::span<const Run> runs, bool whole_numbers,
                       float* means) = 0;
  /// Replaces each value of `x` by its overshot(), but for the rows that `stays` marks.
  virtual void overshoot(const Dense& x, const float* before, std::span<const uint8_t> stays) = 0;
  virtual double total(const float* values, int64_t count) = 0;

  /// The transpose of `left` times `right`, row-major. Its last bits depend on the device. It calls options.report().
  virtual std::vector<float> cross(const Dense& left, const Dense& right, const CallOptions& options) = 0;
};

/// Some tiles that no search reads yet, or only up to slot `first`. Slots count from the start of the first of them.
struct TileRun {
  Geometry geometry;
  Metric metric = Metric::l2;
  std::span<const Tile> tiles;
  uint32_t first = 0;  ///< The first slot that is new.
  uint32_t end = 0;    ///< The slot after the last that is written.
};

/// Makes the int8 copy of a run, each of whose tiles has new memory for it.
struct TileEncoding {
  TileRun run;
  Centering centering;                   ///< As in a StoreView.
  const int8_t* previous = nullptr;      ///< The first tile's codes so far, or those of the tile before it, or null.
  std::span<const uint32_t> cells = {};  ///< Of each tile.
  std::span<float> norms = {};           ///< Gets about the greatest distance of each tile's rows from its centre.
};

/// Each of these is complete on return, unless its outputs are in device memory.
class TileOperations {
 public:
  virtual ~TileOperations() = default;

  /// The bytes of a tile's int8 copy.
  virtual size_t code_bytes(const Geometry& geometry) const = 0;
  /// Converts a caller's rows into the new slots of a run. Returns the first that has NaN or infinity, if any.
  virtual std::optional<int64_t> ingest(const Rows& rows, const TileRun& run, const CallOptions& options) = 0;
  /// Copies stored rows, by their addresses: into the new slots of a run, or with `out` densely to there.
  virtual void copy(std::span<const float* const> rows, const TileRun& run, float* out) = 0;
  virtual void encode(const TileEncoding& encoding, const CallOptions& options) = 0;
  /// Finds the cell of each stored row, by its address. The table is in the back end's memory.
  virtual void place(std::span<const float* const> rows, const CellTable& table, std::span<CellChoice> choices) = 0;
  /// The k least keys of each query (core/base/ranking.hpp), best first.
  virtual void search(const StoreView& store, const Search& search) = 0;
  /// The same, with no masks, among `count` distinct order keys for each query, where -1 stands for none.
  virtual void rerank(const StoreView& store, const Search& search, const int64_t* candidates, int64_t count) = 0;
};

struct Lists {
  ListsView view;
  StoreView centroids;  ///< Its slots are the numbers of the lists.
};

/// Of rows that lie within one page at each end.
struct Move {
  uint32_t from;
  uint32_t to;
  uint32_t count = 1;
};

/// What to read from some slots. Each is dense, and may be null. All are in host memory, or else the vectors alone in
/// device memory.
struct SlotContents {
  uint32_t* keys = nullptr;
  uint8_t* codes = nullptr;
  float* vectors = nullptr;
};

struct ListScan {
  uint32_t rows = 0;       ///< In all lists, dead ones among them.
  uint32_t keys = 0;       ///< Every order key is below this.
  uint32_t probes = 1;     ///< No more than the lists.
  uint32_t max_pages = 0;  ///< In any `probes` lists.
  ScanLimit limit;
  /// If set, the distinct lists of each query, padded with -1, in place of those with the best centroids.
  const int64_t* chosen = nullptr;
  HammingFilter hamming = {};  ///< Only for product codes, and with `chosen`.
  ProbeBudget budget = {};     ///< Only with masks, and with neither `limit` nor `chosen`.
  uint32_t pages = 0;          ///< In all lists.
  uint32_t entries = 0;        ///< Of the directory.

  /// At least the rows that one query can find. A budget's last list may take it past its `probes` lists' rows.
  uint32_t max_scanned() const {
    const uint64_t probed = uint64_t{max_pages} * kPageRows * (budget.max_rows > 0 ? 2 : 1);
    return static_cast<uint32_t>(std::clamp<uint64_t>(probed, budget.all_rows, rows));
  }
};

/// Vectors to turn into codes.
struct Encoding {
  QuantizerView quantizer;
  Dense x;                               ///< Fewer than 2^32 values. They are overwritten with the residuals.
  const StoreView* centroids = nullptr;  ///< If set, what is coded is each row minus its centroid.
  const int64_t* lists = nullptr;        ///< The list of each row; null if there is only one.
  std::optional<ValueRange> range;       ///< If set, every coded value is checked against it.
  uint8_t* codes = nullptr;              ///< Dense. Null for float32, whose codes are `x` itself.
  std::span<int64_t> host_lists;         ///< Gets a copy of `lists`.
  Metric metric = Metric::l2;            ///< RaBitQ's factors depend on it.
};

/// Writes to slots that no search reads, in the order of these members.
struct Placement {
  std::span<const Patch> patches = {};  ///< They open the new pages.
  std::span<const Move> moves = {};     ///< Each copies rows from some slots to others.
  const uint8_t* codes = nullptr;       ///< Dense, one for each of `slots`. They may be on the host.
  std::span<const uint32_t> slots = {};
  std::span<const uint32_t> keys = {};
};

class ListOperations {
 public:
  virtual ~ListOperations() = default;

  /// The ListsView::int8_width of lists with these codes.
  virtual int int8_width(const CodeFormat& /*format*/) const { return 0; }
  /// Returns the index in x.data of the first value that is out of range, if any.
  virtual std::optional<size_t> encode(const Encoding& encoding, const CallOptions& options) = 0;
  /// Decodes dense codes. With `centroids`, adds to each the one that `labels` names.
  virtual void decode(const QuantizerView& quantizer, const uint8_t* codes, const StoreView* centroids,
                      const int64_t* labels, const Dense& out) = 0;
  /// Writes rows with their keys and biases, and raises their pages' radii. Complete on return.
  virtual void place(const Lists& lists, const Placement& placement, const CallOptions& options) = 0;
  virtual void read(const Lists& lists, std::span<const uint32_t> slots, const SlotContents& out) = 0;

  /// The k least keys of each query among the decoded rows of the lists whose centroids are its best.
  virtual void search(const Lists& lists, const ListScan& scan, const Search& search) = 0;
};

}  // namespace nearside
