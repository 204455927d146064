#include "c_api/support/arguments.hpp"
#include "c_api/support/resources_handle.hpp"
#include "faiss/c_api/gpu/StandardGpuResources_c.h"
#include "gpu/runtime/device.hpp"

using namespace nearside;
using namespace nearside::c_api;

namespace {

constexpr std::optional<int> kCurrentDevice;

/// Programs cast a provider to a FaissGpuResources, so both kinds serve.
gpu::Resources& resources_of(const FaissGpuResources* res) {
  require(res != nullptr, "res is NULL; it must be a FaissGpuResources");
  if (const auto* provider = try_unwrap<ProviderHandle>(res)) return *provider->lent.resources;
  return *unwrap<ResourcesHandle>(res, "res").resources;
}

gpu::Device& device_of(const FaissGpuResources* res, std::optional<int> device) {
  gpu::Resources& resources = resources_of(res);
  return resources.device(device ? *device : resources.current_device());
}

/// Stores in `p_out` a stream or cuBLAS handle that the resources own.
template <typename Lent, typename Getter>
int lend(const FaissGpuResources* res, std::optional<int> device, Lent* p_out, Getter getter) {
  return guarded([&] {
    Lent& out = pointee(p_out, "p_out");
    out = static_cast<Lent>((device_of(res, device).*getter)());
  });
}

int set_profiling(bool on) {
  return guarded([&] {
    gpu::Resources resources;
    const gpu::DeviceScope scope(resources.runtime(), resources.current_device());
    resources.runtime().set_profiling(on);
  });
}

}  // namespace

int faiss_get_num_gpus(int* p_output) {
  return guarded([&] {
    int& count = pointee(p_output, "p_output");
    count = gpu::Resources().device_count();
  });
}

int faiss_gpu_profiler_start() { return set_profiling(true); }

int faiss_gpu_profiler_stop() { return set_profiling(false); }

int faiss_gpu_sync_all_devices() {
  return guarded([] {
    gpu::Resources resources;
    for (int device = 0; device < resources.device_count(); ++device) {
      const gpu::DeviceScope scope(resources.runtime(), device);
      resources.runtime().wait_for_device();
    }
  });
}

void faiss_GpuResourcesProvider_free(FaissGpuResourcesProvider* obj) { destroy<ProviderHandle>(obj, "obj"); }

int faiss_GpuResourcesProvider_getResources(FaissGpuResourcesProvider* provider, FaissGpuResources** p_out) {
  return guarded([&] {
    auto& self = unwrap<ProviderHandle>(provider, "provider");
    pointee(p_out, "p_out") = wrap<FaissGpuResources>(&self.lent);
  });
}

void faiss_GpuResources_free(FaissGpuResources* obj) {
  if (try_unwrap<ResourcesHandle>(obj) == nullptr) destroy<ProviderHandle>(obj, "obj");
}

int faiss_GpuResources_initializeForDevice(FaissGpuResources* res, int device) {
  return guarded([&] { device_of(res, device); });
}

int faiss_GpuResources_getDefaultStream(FaissGpuResources* res, int device, cudaStream_t* p_out) {
  return lend(res, device, p_out, &gpu::Device::default_stream);
}

int faiss_GpuResources_getDefaultStreamCurrentDevice(FaissGpuResources* res, cudaStream_t* p_out) {
  return lend(res, kCurrentDevice, p_out, &gpu::Device::default_stream);
}

int faiss_GpuResources_getAsyncCopyStream(FaissGpuResources* res, int device, cudaStream_t* p_out) {
  return lend(res, device, p_out, &gpu::Device::copy_stream);
}

int faiss_GpuResources_getAsyncCopyStreamCurrentDevice(FaissGpuResources* res, cudaStream_t* p_out) {
  return lend(res, kCurrentDevice, p_out, &gpu::Device::copy_stream);
}

int faiss_GpuResources_getBlasHandle(FaissGpuResources* res, int device, cublasHandle_t* p_out) {
  return lend(res, device, p_out, &gpu::Device::blas);
}

int faiss_GpuResources_getBlasHandleCurrentDevice(FaissGpuResources* res, cublasHandle_t* p_out) {
  return lend(res, kCurrentDevice, p_out, &gpu::Device::blas);
}

int faiss_GpuResources_getPinnedMemory(FaissGpuResources* res, void** p_buffer, size_t* p_size) {
  return guarded([&] {
    void*& buffer = pointee(p_buffer, "p_buffer");
    size_t& size = pointee(p_size, "p_size");
    const std::span<std::byte> block = resources_of(res).callers_pinned_memory();
    buffer = block.data();
    size = block.size();
  });
}

int faiss_GpuResources_syncDefaultStream(FaissGpuResources* res, int device) {
  return guarded([&] { device_of(res, device).wait_for_default_stream(); });
}

int faiss_GpuResources_syncDefaultStreamCurrentDevice(FaissGpuResources* res) {
  return guarded([&] { device_of(res, kCurrentDevice).wait_for_default_stream(); });
}

int faiss_StandardGpuResources_new(FaissStandardGpuResources** p_out) {
  return construct(p_out, "p_out", [&] { return new ProviderHandle(std::make_shared<gpu::Resources>()); });
}

void faiss_StandardGpuResources_free(FaissStandardGpuResources* obj) { faiss_GpuResourcesProvider_free(obj); }

int faiss_StandardGpuResources_setTempMemory(FaissStandardGpuResources* res, size_t size) {
  return guarded([&] { unwrap_resources(res, "res")->set_stack_limit(size); });
}

int faiss_StandardGpuResources_noTempMemory(FaissStandardGpuResources* res) {
  return faiss_StandardGpuResources_setTempMemory(res, 0);
}

int faiss_StandardGpuResources_setPinnedMemory(FaissStandardGpuResources* res, size_t size) {
  return guarded([&] { unwrap_resources(res, "res")->set_pinned_limit(size); });
}

int faiss_StandardGpuResources_setDefaultStream(FaissStandardGpuResources* res, int device, cudaStream_t stream) {
  return guarded([&] { unwrap_resources(res, "res")->device(device).set_default_stream(stream); });
}

int faiss_StandardGpuResources_setDefaultNullStreamAllDevices(FaissStandardGpuResources* res) {
  return guarded([&] { unwrap_resources(res, "res")->use_legacy_streams(); });
}
