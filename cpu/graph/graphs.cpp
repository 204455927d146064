#include "cpu/graph/graphs.hpp"

#include <atomic>
#include <numeric>

#include "core/backend/host_results.hpp"
#include "cpu/base/convert.hpp"
#include "cpu/base/tasks.hpp"
#include "cpu/graph/walker.hpp"

namespace nearside::cpu {
namespace {

/// Does a LinkChoice for one node after another.
class LinkChooser {
 public:
  LinkChooser(NodeScorer& scorer, const LinkChoice& choice) : scorer_(scorer), choice_(choice) {}

  void choose(int64_t number) {
    int32_t* out = choice_.links + (choice_.rows.empty() ? number : choice_.rows[number]) * int64_t{choice_.slots};
    nodes_.assign(out, choice_.revises ? std::find(out, out + choice_.slots, kNoNode) : out);
    std::erase(nodes_, choice_.nodes[number]);
    rank_candidates(number);
    drop_copies();
    const auto slots = static_cast<size_t>(choice_.slots);
    order_.resize(nodes_.size());
    std::iota(order_.begin(), order_.end(), 0);
    size_t links = 0;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (order_[i] != i) continue;
      if (++links == slots) break;
      scorer_.set_query(nodes_[i]);
      scorer_.score(std::span(nodes_).subspan(i + 1), from_link_.data());
      for (size_t j = i + 1; j < nodes_.size(); ++j)
        order_[j] += occludes(cost_of(from_link_[j - i - 1]), cost_of(keys_[j])) ? uint64_t{1} << 32 : 0;
    }
    std::ranges::sort(order_);
    for (size_t i = 0; i < slots; ++i) out[i] = i < order_.size() ? nodes_[static_cast<uint32_t>(order_[i])] : kNoNode;
  }

 private:
  void rank_candidates(int64_t number) {
    for (const int64_t candidate : std::span(choice_.candidates + number * choice_.count, choice_.count)) {
      if (candidate < 0) continue;
      const int32_t node = choice_.names.empty() ? static_cast<int32_t>(candidate) : choice_.names[candidate];
      if (node != choice_.nodes[number]) nodes_.push_back(node);
    }
    keys_.resize(nodes_.size());
    from_link_.resize(nodes_.size());
    scorer_.set_query(choice_.nodes[number]);
    scorer_.score(nodes_, keys_.data());
    std::ranges::sort(keys_);
    std::ranges::transform(keys_, nodes_.begin(), position_of);
  }

  /// Equal rows have equal costs, so they are adjacent unless another row ties with them.
  void drop_copies() {
    size_t kept = 0;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (kept > 0 && cost_of(keys_[i]) == cost_of(keys_[kept - 1])) {
        std::array<Key, 2> pair;
        scorer_.set_query(nodes_[i]);
        scorer_.score(std::array{nodes_[kept - 1], nodes_[i]}, pair.data());
        if (cost_of(pair[0]) == cost_of(pair[1])) continue;
      }
      keys_[kept] = keys_[i];
      nodes_[kept++] = nodes_[i];
    }
    nodes_.resize(kept);
  }

  NodeScorer& scorer_;
  const LinkChoice& choice_;
  std::vector<int32_t> nodes_;  ///< The candidates, nearest first.
  std::vector<Key> keys_;
  std::vector<Key> from_link_;
  std::vector<uint64_t> order_;  ///< For each, the number of links that occlude it, and then its index.
};

class HostGraphs final : public GraphOperations {
 public:
  explicit HostGraphs(const Kernels& kernels) : kernels_(kernels) {}

  /// The counts of rows and nodes are from timings at 128 dimensions.
  GraphLimits limits() const override {
    return {.max_degree = Graph::kMaxDegree,
            .max_candidates = 8 * Graph::kMaxDegree,
            .max_width = UINT32_MAX,
            .max_batch = 1'024,
            .scanned_rows = 32'768,
            .links_per_build = 2,
            .rows_per_beam = 32,
            .wide_beam = UINT32_MAX};
  }

  void pack(const NodeVectors& vectors, std::span<const int32_t> nodes, uint8_t* out) override {
    const size_t stride = vectors.codes.stride;
    for_each_index(std::ssize(nodes), items_per_task(vectors.codes.stride),
                   [&](int64_t i) { std::copy_n(vectors.codes.row(nodes[i]), stride, out + i * stride); });
  }

  void gather(const NodeVectors& vectors, std::span<const int32_t> nodes, float* out) override {
    const int dim = vectors.store.geometry.dim;
    for_each_vector(vectors, nodes, [&](int64_t i, const float* vector) { std::copy_n(vector, dim, out + i * dim); });
  }

  std::vector<uint64_t> fingerprints(const NodeVectors& vectors, std::span<const int32_t> nodes) override {
    std::vector<uint64_t> sums(nodes.size());
    for_each_vector(vectors, nodes, [&](int64_t i, const float* vector) {
      uint64_t sum = 0;
      for (int j = 0; j < vectors.store.geometry.dim; ++j) sum += fingerprint_term(vector[j], j);
      sums[i] = sum;
    });
    return sums;
  }

  void walk(const Graph& graph, const NodeVectors& vectors, const Walk& walk, const Search& search) override {
    for_each_run(search.queries.count, share_of(search.queries.count), [&](int64_t first, int64_t end) {
      NodeScorer scorer(kernels_, vectors, search.options);
      Walker walker(graph, scorer, walk);
      std::vector<float> query(vectors.store.geometry.pitch);
      for (int64_t number = first; number < end; ++number) {
        search.options.check_deadline();
        std::span<const Key> best;
        if (is_finite(search.queries, number)) {
          convert(search.queries, number, query.data());
          best = walker.run(query.data(), search.k, host_mask(search, number));
        }
        write_results(search, vectors.store.metric, number, best);
      }
    });
  }

  void choose_links(const NodeVectors& vectors, const LinkChoice& choice, const CallOptions& options) override {
    for_each_run(std::ssize(choice.nodes), share_of(std::ssize(choice.nodes)), [&](int64_t first, int64_t end) {
      options.check_deadline();
      NodeScorer scorer(kernels_, vectors, options);
      LinkChooser chooser(scorer, choice);
      for (int64_t number = first; number < end; ++number) chooser.choose(number);
    });
  }

  void add_reverse_links(const ReverseLinks& job, const CallOptions& options) override {
    const auto exchange_min = [](uint64_t* address, uint64_t value) {
      const std::atomic_ref<uint64_t> word(*address);
      uint64_t old = word.load(std::memory_order_relaxed);
      while (value < old && !word.compare_exchange_weak(old, value, std::memory_order_relaxed)) {
      }
      return old;
    };
    const int64_t step = items_per_task(int64_t{job.slots} * job.slots);
    std::fill_n(job.offers, job.count * (job.slots - job.kept), ReverseLinks::kNoOffer);
    for_each_run(job.count, step, [&](int64_t first, int64_t end) {
      options.check_deadline();
      for (int64_t i = first * job.kept; i < end * job.kept; ++i)
        job.offer(i / job.kept, static_cast<int>(i % job.kept), exchange_min);
    });
    for_each_index(job.count, step, [&](int64_t row) { job.accept(row); });
  }

 private:
  /// The walks or choices of a task, which share their memory. Each thread still gets several tasks.
  static int64_t share_of(int64_t count) { return std::clamp<int64_t>(count / (int64_t{4} * parallel_width()), 1, 32); }

  template <typename Use>
  void for_each_vector(const NodeVectors& vectors, std::span<const int32_t> nodes, const Use& use) const {
    for_each_run(std::ssize(nodes), items_per_task(vectors.store.geometry.dim), [&](int64_t first, int64_t end) {
      const CallOptions options;
      NodeScorer reader(kernels_, vectors, options);
      for (int64_t i = first; i < end; ++i) use(i, reader.vector(nodes[i]));
    });
  }

  const Kernels& kernels_;
};

}  // namespace

std::unique_ptr<GraphOperations> make_graph_operations(const Kernels& kernels) {
  return std::make_unique<HostGraphs>(kernels);
}

}  // namespace nearside::cpu
