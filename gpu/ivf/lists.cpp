#include "gpu/ivf/lists.hpp"
#include "core/quantize/codecs.hpp"
#include "gpu/codes/stored_codes.hpp"
#include "gpu/dense/dense.hpp"
#include "gpu/device/ordered_call.hpp"
#include "gpu/device/waiting_call.hpp"
#include "gpu/flat/batch_kernels.hpp"
#include "gpu/ivf/list_plan.hpp"
#include "gpu/ivf/list_rows.hpp"
#include "gpu/select/search_driver.hpp"
#include "gpu/store/move_rows.hpp"

namespace nearside::gpu {
namespace {

class ProbedLists final : public SearchMethod {
 public:
  ProbedLists(Gpu& gpu, const Lists& lists, const ListScan& scan)
      : gpu_(gpu), lists_(lists.view), centroids_(lists.centroids), scan_(scan) {}

  size_t plan(const SearchShape& shape, size_t room) override {
    plan_ = plan_lists(shape_of(shape), gpu_.card, room);
    return ListWorkspace(shape_of(shape), plan_, nullptr).bytes;
  }

  Staging start(const SearchShape& shape, std::byte* block) override {
    space_.emplace(shape_of(shape), plan_, block);
    centroid_space_.emplace(plan_.centroid_shape, plan_.centroid_plan, space_->centroid_block);
    return space_->staging;
  }

  void accept(const KernelQueue& queue, const Rows& piece, uint32_t offset) override {
    const size_t first = size_t{offset} * scan_.probes;
    SearchContext nearest{centroids_, centroid_space_->queries, {}, nullptr};
    nearest.queries.count = static_cast<uint32_t>(piece.count);
    nearest.queries.vectors = space_->vectors + size_t{offset} * centroids_.geometry.pitch;
    nearest.results.distances = {space_->search.probe_distances + first, scan_.probes};
    nearest.results.labels = {space_->search.probed + first, scan_.probes};
    const BatchKernels kernels(gpu_, queue, plan_.centroid_plan, *centroid_space_, nearest);
    scan_.chosen != nullptr ? kernels.prepare(piece) : kernels.run(piece);
  }

  void answer(const KernelQueue& queue, const SearchContext& batch, int64_t first) override {
    ListSearch search = space_->search;
    search.context = batch;
    search.context.store = centroids_;
    search.context.queries.vectors = space_->vectors;
    search.lists = lists_;
    search.measure = scan_.chosen != nullptr || centroids_.metric != lists_.metric;
    if (scan_.chosen != nullptr) search.probed = const_cast<int64_t*>(scan_.chosen) + first * scan_.probes;
    search.hamming = scan_.hamming;
    if (scan_.hamming.ht > 0) search.hamming.codes += first * scan_.probes * lists_.quantizer.bytes();
    search.rank_threads = std::min(plan_refine_threads(gpu_.card, batch.queries.count, search.keys.k), 256U);
    const bool screened = search.bounds != nullptr;
    if (screened) queue.runtime.fill(search.visit_counts, 0, sizeof(uint32_t) * (centroids_.rows + 2), queue.stream);
    const KernelQueue ends = screened ? queue : gpu_.overlapping(queue);
    launch_plan_probes(ends, search);
    if (screened) {
      launch_invert_probes(queue, search);
      launch_screen_lists(queue, search);
    }
    launch_rank_lists(ends, search);
  }

 private:
  ListShape shape_of(const SearchShape& shape) const { return {shape, centroids_.rows, scan_}; }

  Gpu& gpu_;
  const ListsView& lists_;
  StoreView centroids_;
  ListScan scan_;
  ListPlan plan_;
  std::optional<ListWorkspace> space_;
  std::optional<Workspace> centroid_space_;
};

class DeviceLists final : public ListOperations {
 public:
  explicit DeviceLists(Gpu& gpu) : gpu_(gpu) {}

  std::optional<size_t> encode(const Encoding& job, const CallOptions& options) override {
    constexpr uint32_t kNoValue = ~0U;
    const size_t codeword_count = has_codec<ProductCodec>(job.quantizer) ? job.x.count * job.quantizer.fields : 0;
    OrderedCall call(gpu_, options, {sizeof(uint32_t), codeword_count});
    auto* outside = call.take<uint32_t>(1);
    auto* codewords = call.take<uint8_t>(codeword_count);
    uint32_t first_outside = kNoValue;
    if (job.lists != nullptr) call->download(job.host_lists.data(), job.lists, job.host_lists.size_bytes());
    if (job.centroids != nullptr) launch_subtract(call.queue(), {job.x, *job.centroids, job.lists});
    if (job.range) {
      call->runtime().fill(outside, 0xFF, sizeof(uint32_t), call->stream());
      launch_find_outside(call.queue(), {*job.range, job.x.data, job.x.values(), outside});
      call->download(&first_outside, outside, sizeof first_outside);
    }
    if (codewords != nullptr) launch_nearest_codewords(call.queue(), {job.x, job.quantizer, codewords});
    if (job.codes != nullptr) launch_pack_codes(call.queue(), {job.quantizer, job.x, codewords, job.codes});
    call->finish();
    return first_outside != kNoValue ? std::optional<size_t>(first_outside) : std::nullopt;
  }

  void decode(const QuantizerView& quantizer, const uint8_t* codes, const StoreView* centroids, const int64_t* labels,
              const Dense& out) override {
    OrderedCall call(gpu_, {});
    const StoreView bases = centroids != nullptr ? *centroids : StoreView();
    launch_unpack_codes(call.queue(), {quantizer, codes, bases, labels, out});
    call->detach();
  }

  void place(const Lists& lists, const Placement& job, const CallOptions& options) override {
    WaitingCall call(gpu_, /*ordered=*/job.codes != nullptr, options,
                     {job.patches.size_bytes(), job.moves.size_bytes(), job.slots.size_bytes(), job.keys.size_bytes()});
    if (!job.patches.empty()) launch_patch(call.queue(), call.send(job.patches), job.patches.size());
    if (!job.moves.empty()) launch_move_slots(call.queue(), lists.view, call.send(job.moves), job.moves.size());
    if (!job.slots.empty()) {
      const Slots targets{lists.view, lists.centroids, call.send(job.slots), std::ssize(job.slots)};
      launch_place_rows(call.queue(), targets, job.codes, call.send(job.keys));
    }
    call.finish();
  }

  void read(const Lists& lists, std::span<const uint32_t> slots, const SlotContents& out) override {
    if (gpu_.holds(out.vectors)) {
      OrderedCall call(gpu_, {}, {slots.size_bytes()});
      launch_read_rows(call.queue(), {lists.view, lists.centroids, call.send(slots), std::ssize(slots)}, out);
      return call->detach();
    }
    const size_t keys = out.keys != nullptr ? slots.size() : 0;
    const size_t codes = out.codes != nullptr ? slots.size() * lists.view.quantizer.bytes() : 0;
    const size_t values = out.vectors != nullptr ? slots.size() * lists.view.quantizer.dim : 0;
    WaitingCall call(gpu_, /*ordered=*/false, {},
                     {slots.size_bytes(), sizeof(uint32_t) * keys, codes, sizeof(float) * values});
    const Slots sources{lists.view, lists.centroids, call.send(slots), std::ssize(slots)};
    const SlotContents staged{call.take<uint32_t>(keys), call.take<uint8_t>(codes), call.take<float>(values)};
    launch_read_rows(call.queue(), sources, staged);
    call.receive(out.keys, staged.keys, keys);
    call.receive(out.codes, staged.codes, codes);
    call.receive(out.vectors, staged.vectors, values);
    call.finish();
  }

  void search(const Lists& lists, const ListScan& scan, const Search& search) override {
    ProbedLists probed(gpu_, lists, scan);
    StoredCodes method(gpu_, lists, scan, probed);
    SearchTarget target;
    target.store = {nullptr, scan.rows, Geometry::of(lists.view.quantizer.dim), lists.view.metric, {}, scan.keys};
    target.max_results = static_cast<uint32_t>(std::min<uint64_t>(scan.rows, uint64_t{scan.max_pages} * kPageRows));
    target.ordered = scan.chosen != nullptr;
    run_search(gpu_, target, method, search);
  }

 private:
  Gpu& gpu_;
};

}  // namespace

std::unique_ptr<ListOperations> make_list_operations(Gpu& gpu) { return std::make_unique<DeviceLists>(gpu); }

}  // namespace nearside::gpu
