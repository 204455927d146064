#include "core/indexes/lsh.hpp"

#include <algorithm>
#include <numeric>

#include "core/backend/host_charge.hpp"
#include "core/backend/host_results.hpp"
#include "core/base/heartbeat.hpp"
#include "core/quantize/transform.hpp"

namespace nearside {

Lsh::Lsh(const std::shared_ptr<Backend>& host, int dim, Shape shape)
    : ListEngine(host, dim, Metric::l2), trained_(!shape.train_thresholds || !shape.thresholds.empty()) {
  const int most = shape.rotate ? kMaxMatrixDim : dim;
  require(shape.bits >= 1 && shape.bits <= most, "nbits is ", shape.bits, "; it must be from 1 to ", most);
  require(shape.thresholds.empty() || std::ssize(shape.thresholds) == shape.bits, "there are ", shape.thresholds.size(),
          " thresholds for ", shape.bits, " bits");
  Charge charge;
  if (shape.rotate) {
    Transform rotation = Transform::of(Transform::Kind::rotation, dim, shape.bits);
    rotation.matrix = std::move(shape.rotation);
    rotation.check();
    charge = charge_host(host, Purpose::rows, sizeof(float) * dim * shape.bits);
    if (!rotation.trained()) rotation.train(*host, Rows(), {});
    shape.rotation = std::move(rotation.matrix);
  }
  store_ = ListStore::with_one_list(host, Metric::l2, Quantizer::bits(shape.bits));
  thresholds_ = std::make_shared<std::vector<float>>(std::exchange(shape.thresholds, {}));
  projection_ = std::make_shared<Projection>(Projection{std::move(charge), std::move(shape)});
}

Footprint Lsh::footprint(int64_t count) const {
  return ListStore::footprint(*backend(), metric(), 1, Quantizer::bits(shape().bits), count) +
         RowIds::footprint(*backend(), count, /*stored=*/false, /*with_table=*/false) +
         Footprint{0, projection_->charge.bytes()};
}

void Lsh::restore(const Engine& snapshot) noexcept {
  const auto& old = static_cast<const Lsh&>(snapshot);
  trained_ = old.trained_;
  thresholds_ = old.thresholds_;
  restore_rows(old);
}

RowSource Lsh::projected(const RowSource& source) const {
  return shape().rotate ? source.through({{const_cast<float*>(shape().rotation.data()), shape().bits, dim()}, nullptr})
                        : source;
}

void Lsh::train(const RowSource& source, const CallOptions& options) {
  constexpr int64_t kMaxTrainingRows = 100'000;
  if (!shape().train_thresholds) return;
  require(source.count() > 0, "n is 0, too few to train thresholds; give at least 1");
  const Heartbeat heartbeat(options, "transform", 1);
  Random random(0);
  const Sample sample = Sample::draw(*backend(), projected(source), kMaxTrainingRows, random, options);
  const Dense& points = sample.dense();
  std::vector<float> medians(shape().bits);
  std::vector<float> column(points.count);
  for (int bit = 0; bit < shape().bits; ++bit) {
    heartbeat.beat();
    for (int64_t i = 0; i < points.count; ++i) column[i] = points.data[i * points.dim + bit];
    std::ranges::sort(column);
    medians[bit] = std::midpoint(column[(points.count - 1) / 2], column[points.count / 2]);
  }
  thresholds_ = std::make_shared<std::vector<float>>(std::move(medians));
  trained_ = true;
}

bool Lsh::copy_training(const Engine& model) {
  const auto* like = dynamic_cast<const Lsh*>(&model);
  if (like == nullptr || like->shape().bits != shape().bits || like->shape().rotation != shape().rotation ||
      like->shape().train_thresholds != shape().train_thresholds) {
    return false;
  }
  thresholds_ = like->thresholds_;
  trained_ = true;
  return true;
}

void Lsh::hash_row(const float* projections, uint8_t* code) const {
  for (int bit = 0; bit < shape().bits; ++bit) {
    code[bit / 8] |= projections[bit] >= threshold(bit) ? 1U << bit % 8 : 0;
  }
}

std::vector<uint8_t> Lsh::hash(const RowSource& source, const CallOptions& options) const {
  std::vector<uint8_t> codes(source.count() * code_bytes());
  projected(source).for_each(*backend(), 0, RowSource::NotFinite::refuse, options,
                             [&](int64_t first, const Dense& chunk) {
                               for (int64_t i = 0; i < chunk.count; ++i)
                                 hash_row(chunk.slice(i, 1).data, &codes[(first + i) * code_bytes()]);
                             });
  return codes;
}

void Lsh::write(const RowSource& source, const Targets& targets, const CallOptions& options) {
  ListEngine::write(Rows::of_bits(hash(source, options).data(), source.count(), shape().bits), targets, options);
}

void Lsh::search_rows(const Search& search) const {
  projected(search.queries)
      .for_each(*backend(), 0, RowSource::NotFinite::pass, search.options, [&](int64_t first, const Dense& chunk) {
        std::vector<uint8_t> codes(chunk.count * code_bytes());
        for (int64_t i = 0; i < chunk.count; ++i) hash_row(chunk.slice(i, 1).data, &codes[i * code_bytes()]);
        Search part = search.slice(first, chunk.count);
        part.queries = Rows::of_bits(codes.data(), chunk.count, shape().bits);
        store_->search(part);
        for (int64_t i = 0; i < chunk.count; ++i) {
          if (!std::isfinite(*chunk.slice(i, 1).data)) write_results(part, metric(), i, {});
        }
      });
}

void Lsh::read(std::span<const int64_t> keys, float* out) const {
  for_each_chunk(std::ssize(keys), code_bytes() + kSlotBytes, [&](int64_t first, int64_t count) {
    decode(store_->read_coded(keys.subspan(first, count)).codes.data(), count, out + first * dim());
  });
}

void Lsh::encode(const RowSource& source, uint8_t* codes) const { std::ranges::copy(hash(source, {}), codes); }

/// A bit stands for 1 or -1 beside its threshold, which is all that is known of the vector.
void Lsh::decode(const uint8_t* codes, int64_t count, float* out) const {
  const Shape& own = shape();
  for (; count > 0; --count, codes += code_bytes(), out += dim()) {
    std::fill_n(out, dim(), 0.0F);
    for (int bit = 0; bit < own.bits; ++bit) {
      const float value = ((codes[bit / 8] >> bit % 8 & 1) != 0 ? 1.0F : -1.0F) + threshold(bit);
      if (!own.rotate) out[bit] = value;
      for (int i = 0; own.rotate && i < dim(); ++i) out[i] += value * own.rotation[bit * dim() + i];
    }
  }
}

std::unique_ptr<Engine> Lsh::copy_to(const Destination& to) const {
  Shape whole = shape();
  whole.thresholds = thresholds();
  auto copy = std::make_unique<Lsh>(to.backend->host(), dim(), std::move(whole));
  if (size() > 0 && !to.empty) copy->append_from(*this);
  return copy;
}

}  // namespace nearside
