#include "core/indexes/flat.hpp"

#include <utility>

#include "core/backend/host_charge.hpp"
#include "core/backend/host_copy.hpp"
#include "core/base/float_bits.hpp"
#include "core/lists/half_store.hpp"

namespace nearside {

Flat::Flat(std::shared_ptr<Backend> backend, int dim, Metric metric, Variant variant, float metric_argument,
           std::shared_ptr<RowStore> rows)
    : Engine(std::move(backend), dim, metric),
      variant_(variant),
      metric_argument_(metric_argument),
      store_(rows ? std::move(rows) : this->backend()->make_store(store_dim(), metric)),
      element_(store_->element()) {}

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

Footprint Flat::footprint(int64_t rows) const {
  return row_store_footprint(*backend(), store_dim(), metric(), element_, rows);
}

std::shared_ptr<const RowStore> Flat::share_rows() const {
  if (element_ != Element::f32) return nullptr;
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

void Flat::add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  refuse_ids(ids);
  require_room(size(), rows.count());
  write_rows(*backend(), rows, *backend(), own_store(), {}, options);
  changed();
}

void Flat::upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  require_positions_or_next(ids);
  const int64_t before = size();
  write_rows(*backend(), rows, *backend(), own_store(), ids, options);
  loan_.reset();
  if (size() != before) ++version_;
}

void Flat::retain(std::span<const uint32_t> mask, IdPolicy /*policy*/) {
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

void Flat::set_centroids(const std::shared_ptr<RowStore>& rows, const Backend& home, const CallOptions& options) {
  if (element_ != Element::f32) return Engine::set_centroids(rows, home, options);
  adopt_rows(backend().get() == &home ? rows : copy_store(*rows, *backend(), dim(), metric()));
}

void Flat::encode(const RowSource& rows, uint8_t* codes) const {
  if (element_ == Element::f32) return Engine::encode(rows, codes);
  const std::unique_ptr<RowStore> rounded = make_row_store(backend(), dim(), metric(), element_);
  write_rows(*backend(), rows, *backend(), *rounded, {}, {});
  std::vector<float> values(rows.count() * dim());
  rounded->read(0, rows.count(), values.data());
  std::vector<uint16_t> halves(values.size());
  std::ranges::transform(values, halves.begin(), to_f16);
  backend()->copy(codes, halves.data(), sizeof(uint16_t) * halves.size(), {});
}

void Flat::decode(const uint8_t* codes, int64_t count, float* out) const {
  if (element_ == Element::f32) return Engine::decode(codes, count, out);
  for_each_chunk(count * dim(), sizeof(float), [&](int64_t first, int64_t length) {
    std::vector<uint16_t> halves(length);
    backend()->copy(halves.data(), codes + sizeof(uint16_t) * first, sizeof(uint16_t) * length, {});
    std::vector<float> values(length);
    std::ranges::transform(halves, values.begin(), from_f16);
    backend()->copy(out + first, values.data(), sizeof(float) * length, {});
  });
}

std::unique_ptr<Engine> Flat::copy_to(const Destination& to) const {
  const std::shared_ptr<Backend> home = is_screened(metric()) ? to.backend : to.backend->host();
  // A copy on the CPU is float32 again, as in Faiss.
  const bool halved = (to.float16 || (element_ == Element::f16 && home->device() != Backend::kCpu)) && dim() > 0 &&
                      is_screened(metric());
  std::shared_ptr<RowStore> rows = make_row_store(home, store_dim(), metric(), halved ? Element::f16 : Element::f32);
  if (!to.empty) copy_rows(*store_, *rows, store_dim());
  return std::make_unique<Flat>(home, dim(), metric(), halved ? Variant::plain : variant_, metric_argument_,
                                std::move(rows));
}

void Flat::changed() noexcept {
  loan_.reset();
  ++version_;
}

}  // namespace nearside
