#include "gpu/images/image.hpp"

#include <bit>

namespace nearside::gpu {
namespace {

size_t texel_bytes(const ImageFormat& format, const ImageShape& shape) {
  size_t texels = 0;
  for (size_t level = 0; level < shape.levels; ++level) {
    const Xyz extent = shape.extent(level);
    texels += extent[0] * extent[1] * extent[2];
  }
  return texels * format.item_bytes();
}

/// Refuses a shape that makes no sense, or is past the device's limits, which it returns.
ImageLimits check_shape(Resources& resources, int device, const ImageShape& shape, bool over_buffer) {
  require(shape.width > 0, "options.width is 0; it must be at least 1");
  require(shape.depth == 0 || shape.height > 0, "options.depth is set, but options.height is 0");
  require(shape.depth == 0 || shape.layers == 0, "options.depth and options.layers are set; a 3D image has no layers");
  const size_t most_levels = std::bit_width(std::max({shape.width, shape.height, shape.depth}));
  require(shape.levels <= most_levels, "options.levels is ", shape.levels, "; an image of this size has at most ",
          most_levels);
  resources.facts(device);
  const ImageLimits limits = resources.runtime().interop().graphics().limits(device, shape, over_buffer);
  const Xyz extent = shape.extent(0);
  const std::array names{"width", "height", shape.layers > 0 ? "layers" : "depth"};
  for (size_t axis = 0; axis < 3; ++axis) {
    require(extent[axis] <= limits.extent[axis], "options.", names[axis], " is ", extent[axis],
            "; for this kind of image the device allows at most ", limits.extent[axis]);
  }
  return limits;
}

}  // namespace

Sampler::Sampler(const Resources& resources, const Sampling& sampling) : sampling_(sampling) {
  require(sampling.normalized || sampling.addressing < Addressing::repeat,
          "options.addressing repeats or mirrors, which needs normalised coordinates");
  require(sampling.normalized || sampling.mip_filter == MipFilter::none,
          "options.mip_filter is set, which needs normalised coordinates");
  charge_ = Charge(resources.accounts(), Pool::host, Purpose::buffers, sizeof(Sampler));
}

std::shared_ptr<Image> Image::make(const std::shared_ptr<Resources>& resources, int device, const ImageFormat& format,
                                   const ImageShape& shape) {
  check_shape(*resources, device, shape, false);
  Graphics& graphics = resources->runtime().interop().graphics();
  const bool mipmapped = shape.levels > 1;
  void* array = nullptr;
  const Region memory = Allocation::make_opaque(
      resources, device, texel_bytes(format, shape),
      [&] { return array = resources->runtime().interop().graphics().create_array(format, shape); },
      [&graphics, mipmapped](void* made) {
        graphics.destroy_array({made, mipmapped});
      });
  return std::make_shared<Image>(memory, ArrayHandle{array, mipmapped}, format, shape);
}

std::shared_ptr<Image> Image::over(const Region& buffer, const ImageFormat& format, const ImageShape& shape,
                                   size_t row_pitch) {
  require(buffer.where.kind == MemoryKind::device, "buffer is not device memory");
  require(shape.depth == 0 && shape.layers == 0 && shape.levels == 1,
          "an image over a buffer has no depth, layers or mip levels");
  const ImageLimits limits = check_shape(*buffer.owner->resources, buffer.where.device, shape, true);
  const size_t row_bytes = shape.width * format.item_bytes();
  if (row_pitch == 0) row_pitch = row_bytes;
  require(row_pitch >= row_bytes && row_pitch <= limits.row_pitch && row_pitch % limits.pitch_alignment == 0,
          "options.row_pitch is ", row_pitch, "; it must be a multiple of ", limits.pitch_alignment, " from ",
          row_bytes, " to ", limits.row_pitch);
  if (shape.height == 0) row_pitch = row_bytes;
  require(reinterpret_cast<uintptr_t>(buffer.data) % limits.address_alignment == 0, "buffer is at ", buffer.data,
          "; an image needs a multiple of ", limits.address_alignment);
  const size_t needed = row_pitch * shape.extent(0)[1];
  require(needed <= buffer.size, "buffer has ", buffer.size, " bytes; the image needs ", needed);
  return std::make_shared<Image>(buffer.part(0, needed), ArrayHandle{}, format, shape, row_pitch);
}

Image::Image(Region memory, ArrayHandle array, const ImageFormat& format, const ImageShape& shape, size_t row_pitch)
    : memory_(std::move(memory)), array_(array), format_(format), shape_(shape), row_pitch_(row_pitch) {
  if (!array.mipmapped) {
    levels_ = {array.handle};
    return;
  }
  within(*memory_.owner->resources, memory_.where.device, [&](Runtime& runtime) {
    while (levels_.size() < shape.levels) {
      levels_.push_back(runtime.interop().graphics().level_of(array.handle, levels_.size()));
    }
  });
}

size_t Image::bytes() const { return texel_bytes(format_, shape_); }

ImageBox Image::checked(ImageBox box, const char* name) const {
  require(box.level < shape_.levels, name, ".level is ", box.level, "; it must be below ", shape_.levels);
  const Xyz whole = shape_.extent(box.level);
  const bool rest = box.extent == Xyz{};
  for (size_t axis = 0; axis < 3; ++axis) {
    require(box.origin[axis] < whole[axis], name, ".origin[", axis, "] is ", box.origin[axis], "; it must be below ",
            whole[axis]);
    const size_t left = whole[axis] - box.origin[axis];
    if (rest) box.extent[axis] = left;
    require(box.extent[axis] >= 1 && box.extent[axis] <= left, name, ".extent[", axis, "] is ", box.extent[axis],
            "; from that origin it must be from 1 to ", left);
  }
  return box;
}

Texels Image::texels(const ImageBox& box) const {
  if (array_.handle != nullptr) return {levels_[box.level], box.origin};
  std::byte* first = memory_.data + box.origin[1] * row_pitch_ + box.origin[0] * format_.item_bytes();
  return {nullptr, {}, first, row_pitch_, memory_.size};
}

template <typename Key, typename Create>
const uint64_t& Image::find_or_create(std::map<Key, uint64_t>& objects, const Key& key, const Create& create) {
  refuse_forked_child();
  const Gate::Pass pass = memory_.pass();
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = objects.try_emplace(key);
  uint64_t& object = entry->second;
  if (!is_new) return object;
  try {
    within(*memory_.owner->resources, memory_.where.device, [&](Runtime& runtime) {
      graphics_ = &runtime.interop().graphics();
      object = create();
    });
  } catch (const std::exception&) {
    objects.erase(entry);
    throw;
  }
  return object;
}

const uint64_t& Image::texture(const Sampling& sampling) {
  require(!format_.is_integer() || (!sampling.linear && sampling.mip_filter != MipFilter::linear),
          "sampler filters linearly, which the image's integer channels do not allow");
  require(array_.handle != nullptr || shape_.height > 0 || sampling == Sampling{},
          "a 1D image over a buffer is read by index, so it takes only the default sampler");
  // A texture of just the first level of a layered array finds the later layers in the wrong place (driver 580).
  const bool all_levels = array_.mipmapped && (sampling.mip_filter != MipFilter::none || shape_.layers > 0);
  require(!all_levels || sampling.normalized,
          "a layered image that has mip levels or is OpenGL's needs a sampler with normalised coordinates");
  return find_or_create(textures_, sampling, [&] {
    return graphics_->create_texture(all_levels ? array_ : ArrayHandle{levels_[0], false}, texels({}), format_, shape_,
                                     sampling);
  });
}

const uint64_t& Image::surface(size_t level) {
  require(array_.handle != nullptr, "an image over a buffer has no surface; pass the kernel its buffer");
  require(level < shape_.levels, "level is ", level, "; it must be below ", shape_.levels);
  require(!memory_.where.read_only, "the image is read-only");
  return find_or_create(surfaces_, level, [&] { return graphics_->create_surface(levels_[level]); });
}

void Image::destroy_objects() noexcept {
  if (in_forked_child()) return;
  const std::lock_guard lock(mutex_);
  if (graphics_ == nullptr) return;
  memory_.owner->uses.wait_quietly();
  const DeviceScope scope(memory_.owner->resources->runtime(), memory_.where.device, std::nothrow);
  for (const auto& [sampling, object] : textures_) graphics_->destroy_texture(object);
  for (const auto& [level, object] : surfaces_) graphics_->destroy_surface(object);
  graphics_ = nullptr;
}

}  // namespace nearside::gpu
