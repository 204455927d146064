#pragma once

#include <optional>

#include "core/lists/list_store.hpp"
#include "core/serving/store_engine.hpp"

namespace nearside {

/// An engine whose rows are codes in a ListStore. Unless it says otherwise, there is one list, and a record is a code.
class ListEngine : public StoreEngine {
 public:
  /// Null until trained.
  const ListStore* store() const { return store_ ? &*store_ : nullptr; }
  /// Fills an empty index as ListStore::append_coded does. The keys, which count from 0, are the positions.
  void load(int64_t expected, const std::function<CodedRows()>& next);

  Records read_records(std::span<const int64_t> keys) const override;
  void write(const RowSource& source, const Targets& targets, const CallOptions& options) override {
    write_to_lists(source, targets, {}, options);
  }
  void add_records(const Records& records, std::span<const int64_t> ids) override;

 protected:
  using StoreEngine::StoreEngine;

  const RowStore* rows() const final { return store(); }
  /// See ListStore::write_to_lists.
  void write_to_lists(const RowSource& source, const Targets& targets, std::span<const int64_t> chosen,
                      const CallOptions& options);
  /// Appends rows under the next keys. With no `ids`, they get their positions.
  void append_coded(CodedRows coded, std::span<const int64_t> ids);
  /// Fills an empty index with the live rows and the ids of one that has the same training.
  void append_from(const ListEngine& other);
  void restore_rows(const ListEngine& snapshot) noexcept;

  std::optional<ListStore> store_;
};

}  // namespace nearside
