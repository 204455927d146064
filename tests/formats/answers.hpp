// What a saved file answers, as one line of text. The generator records these lines, and the test compares with them,
// so a change of their form needs every version's answers.txt recorded again by that version's library.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include "nearside/nearside.h"

namespace nearside::formats {

inline constexpr idx_t kQueries = 3;
inline constexpr idx_t kNeighbours = 4;

inline void succeed(int code) {
  if (code != 0) throw std::runtime_error(nearside_last_message());
}

/// Bytes that are the same on every platform.
inline std::vector<uint8_t> seeded_bytes(size_t count, uint64_t seed) {
  std::vector<uint8_t> bytes(count);
  for (uint8_t& byte : bytes) {
    seed = seed * 6'364'136'223'846'793'005U + 1'442'695'040'888'963'407U;
    byte = static_cast<uint8_t>(seed >> 56);
  }
  return bytes;
}

/// Values from `least` on, in 256 steps of `step`.
inline std::vector<float> seeded_floats(size_t count, uint64_t seed, float least = -8, float step = 0.0625F) {
  std::vector<float> values;
  for (const uint8_t byte : seeded_bytes(count, seed)) values.push_back(least + step * static_cast<float>(byte));
  return values;
}

inline std::string bits_of(const std::vector<float>& values) {
  std::ostringstream text;
  for (const float value : values) text << ' ' << std::hex << std::bit_cast<uint32_t>(value);
  return text.str();
}

/// The shape, the results of a search, and the best hit of the first query as it is reconstructed.
inline std::string answers_of(const FaissIndex* index) {
  const int dim = faiss_Index_d(index);
  const int metric = faiss_Index_metric_type(index);
  std::ostringstream text;
  text << "d " << dim << " ntotal " << faiss_Index_ntotal(index) << " metric " << metric << " trained "
       << faiss_Index_is_trained(index);
  if (dim == 0 || faiss_Index_is_trained(index) == 0) return text.str();
  const std::vector<float> queries = seeded_floats(kQueries * dim, 2, metric == METRIC_JensenShannon ? 1 : -8);
  std::vector<float> distances(kQueries * kNeighbours);
  std::vector<idx_t> labels(distances.size());
  succeed(faiss_Index_search(index, kQueries, queries.data(), kNeighbours, distances.data(), labels.data()));
  text << " labels";
  for (const idx_t label : labels) text << ' ' << label;
  text << " distances" << bits_of(distances);
  std::vector<float> row(dim);
  if (faiss_Index_reconstruct(index, labels[0], row.data()) == 0) text << " row" << bits_of(row);
  return text.str();
}

inline std::string binary_answers_of(const FaissIndexBinary* index) {
  const int dim = faiss_IndexBinary_d(index);
  std::ostringstream text;
  text << "d " << dim << " ntotal " << faiss_IndexBinary_ntotal(index) << " trained "
       << faiss_IndexBinary_is_trained(index);
  if (faiss_IndexBinary_is_trained(index) == 0) return text.str();
  const std::vector<uint8_t> queries = seeded_bytes(kQueries * dim / 8, 2);
  std::array<int32_t, kQueries * kNeighbours> distances{};
  std::array<idx_t, kQueries * kNeighbours> labels{};
  succeed(faiss_IndexBinary_search(index, kQueries, queries.data(), kNeighbours, distances.data(), labels.data()));
  text << " labels";
  for (const idx_t label : labels) text << ' ' << label;
  text << " distances";
  for (const int32_t distance : distances) text << ' ' << distance;
  std::vector<uint8_t> row(dim / 8);
  if (faiss_IndexBinary_reconstruct(index, labels[0], row.data()) != 0) return text.str();
  text << " row";
  for (const int byte : row) text << ' ' << byte;
  return text.str();
}

inline std::string transform_answers_of(const FaissVectorTransform* transform) {
  const int dim_in = faiss_VectorTransform_d_in(transform);
  const int dim_out = faiss_VectorTransform_d_out(transform);
  std::vector<float> image(kQueries * dim_out);
  faiss_VectorTransform_apply_noalloc(transform, kQueries, seeded_floats(kQueries * dim_in, 2).data(), image.data());
  return "d_in " + std::to_string(dim_in) + " d_out " + std::to_string(dim_out) + " image" + bits_of(image);
}

}  // namespace nearside::formats
