#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "core/ids/id_column.hpp"
#include "core/indexes/coded.hpp"
#include "core/lists/list_store.hpp"
#include "core/serving/index.hpp"

namespace nearside {

/// How an index finds a vector by its id. The values are those of Faiss's files.
enum class DirectMap : uint8_t {
  none = 0,   ///< By a pass over the ids.
  array = 1,  ///< Only for as long as the ids are the positions.
  hashed = 2,
};

/// Coded vectors in inverted lists, of which a search scans those whose centroids are nearest.
class Ivf final : public CodedEngine {
 public:
  using Wanted = std::function<bool(int64_t list, int64_t place, int64_t id)>;

  struct Shape {
    Quantizer encoder;
    Metric metric = Metric::l2;
    int64_t lists = 1;
    bool residual = true;

    /// For vectors of bits, whose L2 distance is Hamming's.
    static Shape of_bits(int dim, int64_t lists) { return {Quantizer::bits(dim), Metric::l2, lists, false}; }
    /// For a new IVF index. Floats and direct bytes hold a vector exactly, and so never hold its residual.
    static Shape of_new(Quantizer encoder, Metric metric, int64_t lists, bool residual = true) {
      const bool exact = encoder.type->is_lossless();
      return {std::move(encoder), metric, lists, residual && !exact};
    }
  };

  /// The quantizer gives the centroids if it has them, and otherwise gets them from training. It refuses changes while
  /// the lists hold vectors; empty lists follow it. A encoder that needs training counts as trained if it has its
  /// values.
  Ivf(std::shared_ptr<Backend> backend, Shape shape, std::shared_ptr<Index> quantizer);

  // These need no lock.
  const std::shared_ptr<Index>& quantizer() const { return quantizer_; }
  int64_t nlist() const { return nlist_; }
  bool by_residual() const { return by_residual_; }
  mutable std::atomic<uint64_t> nprobe = 1;
  mutable std::atomic<uint64_t> max_codes = 0;  ///< Rows for each query; 0 for no limit.

  /// Whether a copy of the quantizer gives the centroids that the next vector would be listed by, or there are none.
  bool quantizer_is_faithful() const;

  DirectMap direct_map() const {
    return direct_map_ == DirectMap::array && ids_.column() != nullptr ? DirectMap::hashed : direct_map_;
  }
  void set_direct_map(DirectMap kind);
  /// Fills an empty index as ListStore::append_coded does. By then `ids` has those of the positions, or none if they
  /// are the positions. After a failure the index is of no use.
  void load(int64_t expected, const std::vector<int64_t>& ids, const std::function<CodedRows()>& next);
  /// Like add(), into the lists named.
  void add_to_lists(const RowSource& rows, std::span<const int64_t> ids, std::span<const int64_t> lists,
                    const CallOptions& options);
  /// Appends the rows of an index with the same centroids and encoder for which wanted(list, place in it, id) holds,
  /// with `shift` added to their ids.
  void take_from(const Ivf& other, const Wanted& wanted, int64_t shift);
  /// Searches `count` given lists for each query, of which any may be -1 or repeated. With `as_places`, labels are
  /// ListStore::places(). The arrays are on the host.
  void search_lists(const Search& search, std::span<const int64_t> lists, int64_t count, bool as_places) const;

  Footprint footprint(int64_t rows) const override;
  size_t code_bytes() const override { return list_bytes() + settings_.format.bytes(); }
  bool trained() const override { return trained_ && quantizer_->size() == nlist_; }
  bool set_parameter(std::string_view name, double value) const override;
  Numbering numbering() const override { return Numbering::either; }
  IdView ids() const override { return ids_.view(store_ ? store_->size() : 0); }

  void train(const RowSource& rows, const CallOptions& options) override;
  bool copy_training(const Engine& model) override;
  void add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) override;
  void retain(std::span<const uint32_t> mask, IdPolicy policy) override;
  void clear() override;
  void reserve(int64_t rows) override;
  void trim() override;

  void search(const Search& search) const override;
  void reconstruct(std::span<const int64_t> ids, float* out) const override;
  void encode(const RowSource& rows, uint8_t* codes) const override;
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
  Metric centroid_metric() const { return quantizer_->metric(); }
  GivenCentroids given_centroids(const Deadline& deadline = {}) const;
  std::shared_ptr<RowStore> learn_centroids(const Dense& points, Random& random, const CallOptions& options) const;
  void learn_encoder(Quantizer& encoder, const Dense& points, const RowStore& centroids, Random& random,
                     const CallOptions& options) const;
  std::unique_ptr<ListStore> make_store(std::shared_ptr<const RowStore> centroids, Quantizer encoder) const;
  bool quantizer_has_changed() const { return quantizer_->changes() != quantizer_changes_; }
  /// The store, or if the quantizer has changed since it was made, an empty one with the new centroids.
  std::shared_ptr<ListStore> current_store() const;
  /// Runs a step that adds rows. Before the first it pins the quantizer and takes up any change to it.
  void fill(const Deadline& deadline, const IdColumn::Step& step);
  void append(int64_t count, std::span<const int64_t> ids, const Deadline& deadline, const IdColumn::Step& write_rows);

  const int64_t nlist_;
  const bool by_residual_;
  std::shared_ptr<Index> quantizer_;

  uint64_t quantizer_changes_ = 0;  ///< When it held the store's centroids.
  std::optional<Index::Pin> pin_;   ///< On the quantizer, while there are rows.

  OwnIds ids_;
  DirectMap direct_map_ = DirectMap::none;
};

}  // namespace nearside
