#include "core/files/read_codes.hpp"

#include "core/files/rabitq_records.hpp"

namespace nearside {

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

Quantizer read_additive_quantizer(Input& input, const Header& head, bool lsq) {
  input.take_count(head.dim, "an RQ's vectors");
  const auto stages = input.take<uint64_t>("an RQ's M");
  const std::vector<int64_t> bits = input.take_array<int64_t>("the bits of the stages");
  input.check(bits.size() == stages && stages > 0, "there are ", bits.size(), " sizes for ", stages, " stages");
  if (std::ranges::count(bits, bits[0]) != std::ssize(bits)) input.decline("the RQ has stages of several sizes");
  if (std::ssize(bits) > head.dim) input.decline("the RQ has more stages than dimensions");
  Quantizer encoder = Quantizer::additive(head.dim, std::ssize(bits), bits[0]);
  input.take_flag("the trained flag");
  encoder.trained = input.take_finite_array("the codebooks");
  if (!head.trained) encoder.trained.clear();
  input.check(!head.trained || encoder.is_trained(), "the codebooks have ", encoder.trained.size(), " values, not ",
              encoder.trained_size());
  // From 6 on a kind of search has a codebook of norms, and from 8 on their tables too.
  const auto search_type = input.take<int32_t>("the kind of search");
  input.check(search_type >= 0 && search_type <= 9, "the kind of search is ", search_type);
  input.skip(2, sizeof(float), "the range of the norms");
  for (const int first : {6, 8}) {
    if (search_type >= first) input.skip(input.take<uint64_t>("the norms"), sizeof(float), "the norms");
  }
  input.skip(1, lsq ? 69 : 8, "the settings of training");
  encoder.form.lsq = lsq;
  return encoder;
}

TileStore read_summed_centroids(Input& input, const Header& head, const std::shared_ptr<Backend>& backend) {
  const Quantizer encoder = read_additive_quantizer(input, head, /*lsq=*/false);
  input.take<float>("beam_factor");
  const int bits = encoder.format.fields * encoder.format.bits;
  if (bits > 24 || int64_t{head.dim} << bits > int64_t{1} << 28)
    input.decline("the quantizer has 2^", bits, " centroids, which are too many to hold");
  TileStore centroids(backend, head.dim, head.metric);
  if (!head.trained) return centroids;
  const ListStore decoder = ListStore::with_one_list(backend->host(), head.metric, encoder);
  for_each_chunk(int64_t{1} << bits, sizeof(float) * head.dim, [&](int64_t first, int64_t count) {
    CodedRows numbers{std::vector<int64_t>(count), {}, {}};
    for (int64_t number = first; number < first + count; ++number) {  // A centroid's number is its code.
      for (int shift = 0; shift < bits; shift += 8) numbers.codes.push_back(static_cast<uint8_t>(number >> shift));
    }
    std::vector<float> values(count * head.dim);
    decoder.decode(numbers, values.data());
    centroids.write(Rows::dense(values.data(), count, head.dim), {}, {});
  });
  return centroids;
}

size_t checked_additive_bytes(const Input& input, const CodeFormat& format, uint64_t bytes) {
  input.check(bytes >= format.bytes() && bytes <= format.bytes() + sizeof(float), "a code has ", bytes, " bytes, for ",
              format.bytes(), " of fields");
  return bytes;
}

void read_additive_codes(Input& input, const CodeFormat& format, size_t bytes, int64_t count,
                         std::vector<uint8_t>& codes) {
  const size_t spare_bits = 8 * format.bytes() - static_cast<size_t>(format.fields) * format.bits;
  std::vector<uint8_t> stored;
  input.append(stored, count * bytes, "the codes");
  for (size_t at = 0; at < stored.size(); at += bytes) {
    std::copy_n(&stored[at], format.bytes(), std::back_inserter(codes));
    codes.back() &= 0xFF >> spare_bits;
  }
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
