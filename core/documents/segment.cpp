#include "core/documents/segment.hpp"

#include <algorithm>

#include "core/backend/backend_memory.hpp"
#include "core/backend/host_charge.hpp"

namespace nearside::documents {
namespace {

/// The large segment is made anew once one row in this many has changed. Until then, each change costs a search the
/// time for the small one.
constexpr int64_t kChangedShare = 64;

/// A segment of all the documents of some snapshot, and what tells how a later one differs.
struct Baseline {
  std::shared_ptr<const Segment> segment;
  uint64_t serial = 0;
  uint64_t epoch = 0;
  bool has_ids = false;
  int64_t end = 0;
  int64_t dead = 0;
  Charge charge;
  std::vector<uint32_t> live;

  static std::shared_ptr<const Baseline> of(const Engine& snapshot) {
    const RowIds& ids = snapshot.ids();
    const int64_t end = ids.keys().end();
    Charge charge = charge_host(snapshot.backend(), Purpose::ids, sizeof(uint32_t) * mask_words(end));
    std::vector<uint32_t> live = ids.keys().live_mask();
    const int64_t* values = ids.values();
    std::vector<KeyRun> runs;
    for (int64_t key = 0, position = 0; key < end; ++key) {
      if (has_position(live.data(), key)) extend(runs, values != nullptr ? values[key] : position++, key);
    }
    return std::make_shared<const Baseline>(
        Baseline{std::make_shared<const Segment>(snapshot.backend(), std::move(runs)), snapshot.serial(), ids.epoch(),
                 values != nullptr, end, ids.keys().dead(), std::move(charge), std::move(live)});
  }

  /// Whether its keys still have their ids in that snapshot, and few rows have come or gone.
  bool serves(const Engine& snapshot) const {
    const RowIds& ids = snapshot.ids();
    const int64_t removed = ids.keys().dead() - dead;
    return serial <= snapshot.serial() && epoch == ids.epoch() && has_ids == (ids.values() != nullptr) &&
           (has_ids || removed == 0) && (ids.keys().end() - end + removed) * kChangedShare <= segment->rows();
  }

  std::vector<Part> parts_for(const Engine& snapshot) const {
    const RowIds& ids = snapshot.ids();
    const RowKeys& keys = ids.keys();
    const DocumentTable table = segment->table();
    std::vector<Part> parts{{segment}};
    std::vector<uint32_t>& gone = parts[0].gone;
    std::vector<int64_t> changed;
    // A document that has gained or lost a row moves to the small segment, with the rows that it has left.
    const auto touch = [&](int64_t key) {
      const uint32_t document = table.find(ids.id_of(key));
      if (document == table.count) return;
      gone.resize(mask_words(table.count));
      if (has_position(gone.data(), document)) return;
      gone[document / 32] |= 1U << document % 32;
      for (uint32_t place = table.starts[document]; place < table.starts[document + 1]; ++place) {
        if (keys.is_live(table.key_at(place))) changed.push_back(table.key_at(place));
      }
    };
    if (keys.dead() > dead) {
      std::vector<uint32_t> removed = keys.live_mask();
      removed.resize(live.size());
      std::ranges::transform(live, removed, removed.begin(), [](uint32_t then, uint32_t now) { return then & ~now; });
      clear_from(removed, end);
      for (const int64_t key : members_of(removed)) touch(key);
    }
    for (int64_t key = end; key < keys.end(); ++key) {
      if (!keys.is_live(key)) continue;
      if (changed.empty() || ids.id_of(changed.back()) != ids.id_of(key)) touch(key);
      changed.push_back(key);
    }
    std::ranges::sort(changed);
    std::vector<KeyRun> runs;
    for (const int64_t key : changed) extend(runs, ids.id_of(key), key);
    if (!runs.empty()) parts.push_back({std::make_shared<const Segment>(snapshot.backend(), std::move(runs))});
    return parts;
  }
};

}  // namespace

Segment::Segment(std::shared_ptr<Backend> backend, std::vector<KeyRun> runs) : backend_(std::move(backend)) {
  if (!std::ranges::is_sorted(runs, {}, &KeyRun::id)) std::ranges::stable_sort(runs, {}, &KeyRun::id);
  size_t count = 0;
  uint32_t rows = 0;
  bool in_order = true;
  for (size_t i = 0; i < runs.size(); rows += runs[i++].count) {
    count += i == 0 || runs[i].id != runs[i - 1].id ? 1 : 0;
    in_order = in_order && runs[i].key == rows;
  }
  charge_ =
      charge_host(backend_, Purpose::ids, sizeof(int64_t) * count + sizeof(uint32_t) * (count + (in_order ? 0 : rows)));
  ids_.reserve(count);
  starts_.reserve(count + 1);
  keys_.reserve(in_order ? 0 : rows);
  starts_.push_back(0);
  for (const KeyRun& run : runs) {
    if (ids_.empty() || ids_.back() != run.id) {
      ids_.push_back(run.id);
      starts_.push_back(starts_.back());
    }
    starts_.back() += run.count;
    longest_ = std::max<int64_t>(longest_, starts_.back() - starts_[ids_.size() - 1]);
    for (uint32_t i = 0; !in_order && i < run.count; ++i) keys_.push_back(run.key + i);
  }
}

DocumentTable Segment::table() const {
  return {static_cast<uint32_t>(ids_.size()), ids_.data(), starts_.data(), keys_.empty() ? nullptr : keys_.data()};
}

DocumentTable Segment::resident() const {
  const std::lock_guard lock(resident_mutex_);
  const auto keep = [&]<typename T>(size_t place, const std::vector<T>& values) -> const T* {
    if (values.empty()) return nullptr;
    if (!resident_[place]) resident_[place] = resident_copy(*backend_, std::span<const T>(values), Purpose::ids);
    return resident_[place]->as<T>();
  };
  return {static_cast<uint32_t>(ids_.size()), keep(0, ids_), keep(1, starts_), keep(2, keys_)};
}

const DocumentScreen* Segment::screen(const DocumentRows& rows, const DocumentTable& own, uint64_t serial,
                                      const CallOptions& options) const {
  const std::lock_guard lock(screen_mutex_);
  // It takes a byte for each value, and leaves as much again for searches and changes.
  if (!screen_ && 2 * static_cast<size_t>(this->rows()) * rows.geometry.width <= backend_->room()) {
    std::vector<uint32_t> documents;
    for (uint32_t document = 0; document < own.count; ++document) {
      if (own.allows(nullptr, document)) documents.push_back(document);
    }
    if (documents.empty()) return nullptr;
    const CallOptions waiting{std::nullopt, options.deadline};  // No callback may run under the mutex.
    if_memory_allows([&] {
      screen_ = backend_->documents()->make_screen(rows, resident(), starts_, std::move(documents), waiting);
    });
    screen_serial_ = serial;
  }
  return screen_serial_ <= serial ? screen_.get() : nullptr;
}

std::vector<Part> parts_of(const Engine& snapshot) {
  Memo& memo = snapshot.lasting_memo();
  std::unique_lock lock(memo.mutex);
  auto baseline = std::static_pointer_cast<const Baseline>(memo.value);
  if (!baseline || !baseline->serves(snapshot)) {
    const bool newest = !baseline || baseline->serial < snapshot.serial();
    baseline.reset();
    if (newest) memo.value.reset();  // So that its memory can serve the next.
    baseline = Baseline::of(snapshot);
    if (newest) memo.value = baseline;
  }
  lock.unlock();
  return baseline->parts_for(snapshot);
}

bool KeyLists::append(std::span<const Part> parts, int64_t id) {
  return std::ranges::any_of(parts, [&](const Part& part) {
    const DocumentTable table = part.table();
    const uint32_t document = table.find(id);
    if (document == table.count || !table.allows(nullptr, document)) return false;
    append(table, document);
    return true;
  });
}

}  // namespace nearside::documents
