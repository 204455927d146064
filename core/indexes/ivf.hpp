#pragma once

#include <memory>
#include <optional>

#include "core/coarse/multi_index.hpp"
#include "core/indexes/coded.hpp"
#include "core/mapped/mapped_rows.hpp"
#include "core/serving/index.hpp"

namespace nearside {

/// How Faiss would find a vector by its id, with the values of its files. With any but none, the table of ids is kept.
enum class DirectMap : uint8_t {
  none = 0,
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
  /// the lists hold vectors; empty lists follow it. An encoder that needs training counts as trained if it has its
  /// values.
  Ivf(const std::shared_ptr<Backend>& backend, Shape shape, std::shared_ptr<Index> quantizer);

  // These need no lock.
  const std::shared_ptr<Index>& quantizer() const { return quantizer_; }
  int64_t nlist() const { return nlist_; }
  bool by_residual() const { return by_residual_; }
  const Setting<uint64_t> nprobe{1};
  const Setting<uint64_t> max_codes{0};  ///< Rows for each query; 0 for no limit.

  /// The snapshot of the quantizer that goes into a copy or a file. Null if a copy of it would not give exactly the
  /// centroids that the rows are listed by, so that the store's must go in its place.
  std::shared_ptr<const Engine> faithful_quantizer() const;

  DirectMap direct_map() const {
    return direct_map_ == DirectMap::array && ids().values() != nullptr ? DirectMap::hashed : direct_map_;
  }
  void set_direct_map(DirectMap kind);
  /// Fills an empty index as ListStore::append_coded does. By then `ids` has the id of each key.
  void load_lists(int64_t expected, const std::vector<int64_t>& ids, const std::function<CodedRows()>& next);
  /// The same for lists that stay where they lie, until the first change.
  void map_lists(MappedRows::Layout layout);
  void unmap() override;
  /// The store of a trained index, with its rows. Mapped lists are copied into one at the first call.
  const ListStore& lists() const { return mapped_ ? mapped_->loaded() : *store_; }
  uint32_t list_size(uint32_t list) const { return mapped_ ? mapped_->list_size(list) : store_->list_size(list); }
  std::vector<uint32_t> list_sizes() const;
  /// See ListStore::list_offsets().
  std::vector<int64_t> list_offsets() const { return mapped_ ? mapped_->list_offsets() : store_->list_offsets(); }
  /// Trains only the encoder, on what is to be coded.
  void train_encoder(const RowSource& source, const CallOptions& options);
  /// Like add(), into the lists named.
  void add_to_lists(const RowSource& source, std::span<const int64_t> ids, std::span<const int64_t> lists,
                    const CallOptions& options);
  /// Appends the rows of an index with the same centroids and encoder for which wanted(list, place in it, id) holds,
  /// with `shift` added to their ids.
  void take_from(const Ivf& other, const Wanted& wanted, int64_t shift);
  /// Searches `count` given lists for each query, of which any may be -1 or repeated. With `as_offsets`, labels are
  /// ListStore::list_offsets(). The arrays are on the host.
  void search_lists(const Search& search, std::span<const int64_t> lists, int64_t count, bool as_offsets) const;

  Footprint footprint(int64_t count) const override { return footprint_of(nlist_, count); }
  size_t code_bytes() const override { return list_bytes() + settings_.format.bytes(); }
  bool trained() const override;
  bool set_parameter(std::string_view name, double value) const override;
  /// A file of PQ codes with a second PQ has that by position.
  Numbering numbering() const override {
    return settings_.sum.kind == AdditiveShape::Kind::refined_pq ? Numbering::positions : Numbering::either;
  }
  std::unique_ptr<Engine> snapshot() const override { return std::make_unique<Ivf>(*this); }
  void restore(const Engine& snapshot) noexcept override;

  const RowIds& ids() const override { return mapped_ && !mapped_->ids().are_keys() ? mapped_->ids().loaded() : ids_; }
  void search(const Search& search) const override;
  void encode(const RowSource& source, uint8_t* codes) const override;
  void decode(const uint8_t* codes, int64_t count, float* out) const override;
  void read(std::span<const int64_t> keys, float* out) const override;
  Records read_records(std::span<const int64_t> keys) const override;
  std::unique_ptr<Engine> copy_to(const Destination& to) const override;

  void train(const RowSource& source, const CallOptions& options) override;
  bool copy_training(const Engine& model) override;
  void write(const RowSource& source, const Targets& targets, const CallOptions& options) override;
  void add_records(const Records& records, std::span<const int64_t> ids) override;
  void erase(std::span<const int64_t> keys, IdPolicy policy) override;
  void clear() override;

 private:
  struct GivenCentroids {
    std::optional<TileStore> rows;  ///< Unset unless there are some that need no training.
    uint64_t changes = 0;           ///< Of the quantizer, when they were read.
  };

  void search_rows(const Search& search) const override;
  /// How many lists a search probes, and how many of their rows it scans.
  std::pair<int64_t, ScanLimit> probes_of(const Search& search) const;
  /// Of a list's number in a standalone code.
  size_t list_bytes() const;
  /// Null unless the quantizer is one. Only for its members that need no lock.
  const MultiIndex* multi_index() const { return dynamic_cast<const MultiIndex*>(&quantizer_->engine()); }
  /// The `count` best lists of each vector, by the search of a quantizer that is pinned.
  std::vector<int64_t> choose_lists(const Rows& vectors, int64_t count, const CallOptions& options) const;
  Metric centroid_metric() const { return quantizer_->metric(); }
  GivenCentroids given_centroids(const Deadline& deadline = {}) const;
  TileStore learn_centroids(const Dense& points, Random& random, const CallOptions& options) const;
  void learn_encoder(Quantizer& encoder, const Dense& points, const TileStore& centroids, Random& random,
                     const CallOptions& options) const;
  /// Starts empty lists around the given centroids, or around `learnt` ones, which the quantizer then gets.
  void start_lists(const GivenCentroids& given, const std::optional<TileStore>& learnt, Quantizer encoder,
                   const CallOptions& options);
  bool follows_changed_quantizer() const { return !listed_by_ && quantizer_->changes() != quantizer_changes_; }
  /// The store, or if the quantizer has changed since it was made, an empty one with the new centroids.
  ListStore current_store() const;
  /// Comes before rows are added. If there are none yet, it pins the quantizer and takes up any change to it.
  void pin_quantizer(const Deadline& deadline);
  void unpin_quantizer() noexcept;

  const Ivf* original_ = this;  ///< Tells which index a snapshot is of. It is only compared.
  int64_t nlist_;
  bool by_residual_;
  std::shared_ptr<Index> quantizer_;
  uint64_t quantizer_changes_ = 0;  ///< When it held the store's centroids.
  // While there are rows: the quantizer as it was at the first, and a pin, which old snapshots must not prolong.
  std::shared_ptr<const Engine> listed_by_;
  Unshared<Index::Pin> pin_;
  DirectMap direct_map_ = DirectMap::none;
  std::shared_ptr<const MappedRows> mapped_;  ///< While it is set, the store is empty and `ids_` has only keys.
};

/// Index::add() for an IVF index, into the lists named, which are on the host.
void add_to_lists(Index& index, const Rows& rows, const int64_t* ids, std::span<const int64_t> lists);

/// A predicate for the rows that faiss_IndexIVF_copy_subset_to() copies. The index must be trained.
Ivf::Wanted subset_of(const Ivf& ivf, int type, int64_t a1, int64_t a2);

/// Whether the ids are 0, 1, 2, ... in some order.
bool is_permutation_of_positions(std::span<const int64_t> ids);

}  // namespace nearside
