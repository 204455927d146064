#pragma once

#include "core/lists/list_store.hpp"
#include "core/quantize/transform.hpp"
#include "core/rerank/host_codes.hpp"

namespace nearside {

/// How a vector becomes the code that re-ranks it.
struct RerankCode {
  std::vector<Transform> transforms;
  Quantizer encoder;

  bool is_flat() const { return transforms.empty() && encoder.is_float32(); }
  bool trained() const { return encoder.is_trained() && std::ranges::all_of(transforms, &Transform::trained); }
};

/// Rows for re-ranking, as any code, on the host. The index's device makes the codes, and the CPU ranks by the
/// distances to their decoded vectors. It has the methods of a RowStore that re-ranking needs, with their rules.
class RerankRows {
 public:
  /// `codes` are of the code's width.
  RerankRows(std::shared_ptr<Backend> backend, Metric metric, RerankCode code, HostCodes codes);
  RerankRows(const std::shared_ptr<Backend>& backend, Metric metric, const RerankCode& code)
      : RerankRows(backend, metric, code, {backend->host(), code.encoder.format.bytes()}) {}
  /// But for the codes.
  static Footprint footprint(Backend& backend, Metric metric, const RerankCode& code);

  const RerankCode& code() const { return model_->code; }
  const HostCodes& codes() const { return codes_; }
  HostCodes& codes() { return codes_; }
  /// The same with the rows trained on. Only for an empty one.
  RerankRows trained_on(const RowSource& rows, const CallOptions& options) const;

  void write(const RowSource& rows, std::span<const int64_t> keys, const CallOptions& options);
  /// Calls visit(first, codes on the host) for each chunk.
  void encode(const RowSource& rows, const std::function<void(int64_t, std::span<const uint8_t>)>& visit) const;
  /// To host memory.
  void decode(std::vector<uint8_t> codes, float* out) const;
  /// As TileOperations::rerank, with all arrays on the host.
  void rerank(const Search& search, const int64_t* candidates, int64_t count) const;

 private:
  /// The trained code on one back end.
  struct Coder {
    Coder(const std::shared_ptr<Backend>& backend, Metric metric, const RerankCode& code);
    RowSource applied_to(RowSource rows) const;

    std::vector<ResidentTransform> chain;
    ListStore store;  ///< It stays empty.
  };
  struct Model {
    RerankCode code;
    std::shared_ptr<const Coder> on_device = nullptr;  ///< Both are null until it is trained.
    std::shared_ptr<const Coder> on_host = nullptr;
  };

  /// The keys of some candidates, for a query that has been transformed.
  std::vector<Key> score(const float* query, std::span<const int64_t> candidates) const;

  std::shared_ptr<Backend> backend_;
  Metric metric_;
  std::shared_ptr<const Model> model_;
  HostCodes codes_;
};

/// Appends the codes with the keys that key_at(0) to key_at(count - 1) give.
template <typename KeyAt>
HostCodes with_codes(HostCodes to, const HostCodes& from, int64_t count, KeyAt key_at) {
  to.reserve(count);
  for (int64_t i = 0; i < count; ++i) to.write({from[key_at(i)], from.width()});
  return to;
}

}  // namespace nearside
