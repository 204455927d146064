#include "nearside/pipes.h"

#include "c_api/support/image_handles.hpp"

using namespace nearside;
using namespace nearside::c_api;

namespace {

gpu::PacketQueue& unwrap_pipe(const nearside_pipe* pipe) {
  LeafCallback::refuse();
  return unwrap<PipeHandle>(pipe, "pipe").value;
}

/// Stores what an operation that is complete on return gives.
void count_in_order(const nearside_order* order, size_t& count, const std::function<size_t(const gpu::Order&)>& step) {
  in_order(order, [&](const gpu::Order& when) {
    count = step(when);
    return nullptr;
  });
}

/// How an index reads the packets of a pipe.
struct PacketRows {
  PacketRows(const gpu::PacketQueue& pipe, const Index& index, const Options& options)
      : packet_bytes(pipe.view().packet_bytes), order{options.call().stream} {
    const Rows rows = options.rows(index, 0, nullptr);
    require(rows.stride == rows.row_bytes(), "options.row_stride is set; a pipe's packets have their own size");
    const size_t with_id = (rows.row_bytes() + sizeof(idx_t) - 1) / sizeof(idx_t) * sizeof(idx_t) + sizeof(idx_t);
    require(packet_bytes == rows.row_bytes() || packet_bytes == with_id, "pipe has packets of ", packet_bytes,
            " bytes; a vector of this index and element type takes ", rows.row_bytes(), ", or with an id ", with_id);
    has_ids = packet_bytes == with_id;
  }

  size_t packet_bytes;
  gpu::Order order;
  bool has_ids = false;
};

}  // namespace

nearside_status nearside_pipe_new(nearside_pipe** p_pipe, FaissStandardGpuResources* resources, int device,
                                  size_t packet_bytes, size_t capacity) {
  return construct_status(p_pipe, "p_pipe", [&] {
    return new_holder<PipeHandle>(unwrap_resources(resources), device, packet_bytes, capacity);
  });
}

void nearside_pipe_free(nearside_pipe* pipe) { destroy<PipeHandle>(pipe, "pipe"); }

nearside_status nearside_pipe_describe(const nearside_pipe* pipe, nearside_pipe_facts* facts) {
  return guarded_status([&] {
    const gpu::PacketQueue& self = unwrap_pipe(pipe);
    const size_t size = size_to_fill(facts, "facts");
    *facts = {size, self.view().packet_bytes, self.view().capacity, self.memory().where.device};
  });
}

nearside_status nearside_pipe_argument(nearside_pipe* pipe, nearside_argument* p_argument) {
  return guarded_status([&] { pointee(p_argument, "p_argument") = held_argument(pipe, unwrap_pipe(pipe).view()); });
}

nearside_status nearside_pipe_count(nearside_pipe* pipe, const nearside_order* order, size_t* p_count) {
  return guarded_status([&] {
    count_in_order(order, pointee(p_count, "p_count"),
                   [&](const gpu::Order& when) { return unwrap_pipe(pipe).count(when); });
  });
}

nearside_status nearside_pipe_write(nearside_pipe* pipe, const void* packets, size_t count, const nearside_order* order,
                                    size_t* p_written) {
  return guarded_status([&] {
    require(packets != nullptr || count == 0, "packets is NULL");
    count_in_order(order, pointee(p_written, "p_written"),
                   [&](const gpu::Order& when) { return unwrap_pipe(pipe).write(packets, count, when); });
  });
}

nearside_status nearside_pipe_read(nearside_pipe* pipe, void* packets, size_t most, const nearside_order* order,
                                   size_t* p_read) {
  return guarded_status([&] {
    require(packets != nullptr || most == 0, "packets is NULL");
    count_in_order(order, pointee(p_read, "p_read"),
                   [&](const gpu::Order& when) { return unwrap_pipe(pipe).read(packets, most, when); });
  });
}

nearside_status nearside_pipe_add(nearside_pipe* pipe, FaissIndex* index, size_t most,
                                  const nearside_call_options* options, size_t* p_added) {
  return guarded_status([&] {
    size_t& added = pointee(p_added, "p_added");
    gpu::PacketQueue& queue = unwrap_pipe(pipe);
    Index& self = unwrap_index(index);
    const Options given(options);
    const PacketRows layout(queue, self, given);
    added = queue.consume(most, layout.order, [&](const gpu::Region& packets, size_t count) {
      Rows rows = given.rows_to_store(self, static_cast<idx_t>(count), packets.data);
      if (count == 0) return;
      rows.stride = layout.packet_bytes;
      std::vector<idx_t> ids(layout.has_ids ? count : 0);
      if (layout.has_ids) queue.read_ids(packets, ids.data(), layout.order);
      self.add(rows, layout.has_ids ? ids.data() : nullptr, given.call());
    });
  });
}

nearside_status nearside_pipe_search(nearside_pipe* pipe, const FaissIndex* index, size_t most, idx_t k,
                                     float* distances, idx_t* labels, idx_t* ids, const nearside_call_options* options,
                                     size_t* p_searched) {
  return guarded_status([&] {
    size_t& searched = pointee(p_searched, "p_searched");
    gpu::PacketQueue& queue = unwrap_pipe(pipe);
    const Index& self = unwrap_index(index);
    const Options given(options);
    const PacketRows layout(queue, self, given);
    require(ids == nullptr || layout.has_ids, "ids is set, but the pipe's packets have no id");
    searched = queue.consume(most, layout.order, [&](const gpu::Region& packets, size_t count) {
      const auto n = static_cast<idx_t>(count);
      Search search = given.search(self, n, packets.data, k, distances, labels);
      if (count == 0) return;
      search.queries.stride = layout.packet_bytes;
      if (ids != nullptr) queue.read_ids(packets, ids, layout.order);
      self.search(search, given.selection(n));
    });
  });
}
