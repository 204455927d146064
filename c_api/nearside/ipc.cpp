#include "nearside/ipc.h"

#include "c_api/nearside/shared_index.hpp"
#include "c_api/support/buffer_handles.hpp"
#include "c_api/support/placement.hpp"
#include "gpu/buffers/share.hpp"

using namespace nearside;
using namespace nearside::c_api;

namespace {

using ShareHandle = Holder<Kind::share, gpu::Share>;

std::string_view share_bytes(const void* bytes, size_t size) {
  require(bytes != nullptr, "bytes is NULL");
  return {static_cast<const char*>(bytes), size};
}

}  // namespace

nearside_status nearside_buffer_share(nearside_share** p_share, const nearside_buffer* buffer) {
  return construct_status(p_share, "p_share",
                          [&] { return new_holder<ShareHandle>(gpu::share_region(unwrap_buffer(buffer))); });
}

nearside_status nearside_index_share(nearside_share** p_share, const FaissIndex* index) {
  return construct_status(p_share, "p_share",
                          [&] { return new_holder<ShareHandle>(gpu::share_index(unwrap_index(index))); });
}

nearside_status nearside_share_bytes(const nearside_share* share, const void** p_bytes, size_t* p_size) {
  return guarded_status([&] {
    const std::string& bytes = unwrap<ShareHandle>(share, "share").value.bytes;
    size_t& size = pointee(p_size, "p_size");
    pointee(p_bytes, "p_bytes") = bytes.data();
    size = bytes.size();
  });
}

void nearside_share_free(nearside_share* share) { destroy<ShareHandle>(share, "share"); }

nearside_status nearside_buffer_open(nearside_buffer** p_buffer, FaissStandardGpuResources* resources,
                                     const void* bytes, size_t size) {
  return construct_status(p_buffer, "p_buffer", [&] {
    return new_holder<BufferHandle>(gpu::open_region(unwrap_resources(resources), share_bytes(bytes, size)));
  });
}

nearside_status nearside_index_open(FaissIndex** p_index, FaissStandardGpuResources* resources, const void* bytes,
                                    size_t size) {
  return construct_status(p_index, "p_index", [&] {
    return new IndexHandle(gpu::open_index(unwrap_resources(resources), share_bytes(bytes, size),
                                           [&](int device) { return make_backend(device, resources); }));
  });
}
