#include "core/flat.hpp"

#include <utility>
#include <vector>

#include "core/host_charge.hpp"
#include "core/host_copy.hpp"

namespace nearside {

Flat::Flat(std::shared_ptr<Backend> backend, int dim, Metric metric, Variant variant)
    : Engine(std::move(backend), dim, metric),
      variant_(variant),
      store_(this->backend()->make_store(store_dim(), metric)) {}

std::span<float> Flat::lend_rows() const {
  const auto floats = static_cast<size_t>(size() * dim());
  const std::lock_guard lock(loan_mutex_);
  if (!loan_) {
    Loan loan;
    loan.charge = charge_host(backend(), Purpose::rows, sizeof(float) * floats);
    loan.rows = std::make_unique_for_overwrite<float[]>(floats);
    if (floats > 0) store_->read(0, size(), loan.rows.get());
    loan_ = std::move(loan);
  }
  return {loan_->rows.get(), floats};
}

Footprint Flat::footprint(int64_t rows) const { return {backend()->store_bytes(store_dim(), rows), 0}; }

void Flat::add(const Rows& rows, std::span<const int64_t> ids, const CallOptions& options) {
  if (!ids.empty()) fail(Status::unsupported, "a Flat index numbers its vectors itself; \"IDMap,Flat\" takes ids");
  require_room(size(), rows.count);
  store_->write(incoming(rows), {}, options);
  changed(/*ids_too=*/true);
}

void Flat::upsert(const Rows& rows, std::span<const int64_t> ids, const CallOptions& options) {
  const int64_t before = size();
  int64_t after = before;
  for (const int64_t id : ids) {
    if (id >= 0 && id < before) continue;
    require(id == after, "id ", id, " is neither one of the ", before, " in this Flat index nor the next, ", after,
            "; \"IDMap2,Flat\" takes any id");
    ++after;
  }
  require_room(before, after - before);
  store_->write(incoming(rows), ids, options);
  changed(/*ids_too=*/after != before);
}

void Flat::retain(std::span<const uint32_t> mask) {
  store_->retain(mask);
  changed(/*ids_too=*/true);
}

void Flat::clear() {
  store_->clear();
  changed(/*ids_too=*/true);
}

void Flat::trim() {
  store_->trim();
  changed(/*ids_too=*/false);
}

void Flat::search(const Search& search) const {
  Search scaled = search;
  scaled.queries = incoming(search.queries);
  store_->search(scaled);
}

void Flat::reconstruct(std::span<const int64_t> ids, float* out) const {
  for (const int64_t id : ids) require_stored(id);
  store_->gather(ids, out);
}

void Flat::reconstruct_run(int64_t first, int64_t count, float* out) const {
  require_stored(first);
  require_stored(first + count - 1);
  store_->read(first, count, out);
}

void Flat::encode(const Rows& rows, std::byte* codes) const {
  if (variant_ != Variant::unit_length) return backend()->copy(codes, rows.data, rows.count * row_bytes(), {});
  // Scaling is the store's business, so the rows pass through one.
  std::vector<float> scaled;
  for_each_chunk(rows.count, row_bytes(), [&](int64_t first, int64_t count) {
    const std::unique_ptr<RowStore> store = backend()->make_store(dim(), metric());
    store->write(incoming(rows.slice(first, count)), {}, {});
    scaled.resize(count * dim());
    store->read(0, count, scaled.data());
    backend()->copy(codes + first * row_bytes(), scaled.data(), count * row_bytes(), {});
  });
}

std::unique_ptr<Engine> Flat::copy_to(std::shared_ptr<Backend> backend) const {
  auto copy = std::make_unique<Flat>(std::move(backend), dim(), metric(), variant_);
  if (size() > 0) copy->reserve(size());
  std::vector<float> chunk;
  for_each_chunk(size(), row_bytes(), [&](int64_t first, int64_t count) {
    chunk.resize(count * dim());
    store_->read(first, count, chunk.data());
    // Not incoming(): scaling a second time could change the last bit.
    copy->store_->write(Rows::dense(chunk.data(), count, dim()), {}, {});
  });
  return copy;
}

Rows Flat::incoming(Rows rows) const {
  rows.unit_length = variant_ == Variant::unit_length;
  return rows;
}

void Flat::require_stored(int64_t id) const {
  require(id >= 0 && id < size(), "id ", id, " is not in the index, whose ", size(), " vectors are numbered from 0");
}

void Flat::changed(bool ids_too) noexcept {
  loan_.reset();
  if (ids_too) ++version_;
}

}  // namespace nearside
