#include "core/indexes/coded.hpp"

#include "core/base/metrics.hpp"

namespace nearside {

CodedEngine::CodedEngine(const std::shared_ptr<Backend>& backend, const Quantizer& encoder, Metric metric)
    : ListEngine(encoder.is_additive() ? backend->host() : backend, encoder.format.dim, metric), settings_(encoder) {
  require_screened(metric);
  settings_.trained = std::vector<float>();
}

void CodedEngine::set_range(RangeStat stat, float argument) {
  settings_.range_stat = stat;
  settings_.range_argument = argument;
}

bool CodedEngine::set_parameter(std::string_view name, double value) const {
  if ((name == "qb" || name == "centered") && settings_.is_rabitq()) {  // Queries are always rounded in one way.
    require(value >= 0 && value <= (name == "qb" ? 8 : 1), name, " is ", value, "; it must be from 0 to ",
            name == "qb" ? 8 : 1);
    return true;
  }
  if (name == "k_factor" && settings_.sum.kind == AdditiveShape::Kind::refined_pq) {  // Both codes always count.
    require(value >= 1, "k_factor is ", value, "; it must be at least 1");
    return true;
  }
  if (name != "ht" || !settings_.is_product()) return false;
  require(value >= 0, "ht is ", value, "; it must be at least 0, which means no filter");
  polysemous_ht.set(value < static_cast<double>(8 * settings_.format.bytes()) ? static_cast<uint32_t>(value) : 0);
  return true;
}

void CodedEngine::restore(const Engine& snapshot) noexcept {
  const auto& old = static_cast<const CodedEngine&>(snapshot);
  trained_ = old.trained_;
  restore_rows(old);
  set_range(old.settings_.range_stat, old.settings_.range_argument);
  reserved_ = old.reserved_;
}

Footprint CodedEngine::footprint_of(int64_t lists, int64_t count) const {
  if (dim() == 0) return {};
  return ListStore::footprint(*backend(), metric(), lists, settings_, count) +
         RowIds::footprint(*backend(), count, /*stored=*/false, /*with_table=*/false);
}

void CodedEngine::require_enough_to_train(int64_t count) const {
  require(count >= settings_.min_rows(), "n is ", count, ", too few to train the codes; give at least ",
          settings_.min_rows(), settings_.is_product() ? " vectors, or use fewer bits, as in \"PQ8x4\"" : "");
}

ListStore CodedEngine::with_reserved_room(ListStore store) const {
  if (reserved_ > 0) store.reserve(reserved_);
  return store;
}

void CodedEngine::install(const ListStore& store) noexcept {
  store_ = store;
  trained_ = true;
}

void CodedEngine::clear() {
  ListEngine::clear();
  reserved_ = 0;
}

void CodedEngine::reserve(int64_t count) {
  if (store_) return ListEngine::reserve(count);
  backend()->require_possible(footprint(count).backend - footprint(0).backend, Purpose::rows);
  ids_.reserve(count);
  reserved_ = std::max(reserved_, count);
}

void CodedEngine::trim() {
  ListEngine::trim();
  reserved_ = 0;
}

}  // namespace nearside
