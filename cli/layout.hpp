// Where the numbers of an array are in its file.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/input_file.hpp"

namespace nearside::cli {

struct Element {
  char kind = 'f';  ///< As NumPy has it: 'f' for floats, 'i' for signed and 'u' for unsigned integers.
  int bytes = 4;
  bool big_endian = false;

  /// Such as "float32".
  std::string name() const;
};

struct Layout {
  Element element;
  std::vector<int64_t> shape;
  int64_t start = 0;
  bool by_columns = false;
  bool counted_rows = false;  ///< Each row starts with its length, as an int32.

  /// Such as "float32 of shape (100, 8)".
  std::string describe() const;
};

/// Reads the header, and refuses a file of another kind, or one whose size is not what the header says.
Layout read_layout(const InputFile& file);

/// The same, but it also takes big-ann-benchmarks' ground truth under any name: a .ibin that goes on with a float32
/// distance for each id.
Layout truth_layout(const InputFile& file);

/// Refuses a file that does not end where a dense array of this layout does.
void check_size(const InputFile& file, const Layout& layout);

/// Whether `path` ends with `extension`, which is in lower case, in either case.
bool has_extension(std::string_view path, std::string_view extension);

/// A little-endian number of up to four bytes.
int64_t little_endian(std::string_view bytes);

/// Reads versions 1 to 3 of NumPy's format; nullopt for a file of another format. It refuses elements other than
/// integers and floats of up to 8 bytes.
std::optional<Layout> npy_layout(const InputFile& file);

/// For rows of little-endian elements.
std::string npy_header(Element element, int64_t rows, int64_t columns);

/// Refuses, with advice, a file whose magic bytes show a type that is mistaken for an array file. A count in a format
/// without magic bytes can look like them, so call this only on a mismatch.
void refuse_other_kind(const InputFile& file);

}  // namespace nearside::cli
