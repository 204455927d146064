// Programs, kernels, distances, and the draining of pipes.
#pragma once

#include <string>

#include "calls.hpp"
#include "options.hpp"

namespace nearside::python {

inline void append_log(void* context, int /*level*/, const char* message) noexcept {
  try {
    *static_cast<std::string*>(context) += message;
  } catch (const std::bad_alloc&) {  // The error's own message has the start of the log.
  }
}

/// Runs build(&program, &options). Its log goes to `log` also when it fails. An empty `architecture` means that of
/// `device`.
template <typename Build>
Handle build_program(const char* architecture, int device, const nb::tuple& flags, nb::list& log, const Build& build) {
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
  without_gil([&] { status = build(&made, &options); });
  Handle program = own<nearside_program_free>(made);
  log.append(nb::bytes(text.data(), text.size()));
  if (status != 0) raise_last_error();
  return program;
}

/// `headers` are pairs of a name and a source.
inline Handle compile(const char* source, bool distance, const nb::tuple& headers, bool relocatable,
                      const char* architecture, int device, const nb::tuple& flags, nb::list log) {
  std::vector<nearside_header> lent;
  for (const nb::handle pair : headers)
    lent.push_back({nb::cast<const char*>(pair[0]), nb::cast<const char*>(pair[1])});
  return build_program(
      architecture, device, flags, log, [&](nearside_program** made, nearside_compile_options* options) {
        options->headers = lent.empty() ? nullptr : lent.data();
        options->header_count = lent.size();
        options->relocatable = relocatable ? 1 : 0;
        return (distance ? nearside_distance_compile : nearside_program_compile)(made, source, options);
      });
}

inline Handle link_programs(const nb::tuple& programs, const char* architecture, int device, const nb::tuple& flags,
                            nb::list log) {
  std::vector<const nearside_program*> lent;
  for (const nb::handle program : programs) lent.push_back(Lent(nb::cast<const Handle*>(program)));
  return build_program(architecture, device, flags, log,
                       [&](nearside_program** made, nearside_compile_options* options) {
                         return nearside_program_link(made, lent.data(), lent.size(), options);
                       });
}

/// `shape` is the blocks and then the threads, in x, y and z. Each of `values` is bytes, or a pair of an image or a
/// pipe and its bytes.
inline void launch(Handle* kernel, const std::vector<uint32_t>& shape, size_t shared_bytes, const nb::tuple& values,
                   Address stream) {
  std::vector<nearside_argument> arguments;
  for (const nb::handle value : values) {
    const bool held = nb::isinstance<nb::tuple>(value);
    const auto bytes = held ? nb::cast<nb::bytes>(value[1]) : nb::cast<nb::bytes>(value);
    arguments.push_back({Lent(held ? nb::cast<const Handle*>(value[0]) : nullptr), bytes.data(), bytes.size()});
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
  m.def("program_link", link_programs);
  m.def("program_kernels", [](Handle* program) {
    const char* const* names = nullptr;
    const auto count = fetch<size_t>(nearside_program_kernels, Lent(program), &names);
    nb::list found;
    for (size_t i = 0; i < count; ++i) found.append(nb::bytes(names[i]));
    return found;
  });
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
  m.def("pipe_add", [](Handle* pipe, Handle* index, size_t most, Options& options) {
    size_t count = 0;
    options.run([&](const nearside_call_options* given) {
      return nearside_pipe_add(Lent(pipe), Lent(index), most, given, &count);
    });
    return count;
  });
  m.def("pipe_search", [](Handle* pipe, Handle* index, size_t most, idx_t k, Address distances, Address labels,
                          Address ids, Options& options) {
    size_t count = 0;
    options.run([&](const nearside_call_options* given) {
      return nearside_pipe_search(Lent(pipe), Lent(index), most, k, at<float>(distances), at<idx_t>(labels),
                                  at<idx_t>(ids), given, &count);
    });
    return count;
  });
  m.def("distance_new", [](Handle* program, Handle* resources, int device) {
    return make<nearside_distance_free>(nearside_distance_new, Lent(program), Lent(resources), device);
  });
}

}  // namespace nearside::python
