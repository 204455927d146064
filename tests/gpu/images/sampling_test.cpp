// The texture units against plain arithmetic.
#include <bit>
#include <cmath>

#include "tests/gpu/images/fixture.hpp"

namespace nearside::gpu {
namespace {

using Colour = std::array<float, 4>;
using Place = std::array<float, 4>;  ///< x, y, z or the layer, and the level of detail.

constexpr const char* kSampleSource = R"(
template <typename T> __device__ T sample(cudaTextureObject_t image, int kind, float4 at) {
  switch (kind) {
    case 0: return tex1D<T>(image, at.x);
    case 1: return tex2D<T>(image, at.x, at.y);
    case 2: return tex3D<T>(image, at.x, at.y, at.z);
    case 3: return tex1DLayered<T>(image, at.x, (int)at.z);
    case 4: return tex2DLayered<T>(image, at.x, at.y, (int)at.z);
    case 5: return tex1DLod<T>(image, at.x, at.w);
    case 6: return tex2DLod<T>(image, at.x, at.y, at.w);
    case 7: return tex3DLod<T>(image, at.x, at.y, at.z, at.w);
    case 8: return tex1DLayeredLod<T>(image, at.x, (int)at.z, at.w);
    case 9: return tex2DLayeredLod<T>(image, at.x, at.y, (int)at.z, at.w);
    default: return tex1Dfetch<T>(image, (int)at.x);
  }
}
// `type` is 0 for floats, 1 for unsigned integers and 2 for signed ones.
extern "C" __global__ void custom(cudaTextureObject_t image, int kind, int type, float4* places) {
  float4& at = places[blockIdx.x];
  if (type == 0) {
    at = sample<float4>(image, kind, at);
  } else if (type == 1) {
    const uint4 got = sample<uint4>(image, kind, at);
    at = make_float4(got.x, got.y, got.z, got.w);
  } else {
    const int4 got = sample<int4>(image, kind, at);
    at = make_float4(got.x, got.y, got.z, got.w);
  }
})";
constexpr int kByIndex = 10;

/// A random channel as it is stored, and as a sampler should give it.
std::pair<uint32_t, float> random_channel(nearside_image_format format, bool is_alpha, std::mt19937& random) {
  const uint32_t bits = random();
  const auto unit = [](double value, double most) { return static_cast<float>(std::max(value / most, -1.0)); };
  switch (format.type) {
    case NEARSIDE_CHANNEL_UNORM8: {
      const float value = unit(bits & 255, 255);
      if (format.order != NEARSIDE_ORDER_SRGBA || is_alpha) return {bits, value};
      return {bits, value <= 0.04045F ? value / 12.92F : std::pow((value + 0.055F) / 1.055F, 2.4F)};
    }
    case NEARSIDE_CHANNEL_UNORM16:
      return {bits, unit(bits & 65'535, 65'535)};
    case NEARSIDE_CHANNEL_SNORM8:
      return {bits, unit(static_cast<int8_t>(bits), 127)};
    case NEARSIDE_CHANNEL_SNORM16:
      return {bits, unit(static_cast<int16_t>(bits), 32'767)};
    case NEARSIDE_CHANNEL_UINT8:
      return {bits, bits & 255};
    case NEARSIDE_CHANNEL_UINT16:
      return {bits, bits & 65'535};
    case NEARSIDE_CHANNEL_UINT32:
      return {bits, bits};
    case NEARSIDE_CHANNEL_INT8:
      return {bits, static_cast<int8_t>(bits)};
    case NEARSIDE_CHANNEL_INT16:
      return {bits, static_cast<int16_t>(bits)};
    case NEARSIDE_CHANNEL_INT32:
      return {bits, static_cast<int32_t>(bits)};
    case NEARSIDE_CHANNEL_FLOAT16:
      return {0x3800 | (bits & 1023), 0.5F + unit(bits & 1023, 2048)};
    default:
      return {std::bit_cast<uint32_t>(unit(bits & 1023, 1023)), unit(bits & 1023, 1023)};
  }
}

struct Picture {
  ImageShape shape;
  std::vector<std::vector<Colour>> levels;

  /// The texel that index `i` names along an axis of `length`, or -1 for the border.
  static int address(int i, int length, int mode) {
    if (mode == NEARSIDE_ADDRESS_CLAMP_TO_EDGE) return std::clamp(i, 0, length - 1);
    if (mode == NEARSIDE_ADDRESS_BORDER) return i >= 0 && i < length ? i : -1;
    const int folded = (i % (2 * length) + 2 * length) % (2 * length);
    if (folded < length) return folded;
    return mode == NEARSIDE_ADDRESS_REPEAT ? folded - length : 2 * length - 1 - folded;
  }

  float in_level(size_t level, const Place& at, size_t channel, const nearside_sampler_options& how) const {
    const Xyz extent = shape.extent(level);
    const std::array filtered{true, shape.height > 0, shape.depth > 0};
    float sum = 0;
    for (unsigned corner = 0; corner < 8; ++corner) {
      float weight = 1;
      std::array<int, 3> texel{0, 0, shape.layers > 0 ? static_cast<int>(at[2]) : 0};
      for (size_t axis = 0; axis < 3; ++axis) {
        const int far = static_cast<int>(corner >> axis & 1);
        const bool linear = filtered[axis] && how.filter == NEARSIDE_FILTER_LINEAR;
        const float x = at[axis] * (how.normalized != 0 ? static_cast<float>(extent[axis]) : 1) - (linear ? 0.5F : 0);
        const float fraction = linear ? x - std::floor(x) : 0;
        weight *= far != 0 ? fraction : 1 - fraction;
        if (!filtered[axis]) continue;
        texel[axis] = address(static_cast<int>(std::floor(x)) + far, static_cast<int>(extent[axis]), how.addressing);
      }
      if (std::ranges::min(texel) < 0) continue;
      sum += weight * levels[level][(texel[2] * extent[1] + texel[1]) * extent[0] + texel[0]][channel];
    }
    return sum;
  }

  float sample(const Place& at, size_t channel, const nearside_sampler_options& how) const {
    if (how.mip_filter == NEARSIDE_MIP_NONE) return in_level(0, at, channel, how);
    const float detail = std::clamp(at[3], 0.0F, static_cast<float>(shape.levels - 1));
    if (how.mip_filter == NEARSIDE_MIP_NEAREST) return in_level(std::lround(detail), at, channel, how);
    const float fraction = detail - std::floor(detail);
    return (1 - fraction) * in_level(static_cast<size_t>(detail), at, channel, how) +
           fraction * in_level(static_cast<size_t>(std::ceil(detail)), at, channel, how);
  }
};

class Sampled : public WithGraphics {
 protected:
  static size_t channels_in(nearside_image_format format) {
    return format.order == NEARSIDE_ORDER_R ? 1 : format.order == NEARSIDE_ORDER_RG ? 2 : 4;
  }

  Picture paint(nearside_image* image, const ImageShape& shape) {
    const nearside_image_format format = image_facts(image).format;
    const size_t channels = channels_in(format);
    const size_t channel_bytes = item_size(format) / channels;
    Picture picture{shape, {}};
    for (size_t level = 0; level < shape.levels; ++level) {
      std::vector<Colour>& colours = picture.levels.emplace_back(volume(shape.extent(level)));
      Bytes stored(colours.size() * item_size(format));
      for (size_t i = 0; i < colours.size() * channels; ++i) {
        const auto [bits, value] = random_channel(format, i % channels == 3, random_);
        std::memcpy(&stored[i * channel_bytes], &bits, channel_bytes);
        colours[i / channels][i % channels] = value;
      }
      set_texels(image, stored, level);
    }
    return picture;
  }

  /// Places lie a quarter from a texel's edge, and as far outside the image as it is long, so no rounding decides.
  void expect_like(const Picture& picture, const nearside_kernel* kernel, const nearside_image* image, int kind,
                   const nearside_sampler_options& how, float tolerance) {
    const nearside_image_format format = image_facts(image).format;
    const Xyz extent = picture.shape.extent(0);
    std::vector<Place> places(200);
    for (Place& at : places) {
      for (size_t axis = 0; axis < 3; ++axis) {
        const auto length = static_cast<float>(extent[axis]);
        at[axis] = static_cast<float>(random_() % (6 * extent[axis])) / 2 + 0.25F - length;
        if (how.normalized != 0) at[axis] /= length;
      }
      if (kind == kByIndex) at[0] = static_cast<float>(random_() % extent[0]);
      if (picture.shape.layers > 0) at[2] = static_cast<float>(random_() % extent[2]);
      at[3] = static_cast<float>(random_() % 7) / 2 - 0.25F;
    }
    ScopedSampler sampler;
    nearside_argument texture{};
    const ScopedBuffer buffer = holding(as_bytes(places));
    const bool whole = format.type >= NEARSIDE_CHANNEL_UINT8 && format.type <= NEARSIDE_CHANNEL_INT32;
    const int type = !whole ? 0 : format.type < NEARSIDE_CHANNEL_INT8 ? 1 : 2;
    ASSERT_OK(nearside_sampler_new(sampler, resources, &how));
    ASSERT_OK(nearside_image_texture_argument(image, sampler, &texture));
    sampler.reset();
    ASSERT_OK(launch(kernel, places.size(), 1, {texture, by_value(kind), by_value(type), {buffer, nullptr, 0}}));
    const std::vector<Colour> got = as_values<Colour>(contents(buffer));
    for (size_t i = 0; i < places.size(); ++i) {
      for (size_t channel = 0; channel < channels_in(format); ++channel) {
        ASSERT_NEAR(got[i][channel], picture.sample(places[i], channel, how), tolerance)
            << "channel " << channel << " at " << testing::PrintToString(places[i]) << " of kind " << kind << ", order "
            << format.order << ", type " << format.type << ", normalized " << how.normalized << ", addressing "
            << how.addressing << ", filter " << how.filter << ", mip filter " << how.mip_filter;
      }
    }
  }

 private:
  std::mt19937 random_{1};
};

constexpr float kWeightError = 0.02F;  // Eight texels, each with a weight of 8 bits.

TEST_P(Sampled, FilteringAndAddressingMatchTheReference) {
  const ScopedKernel kernel = custom_kernel(kSampleSource);
  const nearside_image_format format{NEARSIDE_ORDER_RGBA, NEARSIDE_CHANNEL_FLOAT32};
  const std::array<ImageShape, 5> shapes{{{16}, {16, 8}, {8, 4, 8}, {16, 0, 0, 3}, {8, 4, 0, 3}}};
  for (int variant = 0; variant <= 10; ++variant) {
    const bool wrapped = variant == 10;
    const int kind = wrapped ? 1 : variant / 2;
    ImageShape shape = shapes[kind];
    shape.levels = variant % 2 == 0 ? 1 : 3;
    const ScopedImage image = wrapped ? make_wrapped(shape, format) : make_image(shape, format);
    const Picture picture = paint(image, shape);
    for (int mode = 0; mode < 2 * 4 * 2 * 3; ++mode) {
      const nearside_sampler_options how{sizeof how, mode % 2, mode / 2 % 4, mode / 8 % 2, mode / 16};
      if (how.normalized == 0 && (how.addressing >= NEARSIDE_ADDRESS_REPEAT || how.mip_filter != 0)) continue;
      if (how.normalized == 0 && shape.layers > 0 && shape.levels > 1) continue;
      const bool blends = how.filter == NEARSIDE_FILTER_LINEAR || how.mip_filter == NEARSIDE_MIP_LINEAR;
      expect_like(picture, kernel, image, kind + (shape.levels > 1 && how.mip_filter != 0 ? 5 : 0), how,
                  blends ? kWeightError : 0);
    }
  }
}

TEST_P(Sampled, EveryFormatGivesItsValues) {
  const ScopedKernel kernel = custom_kernel(kSampleSource);
  for (const nearside_image_format format : all_formats()) {
    const bool whole = format.type >= NEARSIDE_CHANNEL_UINT8 && format.type <= NEARSIDE_CHANNEL_INT32;
    const float tolerance = format.order == NEARSIDE_ORDER_SRGBA ? 0.005F : 0.0001F;
    auto how = sized<nearside_sampler_options>();
    const ScopedImage line = make_wrapped({32}, format);
    expect_like(paint(line, {32}), kernel, line, kByIndex, how, tolerance);
    const ScopedImage image = make_image({8, 4}, format);
    const Picture picture = paint(image, {8, 4});
    expect_like(picture, kernel, image, 1, how, tolerance);
    how.filter = NEARSIDE_FILTER_LINEAR;
    if (!whole) expect_like(picture, kernel, image, 1, how, kWeightError);
  }
}

INSTANTIATE_TEST_SUITE_P(On, Sampled, testing::Values(true), runtime_name);

}  // namespace
}  // namespace nearside::gpu
