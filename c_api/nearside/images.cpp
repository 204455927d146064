#include "nearside/images.h"

#include "c_api/support/image_handles.hpp"
#include "gpu/images/image_transfer.hpp"

using namespace nearside;
using namespace nearside::c_api;

namespace {

static_assert(NEARSIDE_ORDER_SRGBA == static_cast<int>(gpu::ChannelOrder::srgba) &&
              NEARSIDE_CHANNEL_FLOAT32 == static_cast<int>(gpu::ChannelType::float32) &&
              NEARSIDE_ADDRESS_MIRROR == static_cast<int>(gpu::Addressing::mirror) &&
              NEARSIDE_MIP_LINEAR == static_cast<int>(gpu::MipFilter::linear));

using SamplerHandle = Holder<Kind::sampler, gpu::Sampler>;

/// Every card that the library runs on has them all.
constexpr auto kImageFormats = [] {
  std::array<nearside_image_format, NEARSIDE_ORDER_SRGBA*(NEARSIDE_CHANNEL_FLOAT32 + 1) + 1> formats{};
  for (int i = 0; i < std::ssize(formats); ++i) {
    formats[i] = {i / (NEARSIDE_CHANNEL_FLOAT32 + 1), i % (NEARSIDE_CHANNEL_FLOAT32 + 1)};
  }
  return formats;
}();

gpu::Image& unwrap_image(const nearside_image* image, const char* name = "image") {
  gpu::Image& found = *unwrap<ImageHandle>(image, name).value;
  found.memory().require_usable();
  return found;
}

gpu::ImageShape shape_in(const nearside_image_options& given) {
  require(given.levels >= 0, "options.levels is ", given.levels, "; it must not be negative");
  return {given.width, given.height, given.depth, given.layers, static_cast<size_t>(std::max(given.levels, 1))};
}

struct GivenRegion {
  explicit GivenRegion(const nearside_image_region* region, const char* name = "region") {
    const nearside_image_region given = read_sized(region, name);
    box = {given.level, std::to_array(given.origin), std::to_array(given.extent)};
    pitches = {given.row_pitch, given.slice_pitch};
  }
  gpu::ImageBox box;
  gpu::Pitches pitches;
};

gpu::Region callers_memory(const gpu::Image& image, const void* data, size_t bytes, const char* name) {
  require(data != nullptr, name, " is NULL");
  gpu::Region region = gpu::callers_region(image.memory(), data);
  region.size = bytes;
  return region;
}

gpu::Region buffer_from(const nearside_buffer* buffer, size_t offset) {
  const gpu::Region& whole = unwrap_buffer(buffer);
  require(offset <= whole.size, "offset is ", offset, "; it must be at most the buffer's ", whole.size);
  return whole.part(offset, whole.size - offset);
}

/// `transfer` is gpu::write_image or gpu::read_image.
void transfer_texels(decltype(gpu::write_image)* transfer, const gpu::Image& image, const nearside_image_region* region,
                     const gpu::Region& rows, const nearside_order* order) {
  const GivenRegion given(region);
  in_order(order, [&](const gpu::Order& when) { return transfer(image, given.box, rows, given.pitches, when); });
}

}  // namespace

gpu::ImageFormat c_api::checked_format(const nearside_image_format& format, const char* name) {
  require(format.order >= 0 && format.order <= NEARSIDE_ORDER_SRGBA, name, ".order is ", format.order,
          "; it must be a NEARSIDE_ORDER_* value");
  require(format.type >= 0 && format.type <= NEARSIDE_CHANNEL_FLOAT32, name, ".type is ", format.type,
          "; it must be a NEARSIDE_CHANNEL_* value");
  require(format.order != NEARSIDE_ORDER_SRGBA || format.type == NEARSIDE_CHANNEL_UNORM8, name,
          " is sRGB, whose channels must be UNORM8");
  return {static_cast<gpu::ChannelOrder>(format.order), static_cast<gpu::ChannelType>(format.type)};
}

nearside_status nearside_image_formats(FaissStandardGpuResources* resources, int device,
                                       const nearside_image_format** p_formats, size_t* p_count) {
  return guarded_status([&] {
    size_t& count = pointee(p_count, "p_count");
    unwrap_resources(resources)->facts(device);
    pointee(p_formats, "p_formats") = kImageFormats.data();
    count = kImageFormats.size();
  });
}

nearside_status nearside_image_item_size(const nearside_image_format* format, size_t* p_bytes) {
  return guarded_status(
      [&] { pointee(p_bytes, "p_bytes") = checked_format(pointee(format, "format"), "format").item_bytes(); });
}

nearside_status nearside_image_new(nearside_image** p_image, FaissStandardGpuResources* resources,
                                   const nearside_image_options* options) {
  return construct_status(p_image, "p_image", [&] {
    const nearside_image_options given = read_sized(&pointee(options, "options"), "options");
    require(given.row_pitch == 0, "options.row_pitch is set; it is for an image over a buffer");
    return new_holder<ImageHandle>(gpu::Image::make(unwrap_resources(resources), given.device,
                                                    checked_format(given.format, "options.format"), shape_in(given)));
  });
}

nearside_status nearside_image_wrap(nearside_image** p_image, const nearside_buffer* buffer,
                                    const nearside_image_options* options) {
  return construct_status(p_image, "p_image", [&] {
    const nearside_image_options given = read_sized(&pointee(options, "options"), "options");
    return new_holder<ImageHandle>(gpu::Image::over(
        unwrap_buffer(buffer), checked_format(given.format, "options.format"), shape_in(given), given.row_pitch));
  });
}

void nearside_image_free(nearside_image* image) { destroy<ImageHandle>(image, "image"); }

nearside_status nearside_image_describe(const nearside_image* image, nearside_image_facts* facts) {
  return guarded_status([&] {
    const gpu::Image& self = unwrap_image(image);
    const auto& [width, height, depth, layers, levels] = self.shape();
    const size_t size = size_to_fill(facts, "facts");
    *facts = {size,
              public_format(self.format()),
              self.memory().where.device,
              static_cast<int32_t>(levels),
              width,
              height,
              depth,
              layers,
              self.row_pitch(),
              self.format().item_bytes(),
              self.bytes(),
              self.memory().where.read_only ? 1 : 0};
  });
}

nearside_status nearside_image_write(nearside_image* image, const nearside_image_region* region, const void* from,
                                     size_t bytes, const nearside_order* order) {
  return guarded_status([&] {
    const gpu::Image& self = unwrap_image(image);
    transfer_texels(gpu::write_image, self, region, callers_memory(self, from, bytes, "from"), order);
  });
}

nearside_status nearside_image_read(const nearside_image* image, const nearside_image_region* region, void* to,
                                    size_t bytes, const nearside_order* order) {
  return guarded_status([&] {
    const gpu::Image& self = unwrap_image(image);
    transfer_texels(gpu::read_image, self, region, callers_memory(self, to, bytes, "to"), order);
  });
}

nearside_status nearside_image_copy_from_buffer(nearside_image* image, const nearside_image_region* region,
                                                const nearside_buffer* buffer, size_t offset,
                                                const nearside_order* order) {
  return guarded_status(
      [&] { transfer_texels(gpu::write_image, unwrap_image(image), region, buffer_from(buffer, offset), order); });
}

nearside_status nearside_image_copy_to_buffer(const nearside_image* image, const nearside_image_region* region,
                                              nearside_buffer* buffer, size_t offset, const nearside_order* order) {
  return guarded_status(
      [&] { transfer_texels(gpu::read_image, unwrap_image(image), region, buffer_from(buffer, offset), order); });
}

nearside_status nearside_image_copy(nearside_image* to, const nearside_image_region* to_region,
                                    const nearside_image* from, const nearside_image_region* from_region,
                                    const nearside_order* order) {
  return guarded_status([&] {
    in_order(order, [&](const gpu::Order& when) {
      return gpu::copy_image(unwrap_image(to, "to"), GivenRegion(to_region, "to_region").box,
                             unwrap_image(from, "from"), GivenRegion(from_region, "from_region").box, when);
    });
  });
}

nearside_status nearside_image_fill(nearside_image* image, const nearside_image_region* region, const void* item,
                                    size_t item_bytes, const nearside_order* order) {
  return guarded_status([&] {
    const gpu::Image& self = unwrap_image(image);
    const gpu::Region texel = callers_memory(self, item, item_bytes, "item");
    require(texel.where.kind != gpu::MemoryKind::device, "item is device memory; it must be the host's");
    in_order(order, [&](const gpu::Order& when) {
      return gpu::fill_image(self, GivenRegion(region).box, {texel.data, texel.size}, when);
    });
  });
}

nearside_status nearside_image_map(nearside_image* image, const nearside_image_region* region, int access,
                                   const nearside_order* order, void** p_host) {
  return guarded_status([&] {
    void*& host = pointee(p_host, "p_host");
    const GivenRegion given(region);
    checked_range(access, 1, NEARSIDE_MAP_READ_WRITE, "access");
    in_order(order, [&](const gpu::Order& when) {
      host = gpu::map_image(unwrap_image(image), given.box, given.pitches, (access & NEARSIDE_MAP_WRITE) != 0, when);
      return nullptr;
    });
  });
}

nearside_status nearside_image_unmap(nearside_image* image, void* host, const nearside_order* order) {
  return guarded_status([&] {
    in_order(order, [&](const gpu::Order& when) {
      gpu::unmap_image(unwrap_image(image), host, when);
      return nullptr;
    });
  });
}

nearside_status nearside_sampler_new(nearside_sampler** p_sampler, FaissStandardGpuResources* resources,
                                     const nearside_sampler_options* options) {
  return construct_status(p_sampler, "p_sampler", [&] {
    const nearside_sampler_options given = read_sized(options, "options");
    const gpu::Sampling sampling{
        given.normalized != 0,
        static_cast<gpu::Addressing>(checked_range(given.addressing, 0, NEARSIDE_ADDRESS_MIRROR, "options.addressing")),
        checked_range(given.filter, 0, NEARSIDE_FILTER_LINEAR, "options.filter") == NEARSIDE_FILTER_LINEAR,
        static_cast<gpu::MipFilter>(checked_range(given.mip_filter, 0, NEARSIDE_MIP_LINEAR, "options.mip_filter"))};
    return new_holder<SamplerHandle>(*unwrap_resources(resources), sampling);
  });
}

nearside_status nearside_sampler_describe(const nearside_sampler* sampler, nearside_sampler_options* options) {
  return guarded_status([&] {
    const auto& [normalized, addressing, linear, mip_filter] =
        unwrap<SamplerHandle>(sampler, "sampler").value.sampling();
    const size_t size = size_to_fill(options, "options");
    *options = {size, normalized ? 1 : 0, static_cast<int32_t>(addressing),
                linear ? NEARSIDE_FILTER_LINEAR : NEARSIDE_FILTER_NEAREST, static_cast<int32_t>(mip_filter)};
  });
}

void nearside_sampler_free(nearside_sampler* sampler) { destroy<SamplerHandle>(sampler, "sampler"); }

nearside_status nearside_image_texture_argument(const nearside_image* image, const nearside_sampler* sampler,
                                                nearside_argument* p_argument) {
  return guarded_status([&] {
    nearside_argument& argument = pointee(p_argument, "p_argument");
    gpu::Sampling sampling;
    if (sampler != nullptr) sampling = unwrap<SamplerHandle>(sampler, "sampler").value.sampling();
    argument = held_argument(image, unwrap_image(image).texture(sampling));
  });
}

nearside_status nearside_image_surface_argument(nearside_image* image, size_t level, nearside_argument* p_argument) {
  return guarded_status([&] {
    nearside_argument& argument = pointee(p_argument, "p_argument");
    argument = held_argument(image, unwrap_image(image).surface(level));
  });
}
