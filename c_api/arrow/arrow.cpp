#include "nearside/arrow.h"

#include <bit>

#include "c_api/arrow/columns.hpp"
#include "c_api/support/buffer_handles.hpp"
#include "c_api/support/placement.hpp"
#include "gpu/backend.hpp"

using namespace nearside;
using namespace nearside::c_api;

namespace {

/// The column called `name`, or with a null name the batch's only fixed-size list.
ArrowSlice find_column(const ArrowSlice& rows, const char* name, const char* argument) {
  std::vector<int64_t> found;
  for (int64_t i = 0; i < rows.schema->n_children; ++i) {
    const ArrowSchema& field = pointee(rows.schema->children[i], "a child of schema");
    const char* text = name != nullptr ? field.name : field.format;
    if (text != nullptr &&
        (name != nullptr ? std::string_view(text) == name : std::string_view(text).starts_with("+w:")))
      found.push_back(i);
  }
  require(found.size() == 1, argument, " is ", name != nullptr ? name : "NULL", ", and batch has ", found.size(),
          name != nullptr ? " columns of that name" : " fixed-size lists", "; it must have 1");
  return rows.child(found[0]);
}

/// The vectors and ids of a batch, checked, for a call that is ordered after its event.
struct BatchInput {
  BatchInput(const Index& index, const ArrowSchema* schema, const ArrowDeviceArray* array, const char* vector_column,
             const char* id_column, const nearside_call_options* given)
      : options(given),
        resources(gpu::resources_of(*index.backend())),
        batch(schema, array, resources, resources ? index.backend()->host() : index.backend(), options.call().stream),
        count(batch.rows().length) {
    require(given == nullptr || (given->element == 0 && given->row_stride == 0),
            "options.element and options.row_stride must be 0; a batch has its own");
    const ArrowSlice vectors = find_column(batch.rows(), vector_column, "vector_column");
    require(vectors.layout.form == ArrowLayout::Form::fixed_list && vectors.layout.width == index.dim(), "column \"",
            vectors.name, "\" has the format \"", vectors.schema->format, "\"; it must be a fixed-size list of ",
            index.dim());
    const ArrowSlice values = vectors.child(0);
    const std::string_view format = values.schema->format;
    const size_t type = format.size() == 1 ? std::string_view("fecC").find(format) : format.npos;
    require(type != format.npos && values.schema->dictionary == nullptr, "column \"", vectors.name,
            "\" has elements of the format \"", format, "\"; they must be float32, float16, int8 or uint8");
    element = std::array{Element::f32, Element::f16, Element::i8, Element::u8}[type];
    x = values.buffer(1, values.first * values.layout.width, values.length);
    require_array(x, count, size_of(element), "the vector column");
    refuse_nulls(batch.rows(), 1, "is null");
    refuse_nulls(vectors, 1, "has a null vector");
    refuse_nulls(values, index.dim(), "has a null in its vector");
    if (id_column != nullptr) {
      const ArrowSlice column = find_column(batch.rows(), id_column, "id_column");
      require(std::string_view(column.schema->format) == "l" && column.schema->dictionary == nullptr, "column \"",
              id_column, "\" has the format \"", column.schema->format, "\"; ids must be plain int64");
      refuse_nulls(column, 1, "has a null id");
      ids = checked_array(reinterpret_cast<const idx_t*>(column.buffer(1, column.first * 8, count)), count,
                          "the id column");
    }
    const int device = index.backend()->device();
    on_index_gpu = resources && batch.is_on(device);
    if (!batch.ready()) return;
    if (!on_index_gpu) {
      batch.ready()->wait();
      return;
    }
    gpu::Point(resources, device, batch.ready()->event())
        .precede(options.call().stream.value_or(resources->device(device).default_stream()));
  }

  void refuse_nulls(const ArrowSlice& slice, int64_t per_row, const char* complaint) const {
    if (!slice.may_have_nulls()) return;
    const std::vector<uint8_t> bits = batch.fetch_bits(slice, 0);
    const auto byte = std::ranges::find_if(bits, [](uint8_t each) { return each != 0xFF; });
    if (byte == bits.end()) return;
    const int64_t first = (byte - bits.begin()) * 8 + std::countr_one(*byte);
    require(first >= slice.length, "row ", first / per_row, " of batch ", complaint);
  }

  Rows typed(Rows rows) const {
    rows.data = x;
    rows.element = element;
    rows.stride = rows.row_bytes();
    return rows;
  }

  Options options;
  std::shared_ptr<gpu::Resources> resources;
  ArrowBatch batch;
  int64_t count;
  Element element = Element::f32;
  const std::byte* x = nullptr;
  const idx_t* ids = nullptr;
  bool on_index_gpu = false;  ///< Whether the index's GPU reads the batch in place, and gets the results.
};

/// A placeholder for the vectors while Options checks the other arguments, since it would take them for float32.
constexpr float kAnyVector = 0;

void search_batch(const Index& index, const BatchInput& input, const char* id_column, idx_t k, ArrowSchema& schema,
                  ArrowDeviceArray& array) {
  const int64_t n = input.count;
  idx_t any_label = 0;
  Search search = input.options.search(index, n, &kAnyVector, k, nullptr, &any_label);
  search.queries = input.typed(search.queries);
  const size_t id_bytes = id_column != nullptr ? n * sizeof(idx_t) : 0;
  const size_t label_start = round_up(id_bytes, 64);
  const size_t distance_start = label_start + round_up(n * k * sizeof(idx_t), 64);
  const size_t bytes = distance_start + n * k * sizeof(float) + 1;

  gpu::Region results;
  std::shared_ptr<const void> memory;
  if (input.on_index_gpu) {
    results = gpu::Allocation::make(input.resources, bytes, {gpu::MemoryKind::device, index.backend()->device()});
    memory = results.owner;
  } else {
    std::shared_ptr<Buffer> host = index.backend()->host()->make_buffer(bytes, Purpose::buffers);
    results.data = host->as<std::byte>();
    memory = std::move(host);
  }
  search.labels = reinterpret_cast<idx_t*>(results.data + label_start);
  search.distances = reinterpret_cast<float*>(results.data + distance_start);
  index.search(search, input.options.selection(n));
  gpu::PointPtr ready;
  if (input.on_index_gpu) {
    ready = gpu::write_region(results.part(0, id_bytes), input.ids, {search.options.stream, {}, true});
  } else {
    input.batch.fetch(results.data, reinterpret_cast<const std::byte*>(input.ids), id_bytes);
  }

  ArrowColumn batch{"+s", "", {}, 0, n, 0, {nullptr}};
  if (id_column != nullptr) batch.children.push_back({"l", id_column, {}, 0, n, 0, {nullptr, results.data}});
  const auto add_lists = [&](const char* name, const char* format, const void* values) {
    const ArrowColumn items{format, "item", {}, ARROW_FLAG_NULLABLE, n * k, 0, {nullptr, values}};
    batch.children.push_back({join("+w:", k), name, {}, 0, n, 0, {nullptr}, {items}});
  };
  add_lists("labels", "l", search.labels);
  add_lists("distances", "f", search.distances);
  export_batch(batch, results.where, memory, ready, schema, array);
}

}  // namespace

nearside_status nearside_batch_pack(nearside_buffer** p_buffer, FaissStandardGpuResources* resources,
                                    const struct ArrowSchema* schema, const struct ArrowDeviceArray* batch,
                                    const nearside_buffer_options* options) {
  return construct_status(p_buffer, "p_buffer", [&] {
    const auto self = unwrap_resources(resources);
    const gpu::Whereabouts where = checked_whereabouts(options);
    const ArrowBatch given(schema, batch, self, make_backend(Backend::kCpu, resources), where.stream);
    return new_holder<BufferHandle>(pack_batch(given, self, where));
  });
}

nearside_status nearside_batch_view(const nearside_buffer* buffer, struct ArrowSchema* out_schema,
                                    struct ArrowDeviceArray* out_batch) {
  return guarded_status([&] {
    const gpu::Region& packed = unwrap_buffer(buffer);
    export_batch(unpack_batch(packed), packed.where, packed.owner, nullptr, pointee(out_schema, "out_schema"),
                 pointee(out_batch, "out_batch"));
  });
}

nearside_status nearside_index_add_batch(FaissIndex* index, const struct ArrowSchema* schema,
                                         const struct ArrowDeviceArray* batch, const char* vector_column,
                                         const char* id_column, const nearside_call_options* options) {
  return guarded_status([&] {
    Index& self = unwrap_index(index);
    const BatchInput input(self, schema, batch, vector_column, id_column, options);
    self.add(input.typed(input.options.rows_to_store(self, input.count, &kAnyVector)), input.ids, input.options.call());
  });
}

nearside_status nearside_index_search_batch(const FaissIndex* index, const struct ArrowSchema* schema,
                                            const struct ArrowDeviceArray* batch, const char* vector_column,
                                            const char* id_column, idx_t k, const nearside_call_options* options,
                                            struct ArrowSchema* out_schema, struct ArrowDeviceArray* out_results) {
  return guarded_status([&] {
    const Index& self = unwrap_index(index);
    search_batch(self, {self, schema, batch, vector_column, id_column, options}, id_column, k,
                 pointee(out_schema, "out_schema"), pointee(out_results, "out_results"));
  });
}
