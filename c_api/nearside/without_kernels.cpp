// What the C interface asks of the GPU back end, in a build that has none.
#include "c_api/nearside/shared_index.hpp"
#include "gpu/backend.hpp"

namespace nearside::gpu {

constexpr const char* kNeedsGpu = "index must be on a GPU, and this build has no CUDA";

std::shared_ptr<Resources> resources_of(const Backend& /*backend*/) { return nullptr; }

const Flat& bare_flat(const Index& /*index*/) { fail(Status::unsupported, kNeedsGpu); }

Share share_index(const Index& /*index*/) { fail(Status::unsupported, kNeedsGpu); }

std::shared_ptr<Index> open_index(const std::shared_ptr<Resources>& /*resources*/, std::string_view bytes,
                                  const std::function<std::shared_ptr<Backend>(int)>& /*backend_on*/) {
  const Unsealer checked(bytes, kIndexShare, "bytes is not the share of an index");
  fail(Status::no_device, "this build has no CUDA");
}

}  // namespace nearside::gpu
