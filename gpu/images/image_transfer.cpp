#include "gpu/images/image_transfer.hpp"

#include "gpu/resources/scratch.hpp"

namespace nearside::gpu {
namespace {

constexpr size_t kMaxRowPitch = INT32_MAX;          // CUDA's limit.
constexpr size_t kMaxSlicePitch = size_t{1} << 46;  // So that no span overflows.
constexpr size_t kLeastTileBytes = 64 * kKiB;
constexpr size_t kMostTileBytes = 16 * kMiB;

void require_writable(const Image& image) { require(!image.memory().where.read_only, "the image is read-only"); }

/// The pitches with their defaults filled in.
Pitches checked_pitches(Pitches pitches, size_t item_bytes, const Xyz& extent) {
  const size_t row_bytes = extent[0] * item_bytes;
  if (pitches.row == 0) pitches.row = row_bytes;
  const size_t most = extent[1] == 1 && extent[2] == 1 ? kMaxSlicePitch : kMaxRowPitch;
  require(pitches.row >= row_bytes && pitches.row <= most, "region.row_pitch is ", pitches.row, "; it must be from ",
          row_bytes, " to ", most);
  const size_t slice_bytes = pitches.row * extent[1];
  if (pitches.slice == 0) pitches.slice = slice_bytes;
  require(pitches.slice >= slice_bytes && pitches.slice <= kMaxSlicePitch, "region.slice_pitch is ", pitches.slice,
          "; it must be from ", slice_bytes, " to ", kMaxSlicePitch);
  return pitches;
}

/// The bytes from the first texel to the end of the last.
size_t span_of(Pitches pitches, size_t item_bytes, const Xyz& extent) {
  return (extent[2] - 1) * pitches.slice + (extent[1] - 1) * pitches.row + extent[0] * item_bytes;
}

/// Rows of different pitches count as overlapping if their spans do.
bool overlap(const Texels& a, const Texels& b, size_t item_bytes, const Xyz& extent) {
  if (a.array != b.array) return false;
  if (a.array != nullptr) {
    for (size_t axis = 0; axis < 3; ++axis) {
      if (std::max(a.origin[axis], b.origin[axis]) - std::min(a.origin[axis], b.origin[axis]) >= extent[axis]) {
        return false;
      }
    }
    return true;
  }
  const auto& [low, high] = std::less<>()(a.data, b.data) ? std::tie(a, b) : std::tie(b, a);
  const size_t distance = reinterpret_cast<uintptr_t>(high.data) - reinterpret_cast<uintptr_t>(low.data);
  if (distance >= span_of({low.row_pitch, low.slice_pitch}, item_bytes, extent)) return false;
  const size_t shift = distance % low.row_pitch;
  const size_t row_bytes = extent[0] * item_bytes;
  return a.row_pitch != b.row_pitch || shift < row_bytes || shift + row_bytes > low.row_pitch;
}

void require_copyable(const Image& image, const Region& other, const Texels& to, const Texels& from,
                      const Xyz& extent) {
  const int device = image.memory().where.device;
  require(other.where.kind != MemoryKind::device || other.where.device == device, "the image is on device ", device,
          " and the other side of the copy on ", other.where.device, "; move the bytes between buffers first");
  require(!overlap(to, from, image.format().item_bytes(), extent), "the source and the destination overlap");
}

/// Copies a box on the image's device. `other` holds the side that is not the image's.
PointPtr copy_texels(const Image& image, const Region& other, const Texels& to, const Texels& from, const Xyz& extent,
                     const Order& order) {
  require_copyable(image, other, to, from, extent);
  const Region& memory = image.memory();
  const std::array regions{memory, other};
  return operate(memory.owner->resources, memory, order, regions, [&](Runtime& runtime, Stream stream) {
    runtime.interop().graphics().copy(to, from, image.format().item_bytes(), extent, stream);
    if (other.where.kind == MemoryKind::host && order.queued) runtime.wait_for_stream(stream);
  });
}

size_t bytes_in(const Image& image, const Xyz& extent) {
  return extent[0] * extent[1] * extent[2] * image.format().item_bytes();
}

/// Scratch for as large a part of a box as fits, in dense rows, for work on one stream.
class ScratchTile {
 public:
  ScratchTile(const Image& image, const Xyz& extent, Stream stream)
      : whole_(extent),
        bytes_(image.format().item_bytes()),
        lease_(*image.memory().owner->resources, image.memory().where.device, true, {.stream = stream, .deadline = {}}),
        scratch_(lease_, std::min(bytes_in(image, extent), kLeastTileBytes),
                 std::min(bytes_in(image, extent), kMostTileBytes)) {
    const size_t item_bytes = image.format().item_bytes();
    for (size_t axis = 0; axis < 3; ++axis) {
      tile_[axis] = std::min(extent[axis], scratch_.size() / bytes_);
      bytes_ *= tile_[axis];
    }
    rows_ = {nullptr, {}, scratch_.data(), tile_[0] * item_bytes, tile_[0] * tile_[1] * item_bytes};
  }

  std::span<std::byte> bytes() const { return {scratch_.data(), bytes_}; }
  const Texels& rows() const { return rows_; }

  /// Calls step(offset, extent) for each part of the box, and leaves what that queued running.
  template <typename Step>
  void cover(const Step& step) {
    for (size_t z = 0; z < whole_[2]; z += tile_[2]) {
      for (size_t y = 0; y < whole_[1]; y += tile_[1]) {
        for (size_t x = 0; x < whole_[0]; x += tile_[0]) {
          step(Xyz{x, y, z}, Xyz{std::min(tile_[0], whole_[0] - x), std::min(tile_[1], whole_[1] - y),
                                 std::min(tile_[2], whole_[2] - z)});
        }
      }
    }
    lease_.detach();
  }

 private:
  Xyz whole_;
  size_t bytes_;
  Lease lease_;
  Scratch scratch_;
  Xyz tile_{};
  Texels rows_;
};

Texels texels_at(const Image& image, ImageBox box, const Xyz& offset) {
  for (size_t axis = 0; axis < 3; ++axis) box.origin[axis] += offset[axis];
  return image.texels(box);
}

Texels rows_in(const Region& region, Pitches pitches, const Image& image, const Xyz& extent) {
  const size_t item_bytes = image.format().item_bytes();
  pitches = checked_pitches(pitches, item_bytes, extent);
  const size_t needed = span_of(pitches, item_bytes, extent);
  require(needed <= region.size, "the region spans ", needed, " bytes of memory, but only ", region.size, " are given");
  // In a layered 1D array, CUDA steps from layer to layer by the row pitch.
  if (extent[1] == 1 && extent[2] > 1) {
    require(pitches.slice <= kMaxRowPitch, "region.slice_pitch is ", pitches.slice,
            "; for slices of one row it must be at most ", kMaxRowPitch);
    pitches.row = pitches.slice;
  }
  return {nullptr, {}, region.data, pitches.row, pitches.slice};
}

}  // namespace

PointPtr write_image(const Image& image, const ImageBox& box, const Region& from, Pitches pitches, const Order& order) {
  require_writable(image);
  const ImageBox inside = image.checked(box, "region");
  return copy_texels(image, from, image.texels(inside), rows_in(from, pitches, image, inside.extent), inside.extent,
                     order);
}

PointPtr read_image(const Image& image, const ImageBox& box, const Region& to, Pitches pitches, const Order& order) {
  const ImageBox inside = image.checked(box, "region");
  return copy_texels(image, to, rows_in(to.writable(), pitches, image, inside.extent), image.texels(inside),
                     inside.extent, order);
}

PointPtr copy_image(const Image& to, ImageBox to_box, const Image& from, ImageBox from_box, const Order& order) {
  require_writable(to);
  require(to.format() == from.format(), "to and from have different formats");
  from_box = from.checked(from_box, "from_region");
  if (to_box.extent == Xyz{}) to_box.extent = from_box.extent;
  require(to_box.extent == from_box.extent, "to_region and from_region have different extents");
  to_box = to.checked(to_box, "to_region");
  const Texels target = to.texels(to_box);
  const Texels source = from.texels(from_box);
  if (target.array == nullptr || source.array == nullptr || to.shape().layers + from.shape().layers == 0) {
    return copy_texels(to, from.memory(), target, source, to_box.extent, order);
  }
  // Between two arrays, driver 580 can copy the wrong layer. To and from rows it does not.
  require_copyable(to, from.memory(), target, source, to_box.extent);
  const size_t item_bytes = to.format().item_bytes();
  const std::array regions{to.memory(), from.memory()};
  return operate(to.memory().owner->resources, to.memory(), order, regions, [&](Runtime& runtime, Stream stream) {
    ScratchTile tile(to, to_box.extent, stream);
    tile.cover([&](const Xyz& offset, const Xyz& part) {
      runtime.interop().graphics().copy(tile.rows(), texels_at(from, from_box, offset), item_bytes, part, stream);
      runtime.interop().graphics().copy(texels_at(to, to_box, offset), tile.rows(), item_bytes, part, stream);
    });
  });
}

// CUDA cannot fill an array, so a tile of scratch is filled and then copied over the box.
PointPtr fill_image(const Image& image, ImageBox box, std::span<const std::byte> item, const Order& order) {
  require_writable(image);
  box = image.checked(box, "region");
  const size_t item_bytes = image.format().item_bytes();
  require(item.size() == item_bytes, "item_bytes is ", item.size(), "; the image's texels have ", item_bytes);
  const Region& memory = image.memory();
  return operate(memory.owner->resources, memory, order, {&memory, 1}, [&](Runtime& runtime, Stream stream) {
    ScratchTile tile(image, box.extent, stream);
    repeat_pattern(runtime, tile.bytes(), item, stream);
    tile.cover([&](const Xyz& offset, const Xyz& part) {
      runtime.interop().graphics().copy(texels_at(image, box, offset), tile.rows(), item_bytes, part, stream);
    });
  });
}

void* map_image(Image& image, ImageBox box, Pitches pitches, bool writes, Order order) {
  if (writes) require_writable(image);
  order.queued = false;
  box = image.checked(box, "region");
  const size_t item_bytes = image.format().item_bytes();
  pitches = checked_pitches(pitches, item_bytes, box.extent);
  const Region& memory = image.memory();
  const Region host = Allocation::make(memory.owner->resources, span_of(pitches, item_bytes, box.extent),
                                       {MemoryKind::pinned, memory.where.device});
  read_image(image, box, host, pitches, order);  // For a writer too, so that the texels which it skips keep theirs.
  const std::lock_guard lock(image.mappings_mutex);
  image.mappings.push_back({box, pitches, writes, host});
  return host.data;
}

void unmap_image(Image& image, const void* host, Order order) {
  order.queued = false;
  const std::lock_guard lock(image.mappings_mutex);
  const auto found =
      std::ranges::find(image.mappings, host, [](const auto& each) -> const void* { return each.host.data; });
  require(found != image.mappings.end(), "host is ", host, ", which is not a mapping of this image");
  if (found->writes) {
    write_image(image, found->box, found->host, found->pitches, order);
  } else {
    only_order(image.memory(), order);
  }
  image.mappings.erase(found);
}

}  // namespace nearside::gpu
