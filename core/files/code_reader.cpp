#include "core/files/code_reader.hpp"

#include <algorithm>

#include "core/base/chunks.hpp"
#include "core/files/additive_records.hpp"
#include "core/files/block_records.hpp"

namespace nearside {
namespace {

/// On the CPU, what the heap keeps of larger chunks would add half to the memory of a load.
constexpr size_t kCpuCodeChunkBytes = size_t{1} << 20;

}  // namespace

void CodeReader::append_codes(CodedRows& chunk, const Quantizer& encoder, uint64_t list, int64_t count,
                              int64_t& position) {
  const CodeFormat& format = encoder.format;
  if (encoder.form.block_rows > 0) {
    CodeBlocks(encoder).read(in_, count, chunk.codes);
  } else if (encoder.is_additive()) {
    read_additive_codes(in_, encoder, additive_bytes_, count, chunk.codes);
  } else {
    in_.append(chunk.codes, count * format.bytes(), "the codes");
  }
  in_.check(encoder.type->are_finite(format, std::span(chunk.codes).last(count * format.bytes())), "a vector of list ",
            list, " holds NaN or infinity");
  chunk.lists.insert(chunk.lists.end(), count, static_cast<int64_t>(list));
  for (int64_t i = 0; i < count; ++i) chunk.keys.push_back(static_cast<uint32_t>(position++));
}

int64_t CodeReader::chunk_rows(const CodeFormat& format) const {
  const size_t bytes = on_cpu_ ? kCpuCodeChunkBytes : kChunkBytes;
  return static_cast<int64_t>(bytes / (format.bytes() + sizeof(int64_t) + sizeof(uint32_t)));
}

void CodeReader::fill_plain(ListEngine& made, int64_t count) {
  const Quantizer* settings = made.encoder_settings();
  const int64_t block = settings != nullptr ? std::max(settings->form.block_rows, 1) : 1;
  const size_t width = settings != nullptr && settings->is_additive() ? additive_bytes_ : made.code_bytes();
  in_.take_count(round_up(count, block) * width, "the codes");
  if (count == 0) return;
  in_.check(made.trained(), "an index that is not trained holds vectors");
  const Quantizer& encoder = made.store()->encoder();
  int64_t position = 0;
  made.load(in_.expect(count, width, "the codes") ? count : 0, [&] {
    CodedRows chunk;
    append_codes(chunk, encoder, 0, std::min(count - position, round_up(chunk_rows(encoder.format), block)), position);
    return chunk;
  });
}

void CodeReader::fill_lists(Ivf& made, std::span<const ListSize> sizes, RowNumbers* numbers) {
  int64_t total = 0;
  for (const ListSize& size : sizes) total += static_cast<int64_t>(size.rows);
  if (total == 0) return;
  const CodeFormat& format = made.encoder_settings()->format;
  const bool there = in_.expect(total, format.bytes() + sizeof(int64_t), "the lists");
  std::vector<int64_t> ids;
  ids.reserve(there ? total : 0);
  int64_t position = 0;
  auto list = sizes.begin();
  made.load_lists(there ? total : 0, ids, [&] {
    CodedRows chunk;
    if (there) chunk.codes.reserve(std::min(total - position, chunk_rows(format)) * format.bytes());
    while (list != sizes.end() && std::ssize(chunk.lists) < chunk_rows(format)) {
      const int64_t left = static_cast<int64_t>(list->rows) - (position - std::ssize(ids));
      const int64_t count = std::min(left, chunk_rows(format) - std::ssize(chunk.lists));
      append_codes(chunk, made.encoder(), list->list, count, position);
      if (count == left) in_.append(ids, (list++)->rows, "the ids of a list");
    }
    if (chunk.lists.empty() && numbers != nullptr) numbers->in_file = close_gaps(in_, ids);
    return chunk;
  });
}

/// An `ilbl` record has each list's ids and then its blocks, with no table of sizes in front.
void CodeReader::fill_block_lists(Ivf& made, RowNumbers* numbers) {
  const Quantizer& encoder = *made.encoder_settings();
  const CodeBlocks blocks(encoder);
  in_.take_count(made.nlist(), "the set of lists");
  in_.take<uint64_t>("the code size");
  in_.take_count(blocks.block_rows(), "a block");
  in_.take_count(blocks.bytes_for(1), "a block");
  std::vector<int64_t> ids;
  int64_t position = 0;
  int64_t list = -1;
  const auto next = [&] {
    CodedRows chunk;
    while (std::ssize(chunk.lists) < chunk_rows(encoder.format)) {
      if (const int64_t left = std::ssize(ids) - position; left > 0) {
        const int64_t step = round_up(chunk_rows(encoder.format), blocks.block_rows());
        append_codes(chunk, encoder, list, std::min(left, step), position);
        continue;
      }
      if (list + 1 == made.nlist()) break;
      ++list;
      const auto rows = in_.take<uint64_t>("the ids of a list");
      in_.check(rows <= kMaxRows - ids.size(), "the lists hold more than ", kMaxRows, " vectors");
      in_.append(ids, rows, "the ids of a list");
      in_.take_count(blocks.bytes_for(static_cast<int64_t>(rows)), "the codes");
    }
    if (chunk.lists.empty() && numbers != nullptr) numbers->in_file = close_gaps(in_, ids);
    return chunk;
  };
  std::optional<CodedRows> first = next();
  if (ids.empty()) return;
  in_.check(made.trained(), "an index that is not trained holds vectors");
  made.load_lists(0, ids, [&] { return first ? std::exchange(first, std::nullopt).value() : next(); });
}

}  // namespace nearside
