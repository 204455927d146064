#include "cpu/ivf/list_plan.hpp"

#include "core/backend/ivf_totals.hpp"
#include "core/base/bump_allocator.hpp"
#include "core/base/parallel.hpp"
#include "core/quantize/codecs.hpp"
#include "cpu/ivf/fast_scanner.hpp"
#include "cpu/simd/rabitq_kernels.hpp"

namespace nearside::cpu {
namespace {

constexpr double kListValuesPerThread = 1 << 18;
constexpr size_t kQueryTileBytes = size_t{8} << 20;
constexpr int64_t kTabledTile = 64;
constexpr double kTableEntriesPerRow = 8;

// Under masks.
constexpr double kMinPagedShare = 0.25;         // Of rows kept, for the scans that take whole pages.
constexpr double kProbeMargin = 1.5;            // Over the lists that a query is likely to need.
constexpr int64_t kListsPerSearchedProbe = 16;  // With more probes, it is quicker to rank every centroid.

}  // namespace

void count_probes(const ListsView& view, const ListScan& scan, std::span<const int64_t> probed, size_t width) {
  size_t lists = 0;
  size_t rows = 0;
  for (size_t first = 0; first < probed.size(); first += width) {
    uint64_t before = 0;
    for (const int64_t list : probed.subspan(first, std::min<size_t>(width, scan.probes))) {
      if (list < 0) break;
      const uint32_t share = scan.limit.share(before, view, view.heads[list]);
      lists += share > 0 ? 1 : 0;
      rows += share;
      before += scan.limit.spent_on(view, view.heads[list]);
    }
  }
  ivf_totals().add_scan(lists, rows);
}

ListScratch::ListScratch(const ListsView& view, const ListPlan& plan, std::byte* block) {
  BumpAllocator arena(block);
  const auto tile = static_cast<size_t>(plan.tile);
  const auto dim = static_cast<size_t>(view.quantizer.dim);
  queries = arena.take<float>(tile * dim);
  probed = arena.take<int64_t>(tile * plan.probes);
  probe_distances = arena.take<float>(tile * plan.probes);
  visits = arena.take<ListVisit>(plan.max_visits());
  further = arena.take<Key>(plan.more_lists);
  keys = arena.take<Key>(tile * plan.keys);
  best = arena.take<Best>(tile);
  likely = arena.take<Key>(plan.likely_keys());
  const bool rabitq = is_rabitq(view.quantizer);
  decoded = arena.take<float>(has_codec<Float32Codec>(view.quantizer) || rabitq ? 0 : kPageRows * dim);
  code = arena.take<uint8_t>(is_fast_scanned(view.quantizer) ? view.quantizer.stored_bytes() : 0);
  table = arena.take<std::byte>(rabitq          ? RabitqQuery::bytes(RabitqPage::of(view.quantizer))
                                : plan.team > 0 ? plan.team * FastScanner::bytes(view.quantizer, plan.keys)
                                : plan.tabled   ? QueryTable::bytes(view.quantizer)
                                                : 0);
  bytes = arena.used();
}

ListPlan plan_lists(const ListsView& view, int64_t lists, const ListScan& scan, const Search& search, double share,
                    size_t room) {
  const int64_t queries = search.queries.count;
  const double rows = std::min<double>(scan.rows * share, double{kPageRows} * scan.max_pages);
  ListPlan plan;
  plan.keys = std::clamp<size_t>(scan.max_scanned(), 1, search.k);
  plan.visits = plan.probes = scan.probes;
  if (scan.budget.max_rows > 0) {
    plan.more_lists = lists;
    const double likely = std::min(kProbeMargin * scan.probes / share, static_cast<double>(lists));
    plan.visits = share * scan.rows <= scan.budget.all_rows ? 1 : static_cast<size_t>(likely);
    if (likely * kListsPerSearchedProbe <= static_cast<double>(lists)) plan.probes = static_cast<uint32_t>(likely);
  }
  const bool product = has_codebooks(view.quantizer);
  // Scalar codes are quicker to decode once for a list that many queries visit.
  plan.tabled = QueryTable::serves(view) && (product || queries * scan.probes < 4 * lists) && share >= kMinPagedShare;
  // A table of large codebooks must be worth the rows that it spares decoding.
  if (product && view.quantizer.bits > 8 && kTableEntriesPerRow * rows < view.quantizer.levels()) plan.tabled = false;
  const bool fast = plan.tabled && is_fast_scanned(view.quantizer);
  const bool rabitq = is_rabitq(view.quantizer);
  plan.packed = share < kMinPagedShare && !rabitq;
  // A row's signs cost about as much as a float for every four of them.
  const int row_values = rabitq                                   ? view.quantizer.dim / 4 + 8
                         : search.queries.element == Element::bit ? view.quantizer.dim / 32 + 2
                         : fast                                   ? view.quantizer.fields * view.quantizer.bits / 16 + 4
                         : plan.tabled && product                 ? 4 * view.quantizer.fields
                                                                  : view.quantizer.dim;
  const double values = static_cast<double>(queries) * rows * row_values;
  // Each thread that shares a query fills that query's table for itself.
  const double table = plan.tabled && product ? static_cast<double>(view.quantizer.levels()) * view.quantizer.dim : 0;
  plan.threads = static_cast<int>(std::clamp<double>(values / (kListValuesPerThread + table), 1, parallel_width()));
  const size_t query_bytes = sizeof(float) * view.quantizer.dim + (sizeof(int64_t) + sizeof(float)) * plan.probes +
                             sizeof(ListVisit) * plan.visits + sizeof(Key) * plan.keys;
  int64_t max_tile =
      plan.tabled ? kTabledTile : static_cast<int64_t>(std::max<size_t>(kQueryTileBytes / query_bytes, 1));
  for (;;) {
    plan.by_pages = queries < plan.threads && queries <= max_tile;
    plan.tile = plan.by_pages ? queries : ceil_div(queries, round_up(ceil_div(queries, max_tile), plan.threads));
    if (fast) plan.team = lists == 1 ? std::min<size_t>(plan.tile, kMaxFastScanTeam) : 1;
    // The rest is left to the search of the centroids, and to calls that run beside this one.
    if (ListScratch(view, plan, nullptr).bytes * plan.threads <= room / 4) return plan;
    if (plan.tile == 1 && plan.threads == 1) return plan;
    if (plan.tile > 1) {
      max_tile = plan.tile / 2;
    } else {
      plan.threads /= 2;
    }
  }
}

}  // namespace nearside::cpu
