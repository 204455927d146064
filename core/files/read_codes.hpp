// The headers of records, the records of quantizers, and of the codes that re-rank.
#pragma once

#include "core/files/records.hpp"
#include "core/rerank/rerank_rows.hpp"

namespace nearside {

/// What every index's record starts with.
struct Header {
  int dim = 0;
  int64_t rows = 0;
  bool trained = true;
  Metric metric = Metric::l2;
  float metric_argument = 0;
};

/// Each follows the tag.
Header read_header(Input& input);
Header read_binary_header(Input& input);

inline bool is_flat_tag(const std::string& tag) { return tag == "IxF2" || tag == "IxFI" || tag == "IxFl"; }

Quantizer read_product_quantizer(Input& input, const Header& head);
Quantizer read_scalar_quantizer(Input& input, const Header& head);
/// The PQ of a fast-scan record.
Quantizer read_nibble_quantizer(Input& input, const Header& head);

/// The fields after the codes of an IxPq or IxPo record. Returns its `ht`, or 0 for none.
uint32_t read_polysemous_threshold(Input& input, const CodeFormat& format);
/// Sets the centre of a RaBitQ quantizer with no lists.
void read_rabitq_centre(Input& input, const Header& head, Quantizer& encoder);

bool is_rerank_tag(const std::string& tag);
/// Reads the rest of such a record. With a `mapping`, which `input` reads, the codes stay there.
std::pair<Quantizer, HostCodes> read_rerank_codes(Input& input, const std::string& tag, const Header& head,
                                                  const std::shared_ptr<Backend>& host,
                                                  const std::shared_ptr<const Mapping>& mapping);

}  // namespace nearside
