#include "core/indexes/id_map.hpp"

#include "core/backend/host_results.hpp"

namespace nearside {

std::shared_ptr<Index> without_id_map(const std::shared_ptr<Index>& index) {
  if (index->engine().numbering() == Numbering::ids) {
    fail(Status::unsupported, "index is or wraps an IDMap, and cannot go inside another or an RFlat");
  }
  return index;
}

IdMap::IdMap(const std::shared_ptr<Index>& inner, Variant variant, std::span<const int64_t> ids)
    : Wrapper(without_id_map(inner), inner->dim(), std::ssize(ids)),
      variant_(variant),
      ids_(backend(), /*always_stored=*/true) {
  ids_.keep_table(variant == Variant::searchable);
  ids_.append(std::ssize(ids), ids);
}

IdMap::IdMap(const std::shared_ptr<Index>& inner, Variant variant, std::shared_ptr<const MappedIds> mapped)
    : Wrapper(without_id_map(inner), inner->dim(), mapped->size()),
      variant_(variant),
      ids_(backend()),
      mapped_(std::move(mapped)) {
  ids_.append_mapped(mapped_->size());
}

void IdMap::restore(const Engine& snapshot) noexcept {
  const auto& old = static_cast<const IdMap&>(snapshot);
  ids_ = old.ids_;
  mapped_ = old.mapped_;
}

void IdMap::unmap() {
  inner_->unmap();
  unmap_ids();
}

void IdMap::unmap_ids() {
  if (!mapped_) return;
  ids_ = mapped_->loaded();
  ids_.keep_table(finds_ids());
  mapped_.reset();
}

void IdMap::reload_ids() {
  unmap_ids();
  ++reloads_;
  ids_.reload();
}

Footprint IdMap::footprint(int64_t rows) const {
  return inner_->footprint(rows) + RowIds::footprint(*backend(), rows, /*stored=*/true, /*with_table=*/finds_ids());
}

void IdMap::write(const RowSource& rows, const Targets& targets, const CallOptions& options) {
  inner_->write(rows, {targets.keys, targets.appended, {}}, options);
  ids_.append(targets.appended, targets.ids);
}

void IdMap::add_records(const Records& records, std::span<const int64_t> ids) {
  inner_->add_records(records, {});
  ids_.append(records.count(), ids);
}

void IdMap::erase(std::span<const int64_t> keys, IdPolicy /*policy*/) {
  inner_->erase(keys, IdPolicy::renumber);
  ids_.erase(keys, IdPolicy::keep_ids);
}

void IdMap::clear() {
  inner_->clear();
  ids_.clear();
}

void IdMap::reserve(int64_t rows) {
  inner_->reserve(rows);
  ids_.reserve(rows);
}

void IdMap::compact() {
  inner_->compact();
  ids_.compact();
}

void IdMap::trim() {
  inner_->trim();
  ids_.trim();
}

void IdMap::search(const Search& search) const {
  Search labelled = search;
  const auto names = ids_.label(labelled);
  inner_->search(labelled);
  if (mapped_ && search.label_kind == Labels::ids) relabel(search, [&](uint32_t key) { return mapped_->label(key); });
}

std::unique_ptr<Engine> IdMap::copy_to(const Destination& to) const {
  return std::make_unique<IdMap>(inner_.copy_to(to), variant_,
                                 to.empty ? std::vector<int64_t>() : ids().ids_from(0, size()));
}

}  // namespace nearside
