#include "core/transform.hpp"

#include <algorithm>
#include <numeric>

#include "core/coding.hpp"
#include "core/float_mode.hpp"
#include "core/kmeans.hpp"

namespace nearside {
namespace {

constexpr int64_t kPcaRowsPerDim = 1'000;
constexpr int64_t kMostPcaValues = int64_t{1} << 28;
constexpr int kFirstWordRounds = 40;
/// Below this share of the greatest variance, float32 products hold only their own rounding.
constexpr float kLeastVarianceShare = 1e-7F;

std::vector<float> random_rotation(Backend& backend, int rows, int columns, Random& random) {
  std::vector<float> matrix(static_cast<size_t>(rows) * columns);
  std::ranges::generate(matrix, [&] { return random.gaussian(); });
  return backend.dense().orthonormalise(matrix, rows, columns);
}

/// Moves the points' mean to the origin, and returns it.
std::vector<float> centre(Backend& backend, const Dense& points) {
  std::vector<uint32_t> all(points.count);
  std::iota(all.begin(), all.end(), 0);
  const auto order = resident_copy<uint32_t>(backend, all, Purpose::scratch);
  const Run run{0, static_cast<uint32_t>(points.count)};
  const Sample mean(backend, 1, points.dim);
  backend.dense().average(points, 1, order->as<uint32_t>(), {&run, 1}, /*whole_numbers=*/false, mean.dense().data);
  const std::unique_ptr<RowStore> store = backend.make_store(points.dim, Metric::l2);
  store->write(mean.dense().rows(), {}, {});
  backend.dense().subtract(points, *store, nullptr, {});
  return download(backend, mean.dense().data, points.dim);
}

std::vector<float> finite_cross(Backend& backend, const Dense& left, const Dense& right) {
  std::vector<float> product = backend.dense().cross(left, right);
  require(std::ranges::all_of(product, [](float value) { return std::isfinite(value); }),
          "the products of the values of x overflow float32; scale them down");
  return product;
}

/// Minus the matrix times a vector.
std::vector<float> offset_for(std::span<const float> matrix, std::span<const float> vector) {
  std::vector<float> offset;
  for (size_t at = 0; at < matrix.size(); at += vector.size()) {
    const double product =
        std::transform_reduce(vector.begin(), vector.end(), &matrix[at], 0.0, std::plus(), std::multiplies<double>());
    offset.push_back(static_cast<float>(-product));
  }
  return offset;
}

void train_pca(Transform& pca, Backend& backend, const Source& rows, Random& random, const CallOptions& options) {
  require(rows.count() >= pca.dim_out, "n is ", rows.count(), ", too few to train a PCA to ", pca.dim_out,
          " dimensions; give at least ", pca.dim_out, " vectors");
  const int64_t most = std::min(kPcaRowsPerDim * pca.dim_in, kMostPcaValues / pca.dim_in);
  const Sample sample = Sample::draw(backend, rows, most, random, options);
  std::vector<float> mean = centre(backend, sample.dense());
  std::vector<float> matrix = finite_cross(backend, sample.dense(), sample.dense());
  const std::vector<float> variances = backend.dense().diagonalise(matrix, pca.dim_in);
  const auto in = static_cast<size_t>(pca.dim_in);
  matrix.resize(pca.dim_out * in);
  // As in Faiss, these are sums over the sample and not means.
  const float least = std::max(variances[0] * kLeastVarianceShare, FLT_MIN);
  for (size_t i = 0; i < matrix.size(); ++i) matrix[i] *= std::pow(std::max(variances[i / in], least), pca.eigen_power);
  if (pca.rotate) {
    std::vector<float> rotation = random_rotation(backend, pca.dim_out, pca.dim_out, random);
    matrix = backend.host()->dense().cross({rotation.data(), pca.dim_out, pca.dim_out},
                                           {matrix.data(), pca.dim_out, pca.dim_in});
  }
  pca.bias = offset_for(matrix, mean);
  pca.matrix = std::move(matrix);
  pca.mean = std::move(mean);
  options.report("transform", 1, 1);
}

/// In turn, fits a product code to the rotated points, and the rotation to the decoded ones.
void train_opq(Transform& opq, Backend& backend, const Source& rows, Random& random, const CallOptions& options) {
  const Coding coding = Coding::product(opq.dim_out, opq.parts, 8);
  require(rows.count() >= coding.least_rows(), "n is ", rows.count(), ", too few to train OPQ; give at least ",
          coding.least_rows(), " vectors");
  const Sample sample = Sample::draw(backend, rows, coding.most_rows(), random, options);
  const Dense& points = sample.dense();
  centre(backend, points);
  const Sample rotated(backend, points.count, opq.dim_out);
  const Sample resident(backend, opq.dim_out, opq.dim_in);
  const auto codes = backend.make_buffer(points.count * opq.parts, Purpose::scratch);
  std::optional<Sample> words;
  std::vector<float> matrix = random_rotation(backend, opq.dim_out, opq.dim_in, random);
  for (int round = 1; round <= opq.rounds; ++round) {
    backend.copy(resident.dense().data, matrix.data(), sizeof(float) * matrix.size(), {});
    backend.dense().multiply(points, resident.dense(), nullptr, rotated.dense().data, {});
    if (!words) words = pick_words(backend, rotated.dense(), coding.format, random);
    const Codec codec{coding.format, words->dense().data};
    train_words(backend, rotated.dense(), coding.format, words->dense().data,
                round == 1 ? kFirstWordRounds : opq.word_rounds, random, {});
    backend.dense().nearest_words(rotated.dense(), codec, codes->as<uint8_t>(), {});
    backend.lists().unpack(codec, codes->as<uint8_t>(), nullptr, nullptr, rotated.dense());
    matrix = backend.dense().orthonormalise(finite_cross(backend, rotated.dense(), points), opq.dim_out, opq.dim_in);
    options.report("transform", round, opq.rounds);
  }
  opq.matrix = std::move(matrix);
}

}  // namespace

void Transform::check() const {
  const int most = kind == Kind::unit_length ? kMaxDim : kMaxMatrixDim;
  require(std::min(dim_in, dim_out) >= 1 && std::max(dim_in, dim_out) <= most, "a transform from ", dim_in, " to ",
          dim_out, " dimensions was asked for; each must be from 1 to ", most);
  require(kind != Kind::pca || dim_out <= dim_in, "a PCA from ", dim_in, " to ", dim_out,
          " dimensions was asked for; it can keep at most ", dim_in);
  if (kind == Kind::opq) Coding::product(dim_out, parts, 8);
}

void Transform::train(Backend& backend, const Source& rows, const CallOptions& options) {
  const DefaultFloatMode mode;
  Random random(kDefaultSeed);
  if (kind == Kind::rotation) matrix = random_rotation(backend, dim_out, dim_in, random);
  if (kind == Kind::pca) train_pca(*this, backend, rows, random, options);
  if (kind == Kind::opq) train_opq(*this, backend, rows, random, options);
}

Transform Transform::reversed() const {
  if (!reversible()) fail(Status::unsupported, "a whitening transform cannot be undone, so neither can the vectors");
  Transform back;
  back.kind = Kind::rotation;
  back.dim_in = dim_out;
  back.dim_out = dim_in;
  back.matrix.resize(matrix.size());
  for (size_t i = 0; i < matrix.size(); ++i) back.matrix[i % dim_in * dim_out + i / dim_in] = matrix[i];
  if (!bias.empty()) back.bias = mean.empty() ? offset_for(back.matrix, bias) : mean;
  return back;
}

ResidentTransform::ResidentTransform(Backend& backend, const Transform& transform) {
  if (transform.matrix.empty()) return;
  memory_ = backend.make_buffer(bytes(transform), Purpose::rows);
  memory_->write(0, std::as_bytes(std::span(transform.matrix)));
  stage_.matrix = {memory_->as<float>(), transform.dim_out, transform.dim_in};
  if (transform.bias.empty()) return;
  memory_->write(sizeof(float) * transform.matrix.size(), std::as_bytes(std::span(transform.bias)));
  stage_.bias = stage_.matrix.data + transform.matrix.size();
}

size_t ResidentTransform::bytes(const Transform& transform) {
  if (transform.kind == Transform::Kind::unit_length) return 0;
  return sizeof(float) * transform.dim_out * (transform.dim_in + size_t{1});
}

}  // namespace nearside
