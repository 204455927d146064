#include "cpu/ivf/query_table.hpp"

#include "cpu/simd/code_loops.hpp"

namespace nearside::cpu {
namespace {

constexpr int kTopField = 255;

/// Sums the PQ lookup-table entries of each row of a page. Past `rows` it repeats the last row.
void sum_products(const QuantizerView& quantizer, const uint8_t* codes, uint32_t rows, const float* products,
                  float* sums) {
  constexpr uint32_t kTogether = 4;
  const size_t stride = quantizer.stored_bytes();
  const auto run = [&](auto bits) {
    constexpr int kWordFields = bits == 0 ? 0 : 32 / std::max<int>(bits, 1);
    for (uint32_t first = 0; first < rows; first += kTogether) {
      std::array<const uint8_t*, kTogether> code;
      for (uint32_t r = 0; r < kTogether; ++r) code[r] = codes + std::min(first + r, rows - 1) * stride;
      std::array<float, kTogether> sum{};
      const float* table = products;
      int field = 0;
      for (; bits > 0 && field + kWordFields <= quantizer.fields; field += kWordFields, table += kWordFields << bits) {
#pragma GCC unroll 4
        for (uint32_t r = 0; r < kTogether; ++r) {
          const auto word = load<uint32_t>(code[r] + field * bits / 8);
          const auto term = [&](int i) { return table[(i << bits) + (word >> i * bits & ((1U << bits) - 1))]; };
#pragma GCC unroll 2
          for (int i = 0; i < kWordFields; i += 4) sum[r] += (term(i) + term(i + 1)) + (term(i + 2) + term(i + 3));
        }
      }
      for (; field < quantizer.fields; ++field, table += quantizer.levels()) {
        for (uint32_t r = 0; r < kTogether; ++r) sum[r] += table[field_of(code[r], field, quantizer.bits)];
      }
      std::ranges::copy(sum, sums + first);
    }
  };
  if (quantizer.bits == 8) return run(std::integral_constant<int, 8>());
  if (quantizer.bits == 4) return run(std::integral_constant<int, 4>());
  run(std::integral_constant<int, 0>());
}

/// The same for stages of several sizes.
void sum_stage_products(const QuantizerView& quantizer, const uint8_t* codes, uint32_t rows, const float* products,
                        float* sums) {
  const AdditiveTables tables(quantizer);
  const size_t stride = quantizer.stored_bytes();
  std::fill_n(sums, rows, 0.0F);
  for (int number = 0; number < quantizer.fields; ++number) {
    const AdditiveStage stage = tables.stage(number);
    const float* table = products + stage.first_level;
    if (stage.levels == 256 && stage.first_bit % 8 == 0) {
      for (uint32_t row = 0; row < rows; ++row) sums[row] += table[codes[row * stride + stage.first_bit / 8]];
    } else {
      for (uint32_t row = 0; row < rows; ++row) sums[row] += table[stage.field(codes + row * stride)];
    }
  }
}

}  // namespace

bool QueryTable::serves(const ListsView& lists) {
  const QuantizerView& quantizer = lists.quantizer;
  return has_codebooks(quantizer) || (lists.residual && has_codec<ScalarCodec>(quantizer) && quantizer.bits == 8);
}

size_t QueryTable::bytes(const QuantizerView& quantizer) {
  if (!has_codebooks(quantizer)) return sizeof(float) * quantizer.dim + sizeof(int16_t) * quantizer.pitch();
  return sizeof(float) *
         (quantizer.dim + (is_additive(quantizer) ? AdditiveTables(quantizer).codewords()
                                                  : static_cast<size_t>(quantizer.fields) << quantizer.bits));
}

QueryTable::QueryTable(const Kernels& kernels, const ListsView& lists, const float* query, std::byte* memory)
    : kernels_(kernels),
      lists_(lists),
      quantizer_(lists.quantizer),
      centred_(reinterpret_cast<float*>(memory)),
      codeword_products_(centred_ + quantizer_.dim) {
  float* centred = centred_;
  for (int i = 0; i < quantizer_.dim; ++i) centred[i] = query[i] - lists.origin[i];
  const float length = length_from(kernels.wide_product(centred, centred, quantizer_.dim));
  const float weight = -ListBound::factor(lists.metric);
  const float rounding = ListBound::relative_rounding(quantizer_.dim);
  if (has_codebooks(quantizer_)) {
    const bool additive = is_additive(quantizer_);
    additive ? multiply_stages() : kernels.codeword_products(quantizer_, centred, codeword_products_);
    const float error =
        static_cast<float>((additive ? 0 : quantizer_.subspace_dim()) + quantizer_.fields + 8) * 0x1p-23F;
    bound_ = ListBound::of(lists, length, error);
    // Codewords that are not at right angles may be far longer than their sum.
    if (additive) bound_.fixed += weight * (2 * error + rounding) * length * AdditiveTables(quantizer_).longest_sum();
    if (!lists.residual) bound_.fixed += weight * (error + rounding) * length * lists.centroid_norm;
  } else {
    weights_ = {reinterpret_cast<int16_t*>(codeword_products_), static_cast<size_t>(quantizer_.pitch())};
    bound_ = ListBound::of(lists, length, 8 * 0x1p-23F);
    bound_.fixed -= ListBound::factor(lists.metric) * weigh_fields(centred, std::isfinite(length));
  }
  // The table has what a code decodes to, but a row is the sum of that and the centroid, rounded.
  bound_.fixed += 0x1p-22F * length * lists.centroid_norm;
}

void QueryTable::multiply_stages() {
  const AdditiveTables tables(quantizer_);
  for (int number = 0; number < quantizer_.fields; ++number) {
    const AdditiveStage stage = tables.stage(number);
    const float* part = centred_ + stage.first_dim;
    for (uint32_t first = 0; first < stage.levels; first += kStripRows) {
      std::array<const float*, kStripRows> codewords;
      const uint32_t some = std::min<uint32_t>(kStripRows, stage.levels - first);
      for (uint32_t i = 0; i < some; ++i) codewords[i] = tables.codeword(stage, first + i);
      kernels_.distances(Metric::inner_product, static_cast<int>(stage.dim), {&part, 1}, {codewords.data(), some},
                         codeword_products_ + stage.first_level + first);
    }
  }
}

float QueryTable::shift(const float* centroid) const {
  if (lists_.residual) return 0;
  float product = 0;
  kernels_.distances(Metric::inner_product, quantizer_.dim, {&centred_, 1}, {&centroid, 1}, &product);
  return -ListBound::factor(lists_.metric) * product;
}

float QueryTable::weigh_fields(const float* centred, bool in_range) {
  std::ranges::fill(weights_, 0);
  const auto weight = [&](int i) { return double{centred[i]} * ScalarCodec::steps(quantizer_)[i]; };
  double largest = 0;
  for (int i = 0; i < quantizer_.dim; ++i) largest = std::max(largest, std::abs(weight(i)));
  if (!in_range || !std::isfinite(largest)) return INFINITY;
  unit_ = std::max(largest, 0x1p-400) / std::min(INT16_MAX, INT32_MAX / kTopField / quantizer_.dim);
  const double per_unit = 1 / unit_;
  double lost = 0;
  double sizes = 0;
  for (int i = 0; i < quantizer_.dim; ++i) {
    const double offset = double{centred[i]} * ScalarCodec::offsets(quantizer_)[i];
    weights_[i] = static_cast<int16_t>(static_cast<int>(weight(i) * per_unit + 32768.5) - 32768);
    constant_ += offset;
    lost += std::abs(weight(i) - unit_ * weights_[i]);
    sizes += std::abs(offset) + kTopField * largest;
  }
  const double error = (kTopField * lost + 0x1p-34 * sizes) * (1 + 0x1p-10);
  return error <= 0x1p100 ? static_cast<float>(error) : INFINITY;
}

void QueryTable::multiply(const uint8_t* codes, uint32_t rows, float* products) const {
  if (is_additive(quantizer_) && !AdditiveTables(quantizer_).is_even())
    return sum_stage_products(quantizer_, codes, rows, codeword_products_, products);
  if (has_codebooks(quantizer_)) return sum_products(quantizer_, codes, rows, codeword_products_, products);
  std::array<int32_t, kPageRows> sums;
  kernels_.byte_products(weights_, codes, rows, sums.data());
  for (uint32_t row = 0; row < rows; ++row) products[row] = static_cast<float>(constant_ + unit_ * sums[row]);
}

}  // namespace nearside::cpu
