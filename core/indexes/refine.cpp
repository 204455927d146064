#include "core/indexes/refine.hpp"

#include <algorithm>
#include <cstring>

#include "core/backend/backend_memory.hpp"
#include "core/backend/host_results.hpp"
#include "core/indexes/id_map.hpp"

namespace nearside {

RefineIndex::RefineIndex(const std::shared_ptr<Index>& inner, bool unit_length, std::unique_ptr<RowStore> rows,
                         bool on_host)
    : Engine(inner->backend(), inner->dim(), inner->metric()),
      inner_(without_id_map(inner), rows ? rows->size() : 0),
      unit_length_(unit_length || inner->engine().ranks_by_cosine()),
      on_host_(on_host),
      rows_(std::move(rows)) {
  require_screened(metric());
  require(dim() > 0, "base_index was made with d = 0, and takes no vectors");
  if (!rows_) rows_ = home()->make_store(dim(), metric());
}

void RefineIndex::keep_on_host(bool on_host) {
  const std::shared_ptr<Backend> target = on_host ? backend()->host() : backend();
  if (target->device() != home()->device()) rows_ = copy_store(*rows_, *target, dim(), metric());
  on_host_ = on_host;
}

Footprint RefineIndex::footprint(int64_t rows) const {
  const size_t bytes = home()->store_bytes(dim(), rows);
  return inner_->footprint(rows) + (on_host_ ? Footprint{0, bytes} : Footprint{bytes, 0});
}

bool RefineIndex::set_parameter(std::string_view name, double value) const {
  if (name != "k_factor_rf") return inner_->set_parameter(name, value);
  require(value >= 1 && value <= kMaxRerankFactor, "k_factor is ", value, "; it must be from 1 to ", kMaxRerankFactor);
  factor_ = static_cast<float>(value);
  return true;
}

void RefineIndex::append(const RowSource& rows, const CallOptions& options, const std::function<void()>& change_inner) {
  poison_.check();
  const int64_t before = size();
  require_room(before, rows.count());
  write_rows(*backend(), rows, *home(), *rows_, {}, options);
  try {
    change_inner();
  } catch (...) {
    rows_->truncate(before);
    throw;
  }
}

void RefineIndex::replace(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options,
                          const std::function<void()>& change_inner) {
  poison_.check();
  require_positions_or_next(ids);
  const int64_t before = size();
  std::vector<int64_t> replaced;
  std::ranges::copy_if(ids, std::back_inserter(replaced), [&](int64_t id) { return id < before; });
  std::vector<float> old(replaced.size() * dim());
  if (!replaced.empty()) rows_->gather(replaced, old.data());
  write_rows(*backend(), rows, *home(), *rows_, ids, options);
  try {
    change_inner();
  } catch (...) {
    rows_->truncate(before);
    if (!replaced.empty())
      poison_.retry_or_poison(
          [&] { rows_->write(Rows::dense(old.data(), std::ssize(replaced), dim()), replaced, {}); });
    throw;
  }
}

bool RefineIndex::copy_training(const Engine& model) {
  const auto* like = dynamic_cast<const RefineIndex*>(&model);
  return like != nullptr && inner_->copy_training(like->inner()->engine());
}

void RefineIndex::add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  refuse_ids(ids);
  append(scaled(rows), options, [&] { inner_->add(rows, {}, options); });
}

void RefineIndex::upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  replace(scaled(rows), ids, options, [&] { inner_->upsert(rows, ids, options); });
}

Records RefineIndex::read_records(std::span<const int64_t> positions) const {
  return Engine::read_records(positions).beside(inner_->read_records(positions));
}

void RefineIndex::add_records(const Records& records, std::span<const int64_t> ids) {
  refuse_ids(ids);
  append(records.columns(0, row_bytes()).rows(), {},
         [&] { inner_->add_records(records.columns(row_bytes(), records.width - row_bytes()), {}); });
}

void RefineIndex::replace_records(const Records& records, std::span<const int64_t> positions) {
  replace(records.columns(0, row_bytes()).rows(), positions, {},
          [&] { inner_->replace_records(records.columns(row_bytes(), records.width - row_bytes()), positions); });
}

void RefineIndex::retain(std::span<const uint32_t> mask, IdPolicy /*policy*/) {
  poison_.check();
  // Moving float32 rows takes at most a little scratch, which the inner index has just shown to be there.
  inner_->retain(mask, IdPolicy::renumber);
  poison_.retry_or_poison([&] { rows_->retain(mask); });
}

void RefineIndex::clear() {
  inner_->clear();
  rows_->clear();
  reservation_.forget();
  poison_.set(false);
}

void RefineIndex::reserve(int64_t rows) {
  const auto in_both = [&](int64_t count) {
    rows_->reserve(count);
    inner_->reserve(count);
  };
  reservation_.raise(rows, in_both, [&] { rows_->trim(); });
}

void RefineIndex::trim() {
  reservation_.forget();
  rows_->trim();
  inner_->trim();
}

void RefineIndex::search(const Search& search) const {
  poison_.check();
  const double factor = search.params.rerank_factor > 0 ? search.params.rerank_factor : factor_.load();
  const int64_t count = std::clamp<int64_t>(static_cast<int64_t>(factor * static_cast<double>(search.k)), 1,
                                            std::max<int64_t>(size(), 1));
  const Chunks chunks =
      chunks_of(*backend(), search.queries.count, sizeof(int64_t) * count + (apart() ? row_bytes() : 0));
  const Temporary<int64_t> candidates(*home(), chunks.size() * count, search.options);
  chunks.for_each([&](int64_t first, int64_t length) {
    Search part = search.slice(first, length);
    Search wide = part;
    wide.k = count;
    wide.distances = nullptr;
    wide.labels = candidates.data();
    wide.ids = nullptr;
    wide.host_ids = nullptr;
    inner_->search(wide);
    search.options.check_deadline();
    part.masks = {};
    part.queries.unit_length |= unit_length_;
    if (apart()) return rerank_on_host(part, {candidates.data(), static_cast<size_t>(length * count)}, count);
    rows_->rerank(part, candidates.data(), count);
  });
}

void RefineIndex::rerank_on_host(const Search& search, std::span<const int64_t> candidates, int64_t count) const {
  search_on_host(*backend(), search, [&](Search here) {
    here.ids = nullptr;
    rows_->rerank(here, candidates.data(), count);
    name_positions(here, search.host_ids);
  });
}

void RefineIndex::search_exactly(const Search& search) const {
  poison_.check();
  Search whole = search;
  whole.queries.unit_length |= unit_length_;
  rows_->search(whole);
}

void RefineIndex::reconstruct(std::span<const int64_t> ids, float* out) const {
  poison_.check();
  for (const int64_t id : ids) require_position(id);
  if (!apart() || !backend()->on_device(out)) return rows_->gather(ids, out);
  std::vector<float> chunk;
  for_each_chunk(std::ssize(ids), row_bytes(), [&](int64_t first, int64_t count) {
    chunk.resize(count * dim());
    rows_->gather(ids.subspan(first, count), chunk.data());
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
  poison_.check();
  const std::shared_ptr<Index> base = inner_.copy_to(to);
  Backend& home = on_host_ ? *base->backend()->host() : *base->backend();
  auto copy = std::make_unique<RefineIndex>(base, unit_length_,
                                            to.empty ? nullptr : copy_store(*rows_, home, dim(), metric()), on_host_);
  copy->factor_ = factor_.load();
  return copy;
}

}  // namespace nearside
