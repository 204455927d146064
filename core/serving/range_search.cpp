#include "core/serving/range_search.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/backend/host_copy.hpp"
#include "core/base/float_mode.hpp"
#include "core/base/ranking.hpp"

namespace nearside {
namespace {

/// k grows as 32, 256, 2,048, ... Up to 2,048 a search costs little more than its scan.
constexpr int64_t kFirstK = 32;
constexpr int64_t kGrowth = 8;
constexpr size_t kResultBytes = sizeof(float) + sizeof(int64_t);

/// The range search of a chunk of queries, which it keeps densely on the host so that it can pick among them.
class Chunk {
 public:
  Chunk(const Engine& engine, const RangeSearch& search, int64_t first, int64_t count)
      : engine_(engine), search_(search), first_(first), row_bytes_(search.queries.row_bytes()), found_(count) {
    fetch_queries(search.queries.slice(first, count));
  }

  void append_hits(RangeHits& hits) {
    std::vector<int64_t> open(found_.size());
    std::iota(open.begin(), open.end(), 0);
    for (int64_t k = kFirstK; !open.empty() && engine_.size() > 0; k *= kGrowth) {
      open = search_round(open, std::min(k, engine_.size()));
    }
    for (const Found& found : found_) {
      hits.counts.push_back(found.labels.size());
      hits.labels.insert(hits.labels.end(), found.labels.begin(), found.labels.end());
      hits.distances.insert(hits.distances.end(), found.distances.begin(), found.distances.end());
    }
  }

 private:
  struct Found {
    std::vector<int64_t> labels;
    std::vector<float> distances;
  };

  void fetch_queries(const Rows& rows) {
    Backend& backend = *engine_.backend();
    queries_.resize(rows.count * row_bytes_);
    if (rows.stride == row_bytes_) return backend.copy(queries_.data(), rows.data, queries_.size(), search_.options);
    for_each_chunk(rows.count, rows.stride, [&](int64_t first, int64_t count) {
      const HostCopy bytes(backend, rows.row(first), rows.slice(first, count).extent(), search_.options);
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(&queries_[(first + i) * row_bytes_], &bytes.span()[i * rows.stride], row_bytes_);
      }
    });
  }

  /// Returns the queries that need a larger k.
  std::vector<int64_t> search_round(std::span<const int64_t> open, int64_t k) {
    std::vector<int64_t> still_open;
    for_each_chunk(std::ssize(open), k * kResultBytes, [&](int64_t first, int64_t count) {
      const Found best = search_best(open.subspan(first, count), k);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t query = open[first + i];
        const int64_t* labels = &best.labels[i * k];
        const float* distances = &best.distances[i * k];
        int64_t hits = 0;
        while (hits < k && is_hit(labels[hits], distances[hits])) ++hits;
        if (hits == k && k < engine_.size()) {
          still_open.push_back(query);
        } else {
          found_[query] = {{labels, labels + hits}, {distances, distances + hits}};
        }
      }
    });
    return still_open;
  }

  Found search_best(std::span<const int64_t> picked, int64_t k) const {
    std::vector<std::byte> queries(picked.size() * row_bytes_);
    std::vector<RowMask> masks;
    for (size_t i = 0; i < picked.size(); ++i) {
      std::memcpy(&queries[i * row_bytes_], &queries_[picked[i] * row_bytes_], row_bytes_);
      if (search_.masks.size() > 1) masks.push_back(search_.masks[first_ + picked[i]]);
    }
    Found best{std::vector<int64_t>(picked.size() * k), std::vector<float>(picked.size() * k)};
    Search call;
    call.queries = {queries.data(), std::ssize(picked), search_.queries.dim, search_.queries.element, row_bytes_};
    call.k = k;
    call.distances = best.distances.data();
    call.labels = best.labels.data();
    call.masks = masks.empty() ? search_.masks : masks;
    call.params = search_.params;
    call.options = search_.options;
    call.options.check_deadline();
    engine_.search(call);
    engine_.backend()->accounts().count(Counter::batches);
    return best;
  }

  bool is_hit(int64_t label, float distance) const {
    // The label alone does not tell padding, since an IDMap may hold the id -1.
    if (label == -1 && distance == distance_of(engine_.metric(), kNoKey)) return false;
    return engine_.metric() != Metric::inner_product ? distance < search_.radius : distance > search_.radius;
  }

  const Engine& engine_;
  const RangeSearch& search_;
  int64_t first_;
  size_t row_bytes_;
  std::vector<std::byte> queries_;
  std::vector<Found> found_;
};

}  // namespace

RangeHits search_range(const Engine& engine, const RangeSearch& search) {
  const DefaultFloatMode mode;  // The caller's may take a tiny radius or distance for 0.
  RangeHits hits;
  const size_t query_bytes = search.queries.row_bytes() + kFirstK * kResultBytes;
  for_each_chunk(search.queries.count, query_bytes,
                 [&](int64_t first, int64_t count) { Chunk(engine, search, first, count).append_hits(hits); });
  engine.backend()->accounts().count(Counter::queries, static_cast<uint64_t>(search.queries.count));
  return hits;
}

}  // namespace nearside
