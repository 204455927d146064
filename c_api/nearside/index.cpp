// Making indexes from descriptions, and managing their memory and queues.
#include "nearside/index.h"

#include "c_api/support/arguments.hpp"
#include "c_api/support/placement.hpp"
#include "core/advice/advice.hpp"
#include "core/indexes/factory.hpp"
#include "core/indexes/refine.hpp"
#include "faiss/c_api/index_factory_c.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

/// With no `device`, where the environment says.
IndexHandle* new_index(int d, const char* description, FaissMetricType metric, std::optional<int> device,
                       const FaissGpuResourcesProvider* resources) {
  const int dim = checked_dim(d);
  const Recipe recipe = parse_description(&pointee(description, "description"), dim);
  const Metric measure = checked_metric(metric);
  const std::shared_ptr<Backend> backend = device ? make_backend(*device, resources) : default_backend();
  return new IndexHandle(placed_on(device.value_or(NEARSIDE_DEVICE_AUTO), make_index(recipe, backend, measure)));
}

void move_rerank(FaissIndex* index, RefineIndex::Home home, const std::string& folder) {
  Index* layer = &unwrap_index(index);
  require(layer_of<RefineIndex>(*layer) != nullptr, "index neither is nor wraps an RFlat or Refine index");
  while (dynamic_cast<const RefineIndex*>(&layer->engine()) == nullptr) layer = layer->engine().inner().get();
  layer->tend([&](Engine& engine) { static_cast<RefineIndex&>(engine).move_to(home, folder); });
}

}  // namespace

int faiss_index_factory(FaissIndex** p_index, int d, const char* description, FaissMetricType metric) {
  return construct(p_index, "p_index", [&] { return new_index(d, description, metric, std::nullopt, nullptr); });
}

nearside_status nearside_index_new(FaissIndex** p_index, int d, const char* description, FaissMetricType metric,
                                   int device, FaissGpuResourcesProvider* resources) {
  return construct_status(p_index, "p_index", [&] { return new_index(d, description, metric, device, resources); });
}

nearside_status nearside_index_copy(FaissIndex** p_index, const FaissIndex* source, int device,
                                    FaissGpuResourcesProvider* resources) {
  return construct_status(p_index, "p_index", [&] {
    return new IndexHandle(
        placed_on(device, unwrap_index(source, "source").copy_to({make_backend(device, resources)})));
  });
}

nearside_status nearside_index_device(const FaissIndex* index, int* p_device) {
  return guarded_status([&] { pointee(p_device, "p_device") = unwrap_index(index).engine().device(); });
}

nearside_status nearside_index_normalizes(const FaissIndex* index, int* p_normalizes) {
  return guarded_status(
      [&] { pointee(p_normalizes, "p_normalizes") = unwrap_index(index).snapshot()->ranks_by_cosine() ? 1 : 0; });
}

nearside_status nearside_index_estimate(const FaissIndex* index, idx_t n, size_t* p_device_bytes,
                                        size_t* p_host_bytes) {
  return guarded_status([&] {
    const Index& self = unwrap_index(index);
    const Footprint bytes = self.engine().footprint(checked_count(n));
    const bool on_cpu = self.engine().device() == Backend::kCpu;
    if (p_device_bytes != nullptr) *p_device_bytes = on_cpu ? 0 : bytes.backend;
    if (p_host_bytes != nullptr) *p_host_bytes = bytes.host + (on_cpu ? bytes.backend : 0);
  });
}

nearside_status nearside_index_reserve(FaissIndex* index, idx_t n) {
  return guarded_status([&] {
    Index& self = unwrap_index(index);
    if (checked_count(n) == 0) return;
    try {
      self.tend([&](Engine& engine) { engine.reserve(n); });
    } catch (const Error& error) {
      if (!is_shortage(error)) throw;
      std::string advice;
      if_memory_allows([&] { advice = what_would_fit(*self.snapshot(), n); });
      fail(error.status(), error.what(), advice);
    }
  });
}

nearside_status nearside_index_rerank_on_host(FaissIndex* index, int on_host) {
  return guarded_status(
      [&] { move_rerank(index, on_host != 0 ? RefineIndex::Home::host : RefineIndex::Home::device, {}); });
}

nearside_status nearside_index_rerank_in_file(FaissIndex* index, const char* folder) {
  return guarded_status([&] {
    require(pointee(folder, "folder") != '\0', "folder is empty; \".\" is the current one");
    move_rerank(index, RefineIndex::Home::file, folder);
  });
}

nearside_status nearside_index_trim(FaissIndex* index) {
  return guarded_status([&] { unwrap_index(index).trim(); });
}

nearside_status nearside_index_statistics(const FaissIndex* index, nearside_index_counts* counts) {
  return guarded_status([&] {
    const IndexStatistics now = unwrap_index(index).statistics();
    const size_t size = size_to_fill(counts, "counts");
    const auto count = [](int64_t value) { return static_cast<uint64_t>(value); };
    *counts = {size,        count(now.rows), count(now.dead_rows),   count(now.segments),
               now.changes, now.merges,      count(now.merged_rows), now.merges_put_off};
  });
}

nearside_status nearside_index_warm_up(const FaissIndex* index, idx_t n, idx_t k) {
  return guarded_status([&] { unwrap_index(index).warm_up(checked_count(n), checked_k(k)); });
}

nearside_status nearside_index_set_queue_limit(FaissIndex* index, size_t calls) {
  return guarded_status([&] {
    Index& self = unwrap_index(index);
    require(calls > 0, "calls is 0; it must be at least 1");
    self.set_queue_limit(calls);
  });
}
