#include "cli/layout.hpp"

#include <algorithm>

#include "cli/failure.hpp"

namespace nearside::cli {
namespace {

constexpr int64_t kMostRowLength = int64_t{1} << 24;

/// The offset of the array's end in bytes, or nullopt if that overflows.
std::optional<int64_t> end_of(const Layout& layout) {
  int64_t bytes = layout.element.bytes;
  for (const int64_t length : layout.shape) {
    if (__builtin_mul_overflow(bytes, length, &bytes)) return std::nullopt;
  }
  if (__builtin_add_overflow(bytes, layout.start, &bytes)) return std::nullopt;
  return bytes;
}

Layout vecs_layout(const InputFile& file, Element element) {
  const int64_t length = little_endian(file.head(4));
  const int64_t row_bytes = 4 + length * element.bytes;
  const bool plausible = length >= 1 && length <= kMostRowLength;
  if (plausible && file.size() % row_bytes == 0) {
    return {.element = element, .shape = {file.size() / row_bytes, length}, .counted_rows = true};
  }
  refuse_other_kind(file);
  if (!plausible) {
    file.refuse(join("a first row of length ", length),
                join("a length from 1 to ", kMostRowLength, " before each row"));
  }
  file.refuse(join(file.size(), " bytes, so the file is truncated or of another format"),
              join("a multiple of ", row_bytes, " for rows of ", length, " ", element.name()));
}

Layout bin_layout(const InputFile& file, Element element) {
  const std::string header = file.head(8);
  if (header.size() < 8) file.refuse(join(header.size(), " bytes, so the file is truncated"), "a header of 8");
  Layout layout{
      .element = element, .shape = {little_endian(header.substr(0, 4)), little_endian(header.substr(4))}, .start = 8};
  if (end_of(layout) != file.size()) refuse_other_kind(file);
  check_size(file, layout);
  return layout;
}

}  // namespace

std::string Element::name() const { return join(kind == 'f' ? "float" : kind == 'i' ? "int" : "uint", 8 * bytes); }

std::string Layout::describe() const {
  std::string lengths;
  for (const int64_t length : shape) lengths += join(lengths.empty() ? "" : ", ", length);
  return join(element.name(), " of shape (", lengths, shape.size() == 1 ? ",)" : ")");
}

Layout read_layout(const InputFile& file) {
  if (const std::optional<Layout> layout = npy_layout(file)) return *layout;
  if (has_extension(file.path(), ".fvecs")) return vecs_layout(file, {'f', 4});
  if (has_extension(file.path(), ".bvecs")) return vecs_layout(file, {'u', 1});
  if (has_extension(file.path(), ".ivecs")) return vecs_layout(file, {'i', 4});
  if (has_extension(file.path(), ".fbin")) return bin_layout(file, {'f', 4});
  if (has_extension(file.path(), ".f16bin")) return bin_layout(file, {'f', 2});
  if (has_extension(file.path(), ".u8bin")) return bin_layout(file, {'u', 1});
  if (has_extension(file.path(), ".i8bin")) return bin_layout(file, {'i', 1});
  if (has_extension(file.path(), ".ibin")) return bin_layout(file, {'i', 4});
  refuse_other_kind(file);
  file.refuse("binary data with no .npy header (as tofile writes it), under a name that gives no other format");
}

Layout truth_layout(const InputFile& file) {
  if (const std::optional<Layout> layout = npy_layout(file)) return *layout;
  if (const std::string header = file.head(8); header.size() == 8 && !has_extension(file.path(), ".ivecs")) {
    const int64_t rows = little_endian(header.substr(0, 4));
    const int64_t columns = little_endian(header.substr(4));
    if (end_of({.element = {'i', 4}, .shape = {2, rows, columns}, .start = 8}) == file.size()) {
      return {.element = {'i', 4}, .shape = {rows, columns}, .start = 8};
    }
  }
  return read_layout(file);
}

void check_size(const InputFile& file, const Layout& layout) {
  const std::optional<int64_t> end = end_of(layout);
  if (!end) file.refuse(join("a header for ", layout.describe()), "an array that fits in a file");
  if (*end == file.size()) return;
  file.refuse(join(file.size(), " bytes, so ", file.size() < *end ? "the file is truncated" : "more follows the array"),
              join(*end, " for ", layout.describe()));
}

bool has_extension(std::string_view path, std::string_view extension) {
  return path.size() >= extension.size() &&
         std::equal(extension.rbegin(), extension.rend(), path.rbegin(),
                    [](char wanted, unsigned char found) { return wanted == std::tolower(found); });
}

int64_t little_endian(std::string_view bytes) {
  int64_t number = 0;
  for (size_t i = 0; i < bytes.size(); ++i) number |= int64_t{static_cast<unsigned char>(bytes[i])} << (8 * i);
  return number;
}

}  // namespace nearside::cli
