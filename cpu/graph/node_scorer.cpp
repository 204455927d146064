#include "cpu/graph/node_scorer.hpp"

#include "core/quantize/quantizer.hpp"
#include "cpu/simd/rabitq_kernels.hpp"

namespace nearside::cpu {
namespace {

constexpr size_t kDecodedRows = 4;

/// Asks for the start of a row. The processor's own prefetcher takes over from there.
void prefetch_start(const void* row, size_t bytes) {
  constexpr size_t kLine = 64;
  constexpr size_t kMaxBytes = 512;
  for (size_t at = 0; at < std::min(bytes, kMaxBytes); at += kLine)
    __builtin_prefetch(static_cast<const char*>(row) + at);
}

}  // namespace

NodeScorer::NodeScorer(const Kernels& kernels, const NodeVectors& vectors, const CallOptions& options)
    : kernels_(kernels),
      vectors_(vectors),
      options_(options),
      geometry_(vectors.store.geometry),
      binary_(vectors.coded && Quantizer::bits(geometry_.dim).format == vectors.quantizer),
      own_query_(vectors.coded ? geometry_.pitch : 0),
      decoded_(kDecodedRows * own_query_.size()) {}

void NodeScorer::set_query(const float* query) {
  query_ = query;
  table_.clear();
  if (binary_) query_bits_ = packed_bits({query, static_cast<size_t>(geometry_.dim)});
}

void NodeScorer::set_query(int32_t node) {
  if (!binary_) return set_query(vector(node, own_query_.data()));
  const uint8_t* code = vectors_.codes.row(node);
  query_bits_.assign(code, code + vectors_.quantizer.bytes());
}

bool NodeScorer::set_query_for_walk(const float* query) {
  set_query(query);
  const QuantizerView& quantizer = vectors_.quantizer;
  if (!vectors_.coded || !has_codec<ProductCodec>(quantizer)) return false;
  const size_t levels = quantizer.levels();
  table_.resize(quantizer.fields * levels);
  if (vectors_.store.metric == Metric::inner_product) {
    kernels_.codeword_products(quantizer, query, table_.data());
    return true;
  }
  for (int i = 0; i < quantizer.dim; ++i) {
    const float* column = ProductCodec::transposed(quantizer) + i * levels;
    float* sums = &table_[i / quantizer.subspace_dim() * levels];
    const float value = query[i];
#pragma omp simd
    for (size_t j = 0; j < levels; ++j) sums[j] += (value - column[j]) * (value - column[j]);
  }
  return true;
}

float NodeScorer::sum_from_table(const uint8_t* code) const {
  const int fields = vectors_.quantizer.fields;
  const int bits = vectors_.quantizer.bits;
  std::array<float, 4> sums{};
  int field = 0;
  for (; bits == 8 && field + 4 <= fields; field += 4) {
    for (int i = 0; i < 4; ++i) sums[i] += table_[((field + i) << 8) + code[field + i]];
  }
  for (; field < fields; ++field) sums[0] += table_[(field << bits) + field_of(code, field, bits)];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

const float* NodeScorer::vector(int32_t node, float* room) const {
  if (!vectors_.coded) return vectors_.row(node);
  decoder_of(kernels_, vectors_.quantizer)(vectors_.quantizer, vectors_.codes.row(node), vectors_.centre, room);
  return room;
}

void NodeScorer::score(std::span<const int32_t> nodes, Key* keys) {
  constexpr size_t kProductsPerCheck = size_t{1} << 20;
  constexpr size_t kProductsPerMiss = 256;  // What fetching a node costs, whatever its dimension.
  unchecked_ += (nodes.size() + 1) * (geometry_.dim + kProductsPerMiss);
  if (unchecked_ >= kProductsPerCheck) {
    unchecked_ = 0;
    options_.check_deadline();
  }
  for (size_t first = 0; first < nodes.size(); first += kStripRows) {
    const auto some = nodes.subspan(first, std::min<size_t>(kStripRows, nodes.size() - first));
    std::array<float, kStripRows> distances;
    vectors_.coded ? score_codes(some, distances.data()) : score_floats(some, distances.data());
    for (size_t i = 0; vectors_.estimates && i < some.size(); ++i)
      distances[i] = vectors_.estimate(some[i], distances[i]);
    for (size_t i = 0; i < some.size(); ++i) keys[first + i] = make_key(vectors_.store.metric, distances[i], some[i]);
  }
}

void NodeScorer::score_floats(std::span<const int32_t> nodes, float* distances) const {
  std::array<const float*, kStripRows> rows;
  for (size_t i = 0; i < nodes.size(); ++i) prefetch_start(rows[i] = vectors_.row(nodes[i]), geometry_.row_bytes());
  kernels_.distances(vectors_.store.metric, geometry_.dim, {&query_, 1}, {rows.data(), nodes.size()}, distances);
}

void NodeScorer::score_codes(std::span<const int32_t> nodes, float* distances) {
  const QuantizerView& quantizer = vectors_.quantizer;
  const Metric metric = vectors_.store.metric;
  std::array<const uint8_t*, kStripRows> codes;
  for (size_t i = 0; i < nodes.size(); ++i)
    prefetch_start(codes[i] = vectors_.codes.row(nodes[i]), vectors_.codes.stride);
  if (binary_) {
    for (size_t i = 0; i < nodes.size(); ++i)
      kernels_.hamming(query_bits_.data(), codes[i], query_bits_.size(), 1, &distances[i]);
    return;
  }
  if (!table_.empty()) {
    for (size_t i = 0; i < nodes.size(); ++i) distances[i] = sum_from_table(codes[i]);
    return;
  }
  if (has_code_distances(quantizer))
    return kernels_.code_distances(metric, {quantizer, {codes.data(), nodes.size()}, nullptr}, query_, distances);
  for (size_t first = 0; first < nodes.size(); first += kDecodedRows) {
    const size_t count = std::min(kDecodedRows, nodes.size() - first);
    std::array<const float*, kDecodedRows> rows;
    for (size_t i = 0; i < count; ++i) rows[i] = vector(nodes[first + i], &decoded_[i * geometry_.pitch]);
    kernels_.distances(metric, geometry_.dim, {&query_, 1}, {rows.data(), count}, distances + first);
  }
}

}  // namespace nearside::cpu
