// A tile's visits are sorted by list, so that a page is read or decoded once for all the queries that probe it.
#pragma once

#include "cpu/ivf/list_scanner.hpp"
#include "cpu/ivf/rabitq_scanner.hpp"
#include "cpu/simd/code_loops.hpp"

namespace nearside::cpu {

class ScanByList : public ListScanner {
 public:
  using ListScanner::ListScanner;

  void scan(uint32_t share, uint32_t shares) {
    start(share, shares);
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

 private:
  static constexpr size_t kTeam = 16;                       ///< Queries that are scored together.
  static constexpr uint32_t kDecodedValues = 4096;          ///< At a time, so that they stay in the first-level cache.
  static constexpr size_t kBitRunBytes = size_t{24} << 10;  ///< Stays in the first-level cache.
  static constexpr uint32_t kAllLists = UINT32_MAX;         ///< In a ListVisit.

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
};

}  // namespace nearside::cpu
