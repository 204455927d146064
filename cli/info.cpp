// nearside info: the build, and a self-check of each device.
#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <numeric>
#include <random>
#include <thread>

#include "cli/failure.hpp"
#include "cli/index.hpp"
#include "cli/options.hpp"
#include "cli/report.hpp"

namespace nearside::cli {
namespace {

/// Searches small whole numbers, whose sums are exact in any order, and compares with a plain loop.
void self_check(int device) {
  constexpr int64_t kDim = 32, kRows = 8192, kQueries = 64;
  std::minstd_rand random;
  std::vector<float> values((kRows + kQueries) * kDim);
  for (float& value : values) value = static_cast<float>(random() % 64);
  const std::span<const float> queries = std::span(values).subspan(kRows * kDim);
  const Index index(kDim, "Flat", METRIC_L2, device);
  check(faiss_Index_add(index.handle(), kRows, values.data()));
  const Neighbours best = index.search(queries, 1);
  std::vector<float> distances(kRows);
  for (int64_t query = 0; query < kQueries; ++query) {
    for (int64_t row = 0; row < kRows; ++row) {
      distances[row] = std::inner_product(&values[row * kDim], &values[(row + 1) * kDim], &queries[query * kDim], 0.0F,
                                          std::plus(), [](float a, float b) { return (a - b) * (a - b); });
    }
    const int64_t nearest = std::min_element(distances.begin(), distances.end()) - distances.begin();
    if (best.ids[query] != nearest || best.distances[query] != distances[nearest]) {
      fail("a test search found row ", best.ids[query], " at ", best.distances[query], "; expected row ", nearest,
           " at ", distances[nearest]);
    }
  }
}

/// Notes to add to CUDA's errors, which call a missing driver too old and do not say that a GPU is hidden.
std::string environment_notes() {
  std::string notes;
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) notes += join("; NVIDIA's driver does not load (", dlerror(), ")");
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    notes += join("; CUDA_VISIBLE_DEVICES is \"", visible, "\"");
  }
  return notes;
}

/// Why the device fails its self-check; empty if it passes.
std::string problem_of(int device) {
  try {
    self_check(device);
    return {};
  } catch (const std::runtime_error& error) {
    return join(error.what(), device == NEARSIDE_DEVICE_CPU ? "" : environment_notes());
  }
}

Record describe_device(int device, const std::string& problem) {
  Value name, capability, memory;
  nearside_device_facts facts{};
  facts.size = sizeof facts;
  if (device == NEARSIDE_DEVICE_CPU) {
    name = Value::words(join(std::thread::hardware_concurrency(), " logical cores"));
  } else if (nearside_device_describe(device, &facts) == NEARSIDE_OK) {
    name = Value::words(facts.name);
    capability = Value::words(join(facts.major, ".", facts.minor));
    memory = Value::whole(static_cast<int64_t>(facts.total_bytes));
  }
  return {{"device", Value::words(device_name(device))},
          {"name", name},
          {"capability", capability},
          {"memory_bytes", memory},
          {"usable", Value::flag(problem.empty())},
          {"problem", Value::words(problem)}};
}

std::string library_path() {
  Dl_info place{};
  if (dladdr(nearside_version(), &place) == 0) return {};
  return std::filesystem::weakly_canonical(place.dli_fname);
}

/// GPU 0 is checked even where there is none, to say why.
std::vector<int> devices_to_check(int asked) {
  if (asked != NEARSIDE_DEVICE_AUTO) return {asked};
  int gpus = 0;
  if (nearside_device_count(&gpus) != NEARSIDE_OK) gpus = 0;
  std::vector<int> devices{NEARSIDE_DEVICE_CPU};
  for (int gpu = 0; gpu < std::max(gpus, 1); ++gpu) devices.push_back(gpu);
  return devices;
}

}  // namespace

void run_info(const Options& options) {
  if (!options.index.empty()) return run_index_info(options);
  Report report{{{"version", Value::words(nearside_version())},
                 {"faiss_interface", Value::words(faiss_get_version())},
                 {"library", Value::words(library_path())},
                 {"compiler", Value::words(NEARSIDE_COMPILER)},
                 {"cuda", Value::words(NEARSIDE_CUDA_VERSION)},
                 {"architectures", Value::words(NEARSIDE_ARCHITECTURES)}},
                "devices"};
  std::string failure;
  for (const int device : devices_to_check(options.device)) {
    const std::string problem = problem_of(device);
    report.table.push_back(describe_device(device, problem));
    const bool needed = device == options.device || device == NEARSIDE_DEVICE_CPU;
    if (needed && !problem.empty()) failure = join(device_name(device), " is not usable: ", problem);
  }
  report.print(options.json);
  if (!failure.empty()) fail(failure);
}

}  // namespace nearside::cli
