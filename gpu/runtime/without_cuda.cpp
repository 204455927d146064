// The system's runtime and trace ranges in a build without CUDA.
#include "core/base/error.hpp"
#include "gpu/runtime/runtime.hpp"
#include "gpu/runtime/trace.hpp"

namespace nearside::gpu {
namespace {

constexpr const char* kWhyNone = "this build has no CUDA";

[[noreturn]] void refuse() { fail(Status::no_device, kWhyNone); }

class AbsentRuntime final : public Runtime {
 public:
  DeviceCount count_devices() override { return {0, kWhyNone}; }
  DeviceFacts facts(int) override { refuse(); }
  Location locate(const void*) override { return {}; }
  int current_device() override { refuse(); }
  Context enter(int) override { refuse(); }
  void leave(Context) noexcept override {}
  Stream create_stream() override { refuse(); }
  void destroy_stream(Stream) noexcept override {}
  bool is_capturing(Stream) override { refuse(); }
  Event create_event() override { refuse(); }
  void destroy_event(Event) noexcept override {}
  Blas create_blas() override { refuse(); }
  void destroy_blas(Blas) noexcept override {}
  void bind_blas(Blas, Stream) override { refuse(); }
  void* allocate(size_t) override { refuse(); }
  void free(void*) noexcept override {}
  void* allocate_on(Stream, size_t) override { refuse(); }
  void free_on(Stream, void*) noexcept override {}
  void* allocate_pinned(size_t) override { refuse(); }
  void free_pinned(void*) noexcept override {}
  void copy(void*, const void*, size_t, Stream) override { refuse(); }
  void fill(void*, int, size_t, Stream) override { refuse(); }
  LoadedKernel load_kernel(const void*, size_t) override { refuse(); }
  void launch(const void*, const LaunchShape&, void**, Stream) override { refuse(); }
  void record(Event, Stream) override { refuse(); }
  void order_after(Stream, Event) override { refuse(); }
  bool has_happened(Event) override { refuse(); }
  void wait_for_event(Event) override { refuse(); }
  void wait_for_stream(Stream) override { refuse(); }
  void wait_for_device() override { refuse(); }
  void set_profiling(bool) override { refuse(); }
  Interop& interop() override { refuse(); }
};

}  // namespace

std::shared_ptr<Runtime> system_runtime() { return std::make_shared<AbsentRuntime>(); }

TraceRange::TraceRange(const char*) noexcept {}
TraceRange::~TraceRange() = default;

}  // namespace nearside::gpu
