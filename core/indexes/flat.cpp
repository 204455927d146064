#include "core/indexes/flat.hpp"

#include "core/backend/host_charge.hpp"
#include "core/base/float_bits.hpp"
#include "core/base/metrics.hpp"

namespace nearside {
namespace {

Quantizer float16_codes(int dim) { return Quantizer::scalar(dim, "SQfp16").value(); }

}  // namespace

Flat::Flat(const std::shared_ptr<Backend>& backend, int dim, Metric metric, Variant variant, float metric_argument,
           Element element)
    : StoreEngine(backend, dim, metric),
      variant_(variant),
      metric_argument_(metric_argument),
      element_(element),
      store_(empty_store()) {}

Flat::Flat(const TileStore& store, Variant variant, float metric_argument)
    : StoreEngine(store.backend(), store.dim(), store.metric()),
      variant_(variant),
      metric_argument_(metric_argument),
      element_(Element::f32),
      store_(store) {
  ids_.append(store.size(), {});
}

Flat::Store Flat::empty_store() const {
  if (element_ == Element::f32) return TileStore(backend(), store_dim(), metric());
  return ListStore::with_one_list(backend(), metric(), float16_codes(dim()));
}

const RowStore* Flat::rows() const {
  if (tiles() != nullptr) return tiles();
  return std::get_if<ListStore>(&store_);
}

void Flat::map_rows(MappedRows::Layout layout) {
  mapped_ = std::make_shared<const MappedRows>(backend(), dim(), metric(), std::move(layout));
  ids_.append_mapped(mapped_->size());
}

void Flat::unmap() {
  if (!mapped_) return;
  TileStore& store = std::get<TileStore>(store_ = empty_store());
  store.reserve(size());
  std::vector<float> chunk;
  for_each_chunk(size(), code_bytes(), [&](int64_t first, int64_t count) {
    chunk.resize(count * dim());
    mapped_->read(run_of(first, count), chunk.data());
    store.write(Rows::dense(chunk.data(), count, dim()), {}, {});
  });
  ids_.clear();
  ids_.append(mapped_->size(), {});
  mapped_.reset();
}

void Flat::read(std::span<const int64_t> keys, float* out) const {
  mapped_ ? mapped_->read(keys, out) : StoreEngine::read(keys, out);
}

std::span<float> Flat::lend_rows() const {
  const auto floats = static_cast<size_t>(size() * dim());
  const std::lock_guard lock(loan_.mutex);
  if (!loan_.value) {
    Loan loan;
    loan.charge = charge_host(backend(), Purpose::rows, sizeof(float) * floats);
    loan.rows = std::make_unique_for_overwrite<float[]>(floats);
    if (floats > 0) reconstruct_run(0, size(), loan.rows.get());
    loan_.value = std::move(loan);
  }
  return {loan_.value->rows.get(), floats};
}

Footprint Flat::footprint(int64_t count) const {
  return RowIds::footprint(*backend(), count, /*stored=*/false, /*with_table=*/false) +
         (element_ == Element::f32 ? TileStore::footprint(*backend(), store_dim(), count)
                                   : ListStore::footprint(*backend(), metric(), 1, float16_codes(dim()), count));
}

void Flat::restore(const Engine& snapshot) noexcept {
  const auto& old = static_cast<const Flat&>(snapshot);
  store_ = old.store_;
  mapped_ = old.mapped_;
  ids_ = old.ids_;
}

void Flat::write(const RowSource& source, const Targets& targets, const CallOptions& options) {
  StoreEngine::write(source, targets, options);
  loan_.value.reset();
}

void Flat::erase(std::span<const int64_t> keys, IdPolicy policy) {
  StoreEngine::erase(keys, policy);
  loan_.value.reset();
}

void Flat::clear() {
  StoreEngine::clear();
  loan_.value.reset();
}

void Flat::trim() {
  StoreEngine::trim();
  loan_.value.reset();
}

void Flat::search_rows(const Search& search) const {
  if (mapped_) return mapped_->search(search);
  Search whole = search;
  whole.metric_argument = metric_argument_;
  rows()->search(whole);
}

void Flat::set_centroids(const TileStore& centroids, const CallOptions& options) {
  if (element_ != Element::f32) return Engine::set_centroids(centroids, options);
  store_ = centroids.on(backend(), metric());
  ids_.clear();
  ids_.append(centroids.size(), {});
  loan_.value.reset();
}

void Flat::encode(const RowSource& source, uint8_t* codes) const {
  if (element_ == Element::f32) return Engine::encode(source, codes);
  std::get<ListStore>(store_).encode(source, [&](int64_t first, const CodedRows& coded) {
    backend()->copy(codes + first * code_bytes(), coded.codes.data(), coded.codes.size(), {});
  });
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
  auto copy = std::make_unique<Flat>(home, dim(), metric(), halved ? Variant::plain : variant_, metric_argument_,
                                     halved ? Element::f16 : Element::f32);
  if (to.empty) return copy;
  Flat source = *this;  // So that a table which reading builds goes with it.
  source.unmap();
  std::visit([&](RowStore& target) { copy_rows(*source.rows(), ids_.keys(), target, store_dim()); }, copy->store_);
  copy->ids_.append(size(), {});
  return copy;
}

}  // namespace nearside
