#include "core/graph/node_store.hpp"

#include <cstring>
#include <numeric>

#include "core/backend/host_results.hpp"
#include "core/backend/unfit_value.hpp"
#include "core/graph/graph_context.hpp"
#include "core/quantize/rabitq_code.hpp"

namespace nearside {
namespace {

/// Decoders may load a little past the end of a code.
constexpr size_t kArraySlack = 64;

size_t centre_bytes(int dim) { return round_up(Geometry::of(dim).row_bytes(), 256); }

/// In the terms of rabitq_code.hpp, with c for the centre, the bias is |r|^2 - |s u|^2 for L2, and (r - s u) . c for
/// the inner product.
RabitqTail tail_of(const Quantizer& encoder, Metric metric, const uint8_t* code) {
  const RabitqCode layout = RabitqCode::of(encoder.format);
  const RabitqFactors factors = layout.factors(code);
  const float step = layout.step(factors);
  double sum = 0;
  for (int group = 0; group < layout.groups(); ++group) {
    const uint64_t extras = layout.extras(code, group);
    for (int i = 0; i < 8 && 8 * group + i < layout.dim; ++i) {
      const double value = double{step} * layout.odd_level(code[group] >> i, static_cast<uint32_t>(extras >> 8 * i));
      const double centre = encoder.trained[8 * group + i];
      sum += metric == Metric::l2 ? value * value : (value + centre / 2) * centre;
    }
  }
  const double bias = (metric == Metric::l2 ? factors.add : factors.add / -2.0) - sum;
  return {step, static_cast<float>(std::clamp<double>(bias, -FLT_MAX, FLT_MAX))};
}

}  // namespace

std::vector<int32_t> run_of_nodes(int64_t first, int64_t count) {
  std::vector<int32_t> nodes(count);
  std::iota(nodes.begin(), nodes.end(), static_cast<int32_t>(first));
  return nodes;
}

uint32_t NodeStore::stride_of(Backend& backend, const Quantizer& encoder) {
  if (encoder.is_float32()) return backend.graphs().int8_bytes(encoder.format.dim);
  if (encoder.is_rabitq()) return static_cast<uint32_t>(round_up(encoder.format.bytes(), 4) + sizeof(RabitqTail));
  return static_cast<uint32_t>(round_up(encoder.format.stored_bytes(), 4));
}

NodeStore::NodeStore(const std::shared_ptr<Backend>& backend, Metric metric, const Quantizer& encoder)
    : backend_(backend), dim_(encoder.format.dim), metric_(metric), stride_(stride_of(*backend, encoder)) {
  if (encoder.is_float32()) {
    tiles_.emplace(backend, dim_, metric, /*read_by_key=*/true);
  } else {
    coder_ = std::make_shared<const ListStore>(ListStore::with_one_list(backend, metric, encoder));
  }
  if (!encoder.is_rabitq()) return;
  std::vector<float> centre = encoder.trained;
  centre.resize(centre_bytes(dim_) / sizeof(float));
  centre_ = resident_copy<float>(*backend, centre, Purpose::rows);
}

NodeStore::NodeStore(const TileStore& rows) : NodeStore(rows.backend(), rows.metric(), Quantizer::floats(rows.dim())) {
  tiles_ = rows;
  if (rows.size() > 0) write_int8({}, rows.size());
}

Footprint NodeStore::footprint(Backend& backend, Metric metric, const Quantizer& encoder, int64_t rows) {
  const int dim = encoder.format.dim;
  const size_t stride = stride_of(backend, encoder);
  const size_t array = stride * rows > 0 ? round_up(stride * rows + kArraySlack, 256) : 0;
  const bool has_centre = encoder.is_float32() ? array > 0 : encoder.is_rabitq();
  return Footprint{array + (has_centre ? centre_bytes(dim) : 0), 0} +
         (encoder.is_float32() ? TileStore::footprint(backend, dim, rows, /*read_by_key=*/true)
                               : ListStore::footprint(backend, metric, 1, encoder, 0));
}

NodeStore::Pinned NodeStore::pin(bool outlives_call) const {
  Pinned pinned;
  NodeVectors& view = pinned.view;
  if (tiles_) {
    pinned.tiles = tiles_->pin(outlives_call, /*by_key=*/true);
    view.store = pinned.tiles.view;
  } else {
    view.store = {.geometry = Geometry::of(dim_), .metric = metric_, .keys = static_cast<uint32_t>(keys_)};
    view.coded = true;
    view.quantizer = coder_->pin(outlives_call).lists.view.quantizer;
    view.estimates = coder_->encoder().is_rabitq();
  }
  view.centre = centre_ ? centre_->as<float>() : nullptr;
  const Mirrored<uint32_t>::Resident offsets = offsets_.resident(outlives_call);
  pinned.offsets = offsets;
  view.codes = {array_ ? array_->as<uint8_t>() : nullptr, stride_, offsets.get()};
  return pinned;
}

std::unique_ptr<Buffer> NodeStore::allocate(int64_t rows) const {
  return rows > 0 ? backend_->make_buffer(round_up(stride_ * rows + kArraySlack, 256), Purpose::rows) : nullptr;
}

void NodeStore::move_rows(std::span<const int32_t> nodes, int64_t capacity) {
  std::shared_ptr<Buffer> array = allocate(capacity);
  if (!nodes.empty()) {
    Pinned pinned = pin(/*outlives_call=*/false);
    pinned.view.coded = true;
    backend_->graphs().pack(pinned.view, nodes, array->as<uint8_t>());
  }
  array_ = std::move(array);
  capacity_ = capacity;
  used_ = keys_ = std::ssize(nodes);
  offsets_ = {};
}

int64_t NodeStore::take_rows(std::span<const int64_t> keys, int64_t count) {
  if (used_ + count > capacity_) {
    const int64_t roomy = keys_ + keys_ / 4;
    const bool spare = 8 * static_cast<size_t>(roomy) * stride_ <= backend_->room();
    move_rows(run_of_nodes(0, keys_), std::max(keys_ + count, spare ? roomy : 0));
  }
  const int64_t first = std::exchange(used_, used_ + count);
  const int64_t old_keys = keys_;
  keys_ = keys.empty() ? keys_ + count : std::max(keys_, std::ranges::max(keys) + 1);
  if (used_ == keys_) return first;
  offsets_.reserve(backend_, capacity_, Purpose::rows, /*ahead=*/false);
  offsets_.resize(keys_);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t key = keys.empty() ? old_keys + i : keys[i];
    offsets_.edit(key) = static_cast<uint32_t>(first + i - key);
  }
  return first;
}

void NodeStore::write_codes(std::span<const uint8_t> codes, std::span<const int64_t> keys) {
  const size_t bytes = coder_->encoder().format.bytes();
  const auto count = static_cast<int64_t>(codes.size() / bytes);
  const int64_t first = take_rows(keys, count);
  std::vector<uint8_t> padded(count * stride_);
  for_each_node(count, [&](int64_t i) {
    std::copy_n(&codes[i * bytes], bytes, &padded[i * stride_]);
    if (!coder_->encoder().is_rabitq()) return;
    const RabitqTail tail = tail_of(coder_->encoder(), metric_, &codes[i * bytes]);
    std::memcpy(&padded[(i + 1) * stride_ - sizeof tail], &tail, sizeof tail);
  });
  array_->write(first * stride_, std::as_bytes(std::span(padded)));
}

void NodeStore::refit() {
  Pinned pinned{.tiles = tiles_->pin(/*outlives_call=*/false, /*by_key=*/true)};
  const StoreView& store = pinned.view.store = pinned.tiles.view;
  const int64_t capacity = std::max<int64_t>(capacity_, store.keys);
  const std::shared_ptr<Buffer> array = used_ == 0 && capacity == capacity_ ? array_ : allocate(capacity);
  const std::shared_ptr<Buffer> centre = backend_->make_buffer(centre_bytes(dim_), Purpose::rows);
  backend_->copy(centre->data(), store.centering.centre, store.geometry.row_bytes(), {});
  pinned.view.centre = centre->as<float>();
  pinned.view.codes.stride = stride_;
  std::vector<int32_t> nodes = run_of_nodes(0, store.keys);
  if (dead_keys_ > 0) {  // A dead key has no row, so another's fills its place.
    const auto is_dead = [&](int32_t node) { return !is_live(node); };
    std::ranges::replace_if(nodes, is_dead, int32_t{*std::ranges::find_if_not(nodes, is_dead)});
  }
  backend_->graphs().pack(pinned.view, nodes, array->as<uint8_t>());
  array_ = array;
  centre_ = centre;
  capacity_ = capacity;
  used_ = keys_ = store.keys;
  offsets_ = {};
}

void NodeStore::write_int8(std::span<const int64_t> keys, int64_t count) {
  if (stride_ == 0) {
    keys_ = keys.empty() ? keys_ + count : std::max(keys_, std::ranges::max(keys) + 1);
    return;
  }
  rows_until_refit_ -= count;
  if (rows_until_refit_ <= 0) {
    rows_until_refit_ = tiles_->size();
    if (!centre_) return refit();
    if (if_memory_allows([&] { refit(); })) return;
  }
  const std::vector<int32_t> nodes = keys.empty() ? run_of_nodes(keys_, count) : nodes_of(keys);
  const int64_t first = take_rows(keys, count);
  backend_->graphs().pack(pin(/*outlives_call=*/false).view, nodes, array_->as<uint8_t>() + first * stride_);
}

void NodeStore::write(const RowSource& rows, std::span<const int64_t> keys, const CallOptions& options) {
  if (tiles_) {
    tiles_->write(rows, keys, options);
    return write_int8(keys, rows.count());
  }
  if (keys_ == 0) reserve(rows.count());
  // The coder reads the rows on the default stream, so those of another stream are first brought to the host.
  std::vector<float> values;
  rows.for_each(*backend_, 0, RowSource::NotFinite::refuse, options, [&](int64_t first, const Dense& chunk) {
    options.check_deadline();
    if (options.stream) values = download(*backend_, chunk.data, chunk.values(), options);
    const auto store = [&](int64_t done, const CodedRows& coded) {
      write_codes(coded.codes, keys.empty() ? keys : keys.subspan(first + done, coded.lists.size()));
    };
    UnfitValue::renumbering(
        [&] { coder_->encode(options.stream ? Rows::dense(values.data(), chunk.count, dim_) : chunk.rows(), store); },
        [&](int64_t row) { return first + row; });
  });
}

void NodeStore::erase(std::span<const int64_t> keys) {
  if (tiles_) tiles_->erase(keys);
  dead_.resize(mask_words(keys_));
  for (const int64_t key : keys) dead_.edit(key / 32) |= 1U << key % 32;
  dead_keys_ += std::ssize(keys);
}

void NodeStore::compact_keys(const RowKeys& keys) {
  if (stride_ > 0) move_rows(nodes_of(keys.keys_from(0, keys.size())), std::min(capacity_, 2 * keys.size()));
  if (tiles_) tiles_->compact_keys(keys);
  keys_ = keys.size();
  dead_ = {};
  dead_keys_ = 0;
}

bool NodeStore::wants_merge(MergeGoal goal) const {
  return goal == MergeGoal::trim || (tiles_ && tiles_->wants_merge(goal));
}

bool NodeStore::merge(MergeGoal goal) {
  if (tiles_ && tiles_->merge(goal)) return true;
  if (goal != MergeGoal::trim || stride_ == 0 || capacity_ == keys_) return false;
  if (tiles_ && keys_ == 0) {
    centre_.reset();
    rows_until_refit_ = 0;
  }
  return if_memory_allows([&] { move_rows(run_of_nodes(0, keys_), keys_); });
}

void NodeStore::clear() {
  if (tiles_) tiles_->clear();
  move_rows({}, 0);
  dead_ = {};
  if (tiles_) centre_.reset();
  dead_keys_ = rows_until_refit_ = 0;
}

void NodeStore::reserve(int64_t rows) {
  if (tiles_) tiles_->reserve(rows);
  if (stride_ > 0 && rows + dead_keys_ > capacity_) move_rows(run_of_nodes(0, keys_), rows + dead_keys_);
}

std::vector<uint8_t> NodeStore::read_codes(std::span<const int64_t> keys) const {
  const size_t bytes = coder_->encoder().format.bytes();
  std::vector<uint8_t> codes(keys.size() * bytes);
  const Pinned pinned = pin(/*outlives_call=*/false);
  const Chunks chunks = chunks_of(*backend_, std::ssize(keys), stride_);
  const std::unique_ptr<Buffer> packed = backend_->make_buffer(chunks.size() * stride_, Purpose::scratch);
  chunks.for_each([&](int64_t first, int64_t count) {
    backend_->graphs().pack(pinned.view, nodes_of(keys.subspan(first, count)), packed->as<uint8_t>());
    const std::vector<uint8_t> padded = download(*backend_, packed->as<uint8_t>(), count * stride_);
    for (int64_t i = 0; i < count; ++i) std::copy_n(&padded[i * stride_], bytes, &codes[(first + i) * bytes]);
  });
  return codes;
}

void NodeStore::read(std::span<const int64_t> keys, float* out) const {
  if (tiles_) return tiles_->read(keys, out);
  backend_->graphs().gather(pin(/*outlives_call=*/true).view, nodes_of(keys), out);
}

void NodeStore::search(const Search& search) const {
  if (tiles_) return tiles_->search(search);
  if (search.masks.size() <= 1) return scan_codes(search, search.masks.empty() ? RowMask() : search.masks[0]);
  for (int64_t query = 0; query < search.queries.count; ++query)
    scan_codes(search.slice(query, 1), search.masks[query]);
}

/// Decodes the selected rows a chunk at a time, and searches each chunk exactly. RaBitQ codes are scanned as a list.
void NodeStore::scan_codes(const Search& search, const RowMask& mask) const {
  const uint32_t* words = mask.resident != nullptr ? mask.resident : mask.host;
  const HostCopy allowed(*backend_, words, words != nullptr ? static_cast<int64_t>(mask_words(keys_)) : 0);
  std::vector<int64_t> keys = words != nullptr ? members_of(allowed.span()) : run_of(0, keys_);
  std::erase_if(keys, [&](int64_t key) { return key >= keys_ || !is_live(key); });

  const int64_t queries = search.queries.count;
  std::vector<std::vector<Key>> best(queries);
  const Pinned pinned = pin(/*outlives_call=*/true);
  const Chunks chunks = chunks_of(*backend_, std::ssize(keys), 2 * sizeof(float) * dim_);
  const Temporary<float> decoded(*backend_, pinned.view.estimates ? 0 : chunks.size() * dim_);
  chunks.for_each([&](int64_t first, int64_t count) {
    const auto some = std::span(keys).subspan(first, count);
    Search part{.queries = search.queries, .k = std::min(search.k, count), .options = search.options.stops()};
    std::vector<float> distances(queries * part.k);
    std::vector<int64_t> labels(distances.size());
    part.distances = distances.data();
    part.labels = labels.data();
    if (pinned.view.estimates) {
      ListStore list = ListStore::with_one_list(backend_, metric_, coder_->encoder());
      list.append_coded({std::vector<int64_t>(count), {}, read_codes(some)});
      list.search(part);
    } else {
      backend_->graphs().gather(pinned.view, nodes_of(some), decoded.data());
      TileStore::of(backend_, Rows::dense(decoded.data(), count, dim_), metric_).search(part);
    }
    for (int64_t query = 0; query < queries; ++query) {
      std::vector<Key>& own = best[query];
      const auto earlier = std::ssize(own);
      for (int64_t i = query * part.k; i < (query + 1) * part.k && labels[i] >= 0; ++i)
        own.push_back(make_key(metric_, distances[i], static_cast<uint32_t>(some[labels[i]])));
      std::ranges::inplace_merge(own, own.begin() + earlier);
      own.resize(std::min<size_t>(own.size(), search.k));
    }
  });
  for (int64_t query = 0; query < queries; ++query) write_results(search, metric_, query, best[query]);
}

StoreStatistics NodeStore::statistics() const {
  return tiles_ ? tiles_->statistics() : StoreStatistics{.dead_rows = used_ - keys_ + dead_keys_};
}

}  // namespace nearside
