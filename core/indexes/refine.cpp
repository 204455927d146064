#include "core/indexes/refine.hpp"

#include <algorithm>
#include <cstring>

#include "core/backend/backend_memory.hpp"
#include "core/backend/host_results.hpp"
#include "core/base/metrics.hpp"
#include "core/indexes/id_map.hpp"

namespace nearside {

RefineIndex::RefineIndex(const std::shared_ptr<Index>& inner, bool unit_length, const std::optional<TileStore>& rows,
                         bool on_host)
    : Wrapper(without_id_map(inner), inner->dim(), rows ? rows->size() : 0),
      unit_length_(unit_length || inner->engine().ranks_by_cosine()),
      shape_(std::make_shared<RerankCode>(RerankCode{{}, Quantizer::floats(dim())})),
      home_(on_host ? Home::host : Home::device),
      rows_(rows ? *rows : new_rows(backend(), on_host)) {
  require_screened(metric());
}

RefineIndex::RefineIndex(const std::shared_ptr<Index>& inner, bool unit_length, const RerankRows& rows, Home home)
    : Wrapper(without_id_map(inner), inner->dim(), rows.codes().size()),
      unit_length_(unit_length),
      shape_(std::make_shared<RerankCode>(rows.code())),
      home_(home),
      trained_(rows.code().trained()),
      coded_(rows) {
  require_screened(metric());
}

TileStore RefineIndex::new_rows(const std::shared_ptr<Backend>& backend, bool on_host) const {
  require(dim() > 0, "base_index was made with d = 0, and takes no vectors");
  return {on_host ? backend->host() : backend, dim(), metric(), /*read_by_key=*/true};
}

void RefineIndex::restore(const Engine& snapshot) noexcept {
  const auto& old = static_cast<const RefineIndex&>(snapshot);
  home_ = old.home_;
  trained_ = old.trained_;
  rows_ = old.rows_;
  coded_ = old.coded_;
}

Records RefineIndex::own_records(std::span<const int64_t> keys) const {
  if (coded_) return {row_bytes(), coded_->codes().read(keys)};
  Records own = Records::of_floats(std::ssize(keys), dim());
  rows_->read(keys, own.floats());
  return own;
}

HostCodes RefineIndex::live_codes(HostCodes to, const RowKeys& keys) const {
  to.reserve(keys.size());
  for_each_chunk(keys.size(), row_bytes(),
                 [&](int64_t first, int64_t count) { to.write(own_records(keys.keys_from(first, count)).bytes); });
  return to;
}

void RefineIndex::move_to(Home home, const std::string& folder) {
  if (home == Home::device && !is_flat() && backend()->device() != Backend::kCpu) {
    fail(Status::unsupported, "codes that re-rank stay on the host; only float32 vectors can lie on a GPU");
  }
  const Home old = home_;
  home_ = home;
  std::optional<TileStore> rows;
  std::optional<RerankRows> coded;
  if (home != Home::file && is_flat()) {
    rows = new_rows(backend(), home == Home::host);
    if (rows_ && rows->backend()->device() == rows_->backend()->device()) return;
  } else {
    if (home != Home::file && old != Home::file) return;
    coded.emplace(backend(), metric(), coded_ ? coded_->code() : *shape_,
                  HostCodes(backend()->host(), row_bytes(), folder));
  }
  // The other layers keep their keys, so a dead key gets a copy of some live row, and dies again.
  const RowKeys& keys = ids().keys();
  rows ? rows->reserve(keys.end()) : coded->codes().reserve(keys.end());
  for_each_chunk(keys.end(), row_bytes(), [&](int64_t first, int64_t count) {
    std::vector<int64_t> sources = run_of(first, count);
    std::vector<int64_t> dead;
    for (int64_t& key : sources) {
      if (!keys.is_live(key)) dead.push_back(std::exchange(key, keys.key_at(0)));
    }
    const Records chunk =
        size() > 0 ? own_records(sources) : Records{row_bytes(), std::vector<uint8_t>(count * row_bytes())};
    if (coded) return coded->codes().write(chunk.bytes);
    rows->write(chunk.rows(), {}, {});
    rows->erase(dead);
  });
  rows_ = rows;
  coded_ = coded;
}

Footprint RefineIndex::footprint(int64_t rows) const {
  const Home home = home_;
  if (home == Home::file || !is_flat()) {
    // In a file that is mapped, the last segment is a copy.
    return inner_->footprint(rows) + RerankRows::footprint(*backend(), metric(), *shape_) +
           Footprint{0, HostCodes::bytes_for(row_bytes(), home == Home::file ? 1 : rows)};
  }
  const bool on_host = home == Home::host;
  const Footprint own =
      TileStore::footprint(on_host ? *backend()->host() : *backend(), dim(), rows, /*read_by_key=*/true);
  return inner_->footprint(rows) + (on_host ? Footprint{0, own.backend + own.host} : own);
}

StoreStatistics RefineIndex::statistics() const {
  return inner_->statistics() + (rows_ ? rows_->statistics() : StoreStatistics());
}

void RefineIndex::train(const RowSource& rows, const CallOptions& options) {
  // This comes first, since a rollback does not reach an IVF index's quantizer.
  if (coded_) coded_ = coded_->trained_on(scaled(rows), options);
  inner_->train(rows, options);
  trained_ = true;
}

bool RefineIndex::copy_training(const Engine& model) {
  const auto* like = dynamic_cast<const RefineIndex*>(&model);
  const auto same_shape = [](const Transform& a, const Transform& b) {
    return a.kind == b.kind && a.dim_out == b.dim_out;
  };
  if (like == nullptr || like->shape_->encoder.format != shape_->encoder.format ||
      !std::ranges::equal(like->shape_->transforms, shape_->transforms, same_shape))
    return false;
  std::optional<RerankRows> coded = coded_;
  if (!is_flat()) coded.emplace(backend(), metric(), like->coded_->code(), coded_->codes());
  if (!Wrapper::copy_training(model) && (is_flat() || !inner_->trained())) return false;
  coded_ = coded;
  trained_ = true;
  return true;
}

bool RefineIndex::set_parameter(std::string_view name, double value) const {
  if (name != "k_factor_rf") return inner_->set_parameter(name, value);
  require(value >= 1 && value <= kMaxRerankFactor, "k_factor is ", value, "; it must be from 1 to ", kMaxRerankFactor);
  factor_.set(static_cast<float>(value));
  return true;
}

void RefineIndex::write(const RowSource& rows, const Targets& targets, const CallOptions& options) {
  coded_ ? coded_->write(scaled(rows), targets.keys, options)
         : rows_->write_from(*backend(), scaled(rows), targets.keys, options);
  inner_->write(rows, targets, options);
}

Records RefineIndex::read_records(std::span<const int64_t> keys) const {
  return own_records(keys).beside(inner_->read_records(keys));
}

void RefineIndex::add_records(const Records& records, std::span<const int64_t> ids) {
  const Records own = records.columns(0, row_bytes());
  coded_ ? coded_->codes().write(own.bytes) : rows_->write(own.rows(), {}, {});
  inner_->add_records(records.columns(row_bytes(), records.width - row_bytes()), ids);
}

void RefineIndex::erase(std::span<const int64_t> keys, IdPolicy /*policy*/) {
  inner_->erase(keys, IdPolicy::renumber);
  if (rows_) rows_->erase(keys);
}

void RefineIndex::clear() {
  inner_->clear();
  rows_ ? rows_->clear() : void(coded_->codes() = coded_->codes().emptied());
}

void RefineIndex::reserve(int64_t rows) {
  if (rows_) rows_->reserve(rows);
  inner_->reserve(rows);
  if (coded_) coded_->codes().reserve(rows);
}

void RefineIndex::compact() {
  const RowKeys before = ids().keys();
  if (before.dead() == 0) return;
  inner_->compact();
  if (rows_) return rows_->compact_keys(before);
  coded_->codes() = live_codes(coded_->codes().emptied(), before);
}

void RefineIndex::trim() {
  inner_->trim();
  if (coded_) coded_->codes().trim();
}

bool RefineIndex::wants_merge(MergeGoal goal) const {
  return (rows_ && rows_->wants_merge(goal)) || inner_->wants_merge(goal);
}

bool RefineIndex::merge(MergeGoal goal) {
  return (rows_ && rows_->wants_merge(goal) && rows_->merge(goal)) ||
         (inner_->wants_merge(goal) && inner_->merge(goal));
}

void RefineIndex::search(const Search& search) const {
  Search labelled = search;
  const auto names = ids().label(labelled);
  const double times = search.params.rerank_factor > 0 ? search.params.rerank_factor : factor();
  const int64_t count =
      std::clamp<int64_t>(static_cast<int64_t>(times * static_cast<double>(search.k)), 1, std::max<int64_t>(size(), 1));
  const Chunks chunks =
      chunks_of(*backend(), search.queries.count, sizeof(int64_t) * count + (apart() ? vector_bytes() : 0));
  const Temporary<int64_t> candidates(rows_ ? *rows_->backend() : *backend()->host(), chunks.size() * count,
                                      search.options);
  chunks.for_each([&](int64_t first, int64_t length) {
    Search part = labelled.slice(first, length);
    Search wide = part;
    wide.k = count;
    wide.distances = nullptr;
    wide.labels = candidates.data();
    wide.naming = {};
    wide.host_ids = nullptr;
    inner_->search(wide);
    search.options.check_deadline();
    part.masks = {};
    part.queries.unit_length |= unit_length_;
    if (apart()) return rerank_on_host(part, candidates.data(), count);
    coded_ ? coded_->rerank(part, candidates.data(), count) : rows_->rerank(part, candidates.data(), count);
  });
}

/// The search's naming is in the device's memory, so the labels come from the host's own tables.
void RefineIndex::rerank_on_host(const Search& search, const int64_t* candidates, int64_t count) const {
  search_on_host(*backend(), search, [&](Search here) {
    here.naming = {search.host_ids, nullptr};
    coded_ ? coded_->rerank(here, candidates, count) : rows_->rerank(here, candidates, count);
    if (search.naming.dead != nullptr) relabel(here, [&](int64_t key) { return ids().keys().position_of(key); });
  });
}

void RefineIndex::search_exactly(const Search& search) const {
  Search whole = search;
  whole.queries.unit_length |= unit_length_;
  rows_->search(whole);
}

void RefineIndex::read(std::span<const int64_t> keys, float* out) const {
  if (rows_ && (!apart() || !backend()->on_device(out))) return rows_->read(keys, out);
  for_each_chunk(std::ssize(keys), vector_bytes(), [&](int64_t first, int64_t count) {
    write_vectors(own_records(keys.subspan(first, count)), out + first * dim());
  });
}

void RefineIndex::write_vectors(Records own, float* out) const {
  if (is_flat()) return backend()->copy(out, own.bytes.data(), own.bytes.size(), {});
  std::vector<float> values(own.count() * dim());
  coded_->decode(std::move(own.bytes), values.data());
  backend()->copy(out, values.data(), sizeof(float) * values.size(), {});
}

void RefineIndex::encode(const RowSource& rows, uint8_t* codes) const {
  const size_t own = inner_->code_bytes();
  std::vector<uint8_t> inner_codes(rows.count() * own);
  inner_->encode(rows, inner_codes.data());
  const auto join_chunk = [&](int64_t first, std::span<const uint8_t> copies) {
    std::vector<uint8_t> joined(copies.size() / row_bytes() * code_bytes());
    for (size_t i = 0; i < copies.size() / row_bytes(); ++i) {
      std::memcpy(&joined[i * code_bytes()], &inner_codes[(first + i) * own], own);
      std::memcpy(&joined[i * code_bytes() + own], &copies[i * row_bytes()], row_bytes());
    }
    backend()->copy(codes + first * code_bytes(), joined.data(), joined.size(), {});
  };
  if (coded_) return coded_->encode(scaled(rows), join_chunk);
  scaled(rows).for_each(*backend(), 0, RowSource::NotFinite::refuse, {}, [&](int64_t first, const Dense& chunk) {
    join_chunk(first, download(*backend(), reinterpret_cast<const uint8_t*>(chunk.data), chunk.count * row_bytes()));
  });
}

void RefineIndex::decode(const uint8_t* codes, int64_t count, float* out) const {
  for_each_chunk(count, code_bytes() + vector_bytes(), [&](int64_t first, int64_t length) {
    const Records both{code_bytes(), download(*backend(), codes + first * code_bytes(), length * code_bytes())};
    write_vectors(both.columns(inner_->code_bytes(), row_bytes()), out + first * dim());
  });
}

/// A copy of rows that lie in a file has them in host memory.
std::unique_ptr<Engine> RefineIndex::copy_to(const Destination& to) const {
  const std::shared_ptr<Index> base = inner_.copy_to(to);
  std::unique_ptr<RefineIndex> copy;
  if (is_flat()) {
    const bool on_host = home_ != Home::device;
    TileStore rows = new_rows(base->backend(), on_host);
    const RowKeys& keys = ids().keys();
    if (rows_ && !to.empty) copy_rows(*rows_, keys, rows, dim());
    for_each_chunk(rows_ || to.empty ? 0 : size(), row_bytes(), [&](int64_t first, int64_t count) {
      rows.write(own_records(keys.keys_from(first, count)).rows(), {}, {});
    });
    copy = std::make_unique<RefineIndex>(base, unit_length_, rows, on_host);
  } else {
    RerankRows rows(base->backend(), metric(), coded_->code());
    if (!to.empty) rows.codes() = live_codes(rows.codes(), ids().keys());
    copy = std::make_unique<RefineIndex>(base, unit_length_, rows, Home::host);
  }
  copy->factor_.set(factor());
  return copy;
}

}  // namespace nearside
