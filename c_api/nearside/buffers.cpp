#include "nearside/buffers.h"

#include "c_api/support/buffer_handles.hpp"
#include "gpu/buffers/cursors.hpp"

using namespace nearside;
using namespace nearside::c_api;

namespace {

static_assert(NEARSIDE_BUFFER_PINNED == static_cast<int>(gpu::MemoryKind::pinned) &&
              NEARSIDE_BUFFER_HOST == static_cast<int>(gpu::MemoryKind::host));

using BufferReaderHandle = Holder<Kind::buffer_reader, gpu::RegionReader>;
using BufferWriterHandle = Holder<Kind::buffer_writer, gpu::RegionWriter>;

gpu::RegionReader& unwrap_cursor(const nearside_buffer_reader* reader) {
  return unwrap<BufferReaderHandle>(reader, "reader").value;
}
gpu::RegionWriter& unwrap_cursor(const nearside_buffer_writer* writer) {
  return unwrap<BufferWriterHandle>(writer, "writer").value;
}

template <typename T>
T* checked_bytes(T* pointer, size_t bytes, const char* name) {
  require(pointer != nullptr || bytes == 0, name, " is NULL");
  return pointer;
}

}  // namespace

gpu::Whereabouts c_api::checked_whereabouts(const nearside_buffer_options* options) {
  const nearside_buffer_options given = read_sized(options, "options");
  checked_range(given.kind, 0, NEARSIDE_BUFFER_HOST, "options.kind");
  require(given.use_stream == 0 || given.kind == NEARSIDE_BUFFER_DEVICE, "options.kind is ", given.kind,
          "; only device memory (0) can be bound to a stream");
  require(given.read_only == 0, "options.read_only is set; it is for wrapped memory");
  return {static_cast<gpu::MemoryKind>(given.kind), given.kind == NEARSIDE_BUFFER_HOST ? -1 : given.device,
          stream_in(given, "options")};
}

void c_api::in_order(const nearside_order* order, const std::function<gpu::PointPtr(const gpu::Order&)>& operation) {
  const nearside_order given = read_sized(order, "order");
  require(given.reserved == 0, "order.reserved is ", given.reserved, "; it must be 0");
  checked_bytes(given.wait_for, given.wait_count, "order.wait_for");
  gpu::Order checked{stream_in(given, "order"), {}, given.use_stream != 0 || given.p_done != nullptr};
  for (size_t i = 0; i < given.wait_count; ++i) {
    checked.after.push_back(unwrap<EventHandle>(given.wait_for[i], "an entry of order.wait_for").value);
  }
  std::unique_ptr<EventHandle> done;  // Made first, so that nothing fails once the work is queued.
  if (given.p_done != nullptr)
    done = std::make_unique<EventHandle>(std::in_place, std::make_shared<gpu::Point>(nullptr, -1, nullptr));
  gpu::PointPtr end = operation(checked);
  if (!done) return;
  if (end) done->value = std::move(end);
  *given.p_done = wrap<nearside_event>(done.release());
}

nearside_status nearside_buffer_new(nearside_buffer** p_buffer, FaissStandardGpuResources* resources, size_t bytes,
                                    const nearside_buffer_options* options) {
  return construct_status(p_buffer, "p_buffer", [&] {
    return new_holder<BufferHandle>(
        gpu::Allocation::make(unwrap_resources(resources), bytes, checked_whereabouts(options)));
  });
}

nearside_status nearside_buffer_wrap(nearside_buffer** p_buffer, FaissStandardGpuResources* resources, void* data,
                                     size_t bytes, const nearside_buffer_options* options,
                                     nearside_release_callback release, void* context) {
  return construct_status(p_buffer, "p_buffer", [&] {
    const auto self = unwrap_resources(resources);
    const nearside_buffer_options given = read_sized(options, "options");
    require(bytes <= PTRDIFF_MAX, "bytes is ", bytes, "; it must be at most ", PTRDIFF_MAX);
    gpu::Whereabouts where = gpu::whereabouts_of(*self, checked_bytes(data, bytes, "data"), given.device);
    const auto stream = stream_in(given, "options");
    if (where.kind != gpu::MemoryKind::host) where.stream = stream;
    where.read_only = given.read_only != 0;
    const gpu::Region region = gpu::Allocation::wrap(self, data, bytes, where);
    std::function<void()> notify = [=] { guarded([&] { release(context); }); };
    auto* handle = new_holder<BufferHandle>(region);
    if (release != nullptr) region.owner->release.swap(notify);
    return handle;
  });
}

nearside_status nearside_buffer_slice(nearside_buffer** p_slice, const nearside_buffer* buffer, size_t offset,
                                      size_t bytes) {
  return construct_status(p_slice, "p_slice",
                          [&] { return new_holder<BufferHandle>(unwrap_buffer(buffer).part(offset, bytes)); });
}

void nearside_buffer_free(nearside_buffer* buffer) { destroy<BufferHandle>(buffer, "buffer"); }

nearside_status nearside_buffer_describe(const nearside_buffer* buffer, nearside_buffer_facts* facts) {
  return guarded_status([&] {
    const auto& [owner, where, data, bytes] = unwrap_buffer(buffer);
    const size_t size = size_to_fill(facts, "facts");
    *facts = {size,
              data,
              bytes,
              static_cast<int32_t>(where.kind),
              where.device,
              where.stream ? 1 : 0,
              where.read_only ? 1 : 0,
              where.stream.value_or(nullptr)};
  });
}

nearside_status nearside_buffer_write(nearside_buffer* buffer, size_t offset, const void* from, size_t bytes,
                                      const nearside_order* order) {
  return guarded_status([&] {
    const gpu::Region range = unwrap_buffer(buffer).part(offset, bytes);
    in_order(order, [&](const gpu::Order& when) {
      return gpu::write_region(range, checked_bytes(from, bytes, "from"), when);
    });
  });
}

nearside_status nearside_buffer_read(const nearside_buffer* buffer, size_t offset, void* to, size_t bytes,
                                     const nearside_order* order) {
  return guarded_status([&] {
    const gpu::Region range = unwrap_buffer(buffer).part(offset, bytes);
    in_order(order,
             [&](const gpu::Order& when) { return gpu::read_region(range, checked_bytes(to, bytes, "to"), when); });
  });
}

nearside_status nearside_buffer_copy(nearside_buffer* to, size_t to_offset, const nearside_buffer* from,
                                     size_t from_offset, size_t bytes, const nearside_order* order) {
  return guarded_status([&] {
    const gpu::Region target = unwrap_buffer(to, "to").part(to_offset, bytes, "to_offset");
    const gpu::Region source = unwrap_buffer(from, "from").part(from_offset, bytes, "from_offset");
    in_order(order, [&](const gpu::Order& when) { return gpu::copy_region(target, source, when); });
  });
}

nearside_status nearside_buffer_fill(nearside_buffer* buffer, size_t offset, size_t bytes, const void* pattern,
                                     size_t pattern_bytes, const nearside_order* order) {
  return guarded_status([&] {
    const gpu::Region range = unwrap_buffer(buffer).part(offset, bytes);
    checked_range(pattern_bytes, 1, 128, "pattern_bytes");
    require(bytes % pattern_bytes == 0, "bytes is ", bytes, "; it must be a multiple of ", pattern_bytes);
    const std::span unit(static_cast<const std::byte*>(checked_bytes(pattern, 1, "pattern")), pattern_bytes);
    in_order(order, [&](const gpu::Order& when) { return gpu::fill_region(range, unit, when); });
  });
}

nearside_status nearside_buffer_map(nearside_buffer* buffer, size_t offset, size_t bytes, int access,
                                    const nearside_order* order, void** p_host) {
  return guarded_status([&] {
    void*& host = pointee(p_host, "p_host");
    const gpu::Region range = unwrap_buffer(buffer).part(offset, bytes);
    require(bytes > 0, "bytes is 0; it must be at least 1");
    checked_range(access, 1, NEARSIDE_MAP_READ_WRITE, "access");
    in_order(order, [&](const gpu::Order& when) {
      host = gpu::map_region(range, (access & NEARSIDE_MAP_WRITE) != 0, when);
      return nullptr;
    });
  });
}

nearside_status nearside_buffer_unmap(nearside_buffer* buffer, void* host, const nearside_order* order) {
  return guarded_status([&] {
    in_order(order, [&](const gpu::Order& when) {
      gpu::unmap_region(unwrap_buffer(buffer), host, when);
      return nullptr;
    });
  });
}

nearside_status nearside_buffer_migrate(nearside_buffer* buffer, int device, const nearside_order* order) {
  return guarded_status([&] {
    in_order(order, [&](const gpu::Order& when) { return gpu::migrate_region(unwrap_buffer(buffer), device, when); });
  });
}

nearside_status nearside_buffer_reader_new(nearside_buffer_reader** p_reader, const nearside_buffer* buffer) {
  return construct_status(p_reader, "p_reader", [&] { return new_holder<BufferReaderHandle>(unwrap_buffer(buffer)); });
}

nearside_status nearside_buffer_reader_read(nearside_buffer_reader* reader, void* to, size_t bytes, size_t* p_read) {
  return guarded_status([&] {
    size_t& count = pointee(p_read, "p_read");
    unwrap_cursor(reader).advance(bytes, [&](const gpu::Region& next) {
      gpu::read_region(next, checked_bytes(to, bytes, "to"));
      count = next.size;
    });
  });
}

nearside_status nearside_buffer_reader_slice(nearside_buffer_reader* reader, size_t bytes, nearside_buffer** p_slice) {
  return guarded_status([&] {
    nearside_buffer*& out = pointee(p_slice, "p_slice");
    unwrap_cursor(reader).advance(
        bytes, [&](const gpu::Region& next) { out = wrap<nearside_buffer>(new_holder<BufferHandle>(next)); });
  });
}

nearside_status nearside_buffer_reader_seek(nearside_buffer_reader* reader, size_t position) {
  return guarded_status([&] { unwrap_cursor(reader).seek(position); });
}

nearside_status nearside_buffer_reader_tell(const nearside_buffer_reader* reader, size_t* p_position) {
  return guarded_status([&] { pointee(p_position, "p_position") = unwrap_cursor(reader).tell(); });
}

void nearside_buffer_reader_free(nearside_buffer_reader* reader) { destroy<BufferReaderHandle>(reader, "reader"); }

nearside_status nearside_buffer_writer_new(nearside_buffer_writer** p_writer, nearside_buffer* buffer) {
  return construct_status(p_writer, "p_writer", [&] { return new_holder<BufferWriterHandle>(unwrap_buffer(buffer)); });
}

nearside_status nearside_buffer_writer_set_buffer_size(nearside_buffer_writer* writer, size_t bytes) {
  return guarded_status([&] { unwrap_cursor(writer).set_buffer_size(bytes); });
}

nearside_status nearside_buffer_writer_buffered(const nearside_buffer_writer* writer, size_t* p_buffer_size,
                                                size_t* p_waiting) {
  return guarded_status([&] {
    const gpu::RegionWriter::State state = unwrap_cursor(writer).state();
    if (p_buffer_size != nullptr) *p_buffer_size = state.buffer_size;
    if (p_waiting != nullptr) *p_waiting = state.waiting;
  });
}

nearside_status nearside_buffer_writer_write(nearside_buffer_writer* writer, const void* from, size_t bytes) {
  return guarded_status([&] { unwrap_cursor(writer).write({}, checked_bytes(from, bytes, "from"), bytes); });
}

nearside_status nearside_buffer_writer_write_at(nearside_buffer_writer* writer, size_t position, const void* from,
                                                size_t bytes) {
  return guarded_status([&] { unwrap_cursor(writer).write(position, checked_bytes(from, bytes, "from"), bytes); });
}

nearside_status nearside_buffer_writer_seek(nearside_buffer_writer* writer, size_t position) {
  return guarded_status([&] { unwrap_cursor(writer).write(position, nullptr, 0); });
}

nearside_status nearside_buffer_writer_tell(const nearside_buffer_writer* writer, size_t* p_position) {
  return guarded_status([&] { pointee(p_position, "p_position") = unwrap_cursor(writer).state().position; });
}

nearside_status nearside_buffer_writer_flush(nearside_buffer_writer* writer) {
  return guarded_status([&] { unwrap_cursor(writer).flush(); });
}

void nearside_buffer_writer_free(nearside_buffer_writer* writer) {
  if (auto* handle = try_unwrap<BufferWriterHandle>(writer)) guarded([&] { handle->value.flush(); });
  destroy<BufferWriterHandle>(writer, "writer");
}
