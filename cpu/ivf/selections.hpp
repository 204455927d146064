#pragma once

#include <vector>

#include "core/backend/operations.hpp"

namespace nearside::cpu {

/// The live rows that one mask keeps, worked out for each list when it is first asked for. Any thread may use it.
class SelectedRows {
 public:
  /// In words.
  static size_t size(const Lists& lists, const ListScan& scan) { return size_t{lists.centroids.rows} + scan.entries; }

  /// A null `mask` keeps every row.
  SelectedRows(const Lists& lists, const uint32_t* mask, uint32_t* memory);

  uint32_t rows(uint32_t list) const;
  /// False if the list has not been asked for yet.
  bool is_known_empty(uint32_t list) const;
  /// A bit for each row of a directory entry's page, once rows() has been called for its list.
  uint32_t kept(size_t entry) const;

  bool takes_all = false;  ///< Whether its rows are within ProbeBudget::all_rows.

 private:
  const ListsView* view_;
  const uint32_t* mask_;
  uint32_t* rows_;
  uint32_t* kept_;
};

/// The different masks of a search that probes on.
class Selections {
 public:
  /// Takes queries from the start of `search` until one more would make over `max_masks` masks.
  Selections(const Search& search, size_t max_masks);

  int64_t queries() const { return queries_; }
  size_t size() const { return masks_.size(); }
  /// About the share of `rows` that a query's mask keeps.
  double share(uint32_t rows) const;

  /// Comes before the rest. `memory` has SelectedRows::size() words for each mask.
  void open(const Lists& lists, const ListScan& scan, uint32_t* memory, const CallOptions& options);
  bool all_take_all() const { return std::ranges::all_of(selections_, &SelectedRows::takes_all); }
  uint32_t number_of(int64_t query) const { return numbers_[numbers_.size() > 1 ? query : 0]; }
  const SelectedRows& operator[](uint32_t number) const { return selections_[number]; }

 private:
  struct Mask {
    const uint32_t* words;
    uint32_t selected;
  };

  int64_t queries_ = 0;
  std::vector<Mask> masks_;
  std::vector<uint32_t> numbers_;
  std::vector<SelectedRows> selections_;
};

/// The live rows of a list.
uint32_t live_rows(const ListsView& view, uint32_t list);

}  // namespace nearside::cpu
