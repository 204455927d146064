#include "core/indexes/codes_index.hpp"

#include "core/quantize/kmeans.hpp"

namespace nearside {

CodesIndex::CodesIndex(const std::shared_ptr<Backend>& backend, Quantizer encoder, Metric metric)
    : CodedEngine(backend, encoder, metric) {
  if (dim() > 0 && encoder.is_trained()) start_store(std::move(encoder));
}

void CodesIndex::start_store(Quantizer encoder) {
  install(with_reserved_room(ListStore::with_one_list(backend(), metric(), std::move(encoder))));
}

void CodesIndex::train(const RowSource& source, const CallOptions& options) {
  require_enough_to_train(source.count());
  Quantizer encoder = settings_;
  train_on_sample(encoder, *backend(), source, options);
  start_store(std::move(encoder));
}

bool CodesIndex::copy_training(const Engine& model) {
  const auto* like = dynamic_cast<const CodesIndex*>(&model);
  if (like == nullptr || !like->settings_.has_shape_of(settings_) || like->metric() != metric()) return false;
  start_store(like->encoder());
  return true;
}

void CodesIndex::encode(const RowSource& source, uint8_t* codes) const {
  store_->encode(source, [&](int64_t first, const CodedRows& coded) {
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

std::unique_ptr<Engine> CodesIndex::copy_to(const Destination& to) const {
  auto copy = std::make_unique<CodesIndex>(to.backend, encoder(), metric());
  copy->polysemous_ht.set(polysemous_ht.get());
  if (size() > 0 && !to.empty) copy->append_from(*this);
  return copy;
}

}  // namespace nearside
