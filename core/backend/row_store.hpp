#pragma once

#include "core/backend/search.hpp"

namespace nearside {

/// Rows at positions 0 to size() - 1, with exact search. Pointers to vectors and to results may each be
/// host or device memory. Host outputs are complete on return; device outputs are ordered on the call's stream.
class RowStore {
 public:
  virtual ~RowStore() = default;
  virtual int64_t size() const = 0;
  /// How a value is stored. Rows are written and read as float32 all the same.
  virtual Element element() const { return Element::f32; }
  /// Row `position` in place, if the host can read it as float32.
  virtual const float* host_row(int64_t /*position*/) const { return nullptr; }

  /// Appends the rows, or with `positions` (distinct, one a row) puts each there: those below size() replace a
  /// row, and the others are size(), size() + 1, ... in that order. Refuses all if a row has NaN or infinity,
  /// naming the first.
  virtual void write(const Rows& rows, std::span<const int64_t> positions, const CallOptions& options) = 0;
  /// Keeps the rows in the host mask, in order, renumbered from 0. Their memory stays for later writes.
  virtual void retain(std::span<const uint32_t> mask) = 0;
  /// Drops the rows from `size` on, to undo a write.
  virtual void truncate(int64_t size) noexcept = 0;
  /// Drops every row and frees its memory.
  virtual void clear() = 0;
  /// Makes room for `rows` in all.
  virtual void reserve(int64_t rows) = 0;
  /// Frees what memory it can beyond size().
  virtual void trim() = 0;

  /// Copies `count` rows from `first` on to `out`, densely.
  virtual void read(int64_t first, int64_t count, float* out) const = 0;
  /// Copies the rows at `positions` to `out`, densely.
  virtual void gather(std::span<const int64_t> positions, float* out) const = 0;
  /// The k least keys of each query (core/base/ranking.hpp), best first.
  virtual void search(const Search& search) const = 0;
  /// The same, with no masks, among `count` distinct positions for each query. Those are in the back end's memory,
  /// and -1 stands for none.
  virtual void rerank(const Search& search, const int64_t* candidates, int64_t count) const = 0;
};

}  // namespace nearside
