#include "core/coding.hpp"

#include <algorithm>
#include <cfloat>

#include "core/float_mode.hpp"
#include "core/host_copy.hpp"
#include "core/kmeans.hpp"

namespace nearside {
namespace {

constexpr int kWordRounds = 25;
constexpr int64_t kRangeRows = 100'000;
/// The points of all parts are sorted together.
constexpr int64_t kMostSortedParts = int64_t{1} << 28;

bool is_uniform(ScalarType type) { return type == ScalarType::uniform8 || type == ScalarType::uniform4; }
bool is_direct(ScalarType type) { return type == ScalarType::direct8 || type == ScalarType::signed8; }

std::string divisors_of(int dim) {
  std::string list = "1";
  for (int m = 2; m <= dim; ++m) list += dim % m == 0 ? join(", ", m) : "";
  return list;
}

/// The minima and then the spans of `ranges` columns; with one, of all values.
std::vector<float> measure_ranges(Backend& backend, const Dense& points, size_t ranges) {
  const DefaultFloatMode mode;
  std::vector<float> least(points.dim, FLT_MAX);
  std::vector<float> most(points.dim, -FLT_MAX);
  for_each_chunk(points.count, sizeof(float) * points.dim, [&](int64_t first, int64_t count) {
    const HostCopy values(backend, points.slice(first, count).data, count * points.dim);
    for (int64_t at = 0; at < count * points.dim; at += points.dim) {
      for (int i = 0; i < points.dim; ++i) {
        least[i] = std::min(least[i], values[at + i]);
        most[i] = std::max(most[i], values[at + i]);
      }
    }
  });
  if (ranges == 1) {
    least = {std::ranges::min(least)};
    most = {std::ranges::max(most)};
  }
  for (size_t i = 0; i < ranges; ++i) least.push_back(most[i] - least[i]);
  return least;
}

}  // namespace

Coding Coding::scalars(int dim, ScalarType type) {
  CodeFormat format{CodeKind::scalar, dim, dim, 8};
  if (type == ScalarType::bits4 || type == ScalarType::uniform4) format.bits = 4;
  if (type == ScalarType::bits6) format.bits = 6;
  if (type == ScalarType::f16) format = {CodeKind::f16, dim, dim, 16};
  if (type == ScalarType::bf16) format = {CodeKind::bf16, dim, dim, 16};
  return {format, type, {}};
}

Coding Coding::product(int dim, int64_t parts, int64_t bits) {
  if (parts < 1 || dim % parts != 0) {
    fail(Status::invalid_argument, "m is ", parts, ", which does not divide the dimension, ", dim, "; use one of ",
         divisors_of(dim));
  }
  if (bits < 1 || bits > 8) fail(Status::unsupported, "a PQ field has ", bits, " bits; it may have from 1 to 8");
  return {{CodeKind::product, dim, static_cast<int>(parts), static_cast<int>(bits)}, {}, {}};
}

size_t Coding::trained_values() const {
  if (format.kind == CodeKind::product) return table_values() / 2;
  if (format.kind != CodeKind::scalar || is_direct(scalar)) return 0;
  return is_uniform(scalar) ? 2 : 2 * static_cast<size_t>(format.dim);
}

int64_t Coding::least_rows() const {
  if (trained_values() == 0) return 0;
  return format.kind == CodeKind::product ? format.levels() : 1;
}

int64_t Coding::most_rows() const {
  if (format.kind != CodeKind::product) return least_rows() * kRangeRows;
  return std::min(kPointsPerCentroid * format.levels(), kMostSortedParts / format.fields);
}

void Coding::train(Backend& backend, const Dense& points, Random& random, const CallOptions& options) {
  if (format.kind == CodeKind::product) {
    const Sample words = pick_words(backend, points, format, random);
    train_words(backend, points, format, words.dense().data, kWordRounds, random, options);
    trained = download(backend, words.dense().data, trained_values());
  } else {
    trained = measure_ranges(backend, points, trained_values() / 2);
  }
  require(std::ranges::all_of(trained, [](float value) { return std::isfinite(value); }),
          "the values of x lie further apart than float32 can hold; scale them down");
}

size_t Coding::table_values() const {
  if (format.kind == CodeKind::product) return 2 * static_cast<size_t>(format.dim) * format.levels();
  return format.kind == CodeKind::scalar ? 4 * static_cast<size_t>(format.pitch()) : 0;
}

std::vector<float> Coding::tables() const {
  if (format.kind != CodeKind::scalar) {
    std::vector<float> tables = trained;
    const Codec words{format, trained.data()};
    for (int i = 0; format.kind == CodeKind::product && i < format.dim; ++i) {
      for (int word = 0; word < format.levels(); ++word) {
        tables.push_back(words.word(i / format.part_dim(), word)[i % format.part_dim()]);
      }
    }
    return tables;
  }
  const DefaultFloatMode mode;
  std::vector<float> tables(table_values());
  const size_t pitch = format.pitch();
  const size_t ranges = trained.size() / 2;
  const auto top = static_cast<float>(format.levels() - 1);
  for (size_t i = 0; i < static_cast<size_t>(format.dim); ++i) {
    const float minimum = ranges > 0 ? trained[i % ranges] : scalar == ScalarType::signed8 ? -128.0F : 0.0F;
    const float span = ranges > 0 ? trained[ranges + i % ranges] : top;
    tables[i] = ranges > 0 ? minimum + span / top / 2 : minimum;
    tables[pitch + i] = span / top;
    tables[2 * pitch + i] = minimum;
    tables[3 * pitch + i] = span > 0 ? top / span : 0;
  }
  return tables;
}

Encoder::Encoder(Backend& backend, const Codec& codec, const Dense& x, const CallOptions& options)
    : memory_(backend, x.count * row_bytes(codec), options), codes_(memory_.data()) {
  if (codec.kind == CodeKind::f32) {
    codes_ = reinterpret_cast<const uint8_t*>(x.data);
    return;
  }
  uint8_t* words = memory_.data() + x.count * codec.bytes();
  if (codec.kind == CodeKind::product) backend.dense().nearest_words(x, codec, words, options);
  backend.lists().pack(codec, x, words, memory_.data(), options);
}

size_t Encoder::row_bytes(const CodeFormat& format) {
  if (format.kind == CodeKind::f32) return 0;
  return format.bytes() + (format.kind == CodeKind::product ? format.fields : 0);
}

}  // namespace nearside
