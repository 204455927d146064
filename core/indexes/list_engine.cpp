#include "core/indexes/list_engine.hpp"

#include <numeric>

namespace nearside {

void ListEngine::load(int64_t expected, const std::function<CodedRows()>& next) {
  store_->append_coded(expected, next);
  ids_.append(store_->size(), {});
}

Records ListEngine::read_records(std::span<const int64_t> keys) const {
  return {store_->encoder().format.bytes(), store_->read_coded(keys).codes};
}

void ListEngine::add_records(const Records& records, std::span<const int64_t> ids) {
  append_coded({std::vector<int64_t>(records.count()), {}, records.bytes}, ids);
}

void ListEngine::write_to_lists(const RowSource& source, const Targets& targets, std::span<const int64_t> chosen,
                                const CallOptions& options) {
  // A store that was trained after a removal has not seen the dead keys, and so cannot tell the next.
  const bool name_keys = targets.keys.empty() && size() == 0 && ids_.keys().end() > 0;
  const std::vector<int64_t> next = run_of(ids_.keys().end(), name_keys ? source.count() : 0);
  store_->write_to_lists(source, name_keys ? next : targets.keys, chosen, options);
  ids_.append(targets.appended, targets.ids);
}

void ListEngine::append_coded(CodedRows coded, std::span<const int64_t> ids) {
  const int64_t count = std::ssize(coded.lists);
  coded.keys.resize(count);
  std::iota(coded.keys.begin(), coded.keys.end(), static_cast<uint32_t>(ids_.keys().end()));
  store_->append_coded(count, [&] { return std::exchange(coded, {}); });
  ids_.append(count, ids);
}

void ListEngine::append_from(const ListEngine& other) {
  store_->append_from(*other.store_, other.ids_.keys());
  ids_.append(other.size(), other.ids_.ids_from(0, other.ids_.values() != nullptr ? other.size() : 0));
}

void ListEngine::restore_rows(const ListEngine& snapshot) noexcept {
  store_ = snapshot.store_;
  ids_ = snapshot.ids_;
}

}  // namespace nearside
