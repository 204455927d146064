#include "core/indexes/id_map.hpp"

namespace nearside {

std::shared_ptr<Index> without_id_map(const std::shared_ptr<Index>& index) {
  if (index->engine().numbering() == Numbering::ids) {
    fail(Status::unsupported, "index is or wraps an IDMap, and cannot go inside another or an RFlat");
  }
  return index;
}

IdMap::IdMap(const std::shared_ptr<Index>& inner, Variant variant, std::span<const int64_t> ids)
    : Engine(inner->backend(), inner->dim(), inner->metric()),
      variant_(variant),
      inner_(without_id_map(inner), std::ssize(ids)),
      column_(backend(), variant == Variant::searchable, ids) {}

void IdMap::reload_ids() noexcept {
  column_.reload();
  ++reloads_;
}

Footprint IdMap::footprint(int64_t rows) const {
  return inner_->footprint(rows) + IdList::footprint(*backend(), rows, column_.searchable());
}

void IdMap::add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  if (ids.empty()) fail(Status::unsupported, "an IDMap needs an id for each vector; use add_with_ids");
  column_.append(ids, [&] { inner_->add(rows, {}, options); });
}

void IdMap::add_records(const Records& records, std::span<const int64_t> ids) {
  column_.append(ids, [&] { inner_->add_records(records, {}); });
}

bool IdMap::copy_training(const Engine& model) {
  const auto* like = dynamic_cast<const IdMap*>(&model);
  return like != nullptr && inner_->copy_training(like->inner()->engine());
}

void IdMap::upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  column_.upsert(ids, [&](std::span<const int64_t> positions) { inner_->upsert(rows, positions, options); });
}

void IdMap::retain(std::span<const uint32_t> mask, IdPolicy /*policy*/) {
  column_.retain(mask, [&] { inner_->retain(mask, IdPolicy::renumber); });
}

void IdMap::clear() {
  column_.clear([&] { inner_->clear(); });
}

void IdMap::reserve(int64_t rows) {
  column_.reserve(rows, [&] { inner_->reserve(rows); });
}

void IdMap::trim() {
  inner_->trim();
  column_.trim();
}

void IdMap::search(const Search& search) const {
  Search labelled = search;
  column_.label(labelled);
  inner_->search(labelled);
}

void IdMap::reconstruct(std::span<const int64_t> ids, float* out) const {
  if (!column_.searchable()) fail(Status::unsupported, "an IDMap cannot find a vector by its id; an IDMap2 can");
  inner_->reconstruct(column_.require_all(ids), out);
}

std::unique_ptr<Engine> IdMap::copy_to(const Destination& to) const {
  return std::make_unique<IdMap>(inner_.copy_to(to), variant_, column_.values().first(to.empty ? 0 : size()));
}

}  // namespace nearside
