#include "c_api/support/placement.hpp"

#include <charconv>
#include <cstdlib>
#include <mutex>

#include "c_api/support/resources_handle.hpp"
#include "core/groups/group.hpp"
#include "cpu/backend.hpp"
#include "gpu/backend.hpp"
#include "gpu/resources/caller_streams.hpp"
#include "nearside/index.h"

namespace nearside::c_api {
namespace {

static_assert(NEARSIDE_DEVICE_CPU == Backend::kCpu);

std::shared_ptr<Backend> on_cpu(const std::shared_ptr<gpu::Resources>& resources) {
  return cpu::make_backend(resources->accounts(), gpu::make_caller_memory(resources));
}

std::shared_ptr<Backend> on_gpu([[maybe_unused]] const std::shared_ptr<gpu::Resources>& resources, int device) {
#ifdef NEARSIDE_HAS_GPU
  return gpu::make_backend(resources, device, on_cpu(resources));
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
  return on_cpu(resources);
}

int device_named(std::string_view name) {
  if (name.empty() || name == "cpu") return NEARSIDE_DEVICE_CPU;
  if (name == "auto") return NEARSIDE_DEVICE_AUTO;
  int number = name == "gpu" ? 0 : -1;
  const char* end = name.data() + name.size();
  if (name.starts_with("gpu:") && std::from_chars(name.data() + 4, end, number).ptr != end) number = -1;
  require(number >= 0, "NEARSIDE_DEVICE is \"", shortened(name), "\"; it may be cpu, gpu, gpu:N or auto");
  return number;
}

/// The resources of indexes placed by NEARSIDE_DEVICE. Freed with the last of them, so no CUDA object is left at exit.
std::shared_ptr<gpu::Resources> shared_resources() {
  static std::mutex mutex;
  static auto& latest = *new std::weak_ptr<gpu::Resources>;  // An index may be made from a handler at exit.
  const std::lock_guard lock(mutex);
  std::shared_ptr<gpu::Resources> resources = latest.lock();
  if (!resources) latest = resources = std::make_shared<gpu::Resources>();
  return resources;
}

}  // namespace

std::shared_ptr<Backend> default_backend() {
  const char* name = std::getenv("NEARSIDE_DEVICE");
  const int device = device_named(name != nullptr ? name : "");
  if (device == NEARSIDE_DEVICE_CPU) return make_backend(device, nullptr);
  return device == NEARSIDE_DEVICE_AUTO ? on_best_device(shared_resources()) : on_gpu(shared_resources(), device);
}

Backend& shared_host() {
  static const auto& backend = *new std::shared_ptr(make_backend(Backend::kCpu, nullptr));
  return *backend;
}

std::shared_ptr<Index> placed_on(int device, std::shared_ptr<Index> index) {
  if (device < 0 || index->backend()->device() == device) return index;
  fail(Status::unsupported, "device is ", device,
       ", but LSH, additive codes, IMI, the metrics past L2 and HNSW with M above 64 run only on the CPU");
}

std::shared_ptr<Backend> make_backend(int device, const FaissGpuResourcesProvider* resources) {
  require(device >= NEARSIDE_DEVICE_AUTO, "device is ", device,
          "; it must be a GPU's number, NEARSIDE_DEVICE_CPU (-1) or NEARSIDE_DEVICE_AUTO (-2)");
  const auto owner = resources != nullptr ? unwrap_resources(resources) : std::make_shared<gpu::Resources>();
  if (device == NEARSIDE_DEVICE_CPU) return on_cpu(owner);
  return device == NEARSIDE_DEVICE_AUTO ? on_best_device(owner) : on_gpu(owner, device);
}

std::shared_ptr<Index> distributed(const Index& source, bool shards, std::span<const int> devices,
                                   FaissGpuResourcesProvider* const* resources, bool float16) {
  std::vector<Destination> places(devices.size());
  for (size_t i = 0; i < devices.size(); ++i) {
    places[i] = {make_backend(devices[i], resources != nullptr ? resources[i] : nullptr), float16};
  }
  std::shared_ptr<Index> group = distribute(source, shards ? Group::Mode::shards : Group::Mode::replicas, places);
  const std::vector<std::shared_ptr<Index>> members = layer_of<Group>(*group)->members();
  for (size_t i = 0; i < devices.size(); ++i) placed_on(devices[i], members[i]);
  return group;
}

}  // namespace nearside::c_api
