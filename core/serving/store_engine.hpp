#pragma once

#include "core/serving/engine.hpp"

namespace nearside {

/// An engine that keeps its rows in one RowStore, and their ids beside it.
class StoreEngine : public Engine {
 public:
  const RowIds& ids() const override { return ids_; }
  const RowKeys& row_keys() const final { return ids_.keys(); }
  /// Null until it is trained, and empty while the rows lie in a mapped file.
  const RowStore* stored_rows() const { return rows(); }
  void search(const Search& search) const override {
    Search labelled = search;
    const auto names = ids().label(labelled);
    search_rows(labelled);
  }
  void read(std::span<const int64_t> keys, float* out) const override { rows()->read(keys, out); }
  StoreStatistics statistics() const final { return rows() != nullptr ? rows()->statistics() : StoreStatistics(); }

  void write(const RowSource& source, const Targets& targets, const CallOptions& options) override {
    changing_rows()->write(source, targets.keys, options);
    ids_.append(targets.appended, targets.ids);
  }
  void erase(std::span<const int64_t> keys, IdPolicy policy) override {
    changing_rows()->erase(keys);
    ids_.erase(keys, numbering() == Numbering::positions ? IdPolicy::renumber : policy);
  }
  void clear() override {
    if (rows() != nullptr) changing_rows()->clear();
    ids_.clear();
  }
  void reserve(int64_t count) override {
    changing_rows()->reserve(count);
    ids_.reserve(count);
  }
  void compact() override {
    const RowKeys before = ids_.keys();
    if (before.dead() == 0) return;
    ids_.compact();
    changing_rows()->compact_keys(before);
  }
  bool wants_merge(MergeGoal goal) const final { return rows() != nullptr && rows()->wants_merge(goal); }
  bool merge(MergeGoal goal) final { return rows() != nullptr && changing_rows()->merge(goal); }
  void trim() override { ids_.trim(); }

 protected:
  StoreEngine(const std::shared_ptr<Backend>& backend, int dim, Metric metric)
      : Engine(backend, dim, metric), ids_(backend) {}

  /// Null until it is trained.
  virtual const RowStore* rows() const = 0;
  /// Its labels are settled.
  virtual void search_rows(const Search& search) const = 0;

  RowIds ids_;

 private:
  RowStore* changing_rows() { return const_cast<RowStore*>(rows()); }
};

}  // namespace nearside
