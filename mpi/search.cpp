// Pipelined search. While the shards search one batch on worker threads, the calling threads exchange and merge the
// previous batch's results and broadcast the next batch's queries. Each rank merges an equal share of the queries.
#include <algorithm>
#include <bit>
#include <cstring>

#include "mpi/index.hpp"

namespace nearside::mpi {
namespace {

/// Queries per batch. Large, to amortize the fixed cost of a shard search.
constexpr int64_t kMaxBatchQueries = 8'192;
/// Queries in the first and last batch of a large call. Small, since no search overlaps their transfers.
constexpr int64_t kEdgeQueries = 1'024;
/// Limit on the bytes of a batch's queries, and of its results. A batch always holds at least one query.
constexpr int64_t kMaxBatchBytes = int64_t{32} << 20;
constexpr int64_t kResultBytes = sizeof(float) + sizeof(idx_t);

template <typename T>
void grow(std::vector<T>& values, int64_t count) {
  if (std::ssize(values) < count) values = std::vector<T>(count);
}

void grow(Results& results, int64_t count) {
  grow(results.distances, count);
  grow(results.labels, count);
}

void check_search(const Group& group, Shard& shard, const Queries& queries, const Options& options) {
  require(queries.root >= 0 && queries.root < group.size(), "root is ", queries.root, "; it must be from 0 to ",
          group.size() - 1);
  require_count(queries.count);
  shard.require_ready();
  const bool is_root = group.rank() == queries.root;
  nearside_call_options given = options.given();
  require(given.filter_count <= 1 || given.filter_count == static_cast<size_t>(queries.count),
          "options.filter_count is ", given.filter_count, "; it must be 0, 1 or n = ", queries.count);
  given.filter_count = std::min<size_t>(given.filter_count, 1);
  if (!is_root) given.row_stride = 0;
  check(nearside_index_search(shard.get(), 0, nullptr, queries.k, nullptr, nullptr, &given));  // Validates k, options.
  if (!is_root) return;
  require(given.row_stride <= static_cast<size_t>(PTRDIFF_MAX / std::max<int64_t>(queries.count, 1)),
          "options.row_stride is ", given.row_stride, ", too large for n = ", queries.count);
  require_host_array(queries.rows, queries.count, element_bytes(given.element), "x", shard.device());
  require_host_array(queries.labels, queries.count, alignof(idx_t), "labels", shard.device());
  if (queries.distances == nullptr) return;
  require_host_array(queries.distances, queries.count, alignof(float), "distances", shard.device());
}

class Pipeline {
 public:
  Pipeline(Group& group, const Shard& shard, SearchWorkspace& workspace, const Queries& queries, const Options& options)
      : group_(group),
        shard_(shard),
        workspace_(workspace),
        queries_(queries),
        options_(options),
        is_root_(group.rank() == queries.root),
        row_bytes_(element_bytes(options.given().element) * shard_.dim()),
        stride_(options.given().row_stride != 0 ? static_cast<int64_t>(options.given().row_stride) : row_bytes_),
        query_type_(row_bytes_, MPI_BYTE),
        distance_type_(queries.k, MPI_FLOAT),
        label_type_(queries.k, MPI_INT64_T) {
    const int64_t affordable = kMaxBatchBytes / std::max(row_bytes_, kResultBytes * queries.k);
    const int64_t max_batch = std::clamp<int64_t>(affordable, 1, kMaxBatchQueries);
    edges_ = max_batch > kEdgeQueries && queries.count >= 4 * kEdgeQueries ? 1 : 0;
    batches_ = (queries.count - 2 * edges_ * kEdgeQueries - 1) / max_batch + 1 + 2 * edges_;
  }

  /// In round b, batch b + 2 arrives, b + 1 is being searched, b is merged, and b - 1 goes to the root.
  void run() {
    for (int64_t round = -2; round <= batches_; ++round) {
      const Batch arriving = batch(round + 2);
      const Batch merging = batch(round);
      const Batch leaving = batch(round - 1);
      if (arriving.count + merging.count + leaving.count == 0) continue;
      // The arriving batch reuses the buffers of the batch being merged.
      const int64_t slot = round & 1;
      Results& found = workspace_.found[slot];
      if (merging.count > 0 && requests_[slot]) check(nearside_request_wait(requests_[slot].get()));

      void* rows = rows_for(arriving, workspace_.queries[slot]);
      const Shares parts = Shares::even(int64_t{merging.own} * group_.size(), group_.size());
      grow(workspace_.received, parts.total() * queries_.k);
      const Outputs outputs = outputs_for(leaving);
      group_.exchange([&](Transfers& transfers) {
        if (arriving.count > 0) transfers.broadcast(rows, arriving.count, query_type_.get(), queries_.root);
        if (merging.count > 0) exchange_results(transfers, found, merging.shares, parts);
        if (leaving.count > 0) gather_results(transfers, leaving, outputs);
      });
      if (arriving.count > 0) requests_[slot] = submit(arriving, rows, found);
      if (merging.own > 0) merge(merging.own);
    }
  }

 private:
  struct Batch {
    int64_t first = 0;
    int count = 0;
    Shares shares;  ///< The queries that each rank merges.
    int own = 0;
  };

  struct Outputs {
    float* distances = nullptr;
    idx_t* labels = nullptr;
  };

  /// The batch with this number, or an empty one if `number` is out of range.
  Batch batch(int64_t number) const {
    if (number < 0 || number >= batches_) return {};
    const auto count = static_cast<int>(first_of(number + 1) - first_of(number));
    Shares shares = Shares::even(count, group_.size());
    const int own = shares.counts[group_.rank()];
    return {first_of(number), count, std::move(shares), own};
  }

  int64_t first_of(int64_t number) const {
    if (number == 0 || number == batches_) return number == 0 ? 0 : queries_.count;
    const int64_t queries = queries_.count - 2 * edges_ * kEdgeQueries;
    const int64_t batches = batches_ - 2 * edges_;
    const int64_t before = number - edges_;
    return edges_ * kEdgeQueries + before * (queries / batches) + std::min(before, queries % batches);
  }

  /// The broadcast buffer of a batch: packed queries on the root, space to receive them elsewhere.
  void* rows_for(const Batch& batch, std::vector<std::byte>& room) const {
    if (batch.count == 0) return nullptr;
    auto* given =
        is_root_ ? static_cast<std::byte*>(const_cast<void*>(queries_.rows)) + batch.first * stride_ : nullptr;
    if (is_root_ && stride_ == row_bytes_) return given;
    grow(room, batch.count * row_bytes_);
    for (int i = 0; is_root_ && i < batch.count; ++i)
      std::memcpy(&room[i * row_bytes_], given + i * stride_, row_bytes_);
    return room.data();
  }

  Outputs outputs_for(const Batch& batch) {
    if (!is_root_ || batch.count == 0) return {};
    const int64_t first = batch.first * queries_.k;
    if (queries_.distances != nullptr) return {queries_.distances + first, queries_.labels + first};
    grow(workspace_.spare_distances, batch.count * queries_.k);
    return {workspace_.spare_distances.data(), queries_.labels + first};
  }

  void exchange_results(Transfers& transfers, const Results& found, const Shares& to, const Shares& from) {
    transfers.all_to_all(found.distances.data(), to, workspace_.received.distances.data(), from, distance_type_.get());
    transfers.all_to_all(found.labels.data(), to, workspace_.received.labels.data(), from, label_type_.get());
  }

  void gather_results(Transfers& transfers, const Batch& batch, const Outputs& outputs) {
    const Results& merged = workspace_.merged;
    const int root = queries_.root;
    transfers.gather(merged.distances.data(), batch.own, outputs.distances, batch.shares, distance_type_.get(), root);
    transfers.gather(merged.labels.data(), batch.own, outputs.labels, batch.shares, label_type_.get(), root);
  }

  OwnedRequest submit(const Batch& batch, const void* rows, Results& found) const {
    nearside_call_options options = options_.remaining();
    options.row_stride = 0;
    if (options.filter_count > 1) {
      options.filters += batch.first;
      options.filter_count = batch.count;
    }
    grow(found, batch.count * queries_.k);
    if (options.interrupt != nullptr) {  // Only a blocking search polls the interrupt.
      check(nearside_index_search(shard_.get(), batch.count, rows, queries_.k, found.distances.data(),
                                  found.labels.data(), &options));
      return nullptr;
    }
    nearside_request* request = nullptr;
    check(nearside_index_submit(shard_.get(), batch.count, rows, queries_.k, found.distances.data(),
                                found.labels.data(), &options, &request));
    return OwnedRequest(request);
  }

  void merge(int64_t count) {
    Results& merged = workspace_.merged;
    grow(merged, count * queries_.k);
    merge_ranks(group_, shard_, workspace_.received, count, queries_.k, merged.distances.data(), merged.labels.data());
  }

  Group& group_;
  const Shard& shard_;
  SearchWorkspace& workspace_;
  const Queries& queries_;
  const Options& options_;
  bool is_root_;
  int64_t row_bytes_;
  int64_t stride_;
  RowType query_type_;
  RowType distance_type_;
  RowType label_type_;
  int64_t edges_ = 0;  ///< Small batches at each end: 0 or 1.
  int64_t batches_ = 0;
  std::array<OwnedRequest, 2> requests_;  ///< Freeing a request waits for it, so no search outlives a call.
};

}  // namespace

void agree_on_search(Group& group, const Queries& queries, const nearside_call_options& given) {
  auto* params = const_cast<FaissSearchParameters*>(given.params);
  const FaissSearchParametersIVF* lists = params != nullptr ? faiss_SearchParametersIVF_cast(params) : nullptr;
  const auto setting = [&](auto get) { return lists != nullptr ? static_cast<int64_t>(get(lists)) : 0; };
  group.vote({{"root", queries.root},
              {"n", queries.count},
              {"k", queries.k},
              {"options.element", given.element},
              {"options.filter_count", static_cast<int64_t>(given.filter_count)},
              {"options.rerank_factor", std::bit_cast<int64_t>(given.rerank_factor), false},
              AgreedArg::flag("whether options.params is set", params != nullptr),
              AgreedArg::flag("whether options.params has a selector",
                              lists == nullptr || faiss_SearchParametersIVF_sel(lists) != nullptr),
              {"nprobe", setting(faiss_SearchParametersIVF_nprobe)},
              {"max_codes", setting(faiss_SearchParametersIVF_max_codes)},
              {"max_lists_num", setting(faiss_SearchParametersIVF_max_lists_num)},
              {"ensure_topk_full", setting(faiss_SearchParametersIVF_ensure_topk_full)}});
}

void merge_ranks(const Group& group, const Shard& shard, const Results& all, int64_t count, int64_t k, float* distances,
                 idx_t* labels) {
  std::vector<const float*> their_distances;
  std::vector<const idx_t*> their_labels;
  for (int rank = 0; rank < group.size(); ++rank) {
    their_distances.push_back(&all.distances[rank * count * k]);
    their_labels.push_back(&all.labels[rank * count * k]);
  }
  check(nearside_merge_results(shard.metric(), count, k, their_labels.size(), their_distances.data(),
                               their_labels.data(), distances, labels));
}

void search(Group& group, State& state, const Queries& queries, const Options& options) {
  check_search(group, state.shard, queries, options);
  agree_on_search(group, queries, options.given());
  if (queries.count == 0) return;
  // If k is so large that the buffers exceed the batch limit, they are freed after the call.
  SearchWorkspace temporary;
  const bool keep = kResultBytes * queries.k * group.size() <= kMaxBatchBytes;
  Pipeline(group, state.shard, keep ? state.workspace : temporary, queries, options).run();
}

}  // namespace nearside::mpi
