// Plans a search of lists, and shares it out: threads take tiles of queries, or with few queries pages.
#include "cpu/ivf/list_search.hpp"

#include <atomic>

#include "cpu/base/tasks.hpp"
#include "cpu/ivf/scan_by_list.hpp"
#include "cpu/ivf/scan_by_query.hpp"

namespace nearside::cpu {
namespace {

constexpr size_t kSelectionBytes = size_t{64} << 20;

/// Gives each thread a Scanner, with its own `bytes` of `scratch`.
template <typename Scanner>
void run_scanners(const Kernels& kernels, TileOperations& tiles, const Lists& lists, const ListScan& scan,
                  const Search& search, const Selections* selections, const ListPlan& plan, std::byte* scratch,
                  size_t bytes, Accounts& accounts) {
  std::vector<Scanner> scanners;
  scanners.reserve(plan.threads);
  for (int i = 0; i < plan.threads; ++i) {
    scanners.emplace_back(kernels, tiles, lists, scan, search, selections, plan, scratch + i * bytes);
  }
  const int64_t queries = search.queries.count;
  if (plan.by_pages) {
    const DefaultFloatMode mode;
    scanners[0].load(0, queries);
    for (ListScanner& scanner : scanners) scanner.follow(scanners[0]);
    for_each_index(plan.threads, 1, [&](int64_t i) { scanners[i].scan(i, plan.threads); });
    for (const ListScanner& other : std::span(scanners).subspan(1)) scanners[0].merge(other);
    return scanners[0].finish(accounts);
  }
  std::atomic<int64_t> next = 0;
  for_each_index(plan.threads, 1, [&](int64_t i) {
    for (int64_t first = next.fetch_add(plan.tile); first < queries; first = next.fetch_add(plan.tile)) {
      scanners[i].load(first, std::min(plan.tile, queries - first));
      scanners[i].scan(0, 1);
      scanners[i].finish(accounts);
    }
  });
}

void scan_lists(const Kernels& kernels, TileOperations& tiles, const Lists& lists, const ListScan& scan,
                const Search& search, Selections* selections, ScratchGate& gate, Accounts& accounts) {
  const double share = selections != nullptr ? selections->share(scan.rows) : 1;
  const size_t words = selections != nullptr ? selections->size() * SelectedRows::size(lists, scan) : 0;
  ListPlan plan;
  size_t bytes = 0;
  const ScratchGate::Lease scratch = gate.lease(
      [&](size_t room) {
        plan = plan_lists(lists.view, lists.centroids.rows, scan, search, share, room);
        bytes = ListScratch(lists.view, plan, nullptr).bytes;
        return bytes * plan.threads + sizeof(uint32_t) * words;
      },
      search.options);
  if (selections != nullptr) {
    selections->open(lists, scan, reinterpret_cast<uint32_t*>(scratch.data() + bytes * plan.threads), search.options);
  }
  const auto run = plan.tabled ? run_scanners<ScanByQuery> : run_scanners<ScanByList>;
  run(kernels, tiles, lists, scan, search, selections, plan, scratch.data(), bytes, accounts);
}

}  // namespace

void search_lists(const Kernels& kernels, TileOperations& tiles, const Lists& lists, const ListScan& scan,
                  const Search& search, ScratchGate& gate, Accounts& accounts) {
  if (scan.budget.max_rows == 0) return scan_lists(kernels, tiles, lists, scan, search, nullptr, gate, accounts);
  const size_t bytes = std::min(kSelectionBytes, accounts.room(Pool::host) / 4);
  const size_t max_masks = std::max<size_t>(bytes / sizeof(uint32_t) / SelectedRows::size(lists, scan), 1);
  for (int64_t first = 0; first < search.queries.count;) {
    Selections selections(search.slice(first, search.queries.count - first), max_masks);
    scan_lists(kernels, tiles, lists, scan, search.slice(first, selections.queries()), &selections, gate, accounts);
    first += selections.queries();
  }
}

}  // namespace nearside::cpu
