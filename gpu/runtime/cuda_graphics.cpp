// Graphics on CUDA.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <vector>

#include "gpu/runtime/driver_calls.hpp"
#include "gpu/runtime/graphics.hpp"

// The runtime's header for these needs OpenGL's, which a build should not.
extern "C" {
cudaError_t cudaGLGetDevices(unsigned* count, int* devices, unsigned room, int list);
cudaError_t cudaGraphicsGLRegisterBuffer(cudaGraphicsResource** resource, unsigned buffer, unsigned flags);
cudaError_t cudaGraphicsGLRegisterImage(cudaGraphicsResource** resource, unsigned image, unsigned target,
                                        unsigned flags);
}

namespace nearside::gpu {
namespace {

cudaChannelFormatDesc channels_of(const ImageFormat& format) {
  const auto [channels, bytes, kind] = format.layout();
  const int bits = static_cast<int>(8 * bytes);
  const auto whole = kind == NumberKind::signed_integer ? cudaChannelFormatKindSigned : cudaChannelFormatKindUnsigned;
  return {bits, channels > 1 ? bits : 0, channels > 2 ? bits : 0, channels > 2 ? bits : 0,
          kind == NumberKind::floating ? cudaChannelFormatKindFloat : whole};
}

TexelLayout layout_of(const cudaChannelFormatDesc& channels) {
  TexelLayout layout{0, static_cast<size_t>(channels.x) / 8, NumberKind::unsigned_integer};
  for (const int bits : {channels.x, channels.y, channels.z, channels.w}) layout.channels += bits > 0 ? 1 : 0;
  if (channels.f == cudaChannelFormatKindFloat) layout.kind = NumberKind::floating;
  if (channels.f == cudaChannelFormatKindSigned || (channels.f >= cudaChannelFormatKindSignedNormalized8X1 &&
                                                    channels.f <= cudaChannelFormatKindSignedNormalized16X4)) {
    layout.kind = NumberKind::signed_integer;
  }
  return layout;
}

/// Asks a window-system library that the program has loaded, and loads none.
bool has_current_context(const char* library_name, const char* getter) {
  void* library = dlopen(library_name, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  auto* const get = reinterpret_cast<void* (*)()>(dlsym(library, getter));
  const bool found = get != nullptr && get() != nullptr;
  dlclose(library);
  return found;
}

/// CUDA reports a bad OpenGL object or context with codes that elsewhere mean a lost device or a lack of memory.
template <typename... Parts>
void check_gl(cudaError_t error, const char* call, const Parts&... advice) {
  if (error == cudaErrorInvalidValue || error == cudaErrorInvalidResourceHandle || error == cudaErrorUnknown ||
      error == cudaErrorInvalidGraphicsContext || error == cudaErrorOperatingSystem ||
      error == cudaErrorAlreadyMapped || error == cudaErrorMapBufferObjectFailed) {
    clear_last_error();
    fail(Status::invalid_argument, call, " failed with ", cudaGetErrorName(error), "; ", advice...);
  }
  check_cuda(error, call);
}

class CudaGraphics final : public Graphics {
 public:
  ImageLimits limits(int device, const ImageShape& shape, bool over_buffer) override {
    const auto get = [&](cudaDeviceAttr which) {
      int value = 0;
      check_cuda(cudaDeviceGetAttribute(&value, which, device), "cudaDeviceGetAttribute");
      return static_cast<size_t>(value);
    };
    const auto least = [&](cudaDeviceAttr texture, cudaDeviceAttr surface) {
      return std::min(get(texture), get(surface));
    };
    const bool flat = shape.height == 0;
    const bool mips = shape.levels > 1;
    if (over_buffer) {
      const size_t address = get(cudaDevAttrTextureAlignment);
      if (flat) return {{get(cudaDevAttrMaxTexture1DLinearWidth), 1, 1}, address, 1, SIZE_MAX};
      return {{get(cudaDevAttrMaxTexture2DLinearWidth), get(cudaDevAttrMaxTexture2DLinearHeight), 1},
              address,
              get(cudaDevAttrTexturePitchAlignment),
              get(cudaDevAttrMaxTexture2DLinearPitch)};
    }
    if (shape.layers > 0 && flat) {
      return {{least(cudaDevAttrMaxTexture1DLayeredWidth, cudaDevAttrMaxSurface1DLayeredWidth), 1,
               least(cudaDevAttrMaxTexture1DLayeredLayers, cudaDevAttrMaxSurface1DLayeredLayers)}};
    }
    if (shape.layers > 0) {
      return {{least(cudaDevAttrMaxTexture2DLayeredWidth, cudaDevAttrMaxSurface2DLayeredWidth),
               least(cudaDevAttrMaxTexture2DLayeredHeight, cudaDevAttrMaxSurface2DLayeredHeight),
               least(cudaDevAttrMaxTexture2DLayeredLayers, cudaDevAttrMaxSurface2DLayeredLayers)}};
    }
    if (shape.depth > 0) {
      return {{least(cudaDevAttrMaxTexture3DWidth, cudaDevAttrMaxSurface3DWidth),
               least(cudaDevAttrMaxTexture3DHeight, cudaDevAttrMaxSurface3DHeight),
               least(cudaDevAttrMaxTexture3DDepth, cudaDevAttrMaxSurface3DDepth)}};
    }
    if (flat) {
      return {{least(mips ? cudaDevAttrMaxTexture1DMipmappedWidth : cudaDevAttrMaxTexture1DWidth,
                     cudaDevAttrMaxSurface1DWidth),
               1, 1}};
    }
    return {{least(mips ? cudaDevAttrMaxTexture2DMipmappedWidth : cudaDevAttrMaxTexture2DWidth,
                   cudaDevAttrMaxSurface2DWidth),
             least(mips ? cudaDevAttrMaxTexture2DMipmappedHeight : cudaDevAttrMaxTexture2DHeight,
                   cudaDevAttrMaxSurface2DHeight),
             1}};
  }

  void* create_array(const ImageFormat& format, const ImageShape& shape) override {
    const cudaChannelFormatDesc channels = channels_of(format);
    const cudaExtent extent{shape.width, shape.height, std::max(shape.depth, shape.layers)};
    const unsigned flags = cudaArraySurfaceLoadStore | (shape.layers > 0 ? cudaArrayLayered : 0);
    if (shape.levels > 1) {
      cudaMipmappedArray_t levels = nullptr;
      check_cuda(cudaMallocMipmappedArray(&levels, &channels, extent, shape.levels, flags), "cudaMallocMipmappedArray");
      return levels;
    }
    cudaArray_t array = nullptr;
    check_cuda(cudaMalloc3DArray(&array, &channels, extent, flags), "cudaMalloc3DArray");
    return array;
  }

  void destroy_array(ArrayHandle array) noexcept override {
    release([&] {
      return array.mipmapped ? cudaFreeMipmappedArray(static_cast<cudaMipmappedArray_t>(array.handle))
                             : cudaFreeArray(static_cast<cudaArray_t>(array.handle));
    });
  }

  void* level_of(void* mipmapped, size_t level) override {
    cudaArray_t array = nullptr;
    const cudaError_t error = cudaGetMipmappedArrayLevel(&array, static_cast<cudaMipmappedArray_t>(mipmapped), level);
    if (error == cudaErrorInvalidValue) clear_last_error();
    require(error != cudaErrorInvalidValue, "the texture has no level ", level);
    check_cuda(error, "cudaGetMipmappedArrayLevel");
    return array;
  }

  uint64_t create_texture(ArrayHandle array, const Texels& rows, const ImageFormat& format, const ImageShape& shape,
                          const Sampling& sampling) override {
    cudaResourceDesc source{};
    if (array.mipmapped) {
      source.resType = cudaResourceTypeMipmappedArray;
      source.res.mipmap.mipmap = static_cast<cudaMipmappedArray_t>(array.handle);
    } else if (array.handle != nullptr) {
      source.resType = cudaResourceTypeArray;
      source.res.array.array = static_cast<cudaArray_t>(array.handle);
    } else if (shape.height > 0) {
      source.resType = cudaResourceTypePitch2D;
      source.res.pitch2D = {rows.data, channels_of(format), shape.width, shape.height, rows.row_pitch};
    } else {
      source.resType = cudaResourceTypeLinear;
      source.res.linear = {rows.data, channels_of(format), shape.width * format.item_bytes()};
    }
    constexpr std::array kModes{cudaAddressModeClamp, cudaAddressModeBorder, cudaAddressModeWrap,
                                cudaAddressModeMirror};
    const cudaTextureAddressMode mode = kModes[static_cast<size_t>(sampling.addressing)];
    cudaTextureDesc how{};
    // An axis that the image lacks is clamped, so that no border can be blended in along it.
    how.addressMode[0] = mode;
    how.addressMode[1] = shape.height > 0 ? mode : cudaAddressModeClamp;
    how.addressMode[2] = shape.depth > 0 ? mode : cudaAddressModeClamp;
    how.filterMode = sampling.linear ? cudaFilterModeLinear : cudaFilterModePoint;
    how.readMode = format.is_normalized() ? cudaReadModeNormalizedFloat : cudaReadModeElementType;
    how.sRGB = format.order == ChannelOrder::srgba ? 1 : 0;
    how.normalizedCoords = sampling.normalized ? 1 : 0;
    if (array.mipmapped) {
      how.mipmapFilterMode = sampling.mip_filter == MipFilter::linear ? cudaFilterModeLinear : cudaFilterModePoint;
      how.maxMipmapLevelClamp = sampling.mip_filter == MipFilter::none ? 0 : static_cast<float>(shape.levels - 1);
      how.disableTrilinearOptimization = 1;
    }
    cudaTextureObject_t texture = 0;
    check_cuda(cudaCreateTextureObject(&texture, &source, &how, nullptr), "cudaCreateTextureObject");
    return texture;
  }

  void destroy_texture(uint64_t texture) noexcept override {
    release([&] { return cudaDestroyTextureObject(texture); });
  }

  uint64_t create_surface(void* array) override {
    cudaResourceDesc source{};
    source.resType = cudaResourceTypeArray;
    source.res.array.array = static_cast<cudaArray_t>(array);
    cudaSurfaceObject_t surface = 0;
    check_cuda(cudaCreateSurfaceObject(&surface, &source), "cudaCreateSurfaceObject");
    return surface;
  }

  void destroy_surface(uint64_t surface) noexcept override {
    release([&] { return cudaDestroySurfaceObject(surface); });
  }

  void copy(const Texels& to, const Texels& from, size_t item_bytes, const Xyz& extent, Stream stream) override {
    // CUDA takes the distance between slices only as a number of rows.
    const auto is_ragged = [](const Texels& side) { return !side.array && side.slice_pitch % side.row_pitch != 0; };
    const size_t slices = is_ragged(to) || is_ragged(from) ? 1 : extent[2];
    const size_t row_bytes = extent[0] * item_bytes;
    const bool one_row = extent[1] == 1 && extent[2] == 1;  // Its length or pitch may pass CUDA's limit for a pitch.
    if (one_row && to.array == nullptr && from.array == nullptr) {
      return check_cuda(
          cudaMemcpyAsync(to.data, from.data, row_bytes, cudaMemcpyDefault, static_cast<cudaStream_t>(stream)),
          "cudaMemcpyAsync");
    }
    for (size_t z = 0; z < extent[2]; z += slices) {
      const auto locate = [&](const Texels& side, cudaArray_t& array, cudaPos& origin, cudaPitchedPtr& rows) {
        array = static_cast<cudaArray_t>(side.array);
        if (array != nullptr) {
          origin = {side.origin[0], side.origin[1], side.origin[2] + z};
        } else {
          rows = {side.data + z * side.slice_pitch, one_row ? row_bytes : side.row_pitch, row_bytes,
                  slices == 1 ? extent[1] : side.slice_pitch / side.row_pitch};
        }
      };
      cudaMemcpy3DParms box{};
      locate(to, box.dstArray, box.dstPos, box.dstPtr);
      locate(from, box.srcArray, box.srcPos, box.srcPtr);
      box.extent = {to.array != nullptr || from.array != nullptr ? extent[0] : row_bytes, extent[1], slices};
      box.kind = cudaMemcpyDefault;
      check_cuda(cudaMemcpy3DAsync(&box, static_cast<cudaStream_t>(stream)), "cudaMemcpy3DAsync");
    }
  }

  bool has_gl_context() noexcept override {
    return !exiting && (has_current_context("libEGL.so.1", "eglGetCurrentContext") ||
                        has_current_context("libGLX.so.0", "glXGetCurrentContext") ||
                        has_current_context("libGL.so.1", "glXGetCurrentContext"));
  }

  int gl_device() override {
    constexpr int kListAll = 1;
    unsigned count = 0;
    int device = 0;
    const cudaError_t error = cudaGLGetDevices(&count, &device, 1, kListAll);
    if (error == cudaSuccess && count > 0) return device;
    clear_last_error();
    fail(Status::no_device, "the current OpenGL context is on no GPU that CUDA can use (", cudaGetErrorName(error),
         ")");
  }

  void* register_gl(const GlSource& source) override {
    constexpr unsigned kRenderbuffer = 0x8D41;
    constexpr unsigned kCubeMap = 0x8513;
    cudaGraphicsResource* resource = nullptr;
    if (source.kind == GlKind::buffer) {
      const unsigned flags = source.read_only ? cudaGraphicsRegisterFlagsReadOnly : cudaGraphicsRegisterFlagsNone;
      check_gl(cudaGraphicsGLRegisterBuffer(&resource, source.name, flags), "cudaGraphicsGLRegisterBuffer", "name ",
               source.name, " must be a buffer with storage, of an OpenGL context on this GPU");
      return resource;
    }
    const unsigned texture_target = source.is_cube_face() ? kCubeMap : source.target;
    const unsigned flags =
        source.read_only ? cudaGraphicsRegisterFlagsReadOnly : cudaGraphicsRegisterFlagsSurfaceLoadStore;
    check_gl(cudaGraphicsGLRegisterImage(&resource, source.name,
                                         source.kind == GlKind::texture ? texture_target : kRenderbuffer, flags),
             "cudaGraphicsGLRegisterImage", "name ", source.name,
             " must be of that kind and target, have storage with 1, 2 or 4 channels and one sample, and be of an "
             "OpenGL context on this GPU");
    return resource;
  }

  void unregister_gl(void* resource) noexcept override {
    release([&] { return cudaGraphicsUnregisterResource(static_cast<cudaGraphicsResource*>(resource)); });
  }

  void map_gl(std::span<void*> resources, Stream stream) override {
    check_gl(cudaGraphicsMapResources(static_cast<int>(resources.size()), listed(resources).data(),
                                      static_cast<cudaStream_t>(stream)),
             "cudaGraphicsMapResources", "each object must still exist, with its context current");
  }

  void unmap_gl(std::span<void*> resources, Stream stream) override {
    check_gl(cudaGraphicsUnmapResources(static_cast<int>(resources.size()), listed(resources).data(),
                                        static_cast<cudaStream_t>(stream)),
             "cudaGraphicsUnmapResources", "each object must still exist, with its context current");
  }

  std::span<std::byte> mapped_buffer(void* resource) override {
    void* data = nullptr;
    size_t bytes = 0;
    check_gl(cudaGraphicsResourceGetMappedPointer(&data, &bytes, static_cast<cudaGraphicsResource*>(resource)),
             "cudaGraphicsResourceGetMappedPointer", "the buffer must have storage");
    return {static_cast<std::byte*>(data), bytes};
  }

  MappedImage mapped_image(void* resource, const GlSource& source) override {
    auto* const mapped = static_cast<cudaGraphicsResource*>(resource);
    const bool layered = source.target == kGlTexture2dArray;
    MappedImage image;
    cudaArray_t first = nullptr;
    if (layered || source.levels > 1) {  // A subresource would be one layer of one level.
      cudaMipmappedArray_t levels = nullptr;
      check_gl(cudaGraphicsResourceGetMappedMipmappedArray(&levels, mapped),
               "cudaGraphicsResourceGetMappedMipmappedArray", "the texture must have ", source.levels, " levels");
      image.array = {levels, true};
      first = static_cast<cudaArray_t>(level_of(levels, 0));
    } else {
      const unsigned face = source.is_cube_face() ? source.target - kGlFirstCubeFace : 0;
      check_gl(cudaGraphicsSubResourceGetMappedArray(&first, mapped, face, 0), "cudaGraphicsSubResourceGetMappedArray",
               "the object must have storage at level 0");
      image.array = {first, false};
    }
    cudaChannelFormatDesc channels{};
    cudaExtent extent{};
    unsigned flags = 0;
    check_cuda(cudaArrayGetInfo(&channels, &extent, &flags, first), "cudaArrayGetInfo");
    const size_t z = std::max<size_t>(extent.depth, 1);
    image.layout = layout_of(channels);
    image.shape = {extent.width, std::max<size_t>(extent.height, 1), source.target == kGlTexture3d ? z : 0,
                   layered ? z : 0, source.levels};
    return image;
  }

 private:
  static std::vector<cudaGraphicsResource*> listed(std::span<void*> resources) {
    std::vector<cudaGraphicsResource*> list;
    list.reserve(resources.size());
    for (void* resource : resources) list.push_back(static_cast<cudaGraphicsResource*>(resource));
    return list;
  }
};

}  // namespace

// It is never destroyed, since images may be freed from handlers at exit.
Graphics& cuda_graphics() {
  static auto* const graphics = new CudaGraphics;
  return *graphics;
}

}  // namespace nearside::gpu
