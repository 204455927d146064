#include "nearside/devices.h"

#include "c_api/support/buffer_handles.hpp"

using namespace nearside;
using namespace nearside::c_api;

nearside_status nearside_device_attribute(int device, int attribute, int* p_value) {
  return guarded_status([&] {
    int& value = pointee(p_value, "p_value");
    gpu::Resources resources;
    resources.facts(device);
    value = resources.runtime().interop().attribute(device, attribute);
  });
}

nearside_status nearside_resources_context(FaissStandardGpuResources* resources, int device, void** p_context) {
  return guarded_status([&] {
    void*& context = pointee(p_context, "p_context");
    context = gpu::within(*unwrap_resources(resources), device,
                          [](gpu::Runtime& runtime) { return runtime.interop().context(); });
  });
}

nearside_status nearside_resources_adopt_context(FaissStandardGpuResources* resources, void* context, int* p_device) {
  return guarded_status([&] {
    const auto self = unwrap_resources(resources);
    require(context != nullptr, "context is NULL");
    const int device = self->adopt_context(context);
    if (p_device != nullptr) *p_device = device;
  });
}

nearside_status nearside_resources_synchronize(FaissStandardGpuResources* resources, int device) {
  return guarded_status([&] {
    gpu::within(*unwrap_resources(resources), device, [](gpu::Runtime& runtime) { runtime.wait_for_device(); });
  });
}

nearside_status nearside_resources_allocated(FaissStandardGpuResources* resources, int device, size_t* p_buffer_bytes,
                                             size_t* p_free_bytes) {
  return guarded_status([&] {
    const auto self = unwrap_resources(resources);
    const size_t bytes = self->device(device).buffer_bytes();
    if (p_free_bytes != nullptr) {
      *p_free_bytes = gpu::within(*self, device, [](gpu::Runtime& runtime) { return runtime.interop().free_bytes(); });
    }
    if (p_buffer_bytes != nullptr) *p_buffer_bytes = bytes;
  });
}

nearside_status nearside_resources_device_address(FaissStandardGpuResources* resources, int device, const void* pinned,
                                                  void** p_address) {
  return guarded_status([&] {
    void*& out = pointee(p_address, "p_address");
    void* address = gpu::within(*unwrap_resources(resources), device,
                                [&](gpu::Runtime& runtime) { return runtime.interop().pinned_address(pinned); });
    require(address != nullptr, "pinned is ", pinned, ", which is not pinned memory");
    out = address;
  });
}

nearside_status nearside_event_record(nearside_event** p_event, FaissStandardGpuResources* resources, int device,
                                      void* stream) {
  return construct_status(p_event, "p_event", [&] {
    return new_holder<EventHandle>(gpu::Point::record(unwrap_resources(resources), device, stream));
  });
}

nearside_status nearside_event_wrap(nearside_event** p_event, FaissStandardGpuResources* resources, int device,
                                    void* cuda_event) {
  return construct_status(p_event, "p_event", [&] {
    const auto self = unwrap_resources(resources);
    require(cuda_event != nullptr, "cuda_event is NULL");
    self->device(device);
    return new_holder<EventHandle>(std::make_shared<gpu::Point>(self, device, cuda_event));
  });
}

nearside_status nearside_event_native(const nearside_event* event, void** p_cuda_event) {
  return guarded_status(
      [&] { pointee(p_cuda_event, "p_cuda_event") = unwrap<EventHandle>(event, "event").value->event(); });
}

nearside_status nearside_event_poll(const nearside_event* event, int* p_happened) {
  return guarded_status(
      [&] { pointee(p_happened, "p_happened") = unwrap<EventHandle>(event, "event").value->has_happened() ? 1 : 0; });
}

nearside_status nearside_event_wait(const nearside_event* event) {
  return guarded_status([&] { unwrap<EventHandle>(event, "event").value->wait(); });
}

nearside_status nearside_event_precede(const nearside_event* event, void* stream) {
  return guarded_status([&] { unwrap<EventHandle>(event, "event").value->precede(stream); });
}

void nearside_event_free(nearside_event* event) { destroy<EventHandle>(event, "event"); }
