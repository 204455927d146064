#include "gpu/buffers/program.hpp"

#include <elf.h>

#include "gpu/buffers/symbols.hpp"
#include "gpu/resources/lease.hpp"

namespace nearside::gpu {
namespace {

void check_grid(const LaunchGrid& grid, const Function& function) {
  constexpr std::array<uint32_t, 3> kMaxBlocks{INT32_MAX, 65'535, 65'535};
  constexpr std::array<uint32_t, 3> kMaxThreads{1'024, 1'024, 64};
  size_t threads = 1;
  for (size_t i = 0; i < 3; ++i) {
    require(grid.blocks[i] >= 1 && grid.blocks[i] <= kMaxBlocks[i], "launch.blocks[", i, "] is ", grid.blocks[i],
            "; it must be from 1 to ", kMaxBlocks[i]);
    require(grid.threads[i] >= 1 && grid.threads[i] <= kMaxThreads[i], "launch.threads[", i, "] is ", grid.threads[i],
            "; it must be from 1 to ", kMaxThreads[i]);
    threads *= grid.threads[i];
  }
  require(threads <= function.max_threads, "launch.threads make ", threads, " a block; the kernel allows ",
          function.max_threads);
  require(grid.shared_bytes <= function.max_shared_bytes, "launch.shared_bytes is ", grid.shared_bytes,
          "; the kernel allows ", function.max_shared_bytes);
}

}  // namespace

Module::Module(std::shared_ptr<Resources> owner, int number, const std::string& binary)
    : resources(std::move(owner)), device(number) {
  within(*resources, device, [&](Runtime& runtime) {
    interop = &runtime.interop();
    context = interop->context();
    handle = interop->load_module(binary.c_str());
  });
}

Module::~Module() {
  if (in_forked_child()) return;
  uses.settle();
  const DeviceScope scope(resources->runtime(), device, std::nothrow);
  interop->unload_module(handle);
}

PointPtr UserKernel::launch(const LaunchGrid& grid, void** arguments, std::span<const size_t> sizes,
                            std::span<const Region> buffers, const Order& order) const {
  check_grid(grid, function);
  if (const auto& wanted = function.parameter_bytes) {
    require(sizes.size() == wanted->size(), "launch.argument_count is ", sizes.size(), "; the kernel takes ",
            wanted->size());
    for (size_t i = 0; i < sizes.size(); ++i) {
      require(sizes[i] == (*wanted)[i], "argument ", i, " has ", sizes[i], " bytes; the kernel takes ", (*wanted)[i]);
    }
  }
  Order queued{order.stream, order.after, true};
  std::optional<Lease> pooled;
  Device& device = module->resources->device(module->device);
  if (!order.stream) {
    device.follow_legacy_stream();
    queued.after.push_back(Point::record(module->resources, module->device, device.default_stream()));
    queued.stream = pooled.emplace(*module->resources, module->device, false, CallOptions{}).stream();
  }
  const PointPtr end = run_ordered(
      module->resources, module->device, *queued.stream, queued, buffers,
      [&](Runtime& runtime, Stream stream) { runtime.interop().launch(function.handle, grid, arguments, stream); });
  if (pooled) pooled->detach();
  pooled.reset();
  module->uses.add(end);
  if (!order.queued) end->wait();
  if (order.queued && !order.stream) {
    end->precede(device.default_stream());
    device.precede_legacy_stream();
  }
  return order.queued ? end : nullptr;
}

Program::Program(std::string binary) : binary_(std::move(binary)) {
  if (binary_.starts_with(ELFMAG)) {
    form_ = Form::cubin;
    const auto head = field_at<Elf64_Ehdr>(binary_, 0);
    require_within(binary_, head.e_phoff, uint64_t{head.e_phnum} * head.e_phentsize);
    require_within(binary_, head.e_shoff, uint64_t{head.e_shnum} * sizeof(Elf64_Shdr));
    for (uint64_t i = 0; i < head.e_shnum; ++i) {
      const auto section = field_at<Elf64_Shdr>(binary_, head.e_shoff + i * sizeof(Elf64_Shdr));
      if (section.sh_type == SHT_PROGBITS) require_within(binary_, section.sh_offset, section.sh_size);
    }
  } else if (binary_.starts_with("\x50\xED\x55\xBA")) {  // A fatbin states the sizes of its header and of the rest.
    form_ = Form::fatbin;
    require_within(binary_, field_at<uint16_t>(binary_, 6), field_at<uint64_t>(binary_, 8));
  } else {
    require(binary_.find(".version") != std::string::npos, "binary is neither a cubin, a fatbin nor PTX");
  }
}

std::span<const char* const> Program::kernel_names() {
  if (form_ == Form::fatbin) fail(Status::unsupported, "the kernels of a fatbin cannot be listed");
  const std::lock_guard lock(mutex_);
  if (kernel_names_.empty()) {
    kernels_ = symbols_of(*this).kernels;
    kernel_names_.reserve(kernels_.size());
    for (const std::string& name : kernels_) kernel_names_.push_back(name.c_str());
  }
  return kernel_names_;
}

std::optional<UserKernel> Program::find(const std::shared_ptr<Resources>& resources, int device, const char* name) {
  const std::lock_guard lock(mutex_);
  std::erase_if(modules_, [](const auto& each) { return each.expired(); });
  std::shared_ptr<Module> module;
  for (const auto& each : modules_) {
    if (auto live = each.lock(); live && live->resources == resources && live->device == device) module = live;
  }
  if (!module) modules_.push_back(module = std::make_shared<Module>(resources, device, binary_));
  auto function = within(*resources, device,
                         [&](Runtime& runtime) { return runtime.interop().find_function(module->handle, name); });
  if (!function) return std::nullopt;
  return UserKernel{module, std::move(*function)};
}

// The kernel comes last, so that the build log has the caller's line numbers. A tile is two pointers, rows second.
std::string with_distance_kernel(const char* source) {
  return join(source, "\nextern \"C\" __global__ void __launch_bounds__(128) ", kDistanceKernel, R"((
    const float* const* tiles, unsigned rows, int d, int pitch, const float* queries, unsigned count,
    const unsigned* shared_mask, const unsigned* const* masks, float* scores) {
  const unsigned query = blockIdx.x % count, tile = blockIdx.x / count, row = tile * 128 + threadIdx.x;
  if (row >= rows) return;
  const unsigned* mask = masks ? masks[query] : shared_mask;
  float score = __int_as_float(0x7FC00000);
  if (!mask || (mask[row / 32] >> row % 32 & 1)) {
    score = distance(queries + (size_t)query * pitch, tiles[2 * (size_t)tile + 1] + threadIdx.x * (size_t)pitch, d);
  }
  scores[(size_t)query * rows + row] = score;
}
)");
}

}  // namespace nearside::gpu
