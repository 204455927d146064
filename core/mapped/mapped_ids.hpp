#pragma once

#include <cstring>

#include "core/ids/row_ids.hpp"
#include "core/mapped/lazy.hpp"

namespace nearside {

/// The ids of an index's rows, where they lie in a mapped file, unaligned and list after list. A row's number is its
/// place in that order. Nothing takes time or memory by the number of rows until a caller needs it.
class MappedIds {
 public:
  /// It decides the keys, which are those that a plain load gives.
  enum class Kind {
    labels,     ///< Those of an IDMap. A row's key is its number.
    positions,  ///< Those of lists inside a wrapper, which are 0, 1, 2, ... in some order. A row's key is its id.
    either,     ///< Those of other lists: positions if they could be, and otherwise labels.
  };
  struct List {
    const uint8_t* ids = nullptr;
    uint32_t rows = 0;
  };
  struct Place {
    uint32_t list;
    uint32_t row;
  };

  /// `memory` keeps the ids mapped.
  MappedIds(std::shared_ptr<Backend> backend, std::shared_ptr<const void> memory, std::vector<List> lists, Kind kind);
  /// The same lists, with positions that are held in memory in place of their ids.
  std::shared_ptr<const MappedIds> renumbered(std::vector<int64_t> positions) const;

  int64_t size() const { return starts_.back(); }
  uint32_t number_of(Place place) const { return starts_[place.list] + place.row; }
  int64_t id_at(Place place) const {
    int64_t id = 0;
    std::memcpy(&id, lists_[place.list].ids + sizeof id * place.row, sizeof id);
    return id;
  }
  /// The id of the row with that number. An IDMap lends those of loaded() to callers, whose writes then count.
  int64_t label(uint32_t number) const;
  /// All, by number.
  std::vector<int64_t> read() const;
  /// Whether they are 0, 1, 2, ... in some order. The first call reads them, up to one that shows otherwise.
  bool are_positions() const {
    return are_positions_.get([&] { return has_each_position(); });
  }

  /// Whether are_keys() has nothing to read.
  bool knows_keys() const { return kind_ != Kind::either || are_positions_.peek() != nullptr; }
  bool are_keys() const { return kind_ == Kind::either ? are_positions() : kind_ == Kind::positions; }
  /// Throws corrupt_file for a key past the rows.
  uint32_t key_at(Place place) const {
    if (!are_keys()) return number_of(place);
    const int64_t id = id_at(place);
    if (id < 0 || id >= size()) refuse_row_numbers();
    return static_cast<uint32_t>(id);
  }
  /// Throws corrupt_file unless each key has one row.
  void check_keys() const;
  /// Where the ids are the keys, the first call makes a table.
  Place place_of(int64_t key) const;
  /// What a plain load gives. The first call makes it.
  const RowIds& loaded() const;

 private:
  struct Numbers {
    Charge charge;
    std::vector<uint32_t> by_key;
  };

  [[noreturn]] static void refuse_row_numbers();
  Place place_of_number(uint32_t number) const;
  bool has_each_position() const;
  /// Calls visit(place) for each row in turn, until one call returns false. Then it does too.
  template <typename Visit>
  bool for_each_place(Visit visit) const;

  std::shared_ptr<Backend> backend_;
  std::shared_ptr<const void> memory_;
  std::vector<List> lists_;
  Kind kind_;
  Charge charge_;
  std::vector<uint32_t> starts_;  ///< The rows before each list, and then all.
  Lazy<bool> are_positions_;
  Lazy<Numbers> numbers_;
  Lazy<RowIds> loaded_;
};

}  // namespace nearside
