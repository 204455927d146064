// The handles of images and pipes, which kernels take as arguments.
#pragma once

#include "c_api/support/buffer_handles.hpp"
#include "gpu/buffers/pipe.hpp"
#include "gpu/images/image.hpp"
#include "nearside/images.h"

namespace nearside::c_api {

using ImageHandle = Holder<Kind::image, std::shared_ptr<gpu::Image>>;
using PipeHandle = Holder<Kind::pipe, gpu::PacketQueue>;

gpu::ImageFormat checked_format(const nearside_image_format& format, const char* name);

inline nearside_image_format public_format(const gpu::ImageFormat& format) {
  return {static_cast<int32_t>(format.order), static_cast<int32_t>(format.type)};
}

/// An argument that has both a handle, of an image or a pipe, and the value that the kernel gets.
template <typename Value>
nearside_argument held_argument(const void* handle, const Value& value) {
  return {static_cast<const nearside_buffer*>(handle), &value, sizeof value};
}

}  // namespace nearside::c_api
