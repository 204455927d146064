#include "gpu/documents/documents.hpp"

#include <algorithm>
#include <bit>

#include "core/base/bump_allocator.hpp"
#include "gpu/documents/document_screen.hpp"
#include "gpu/flat/plan.hpp"
#include "gpu/resources/scratch.hpp"
#include "gpu/runtime/trace.hpp"
#include "gpu/screen/prepare.hpp"

namespace nearside::gpu {
namespace {

/// With four times k classes, the k-th best of their leads is little worse than the k-th best of all.
constexpr size_t kLeadsPerResult = 4;
constexpr size_t kMinLeads = 32;
/// These keep a batch to some tens of milliseconds on 10M rows, after which the deadline is checked.
constexpr size_t kMaxUnits = 4'096;
constexpr size_t kMaxScreenedUnits = 512;
constexpr size_t kMaxScoredPairs = size_t{1} << 22;  // Of a unit and a document, with neither screen nor candidates.

/// What the size of a batch's scratch depends on.
struct BatchSize {
  size_t queries = 0;
  size_t units = 0;
  size_t most_vectors = 0;
  size_t most_candidates = 0;

  BatchSize operator+(const BatchSize& other) const {
    return {queries + other.queries, units + other.units, std::max(most_vectors, other.most_vectors),
            std::max(most_candidates, other.most_candidates)};
  }
};

/// One call of DocumentOperations::rank().
class DocumentRanking {
 public:
  DocumentRanking(Gpu& gpu, const DocumentRows& rows, const DocumentTable& table, const BundleScreen* screen,
                  const DocumentQueries& queries)
      : gpu_(gpu),
        rows_(rows),
        table_(table),
        queries_(queries),
        leads_(std::bit_ceil(std::max(kMinLeads, kLeadsPerResult * queries.k))),
        screen_(screen != nullptr && screen->bundles().count >= 2 * leads_ ? screen : nullptr) {}

  void run(std::span<Key> best) {
    const size_t max_units = has_candidates()     ? kMaxUnits
                             : screen_ != nullptr ? kMaxScreenedUnits
                                                  : std::min(kMaxScoredPairs / table_.count, kMaxUnits);
    size_t least = 0;
    BatchSize all;
    for (int64_t query = 0; query < queries_.count(); ++query) {
      least = std::max(least, bytes_for(size_of_query(query)));
      if (all.units < max_units) all = all + size_of_query(query);
    }
    Lease lease = gpu_.lease(/*device_pointers=*/true, queries_.options);
    const Scratch scratch(lease, least, std::max(least, bytes_for(all)));
    for (int64_t first = 0, end = 0; first < queries_.count(); first = end) {
      queries_.options.check_deadline();
      BatchSize size = size_of_query(end++);
      for (; end < queries_.count(); ++end) {
        const BatchSize more = size + size_of_query(end);
        if (more.units > max_units || bytes_for(more) > scratch.size()) break;
        size = more;
      }
      BumpAllocator arena(scratch.data());
      run_batch(lease, lay_out(size, arena), first, size, best.subspan(first * queries_.k, size.queries * queries_.k));
    }
    for (auto own = best.begin(); own != best.end(); own += queries_.k) std::sort(own, own + queries_.k);
  }

 private:
  struct Arrays {
    DocumentBatch batch;
    QueryView prepared;
    size_t zero_bytes = 0;  ///< From `batch.spoilt` on, those that start as zeros.
  };

  bool has_candidates() const { return !queries_.candidate_limits.empty(); }

  BatchSize size_of_query(int64_t query) const {
    const auto length = [&](std::span<const int64_t> limits) {
      return limits.empty() ? 0 : static_cast<size_t>(limits[query + 1] - limits[query]);
    };
    return {1, ceil_div(length(queries_.limits), kUnitVectors), length(queries_.limits),
            length(queries_.candidate_limits)};
  }

  size_t bytes_for(const BatchSize& size) const {
    BumpAllocator measure(nullptr);
    lay_out(size, measure);
    return measure.used();
  }

  Arrays lay_out(const BatchSize& size, BumpAllocator& arena) const {
    const size_t vectors = size.units * kUnitVectors;
    Arrays arrays;
    DocumentBatch& batch = arrays.batch;
    batch.rows = rows_;
    batch.table = table_;
    batch.count = static_cast<uint32_t>(size.queries);
    batch.units = static_cast<uint32_t>(size.units);
    batch.bundles = screen_ != nullptr ? screen_->bundles() : Bundles{.count = table_.count};
    batch.queries = arena.take<BatchQuery>(size.queries);
    batch.unit_queries = arena.take<uint32_t>(size.units);
    batch.weights = arena.take<float>(vectors);

    const size_t before_zeros = arena.used();
    batch.spoilt = arena.take<uint32_t>(size.queries);
    batch.lists.counts = arena.take<uint32_t>(size.queries);
    batch.seen = arena.take<uint32_t>(has_candidates() ? size.queries * mask_words(table_.count) : 0);
    batch.bounds = arena.take<float>(screen_ != nullptr ? size.queries * batch.bundles.pitch() : 0);
    arrays.zero_bytes = arena.used() - before_zeros;

    batch.vectors = arena.take<float>(vectors * rows_.geometry.pitch);
    batch.lists.capacity =
        has_candidates() ? std::min<size_t>(size.most_candidates, table_.count) : batch.bundles.count;
    batch.lists.keys = arena.take<Key>(size.queries * batch.lists.capacity);
    batch.key_space = KeySpace::of(static_cast<uint32_t>(queries_.k), kBestBurst);
    batch.key_space.scratch = arena.take<Key>(size.queries * batch.key_space.scratch_keys());
    batch.best = arena.take<Key>(size.queries * queries_.k);
    if (screen_ == nullptr) return arrays;
    batch.leads = {arena.take<Key>(size.queries * leads_), leads_};
    batch.ceilings = arena.take<uint32_t>(size.queries);
    const size_t padded = round_up(vectors, kQueryTileSize);
    arrays.prepared = {static_cast<uint32_t>(vectors), arena.take<float>(vectors * rows_.geometry.pitch),
                       arena.take<QueryBounds>(padded), arena.take<int8_t>(padded * rows_.geometry.width)};
    return arrays;
  }

  void send_queries(Lease& lease, const DocumentBatch& batch, int64_t first) const {
    std::vector<BatchQuery> records;
    std::vector<uint32_t> unit_queries;
    std::vector<float> weights;
    for (uint32_t number = 0; number < batch.count; ++number) {
      const int64_t query = first + number;
      const BatchSize size = size_of_query(query);
      records.push_back(
          {queries_.vectors + queries_.limits[query] * rows_.geometry.dim, static_cast<uint32_t>(size.most_vectors),
           static_cast<uint32_t>(weights.size()), queries_.masks.empty() ? nullptr : queries_.masks[query].resident,
           has_candidates() ? queries_.candidates + queries_.candidate_limits[query] : nullptr, size.most_candidates});
      unit_queries.resize(unit_queries.size() + size.units, number);
      const std::span<const float> own = queries_.weights.subspan(queries_.limits[query], size.most_vectors);
      weights.insert(weights.end(), own.begin(), own.end());
      weights.resize(unit_queries.size() * kUnitVectors, kNoWeight);
    }
    upload(lease, const_cast<BatchQuery*>(batch.queries), records);
    upload(lease, const_cast<uint32_t*>(batch.unit_queries), unit_queries);
    upload(lease, const_cast<float*>(batch.weights), weights);
  }

  /// Fills the batch's bounds and ceilings.
  void bound(const KernelQueue& queue, const DocumentBatch& batch, const QueryView& prepared,
             size_t most_vectors) const {
    const Card& card = gpu_.card;
    if (!gpu_.document_screen_loaded) {
      load_document_screen(queue.runtime, card.loop, card.shared_bytes);
      gpu_.document_screen_loaded = true;
    }
    const StoreView& store = screen_->store();
    const Rows padded{batch.vectors, prepared.count, store.geometry.dim, Element::f32, store.geometry.row_bytes()};
    launch_prepare_queries(queue, {store, padded, prepared});

    DocumentBounding job{.screen = {}, .batch = batch, .slack = static_cast<float>(most_vectors + 8) * 0x1p-22F};
    job.screen.store = store;
    job.screen.queries = prepared;
    job.screen.shape = plan_screen(card, store.geometry.width, prepared.count, /*cells=*/false);
    job.screen.shape.fixed_steps = 0;  // A document's rows must all reach the same thread.
    job.screen.shape.warpgroups = 1;
    job.screen.slices = std::min(card.multiprocessors, store.tile_count());  // So every wave of blocks is full.
    launch_bound_documents(queue, job);

    queue.runtime.fill(batch.leads.keys, 0xFF, sizeof(Key) * batch.count * leads_, queue.stream);
    launch_pick_leads(queue, batch);
    launch_score_documents(queue, card, batch, batch.leads);
    launch_find_ceilings(queue, batch);
  }

  void run_batch(Lease& lease, Arrays arrays, int64_t first, const BatchSize& size, std::span<Key> best) const {
    DocumentBatch& batch = arrays.batch;
    if (batch.lists.capacity == 0) {
      std::ranges::fill(best, kNoKey);
      return lease.finish();
    }
    batch.statistics = lease.counters();
    const KernelQueue queue = queue_of(lease);
    send_queries(lease, batch, first);
    queue.runtime.fill(batch.spoilt, 0, arrays.zero_bytes, queue.stream);
    launch_pad_vectors(queue, batch);
    if (screen_ != nullptr) bound(queue, batch, arrays.prepared, size.most_vectors);
    has_candidates() ? launch_list_candidates(queue, batch, size.most_candidates) : launch_list_documents(queue, batch);
    launch_score_documents(queue, gpu_.card, batch, batch.lists);
    launch_keep_best(queue, batch);
    lease.download(best.data(), batch.best, best.size_bytes());
    lease.finish();
  }

  Gpu& gpu_;
  const DocumentRows& rows_;
  const DocumentTable& table_;
  const DocumentQueries& queries_;
  size_t leads_;
  const BundleScreen* screen_;  ///< Null if it would rule out too little.
};

class DeviceDocuments final : public DocumentOperations {
 public:
  explicit DeviceDocuments(Gpu& gpu) : gpu_(gpu) {}

  bool takes(const Geometry& geometry) const override { return kStagedRows * geometry.row_bytes() <= kMaxStagedBytes; }

  void locate(const DocumentRows& rows, uint32_t* slots) override {
    Lease lease = gpu_.lease();
    launch_locate_rows(queue_of(lease), rows, slots);
    lease.finish();
  }

  std::unique_ptr<DocumentScreen> make_screen(const DocumentRows& rows, const DocumentTable& table,
                                              std::span<const uint32_t> starts, std::vector<uint32_t> documents,
                                              const CallOptions& options) override {
    const TraceRange range("nearside document screen");
    return std::make_unique<BundleScreen>(gpu_, rows, table, starts, std::move(documents), options);
  }

  void rank(const DocumentRows& rows, const DocumentTable& table, const DocumentScreen* screen,
            const DocumentQueries& queries, std::span<Key> best) override {
    const TraceRange range("nearside documents");
    DocumentRanking(gpu_, rows, table, static_cast<const BundleScreen*>(screen), queries).run(best);
  }

 private:
  Gpu& gpu_;
};

}  // namespace

std::unique_ptr<DocumentOperations> make_document_operations(Gpu& gpu) {
  return std::make_unique<DeviceDocuments>(gpu);
}

}  // namespace nearside::gpu
