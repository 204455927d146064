#include "c_api/nearside/shared_index.hpp"

#include "core/indexes/id_map.hpp"
#include "core/indexes/pre_transform.hpp"
#include "gpu/backend.hpp"
#include "gpu/buffers/transfer.hpp"
#include "gpu/store/store.hpp"

namespace nearside::gpu {
namespace {

struct SharedShape {
  int64_t rows;
  int32_t dim;
  int32_t metric;
  uint32_t pieces;
  uint16_t normalisations;
  uint16_t id_map;  ///< 1 more than its variant, or 0.
};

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
  Share share;
  index.read([&](const Engine& engine) {
    const Flat& flat = bare_flat(index);
    require(index.dim() > 0, "index was made with d = 0, and takes no vectors");
    const std::shared_ptr<Resources> resources = resources_of(*index.backend());
    const int device = index.backend()->device();
    const std::shared_ptr<const RowStore> rows = flat.share_rows();
    const auto pieces = static_cast<const Store&>(*rows).pieces();
    SharedShape shape{
        rows->size(), index.dim(), static_cast<int32_t>(index.metric()), static_cast<uint32_t>(pieces.size()), 0, 0};
    for (const Index* layer = &index; layer != nullptr; layer = layer->engine().inner().get()) {
      if (const auto* chain = dynamic_cast<const PreTransform*>(&layer->engine()))
        shape.normalisations += chain->transforms().size();
    }
    if (const auto* map = layer_of<IdMap>(index)) shape.id_map = 1 + static_cast<int>(map->variant());
    Sealer fields;
    put_origin(fields, *resources, device);
    fields.put(shape);
    for (const auto& piece : pieces) put_memory(fields, *resources, device, piece);
    share.kept = {rows};
    if (shape.id_map != 0 && shape.rows > 0) {
      const Region ids = Allocation::make(resources, shape.rows * sizeof(int64_t), {MemoryKind::device, device});
      write_region(ids, engine.ids().values);
      put_memory(fields, *resources, device, {ids.data, ids.size});
      share.kept.push_back(ids.owner);
    }
    share.bytes = fields.seal(kIndexShare);
  });
  return share;
}

std::shared_ptr<Index> open_index(const std::shared_ptr<Resources>& resources, std::string_view bytes,
                                  const std::function<std::shared_ptr<Backend>(int device)>& backend_on) {
  Unsealer fields(bytes, kIndexShare, "bytes is not the share of an index");
  const int device = take_origin(fields, *resources);
  const auto shape = fields.take<SharedShape>();
  fields.expect(shape.rows >= 0 && shape.rows <= kMaxRows && shape.dim >= 1 && shape.dim <= kMaxDim &&
                    (shape.metric & ~1) == 0 && shape.id_map <= 2,
                "its shape is impossible");
  const auto metric = static_cast<Metric>(shape.metric);
  const std::shared_ptr<Backend> backend = backend_on(device);
  std::vector<DeviceMemory> pieces;
  for (uint32_t i = 0; i < shape.pieces; ++i) {
    const Region piece = take_memory(fields, resources, device);
    pieces.emplace_back(std::span(piece.data, piece.size), piece.owner);
  }
  std::shared_ptr<RowStore> rows = backend->make_store(shape.dim, metric);
  static_cast<Store&>(*rows).adopt(std::move(pieces), shape.rows);
  auto flat = std::make_unique<Flat>(backend, shape.dim, metric, Flat::Variant::plain);
  flat->adopt_rows(std::move(rows));
  auto index = std::make_shared<Index>(std::move(flat));
  if (shape.normalisations > 0) {
    Transform scaling;
    scaling.dim_in = scaling.dim_out = shape.dim;
    index = index_of<PreTransform>(std::vector(shape.normalisations, scaling), index);
  }
  if (shape.id_map != 0) {
    std::vector<int64_t> ids(shape.rows);
    if (!ids.empty())
      read_region(take_memory(fields, resources, device).part(0, ids.size() * sizeof(int64_t)), ids.data());
    index = index_of<IdMap>(index, static_cast<IdMap::Variant>(shape.id_map - 1), ids);
  }
  index->freeze();
  return index;
}

}  // namespace nearside::gpu
