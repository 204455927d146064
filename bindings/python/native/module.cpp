// nearside._native: the C ABI, call for call. It is private; the package's logic and its checks are in Python.
#include "batches.hpp"
#include "dlpack.hpp"
#include "kernels.hpp"

namespace nearside::python {

void raise_last_error() {
  // Both are read first, since any Python code may call the library again.
  const nearside_status status = nearside_last_status();
  const std::string message = nearside_last_message();
  const nb::object error =
      nb::module_::import_("nearside._errors").attr("for_status")(status, nb::bytes(message.data(), message.size()));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

}  // namespace nearside::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace nearside::python;
  nb::set_leak_warnings(false);  // Other libraries may hold our buffers past the end of the interpreter.
  nb::class_<Handle>(module, "Handle").def_prop_ro("address", [](const Handle& self) {
    return address_of(static_cast<void*>(self));
  });
  // For the handles that _abi.py gets through ctypes. `free` is the address of the function that frees one.
  module.def("adopt",
             [](Address handle, Address free) { return Handle(at(handle), reinterpret_cast<Handle::Free>(free)); });
  module.def("version", nearside_version);
  bind_memory(module);
  bind_indexes(module);
  bind_kernels(module);
  dlpack::bind(module);
  batches::bind(module);
}
