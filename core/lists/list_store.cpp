#include "core/lists/list_store.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

#include "core/backend/backend_memory.hpp"
#include "core/backend/host_charge.hpp"
#include "core/backend/host_copy.hpp"
#include "core/backend/unfit_value.hpp"
#include "core/base/float_mode.hpp"
#include "core/ids/masks.hpp"

namespace nearside {
namespace {

/// What the back end is sent for each row that is placed or read, beside its code.
constexpr size_t kSlotBytes = 32;

size_t constant_bytes(const Quantizer& encoder) {
  return sizeof(float) * (encoder.format.pitch() + encoder.type->table_size(encoder.format));
}

/// Returns the origin, padded, and sets the view's bound on the centroids' lengths.
std::vector<float> survey(const RowStore& centroids, ListsView& view) {
  const int dim = view.quantizer.dim;
  std::vector<double> sums(view.quantizer.pitch());
  std::vector<float> chunk;
  double longest = 0;
  for_each_chunk(centroids.size(), sizeof(float) * dim, [&](int64_t first, int64_t count) {
    chunk.resize(count * dim);
    centroids.read(first, count, chunk.data());
    const DefaultFloatMode mode;
    for (const float* row = chunk.data(); row != chunk.data() + chunk.size(); row += dim) {
      longest =
          std::max(longest, std::transform_reduce(row, row + dim, 0.0, std::plus(), [](double x) { return x * x; }));
      if (view.metric == Metric::l2) std::transform(row, row + dim, sums.begin(), sums.begin(), std::plus());
    }
  });
  view.centroid_norm = length_from(longest);
  for (double& sum : sums) sum /= static_cast<double>(centroids.size());
  return {sums.begin(), sums.end()};
}

/// With as many digits as tell it from its neighbours.
std::string text_of(float value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

}  // namespace

/// New rows go into slots that no search reads. One edit then shows the whole change, or it is rolled back.
class ListStore::Change {
 public:
  Change(ListStore& store, int64_t rows) : store_(store), table_(*store.table_) {
    store.lists();
    table_.begin(rows);
  }
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;
  ~Change() { table_.roll_back(); }

  void append(std::span<const int64_t> lists, const uint8_t* codes, std::span<const uint32_t> positions,
              const CallOptions& options) {
    std::vector<Patch> opening;
    const std::vector<uint32_t> slots = table_.append(lists, opening);
    store_.backend_->lists().place(store_.lists(), {opening, codes, slots, positions}, options);
    if (store_.slots_.empty()) return;
    for (size_t i = 0; i < slots.size(); ++i) relocated_.emplace_back(positions[i], slots[i]);
  }

  void append(const CodedRows& rows) {
    Backend& backend = *store_.backend_;
    const size_t code_bytes = store_.view_.quantizer.bytes();
    const Chunks chunks = chunks_of(backend, std::ssize(rows.lists), code_bytes + kSlotBytes);
    const Temporary<uint8_t> codes(backend, chunks.size() * code_bytes);
    chunks.for_each([&](int64_t first, int64_t count) {
      backend.copy(codes.data(), &rows.codes[first * code_bytes], count * code_bytes, {});
      append(std::span(rows.lists).subspan(first, count), codes.data(), std::span(rows.positions).subspan(first, count),
             {});
    });
  }

  void erase(std::span<const uint32_t> slots) {
    if (slots.empty()) return;
    moves_ = table_.erase(slots);
    chunks_of(*store_.backend_, std::ssize(moves_), kSlotBytes).for_each([&](int64_t first, int64_t count) {
      std::vector<uint32_t> sources(count);
      for (int64_t i = 0; i < count; ++i) sources[i] = moves_[first + i].from;
      const CodedRows moved = store_.read(sources, /*with_codes=*/false);
      for (int64_t i = 0; i < count; ++i) relocated_.emplace_back(moved.positions[i], moves_[first + i].to);
    });
  }

  void compact() { moves_ = table_.compact(patches_); }

  /// `size` counts the positions before any are renumbered.
  void commit(int64_t size, std::span<const RankedWord> mask = {}, std::span<const uint32_t> numbers = {}) {
    const bool mapped = !store_.slots_.empty();
    if (mapped) store_.reserve_slots(size);
    table_.publish(patches_);
    const std::vector<uint32_t> renumbered =
        mask.empty() && numbers.empty() ? std::vector<uint32_t>() : table_.used_pages();
    try {
      if (!patches_.empty() || !renumbered.empty())
        store_.backend_->lists().edit(store_.lists().view, {patches_, moves_, renumbered, mask, numbers});
    } catch (const Error& error) {
      store_.poison_.set(error.status() == Status::device_fault);
      throw;
    }
    table_.commit();
    store_.size_ = size;
    if (mapped) store_.slots_.resize(size);
    for (const auto& [position, slot] : relocated_) store_.slots_[position] = slot;
  }

 private:
  ListStore& store_;
  ListTable& table_;
  std::vector<Patch> patches_;
  std::vector<Move> moves_;
  std::vector<std::pair<uint32_t, uint32_t>> relocated_;
};

ListStore::ListStore(std::shared_ptr<Backend> backend, Metric metric, std::shared_ptr<const RowStore> centroids,
                     Quantizer encoder, bool residual)
    : backend_(std::move(backend)),
      centroids_(std::move(centroids)),
      encoder_(std::move(encoder)),
      encoder_charge_(charge_host(backend_, Purpose::rows, sizeof(float) * encoder_.trained.size())) {
  view_.quantizer = {encoder_.format, nullptr};
  view_.metric = metric;
  view_.residual = residual;
  std::vector<float> constants = survey(*centroids_, view_);
  const std::vector<float> tables = encoder_.tables();
  constants.insert(constants.end(), tables.begin(), tables.end());
  constants_ = resident_copy<float>(*backend_, constants, Purpose::rows);
  view_.origin = constants_->as<float>();
  view_.quantizer.tables = view_.origin + view_.quantizer.pitch();
  table_ = std::make_unique<ListTable>(backend_, static_cast<uint32_t>(centroids_->size()), view_.page_bytes());
}

std::unique_ptr<ListStore> ListStore::with_one_list(const std::shared_ptr<Backend>& backend, Metric metric,
                                                    Quantizer encoder) {
  const int dim = encoder.format.dim;
  std::shared_ptr<RowStore> origin = backend->make_store(dim, metric);
  origin->write(Rows::dense(std::vector<float>(dim).data(), 1, dim), {}, {});
  const bool residual = !encoder.is_binary();
  return std::make_unique<ListStore>(backend, metric, std::move(origin), std::move(encoder), residual);
}

Footprint ListStore::footprint(const Backend& backend, Metric metric, int64_t lists, const Quantizer& encoder,
                               int64_t rows) {
  ListsView view;
  view.quantizer = {encoder.format, nullptr};
  view.metric = metric;
  return ListTable::footprint(static_cast<uint32_t>(lists), view.page_bytes(), rows) +
         Footprint{backend.store_bytes(encoder.format.dim, lists) + constant_bytes(encoder),
                   sizeof(float) * encoder.trained_size()};
}

Lists ListStore::lists() const {
  poison_.check();
  Lists lists{view_, *centroids_};
  table_->describe(lists.view);
  return lists;
}

std::vector<uint32_t> ListStore::list_sizes() const {
  std::vector<uint32_t> sizes(table_->count());
  for (uint32_t list = 0; list < table_->count(); ++list) sizes[list] = table_->size(list);
  return sizes;
}

bool ListStore::codes_residuals() const { return view_.residual && view_.centroid_norm > kMinLength; }

std::optional<ValueRange> ListStore::value_range() const {
  std::optional<ValueRange> range = encoder_.type->value_range();
  if (range && codes_residuals()) range->whole_numbers = false;  // Centroids are seldom whole.
  // Only a residual from a centroid that is too long to screen can overflow.
  if (!range && codes_residuals() && view_.centroid_norm > kMaxLength) range = ValueRange{-FLT_MAX, FLT_MAX, false};
  return range;
}

template <typename Visit>
void ListStore::for_each_coded(const RowSource& source, std::span<const int64_t> chosen,
                               const std::optional<ValueRange>& range, const CallOptions& options, Visit visit) const {
  const size_t code_bytes = encoder_.is_float32() ? 0 : view_.quantizer.bytes();
  const size_t more_bytes = code_bytes + (encoder_.is_product() ? view_.quantizer.fields : 0) + kSlotBytes;
  source.for_each(*backend_, more_bytes, RowSource::NotFinite::refuse, options, [&](int64_t first, const Dense& x) {
    const Temporary<int64_t> labels(*backend_, table_->count() > 1 ? x.count : 0, options);
    if (labels.data() != nullptr && chosen.empty()) {
      centroids_->search({.queries = x.rows(), .k = 1, .labels = labels.data(), .masks = {}, .options = options});
    } else if (labels.data() != nullptr) {
      backend_->copy(labels.data(), &chosen[first], sizeof(int64_t) * x.count, options);
    }
    const Temporary<uint8_t> codes(*backend_, x.count * code_bytes, options);
    std::vector<int64_t> lists(x.count);
    const RowStore* centroids = view_.residual ? centroids_.get() : nullptr;
    if (const auto at = backend_->lists().encode(
            {view_.quantizer, x, centroids, labels.data(), range, codes.data(), lists}, options)) {
      const bool as_given = source.direct() != nullptr && !source.direct()->unit_length;
      throw UnfitValue(first + static_cast<int64_t>(*at / x.dim),
                       join(", column ", *at % x.dim, " of x", as_given ? "" : ", once transformed,", " is ",
                            text_of(download(*backend_, x.data + *at, 1, options)[0]),
                            codes_residuals() ? " away from its centroid, and this index codes that residual; " : "; ",
                            encoder_.type->value_range_text()));
    }
    options.check_deadline();
    visit(first, lists, code_bytes > 0 ? codes.data() : reinterpret_cast<const uint8_t*>(x.data));
  });
}

std::vector<uint32_t> ListStore::slots_at(std::span<const int64_t> positions, const CallOptions& options) const {
  std::vector<uint32_t> found;
  std::span<const uint32_t> all;
  for (const int64_t position : positions) {
    if (position >= size_) continue;
    if (all.empty()) all = slots(options);
    found.push_back(all[position]);
  }
  return found;
}

void ListStore::write(const RowSource& source, std::span<const int64_t> positions, const CallOptions& options,
                      std::span<const int64_t> chosen) {
  const std::vector<uint32_t> replaced = slots_at(positions, options);
  Change change(*this, source.count());
  for_each_coded(source, chosen, value_range(), options,
                 [&](int64_t first, std::span<const int64_t> lists, const uint8_t* codes) {
                   std::vector<uint32_t> places(lists.size());
                   for (size_t i = 0; i < places.size(); ++i) {
                     places[i] = static_cast<uint32_t>(positions.empty() ? size_ + first + i : positions[first + i]);
                   }
                   change.append(lists, codes, places, options);
                 });
  change.erase(replaced);
  change.commit(size_ + source.count() - std::ssize(replaced));
}

void ListStore::write_coded(const CodedRows& rows, std::span<const int64_t> replacing) {
  const std::vector<uint32_t> replaced = slots_at(replacing);
  Change change(*this, std::ssize(rows.lists));
  change.append(rows);
  change.erase(replaced);
  change.commit(size_ + std::ssize(rows.lists) - std::ssize(replaced));
}

void ListStore::append_coded(int64_t expected, const std::function<CodedRows()>& next) {
  Change change(*this, expected);
  int64_t count = 0;
  for (CodedRows rows = next(); !rows.lists.empty(); rows = next()) {
    change.append(rows);
    count += std::ssize(rows.lists);
  }
  if (expected > 0 && count != expected) fail(Status::internal, count, " rows came for the lists, not ", expected);
  change.commit(size_ + count);
}

void ListStore::append_from(const ListStore& other) {
  Reader reader(other);
  append_coded(other.size(), [&] { return reader.next(other.size(), /*with_codes=*/true); });
}

void ListStore::retain(std::span<const uint32_t> mask) {
  const std::span<const uint32_t> all = slots();
  std::vector<uint32_t> gone = left_out(mask, size_);
  for (uint32_t& position : gone) position = all[position];
  Change change(*this, 0);
  change.erase(gone);
  change.commit(size_, rank_words(mask));
  size_t end = 0;
  for (size_t position = 0; position < slots_.size(); ++position) {
    slots_[end] = slots_[position];
    end += has_position(mask.data(), static_cast<int64_t>(position)) ? 1 : 0;
  }
  slots_.resize(end);
  size_ = std::ssize(slots_);
}

void ListStore::truncate(int64_t size) noexcept {
  try {
    std::vector<uint32_t> mask(mask_words(size_), ~0U);
    clear_from(mask, size);
    if (size < size_) retry([&] { retain(mask); });
  } catch (const std::exception&) {
    poison_.set(true);
  }
}

void ListStore::renumber(std::span<const uint32_t> numbers) {
  drop_slots();
  Change(*this, 0).commit(size_, {}, numbers);
}

void ListStore::clear() {
  table_->clear();
  size_ = 0;
  poison_.set(false);
  drop_slots();
}

void ListStore::trim() {
  drop_slots();
  if (size_ == 0) return clear();
  Change change(*this, 0);
  change.compact();
  change.commit(size_);
}

std::vector<uint32_t> ListStore::Reader::next_slots(int64_t most, std::vector<int64_t>& lists) {
  const ListTable& table = *store_.table_;
  const Chunks chunks = chunks_of(*store_.backend_, most, store_.view_.quantizer.bytes() + kSlotBytes);
  std::vector<uint32_t> slots;
  while (slots.size() < chunks.size() && list_ < table.count()) {
    if (row_ == table.size(list_)) {
      ++list_;
      row_ = 0;
    } else {
      slots.push_back(table.slot(list_, row_++));
      lists.push_back(list_);
    }
  }
  return slots;
}

CodedRows ListStore::Reader::next(int64_t most, bool with_codes) {
  std::vector<int64_t> lists;
  const std::vector<uint32_t> slots = next_slots(most, lists);
  CodedRows rows = slots.empty() ? CodedRows() : store_.read(slots, with_codes);
  rows.lists = std::move(lists);
  return rows;
}

CodedRows ListStore::read(std::span<const uint32_t> slots, bool with_codes) const {
  const size_t code_bytes = with_codes ? slots.size() * view_.quantizer.bytes() : 0;
  const Temporary<uint32_t> positions(*backend_, slots.size());
  const Temporary<uint8_t> codes(*backend_, code_bytes);
  backend_->lists().read(lists(), slots, {positions.data(), codes.data(), nullptr});
  CodedRows rows;
  rows.positions = download(*backend_, positions.data(), slots.size());
  if (with_codes) rows.codes = download(*backend_, codes.data(), code_bytes);
  return rows;
}

std::span<const uint32_t> ListStore::slots(const CallOptions& options) const {
  const std::lock_guard lock(slots_mutex_);
  if (!slots_.empty() || size_ == 0) return slots_;
  try {
    reserve_slots(size_);
    slots_.resize(size_);
    Reader reader(*this);
    for (int64_t done = 0; done < size_;) {
      options.check_deadline();
      std::vector<int64_t> lists;
      const std::vector<uint32_t> some = reader.next_slots(size_, lists);
      const CodedRows rows = read(some, /*with_codes=*/false);
      for (size_t i = 0; i < some.size(); ++i) slots_[rows.positions[i]] = some[i];
      done += std::ssize(some);
    }
  } catch (...) {
    drop_slots();
    throw;
  }
  return slots_;
}

void ListStore::reserve_slots(size_t count) const {
  if (count <= slots_.capacity()) return;
  const size_t capacity = std::max(count, slots_.capacity() + slots_.capacity() / 4);
  Charge charge = charge_host(backend_, Purpose::ids, sizeof(uint32_t) * capacity);
  slots_.reserve(capacity);
  slots_charge_ = std::move(charge);
}

void ListStore::drop_slots() const noexcept {
  slots_ = std::vector<uint32_t>();
  slots_charge_ = {};
}

void ListStore::gather(std::span<const int64_t> positions, float* out) const {
  const std::span<const uint32_t> all = slots();
  const Chunks chunks = chunks_of(*backend_, std::ssize(positions), sizeof(float) * dim() + kSlotBytes);
  const Temporary<float> vectors(*backend_, chunks.size() * dim());
  chunks.for_each([&](int64_t first, int64_t count) {
    std::vector<uint32_t> some(count);
    for (int64_t i = 0; i < count; ++i) some[i] = all[positions[first + i]];
    backend_->lists().read(lists(), some, {nullptr, nullptr, vectors.data()});
    backend_->copy(out + first * dim(), vectors.data(), sizeof(float) * count * dim(), {});
  });
}

std::vector<int64_t> ListStore::lists_at(std::span<const int64_t> positions) const {
  const std::vector<uint32_t> owners = table_->lists_of_pages();
  std::vector<int64_t> lists(positions.size());
  std::ranges::transform(slots_at(positions), lists.begin(), [&](uint32_t slot) { return owners[slot / kPageRows]; });
  return lists;
}

std::vector<uint8_t> ListStore::codes_at(std::span<const int64_t> positions) const {
  const std::vector<uint32_t> wanted = slots_at(positions);
  const int64_t count = std::ssize(wanted);
  std::vector<uint8_t> codes;
  chunks_of(*backend_, count, view_.quantizer.bytes() + kSlotBytes).for_each([&](int64_t done, int64_t length) {
    const CodedRows rows = read(std::span(wanted).subspan(done, length), /*with_codes=*/true);
    codes.insert(codes.end(), rows.codes.begin(), rows.codes.end());
  });
  return codes;
}

std::vector<int64_t> ListStore::places() const {
  std::vector<int64_t> places(size_);
  Reader reader(*this);
  int64_t place = -1;
  for (CodedRows rows; !(rows = reader.next(size_, /*with_codes=*/false)).lists.empty();) {
    for (size_t i = 0; i < rows.lists.size(); ++i)
      places[rows.positions[i]] = place = std::max(place + 1, rows.lists[i] << 32);
  }
  return places;
}

void ListStore::encode(const RowSource& source, const std::function<void(int64_t, const CodedRows&)>& visit) const {
  for_each_coded(source, {}, value_range(), {},
                 [&](int64_t first, const std::vector<int64_t>& lists, const uint8_t* codes) {
                   visit(first, {lists, {}, download(*backend_, codes, lists.size() * view_.quantizer.bytes())});
                 });
}

void ListStore::decode(const CodedRows& rows, float* out) const {
  const size_t code_bytes = view_.quantizer.bytes();
  const Chunks chunks = chunks_of(*backend_, std::ssize(rows.lists), sizeof(float) * dim() + code_bytes + kSlotBytes);
  const Temporary<int64_t> labels(*backend_, chunks.size());
  const Temporary<uint8_t> codes(*backend_, chunks.size() * code_bytes);
  const Temporary<float> vectors(*backend_, chunks.size() * dim());
  chunks.for_each([&](int64_t first, int64_t count) {
    backend_->copy(labels.data(), &rows.lists[first], sizeof(int64_t) * count, {});
    backend_->copy(codes.data(), &rows.codes[first * code_bytes], count * code_bytes, {});
    backend_->lists().decode(view_.quantizer, codes.data(), view_.residual ? centroids_.get() : nullptr, labels.data(),
                             {vectors.data(), count, dim()});
    backend_->copy(out + first * dim(), vectors.data(), sizeof(float) * count * dim(), {});
  });
}

std::vector<uint8_t> ListStore::query_codes(const Search& search, std::span<const int64_t> lists) const {
  const CallOptions& options = search.options;
  const int64_t probes = std::ssize(lists) / search.queries.count;
  std::vector<float> queries(search.queries.count * dim());
  RowSource(search.queries)
      .for_each(*backend_, 0, RowSource::NotFinite::pass, options, [&](int64_t first, const Dense& x) {
        backend_->copy(&queries[first * dim()], x.data, sizeof(float) * x.values(), options);
      });
  // A probe with no list, as each of a query with NaN is, gets a code that nothing reads.
  std::vector<float> repeated(lists.size() * dim());
  std::vector<int64_t> homes(lists.size());
  for (int64_t i = 0; i < std::ssize(lists); ++i) {
    if (lists[i] < 0) continue;
    homes[i] = lists[i];
    std::ranges::replace_copy_if(
        std::span(queries).subspan(i / probes * dim(), dim()), &repeated[i * dim()],
        [](float value) { return !std::isfinite(value); }, 0.0F);
  }
  const size_t bytes = view_.quantizer.bytes();
  std::vector<uint8_t> codes(lists.size() * bytes);
  for_each_coded(Rows::dense(repeated.data(), std::ssize(lists), dim()), homes, std::nullopt, options,
                 [&](int64_t first, const std::vector<int64_t>& some, const uint8_t* made) {
                   backend_->copy(&codes[first * bytes], made, some.size() * bytes, options);
                 });
  return codes;
}

void ListStore::scan(const Search& search, uint32_t probes, const ScanLimit& limit, std::span<const int64_t> chosen,
                     const HammingFilter& hamming) const {
  const Temporary<int64_t> resident(*backend_, chosen.size(), search.options);
  if (!chosen.empty()) backend_->copy(resident.data(), chosen.data(), chosen.size_bytes(), search.options);
  backend_->lists().search(
      lists(), {static_cast<uint32_t>(size_), probes, table_->max_pages(probes), limit, resident.data(), hamming},
      search);
}

void ListStore::search(const Search& search, int64_t probes, const ScanLimit& limit, uint32_t ht,
                       std::span<const int64_t> chosen) const {
  const auto probed = static_cast<uint32_t>(std::min<int64_t>(probes, table_->count()));
  if (ht == 0) return scan(search, probed, limit, chosen, {});
  const size_t query_bytes = probed * (sizeof(float) * dim() + kSlotBytes);
  chunks_of(*backend_, search.queries.count, query_bytes).for_each([&](int64_t first, int64_t count) {
    const Search part = search.slice(first, count);
    std::vector<int64_t> lists(count * probed);
    if (chosen.empty()) {
      Search nearest;
      nearest.queries = part.queries;
      nearest.k = probed;
      nearest.labels = lists.data();
      nearest.options = search.options;
      centroids_->search(nearest);
    } else {
      std::copy_n(&chosen[first * probed], lists.size(), lists.begin());
    }
    const std::vector<uint8_t> codes = query_codes(part, lists);
    const Temporary<uint8_t> resident(*backend_, codes.size(), search.options);
    backend_->copy(resident.data(), codes.data(), codes.size(), search.options);
    scan(part, probed, limit, lists, {ht, resident.data()});
  });
}

}  // namespace nearside
