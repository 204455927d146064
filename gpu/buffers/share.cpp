#include "gpu/buffers/share.hpp"

#include "gpu/buffers/transfer.hpp"

namespace nearside::gpu {

void put_origin(Sealer& fields, Resources& resources, int device) {
  resources.device(device);
  fields.put(resources.runtime().interop().process());
  fields.put(resources.runtime().interop().uuid(device));
}

int take_origin(Unsealer& fields, Resources& resources) {
  resources.facts(0);
  Interop& interop = resources.runtime().interop();
  require(fields.take<uint64_t>() != interop.process(), "bytes come from this process; only another can open them");
  const auto uuid = fields.take<Uuid>();
  for (int device = 0; device < resources.device_count(); ++device) {
    if (interop.uuid(device) == uuid) return device;
  }
  fail(Status::no_device, "the share is on a GPU that is not among the ", resources.device_count(), " of this process");
}

void put_memory(Sealer& fields, Resources& resources, int device, std::span<std::byte> memory) {
  fields.put(
      within(resources, device, [&](Runtime& runtime) { return runtime.interop().export_address(memory.data()); }));
  fields.put(memory.size());
}

Region take_memory(Unsealer& fields, const std::shared_ptr<Resources>& resources, int device) {
  const auto address = fields.take<ExportedAddress>();
  const auto bytes = fields.take<size_t>();
  Region region = Allocation::wrap(resources, nullptr, bytes, {MemoryKind::device, device});
  region.owner->exportable = false;
  within(*resources, device, [&](Runtime& runtime) {
    Interop& interop = runtime.interop();
    const auto whole = std::make_shared<std::span<std::byte>>();
    region.owner->release = [&runtime, &interop, device, whole] {
      if (whole->empty() || in_forked_child()) return;
      const DeviceScope scope(runtime, device, std::nothrow);
      interop.close_allocation(whole->data());
    };
    *whole = interop.open_allocation(address);
    fields.expect(address.offset <= whole->size() && bytes <= whole->size() - address.offset,
                  "its range is outside its memory");
    region.data = whole->data() + address.offset;
  });
  return region;
}

Share share_region(const Region& region) {
  if (region.where.kind != MemoryKind::device || region.size == 0 || !region.owner->exportable) {
    fail(Status::unsupported,
         "buffer cannot be shared: it must be device memory that is not empty, and was neither allocated on a stream "
         "nor opened from a share");
  }
  region.owner->uses.wait();
  read_region(region.part(0, 0), nullptr);  // Waits for the buffer's stream, or else for the default streams.
  Sealer fields;
  put_origin(fields, *region.owner->resources, region.where.device);
  put_memory(fields, *region.owner->resources, region.where.device, {region.data, region.size});
  fields.put(uint8_t{region.where.read_only});
  return {fields.seal(kBufferShare), {region.owner}};
}

Region open_region(const std::shared_ptr<Resources>& resources, std::string_view bytes) {
  Unsealer fields(bytes, kBufferShare, "bytes is not the share of a buffer");
  Region region = take_memory(fields, resources, take_origin(fields, *resources));
  region.where.read_only = fields.take<uint8_t>() != 0;
  return region;
}

}  // namespace nearside::gpu
