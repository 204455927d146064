#include "core/flat.hpp"

#include <utility>

#include "core/host_charge.hpp"
#include "core/ivf.hpp"

namespace nearside {

Flat::Flat(std::shared_ptr<Backend> backend, int dim, Metric metric, Variant variant, float metric_argument,
           std::shared_ptr<RowStore> rows)
    : Engine(std::move(backend), dim, metric),
      variant_(variant),
      metric_argument_(metric_argument),
      store_(rows ? std::move(rows) : this->backend()->make_store(store_dim(), metric)) {}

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
  changed();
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
  changed();
}

void Flat::upsert(const Source& rows, std::span<const int64_t> ids, const CallOptions& options) {
  require_positions_or_next(ids);
  const int64_t before = size();
  write_rows(*backend(), rows, *backend(), own_store(), ids, options);
  loan_.reset();
  if (size() != before) ++version_;
}

void Flat::retain(std::span<const uint32_t> mask, Survivors /*survivors*/) {
  own_store().retain(mask);
  changed();
}

void Flat::clear() {
  if (shared_) store_ = backend()->make_store(store_dim(), metric());
  shared_ = false;
  store_->clear();
  changed();
}

void Flat::trim() {
  if (!shared_) store_->trim();
  loan_.reset();
}

void Flat::search(const Search& search) const {
  Search whole = search;
  whole.metric_argument = metric_argument_;
  store_->search(whole);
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

std::unique_ptr<Engine> Flat::copy_to(const Destination& to) const {
  if (to.halve_flat && dim() > 0 && is_screened(metric())) {
    const Ivf::Shape shape{.coding = Coding::scalars(dim(), ScalarType::f16), .metric = metric(), .halved_flat = true};
    auto halved = std::make_unique<Ivf>(to.backend, shape, nullptr);
    if (!to.empty) copy_vectors(*this, *halved);
    return halved;
  }
  const std::shared_ptr<Backend> home = is_screened(metric()) ? to.backend : to.backend->host();
  return std::make_unique<Flat>(home, dim(), metric(), variant_, metric_argument_,
                                to.empty ? nullptr : copy_store(*store_, *home, store_dim(), metric()));
}

void Flat::changed() noexcept {
  loan_.reset();
  ++version_;
}

}  // namespace nearside
