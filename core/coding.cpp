#include "core/coding.hpp"

#include <algorithm>
#include <cmath>

#include "core/backend_memory.hpp"
#include "core/float_mode.hpp"
#include "core/host_copy.hpp"
#include "core/kmeans.hpp"
#include "core/parallel.hpp"

namespace nearside {
namespace {

constexpr int kWordRounds = 25;
constexpr int64_t kRangeRows = 100'000;
/// The points of all parts are sorted together.
constexpr int64_t kMostSortedParts = int64_t{1} << 28;

bool is_uniform(ScalarType type) { return type == ScalarType::uniform8 || type == ScalarType::uniform4; }

std::string divisors_of(int dim) {
  std::string list = "1";
  for (int m = 2; m <= dim; ++m) list += dim % m == 0 ? join(", ", m) : "";
  return list;
}

/// Looks at the deadline now and then, in a loop whose steps are too short to do so each.
class Pace {
 public:
  explicit Pace(const CallOptions& options) : options_(options) {}
  void step() {
    if (steps_++ % kStepsPerCheck == 0) options_.check_deadline();
  }

 private:
  static constexpr uint32_t kStepsPerCheck = 1 << 18;
  const CallOptions& options_;
  uint32_t steps_ = 0;
};

/// The least and greatest value of a range. It may reorder the values.
std::pair<double, double> range_of(const Coding& coding, std::span<float> values, Pace pace) {
  const double argument = coding.range_argument;
  const auto count = static_cast<double>(values.size());
  const auto less = [&](float a, float b) {
    pace.step();
    return a < b;
  };
  const auto mean_of = [&](auto term) {
    double sum = 0;
    for (const float value : values) {
      pace.step();
      sum += term(value);
    }
    return sum / count;
  };
  if (coding.range == RangeRule::extremes) {
    const auto [least, most] = std::ranges::minmax(values, less);
    return {least - argument * (double{most} - least), most + argument * (double{most} - least)};
  }
  if (coding.range == RangeRule::deviations) {
    const double mean = mean_of([](double value) { return value; });
    const double deviation = std::sqrt(mean_of([&](double value) { return (value - mean) * (value - mean); }));
    return {mean - argument * deviation, mean + argument * deviation};
  }
  const auto ranked = [&](ptrdiff_t rank) -> double {
    std::ranges::nth_element(values, values.begin() + rank, less);
    return values[rank];
  };
  const auto skipped = static_cast<ptrdiff_t>(std::min(argument * count, (count - 1) / 2));
  return {ranked(skipped), ranked(std::ssize(values) - 1 - skipped)};
}

/// The minima and then the spans.
std::vector<float> measure_ranges(const Coding& coding, Backend& backend, const Dense& points,
                                  const CallOptions& options) {
  if (coding.range < RangeRule::extremes || coding.range > RangeRule::quantiles) {
    fail(Status::unsupported, "rangestat is ", static_cast<int>(coding.range),
         "; it may be from RS_minmax (0) to RS_quantiles (2)");
  }
  require(coding.range_argument >= 0, "rangestat_arg is ", coding.range_argument, "; it must be at least 0");
  const size_t ranges = coding.trained_values() / 2;
  const float* values = points.data;
  std::vector<float> copy;
  if (backend.on_device(values)) {
    copy.reserve(points.values());
    for_each_chunk(points.count, sizeof(float) * points.dim, [&](int64_t first, int64_t count) {
      options.check_deadline();
      const Dense chunk = points.slice(first, count);
      copy.resize(copy.size() + chunk.values());
      backend.copy(&copy[first * points.dim], chunk.data, sizeof(float) * chunk.values(), {});
    });
    values = copy.data();
  }
  std::vector<float> trained(2 * ranges);
  parallel_for(static_cast<int64_t>(ranges), [&](int64_t range) {
    const DefaultFloatMode mode;
    const size_t count = points.values() / ranges;
    const auto column = std::make_unique_for_overwrite<float[]>(count);
    Pace pace(options);
    for (size_t i = 0; i < count; ++i) {
      pace.step();
      column[i] = values[i * ranges + range];
    }
    const auto [least, most] = range_of(coding, {column.get(), count}, pace);
    trained[range] = static_cast<float>(least);
    trained[ranges + range] = static_cast<float>(most - least);
  });
  return trained;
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
  if (format.kind != CodeKind::scalar || format.bits == 1 || is_direct()) return 0;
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
    trained = measure_ranges(*this, backend, points, options);
  }
  require(std::ranges::all_of(trained, [](float value) { return std::isfinite(value); }),
          "the values of x lie further apart than float32 can hold; scale them down");
}

std::optional<ValueRange> Coding::value_range() const {
  // The greatest float32 values that do not round to infinity.
  constexpr float kMaxForF16 = 0x1.ffdffep15F;
  constexpr float kMaxForBf16 = 0x1.fefffep127F;
  if (format.kind == CodeKind::f16) return ValueRange{-kMaxForF16, kMaxForF16, false};
  if (format.kind == CodeKind::bf16) return ValueRange{-kMaxForBf16, kMaxForBf16, false};
  if (!is_direct()) return std::nullopt;
  return scalar == ScalarType::signed8 ? ValueRange{-128, 127, true} : ValueRange{0, 255, true};
}

const char* Coding::value_range_in_words() const {
  if (format.kind == CodeKind::f16) return "float16 (SQfp16) holds values from -65504 to 65504";
  if (format.kind == CodeKind::bf16) return "SQbf16 holds values from -3.39e38 to 3.39e38";
  if (!is_direct()) return "float32 holds values from -3.4e38 to 3.4e38";
  return scalar == ScalarType::signed8 ? "SQ8_direct_signed holds the whole numbers from -128 to 127"
                                       : "SQ8_direct holds the whole numbers from 0 to 255";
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

std::vector<uint8_t> packed_bits(std::span<const float> values) {
  std::vector<uint8_t> bytes(values.size() / 8);
  for (size_t i = 0; i < values.size(); ++i) bytes[i / 8] |= values[i] > 0 ? 1U << i % 8 : 0;
  return bytes;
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
