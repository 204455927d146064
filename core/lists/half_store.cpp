#include "core/lists/half_store.hpp"

#include "core/lists/list_store.hpp"

namespace nearside {

namespace {

Quantizer halves(int dim) { return Quantizer::scalar(dim, "SQfp16").value(); }

/// Float16 rows, as the codes of one list, whose scan multiplies on tensor cores.
class HalfStore final : public RowStore {
 public:
  explicit HalfStore(std::unique_ptr<ListStore> codes) : codes_(std::move(codes)) {}

  int64_t size() const override { return codes_->size(); }
  Element element() const override { return Element::f16; }
  void write(const Rows& rows, std::span<const int64_t> positions, const CallOptions& options) override {
    codes_->write(rows, positions, options);
  }
  void retain(std::span<const uint32_t> mask) override { codes_->retain(mask); }
  void truncate(int64_t size) noexcept override { codes_->truncate(size); }
  void clear() override { codes_->clear(); }
  void reserve(int64_t rows) override { codes_->reserve(rows); }
  void trim() override { codes_->trim(); }
  void read(int64_t first, int64_t count, float* out) const override { gather(run_of(first, count), out); }
  void gather(std::span<const int64_t> positions, float* out) const override { codes_->gather(positions, out); }
  void search(const Search& search) const override { codes_->search(search, 1, {}, 0); }
  void rerank(const Search& /*search*/, const int64_t* /*candidates*/, int64_t /*count*/) const override {
    fail(Status::unsupported, "only float32 rows can re-rank");
  }

 private:
  std::unique_ptr<ListStore> codes_;
};

}  // namespace

std::unique_ptr<RowStore> make_row_store(const std::shared_ptr<Backend>& backend, int dim, Metric metric,
                                         Element element) {
  if (element == Element::f32) return backend->make_store(dim, metric);
  return std::make_unique<HalfStore>(ListStore::with_one_list(backend, metric, halves(dim)));
}

Footprint row_store_footprint(const Backend& backend, int dim, Metric metric, Element element, int64_t rows) {
  if (element == Element::f32) return {backend.store_bytes(dim, rows), 0};
  return ListStore::footprint(backend, metric, 1, halves(dim), rows);
}

}  // namespace nearside
