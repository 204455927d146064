// Resources, events, buffers and shares.
#include <algorithm>

#include "calls.hpp"

namespace nearside::python {
namespace {

/// Queues an operation on `stream`. With none it is complete on return.
template <typename Function, typename... Arguments>
void queue(std::optional<Address> stream, Function function, Arguments... arguments) {
  auto order = sized<nearside_order>();
  order.use_stream = stream.has_value() ? 1 : 0;
  order.stream = at(stream.value_or(0));
  call(function, arguments..., &order);
}

nb::tuple to_tuple(const nearside_memory_statistics& memory) {
  nb::list purposes;
  for (const nearside_usage& usage : memory.by_purpose) {
    purposes.append(nb::make_tuple(usage.live_bytes, usage.peak_bytes));
  }
  return nb::make_tuple(memory.budget_bytes, memory.total.live_bytes, memory.total.peak_bytes, purposes);
}

nb::tuple statistics(Handle* resources) {
  auto all = sized<nearside_statistics>();
  call(nearside_resources_statistics, Lent(resources), &all);
  nb::dict counts;
  counts["queries"] = all.queries;
  counts["batches"] = all.batches;
  counts["merged_calls"] = all.merged_calls;
  counts["largest_batch"] = all.largest_batch;
  counts["queued_ns"] = all.queued_ns;
  counts["refused_calls"] = all.refused_calls;
  counts["survivors"] = all.survivors;
  counts["slow_path_queries"] = all.slow_path_queries;
  counts["stack_overflows"] = all.stack_overflows;
  return nb::make_tuple(to_tuple(all.device), to_tuple(all.pinned), to_tuple(all.host), counts);
}

void bind_resources(nb::module_& m) {
  m.def("device_count", [] { return fetch<int>(nearside_device_count); });
  m.def("device_facts", [](int device) {
    auto facts = sized<nearside_device_facts>();
    call(nearside_device_describe, device, &facts);
    return nb::make_tuple(nb::str(facts.name), facts.major, facts.minor, facts.multiprocessors, facts.total_bytes,
                          facts.l2_bytes, facts.shared_bytes_per_block);
  });
  m.def("resources_new", [] { return make<faiss_StandardGpuResources_free>(faiss_StandardGpuResources_new); });
  m.def("resources_set_budget", [](Handle* resources, int memory, size_t bytes) {
    call(nearside_resources_set_budget, Lent(resources), memory, bytes);
  });
  m.def("resources_trim", [](Handle* resources) { call(nearside_resources_trim, Lent(resources)); });
  m.def("resources_statistics", statistics);
  m.def("resources_context", [](Handle* resources, int device) {
    return address_of(fetch<void*>(nearside_resources_context, Lent(resources), device));
  });
  m.def("resources_synchronize",
        [](Handle* resources, int device) { call(nearside_resources_synchronize, Lent(resources), device); });
  m.def("resources_allocated", [](Handle* resources, int device) {
    size_t buffers = 0;
    size_t available = 0;
    call(nearside_resources_allocated, Lent(resources), device, &buffers, &available);
    return nb::make_tuple(buffers, available);
  });
  m.def("resources_spare_stream", [](Handle* resources, int device) {
    auto* lent = fetch<FaissGpuResources*>(faiss_GpuResourcesProvider_getResources, Lent(resources));
    return address_of(fetch<cudaStream_t>(faiss_GpuResources_getAsyncCopyStream, lent, device));
  });
}

void bind_events(nb::module_& m) {
  m.def("event_record", [](Handle* resources, int device, Address stream) {
    return make<nearside_event_free>(nearside_event_record, Lent(resources), device, at(stream));
  });
  m.def("event_poll", [](Handle* event) { return fetch<int>(nearside_event_poll, Lent(event)) != 0; });
  m.def("event_wait", [](Handle* event) { call(nearside_event_wait, Lent(event)); });
  m.def("event_precede", [](Handle* event, Address stream) { call(nearside_event_precede, Lent(event), at(stream)); });
}

void bind_buffers(nb::module_& m) {
  using Stream = std::optional<Address>;
  m.def("buffer_new", [](Handle* resources, size_t bytes, int kind, int device, Stream stream) {
    auto options = sized<nearside_buffer_options>();
    options.kind = kind;
    options.device = device;
    options.use_stream = stream.has_value() ? 1 : 0;
    options.stream = at(stream.value_or(0));
    return make<nearside_buffer_free>(nearside_buffer_new, Lent(resources), bytes, &options);
  });
  m.def("buffer_wrap", [](Handle* resources, Address data, size_t bytes, int device) {
    auto options = sized<nearside_buffer_options>();
    options.device = std::max(device, 0);  // Pinned and managed memory report no device.
    return make<nearside_buffer_free>(nearside_buffer_wrap, Lent(resources), at(data), bytes, &options, nullptr,
                                      nullptr);
  });
  m.def("buffer_slice", [](Handle* buffer, size_t offset, size_t bytes) {
    return make<nearside_buffer_free>(nearside_buffer_slice, Lent(buffer), offset, bytes);
  });
  m.def("buffer_facts", [](Handle* buffer) {
    auto facts = sized<nearside_buffer_facts>();
    call(nearside_buffer_describe, Lent(buffer), &facts);
    return nb::make_tuple(address_of(facts.data), facts.bytes, facts.kind, facts.device, facts.read_only != 0);
  });
  m.def("buffer_copy", [](Handle* to, size_t to_offset, Handle* from, size_t from_offset, size_t bytes, Stream stream) {
    queue(stream, nearside_buffer_copy, Lent(to), to_offset, Lent(from), from_offset, bytes);
  });
  m.def("buffer_fill", [](Handle* buffer, size_t offset, size_t bytes, const nb::bytes& pattern, Stream stream) {
    queue(stream, nearside_buffer_fill, Lent(buffer), offset, bytes, pattern.data(), pattern.size());
  });
  m.def("buffer_migrate", [](Handle* buffer, int device, Stream stream) {
    queue(stream, nearside_buffer_migrate, Lent(buffer), device);
  });
}

void bind_shares(nb::module_& m) {
  m.def("buffer_share", [](Handle* buffer) { return make<nearside_share_free>(nearside_buffer_share, Lent(buffer)); });
  m.def("index_share", [](Handle* index) { return make<nearside_share_free>(nearside_index_share, Lent(index)); });
  m.def("share_bytes", [](Handle* share) {
    const void* bytes = nullptr;
    const auto size = fetch<size_t>(nearside_share_bytes, Lent(share), &bytes);
    return nb::bytes(bytes, size);
  });
  m.def("buffer_open", [](Handle* resources, const nb::bytes& share) {
    return make<nearside_buffer_free>(nearside_buffer_open, Lent(resources), share.data(), share.size());
  });
  m.def("index_open", [](Handle* resources, const nb::bytes& share) {
    return make<faiss_Index_free>(nearside_index_open, Lent(resources), share.data(), share.size());
  });
}

}  // namespace

void bind_memory(nb::module_& module) {
  bind_resources(module);
  bind_events(module);
  bind_buffers(module);
  bind_shares(module);
}

}  // namespace nearside::python
