#include "nearside/documents.h"

#include "c_api/nearside/document_queries.hpp"
#include "core/backend/caller_arrays.hpp"
#include "core/backend/documents.hpp"
#include "core/backend/host_copy.hpp"

using namespace nearside;
using namespace nearside::c_api;

namespace {

static_assert(kMaxQueryVectors == NEARSIDE_MAX_QUERY_VECTORS);

/// A caller's array, from any kind of memory.
template <typename T>
std::vector<T> fetch_array(const Index& index, const Options& options, const T* data, int64_t count, const char* name) {
  CallerArrays arrays(*index.backend(), options.call());
  const T* readable = arrays.input(checked_array(data, count, name), count);
  std::vector<T> values;
  arrays.run([&](const CallOptions& call) {
    const HostCopy copy(*index.backend(), readable, count, call);
    values.assign(copy.span().begin(), copy.span().end());
  });
  return values;
}

std::vector<int64_t> fetch_limits(const Index& index, const Options& options, const idx_t* data, int64_t count,
                                  int64_t most, const char* name) {
  std::vector<int64_t> limits = fetch_array(index, options, data, count + 1, name);
  require(limits[0] == 0, name, "[0] is ", limits[0], "; it must be 0");
  for (int64_t i = 0; i < count; ++i) {
    require(limits[i + 1] >= limits[i], name, "[", i + 1, "] is ", limits[i + 1], ", less than the one before it");
    require(limits[i + 1] - limits[i] <= most, name, " give query ", i, " ", limits[i + 1] - limits[i],
            " entries; the limit is ", most);
  }
  checked_count(limits.back(), "the last limit");
  return limits;
}

}  // namespace

documents::DocumentSearch c_api::document_search(const Index& index, const nearside_document_queries* queries, idx_t k,
                                                 const Options& options) {
  const nearside_document_queries given = read_sized(&pointee(queries, "queries"), "queries");
  const int64_t count = checked_count(given.count, "queries.count");
  documents::DocumentSearch search;
  search.k = checked_k(k);
  search.limits = given.limits != nullptr
                      ? fetch_limits(index, options, given.limits, count, kMaxQueryVectors, "queries.limits")
                      : run_of(0, count + 1);
  require(given.vectors != nullptr || search.limits.back() == 0, "queries.vectors is NULL");
  search.vectors = options.rows(index, search.limits.back(), given.vectors);
  if (given.weights != nullptr)
    search.weights = fetch_array(index, options, given.weights, search.vectors.count, "queries.weights");
  for (size_t i = 0; i < search.weights.size(); ++i)
    require(!(search.weights[i] < 0), "queries.weights[", i, "] is ", search.weights[i], "; it may not be negative");
  if (given.candidate_limits != nullptr) {
    search.candidate_limits =
        fetch_limits(index, options, given.candidate_limits, count, kMaxK, "queries.candidate_limits");
    search.candidates =
        fetch_array(index, options, given.candidates, search.candidate_limits.back(), "queries.candidates");
  } else {
    require(given.candidates == nullptr, "queries.candidates is set, but queries.candidate_limits is NULL");
  }
  search.params = options.params();
  search.options = options.call();
  return search;
}

nearside_status nearside_index_search_documents(const FaissIndex* index, const nearside_document_queries* queries,
                                                idx_t k, float* scores, idx_t* ids, idx_t* matches,
                                                const nearside_call_options* options) {
  return guarded_status([&] {
    const Index& self = unwrap_index(index);
    const Options given(options);
    documents::DocumentSearch search = document_search(self, queries, k, given);
    search.scores = scores != nullptr ? checked_array(scores, search.count(), "scores") : nullptr;
    search.ids = checked_array(ids, search.count(), "ids");
    search.matches = matches != nullptr ? checked_array(matches, search.vectors.count, "matches") : nullptr;
    documents::search_documents(self, search, given.selection(search.count()));
  });
}

nearside_status nearside_index_upsert_documents(FaissIndex* index, idx_t n, const void* x, const idx_t* ids,
                                                const nearside_call_options* options) {
  return guarded_status([&] {
    Index& self = unwrap_index(index);
    const Options given(options);
    const Rows rows = given.rows_to_store(self, n, x);
    self.replace(rows, checked_array(ids, n, "ids"), given.call());
  });
}
