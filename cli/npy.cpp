// The header of NumPy's .npy format.
#include <charconv>
#include <optional>

#include "cli/failure.hpp"
#include "cli/layout.hpp"

namespace nearside::cli {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr int64_t kMostHeaderBytes = int64_t{1} << 20;
constexpr size_t kMostAxes = 64;
constexpr size_t kMostQuoted = 40;

/// Reads a Python dict such as {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }.
class HeaderParser {
 public:
  HeaderParser(const InputFile& file, std::string_view text) : file_(file), rest_(text) {}

  Layout parse() {
    std::optional<Element> element;
    std::optional<bool> by_columns;
    std::optional<std::vector<int64_t>> shape;
    expect("{");
    while (!take("}")) {
      const std::string_view key = take_quoted();
      expect(":");
      if (key == "descr") {
        element = take_element();
      } else if (key == "fortran_order") {
        by_columns = take("True");
        if (!*by_columns) expect("False");
      } else if (key == "shape") {
        shape = take_shape();
      } else {
        refuse("the value of descr, fortran_order or shape");
      }
      take(",");
    }
    if (!element || !by_columns || !shape) refuse("descr, fortran_order and shape before that");
    return {.element = *element, .shape = *shape, .by_columns = *by_columns};
  }

 private:
  [[noreturn]] void refuse(const std::string& expected) const {
    std::string place(rest_.substr(0, kMostQuoted));
    for (char& letter : place) letter = letter >= ' ' && letter <= '~' ? letter : '?';
    file_.refuse(join("a damaged .npy header, at \"", place, "\""), expected);
  }

  bool take(std::string_view word) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  void expect(std::string_view word) {
    if (!take(word)) refuse(join('"', word, '"'));
  }

  std::string_view take_quoted() {
    const char quote = take("'") ? '\'' : take("\"") ? '"' : '\0';
    const size_t end = rest_.find(quote);
    if (quote == '\0' || end > kMostQuoted) refuse("a name in quotes");
    const std::string_view text = rest_.substr(0, end);
    for (const char letter : text) {
      if (letter < ' ' || letter > '~') refuse("a name in ASCII");
    }
    rest_.remove_prefix(end + 1);
    return text;
  }

  Element take_element() {
    if (take("[")) file_.refuse("an array of records (save one field of it)");
    const std::string_view type = take_quoted();
    const std::string_view code = type.substr(std::min(type.find_first_not_of("<>|="), type.size()));
    for (const std::string_view known : {"f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"}) {
      if (code == known) return {code[0], code[1] - '0', type.starts_with('>')};
    }
    file_.refuse(join("an array of ", name_of(code), " ('", type, "')"));
  }

  static const char* name_of(std::string_view code) {
    if (code.starts_with('O')) return "pickled Python objects, which np.stack may turn into numbers";
    if (code.starts_with('U') || code.starts_with('S')) return "strings";
    if (code.starts_with('b')) return "booleans";
    if (code.starts_with('c')) return "complex numbers";
    if (code.starts_with('f')) return "long doubles";
    if (code.starts_with('V')) return "raw bytes, as bfloat16 is saved";
    return "another type";
  }

  std::vector<int64_t> take_shape() {
    std::vector<int64_t> shape;
    expect("(");
    while (!take(")")) {
      if (shape.size() == kMostAxes) refuse(join("at most ", kMostAxes, " axes"));
      int64_t& length = shape.emplace_back();
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), length);
      if (error != std::errc() || length < 0) refuse("the length of an axis");
      rest_.remove_prefix(end - rest_.data());
      take("L");  // Python 2 wrote its long integers so.
      take(",");
    }
    return shape;
  }

  const InputFile& file_;
  std::string_view rest_;
};

}  // namespace

std::optional<Layout> npy_layout(const InputFile& file) {
  if (file.head(kNpyMagic.size()) != kNpyMagic) return std::nullopt;
  const auto header_up_to = [&](int64_t end) {
    if (file.size() < end) {
      file.refuse(join(file.size(), " bytes, so the file is truncated"), join("a .npy header of at least ", end));
    }
    return file.head(end);
  };
  const int version = static_cast<unsigned char>(header_up_to(8)[6]);
  if (version < 1 || version > 3) file.refuse(join("version ", version, " of the .npy format"), "version 1, 2 or 3");
  const int64_t text_start = version == 1 ? 10 : 12;
  const int64_t length = little_endian(header_up_to(text_start).substr(8));
  if (length > kMostHeaderBytes) {
    file.refuse(join("a .npy header of ", length, " bytes"), join("at most ", kMostHeaderBytes));
  }
  const std::string text = header_up_to(text_start + length).substr(text_start);
  Layout layout = HeaderParser(file, text).parse();
  layout.start = text_start + length;
  check_size(file, layout);
  return layout;
}

std::string npy_header(Element element, int64_t rows, int64_t columns) {
  constexpr char kLength = 118;  // Fits any shape, and with the 10-byte preamble makes a multiple of 64.
  std::string text = join("{'descr': '<", element.kind, element.bytes, "', 'fortran_order': False, 'shape': (", rows,
                          ", ", columns, "), }");
  text.resize(kLength - 1, ' ');
  return join(kNpyMagic, '\1', '\0', kLength, '\0', text, '\n');
}

}  // namespace nearside::cli
