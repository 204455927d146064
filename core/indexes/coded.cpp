#include "core/indexes/coded.hpp"

#include "core/base/metrics.hpp"

namespace nearside {

CodedEngine::CodedEngine(std::shared_ptr<Backend> backend, const Quantizer& encoder, Metric metric)
    : Engine(std::move(backend), encoder.format.dim, metric), settings_(encoder) {
  require_screened(metric);
  settings_.trained = {};
}

void CodedEngine::set_range(RangeStat stat, float argument) {
  settings_.range_stat = stat;
  settings_.range_argument = argument;
}

bool CodedEngine::set_parameter(std::string_view name, double value) const {
  if (name != "ht" || !settings_.is_product()) return false;
  require(value >= 0, "ht is ", value, "; it must be at least 0, which means no filter");
  polysemous_ht = value < static_cast<double>(8 * settings_.format.bytes()) ? static_cast<uint32_t>(value) : 0;
  return true;
}

void CodedEngine::require_enough_to_train(int64_t count) const {
  require(count >= settings_.min_rows(), "n is ", count, ", too few to train the codes; give at least ",
          settings_.min_rows(), settings_.is_product() ? " vectors, or use fewer bits, as in \"PQ8x4\"" : "");
}

void CodedEngine::install(std::shared_ptr<ListStore> store) {
  if (reserved_ > 0) store->reserve(reserved_);
  store_ = std::move(store);
  trained_ = true;
}

void CodedEngine::clear() {
  if (store_) store_->clear();
  reserved_ = 0;
  ++version_;
}

void CodedEngine::reserve(int64_t rows) {
  if (store_) return store_->reserve(rows);
  backend()->require_possible(footprint(rows).backend - footprint(0).backend, Purpose::rows);
  reserved_ = std::max(reserved_, rows);
}

void CodedEngine::trim() {
  if (store_) store_->trim();
  reserved_ = 0;
}

}  // namespace nearside
