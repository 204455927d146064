#include <array>
#include <utility>

#include "core/files/records.hpp"

namespace nearside {
namespace {

using Named = std::pair<std::string_view, const char*>;

/// File types that are often mistaken for an index, by their magic bytes.
constexpr std::array<Named, 9> kOtherFiles{{
    {"\x1F\x8B", "is compressed with gzip; unpack it first"},
    {"\x28\xB5\x2F\xFD", "is compressed with zstd; unpack it first"},
    {"PK\x03\x04", "is a zip archive; unpack it first"},
    {"\x93NUM", "is a NumPy array; if that came from serialize_index, write its bytes with tofile"},
    {"\x80\x04", "is a Python pickle; save the index with write_index"},
    {"\x80\x05", "is a Python pickle; save the index with write_index"},
    {"vers", "looks like a Git LFS pointer; fetch it with git lfs pull"},
    {"<!DO", "is a web page, perhaps from a download that failed"},
    {"<htm", "is a web page, perhaps from a download that failed"},
}};

/// Supported records, for the message when one appears where another kind is expected.
constexpr std::array<Named, 55> kKnownRecords{{
    {"IxF2", "a Flat index of floats"},
    {"IxFI", "a Flat index of floats"},
    {"IxFl", "a Flat index of floats"},
    {"IxSQ", "an SQ index of floats"},
    {"IxPq", "a PQ index of floats"},
    {"IxPQ", "a PQ index of floats"},
    {"IwFl", "an IVF index of floats"},
    {"IwS", "an IVF index of floats"},
    {"IwPQ", "an IVF index of floats"},
    {"Ixr", "a RaBitQ index of floats"},
    {"Irfn", "a RaBitQ index of floats"},
    {"Iwrq", "an IVF index of floats"},
    {"Iwrr", "an IVF index of floats"},
    {"Iwrn", "an IVF index of floats"},
    {"IHNf", "an HNSW index of floats"},
    {"IHNs", "an HNSW index of floats"},
    {"IHNp", "an HNSW index of floats"},
    {"IHNr", "an HNSW index of floats"},
    {"IHNc", "an HNSW index of floats"},
    {"IHc2", "an HNSW index of floats"},
    {"IPfs", "a fast-scan PQ index of floats"},
    {"IwPf", "an IVF index of floats"},
    {"IxRq", "an RQ index of floats"},
    {"IwRQ", "an IVF index of floats"},
    {"IxLS", "an LSQ index of floats"},
    {"IwLS", "an IVF index of floats"},
    {"IxPR", "a product of RQs, of floats"},
    {"IxPL", "a product of LSQs, of floats"},
    {"Ix2L", "an index of floats with two-level codes"},
    {"IHN2", "an HNSW index of floats"},
    {"IwPR", "an IVF index of floats"},
    {"IwPL", "an IVF index of floats"},
    {"IwQR", "an IVF index of floats"},
    {"Imiq", "the quantizer of an inverted multi-index"},
    {"INSf", "an NSG index of floats"},
    {"INSs", "an NSG index of floats"},
    {"INSp", "an NSG index of floats"},
    {"IBHf", "a binary HNSW index"},
    {"IBM", "a binary index inside an IDMap"},
    {"IxHe", "an LSH index of floats"},
    {"IxMp", "an IDMap around an index of floats"},
    {"IxM2", "an IDMap around an index of floats"},
    {"IxPT", "an index of floats behind transforms"},
    {"IxRF", "an index of floats with a re-rank"},
    {"IBxF", "a binary index"},
    {"IBwF", "a binary index with lists"},
    {"LTra", "a transform"},
    {"rrot", "a transform"},
    {"Pcam", "a transform"},
    {"PcAm", "a transform"},
    {"PCAm", "a transform"},
    {"Viq", "a transform"},
    {"VNrm", "a transform"},
    {"VCnt", "a transform"},
    {"RmDT", "a transform"},
}};

/// Faiss's unsupported records, by tag prefix. The first match counts.
constexpr std::array<Named, 12> kOtherRecords{{
    {"IB", "a binary index other than Flat, IVF and HNSW"},
    {"INS", "an NSG index over two-level codes"},
    {"INN", "an NN-descent index"},
    {"IwFd", "an IVF index that merges equal vectors"},
    {"Irfs", "a fast-scan RaBitQ index in an early layout, which Faiss can save again"},
    {"Iwrf", "a fast-scan RaBitQ index in an early layout, which Faiss can save again"},
    {"Iv", "an IVF index in an early layout, which Faiss can save again"},

    {"il00", "an IVF index that was saved without its lists"},
    {"ilbl", "a set of lists in blocks, for fast-scan codes"},
    {"il", "a layout of lists other than plain arrays"},
    {"HRot", "a Hadamard rotation"},
    {"null", "an index that was saved without its vectors"},
}};

std::string printable(const std::string& tag) {
  std::string text;
  for (const unsigned char byte : tag) {
    text += byte >= ' ' && byte <= '~' ? std::string(1, static_cast<char>(byte))
                                       : join("\\x", std::hex, byte / 16, byte % 16);
  }
  return text;
}

}  // namespace

void refuse_tag(const Input& input, const std::string& tag, const char* wanted) {
  for (const auto& [start, advice] : kOtherFiles) {
    if (input.offset() == tag.size() && tag.starts_with(start)) fail(Status::corrupt_file, "the file ", advice);
  }
  for (const auto& [start, name] : kKnownRecords) {
    if (!tag.starts_with(start)) continue;
    input.decline("\"", printable(tag), "\" is ", name, ", which cannot be read as ", wanted,
                  input.offset() == tag.size()
                      ? "; indexes of floats, binary indexes and transforms each have their own functions"
                      : "");
  }
  for (const auto& [start, name] : kOtherRecords) {
    if (tag.starts_with(start)) input.decline("\"", printable(tag), "\" is ", name, ", which is not supported");
  }
  if (tag[0] == 'I' && printable(tag) == tag)
    input.decline("\"", tag, "\" is a kind of index that is not read as ", wanted);
  fail(Status::corrupt_file, "the file has \"", printable(tag), "\" at byte ", input.offset() - tag.size(),
       ", which is not the tag of ", wanted, " in Faiss's format");
}

}  // namespace nearside
