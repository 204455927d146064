// Images, pipes and OpenGL through the C interface, over the fake runtime or a GPU.
#pragma once

// clang-format off
#include "tests/gpu/images/pipe_on_host.hpp"
// clang-format on

#include "tests/gpu/buffers/fixture.hpp"
#include "tests/gpu/images/fake_graphics.hpp"

namespace nearside::gpu {

using ScopedImage = Scoped<nearside_image, nearside_image_free>;
using ScopedSampler = Scoped<nearside_sampler, nearside_sampler_free>;
using ScopedPipe = Scoped<nearside_pipe, nearside_pipe_free>;
using ScopedKernel = Scoped<nearside_kernel, nearside_kernel_free>;
using ScopedProgram = Scoped<nearside_program, nearside_program_free>;

inline nearside_image_options options_for(const ImageShape& shape, nearside_image_format format = {}) {
  return {sizeof(nearside_image_options),
          format,
          0,
          static_cast<int32_t>(shape.levels),
          shape.width,
          shape.height,
          shape.depth,
          shape.layers,
          0};
}

inline nearside_image_region box_at(const Xyz& origin, const Xyz& extent = {}, size_t level = 0) {
  return {sizeof(nearside_image_region),     level, {origin[0], origin[1], origin[2]},
          {extent[0], extent[1], extent[2]}, 0,     0};
}

inline size_t volume(const Xyz& extent) { return extent[0] * extent[1] * extent[2]; }

template <typename T>
nearside_argument by_value(const T& value) {
  return {nullptr, &value, sizeof value};
}

template <typename T>
Bytes as_bytes(const std::vector<T>& values) {
  const auto* first = reinterpret_cast<const uint8_t*>(values.data());
  return {first, first + values.size() * sizeof(T)};
}

template <typename T>
std::vector<T> as_values(const Bytes& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

class WithGraphics : public Pipeline {
 protected:
  WithGraphics() { interop.borrowed_graphics = &graphics; }

  ScopedImage make_image(const ImageShape& shape, nearside_image_format format = {}) {
    const nearside_image_options options = options_for(shape, format);
    ScopedImage image;
    EXPECT_OK(nearside_image_new(image, resources, &options));
    return image;
  }
  /// Over a buffer of its own, with rows that are padded.
  ScopedImage make_wrapped(const ImageShape& shape, nearside_image_format format = {}) {
    nearside_image_options options = options_for(shape, format);
    options.row_pitch = (shape.width * item_size(format) / 32 + 2) * 32;
    ScopedImage image;
    EXPECT_OK(nearside_image_wrap(image, make(options.row_pitch * shape.extent(0)[1]), &options));
    return image;
  }
  static size_t item_size(nearside_image_format format) {
    size_t bytes = 0;
    EXPECT_OK(nearside_image_item_size(&format, &bytes));
    return bytes;
  }
  std::span<const nearside_image_format> all_formats() const {
    const nearside_image_format* formats = nullptr;
    size_t count = 0;
    EXPECT_OK(nearside_image_formats(resources, 0, &formats, &count));
    return {formats, count};
  }
  static nearside_image_facts image_facts(const nearside_image* image) {
    auto found = sized<nearside_image_facts>();
    EXPECT_OK(nearside_image_describe(image, &found));
    return found;
  }
  static Bytes texels_of(const nearside_image* image, size_t level = 0, const nearside_order* order = nullptr) {
    const nearside_image_facts is = image_facts(image);
    Bytes bytes(volume(ImageShape{is.width, is.height, is.depth, is.layers}.extent(level)) * is.item_bytes);
    const nearside_image_region region = box_at({}, {}, level);
    EXPECT_OK(nearside_image_read(image, &region, bytes.data(), bytes.size(), order));
    return bytes;
  }
  static void set_texels(nearside_image* image, const Bytes& bytes, size_t level = 0) {
    const nearside_image_region region = box_at({}, {}, level);
    EXPECT_OK(nearside_image_write(image, &region, bytes.data(), bytes.size(), nullptr));
  }

  /// On a GPU, the kernel `custom` of the source. The fake runs `interop.custom` instead.
  ScopedKernel custom_kernel(const char* source) {
    ScopedProgram program;
    ScopedKernel kernel;
    EXPECT_OK(GetParam() ? nearside_program_compile(program, source, nullptr)
                         : nearside_program_load(program, ".version", 8));
    EXPECT_OK(nearside_kernel_new(kernel, program, "custom", resources, 0));
    return kernel;
  }
  static nearside_status launch(const nearside_kernel* kernel, uint32_t blocks, uint32_t threads,
                                std::initializer_list<nearside_argument> arguments,
                                const nearside_order* order = nullptr) {
    const nearside_launch shape{sizeof shape, {blocks}, {threads}, 0, arguments.begin(), arguments.size()};
    return nearside_kernel_launch(kernel, &shape, order);
  }

  /// Runs `attempt` with each call of the runtime failing in turn, and last with none. It returns whether it failed.
  /// `check` follows, and gets that. The rig checks at its end that nothing leaked.
  template <typename Attempt, typename Check>
  void fail_each_call(const Attempt& attempt, const Check& check) {
    for (int64_t spared = 0; (spared == 0 || rig->counted->has_failed()) && !HasFailure(); ++spared) {
      SCOPED_TRACE(spared);
      rig->counted->fail_after(spared);
      const bool failed = attempt();
      rig->counted->disarm();
      EXPECT_TRUE(!failed || rig->counted->has_failed()) << faiss_get_last_error();
      check(failed);
    }
  }

  FakeGraphics graphics{*fake};
};

inline std::string runtime_name(const testing::TestParamInfo<bool>& each) { return each.param ? "gpu" : "fake"; }

}  // namespace nearside::gpu
