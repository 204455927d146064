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
      on_host_(on_host),
      rows_(rows ? *rows : new_rows(backend(), on_host)) {
  require_screened(metric());
}

TileStore RefineIndex::new_rows(const std::shared_ptr<Backend>& backend, bool on_host) const {
  require(dim() > 0, "base_index was made with d = 0, and takes no vectors");
  return {on_host ? backend->host() : backend, dim(), metric(), /*read_by_key=*/true};
}

void RefineIndex::restore(const Engine& snapshot) noexcept {
  const auto& old = static_cast<const RefineIndex&>(snapshot);
  on_host_ = old.on_host_;
  rows_ = old.rows_;
}

void RefineIndex::keep_on_host(bool on_host) {
  on_host_ = on_host;
  TileStore moved = new_rows(backend(), on_host);
  if (moved.backend()->device() == rows_.backend()->device()) return;
  // The other layers keep their keys, so a dead key gets a copy of some live row, and dies again.
  const RowKeys& keys = ids().keys();
  moved.reserve(keys.end());
  for_each_chunk(keys.end(), row_bytes(), [&](int64_t first, int64_t count) {
    std::vector<int64_t> sources = run_of(first, count);
    std::vector<int64_t> dead;
    for (int64_t& key : sources) {
      if (!keys.is_live(key)) dead.push_back(std::exchange(key, keys.key_at(0)));
    }
    std::vector<float> chunk(count * dim());
    if (size() > 0) rows_.read(sources, chunk.data());
    moved.write(Rows::dense(chunk.data(), count, dim()), {}, {});
    moved.erase(dead);
  });
  rows_ = moved;
}

Footprint RefineIndex::footprint(int64_t rows) const {
  const bool on_host = on_host_;
  const Footprint own =
      TileStore::footprint(on_host ? *backend()->host() : *backend(), dim(), rows, /*read_by_key=*/true);
  return inner_->footprint(rows) + (on_host ? Footprint{0, own.backend + own.host} : own);
}

bool RefineIndex::set_parameter(std::string_view name, double value) const {
  if (name != "k_factor_rf") return inner_->set_parameter(name, value);
  require(value >= 1 && value <= kMaxRerankFactor, "k_factor is ", value, "; it must be from 1 to ", kMaxRerankFactor);
  factor_.set(static_cast<float>(value));
  return true;
}

void RefineIndex::write(const RowSource& rows, const Targets& targets, const CallOptions& options) {
  rows_.write_from(*backend(), scaled(rows), targets.keys, options);
  inner_->write(rows, targets, options);
}

Records RefineIndex::read_records(std::span<const int64_t> keys) const {
  Records own = Records::of_floats(std::ssize(keys), dim());
  rows_.read(keys, own.floats());
  return own.beside(inner_->read_records(keys));
}

void RefineIndex::add_records(const Records& records, std::span<const int64_t> ids) {
  rows_.write(records.columns(0, row_bytes()).rows(), {}, {});
  inner_->add_records(records.columns(row_bytes(), records.width - row_bytes()), ids);
}

void RefineIndex::erase(std::span<const int64_t> keys, IdPolicy /*policy*/) {
  inner_->erase(keys, IdPolicy::renumber);
  rows_.erase(keys);
}

void RefineIndex::clear() {
  inner_->clear();
  rows_.clear();
}

void RefineIndex::reserve(int64_t rows) {
  rows_.reserve(rows);
  inner_->reserve(rows);
}

void RefineIndex::compact() {
  const RowKeys before = ids().keys();
  if (before.dead() == 0) return;
  inner_->compact();
  rows_.compact_keys(before);
}

bool RefineIndex::merge(MergeGoal goal) {
  return (rows_.wants_merge(goal) && rows_.merge(goal)) || (inner_->wants_merge(goal) && inner_->merge(goal));
}

void RefineIndex::search(const Search& search) const {
  Search labelled = search;
  const auto names = ids().label(labelled);
  const double times = search.params.rerank_factor > 0 ? search.params.rerank_factor : factor();
  const int64_t count =
      std::clamp<int64_t>(static_cast<int64_t>(times * static_cast<double>(search.k)), 1, std::max<int64_t>(size(), 1));
  const Chunks chunks =
      chunks_of(*backend(), search.queries.count, sizeof(int64_t) * count + (apart() ? row_bytes() : 0));
  const Temporary<int64_t> candidates(*rows_.backend(), chunks.size() * count, search.options);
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
    rows_.rerank(part, candidates.data(), count);
  });
}

/// The search's naming is in the device's memory, so the labels come from the host's own tables.
void RefineIndex::rerank_on_host(const Search& search, const int64_t* candidates, int64_t count) const {
  search_on_host(*backend(), search, [&](Search here) {
    here.naming = {search.host_ids, nullptr};
    rows_.rerank(here, candidates, count);
    if (search.naming.dead != nullptr) relabel(here, [&](int64_t key) { return ids().keys().position_of(key); });
  });
}

void RefineIndex::search_exactly(const Search& search) const {
  Search whole = search;
  whole.queries.unit_length |= unit_length_;
  rows_.search(whole);
}

void RefineIndex::read(std::span<const int64_t> keys, float* out) const {
  if (!apart() || !backend()->on_device(out)) return rows_.read(keys, out);
  std::vector<float> chunk;
  for_each_chunk(std::ssize(keys), row_bytes(), [&](int64_t first, int64_t count) {
    chunk.resize(count * dim());
    rows_.read(keys.subspan(first, count), chunk.data());
    backend()->copy(out + first * dim(), chunk.data(), count * row_bytes(), {});
  });
}

void RefineIndex::encode(const RowSource& rows, uint8_t* codes) const {
  const size_t own = inner_->code_bytes();
  std::vector<uint8_t> inner_codes(rows.count() * own);
  inner_->encode(rows, inner_codes.data());
  scaled(rows).for_each(*backend(), 0, RowSource::NotFinite::refuse, {}, [&](int64_t first, const Dense& chunk) {
    const std::vector<float> values = download(*backend(), chunk.data, chunk.values());
    std::vector<uint8_t> joined(chunk.count * code_bytes());
    for (int64_t i = 0; i < chunk.count; ++i) {
      std::memcpy(&joined[i * code_bytes()], &inner_codes[(first + i) * own], own);
      std::memcpy(&joined[i * code_bytes() + own], &values[i * dim()], row_bytes());
    }
    backend()->copy(codes + first * code_bytes(), joined.data(), joined.size(), {});
  });
}

void RefineIndex::decode(const uint8_t* codes, int64_t count, float* out) const {
  for_each_chunk(count, code_bytes(), [&](int64_t first, int64_t length) {
    std::vector<uint8_t> bytes = download(*backend(), codes + first * code_bytes(), length * code_bytes());
    for (int64_t i = 0; i < length; ++i) {
      std::memmove(&bytes[i * row_bytes()], &bytes[i * code_bytes() + inner_->code_bytes()], row_bytes());
    }
    backend()->copy(out + first * dim(), bytes.data(), length * row_bytes(), {});
  });
}

std::unique_ptr<Engine> RefineIndex::copy_to(const Destination& to) const {
  const std::shared_ptr<Index> base = inner_.copy_to(to);
  TileStore rows = new_rows(base->backend(), on_host_);
  if (!to.empty) copy_rows(rows_, ids().keys(), rows, dim());
  auto copy = std::make_unique<RefineIndex>(base, unit_length_, rows, on_host_);
  copy->factor_.set(factor());
  return copy;
}

}  // namespace nearside
