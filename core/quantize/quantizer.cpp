#include "core/quantize/quantizer.hpp"

#include <algorithm>
#include <array>

#include "core/quantize/additive_quantizer.hpp"
#include "core/quantize/codecs.hpp"
#include "core/quantize/kmeans.hpp"
#include "core/quantize/rabitq_quantizer.hpp"

namespace nearside {
namespace {

using Ranges = ScalarQuantizer::Ranges;

const Float32Quantizer kFloat32;
const Float16Quantizer kFloat16;
const Bfloat16Quantizer kBfloat16;
const ScalarQuantizer kPerDimension(Ranges::per_dimension);
const ScalarQuantizer kUniform(Ranges::shared);
const DirectQuantizer kUnsignedBytes(0, "SQ8_direct holds the whole numbers from 0 to 255");
const DirectQuantizer kSignedBytes(-128, "SQ8_direct_signed holds the whole numbers from -128 to 127");
const BinaryQuantizer kBinary;
const ProductQuantizer kProduct;
const AdditiveQuantizer kAdditive;
const LloydMaxQuantizer kLloydMax;
const RabitqQuantizer kListedRabitq(/*in_lists=*/true);
const RabitqQuantizer kCentredRabitq(/*in_lists=*/false);

/// One of Faiss's scalar quantizer types, for the factory, the file reader and the C interface.
struct ScalarType {
  int number;             ///< Faiss's QT_ value.
  std::string_view name;  ///< In a factory string; empty if Faiss has none.
  const QuantizerType* type;
  CodeKind kind;
  int bits;

  Quantizer make(int dim) const { return {type, {kind, dim, dim, bits}, number}; }
};

constexpr std::array kScalarTypes{
    ScalarType{0, "SQ8", &kPerDimension, CodeKind::scalar, 8},
    ScalarType{6, "SQ6", &kPerDimension, CodeKind::scalar, 6},
    ScalarType{1, "SQ4", &kPerDimension, CodeKind::scalar, 4},
    ScalarType{2, "", &kUniform, CodeKind::scalar, 8},
    ScalarType{3, "", &kUniform, CodeKind::scalar, 4},
    ScalarType{4, "SQfp16", &kFloat16, CodeKind::f16, 16},
    ScalarType{7, "SQbf16", &kBfloat16, CodeKind::bf16, 16},
    ScalarType{5, "SQ8_direct", &kUnsignedBytes, CodeKind::scalar, 8},
    ScalarType{8, "SQ8_direct_signed", &kSignedBytes, CodeKind::scalar, 8},
    ScalarType{10, "SQtqmse1", &kLloydMax, CodeKind::lloyd_max, 1},
    ScalarType{11, "SQtqmse2", &kLloydMax, CodeKind::lloyd_max, 2},
    ScalarType{12, "SQtqmse3", &kLloydMax, CodeKind::lloyd_max, 3},
    ScalarType{13, "SQtqmse4", &kLloydMax, CodeKind::lloyd_max, 4},
    ScalarType{14, "SQtqmse8", &kLloydMax, CodeKind::lloyd_max, 8},
};
static_assert(std::all_of(kScalarTypes.begin(), kScalarTypes.end(),
                          [](const ScalarType& each) {
                            return each.kind != CodeKind::scalar || each.bits == 4 || each.bits == 6 || each.bits == 8;
                          }),
              "each device unpacks CodeKind::scalar with loops for these widths; give another its own codec");

}  // namespace

int64_t checked_levels(int64_t bits) {
  if (bits < 1 || bits > 16) fail(Status::unsupported, "a field has ", bits, " bits; it may have from 1 to 16");
  return int64_t{1} << bits;
}

void check_codebook_size(int64_t values) {
  constexpr int64_t kMaxValues = int64_t{1} << 26;
  if (values > kMaxValues)
    fail(Status::unsupported, "the codebooks would have ", values, " values; the limit is ", kMaxValues);
}

Quantizer Quantizer::floats(int dim) { return {&kFloat32, {CodeKind::f32, dim, dim, 32}}; }

Quantizer Quantizer::bits(int dim) { return {&kBinary, {CodeKind::scalar, dim, dim, 1}}; }

Quantizer Quantizer::product(int dim, int64_t subspaces, int64_t bits) {
  ProductQuantizer::check_subspaces(dim, subspaces);
  check_codebook_size(dim * checked_levels(bits));
  return {&kProduct, {CodeKind::product, dim, static_cast<int>(subspaces), static_cast<int>(bits)}};
}

Quantizer Quantizer::additive(int dim, AdditiveShape shape) {
  const CodeFormat format = AdditiveQuantizer::format(dim, shape);
  return {.type = &kAdditive, .format = format, .sum = std::move(shape)};
}

Quantizer Quantizer::rabitq(int dim, int64_t bits, bool in_lists, const FileForm& form) {
  return {
      .type = in_lists ? &kListedRabitq : &kCentredRabitq, .format = RabitqQuantizer::format(dim, bits), .form = form};
}

bool Quantizer::is_rabitq() const { return nearside::is_rabitq(format); }
bool Quantizer::is_additive() const { return nearside::is_additive(format); }

std::optional<Quantizer> Quantizer::scalar(int dim, int number) {
  const auto* found = std::ranges::find(kScalarTypes, number, &ScalarType::number);
  return found != kScalarTypes.end() ? std::optional(found->make(dim)) : std::nullopt;
}

std::optional<Quantizer> Quantizer::scalar(int dim, std::string_view name) {
  const auto* found = std::ranges::find(kScalarTypes, name, &ScalarType::name);
  return found != kScalarTypes.end() && !name.empty() ? std::optional(found->make(dim)) : std::nullopt;
}

std::string Quantizer::scalar_names() {
  std::string names;
  for (const ScalarType& each : kScalarTypes) names += join(names.empty() || each.name.empty() ? "" : ", ", each.name);
  return names;
}

std::string_view Quantizer::scalar_name() const {
  const auto* found = std::ranges::find(kScalarTypes, scalar_type.value_or(-1), &ScalarType::number);
  return found != kScalarTypes.end() ? found->name : std::string_view();
}

void Quantizer::train(Backend& backend, const Dense& points, Random& random, const CallOptions& options) {
  trained = type->train(*this, backend, points, random, options);
  require(std::ranges::all_of(trained, [](float value) { return std::isfinite(value); }),
          "the values of x lie further apart than float32 can hold; scale them down");
}

void train_on_sample(Quantizer& encoder, Backend& backend, const RowSource& rows, const CallOptions& options) {
  if (encoder.trained_size() == 0) return;
  Random random(kDefaultSeed);
  const Sample sample = Sample::draw(backend, rows, encoder.max_rows(), random, options);
  encoder.train(backend, sample.dense(), random, options);
}

std::vector<uint8_t> packed_bits(std::span<const float> values) {
  std::vector<uint8_t> bytes(values.size() / 8);
  for (size_t i = 0; i < values.size(); ++i) bytes[i / 8] |= values[i] > 0 ? 1U << i % 8 : 0;
  return bytes;
}

}  // namespace nearside
