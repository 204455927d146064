// The parts of Faiss's records that only RaBitQ indexes have.
//
// A fast-scan record keeps its codes in blocks of `bbs` rows. A block has the signs as [group][32 rows][low or high
// four bits][16 bytes], where a byte has those bits of two rows, and then the rest of each row's code.
#pragma once

#include "core/files/records.hpp"
#include "core/lists/list_store.hpp"

namespace nearside {

bool is_rabitq_tag(const std::string& tag, bool in_lists);
const char* rabitq_tag(const Quantizer& encoder, bool in_lists);

/// Reads the quantizer's own fields, which come first.
Quantizer read_rabitq_quantizer(Input& input, const std::string& tag, int dim, Metric metric);
void write_rabitq_quantizer(Output& output, const Quantizer& encoder, Metric metric);

/// The fields of an IVF record between its quantizer and its lists.
RabitqForm read_rabitq_ivf_form(Input& input, const std::string& tag, const CodeFormat& format);
void write_rabitq_ivf_form(Output& output, const Quantizer& encoder);

/// The fields of a fast-scan record with no lists between its centre and its codes.
RabitqForm read_rabitq_block_form(Input& input, const CodeFormat& format);
void write_rabitq_block_form(Output& output, const Quantizer& encoder, int64_t rows);

/// Converts between plain codes and the blocks of a fast-scan record.
class RabitqBlocks {
 public:
  explicit RabitqBlocks(const Quantizer& encoder);

  int64_t block_rows() const { return rows_; }
  size_t bytes_for(int64_t rows) const { return round_up(rows, rows_) * code_bytes_; }
  /// Reads the blocks that hold `count` rows, and appends their codes.
  void read(Input& input, int64_t count, std::vector<uint8_t>& codes) const;
  /// Writes whole blocks; the last is padded.
  void write(Output& output, std::span<const uint8_t> codes) const;

 private:
  /// Of the byte with the low four signs of a row's group. That with the high four is 16 further on.
  size_t offset(int64_t row, size_t group) const;

  int64_t rows_;
  size_t groups_;
  size_t code_bytes_;
};

}  // namespace nearside
