// The system's runtime and trace ranges in a build with CUDA.
#include <cuda.h>
#include <cuda_profiler_api.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "gpu/runtime/cublas.hpp"
#include "gpu/runtime/cuda_interop.hpp"
#include "gpu/runtime/driver_calls.hpp"
#include "gpu/runtime/runtime.hpp"
#include "gpu/runtime/trace.hpp"

namespace nearside::gpu {
namespace {

Status status_of(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation:
    case cudaErrorOperatingSystem:  // The system would not pin more.
      return Status::out_of_memory;
    case cudaErrorNoDevice:
    case cudaErrorInvalidDevice:
    case cudaErrorDevicesUnavailable:
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary:
    case cudaErrorSystemDriverMismatch:
    case cudaErrorCompatNotSupportedOnDevice:
    case cudaErrorMpsConnectionFailed:
    case cudaErrorMpsServerNotReady:
    case cudaErrorMpsMaxClientsReached:
    case cudaErrorMpsMaxConnectionsReached:
    case cudaErrorSystemNotReady:
    case cudaErrorInitializationError:
    case cudaErrorCudartUnloading:
      return Status::no_device;
    case cudaErrorIllegalAddress:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorIllegalInstruction:
    case cudaErrorInvalidPc:
    case cudaErrorHardwareStackError:
    case cudaErrorAssert:
    case cudaErrorLaunchFailure:
    case cudaErrorLaunchTimeout:
    case cudaErrorECCUncorrectable:
    case cudaErrorNvlinkUncorrectable:
    case cudaErrorContextIsDestroyed:
    case cudaErrorMpsClientTerminated:
    case cudaErrorExternalDevice:
#if CUDART_VERSION >= 12080
    case cudaErrorContained:
    case cudaErrorTensorMemoryLeak:
#endif
    case cudaErrorUnknown:
      return Status::device_fault;
    case cudaErrorCallRequiresNewerDriver:
    case cudaErrorNotSupported:
    case cudaErrorStreamCaptureUnsupported:
    case cudaErrorStreamCaptureInvalidated:
    case cudaErrorStreamCaptureImplicit:
    case cudaErrorStreamCaptureIsolation:
    case cudaErrorCapturedEvent:
      return Status::unsupported;
    case cudaErrorInvalidResourceHandle:  // A caller's stream of another device, for one.
      return Status::invalid_argument;
    default:
      return Status::internal;
  }
}

/// The build has neither machine code for the device, nor PTX that this driver can compile.
bool means_no_code(cudaError_t error) {
  return error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction ||
         error == cudaErrorUnsupportedPtxVersion || error == cudaErrorJitCompilerNotFound ||
         error == cudaErrorJitCompilationDisabled;
}

template <typename... Parts>
void check(cudaError_t error, const Parts&... call) {
  if (error == cudaSuccess) return;
  clear_last_error();
  fail(status_of(error), call..., " failed with ", cudaGetErrorName(error), ": ", cudaGetErrorString(error));
}

/// Exit handlers run in reverse, so one that is added after a library has started runs before that library's own.
bool watch_exit() {
  return std::atexit([] { exiting = true; }) == 0;
}

/// The few driver functions that the runtime has no match for. Looking them up leaves libcuda unlinked.
struct Driver : DriverCalls {
  decltype(cuDeviceGet)* get_device = find<decltype(cuDeviceGet)>("cuDeviceGet");
  decltype(cuDeviceGetName)* get_name = find<decltype(cuDeviceGetName)>("cuDeviceGetName");
  decltype(cuDeviceTotalMem)* get_total_bytes = find<decltype(cuDeviceTotalMem)>("cuDeviceTotalMem");
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

/// Null on a machine with no driver. Loading the driver's library does not start CUDA, so a fork stays possible.
decltype(cuPointerGetAttributes)* find_pointer_query() {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY);
  void* address = library != nullptr ? dlsym(library, "cuPointerGetAttributes") : nullptr;
  return reinterpret_cast<decltype(cuPointerGetAttributes)*>(address);
}

/// The pointer is not CUDA's, or CUDA is not running and so has no memory at all.
bool means_no_cuda_memory(CUresult result) {
  return result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_NOT_INITIALIZED ||
         result == CUDA_ERROR_DEINITIALIZED || result == CUDA_ERROR_STUB_LIBRARY || result == CUDA_ERROR_NO_DEVICE;
}

cudaStream_t native(Stream stream) { return static_cast<cudaStream_t>(stream); }
cudaEvent_t native_event(Event event) { return static_cast<cudaEvent_t>(event); }

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device), "cudaDeviceGetAttribute");
  return value;
}

class CudaRuntime final : public Runtime {
 public:
  DeviceCount count_devices() override {
    int count = 0;
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaSuccess && count > 0) return {count, ""};
    clear_last_error();
    if (int version = 0; cudaDriverGetVersion(&version) == cudaSuccess && version == 0) {
      return {0, "no NVIDIA driver is installed"};
    }
    return {0, join("CUDA says: ", cudaGetErrorString(error == cudaSuccess ? cudaErrorNoDevice : error))};
  }

  // cudaGetDeviceProperties would also read properties that take milliseconds to fetch from the card.
  DeviceFacts facts(int device) override {
    CUdevice card = 0;
    std::array<char, 256> name{};
    size_t total_bytes = 0;
    check_driver(driver().get_device(&card, device), "cuDeviceGet");
    check_driver(driver().get_name(name.data(), name.size() - 1, card), "cuDeviceGetName");
    check_driver(driver().get_total_bytes(&total_bytes, card), "cuDeviceTotalMem");
    return {.name = name.data(),
            .major = attribute(cudaDevAttrComputeCapabilityMajor, device),
            .minor = attribute(cudaDevAttrComputeCapabilityMinor, device),
            .multiprocessors = attribute(cudaDevAttrMultiProcessorCount, device),
            .shared_bytes_per_block = static_cast<size_t>(attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device)),
            .total_bytes = total_bytes,
            .l2_bytes = static_cast<size_t>(attribute(cudaDevAttrL2CacheSize, device)),
            .has_pool = attribute(cudaDevAttrMemoryPoolsSupported, device) != 0};
  }

  // The runtime's own query would start CUDA, and may give a context to a thread that has none.
  Location locate(const void* pointer) override {
    static auto* const describe = find_pointer_query();
    if (describe == nullptr) return {};
    unsigned type = 0;
    unsigned managed = 0;
    int device = -1;
    std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<void*, names.size()> values{&type, &managed, &device};
    const CUresult result = describe(names.size(), names.data(), values.data(), reinterpret_cast<CUdeviceptr>(pointer));
    if (means_no_cuda_memory(result)) return {};
    check_driver(result, "cuPointerGetAttributes");
    if (managed != 0) return {Location::Kind::managed, std::max(device, 0)};
    if (type == CU_MEMORYTYPE_DEVICE) return {Location::Kind::device, device};
    if (type == CU_MEMORYTYPE_HOST) return {Location::Kind::pinned, std::max(device, 0)};
    return {};
  }

  // With no context, this copy of the runtime would name whichever device it entered last.
  int current_device() override {
    int device = 0;
    if (driver().current_context() != nullptr) check(cudaGetDevice(&device), "cudaGetDevice");
    return device;
  }

  Context enter(int device) override {
    CUcontext previous = driver().current_context();
    // In any other mode, a wait or an allocation here would fail, and ruin a graph that the program is capturing.
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    auto* const adopted = static_cast<CUcontext>(interop_.adopted(device));
    cudaError_t error =
        adopted != nullptr ? static_cast<cudaError_t>(driver().set_context(adopted)) : cudaSetDevice(device);
    if (error == cudaSuccess) error = cudaThreadExchangeStreamCaptureMode(&mode);
    if (error != cudaSuccess) driver().set_context(previous);
    check(error, "cudaSetDevice(", device, ")");
    [[maybe_unused]] static const bool watching = watch_exit();
    return {previous, mode};
  }

  // Every copy of the runtime in the process takes its current device from the context.
  // NOLINTNEXTLINE(bugprone-exception-escape): driver() throws only the first time, which was in enter().
  void leave(Context previous) noexcept override {
    auto mode = static_cast<cudaStreamCaptureMode>(previous.capture_mode);
    if (cudaThreadExchangeStreamCaptureMode(&mode) != cudaSuccess) clear_last_error();
    driver().set_context(static_cast<CUcontext>(previous.current));
  }

  Stream create_stream() override {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
    return stream;
  }
  void destroy_stream(Stream stream) noexcept override {
    release([&] { return cudaStreamDestroy(native(stream)); });
  }
  bool is_capturing(Stream stream) override {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    const cudaError_t error = cudaStreamIsCapturing(native(stream), &status);
    if (error == cudaErrorStreamCaptureImplicit) {
      clear_last_error();
      return true;
    }
    check(error, "cudaStreamIsCapturing");
    return status != cudaStreamCaptureStatusNone;
  }

  Event create_event() override {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
    return event;
  }
  void destroy_event(Event event) noexcept override {
    release([&] { return cudaEventDestroy(native_event(event)); });
  }

  Blas create_blas() override {
    cublasHandle_t handle = nullptr;
    check_blas(cublas().create(&handle), "cublasCreate");
    [[maybe_unused]] static const bool watching = watch_exit();
    return handle;
  }
  void destroy_blas(Blas blas) noexcept override {
    if (!exiting) cublas().destroy(static_cast<cublasHandle_t>(blas));
  }
  void bind_blas(Blas blas, Stream stream) override {
    check_blas(cublas().set_stream(static_cast<cublasHandle_t>(blas), native(stream)), "cublasSetStream");
  }

  void* allocate(size_t bytes) override {
    void* device = nullptr;
    check(cudaMalloc(&device, bytes), "cudaMalloc of ", bytes, " bytes");
    return device;
  }
  void free(void* device) noexcept override {
    release([&] { return cudaFree(device); });
  }

  void* allocate_on(Stream stream, size_t bytes) override {
    void* device = nullptr;
    check(cudaMallocAsync(&device, bytes, native(stream)), "cudaMallocAsync of ", bytes, " bytes");
    return device;
  }
  void free_on(Stream stream, void* device) noexcept override {
    release([&] { return cudaFreeAsync(device, native(stream)); });
  }

  void* allocate_pinned(size_t bytes) override {
    void* host = nullptr;
    check(cudaHostAlloc(&host, bytes, cudaHostAllocPortable | cudaHostAllocMapped), "cudaHostAlloc of ", bytes,
          " bytes");
    return host;
  }
  void free_pinned(void* host) noexcept override {
    release([&] { return cudaFreeHost(host); });
  }

  void copy(void* to, const void* from, size_t bytes, Stream stream) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, native(stream)), "cudaMemcpyAsync of ", bytes, " bytes");
  }
  void fill(void* device, int byte, size_t bytes, Stream stream) override {
    check(cudaMemsetAsync(device, byte, bytes, native(stream)), "cudaMemsetAsync of ", bytes, " bytes");
  }

  LoadedKernel load_kernel(const void* kernel, size_t max_dynamic_shared_bytes) override {
    cudaFuncAttributes attributes{};
    check_kernel(cudaFuncGetAttributes(&attributes, kernel), "cudaFuncGetAttributes");
    if (max_dynamic_shared_bytes > 0) {
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 static_cast<int>(max_dynamic_shared_bytes)),
            "cudaFuncSetAttribute for ", max_dynamic_shared_bytes, " bytes of shared memory");
    }
    return {attributes.ptxVersion, attributes.maxThreadsPerBlock};
  }
  void launch(const void* kernel, const LaunchShape& shape, void** arguments, Stream stream) override {
    cudaLaunchAttribute early{};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{dim3(shape.blocks_x, shape.blocks_y),
                                    dim3(shape.threads),
                                    shape.shared_bytes,
                                    native(stream),
                                    &early,
                                    shape.early ? 1U : 0U};
    check_kernel(cudaLaunchKernelExC(&config, kernel, arguments), "cudaLaunchKernelExC of ", shape.blocks_x, " x ",
                 shape.blocks_y, " blocks of ", shape.threads, " threads with ", shape.shared_bytes, " shared bytes");
  }

  void record(Event event, Stream stream) override {
    check(cudaEventRecord(native_event(event), native(stream)), "cudaEventRecord");
  }
  void order_after(Stream stream, Event event) override {
    check(cudaStreamWaitEvent(native(stream), native_event(event), 0), "cudaStreamWaitEvent");
  }
  bool has_happened(Event event) override {
    const cudaError_t error = cudaEventQuery(native_event(event));
    if (error == cudaErrorNotReady) return false;
    check(error, "cudaEventQuery");
    return true;
  }
  void wait_for_event(Event event) override {
    check(cudaEventSynchronize(native_event(event)), "cudaEventSynchronize");
  }
  void wait_for_stream(Stream stream) override {
    check(cudaStreamSynchronize(native(stream)), "cudaStreamSynchronize");
  }
  void wait_for_device() override { check(cudaDeviceSynchronize(), "cudaDeviceSynchronize"); }

  void set_profiling(bool on) override {
    check(on ? cudaProfilerStart() : cudaProfilerStop(), on ? "cudaProfilerStart" : "cudaProfilerStop");
  }
  Interop& interop() override { return interop_; }

 private:
  template <typename... Parts>
  void check_kernel(cudaError_t error, const Parts&... call) {
    if (means_no_code(error)) {
      clear_last_error();
      const int device = current_device();
      fail(Status::unsupported, "this build has no code for device ", device, ", whose architecture is sm_",
           attribute(cudaDevAttrComputeCapabilityMajor, device), attribute(cudaDevAttrComputeCapabilityMinor, device),
           "; it was built for ", NEARSIDE_CUDA_ARCHITECTURES, " (", cudaGetErrorName(error), ")");
    }
    check(error, call...);
  }

  CudaInterop interop_;
};

}  // namespace

void check_cuda(cudaError_t error, const char* call) { check(error, call); }

std::shared_ptr<Runtime> system_runtime() { return std::make_shared<CudaRuntime>(); }

TraceRange::TraceRange(const char* name) noexcept { nvtxRangePushA(name); }
TraceRange::~TraceRange() { nvtxRangePop(); }

}  // namespace nearside::gpu
