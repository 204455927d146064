#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "core/id_column.hpp"
#include "core/index.hpp"
#include "core/list_store.hpp"

namespace nearside {

/// How an index finds a vector by its id. The values are those of Faiss's files.
enum class DirectMap : uint8_t {
  none = 0,   ///< By a pass over the ids.
  array = 1,  ///< Only for as long as the ids are the positions.
  hashed = 2,
};

/// Coded vectors in inverted lists, of which a search scans those whose centroids are nearest.
///
/// With no quantizer it is a plain SQ or PQ index: one list around the origin, with positions for ids.
class Ivf final : public Engine {
 public:
  using Wanted = std::function<bool(int64_t list, int64_t place, int64_t id)>;

  struct Shape {
    Coding coding;
    Metric metric = Metric::l2;
    int64_t lists = 1;
    bool residual = true;
    bool halved_flat = false;  ///< A copy on the CPU is then a Flat index again.

    /// For vectors of bits, whose L2 distance is Hamming's.
    static Shape of_bits(int dim, int64_t lists) { return {Coding::bits(dim), Metric::l2, lists, false}; }
    /// For a new IVF index. Floats and direct bytes hold a vector exactly, and so never hold its residual.
    static Shape of_new(Coding coding, Metric metric, int64_t lists, bool residual = true) {
      const bool exact = coding.format.kind == CodeKind::f32 || coding.is_direct();
      return {std::move(coding), metric, lists, residual && !exact};
    }
  };

  /// The quantizer gives the centroids if it has them, and otherwise gets them from training. It refuses changes while
  /// the lists hold vectors; empty lists follow it. A coding that needs training counts as trained if it has its
  /// values.
  Ivf(std::shared_ptr<Backend> backend, Shape shape, std::shared_ptr<Index> quantizer);

  // These need no lock.
  const std::shared_ptr<Index>& quantizer() const { return quantizer_; }
  /// Its coding is never trained.
  const Shape& shape() const { return shape_; }
  mutable std::atomic<uint64_t> probes = 1;
  mutable std::atomic<uint64_t> most_scanned = 0;  ///< Rows for each query; 0 for no limit.
  /// A search of PQ codes passes over those that differ from the query's own in this many bits or more; 0 for none.
  mutable std::atomic<uint32_t> polysemous_ht = 0;

  const Coding& coding() const { return store_ ? store_->coding() : shape_.coding; }
  /// For the next training of a scalar code.
  void set_range(RangeRule rule, float argument);
  /// Whether a copy of the quantizer gives the centroids that the next vector would be listed by, or there are none.
  bool quantizer_is_faithful() const;
  /// Null until trained.
  const ListStore* store() const { return store_.get(); }
  DirectMap direct_map() const {
    return direct_map_ == DirectMap::array && ids_.column() != nullptr ? DirectMap::hashed : direct_map_;
  }
  void set_direct_map(DirectMap kind);
  /// Fills an empty index as ListStore::append_coded does. By then `ids` has those of the positions, or none if they
  /// are the positions. After a failure the index is of no use.
  void load(int64_t expected, const std::vector<int64_t>& ids, const std::function<CodedRows()>& next);
  /// Like add(), into the lists named.
  void add_to_lists(const Source& rows, std::span<const int64_t> ids, std::span<const int64_t> lists,
                    const CallOptions& options);
  /// Appends the rows of an index with the same centroids and coding for which wanted(list, place in it, id) holds,
  /// with `shift` added to their ids.
  void take_from(const Ivf& other, const Wanted& wanted, int64_t shift);
  /// Searches `count` given lists for each query, of which any may be -1 or repeated. With `as_places`, labels are
  /// ListStore::places(). The arrays are on the host.
  void search_lists(const Search& search, std::span<const int64_t> lists, int64_t count, bool as_places) const;

  Footprint footprint(int64_t rows) const override;
  size_t code_bytes() const override { return list_bytes() + shape_.coding.format.bytes(); }
  bool trained() const override { return trained_ && (!quantizer_ || quantizer_->size() == shape_.lists); }
  bool adjust(std::string_view name, double value) const override;
  Numbering numbering() const override { return quantizer_ ? Numbering::either : Numbering::positions; }
  IdView ids() const override { return ids_.view(store_ ? store_->size() : 0); }
  uint64_t version() const override { return version_; }

  void train(const Source& rows, const CallOptions& options) override;
  bool learn_from(const Engine& model) override;
  void add(const Source& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void upsert(const Source& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void retain(std::span<const uint32_t> mask, Survivors survivors) override;
  void clear() override;
  void reserve(int64_t rows) override;
  void trim() override;

  void search(const Search& search) const override;
  void reconstruct(std::span<const int64_t> ids, float* out) const override;
  void encode(const Source& rows, uint8_t* codes) const override;
  void decode(const uint8_t* codes, int64_t count, float* out) const override;
  Records read_records(std::span<const int64_t> positions) const override;
  void add_records(const Records& records, std::span<const int64_t> ids) override;
  void replace_records(const Records& records, std::span<const int64_t> positions) override;
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;

 private:
  struct GivenCentroids {
    std::shared_ptr<const RowStore> rows;  ///< Null unless there are some that need no training.
    uint64_t changes = 0;                  ///< Of the quantizer, when they were read.
  };

  /// Of a list's number in a standalone code.
  size_t list_bytes() const;
  Metric centroid_metric() const { return quantizer_ ? quantizer_->metric() : metric(); }
  GivenCentroids given_centroids(const Deadline& deadline = {}) const;
  std::shared_ptr<RowStore> learn_centroids(const Dense& points, Random& random, const CallOptions& options) const;
  void learn_coding(Coding& coding, const Dense& points, const RowStore& centroids, Random& random,
                    const CallOptions& options) const;
  std::unique_ptr<ListStore> make_store(std::shared_ptr<const RowStore> centroids, Coding coding) const;
  bool quantizer_has_changed() const { return quantizer_ && quantizer_->changes() != quantizer_changes_; }
  /// The store, or if the quantizer has changed since it was made, an empty one with the new centroids.
  std::shared_ptr<ListStore> current_store() const;
  /// Runs a step that adds rows. Before the first it pins the quantizer and takes up any change to it.
  void fill(const Deadline& deadline, const IdColumn::Step& step);
  void append(int64_t count, std::span<const int64_t> ids, const Deadline& deadline, const IdColumn::Step& write_rows);

  Shape shape_;
  std::shared_ptr<Index> quantizer_;
  std::shared_ptr<ListStore> store_;
  uint64_t quantizer_changes_ = 0;  ///< When it held the store's centroids.
  std::optional<Index::Pin> pin_;   ///< On the quantizer, while there are rows.
  std::atomic<bool> trained_ = false;
  OwnIds ids_;
  DirectMap direct_map_ = DirectMap::none;
  int64_t reserved_ = 0;
  uint64_t version_ = 0;
};

}  // namespace nearside
