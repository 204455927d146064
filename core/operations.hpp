// What training, transforms and inverted lists ask of a device.
//
// Pointers are in the back end's memory and spans are on the host. An operation is ordered on the call's stream, or
// without options on the default one, and may return before it is done unless it returns values.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/backend.hpp"
#include "core/pages.hpp"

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
  const uint8_t* words = nullptr;  ///< [point][part]

  NEARSIDE_ANYWHERE uint32_t cluster(int64_t point, int part) const {
    return static_cast<uint32_t>(words != nullptr ? part * clusters + words[point * parts + part] : labels[point]);
  }
};

struct Run {
  uint32_t first = 0;
  uint32_t count = 0;
};

/// total() adds value i to partial sum i % kTotalSums, and then adds those in order.
inline constexpr int kTotalSums = 4096;

class DenseOperations {
 public:
  virtual ~DenseOperations() = default;

  /// Writes a caller's rows, which may be `out` itself, as dense float32. With `check` it returns the first that has
  /// NaN or infinity, if any. Such a row still has them afterwards.
  virtual std::optional<int64_t> convert(const Rows& rows, float* out, bool check, const CallOptions& options) = 0;
  virtual void gather(const Dense& from, std::span<const uint32_t> picks, float* out) = 0;
  /// out[i][j] is the product (core/ranking.hpp) of x[i] with matrix[j], plus bias[j] if there is a bias.
  virtual void multiply(const Dense& x, const Dense& matrix, const float* bias, float* out,
                        const CallOptions& options) = 0;
  /// out[i][j] is x[i][sources[j]], or 0 where that is -1, plus bias[j] if there is a bias. The bits are those that
  /// multiply() gives for a matrix of zeros and ones: -0 becomes 0, and NaN or infinity spoils its whole row.
  virtual void remap(const Dense& x, const int32_t* sources, const float* bias, const Dense& out,
                     const CallOptions& options) = 0;
  /// Takes row labels[i] of a store from x[i]; with no labels, row 0.
  virtual void subtract(const Dense& x, const RowStore& store, const int64_t* labels, const CallOptions& options) = 0;

  /// For each part of each point, the first nearest word. A distance adds its squares in order, by fused steps.
  virtual void nearest_words(const Dense& x, const Codec& codec, uint8_t* words, const CallOptions& options) = 0;
  /// Lists the points of each cluster in `order`, ascending, cluster after cluster. Returns the clusters' sizes.
  virtual std::vector<uint32_t> group(const Assignment& assignment, uint32_t* order) = 0;
  /// Writes for each run of `order` the mean of one part of its points, summed in order in float64. Each part has as
  /// many runs.
  virtual void average(const Dense& x, int parts, const uint32_t* order, std::span<const Run> runs, bool whole_numbers,
                       float* means) = 0;
  virtual double total(const float* values, int64_t count) = 0;

  /// On the host, for at most 32 rows, by L2 or inner product. It needs DefaultFloatMode.
  virtual void distances(Metric metric, int dim, const float* query, std::span<const float* const> rows,
                         float* out) = 0;

  // These come from BLAS and LAPACK, so their last bits depend on the device. Matrices are row-major. Long work
  // calls options.report() as it goes, so that it can be stopped.

  /// The transpose of `left` times `right`.
  virtual std::vector<float> cross(const Dense& left, const Dense& right, const CallOptions& options) = 0;
  /// The nearest matrix whose rows or columns, whichever are fewer, are orthonormal.
  virtual std::vector<float> orthonormalise(std::span<const float> matrix, int rows, int columns,
                                            const CallOptions& options) = 0;
  /// Replaces a symmetric matrix with its eigenvectors, a row each, and returns the eigenvalues, greatest first.
  virtual std::vector<float> diagonalise(std::span<float> matrix, int size, const CallOptions& options) = 0;
};

struct Lists {
  ListsView view;
  const RowStore& centroids;
};

struct Patch {
  uint32_t* at;
  uint32_t value;
};

struct Move {
  uint32_t from;
  uint32_t to;
};

/// A change of the lists' tables and rows, in the order of these members. Within one, no two items overlap.
struct ListEdit {
  std::span<const Patch> patches;
  std::span<const Move> moves;  ///< Between slots.
  /// The positions in these pages become their ranks in the mask, or with none their entries in `numbers`.
  std::span<const uint32_t> renumbered;
  std::span<const RankedWord> mask;
  std::span<const uint32_t> numbers;
};

/// What to read from some slots. Each is dense, and may be null.
struct SlotContents {
  uint32_t* positions = nullptr;
  uint8_t* codes = nullptr;
  float* vectors = nullptr;
};

struct ListScan {
  uint32_t rows = 0;        ///< In all lists.
  uint32_t probes = 1;      ///< No more than the lists.
  uint32_t most_pages = 0;  ///< In any `probes` lists.
  ScanLimit limit;
  /// If set, the distinct lists of each query, padded with -1, in place of those with the best centroids.
  const int64_t* chosen = nullptr;
  HammingFilter hamming = {};  ///< Only for product codes, and with `chosen`.
};

class ListOperations {
 public:
  virtual ~ListOperations() = default;

  /// The place in x.data of the first value that is not in the range, if any. There are fewer than 2^32 values.
  virtual std::optional<size_t> find_outside(const ValueRange& range, const Dense& x, const CallOptions& options) = 0;
  /// Writes dense codes that are not f32: of `words` for a product code, and otherwise of `x`.
  virtual void pack(const Codec& codec, const Dense& x, const uint8_t* words, uint8_t* codes,
                    const CallOptions& options) = 0;
  /// Decodes dense codes. With `centroids`, adds to each the one that `labels` names.
  virtual void unpack(const Codec& codec, const uint8_t* codes, const RowStore* centroids, const int64_t* labels,
                      const Dense& out) = 0;

  /// Puts dense codes into slots that no search reads, with their positions, biases and reach.
  virtual void place(const Lists& lists, const uint8_t* codes, std::span<const uint32_t> slots,
                     std::span<const uint32_t> positions, const CallOptions& options) = 0;
  /// Complete on return. It changes nothing if it throws, unless that is for device_fault.
  virtual void edit(const ListsView& view, const ListEdit& edit) = 0;
  virtual void read(const Lists& lists, std::span<const uint32_t> slots, const SlotContents& out) = 0;

  /// The k least keys of each query among the decoded rows of the lists whose centroids are its best.
  virtual void search(const Lists& lists, const ListScan& scan, const Search& search) = 0;
};

}  // namespace nearside
