#include "core/quantize/transform.hpp"

#include <algorithm>
#include <numeric>

#include "core/quantize/hadamard.hpp"
#include "core/quantize/quantizer.hpp"

namespace nearside {
namespace {

using Kind = Transform::Kind;

void check_dimensions(int dim_in, int dim_out, int most) {
  require(std::min(dim_in, dim_out) >= 1 && std::max(dim_in, dim_out) <= most, "a transform goes from ", dim_in, " to ",
          dim_out, " dimensions; each must be from 1 to ", most);
}

/// The inverse of a remap's `sources`. If an input dimension was copied more than once, the last copy counts.
std::vector<int32_t> inverse_sources(const Transform& remap) {
  std::vector<int32_t> inverse(remap.dim_in, -1);
  for (int32_t i = 0; i < remap.dim_out; ++i) {
    if (remap.sources[i] >= 0) inverse[remap.sources[i]] = i;
  }
  return inverse;
}

std::vector<float> transposed(std::span<const float> matrix, size_t columns) {
  std::vector<float> result(matrix.size());
  for (size_t i = 0; i < matrix.size(); ++i) result[i % columns * (matrix.size() / columns) + i / columns] = matrix[i];
  return result;
}

}  // namespace

std::vector<float> offset_for(std::span<const float> matrix, std::span<const float> vector) {
  std::vector<float> offset;
  for (size_t at = 0; at < matrix.size() && !vector.empty(); at += vector.size()) {
    const double product =
        std::transform_reduce(vector.begin(), vector.end(), &matrix[at], 0.0, std::plus(), std::multiplies<double>());
    offset.push_back(static_cast<float>(-product));
  }
  return offset;
}

Transform Transform::of(Kind kind, int dim_in, int dim_out) {
  Transform transform;
  transform.kind = kind;
  transform.dim_in = dim_in;
  transform.dim_out = dim_out;
  return transform;
}

Transform Transform::remap(int dim_in, int dim_out, bool spread) {
  check_dimensions(dim_in, dim_out, kMaxDim);
  Transform transform = of(Kind::remap, dim_in, dim_out);
  transform.sources.assign(dim_out, -1);
  const int fewer = std::min(dim_in, dim_out);
  for (int64_t i = 0; i < fewer; ++i) {
    transform.sources[spread ? i * dim_out / fewer : i] = static_cast<int32_t>(spread ? i * dim_in / fewer : i);
  }
  return transform;
}

void Transform::check() const {
  check_dimensions(dim_in, dim_out, has_matrix() ? kMaxMatrixDim : kMaxDim);
  const bool reduces = kind == Kind::pca || (kind == Kind::itq && reduce);
  const bool keeps =
      kind == Kind::unit_length || kind == Kind::centre || kind == Kind::itq_rotation || kind == Kind::itq;
  require(reduces ? dim_out <= dim_in : !keeps || dim_out == dim_in, "a transform goes from ", dim_in, " to ", dim_out,
          " dimensions; it can keep ", reduces ? "at most " : "exactly ", dim_in);
  if (kind == Kind::opq) Quantizer::product(dim_out, parts, 8);
  const auto fits = [](const std::vector<float>& values, int64_t size) {
    return values.empty() || std::ssize(values) == size;
  };
  require(fits(matrix, int64_t{dim_in} * dim_out) && fits(bias, dim_out) && fits(mean, dim_in) &&
              (kind != Kind::itq || mean.empty() == matrix.empty()),
          "a transform's values do not fit its ", dim_in, " and ", dim_out, " dimensions");
  const auto exists = [&](int32_t source) { return source >= -1 && source < dim_in; };
  require(kind != Kind::remap || (std::ssize(sources) == dim_out && std::ranges::all_of(sources, exists)),
          "a map of dimensions does not fit its ", dim_in, " and ", dim_out);
}

bool Transform::trained() const {
  if (kind == Kind::unit_length || kind == Kind::remap) return true;
  return kind == Kind::centre ? !mean.empty() : !matrix.empty();
}

void Transform::forget() {
  for (std::vector<float>* values : {&matrix, &bias, &mean, &variances, &directions}) values->clear();
}

/// A randomised test: checks that the transpose inverts the matrix on one random vector.
bool Transform::orthonormal(Backend& host) const {
  if (matrix.empty()) return false;
  const int fewer = std::min(dim_in, dim_out);
  std::vector<float> tall = dim_out < dim_in ? transposed(matrix, dim_in) : matrix;
  const Dense map{tall.data(), std::max(dim_in, dim_out), fewer};
  Random random(1);
  std::vector<float> probe(fewer);
  std::ranges::generate(probe, [&] { return random.gaussian(); });
  std::vector<float> image(map.count);
  host.dense().transform({probe.data(), 1, fewer}, {map}, image.data(), {});
  const std::vector<float> back = offset_for(transposed(tall, fewer), image);
  return std::ranges::equal(probe, back, [](float given, float negated) { return std::abs(given + negated) < 2e-3F; });
}

ResidentTransform::ResidentTransform(Backend& backend, const Transform& transform, Direction direction) {
  const int in = transform.dim_in;
  const bool forward = direction == Direction::forward;
  if (!forward && transform.kind == Kind::itq) fail(Status::unsupported, "an ITQ transform cannot be undone");
  if (transform.kind == Kind::centre || transform.kind == Kind::itq) {
    std::vector<int32_t> all(in);
    std::iota(all.begin(), all.end(), 0);
    std::vector<float> shift = transform.mean;
    if (forward) std::ranges::transform(shift, shift.begin(), std::negate());
    add_remap(backend, all, shift);
  }
  if (forward && (transform.kind == Kind::unit_length || transform.kind == Kind::itq)) stages_.emplace_back();
  if (transform.kind == Kind::remap) add_remap(backend, forward ? transform.sources : inverse_sources(transform), {});
  if (!transform.has_matrix()) return;

  const std::vector<float>& matrix = transform.matrix;
  if (forward && transform.bias.empty() && is_hadamard_matrix(*backend.host(), matrix, in)) {
    const std::vector<uint32_t> shuffles = hadamard_shuffles(in);
    const Buffer& memory = *memory_.emplace_back(resident_copy<uint32_t>(backend, shuffles, Purpose::rows));
    stages_.push_back({.matrix = {}, .shuffles = {memory.as<uint32_t>(), shuffles.size()}});
    return;
  }
  if (forward) {
    add_stage(backend, matrix, in, transform.bias);
    return;
  }
  if (direction == Direction::back && transform.is_linear() && !transform.orthonormal(*backend.host())) {
    fail(Status::unsupported, "a whitening transform, or any other that is not orthonormal, cannot be undone");
  }
  // Adding the mean back also restores its components along the directions that a PCA dropped.
  const std::vector<float> back = transposed(matrix, in);
  const bool has_mean = direction == Direction::back && !transform.mean.empty();
  add_stage(backend, back, transform.dim_out, has_mean ? transform.mean : offset_for(back, transform.bias));
}

void ResidentTransform::add_stage(Backend& backend, std::span<const float> matrix, int columns,
                                  std::span<const float> bias) {
  Buffer& memory = *memory_.emplace_back(backend.make_buffer(matrix.size_bytes() + bias.size_bytes(), Purpose::rows));
  memory.write(0, std::as_bytes(matrix));
  if (!bias.empty()) memory.write(matrix.size_bytes(), std::as_bytes(bias));
  auto* values = memory.as<float>();
  stages_.push_back({{values, std::ssize(matrix) / columns, columns}, bias.empty() ? nullptr : values + matrix.size()});
}

void ResidentTransform::add_remap(Backend& backend, std::span<const int32_t> sources, std::span<const float> bias) {
  Buffer& memory = *memory_.emplace_back(backend.make_buffer(sources.size_bytes() + bias.size_bytes(), Purpose::rows));
  memory.write(0, std::as_bytes(sources));
  if (!bias.empty()) memory.write(sources.size_bytes(), std::as_bytes(bias));
  stages_.push_back(
      {{}, bias.empty() ? nullptr : memory.as<float>() + sources.size(), {memory.as<int32_t>(), sources.size()}});
}

size_t ResidentTransform::bytes(const Transform& transform) {
  const auto in = static_cast<size_t>(transform.dim_in);
  const auto out = static_cast<size_t>(transform.dim_out);
  if (transform.kind == Kind::remap) return sizeof(int32_t) * out;
  const bool centres = transform.kind == Kind::centre || transform.kind == Kind::itq;
  return (centres ? (sizeof(int32_t) + sizeof(float)) * in : 0) +
         (transform.has_matrix() ? sizeof(float) * out * (in + 1) : 0);
}

RowSource ResidentTransform::applied_to(RowSource rows) const {
  for (const Stage& stage : stages_) rows = rows.through(stage);
  return rows;
}

}  // namespace nearside
