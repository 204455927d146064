// Plain descriptions of images and samplers. The enums have the values of the public NEARSIDE_* constants.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstddef>

namespace nearside::gpu {

enum class ChannelOrder : int { rgba, r, rg, srgba };
enum class ChannelType : int {
  unorm8,
  unorm16,
  snorm8,
  snorm16,
  uint8,
  uint16,
  uint32,
  int8,
  int16,
  int32,
  float16,
  float32
};
enum class NumberKind { unsigned_integer, signed_integer, floating };

/// A texel as CUDA stores it, which does not say how a sampler reads it.
struct TexelLayout {
  size_t channels = 0;
  size_t channel_bytes = 0;
  NumberKind kind = NumberKind::unsigned_integer;

  bool operator==(const TexelLayout&) const = default;
};

struct ImageFormat {
  ChannelOrder order = ChannelOrder::rgba;
  ChannelType type = ChannelType::unorm8;

  bool operator==(const ImageFormat&) const = default;
  bool is_normalized() const { return type <= ChannelType::snorm16; }
  bool is_integer() const { return type >= ChannelType::uint8 && type <= ChannelType::int32; }
  TexelLayout layout() const {
    constexpr std::array<size_t, 4> kChannels{4, 1, 2, 4};
    constexpr std::array<size_t, 12> kBytes{1, 2, 1, 2, 1, 2, 4, 1, 2, 4, 2, 4};
    const bool is_signed = type == ChannelType::snorm8 || type == ChannelType::snorm16 || type >= ChannelType::int8;
    const NumberKind whole = is_signed ? NumberKind::signed_integer : NumberKind::unsigned_integer;
    return {kChannels[static_cast<size_t>(order)], kBytes[static_cast<size_t>(type)],
            type >= ChannelType::float16 ? NumberKind::floating : whole};
  }
  size_t item_bytes() const { return layout().channels * layout().channel_bytes; }
};

/// Texels in x, y and z.
using Xyz = std::array<size_t, 3>;

/// An axis that the image lacks is 0.
struct ImageShape {
  size_t width = 0;
  size_t height = 0;
  size_t depth = 0;
  size_t layers = 0;
  size_t levels = 1;

  /// Layers count as z, and a missing axis as 1.
  Xyz extent(size_t level) const {
    const auto halved = [&](size_t length) { return std::max<size_t>(length >> level, 1); };
    return {halved(width), halved(height), layers > 0 ? layers : halved(depth)};
  }
};

enum class Addressing : int { clamp_to_edge, border, repeat, mirror };
enum class MipFilter : int { none, nearest, linear };

struct Sampling {
  bool normalized = false;
  Addressing addressing = Addressing::clamp_to_edge;
  bool linear = false;
  MipFilter mip_filter = MipFilter::none;

  auto operator<=>(const Sampling&) const = default;
};

}  // namespace nearside::gpu
