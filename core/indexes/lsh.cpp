#include "core/indexes/lsh.hpp"

#include <algorithm>
#include <numeric>

#include "core/backend/host_charge.hpp"
#include "core/backend/host_copy.hpp"
#include "core/backend/host_results.hpp"
#include "core/quantize/heartbeat.hpp"
#include "core/quantize/transform.hpp"

namespace nearside {

Lsh::Lsh(std::shared_ptr<Backend> host, int dim, Shape shape)
    : Engine(std::move(host), dim, Metric::l2),
      shape_(std::move(shape)),
      trained_(!shape_.train_thresholds || !shape_.thresholds.empty()) {
  const int most = shape_.rotate ? kMaxMatrixDim : dim;
  require(shape_.bits >= 1 && shape_.bits <= most, "nbits is ", shape_.bits, "; it must be from 1 to ", most);
  require(shape_.thresholds.empty() || std::ssize(shape_.thresholds) == shape_.bits, "there are ",
          shape_.thresholds.size(), " thresholds for ", shape_.bits, " bits");
  if (shape_.rotate) {
    Transform rotation = Transform::of(Transform::Kind::rotation, dim, shape_.bits);
    rotation.matrix = std::move(shape_.rotation);
    rotation.check();
    charge_ = charge_host(backend(), Purpose::rows, sizeof(float) * dim * shape_.bits);
    if (!rotation.trained()) rotation.train(*backend(), Rows(), {});
    shape_.rotation = std::move(rotation.matrix);
  }
  codes_ = std::make_unique<CodesIndex>(backend(), Quantizer::bits(shape_.bits));
}

RowSource Lsh::projected(const RowSource& rows) const {
  return shape_.rotate ? rows.through({{const_cast<float*>(shape_.rotation.data()), shape_.bits, dim()}, nullptr})
                       : rows;
}

void Lsh::train(const RowSource& rows, const CallOptions& options) {
  constexpr int64_t kMaxTrainingRows = 100'000;
  if (!shape_.train_thresholds) return;
  require(rows.count() > 0, "n is 0, too few to train thresholds; give at least 1");
  const Heartbeat heartbeat(options, "transform", 1);
  Random random(0);
  const Sample sample = Sample::draw(*backend(), projected(rows), kMaxTrainingRows, random, options);
  const Dense& points = sample.dense();
  std::vector<float> medians(shape_.bits);
  std::vector<float> column(points.count);
  for (int bit = 0; bit < shape_.bits; ++bit) {
    heartbeat.beat();
    for (int64_t i = 0; i < points.count; ++i) column[i] = points.data[i * points.dim + bit];
    std::ranges::sort(column);
    medians[bit] = std::midpoint(column[(points.count - 1) / 2], column[points.count / 2]);
  }
  shape_.thresholds = std::move(medians);
  trained_ = true;
}

bool Lsh::copy_training(const Engine& model) {
  const auto* like = dynamic_cast<const Lsh*>(&model);
  if (like == nullptr || like->shape_.bits != shape_.bits || like->shape_.rotation != shape_.rotation ||
      like->shape_.train_thresholds != shape_.train_thresholds) {
    return false;
  }
  shape_.thresholds = like->shape_.thresholds;
  trained_ = true;
  return true;
}

void Lsh::hash_row(const float* projections, uint8_t* code) const {
  for (int bit = 0; bit < shape_.bits; ++bit) {
    code[bit / 8] |= projections[bit] >= (shape_.train_thresholds ? shape_.thresholds[bit] : 0) ? 1U << bit % 8 : 0;
  }
}

std::vector<uint8_t> Lsh::hash(const RowSource& rows, const CallOptions& options) const {
  std::vector<uint8_t> codes(rows.count() * code_bytes());
  projected(rows).for_each(*backend(), 0, RowSource::NotFinite::refuse, options,
                           [&](int64_t first, const Dense& chunk) {
                             for (int64_t i = 0; i < chunk.count; ++i)
                               hash_row(chunk.slice(i, 1).data, &codes[(first + i) * code_bytes()]);
                           });
  return codes;
}

void Lsh::add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  codes_->add(Rows::of_bits(hash(rows, options).data(), rows.count(), shape_.bits), ids, options);
}

void Lsh::upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  codes_->upsert(Rows::of_bits(hash(rows, options).data(), rows.count(), shape_.bits), ids, options);
}

void Lsh::search(const Search& search) const {
  projected(search.queries)
      .for_each(*backend(), 0, RowSource::NotFinite::pass, search.options, [&](int64_t first, const Dense& chunk) {
        std::vector<uint8_t> codes(chunk.count * code_bytes());
        for (int64_t i = 0; i < chunk.count; ++i) hash_row(chunk.slice(i, 1).data, &codes[i * code_bytes()]);
        Search part = search.slice(first, chunk.count);
        part.queries = Rows::of_bits(codes.data(), chunk.count, shape_.bits);
        codes_->search(part);
        for (int64_t i = 0; i < chunk.count; ++i) {
          if (!std::isfinite(*chunk.slice(i, 1).data)) write_results(part, metric(), i, {});
        }
      });
}

/// A bit stands for 1 or -1 beside its threshold, which is all that is known of the vector.
void Lsh::restore(std::span<const float> bits, float* out) const {
  for (; !bits.empty(); bits = bits.subspan(shape_.bits), out += dim()) {
    std::fill_n(out, dim(), 0.0F);
    for (int bit = 0; bit < shape_.bits; ++bit) {
      const float value = 2 * bits[bit] - 1 + (shape_.train_thresholds ? shape_.thresholds[bit] : 0);
      if (!shape_.rotate) out[bit] = value;
      for (int i = 0; shape_.rotate && i < dim(); ++i) out[i] += value * shape_.rotation[bit * dim() + i];
    }
  }
}

void Lsh::reconstruct(std::span<const int64_t> ids, float* out) const {
  for_each_chunk(std::ssize(ids), sizeof(float) * shape_.bits, [&](int64_t first, int64_t count) {
    std::vector<float> bits(count * shape_.bits);
    codes_->reconstruct(ids.subspan(first, count), bits.data());
    restore(bits, out + first * dim());
  });
}

void Lsh::encode(const RowSource& rows, uint8_t* codes) const { std::ranges::copy(hash(rows, {}), codes); }

void Lsh::decode(const uint8_t* codes, int64_t count, float* out) const {
  for_each_chunk(count, sizeof(float) * shape_.bits, [&](int64_t first, int64_t length) {
    std::vector<float> bits(length * shape_.bits);
    codes_->decode(codes + first * code_bytes(), length, bits.data());
    restore(bits, out + first * dim());
  });
}

std::unique_ptr<Engine> Lsh::copy_to(const Destination& to) const {
  auto copy = std::make_unique<Lsh>(to.backend->host(), dim(), shape_);
  copy->codes_.reset(
      static_cast<CodesIndex*>(codes_->copy_to({.backend = copy->backend(), .empty = to.empty}).release()));
  return copy;
}

}  // namespace nearside
