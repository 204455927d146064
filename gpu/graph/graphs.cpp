#include "gpu/graph/graphs.hpp"

#include "gpu/device/ordered_call.hpp"
#include "gpu/device/waiting_call.hpp"
#include "gpu/graph/choose_links.hpp"
#include "gpu/graph/node_rows.hpp"
#include "gpu/graph/walk.hpp"
#include "gpu/select/search_driver.hpp"

namespace nearside::gpu {
namespace {

class GraphWalk final : public SearchMethod {
 public:
  GraphWalk(const Card& card, const WalkJob& job) : card_(card), job_(job) {}

  size_t plan(const SearchShape& shape, size_t room) override {
    job_.k = shape.k;
    job_.plan = plan_walk(job_.graph, job_.walk, shape.k, job_.vectors.coded ? 0 : job_.vectors.codes.stride,
                          shape.queries, card_);
    // With nothing to copy, batches would only leave the card idle between them.
    constexpr uint32_t kUnstagedBatch = 65'536;
    const bool staged = shape.staged_query_bytes + shape.staged_result_bytes > 0;
    if (!staged) job_.plan.first_batch = job_.plan.batch = kUnstagedBatch;
    for (batch_ = static_cast<uint32_t>(std::min<int64_t>(shape.queries, job_.plan.batch));; batch_ /= 2) {
      start(shape, nullptr);
      if (bytes_ <= room || batch_ == 1) return bytes_;
    }
  }
  Staging start(const SearchShape& shape, std::byte* block) override {
    BumpAllocator arena(block);
    const Staging staging(arena, shape, job_.plan.first_batch, batch_);
    vectors_ = arena.take<float>(size_t{batch_} * shape.geometry.pitch);
    bytes_ = arena.used();
    return staging;
  }
  void accept(const KernelQueue& /*queue*/, const Rows& piece, uint32_t /*offset*/) override { job_.source = piece; }
  void answer(const KernelQueue& queue, const SearchContext& batch, int64_t /*first*/) override {
    job_.queries = batch.queries;
    job_.queries.vectors = vectors_;
    job_.results = batch.results;
    job_.statistics = job_.walk.takes_copies ? batch.statistics : nullptr;  // The walks of a change are not searches.
    launch_walk(queue, job_);
  }

 private:
  const Card& card_;
  WalkJob job_;
  uint32_t batch_ = 1;
  size_t bytes_ = 0;
  float* vectors_ = nullptr;
};

class DeviceGraphs final : public GraphOperations {
 public:
  explicit DeviceGraphs(Gpu& gpu) : gpu_(gpu) {}

  GraphLimits limits() const override {
    return {.max_degree = kMaxGpuDegree,
            .max_candidates = kMaxLinkCandidates,
            .max_width = kMaxBeam,
            .max_batch = 65'536,
            .scanned_rows = 262'144,  // Scanning them takes about as long as re-ranking 64 neighbours.
            .links_per_build = 64,
            .rows_per_beam = 4'096,
            .wide_beam = 256};  // Wider walks forget most of the nodes that they have scored.
  }

  uint32_t int8_bytes(int dim) const override {
    constexpr int kMinInt8Dim = 4;  // In fewer dimensions, neighbours lie closer than int8 resolves.
    return dim >= kMinInt8Dim && dim <= kMaxInt8Dim ? round_up(dim, kCodeLineBytes) : 0;
  }

  void pack(const NodeVectors& vectors, std::span<const int32_t> nodes, uint8_t* out) override {
    chunks(nodes, 0).for_each([&](int64_t first, int64_t count) {
      const auto some = nodes.subspan(first, count);
      WaitingCall call(gpu_, /*ordered=*/false, {}, {some.size_bytes()});
      launch_pack_nodes(call.queue(), {vectors, call.send(some), count, out + first * vectors.codes.stride});
      call.finish();
    });
  }

  void gather(const NodeVectors& vectors, std::span<const int32_t> nodes, float* out) override {
    const int dim = vectors.store.geometry.dim;
    if (!gpu_.holds(out)) return read_rows(vectors, nodes, launch_gather_nodes, out, dim);
    chunks(nodes, 0).for_each([&](int64_t first, int64_t count) {
      const auto some = nodes.subspan(first, count);
      OrderedCall call(gpu_, {}, {some.size_bytes()});
      launch_gather_nodes(call.queue(), {vectors, call.send(some), count, out + first * dim});
      call->detach();
    });
  }

  std::vector<uint64_t> fingerprints(const NodeVectors& vectors, std::span<const int32_t> nodes) override {
    std::vector<uint64_t> prints(nodes.size());
    read_rows(vectors, nodes, launch_fingerprints, prints.data(), 1);
    return prints;
  }

  void walk(const Graph& graph, const NodeVectors& vectors, const Walk& walk, const Search& search) override {
    const Graph::Pinned pinned = graph.pin(search.may_outlive_call());
    GraphWalk method(gpu_.card, {.graph = pinned.view, .vectors = vectors, .walk = walk});
    // Nodes are keys, so the masks need no translation.
    const StoreView& store = vectors.store;
    const StoreView by_key{.rows = store.keys, .geometry = store.geometry, .metric = store.metric, .keys = store.keys};
    run_search(gpu_, {by_key, static_cast<uint32_t>(graph.size())}, method, search);
  }

  void choose_links(const NodeVectors& vectors, const LinkChoice& choice, const CallOptions& options) override {
    ChooseLinks job{.vectors = vectors,
                    .given = choice.count,
                    .count = choice.count + (choice.revises ? choice.slots : 0),
                    .slots = choice.slots};
    if (gpu_.holds(choice.links)) {
      OrderedCall call(gpu_, options, {choice.nodes.size_bytes(), choice.names.size_bytes(), choice.rows.size_bytes()});
      job.nodes = call.send(choice.nodes);
      job.node_count = static_cast<uint32_t>(choice.nodes.size());
      job.names = call.send(choice.names);
      job.rows = call.send(choice.rows);
      job.candidates = choice.candidates;
      job.links = choice.links;
      launch_choose_links(call.queue(), job);
      return call->detach();
    }
    chunks(choice.nodes, sizeof(int64_t) * choice.count + sizeof(int32_t) * choice.slots)
        .for_each([&](int64_t first, int64_t count) {
          options.check_deadline();
          const auto nodes = choice.nodes.subspan(first, count);
          const std::span candidates(choice.candidates + first * choice.count, count * choice.count);
          const size_t links = count * choice.slots;
          WaitingCall call(
              gpu_, /*ordered=*/false, options,
              {nodes.size_bytes(), choice.names.size_bytes(), candidates.size_bytes(), sizeof(int32_t) * links});
          job.nodes = call.send(nodes);
          job.node_count = static_cast<uint32_t>(count);
          job.names = call.send(choice.names);
          job.candidates = call.send(candidates);
          job.links = call.take<int32_t>(links);
          launch_choose_links(call.queue(), job);
          call.receive(choice.links + first * choice.slots, job.links, links);
          call.finish();
        });
  }

  void add_reverse_links(const ReverseLinks& job, const CallOptions& options) override {
    OrderedCall call(gpu_, options);
    launch_reverse_links(call.queue(), job);
    call->finish();
  }

 private:
  Chunks chunks(std::span<const int32_t> nodes, size_t more_bytes) const {
    return {std::ssize(nodes), sizeof(int32_t) + more_bytes, gpu_.modest_scratch()};
  }

  /// Runs a kernel that writes `width` values for each node, and brings those to the host.
  template <typename T>
  void read_rows(const NodeVectors& vectors, std::span<const int32_t> nodes,
                 void (*launch)(const KernelQueue&, const NodeRows&), T* out, size_t width) {
    chunks(nodes, sizeof(T) * width).for_each([&](int64_t first, int64_t count) {
      const auto some = nodes.subspan(first, count);
      WaitingCall call(gpu_, /*ordered=*/false, {}, {some.size_bytes(), sizeof(T) * width * count});
      const NodeRows job{vectors, call.send(some), count, call.take<T>(width * count)};
      launch(call.queue(), job);
      call.receive(out + first * width, static_cast<const T*>(job.out), width * count);
      call.finish();
    });
  }

  Gpu& gpu_;
};

}  // namespace

std::unique_ptr<GraphOperations> make_graph_operations(Gpu& gpu) { return std::make_unique<DeviceGraphs>(gpu); }

}  // namespace nearside::gpu
