#include "core/indexes/codes_index.hpp"

#include "core/quantize/kmeans.hpp"

namespace nearside {

namespace {

CodedRows in_one_list(const Records& records, std::span<const int64_t> positions) {
  return {std::vector<int64_t>(positions.size()), {positions.begin(), positions.end()}, records.bytes};
}

}  // namespace

CodesIndex::CodesIndex(std::shared_ptr<Backend> backend, Quantizer encoder, Metric metric)
    : CodedEngine(std::move(backend), encoder, metric) {
  if (dim() > 0 && encoder.is_trained()) install(ListStore::with_one_list(this->backend(), metric, std::move(encoder)));
}

Footprint CodesIndex::footprint(int64_t rows) const {
  return dim() > 0 ? ListStore::footprint(*backend(), metric(), 1, settings_, rows) : Footprint();
}

void CodesIndex::train(const RowSource& rows, const CallOptions& options) {
  require_enough_to_train(rows.count());
  Quantizer encoder = settings_;
  if (encoder.trained_size() > 0) {
    Random random(kDefaultSeed);
    const Sample sample = Sample::draw(*backend(), rows, encoder.max_rows(), random, options);
    encoder.train(*backend(), sample.dense(), random, options);
  }
  install(ListStore::with_one_list(backend(), metric(), std::move(encoder)));
}

bool CodesIndex::copy_training(const Engine& model) {
  const auto* like = dynamic_cast<const CodesIndex*>(&model);
  if (like == nullptr || like->settings_.format != settings_.format || like->metric() != metric()) return false;
  install(ListStore::with_one_list(backend(), metric(), like->encoder()));
  return true;
}

void CodesIndex::add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  refuse_ids(ids);
  require_room(size(), rows.count());
  store_->write(rows, {}, options);
  ++version_;
}

void CodesIndex::upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  require_positions_or_next(ids);
  store_->write(rows, ids, options);
  ++version_;
}

void CodesIndex::retain(std::span<const uint32_t> mask, IdPolicy /*policy*/) {
  store_->retain(mask);
  ++version_;
}

void CodesIndex::reconstruct(std::span<const int64_t> ids, float* out) const {
  for (const int64_t id : ids) require_position(id);
  store_->gather(ids, out);
}

void CodesIndex::encode(const RowSource& rows, uint8_t* codes) const {
  store_->encode(rows, [&](int64_t first, const CodedRows& coded) {
    backend()->copy(codes + first * code_bytes(), coded.codes.data(), coded.codes.size(), {});
  });
}

void CodesIndex::decode(const uint8_t* codes, int64_t count, float* out) const {
  for_each_chunk(count, code_bytes(), [&](int64_t first, int64_t length) {
    store_->decode(
        {std::vector<int64_t>(length), {}, download(*backend(), codes + first * code_bytes(), length * code_bytes())},
        out + first * dim());
  });
}

void CodesIndex::add_records(const Records& records, std::span<const int64_t> ids) {
  refuse_ids(ids);
  store_->write_coded(in_one_list(records, run_of(size(), records.count())));
  ++version_;
}

void CodesIndex::replace_records(const Records& records, std::span<const int64_t> positions) {
  store_->write_coded(in_one_list(records, positions), positions);
}

std::unique_ptr<Engine> CodesIndex::copy_to(const Destination& to) const {
  auto copy = std::make_unique<CodesIndex>(to.backend, encoder(), metric());
  copy->polysemous_ht = polysemous_ht.load();
  if (size() > 0 && !to.empty) copy->store_->append_from(*store_);
  return copy;
}

}  // namespace nearside
