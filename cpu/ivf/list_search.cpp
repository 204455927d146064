// Threads take tiles of queries. A tile's visits are sorted by list, so that a page is read or decoded once for all the
// queries that probe it. Codes that a QueryTable screens go query by query instead.
#include "cpu/ivf/list_search.hpp"

#include <atomic>
#include <bit>

#include "core/ids/masks.hpp"
#include "cpu/base/best.hpp"
#include "cpu/base/convert.hpp"
#include "cpu/base/tasks.hpp"
#include "cpu/ivf/fast_scanner.hpp"
#include "cpu/ivf/list_plan.hpp"
#include "cpu/ivf/probe_on.hpp"
#include "cpu/ivf/rabitq_scanner.hpp"
#include "cpu/simd/code_loops.hpp"

namespace nearside::cpu {
namespace {

static_assert(kPageRows == kStripRows);

constexpr size_t kTeam = 16;                         // Queries that are scored together.
constexpr uint32_t kDecodedValues = 4096;            // At a time, so that they stay in the first-level cache.
constexpr size_t kValuesPerCheck = size_t{1} << 22;  // Between two looks at the deadline.

constexpr size_t kFastScanRunBytes = size_t{128} << 10;  // Stays in the second-level cache.
constexpr uint64_t kMinFastScanPart = 8;                 // Pages.
constexpr uint64_t kFastScanStep = 4096;                 // Pages between two looks at the deadline.

constexpr size_t kBitRunBytes = size_t{24} << 10;  // Stays in the first-level cache.
constexpr size_t kSelectionBytes = size_t{64} << 20;
constexpr uint32_t kAllLists = UINT32_MAX;  // In a ListVisit.

class ListScanner {
 public:
  ListScanner(const Kernels& kernels, TileOperations& tiles, const Lists& lists, const ListScan& scan,
              const Search& search, const Selections* selections, const ListPlan& plan, std::byte* block)
      : kernels_(kernels),
        tiles_(tiles),
        lists_(lists),
        view_(lists.view),
        centroids_(lists.centroids),
        scan_(scan),
        search_(search),
        selections_(selections),
        plan_(plan),
        space_(view_, plan, block),
        codes_(kernels, view_),
        fetcher_(view_) {}

  /// Converts a tile of queries and finds their lists.
  void load(int64_t first, int64_t count) {
    first_ = first;
    count_ = static_cast<uint32_t>(count);
    Search nearest;
    nearest.queries = search_.queries.slice(first, count);
    nearest.k = plan_.probes;
    nearest.labels = space_.probed;
    nearest.distances = space_.probe_distances;
    nearest.options = search_.options;
    if (scan_.chosen != nullptr) {
      std::copy_n(scan_.chosen + first * scan_.probes, count * scan_.probes, space_.probed);
    } else if (selections_ == nullptr || !plan_.packed || !selections_->all_take_all()) {
      tiles_.search(centroids_, nearest);
    } else {
      std::fill_n(space_.probed, count * plan_.probes, 0);
    }
    for (uint32_t query = 0; query < count_; ++query) {
      if (is_finite(nearest.queries, query)) {
        convert(nearest.queries, query, vector(query));
      } else if (scan_.chosen == nullptr) {
        space_.probed[size_t{query} * plan_.probes] = -1;
      }
    }
    if (search_.counted) count_probes(view_, scan_, {space_.probed, size_t{count_} * plan_.probes}, plan_.probes);
  }

  /// Shares another's tile.
  void follow(const ListScanner& leader) {
    first_ = leader.first_;
    count_ = leader.count_;
    space_.queries = leader.space_.queries;
    space_.probed = leader.space_.probed;
    space_.probe_distances = leader.space_.probe_distances;
  }

  /// Scans the pages whose turn is `share` of every `shares`.
  void scan(uint32_t share, uint32_t shares) {
    share_ = share;
    shares_ = shares;
    turn_ = 0;
    for (uint32_t query = 0; query < count_; ++query) {
      std::construct_at(space_.best + query, std::span(space_.keys + query * plan_.keys, plan_.keys));
    }
    if (!plan_.tabled) return scan_by_list();
    if (plan_.team > 0) return fast_scan();
    for (uint32_t query = 0; query < count_; ++query) scan_by_table(query);
  }

  void merge(const ListScanner& other) {
    for (uint32_t query = 0; query < count_; ++query) {
      for (const Key key : other.space_.best[query].keys()) space_.best[query].offer(key);
    }
    scored_ += other.scored_;
  }

  void finish(Accounts& accounts) {
    for (uint32_t query = 0; query < count_; ++query) {
      spend(plan_.keys);
      space_.best[query].write(search_, view_.metric, first_ + query);
    }
    accounts.count(Counter::survivors, std::exchange(scored_, 0));
  }

 private:
  /// Counts the work of scoring some rows, and now and then looks at the deadline.
  void spend(size_t rows) {
    unchecked_values_ += rows * (view_.quantizer.dim + size_t{16});
    if (unchecked_values_ < kValuesPerCheck) return;
    unchecked_values_ = 0;
    search_.options.check_deadline();
  }

  float* vector(uint32_t query) const { return space_.queries + size_t{query} * view_.quantizer.dim; }

  bool has_lists(uint32_t query) const { return space_.probed[size_t{query} * plan_.probes] >= 0; }

  /// Calls visit(list, rows, distance to its centroid) for each list of a query that has rows to scan.
  template <typename Each>
  void for_each_probe(uint32_t query, Each visit) {
    if (selections_ != nullptr) return probe_on(query, visit);
    uint64_t before = 0;
    for (size_t probe = size_t{query} * plan_.probes; probe < (query + size_t{1}) * plan_.probes; ++probe) {
      if (space_.probed[probe] < 0) return;
      const auto list = static_cast<uint32_t>(space_.probed[probe]);
      if (const uint32_t rows = scan_.limit.share(before, view_.heads[list].rows))
        visit(list, rows, space_.probe_distances[probe]);
      before += view_.heads[list].rows;
    }
  }

  /// The same, by the rule of ProbeBudget and in no fixed order.
  template <typename Each>
  void probe_on(uint32_t query, Each visit) {
    if (!has_lists(query)) return;
    const size_t first = size_t{query} * plan_.probes;
    const ProbeOn walk{kernels_, lists_, scan_, (*selections_)[selections_->number_of(first_ + query)]};
    for (const Key key : walk.lists(vector(query), {space_.probed + first, plan_.probes},
                                    space_.probe_distances + first, space_.further)) {
      visit(position_of(key), view_.heads[position_of(key)].rows, distance_of(centroids_.metric, key));
    }
    spend(centroids_.rows);
  }

  /// Calls visit(page, first, live) for this thread's pages among the first `rows` of a list. Neighbours stay together.
  template <typename Each>
  void for_each_page(uint32_t list, uint32_t rows, Each visit) {
    constexpr uint32_t kRun = 4;
    for (uint64_t first = 0; first < rows; first += kPageRows) {
      // Probing on leaves the order of the lists open, so threads cannot then count turns.
      const uint64_t turn = selections_ != nullptr ? view_.heads[list].first + first / kPageRows : turn_++;
      if (turn / kRun % shares_ != share_) continue;
      const DirectoryEntry* entry = view_.directory + view_.heads[list].first + first / kPageRows;
      if (first + kPageRows < rows) fetcher_.fetch(entry[1].page);
      visit(view_.pages[entry->page], static_cast<uint32_t>(first), entry->live);
    }
  }

  uint32_t number_of(const Page& page) const { return static_cast<uint32_t>(&page - view_.pages); }
  const uint32_t* keys_of(const Page& page) const { return view_.keys_of(number_of(page)); }
  static uint32_t first_rows(uint32_t count) { return count >= kPageRows ? ~0U : (1U << count) - 1; }

  /// Those of `rows`, a bit each, that the query's mask and the Hamming filter keep.
  uint32_t allowed(uint32_t query, const Page& page, uint32_t rows) const {
    const uint32_t* mask = host_mask(search_, first_ + query);
    for (uint32_t rest = mask != nullptr ? rows : 0; rest != 0; rest &= rest - 1) {
      if (!has_position(mask, keys_of(page)[std::countr_zero(rest)])) rows ^= rest & -rest;
    }
    if (scan_.hamming.ht == 0 || rows == 0) return rows;
    const int64_t* lists = scan_.chosen + (first_ + query) * scan_.probes;
    const size_t probe = std::find(lists, lists + scan_.probes, page.list) - scan_.chosen;
    for (uint32_t rest = rows; rest != 0; rest &= rest - 1) {
      const uint8_t* code = codes_.whole(codes_.first(page, std::countr_zero(rest)), space_.code);
      if (!scan_.hamming.passes(code, view_.quantizer.bytes(), probe)) rows ^= rest & -rest;
    }
    return rows;
  }

  /// Some rows of a page.
  struct Picked {
    std::array<const uint8_t*, kPageRows> codes;
    std::array<const float*, kPageRows> vectors;  ///< Once they are decoded.
    std::array<uint32_t, kPageRows> keys;
    std::array<uint32_t, kPageRows> bits;
    size_t count = 0;
  };

  const float* base_of(const Page& page) const { return view_.residual ? centroids_.row(page.list) : nullptr; }

  Picked pick(const Page& page, uint32_t rows) const {
    Picked picked;
    for (; rows != 0; rows &= rows - 1, ++picked.count) {
      picked.codes[picked.count] = codes_.first(page, std::countr_zero(rows));
      picked.keys[picked.count] = keys_of(page)[std::countr_zero(rows)];
      picked.bits[picked.count] = rows & -rows;
    }
    return picked;
  }

  void decode_row(Picked& picked, size_t i, const float* base) const {
    picked.vectors[i] = reinterpret_cast<const float*>(picked.codes[i]);
    if (space_.decoded == nullptr) return;
    float* out = space_.decoded + i * view_.quantizer.dim;
    kernels_.decode(view_.quantizer, codes_.whole(picked.codes[i], space_.code), base, out);
    picked.vectors[i] = out;
  }

  Picked decode(const Page& page, uint32_t rows) const {
    Picked picked = pick(page, rows);
    const float* base = base_of(page);
    for (size_t i = 0; i < picked.count; ++i) decode_row(picked, i, base);
    return picked;
  }

  void offer(uint32_t query, const Picked& picked, const float* distances, uint32_t rows) {
    Best& best = space_.best[query];
    const float sign = view_.metric == Metric::l2 ? 1 : -1;
    float limit = best.limit();
    for (size_t i = 0; i < picked.count; ++i) {
      if (sign * distances[i] > limit || (rows & picked.bits[i]) == 0) continue;
      best.offer(make_key(view_.metric, distances[i], picked.keys[i]));
      limit = best.limit();
    }
    scored_ += picked.count;
  }

  void scan_by_list() {
    ListVisit* end = space_.visits;
    for (uint32_t query = 0; query < count_; ++query) {
      if (end + plan_.more_lists >= space_.visits + plan_.max_visits())
        scan_visits({space_.visits, std::exchange(end, space_.visits)});
      const uint32_t selection = plan_.packed ? selections_->number_of(first_ + query) : 0;
      if (plan_.packed && (*selections_)[selection].takes_all) {
        if (has_lists(query)) *end++ = {kAllLists, query, UINT32_MAX, selection};
        continue;
      }
      for_each_probe(query, [&](uint32_t list, uint32_t rows, float) { *end++ = {list, query, rows, selection}; });
    }
    scan_visits({space_.visits, end});
  }

  void scan_visits(std::span<ListVisit> all) {
    const auto group_of = [](const ListVisit& visit) { return uint64_t{visit.list} << 32 | visit.selection; };

    if (is_rabitq(view_.quantizer)) {
      // Each query's nearest list goes first, so that its limit is tight for the others.
      uint32_t last = UINT32_MAX;
      for (ListVisit& visit : all) {
        if (std::exchange(last, visit.query) == visit.query) continue;
        scan_signs(visit);
        visit.rows = 0;
      }
      if (count_ > 1) std::ranges::sort(all, {}, group_of);
      for (const ListVisit& visit : all) scan_signs(visit);
      return;
    }
    if (count_ > 1) std::ranges::sort(all, {}, group_of);
    while (!all.empty()) {
      const std::span<const ListVisit> visits(all.begin(), std::ranges::find_if(all, [&](const ListVisit& visit) {
                                                return group_of(visit) != group_of(all[0]);
                                              }));
      all = all.subspan(visits.size());
      const uint32_t rows = std::ranges::max(visits, {}, &ListVisit::rows).rows;
      if (plan_.packed) {
        scan_packed(visits);
      } else if (counts_bits()) {
        scan_bits(visits, rows);
      } else {
        for_each_page(visits[0].list, rows, [&](const Page& page, uint32_t first, uint32_t live) {
          scan_page(page, first, live & first_rows(rows - first), visits);
        });
      }
    }
  }

  void scan_signs(const ListVisit& visit) {
    const SelectedRows* selected =
        selections_ != nullptr ? &(*selections_)[selections_->number_of(first_ + visit.query)] : nullptr;
    std::optional<RabitqScanner> scanner;
    for_each_page(visit.list, visit.rows, [&](const Page& page, uint32_t first, uint32_t live) {
      if (selected != nullptr) live = selected->kept(view_.heads[visit.list].first + first / kPageRows);
      if (live == 0) return;
      spend(kPageRows / 4);
      if (!scanner)
        scanner.emplace(kernels_, view_, centroids_, visit.list, vector(visit.query), space_.table,
                        space_.best[visit.query]);
      const uint32_t rows = scanner->scan(page) & live & first_rows(visit.rows - first);
      if (rows != 0) scanner->keep(number_of(page), selected != nullptr ? rows : allowed(visit.query, page, rows));
    });
    if (scanner) scored_ += scanner->flush();
  }

  /// Scores the rows that one mask keeps in one list, or in all.
  void scan_packed(std::span<const ListVisit> visits) {
    const SelectedRows& selection = (*selections_)[visits[0].selection];
    const bool all = visits[0].list == kAllLists;
    std::array<uint32_t, kPageRows> slots;
    size_t count = 0;
    for (uint32_t list = all ? 0 : visits[0].list; list < (all ? centroids_.rows : visits[0].list + 1); ++list) {
      const ListHead head = view_.heads[list];
      const size_t end = selection.rows(list) > 0 ? head.first + ceil_div(size_t{head.rows}, kPageRows) : 0;
      for (size_t entry = head.first; entry < end; ++entry) {
        uint32_t rows = selection.kept(entry);
        if (rows == 0 || entry % shares_ != share_) continue;
        for (; rows != 0; rows &= rows - 1) {
          slots[count++] = view_.directory[entry].page * kPageRows + std::countr_zero(rows);
          if (count == kPageRows) score_slots({slots.data(), std::exchange(count, 0)}, visits);
        }
      }
    }
    score_slots({slots.data(), count}, visits);
  }

  /// The rows lie apart, so all are asked for before any is read.
  void score_slots(std::span<const uint32_t> slots, std::span<const ListVisit> visits) {
    spend(slots.size() * visits.size());
    Picked packed;
    for (const uint32_t slot : slots) {
      packed.codes[packed.count] = codes_.first(view_.pages[slot / kPageRows], slot % kPageRows);
      packed.keys[packed.count] = view_.keys[slot];
      packed.bits[packed.count++] = 1;
    }
    for (size_t i = 0; i < packed.count; ++i)
      prefetch(packed.codes[i], std::min(view_.quantizer.stored_bytes(), kBytesAhead));
    if (counts_bits()) return count_packed_bits(packed, visits);
    for (size_t i = 0; i < packed.count; ++i) decode_row(packed, i, base_of(view_.pages[slots[i] / kPageRows]));
    score(packed, visits, [](const ListVisit&) { return ~0U; });
  }

  void count_packed_bits(const Picked& packed, std::span<const ListVisit> visits) {
    for (const ListVisit& visit : visits) {
      std::array<float, kPageRows> distances;
      for (size_t i = 0; i < packed.count; ++i) {
        kernels_.hamming(bits_of(visit.query), packed.codes[i], view_.quantizer.stored_bytes(), 1, &distances[i]);
      }
      offer(visit.query, packed, distances.data(), ~0U);
    }
  }

  bool counts_bits() const { return search_.queries.element == Element::bit && view_.quantizer.dim % 8 == 0; }
  const uint8_t* bits_of(uint32_t query) const {
    return reinterpret_cast<const uint8_t*>(search_.queries.row(first_ + query));
  }

  void scan_page(const Page& page, uint32_t first, uint32_t stored, std::span<const ListVisit> visits) {
    spend(kPageRows * visits.size());
    const bool one_mask = (search_.masks.size() == 1 && scan_.hamming.ht == 0) || visits.size() == 1;

    const uint32_t rows = one_mask ? allowed(visits[0].query, page, stored) : stored;
    if (visits.size() == 1 && has_code_distances(view_.quantizer)) return score_codes(page, rows, visits[0].query);
    const uint32_t step = std::clamp<uint32_t>(kDecodedValues / view_.quantizer.dim / 4 * 4, 4, kPageRows);
    for (uint32_t row = 0; row < kPageRows; row += step) {
      score(decode(page, rows & first_rows(step) << row), visits, [&](const ListVisit& visit) {
        const uint32_t own = visit.rows > first ? rows & first_rows(visit.rows - first) : 0;
        return one_mask ? own : allowed(visit.query, page, own);
      });
    }
  }

  void score_codes(const Page& page, uint32_t rows, uint32_t query) {
    const Picked picked = pick(page, rows);
    std::array<float, kPageRows> distances;
    kernels_.code_distances(view_.metric, {view_.quantizer, {picked.codes.data(), picked.count}, base_of(page)},
                            vector(query), distances.data());
    offer(query, picked, distances.data(), rows);
  }

  /// The queries take turns on runs of the list's pages, which threads share out.
  void scan_bits(std::span<const ListVisit> visits, uint64_t rows) {
    const DirectoryEntry* head = view_.directory + view_.heads[visits[0].list].first;
    const uint64_t run = ceil_div(kBitRunBytes, view_.page_bytes());
    for (uint64_t first = (share_ + visits[0].list) % shares_ * run; first * kPageRows < rows; first += shares_ * run) {
      for (const ListVisit& visit : visits) {
        spend(run);
        const uint64_t full = std::clamp<uint64_t>(visit.rows / kPageRows, first, first + run);
        for (uint64_t at = first; at <= full; ++at) {
          const float limit = space_.best[visit.query].limit();
          at = kernels_.first_near_page(view_, bits_of(visit.query), head + at, head + full, limit) - head;
          if (at < first + run && at * kPageRows < visit.rows)
            count_bits(head[at], visit.rows - at * kPageRows, visit.query);
        }
      }
    }
  }

  void count_bits(const DirectoryEntry& entry, uint64_t rows_left, uint32_t query) {
    const Page& page = view_.pages[entry.page];
    const auto count = static_cast<uint32_t>(std::min<uint64_t>(rows_left, kPageRows));
    std::array<float, kPageRows> distances{};
    kernels_.hamming(bits_of(query), view_.code(page, 0), view_.quantizer.stored_bytes(), count, distances.data());
    const uint32_t near = not_above(distances, space_.best[query].limit()) & first_rows(count) & entry.live;
    for (uint32_t rows = allowed(query, page, near); rows != 0; rows &= rows - 1) {
      const int row = std::countr_zero(rows);
      space_.best[query].offer(make_key(Metric::l2, distances[row], keys_of(page)[row]));
    }
  }

  /// rows_of(visit) gives the bits of the rows that it may find.
  template <typename RowsOf>
  void score(const Picked& decoded, std::span<const ListVisit> visits, RowsOf rows_of) {
    for (size_t at = 0; at < visits.size() && decoded.count > 0; at += kTeam) {
      const std::span team = visits.subspan(at, std::min(kTeam, visits.size() - at));
      std::array<const float*, kTeam> vectors;
      std::ranges::transform(team, vectors.begin(), [&](const ListVisit& visit) { return vector(visit.query); });
      std::array<float, kTeam * kStripRows> distances;
      kernels_.distances(view_.metric, view_.quantizer.dim, {vectors.data(), team.size()},
                         {decoded.vectors.data(), decoded.count}, distances.data());
      for (size_t i = 0; i < team.size(); ++i) {
        offer(team[i].query, decoded, &distances[i * kStripRows], rows_of(team[i]));
      }
    }
  }

  /// Scores the rows with the least bounds, a few more than k. Only near ties call for a second pass.
  void scan_by_table(uint32_t query) {
    if (!has_lists(query)) return;
    spend(view_.quantizer.levels());
    const QueryTable table(kernels_, view_, vector(query), space_.table);
    const uint32_t first_turn = turn_;
    Best likely({space_.likely, plan_.likely_keys()});
    screen_by_table(query, table, likely, [&](Key key) { likely.offer(key); });
    for (const Key key : likely.keys()) score_slot(query, position_of(key));
    if (!likely.full() || likely.limit() > space_.best[query].limit()) return;
    turn_ = first_turn;
    screen_by_table(query, table, space_.best[query], [&, last = likely.keys().front()](Key key) {
      if (key > last) score_slot(query, position_of(key));
    });
  }

  void score_slot(uint32_t query, uint32_t slot) {
    spend(1);
    const Picked row = decode(view_.pages[slot / kPageRows], 1U << slot % kPageRows);
    const float* values = vector(query);
    float distance = 0;
    kernels_.distances(view_.metric, view_.quantizer.dim, {&values, 1}, {row.vectors.data(), 1}, &distance);
    offer(query, row, &distance, ~0U);
  }

  /// By the lists' metric. `found` is what the choice of the lists gave.
  float centroid_distance(uint32_t query, uint32_t list, float found) const {
    if (scan_.chosen == nullptr && centroids_.metric == view_.metric) return found;
    const float* values = vector(query);
    const float* centroid = centroids_.row(list);
    kernels_.distances(view_.metric, view_.quantizer.dim, {&values, 1}, {&centroid, 1}, &found);
    return found;
  }

  void fast_scan() {
    const size_t bytes = FastScanner::bytes(view_.quantizer, plan_.keys);
    const auto run = static_cast<uint32_t>(ceil_div(kFastScanRunBytes, view_.page_bytes()));
    // A team has one list, and takes it run by run.
    const uint32_t pages = plan_.team > 1 ? ceil_div(view_.heads[0].rows, kPageRows) : 1;
    for (uint32_t first = 0; first < count_; first += plan_.team) {
      std::array<std::optional<FastScanner>, kMaxFastScanTeam> team;
      const auto size = std::min<uint32_t>(plan_.team, count_ - first);
      for (uint32_t page = 0; page < pages; page += run) {
        for (uint32_t i = 0, query = first; i < size; ++i, ++query) {
          if (!has_lists(query)) continue;
          if (!team[i]) team[i].emplace(kernels_, lists_, vector(query), space_.best[query], space_.table + i * bytes);
          team[i]->set_cached(i > 0);
          fast_scan_pages(query, *team[i], page, plan_.team > 1 ? page + run : UINT32_MAX);
        }
      }
      for (uint32_t i = 0; i < size; ++i) {
        while (team[i] && !team[i]->finish()) fast_scan_pages(first + i, *team[i], 0, UINT32_MAX);
        if (team[i]) scored_ += team[i]->scored();
      }
    }
  }

  /// Those from `first` to `end` in each list. Threads take a part each of a long list, and short ones whole.
  void fast_scan_pages(uint32_t query, FastScanner& scanner, uint32_t first, uint32_t end) {
    const auto keep = [&](const Page& page, uint32_t rows) { return allowed(query, page, rows); };
    for_each_probe(query, [&](uint32_t list, uint32_t rows, float found) {
      const uint64_t pages = ceil_div(uint64_t{rows}, kPageRows);
      const uint64_t parts = pages >= kMinFastScanPart * shares_ ? shares_ : 1;
      if (parts == 1 && list % shares_ != share_) return;
      const uint64_t stop = std::min<uint64_t>(pages * (share_ % parts + 1) / parts, end);
      for (uint64_t at = std::max<uint64_t>(pages * (share_ % parts) / parts, first); at < stop; at += kFastScanStep) {
        spend(std::min(kFastScanStep, stop - at));
        scanner.scan(list, centroid_distance(query, list, found), rows, at, std::min(at + kFastScanStep, stop), keep);
      }
    });
  }

  /// Calls take(key) with the bound and the slot of each row whose bound is within the limit of `judge`.
  template <typename Take>
  void screen_by_table(uint32_t query, const QueryTable& table, const Best& judge, Take take) {
    const float factor = ListBound::factor(view_.metric);
    for_each_probe(query, [&](uint32_t list, uint32_t rows, float found) {
      const float distance = centroid_distance(query, list, found);
      const float shift = table.shift(centroids_.row(list));
      for_each_page(list, rows, [&](Page& page, uint32_t first, uint32_t live) {
        spend(kPageRows);
        const uint32_t count = std::min(rows - first, kPageRows);
        std::array<float, kPageRows> sums{};
        table.multiply(view_.code(page, 0), count, sums.data());
        // An add to the page may be raising its radius.
        const float radius = std::atomic_ref(page.radius).load(std::memory_order_relaxed);
        const float floor = table.bound().floor(view_, distance, radius) + shift;
        for (uint32_t row = 0; row < count; ++row)
          sums[row] = floor + ((view_.metric == Metric::l2 ? ListsView::biases(page)[row] : 0) + factor * sums[row]);
        uint32_t survivors = not_above(sums, judge.limit()) & first_rows(count);
        for (survivors = allowed(query, page, survivors & live); survivors != 0; survivors &= survivors - 1) {
          const int row = std::countr_zero(survivors);
          const uint32_t slot = number_of(page) * kPageRows + row;
          take(make_key(Metric::l2, std::isnan(sums[row]) ? -INFINITY : sums[row], slot));
        }
      });
    });
  }

  const Kernels& kernels_;
  TileOperations& tiles_;
  const Lists& lists_;
  const ListsView& view_;
  const StoreView& centroids_;
  const ListScan& scan_;
  const Search& search_;
  const Selections* selections_;  ///< Null unless queries probe on.
  const ListPlan& plan_;
  ListScratch space_;
  PageCodes codes_;
  PageFetcher fetcher_;
  int64_t first_ = 0;
  uint32_t count_ = 0;
  uint32_t share_ = 0;
  uint32_t shares_ = 1;
  uint32_t turn_ = 0;
  uint64_t scored_ = 0;
  size_t unchecked_values_ = 0;
};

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
  std::vector<ListScanner> scanners;
  scanners.reserve(plan.threads);
  for (int i = 0; i < plan.threads; ++i) {
    scanners.emplace_back(kernels, tiles, lists, scan, search, selections, plan, scratch.data() + i * bytes);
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
