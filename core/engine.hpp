#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "core/backend.hpp"
#include "core/selector.hpp"

namespace nearside {

class Index;

/// What an index holds against the budgets.
struct Footprint {
  size_t backend = 0;  ///< In the back end's memory, which for the CPU is the host's.
  size_t host = 0;
};

/// What differs from one kind of index to another. An Index puts locks, checks and batching around it.
///
/// The rules are those of a RowStore: const calls may overlap, others run alone, and a call that throws changes
/// nothing. Vectors and results may be in device memory; ids are on the host. No call has zero rows.
class Engine {
 public:
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  virtual ~Engine() = default;

  // These do not depend on the contents, and need no lock.
  const std::shared_ptr<Backend>& backend() const { return backend_; }
  int dim() const { return dim_; }
  Metric metric() const { return metric_; }
  /// The index that this one wraps, if any.
  virtual std::shared_ptr<Index> inner() const { return nullptr; }
  /// Once `rows` are reserved.
  virtual Footprint footprint(int64_t rows) const = 0;

  virtual IdView ids() const = 0;
  int64_t size() const { return ids().count; }
  /// Grows whenever ids() changes.
  virtual uint64_t version() const = 0;

  /// `ids` has one for each row, or none if the caller gave none.
  virtual void add(const Rows& rows, std::span<const int64_t> ids, const CallOptions& options) = 0;
  /// Replaces the rows whose ids are there and appends the others. The ids are distinct.
  virtual void upsert(const Rows& rows, std::span<const int64_t> ids, const CallOptions& options) = 0;
  /// Keeps the positions in the mask, which leaves out at least one.
  virtual void retain(std::span<const uint32_t> mask) = 0;
  virtual void clear() = 0;
  virtual void reserve(int64_t rows) = 0;
  virtual void trim() = 0;

  virtual void search(const Search& search) const = 0;
  /// Copies the vectors with these ids to `out`, densely.
  virtual void reconstruct(std::span<const int64_t> ids, float* out) const = 0;
  /// The same for `count` ids from `first` on; their sum does not overflow.
  virtual void reconstruct_run(int64_t first, int64_t count, float* out) const = 0;
  /// Writes the floats that dense float32 `rows` would be stored as.
  virtual void encode(const Rows& rows, std::byte* codes) const = 0;
  virtual std::unique_ptr<Engine> copy_to(std::shared_ptr<Backend> backend) const = 0;

 protected:
  Engine(std::shared_ptr<Backend> backend, int dim, Metric metric)
      : backend_(std::move(backend)), dim_(dim), metric_(metric) {}

 private:
  std::shared_ptr<Backend> backend_;
  int dim_;
  Metric metric_;
};

/// Refuses to let an index of `size` rows grow by `added` past kMaxRows.
inline void require_room(int64_t size, int64_t added) {
  require(added <= kMaxRows - size, "adding ", added, " vectors to ", size, " would pass the limit of ", kMaxRows);
}

}  // namespace nearside
