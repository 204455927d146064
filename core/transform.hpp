// Maps from vectors to vectors that are learnt from a sample, or fixed.
#pragma once

#include <memory>
#include <vector>

#include "core/source.hpp"

namespace nearside {

/// Training takes time in proportion to its cube.
inline constexpr int kMaxMatrixDim = 16'384;

struct Transform {
  enum class Kind { unit_length, rotation, pca, opq };

  Kind kind = Kind::unit_length;
  int dim_in = 0;
  int dim_out = 0;
  float eigen_power = 0;  ///< PCA scales each direction by its variance to this power.
  bool rotate = false;    ///< Whether PCA ends with a random rotation.
  int parts = 0;          ///< Of the product code that OPQ serves.
  int rounds = 50;        ///< Of OPQ.
  int word_rounds = 4;    ///< Within each of those.

  // Once trained, y = matrix x + bias. There may be no bias.
  std::vector<float> matrix;
  std::vector<float> bias;
  std::vector<float> mean;  ///< Of the sample of a PCA.

  /// Refuses dimensions that do not work.
  void check() const;
  bool trained() const { return kind == Kind::unit_length || !matrix.empty(); }
  /// Whether the transpose undoes it, as far as anything can.
  bool reversible() const { return eigen_power == 0; }
  void train(Backend& backend, const Source& rows, const CallOptions& options);
  /// The map back. Scaling to unit length has none.
  Transform reversed() const;
};

/// A trained transform in a back end's memory.
class ResidentTransform {
 public:
  ResidentTransform(Backend& backend, const Transform& transform);
  static size_t bytes(const Transform& transform);
  const Stage& stage() const { return stage_; }

 private:
  std::unique_ptr<Buffer> memory_;
  Stage stage_;
};

}  // namespace nearside
