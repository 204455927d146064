#include "core/files/read_codes.hpp"

#include "core/base/metrics.hpp"
#include "core/files/rabitq_records.hpp"

namespace nearside {
namespace {

/// A dimension that Faiss takes is no sign of damage.
void decline_if_wide(const Input& input, int dim) {
  constexpr int kMaxFaissDim = 1 << 20;
  if (dim > kMaxDim && dim <= kMaxFaissDim) input.decline("d is ", dim, ", and the limit is ", kMaxDim);
}

int64_t row_count(Input& input) {
  const auto rows = input.take<int64_t>("ntotal");
  input.check(rows >= 0 && rows <= kMaxRows, "ntotal is ", rows, ", not from 0 to ", kMaxRows);
  return rows;
}

}  // namespace

Header read_header(Input& input) {
  Header head;
  head.dim = input.take<int32_t>("d");
  decline_if_wide(input, head.dim);
  input.check(head.dim >= 0 && head.dim <= kMaxDim, "d is ", head.dim, ", not from 0 to ", kMaxDim);
  head.rows = row_count(input);
  input.check(head.dim > 0 || head.rows == 0, "there are vectors, but d is 0");
  input.skip(2, sizeof(int64_t), "the header");
  head.trained = input.take_flag("the trained flag");
  const auto metric = input.take<int32_t>("the metric");
  if (!is_metric(metric)) input.decline("the metric is ", metric, ", which is not one of the C interface's");
  head.metric = static_cast<Metric>(metric);
  if (!is_screened(head.metric)) head.metric_argument = input.take<float>("the metric's argument");
  return head;
}

Header read_binary_header(Input& input) {
  Header head;
  head.dim = input.take<int32_t>("d");
  decline_if_wide(input, head.dim);
  input.check(head.dim >= 8 && head.dim <= kMaxDim && head.dim % 8 == 0, "d is ", head.dim, " bits");
  input.check(input.take<int32_t>("the code size") == head.dim / 8, "the code size is not d / 8");
  head.rows = row_count(input);
  head.trained = input.take_flag("the trained flag");
  input.take<int32_t>("the metric");
  return head;
}

Quantizer read_product_quantizer(Input& input, const Header& head) {
  input.take_count(head.dim, "a PQ's vectors");
  const auto parts = input.take<int64_t>("a PQ's m");
  Quantizer encoder = Quantizer::product(head.dim, parts, input.take<int64_t>("a PQ's bits"));
  encoder.trained = input.take_finite_array("the codebooks");
  input.check(encoder.trained.size() == encoder.trained_size(), "the codebooks have ", encoder.trained.size(),
              " values, not ", encoder.trained_size());
  if (!head.trained) encoder.trained.clear();
  return encoder;
}

Quantizer read_scalar_quantizer(Input& input, const Header& head) {
  const auto type = input.take<int32_t>("the scalar type");
  const std::optional<Quantizer> known = Quantizer::scalar(head.dim, type);
  if (!known) input.decline("the scalar type is ", type, ", which is not supported");
  Quantizer encoder = *known;
  encoder.range_stat = static_cast<RangeStat>(input.take<int32_t>("the range statistic"));
  encoder.range_argument = input.take<float>("the range argument");
  input.take_count(head.dim, "an SQ's vectors");
  input.take_count(encoder.format.bytes(), "a code");
  encoder.trained = input.take_finite_array("the ranges");
  if (!head.trained) encoder.trained.clear();
  input.check(!head.trained || encoder.trained.size() == encoder.trained_size(), "the ranges have ",
              encoder.trained.size(), " values, not ", encoder.trained_size());
  return encoder;
}

Quantizer read_nibble_quantizer(Input& input, const Header& head) {
  input.check(head.dim > 0, "d is 0");
  Quantizer encoder = read_product_quantizer(input, head);
  input.check(encoder.format.bits == 4, "a fast-scan PQ has ", encoder.format.bits, " bits, not 4");
  return encoder;
}

uint32_t read_polysemous_threshold(Input& input, const CodeFormat& format) {
  const auto kind = input.take<int32_t>("the kind of PQ search");
  if (kind != 0 && kind != kPolysemousSearch) {
    input.decline("the PQ index has search_type ", kind, ", and only ST_PQ (0) and ST_polysemous (4) are supported");
  }
  input.take<uint8_t>("the PQ's sign flag");
  const auto threshold = input.take<int32_t>("the PQ's Hamming threshold");
  const bool filters =
      kind == kPolysemousSearch && threshold > 0 && threshold <= static_cast<int32_t>(8 * format.bytes());
  return filters ? static_cast<uint32_t>(threshold) : 0;
}

void read_rabitq_centre(Input& input, const Header& head, Quantizer& encoder) {
  encoder.trained = input.take_finite_array("the centre");
  if (!head.trained) encoder.trained.clear();
  input.check(head.trained || head.rows == 0, "an index that is not trained holds vectors");
  input.check(!head.trained || encoder.is_trained(), "the centre has ", encoder.trained.size(), " values, not ",
              head.dim);
}

bool is_rerank_tag(const std::string& tag) {
  return is_flat_tag(tag) || tag == "IxSQ" || tag == "IxPq" || tag == "Ixrq" || tag == "Ixrr";
}

std::pair<Quantizer, HostCodes> read_rerank_codes(Input& input, const std::string& tag, const Header& head,
                                                  const std::shared_ptr<Backend>& host,
                                                  const std::shared_ptr<const Mapping>& mapping) {
  Quantizer encoder = is_flat_tag(tag) ? Quantizer::floats(head.dim)
                      : tag == "IxSQ"  ? read_scalar_quantizer(input, head)
                      : tag == "IxPq"  ? read_product_quantizer(input, head)
                                       : read_rabitq_quantizer(input, tag, head.dim, head.metric);
  const size_t width = encoder.format.bytes();
  input.take_count(head.rows * (encoder.is_float32() ? head.dim : width), "the codes");
  HostCodes codes(host, width);
  if (mapping) {
    const uint8_t* first = mapping->bytes().data() + input.offset();
    input.skip(head.rows, width, "the codes");
    codes.adopt(mapping, first, head.rows);
  } else {
    if (input.expect(head.rows, width, "the codes")) codes.reserve(head.rows);
    std::vector<uint8_t> chunk;
    for_each_chunk(head.rows, width, [&](int64_t /*first*/, int64_t count) {
      chunk.clear();
      input.append(chunk, count * width, "the codes");
      input.check(encoder.type->are_finite(encoder.format, chunk), "a vector that re-ranks holds NaN or infinity");
      codes.write(chunk);
    });
  }
  if (tag == "IxPq") read_polysemous_threshold(input, encoder.format);
  if (encoder.is_rabitq()) {
    read_rabitq_centre(input, head, encoder);
    encoder.form.query_bits = input.take<uint8_t>("qb");
  }
  return {std::move(encoder), std::move(codes)};
}

}  // namespace nearside
