#include "core/serving/filter.hpp"

#include <algorithm>

namespace nearside {

RowMask Filter::mask(const Engine& engine) const {
  if (engine.size() == 0) return {};
  // The version cannot change under the owner's lock, so no thread is using a buffer that another finds out of date.
  if (version_ != engine.version()) {
    const std::lock_guard lock(refresh_mutex_);
    if (version_ != engine.version()) refresh(engine);
  }
  return {.resident = buffer_.get()};
}

void Filter::refresh(const Engine& engine) const {
  const std::vector<uint32_t> words = selector_->mask(engine.ids());
  const std::span<const std::byte> bytes = std::as_bytes(std::span(words));
  if (bytes.size() > buffer_bytes_) {
    // Some slack after the first time, so that an index that keeps growing seldom makes a search allocate.
    const size_t wanted = std::max(bytes.size(), buffer_bytes_ + buffer_bytes_ / 4);
    buffer_.reset();
    buffer_bytes_ = 0;
    buffer_ = engine.backend()->make_buffer(wanted, Purpose::filters);
    buffer_bytes_ = wanted;
  }
  buffer_->write(0, bytes);
  version_ = engine.version();
}

Masks::Masks(const Selection& selection, const Engine& engine) {
  if (selection.selector) {
    words_ = selection.selector->mask(engine.ids());
    masks_.push_back({.host = words_.data()});
  }
  masks_.reserve(selection.filters.size());
  for (const auto& filter : selection.filters) masks_.push_back(filter ? filter->mask(engine) : RowMask{});
}

}  // namespace nearside
