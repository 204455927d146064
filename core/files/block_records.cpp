#include "core/files/block_records.hpp"

#include "core/quantize/rabitq_code.hpp"

namespace nearside {

int read_block_rows(Input& input) {
  const auto rows = input.take<int32_t>("bbs");
  input.check(rows > 0 && rows % 32 == 0, "bbs is ", rows);
  if (!FileForm::is_block_size(rows)) input.decline("bbs is ", rows, ", and the limit is ", FileForm::kMaxBlockRows);
  return rows;
}

FileForm read_product_block_form(Input& input, bool in_lists) {
  if (!in_lists) input.take<int32_t>("implem");
  const FileForm form{.block_rows = read_block_rows(input)};
  // M2, implem and qbs2; or qbs, the padded number of vectors and M2. The sizes of the blocks are checked instead.
  input.skip(1, sizeof(int32_t) + 2 * sizeof(uint64_t), "the settings of a fast-scan search");
  return form;
}

void write_product_block_form(Output& output, const Quantizer& encoder, bool in_lists, int64_t rows) {
  const uint64_t even_fields = 2 * encoder.format.bytes();
  if (!in_lists) output.put<int32_t>(0);
  output.put<int32_t>(encoder.form.block_rows);
  if (in_lists) output.put<uint64_t>(even_fields);
  output.put<int32_t>(0);
  output.put<uint64_t>(in_lists ? 0 : round_up(rows, encoder.form.block_rows));
  if (!in_lists) output.put<uint64_t>(even_fields);
}

CodeBlocks::CodeBlocks(const Quantizer& encoder)
    : rows_(encoder.form.block_rows),
      groups_(encoder.is_rabitq() ? RabitqCode::of(encoder.format).groups() : encoder.format.bytes()),
      code_bytes_(encoder.format.bytes()) {}

size_t CodeBlocks::offset(int64_t row, size_t group) const {
  return group * rows_ + row / 32 * 32 + row % 8 * 2 + row / 8 % 2;
}

void CodeBlocks::read(Input& input, int64_t count, std::vector<uint8_t>& codes) const {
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

void CodeBlocks::write(Output& output, std::span<const uint8_t> codes) const {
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
      std::copy_n(codes.data() + groups_, rest, block.data() + groups_ * rows_ + row * rest);
    }
    output.put_bytes(std::as_bytes(std::span(block)));
  }
}

}  // namespace nearside
