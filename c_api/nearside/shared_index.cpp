#include "c_api/nearside/shared_index.hpp"

#include "core/indexes/id_map.hpp"
#include "core/indexes/pre_transform.hpp"
#include "gpu/backend.hpp"
#include "gpu/buffers/transfer.hpp"

namespace nearside::gpu {
namespace {

struct SharedShape {
  int64_t rows;
  int64_t slots;
  int32_t dim;
  int32_t metric;
  uint32_t normalisations;
  uint32_t id_map;  ///< 1 more than its variant, or 0.
};

/// Another process's memory.
class SharedBuffer final : public Buffer {
 public:
  explicit SharedBuffer(Region region) : region_(std::move(region)) {}

  void* data() const override { return region_.data; }
  void write(size_t /*offset*/, std::span<const std::byte> /*bytes*/) override {
    fail(Status::internal, "a shared index was written to");
  }

 private:
  Region region_;
};

/// Writes a share. Arrays pass through device memory, so that its bytes stay few.
struct ShareWriter {
  std::shared_ptr<Resources> resources;
  int device;
  Sealer fields = {};
  Share share = {};

  template <typename T>
  void put_array(const std::vector<T>& values) {
    fields.put(values.size());
    if (values.empty()) return;
    const Region region = Allocation::make(resources, values.size() * sizeof(T), {MemoryKind::device, device});
    write_region(region, values.data());
    put_memory(fields, *resources, device, {region.data, region.size});
    share.kept.push_back(region.owner);
  }

  void put_extents(std::span<const BlockPool::Extent> extents, size_t block_bytes) {
    fields.put(extents.size());
    for (const auto& extent : extents)
      put_memory(fields, *resources, device,
                 {extent.memory->as<std::byte>(), (extent.end - extent.first) * block_bytes});
  }
};

struct ShareReader {
  std::shared_ptr<Resources> resources;
  Unsealer fields;
  int device = take_origin(fields, *resources);

  template <typename T>
  std::vector<T> take_array() {
    const auto count = fields.take<size_t>();
    if (count == 0) return {};
    const Region region = take_memory(fields, resources, device);
    fields.expect(count <= region.size / sizeof(T), "an array is longer than its memory");
    std::vector<T> values(count);
    read_region(region.part(0, count * sizeof(T)), values.data());
    return values;
  }

  std::vector<BlockPool::Extent> take_extents(size_t block_bytes) {
    std::vector<BlockPool::Extent> extents;
    for (auto left = fields.take<size_t>(); left > 0; --left) {
      const Region region = take_memory(fields, resources, device);
      const uint32_t first = extents.empty() ? 0 : extents.back().end;
      extents.push_back(
          {std::make_shared<SharedBuffer>(region), first, first + static_cast<uint32_t>(region.size / block_bytes)});
    }
    return extents;
  }
};

/// Of a tile's rows, and of its codes.
std::array<size_t, 2> block_bytes(Backend& backend, int dim) {
  return {kTileRows * Geometry::of(dim).row_bytes(), backend.tiles().code_bytes(Geometry::of(dim))};
}

}  // namespace

const Flat& bare_flat(const Index& index) {
  for (const Index* layer = &index; resources_of(*layer->backend()); layer = layer->engine().inner().get()) {
    const Engine* engine = &layer->engine();
    if (const auto* flat = dynamic_cast<const Flat*>(engine); flat != nullptr && flat->element() == Element::f32)
      return *flat;
    const auto* chain = dynamic_cast<const PreTransform*>(engine);
    const auto scales = [](const Transform& step) { return step.kind == Transform::Kind::unit_length; };
    if (chain != nullptr ? !std::ranges::all_of(chain->transforms(), scales)
                         : dynamic_cast<const IdMap*>(engine) == nullptr)
      break;
  }
  fail(Status::unsupported, "index must be on a GPU, and Flat, alone or after IDMap, IDMap2 or L2norm");
}

Share share_index(const Index& index) {
  bare_flat(index);
  require(index.dim() > 0, "index was made with d = 0, and takes no vectors");
  const std::shared_ptr<const Engine> engine = index.snapshot();
  const Flat& flat = *layer_of<Flat>(*engine);
  const TileStore::Image image = flat.tiles()->image(flat.ids().keys());
  SharedShape shape{image.rows, image.slots, index.dim(), static_cast<int32_t>(index.metric()), 0, 0};
  for (const Engine* layer = engine.get(); layer != nullptr; layer = layer->inner_engine()) {
    if (const auto* chain = dynamic_cast<const PreTransform*>(layer))
      shape.normalisations += chain->transforms().size();
  }
  if (const auto* map = layer_of<IdMap>(*engine)) shape.id_map = 1 + static_cast<int>(map->variant());

  ShareWriter writer{resources_of(*index.backend()), index.backend()->device()};
  writer.share.kept = {std::make_shared<const TileStore>(*flat.tiles())};  // A snapshot, whose blocks no change reuses.
  put_origin(writer.fields, *writer.resources, writer.device);
  writer.fields.put(shape);
  for (const int pool : {0, 1}) writer.put_extents(image.extents[pool], block_bytes(*index.backend(), shape.dim)[pool]);
  writer.put_array(image.blocks);
  writer.put_array(image.positions);
  writer.put_array(image.layout);
  if (shape.id_map != 0) writer.put_array(engine->ids().ids_from(0, shape.rows));
  writer.share.bytes = writer.fields.seal(kIndexShare);
  return std::move(writer.share);
}

std::shared_ptr<Index> open_index(const std::shared_ptr<Resources>& resources, std::string_view bytes,
                                  const std::function<std::shared_ptr<Backend>(int device)>& backend_on) {
  ShareReader reader{resources, {bytes, kIndexShare, "bytes is not the share of an index"}};
  const auto shape = reader.fields.take<SharedShape>();
  reader.fields.expect(shape.rows >= 0 && shape.rows <= kMaxRows && shape.dim >= 1 && shape.dim <= kMaxDim &&
                           (shape.metric & ~1) == 0 && shape.id_map <= 2,
                       "its shape is impossible");
  const std::shared_ptr<Backend> backend = backend_on(reader.device);
  TileStore::Image image;
  image.rows = shape.rows;
  image.slots = shape.slots;
  for (const int pool : {0, 1}) image.extents[pool] = reader.take_extents(block_bytes(*backend, shape.dim)[pool]);
  image.blocks = reader.take_array<uint32_t>();
  image.positions = reader.take_array<uint32_t>();
  image.layout = reader.take_array<float>();

  auto index = index_of<Flat>(TileStore(backend, shape.dim, static_cast<Metric>(shape.metric), image));
  if (shape.normalisations > 0) {
    Transform scaling;
    scaling.dim_in = scaling.dim_out = shape.dim;
    index = index_of<PreTransform>(std::vector(shape.normalisations, scaling), index);
  }
  if (shape.id_map != 0)
    index = index_of<IdMap>(index, static_cast<IdMap::Variant>(shape.id_map - 1), reader.take_array<int64_t>());
  index->freeze();
  return index;
}

}  // namespace nearside::gpu
