#include "c_api/support/arguments.hpp"
#include "faiss/c_api/IndexHNSW_c.h"
#include "faiss/c_api/IndexIVF_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

ParametersHandle::ForLists& for_lists(const FaissSearchParameters* params) {
  auto& lists = unwrap<ParametersHandle>(params, "params").lists;
  require(lists.has_value(), "params are not IVF search parameters");
  return *lists;
}

ParametersHandle::ForGraphs& for_graphs(const FaissSearchParameters* params) {
  auto& graphs = unwrap<ParametersHandle>(params, "params").graphs;
  require(graphs.has_value(), "params are not HNSW search parameters");
  return *graphs;
}

}  // namespace

int faiss_SearchParametersIVF_new(FaissSearchParametersIVF** p_sp) {
  return faiss_SearchParametersIVF_new_with(p_sp, nullptr, 1, 0);
}

int faiss_SearchParametersIVF_new_with(FaissSearchParametersIVF** p_sp, FaissIDSelector* sel, size_t nprobe,
                                       size_t max_codes) {
  return construct(p_sp, "p_sp", [&] {
    auto* handle = new ParametersHandle(sel);
    handle->lists = ParametersHandle::ForLists{.probes = nprobe, .max_codes = max_codes};
    return handle;
  });
}

void faiss_SearchParametersIVF_free(FaissSearchParametersIVF* obj) { faiss_SearchParameters_free(obj); }

FaissSearchParametersIVF* faiss_SearchParametersIVF_cast(FaissSearchParameters* params) {
  const auto* handle = try_unwrap<ParametersHandle>(params);
  return handle != nullptr && handle->lists ? params : nullptr;
}

const FaissIDSelector* faiss_SearchParametersIVF_sel(const FaissSearchParametersIVF* params) {
  return guarded_value([&] { return unwrap<ParametersHandle>(params, "params").given; });
}

size_t faiss_SearchParametersIVF_nprobe(const FaissSearchParametersIVF* params) {
  return guarded_value([&] { return for_lists(params).probes; });
}

void faiss_SearchParametersIVF_set_nprobe(FaissSearchParametersIVF* params, size_t value) {
  guarded([&] { for_lists(params).probes = value; });
}

size_t faiss_SearchParametersIVF_max_codes(const FaissSearchParametersIVF* params) {
  return guarded_value([&] { return for_lists(params).max_codes; });
}

void faiss_SearchParametersIVF_set_max_codes(FaissSearchParametersIVF* params, size_t value) {
  guarded([&] { for_lists(params).max_codes = value; });
}

size_t faiss_SearchParametersIVF_max_lists_num(const FaissSearchParametersIVF* params) {
  return guarded_value([&] { return for_lists(params).max_lists; });
}

void faiss_SearchParametersIVF_set_max_lists_num(FaissSearchParametersIVF* params, size_t value) {
  guarded([&] { for_lists(params).max_lists = value; });
}

int faiss_SearchParametersIVF_ensure_topk_full(const FaissSearchParametersIVF* params) {
  return guarded_value([&] { return for_lists(params).ensure_topk_full; });
}

void faiss_SearchParametersIVF_set_ensure_topk_full(FaissSearchParametersIVF* params, int value) {
  guarded([&] { for_lists(params).ensure_topk_full = value != 0; });
}

size_t faiss_SearchParametersIVF_max_empty_result_buckets(const FaissSearchParametersIVF* params) {
  return guarded_value([&] { return for_lists(params).max_empty_lists; });
}

void faiss_SearchParametersIVF_set_max_empty_result_buckets(FaissSearchParametersIVF* params, size_t value) {
  guarded([&] { for_lists(params).max_empty_lists = value; });
}

int faiss_SearchParametersHNSW_new(FaissSearchParametersHNSW** p_sp) {
  return faiss_SearchParametersHNSW_new_with(p_sp, nullptr, ParametersHandle::ForGraphs().width);
}

int faiss_SearchParametersHNSW_new_with(FaissSearchParametersHNSW** p_sp, FaissIDSelector* sel, int efSearch) {
  return construct(p_sp, "p_sp", [&] {
    auto* handle = new ParametersHandle(sel);
    handle->graphs = ParametersHandle::ForGraphs{.width = efSearch};
    return handle;
  });
}

void faiss_SearchParametersHNSW_free(FaissSearchParametersHNSW* obj) { faiss_SearchParameters_free(obj); }

FaissSearchParametersHNSW* faiss_SearchParametersHNSW_cast(FaissSearchParameters* params) {
  const auto* handle = try_unwrap<ParametersHandle>(params);
  return handle != nullptr && handle->graphs ? params : nullptr;
}

const FaissIDSelector* faiss_SearchParametersHNSW_sel(const FaissSearchParametersHNSW* params) {
  return faiss_SearchParametersIVF_sel(params);
}

int faiss_SearchParametersHNSW_efSearch(const FaissSearchParametersHNSW* params) {
  return guarded_value([&] { return for_graphs(params).width; });
}

void faiss_SearchParametersHNSW_set_efSearch(FaissSearchParametersHNSW* params, int value) {
  guarded([&] { for_graphs(params).width = value; });
}

int faiss_SearchParametersHNSW_check_relative_distance(const FaissSearchParametersHNSW* params) {
  return guarded_value([&] { return for_graphs(params).relative; });
}

void faiss_SearchParametersHNSW_set_check_relative_distance(FaissSearchParametersHNSW* params, int value) {
  guarded([&] { for_graphs(params).relative = value != 0; });
}

int faiss_SearchParametersHNSW_bounded_queue(const FaissSearchParametersHNSW* params) {
  return guarded_value([&] { return for_graphs(params).bounded; });
}

void faiss_SearchParametersHNSW_set_bounded_queue(FaissSearchParametersHNSW* params, int value) {
  guarded([&] { for_graphs(params).bounded = value != 0; });
}
