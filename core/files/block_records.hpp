// Faiss's fast-scan records, which keep their codes in blocks of `bbs` rows.
//
// A block has the codes' four-bit fields as [byte][32 rows][low or high four bits][16 bytes], where each of those has
// the field of two rows. For RaBitQ those are the signs, and the rest of each row's code follows.
#pragma once

#include "core/files/records.hpp"
#include "core/lists/list_store.hpp"

namespace nearside {

/// Reads `bbs`.
int read_block_rows(Input& input);

/// The fields of a fast-scan PQ record between its quantizer and its codes, or with lists just before its quantizer.
FileForm read_product_block_form(Input& input, bool in_lists);
void write_product_block_form(Output& output, const Quantizer& encoder, bool in_lists, int64_t rows);

/// Converts between plain codes and the blocks of a fast-scan record.
class CodeBlocks {
 public:
  explicit CodeBlocks(const Quantizer& encoder);

  int64_t block_rows() const { return rows_; }
  size_t bytes_for(int64_t rows) const { return round_up(rows, rows_) * code_bytes_; }
  /// Reads the blocks that hold `count` rows, and appends their codes.
  void read(Input& input, int64_t count, std::vector<uint8_t>& codes) const;
  /// Writes whole blocks; the last is padded.
  void write(Output& output, std::span<const uint8_t> codes) const;

 private:
  /// Of the byte with the low four bits of a row's group. That with the high four is 16 further on.
  size_t offset(int64_t row, size_t group) const;

  int64_t rows_;
  size_t groups_;  ///< The bytes of a code that are interleaved.
  size_t code_bytes_;
};

}  // namespace nearside
