// Collecting hits whose number is not known ahead, for a caller that fills a range search's result itself.
#include <deque>

#include "c_api/support/arguments.hpp"
#include "faiss/c_api/impl/AuxIndexStructures_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

struct CollectedHit {
  idx_t id;
  float distance;
};

/// Faiss keeps the hits in buffers of one size, and counts places through them.
struct HitListHandle : HandleOf<Kind::hit_list> {
  explicit HitListHandle(size_t size) : buffer_size(size) {}

  size_t write_position() const { return buffers > 0 ? hits.size() - (buffers - 1) * buffer_size : buffer_size; }
  void append_buffer() {
    hits.resize(buffers * buffer_size, {-1, 0});
    ++buffers;
  }

  size_t buffer_size;
  size_t buffers = 0;
  std::vector<CollectedHit> hits;
};

struct PartialResultHandle;

struct QueryHitsHandle : HandleOf<Kind::query_hits> {
  QueryHitsHandle(PartialResultHandle& of, idx_t number) : whole(of), query(number) {}

  PartialResultHandle& whole;
  idx_t query;
  std::vector<CollectedHit> hits;
};

struct PartialResultHandle : HandleOf<Kind::partial_result> {
  explicit PartialResultHandle(RangeResultHandle& to) : result(to) {}

  /// Of each query of the result.
  std::vector<size_t> counts() const {
    require(!result.filled, "the result already has its hits");
    std::vector<size_t> all(result.queries);
    for (const QueryHitsHandle& some : queries) all[some.query] += some.hits.size();
    return all;
  }

  RangeResultHandle& result;
  std::deque<QueryHitsHandle> queries;
};

}  // namespace

int faiss_BufferList_new(FaissBufferList** p_bl, size_t buffer_size) {
  return construct(p_bl, "p_bl",
                   [&] { return new HitListHandle(checked_range(buffer_size, 1, kMaxRows, "buffer_size")); });
}

void faiss_BufferList_free(FaissBufferList* obj) { destroy<HitListHandle>(obj, "obj"); }

size_t faiss_BufferList_buffer_size(const FaissBufferList* bl) {
  return guarded_value([&] { return unwrap<HitListHandle>(bl, "bl").buffer_size; });
}

size_t faiss_BufferList_wp(const FaissBufferList* bl) {
  return guarded_value([&] { return unwrap<HitListHandle>(bl, "bl").write_position(); });
}

int faiss_BufferList_append_buffer(FaissBufferList* bl) {
  return guarded([&] { unwrap<HitListHandle>(bl, "bl").append_buffer(); });
}

int faiss_BufferList_add(FaissBufferList* bl, idx_t id, float dis) {
  return guarded([&] {
    auto& list = unwrap<HitListHandle>(bl, "bl");
    if (list.write_position() == list.buffer_size) list.append_buffer();
    list.hits.push_back({id, dis});
  });
}

int faiss_BufferList_copy_range(FaissBufferList* bl, size_t ofs, size_t n, idx_t* dest_ids, float* dest_dis) {
  return guarded([&] {
    const std::span hits(unwrap<HitListHandle>(bl, "bl").hits);
    require(ofs <= hits.size() && n <= hits.size() - ofs, "ofs and n are ", ofs, " and ", n, "; there are ",
            hits.size(), " hits");
    checked_array(dest_ids, static_cast<int64_t>(n), "dest_ids");
    checked_array(dest_dis, static_cast<int64_t>(n), "dest_dis");
    std::ranges::transform(hits.subspan(ofs, n), dest_ids, &CollectedHit::id);
    std::ranges::transform(hits.subspan(ofs, n), dest_dis, &CollectedHit::distance);
  });
}

int faiss_RangeSearchPartialResult_new(FaissRangeSearchPartialResult** p_res, FaissRangeSearchResult* res_in) {
  return construct(p_res, "p_res",
                   [&] { return new PartialResultHandle(unwrap<RangeResultHandle>(res_in, "res_in")); });
}

void faiss_RangeSearchPartialResult_free(FaissRangeSearchPartialResult* obj) {
  destroy<PartialResultHandle>(obj, "obj");
}

FaissRangeSearchResult* faiss_RangeSearchPartialResult_res(const FaissRangeSearchPartialResult* res) {
  return guarded_value([&] { return wrap<FaissRangeSearchResult>(&unwrap<PartialResultHandle>(res, "res").result); });
}

int faiss_RangeSearchPartialResult_new_result(FaissRangeSearchPartialResult* res, idx_t qno,
                                              FaissRangeQueryResult** qr) {
  return construct(qr, "qr", [&] {
    auto& partial = unwrap<PartialResultHandle>(res, "res");
    checked_range(qno, 0, static_cast<idx_t>(partial.result.queries) - 1, "qno");
    return &partial.queries.emplace_back(partial, qno);
  });
}

int faiss_RangeSearchPartialResult_set_lims(FaissRangeSearchPartialResult* res) {
  return guarded([&] {
    const auto& partial = unwrap<PartialResultHandle>(res, "res");
    const std::vector<size_t> counts = partial.counts();
    require(!partial.result.limits.empty(), "the result was made without limits");
    for (const QueryHitsHandle& some : partial.queries) partial.result.limits[some.query] = counts[some.query];
  });
}

int faiss_RangeSearchPartialResult_finalize(FaissRangeSearchPartialResult* res) {
  return guarded([&] {
    const auto& partial = unwrap<PartialResultHandle>(res, "res");
    std::vector<const QueryHitsHandle*> in_order;
    in_order.reserve(partial.queries.size());
    for (const QueryHitsHandle& some : partial.queries) in_order.push_back(&some);
    std::ranges::stable_sort(in_order, {}, &QueryHitsHandle::query);
    RangeHits all;
    all.counts = partial.counts();
    for (const QueryHitsHandle* some : in_order) {
      std::ranges::transform(some->hits, std::back_inserter(all.labels), &CollectedHit::id);
      std::ranges::transform(some->hits, std::back_inserter(all.distances), &CollectedHit::distance);
    }
    partial.result.fill(std::move(all));
  });
}

idx_t faiss_RangeQueryResult_qno(const FaissRangeQueryResult* qr) {
  return guarded_value([&] { return unwrap<QueryHitsHandle>(qr, "qr").query; });
}

size_t faiss_RangeQueryResult_nres(const FaissRangeQueryResult* qr) {
  return guarded_value([&] { return unwrap<QueryHitsHandle>(qr, "qr").hits.size(); });
}

FaissRangeSearchPartialResult* faiss_RangeQueryResult_pres(const FaissRangeQueryResult* qr) {
  return guarded_value([&] { return wrap<FaissRangeSearchPartialResult>(&unwrap<QueryHitsHandle>(qr, "qr").whole); });
}

int faiss_RangeQueryResult_add(FaissRangeQueryResult* qr, float dis, idx_t id) {
  return guarded([&] { unwrap<QueryHitsHandle>(qr, "qr").hits.push_back({id, dis}); });
}
