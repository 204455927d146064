#include "core/ids/id_list.hpp"

#include <algorithm>
#include <functional>
#include <vector>

#include "core/backend/host_charge.hpp"

namespace nearside {
namespace {

/// Makes a buffer a whole number of the blocks that back ends round it to, so that footprint() is exact.
constexpr int64_t kCapacityStep = 64;
/// How many ids a removal uploads at a time: few enough to stay in the cache.
constexpr size_t kUploadIds = size_t{1} << 17;

/// Calls visit() with each run of `ids` that follows a removed position.
template <typename Visit>
void for_each_moved_run(std::span<const int64_t> ids, std::span<const uint32_t> removed, Visit visit) {
  for (size_t i = 0; i < removed.size(); ++i) {
    const size_t first = size_t{removed[i]} + 1;
    const size_t end = i + 1 < removed.size() ? removed[i + 1] : ids.size();
    visit(ids.subspan(first, end - first));
  }
}

bool ascend(std::span<const int64_t> ids) { return std::ranges::adjacent_find(ids, std::greater_equal()) == ids.end(); }

class HostView final : public Buffer {
 public:
  explicit HostView(int64_t* values) : values_(values) {}
  void* data() const override { return values_; }
  void write(size_t offset, std::span<const std::byte> bytes) override {
    std::ranges::copy(bytes, static_cast<std::byte*>(data()) + offset);
  }

 private:
  int64_t* values_;
};

}  // namespace

IdList::IdList(const std::shared_ptr<Backend>& backend, int64_t capacity, bool searchable)
    : capacity_(capacity_for(capacity)), mirrored_(backend->device() != Backend::kCpu) {
  const Footprint bytes = footprint(*backend, capacity, searchable);
  charge_ = charge_host(backend, Purpose::ids, bytes.host);
  if (capacity_ > 0 && mirrored_) resident_ = backend->make_buffer(bytes.backend, Purpose::ids);
  values_ = std::make_unique_for_overwrite<int64_t[]>(capacity_);
  if (capacity_ > 0 && !mirrored_) resident_ = std::make_unique<HostView>(values_.get());
  if (searchable) table_.emplace(capacity_, IdTable::Removals::allowed);
}

Footprint IdList::footprint(const Backend& backend, int64_t capacity, bool searchable) {
  const auto count = static_cast<size_t>(capacity_for(capacity));
  const size_t table = searchable && count > 0 ? IdTable::bytes(count, IdTable::Removals::allowed) : 0;
  return {backend.device() != Backend::kCpu ? sizeof(int64_t) * count : 0, sizeof(int64_t) * count + table};
}

int64_t IdList::capacity_for(int64_t rows) {
  static_assert(kMaxRows % kCapacityStep == 0);
  return round_up(std::min(rows, kMaxRows), kCapacityStep);
}

const Buffer* IdList::resident() const {
  if (stale_) {
    const std::lock_guard lock(repair_mutex_);
    if (stale_) upload(0, values());
    stale_ = false;
  }
  return resident_.get();
}

void IdList::stage_append(std::span<const int64_t> ids, size_t staged) { upload(size_ + staged, ids); }

void IdList::commit_append(std::span<const int64_t> ids) noexcept {
  const size_t first = size_;
  std::ranges::copy(ids, values_.get() + first);
  size_ += ids.size();
  ascending_ = ascending_ && ascend(values().subspan(first > 0 ? first - 1 : 0));
  if (table_) table_->append(values(), first);
}

void IdList::stage_removal(std::span<const uint32_t> positions) {
  if (!mirrored_) return;
  size_t uploaded = stale_ ? 0 : positions.front();
  std::vector<int64_t> chunk;
  chunk.reserve(std::min(kUploadIds, size_ - uploaded));
  const auto flush = [&] {
    upload(uploaded, chunk);
    uploaded += chunk.size();
    chunk.clear();
  };
  const auto send = [&](std::span<const int64_t> run) {
    while (!run.empty()) {
      const std::span<const int64_t> part = run.first(std::min(run.size(), kUploadIds - chunk.size()));
      chunk.insert(chunk.end(), part.begin(), part.end());
      run = run.subspan(part.size());
      if (chunk.size() == kUploadIds) flush();
    }
  };
  if (stale_.exchange(true)) send(values().first(positions.front()));
  for_each_moved_run(values(), positions, send);
  flush();
}

void IdList::commit_removal(std::span<const uint32_t> positions) noexcept {
  int64_t* end = values_.get() + positions.front();
  for_each_moved_run(values(), positions, [&](std::span<const int64_t> run) { end = std::ranges::copy(run, end).out; });
  size_ -= positions.size();
  if (table_) table_->remove(values(), positions);
  stale_ = false;
}

void IdList::reload() noexcept {
  if (table_) table_->rebuild(values());
  ascending_ = ascend(values());
  stale_ = true;
}

void IdList::upload(size_t position, std::span<const int64_t> ids) const {
  if (!ids.empty() && mirrored_) resident_->write(sizeof(int64_t) * position, std::as_bytes(ids));
}

}  // namespace nearside
