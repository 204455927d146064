// Recognises file types that are mistaken for an array file.
#include <algorithm>
#include <cctype>
#include <string_view>

#include "cli/layout.hpp"

namespace nearside::cli {
namespace {

/// The bytes that a type of file starts with, and its name.
constexpr std::pair<std::string_view, const char*> kSignatures[] = {
    {"PK\x03\x04", "a zip archive, such as a .npz or a PyTorch file (save one of its arrays with np.save)"},
    {"\x1F\x8B\x08", "gzip data (unpack it first)"},
    {"\x28\xB5\x2F\xFD", "zstd data (unpack it first)"},
    {"\xFD\x37zXZ", "xz data (unpack it first)"},
    {"BZh", "bzip2 data (unpack it first)"},
    {"\x89HDF", "an HDF5 file (save one of its data sets with np.save)"},
    {"PAR1", "a Parquet file (save its column of vectors with np.save)"},
    {"ARROW1", "an Arrow file (save its column of vectors with np.save)"},
    {"version https://git-lfs", "a Git LFS pointer (run git lfs pull)"},
    {"<!DOCTYPE", "a web page (did the download fail?)"},
    {"<!doctype", "a web page (did the download fail?)"},
    {"<html", "a web page (did the download fail?)"},
};

bool is_text(std::string_view head) {
  const bool utf16 = (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF")) && head.size() > 3 &&
                     (head[2] != 0 || head[3] != 0);
  return utf16 || std::all_of(head.begin(), head.end(),
                              [](unsigned char byte) { return byte >= ' ' || std::isspace(byte) != 0; });
}

/// A pickle starts with 0x80, its protocol and an opcode. A small int32 count would have 0 in place of the opcode.
bool is_pickle(std::string_view head) {
  return head.size() > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5 && head[2] != 0;
}

/// Every tag of an index is an I and three letters or digits.
bool is_index(std::string_view head) {
  return head.size() > 4 && head[0] == 'I' &&
         std::all_of(head.begin(), head.begin() + 4, [](unsigned char byte) { return std::isalnum(byte) != 0; });
}

}  // namespace

void refuse_other_kind(const InputFile& file) {
  const std::string head = file.head(256);
  for (const auto& [start, kind] : kSignatures) {
    if (head.starts_with(start)) file.refuse(kind);
  }
  if (is_pickle(head)) file.refuse("a Python pickle (load it and use np.save)");
  if (is_text(head)) file.refuse("text, such as CSV or JSON (read it with NumPy and use np.save)");
  if (is_index(head)) file.refuse("an index (are the arguments in the right order?)");
  if (head.size() > 10 && head.substr(8, 2) == "{\"") file.refuse("a safetensors file (save one tensor with np.save)");
}

}  // namespace nearside::cli
