#include "gpu/flat/batch_kernels.hpp"

#include "gpu/screen/prepare.hpp"

namespace nearside::gpu {

BatchKernels::BatchKernels(Gpu& gpu, const KernelQueue& queue, const SearchPlan& plan, const Workspace& space,
                           const SearchContext& context)
    : card_(gpu.card), queue_(gpu.overlapping(queue)), plan_(plan), space_(space), context_(context) {
  if (plan.path == Path::tensor && !gpu.screen_loaded) {
    load_screen_kernels(queue.runtime, card_.loop, card_.shared_bytes);
    load_tiled_scan(queue.runtime);
    gpu.screen_loaded = true;
  }
  if (plan.path == Path::tensor && has_cells() && !gpu.cell_screen_loaded) {
    load_cell_screen_kernels(queue.runtime, card_.loop, card_.shared_bytes);
    gpu.cell_screen_loaded = true;
  }
}

void BatchKernels::run(const Rows& source) const {
  prepare(source);
  visit_cells();
  if (plan_.path == Path::few) {
    few_scan();
    few_refine();
    return;
  }
  if (plan_.path == Path::minima) {
    launch_tile_minima(queue_, for_batch(space_.minima));
    launch_rank_best_tiles(queue_, for_batch(space_.minima));
    return;
  }
  if (plan_.path == Path::tensor) {
    sample();
    estimate();
    screen();
    refine();
  }
  exact_scan();
}

void BatchKernels::prepare(const Rows& source) const {
  launch_prepare_queries(queue_, {context_.store, source, context_.queries, space_.counters, space_.counter_count});
}

void BatchKernels::visit_cells() const {
  constexpr uint32_t kCoderBlocksPerSm = 6;  // From the __launch_bounds__ of code_visits_kernel.
  if (!has_cells()) return;
  const CellSearch search = for_batch(space_.cells);
  if (plan_.path == Path::tensor) {
    launch_order_tiles(queue_, search);
    launch_choose_cells(queue_, search);
  }
  launch_code_visits(queue_, search, kCoderBlocksPerSm * card_.multiprocessors);
}

void BatchKernels::few_scan() const { launch_few_scan(queue_, for_batch(space_.few)); }
void BatchKernels::few_refine() const { launch_few_refine(queue_, for_batch(space_.few)); }

void BatchKernels::sample() const {
  has_cells() ? launch_cell_samples(queue_, cell_screen(space_.cells.sampling))
              : launch_screen_samples(queue_, screen_of(space_.samples.tiles));
}

void BatchKernels::estimate() const {
  launch_estimate_thresholds(queue_, {context_.queries, space_.samples, plan_.sample_rank,
                                      space_.refine.candidates.thresholds, space_.cells.sample_counts});
}

void BatchKernels::screen() const {
  has_cells() ? launch_cell_candidates(queue_, cell_screen(space_.cells.screening))
              : launch_screen_candidates(queue_, screen_of(context_.store.tile_count()));
}

void BatchKernels::refine() const {
  Refine arguments = for_batch(space_.refine);
  arguments.threads = plan_refine_threads(card_, context_.queries.count, arguments.keys.k, context_.store.sorted);
  launch_refine(queue_, arguments);
}

void BatchKernels::exact_scan() const {
  (space_.exact.tiled.blocks > 0 ? launch_tiled_scan : launch_exact_scan)(queue_, for_batch(space_.exact));
}

Screen BatchKernels::cell_screen(const CellItems& work) const {
  Screen screen = screen_of(1);
  screen.slices = card_.multiprocessors;
  screen.queries.bounds = space_.cells.visit_bounds;
  screen.queries.codes = space_.cells.visit_codes;
  if (screen.queries.masks == nullptr) screen.queries.shared_mask = space_.cells.mask;
  screen.visits = space_.cells.visits;
  screen.order = space_.cells.order;
  screen.work = work;
  return screen;
}

Screen BatchKernels::screen_of(uint32_t tiles) const {
  return {.store = context_.store,
          .queries = context_.queries,
          .shape = plan_.screen,
          .slices = plan_slices(card_, plan_.screen, context_.queries.count, tiles),
          .samples = space_.samples,
          .candidates = space_.refine.candidates};
}

}  // namespace nearside::gpu
