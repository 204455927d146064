#include "core/files/rabitq_records.hpp"

#include "core/quantize/rabitq_code.hpp"

namespace nearside {
namespace {

/// Faiss's M2: the number of runs of four signs, made even.
uint64_t nibbles_of(const CodeFormat& format) { return uint64_t{2} * RabitqCode::of(format).groups(); }

int take_query_bits(Input& input) {
  const int bits = input.take<uint8_t>("qb");
  input.check(bits <= 8, "qb is ", bits);
  return bits;
}

int take_block_rows(Input& input) {
  const auto rows = input.take<int32_t>("bbs");
  input.check(rows > 0 && rows % 32 == 0, "bbs is ", rows);
  if (!RabitqForm::is_block_size(rows))
    input.decline("bbs is ", rows, ", and the limit is ", RabitqForm::kMaxBlockRows);
  return rows;
}

}  // namespace

bool is_rabitq_tag(const std::string& tag, bool in_lists) {
  return in_lists ? tag == "Iwrq" || tag == "Iwrr" || tag == "Iwrn" : tag == "Ixrq" || tag == "Ixrr" || tag == "Irfn";
}

const char* rabitq_tag(const Quantizer& encoder, bool in_lists) {
  if (encoder.form.block_rows > 0) return in_lists ? "Iwrn" : "Irfn";
  if (encoder.format.bits > 1) return in_lists ? "Iwrr" : "Ixrr";
  return in_lists ? "Iwrq" : "Ixrq";
}

Quantizer read_rabitq_quantizer(Input& input, const std::string& tag, int dim, Metric metric) {
  input.take_count(dim, "a RaBitQ quantizer's vectors");
  const auto code_bytes = input.take<uint64_t>("the code size");
  input.check(input.take<int32_t>("the quantizer's metric") == static_cast<int>(metric),
              "the RaBitQ quantizer has another metric than its index");
  const int64_t bits = tag.ends_with('q') ? 1 : input.take<int64_t>("nb_bits");
  Quantizer encoder = Quantizer::rabitq(dim, bits, is_rabitq_tag(tag, /*in_lists=*/true));
  input.check(code_bytes == encoder.format.bytes(), "a code has ", code_bytes, " bytes, not ", encoder.format.bytes());
  return encoder;
}

void write_rabitq_quantizer(Output& output, const Quantizer& encoder, Metric metric) {
  output.put<uint64_t>(encoder.format.dim);
  output.put<uint64_t>(encoder.format.bytes());
  output.put<int32_t>(static_cast<int>(metric));
  if (encoder.format.bits > 1 || encoder.form.block_rows > 0) output.put<uint64_t>(encoder.format.bits);
}

RabitqForm read_rabitq_ivf_form(Input& input, const std::string& tag, const CodeFormat& format) {
  const bool blocks = tag == "Iwrn";
  if (!blocks) input.take_count(format.bytes(), "a code");
  if (!input.take_flag("by_residual")) input.decline("the RaBitQ codes are not of residuals");
  if (!blocks) return {.query_bits = take_query_bits(input)};
  input.take_count(format.bytes(), "a code");
  RabitqForm form{.block_rows = take_block_rows(input)};
  input.take<uint64_t>("qbs2");
  input.take_count(nibbles_of(format), "a fast-scan code");
  input.take<int32_t>("implem");
  form.query_bits = take_query_bits(input);
  form.centered = input.take_flag("centered");
  return form;
}

void write_rabitq_ivf_form(Output& output, const Quantizer& encoder) {
  const RabitqForm& form = encoder.form;
  if (form.block_rows == 0) output.put<uint64_t>(encoder.format.bytes());
  output.put<bool>(true);
  if (form.block_rows == 0) return output.put<uint8_t>(static_cast<uint8_t>(form.query_bits));
  output.put<uint64_t>(encoder.format.bytes());
  output.put<int32_t>(form.block_rows);
  output.put<uint64_t>(0);
  output.put<uint64_t>(nibbles_of(encoder.format));
  output.put<int32_t>(0);
  output.put<uint8_t>(static_cast<uint8_t>(form.query_bits));
  output.put<bool>(form.centered);
}

RabitqForm read_rabitq_block_form(Input& input, const CodeFormat& format) {
  RabitqForm form{.query_bits = take_query_bits(input)};
  form.block_rows = take_block_rows(input);
  input.take<uint64_t>("the padded number of vectors");
  input.take_count(nibbles_of(format), "a fast-scan code");
  input.take_count(format.bytes(), "a code");
  return form;
}

void write_rabitq_block_form(Output& output, const Quantizer& encoder, int64_t rows) {
  output.put<uint8_t>(static_cast<uint8_t>(encoder.form.query_bits));
  output.put<int32_t>(encoder.form.block_rows);
  output.put<uint64_t>(round_up(rows, encoder.form.block_rows));
  output.put<uint64_t>(nibbles_of(encoder.format));
  output.put<uint64_t>(encoder.format.bytes());
}

RabitqBlocks::RabitqBlocks(const Quantizer& encoder)
    : rows_(encoder.form.block_rows),
      groups_(RabitqCode::of(encoder.format).groups()),
      code_bytes_(encoder.format.bytes()) {}

size_t RabitqBlocks::offset(int64_t row, size_t group) const {
  return group * rows_ + row / 32 * 32 + row % 8 * 2 + row / 8 % 2;
}

void RabitqBlocks::read(Input& input, int64_t count, std::vector<uint8_t>& codes) const {
  const size_t rest = code_bytes_ - groups_;
  std::vector<uint8_t> block;
  for (; count > 0; count -= rows_) {
    block.clear();
    input.append(block, bytes_for(1), "the codes");
    for (int64_t row = 0; row < std::min(count, rows_); ++row) {
      const int shift = row % 32 < 16 ? 0 : 4;
      for (size_t group = 0; group < groups_; ++group) {
        const size_t at = offset(row, group);
        codes.push_back(static_cast<uint8_t>((block[at] >> shift & 0xF) | (block[at + 16] >> shift & 0xF) << 4));
      }
      const std::span own = std::span(block).subspan(groups_ * rows_ + row * rest, rest);
      codes.insert(codes.end(), own.begin(), own.end());
    }
  }
}

void RabitqBlocks::write(Output& output, std::span<const uint8_t> codes) const {
  const size_t rest = code_bytes_ - groups_;
  std::vector<uint8_t> block;
  while (!codes.empty()) {
    block.assign(bytes_for(1), 0);
    for (int64_t row = 0; row < rows_ && !codes.empty(); ++row, codes = codes.subspan(code_bytes_)) {
      const int shift = row % 32 < 16 ? 0 : 4;
      for (size_t group = 0; group < groups_; ++group) {
        block[offset(row, group)] |= (codes[group] & 0xF) << shift;
        block[offset(row, group) + 16] |= codes[group] >> 4 << shift;
      }
      std::copy_n(&codes[groups_], rest, &block[groups_ * rows_ + row * rest]);
    }
    output.put_bytes(std::as_bytes(std::span(block)));
  }
}

}  // namespace nearside
