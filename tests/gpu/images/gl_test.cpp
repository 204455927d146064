// OpenGL's objects. On a GPU they come from a headless EGL context; without one these tests are skipped, or with
// NEARSIDE_REQUIRE_GL=1 fail.
#include "tests/gpu/images/fixture.hpp"
#include "tests/gpu/images/headless_gl.hpp"

namespace nearside::gpu {
namespace {

using ScopedGl = Scoped<nearside_gl_object, nearside_gl_free>;
using Gl = HeadlessGl;

class Sharing : public WithGraphics {
 protected:
  void SetUp() override {
    WithGraphics::SetUp();
    if (!GetParam() || IsSkipped() || HasFailure() || gl.emplace(0).exists()) return;
    ASSERT_EQ(std::getenv("NEARSIDE_REQUIRE_GL"), nullptr) << "no EGL context on the GPU";
    GTEST_SKIP() << "no EGL context on the GPU";
  }

  void set_current(bool current) {
    graphics.gl_context = current;
    if (gl) gl->set_current(current);
  }
  uint32_t fake_object(const ImageShape& shape, const Bytes& bytes) {
    const auto name = static_cast<uint32_t>(graphics.gl_storage.size() + 1);
    graphics.gl_storage[name] = {{}, shape, bytes};
    return name;
  }
  uint32_t gl_buffer(const Bytes& bytes) {
    constexpr unsigned kDynamicDraw = 0x88E8;
    if (!gl) return fake_object({}, bytes);
    const unsigned name = gl->make("Buffer", Gl::kArrayBuffer);
    gl->call("glBufferData", Gl::kArrayBuffer, bytes.size(), bytes.data(), kDynamicDraw);
    return name;
  }
  /// RGBA8, of 4 x 2 texels.
  uint32_t gl_texture(const Bytes& bytes) {
    if (!gl) return fake_object({4, 2}, bytes);
    const unsigned name = gl->make("Texture", kGlTexture2d);
    gl->call("glTexStorage2D", kGlTexture2d, 1, Gl::kRgba8, 4, 2);
    gl->call("glTexSubImage2D", kGlTexture2d, 0, 0, 0, 4, 2, Gl::kRgba, Gl::kUnsignedByte, bytes.data());
    return name;
  }
  /// What OpenGL sees in the buffer or texture that was made last.
  Bytes in_gl(int kind, uint32_t name, size_t size) {
    if (!gl) return graphics.gl_storage[name].bytes;
    Bytes bytes(size);
    if (kind == NEARSIDE_GL_BUFFER) {
      gl->call("glGetBufferSubData", Gl::kArrayBuffer, size_t{0}, size, bytes.data());
    } else {
      gl->call("glGetTexImage", kGlTexture2d, 0, Gl::kRgba, Gl::kUnsignedByte, bytes.data());
    }
    return bytes;
  }

  static nearside_gl_options naming(int kind, uint32_t name) {
    return {sizeof(nearside_gl_options), kind, name, 0, 0, {}, 0, 0};
  }
  ScopedGl share(const nearside_gl_options& options) {
    ScopedGl object;
    EXPECT_OK(nearside_gl_register(object, resources, &options));
    return object;
  }
  static bool is_acquired(const nearside_gl_object* object) {
    int acquired = 0;
    EXPECT_OK(nearside_gl_describe(object, nullptr, &acquired));
    return acquired != 0;
  }

  std::optional<HeadlessGl> gl;
};

TEST_P(Sharing, MovesBytesBothWaysInStreamOrder) {
  const Bytes first = noise(32, 1);
  const Bytes second = noise(32, 2);
  const uint32_t buffer_name = gl_buffer(first);
  const uint32_t texture_name = gl_texture(second);
  const ScopedGl vertices = share(naming(NEARSIDE_GL_BUFFER, buffer_name));
  const ScopedGl texture = share(naming(NEARSIDE_GL_TEXTURE, texture_name));
  const std::array both{vertices.handle, texture.handle};
  auto told = sized<nearside_gl_options>();
  int device = -1;
  EXPECT_OK(nearside_gl_current_device(resources, &device));
  ASSERT_OK(nearside_gl_describe(texture, &told, nullptr));
  EXPECT_EQ(std::tuple(device, told.kind, told.name, told.target, told.levels),
            std::tuple(0, NEARSIDE_GL_TEXTURE, texture_name, kGlTexture2d, 1));

  const ScopedBuffer spare = make(32);
  const nearside_order handing = queued_on(rig->callers_stream());
  const nearside_order working = queued_on(rig->callers_stream());
  for (const bool swapped : {true, false}) {
    ScopedBuffer buffer;
    ScopedImage image;
    ASSERT_OK(nearside_gl_acquire(both.data(), 2, &handing));
    ASSERT_OK(nearside_gl_buffer(buffer, vertices));
    ASSERT_OK(nearside_gl_image(image, texture));
    EXPECT_EQ(std::tuple(facts(buffer).bytes, image_facts(image).width, image_facts(image).height),
              std::tuple(32, 4, 2));
    ASSERT_OK(nearside_buffer_copy(spare, 0, buffer, 0, 32, &working));
    ASSERT_OK(nearside_image_copy_to_buffer(image, nullptr, buffer, 0, &working));
    ASSERT_OK(nearside_image_copy_from_buffer(image, nullptr, spare, 0, &working));
    ASSERT_OK(nearside_gl_release(both.data(), 2, &handing));
    if (!gl) fake->wait_for_stream(handing.stream);
    EXPECT_EQ(in_gl(NEARSIDE_GL_BUFFER, buffer_name, 32), swapped ? second : first);
    EXPECT_EQ(in_gl(NEARSIDE_GL_TEXTURE, texture_name, 32), swapped ? first : second);
  }
}

TEST_P(Sharing, RefusesUseWithoutAcquiring) {
  const ScopedGl vertices = share(naming(NEARSIDE_GL_BUFFER, gl_buffer(Bytes(32))));
  const ScopedGl texture = share(naming(NEARSIDE_GL_TEXTURE, gl_texture(Bytes(32))));
  const ScopedKernel kernel = custom_kernel(R"(extern "C" __global__ void custom(cudaTextureObject_t) {})");
  const std::array both{vertices.handle, texture.handle};
  const std::array twice{vertices.handle, vertices.handle};
  ScopedBuffer buffer;
  ScopedImage image;
  EXPECT_REFUSED(nearside_gl_buffer(buffer, vertices), INVALID_ARGUMENT, "not acquired");
  EXPECT_REFUSED(nearside_gl_image(image, texture), INVALID_ARGUMENT, "not acquired");
  EXPECT_REFUSED(nearside_gl_release(both.data(), 2, nullptr), INVALID_ARGUMENT, "objects[0] is not acquired");
  EXPECT_REFUSED(nearside_gl_acquire(twice.data(), 2, nullptr), INVALID_ARGUMENT, "twice");
  ASSERT_OK(nearside_gl_acquire(&both[1], 1, nullptr));
  EXPECT_REFUSED(nearside_gl_acquire(both.data(), 2, nullptr), INVALID_ARGUMENT, "objects[1] is already acquired");
  ASSERT_OK(nearside_gl_acquire(both.data(), 1, nullptr));
  EXPECT_REFUSED(nearside_gl_image(image, vertices), INVALID_ARGUMENT, "gives a buffer");

  Scoped<nearside_buffer_reader, nearside_buffer_reader_free> reader;
  nearside_argument sampled{};
  ASSERT_OK(nearside_gl_buffer(buffer, vertices));
  ASSERT_OK(nearside_gl_image(image, texture));
  ASSERT_OK(nearside_buffer_reader_new(reader, buffer));
  ASSERT_OK(nearside_image_texture_argument(image, nullptr, &sampled));
  ASSERT_OK(nearside_gl_release(both.data(), 2, nullptr));
  for (const bool acquired_again : {false, true}) {
    Bytes bytes(32);
    size_t count = 0;
    EXPECT_REFUSED(nearside_buffer_read(buffer, 0, bytes.data(), 1, nullptr), INVALID_ARGUMENT, "released");
    EXPECT_REFUSED(nearside_buffer_reader_read(reader, bytes.data(), 1, &count), INVALID_ARGUMENT, "released");
    EXPECT_REFUSED(nearside_image_read(image, nullptr, bytes.data(), 32, nullptr), INVALID_ARGUMENT, "released");
    EXPECT_REFUSED(launch(kernel, 1, 1, {sampled}), INVALID_ARGUMENT, "released");
    if (!acquired_again) {
      ASSERT_OK(nearside_gl_acquire(both.data(), 2, nullptr));
    }
  }
}

TEST_P(Sharing, RefusesAMissingContextAndWrongDescriptions) {
  nearside_gl_options options = naming(NEARSIDE_GL_TEXTURE, gl_texture(Bytes(32)));
  options.read_only = 1;
  ScopedGl texture = share(options);
  ScopedGl other;
  int device = 0;
  set_current(false);
  EXPECT_REFUSED(nearside_gl_current_device(resources, &device), INVALID_ARGUMENT, "no OpenGL context");
  EXPECT_REFUSED(nearside_gl_register(other, resources, &options), INVALID_ARGUMENT, "no OpenGL context");
  EXPECT_REFUSED(nearside_gl_acquire(&texture.handle, 1, nullptr), INVALID_ARGUMENT, "no OpenGL context");
  set_current(true);

  ScopedImage image;
  nearside_argument surface{};
  ASSERT_OK(nearside_gl_acquire(&texture.handle, 1, nullptr));
  ASSERT_OK(nearside_gl_image(image, texture));
  EXPECT_REFUSED(nearside_image_fill(image, nullptr, "abcd", 4, nullptr), INVALID_ARGUMENT, "read-only");
  EXPECT_REFUSED(nearside_image_surface_argument(image, 0, &surface), INVALID_ARGUMENT, "read-only");
  texture.reset();
  EXPECT_REFUSED(nearside_image_texture_argument(image, nullptr, &surface), INVALID_ARGUMENT, "released");

  options.format.type = NEARSIDE_CHANNEL_FLOAT32;
  const ScopedGl mistaken = share(options);
  EXPECT_REFUSED(nearside_gl_acquire(&mistaken.handle, 1, nullptr), INVALID_ARGUMENT, "4 unsigned channels of 8 bits");
  EXPECT_FALSE(is_acquired(mistaken));
  options.target = 5;
  EXPECT_REFUSED(nearside_gl_register(other, resources, &options), INVALID_ARGUMENT, "target is 5");
  for (const int kind : {NEARSIDE_GL_BUFFER, NEARSIDE_GL_TEXTURE, NEARSIDE_GL_RENDERBUFFER}) {
    options = naming(kind, 999);
    EXPECT_REFUSED(nearside_gl_register(other, resources, &options), INVALID_ARGUMENT, "name 999");
  }
  EXPECT_EQ(contents(holding({1, 2})), Bytes({1, 2}));
}

TEST_P(Sharing, IsCountedAndOutlivesItsResources) {
  const nearside_gl_options options = naming(NEARSIDE_GL_BUFFER, gl_buffer({1, 2, 3, 4}));
  ScopedGl object = share(options);
  EXPECT_GT(live(Pool::host), 0);
  ASSERT_OK(nearside_resources_set_budget(resources, NEARSIDE_MEMORY_HOST, rig->live(Pool::host)));
  EXPECT_REFUSED(nearside_gl_register(ScopedGl(), resources, &options), OVER_BUDGET, "budget");
  provider.reset();
  rig->resources.reset();
  ScopedBuffer buffer;
  ASSERT_OK(nearside_gl_acquire(&object.handle, 1, nullptr));
  ASSERT_OK(nearside_gl_buffer(buffer, object));
  EXPECT_EQ(contents(buffer), Bytes({1, 2, 3, 4}));
  object.reset();
  EXPECT_EQ(live(Pool::host), 0);
}

TEST_P(Sharing, SurvivesTheFailureOfEachCall) {
  const Bytes texels = noise(32, 1);
  const nearside_gl_options options = naming(NEARSIDE_GL_TEXTURE, gl_texture(texels));
  const nearside_order order = queued_on(rig->callers_stream());
  ScopedGl object;
  Bytes back(32);
  fail_each_call(
      [&] {
        ScopedImage image;
        nearside_argument argument{};
        return nearside_gl_register(object, resources, &options) || nearside_gl_acquire(&object.handle, 1, &order) ||
               nearside_gl_image(image, object) || nearside_image_texture_argument(image, nullptr, &argument) ||
               nearside_image_read(image, nullptr, back.data(), 32, &order) ||
               nearside_gl_release(&object.handle, 1, &order);
      },
      [&](bool failed) {
        EXPECT_TRUE(failed || back == texels);
        if (object.handle == nullptr) return;
        ScopedImage image;
        if (!is_acquired(object)) {
          ASSERT_OK(nearside_gl_acquire(&object.handle, 1, nullptr));
        }
        ASSERT_OK(nearside_gl_image(image, object));
        EXPECT_EQ(texels_of(image), texels);
        object.reset();
      });
}

INSTANTIATE_TEST_SUITE_P(On, Sharing, testing::Bool(), runtime_name);

class Rendered : public Sharing {};

// Row y of the texture is the vector (y, y + 1, ..., y + 15). A kernel samples it into a pipe, which feeds the index.
TEST_P(Rendered, ATextureIsSearchedWithoutLeavingTheGpu) {
  constexpr int kRows = 256;
  nearside_gl_options options = naming(NEARSIDE_GL_TEXTURE, gl->make("Texture", kGlTexture2d));
  options.format.type = NEARSIDE_CHANNEL_FLOAT32;
  gl->call("glTexStorage2D", kGlTexture2d, 1, Gl::kRgba32f, 4, kRows);
  gl->make("Framebuffer", Gl::kFramebuffer);
  gl->call("glFramebufferTexture2D", Gl::kFramebuffer, Gl::kColourAttachment, kGlTexture2d, options.name, 0);
  const ScopedGl texture = share(options);
  const ScopedKernel kernel = custom_kernel(R"(#include <nearside/pipe.cuh>
    extern "C" __global__ void custom(cudaTextureObject_t picture, nearside::Pipe pipe) {
      struct { float vector[16]; long long id; } packet;
      packet.id = threadIdx.x;
      for (int x = 0; x < 4; ++x) {
        const float4 texel = tex2D<float4>(picture, x + 0.5f, threadIdx.x + 0.5f);
        memcpy(packet.vector + 4 * x, &texel, sizeof texel);
      }
      nearside::pipe_write(pipe, packet);
    })");
  ScopedPipe pipe;
  ScopedIndex index;
  ScopedImage image;
  nearside_argument sampled{};
  nearside_argument queue{};
  size_t added = 0;
  ASSERT_OK(nearside_pipe_new(pipe, resources, 0, 72, kRows));
  ASSERT_OK(nearside_index_new(index, 16, "IDMap,Flat", METRIC_L2, 0, resources));
  gl->draw(4, kRows, "at.y + 4 * at.x + vec4(0, 1, 2, 3)");
  ASSERT_OK(nearside_gl_acquire(&texture.handle, 1, nullptr));
  ASSERT_OK(nearside_gl_image(image, texture));
  ASSERT_OK(nearside_image_texture_argument(image, nullptr, &sampled));
  ASSERT_OK(nearside_pipe_argument(pipe, &queue));
  ASSERT_OK(launch(kernel, 1, kRows, {sampled, queue}));
  ASSERT_OK(nearside_gl_release(&texture.handle, 1, nullptr));
  ASSERT_OK(nearside_pipe_add(pipe, index, kRows, nullptr, &added));
  ASSERT_EQ(added, kRows);

  // The next frame has the rows in reverse, and a quarter off.
  const ScopedBuffer queries = make(kRows * 64);
  std::vector<float> distances(kRows);
  std::vector<idx_t> labels(kRows);
  gl->draw(4, kRows, "255.25 - at.y + 4 * at.x + vec4(0, 1, 2, 3)");
  image.reset();
  ASSERT_OK(nearside_gl_acquire(&texture.handle, 1, nullptr));
  ASSERT_OK(nearside_gl_image(image, texture));
  ASSERT_OK(nearside_image_copy_to_buffer(image, nullptr, queries, 0, nullptr));
  ASSERT_OK(nearside_index_search(index, kRows, facts(queries).data, 1, distances.data(), labels.data(), nullptr));
  for (int y = 0; y < kRows; ++y) ASSERT_EQ(std::pair(labels[y], distances[y]), std::pair(idx_t{255 - y}, 1.0F));
}

TEST_P(Rendered, ARenderbufferIsReadAndWritten) {
  const nearside_gl_options options = naming(NEARSIDE_GL_RENDERBUFFER, gl->make("Renderbuffer", Gl::kRenderbuffer));
  gl->call("glRenderbufferStorage", Gl::kRenderbuffer, Gl::kRgba8, 2, 2);
  gl->make("Framebuffer", Gl::kFramebuffer);
  gl->call("glFramebufferRenderbuffer", Gl::kFramebuffer, Gl::kColourAttachment, Gl::kRenderbuffer, options.name);
  gl->draw(2, 2, "vec4(at, 0, 1)");
  const ScopedGl target = share(options);
  const ScopedKernel kernel = custom_kernel(R"(extern "C" __global__ void custom(cudaSurfaceObject_t picture) {
    surf2Dwrite(make_uchar4(1, 2, 3, 4), picture, 4, 1);
  })");
  ScopedImage image;
  nearside_argument surface{};
  ASSERT_OK(nearside_gl_acquire(&target.handle, 1, nullptr));
  ASSERT_OK(nearside_gl_image(image, target));
  EXPECT_EQ(texels_of(image), Bytes({0, 0, 0, 255, 255, 0, 0, 255, 0, 255, 0, 255, 255, 255, 0, 255}));
  ASSERT_OK(nearside_image_surface_argument(image, 0, &surface));
  ASSERT_OK(launch(kernel, 1, 1, {surface}));
  ASSERT_OK(nearside_gl_release(&target.handle, 1, nullptr));
  Bytes corner(4);
  gl->call("glReadPixels", 1, 1, 1, 1, Gl::kRgba, Gl::kUnsignedByte, corner.data());
  EXPECT_EQ(corner, Bytes({1, 2, 3, 4}));
}

TEST_P(Rendered, EveryTargetGivesItsLastLevel) {
  constexpr unsigned kCubeMap = 0x8513;
  const std::array<std::pair<uint32_t, ImageShape>, 6> targets{{{kGlTexture2d, {8, 4, 0, 0, 2}},
                                                                {kGlTextureRectangle, {5, 3}},
                                                                {kGlTexture3d, {8, 4, 4, 0, 2}},
                                                                {kGlTexture2dArray, {8, 4, 0, 3, 1}},
                                                                {kGlTexture2dArray, {8, 4, 0, 3, 2}},
                                                                {kGlFirstCubeFace + 3, {4, 4}}}};
  const auto check = [&](uint32_t target, const ImageShape& shape) {
    const unsigned bound = target == kGlFirstCubeFace + 3 ? kCubeMap : target;
    nearside_gl_options options = naming(NEARSIDE_GL_TEXTURE, gl->make("Texture", bound));
    options.target = target;
    options.levels = static_cast<int>(shape.levels);
    const int last = options.levels - 1;
    const auto whole = [&](int level, size_t axis) { return static_cast<int>(shape.extent(level)[axis]); };
    const Bytes texels = noise(4 * volume(shape.extent(last)), target);
    if (whole(0, 2) > 1) {
      gl->call("glTexStorage3D", bound, options.levels, Gl::kRgba8, whole(0, 0), whole(0, 1), whole(0, 2));
      gl->call("glTexSubImage3D", target, last, 0, 0, 0, whole(last, 0), whole(last, 1), whole(last, 2), Gl::kRgba,
               Gl::kUnsignedByte, texels.data());
    } else {
      gl->call("glTexStorage2D", bound, options.levels, Gl::kRgba8, whole(0, 0), whole(0, 1));
      gl->call("glTexSubImage2D", target, last, 0, 0, whole(last, 0), whole(last, 1), Gl::kRgba, Gl::kUnsignedByte,
               texels.data());
    }
    const ScopedGl texture = share(options);
    ScopedImage image;
    ASSERT_OK(nearside_gl_acquire(&texture.handle, 1, nullptr));
    ASSERT_OK(nearside_gl_image(image, texture));
    const nearside_image_facts is = image_facts(image);
    EXPECT_EQ(std::tie(is.width, is.height, is.depth, is.layers),
              std::tie(shape.width, shape.height, shape.depth, shape.layers));
    EXPECT_EQ(texels_of(image, last), texels);
  };
  for (const auto& [target, shape] : targets) {
    SCOPED_TRACE(join("target ", target, " with ", shape.levels, " levels"));
    check(target, shape);
  }
}

INSTANTIATE_TEST_SUITE_P(On, Rendered, testing::Values(true), runtime_name);

}  // namespace
}  // namespace nearside::gpu
