// Passes the codes of a record to an index, a chunk at a time.
#pragma once

#include "core/files/read_lists.hpp"
#include "core/indexes/ivf.hpp"

namespace nearside {

/// What the IVF index inside an IDMap or an RFlat holds. Faiss gives its rows the wrapper's row numbers as ids, and
/// leaves gaps where it drops a row with NaN or where rows are removed. Here the rows are numbered without gaps.
struct RowNumbers {
  bool from_lists = false;
  /// The file's number of each row, ascending. Empty if there are no gaps.
  std::vector<int64_t> in_file;

  int64_t of(int64_t position) const { return in_file.empty() ? position : in_file[position]; }
};

class CodeReader {
 public:
  CodeReader(Input& input, const Backend& backend) : in_(input), on_cpu_(backend.device() == Backend::kCpu) {}

  /// The size that the file gives an RQ code of the record at hand, with its norm.
  void set_additive_bytes(size_t bytes) { additive_bytes_ = bytes; }
  size_t additive_bytes() const { return additive_bytes_; }

  int64_t chunk_rows(const CodeFormat& format) const;
  /// Reads `count` codes of one list, and numbers them from `position`, which moves past them.
  void append_codes(CodedRows& chunk, const Quantizer& encoder, uint64_t list, int64_t count, int64_t& position);

  void fill_plain(ListEngine& made, int64_t count);
  void fill_lists(Ivf& made, std::span<const ListSize> sizes, RowNumbers* numbers);
  void fill_block_lists(Ivf& made, RowNumbers* numbers);

 private:
  Input& in_;
  bool on_cpu_;
  size_t additive_bytes_ = 0;
};

}  // namespace nearside
