#include "core/serving/filter.hpp"

namespace nearside {

Filter::Mask Filter::mask(const Engine& engine, bool outlives_call) const {
  const RowIds& ids = engine.ids();
  const int64_t keys = ids.keys().end();
  if (keys == 0) return {};
  const int64_t renumbered = ids.values() != nullptr ? 0 : ids.keys().dead();
  std::unique_lock lock(mutex_);
  Mirrored<uint32_t> words = words_;
  if (const bool stale = epoch_ != ids.epoch() || renumbered_ != renumbered; stale || keys_ < keys) {
    const int64_t first = stale ? 0 : keys_ / 128 * 128;
    std::vector<int64_t> tail(stale ? 0 : keys - first);
    for (int64_t i = 0; i < std::ssize(tail); ++i) tail[i] = ids.id_of(first + i);
    const std::vector<uint32_t> fresh = stale ? ids.mask(*selector_) : selector_->mask({keys - first, tail.data()});
    uint32_t selected = stale ? 0 : selected_;
    for (size_t i = first / 32; !stale && i < words.size(); ++i) selected -= count_ones(words[i]);
    words.reserve(engine.backend(), mask_words(keys), Purpose::filters, /*ahead=*/true);
    words.resize(mask_words(keys));
    words.fill(first / 32, fresh.size(), [&](size_t i) { return fresh[i - first / 32]; });
    words_ = words;
    selected_ = selected + count_members(fresh);
    epoch_ = ids.epoch();
    renumbered_ = renumbered;
    keys_ = keys;
  }
  const uint32_t selected = selected_;
  lock.unlock();
  return {words.resident(outlives_call), selected};
}

RowMask Masks::make_mask(const Selector& selector, const RowIds& ids) {
  const auto* bitmap = dynamic_cast<const BitmapSelector*>(&selector);
  if (bitmap != nullptr && ids.values() == nullptr && ids.keys().dead() == 0 && ids.size() > 0) {
    copied_words_ = std::make_unique_for_overwrite<uint32_t[]>(mask_words(ids.size()));
    return {.host = copied_words_.get(), .selected = bitmap->copy_mask(ids.size(), copied_words_.get())};
  }
  words_ = ids.mask(selector);
  return {.host = words_.data(), .selected = count_members(words_)};
}

Masks::Masks(const Selection& selection, const Engine& engine, bool outlives_call) {
  if (selection.selector) masks_.push_back(make_mask(*selection.selector, engine.ids()));
  masks_.reserve(selection.filters.size());
  for (const auto& filter : selection.filters) {
    auto& resident = resident_[filter.get()];
    if (filter && !resident.words) resident = filter->mask(engine, outlives_call);
    masks_.push_back(resident.words ? RowMask{.resident = resident.words.get(), .selected = resident.selected}
                                    : RowMask());
  }
}

}  // namespace nearside
