// Which rows each document has.
#pragma once

#include <mutex>
#include <vector>

#include "core/backend/documents.hpp"
#include "core/serving/engine.hpp"

namespace nearside::documents {

/// Consecutive keys with one id.
struct KeyRun {
  int64_t id = 0;
  uint32_t key = 0;
  uint32_t count = 0;
};

/// Appends a key to runs whose keys ascend. A row with the id -1 is in no document.
inline void extend(std::vector<KeyRun>& runs, int64_t id, int64_t key) {
  if (id == -1) return;
  if (!runs.empty() && runs.back().id == id && runs.back().key + runs.back().count == key) {
    ++runs.back().count;
  } else {
    runs.push_back({id, static_cast<uint32_t>(key), 1});
  }
}

/// Some whole documents. They never change, so snapshots can share them, and what a GPU has made for them.
class Segment {
 public:
  Segment(std::shared_ptr<Backend> backend, std::vector<KeyRun> runs);

  /// On the host.
  DocumentTable table() const;
  int64_t rows() const { return starts_.back(); }
  /// The most rows in a document.
  int64_t longest() const { return longest_; }

  /// In the back end's memory.
  DocumentTable resident() const;
  /// For the snapshot with that serial number, whose table on the host is `own`. Null if memory is short, or if a later
  /// snapshot has made it, which may have left documents out.
  const DocumentScreen* screen(const DocumentRows& rows, const DocumentTable& own, uint64_t serial,
                               const CallOptions& options) const;

 private:
  std::shared_ptr<Backend> backend_;
  Charge charge_;
  std::vector<int64_t> ids_;
  std::vector<uint32_t> starts_;
  std::vector<uint32_t> keys_;  ///< Empty if they are 0, 1, 2, ...
  int64_t longest_ = 0;

  mutable std::mutex resident_mutex_;
  mutable std::array<std::unique_ptr<Buffer>, 3> resident_;
  mutable std::mutex screen_mutex_;
  mutable std::unique_ptr<DocumentScreen> screen_;
  mutable uint64_t screen_serial_ = 0;
};

/// A segment as one snapshot sees it.
struct Part {
  std::shared_ptr<const Segment> segment;
  std::vector<uint32_t> gone = {};  ///< As in a DocumentTable; empty if none is.

  DocumentTable table() const {
    DocumentTable table = segment->table();
    table.gone = gone.empty() ? nullptr : gone.data();
    return table;
  }
};

/// Every document of a snapshot, once: a segment that an earlier snapshot made, and one of those changed since.
std::vector<Part> parts_of(const Engine& snapshot);

/// The keys of some documents' rows, document after document.
struct KeyLists {
  std::vector<int64_t> keys;
  std::vector<int64_t> starts = {0};

  int64_t count() const { return std::ssize(starts) - 1; }

  void append(const DocumentTable& table, uint32_t document) {
    for (uint32_t place = table.starts[document]; place < table.starts[document + 1]; ++place)
      keys.push_back(table.key_at(place));
    starts.push_back(std::ssize(keys));
  }

  /// False if no document has that id.
  bool append(std::span<const Part> parts, int64_t id);
};

}  // namespace nearside::documents
