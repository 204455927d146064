// What both ways of scanning lists share: a thread's tile of queries, their lists and their best rows.
#pragma once

#include <bit>

#include "core/ids/masks.hpp"
#include "cpu/base/best.hpp"
#include "cpu/base/convert.hpp"
#include "cpu/ivf/list_plan.hpp"
#include "cpu/ivf/page_codes.hpp"
#include "cpu/ivf/probe_on.hpp"

namespace nearside::cpu {

static_assert(kPageRows == kStripRows);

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

 protected:
  static constexpr size_t kValuesPerCheck = size_t{1} << 22;  ///< Between two looks at the deadline.

  /// Starts a scan of the pages whose turn is `share` of every `shares`.
  void start(uint32_t share, uint32_t shares) {
    share_ = share;
    shares_ = shares;
    turn_ = 0;
    for (uint32_t query = 0; query < count_; ++query) {
      std::construct_at(space_.best + query, std::span(space_.keys + query * plan_.keys, plan_.keys));
    }
  }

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
      if (const uint32_t rows = scan_.limit.share(before, view_, view_.heads[list]))
        visit(list, rows, space_.probe_distances[probe]);
      before += scan_.limit.spent_on(view_, view_.heads[list]);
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

  /// Inlined, since most calls only compare a few rows with the limit.
  [[gnu::always_inline]] void offer(uint32_t query, const Picked& picked, const float* distances, uint32_t rows) {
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

}  // namespace nearside::cpu
