#include "gpu/buffers/symbols.hpp"

#include <elf.h>

#include <algorithm>

namespace nearside::gpu {
namespace {

Symbols symbols_in_cubin(const std::string& binary) {
  constexpr unsigned kEntryPoint = 0x10;  // In st_other.
  const auto head = field_at<Elf64_Ehdr>(binary, 0);
  const auto section = [&](uint64_t i) { return field_at<Elf64_Shdr>(binary, head.e_shoff + i * sizeof(Elf64_Shdr)); };
  Symbols symbols;
  for (uint64_t i = 0; i < head.e_shnum; ++i) {
    const Elf64_Shdr table = section(i);
    if (table.sh_type != SHT_SYMTAB) continue;
    require_within(binary, table.sh_offset, table.sh_size);
    const uint64_t strings = section(table.sh_link).sh_offset;
    for (uint64_t at = 0; at + sizeof(Elf64_Sym) <= table.sh_size; at += sizeof(Elf64_Sym)) {
      const auto symbol = field_at<Elf64_Sym>(binary, table.sh_offset + at);
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_shndx == SHN_COMMON) continue;
      require_within(binary, strings, symbol.st_name);
      const char* name = binary.c_str() + strings + symbol.st_name;
      if (ELF64_ST_BIND(symbol.st_info) == STB_GLOBAL) symbols.exported.emplace(name);
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && (symbol.st_other & kEntryPoint) != 0)
        symbols.kernels.emplace(name);
    }
  }
  return symbols;
}

/// Takes the next word of PTX off `text`, past any comments and strings. It is empty at the end.
std::string_view next_ptx_word(std::string_view& text) {
  const auto in_word = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '$' ||
           c == '%' || c == '.';
  };
  const auto skip = [&](std::string_view opening, std::string_view closing) {
    if (!text.starts_with(opening)) return false;
    const size_t end = text.find(closing, opening.size());
    text.remove_prefix(end == std::string_view::npos ? text.size() : end + closing.size());
    return true;
  };
  while (!text.empty() && !in_word(text[0])) {
    if (!skip("//", "\n") && !skip("/*", "*/") && !skip("\"", "\"")) text.remove_prefix(1);
  }
  const std::string_view word(text.begin(), std::ranges::find_if_not(text, in_word));
  text.remove_prefix(word.size());
  return word;
}

/// The name in the declaration that `text` starts with. A function's result has a name too, which comes first.
std::string_view declared_name(std::string_view text) {
  constexpr int kMostWords = 16;  // More than the qualifiers of any declaration.
  bool in_result = false;
  for (int i = 0; i < kMostWords && !text.empty(); ++i) {
    const std::string_view word = next_ptx_word(text);
    if (word == ".param" || word == ".reg") in_result = true;
    const bool is_name = !word.empty() && word[0] != '.' && (word[0] < '0' || word[0] > '9');
    if (is_name && !std::exchange(in_result, false)) return word;
  }
  return {};
}

Symbols symbols_in_ptx(std::string_view text) {
  Symbols symbols;
  for (std::string_view before; !text.empty();) {
    const std::string_view word = next_ptx_word(text);
    if (word == ".visible") symbols.exported.emplace(declared_name(text));
    if (word == ".entry" && before != ".extern") symbols.kernels.emplace(declared_name(text));
    before = word;
  }
  return symbols;
}

}  // namespace

Symbols symbols_of(const Program& program) {
  if (program.form() == Program::Form::fatbin) return {};
  return program.form() == Program::Form::cubin ? symbols_in_cubin(program.binary()) : symbols_in_ptx(program.binary());
}

}  // namespace nearside::gpu
