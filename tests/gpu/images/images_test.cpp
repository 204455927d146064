// Making images, and moving their texels.
#include <numeric>

#include "tests/gpu/images/fixture.hpp"

namespace nearside::gpu {
namespace {

class Images : public WithGraphics {};

/// Every kind of array, with and without mip levels.
constexpr std::array<ImageShape, 10> kShapes{{{13, 0, 0, 0, 1},
                                              {13, 0, 0, 0, 4},
                                              {13, 6, 0, 0, 1},
                                              {13, 6, 0, 0, 4},
                                              {7, 6, 5, 0, 1},
                                              {7, 6, 5, 0, 3},
                                              {13, 0, 0, 3, 1},
                                              {13, 0, 0, 3, 2},
                                              {7, 6, 0, 5, 1},
                                              {7, 6, 0, 5, 3}}};

/// Calls step(texel's offset in the dense level, its offset in rows with the region's pitches).
template <typename Step>
void for_each_texel(const Xyz& whole, const nearside_image_region& box, size_t item, const Step& step) {
  const size_t row = box.row_pitch > 0 ? box.row_pitch : box.extent[0] * item;
  const size_t slice = box.slice_pitch > 0 ? box.slice_pitch : row * box.extent[1];
  for (size_t i = 0; i < box.extent[0] * box.extent[1] * box.extent[2]; ++i) {
    const size_t x = i % box.extent[0];
    const size_t y = i / box.extent[0] % box.extent[1];
    const size_t z = i / box.extent[0] / box.extent[1];
    step((((box.origin[2] + z) * whole[1] + box.origin[1] + y) * whole[0] + box.origin[0] + x) * item,
         z * slice + y * row + x * item);
  }
}

nearside_image_region random_box(const Xyz& whole, size_t level, std::minstd_rand& random) {
  nearside_image_region box = box_at({}, {}, level);
  for (size_t axis = 0; axis < 3; ++axis) {
    box.origin[axis] = random() % whole[axis];
    box.extent[axis] = 1 + random() % (whole[axis] - box.origin[axis]);
  }
  return box;
}

TEST_P(Images, RoundTripInEveryFormatAndKind) {
  ASSERT_EQ(all_formats().size(), 37);
  unsigned seed = 0;
  for (const nearside_image_format format : all_formats()) {
    for (size_t kind = 0; kind < kShapes.size() + 2; ++kind) {
      SCOPED_TRACE(join("order ", format.order, ", type ", format.type, ", kind ", kind));
      const bool wrapped = kind >= kShapes.size();
      const ImageShape shape = kShapes[wrapped ? 2 * (kind - kShapes.size()) : kind];
      const ScopedImage image = wrapped ? make_wrapped(shape, format) : make_image(shape, format);
      std::vector<Bytes> levels;
      size_t bytes = 0;
      for (size_t level = 0; level < shape.levels; ++level) {
        levels.push_back(noise(volume(shape.extent(level)) * item_size(format), ++seed));
        set_texels(image, levels.back(), level);
        bytes += levels.back().size();
      }
      for (size_t level = 0; level < shape.levels; ++level) EXPECT_EQ(texels_of(image, level), levels[level]);
      EXPECT_EQ(image_facts(image).bytes, bytes);
      EXPECT_TRUE(wrapped || live(Pool::device) == bytes);
    }
    ASSERT_FALSE(HasFailure());
  }
  EXPECT_EQ(item_size({NEARSIDE_ORDER_RG, NEARSIDE_CHANNEL_FLOAT16}), 4);
  EXPECT_EQ(item_size({NEARSIDE_ORDER_RGBA, NEARSIDE_CHANNEL_INT32}), 16);
}

TEST_P(Images, MovePitchedBoxesLikeAModel) {
  constexpr size_t kItem = 4;
  std::minstd_rand random(1);
  for (size_t kind = 0; kind < kShapes.size() + 2; ++kind) {
    const bool wrapped = kind >= kShapes.size();
    const ImageShape shape = kShapes[wrapped ? 2 * (kind - kShapes.size()) : kind];
    const ScopedImage image = wrapped ? make_wrapped(shape) : make_image(shape);
    const size_t level = shape.levels > 1 ? 1 : 0;
    const Xyz whole = shape.extent(level);
    Bytes model = noise(volume(whole) * kItem, kind);
    set_texels(image, model, level);
    for (int round = 0; round < 12; ++round) {
      SCOPED_TRACE(join("kind ", kind, ", round ", round));
      nearside_image_region box = random_box(whole, level, random);
      box.row_pitch = box.extent[0] * kItem + random() % 7;
      box.slice_pitch = box.row_pitch * box.extent[1] + (round % 3 == 0 ? box.row_pitch : random() % 5);
      size_t span = 0;
      for_each_texel(whole, box, kItem, [&](size_t, size_t at) { span = at + kItem; });
      const Bytes rows = noise(3 + span, random());
      Bytes wanted = rows;
      for_each_texel(whole, box, kItem, [&](size_t in, size_t at) { std::memcpy(&wanted[3 + at], &model[in], kItem); });
      const ScopedBuffer target = holding(rows, round % 4);
      ASSERT_OK(nearside_image_copy_to_buffer(image, &box, target, 3, nullptr));
      EXPECT_EQ(contents(target), wanted);

      ASSERT_OK(nearside_image_copy_from_buffer(image, &box, holding(rows, round % 4), 3, nullptr));
      for_each_texel(whole, box, kItem, [&](size_t in, size_t at) { std::memcpy(&model[in], &rows[3 + at], kItem); });
      EXPECT_EQ(texels_of(image, level), model);

      box = random_box(whole, level, random);
      ASSERT_OK(nearside_image_fill(image, &box, rows.data(), kItem, nullptr));
      for_each_texel(whole, box, kItem, [&](size_t in, size_t) { std::memcpy(&model[in], rows.data(), kItem); });

      box = random_box(whole, level, random);
      void* host = nullptr;
      const int access = round % 2 == 0 ? NEARSIDE_MAP_READ : NEARSIDE_MAP_WRITE;
      ASSERT_OK(nearside_image_map(image, &box, access, nullptr, &host));
      for_each_texel(whole, box, kItem, [&](size_t in, size_t at) {
        EXPECT_EQ(static_cast<uint8_t*>(host)[at]++, model[in]);
        if (access == NEARSIDE_MAP_WRITE) ++model[in];
      });
      ASSERT_OK(nearside_image_unmap(image, host, nullptr));
      EXPECT_REFUSED(nearside_image_unmap(image, host, nullptr), INVALID_ARGUMENT, "not a mapping");
      ASSERT_EQ(texels_of(image, level), model);
    }
  }
}

TEST_P(Images, CopyBetweenKindsAndWithinOneImage) {
  const Bytes texels = noise(7 * 6 * 4, 1);
  const ScopedImage flat = make_image({7, 6});
  const ScopedImage wrapped = make_wrapped({7, 6});
  const ScopedImage other_wrapped = make_wrapped({9, 6});
  const ScopedImage solid = make_image({8, 8, 3});
  const ScopedImage layered = make_image({14, 12, 0, 2, 2});
  const ScopedImage last = make_image({7, 6});
  const nearside_image_region in_wrapped = box_at({2, 0, 0}, {7, 6, 1});
  const nearside_image_region in_solid = box_at({1, 2, 2}, {7, 6, 1});
  const nearside_image_region in_layered = box_at({0, 0, 1}, {}, 1);
  set_texels(flat, texels);
  ASSERT_OK(nearside_image_copy(wrapped, nullptr, flat, nullptr, nullptr));
  ASSERT_OK(nearside_image_copy(other_wrapped, &in_wrapped, wrapped, nullptr, nullptr));
  ASSERT_OK(nearside_image_copy(solid, &in_solid, other_wrapped, &in_wrapped, nullptr));
  ASSERT_OK(nearside_image_copy(layered, &in_layered, solid, &in_solid, nullptr));
  ASSERT_OK(nearside_image_copy(last, nullptr, layered, &in_layered, nullptr));
  EXPECT_EQ(texels_of(last), texels);

  const nearside_image_region left = box_at({}, {3, 6, 1});
  const nearside_image_region right = box_at({3, 0, 0});
  const nearside_image_region middle = box_at({2, 0, 0});
  Bytes doubled = texels;
  for (size_t y = 0; y < 6; ++y) std::memcpy(&doubled[y * 28 + 12], &texels[y * 28], 12);
  for (nearside_image* image : {flat.handle, wrapped.handle}) {
    EXPECT_REFUSED(nearside_image_copy(image, &middle, image, &left, nullptr), INVALID_ARGUMENT, "overlap");
    ASSERT_OK(nearside_image_copy(image, &right, image, &left, nullptr));
    EXPECT_EQ(texels_of(image), doubled);
  }
  EXPECT_REFUSED(nearside_image_copy(last, &left, flat, nullptr, nullptr), INVALID_ARGUMENT, "different extents");
  EXPECT_REFUSED(nearside_image_copy(make_image({7, 6}, {NEARSIDE_ORDER_R, NEARSIDE_CHANNEL_FLOAT32}), nullptr, flat,
                                     nullptr, nullptr),
                 INVALID_ARGUMENT, "different formats");
}

TEST_P(Images, CopyBoxesBetweenEveryPairOfKinds) {
  std::minstd_rand random(1);
  for (const ImageShape& to_shape : kShapes) {
    for (const ImageShape& from_shape : kShapes) {
      const ScopedImage to = make_image(to_shape);
      const ScopedImage from = make_image(from_shape);
      const size_t to_level = to_shape.levels > 1 ? 1 : 0;
      const size_t from_level = from_shape.levels > 1 ? 1 : 0;
      const Xyz to_whole = to_shape.extent(to_level);
      const Xyz from_whole = from_shape.extent(from_level);
      nearside_image_region to_box = box_at({}, {}, to_level);
      nearside_image_region from_box = box_at({}, {}, from_level);
      for (size_t axis = 0; axis < 3; ++axis) {
        const size_t length = 1 + random() % std::min(to_whole[axis], from_whole[axis]);
        to_box.extent[axis] = from_box.extent[axis] = length;
        to_box.origin[axis] = random() % (to_whole[axis] - length + 1);
        from_box.origin[axis] = random() % (from_whole[axis] - length + 1);
      }
      Bytes model = noise(4 * volume(to_whole), 1);
      const Bytes source = noise(4 * volume(from_whole), 2);
      set_texels(to, model, to_level);
      set_texels(from, source, from_level);
      ASSERT_OK(nearside_image_copy(to, &to_box, from, &from_box, nullptr));
      Bytes rows(source.size());
      for_each_texel(from_whole, from_box, 4, [&](size_t in, size_t at) { std::memcpy(&rows[at], &source[in], 4); });
      for_each_texel(to_whole, to_box, 4, [&](size_t in, size_t at) { std::memcpy(&model[in], &rows[at], 4); });
      EXPECT_TRUE(texels_of(to, to_level) == model)
          << "from kind " << &from_shape - kShapes.data() << " to kind " << &to_shape - kShapes.data();
    }
  }
}

TEST_P(Images, FillAndCopyMoreThanTheScratchHolds) {
  const ScopedImage image = make_image({300, 200, 3}, {NEARSIDE_ORDER_R, NEARSIDE_CHANNEL_UINT32});
  const ScopedImage layered = make_image({300, 200, 0, 3}, image_facts(image).format);
  const Bytes texels = noise(300 * 200 * 3 * 4, 1);
  ASSERT_OK(nearside_resources_set_budget(resources, NEARSIDE_MEMORY_DEVICE, rig->live(Pool::device) + 200'000));
  set_texels(layered, texels);
  ASSERT_OK(nearside_image_copy(image, nullptr, layered, nullptr, nullptr));
  EXPECT_TRUE(texels_of(image) == texels);
  const uint32_t value = 0x01020304;
  ASSERT_OK(nearside_image_fill(image, nullptr, &value, sizeof value, nullptr));
  EXPECT_TRUE(as_values<uint32_t>(texels_of(image)) == std::vector<uint32_t>(300 * 200 * 3, value));
}

TEST_P(Images, RefuseBadShapesAndRegions) {
  ScopedImage image;
  const auto refused = [&](const ImageShape& shape, nearside_image_format format, const char* text) {
    const nearside_image_options options = options_for(shape, format);
    EXPECT_REFUSED(nearside_image_new(image, resources, &options), INVALID_ARGUMENT, text);
  };
  refused({0}, {}, "width is 0");
  refused({4, 0, 4}, {}, "height is 0");
  refused({4, 4, 4, 2}, {}, "has no layers");
  refused({4, 4, 0, 99, 4}, {}, "at most 3");
  refused({SIZE_MAX, 4}, {}, "the device allows at most");
  refused({4, 4, 0, 1 << 20}, {}, "options.layers is 1048576");
  refused({4}, {7, 0}, "order is 7");
  refused({4}, {0, -1}, "type is -1");
  refused({4}, {NEARSIDE_ORDER_SRGBA, NEARSIDE_CHANNEL_FLOAT32}, "must be UNORM8");
  nearside_image_options options = options_for({8, 4});
  const ScopedBuffer buffer = make(256);
  ScopedBuffer slice;
  ASSERT_OK(nearside_buffer_slice(slice, buffer, 32, 200));
  EXPECT_REFUSED(nearside_image_wrap(image, slice, &options), INVALID_ARGUMENT, "an image needs a multiple");
  EXPECT_REFUSED(nearside_image_wrap(image, make(127), &options), INVALID_ARGUMENT, "needs 128");
  EXPECT_REFUSED(nearside_image_wrap(image, make(256, NEARSIDE_BUFFER_HOST), &options), INVALID_ARGUMENT, "not device");
  options.row_pitch = 33;
  EXPECT_REFUSED(nearside_image_wrap(image, buffer, &options), INVALID_ARGUMENT, "row_pitch is 33");
  EXPECT_EQ(image.handle, nullptr);

  const ScopedImage small = make_image({4, 4, 0, 0, 2});
  const Bytes texels = noise(64, 1);
  set_texels(small, texels);
  const Bytes other(64);
  const auto refused_box = [&](nearside_image_region box, size_t bytes, const char* text, size_t row = 0,
                               size_t plane = 0) {
    box.row_pitch = row;
    box.slice_pitch = plane;
    EXPECT_REFUSED(nearside_image_write(small, &box, other.data(), bytes, nullptr), INVALID_ARGUMENT, text);
  };
  refused_box(box_at({}, {}, 2), 64, "level is 2");
  refused_box(box_at({2, 0, 0}, {}, 1), 64, "origin[0] is 2");
  refused_box(box_at({0, 0, 1}), 64, "origin[2] is 1");
  refused_box(box_at({0, 1, 0}, {1, SIZE_MAX, 1}), 64, "extent[1]");
  refused_box(box_at({}, {4, 0, 1}), 64, "extent[1] is 0");
  refused_box(box_at({}), 63, "spans 64 bytes");
  refused_box(box_at({}), 64, "row_pitch is 15", 15);
  refused_box(box_at({}), 64, "row_pitch", SIZE_MAX / 3 + 1);
  refused_box(box_at({}), 64, "slice_pitch is 60", 0, 60);
  EXPECT_REFUSED(nearside_image_copy_from_buffer(small, nullptr, buffer, 257, nullptr), INVALID_ARGUMENT, "offset");
  EXPECT_REFUSED(nearside_image_copy_to_buffer(small, nullptr, buffer, 193, nullptr), INVALID_ARGUMENT, "only 63");
  EXPECT_REFUSED(nearside_image_fill(small, nullptr, "abc", 3, nullptr), INVALID_ARGUMENT, "item_bytes is 3");
  EXPECT_REFUSED(nearside_image_fill(reinterpret_cast<nearside_image*>(buffer.handle), nullptr, "abcd", 4, nullptr),
                 INVALID_ARGUMENT, "is a buffer; it must be an image");
  if (!GetParam()) {
    EXPECT_REFUSED(nearside_image_copy_from_buffer(small, nullptr, make(64, 0, nullptr, 1), 0, nullptr),
                   INVALID_ARGUMENT, "copy on 1");
  }
  EXPECT_EQ(texels_of(small), texels);
}

TEST_P(Images, AreCountedRefusedOverBudgetAndOutliveTheirResources) {
  ScopedImage image = make_image({16, 16, 0, 0, 2});
  ScopedSampler sampler;
  ScopedPipe pipe;
  ASSERT_OK(nearside_sampler_new(sampler, resources, nullptr));
  EXPECT_EQ(live(Pool::device), (256 + 64) * 4);
  ASSERT_OK(nearside_pipe_new(pipe, resources, 0, 100, 64));
  EXPECT_EQ(live(Pool::device), (256 + 64) * 4 + 512 + 104 * 64);
  EXPECT_GT(live(Pool::host), 0);
  ASSERT_OK(nearside_resources_trim(resources));
  for (const auto& [memory, pool] : {std::pair(NEARSIDE_MEMORY_DEVICE, Pool::device),
                                     {NEARSIDE_MEMORY_PINNED, Pool::pinned},
                                     {NEARSIDE_MEMORY_HOST, Pool::host}}) {
    ASSERT_OK(nearside_resources_set_budget(resources, memory, rig->live(pool)));
  }
  const nearside_image_options options = options_for({1});
  void* host = nullptr;
  EXPECT_REFUSED(nearside_image_new(ScopedImage(), resources, &options), OVER_BUDGET, "budget");
  EXPECT_REFUSED(nearside_sampler_new(ScopedSampler(), resources, nullptr), OVER_BUDGET, "budget");
  EXPECT_REFUSED(nearside_pipe_new(ScopedPipe(), resources, 0, 1, 1), OVER_BUDGET, "budget");
  EXPECT_REFUSED(nearside_image_map(image, nullptr, NEARSIDE_MAP_READ, nullptr, &host), OVER_BUDGET, "budget");

  provider.reset();
  rig->resources.reset();
  const Bytes texels = noise(1024, 1);
  nearside_argument argument{};
  size_t written = 0;
  set_texels(image, texels);
  EXPECT_EQ(texels_of(image), texels);
  EXPECT_OK(nearside_image_texture_argument(image, sampler, &argument));
  EXPECT_OK(nearside_pipe_write(pipe, texels.data(), 10, nullptr, &written));
  EXPECT_EQ(written, 10);
  image.reset();
  sampler.reset();
  pipe.reset();
  EXPECT_EQ(live(Pool::device) + live(Pool::host), 0);
}

TEST_P(Images, FollowStreamsAndEventsAndMayBeFreedWithWorkQueued) {
  const ScopedBuffer result = make(16);
  ScopedEvent filled;
  ScopedEvent copied;
  {
    const ScopedImage image = make_image({2, 2});
    Bytes texels = noise(16, 1);
    nearside_order order = queued_on(rig->callers_stream());
    ASSERT_OK(nearside_image_write(image, nullptr, texels.data(), 16, &order));
    std::ranges::fill(texels, 0);
    const nearside_image_region corner = box_at({1, 1, 0});
    order.p_done = filled;
    ASSERT_OK(nearside_image_fill(image, &corner, "abcd", 4, &order));
    order = queued_on(rig->callers_stream(), copied);
    order.wait_for = &filled.handle;
    order.wait_count = 1;
    ASSERT_OK(nearside_image_copy_to_buffer(image, nullptr, result, 0, &order));
  }
  Bytes wanted = noise(16, 1);
  std::memcpy(&wanted[12], "abcd", 4);
  const nearside_order last = after(copied);
  EXPECT_EQ(contents(result, &last), wanted);
}

TEST_P(Images, AreWrittenByAKernelThroughASurface) {
  interop.custom = [](void** arguments) {
    return [texels = *static_cast<uint32_t**>(arguments[0])] {
      for (uint32_t i = 0; i < 12; ++i) texels[i] = 7 * i;
    };
  };
  const ScopedKernel kernel = custom_kernel(R"(extern "C" __global__ void custom(cudaSurfaceObject_t level) {
    surf2Dwrite(7 * (4 * blockIdx.x + threadIdx.x), level, 4 * threadIdx.x, blockIdx.x);
  })");
  ScopedImage image = make_image({8, 6, 0, 0, 2}, {NEARSIDE_ORDER_R, NEARSIDE_CHANNEL_UINT32});
  nearside_argument surface{};
  EXPECT_REFUSED(nearside_image_surface_argument(image, 2, &surface), INVALID_ARGUMENT, "level is 2");
  EXPECT_REFUSED(nearside_image_surface_argument(make_wrapped({8, 6}), 0, &surface), INVALID_ARGUMENT, "no surface");
  ASSERT_OK(nearside_image_surface_argument(image, 1, &surface));
  ASSERT_OK(launch(kernel, 3, 4, {surface}));
  EXPECT_THAT(as_values<uint32_t>(texels_of(image, 1)),
              testing::ElementsAre(0, 7, 14, 21, 28, 35, 42, 49, 56, 63, 70, 77));

  ScopedEvent done;
  int happened = 0;
  const nearside_order order = queued_on(rig->callers_stream(), done);
  ASSERT_OK(launch(kernel, 3, 4, {surface}, &order));
  image.reset();
  ASSERT_OK(nearside_event_poll(done, &happened));
  EXPECT_EQ(happened, 1);
}

TEST_P(Images, AreWrittenInEachLayerAndLevelThroughASurface) {
  if (!GetParam()) GTEST_SKIP() << "only a GPU has layers to get wrong";
  const ScopedKernel kernel = custom_kernel(R"(extern "C" __global__ void custom(cudaSurfaceObject_t level, int width) {
    surf2DLayeredwrite(blockIdx.x * blockDim.x + threadIdx.x, level, threadIdx.x % width * 4, threadIdx.x / width, blockIdx.x);
  })");
  const ScopedImage image = make_image({8, 6, 0, 3, 2}, {NEARSIDE_ORDER_R, NEARSIDE_CHANNEL_UINT32});
  nearside_argument surface{};
  for (const int level : {0, 1}) {
    ASSERT_OK(nearside_image_surface_argument(image, level, &surface));
    ASSERT_OK(launch(kernel, 3, 48 >> 2 * level, {surface, by_value(8 >> level)}));
  }
  for (const int level : {0, 1}) {
    std::vector<uint32_t> wanted(144 >> 2 * level);
    std::iota(wanted.begin(), wanted.end(), 0);
    EXPECT_EQ(as_values<uint32_t>(texels_of(image, level)), wanted);
  }
}

TEST_P(Images, RefuseSamplersThatTheHardwareLacks) {
  ScopedSampler sampler;
  nearside_sampler_options options{sizeof options, 0, NEARSIDE_ADDRESS_REPEAT, NEARSIDE_FILTER_LINEAR, 0};
  EXPECT_REFUSED(nearside_sampler_new(sampler, resources, &options), INVALID_ARGUMENT, "needs normalised");
  options = {sizeof options, 0, 0, 0, NEARSIDE_MIP_NEAREST};
  EXPECT_REFUSED(nearside_sampler_new(sampler, resources, &options), INVALID_ARGUMENT, "needs normalised");
  options = {sizeof options, 1, 4, 0, 0};
  EXPECT_REFUSED(nearside_sampler_new(sampler, resources, &options), INVALID_ARGUMENT, "addressing is 4");
  options = {sizeof options, 1, NEARSIDE_ADDRESS_MIRROR, NEARSIDE_FILTER_LINEAR, NEARSIDE_MIP_LINEAR};
  ASSERT_OK(nearside_sampler_new(sampler, resources, &options));
  auto told = sized<nearside_sampler_options>();
  ASSERT_OK(nearside_sampler_describe(sampler, &told));
  EXPECT_EQ(std::memcmp(&told, &options, sizeof told), 0);
  nearside_argument argument{};
  EXPECT_REFUSED(nearside_image_texture_argument(make_image({4}, {0, NEARSIDE_CHANNEL_INT8}), sampler, &argument),
                 INVALID_ARGUMENT, "integer channels");
  const ScopedImage layered = make_image({4, 4, 0, 2, 2});
  EXPECT_REFUSED(nearside_image_texture_argument(layered, nullptr, &argument), INVALID_ARGUMENT, "a layered image");
  ScopedSampler first_level;
  options.mip_filter = NEARSIDE_MIP_NONE;
  ASSERT_OK(nearside_sampler_new(first_level, resources, &options));
  EXPECT_OK(nearside_image_texture_argument(layered, first_level, &argument));
  EXPECT_REFUSED(nearside_image_texture_argument(make_wrapped({4}), sampler, &argument), INVALID_ARGUMENT, "by index");
}

TEST_P(Images, SurviveTheFailureOfEachCall) {
  const nearside_image_options options = options_for({2, 2, 0, 0, 2});
  const nearside_order order = queued_on(rig->callers_stream());
  const nearside_image_region corner = box_at({1, 1, 0});
  const nearside_image_region top = box_at({}, {}, 1);
  Bytes back(4);
  fail_each_call(
      [&] {
        ScopedImage image;
        nearside_argument argument{};
        void* host = nullptr;
        back.assign(4, 0);
        return nearside_image_new(image, resources, &options) ||
               nearside_image_texture_argument(image, nullptr, &argument) ||
               nearside_image_surface_argument(image, 1, &argument) ||
               nearside_image_write(image, nullptr, "0123456789abcdef", 16, &order) ||
               nearside_image_fill(image, &corner, "\1\2\3\4", 4, &order) ||
               nearside_image_copy(image, &top, image, &corner, &order) ||
               nearside_image_map(image, &top, NEARSIDE_MAP_READ_WRITE, &order, &host) ||
               nearside_image_unmap(image, host, &order) || nearside_image_read(image, &top, back.data(), 4, &order);
      },
      [&](bool failed) {
        EXPECT_TRUE(failed || back == Bytes({1, 2, 3, 4}));
        EXPECT_EQ(live(Pool::device) + live(Pool::pinned), 0);
      });
}

INSTANTIATE_TEST_SUITE_P(On, Images, testing::Bool(), runtime_name);

}  // namespace
}  // namespace nearside::gpu
