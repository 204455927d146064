#include "gpu/images/image_transfer.hpp"

#include "gpu/resources/scratch.hpp"

namespace nearside::gpu {
namespace {

constexpr size_t kMaxRowPitch = INT32_MAX;          // CUDA's limit.
constexpr size_t kMaxSlicePitch = size_t{1} << 46;  // So that no span overflows.
constexpr size_t kLeastFillBytes = 64 * kKiB;
constexpr size_t kMostFillBytes = 16 * kMiB;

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

/// Copies a box on the image's device. `other` holds the side that is not the image's.
PointPtr copy_texels(const Image& image, const Region& other, const Texels& to, const Texels& from, const Xyz& extent,
                     const Order& order) {
  const Region& memory = image.memory();
  const size_t item_bytes = image.format().item_bytes();
  require(other.where.kind != MemoryKind::device || other.where.device == memory.where.device,
          "the image is on device ", memory.where.device, " and the other side of the copy on ", other.where.device,
          "; move the bytes between buffers first");
  require(!overlap(to, from, item_bytes, extent), "the source and the destination overlap");
  const std::array regions{memory, other};
  return operate(memory.owner->resources, memory, order, regions, [&](Runtime& runtime, Stream stream) {
    runtime.interop().graphics().copy(to, from, item_bytes, extent, stream);
    if (other.where.kind == MemoryKind::host && order.queued) runtime.wait_for_stream(stream);
  });
}

Texels rows_in(const Region& region, Pitches pitches, const Image& image, const Xyz& extent) {
  const size_t item_bytes = image.format().item_bytes();
  pitches = checked_pitches(pitches, item_bytes, extent);
  const size_t needed = span_of(pitches, item_bytes, extent);
  require(needed <= region.size, "the region spans ", needed, " bytes of memory, but only ", region.size, " are given");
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
  return copy_texels(to, from.memory(), to.texels(to_box), from.texels(from_box), to_box.extent, order);
}

// CUDA cannot fill an array, so a tile of scratch is filled and then copied over the box.
PointPtr fill_image(const Image& image, ImageBox box, std::span<const std::byte> item, const Order& order) {
  require_writable(image);
  box = image.checked(box, "region");
  const size_t item_bytes = image.format().item_bytes();
  require(item.size() == item_bytes, "item_bytes is ", item.size(), "; the image's texels have ", item_bytes);
  const Region& memory = image.memory();
  const Xyz& extent = box.extent;
  const size_t bytes = extent[0] * extent[1] * extent[2] * item_bytes;
  return operate(memory.owner->resources, memory, order, {&memory, 1}, [&](Runtime& runtime, Stream stream) {
    Lease lease(*memory.owner->resources, memory.where.device, true, {.stream = stream, .deadline = {}});
    const Scratch scratch(lease, std::min(bytes, kLeastFillBytes), std::min(bytes, kMostFillBytes));
    Xyz tile{};
    size_t tile_bytes = item_bytes;
    for (size_t axis = 0; axis < 3; ++axis) {
      tile[axis] = std::min(extent[axis], scratch.size() / tile_bytes);
      tile_bytes *= tile[axis];
    }
    repeat_pattern(runtime, {scratch.data(), tile_bytes}, item, stream);
    const Texels source{nullptr, {}, scratch.data(), tile[0] * item_bytes, tile[0] * tile[1] * item_bytes};
    for (size_t z = 0; z < extent[2]; z += tile[2]) {
      for (size_t y = 0; y < extent[1]; y += tile[1]) {
        for (size_t x = 0; x < extent[0]; x += tile[0]) {
          const ImageBox part{
              box.level,
              {box.origin[0] + x, box.origin[1] + y, box.origin[2] + z},
              {std::min(tile[0], extent[0] - x), std::min(tile[1], extent[1] - y), std::min(tile[2], extent[2] - z)}};
          runtime.interop().graphics().copy(image.texels(part), source, item_bytes, part.extent, stream);
        }
      }
    }
    lease.detach();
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
