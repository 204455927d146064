#include "core/graph/graph_search.hpp"

#include <cstring>
#include <map>

#include "core/backend/host_results.hpp"

namespace nearside {
namespace {

class GraphSearch {
 public:
  GraphSearch(Backend& backend, const Graph& graph, const NodeStore& store, const RowKeys& keys, int64_t ef_search,
              int64_t k)
      : backend_(backend),
        graph_(graph),
        store_(store),
        keys_(keys),
        k_(std::min<int64_t>(k, graph.size())),
        width_(std::min<int64_t>(std::max(ef_search, k), graph.size())) {}

  void run(const Search& search) const {
    const bool masked = std::ranges::any_of(search.masks, is_set);
    if (const Plan all = plan({}); !masked && all && (graph_.has_ring() || backend_.on_device(search.labels)))
      return walk({.width = all->first}, search);
    const bool scans = search.masks.size() <= 1 && !plan(masked ? search.masks[0] : RowMask());
    if (scans && store_.tiles() != nullptr) return store_.search(search);
    search_on_host(backend_, search, [&](const Search& here) { run_on_host(here); });
  }

 private:
  /// A Walk's width and the nodes that it needs, or none for an exact search.
  using Plan = std::optional<std::pair<uint32_t, uint32_t>>;

  static bool is_set(const RowMask& mask) { return mask.host != nullptr || mask.resident != nullptr; }

  Plan plan(const RowMask& mask) const {
    constexpr int64_t kSpareNodes = 16;   // So that chance seldom leaves a beam with fewer than k of the mask's.
    constexpr int64_t kCodesPerBeam = 4;  // As GraphLimits::rows_per_beam, for a scan that must first decode its rows.
    const GraphLimits limits = backend_.graphs().limits();
    const int64_t size = graph_.size();
    const int64_t selected = is_set(mask) ? std::min<int64_t>(mask.selected.value_or(size), size) : size;
    if (selected == 0) return std::nullopt;
    int64_t width = width_;
    if (selected < size) {
      // In steps of an eighth, so that the queries of like masks can go together.
      const int64_t wanted = std::max(width_, 2 * k_ + kSpareNodes) * size / selected;
      width = round_up(wanted, std::bit_floor(static_cast<uint64_t>(wanted)) / 8);
      if (selected <= width * (store_.tiles() != nullptr ? limits.rows_per_beam : kCodesPerBeam)) return std::nullopt;
    }
    if (width > limits.max_width) return std::nullopt;
    // A large k costs more than an efSearch of its size, since the beam also holds rows to re-rank.
    const int64_t beam = std::max(width, Walk::reranked(k_));
    if (store_.tiles() != nullptr && std::max(width, 2 * k_) > limits.wide_beam &&
        selected / beam <= limits.rows_per_beam * beam / limits.wide_beam)
      return std::nullopt;
    return std::pair(static_cast<uint32_t>(width), static_cast<uint32_t>(std::min(k_, selected)));
  }

  void walk(const Walk& how, const Search& search) const {
    backend_.graphs().walk(graph_, store_.pin(search.may_outlive_call()).view, how, search);
  }

  void run_on_host(const Search& search) const {
    std::map<Plan, std::vector<int64_t>> groups;
    for (int64_t query = 0; query < search.queries.count; ++query)
      groups[plan(search.masks.empty() ? RowMask() : search.masks[search.masks.size() > 1 ? query : 0])].push_back(
          query);
    std::vector<int64_t> left = std::move(groups[std::nullopt]);
    for (const auto& [how, queries] : groups) {
      if (!how) continue;
      const Walk walk_of_group{.width = how->first, .needed = how->second};
      answer(search, queries, [&](const Search& part) { walk(walk_of_group, part); });
      std::ranges::copy_if(queries, std::back_inserter(left),
                           [&](int64_t query) { return search.labels[query * search.k] < 0; });
    }
    if (!left.empty()) answer(search, left, [&](const Search& part) { store_.search(part); });
    // The tables that name the keys are in the back end's memory, so the host has to use its own.
    if (search.host_ids != nullptr) {
      relabel(search, [&](uint32_t key) { return search.host_ids[key]; });
    } else if (search.naming.dead != nullptr) {
      relabel(search, [&](uint32_t key) { return keys_.position_of(key); });
    }
  }

  /// Calls run(Search) for some queries of a search in host memory. Their labels are then keys.
  template <typename Run>
  static void answer(const Search& search, std::span<const int64_t> queries, Run run) {
    const size_t row_bytes = search.queries.row_bytes();
    const auto k = static_cast<size_t>(search.k);
    std::vector<std::byte> rows(queries.size() * row_bytes);
    std::vector<RowMask> masks;
    for (size_t i = 0; i < queries.size(); ++i) {
      std::memcpy(&rows[i * row_bytes], search.queries.row(queries[i]), row_bytes);
      if (search.masks.size() > 1) masks.push_back(search.masks[queries[i]]);
    }
    std::vector<int64_t> labels(queries.size() * k);
    std::vector<float> distances(labels.size());
    Search part = search;
    part.queries.data = rows.data();
    part.queries.count = std::ssize(queries);
    part.queries.stride = row_bytes;
    part.masks = masks.empty() ? search.masks : masks;
    part.labels = labels.data();
    part.distances = distances.data();
    part.naming = {};
    part.host_ids = nullptr;
    part.note_host_arrays();
    run(part);
    for (size_t i = 0; i < queries.size(); ++i) {
      std::copy_n(&labels[i * k], k, search.labels + queries[i] * k);
      if (search.distances != nullptr) std::copy_n(&distances[i * k], k, search.distances + queries[i] * k);
    }
  }

  Backend& backend_;
  const Graph& graph_;
  const NodeStore& store_;
  const RowKeys& keys_;
  int64_t k_;
  int64_t width_;
};

}  // namespace

void search_graph(Backend& backend, const Graph& graph, const NodeStore& store, const RowKeys& keys, int64_t ef_search,
                  const Search& search) {
  GraphSearch(backend, graph, store, keys, ef_search, search.k).run(search);
}

}  // namespace nearside
