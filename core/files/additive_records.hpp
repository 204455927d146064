// The records of additive codes: RQ and LSQ, their products, two-level codes, and IVF-PQ with a second PQ.
#pragma once

#include "core/files/read_codes.hpp"

namespace nearside {

/// For all but IwQR.
bool is_additive_tag(const std::string& tag, bool in_lists);
const char* additive_tag(const AdditiveShape& shape, bool in_lists);

/// Of a record with such a tag, up to the size of its codes.
Quantizer read_additive_quantizer(Input& input, const Header& head, const std::string& tag);
/// For RQ, LSQ and their products. The codes have no norms, so Faiss decodes them for L2, and for the inner product
/// needs none.
void write_additive_quantizer(Output& output, const Quantizer& encoder, Metric metric);

/// The codebooks of one layer of a two-level or refined code; none if it is not trained.
std::span<const float> codebooks_of(const Quantizer& encoder, size_t layer);
/// Such a layer, whose codewords are a power of two, as a PQ.
Quantizer product_of(const Quantizer& encoder, size_t layer);

/// Faiss may keep a vector's norm after the fields of its code. Returns `bytes`, the size with that.
size_t checked_additive_bytes(const Input& input, const Quantizer& encoder, uint64_t bytes);
/// Appends `count` codes of that size, without their norms, since pages have their own.
void read_additive_codes(Input& input, const Quantizer& encoder, size_t bytes, int64_t count,
                         std::vector<uint8_t>& codes);

/// The rest of an ImRQ record, as the sums of its codewords that are its centroids. None if it is not trained.
TileStore read_summed_centroids(Input& input, const Header& head, const std::shared_ptr<Backend>& backend);

struct RefinedLists {
  Quantizer encoder;
  CodedRows rows = {};            ///< With both codes, list after list.
  std::vector<int64_t> ids = {};  ///< Of those rows: their positions.
};

/// The rest of an IwQR record, after `by_residual`.
RefinedLists read_refined_lists(Input& input, const Header& head, int64_t lists);

}  // namespace nearside
