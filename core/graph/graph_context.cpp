#include "core/graph/graph_context.hpp"

#include <numeric>

#include "core/base/parallel.hpp"

namespace nearside {

void for_each_node(int64_t count, const std::function<void(int64_t, std::vector<int32_t>&)>& task) {
  constexpr int64_t kRun = 128;
  parallel_for(ceil_div(count, kRun), [&](int64_t run) {
    std::vector<int32_t> list;
    for (int64_t i = run * kRun; i < std::min(count, (run + 1) * kRun); ++i) {
      list.clear();
      task(i, list);
    }
  });
}

void for_each_node(int64_t count, const std::function<void(int64_t)>& task) {
  for_each_node(count, [&](int64_t i, std::vector<int32_t>& /*list*/) { task(i); });
}

std::vector<int64_t> GraphContext::find(Graph& graph, std::span<const int32_t> nodes, int level, int k,
                                        uint32_t descent) const {
  std::vector<int64_t> found(nodes.size() * k, -1);
  if (level > graph.top_level()) return found;
  graph.reserve(backend.shared_from_this(), 0, /*ahead=*/true);
  std::vector<float> queries;
  for_each_chunk(std::ssize(nodes), sizeof(float) * dim(), [&](int64_t first, int64_t count) {
    queries.resize(count * dim());
    operations().gather(vectors, nodes.subspan(first, count), queries.data());
    Search search{
        .queries = Rows::dense(queries.data(), count, dim()), .k = k, .labels = &found[first * k], .options = options};
    search.note_host_arrays();
    operations().walk(graph, vectors,
                      {.level = level, .width = static_cast<uint32_t>(k), .takes_copies = false, .descent = descent},
                      search);
  });
  return found;
}

std::vector<int32_t> GraphContext::choose(std::span<const int32_t> nodes, int slots, int most,
                                          const Candidates& candidates_of) const {
  const int width = std::min(most, limits().max_candidates);
  std::vector<int32_t> links(nodes.size() * slots);
  const Chunks chunks(std::ssize(nodes), sizeof(int64_t) * width);
  const auto candidates = std::make_unique_for_overwrite<int64_t[]>(chunks.size() * width);
  chunks.for_each([&](int64_t first, int64_t count) {
    for_each_node(count, [&](int64_t i, std::vector<int32_t>& list) {
      candidates_of(first + i, list);
      list.resize(std::min<size_t>(list.size(), width));
      std::ranges::sort(list);
      list.erase(std::unique(list.begin(), list.end()), list.end());
      list.resize(width, kNoNode);
      std::ranges::copy(list, &candidates[i * width]);
    });
    operations().choose_links(
        vectors, {nodes.subspan(first, count), candidates.get(), width, &links[first * slots], slots}, options);
  });
  return links;
}

/// Each thread has a hash table for its own share of the fingerprints.
std::vector<int32_t> GraphContext::first_copies(std::span<const int32_t> nodes) const {
  constexpr int64_t kNodesPerThread = 65'536;
  const std::vector<uint64_t> prints = operations().fingerprints(vectors, nodes);
  const int64_t shares = std::clamp<int64_t>(std::ssize(nodes) / kNodesPerThread, 1, parallel_width());
  std::vector<int32_t> first(nodes.size());
  std::iota(first.begin(), first.end(), 0);
  parallel_for(shares, [&](int64_t share) {
    options.check_deadline();
    const auto is_own = [&](uint64_t print) { return std::cmp_equal((print >> 32) * shares >> 32, share); };
    std::vector<int32_t> table(std::bit_ceil<size_t>(2 * std::ranges::count_if(prints, is_own) + 1), kNoNode);
    for (int32_t i = 0; i < std::ssize(prints); ++i) {
      if (!is_own(prints[i])) continue;
      size_t at = prints[i] & (table.size() - 1);
      while (table[at] != kNoNode && prints[table[at]] != prints[i]) at = (at + 1) & (table.size() - 1);
      if (table[at] == kNoNode) {
        table[at] = i;
      } else {
        first[i] = table[at];
      }
    }
  });
  return first;
}

}  // namespace nearside
