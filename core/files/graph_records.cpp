#include "core/files/graph_records.hpp"

#include <cmath>

namespace nearside {
namespace {

/// Each node's links end with -1.
GraphRecord read_nsg(Input& input) {
  input.skip(1, 5 * sizeof(int32_t) + 1, "the settings of an NSG's build");
  const auto nodes = input.take<int32_t>("the number of nodes");
  const auto width = input.take<int32_t>("R");
  input.skip(2, sizeof(int32_t), "the settings of an NSG's build");
  GraphRecord record;
  record.base_only = true;
  record.ef_search = std::max(input.take<int32_t>("search_L"), 1);
  input.take<int32_t>("the entry node");
  const bool built = input.take_flag("the flag for a built graph");
  input.check(nodes >= 0, "the graph has ", nodes, " nodes");
  // A node takes all its slots in memory, however few links it has: its end and its code must at least be there.
  if (built) input.expect(nodes, sizeof(int32_t) + 1, "the nodes");
  FlatGraph& flat = record.flat;
  flat.level_starts = Graph::empty(degree_of_nsg(width)).level_starts();
  flat.starts = {0};
  for (int32_t node = 0; built && node < nodes; ++node) {
    for (int32_t link = input.take<int32_t>("a link"); link != kNoNode; link = input.take<int32_t>("a link")) {
      flat.links.push_back(link);
      input.check(link >= 0 && flat.links.size() - flat.starts.back() <= static_cast<size_t>(width), "node ", node,
                  " has a link below -1, or more than R");
    }
    flat.heights.push_back(1);
    flat.starts.push_back(flat.starts.back() + flat.level_starts[1]);
    flat.links.resize(flat.starts.back(), kNoNode);
  }
  return record;
}

/// The settings of a build are Faiss's defaults.
void write_nsg(Output& output, const Graph& graph, int ef_search) {
  const int width = graph.width(0);
  output.put<int32_t>(64);
  output.put<uint8_t>(0);
  for (const int32_t value : {10, 100, 114, 10, graph.size(), width, width + 32, width + 100, ef_search})
    output.put<int32_t>(value);
  output.put<int32_t>(graph.entry);
  output.put<bool>(graph.size() > 0);
  for_each_chunk(graph.size(), sizeof(int32_t) * (width + 1), [&](int64_t first, int64_t count) {
    std::vector<int32_t> links;
    for (auto node = static_cast<int32_t>(first); node < first + count; ++node) {
      std::ranges::copy_if(graph.slots(node, 0), std::back_inserter(links), [](int32_t link) { return link >= 0; });
      links.push_back(kNoNode);
    }
    output.put_bytes(std::as_bytes(std::span(links)));
  });
}

/// The arrays of a FlatGraph.
void write_nodes(Output& output, const Graph& graph) {
  const std::vector<int32_t>& level_starts = graph.level_starts();
  std::vector<int32_t> heights(graph.size());
  std::vector<uint64_t> starts(heights.size() + 1);
  for (int32_t node = 0; node < graph.size(); ++node) {
    heights[node] = graph.height(node);
    starts[node + 1] = starts[node] + level_starts[heights[node]];
  }
  output.put_array<int32_t>(level_starts);
  output.put_array<int32_t>(heights);
  output.put_array<uint64_t>(starts);
  output.put<uint64_t>(starts.back());
  for_each_chunk(graph.size(), sizeof(int32_t) * level_starts.back(), [&](int64_t first, int64_t count) {
    std::vector<int32_t> links;
    for (auto node = static_cast<int32_t>(first); node < first + count; ++node) {
      for (int level = 0; level < heights[node]; ++level) {
        const std::span<const int32_t> slots = graph.slots(node, level);
        links.insert(links.end(), slots.begin(), slots.end());
      }
    }
    output.put_bytes(std::as_bytes(std::span(links)));
  });
}

}  // namespace

GraphRecord read_graph(Input& input, const std::string& tag) {
  if (is_nsg_tag(tag)) return read_nsg(input);
  GraphRecord record;
  if (tag == "IHNc" || tag == "IHc2" || tag == "IBHc") {
    input.take_flag("the flag for full lists");
    record.base_only = input.take_flag("the flag for a base level alone");
    input.take<int32_t>("the number of entry points");
    if (tag == "IHc2") input.take<int32_t>("the element type");  // The record of the vectors tells it too.
  }
  input.skip(input.take<uint64_t>("the chances of levels"), sizeof(double), "the chances of levels");
  FlatGraph& flat = record.flat;
  flat.level_starts = input.take_array<int32_t>("the slots of each level");
  flat.heights = input.take_array<int32_t>("the nodes' levels");
  flat.starts = input.take_array<uint64_t>("the nodes' offsets");
  flat.links = input.take_array<int32_t>("the neighbours");
  flat.entry = input.take<int32_t>("the entry node");
  input.take<int32_t>("the highest level");
  record.ef_construction = input.take<int32_t>("efConstruction");
  record.ef_search = input.take<int32_t>("efSearch");
  input.take<int32_t>("the graph");
  return record;
}

std::vector<uint8_t> read_rabitq_nodes(Input& input, const Header& head, Quantizer& encoder) {
  std::vector<uint8_t> codes;
  input.take_count(head.rows * encoder.format.bytes(), "the codes");
  input.append(codes, head.rows * encoder.format.bytes(), "the codes");
  input.check(encoder.type->are_finite(encoder.format, codes), "a vector of the graph holds NaN or infinity");
  read_rabitq_centre(input, head, encoder);
  encoder.form.query_bits = input.take<uint8_t>("qb");
  input.take_flag("the flag for a staged search");
  return codes;
}

void write_graph(Output& output, const Hnsw& index) {
  const Graph graph = index.graph().compacted();
  if (index.encoder().form.nsg) return write_nsg(output, graph, index.ef_search());
  std::vector<double> chances(graph.max_height());
  const double degree = graph.degree();
  for (size_t level = 0; level < chances.size(); ++level) chances[level] = (1 - 1 / degree) / std::pow(degree, level);
  output.put_array<double>(chances);
  write_nodes(output, graph);
  output.put<int32_t>(graph.entry);
  output.put<int32_t>(graph.top_level());
  output.put<int32_t>(index.ef_construction());
  output.put<int32_t>(index.ef_search());
  output.put<int32_t>(1);
}

}  // namespace nearside
