// Programs, kernels and distances.
#pragma once

#include <string>

#include "calls.hpp"

namespace nearside::python {

inline void append_log(void* context, int /*level*/, const char* message) noexcept {
  try {
    *static_cast<std::string*>(context) += message;
  } catch (const std::bad_alloc&) {  // The error's own message has the start of the log.
  }
}

/// The build log goes to `log` also when this fails. An empty `architecture` means that of `device`.
inline Handle compile(const char* source, bool distance, const char* architecture, int device, const nb::tuple& flags,
                      nb::list log) {
  std::vector<const char*> lent;
  for (const nb::handle flag : flags) lent.push_back(nb::cast<const char*>(flag));
  std::string text;
  auto options = sized<nearside_compile_options>();
  options.architecture = *architecture != 0 ? architecture : nullptr;
  options.device = device;
  options.flags = lent.empty() ? nullptr : lent.data();
  options.flag_count = lent.size();
  options.log = append_log;
  options.log_context = &text;
  nearside_program* made = nullptr;
  int status = 0;
  without_gil(
      [&] { status = (distance ? nearside_distance_compile : nearside_program_compile)(&made, source, &options); });
  Handle program = own<nearside_program_free>(made);
  log.append(nb::bytes(text.data(), text.size()));
  if (status != 0) raise_last_error();
  return program;
}

/// `shape` is the blocks and then the threads, in x, y and z. `values` are bytes.
inline void launch(Handle* kernel, const std::vector<uint32_t>& shape, size_t shared_bytes, const nb::tuple& values,
                   Address stream) {
  std::vector<nearside_argument> arguments;
  for (const nb::handle value : values) {
    const auto bytes = nb::cast<nb::bytes>(value);
    arguments.push_back({nullptr, bytes.data(), bytes.size()});
  }
  auto plan = sized<nearside_launch>();
  for (size_t axis = 0; axis < 3; ++axis) {
    plan.blocks[axis] = shape.at(axis);
    plan.threads[axis] = shape.at(3 + axis);
  }
  plan.shared_bytes = shared_bytes;
  plan.arguments = arguments.empty() ? nullptr : arguments.data();
  plan.argument_count = arguments.size();
  auto order = sized<nearside_order>();
  order.use_stream = 1;
  order.stream = at(stream);
  call(nearside_kernel_launch, Lent(kernel), &plan, &order);
}

inline void bind_kernels(nb::module_& m) {
  m.def("program_compile", compile);
  m.def("program_load", [](const nb::bytes& binary) {
    return make<nearside_program_free>(nearside_program_load, binary.data(), binary.size());
  });
  m.def("program_binary", [](Handle* program) {
    const void* binary = nullptr;
    const auto size = fetch<size_t>(nearside_program_binary, Lent(program), &binary);
    return nb::bytes(binary, size);
  });
  m.def("kernel_new", [](Handle* program, const char* name, Handle* resources, int device) {
    return make<nearside_kernel_free>(nearside_kernel_new, Lent(program), name, Lent(resources), device);
  });
  m.def("kernel_facts", [](Handle* kernel) {
    auto facts = sized<nearside_kernel_facts>();
    call(nearside_kernel_describe, Lent(kernel), &facts);
    return nb::make_tuple(facts.max_threads_per_block, facts.max_shared_bytes, facts.static_shared_bytes,
                          facts.constant_bytes, facts.local_bytes_per_thread, facts.registers_per_thread);
  });
  m.def("kernel_launch", launch);
  m.def("distance_new", [](Handle* program, Handle* resources, int device) {
    return make<nearside_distance_free>(nearside_distance_new, Lent(program), Lent(resources), device);
  });
}

}  // namespace nearside::python
