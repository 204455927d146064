#include "c_api/placement.hpp"

#include "c_api/resources_handle.hpp"
#include "cpu/backend.hpp"
#include "gpu/backend.hpp"
#include "nearside/index.h"

namespace nearside::c_api {
namespace {

static_assert(NEARSIDE_DEVICE_CPU == Backend::kCpu);

std::shared_ptr<Backend> on_gpu([[maybe_unused]] const std::shared_ptr<gpu::Resources>& resources, int device) {
#ifdef NEARSIDE_HAS_GPU
  return gpu::make_backend(resources, device, cpu::make_backend(resources->accounts()));
#else
  fail(Status::no_device, "device is ", device, ", but this build of Nearside has no GPU back end");
#endif
}

std::shared_ptr<Backend> on_best_device(const std::shared_ptr<gpu::Resources>& resources) {
  try {
    return on_gpu(resources, 0);
  } catch (const Error& error) {
    if (error.status() != Status::no_device && error.status() != Status::unsupported) throw;
    resources->accounts()->log(LogLevel::info, join("the index goes on the CPU: ", error.what()));
  }
  return cpu::make_backend(resources->accounts());
}

}  // namespace

std::shared_ptr<Backend> make_backend(int device, const FaissGpuResourcesProvider* resources) {
  require(device >= NEARSIDE_DEVICE_AUTO, "device is ", device,
          "; it must be a GPU's number, NEARSIDE_DEVICE_CPU (-1) or NEARSIDE_DEVICE_AUTO (-2)");
  if (device == NEARSIDE_DEVICE_CPU) {
    return cpu::make_backend(resources != nullptr ? unwrap_resources(resources)->accounts()
                                                  : std::make_shared<Accounts>());
  }
  const auto owner = resources != nullptr ? unwrap_resources(resources) : std::make_shared<gpu::Resources>();
  return device == NEARSIDE_DEVICE_AUTO ? on_best_device(owner) : on_gpu(owner, device);
}

}  // namespace nearside::c_api
