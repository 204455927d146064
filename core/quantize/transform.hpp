// Vector transforms, as Faiss's VectorTransform: trained on a sample, or fixed.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "core/backend/row_source.hpp"

namespace nearside {

/// The most dimensions of a transform that has a matrix, whose training takes time in proportion to their cube.
inline constexpr int kMaxMatrixDim = 16'384;
inline constexpr int kMaxTransforms = 64;  ///< In front of one index.
inline constexpr int kMaxTransformRounds = 1'000'000;

struct Transform {
  enum class Kind {
    unit_length,
    centre,  ///< Subtracts the mean.
    remap,   ///< Picks and pads dimensions.
    // For these, y = matrix x + bias. There may be no bias.
    linear,
    rotation,
    pca,
    opq,
    itq_rotation,
    itq,  ///< Applied after centring and scaling to unit length.
  };

  Kind kind = Kind::unit_length;
  int dim_in = 0;
  int dim_out = 0;
  float eigen_power = 0;         ///< PCA scales each direction by its variance to this power.
  bool rotate = false;           ///< Whether PCA ends with a random rotation.
  int bins = 0;                  ///< Unless 0, PCA deals its directions to so many runs, to even out their variances.
  bool reduce = false;           ///< Whether ITQ starts with a PCA.
  int parts = 0;                 ///< OPQ's M: the number of PQ subspaces.
  int rounds = 50;               ///< Training iterations of OPQ and ITQ.
  int word_rounds = 4;           ///< Codebook k-means iterations in each OPQ iteration.
  std::vector<int32_t> sources;  ///< A remap's input dimension for each output dimension; -1 gives 0.

  // What training gives.
  std::vector<float> matrix;
  std::vector<float> bias;
  std::vector<float> mean;
  std::vector<float> variances;  ///< PCA eigenvalues and (next) eigenvectors, kept only for saving.
  std::vector<float> directions;

  static Transform of(Kind kind, int dim_in, int dim_out);
  /// With `spread`, the dimensions that are kept or filled lie evenly among the others; otherwise they come first.
  static Transform remap(int dim_in, int dim_out, bool spread);

  /// Throws if the dimensions, or the sizes of the arrays, are invalid.
  void check() const;
  bool trained() const;
  bool has_matrix() const { return kind >= Kind::linear; }
  /// Whether it can turn vectors of whole numbers into whole numbers, other than by chance.
  bool keeps_whole_numbers() const { return kind == Kind::remap || kind == Kind::linear; }
  bool is_linear() const { return kind >= Kind::linear && kind != Kind::itq; }
  bool biased() const { return kind == Kind::pca || !bias.empty(); }
  /// Whether the matrix's rows or columns, whichever are fewer, have unit length and are at right angles.
  bool orthonormal(Backend& host) const;
  void train(Backend& backend, const RowSource& rows, const CallOptions& options);
  void forget();
};

/// Returns -(matrix * vector), which is empty if `vector` is.
std::vector<float> offset_for(std::span<const float> matrix, std::span<const float> vector);

/// A caller's handle on a transform, which an index also trains.
struct SharedTransform {
  std::mutex mutex;
  Transform transform;
};

/// A trained transform in a back end's memory.
class ResidentTransform {
 public:
  enum class Direction {
    forward,
    back,       ///< The inverse, as far as there is one. Refuses a matrix that is not orthonormal.
    transpose,  ///< Subtracts the bias, and multiplies by the matrix's transpose.
  };

  ResidentTransform(Backend& backend, const Transform& transform, Direction direction = Direction::forward);
  static size_t bytes(const Transform& transform);
  RowSource applied_to(RowSource rows) const;

 private:
  void add_stage(Backend& backend, std::span<const float> matrix, int columns, std::span<const float> bias);
  void add_remap(Backend& backend, std::span<const int32_t> sources, std::span<const float> bias);

  std::vector<std::unique_ptr<Buffer>> memory_;
  std::vector<Stage> stages_;
};

}  // namespace nearside
