#pragma once

#include <mutex>
#include <string_view>

#include "core/ids/row_ids.hpp"
#include "core/store/records.hpp"
#include "core/store/tile_store.hpp"

namespace nearside {

class Index;
struct Quantizer;

/// Where a copy of an index goes, and what it takes along.
struct Destination {
  std::shared_ptr<Backend> backend;
  bool float16 = false;      ///< Whether a Flat index is to hold float16 there.
  bool empty = false;        ///< Whether the copy gets the training and the settings, but no vectors.
  bool keep_groups = false;  ///< Whether shards and replicas stay that, each on its own back end.
};

/// Whether an engine numbers its vectors itself, takes ids if it is given them, or must be given them.
enum class Numbering { positions, either, ids };

/// Where the rows of a write go.
struct Targets {
  std::span<const int64_t> keys;  ///< As in RowStore::write.
  int64_t appended = 0;           ///< How many of the rows are new.
  std::span<const int64_t> ids;   ///< Of those; none if they get their positions.
};

/// Where document searches keep the tables that they work out from an engine's rows.
struct Memo {
  std::mutex mutex;
  std::shared_ptr<const void> value;
};

/// What differs from one kind of index to another. An Index puts snapshots, checks and batching around it.
///
/// Searches read a snapshot(), which no change touches. Other const calls may overlap each other, and the rest run
/// alone. A change that throws may leave any state, since the Index then restores the last snapshot. Vectors, codes and
/// results may be in device memory; ids and keys are on the host. No call has zero rows, and one that has vectors or
/// codes comes after training.
class Engine {
 public:
  Engine& operator=(const Engine&) = delete;
  virtual ~Engine() = default;

  // These need no lock.
  const std::shared_ptr<Backend>& backend() const { return backend_; }
  int dim() const { return dim_; }
  Metric metric() const { return metric_; }
  /// The GPU that holds the vectors, or the first of several, or Backend::kCpu.
  virtual int device() const { return backend_->device(); }
  /// How many whole copies of the vectors there are to search.
  virtual int copies() const { return 1; }
  virtual Numbering numbering() const { return Numbering::positions; }
  /// The power of Lp.
  virtual float metric_argument() const { return 0; }
  /// The index that this one wraps, if any, and its engine: in a snapshot, as of the same change.
  virtual std::shared_ptr<Index> inner() const { return nullptr; }
  virtual const Engine* inner_engine() const { return nullptr; }
  /// Whether its vectors are spread over other indexes, and those: shards or replicas.
  virtual bool is_group() const { return false; }
  virtual std::vector<std::shared_ptr<Index>> members() const { return {}; }
  /// Once `rows` are reserved.
  virtual Footprint footprint(int64_t rows) const = 0;
  virtual size_t code_bytes() const = 0;
  virtual bool trained() const { return true; }
  /// Whether the k best that it finds may not begin with the j best that it finds.
  virtual bool results_depend_on_k() const { return false; }
  /// Changes a setting of later searches, by its name in Faiss. False if no such setting applies.
  virtual bool set_parameter(std::string_view /*name*/, double /*value*/) const { return false; }
  /// Whether it ranks by direction alone, since it scales vectors to unit length somewhere.
  virtual bool ranks_by_cosine() const { return false; }
  /// The quantizer that codes its vectors, with its settings but no trained values; null if they are not coded.
  virtual const Quantizer* encoder_settings() const { return nullptr; }
  /// False for Faiss's IDMap, which refuses to reconstruct.
  virtual bool finds_ids() const { return true; }
  /// How often a caller has rewritten its ids in place.
  virtual uint64_t id_reloads() const { return 0; }

  // Snapshots
  /// A copy that shares all storage, and takes constant time.
  virtual std::unique_ptr<Engine> snapshot() const = 0;
  /// Goes back to a snapshot of this engine, apart from the indexes inside it.
  virtual void restore(const Engine& snapshot) noexcept = 0;
  /// Grows from each snapshot to the next.
  uint64_t serial() const { return serial_; }
  /// This snapshot's own.
  Memo& memo() const { return memo_; }
  /// Shared with later snapshots until forget(), which comes whenever a key gets another vector.
  Memo& lasting_memo() const { return *lasting_memo_; }
  /// Within a change. It reaches the layers inside too.
  void forget() const;

  // Reading
  /// Ids that lie in a mapped file are read at the first call.
  virtual const RowIds& ids() const = 0;
  /// The keys of ids(), which reads no file.
  virtual const RowKeys& row_keys() const { return ids().keys(); }
  int64_t size() const { return row_keys().size(); }
  /// Masks are of keys.
  virtual void search(const Search& search) const = 0;
  /// Copies the vectors with these keys to `out`, densely.
  virtual void read(std::span<const int64_t> keys, float* out) const = 0;
  void reconstruct(std::span<const int64_t> ids, float* out) const;
  /// The same for `count` ids from `first` on; their sum does not overflow.
  void reconstruct_run(int64_t first, int64_t count, float* out) const;
  /// Writes code_bytes() for each row, as Faiss's standalone codes: by default the floats themselves.
  virtual void encode(const RowSource& rows, uint8_t* codes) const;
  virtual void decode(const uint8_t* codes, int64_t count, float* out) const;
  /// By default a record is the floats of its vector.
  virtual Records read_records(std::span<const int64_t> keys) const;
  virtual std::unique_ptr<Engine> copy_to(const Destination& to) const = 0;
  virtual StoreStatistics statistics() const = 0;

  // As the coarse quantizer of an IVF index
  /// Its float32 rows, if it keeps them as a plain store.
  virtual const TileStore* plain_rows() const { return nullptr; }
  /// Whether a copy of it holds exactly the centroids that it gives.
  virtual bool copies_exactly() const { return false; }
  /// Replaces the vectors with those of a plain store, and first trains on them if it must.
  virtual void set_centroids(const TileStore& rows, const CallOptions& options);

  // Changes
  /// Copies rows that lie in a mapped file into a store. It comes before any change of the rows.
  virtual void unmap() {}
  /// Comes only while there are no rows, and may have none itself.
  virtual void train(const RowSource& /*rows*/, const CallOptions& /*options*/) {}
  /// In place of train(), takes over what a trained engine has learnt. False, with no change, unless that is of the
  /// same kind and shape.
  virtual bool copy_training(const Engine& /*model*/) { return false; }
  /// `ids` has one for each row, or none if the caller gave none.
  void add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options);
  /// Leaves one row for each of the ids, which are distinct.
  void upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options);
  /// Removes the rows that have any of the ids, which may repeat, and adds these.
  void replace(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options);
  /// The keys are live, and ascend.
  virtual void erase(std::span<const int64_t> keys, IdPolicy policy) = 0;
  virtual void write(const RowSource& rows, const Targets& targets, const CallOptions& options) = 0;
  virtual void add_records(const Records& records, std::span<const int64_t> ids);
  virtual void clear() = 0;
  virtual void reserve(int64_t rows) = 0;

  // Upkeep, which changes no answer. It goes through the outermost layer, since all layers share the keys.
  bool wants_upkeep(MergeGoal goal) const { return wants_compaction(goal) || wants_merge(goal); }
  /// Does one piece. False if there is nothing to do, or no memory to do it with.
  bool upkeep(MergeGoal goal);
  /// Makes each row's key its position.
  virtual void compact() = 0;
  virtual bool wants_merge(MergeGoal goal) const = 0;
  virtual bool merge(MergeGoal goal) = 0;
  /// Frees the spare room that merges do not.
  virtual void trim() = 0;

 protected:
  Engine(std::shared_ptr<Backend> backend, int dim, Metric metric)
      : backend_(std::move(backend)), dim_(dim), metric_(metric) {}
  Engine(const Engine& other)
      : backend_(other.backend_),
        dim_(other.dim_),
        metric_(other.metric_),
        serial_(unique_stamp()),
        lasting_memo_(other.lasting_memo_) {}

  /// Only while there are no rows.
  void set_metric(Metric metric) { metric_ = metric; }
  /// The ids that `count` new rows get: those given, unused ones, or none for their positions.
  std::span<const int64_t> ids_for(int64_t count, std::span<const int64_t> given, std::vector<int64_t>& unused) const;

 private:
  bool wants_compaction(MergeGoal goal) const;

  std::shared_ptr<Backend> backend_;
  int dim_;
  CopiedAtomic<Metric> metric_;
  uint64_t serial_ = 0;
  mutable Memo memo_;
  mutable std::shared_ptr<Memo> lasting_memo_ = std::make_shared<Memo>();
};

/// The engine of that class which an engine is or wraps, if any.
template <typename Class>
const Class* layer_of(const Engine& engine) {
  for (const Engine* layer = &engine; layer != nullptr; layer = layer->inner_engine()) {
    if (const auto* found = dynamic_cast<const Class*>(layer)) return found;
  }
  return nullptr;
}

}  // namespace nearside
