// The links in the records of HNSW and NSG indexes.
#pragma once

#include "core/files/read_codes.hpp"
#include "core/files/records.hpp"
#include "core/indexes/hnsw.hpp"

namespace nearside {

/// What a record has between its header and its vectors.
struct GraphRecord {
  FlatGraph flat;
  bool base_only = false;  ///< Whether the upper levels are yet to be made.
  int32_t ef_construction = 40;
  int32_t ef_search = 16;
};

inline bool is_nsg_tag(const std::string& tag) { return tag == "INSf" || tag == "INSs" || tag == "INSp"; }
inline bool is_graph_tag(const std::string& tag) {
  return tag == "IHNf" || tag == "IHNs" || tag == "IHNp" || tag == "IHNr" || tag == "IHN2" || tag == "IHNc" ||
         tag == "IHc2" || is_nsg_tag(tag);
}

GraphRecord read_graph(Input& input, const std::string& tag);
/// The codes of an IHNr record. They come before the centre and the settings, which it reads into `encoder`.
std::vector<uint8_t> read_rabitq_nodes(Input& input, const Header& head, Quantizer& encoder);
/// An NSG record gets level 0 alone.
void write_graph(Output& output, const Hnsw& index);

}  // namespace nearside
