#include "core/files/additive_records.hpp"

#include "core/files/read_lists.hpp"
#include "core/indexes/ivf.hpp"
#include "core/quantize/additive_quantizer.hpp"

namespace nearside {
namespace {

using SumKind = AdditiveShape::Kind;

/// What the records of RQ, LSQ and their products start with.
struct AdditiveFields {
  std::vector<AdditiveLayer> layers;  ///< Of one part each.
  std::vector<float> codebooks;
};

AdditiveFields read_additive_fields(Input& input, int64_t dim) {
  input.take_count(dim, "an RQ's vectors");
  const auto stages = input.take<uint64_t>("an RQ's M");
  input.check(stages >= 1 && stages <= AdditiveQuantizer::kMaxStages, "an RQ has ", stages, " stages");
  input.take_count(stages, "the bits of the stages");
  AdditiveFields fields;
  for (uint64_t stage = 0; stage < stages; ++stage) {
    const int64_t levels = checked_levels(input.take<int64_t>("the bits of a stage"));
    if (fields.layers.empty() || fields.layers.back().levels != levels) fields.layers.push_back({1, 0, levels});
    ++fields.layers.back().depth;
  }
  input.take_flag("the trained flag");
  fields.codebooks = input.take_finite_array("the codebooks");
  // From 6 on a kind of search has a codebook of norms, and from 8 on their tables too.
  const auto search_type = input.take<int32_t>("the kind of search");
  input.check(search_type >= 0 && search_type <= 9, "the kind of search is ", search_type);
  input.skip(2, sizeof(float), "the range of the norms");
  for (const int first : {6, 8}) {
    if (search_type >= first) input.skip(input.take<uint64_t>("the norms"), sizeof(float), "the norms");
  }
  return fields;
}

void skip_training_settings(Input& input, bool lsq) { input.skip(1, lsq ? 69 : 8, "the settings of training"); }

void write_additive_fields(Output& output, int dim, std::span<const AdditiveStage> stages,
                           std::span<const float> codebooks, int32_t search_type) {
  output.put<uint64_t>(dim);
  for (int twice = 0; twice < 2; ++twice) output.put<uint64_t>(stages.size());
  for (const AdditiveStage& stage : stages) output.put<uint64_t>(stage.bits);
  output.put<bool>(!codebooks.empty());
  output.put_array<float>(codebooks);
  output.put<int32_t>(search_type);
  for (int end = 0; end < 2; ++end) output.put<float>(NAN);
}

/// They are Faiss's defaults.
void write_training_settings(Output& output, std::span<const AdditiveStage> stages, bool lsq) {
  if (!lsq) {
    for (const int32_t value : {1, 5}) output.put<int32_t>(value);
    return;
  }
  for (const uint32_t value : {stages[0].levels, 25U, 16U, 8U, 4U}) output.put<uint64_t>(value);
  for (const float value : {0.5F, 0.01F}) output.put<float>(value);
  output.put<uint64_t>(10'000);
  output.put<int32_t>(0x12345);
  output.put<uint64_t>(std::min<size_t>(stages.size(), 4));
  output.put<bool>(true);
}

Quantizer with_codebooks(const Input& input, const Header& head, AdditiveShape shape, std::vector<float> codebooks) {
  Quantizer encoder = Quantizer::additive(head.dim, std::move(shape));
  if (head.trained) encoder.trained = std::move(codebooks);
  input.check(!head.trained || encoder.is_trained(), "the codebooks have ", encoder.trained.size(), " values, not ",
              encoder.trained_size());
  return encoder;
}

/// The record of each part's quantizer follows that of the whole, and repeats its codebooks.
Quantizer read_split_quantizer(Input& input, const Header& head, bool lsq) {
  AdditiveFields whole = read_additive_fields(input, head.dim);
  const auto parts = input.take<int64_t>("nsplits");
  if (whole.layers.size() > 1 || parts < 1 || whole.layers[0].depth % parts != 0 || head.dim % parts != 0)
    input.decline("the parts of the product quantizer differ in size");
  const AdditiveLayer own{1, whole.layers[0].depth / parts, whole.layers[0].levels};
  for (int64_t part = 0; part < parts; ++part) {
    if (read_additive_fields(input, head.dim / parts).layers != std::vector{own})
      input.decline("the parts of the product quantizer differ in size");
    skip_training_settings(input, lsq);
  }
  return with_codebooks(input, head, {SumKind::split, lsq, {{parts, own.depth, own.levels}}},
                        std::move(whole.codebooks));
}

AdditiveLayer layer_of_product(const Quantizer& product) { return {product.format.fields, 1, product.format.levels()}; }

Quantizer read_two_level_quantizer(Input& input, const Header& head) {
  const std::string tag = input.take_tag();
  if (tag != "Imiq" && !is_flat_tag(tag)) refuse_tag(input, tag, "the first level of a two-level code");
  const Header coarse = read_header(input);
  input.check(coarse.dim == head.dim, "the first level has d = ", coarse.dim, ", not ", head.dim);
  std::optional<Quantizer> halves;
  std::vector<float> codebooks;
  if (tag == "Imiq") {
    codebooks = halves.emplace(read_product_quantizer(input, coarse)).trained;
    if (halves->format.fields != 2) input.decline("a multi-index has ", halves->format.fields, " parts, and not 2");
  } else {
    codebooks = input.take_finite_array("the centroids");
  }
  const auto centroids = input.take<int64_t>("nlist");
  input.take<uint8_t>("quantizer_trains_alone");
  const AdditiveLayer first = halves ? layer_of_product(*halves) : AdditiveLayer{1, 1, centroids};
  input.check(centroids == (halves ? first.levels * first.levels : first.levels), "nlist is ", centroids);
  const Quantizer second = read_product_quantizer(input, head);
  codebooks.insert(codebooks.end(), second.trained.begin(), second.trained.end());
  Quantizer encoder =
      with_codebooks(input, head, {SumKind::two_level, false, {first, layer_of_product(second)}}, std::move(codebooks));
  input.take_count(encoder.format.bytes() - second.format.bytes(), "the first level's code");
  input.take_count(second.format.bytes(), "the second level's code");
  return encoder;
}

}  // namespace

bool is_additive_tag(const std::string& tag, bool in_lists) {
  return in_lists ? tag == "IwRQ" || tag == "IwLS" || tag == "IwPR" || tag == "IwPL"
                  : tag == "IxRq" || tag == "IxLS" || tag == "IxPR" || tag == "IxPL" || tag == "Ix2L";
}

const char* additive_tag(const AdditiveShape& shape, bool in_lists) {
  if (shape.is_aligned()) return in_lists ? "IwQR" : "Ix2L";
  if (shape.kind == SumKind::split) return in_lists ? (shape.lsq ? "IwPL" : "IwPR") : shape.lsq ? "IxPL" : "IxPR";
  return in_lists ? (shape.lsq ? "IwLS" : "IwRQ") : shape.lsq ? "IxLS" : "IxRq";
}

Quantizer read_additive_quantizer(Input& input, const Header& head, const std::string& tag) {
  input.check(head.dim > 0, "d is 0");
  if (tag == "Ix2L") return read_two_level_quantizer(input, head);
  if (tag[2] == 'P') return read_split_quantizer(input, head, /*lsq=*/tag[3] == 'L');
  const bool lsq = tag[2] == 'L';
  AdditiveFields fields = read_additive_fields(input, head.dim);
  input.check(!lsq || fields.layers.size() == 1, "the stages of an LSQ differ in size");
  skip_training_settings(input, lsq);
  return with_codebooks(input, head, {SumKind::residual, lsq, std::move(fields.layers)}, std::move(fields.codebooks));
}

void write_additive_quantizer(Output& output, const Quantizer& encoder, Metric metric) {
  const std::vector<AdditiveStage> stages = stages_of(encoder.format.dim, encoder.sum);
  write_additive_fields(output, encoder.format.dim, stages, encoder.trained, metric == Metric::l2 ? 0 : 1);
  if (encoder.sum.kind == SumKind::residual) return write_training_settings(output, stages, encoder.sum.lsq);
  const AdditiveLayer& layer = encoder.sum.layers[0];
  const std::span own = std::span(stages).first(layer.depth);
  const size_t values = encoder.trained.size() / layer.parts;
  output.put<uint64_t>(layer.parts);
  for (int64_t part = 0; part < layer.parts; ++part) {
    const std::span codebooks = std::span(encoder.trained).subspan(part * values, values);
    write_additive_fields(output, static_cast<int>(own[0].dim), own, codebooks, 0);
    write_training_settings(output, own, encoder.sum.lsq);
  }
}

std::span<const float> codebooks_of(const Quantizer& encoder, size_t layer) {
  if (!encoder.is_trained()) return {};
  const size_t border = encoder.sum.layers[0].levels * encoder.format.dim;
  return layer == 0 ? std::span(encoder.trained).first(border) : std::span(encoder.trained).subspan(border);
}

Quantizer product_of(const Quantizer& encoder, size_t layer) {
  const AdditiveLayer& own = encoder.sum.layers[layer];
  Quantizer product = Quantizer::product(encoder.format.dim, own.parts, own.bits());
  const std::span codebooks = codebooks_of(encoder, layer);
  product.trained.assign(codebooks.begin(), codebooks.end());
  return product;
}

size_t checked_additive_bytes(const Input& input, const Quantizer& encoder, uint64_t bytes) {
  const size_t least = encoder.format.bytes();
  input.check(bytes >= least && bytes <= least + (encoder.sum.is_aligned() ? 0 : sizeof(float)), "a code has ", bytes,
              " bytes, for ", least, " of fields");
  return bytes;
}

void read_additive_codes(Input& input, const Quantizer& encoder, size_t bytes, int64_t count,
                         std::vector<uint8_t>& codes) {
  const std::vector<AdditiveStage> stages = stages_of(encoder.format.dim, encoder.sum);
  const size_t spare_bits = 8 * encoder.format.bytes() - stages.back().first_bit - stages.back().bits;
  // Only the centroids of a two-level code can be fewer than their field has room for.
  const bool has_centroid = encoder.sum.kind == SumKind::two_level && encoder.sum.layers[0].parts == 1;
  std::vector<uint8_t> stored;
  input.append(stored, count * bytes, "the codes");
  for (size_t at = 0; at < stored.size(); at += bytes) {
    input.check(!has_centroid || codeword_at(&stored[at], 0, stages[0].levels) < stages[0].levels,
                "a code names a centroid past the last");
    std::copy_n(&stored[at], encoder.format.bytes(), std::back_inserter(codes));
    codes.back() &= 0xFF >> spare_bits;
  }
}

TileStore read_summed_centroids(Input& input, const Header& head, const std::shared_ptr<Backend>& backend) {
  const Quantizer encoder = read_additive_quantizer(input, head, "ImRQ");
  input.take<float>("beam_factor");
  int64_t bits = 0;
  for (const AdditiveLayer& layer : encoder.sum.layers) bits += layer.depth * layer.bits();
  if (bits > 24 || int64_t{head.dim} << bits > int64_t{1} << 28)
    input.decline("the quantizer has 2^", bits, " centroids, which are too many to hold");
  TileStore centroids(backend, head.dim, head.metric);
  if (!head.trained) return centroids;
  centroids.reserve(int64_t{1} << bits);
  const ListStore decoder = ListStore::with_one_list(backend->host(), head.metric, encoder);
  for_each_chunk(int64_t{1} << bits, sizeof(float) * head.dim, [&](int64_t first, int64_t count) {
    input.options().check_deadline();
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

RefinedLists read_refined_lists(Input& input, const Header& head, int64_t lists) {
  input.take<uint64_t>("the code size");
  Quantizer first = read_product_quantizer(input, head);
  const size_t first_bytes = first.format.bytes();
  if (const std::string tag = input.take_tag(); tag != "ilar") refuse_tag(input, tag, "inverted lists");
  CodedRows rows;
  std::vector<int64_t> ids;
  std::vector<uint8_t> first_codes;
  for (const ListSize& size : read_list_sizes(input, lists, first_bytes)) {
    input.append(first_codes, size.rows * first_bytes, "the codes");
    input.append(ids, size.rows, "the ids of a list");
    rows.lists.resize(ids.size(), static_cast<int64_t>(size.list));
  }
  const Quantizer second = read_product_quantizer(input, head);
  const size_t second_bytes = second.format.bytes();
  const std::vector<uint8_t> second_codes = input.take_array<uint8_t>("the codes that refine");
  input.take<float>("k_factor");
  if (second_codes.size() != ids.size() * second_bytes || !is_permutation_of_positions(ids))
    input.decline("the ids are not 0 to ntotal - 1, so nothing tells which refining code is whose");
  for (size_t row = 0; row < ids.size(); ++row) {
    rows.keys.push_back(static_cast<uint32_t>(row));
    std::copy_n(&first_codes[row * first_bytes], first_bytes, std::back_inserter(rows.codes));
    std::copy_n(&second_codes[ids[row] * second_bytes], second_bytes, std::back_inserter(rows.codes));
  }
  first.trained.insert(first.trained.end(), second.trained.begin(), second.trained.end());
  const AdditiveShape shape{SumKind::refined_pq, false, {layer_of_product(first), layer_of_product(second)}};
  return {with_codebooks(input, head, shape, std::move(first.trained)), std::move(rows), std::move(ids)};
}

}  // namespace nearside
