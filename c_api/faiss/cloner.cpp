// Copying indexes between devices, and the options for it.
#include "c_api/support/arguments.hpp"
#include "c_api/support/placement.hpp"
#include "c_api/support/resources_handle.hpp"
#include "core/groups/group.hpp"
#include "faiss/c_api/gpu/GpuAutoTune_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

struct ClonerOptions : HandleOf<Kind::cloner_options> {
  FaissIndicesOptions indices = INDICES_64_BIT;
  long reserved_vectors = 0;
  int shard_type = 1;
  int memory_space = 1;
  bool half_centroids = false;
  bool half_vectors = false;
  bool precomputed = false;
  bool transposed = false;
  bool verbose = false;
  bool shard = false;
};

template <typename T>
T get(const FaissGpuClonerOptions* options, T ClonerOptions::*field) {
  return guarded_value([&] { return unwrap<ClonerOptions>(options, "options").*field; });
}

template <typename T>
void set(FaissGpuClonerOptions* options, T ClonerOptions::*field, T value) {
  guarded([&] { unwrap<ClonerOptions>(options, "options").*field = value; });
}

/// The setters return no status, so this is where a wrong value is refused.
void check(const ClonerOptions& options) {
  require(options.indices >= INDICES_CPU && options.indices <= INDICES_64_BIT, "options has indicesOptions ",
          static_cast<int>(options.indices), "; it must be from 0 to 3");
  require(options.reserved_vectors >= 0 && options.reserved_vectors <= kMaxRows, "options has reserveVecs ",
          options.reserved_vectors, "; it must be from 0 to ", kMaxRows);
  checked_range(options.memory_space, 1, 2, "the memorySpace of options");
  const int type = options.shard_type;
  require(type == 1 || type == 2 || type == 4, "options has shard_type ", type, "; it must be 1, 2 or 4");
}

void copy_to_gpus(FaissGpuResourcesProvider* const* providers, std::span<const int> devices, const FaissIndex* index,
                  const FaissGpuClonerOptions* options, FaissGpuIndex** p_out) {
  FaissGpuIndex*& out = pointee(p_out, "p_out");
  const Index& source = unwrap_index(index);
  const ClonerOptions defaults;
  const ClonerOptions& chosen = options != nullptr ? unwrap<ClonerOptions>(options, "options") : defaults;
  for (size_t i = 0; i < devices.size(); ++i) {
    unwrap_resources(providers[i], "provider");
    require(devices[i] >= 0, "device is ", devices[i], "; it must be a GPU's number, from 0");
  }
  check(chosen);
  const std::shared_ptr<Index> copy =
      devices.size() > 1
          ? distributed(source, chosen.shard, devices, providers, chosen.half_vectors)
          : placed_on(devices[0], source.copy_to({make_backend(devices[0], providers[0]), chosen.half_vectors}));
  if (chosen.reserved_vectors > 0) copy->tend([&](Engine& engine) { engine.reserve(chosen.reserved_vectors); });
  out = new_index_handle(copy);
}

}  // namespace

int faiss_index_gpu_to_cpu(const FaissIndex* gpu_index, FaissIndex** p_out) {
  return construct(p_out, "p_out", [&] {
    const Index& source = unwrap_index(gpu_index, "gpu_index");
    const bool on_cpu = source.engine().device() == Backend::kCpu;
    return new IndexHandle(source.copy_to({on_cpu ? source.backend()->host() : make_backend(Backend::kCpu, nullptr)}));
  });
}

int faiss_index_cpu_to_gpu(FaissGpuResourcesProvider* provider, int device, const FaissIndex* index,
                           FaissGpuIndex** p_out) {
  return faiss_index_cpu_to_gpu_with_options(provider, device, index, nullptr, p_out);
}

int faiss_index_cpu_to_gpu_with_options(FaissGpuResourcesProvider* provider, int device, const FaissIndex* index,
                                        const FaissGpuClonerOptions* options, FaissGpuIndex** p_out) {
  return guarded([&] { copy_to_gpus(&provider, {&device, 1}, index, options, p_out); });
}

int faiss_index_cpu_to_gpu_multiple(FaissGpuResourcesProvider* const* providers_vec, const int* devices,
                                    size_t devices_size, const FaissIndex* index, FaissGpuIndex** p_out) {
  return faiss_index_cpu_to_gpu_multiple_with_options(providers_vec, devices_size, devices, devices_size, index,
                                                      nullptr, p_out);
}

int faiss_index_cpu_to_gpu_multiple_with_options(FaissGpuResourcesProvider* const* providers_vec,
                                                 size_t providers_vec_size, const int* devices, size_t devices_size,
                                                 const FaissIndex* index, const FaissGpuMultipleClonerOptions* options,
                                                 FaissGpuIndex** p_out) {
  return guarded([&] {
    checked_range(devices_size, 1, kMaxMembers, "devices_size");
    require(providers_vec_size == devices_size, "providers_vec_size is ", providers_vec_size,
            "; it must equal devices_size, ", devices_size);
    copy_to_gpus(&pointee(providers_vec, "providers_vec"), {&pointee(devices, "devices"), devices_size}, index, options,
                 p_out);
  });
}

int faiss_GpuIndexConfig_device(const FaissGpuIndexConfig* config) {
  int device = Backend::kCpu;
  guarded([&] { device = unwrap<IndexHandle>(config, "config").index->engine().device(); });
  return device;
}

int faiss_GpuClonerOptions_new(FaissGpuClonerOptions** p_options) {
  return construct(p_options, "p_options", [&] { return new ClonerOptions; });
}

int faiss_GpuMultipleClonerOptions_new(FaissGpuMultipleClonerOptions** p_options) {
  return faiss_GpuClonerOptions_new(p_options);
}

void faiss_GpuClonerOptions_free(FaissGpuClonerOptions* obj) { destroy<ClonerOptions>(obj, "obj"); }
void faiss_GpuMultipleClonerOptions_free(FaissGpuMultipleClonerOptions* obj) { faiss_GpuClonerOptions_free(obj); }

FaissIndicesOptions faiss_GpuClonerOptions_indicesOptions(const FaissGpuClonerOptions* options) {
  return get(options, &ClonerOptions::indices);
}

void faiss_GpuClonerOptions_set_indicesOptions(FaissGpuClonerOptions* options, FaissIndicesOptions value) {
  set(options, &ClonerOptions::indices, value);
}

int faiss_GpuClonerOptions_useFloat16CoarseQuantizer(const FaissGpuClonerOptions* options) {
  return get(options, &ClonerOptions::half_centroids);
}

void faiss_GpuClonerOptions_set_useFloat16CoarseQuantizer(FaissGpuClonerOptions* options, int value) {
  set(options, &ClonerOptions::half_centroids, value != 0);
}

int faiss_GpuClonerOptions_useFloat16(const FaissGpuClonerOptions* options) {
  return get(options, &ClonerOptions::half_vectors);
}

void faiss_GpuClonerOptions_set_useFloat16(FaissGpuClonerOptions* options, int value) {
  set(options, &ClonerOptions::half_vectors, value != 0);
}

int faiss_GpuClonerOptions_usePrecomputed(const FaissGpuClonerOptions* options) {
  return get(options, &ClonerOptions::precomputed);
}

void faiss_GpuClonerOptions_set_usePrecomputed(FaissGpuClonerOptions* options, int value) {
  set(options, &ClonerOptions::precomputed, value != 0);
}

long faiss_GpuClonerOptions_reserveVecs(const FaissGpuClonerOptions* options) {
  return get(options, &ClonerOptions::reserved_vectors);
}

void faiss_GpuClonerOptions_set_reserveVecs(FaissGpuClonerOptions* options, long value) {
  set(options, &ClonerOptions::reserved_vectors, value);
}

int faiss_GpuClonerOptions_storeTransposed(const FaissGpuClonerOptions* options) {
  return get(options, &ClonerOptions::transposed);
}

void faiss_GpuClonerOptions_set_storeTransposed(FaissGpuClonerOptions* options, int value) {
  set(options, &ClonerOptions::transposed, value != 0);
}

int faiss_GpuClonerOptions_verbose(const FaissGpuClonerOptions* options) {
  return get(options, &ClonerOptions::verbose);
}

void faiss_GpuClonerOptions_set_verbose(FaissGpuClonerOptions* options, int value) {
  set(options, &ClonerOptions::verbose, value != 0);
}

int faiss_GpuMultipleClonerOptions_shard(const FaissGpuMultipleClonerOptions* options) {
  return get(options, &ClonerOptions::shard);
}

void faiss_GpuMultipleClonerOptions_set_shard(FaissGpuMultipleClonerOptions* options, int value) {
  set(options, &ClonerOptions::shard, value != 0);
}

int faiss_GpuMultipleClonerOptions_shard_type(const FaissGpuMultipleClonerOptions* options) {
  return get(options, &ClonerOptions::shard_type);
}

void faiss_GpuMultipleClonerOptions_set_shard_type(FaissGpuMultipleClonerOptions* options, int value) {
  set(options, &ClonerOptions::shard_type, value);
}

void faiss_GpuClonerOptions_set_memorySpace(FaissGpuClonerOptions* options, int value) {
  set(options, &ClonerOptions::memory_space, value);
}
