// The handles of events and buffers, and the arguments that their calls share.
#pragma once

#include "c_api/support/arguments.hpp"
#include "c_api/support/resources_handle.hpp"
#include "gpu/buffers/transfer.hpp"
#include "nearside/buffers.h"

namespace nearside::c_api {

using EventHandle = Holder<Kind::event, gpu::PointPtr>;
using BufferHandle = Holder<Kind::buffer, gpu::Region>;

inline const gpu::Region& unwrap_buffer(const nearside_buffer* buffer, const char* name = "buffer") {
  const gpu::Region& region = unwrap<BufferHandle>(buffer, name).value;
  region.require_usable();
  return region;
}

gpu::Whereabouts checked_whereabouts(const nearside_buffer_options* options);
/// Runs an operation on the stream and after the events that `order` names, and stores its event in p_done.
void in_order(const nearside_order* order, const std::function<gpu::PointPtr(const gpu::Order&)>& operation);

}  // namespace nearside::c_api
