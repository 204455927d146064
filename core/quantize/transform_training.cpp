// How each kind of Transform is trained.
#include <algorithm>
#include <numeric>

#include "core/backend/backend_memory.hpp"
#include "core/backend/host_copy.hpp"
#include "core/base/float_mode.hpp"
#include "core/base/heartbeat.hpp"
#include "core/quantize/hadamard.hpp"
#include "core/quantize/kmeans.hpp"
#include "core/quantize/quantizer.hpp"
#include "core/quantize/transform.hpp"
#include "core/store/tile_store.hpp"

namespace nearside {
namespace {

constexpr int64_t kPcaRowsPerDim = 1'000;
constexpr int64_t kMaxPcaValues = int64_t{1} << 28;
constexpr int kFirstCodebookRounds = 40;
/// Below this share of the greatest variance, float32 products hold only their own rounding.
constexpr float kMinVarianceShare = 1e-7F;

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

std::vector<float> random_rotation(Backend& backend, int rows, int columns, Random& random,
                                   const Heartbeat& heartbeat) {
  std::vector<float> matrix;
  matrix.reserve(static_cast<size_t>(rows) * columns);
  for (int row = 0; row < rows; ++row) {
    heartbeat.beat();
    std::generate_n(std::back_inserter(matrix), columns, [&] { return random.gaussian(); });
  }
  return backend.host_math().orthonormalise(matrix, rows, columns, heartbeat.options());
}

/// DenseOperations::transform() with no bias, in blocks of points so that the call can be cancelled between them.
void rotate_points(Backend& backend, const Dense& points, const Dense& matrix, const Dense& out,
                   const Heartbeat& heartbeat) {
  const size_t band_products = size_t{1} << (backend.device() == Backend::kCpu ? 31 : 38);
  const auto band = static_cast<int64_t>(std::max<size_t>(band_products / matrix.values(), 1024));
  for (int64_t first = 0; first < points.count; first += band) {
    heartbeat.beat();
    const int64_t count = std::min(band, points.count - first);
    backend.dense().transform(points.slice(first, count), {matrix}, out.slice(first, count).data, heartbeat.options());
  }
}

/// Moves the points' mean to the origin, and returns it.
std::vector<float> centre(Backend& backend, const Dense& points) {
  std::vector<uint32_t> all(points.count);
  std::iota(all.begin(), all.end(), 0);
  const auto order = resident_copy<uint32_t>(backend, all, Purpose::scratch);
  const Run run{0, static_cast<uint32_t>(points.count)};
  const Sample mean(backend, 1, points.dim);
  backend.dense().average(points, 1, order->as<uint32_t>(), {&run, 1}, /*whole_numbers=*/false, mean.dense().data);
  const TileStore store = TileStore::of(backend.shared_from_this(), mean.dense().rows(), Metric::l2);
  backend.dense().subtract(points, store.pin(/*outlives_call=*/true).view, nullptr, {});
  return download(backend, mean.dense().data, points.dim);
}

std::vector<float> finite_cross(Backend& backend, const Dense& left, const Dense& right, const Heartbeat& heartbeat) {
  std::vector<float> product = backend.dense().cross(left, right, heartbeat.options());
  require(all_finite(product), "the products of the values of x overflow float32; scale them down");
  return product;
}

/// Each row of the matrix in turn goes to the run with the least variance that still has room.
std::vector<float> balanced(const Transform& pca, std::span<const float> matrix, std::span<const float> variances) {
  const size_t room = pca.dim_out / pca.bins;
  const auto in = static_cast<size_t>(pca.dim_in);
  std::vector<double> loads(pca.bins);
  std::vector<size_t> sizes(pca.bins);
  std::vector<float> dealt(matrix.size());
  for (int row = 0; row < pca.dim_out; ++row) {
    const auto bin = static_cast<size_t>(std::ranges::min_element(loads) - loads.begin());
    std::copy_n(&matrix[row * in], in, &dealt[(bin * room + sizes[bin]) * in]);
    loads[bin] = ++sizes[bin] < room ? loads[bin] + variances[row] : INFINITY;
  }
  return dealt;
}

void train_pca(Transform& pca, Backend& backend, const RowSource& rows, Random& random, const CallOptions& options) {
  require(rows.count() >= pca.dim_out, "n is ", rows.count(), ", too few to train a PCA to ", pca.dim_out,
          " dimensions; give at least ", pca.dim_out, " vectors");
  require(pca.bins == 0 || (pca.bins > 0 && pca.dim_out % pca.bins == 0 && !pca.rotate), "balanced_bins is ", pca.bins,
          "; it must divide d_out, ", pca.dim_out, ", or with a random rotation be 0");
  Heartbeat heartbeat(options, "transform", 1);
  const int64_t most = std::min(kPcaRowsPerDim * pca.dim_in, kMaxPcaValues / pca.dim_in);
  const Sample sample = Sample::draw(backend, rows, most, random, options);
  std::vector<float> mean = centre(backend, sample.dense());
  std::vector<float> matrix = finite_cross(backend, sample.dense(), sample.dense(), heartbeat);
  std::vector<float> variances = backend.host_math().diagonalise(matrix, pca.dim_in, heartbeat.options());
  const auto in = static_cast<size_t>(pca.dim_in);
  matrix.resize(pca.dim_out * in);
  std::vector<float> directions = matrix;
  // As in Faiss, the eigenvalues are those of the scatter matrix: not divided by the sample size.
  const float least = std::max(variances[0] * kMinVarianceShare, FLT_MIN);
  for (int row = 0; row < pca.dim_out; ++row) {
    const float scale = std::pow(std::max(variances[row], least), pca.eigen_power);
    for (float& value : std::span(matrix).subspan(row * in, in)) value *= scale;
  }
  if (pca.bins > 0) {
    require(all_finite(variances), "the variances of x overflow float32; scale its values down");
    matrix = balanced(pca, matrix, variances);
  }
  if (pca.rotate) {
    std::vector<float> rotation = random_rotation(backend, pca.dim_out, pca.dim_out, random, heartbeat);
    matrix = backend.host()->dense().cross({rotation.data(), pca.dim_out, pca.dim_out},
                                           {matrix.data(), pca.dim_out, pca.dim_in}, heartbeat.options());
  }
  std::vector<float> bias = offset_for(matrix, mean);
  require(all_finite(matrix) && all_finite(bias),
          "the PCA of x overflows float32: its values are too large, or vary too little to be whitened");
  heartbeat.finish_round();
  pca.bias = std::move(bias);
  pca.matrix = std::move(matrix);
  pca.mean = std::move(mean);
  pca.variances = std::move(variances);
  pca.directions = std::move(directions);
}

/// Alternates between training PQ on the rotated points and fitting the rotation to their reconstructions.
void train_opq(Transform& opq, Backend& backend, const RowSource& rows, Random& random, const CallOptions& options) {
  const Quantizer encoder = Quantizer::product(opq.dim_out, opq.parts, 8);
  require(rows.count() >= encoder.min_rows(), "n is ", rows.count(), ", too few to train OPQ; give at least ",
          encoder.min_rows(), " vectors");
  Heartbeat heartbeat(options, "transform", opq.rounds);
  const Sample sample = Sample::draw(backend, rows, encoder.max_rows(), random, options);
  const Dense& points = sample.dense();
  centre(backend, points);
  const Sample rotated(backend, points.count, opq.dim_out);
  const Sample resident(backend, opq.dim_out, opq.dim_in);
  const auto codes = backend.make_buffer(points.count * opq.parts, Purpose::scratch);
  std::optional<Sample> codebooks;
  std::vector<float> matrix = random_rotation(backend, opq.dim_out, opq.dim_in, random, heartbeat);
  for (int round = 1; round <= opq.rounds; ++round) {
    backend.copy(resident.dense().data, matrix.data(), sizeof(float) * matrix.size(), {});
    rotate_points(backend, points, resident.dense(), rotated.dense(), heartbeat);
    if (!codebooks) codebooks = pick_codewords(backend, rotated.dense(), encoder.format, random);
    const QuantizerView quantizer{encoder.format, codebooks->dense().data};
    train_codebooks(backend, rotated.dense(), encoder.format, codebooks->dense().data,
                    round == 1 ? kFirstCodebookRounds : opq.word_rounds, random, heartbeat.options());
    backend.dense().nearest_codewords(rotated.dense(), quantizer, codes->as<uint8_t>(), heartbeat.options());
    heartbeat.beat();
    backend.lists().decode(quantizer, codes->as<uint8_t>(), nullptr, nullptr, rotated.dense());
    matrix = backend.host_math().orthonormalise(finite_cross(backend, rotated.dense(), points, heartbeat), opq.dim_out,
                                                opq.dim_in, heartbeat.options());
    heartbeat.finish_round();
  }
  opq.matrix = std::move(matrix);
}

/// Alternates between taking the signs of the rotated points and fitting the rotation to those signs.
std::vector<float> learn_itq_rotation(Backend& backend, const Dense& points, int rounds, Random& random,
                                      Heartbeat& heartbeat) {
  const Sample signs(backend, points.count, points.dim);
  const Sample resident(backend, points.dim, points.dim);
  std::vector<float> matrix = random_rotation(backend, points.dim, points.dim, random, heartbeat);
  for (int round = 1; round <= rounds; ++round) {
    backend.copy(resident.dense().data, matrix.data(), sizeof(float) * matrix.size(), {});
    rotate_points(backend, points, resident.dense(), signs.dense(), heartbeat);
    for_each_chunk(points.count, sizeof(float) * points.dim, [&](int64_t first, int64_t count) {
      heartbeat.beat();
      const Dense chunk = signs.dense().slice(first, count);
      std::vector<float> values = download(backend, chunk.data, chunk.values());
      for (float& value : values) value = value < 0 ? -1 : 1;
      backend.copy(chunk.data, values.data(), sizeof(float) * values.size(), {});
    });
    matrix = backend.host_math().orthonormalise(finite_cross(backend, signs.dense(), points, heartbeat), points.dim,
                                                points.dim, heartbeat.options());
    heartbeat.finish_round();
  }
  return matrix;
}

void train_itq(Transform& itq, Backend& backend, const RowSource& rows, Random& random, const CallOptions& options) {
  Heartbeat heartbeat(options, "transform", itq.rounds);
  const int64_t most = std::max<int64_t>(10 * int64_t{itq.dim_in}, 32'768);
  const Sample sample = Sample::draw(backend, rows, most, random, options);
  if (itq.kind == Transform::Kind::itq_rotation) {
    itq.matrix = learn_itq_rotation(backend, sample.dense(), itq.rounds, random, heartbeat);
    return;
  }
  std::vector<float> mean = centre(backend, sample.dense());
  RowSource scaled = RowSource(sample.dense().rows()).through({});
  Transform pca = Transform::of(Transform::Kind::pca, itq.dim_in, itq.dim_out);
  std::optional<ResidentTransform> reduction;
  if (itq.reduce) {
    train_pca(pca, backend, scaled, random, heartbeat.options());
    pca.bias.clear();
    scaled = reduction.emplace(backend, pca).applied_to(scaled);
  }
  const Sample points = Sample::draw(backend, scaled, most, random, heartbeat.options());
  std::vector<float> rotation = learn_itq_rotation(backend, points.dense(), itq.rounds, random, heartbeat);
  if (itq.reduce) {
    std::vector<float> columns(rotation.size());
    for (size_t i = 0; i < columns.size(); ++i) columns[i] = rotation[i % itq.dim_out * itq.dim_out + i / itq.dim_out];
    rotation = backend.host()->dense().cross({columns.data(), itq.dim_out, itq.dim_out},
                                             {pca.matrix.data(), itq.dim_out, itq.dim_in}, heartbeat.options());
  }
  itq.matrix = std::move(rotation);
  itq.mean = std::move(mean);
}

}  // namespace

void Transform::train(Backend& backend, const RowSource& rows, const CallOptions& options) {
  const DefaultFloatMode mode;
  Random random(kDefaultSeed);
  if (kind == Kind::unit_length || kind == Kind::remap) return;
  if (kind == Kind::rotation) {
    const bool quick = dim_in == dim_out && dim_in >= kMinHadamardDim && dim_in <= kMaxHadamardDim;
    const Heartbeat heartbeat(options, "transform", 1);
    matrix = quick ? hadamard_matrix(*backend.host(), dim_in, heartbeat.options())
                   : random_rotation(backend, dim_out, dim_in, random, heartbeat);
    return;
  }
  if (kind == Kind::linear) {
    if (trained()) return;
    fail(Status::unsupported, "a transform was saved before it was trained, and files do not say how to train an OPQ");
  }
  if (kind == Kind::pca) return train_pca(*this, backend, rows, random, options);
  if (kind == Kind::opq) return train_opq(*this, backend, rows, random, options);
  require(rows.count() > 0, "n is 0, too few to train a transform; give at least 1");
  if (kind != Kind::centre) return train_itq(*this, backend, rows, random, options);
  mean = centre(backend, Sample::draw(backend, rows, kMaxPcaValues / dim_in, random, options).dense());
}

}  // namespace nearside
