#include "nearside/kernels.h"

#include "c_api/nearside/shared_index.hpp"
#include "c_api/support/image_handles.hpp"
#include "gpu/buffers/program.hpp"

using namespace nearside;
using namespace nearside::c_api;

namespace {

using ProgramHandle = Holder<Kind::program, gpu::Program>;
using KernelHandle = Holder<Kind::kernel, gpu::UserKernel>;
using DistanceHandle = Holder<Kind::distance, UserDistance>;

/// The checked options of a compilation or a link.
struct Build {
  explicit Build(const nearside_compile_options* options)
      : given(read_sized(options, "options", offsetof(nearside_compile_options, headers))) {
    require(given.reserved == 0, "options.reserved is ", given.reserved, "; it must be 0");
    require(given.reserved_2 == 0, "options.reserved_2 is ", given.reserved_2, "; it must be 0");
    require(given.flags != nullptr || given.flag_count == 0, "options.flags is NULL");
    require(given.headers != nullptr || given.header_count == 0, "options.headers is NULL");
    for (size_t i = 0; i < given.flag_count; ++i)
      flags.push_back(&pointee(given.flags[i], "an entry of options.flags"));
    for (size_t i = 0; i < given.header_count; ++i) {
      headers.push_back({&pointee(given.headers[i].name, "a name in options.headers"),
                         &pointee(given.headers[i].source, "a source in options.headers")});
    }
  }

  /// Of the options' device: 90 for 9.0.
  int capability() const {
    const gpu::DeviceFacts card = gpu::Resources().facts(given.device);
    return 10 * card.major + card.minor;
  }

  /// Reports the log, and throws `complaint` if there is no binary.
  ProgramHandle* finish(gpu::Compilation made, const char* complaint, const std::string& architecture) const {
    if (given.log != nullptr && !made.log.empty()) {
      given.log(given.log_context, made.binary.empty() ? NEARSIDE_LOG_ERROR : NEARSIDE_LOG_WARNING, made.log.c_str());
    }
    require(!made.binary.empty(), complaint, " for ", architecture, ":\n", made.log);
    return new_holder<ProgramHandle>(std::move(made.binary));
  }

  nearside_compile_options given;
  std::vector<const char*> flags;
  std::vector<gpu::NamedHeader> headers;
};

void compile_program(nearside_program** p_program, const std::string& source, const nearside_compile_options* options) {
  nearside_program*& out = pointee(p_program, "p_program");
  Build build(options);
  const char* named = build.given.architecture;
  const std::string architecture = named != nullptr ? named : gpu::nvrtc_target(build.capability());
  if (build.given.relocatable != 0) build.flags.push_back("--relocatable-device-code=true");
  out = wrap<nearside_program>(build.finish(gpu::compile_cuda(source, architecture, build.flags, build.headers),
                                            "source does not compile", architecture));
}

/// The memory of the image or pipe that an argument was made from, or null for any other argument.
const gpu::Region* memory_held_by(const nearside_argument& argument) {
  if (argument.value == nullptr) return nullptr;
  if (const auto* image = try_unwrap<ImageHandle>(argument.buffer)) return &image->value->memory();
  const auto* pipe = try_unwrap<PipeHandle>(argument.buffer);
  return pipe != nullptr ? &pipe->value.memory() : nullptr;
}

/// A texture object means nothing in another context, even one of the same device.
bool shares_context(const gpu::Region& region, const gpu::Module& module) {
  gpu::Resources& resources = *region.owner->resources;
  if (region.where.device != module.device) return false;
  const auto context = [](gpu::Runtime& runtime) { return runtime.interop().context(); };
  return &resources == module.resources.get() || gpu::within(resources, module.device, context) == module.context;
}

void launch_user_kernel(const gpu::UserKernel& kernel, const nearside_launch& given, const nearside_order* order) {
  gpu::LaunchGrid grid{{given.blocks[0], std::max(given.blocks[1], 1U), std::max(given.blocks[2], 1U)},
                       {given.threads[0], std::max(given.threads[1], 1U), std::max(given.threads[2], 1U)},
                       given.shared_bytes};
  require(given.arguments != nullptr || given.argument_count == 0, "launch.arguments is NULL");
  std::vector<void*> addresses;
  std::vector<size_t> sizes;
  std::vector<gpu::Region> buffers;
  for (size_t i = 0; i < given.argument_count; ++i) {
    const nearside_argument& argument = given.arguments[i];
    const gpu::Region* held = memory_held_by(argument);
    require(held != nullptr || (argument.buffer == nullptr) != (argument.value == nullptr), "argument ", i,
            " must have either a buffer or a value");
    const void* address = argument.value;
    if (held != nullptr) {
      require(shares_context(*held, *kernel.module), "argument ", i,
              " is of another device or context than the kernel");
      buffers.push_back(*held);
    } else if (argument.buffer != nullptr) {
      const gpu::Region& region = unwrap_buffer(argument.buffer, "an argument's buffer");
      require(region.where.kind != gpu::MemoryKind::host, "argument ", i,
              " is ordinary memory, which kernels cannot reach");
      require(region.where.kind != gpu::MemoryKind::device || region.where.device == kernel.module->device, "argument ",
              i, " is on device ", region.where.device, ", but the kernel is on ", kernel.module->device);
      buffers.push_back(region);
      address = &region.data;
    }
    addresses.push_back(const_cast<void*>(address));
    sizes.push_back(argument.value == nullptr ? sizeof(void*) : argument.value_bytes);
  }
  in_order(order, [&](const gpu::Order& when) { return kernel.launch(grid, addresses.data(), sizes, buffers, when); });
}

}  // namespace

nearside_status nearside_program_compile(nearside_program** p_program, const char* source,
                                         const nearside_compile_options* options) {
  return guarded_status([&] { compile_program(p_program, &pointee(source, "source"), options); });
}

nearside_status nearside_program_link(nearside_program** p_program, const nearside_program* const* programs,
                                      size_t count, const nearside_compile_options* options) {
  return construct_status(p_program, "p_program", [&] {
    const Build build(options);
    require(build.headers.empty() && build.given.relocatable == 0,
            "options.headers and options.relocatable are for compiling");
    require(programs != nullptr, "programs is NULL");
    std::vector<const gpu::Program*> inputs(checked_range(count, 1, 65'536, "count"));
    for (size_t i = 0; i < count; ++i) inputs[i] = &unwrap<ProgramHandle>(programs[i], "an entry of programs").value;
    const char* named = build.given.architecture;
    const std::string architecture = named != nullptr ? named : join("sm_", build.capability());
    require(architecture.starts_with("sm_"), "options.architecture is ", shortened(architecture),
            "; linking gives machine code, so it must start with sm_");
    return build.finish(gpu::link_cuda(inputs, architecture, build.flags), "programs do not link", architecture);
  });
}

nearside_status nearside_program_kernels(const nearside_program* program, const char* const** p_names,
                                         size_t* p_count) {
  return guarded_status([&] {
    size_t& count = pointee(p_count, "p_count");
    const auto names = unwrap<ProgramHandle>(program, "program").value.kernel_names();
    pointee(p_names, "p_names") = names.data();
    count = names.size();
  });
}

nearside_status nearside_program_load(nearside_program** p_program, const void* binary, size_t bytes) {
  return construct_status(p_program, "p_program", [&] {
    require(binary != nullptr, "binary is NULL");
    return new_holder<ProgramHandle>(std::string(static_cast<const char*>(binary), bytes));
  });
}

nearside_status nearside_program_binary(const nearside_program* program, const void** p_binary, size_t* p_bytes) {
  return guarded_status([&] {
    const std::string& binary = unwrap<ProgramHandle>(program, "program").value.binary();
    size_t& bytes = pointee(p_bytes, "p_bytes");
    pointee(p_binary, "p_binary") = binary.data();
    bytes = binary.size();
  });
}

void nearside_program_free(nearside_program* program) { destroy<ProgramHandle>(program, "program"); }

nearside_status nearside_kernel_new(nearside_kernel** p_kernel, const nearside_program* program, const char* name,
                                    FaissStandardGpuResources* resources, int device) {
  return construct_status(p_kernel, "p_kernel", [&] {
    auto found = unwrap<ProgramHandle>(program, "program")
                     .value.find(unwrap_resources(resources), device, &pointee(name, "name"));
    require(found.has_value(), "program has no kernel named ", name, "; declare it extern \"C\"");
    return new_holder<KernelHandle>(std::move(*found));
  });
}

void nearside_kernel_free(nearside_kernel* kernel) { destroy<KernelHandle>(kernel, "kernel"); }

nearside_status nearside_kernel_describe(const nearside_kernel* kernel, nearside_kernel_facts* facts) {
  return guarded_status([&] {
    const gpu::Function& function = unwrap<KernelHandle>(kernel, "kernel").value.function;
    const size_t size = size_to_fill(facts, "facts");
    *facts = {size,
              function.max_threads,
              function.max_shared_bytes,
              function.static_shared_bytes,
              function.constant_bytes,
              function.local_bytes,
              function.registers};
  });
}

nearside_status nearside_kernel_launch(const nearside_kernel* kernel, const nearside_launch* launch,
                                       const nearside_order* order) {
  return guarded_status([&] {
    launch_user_kernel(unwrap<KernelHandle>(kernel, "kernel").value, read_sized(&pointee(launch, "launch"), "launch"),
                       order);
  });
}

nearside_status nearside_distance_compile(nearside_program** p_program, const char* source,
                                          const nearside_compile_options* options) {
  return guarded_status(
      [&] { compile_program(p_program, gpu::with_distance_kernel(&pointee(source, "source")), options); });
}

nearside_status nearside_distance_new(nearside_distance** p_distance, const nearside_program* program,
                                      FaissStandardGpuResources* resources, int device) {
  return construct_status(p_distance, "p_distance", [&] {
    auto found =
        unwrap<ProgramHandle>(program, "program").value.find(unwrap_resources(resources), device, gpu::kDistanceKernel);
    require(found.has_value(), "program was not made by nearside_distance_compile");
    return new_holder<DistanceHandle>(UserDistance{std::move(*found)});
  });
}

void nearside_distance_free(nearside_distance* distance) { destroy<DistanceHandle>(distance, "distance"); }

nearside_status nearside_index_search_by_distance(const FaissIndex* index, const nearside_distance* distance, idx_t n,
                                                  const void* x, idx_t k, float* distances, idx_t* labels,
                                                  const nearside_call_options* options) {
  return guarded_status([&] {
    const Index& self = unwrap_index(index);
    const Options given(options);
    Search search = given.search(self, n, x, k, distances, labels);
    search.distance = &unwrap<DistanceHandle>(distance, "distance").value;
    gpu::bare_flat(self);
    self.search(search, given.selection(n));
  });
}
