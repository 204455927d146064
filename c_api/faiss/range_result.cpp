#include "c_api/support/arguments.hpp"
#include "faiss/c_api/impl/AuxIndexStructures_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

constexpr size_t kFaissBufferSize = 262'144;
constexpr size_t kMaxHits = PTRDIFF_MAX / sizeof(idx_t);

RangeResultHandle& unwrap_result(const FaissRangeSearchResult* rsr) { return unwrap<RangeResultHandle>(rsr, "rsr"); }

}  // namespace

int faiss_RangeSearchResult_new(FaissRangeSearchResult** p_rsr, idx_t nq) {
  return faiss_RangeSearchResult_new_with(p_rsr, nq, 1);
}

int faiss_RangeSearchResult_new_with(FaissRangeSearchResult** p_rsr, idx_t nq, int alloc_lims) {
  return construct(p_rsr, "p_rsr", [&] {
    auto result = std::make_unique<RangeResultHandle>();
    result->queries = static_cast<size_t>(checked_count(nq, "nq"));
    if (alloc_lims != 0) result->limits.resize(result->queries + 1);
    return result.release();
  });
}

void faiss_RangeSearchResult_free(FaissRangeSearchResult* obj) { destroy<RangeResultHandle>(obj, "obj"); }

size_t faiss_RangeSearchResult_nq(const FaissRangeSearchResult* rsr) {
  return guarded_value([&] { return unwrap_result(rsr).queries; });
}

size_t faiss_RangeSearchResult_buffer_size(const FaissRangeSearchResult* rsr) {
  return guarded_value([&] {
    unwrap_result(rsr);
    return kFaissBufferSize;
  });
}

void faiss_RangeSearchResult_lims(FaissRangeSearchResult* rsr, size_t** lims) {
  lend_array(lims, "lims", nullptr, [&] { return std::span(unwrap_result(rsr).limits); });
}

void faiss_RangeSearchResult_labels(FaissRangeSearchResult* rsr, idx_t** labels, float** distances) {
  lend_array(labels, "labels", nullptr, [&] { return std::span(unwrap_result(rsr).labels); });
  lend_array(distances, "distances", nullptr, [&] { return std::span(unwrap_result(rsr).distances); });
}

int faiss_RangeSearchResult_do_allocation(FaissRangeSearchResult* rsr) {
  return guarded([&] {
    RangeResultHandle& result = unwrap_result(rsr);
    require(!result.filled, "rsr already has its hits");
    require(!result.limits.empty(), "rsr was made without limits");
    RangeHits hits;
    hits.counts.assign(result.limits.begin(), result.limits.end() - 1);
    size_t total = 0;
    for (const size_t count : hits.counts) {
      require(count <= kMaxHits - total, "the counts in lims add up to more than the limit of ", kMaxHits);
      total += count;
    }
    hits.labels.resize(total);
    hits.distances.resize(total);
    result.fill(std::move(hits));
  });
}
