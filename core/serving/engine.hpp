#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "core/backend/backend.hpp"
#include "core/base/metrics.hpp"
#include "core/ids/masks.hpp"
#include "core/ids/selector.hpp"
#include "core/serving/records.hpp"

namespace nearside {

class Index;
struct Quantizer;
class RowSource;

struct Destination {
  std::shared_ptr<Backend> backend;
  bool float16 = false;      ///< Whether a Flat index is to hold float16 there.
  bool empty = false;        ///< Whether the copy gets the training and the settings, but no vectors.
  bool keep_groups = false;  ///< Whether shards and replicas stay that, each on its own back end.
};

/// Whether an engine numbers its vectors itself, takes ids if it is given them, or must be given them.
enum class Numbering { positions, either, ids };

/// What a removal does to the ids of the rows that stay, in an engine that could do either.
enum class IdPolicy { keep_ids, renumber };

/// What differs from one kind of index to another. An Index puts locks, checks and batching around it.
///
/// The rules are those of a RowStore: const calls may overlap, others run alone, and a call that throws changes
/// nothing. Vectors, codes and results may be in device memory; ids are on the host. No call has zero rows, and one
/// that has vectors or codes comes after training.
class Engine {
 public:
  Engine(const Engine&) = delete;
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
  /// The index that this one wraps, if any.
  virtual std::shared_ptr<Index> inner() const { return nullptr; }
  /// Once `rows` are reserved.
  virtual Footprint footprint(int64_t rows) const = 0;
  virtual size_t code_bytes() const = 0;
  virtual bool trained() const { return true; }
  /// Whether the k best that it finds may not begin with the j best that it finds.
  virtual bool results_depend_on_k() const { return false; }
  /// Changes a setting of later searches, by its name in Faiss. False if no such setting applies.
  virtual bool set_parameter(std::string_view /*name*/, double /*value*/) const { return false; }

  /// Whether it ranks by direction alone, since it scales vectors to unit length somewhere.
  virtual bool ranks_by_cosine() const;
  /// Whether its vectors are spread over other indexes: shards or replicas.
  virtual bool is_group() const { return false; }
  /// The quantizer that codes its vectors, with its settings but no trained values; null if they are not coded.
  virtual const Quantizer* encoder_settings() const { return nullptr; }

  /// Its float32 rows as they are now, for good, if it can share them.
  virtual std::shared_ptr<const RowStore> share_rows() const { return nullptr; }
  /// Whether a copy of it holds exactly these centroids, which it was given or gave.
  virtual bool reproduces(const RowStore& /*centroids*/) const { return false; }
  /// Replaces the vectors with those of a store on `home`, which it may share and never changes.
  virtual void set_centroids(const std::shared_ptr<RowStore>& rows, const Backend& home, const CallOptions& options);

  virtual IdView ids() const = 0;
  int64_t size() const { return ids().count; }
  /// Grows whenever ids() changes.
  virtual uint64_t version() const = 0;

  /// Comes only while there are no rows, and may have none itself.
  virtual void train(const RowSource& /*rows*/, const CallOptions& /*options*/) {}
  /// In place of train(), takes over what a trained engine has learnt. False, with no change, unless that is of the
  /// same kind and shape.
  virtual bool copy_training(const Engine& /*model*/) { return false; }
  /// `ids` has one for each row, or none if the caller gave none.
  virtual void add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) = 0;
  /// Replaces the rows whose ids are there and appends the others. The ids are distinct.
  virtual void upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) = 0;
  /// Keeps the positions in the mask, which leaves out at least one.
  virtual void retain(std::span<const uint32_t> mask, IdPolicy policy) = 0;
  virtual void clear() = 0;
  virtual void reserve(int64_t rows) = 0;
  virtual void trim() = 0;

  virtual void search(const Search& search) const = 0;
  /// Copies the vectors with these ids to `out`, densely.
  virtual void reconstruct(std::span<const int64_t> ids, float* out) const = 0;
  /// The same for `count` ids from `first` on; their sum does not overflow.
  virtual void reconstruct_run(int64_t first, int64_t count, float* out) const;
  /// Writes code_bytes() for each row, as Faiss's standalone codes: by default the floats themselves.
  virtual void encode(const RowSource& rows, uint8_t* codes) const;
  virtual void decode(const uint8_t* codes, int64_t count, float* out) const;
  /// By default a record is the floats of its vector. The positions exist, and those to replace are distinct.
  virtual Records read_records(std::span<const int64_t> positions) const;
  virtual void add_records(const Records& records, std::span<const int64_t> ids);
  virtual void replace_records(const Records& records, std::span<const int64_t> positions);
  virtual std::unique_ptr<Engine> copy_to(const Destination& to) const = 0;

 protected:
  Engine(std::shared_ptr<Backend> backend, int dim, Metric metric)
      : backend_(std::move(backend)), dim_(dim), metric_(metric) {}

  /// Only while there are no rows.
  void set_metric(Metric metric) { metric_ = metric; }

  // For an engine whose ids are its positions.
  void require_position(int64_t id) const;
  /// Refuses an upsert whose new ids are not the next ones, in order.
  void require_positions_or_next(std::span<const int64_t> ids) const;
  static void refuse_ids(std::span<const int64_t> ids);

 private:
  std::shared_ptr<Backend> backend_;
  int dim_;
  std::atomic<Metric> metric_;
};

}  // namespace nearside
