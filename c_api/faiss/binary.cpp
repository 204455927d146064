// Binary indexes, which are indexes of 1-bit codes.
#include "c_api/faiss/ivf_handle.hpp"
#include "c_api/support/arguments.hpp"
#include "c_api/support/placement.hpp"
#include "core/indexes/factory.hpp"
#include "faiss/c_api/IndexBinaryFlat_c.h"
#include "faiss/c_api/IndexBinaryIVF_c.h"
#include "faiss/c_api/clone_index_c.h"
#include "faiss/c_api/index_factory_c.h"
#include "nearside/index.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

Rows bit_rows(const Index& index, idx_t n, const uint8_t* x) {
  return Options(nullptr, Element::bit).rows(index, n, x);
}

const Ivf& binary_lists(const FaissIndexBinary* index) {
  return static_cast<const Ivf&>(unwrap_binary_ivf(index).index->engine());
}

template <typename Class>
FaissIndexBinary* cast_binary(FaissIndexBinary* index) {
  const auto* handle = try_unwrap<BinaryHandle>(index);
  return handle != nullptr && dynamic_cast<const Class*>(&handle->index->engine()) != nullptr ? index : nullptr;
}

}  // namespace

int faiss_index_binary_factory(FaissIndexBinary** p_index, int d, const char* description) {
  return construct(p_index, "p_index", [&] {
    const int dim = checked_dim(d);
    return new BinaryHandle(make_binary_index(&pointee(description, "description"), default_backend(), dim));
  });
}

int faiss_clone_index_binary(const FaissIndexBinary* index, FaissIndexBinary** p_out) {
  return construct(p_out, "p_out", [&] {
    const Index& self = unwrap_binary(index);
    return new BinaryHandle(self.copy_to({self.backend()}));
  });
}

nearside_status nearside_binary_index_copy(FaissIndexBinary** p_index, const FaissIndexBinary* source, int device,
                                           FaissGpuResourcesProvider* resources) {
  return construct_status(p_index, "p_index", [&] {
    return new BinaryHandle(unwrap_binary(source, "source").copy_to({make_backend(device, resources)}));
  });
}

void faiss_IndexBinary_free(FaissIndexBinary* obj) { destroy<BinaryHandle>(obj, "obj"); }
void faiss_IndexBinaryFlat_free(FaissIndexBinaryFlat* obj) { faiss_IndexBinary_free(obj); }
void faiss_IndexBinaryIVF_free(FaissIndexBinaryIVF* obj) { faiss_IndexBinary_free(obj); }
FaissIndexBinaryFlat* faiss_IndexBinaryFlat_cast(FaissIndexBinary* index) { return cast_binary<CodesIndex>(index); }
FaissIndexBinaryIVF* faiss_IndexBinaryIVF_cast(FaissIndexBinary* index) { return cast_binary<Ivf>(index); }

int faiss_IndexBinary_d(const FaissIndexBinary* index) {
  return guarded_value([&] { return unwrap_binary(index).dim(); });
}

int faiss_IndexBinary_is_trained(const FaissIndexBinary* index) {
  return guarded_value([&] { return unwrap_binary(index).engine().trained(); });
}

idx_t faiss_IndexBinary_ntotal(const FaissIndexBinary* index) {
  return guarded_value([&] { return unwrap_binary(index).size(); });
}

FaissMetricType faiss_IndexBinary_metric_type(const FaissIndexBinary* index) {
  return guarded_value([&] { return static_cast<FaissMetricType>(unwrap_binary(index).metric()); });
}

int faiss_IndexBinary_verbose(const FaissIndexBinary* index) {
  return guarded_value([&] { return unwrap<BinaryHandle>(index, "index").verbose.load(); });
}

void faiss_IndexBinary_set_verbose(FaissIndexBinary* index, int verbose) {
  guarded([&] { unwrap<BinaryHandle>(index, "index").verbose = verbose != 0; });
}

int faiss_IndexBinary_train(FaissIndexBinary* index, idx_t n, const uint8_t* x) {
  return guarded([&] {
    Index& self = unwrap_binary(index);
    self.train(bit_rows(self, n, x), {});
  });
}

int faiss_IndexBinary_add(FaissIndexBinary* index, idx_t n, const uint8_t* x) {
  return guarded([&] {
    Index& self = unwrap_binary(index);
    self.add(bit_rows(self, n, x), nullptr, {});
  });
}

int faiss_IndexBinary_add_with_ids(FaissIndexBinary* index, idx_t n, const uint8_t* x, const idx_t* xids) {
  return guarded([&] {
    Index& self = unwrap_binary(index);
    const Rows rows = bit_rows(self, n, x);
    self.add(rows, checked_array(xids, n, "xids"), {});
  });
}

int faiss_IndexBinary_reset(FaissIndexBinary* index) {
  return guarded([&] { unwrap_binary(index).clear(); });
}

int faiss_IndexBinary_remove_ids(FaissIndexBinary* index, const FaissIDSelector* sel, size_t* n_removed) {
  return guarded([&] {
    const int64_t removed = unwrap_binary(index).remove(*unwrap_selector(sel, "sel"));
    if (n_removed != nullptr) *n_removed = static_cast<size_t>(removed);
  });
}

int faiss_IndexBinary_search(const FaissIndexBinary* index, idx_t n, const uint8_t* x, idx_t k, int32_t* distances,
                             idx_t* labels) {
  return faiss_IndexBinary_search_with_params(index, n, x, k, nullptr, distances, labels);
}

int faiss_IndexBinary_search_with_params(const FaissIndexBinary* index, idx_t n, const uint8_t* x, idx_t k,
                                         const FaissSearchParameters* params, int32_t* distances, idx_t* labels) {
  return guarded([&] {
    const Index& self = unwrap_binary(index);
    const Options options(params, Element::bit);
    Search search = options.search(self, n, x, k, nullptr, labels);
    with_whole_distances(self, checked_array(distances, n, "distances"), n * k, [&](float* found) {
      search.distances = found;
      self.search(search, options.selection(n));
    });
  });
}

int faiss_IndexBinary_range_search(const FaissIndexBinary* index, idx_t n, const uint8_t* x, int radius,
                                   FaissRangeSearchResult* result) {
  return guarded([&] {
    range_search(unwrap_binary(index), n, x, static_cast<float>(radius), result, Options(nullptr, Element::bit));
  });
}

int faiss_IndexBinary_assign(FaissIndexBinary* index, idx_t n, const uint8_t* x, idx_t* labels, idx_t k) {
  return guarded([&] {
    const Index& self = unwrap_binary(index);
    self.search(Options(nullptr, Element::bit).search(self, n, x, k, nullptr, labels), {});
  });
}

int faiss_IndexBinary_reconstruct(const FaissIndexBinary* index, idx_t key, uint8_t* recons) {
  return faiss_IndexBinary_reconstruct_n(index, key, 1, recons);
}

int faiss_IndexBinary_reconstruct_n(const FaissIndexBinary* index, idx_t i0, idx_t ni, uint8_t* recons) {
  return guarded([&] {
    const Index& self = unwrap_binary(index);
    checked_array(recons, checked_count(ni, "ni"), "recons");
    require(i0 <= INT64_MAX - ni, "i0 + ni is ", i0, " + ", ni, "; the limit is ", INT64_MAX);
    if (ni == 0) return;
    self.require_trained();
    const std::shared_ptr<Backend> host = self.backend()->host();
    CallerArrays arrays(*host);
    uint8_t* out = arrays.output(recons, ni * (self.dim() / 8));
    const auto unpack = [&](const Engine& engine) {
      for_each_chunk(ni, sizeof(float) * self.dim(), [&](int64_t first, int64_t count) {
        std::vector<float> values(count * self.dim());
        engine.reconstruct_run(i0 + first, count, values.data());
        std::ranges::copy(packed_bits(values), out + first * self.dim() / 8);
      });
    };
    arrays.run([&](const CallOptions& /*options*/) { self.read(unpack); });
  });
}

size_t faiss_IndexBinaryIVF_nlist(const FaissIndexBinaryIVF* index) {
  return guarded_value([&] { return binary_lists(index).nlist(); });
}

FaissIndexBinary* faiss_IndexBinaryIVF_quantizer(const FaissIndexBinaryIVF* index) {
  return guarded_value([&] { return wrap<FaissIndexBinary>(unwrap_binary_ivf(index).quantizer); });
}

size_t faiss_IndexBinaryIVF_nprobe(const FaissIndexBinaryIVF* index) {
  return guarded_value([&] { return binary_lists(index).nprobe.get(); });
}

void faiss_IndexBinaryIVF_set_nprobe(FaissIndexBinaryIVF* index, size_t value) {
  guarded([&] {
    const Ivf& ivf = binary_lists(index);
    unwrap_binary(index).configure([&] { ivf.nprobe.set(value); });
  });
}

size_t faiss_IndexBinaryIVF_max_codes(const FaissIndexBinaryIVF* index) {
  return guarded_value([&] { return binary_lists(index).max_codes.get(); });
}

void faiss_IndexBinaryIVF_set_max_codes(FaissIndexBinaryIVF* index, size_t value) {
  guarded([&] { binary_lists(index).max_codes.set(value); });
}

int faiss_IndexBinaryIVF_own_fields(const FaissIndexBinaryIVF* index) {
  return guarded_value([&] { return unwrap_binary_ivf(index).owns_quantizer.load(); });
}

void faiss_IndexBinaryIVF_set_own_fields(FaissIndexBinaryIVF* index, int value) {
  guarded([&] { unwrap_binary_ivf(index).owns_quantizer = value != 0; });
}

int faiss_IndexBinaryIVF_use_heap(const FaissIndexBinaryIVF* index) {
  return guarded_value([&] { return unwrap_binary_ivf(index).use_heap.load(); });
}

void faiss_IndexBinaryIVF_set_use_heap(FaissIndexBinaryIVF* index, int value) {
  guarded([&] { unwrap_binary_ivf(index).use_heap = value != 0; });
}

int faiss_IndexBinaryIVF_per_invlist_search(const FaissIndexBinaryIVF* index) {
  return guarded_value([&] { return unwrap_binary_ivf(index).by_list.load(); });
}

void faiss_IndexBinaryIVF_set_per_invlist_search(FaissIndexBinaryIVF* index, int value) {
  guarded([&] { unwrap_binary_ivf(index).by_list = value != 0; });
}
