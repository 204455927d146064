// The index factory, for descriptions such as "IDMap2,OPQ16,IVF1024,PQ16,RFlat".
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "core/indexes/id_map.hpp"
#include "core/indexes/lsh.hpp"
#include "core/quantize/quantizer.hpp"
#include "core/quantize/transform.hpp"
#include "core/rerank/rerank_rows.hpp"

namespace nearside {

/// An index's parts, from the outside in.
struct Recipe {
  std::optional<IdMap::Variant> id_map;
  size_t transforms_before_ids = 0;  ///< How many of the transforms go outside the IDMap.
  std::optional<RerankCode> rerank;
  bool rerank_unit_length = false;
  std::vector<Transform> transforms;
  int64_t lists = 0;     ///< nlist; 0 if the index is not IVF.
  int graph_degree = 0;  ///< HNSW's M; 0 for no graph.
  bool residual = true;  ///< Whether lists hold the codes of residuals.
  std::optional<Quantizer> multi_index;
  std::shared_ptr<const Recipe> coarse;  ///< Of the quantizer, unless it is a multi-index.
  std::optional<Lsh::Shape> hashing;
  Quantizer encoder;
};

/// Throws unsupported for a description that it does not know, and invalid_argument for sizes that do not work.
Recipe parse_description(std::string_view description, int dim);

/// Makes an empty index. A CPU-only kind goes to backend->host().
std::shared_ptr<Index> make_index(const Recipe& recipe, const std::shared_ptr<Backend>& backend, Metric metric);

/// For "BFlat", "BIVF<n>" and "BHNSW<M>", perhaps with an IDMap, over vectors of `dim` bits.
std::shared_ptr<Index> make_binary_index(std::string_view description, const std::shared_ptr<Backend>& backend,
                                         int dim);

}  // namespace nearside
