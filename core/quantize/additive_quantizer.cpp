#include "core/quantize/additive_quantizer.hpp"

#include <numeric>

#include "core/base/shuffle.hpp"
#include "core/quantize/codecs.hpp"
#include "core/quantize/kmeans.hpp"
#include "core/store/tile_store.hpp"

namespace nearside {
namespace {

/// Starts a k-means of residuals from the means of random groups, since in many dimensions a centroid that starts on
/// a residual keeps that one alone.
void start_from_groups(Backend& backend, const Dense& points, const Dense& codewords, Random& random) {
  std::vector<uint32_t> order(points.count);
  std::iota(order.begin(), order.end(), 0U);
  shuffle(std::span(order), random);
  std::vector<Run> groups;
  for (int64_t i = 0; i < codewords.count; ++i) {
    const auto first = static_cast<uint32_t>(points.count * i / codewords.count);
    groups.push_back({first, static_cast<uint32_t>(points.count * (i + 1) / codewords.count) - first});
  }
  backend.dense().average(points, 1, order.data(), groups, false, codewords.data);
}

/// Runs a k-means, and takes from each point its nearest codeword.
void train_stage(Backend& backend, const Dense& points, const Dense& codewords, Random& random,
                 const CallOptions& options) {
  start_from_groups(backend, points, codewords, random);
  run_kmeans(backend, points, codewords, {.clusters = codewords.count}, random, options);
  const TileStore store = TileStore::of(backend.shared_from_this(), codewords.rows(), Metric::l2);
  std::vector<int64_t> nearest(points.count);
  store.search({.queries = points.rows(), .k = 1, .labels = nearest.data(), .options = options});
  backend.dense().subtract(points, store.pin(/*outlives_call=*/true).view, nearest.data(), {});
}

}  // namespace

std::vector<AdditiveStage> stages_of(int dim, const AdditiveShape& shape) {
  std::vector<AdditiveStage> stages;
  AdditiveStage next{};
  for (const AdditiveLayer& layer : shape.layers) {
    next.dim = static_cast<uint32_t>(dim / layer.parts);
    next.levels = static_cast<uint32_t>(layer.levels);
    next.bits = layer.bits();
    if (shape.is_aligned()) next.first_bit = round_up(next.first_bit, 8U);
    for (int64_t i = 0; i < layer.parts * layer.depth; ++i) {
      next.first_dim = static_cast<uint32_t>(i / layer.depth) * next.dim;
      stages.push_back(next);
      next.first_level += next.levels;
      next.first_value += next.levels * next.dim;
      next.first_bit += next.bits;
    }
  }
  return stages;
}

CodeFormat AdditiveQuantizer::format(int dim, const AdditiveShape& shape) {
  require(dim > 0 && !shape.layers.empty(), "an additive code needs a dimension and a stage");
  CodeFormat format{CodeKind::additive, dim, 0, 0};
  int64_t values = 0;
  for (const AdditiveLayer& layer : shape.layers) {
    require(layer.levels >= 2, "a codebook has ", layer.levels, " codewords; it must have at least 2");
    checked_levels(layer.bits());
    ProductQuantizer::check_subspaces(dim, layer.parts);
    require(layer.depth >= 1 && layer.depth <= (kMaxStages - format.fields) / layer.parts,
            "an additive code must have from 1 to ", kMaxStages, " stages");
    check_codebook_size(values += dim * layer.depth * layer.levels);
    format.fields += static_cast<int>(layer.parts * layer.depth);
    format.bits = std::max(format.bits, layer.bits());
  }
  const AdditiveStage last = stages_of(dim, shape).back();
  format.own_bytes = static_cast<int>(ceil_div(last.first_bit + last.bits, 8U));
  return format;
}

size_t AdditiveQuantizer::trained_size(const Quantizer& quantizer) const {
  size_t codewords = 0;
  for (const AdditiveLayer& layer : quantizer.sum.layers) codewords += layer.depth * layer.levels;
  return codewords * quantizer.format.dim;
}

int64_t AdditiveQuantizer::max_rows(const CodeFormat& format) const { return kPointsPerCentroid * format.levels(); }

/// Each stage is a k-means of what the earlier ones leave.
std::vector<float> AdditiveQuantizer::train(const Quantizer& quantizer, Backend& backend, const Dense& points,
                                            Random& random, const CallOptions& options) const {
  std::vector<float> codebooks(trained_size(quantizer));
  int64_t done = 0;
  for (const AdditiveStage& stage : stages_of(points.dim, quantizer.sum)) {
    const Dense codewords{&codebooks[stage.first_value], stage.levels, static_cast<int>(stage.dim)};
    if (codewords.dim == points.dim) {
      train_stage(backend, points, codewords, random, options.stops());
    } else {
      const Sample part(backend, points.count, codewords.dim);
      const auto whole = [&](int64_t i) { return points.slice(i, 1).data + stage.first_dim; };
      for (int64_t i = 0; i < points.count; ++i) std::copy_n(whole(i), stage.dim, part.dense().slice(i, 1).data);
      train_stage(backend, part.dense(), codewords, random, options.stops());
      for (int64_t i = 0; i < points.count; ++i) std::copy_n(part.dense().slice(i, 1).data, stage.dim, whole(i));
    }
    options.report("codebooks", ++done, quantizer.format.fields);
  }
  return codebooks;
}

std::vector<float> AdditiveQuantizer::tables(const Quantizer& quantizer) const {
  const std::vector<AdditiveStage> stages = stages_of(quantizer.format.dim, quantizer.sum);
  std::vector<float> tables(AdditiveTables::kStageFloats * stages.size());
  std::memcpy(tables.data(), stages.data(), sizeof(float) * tables.size());
  if (!quantizer.is_trained()) return tables;
  double total = 0;
  for (const AdditiveStage& stage : stages) {
    double longest = 0;
    for (size_t number = 0; number < stage.levels; ++number) {
      const float* values = &quantizer.trained[stage.first_value + number * stage.dim];
      longest = std::max(
          longest, std::transform_reduce(values, values + stage.dim, 0.0, std::plus(), [](double x) { return x * x; }));
    }
    total += std::sqrt(longest);
  }
  tables.push_back(length_from(total * total));
  tables.insert(tables.end(), quantizer.trained.begin(), quantizer.trained.end());
  return tables;
}

}  // namespace nearside
