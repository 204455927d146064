#include "gpu/ivf/probed_lists.hpp"

#include "core/quantize/codecs.hpp"
#include "gpu/dense/rotate.hpp"
#include "gpu/flat/batch_kernels.hpp"

namespace nearside::gpu {

ProbedLists::ProbedLists(Gpu& gpu, const Lists& lists, const ListScan& scan, std::span<const RowMask> masks,
                         std::optional<ListPath> path)
    : gpu_(gpu), lists_(lists), shape_{{}, lists.centroids.rows, scan, lists.view.int8_width}, path_(path) {
  if (scan.budget.max_rows > 0) shape_.masks = mask_shape(masks, scan, shape_.lists);
  shape_.rabitq = is_rabitq(lists.view.quantizer);
  shape_.measures = scan.chosen != nullptr || lists.centroids.metric != lists.view.metric;
}

void ProbedLists::rotate_by(const uint32_t* shuffles) {
  rotation_ = shuffles;
  shape_.rotates = shuffles != nullptr;
}

SearchTarget ProbedLists::target() const {
  const ListScan& scan = shape_.scan;
  SearchTarget target;
  target.store = {nullptr, scan.rows, Geometry::of(lists_.view.quantizer.dim), lists_.view.metric, {}, scan.keys};
  target.max_results = scan.max_scanned();
  target.ordered = scan.chosen != nullptr;
  return target;
}

size_t ProbedLists::plan(const SearchShape& shape, size_t room) {
  shape_.search = shape;
  plan_ = path_ ? plan_list_path(shape_, gpu_.card, *path_, static_cast<uint32_t>(shape.queries), room)
                : plan_lists(shape_, gpu_.card, room);
  return ListWorkspace(shape_, plan_, nullptr).bytes;
}

Staging ProbedLists::start(const SearchShape& /*shape*/, std::byte* block) {
  ListSearch& search = space_.emplace(shape_, plan_, block).search;
  search.context.store = lists_.centroids;
  search.lists = lists_.view;
  search.int8 = plan_.path.gathers ? Int8Pages{search.selections.pages, 0, plan_.int8_width}
                                   : Int8Pages{lists_.view.pages, lists_.view.int8_offset(), plan_.int8_width,
                                               lists_.view.inverse_norms};
  search.measure = shape_.measures && !plan_.path.gathers;
  halved_ = false;
  if (space_->centroid_block != nullptr)
    centroid_space_.emplace(plan_.centroid_shape, plan_.centroid_plan, space_->centroid_block);
  return space_->staging;
}

void ProbedLists::accept(const KernelQueue& queue, const Rows& given, uint32_t offset) {
  if (rotation_ != nullptr) launch_rotate(queue, {given, rotation_, space_->rotated});
  const Rows piece = rotation_ != nullptr ? Rows::dense(space_->rotated, given.count, given.dim) : given;
  const ListSearch& search = space_->search;
  QueryPiece queries{search, piece, offset};
  if (!plan_.path.searches_centroids()) {
    launch_code_queries(queue, queries);
    if (search.centroid_costs != nullptr)
      launch_rank_centroids(gpu_.overlapping(queue), queries, gpu_.card.multiprocessors);
    return;
  }
  if (plan_.path.centroid_group_rows > 0) {
    launch_code_queries(queue, queries);
    if (!std::exchange(halved_, true)) launch_halve_centroids(gpu_.overlapping(queue), search);
    return launch_screen_centroids(gpu_.overlapping(queue), queries);
  }
  const NearLists found = search.searched_lists();
  const size_t first = size_t{offset} * found.count;
  SearchContext nearest{lists_.centroids, centroid_space_->queries, {}, nullptr};
  nearest.queries.count = static_cast<uint32_t>(piece.count);
  nearest.queries.vectors = search.vector(offset);
  nearest.results.distances = {found.distances + first, found.count};
  nearest.results.labels = {found.lists + first, found.count};
  const BatchKernels kernels(gpu_, queue, plan_.centroid_plan, *centroid_space_, nearest);
  shape_.scan.chosen != nullptr ? kernels.prepare(piece) : kernels.run(piece);
  queries.source.data = nullptr;
  if (plan_.path.screen != ListScreen::none || plan_.path.chooses)
    launch_code_queries(gpu_.overlapping(queue), queries);
}

void ProbedLists::answer(const KernelQueue& queue, const SearchContext& batch, int64_t first) {
  const ListScan& scan = shape_.scan;
  ListSearch search = space_->search;
  search.context = batch;
  search.context.store = lists_.centroids;
  search.context.queries.vectors = space_->search.context.queries.vectors;
  if (scan.chosen != nullptr) search.probed = const_cast<int64_t*>(scan.chosen) + first * scan.probes;
  search.hamming = scan.hamming;
  if (scan.hamming.ht > 0) search.hamming.codes += first * scan.probes * lists_.view.quantizer.bytes();
  if (const Selections& selections = search.selections; selections.capacity > 0) {
    if (first == 0 || selections.masks != nullptr) launch_select_rows(queue, search);
    search.lists.heads = selections.heads;
    search.lists.directory = selections.directory;
    search.context.queries.shared_mask = nullptr;
    search.context.queries.masks = nullptr;
  }
  const KernelQueue next = gpu_.overlapping(queue);
  const uint32_t multiprocessors = gpu_.card.multiprocessors;
  if (search.near.count > 0) {
    launch_take_near_lists(next, search);
    if (search.centroid_costs != nullptr)
      launch_rank_centroids(next, {search, {.count = batch.queries.count}}, multiprocessors);
  }
  if (plan_.path.chooses) {
    launch_choose_lists(next, search, multiprocessors);
  } else if (plan_.path.centroid_group_rows == 0) {
    launch_plan_probes(next, search);
  }
  for (; search.shifts.current < search.shifts.count; ++search.shifts.current) screen_and_rank(next, search);
}

void ProbedLists::screen_and_rank(const KernelQueue& queue, ListSearch search) const {
  const size_t earlier_counts = size_t{search.shifts.current} * search.shift_counts;
  search.visit_counts += earlier_counts;
  if (search.deferred_counts != nullptr) search.deferred_counts += earlier_counts;
  const ListScreen screen = plan_.path.screen;
  if (shape_.rabitq) {
    launch_signs_by_query(queue, search);
    if (screen == ListScreen::signs_by_query) return;
    search.item_shape = plan_.sign_items;
    launch_invert_probes(queue, search);
    return launch_signs_by_list(queue, search);
  }
  if (screen == ListScreen::int8_by_query) launch_screen_by_query(queue, search, plan_.scan_blocks);
  if (screen == ListScreen::int8_by_list) {
    search.item_shape = plan_.int8_items;
    launch_invert_probes(queue, search);
    launch_screen_by_list(queue, search, max_int8_shared_bytes(gpu_.card));
  }
  const auto screen_halves = [&] {
    search.item_shape = plan_.half_items;
    launch_invert_probes(queue, search);
    launch_screen_halves(queue, search);
  };
  if (screen == ListScreen::half) screen_halves();
  launch_rank_lists(queue, search);
  if (!std::exchange(search.defers, false)) return;
  search.only_deferred = true;
  search.slices = plan_.deferred_slices;
  search.rank_threads = plan_.rank_threads;
  search.visit_counts = search.deferred_counts;
  if (plan_.path.defers) screen_halves();
  launch_rank_lists(queue, search);
}

}  // namespace nearside::gpu
