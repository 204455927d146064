// Reading and making DLPack capsules, of version 1 and from before there were versions.
#pragma once

#include <type_traits>

#include "calls.hpp"

namespace nearside::python::dlpack {

struct Tensor {
  void* data;
  int32_t device_type;
  int32_t device;
  int32_t ndim;
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
};

struct Unversioned {
  static constexpr const char* kName = "dltensor";
  Tensor tensor;
  void* context;
  void (*deleter)(Unversioned*);
};

struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  uint32_t major;
  uint32_t minor;
  void* context;
  void (*deleter)(Versioned*);
  uint64_t flags;
  Tensor tensor;
};

template <typename Managed>
Managed* unused(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::kName) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
}

inline nb::tuple to_tuple(const Tensor& tensor, uint64_t flags) {
  const auto axes = [&](const int64_t* values) { return std::vector(values, values + tensor.ndim); };
  if (tensor.ndim < 0 || tensor.lanes != 1) throw nb::type_error("the DLPack tensor does not hold plain numbers");
  return nb::make_tuple(address_of(tensor.data) + tensor.byte_offset, tensor.device_type, tensor.device, tensor.code,
                        tensor.bits, axes(tensor.shape),
                        tensor.strides != nullptr ? nb::cast(axes(tensor.strides)) : nb::none(), flags);
}

/// The capsule is not consumed: it stays the owner, and calls the deleter when it goes.
inline nb::tuple read(nb::handle capsule) {
  if (const auto* managed = unused<Versioned>(capsule.ptr()); managed != nullptr && managed->major == 1) {
    return to_tuple(managed->tensor, managed->flags);
  }
  if (const auto* managed = unused<Unversioned>(capsule.ptr())) return to_tuple(managed->tensor, 0);
  throw nb::type_error("__dlpack__ did not give an unused capsule of DLPack 0 or 1");
}

template <typename Managed>
nb::object make_capsule(const Tensor& tensor, std::vector<int64_t> shape, uint64_t flags, nb::object owner) {
  struct Export {
    Managed managed{};
    std::vector<int64_t> shape;
    std::vector<int64_t> strides;
    std::shared_ptr<void> owner;
  };
  auto made = std::make_unique<Export>();
  made->owner = keep(std::move(owner));
  made->strides.assign(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis)
    made->strides[axis - 2] = made->strides[axis - 1] * shape[axis - 1];
  made->shape = std::move(shape);
  Managed& managed = made->managed;
  managed.tensor = tensor;
  managed.tensor.shape = made->shape.data();
  managed.tensor.strides = made->strides.data();
  managed.context = made.get();
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->context); };
  if constexpr (std::is_same_v<Managed, Versioned>) {
    managed.major = 1;
    managed.flags = flags;
  }
  // A consumer renames the capsule, and calls the deleter itself.
  PyObject* capsule = PyCapsule_New(&managed, Managed::kName, [](PyObject* self) {
    if (auto* left = unused<Managed>(self)) left->deleter(left);
  });
  if (capsule == nullptr) throw nb::python_error();
  managed.context = made.release();
  return nb::steal(capsule);
}

inline void bind(nb::module_& m) {
  m.def("dlpack_read", read);
  m.def("dlpack_make", [](nb::object owner, Address data, int32_t device_type, int32_t device, uint8_t code,
                          uint8_t bits, std::vector<int64_t> shape, uint64_t flags, bool versioned) {
    const auto ndim = static_cast<int32_t>(shape.size());
    const Tensor tensor{at(data), device_type, device, ndim, code, bits, 1, nullptr, nullptr, 0};
    const auto make = versioned ? make_capsule<Versioned> : make_capsule<Unversioned>;
    return make(tensor, std::move(shape), flags, std::move(owner));
  });
}

}  // namespace nearside::python::dlpack
