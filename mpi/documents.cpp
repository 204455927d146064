// Document search. Every rank ranks the documents that it holds, and the root merges their best.
#include <algorithm>
#include <climits>
#include <cstring>
#include <numeric>
#include <utility>

#include "mpi/index.hpp"

namespace nearside::mpi {
namespace {

/// Limit on the results that the root gathers at once, unless one query has more.
constexpr int64_t kMaxGatheredResults = int64_t{1} << 22;

/// Fails if two ranks hold rows with one id. Each id goes to the rank that its remainder names, which looks for
/// repeats.
void require_whole_documents(Group& group, const Shard& shard) {
  const auto rank_of = [&](idx_t id) { return id % group.size(); };
  std::vector<idx_t> ids;
  std::ranges::unique_copy(shard.ids(), std::back_inserter(ids));
  std::ranges::sort(ids, {}, [&](idx_t id) { return std::pair(rank_of(id), id); });
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  std::vector<int64_t> sent(group.size());
  for (const idx_t id : ids) ++sent[rank_of(id)];
  std::vector<int64_t> received(group.size());
  const Shares one_each = Shares::even(group.size(), group.size());
  group.exchange([&](Transfers& transfers) {
    transfers.all_to_all(sent.data(), one_each, received.data(), one_each, MPI_INT64_T);
  });
  const int64_t total = std::accumulate(received.begin(), received.end(), int64_t{0});
  require(std::max<int64_t>(std::ssize(ids), total) <= INT_MAX, "a rank has more than ", INT_MAX, " documents");
  const Shares to = Shares::of(sent);
  const Shares from = Shares::of(received);
  std::vector<idx_t> all(total);
  group.exchange([&](Transfers& transfers) { transfers.all_to_all(ids.data(), to, all.data(), from, MPI_INT64_T); });
  std::ranges::sort(all);
  if (const auto repeated = std::ranges::adjacent_find(all); repeated != all.end()) {
    fail(NEARSIDE_INVALID_ARGUMENT, "document ", *repeated,
         " has rows on several ranks; remove it, and add all its rows on one");
  }
  group.vote();
}

/// The root's queries, on every rank.
class SharedQueries {
 public:
  SharedQueries(Group& group, const Shard& shard, int root, const nearside_document_queries* given,
                const Options& options) {
    const int64_t row_bytes = element_bytes(options.given().element) * shard.dim();
    if (group.rank() == root) take(given, shard, row_bytes, options.given().row_stride);
    std::array<int64_t, 5> sizes = {std::ssize(limits_), std::ssize(weights_), std::ssize(candidates_),
                                    std::ssize(candidate_limits_), std::ssize(vectors_) / row_bytes};
    group.exchange([&](Transfers& transfers) { transfers.broadcast(sizes.data(), sizes.size(), MPI_INT64_T, root); });
    limits_.resize(sizes[0]);
    weights_.resize(sizes[1]);
    candidates_.resize(sizes[2]);
    candidate_limits_.resize(sizes[3]);
    vectors_.resize(sizes[4] * row_bytes);
    const RowType row(row_bytes, MPI_BYTE);
    group.exchange([&](Transfers& transfers) {
      transfers.broadcast(limits_.data(), static_cast<int>(sizes[0]), MPI_INT64_T, root);
      transfers.broadcast(weights_.data(), static_cast<int>(sizes[1]), MPI_FLOAT, root);
      transfers.broadcast(candidates_.data(), static_cast<int>(sizes[2]), MPI_INT64_T, root);
      transfers.broadcast(candidate_limits_.data(), static_cast<int>(sizes[3]), MPI_INT64_T, root);
      transfers.broadcast(vectors_.data(), static_cast<int>(sizes[4]), row.get(), root);
    });
  }

  nearside_document_queries described() const {
    const auto or_null = [](const auto& values) { return values.empty() ? nullptr : values.data(); };
    return {sizeof(nearside_document_queries),
            std::ssize(limits_) - 1,
            vectors_.data(),
            limits_.data(),
            or_null(weights_),
            or_null(candidates_),
            or_null(candidate_limits_)};
  }

 private:
  /// It checks only what it needs to copy the arrays. The search checks the rest.
  void take(const nearside_document_queries* given, const Shard& shard, int64_t row_bytes, size_t stride) {
    require(given != nullptr, "queries is NULL");
    require(given->size == sizeof *given, "queries.size is ", given->size, "; it must be ", sizeof *given);
    const auto checked = [](int64_t count, const char* name) {
      require(count >= 0 && count < INT_MAX, name, " has ", count, " entries; it must have from 0 to ", INT_MAX - 1);
      return count;
    };
    const auto copy = [&]<typename T>(const T* values, int64_t count, const char* name) {
      require_host_array(values, checked(count, name), alignof(T), name, shard.device());
      return std::vector<T>(values, values + count);
    };
    const int64_t limits = checked(given->count, "queries") + 1;
    if (given->limits != nullptr) {
      limits_ = copy(given->limits, limits, "queries.limits");
    } else {
      limits_.resize(limits);
      std::iota(limits_.begin(), limits_.end(), 0);
    }
    const int64_t rows = checked(limits_.back(), "queries.vectors");
    if (given->weights != nullptr) weights_ = copy(given->weights, rows, "queries.weights");
    if (given->candidate_limits != nullptr) {
      candidate_limits_ = copy(given->candidate_limits, limits, "queries.candidate_limits");
      candidates_ = copy(given->candidates, candidate_limits_.back(), "queries.candidates");
    } else {
      require(given->candidates == nullptr, "queries.candidates is set, but queries.candidate_limits is NULL");
    }
    require_host_array(given->vectors, rows, 1, "queries.vectors", shard.device());
    require(stride == 0 || (std::cmp_greater_equal(stride, row_bytes) && stride <= PTRDIFF_MAX / INT_MAX),
            "options.row_stride is ", stride, "; it must be from ", row_bytes, " to ", PTRDIFF_MAX / INT_MAX);
    vectors_.resize(rows * row_bytes);
    for (int64_t i = 0; i < rows; ++i) {
      std::memcpy(&vectors_[i * row_bytes],
                  static_cast<const std::byte*>(given->vectors) + i * (stride != 0 ? stride : row_bytes), row_bytes);
    }
  }

  std::vector<idx_t> limits_;
  std::vector<float> weights_;
  std::vector<idx_t> candidates_;
  std::vector<idx_t> candidate_limits_;
  std::vector<std::byte> vectors_;
};

}  // namespace

void search_documents(Group& group, State& state, int root, const nearside_document_queries* given, int64_t k,
                      float* scores, idx_t* ids, const Options& options) {
  Shard& shard = state.shard;
  require(root >= 0 && root < group.size(), "root is ", root, "; it must be from 0 to ", group.size() - 1);
  shard.require_ready();
  nearside_call_options plain = options.for_step();
  plain.element = options.given().element;
  check(nearside_index_search(shard.get(), 0, nullptr, k, nullptr, nullptr, &plain));  // Validates k and the element.
  agree_on_search(group, {root, 0, nullptr, k, nullptr, nullptr}, options.given());
  // The flag may be set on only some ranks, if one gave up on an earlier call.
  if (std::ranges::min(group.collect(state.has_whole_documents ? 1 : 0)) == 0) require_whole_documents(group, shard);
  state.has_whole_documents = true;

  const SharedQueries shared(group, shard, root, given, options);
  const nearside_document_queries queries = shared.described();
  const bool is_root = group.rank() == root;
  if (is_root) require_host_array(ids, queries.count, alignof(idx_t), "ids", shard.device());
  if (is_root && scores != nullptr) require_host_array(scores, queries.count, alignof(float), "scores", shard.device());
  Results found{std::vector<float>(queries.count * k), std::vector<idx_t>(queries.count * k)};
  nearside_call_options own = options.remaining();
  own.row_stride = 0;
  check(nearside_index_search_documents(shard.get(), &queries, k, found.distances.data(), found.labels.data(), nullptr,
                                        &own));

  const RowType score_row(k, MPI_FLOAT);
  const RowType id_row(k, MPI_INT64_T);
  const int64_t step = std::max<int64_t>(kMaxGatheredResults / k / group.size(), 1);
  for (int64_t first = 0; first < queries.count; first += step) {
    const auto count = static_cast<int>(std::min(step, queries.count - first));
    const Shares shares = Shares::even(int64_t{count} * group.size(), group.size());
    const int64_t gathered = is_root ? shares.total() * k : 0;
    Results all{std::vector<float>(gathered), std::vector<idx_t>(gathered)};
    group.exchange([&](Transfers& transfers) {
      transfers.gather(&found.distances[first * k], count, all.distances.data(), shares, score_row.get(), root);
      transfers.gather(&found.labels[first * k], count, all.labels.data(), shares, id_row.get(), root);
    });
    if (is_root)
      merge_ranks(group, shard, all, count, k, (scores != nullptr ? scores : found.distances.data()) + first * k,
                  ids + first * k);
  }
}

}  // namespace nearside::mpi
