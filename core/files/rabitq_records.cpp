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

FileForm read_rabitq_ivf_form(Input& input, const std::string& tag, const CodeFormat& format) {
  const bool blocks = tag == "Iwrn";
  if (!blocks) input.take_count(format.bytes(), "a code");
  if (!input.take_flag("by_residual")) input.decline("the RaBitQ codes are not of residuals");
  if (!blocks) return {.query_bits = take_query_bits(input)};
  input.take_count(format.bytes(), "a code");
  FileForm form{.block_rows = read_block_rows(input)};
  input.take<uint64_t>("qbs2");
  input.take_count(nibbles_of(format), "a fast-scan code");
  input.take<int32_t>("implem");
  form.query_bits = take_query_bits(input);
  form.centered = input.take_flag("centered");
  return form;
}

void write_rabitq_ivf_form(Output& output, const Quantizer& encoder) {
  const FileForm& form = encoder.form;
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

FileForm read_rabitq_block_form(Input& input, const CodeFormat& format) {
  FileForm form{.query_bits = take_query_bits(input)};
  form.block_rows = read_block_rows(input);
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

}  // namespace nearside
