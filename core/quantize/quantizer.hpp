// Quantizers: how a vector becomes a code. Each type has a file of its own, and core/quantize/codecs.hpp lists them.
#pragma once

#include <bit>
#include <optional>
#include <span>
#include <vector>

#include "core/backend/operations.hpp"
#include "core/base/random.hpp"

namespace nearside {

struct Quantizer;

/// The host-side behaviour of one type of quantizer. Settings and trained values live in the Quantizer.
class QuantizerType {
 public:
  /// How many floats training gives; 0 if the type needs no training.
  virtual size_t trained_size(const Quantizer& /*quantizer*/) const { return 0; }
  /// The fewest and the most rows that training reads.
  virtual int64_t min_rows(const CodeFormat& /*format*/) const { return 0; }
  virtual int64_t max_rows(const CodeFormat& /*format*/) const { return 0; }
  virtual std::vector<float> train(const Quantizer& /*quantizer*/, Backend& /*backend*/, const Dense& /*points*/,
                                   Random& /*random*/, const CallOptions& /*options*/) const {
    return {};
  }
  /// The size in floats, and the contents, of a QuantizerView's tables, which derive from the trained values.
  virtual size_t table_size(const Quantizer& /*quantizer*/) const { return 0; }
  virtual std::vector<float> tables(const Quantizer& /*quantizer*/) const { return {}; }

  /// The values that a code can hold. With none, every finite value gets its nearest code.
  virtual std::optional<ValueRange> value_range() const { return std::nullopt; }
  virtual const char* value_range_text() const { return "float32 holds values from -3.4e38 to 3.4e38"; }
  /// Whether every value in the range is stored exactly. An IVF index then codes the vector and not its residual.
  virtual bool is_lossless() const { return false; }
  /// Whether codes from a file decode to finite values.
  virtual bool are_finite(const CodeFormat& /*format*/, std::span<const uint8_t> /*codes*/) const { return true; }

 protected:
  ~QuantizerType() = default;
};

/// The codewords of a field. Throws unless `bits` is from 1 to 16.
int64_t checked_levels(int64_t bits);
/// Throws if a quantizer's codebooks would have too many values.
void check_codebook_size(int64_t values);

/// How training finds the range of a scalar quantizer. The values are those of Faiss's RangeStat.
enum class RangeStat : int {
  minmax = 0,     ///< [min, max], widened at each end by range_argument * (max - min).
  meanstd = 1,    ///< The mean, plus or minus range_argument standard deviations.
  quantiles = 2,  ///< Drops the fraction range_argument of the values at each end.
};

/// What Faiss's files say of an index, and what changes no search here.
struct FileForm {
  static constexpr int kMaxBlockRows = 4096;
  static bool is_block_size(int64_t rows) { return rows >= 32 && rows <= kMaxBlockRows && rows % 32 == 0; }

  int block_rows = 0;  ///< Faiss's `bbs` if the file is in the fast-scan layout, and otherwise 0.
  int query_bits = 4;  ///< RaBitQ's `qb`.
  bool centered = false;
  bool nsg = false;  ///< Whether a graph over these codes is saved as an NSG.
};

/// `depth` codebooks of `levels` codewords, for each of `parts` equal runs of the dimensions.
struct AdditiveLayer {
  int64_t parts = 1;
  int64_t depth = 1;
  int64_t levels = 0;

  int bits() const { return static_cast<int>(std::bit_width(static_cast<uint64_t>(levels - 1))); }
  bool operator==(const AdditiveLayer&) const = default;
};

/// The shape of a code that is a sum of codewords. Its fields go by layer, then by part, then by depth.
struct AdditiveShape {
  /// Which of Faiss's quantizers it is.
  enum class Kind {
    residual,    ///< RQ or LSQ: layers of one part.
    split,       ///< PRQ or PLSQ: one layer.
    two_level,   ///< A centroid or a pair of half centroids, and then a PQ.
    refined_pq,  ///< IVFPQR: a PQ, and a PQ of what that leaves.
  };

  Kind kind = Kind::residual;
  bool lsq = false;  ///< Whether it is saved as a local-search quantizer.
  std::vector<AdditiveLayer> layers = {};

  /// Whether each layer starts on a byte of the code.
  bool is_aligned() const { return kind == Kind::two_level || kind == Kind::refined_pq; }
  bool operator==(const AdditiveShape&) const = default;
};

/// A quantizer of any type, with its settings and its trained values.
struct Quantizer {
  const QuantizerType* type = nullptr;
  CodeFormat format;
  std::optional<int> scalar_type = {};  ///< Faiss's QT_ number, if its files call this a scalar quantizer.
  std::vector<float> trained = {};      ///< In the order of Faiss's files.
  RangeStat range_stat = RangeStat::minmax;
  float range_argument = 0;
  FileForm form = {};
  AdditiveShape sum = {};  ///< With no layers unless the code is additive.

  /// Float32 values as they are.
  static Quantizer floats(int dim);
  /// One bit for each value, which is 0 or 1.
  static Quantizer bits(int dim);
  /// PQ. Throws unless `subspaces` divides `dim` and `bits` is from 1 to 16.
  static Quantizer product(int dim, int64_t subspaces, int64_t bits);
  /// Throws unless each layer's parts divide `dim`, and the codebooks are within the limits.
  static Quantizer additive(int dim, AdditiveShape shape);
  /// RaBitQ. Unless it is `in_lists`, training finds its centre. Throws unless `bits` is from 1 to 9.
  static Quantizer rabitq(int dim, int64_t bits, bool in_lists, const FileForm& form = {});
  /// By Faiss's QT_ number, or by the name in a description such as "SQ8". None if there is no such type here.
  static std::optional<Quantizer> scalar(int dim, int number);
  static std::optional<Quantizer> scalar(int dim, std::string_view name);
  /// The factory names of the scalar types, separated by commas.
  static std::string scalar_names();
  /// Its own, or none if it is not a scalar type that has one.
  std::string_view scalar_name() const;

  bool is_float32() const { return type == floats(0).type; }
  bool is_binary() const { return type == bits(0).type; }
  bool is_product() const { return type == product(1, 1, 1).type; }
  bool is_rabitq() const;
  bool is_additive() const;
  bool has_shape_of(const Quantizer& other) const { return format == other.format && sum == other.sum; }
  bool takes_only_whole_numbers() const { return type->value_range().value_or(ValueRange()).whole_numbers; }

  size_t trained_size() const { return type->trained_size(*this); }
  bool is_trained() const { return trained.size() == trained_size(); }
  int64_t min_rows() const { return type->min_rows(format); }
  int64_t max_rows() const { return type->max_rows(format); }
  void train(Backend& backend, const Dense& points, Random& random, const CallOptions& options);
  std::vector<float> tables() const { return type->tables(*this); }
};

/// Packs zeros and ones into bytes, lowest bit first. Their number must be a multiple of 8.
std::vector<uint8_t> packed_bits(std::span<const float> values);

}  // namespace nearside
