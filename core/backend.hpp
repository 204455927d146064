// What an index asks of a device. Arguments arrive checked; a back end checks only what needs the data itself.
//
// Any number of const calls may run at once; the index keeps every other call apart from all others. A call that
// throws leaves the object as it was.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "core/accounts.hpp"
#include "core/error.hpp"
#include "core/interrupt.hpp"
#include "core/rows.hpp"

namespace nearside {

using Clock = std::chrono::steady_clock;
using Deadline = std::optional<Clock::time_point>;

inline bool has_passed(const Deadline& deadline) { return deadline && Clock::now() >= *deadline; }

/// Hears how far a long call has come. Its answer says whether to go on.
class Progress {
 public:
  virtual bool advance(const char* stage, int64_t done, int64_t total) const = 0;

 protected:
  ~Progress() = default;
};

struct CallOptions {
  /// The CUDA stream that orders the call's device pointers, in place of the resources' default stream.
  std::optional<void*> stream;
  Deadline deadline;
  const Progress* progress = nullptr;
  const Interrupt* interrupt = nullptr;

  void report(const char* stage, int64_t done, int64_t total) const {
    check_deadline();
    if (progress != nullptr && !progress->advance(stage, done, total)) {
      fail(Status::cancelled, "the progress callback cancelled the call");
    }
  }
  /// A cancellation point: throws if the deadline has passed or the call is interrupted. Any thread of the call may
  /// use it, with no mutex held. Long work has one at least every few tens of milliseconds.
  void check_deadline() const {
    if (has_passed(deadline)) fail(Status::deadline_passed, "the call's deadline passed");
    if (interrupted()) fail(Status::cancelled, "the call was interrupted");
  }
  bool interrupted() const { return interrupt != nullptr && interrupt->requested(); }
  /// The deadline and the interrupt alone, for work on the back end's default stream that reports no progress.
  CallOptions stops() const { return {std::nullopt, deadline, nullptr, interrupt}; }
  /// When a wait that lasts `until` should wake: sooner if there is an interrupt to poll.
  Deadline next_poll(const Deadline& until) const {
    if (interrupt == nullptr) return until;
    const Clock::time_point poll = Clock::now() + Interrupt::kPollInterval;
    return std::min(poll, until.value_or(poll));
  }
};

/// Bytes in the back end's memory. Freeing them waits for the work that is queued.
class Buffer {
 public:
  virtual ~Buffer() = default;
  /// An address for the back end that made the buffer.
  virtual void* data() const = 0;
  template <typename T>
  T* as() const {
    return static_cast<T*>(data());
  }
  /// Copies from host memory; complete on return.
  virtual void write(size_t offset, std::span<const std::byte> bytes) = 0;
};

/// A set of positions: position i is bit i % 32 of word i / 32. It has mask_words(size) words, and the bits from
/// `size` on are 0. With neither member set, every position is in it.
struct RowMask {
  const uint32_t* host = nullptr;
  const Buffer* resident = nullptr;
};

constexpr size_t mask_words(int64_t rows) { return static_cast<size_t>(round_up(rows, 128) / 32); }

struct Probing {
  uint64_t lists = 1;
  uint64_t most_scanned = 0;  ///< Rows for each query; 0 for no limit.
  bool fill_results = false;  ///< Raises that to k, and finishes the list in which it is reached.

  bool operator==(const Probing&) const = default;
};

/// How hard an approximate index looks, in place of its own settings.
struct Effort {
  std::optional<Probing> probing;
  float rerank_factor = 0;  ///< 0 for the index's, like the next.
  int graph_width = 0;

  bool operator==(const Effort&) const = default;
};

class UserDistance;

struct Search {
  Rows queries;                            ///< At least one. A query with NaN or infinity finds nothing.
  int64_t k = 0;                           ///< 1 to kMaxRows. Label -1 and distance_of(kNoKey) pad a short row.
  float* distances = nullptr;              ///< count * k, or null if they are not wanted.
  int64_t* labels = nullptr;               ///< count * k.
  std::span<const RowMask> masks;          ///< None, one for all queries, or one each.
  const Buffer* ids = nullptr;             ///< The int64 label of each position; null makes the position the label.
  const int64_t* host_ids = nullptr;       ///< The same on the host.
  bool by_position = false;                ///< Whether the labels are positions even if the index has ids.
  const UserDistance* distance = nullptr;  ///< In place of the metric. Only for a GPU's RowStore.
  float metric_argument = 0;
  Effort effort = {};
  CallOptions options = {};
  /// Addresses that are known to be host memory, so that no layer has to ask CUDA about them again.
  std::array<const void*, 3> host_arrays = {};

  /// Records that the queries and both outputs are now in host memory.
  void note_host_arrays() { host_arrays = {queries.data, distances, labels}; }
  bool is_known_host(const void* array) const { return std::ranges::find(host_arrays, array) != host_arrays.end(); }

  Search slice(int64_t first, int64_t count) const {
    Search part = *this;
    part.queries = queries.slice(first, count);
    if (distances != nullptr) part.distances += first * k;
    part.labels += first * k;
    if (masks.size() > 1) part.masks = masks.subspan(first, count);
    return part;
  }
};

/// Float32 rows at positions 0 to size() - 1, with exact search. Pointers to vectors and to results may each be
/// host or device memory. Host outputs are complete on return; device outputs are ordered on the call's stream.
class RowStore {
 public:
  virtual ~RowStore() = default;
  virtual int64_t size() const = 0;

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
  /// The k least keys of each query (core/ranking.hpp), best first.
  virtual void search(const Search& search) const = 0;
  /// The same, with no masks, among `count` distinct positions for each query. Those are in the back end's memory,
  /// and -1 stands for none.
  virtual void rerank(const Search& search, const int64_t* candidates, int64_t count) const = 0;
};

class CallerMemory;
class DenseOperations;
class ListOperations;

/// Stores and buffers share ownership of whatever they need, so they may outlive their Backend.
class Backend {
 public:
  static constexpr int kCpu = -1;

  virtual ~Backend() = default;
  /// The GPU's number, or kCpu.
  virtual int device() const = 0;
  virtual Accounts& accounts() const = 0;
  /// A CPU back end on the same accounts, which may be this one.
  virtual std::shared_ptr<Backend> host() = 0;
  /// See core/operations.hpp. They take only this back end's stores.
  virtual DenseOperations& dense() = 0;
  virtual ListOperations& lists() = 0;

  virtual std::unique_ptr<RowStore> make_store(int dim, Metric metric) = 0;
  virtual std::unique_ptr<Buffer> make_buffer(size_t bytes, Purpose purpose) = 0;
  /// Scratch for the length of a call, which is ordered on the call's stream.
  virtual std::shared_ptr<void> borrow(size_t bytes, const CallOptions& options) = 0;
  /// How much a call should borrow at once.
  virtual size_t chunk_bytes() const = 0;
  /// Refuses at once more bytes than there could be, before pieces of them fill the memory.
  virtual void require_possible(size_t bytes, Purpose purpose) const = 0;
  /// What a store charges to the accounts once it has reserved `rows`.
  virtual size_t store_bytes(int dim, int64_t rows) const = 0;

  /// For CallerArrays. Null if all memory is to be taken for ordinary host memory.
  virtual const CallerMemory* caller_memory() const { return nullptr; }
  /// Whether only the device can read or write `pointer`.
  virtual bool on_device(const void* pointer) const = 0;
  /// Copies between any two pointers that the back end accepts, after the call's stream; complete on return.
  virtual void copy(void* to, const void* from, size_t bytes, const CallOptions& options) = 0;
};

}  // namespace nearside
