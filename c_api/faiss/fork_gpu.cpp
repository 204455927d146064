// What bleve's fork of Faiss adds for GPUs, with which it plans their memory.
#include "c_api/faiss/ivf_handle.hpp"
#include "c_api/support/buffer_handles.hpp"
#include "c_api/support/placement.hpp"
#include "faiss/c_api/IndexIVF_c.h"
#include "faiss/c_api/gpu/DeviceUtils_c.h"
#include "faiss/c_api/gpu/GpuIndexIVF_c_ex.h"
#include "faiss/c_api/gpu/GpuIndex_c_ex.h"
#include "faiss/c_api/gpu/GpuMemoryEstimate_c.h"
#include "faiss/c_api/gpu/GpuMemoryPool_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

using MemoryPoolHandle = HandleOf<Kind::memory_pool>;

int checked_gpu(int device) { return checked_range(device, 0, INT32_MAX, "device"); }

/// The size of an IVF index once each list has so many more vectors.
int64_t size_after(const FaissIndex* index, size_t nlist, const idx_t* counts) {
  const int64_t lists = unwrap_ivf(Family::ivf, index).nlist();
  require(nlist == static_cast<size_t>(lists), "nlist is ", nlist, "; the index has ", lists);
  int64_t size = unwrap_index(index).size();
  for (const idx_t count : std::span(checked_array(counts, lists, "counts"), nlist)) {
    size = checked_count(size + checked_count(count, "a count"), "the size with these counts");
  }
  return size;
}

}  // namespace

int faiss_GpuIndex_d(const FaissGpuIndex* index) { return faiss_Index_d(index); }
int faiss_GpuIndex_train(FaissGpuIndex* index, idx_t n, const float* x) { return faiss_Index_train(index, n, x); }
int faiss_GpuIndex_add(FaissGpuIndex* index, idx_t n, const float* x) { return faiss_Index_add(index, n, x); }
void faiss_GpuIndex_free(FaissGpuIndex* obj) { faiss_Index_free(obj); }

int faiss_GpuIndex_search(const FaissGpuIndex* index, idx_t n, const float* x, idx_t k, float* distances,
                          idx_t* labels) {
  return faiss_Index_search(index, n, x, k, distances, labels);
}

FaissGpuIndexIVF* faiss_GpuIndexIVF_cast(FaissGpuIndex* index) { return faiss_IndexIVF_cast(index); }
size_t faiss_GpuIndexIVF_nlist(const FaissGpuIndexIVF* index) { return faiss_IndexIVF_nlist(index); }

int faiss_GpuIndexIVF_assign(const FaissGpuIndexIVF* index, idx_t n, const float* x, idx_t* lists) {
  return guarded([&] {
    const Index& quantizer = *unwrap_ivf(Family::ivf, index).quantizer();
    unwrap_index(index).require_trained();
    quantizer.search(Options().search(quantizer, n, x, 1, nullptr, lists), {});
  });
}

int faiss_GpuIndexIVF_compute_required_memory(const FaissGpuIndexIVF* index, size_t nlist, const idx_t* counts,
                                              size_t* p_size) {
  return guarded([&] {
    const int64_t size = size_after(index, nlist, counts);
    const Index& self = unwrap_index(index);
    const size_t after = self.engine().footprint(size).backend;
    pointee(p_size, "p_size") = after - std::min(after, self.engine().footprint(self.size()).backend);
  });
}

int faiss_GpuIndexIVF_reserve_assigned_memory(FaissGpuIndexIVF* index, size_t nlist, const idx_t* counts) {
  return guarded([&] {
    const int64_t size = size_after(index, nlist, counts);
    if (size > 0) unwrap_index(index).tend([&](Engine& engine) { engine.reserve(size); });
  });
}

int faiss_GpuMemoryEstimate_for_cpu_index(const FaissIndex* index, int device, const FaissGpuClonerOptions* options,
                                          size_t* p_size) {
  return guarded([&] {
    size_t& size = pointee(p_size, "p_size");
    const Index& source = unwrap_index(index);
    const bool float16 = options != nullptr && faiss_GpuClonerOptions_useFloat16(options) != 0;
    const Destination empty{.backend = make_backend(checked_gpu(device), nullptr), .float16 = float16, .empty = true};
    size = placed_on(device, source.copy_to(empty))->engine().footprint(source.size()).backend;
  });
}

int faiss_probe_gpu(int device, int* p_result) {
  return guarded([&] {
    int& result = pointee(p_result, "p_result");
    checked_gpu(device);
    result = attempt([&] { make_backend(device, nullptr); }).status;
  });
}

int faiss_gpu_free_memory(int device, size_t* p_free_bytes) {
  return guarded([&] {
    size_t& bytes = pointee(p_free_bytes, "p_free_bytes");
    gpu::Resources resources;
    resources.facts(device);
    bytes = gpu::within(resources, device, [](gpu::Runtime& runtime) { return runtime.interop().free_bytes(); });
  });
}

int faiss_GpuMemoryPool_new(int device, size_t /*capacity*/, FaissGpuMemoryPool** p_pool) {
  return construct(p_pool, "p_pool", [&] {
    gpu::Resources().facts(device);
    return new MemoryPoolHandle;
  });
}

void faiss_GpuMemoryPool_free(FaissGpuMemoryPool* obj) { destroy<MemoryPoolHandle>(obj, "obj"); }

int faiss_StandardGpuResources_setTempMemoryOverflowPool(FaissStandardGpuResources* res, FaissGpuMemoryPool* pool) {
  return guarded([&] {
    unwrap_resources(res, "res");
    unwrap<MemoryPoolHandle>(pool, "pool");
  });
}
