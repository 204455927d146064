#include "core/documents/layers.hpp"

#include "core/base/metrics.hpp"
#include "core/indexes/codes_index.hpp"
#include "core/indexes/flat.hpp"
#include "core/indexes/hnsw.hpp"
#include "core/indexes/ivf.hpp"
#include "core/indexes/lsh.hpp"
#include "core/indexes/refine.hpp"

namespace nearside::documents {

Layers::Layers(const Engine& snapshot) : holder(&snapshot) {
  for (; holder->inner_engine() != nullptr && dynamic_cast<const RefineIndex*>(holder) == nullptr;
       holder = holder->inner_engine()) {
    if (const auto* front = dynamic_cast<const PreTransform*>(holder)) transforms.push_back(front);
  }
  if (!is_screened(holder->metric()) || dynamic_cast<const Lsh*>(holder) != nullptr) {
    fail(Status::unsupported, "documents are ranked by L2, inner product or cosine, and this index measures otherwise");
  }
  finder = holder;
  group = dynamic_cast<const Group*>(holder);
  if (const auto* refined = dynamic_cast<const RefineIndex*>(holder)) {
    finder = holder->inner_engine();
    tiles = refined->tiles();
  } else if (const auto* stored = dynamic_cast<const StoreEngine*>(holder)) {
    const auto* nodes = dynamic_cast<const NodeStore*>(stored->stored_rows());
    tiles = nodes != nullptr ? nodes->tiles() : dynamic_cast<const TileStore*>(stored->stored_rows());
    lists = dynamic_cast<const ListStore*>(stored->stored_rows());
  }
  // Rows may lie in a mapped file, or on the host beside an index on a GPU.
  if (tiles != nullptr && (tiles->size() != holder->size() || tiles->backend()->device() != holder->device()))
    tiles = nullptr;
  if (lists != nullptr && lists->size() != holder->size()) lists = nullptr;

  // A screen would be larger than a smaller code.
  const auto* codes = dynamic_cast<const CodesIndex*>(holder);
  const Quantizer* encoder = codes != nullptr ? codes->encoder_settings() : nullptr;
  exact = dynamic_cast<const Flat*>(holder) != nullptr ||
          (encoder != nullptr && !encoder->is_rabitq() && !encoder->is_product() && encoder->format.bits >= 8);
}

RowSource Layers::transformed(const Rows& vectors) const {
  RowSource source = vectors;
  for (const PreTransform* front : transforms) source = front->applied_to(source);
  const auto* refined = dynamic_cast<const RefineIndex*>(holder);
  return refined != nullptr && refined->unit_length() ? source.through({}) : source;
}

std::vector<float> Layers::on_host(const Rows& vectors, const CallOptions& options) const {
  Backend& backend = *holder->backend();
  std::vector<float> values(vectors.count * holder->dim());
  transformed(vectors).for_each(
      backend, 0, RowSource::NotFinite::pass, options, [&](int64_t first, const Dense& chunk) {
        backend.copy(&values[first * chunk.dim], chunk.data, sizeof(float) * chunk.values(), options);
      });
  return values;
}

int64_t Layers::depth(int64_t k, const SearchParams& params) const {
  if (exact) return 0;
  int64_t rows = 2 * k;
  if (const auto* ivf = layer_of<Ivf>(*finder)) {
    const uint64_t nprobe = params.ivf ? params.ivf->nprobe : ivf->nprobe.get();
    const uint64_t max_codes = params.ivf ? params.ivf->max_codes : ivf->max_codes.get();
    if (nprobe >= static_cast<uint64_t>(ivf->nlist()) && max_codes == 0) return 0;
    rows = std::max(rows, 2 * static_cast<int64_t>(std::min<uint64_t>(nprobe, ivf->nlist())));
  } else if (const auto* graph = layer_of<Hnsw>(*finder)) {
    rows = std::max<int64_t>(rows, params.ef_search > 0 ? params.ef_search : graph->ef_search());
  }
  const auto times = [&](double factor) { return static_cast<int64_t>(factor * static_cast<double>(k)); };
  if (const auto* refined = dynamic_cast<const RefineIndex*>(holder)) rows = std::max(rows, times(refined->factor()));
  return std::min({params.rerank_factor > 0 ? times(params.rerank_factor) : rows, holder->size(), kMaxK});
}

}  // namespace nearside::documents
