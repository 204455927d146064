#include "core/indexes/ivf.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/backend/backend_memory.hpp"
#include "core/backend/host_copy.hpp"
#include "core/indexes/codes_index.hpp"
#include "core/indexes/flat.hpp"
#include "core/quantize/kmeans.hpp"

namespace nearside {
namespace {

constexpr int kCentroidRounds = 10;

/// A record is the number of a list, and then a code.
CodedRows coded_rows(const Records& records, std::span<const int64_t> positions) {
  CodedRows rows{std::vector<int64_t>(records.count()),
                 {positions.begin(), positions.end()},
                 records.columns(sizeof(int64_t), records.width - sizeof(int64_t)).bytes};
  for (int64_t i = 0; i < records.count(); ++i) std::memcpy(&rows.lists[i], records[i].data(), sizeof(int64_t));
  return rows;
}

std::vector<float> values_of(const RowStore& centroids, int dim) {
  std::vector<float> values(centroids.size() * dim);
  centroids.read(0, centroids.size(), values.data());
  return values;
}

}  // namespace

Ivf::Ivf(std::shared_ptr<Backend> backend, Shape shape, std::shared_ptr<Index> quantizer)
    : CodedEngine(std::move(backend), shape.encoder, shape.metric),
      nlist_(shape.lists),
      by_residual_(shape.residual),
      quantizer_(std::move(quantizer)),
      ids_(this->backend(), /*searchable=*/false) {
  require(nlist_ >= 1 && nlist_ <= kMaxClusters, "nlist is ", nlist_, "; it must be from 1 to ", kMaxClusters);
  require(quantizer_->dim() == dim(), "quantizer has ", quantizer_->dim(), " dimensions; it must have d = ", dim());
  require_screened(centroid_metric());
  if (dim() == 0 || !shape.encoder.is_trained()) return;
  if (const GivenCentroids given = given_centroids(); given.rows) {
    store_ = make_store(given.rows, std::move(shape.encoder));
    quantizer_changes_ = given.changes;
    trained_ = true;
  }
}

std::unique_ptr<ListStore> Ivf::make_store(std::shared_ptr<const RowStore> centroids, Quantizer encoder) const {
  auto store = std::make_unique<ListStore>(backend(), metric(), std::move(centroids), std::move(encoder), by_residual_);
  if (reserved_ > 0) store->reserve(reserved_);
  return store;
}

Ivf::GivenCentroids Ivf::given_centroids(const Deadline& deadline) const {
  GivenCentroids given;
  std::vector<float> values;
  const auto read = [&](const Engine& engine) {
    given.changes = quantizer_->changes();
    if (engine.size() != nlist_) return;
    if (engine.backend() == backend()) given.rows = engine.share_rows();
    if (!given.rows) {
      values.resize(nlist_ * dim());
      engine.reconstruct_run(0, nlist_, values.data());
    }
  };
  quantizer_->read(read, deadline);
  if (values.empty()) return given;
  std::unique_ptr<RowStore> own = backend()->make_store(dim(), centroid_metric());
  own->write(Rows::dense(values.data(), nlist_, dim()), {}, {});
  given.rows = std::move(own);
  return given;
}

std::shared_ptr<ListStore> Ivf::current_store() const {
  if (!quantizer_has_changed()) return store_;
  const GivenCentroids given = given_centroids();
  require(given.rows != nullptr, "the quantizer no longer holds nlist = ", nlist_,
          " centroids; fill it, or train the index again");
  return std::make_shared<ListStore>(backend(), metric(), given.rows, store_->encoder(), by_residual_);
}

void Ivf::fill(const Deadline& deadline, const IdColumn::Step& step) {
  if (pin_) return step();
  quantizer_->read([&](const Engine& /*engine*/) { pin_.emplace(*quantizer_); }, deadline);
  try {
    store_ = current_store();
    quantizer_changes_ = quantizer_->changes();
    step();
  } catch (...) {
    pin_.reset();
    throw;
  }
  if (size() == 0) pin_.reset();
}

void Ivf::train(const RowSource& rows, const CallOptions& options) {
  Quantizer encoder = settings_;
  const GivenCentroids given = given_centroids(options.deadline);
  std::shared_ptr<const RowStore> centroids = given.rows;
  const int64_t count = rows.count();
  require(centroids || count >= nlist_, "n is ", count, ", too few to train ", nlist_,
          " lists; give at least one vector for each list, and better 40 or more, or use fewer lists");
  require_enough_to_train(count);
  std::shared_ptr<RowStore> learnt;
  if (const int64_t most = std::max(centroids ? 0 : kPointsPerCentroid * nlist_, encoder.max_rows()); most > 0) {
    Random random(kDefaultSeed);
    const Sample sample = Sample::draw(*backend(), rows, most, random, options);
    if (!centroids) centroids = learnt = learn_centroids(sample.dense(), random, options);
    if (encoder.trained_size() > 0) learn_encoder(encoder, sample.dense(), *centroids, random, options);
  }
  std::unique_ptr<ListStore> store = make_store(centroids, std::move(encoder));
  if (learnt) quantizer_->set_centroids(learnt, backend(), options);  // The last step that can fail.
  quantizer_changes_ = given.changes + (learnt ? 1 : 0);
  store_ = std::move(store);
  trained_ = true;
}

bool Ivf::copy_training(const Engine& model) {
  const auto* like = dynamic_cast<const Ivf*>(&model);
  if (like == nullptr || like->settings_.format != settings_.format || like->nlist_ != nlist_ ||
      like->by_residual_ != by_residual_ || like->centroid_metric() != centroid_metric()) {
    return false;
  }
  const std::shared_ptr<RowStore> centroids =
      copy_store(*like->store_->centroids(), *backend(), dim(), centroid_metric());
  // A quantizer that several indexes share may have them already, and be pinned.
  const GivenCentroids given = given_centroids();
  const bool held = given.rows && values_of(*given.rows, dim()) == values_of(*centroids, dim());
  std::unique_ptr<ListStore> store = make_store(held ? given.rows : centroids, like->encoder());
  if (!held) quantizer_->set_centroids(centroids, backend(), {});
  quantizer_changes_ = given.changes + (held ? 0 : 1);
  store_ = std::move(store);
  trained_ = true;
  return true;
}

std::shared_ptr<RowStore> Ivf::learn_centroids(const Dense& points, Random& random, const CallOptions& options) const {
  std::optional<Sample> fewer;
  if (const int64_t most = kPointsPerCentroid * nlist_; points.count > most) {
    fewer = pick_points(*backend(), points, most, random);
  }
  const Dense& used = fewer ? fewer->dense() : points;
  const KMeansSettings settings{.clusters = nlist_,
                                .rounds = kCentroidRounds,
                                .metric = centroid_metric(),
                                .spherical = centroid_metric() == Metric::inner_product,
                                .whole_numbers = settings_.is_binary()};
  const Sample centroids = pick_points(*backend(), used, nlist_, random);
  run_kmeans(*backend(), used, centroids.dense(), settings, random, options);
  std::shared_ptr<RowStore> store = backend()->make_store(dim(), centroid_metric());
  store->write(centroids.dense().rows(), {}, {});
  return store;
}

/// Overwrites the points.
void Ivf::learn_encoder(Quantizer& encoder, const Dense& points, const RowStore& centroids, Random& random,
                        const CallOptions& options) const {
  std::optional<Sample> fewer;
  if (points.count > encoder.max_rows()) fewer = pick_points(*backend(), points, encoder.max_rows(), random);
  const Dense& used = fewer ? fewer->dense() : points;
  if (by_residual_) {
    const auto labels = backend()->make_buffer(sizeof(int64_t) * used.count, Purpose::scratch);
    Search nearest;
    nearest.queries = used.rows();
    nearest.k = 1;
    nearest.labels = labels->as<int64_t>();
    nearest.options = options.stops();  // The sample is ordered on the default stream.
    centroids.search(nearest);
    backend()->dense().subtract(used, centroids, nearest.labels, {});
  }
  encoder.train(*backend(), used, random, options);
}

bool Ivf::quantizer_is_faithful() const {
  if (!store_) return true;
  bool faithful = false;
  quantizer_->read(
      [&](const Engine& engine) { faithful = quantizer_has_changed() || engine.reproduces(*store_->centroids()); });
  return faithful;
}

void Ivf::set_direct_map(DirectMap kind) {
  ids_.set_searchable(kind != DirectMap::none);
  direct_map_ = kind;
}

Footprint Ivf::footprint(int64_t rows) const {
  if (dim() == 0) return {};
  return ListStore::footprint(*backend(), metric(), nlist_, settings_, rows);
}

bool Ivf::set_parameter(std::string_view name, double value) const {
  if (CodedEngine::set_parameter(name, value)) return true;
  if (name == "nprobe") {
    require(value >= 1, "nprobe is ", value, "; it must be at least 1");
    nprobe = static_cast<uint64_t>(std::min<double>(value, kMaxRows));
  } else if (name == "max_codes") {
    require(value >= 0, "max_codes is ", value, "; it must be at least 0, which means no limit");
    max_codes = value <= kMaxRows ? static_cast<uint64_t>(value) : 0;
  } else {
    constexpr std::string_view kPrefix = "quantizer_";
    if (name.starts_with(kPrefix)) name.remove_prefix(kPrefix.size());
    return quantizer_->engine().set_parameter(name, value);
  }
  return true;
}

void Ivf::append(int64_t count, std::span<const int64_t> ids, const Deadline& deadline,
                 const IdColumn::Step& write_rows) {
  const std::vector<int64_t> unused = ids.empty() ? ids_.unused(size(), count) : std::vector<int64_t>();
  fill(deadline, [&] { ids_.append(size(), count, ids.empty() ? unused : ids, write_rows); });
  ++version_;
}

void Ivf::add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  append(rows.count(), ids, options.deadline, [&] { store_->write(rows, {}, options); });
}

void Ivf::add_to_lists(const RowSource& rows, std::span<const int64_t> ids, std::span<const int64_t> lists,
                       const CallOptions& options) {
  for (size_t i = 0; i < lists.size(); ++i) {
    require(lists[i] >= 0 && lists[i] < nlist_, "precomputed_idx[", i, "] is ", lists[i], "; it must be from 0 to ",
            nlist_ - 1);
  }
  append(rows.count(), ids, options.deadline, [&] { store_->write(rows, {}, options, lists); });
}

void Ivf::load(int64_t expected, const std::vector<int64_t>& ids, const std::function<CodedRows()>& next) {
  fill({}, [&] { store_->append_coded(expected, next); });
  ++version_;
  // Ids that are the positions in another order become the positions, as wrappers need.
  std::vector<bool> seen(ids.size());
  for (const int64_t id : ids) {
    if (id < 0 || id >= std::ssize(ids) || seen[id]) {
      return ids_.assign(ids);
    }
    seen[id] = true;
  }
  if (!ids.empty()) store_->renumber(std::vector<uint32_t>(ids.begin(), ids.end()));
}

void Ivf::take_from(const Ivf& other, const Wanted& wanted, int64_t shift) {
  const auto lists_by = [](const Ivf& ivf, const Ivf& quantizer) {
    return layer_of<Ivf>(*ivf.quantizer_) == &quantizer;
  };
  require(!lists_by(*this, other) && !lists_by(other, *this), "one of the two indexes is the other's quantizer");
  const auto centroids_of = [](const Ivf& ivf) { return values_of(*ivf.current_store()->centroids(), ivf.dim()); };
  require(encoder().format == other.encoder().format && encoder().tables() == other.encoder().tables() &&
              metric() == other.metric() && by_residual_ == other.by_residual_ &&
              centroids_of(*this) == centroids_of(other),
          "the two indexes differ in their centroids, codes or metric; train one and clone it");
  if (other.size() == 0) return;
  const size_t bytes = encoder().format.bytes();
  const int64_t* given = other.ids().values;
  CodedRows taken;
  std::vector<int64_t> ids;
  ListStore::Reader reader(*other.store_);
  int64_t list = -1;
  int64_t place = 0;
  for (CodedRows rows; !(rows = reader.next(other.size(), /*with_codes=*/true)).lists.empty();) {
    for (size_t i = 0; i < rows.lists.size(); ++i) {
      place = std::exchange(list, rows.lists[i]) == rows.lists[i] ? place + 1 : 0;
      const int64_t id = given != nullptr ? given[rows.positions[i]] : rows.positions[i];
      if (!wanted(list, place, id)) continue;
      require(!__builtin_add_overflow(id, shift, &ids.emplace_back()), "id ", id, " plus ", shift, " overflows");
      require(shift == 0 || ids.back() != -1, "id ", id, " plus ", shift, " is -1, which stands for no result");
      taken.lists.push_back(list);
      taken.positions.push_back(static_cast<uint32_t>(size() + std::ssize(taken.positions)));
      std::copy_n(&rows.codes[i * bytes], bytes, std::back_inserter(taken.codes));
    }
  }
  if (!ids.empty()) append(std::ssize(ids), ids, {}, [&] { store_->write_coded(taken); });
}

void Ivf::search_lists(const Search& search, std::span<const int64_t> lists, int64_t count, bool as_places) const {
  std::vector<int64_t> chosen(lists.begin(), lists.end());
  for (int64_t query = 0; query < search.queries.count; ++query) {
    const std::span own = std::span(chosen).subspan(query * count, count);
    std::ranges::sort(own, std::greater());
    require(own[0] < nlist_, "query ", query, " is assigned to list ", own[0], "; the index has ", nlist_);
    const auto* values = reinterpret_cast<const float*>(search.queries.row(query));
    const bool finite = search.queries.element != Element::f32 ||
                        std::all_of(values, values + dim(), [](float value) { return std::isfinite(value); });
    std::fill(finite ? std::unique(own.begin(), own.end()) : own.begin(), own.end(), -1);
  }
  Search labelled = search;
  if (ids_.column() != nullptr && !as_places) ids_.column()->label(labelled);
  store_->search(labelled, count, {}, polysemous_ht, chosen);
  if (!as_places || size() == 0) return;
  const std::vector<int64_t> places = store_->places();
  for (int64_t& label : std::span(search.labels, search.queries.count * search.k))
    label = label >= 0 ? places[label] : -1;
}

void Ivf::upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  const int64_t before = size();

  fill(options.deadline, [&] {
    ids_.upsert(before, ids, [&](std::span<const int64_t> positions) { store_->write(rows, positions, options); });
  });
  if (size() != before) ++version_;
}

void Ivf::retain(std::span<const uint32_t> mask, IdPolicy policy) {
  ids_.retain(size(), mask, policy == IdPolicy::keep_ids, [&] { store_->retain(mask); });
  if (size() == 0) pin_.reset();
  ++version_;
}

void Ivf::clear() {
  CodedEngine::clear();
  ids_.clear();
  pin_.reset();
}

void Ivf::reserve(int64_t rows) {
  ids_.reserve(rows, [&] { CodedEngine::reserve(rows); });
}

void Ivf::trim() {
  CodedEngine::trim();
  ids_.trim();
}

void Ivf::search(const Search& search) const {
  const IvfParams ivf = search.params.ivf.value_or(IvfParams{nprobe, max_codes, false});
  require(ivf.nprobe > 0, "nprobe is 0; it must be at least 1");
  ScanLimit limit;
  if (ivf.max_codes > 0) {
    limit = {std::max<uint64_t>(ivf.max_codes, ivf.ensure_topk_full ? search.k : 0), ivf.ensure_topk_full};
  }
  Search labelled = search;
  if (const IdColumn* column = ids_.column()) column->label(labelled);
  store_->search(labelled, static_cast<int64_t>(std::clamp<uint64_t>(ivf.nprobe, 1, nlist_)), limit, polysemous_ht);
}

void Ivf::reconstruct(std::span<const int64_t> ids, float* out) const {
  if (const IdColumn* column = ids_.column()) return store_->gather(column->require_all(ids), out);
  for (const int64_t id : ids) require_position(id);
  store_->gather(ids, out);
}

size_t Ivf::list_bytes() const { return ceil_div(std::bit_width(static_cast<uint64_t>(nlist_ - 1)), 8); }

void Ivf::encode(const RowSource& rows, uint8_t* codes) const {
  static_assert(std::endian::native == std::endian::little);
  const size_t own = settings_.format.bytes();
  current_store()->encode(rows, [&](int64_t first, const CodedRows& coded) {
    std::vector<uint8_t> joined(coded.lists.size() * code_bytes());
    for (size_t i = 0; i < coded.lists.size(); ++i) {
      std::memcpy(&joined[i * code_bytes()], &coded.lists[i], list_bytes());
      std::memcpy(&joined[i * code_bytes() + list_bytes()], &coded.codes[i * own], own);
    }
    backend()->copy(codes + first * code_bytes(), joined.data(), joined.size(), {});
  });
}

void Ivf::decode(const uint8_t* codes, int64_t count, float* out) const {
  const size_t own = settings_.format.bytes();
  const std::shared_ptr<const ListStore> store = current_store();
  for_each_chunk(count, code_bytes(), [&](int64_t first, int64_t length) {
    const std::vector<uint8_t> joined = download(*backend(), codes + first * code_bytes(), length * code_bytes());
    CodedRows coded{std::vector<int64_t>(length), {}, std::vector<uint8_t>(length * own)};
    for (int64_t i = 0; i < length; ++i) {
      std::memcpy(&coded.lists[i], &joined[i * code_bytes()], list_bytes());
      require(coded.lists[i] < nlist_, "code ", first + i, " names list ", coded.lists[i], "; the index has ", nlist_);
      std::memcpy(&coded.codes[i * own], &joined[i * code_bytes() + list_bytes()], own);
    }
    store->decode(coded, out + first * dim());
  });
}

Records Ivf::read_records(std::span<const int64_t> positions) const {
  Records lists{sizeof(int64_t), std::vector<uint8_t>(positions.size_bytes())};
  std::memcpy(lists.bytes.data(), store_->lists_at(positions).data(), lists.bytes.size());
  return lists.beside({settings_.format.bytes(), store_->codes_at(positions)});
}

void Ivf::add_records(const Records& records, std::span<const int64_t> ids) {
  const CodedRows rows = coded_rows(records, run_of(size(), records.count()));
  append(records.count(), ids, {}, [&] { store_->write_coded(rows); });
}

void Ivf::replace_records(const Records& records, std::span<const int64_t> positions) {
  store_->write_coded(coded_rows(records, positions), positions);
}

std::unique_ptr<Engine> Ivf::copy_to(const Destination& to) const {
  const std::shared_ptr<Backend>& backend = to.backend;
  std::shared_ptr<Index> quantizer;
  if (quantizer_is_faithful()) {
    quantizer = quantizer_->copy_to({backend});
  } else if (settings_.is_binary()) {
    quantizer = index_of<CodesIndex>(backend, Quantizer::bits(dim()));
    quantizer->set_centroids(copy_store(*store_->centroids(), *backend, dim(), metric()), backend, {});
  } else {
    quantizer = index_of<Flat>(backend, dim(), centroid_metric(), Flat::Variant::plain, 0.0F,
                               copy_store(*store_->centroids(), *backend, dim(), centroid_metric()));
  }
  auto copy = std::make_unique<Ivf>(backend, Shape{encoder(), metric(), nlist_, by_residual_}, std::move(quantizer));
  copy->nprobe = nprobe.load();
  copy->max_codes = max_codes.load();
  copy->polysemous_ht = polysemous_ht.load();
  copy->set_direct_map(direct_map_);
  require(copy->trained() || !trained(), "the quantizer was changed while the index was being copied");
  if (size() == 0 || to.empty) return copy;
  copy->append(size(), ids_.column() != nullptr ? ids_.column()->values() : std::span<int64_t>(), {},
               [&] { copy->store_->append_from(*store_); });
  return copy;
}

}  // namespace nearside
