// Arrow record batches, in and out by the PyCapsule interface.
#pragma once

#include "options.hpp"

namespace nearside::python::batches {

/// A batch from the library. Arrow's structs have one owner, so each export copies them and shares this object.
struct OwnedBatch {
  OwnedBatch() = default;
  OwnedBatch(const OwnedBatch&) = delete;
  OwnedBatch& operator=(const OwnedBatch&) = delete;
  ~OwnedBatch() {
    const auto release = [&] {
      if (schema.release != nullptr) schema.release(&schema);
      if (data.array.release != nullptr) data.array.release(&data.array);
    };
    if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) {
      without_gil(release);
    } else {
      release();
    }
  }

  ArrowSchema schema{};
  ArrowDeviceArray data{};
  std::shared_ptr<void> owner;
};

struct Batch {
  std::shared_ptr<OwnedBatch> held = std::make_shared<OwnedBatch>();
};

/// A consumer may move any child out and release it separately, so each node keeps the whole batch alive.
template <typename Node>
Node share(const Node& original, const std::shared_ptr<void>& whole) {
  struct Parts {
    ~Parts() {
      for (Node& node : nodes) {
        if (node.release != nullptr) node.release(&node);
      }
    }
    std::shared_ptr<void> whole;
    std::vector<Node> nodes;
    std::vector<Node*> children;
  };
  auto parts = std::make_unique<Parts>();
  parts->whole = whole;
  parts->nodes.reserve(original.n_children + 1);
  for (int64_t i = 0; i < original.n_children; ++i) {
    parts->children.push_back(&parts->nodes.emplace_back(share(*original.children[i], whole)));
  }
  Node copy = original;
  copy.children = parts->children.data();
  if (original.dictionary != nullptr) copy.dictionary = &parts->nodes.emplace_back(share(*original.dictionary, whole));
  copy.private_data = parts.release();
  copy.release = [](Node* self) {
    delete static_cast<Parts*>(self->private_data);
    self->release = nullptr;
  };
  return copy;
}

inline ArrowSchema& root(ArrowSchema& schema) { return schema; }
inline ArrowArray& root(ArrowArray& array) { return array; }
inline ArrowArray& root(ArrowDeviceArray& data) { return data.array; }

template <typename Struct>
nb::capsule to_capsule(const Struct& original, const char* name, const Batch& batch) {
  auto copy = std::make_unique<Struct>(original);
  root(*copy) = share(root(*copy), batch.held);
  return {copy.release(), name, [](void* pointer) noexcept {
            const std::unique_ptr<Struct> left(static_cast<Struct*>(pointer));
            if (auto& node = root(*left); node.release != nullptr) node.release(&node);
          }};
}

/// A view of the structs in a producer's capsules, which keep ownership.
struct BorrowedBatch {
  BorrowedBatch(nb::handle schema_capsule, nb::handle array_capsule)
      : schema(in<ArrowSchema>(schema_capsule, "arrow_schema")) {
    if (const auto* on_device = in<ArrowDeviceArray>(array_capsule, "arrow_device_array")) {
      data = *on_device;
    } else if (const auto* on_host = in<ArrowArray>(array_capsule, "arrow_array")) {
      data.array = *on_host;
      data.device_type = ARROW_DEVICE_CPU;
    }
    if (schema == nullptr || schema->release == nullptr || data.array.release == nullptr) {
      throw nb::type_error("batch did not give unused capsules of an Arrow schema and array");
    }
  }

  template <typename Struct>
  static const Struct* in(nb::handle capsule, const char* name) {
    if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
    return static_cast<const Struct*>(PyCapsule_GetPointer(capsule.ptr(), name));
  }

  const ArrowSchema* schema;
  ArrowDeviceArray data{};
};

inline const char* name_or_null(nb::handle name) { return name.is_none() ? nullptr : nb::cast<const char*>(name); }

inline Batch search(Handle* index, const nb::tuple& capsules, const nb::tuple& columns, idx_t k, Options& options,
                    nb::object owner) {
  const BorrowedBatch in(capsules[0], capsules[1]);
  const char* vectors = name_or_null(columns[0]);
  const char* ids = name_or_null(columns[1]);
  Batch out;
  out.held->owner = keep(std::move(owner));
  const FaissIndex* lent = *index;
  options.run([&](const nearside_call_options* given) {
    return nearside_index_search_batch(lent, in.schema, &in.data, vectors, ids, k, given, &out.held->schema,
                                       &out.held->data);
  });
  return out;
}

inline void bind(nb::module_& m) {
  nb::class_<Batch>(m, "Batch")
      .def("rows", [](const Batch& self) { return self.held->data.array.length; })
      .def("schema", [](const Batch& self) { return to_capsule(self.held->schema, "arrow_schema", self); })
      .def("array", [](const Batch& self) { return to_capsule(self.held->data.array, "arrow_array", self); })
      .def("device_array", [](const Batch& self) { return to_capsule(self.held->data, "arrow_device_array", self); })
      .def("place",
           [](const Batch& self) { return nb::make_tuple(self.held->data.device_type, self.held->data.device_id); });
  m.def("batch_device_type",
        [](const nb::tuple& capsules) { return BorrowedBatch(capsules[0], capsules[1]).data.device_type; });
  m.def("batch_pack", [](Handle* resources, const nb::tuple& capsules, int kind, int device) {
    const BorrowedBatch in(capsules[0], capsules[1]);
    auto options = sized<nearside_buffer_options>();
    options.kind = kind;
    options.device = device;
    return make<nearside_buffer_free>(nearside_batch_pack, Lent(resources), in.schema, &in.data, &options);
  });
  m.def("batch_view", [](Handle* buffer, nb::object owner) {
    Batch out;
    out.held->owner = keep(std::move(owner));
    call(nearside_batch_view, Lent(buffer), &out.held->schema, &out.held->data);
    return out;
  });
  m.def("index_add_batch", [](Handle* index, const nb::tuple& capsules, const nb::tuple& columns, Options& options) {
    const BorrowedBatch in(capsules[0], capsules[1]);
    options.run(nearside_index_add_batch, Lent(index), in.schema, &in.data, name_or_null(columns[0]),
                name_or_null(columns[1]));
  });
  m.def("index_search_batch", search);
}

}  // namespace nearside::python::batches
