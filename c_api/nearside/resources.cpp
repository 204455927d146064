#include "nearside/resources.h"

#include "c_api/support/arguments.hpp"
#include "c_api/support/resources_handle.hpp"

using namespace nearside;
using namespace nearside::c_api;

namespace {

static_assert(NEARSIDE_MEMORY_HOST == static_cast<int>(Pool::host) && NEARSIDE_MEMORY_HOST + 1 == kPools);
static_assert(NEARSIDE_PURPOSE_BUFFERS == static_cast<int>(Purpose::buffers) && kPurposes <= NEARSIDE_PURPOSE_SLOTS);
static_assert(NEARSIDE_LOG_ERROR == static_cast<int>(LogLevel::error));

nearside_usage to_c(Usage usage) { return {usage.live, usage.peak}; }

nearside_memory_statistics statistics_of(const Accounts& accounts, Pool pool) {
  nearside_memory_statistics memory{accounts.budget(pool), to_c(accounts.usage(pool)), {}};
  for (size_t i = 0; i < kPurposes; ++i) memory.by_purpose[i] = to_c(accounts.usage(pool, static_cast<Purpose>(i)));
  return memory;
}

}  // namespace

nearside_status nearside_device_count(int* p_count) {
  return guarded_status([&] {
    int& count = pointee(p_count, "p_count");
    count = gpu::Resources().device_count();
  });
}

nearside_status nearside_device_describe(int device, nearside_device_facts* facts) {
  return guarded_status([&] {
    nearside_device_facts out{};
    out.size = size_to_fill(facts, "facts");
    const gpu::DeviceFacts card = gpu::Resources().facts(device);
    card.name.copy(out.name, sizeof out.name - 1);
    out.major = card.major;
    out.minor = card.minor;
    out.multiprocessors = card.multiprocessors;
    out.total_bytes = card.total_bytes;
    out.l2_bytes = card.l2_bytes;
    out.shared_bytes_per_block = card.shared_bytes_per_block;
    *facts = out;
  });
}

nearside_status nearside_resources_set_budget(FaissStandardGpuResources* resources, int memory, size_t bytes) {
  return guarded_status([&] {
    const auto self = unwrap_resources(resources);
    require(memory >= 0 && memory < static_cast<int>(kPools), "memory is ", memory, "; it must be 0 to ", kPools - 1);
    self->set_budget(static_cast<Pool>(memory), bytes);
  });
}

nearside_status nearside_resources_trim(FaissStandardGpuResources* resources) {
  return guarded_status([&] { unwrap_resources(resources)->trim(); });
}

nearside_status nearside_resources_statistics(FaissStandardGpuResources* resources, nearside_statistics* statistics) {
  return guarded_status([&] {
    const auto self = unwrap_resources(resources);
    nearside_statistics out{};
    out.size = size_to_fill(statistics, "statistics");
    self->collect_counters();
    const Accounts& accounts = *self->accounts();
    out.device = statistics_of(accounts, Pool::device);
    out.pinned = statistics_of(accounts, Pool::pinned);
    out.host = statistics_of(accounts, Pool::host);
    out.queries = accounts.read(Counter::queries);
    out.batches = accounts.read(Counter::batches);
    out.merged_calls = accounts.read(Counter::merged_calls);
    out.largest_batch = accounts.read(Counter::largest_batch);
    out.queued_ns = accounts.read(Counter::queued_ns);
    out.refused_calls = accounts.read(Counter::refused_calls);
    out.survivors = accounts.read(Counter::survivors);
    out.slow_path_queries = accounts.read(Counter::slow_path_queries);
    out.stack_overflows = accounts.read(Counter::stack_overflows);
    *statistics = out;
  });
}

nearside_status nearside_resources_set_allocator(FaissStandardGpuResources* resources,
                                                 nearside_allocate_callback allocate, nearside_free_callback release,
                                                 void* context) {
  return guarded_status([&] {
    const auto self = unwrap_resources(resources);
    require((allocate == nullptr) == (release == nullptr), allocate == nullptr ? "allocate" : "release",
            " is NULL; give both callbacks or neither");
    if (allocate == nullptr) return self->set_allocator(nullptr);
    const auto take = [=](int device, size_t bytes) {
      const LeafCallback scope("an allocator");
      return allocate(context, device, bytes);
    };
    const auto give_back = [=](int device, void* memory, size_t bytes) {
      const LeafCallback scope("an allocator");
      release(context, device, memory, bytes);
    };
    self->set_allocator(std::make_shared<gpu::Allocator>(gpu::Allocator{take, give_back}));
  });
}

nearside_status nearside_resources_set_log(FaissStandardGpuResources* resources, nearside_log_callback callback,
                                           void* context) {
  return guarded_status([&] {
    const auto self = unwrap<ProviderHandle>(resources, "resources").lent.resources;  // A sink may replace itself.
    if (callback == nullptr) return self->accounts()->set_log(nullptr);
    self->accounts()->set_log([=](LogLevel level, const std::string& text) {
      const LeafCallback scope("a log");
      callback(context, static_cast<int>(level), text.c_str());
    });
  });
}

nearside_status nearside_resources_take_scratch(FaissStandardGpuResources* resources, int device, size_t bytes,
                                                void* stream, void** p_block) {
  return guarded_status([&] {
    const auto self = unwrap_resources(resources);
    void*& block = pointee(p_block, "p_block");
    block = self->lend(device, bytes, stream);
  });
}

nearside_status nearside_resources_return_scratch(FaissStandardGpuResources* resources, void* block) {
  return guarded_status([&] {
    const auto self = unwrap_resources(resources);
    if (block != nullptr) self->take_back(block);
  });
}
