#include "core/lists/list_store.hpp"

#include <numeric>

#include "core/backend/host_charge.hpp"
#include "core/base/float_mode.hpp"
#include "core/quantize/codecs.hpp"

namespace nearside {

namespace {

/// But for its tables, and for what depends on the centroids.
ListsView view_for(Backend& backend, Metric metric, const CodeFormat& format) {
  ListsView view;
  view.quantizer = {format, nullptr};
  view.metric = metric;
  view.int8_width = backend.lists().int8_width(format);
  return view;
}

bool has_inverse_norms(const ListsView& view) { return view.int8_width > 0 && view.metric != Metric::l2; }
bool has_centroid_squares(const ListsView& view) { return is_rabitq(view.quantizer) && view.metric != Metric::l2; }

/// Returns the origin, padded. Sets the view's bound on the centroids' lengths. `norms` gets their inverses or their
/// squares, if the view has either.
std::vector<float> survey(const TileStore& centroids, ListsView& view, std::vector<float>& norms) {
  const int dim = view.quantizer.dim;
  std::vector<double> sums(view.quantizer.pitch());
  std::vector<float> chunk;
  double longest = 0;
  for_each_chunk(centroids.size(), sizeof(float) * dim, [&](int64_t first, int64_t count) {
    chunk.resize(count * dim);
    centroids.read(run_of(first, count), chunk.data());
    const DefaultFloatMode mode;
    for (const float* row = chunk.data(); row != chunk.data() + chunk.size(); row += dim) {
      const double squares = std::transform_reduce(row, row + dim, 0.0, std::plus(), [](double x) { return x * x; });
      longest = std::max(longest, squares);
      if (const double length = std::sqrt(squares); has_inverse_norms(view)) {
        norms.push_back(length >= kMinLength && length <= kMaxLength ? static_cast<float>(1 / length) : 0);
      }
      if (has_centroid_squares(view)) norms.push_back(static_cast<float>(std::min<double>(squares, FLT_MAX)));
      if (view.metric == Metric::l2) std::transform(row, row + dim, sums.begin(), sums.begin(), std::plus());
    }
  });
  view.centroid_norm = length_from(longest);
  for (double& sum : sums) sum /= static_cast<double>(centroids.size());
  return {sums.begin(), sums.end()};
}

}  // namespace

template <typename Update>
void ListStore::update_places(Update update) {
  PlaceTable* table = place_table();
  stamp_ = unique_stamp();
  if (table == nullptr) return;
  if (const auto keys = static_cast<size_t>(keys_); keys > table->places.capacity()) {
    const size_t capacity = std::max(keys, table->places.capacity() * 5 / 4);
    if (!if_memory_allows(
            [&] { table->charge = charge_host(centroids().backend(), Purpose::ids, sizeof(Place) * capacity); }))
      return places_.value.reset();
    table->places.reserve(capacity);
  }
  table->places.resize(keys_);
  update(table->places);
  table->stamp = stamp_;
}

/// Puts codes into slots that no search reads, and then shows them all.
class ListStore::Writer {
 public:
  Writer(ListStore& store, int64_t rows)
      : store_(store), appender_(store.table_, rows), tracked_(store.place_table() != nullptr) {}

  void append(std::span<const int64_t> lists, const uint8_t* codes, std::span<const uint32_t> keys,
              const CallOptions& options) {
    ListTable::Edits edits;
    const std::vector<uint32_t> slots = appender_.append(lists, edits, tracked_ ? &places_ : nullptr);
    store_.with_pages([&](const Lists& target) {
      store_.backend().lists().place(target, {edits.patches, edits.moves, codes, slots, keys}, options);
    });
    if (tracked_) keys_.insert(keys_.end(), keys.begin(), keys.end());
    store_.keys_ = std::max<int64_t>(store_.keys_, int64_t{std::ranges::max(keys)} + 1);
    store_.size_ += std::ssize(keys);
  }

  void append(const CodedRows& rows) {
    Backend& backend = store_.backend();
    const size_t code_bytes = store_.encoder().format.bytes();
    const Chunks chunks = chunks_of(backend, std::ssize(rows.lists), code_bytes + kSlotBytes);
    const Temporary<uint8_t> codes(backend, chunks.size() * code_bytes);
    chunks.for_each([&](int64_t first, int64_t count) {
      backend.copy(codes.data(), &rows.codes[first * code_bytes], count * code_bytes, {});
      append(std::span(rows.lists).subspan(first, count), codes.data(), std::span(rows.keys).subspan(first, count), {});
    });
  }

  void finish() {
    appender_.finish();
    store_.update_places([&](std::vector<Place>& places) {
      for (size_t i = 0; i < keys_.size(); ++i) places[keys_[i]] = places_[i];
    });
  }

 private:
  ListStore& store_;
  ListTable::Appender appender_;
  bool tracked_;  ///< Whether the store has a table of places to keep right.
  std::vector<uint32_t> keys_;
  std::vector<Place> places_;
};

ListStore::ListStore(Metric metric, const TileStore& centroids, Quantizer encoder, bool residual)
    : model_([&] {
        auto model = std::make_shared<Model>(Model{centroids, std::move(encoder)});
        model->charge = charge_host(centroids.backend(), Purpose::rows, sizeof(float) * model->encoder.trained.size());
        ListsView& view = model->view = view_for(*centroids.backend(), metric, model->encoder.format);
        view.residual = residual;
        std::vector<float> norms;
        std::vector<float> constants = survey(centroids, view, norms);
        std::ranges::copy(model->encoder.tables(), std::back_inserter(constants));
        std::ranges::copy(norms, std::back_inserter(constants));
        model->constants = resident_copy<float>(*centroids.backend(), constants, Purpose::rows);
        view.origin = model->constants->as<float>();
        view.quantizer.tables = view.origin + view.quantizer.pitch();
        if (has_inverse_norms(view)) view.inverse_norms = view.origin + constants.size() - norms.size();
        if (has_centroid_squares(view)) view.centroid_squares = view.origin + constants.size() - norms.size();
        return model;
      }()),
      table_(centroids.backend(), static_cast<uint32_t>(centroids.size()), model_->view.page_bytes()) {}

ListStore ListStore::with_one_list(const std::shared_ptr<Backend>& backend, Metric metric, Quantizer encoder) {
  const int dim = encoder.format.dim;
  const bool residual = !encoder.is_binary();
  const std::vector<float> centre = encoder.is_rabitq() ? encoder.trained : std::vector<float>(dim);
  return {metric, TileStore::of(backend, Rows::dense(centre.data(), 1, dim), metric), std::move(encoder), residual};
}

Footprint ListStore::footprint(Backend& backend, Metric metric, int64_t lists, const Quantizer& encoder, int64_t rows) {
  const ListsView view = view_for(backend, metric, encoder.format);
  const size_t constants = encoder.format.pitch() + encoder.type->table_size(encoder) +
                           (has_inverse_norms(view) || has_centroid_squares(view) ? lists : 0);
  return ListTable::footprint(static_cast<uint32_t>(lists), view.page_bytes(), rows) +
         TileStore::footprint(backend, encoder.format.dim, lists) +
         Footprint{sizeof(float) * constants, sizeof(float) * encoder.trained_size()};
}

std::vector<uint32_t> ListStore::list_sizes() const {
  std::vector<uint32_t> sizes(table_.count());
  for (uint32_t list = 0; list < table_.count(); ++list) sizes[list] = list_size(list);
  return sizes;
}

ListStore::PlaceTable* ListStore::place_table() const {
  return places_.value && places_.value->stamp == stamp_ ? &*places_.value : nullptr;
}

std::vector<Place> ListStore::places_of(std::span<const int64_t> keys, const CallOptions& options) const {
  if (keys.empty()) return {};
  std::unique_lock lock(places_.mutex);
  PlaceTable made;
  if (place_table() == nullptr) {
    places_.value.reset();
    // A full budget must not stop a removal, so the table is then made for this call alone.
    const bool kept = if_memory_allows(
        [&] { made.charge = charge_host(centroids().backend(), Purpose::ids, sizeof(Place) * keys_); });
    made.places.resize(keys_);
    made.stamp = stamp_;
    Reader reader(*this);
    for (int64_t done = 0; done < size_;) {
      options.check_deadline();
      std::vector<Place> places;
      const CodedRows rows = reader.next(size_, /*with_codes=*/false, &places);
      for (size_t i = 0; i < places.size(); ++i) made.places[rows.keys[i]] = places[i];
      done += std::ssize(places);
    }
    if (kept) places_.value = std::exchange(made, {});
  }
  const std::vector<Place>& all = places_.value ? places_.value->places : made.places;
  lock.unlock();
  std::vector<Place> places(keys.size());
  std::ranges::transform(keys, places.begin(), [&](int64_t key) { return all[key]; });
  return places;
}

std::vector<int64_t> ListStore::lists_of_few(const RowSource& source, const CallOptions& options) const {
  constexpr size_t kMaxBytes = size_t{64} << 10;  // The rows go to the device twice.
  const Rows* rows = source.direct();
  if (rows == nullptr || rows->element != Element::f32 || rows->unit_length || rows->stride != rows->row_bytes() ||
      rows->count * rows->stride > kMaxBytes || !encoder().is_float32() || model_->view.residual ||
      backend().on_device(rows->data)) {
    return {};
  }
  std::vector<int64_t> lists(rows->count);
  centroids().search({.queries = *rows, .k = 1, .labels = lists.data(), .masks = {}, .options = options});
  options.check_deadline();
  if (std::ranges::find(lists, -1) != lists.end()) lists.clear();  // A row has NaN or infinity.
  return lists;
}

void ListStore::write_to_lists(const RowSource& source, std::span<const int64_t> keys, std::span<const int64_t> chosen,
                               const CallOptions& options) {
  std::vector<int64_t> replaced;
  std::ranges::copy_if(keys, std::back_inserter(replaced), [&](int64_t key) { return key < keys_; });
  const std::vector<Place> old = places_of(replaced, options);
  const int64_t next = keys_;
  Writer writer(*this, source.count());
  const auto append = [&](int64_t first, std::span<const int64_t> lists, const uint8_t* codes) {
    std::vector<uint32_t> some(lists.size());
    for (size_t i = 0; i < some.size(); ++i)
      some[i] = static_cast<uint32_t>(keys.empty() ? next + first + i : keys[first + i]);
    writer.append(lists, codes, some, options);
  };
  if (const std::vector<int64_t> lists = chosen.empty() ? lists_of_few(source, options) : std::vector<int64_t>();
      !lists.empty()) {
    append(0, lists, static_cast<const uint8_t*>(source.direct()->data));
  } else {
    for_each_coded(source, chosen, value_range(), options, append);
  }
  writer.finish();
  size_ -= std::ssize(old);
  table_.kill(old);
}

void ListStore::append_coded(int64_t expected, const std::function<CodedRows()>& next) {
  int64_t come = 0;
  Writer writer(*this, expected);
  for (CodedRows rows = next(); !rows.lists.empty(); rows = next()) {
    come += std::ssize(rows.lists);
    if (expected == 0 || come <= expected) writer.append(rows);
  }
  if (expected > 0 && come != expected) fail(Status::internal, come, " rows came for the lists, not ", expected);
  writer.finish();
}

void ListStore::append_coded(CodedRows rows) {
  rows.keys.resize(rows.lists.size());
  std::iota(rows.keys.begin(), rows.keys.end(), static_cast<uint32_t>(keys_));
  const int64_t count = std::ssize(rows.lists);
  append_coded(count, [&] { return std::exchange(rows, {}); });
}

void ListStore::append_from(const ListStore& other, const RowKeys& keys) {
  const std::vector<RankedWord> ranks = rank_words(keys.live_mask());
  Reader reader(other);
  append_coded(other.size(), [&] {
    CodedRows rows = reader.next(other.size(), /*with_codes=*/true);
    for (uint32_t& key : rows.keys) key = rank_in(ranks.data(), key);
    return rows;
  });
}

void ListStore::erase(std::span<const int64_t> keys) {
  table_.kill(places_of(keys));
  // A table built from now on lacks these rows, so no earlier copy may take it for its own.
  update_places([](std::vector<Place>& /*places*/) {});
  size_ -= std::ssize(keys);
}

void ListStore::compact_keys(const RowKeys& keys) {
  const std::vector<uint32_t> live = keys.live_mask();
  const std::vector<RankedWord> ranks = rank_words(live);
  table_.renumber([&](std::span<uint32_t> some) {
    for (uint32_t& key : some) key = key < keys.end() ? rank_in(ranks.data(), key) : 0;
  });
  update_places([&](std::vector<Place>& places) {
    size_t kept = 0;
    for (int64_t key = 0; key < keys.end(); ++key) {
      if (has_position(live.data(), key)) places[kept++] = places[key];
    }
  });
  keys_ = keys.size();
}

void ListStore::permute_keys(std::span<const int64_t> keys) {
  table_.renumber([&](std::span<uint32_t> some) {
    for (uint32_t& key : some) key = key < keys.size() ? static_cast<uint32_t>(keys[key]) : 0;
  });
  stamp_ = unique_stamp();
}

void ListStore::apply(const ListTable::Edits& edits) {
  if (edits.moves.empty()) return;
  with_pages([&](const Lists& lists) { backend().lists().place(lists, {edits.patches, edits.moves}, {}); });
  for (const Move& move : edits.moves) merged_ += move.count;
}

bool ListStore::wants_merge(MergeGoal goal) const {
  return goal == MergeGoal::routine ? table_.has_due_lists() : table_.dead() > 0 || goal == MergeGoal::trim;
}

bool ListStore::merge(MergeGoal goal) {
  if (!wants_merge(goal)) return false;
  ListTable::Edits edits;
  if (table_.dead() > 0 || goal == MergeGoal::routine) {
    std::vector<ListTable::Relocation> moved;
    const bool progressed = table_.fill_holes(/*all=*/goal != MergeGoal::routine, edits, moved);
    std::vector<uint32_t> slots(place_table() != nullptr ? moved.size() : 0);
    for (size_t i = 0; i < slots.size(); ++i) slots[i] = moved[i].from;
    const std::vector<uint32_t> keys = read_slots(slots, /*with_codes=*/false).keys;
    apply(edits);
    update_places([&](std::vector<Place>& places) {
      for (size_t i = 0; i < keys.size(); ++i) places[keys[i]] = moved[i].to;
    });
    return progressed;
  }
  places_.value.reset();
  if (table_.pool().is_worth_rebuilding() || (size_ == 0 && table_.pool().capacity() > 0)) {
    const ListStore old = *this;
    table_.clear();
    size_ = 0;
    Reader reader(old);
    append_coded(old.size_, [&] { return reader.next(old.size_, /*with_codes=*/true); });
    return table_.pool().capacity() < old.table_.pool().capacity();
  }
  const bool progressed = table_.give_back_memory(edits);
  apply(edits);
  return progressed;
}

void ListStore::clear() {
  if (table_.pool().capacity() > 0) table_.clear();
  size_ = keys_ = merged_ = 0;
  stamp_ = unique_stamp();
  places_.value.reset();
}

CodedRows ListStore::Reader::next(int64_t limit, bool with_codes, std::vector<Place>* places) {
  const ListTable& table = store_.table_;
  const size_t count =
      chunks_of(store_.backend(), limit, (with_codes ? store_.encoder().format.bytes() : 0) + kSlotBytes).size();
  std::vector<uint32_t> slots;
  std::vector<int64_t> lists;
  while (slots.size() < count && next_.list < table.count()) {
    if (next_.row >= table.rows(next_.list)) {
      next_ = {next_.list + 1, 0};
      continue;
    }
    DirectoryEntry entry = table.entry(next_);
    entry.live &= low_bits(std::min(table.rows(next_.list) - next_.row / kPageRows * kPageRows, kPageRows));
    do {
      if ((entry.live >> next_.row % kPageRows & 1) == 0) continue;
      slots.push_back(entry.page * kPageRows + next_.row % kPageRows);
      lists.push_back(next_.list);
      if (places != nullptr) places->push_back(next_);
    } while (++next_.row % kPageRows != 0 && slots.size() < count);
  }
  CodedRows rows = store_.read_slots(slots, with_codes);
  rows.lists = std::move(lists);
  return rows;
}

CodedRows ListStore::read_slots(std::span<const uint32_t> slots, bool with_codes) const {
  CodedRows rows;
  const size_t code_bytes = with_codes ? encoder().format.bytes() : 0;
  rows.keys.resize(slots.size());
  rows.codes.resize(slots.size() * code_bytes);
  chunks_of(backend(), std::ssize(slots), code_bytes + kSlotBytes).for_each([&](int64_t first, int64_t count) {
    const SlotContents out{&rows.keys[first], with_codes ? &rows.codes[first * code_bytes] : nullptr, nullptr};
    with_pages([&](const Lists& lists) { backend().lists().read(lists, slots.subspan(first, count), out); });
  });
  return rows;
}

CodedRows ListStore::read_coded(std::span<const int64_t> keys) const {
  const std::vector<Place> places = places_of(keys);
  std::vector<uint32_t> slots(places.size());
  std::ranges::transform(places, slots.begin(), [&](Place place) { return table_.slot(place); });
  CodedRows rows = read_slots(slots, /*with_codes=*/true);
  for (const Place& place : places) rows.lists.push_back(place.list);
  return rows;
}

void ListStore::read(std::span<const int64_t> keys, float* out) const {
  const std::vector<Place> places = places_of(keys);
  chunks_of(backend(), std::ssize(keys), sizeof(float) * dim() + kSlotBytes)
      .for_each([&](int64_t first, int64_t count) {
        std::vector<uint32_t> slots(count);
        for (int64_t i = 0; i < count; ++i) slots[i] = table_.slot(places[first + i]);
        with_pages([&](const Lists& lists) {
          backend().lists().read(lists, slots, {nullptr, nullptr, out + first * dim()});
        });
      });
}

std::vector<int64_t> ListStore::list_offsets() const {
  std::vector<int64_t> offsets(keys_);
  Reader reader(*this);
  int64_t offset = -1;
  for (CodedRows rows; !(rows = reader.next(size_, /*with_codes=*/false)).lists.empty();) {
    for (size_t i = 0; i < rows.lists.size(); ++i)
      offsets[rows.keys[i]] = offset = std::max(offset + 1, rows.lists[i] << 32);
  }
  return offsets;
}

}  // namespace nearside
