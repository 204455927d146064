// Operations on images. Each checks its boxes, and returns its completion event if it was only queued, or else null.
#pragma once

#include "gpu/images/image.hpp"

namespace nearside::gpu {

/// The rows start at the start of `from` or `to`, which must hold them all. Ordinary memory makes the call wait.
PointPtr write_image(const Image& image, const ImageBox& box, const Region& from, Pitches pitches, const Order& order);
PointPtr read_image(const Image& image, const ImageBox& box, const Region& to, Pitches pitches, const Order& order);

PointPtr copy_image(const Image& to, ImageBox to_box, const Image& from, ImageBox from_box, const Order& order);
PointPtr fill_image(const Image& image, ImageBox box, std::span<const std::byte> item, const Order& order);

/// Both are complete on return.
void* map_image(Image& image, ImageBox box, Pitches pitches, bool writes, Order order);
void unmap_image(Image& image, const void* host, Order order);

}  // namespace nearside::gpu
