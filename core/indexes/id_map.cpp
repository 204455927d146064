#include "core/indexes/id_map.hpp"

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

void IdMap::reload_ids() {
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
}

std::unique_ptr<Engine> IdMap::copy_to(const Destination& to) const {
  return std::make_unique<IdMap>(inner_.copy_to(to), variant_, ids_.ids_from(0, to.empty ? 0 : size()));
}

}  // namespace nearside
