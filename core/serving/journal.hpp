// The interface between an Index and what makes its changes durable.
#pragma once

#include <functional>

#include "core/serving/engine.hpp"

namespace nearside {

/// A change in a form that can be logged, and applied again on any device.
struct Change {
  /// The values are those of the log's format.
  enum class Kind : uint32_t { settings, add, upsert, remove, clear, replace };

  Kind kind = Kind::settings;
  Rows rows = {};
  std::span<const int64_t> ids = {};    ///< Those given with the rows, or one for each row that was removed.
  std::span<const int64_t> lists = {};  ///< Of an add to the inverted lists that the caller names.
};

/// All layers of an index as of one change.
struct Version {
  std::vector<std::pair<Index*, std::shared_ptr<const Engine>>> layers;  ///< From the inside out.
  uint64_t changes = 0;

  const Engine& outermost() const { return *layers.back().second; }
  /// Shows it to searches.
  void publish() const noexcept;
  /// Takes the engines back to it, under the index's lock.
  void restore() const noexcept;
};
using VersionPtr = std::shared_ptr<const Version>;

/// An index with a journal leaves it to publish each version, which it does once that is on the disk. The next change
/// starts from the latest version, published or not, so that changes can share a flush. Members are called under the
/// index's lock unless they say otherwise, and one that throws has not taken the version.
class Journal {
 public:
  /// Waits, with no lock held, until a version is published. Throws if it never will be. It may be empty.
  using Wait = std::function<void()>;

  virtual ~Journal() = default;

  /// Of the latest version.
  virtual uint64_t changes() const = 0;
  /// Starts a transaction, and first undoes the changes whose flush has failed.
  virtual void begin() = 0;
  /// Undoes a transaction.
  virtual void roll_back() noexcept = 0;
  virtual Wait log(const Change& change, VersionPtr version, const CallOptions& options) = 0;
  /// For a change that has no record in the log. It is published on return.
  virtual void rewrite(VersionPtr version) = 0;
  /// For upkeep, which changes nothing that a file holds.
  virtual void amend(VersionPtr version) noexcept = 0;
  /// Waits until the engines hold only what is published. False if they hold changes that have failed. The lock may be
  /// shared.
  virtual bool settle() noexcept = 0;
  /// Notes that a caller may write these ids in place, until the next change. The lock may be shared.
  virtual void watch(const RowIds& ids) = 0;
  /// Finishes the files, and lets others open them.
  virtual void close() noexcept = 0;
};

}  // namespace nearside
