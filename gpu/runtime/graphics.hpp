// The CUDA calls for arrays, texture objects, pitched copies and OpenGL.
#pragma once

#include <cstdint>
#include <span>

#include "gpu/runtime/image_types.hpp"
#include "gpu/runtime/runtime.hpp"

namespace nearside::gpu {

struct ImageLimits {
  Xyz extent{};
  size_t address_alignment = 1;  ///< This and the rest are for an image over a buffer.
  size_t pitch_alignment = 1;
  size_t row_pitch = 0;
};

/// Where texels lie: in a cudaArray_t from `origin` on, or if that is null in rows from `data` on.
struct Texels {
  void* array = nullptr;
  Xyz origin{};
  std::byte* data = nullptr;
  size_t row_pitch = 0;
  size_t slice_pitch = 0;
};

/// A cudaArray_t, or a cudaMipmappedArray_t.
struct ArrayHandle {
  void* handle = nullptr;
  bool mipmapped = false;
};

/// The values are those of the public NEARSIDE_GL_*.
enum class GlKind : int { buffer, texture, renderbuffer };

inline constexpr uint32_t kGlTexture2d = 0x0DE1;
inline constexpr uint32_t kGlTexture3d = 0x806F;
inline constexpr uint32_t kGlTextureRectangle = 0x84F5;
inline constexpr uint32_t kGlTexture2dArray = 0x8C1A;
inline constexpr uint32_t kGlFirstCubeFace = 0x8515;

struct GlSource {
  GlKind kind = GlKind::buffer;
  uint32_t name = 0;
  uint32_t target = 0;  ///< Only a texture has one.
  size_t levels = 1;
  bool read_only = false;

  bool is_cube_face() const { return target >= kGlFirstCubeFace && target < kGlFirstCubeFace + 6; }
};

struct MappedImage {
  ArrayHandle array;
  TexelLayout layout;
  ImageShape shape;
};

/// The rules of Runtime hold here too.
class Graphics {
 public:
  virtual ~Graphics() = default;

  /// For images with the axes of `shape`. The device need not be current.
  virtual ImageLimits limits(int device, const ImageShape& shape, bool over_buffer) = 0;
  /// Mipmapped if the shape has several levels. Surfaces may be made of it.
  virtual void* create_array(const ImageFormat& format, const ImageShape& shape) = 0;
  virtual void destroy_array(ArrayHandle array) noexcept = 0;
  virtual void* level_of(void* mipmapped, size_t level) = 0;

  /// Of the array or, if that is null, of `rows`.
  virtual uint64_t create_texture(ArrayHandle array, const Texels& rows, const ImageFormat& format,
                                  const ImageShape& shape, const Sampling& sampling) = 0;
  virtual void destroy_texture(uint64_t texture) noexcept = 0;
  virtual uint64_t create_surface(void* array) = 0;
  virtual void destroy_surface(uint64_t surface) noexcept = 0;

  /// Queues a copy of a box. With pageable memory it may or may not wait.
  virtual void copy(const Texels& to, const Texels& from, size_t item_bytes, const Xyz& extent, Stream stream) = 0;

  /// Whether an OpenGL context is current on this thread. The members after it need one.
  virtual bool has_gl_context() noexcept = 0;
  virtual int gl_device() = 0;
  virtual void* register_gl(const GlSource& source) = 0;
  virtual void unregister_gl(void* resource) noexcept = 0;
  virtual void map_gl(std::span<void*> resources, Stream stream) = 0;
  virtual void unmap_gl(std::span<void*> resources, Stream stream) = 0;
  virtual std::span<std::byte> mapped_buffer(void* resource) = 0;
  virtual MappedImage mapped_image(void* resource, const GlSource& source) = 0;
};

/// Only a build with CUDA has it. It holds no state.
Graphics& cuda_graphics();

}  // namespace nearside::gpu
