// A packed batch is a checksummed description of its columns, then their buffers, each aligned to 64 bytes.
#include <algorithm>
#include <bit>
#include <cstring>

#include "c_api/arrow/columns.hpp"
#include "gpu/buffers/sealed.hpp"

namespace nearside::c_api {
namespace {

constexpr uint64_t kPackedBatch = 0x31'5441'4253'4E;  // "NSBAT1"
constexpr size_t kArrowAlignment = 64;
constexpr int kMaxNesting = 64;
constexpr const char* kNotPacked = "buffer does not hold a packed batch";

struct PackedCounts {
  int64_t flags;
  int64_t length;
  int64_t null_count;
  int64_t children;
  int64_t has_dictionary;
};

struct PackedRange {
  size_t offset;
  size_t bytes;
};

/// A schema's metadata bytes: an int32 count of pairs, then each key and value after its length.
std::string_view metadata_of(const ArrowSchema& schema) {
  if (schema.metadata == nullptr) return {};
  size_t size = 0;
  const auto take_count = [&] {
    int32_t count = 0;
    std::memcpy(&count, schema.metadata + size, sizeof count);
    require(count >= 0, "schema has metadata with a length of ", count);
    size += sizeof count;
    return static_cast<size_t>(count);
  };
  for (size_t texts = 2 * take_count(); texts > 0; --texts) {
    const size_t bytes = take_count();
    size += bytes;
  }
  return {schema.metadata, size};
}

class BatchPacker {
 public:
  explicit BatchPacker(const ArrowBatch& batch) : batch_(batch) { describe(batch.rows(), 0); }

  gpu::Region pack(const std::shared_ptr<gpu::Resources>& resources, const gpu::Whereabouts& where) const {
    const std::string head = fields_.seal(kPackedBatch);
    const size_t start = round_up(head.size(), kArrowAlignment);
    gpu::Region packed = gpu::Allocation::make(resources, start + size_, where);
    gpu::fill_region(packed, std::array{std::byte{0}}, {});  // Padding must not carry old memory to another process.
    gpu::write_region(packed.part(0, head.size()), head.data());
    if (batch_.ready()) batch_.ready()->wait();
    for (const auto& [range, from, made] : pieces_) {
      gpu::write_region(packed.part(start + range.offset, range.bytes),
                        from != nullptr ? from : static_cast<const void*>(made.data()));
    }
    return packed;
  }

 private:
  struct Piece {
    PackedRange range;
    const void* from;
    std::vector<uint8_t> made;  ///< A host copy, if the data had to be rebased to offset 0.
  };

  void put(const void* from, size_t bytes, std::vector<uint8_t> made = {}) {
    fields_.put(PackedRange{size_, bytes});
    if (bytes > 0) pieces_.push_back({{size_, bytes}, from, std::move(made)});
    size_ += round_up(bytes, kArrowAlignment);
  }
  void put(std::vector<uint8_t> made) {
    const size_t bytes = made.size();
    put(nullptr, bytes, std::move(made));
  }

  /// Appends the slice's offsets, rebased to 0. Returns the start and length of the range that they cover.
  template <typename Offset>
  std::pair<int64_t, int64_t> put_offsets(const ArrowSlice& slice) {
    std::vector<Offset> offsets(slice.length + 1);
    const size_t bytes = offsets.size() * sizeof(Offset);
    if (slice.length > 0) batch_.fetch(offsets.data(), slice.buffer(1, slice.first * slice.layout.width, 1), bytes);
    const Offset start = offsets.front();
    require(start >= 0 && std::ranges::is_sorted(offsets), "column \"", slice.name,
            "\" has offsets that are negative or descend");
    for (Offset& offset : offsets) offset -= start;
    const auto* made = reinterpret_cast<const uint8_t*>(offsets.data());
    put({made, made + bytes});
    return {start, offsets.back()};
  }

  void describe(const ArrowSlice& slice, int depth) {
    using Form = ArrowLayout::Form;
    require(depth <= kMaxNesting, "column \"", slice.name, "\" is nested more than ", kMaxNesting, " deep");
    const ArrowSchema& schema = *slice.schema;
    const auto [form, width] = slice.layout;
    std::vector<uint8_t> valid;
    int64_t nulls = form == Form::null ? slice.length : 0;
    if (slice.may_have_nulls()) {
      valid = batch_.fetch_bits(slice, 0);
      nulls = slice.length;
      for (const uint8_t bits : valid) nulls -= std::popcount(bits);
    }
    fields_.put_text(schema.format);
    fields_.put_text(slice.name);
    fields_.put_text(metadata_of(schema));
    fields_.put(PackedCounts{schema.flags, slice.length, nulls, schema.n_children, schema.dictionary != nullptr});
    if (form != Form::null) put(std::move(valid));
    if (form == Form::bits) {
      put(batch_.fetch_bits(slice, 1));
    } else if (form == Form::values) {
      put(slice.buffer(1, slice.first * width, slice.length * width), slice.length * width);
    } else if (form == Form::bytes || form == Form::list) {
      const auto [start, count] = width == 4 ? put_offsets<int32_t>(slice) : put_offsets<int64_t>(slice);
      if (form == Form::bytes) put(slice.buffer(2, start, count), count);
      if (form == Form::list) describe({schema.children[0], slice.array->children[0], start, count}, depth + 1);
    } else {
      for (int64_t i = 0; i < schema.n_children; ++i) describe(slice.child(i), depth + 1);
    }
    if (schema.dictionary != nullptr) describe({schema.dictionary, slice.array->dictionary, 0, {}}, depth + 1);
  }

  const ArrowBatch& batch_;
  gpu::Sealer fields_;
  std::vector<Piece> pieces_;
  size_t size_ = 0;
};

ArrowColumn take_column(gpu::Unsealer& fields, std::span<std::byte> body, int depth) {
  fields.expect(depth <= kMaxNesting, "it is nested too deep");
  ArrowColumn column{fields.take_text(), fields.take_text(), fields.take_text()};
  const auto counts = fields.take<PackedCounts>();
  column.flags = counts.flags;
  column.length = counts.length;
  column.null_count = counts.null_count;
  for (int64_t i = ArrowLayout::of(column.format, column.name).buffer_count(); i > 0; --i) {
    const auto [offset, bytes] = fields.take<PackedRange>();
    fields.expect(offset <= body.size() && bytes <= body.size() - offset, "it is cut short");
    column.buffers.push_back(bytes > 0 ? body.data() + offset : nullptr);
  }
  for (int64_t i = 0; i < counts.children; ++i) column.children.push_back(take_column(fields, body, depth + 1));
  if (counts.has_dictionary != 0) column.dictionary.push_back(take_column(fields, body, depth + 1));
  return column;
}

}  // namespace

gpu::Region pack_batch(const ArrowBatch& batch, const std::shared_ptr<gpu::Resources>& resources,
                       const gpu::Whereabouts& where) {
  return BatchPacker(batch).pack(resources, where);
}

ArrowColumn unpack_batch(const gpu::Region& packed) {
  require(reinterpret_cast<uintptr_t>(packed.data) % 8 == 0, "buffer is at ", packed.data,
          "; it must be aligned to 8 bytes");
  gpu::Seal seal{};
  if (packed.size >= sizeof seal) gpu::read_region(packed.part(0, sizeof seal), &seal);
  require(seal.kind == kPackedBatch && seal.bytes <= packed.size - sizeof seal, kNotPacked, " in its ", packed.size,
          " bytes");
  std::string head(sizeof seal + seal.bytes, '\0');
  gpu::read_region(packed.part(0, head.size()), head.data());
  gpu::Unsealer fields(head, kPackedBatch, kNotPacked);
  const size_t start = std::min(round_up(head.size(), kArrowAlignment), packed.size);
  return take_column(fields, {packed.data + start, packed.size - start}, 0);
}

}  // namespace nearside::c_api
