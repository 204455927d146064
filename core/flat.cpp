#include "core/flat.hpp"

#include <utility>

#include "core/host_charge.hpp"
#include "core/ivf.hpp"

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

std::shared_ptr<const RowStore> Flat::share_rows() const {
  shared_ = true;
  return store_;
}

void Flat::adopt_rows(std::shared_ptr<RowStore> store) noexcept {
  store_ = std::move(store);
  shared_ = true;
  changed(/*ids_too=*/true);
}

RowStore& Flat::own_store() {
  if (shared_) store_ = copy_store(*store_, *backend(), store_dim(), metric());
  shared_ = false;
  return *store_;
}

void Flat::add(const Source& rows, std::span<const int64_t> ids, const CallOptions& options) {
  refuse_ids(ids);
  require_room(size(), rows.count());
  write_rows(*backend(), rows, *backend(), own_store(), {}, options);
  changed(/*ids_too=*/true);
}

void Flat::upsert(const Source& rows, std::span<const int64_t> ids, const CallOptions& options) {
  require_positions_or_next(ids);
  const int64_t before = size();
  write_rows(*backend(), rows, *backend(), own_store(), ids, options);
  changed(/*ids_too=*/size() != before);
}

void Flat::retain(std::span<const uint32_t> mask, Survivors /*survivors*/) {
  own_store().retain(mask);
  changed(/*ids_too=*/true);
}

void Flat::clear() {
  if (shared_) store_ = backend()->make_store(store_dim(), metric());
  shared_ = false;
  store_->clear();
  changed(/*ids_too=*/true);
}

void Flat::trim() {
  if (!shared_) store_->trim();
  changed(/*ids_too=*/false);
}

void Flat::reconstruct(std::span<const int64_t> ids, float* out) const {
  for (const int64_t id : ids) require_position(id);
  store_->gather(ids, out);
}

void Flat::reconstruct_run(int64_t first, int64_t count, float* out) const {
  require_position(first);
  require_position(first + count - 1);
  store_->read(first, count, out);
}

void Flat::encode(const Source& rows, uint8_t* codes) const {
  rows.for_each(*backend(), 0, Source::NotFinite::refuse, {}, [&](int64_t first, const Dense& chunk) {
    backend()->copy(codes + first * code_bytes(), chunk.data, chunk.count * code_bytes(), {});
  });
}

void Flat::decode(const uint8_t* codes, int64_t count, float* out) const {
  backend()->copy(out, codes, count * code_bytes(), {});
}

std::unique_ptr<Engine> Flat::copy_to(const Destination& to) const {
  if (to.halve_flat && dim() > 0) {
    const Ivf::Shape shape{.coding = Coding::scalars(dim(), ScalarType::f16), .metric = metric(), .halved_flat = true};
    auto halved = std::make_unique<Ivf>(to.backend, shape, nullptr);
    copy_vectors(*this, *halved);
    return halved;
  }
  auto copy = std::make_unique<Flat>(to.backend, dim(), metric(), variant_);
  copy->store_ = copy_store(*store_, *copy->backend(), store_dim(), metric());
  return copy;
}

void Flat::changed(bool ids_too) noexcept {
  loan_.reset();
  if (ids_too) ++version_;
}

}  // namespace nearside
