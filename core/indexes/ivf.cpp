#include "core/indexes/ivf.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "core/backend/backend_memory.hpp"
#include "core/backend/host_results.hpp"
#include "core/backend/ivf_totals.hpp"
#include "core/base/metrics.hpp"
#include "core/indexes/codes_index.hpp"
#include "core/indexes/flat.hpp"
#include "core/quantize/kmeans.hpp"

namespace nearside {
namespace {

constexpr int kCentroidRounds = 10;

/// A copy that shares no memory, so that an index may change it.
TileStore own_copy(const TileStore& centroids, const std::shared_ptr<Backend>& backend, Metric metric) {
  return TileStore::of(backend, Rows::dense(centroids.values().data(), centroids.size(), centroids.dim()), metric);
}

void give_centroids(Index& quantizer, const TileStore& centroids, const CallOptions& options) {
  quantizer.change(options, [&](Engine& engine) { engine.set_centroids(centroids, options); });
}

/// Sorts rows by their ids, which must be the positions from `first` on.
void put_in_order(CodedRows& rows, std::vector<int64_t>& ids, int64_t first) {
  for (int64_t& id : ids) id = id >= first ? id - first : -1;
  require(is_permutation_of_positions(ids), "the ids of this index are its positions, so the new ones must follow on ",
          "from ntotal, ", first, "; with \"IDMap,\" before its description it takes any");
  const CodedRows given = rows;
  const size_t bytes = rows.codes.size() / ids.size();
  for (size_t i = 0; i < ids.size(); ++i) {
    rows.lists[ids[i]] = given.lists[i];
    std::copy_n(&given.codes[i * bytes], bytes, &rows.codes[ids[i] * bytes]);
  }
  std::iota(ids.begin(), ids.end(), first);
}

}  // namespace

bool is_permutation_of_positions(std::span<const int64_t> ids) {
  std::vector<bool> seen(ids.size());
  for (const int64_t id : ids) {
    if (id < 0 || id >= std::ssize(ids) || seen[id]) return false;
    seen[id] = true;
  }
  return true;
}

Ivf::Ivf(const std::shared_ptr<Backend>& backend, Shape shape, std::shared_ptr<Index> quantizer)
    : CodedEngine(layer_of<MultiIndex>(*quantizer) != nullptr ? backend->host() : backend, shape.encoder, shape.metric),
      nlist_(shape.lists),
      by_residual_(shape.residual),
      quantizer_(std::move(quantizer)) {
  require(nlist_ >= 1 && nlist_ <= kMaxClusters, "nlist is ", nlist_, "; it must be from 1 to ", kMaxClusters);
  require(quantizer_->dim() == dim(), "quantizer has ", quantizer_->dim(), " dimensions; it must have d = ", dim());
  require_screened(centroid_metric());
  require(multi_index() == nullptr || multi_index()->pairs() == nlist_, "nlist is ", nlist_,
          ", which is not the number of the multi-index's pairs");
  if (dim() == 0 || !shape.encoder.is_trained()) return;
  if (const GivenCentroids given = given_centroids(); given.rows) start_lists(given, {}, std::move(shape.encoder), {});
}

/// A snapshot with rows stays trained, whatever has become of the index and its quantizer since.
bool Ivf::trained() const {
  return CodedEngine::trained() && (quantizer_->size() == nlist_ || (serial() != 0 && listed_by_));
}

void Ivf::restore(const Engine& snapshot) noexcept {
  const auto& old = static_cast<const Ivf&>(snapshot);
  CodedEngine::restore(old);
  quantizer_changes_ = old.quantizer_changes_;
  direct_map_ = old.direct_map_;
  mapped_ = old.mapped_;
  listed_by_ = old.listed_by_;
  if (!listed_by_) return unpin_quantizer();
  if (!pin_.value) pin_.value.emplace(*quantizer_);
}

Ivf::GivenCentroids Ivf::given_centroids(const Deadline& deadline) const {
  GivenCentroids given;
  std::vector<float> values;
  const auto fetch = [&](const Engine& engine) {
    given.changes = quantizer_->changes();
    if (engine.size() != nlist_) return;
    if (const TileStore* plain = engine.plain_rows()) {
      given.rows = plain->on(backend(), centroid_metric());
    } else {
      // A multi-index has far more centroids than its file has bytes.
      backend()->require_possible(sizeof(float) * nlist_ * dim(), Purpose::rows);
      values.resize(nlist_ * dim());
      engine.reconstruct_run(0, nlist_, values.data());
    }
  };
  quantizer_->read(fetch, deadline);
  if (!values.empty())
    given.rows = TileStore::of(backend(), Rows::dense(values.data(), nlist_, dim()), centroid_metric());
  return given;
}

void Ivf::start_lists(const GivenCentroids& given, const std::optional<TileStore>& learnt, Quantizer encoder,
                      const CallOptions& options) {
  const ListStore lists =
      with_reserved_room({metric(), learnt ? *learnt : given.rows.value(), std::move(encoder), by_residual_});
  if (learnt) give_centroids(*quantizer_, *learnt, options);  // Last, since a rollback does not reach the quantizer.
  quantizer_changes_ = given.changes + (learnt ? 1 : 0);
  install(lists);
}

ListStore Ivf::current_store() const {
  if (!follows_changed_quantizer()) return *store_;
  const GivenCentroids given = given_centroids();
  require(given.rows.has_value(), "the quantizer no longer holds nlist = ", nlist_,
          " centroids; fill it, or train the index again");
  return {metric(), given.rows.value(), store_->encoder(), by_residual_};
}

void Ivf::pin_quantizer(const Deadline& deadline) {
  if (listed_by_) return;
  quantizer_->read([&](const Engine& /*engine*/) { pin_.value.emplace(*quantizer_); }, deadline);
  if (follows_changed_quantizer()) store_ = current_store();
  quantizer_changes_ = quantizer_->changes();
  listed_by_ = quantizer_->snapshot();
}

void Ivf::unpin_quantizer() noexcept {
  listed_by_.reset();
  pin_.value.reset();
}

void Ivf::train(const RowSource& source, const CallOptions& options) {
  Quantizer encoder = settings_;
  const GivenCentroids given = given_centroids(options.deadline);
  const int64_t count = source.count();
  const int64_t clusters = multi_index() != nullptr ? multi_index()->format().levels() : nlist_;
  require(given.rows || count >= clusters, "n is ", count, ", too few to train ", clusters,
          " lists; give at least one vector for each list, and better 40 or more, or use fewer lists");
  require_enough_to_train(count);
  std::optional<TileStore> learnt;
  if (const int64_t most = std::max(given.rows ? 0 : kPointsPerCentroid * clusters, encoder.max_rows()); most > 0) {
    Random random(kDefaultSeed);
    const Sample sample = Sample::draw(*backend(), source, most, random, options);
    if (!given.rows) learnt = learn_centroids(sample.dense(), random, options);
    if (encoder.trained_size() > 0) {
      learn_encoder(encoder, sample.dense(), learnt ? *learnt : given.rows.value(), random, options);
    }
  }
  start_lists(given, learnt, std::move(encoder), options);
}

void Ivf::train_encoder(const RowSource& source, const CallOptions& options) {
  require(size() == 0, "the index holds vectors, whose codes new training would change; reset it first");
  const GivenCentroids given = given_centroids(options.deadline);
  require(given.rows.has_value(), "the quantizer does not hold nlist = ", nlist_, " centroids; fill it first");
  require_enough_to_train(source.count());
  Quantizer encoder = settings_;
  train_on_sample(encoder, *backend(), source, options);
  start_lists(given, {}, std::move(encoder), options);
}

bool Ivf::copy_training(const Engine& model) {
  const auto* like = dynamic_cast<const Ivf*>(&model);
  if (like == nullptr || !like->settings_.has_shape_of(settings_) || like->nlist_ != nlist_ ||
      like->by_residual_ != by_residual_ || like->centroid_metric() != centroid_metric()) {
    return false;
  }
  // A quantizer that several indexes share may have the centroids already, and be pinned.
  const TileStore& centroids = like->store_->centroids();
  const GivenCentroids given = given_centroids();
  std::optional<TileStore> learnt;
  if (!given.rows || given.rows->values() != centroids.values())
    learnt = own_copy(centroids, backend(), centroid_metric());
  start_lists(given, learnt, like->encoder(), {});
  return true;
}

TileStore Ivf::learn_centroids(const Dense& points, Random& random, const CallOptions& options) const {
  if (multi_index() != nullptr) return multi_index()->learn_centroids(points, random, options);
  std::optional<Sample> fewer;
  if (const int64_t most = kPointsPerCentroid * nlist_; points.count > most) {
    fewer = pick_points(*backend(), points, most, random);
  }
  const Dense& used = fewer ? fewer->dense() : points;
  const KMeansSettings settings{.clusters = nlist_,
                                .rounds = kCentroidRounds,
                                .metric = centroid_metric(),
                                .spherical = centroid_metric() == Metric::inner_product,
                                .whole_numbers = settings_.is_binary(),
                                .overshoots = !settings_.is_binary()};
  if (nlist_ >= kMinTwoLevelClusters) {
    const Sample centroids = two_level_kmeans(*backend(), used, settings, random, options);
    return TileStore::of(backend(), centroids.dense().rows(), centroid_metric());
  }
  const Sample centroids = pick_points(*backend(), used, nlist_, random);
  run_kmeans(*backend(), used, centroids.dense(), settings, random, options);
  return TileStore::of(backend(), centroids.dense().rows(), centroid_metric());
}

/// Overwrites the points.
void Ivf::learn_encoder(Quantizer& encoder, const Dense& points, const TileStore& centroids, Random& random,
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
    backend()->dense().subtract(used, centroids.pin(/*outlives_call=*/true).view, nearest.labels, {});
  }
  encoder.train(*backend(), used, random, options);
}

std::shared_ptr<const Engine> Ivf::faithful_quantizer() const {
  std::shared_ptr<const Engine> engine = listed_by_ ? listed_by_ : quantizer_->snapshot();
  return !store_ || engine->copies_exactly() || follows_changed_quantizer() ? engine : nullptr;
}

void Ivf::set_direct_map(DirectMap kind) {
  ids_.keep_table(kind != DirectMap::none);
  direct_map_ = kind;
}

bool Ivf::set_parameter(std::string_view name, double value) const {
  if (CodedEngine::set_parameter(name, value)) return true;
  if (name == "nprobe") {
    require(value >= 1, "nprobe is ", value, "; it must be at least 1");
    nprobe.set(static_cast<uint64_t>(std::min<double>(value, kMaxRows)));
  } else if (name == "max_codes") {
    require(value >= 0, "max_codes is ", value, "; it must be at least 0, which means no limit");
    max_codes.set(value <= kMaxRows ? static_cast<uint64_t>(value) : 0);
  } else {
    constexpr std::string_view kPrefix = "quantizer_";
    if (name.starts_with(kPrefix)) name.remove_prefix(kPrefix.size());
    return quantizer_->engine().set_parameter(name, value);
  }
  return true;
}

void Ivf::write(const RowSource& source, const Targets& targets, const CallOptions& options) {
  pin_quantizer(options.deadline);
  if (multi_index() == nullptr) return CodedEngine::write(source, targets, options);
  std::vector<int64_t> lists;
  source.for_each(*backend(), 0, RowSource::NotFinite::refuse, options, [&](int64_t /*first*/, const Dense& chunk) {
    std::ranges::copy(choose_lists(chunk.rows(), 1, options), std::back_inserter(lists));
  });
  write_to_lists(source, targets, lists, options);
}

std::vector<int64_t> Ivf::choose_lists(const Rows& vectors, int64_t count, const CallOptions& options) const {
  std::vector<int64_t> lists(vectors.count * count);
  listed_by_->search({.queries = vectors, .k = count, .labels = lists.data(), .options = options.stops()});
  return lists;
}

void Ivf::add_to_lists(const RowSource& source, std::span<const int64_t> ids, std::span<const int64_t> lists,
                       const CallOptions& options) {
  for (size_t i = 0; i < lists.size(); ++i) {
    require(lists[i] >= 0 && lists[i] < nlist_, "precomputed_idx[", i, "] is ", lists[i], "; it must be from 0 to ",
            nlist_ - 1);
  }
  std::vector<int64_t> unused;
  const Targets targets{{}, source.count(), ids_for(source.count(), ids, unused)};
  pin_quantizer(options.deadline);
  write_to_lists(source, targets, lists, options);
}

void Ivf::load_lists(int64_t expected, const std::vector<int64_t>& ids, const std::function<CodedRows()>& next) {
  pin_quantizer({});
  store_->append_coded(expected, next);
  // Ids that are the positions in another order become the positions, as wrappers need.
  if (!is_permutation_of_positions(ids)) return ids_.append(std::ssize(ids), ids);
  store_->permute_keys(ids);
  ids_.append(std::ssize(ids), {});
}

void Ivf::map_lists(MappedRows::Layout layout) {
  pin_quantizer({});
  mapped_ = std::make_shared<const MappedRows>(*store_, metric(), by_residual_, std::move(layout));
  ids_.append_mapped(mapped_->size());
}

void Ivf::unmap() {
  if (!mapped_) return;
  mapped_->copy_to(*store_);
  ids_ = mapped_->ids().loaded();
  set_direct_map(direct_map_);
  mapped_.reset();
}

std::vector<uint32_t> Ivf::list_sizes() const {
  std::vector<uint32_t> sizes(nlist_);
  for (uint32_t list = 0; list < sizes.size(); ++list) sizes[list] = list_size(list);
  return sizes;
}

void Ivf::read(std::span<const int64_t> keys, float* out) const {
  mapped_ ? mapped_->read(keys, out) : CodedEngine::read(keys, out);
}

void Ivf::take_from(const Ivf& other, const Wanted& wanted, int64_t shift) {
  const auto lists_by = [](const Ivf& ivf, const Ivf& quantizer) {
    return layer_of<Ivf>(*ivf.quantizer_) == quantizer.original_;
  };
  require(!lists_by(*this, other) && !lists_by(other, *this), "one of the two indexes is the other's quantizer");
  const auto centroids_of = [](const Ivf& ivf) { return ivf.current_store().centroids().values(); };
  require(encoder().has_shape_of(other.encoder()) && encoder().tables() == other.encoder().tables() &&
              metric() == other.metric() && by_residual_ == other.by_residual_ &&
              centroids_of(*this) == centroids_of(other),
          "the two indexes differ in their centroids, codes or metric; train one and clone it");
  if (other.size() == 0) return;
  const size_t bytes = encoder().format.bytes();
  CodedRows taken;
  std::vector<int64_t> ids;
  ListStore::Reader reader(other.lists());
  int64_t list = -1;
  int64_t place = 0;
  for (CodedRows some; !(some = reader.next(other.size(), /*with_codes=*/true)).lists.empty();) {
    for (size_t i = 0; i < some.lists.size(); ++i) {
      place = std::exchange(list, some.lists[i]) == some.lists[i] ? place + 1 : 0;
      const int64_t id = other.ids().id_of(some.keys[i]);
      if (!wanted(list, place, id)) continue;
      require(!__builtin_add_overflow(id, shift, &ids.emplace_back()), "id ", id, " plus ", shift, " overflows");
      require(shift == 0 || ids.back() != -1, "id ", id, " plus ", shift, " is -1, which stands for no result");
      taken.lists.push_back(list);
      std::copy_n(&some.codes[i * bytes], bytes, std::back_inserter(taken.codes));
    }
  }
  if (ids.empty()) return;
  if (numbering() == Numbering::positions) put_in_order(taken, ids, size());
  require_room(size(), std::ssize(ids));
  pin_quantizer({});
  append_coded(std::move(taken), ids);
}

void Ivf::search_lists(const Search& search, std::span<const int64_t> lists, int64_t count, bool as_offsets) const {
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
  if (as_offsets) labelled.label_kind = Labels::keys;
  const auto names = ids().label(labelled);
  this->lists().search_lists(labelled, count, {}, polysemous_ht.get(), chosen);
  if (!as_offsets || size() == 0) return;
  const std::vector<int64_t> offsets = list_offsets();
  relabel(search, [&](uint32_t key) { return offsets[key]; });
}

void Ivf::erase(std::span<const int64_t> keys, IdPolicy policy) {
  CodedEngine::erase(keys, policy);
  if (size() == 0) unpin_quantizer();
}

void Ivf::clear() {
  CodedEngine::clear();
  unpin_quantizer();
}

void Ivf::search(const Search& search) const {
  if (backend()->device() != Backend::kCpu) return CodedEngine::search(search);
  Search counted = search;
  counted.counted = true;
  const Clock::time_point start = Clock::now();
  if (mapped_ && polysemous_ht.get() == 0) {
    const auto [probes, limit] = probes_of(search);
    mapped_->search(counted, probes, limit);
  } else {
    CodedEngine::search(counted);
  }
  ivf_totals().add_search(search.queries.count, Clock::now() - start);
}

std::pair<int64_t, ScanLimit> Ivf::probes_of(const Search& search) const {
  const IvfParams ivf = search.params.ivf.value_or(IvfParams{nprobe.get(), max_codes.get(), false});
  require(ivf.nprobe > 0, "nprobe is 0; it must be at least 1");
  ScanLimit limit;
  if (ivf.max_codes > 0) {
    limit = {std::max<uint64_t>(ivf.max_codes, ivf.ensure_topk_full ? search.k : 0), ivf.ensure_topk_full};
  }
  return {static_cast<int64_t>(std::clamp<uint64_t>(ivf.nprobe, 1, nlist_)), limit};
}

void Ivf::search_rows(const Search& search) const {
  int64_t probes = 0;
  ScanLimit limit;
  std::tie(probes, limit) = probes_of(search);
  const uint32_t ht = polysemous_ht.get();
  // Probing on under a filter needs the distance to every centroid.
  if (multi_index() == nullptr || !listed_by_ || !search.masks.empty())
    return lists().search_lists(search, probes, limit, ht);
  for_each_chunk(search.queries.count, sizeof(int64_t) * probes, [&](int64_t first, int64_t count) {
    const Search part = search.slice(first, count);
    lists().search_lists(part, probes, limit, ht, choose_lists(part.queries, probes, search.options));
  });
}

size_t Ivf::list_bytes() const { return ceil_div(std::bit_width(static_cast<uint64_t>(nlist_ - 1)), 8); }

void Ivf::encode(const RowSource& source, uint8_t* codes) const {
  static_assert(std::endian::native == std::endian::little);
  const size_t own = settings_.format.bytes();
  current_store().encode(source, [&](int64_t first, const CodedRows& coded) {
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
  const ListStore lists = current_store();
  for_each_chunk(count, code_bytes(), [&](int64_t first, int64_t length) {
    const std::vector<uint8_t> joined = download(*backend(), codes + first * code_bytes(), length * code_bytes());
    CodedRows coded{std::vector<int64_t>(length), {}, std::vector<uint8_t>(length * own)};
    for (int64_t i = 0; i < length; ++i) {
      std::memcpy(&coded.lists[i], &joined[i * code_bytes()], list_bytes());
      require(coded.lists[i] < nlist_, "code ", first + i, " names list ", coded.lists[i], "; the index has ", nlist_);
      std::memcpy(&coded.codes[i * own], &joined[i * code_bytes() + list_bytes()], own);
    }
    lists.decode(coded, out + first * dim());
  });
}

/// A record is the number of a list, and then a code.
Records Ivf::read_records(std::span<const int64_t> keys) const {
  CodedRows coded = mapped_ ? mapped_->read_coded(keys) : store_->read_coded(keys);
  Records lists{sizeof(int64_t), std::vector<uint8_t>(keys.size_bytes())};
  std::memcpy(lists.bytes.data(), coded.lists.data(), lists.bytes.size());
  return lists.beside({settings_.format.bytes(), std::move(coded.codes)});
}

void Ivf::add_records(const Records& records, std::span<const int64_t> ids) {
  CodedRows coded{
      std::vector<int64_t>(records.count()), {}, records.columns(sizeof(int64_t), settings_.format.bytes()).bytes};
  for (int64_t i = 0; i < records.count(); ++i) std::memcpy(&coded.lists[i], records[i].data(), sizeof(int64_t));
  std::vector<int64_t> unused;
  pin_quantizer({});
  append_coded(std::move(coded), ids_for(records.count(), ids, unused));
}

std::unique_ptr<Engine> Ivf::copy_to(const Destination& to) const {
  const std::shared_ptr<Backend> backend = settings_.is_additive() ? to.backend->host() : to.backend;
  std::shared_ptr<Index> quantizer;
  if (const std::shared_ptr<const Engine> faithful = faithful_quantizer()) {
    quantizer = std::make_shared<Index>(faithful->copy_to({backend}));
  } else if (settings_.is_binary()) {
    quantizer = index_of<CodesIndex>(backend, Quantizer::bits(dim()));
    give_centroids(*quantizer, store_->centroids(), {});
  } else {
    quantizer = index_of<Flat>(own_copy(store_->centroids(), backend, centroid_metric()));
  }
  auto copy = std::make_unique<Ivf>(backend, Shape{encoder(), metric(), nlist_, by_residual_}, std::move(quantizer));
  copy->nprobe.set(nprobe.get());
  copy->max_codes.set(max_codes.get());
  copy->polysemous_ht.set(polysemous_ht.get());
  copy->set_direct_map(direct_map_);
  if (size() == 0 || to.empty) return copy;
  copy->pin_quantizer({});
  if (mapped_) {
    mapped_->copy_to(*copy->store_);
    copy->ids_.append(size(), ids().ids_from(0, size()));
  } else {
    copy->append_from(*this);
  }
  return copy;
}

void add_to_lists(Index& index, const Rows& rows, const int64_t* ids, std::span<const int64_t> lists) {
  index.store(rows, ids, {}, {.kind = Change::Kind::add, .lists = lists},
              [&](Engine& engine, const Rows& vectors, std::span<const int64_t> labels, const CallOptions& call) {
                static_cast<Ivf&>(engine).add_to_lists(vectors, labels, lists, call);
              });
}

Ivf::Wanted subset_of(const Ivf& ivf, int type, int64_t a1, int64_t a2) {
  require(type >= 0 && type <= 4, "subset_type is ", type, "; it must be from 0 to 4");
  if (type == 0) return [=](int64_t, int64_t, int64_t id) { return id >= a1 && id < a2; };
  if (type == 4) return [=](int64_t list, int64_t, int64_t) { return list >= a1 && list < a2; };
  const int64_t total = ivf.size();
  if (type == 2) {
    require(a1 >= 0 && a1 <= a2 && a2 <= total, "a1 and a2 are ", a1, " and ", a2, "; they must ascend from 0 to ",
            total);
  } else {
    require(a1 >= 1 && a2 >= 0 && a2 < a1, "a1 and a2 are ", a1, " and ", a2, "; a2 must be from 0 to a1 - 1");
  }
  if (type == 1) return [=](int64_t, int64_t, int64_t id) { return id % a1 == a2; };
  const auto scaled = [](int64_t count, int64_t top, int64_t bottom) {
    return static_cast<int64_t>(static_cast<__int128>(count) * top / std::max<int64_t>(bottom, 1));
  };
  std::vector<std::pair<int64_t, int64_t>> slices;
  int64_t before = 0;
  for (const int64_t size : ivf.list_sizes()) {
    const auto share = [&](int64_t end) { return scaled(before + size, end, total) - scaled(before, end, total); };
    slices.push_back(type == 2 ? std::pair(share(a1), share(a2))
                               : std::pair(scaled(size, a2, a1), scaled(size, a2 + 1, a1)));
    before += size;
  }
  return [slices = std::move(slices)](int64_t list, int64_t place, int64_t) {
    return place >= slices[list].first && place < slices[list].second;
  };
}

}  // namespace nearside
