#pragma once

#include <map>
#include <set>

#include "gpu/runtime/graphics.hpp"
#include "tests/gpu/resources/rig.hpp"

namespace nearside::gpu {

/// An array is dense rows in the fake's device memory. A texture or surface object is the address of its first texel.
/// It fails the test if it is used as CUDA forbids or gets wrong, or if anything is left at its end.
class FakeGraphics final : public Graphics {
 public:
  struct GlStorage {
    ImageFormat format;
    ImageShape shape;
    Bytes bytes;
  };

  explicit FakeGraphics(FakeRuntime& runtime) : runtime_(runtime) {}
  ~FakeGraphics() override { EXPECT_EQ(arrays_.size() + objects_.size() + registered.size(), 0); }

  bool gl_context = true;
  std::map<uint32_t, GlStorage> gl_storage;  ///< By name. Only level 0 of a texture is shared.
  std::map<void*, bool> registered;          ///< Whether each is mapped.

  ImageLimits limits(int /*device*/, const ImageShape& /*shape*/, bool /*over_buffer*/) override {
    return {{32'768, 32'768, 2'048}, 256, 32, size_t{1} << 21};
  }
  void* create_array(const ImageFormat& format, const ImageShape& shape) override {
    std::vector<Level> levels(shape.levels);
    for (size_t i = 0; i < levels.size(); ++i) {
      const Xyz extent = shape.extent(i);
      const size_t bytes = extent[0] * extent[1] * extent[2] * format.item_bytes();
      levels[i] = {static_cast<std::byte*>(runtime_.allocate(bytes)), extent, shape};
    }
    void* first = levels.data();
    arrays_[first] = std::move(levels);
    return first;
  }
  void destroy_array(ArrayHandle array) noexcept override {
    const auto found = arrays_.find(array.handle);
    EXPECT_EQ(array.mipmapped, found->second.size() > 1);
    for (const Level& level : found->second) {
      EXPECT_FALSE(objects_.contains(reinterpret_cast<uint64_t>(level.data)));
      runtime_.free(level.data);
    }
    arrays_.erase(found);
  }
  void* level_of(void* mipmapped, size_t level) override { return &arrays_.at(mipmapped).at(level); }

  uint64_t create_texture(ArrayHandle array, const Texels& rows, const ImageFormat& /*format*/,
                          const ImageShape& /*shape*/, const Sampling& sampling) override {
    const ImageShape whole = shape_of(array.handle);
    EXPECT_TRUE(array.mipmapped || whole.layers == 0 || whole.levels == 1);
    EXPECT_TRUE(!array.mipmapped || sampling.normalized);
    return array.handle != nullptr ? create_surface(array.handle)
                                   : *objects_.insert(reinterpret_cast<uint64_t>(rows.data));
  }
  void destroy_texture(uint64_t texture) noexcept override { objects_.erase(objects_.find(texture)); }
  uint64_t create_surface(void* array) override {
    return *objects_.insert(reinterpret_cast<uint64_t>(static_cast<Level*>(array)->data));
  }
  void destroy_surface(uint64_t surface) noexcept override { destroy_texture(surface); }

  void copy(const Texels& to, const Texels& from, size_t item_bytes, const Xyz& extent, Stream stream) override {
    for (const auto& [side, other] : {std::pair(to, from), std::pair(from, to)}) {
      const ImageShape shape = shape_of(side.array);
      EXPECT_TRUE(shape.layers == 0 || other.array == nullptr);
      const bool by_row_pitch = shape.layers > 0 && shape.height == 0 && extent[2] > 1;
      EXPECT_TRUE(!by_row_pitch || other.row_pitch == other.slice_pitch);
    }
    runtime_.enqueue(stream, [=, target = as_rows(to, item_bytes, extent), source = as_rows(from, item_bytes, extent)] {
      for (size_t z = 0; z < extent[2]; ++z) {
        for (size_t y = 0; y < extent[1]; ++y) {
          std::memcpy(target.data + z * target.slice_pitch + y * target.row_pitch,
                      source.data + z * source.slice_pitch + y * source.row_pitch, extent[0] * item_bytes);
        }
      }
    });
  }

  bool has_gl_context() noexcept override { return gl_context; }
  int gl_device() override { return 0; }
  void* register_gl(const GlSource& source) override {
    require(gl_storage.contains(source.name), "name ", source.name, " is not OpenGL's");
    return registered.emplace(&gl_storage[source.name], false).first->first;
  }
  void unregister_gl(void* resource) noexcept override {
    EXPECT_FALSE(registered[resource]);
    registered.erase(resource);
  }
  void map_gl(std::span<void*> resources, Stream /*stream*/) override {
    for (void* resource : resources) EXPECT_FALSE(std::exchange(registered.at(resource), true));
  }
  void unmap_gl(std::span<void*> resources, Stream /*stream*/) override {
    for (void* resource : resources) EXPECT_TRUE(std::exchange(registered.at(resource), false));
  }
  std::span<std::byte> mapped_buffer(void* resource) override {
    EXPECT_TRUE(registered.at(resource));
    return std::as_writable_bytes(std::span(static_cast<GlStorage*>(resource)->bytes));
  }
  MappedImage mapped_image(void* resource, const GlSource& /*source*/) override {
    const GlStorage& storage = *static_cast<GlStorage*>(resource);
    Level& level = gl_levels_[resource] = {mapped_buffer(resource).data(), storage.shape.extent(0), storage.shape};
    return {{&level, false}, storage.format.layout(), storage.shape};
  }

 private:
  struct Level {
    std::byte* data = nullptr;
    Xyz extent{};
    ImageShape shape;  ///< Of the whole array.
  };

  static ImageShape shape_of(const void* array) {
    return array != nullptr ? static_cast<const Level*>(array)->shape : ImageShape{};
  }

  static Texels as_rows(const Texels& texels, size_t item_bytes, const Xyz& extent) {
    if (texels.array == nullptr) return texels;
    const auto& [data, whole, shape] = *static_cast<const Level*>(texels.array);
    for (size_t axis = 0; axis < 3; ++axis) EXPECT_LE(texels.origin[axis] + extent[axis], whole[axis]);
    const size_t row = whole[0] * item_bytes;
    const auto& [x, y, z] = texels.origin;
    return {nullptr, {}, data + (z * whole[1] + y) * row + x * item_bytes, row, row * whole[1]};
  }

  FakeRuntime& runtime_;
  std::map<void*, std::vector<Level>> arrays_;
  std::map<void*, Level> gl_levels_;
  std::multiset<uint64_t> objects_;
};

}  // namespace nearside::gpu
