// Interop on CUDA. Only with_cuda.cpp includes it.
#pragma once

#include <cuda.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <random>

#include "gpu/runtime/driver_calls.hpp"
#include "gpu/runtime/graphics.hpp"
#include "gpu/runtime/interop.hpp"

namespace nearside::gpu {

struct InteropCalls : DriverCalls {
  using DescribeParameter = CUresult(CUfunction, size_t, size_t*, size_t*);

  CUresult (*get_device)(CUdevice*) = find<CUresult(CUdevice*)>("cuCtxGetDevice");
  decltype(cuDeviceGetUuid)* get_uuid = find<decltype(cuDeviceGetUuid)>("cuDeviceGetUuid");
  decltype(cuMemGetAddressRange)* get_range = find<decltype(cuMemGetAddressRange)>("cuMemGetAddressRange");
  decltype(cuStreamIsCapturing)* is_capturing = find<decltype(cuStreamIsCapturing)>("cuStreamIsCapturing");
  decltype(cuStreamGetId)* get_stream_id = find<decltype(cuStreamGetId)>("cuStreamGetId");
  decltype(cuEventRecord)* record = find<decltype(cuEventRecord)>("cuEventRecord");
  decltype(cuModuleLoadDataEx)* load = find<decltype(cuModuleLoadDataEx)>("cuModuleLoadDataEx");
  decltype(cuModuleUnload)* unload = find<decltype(cuModuleUnload)>("cuModuleUnload");
  decltype(cuModuleGetFunction)* get_function = find<decltype(cuModuleGetFunction)>("cuModuleGetFunction");
  decltype(cuFuncGetAttribute)* get_limit = find<decltype(cuFuncGetAttribute)>("cuFuncGetAttribute");
  decltype(cuFuncSetAttribute)* set_limit = find<decltype(cuFuncSetAttribute)>("cuFuncSetAttribute");
  decltype(cuLaunchKernel)* launch = find<decltype(cuLaunchKernel)>("cuLaunchKernel");
  DescribeParameter* describe_parameter =
      reinterpret_cast<DescribeParameter*>(find_driver_function("cuFuncGetParamInfo", 12040));
};

inline const InteropCalls& calls() {
  static const InteropCalls functions;
  return functions;
}

/// Whether `error` is one of `expected`. If so, clears CUDA's last error for the caller to report its own.
template <typename... Errors>
bool got(cudaError_t error, Errors... expected) {
  if (((error != expected) && ...)) return false;
  clear_last_error();
  return true;
}

class ContextScope {
 public:
  explicit ContextScope(void* context) {
    if (previous_ == context) return;
    const CUresult result = calls().set_context(static_cast<CUcontext>(context));
    require(result != CUDA_ERROR_INVALID_CONTEXT, "context ", context, " is not a live CUDA context");
    check_driver(result, "cuCtxSetCurrent");
    restore_ = calls().set_context;
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    if (restore_ != nullptr) restore_(previous_);
  }

 private:
  CUcontext previous_ = calls().current_context();
  decltype(cuCtxSetCurrent)* restore_ = nullptr;
};

inline std::optional<std::vector<size_t>> parameters_of(CUfunction function) {
  if (calls().describe_parameter == nullptr) return std::nullopt;
  std::vector<size_t> sizes;
  for (size_t offset = 0, bytes = 0;; sizes.push_back(bytes)) {
    const CUresult result = calls().describe_parameter(function, sizes.size(), &offset, &bytes);
    if (result == CUDA_ERROR_INVALID_VALUE) return sizes;  // Past the last one.
    if (result != CUDA_SUCCESS) return std::nullopt;
  }
}

class CudaInterop final : public Interop {
 public:
  /// Null for the device's primary context.
  void* adopted(int device) const {
    return static_cast<size_t>(device) < adopted_.size() ? adopted_[device].load() : nullptr;
  }

  int attribute(int device, int which) override {
    int value = 0;
    const bool in_range = which > 0 && which < cudaDevAttrMax;
    const cudaError_t error =
        in_range ? cudaDeviceGetAttribute(&value, static_cast<cudaDeviceAttr>(which), device) : cudaErrorInvalidValue;
    require(!got(error, cudaErrorInvalidValue), "attribute is ", which, "; it must be a cudaDeviceAttr, from 1 to ",
            cudaDevAttrMax - 1);
    check_cuda(error, "cudaDeviceGetAttribute");
    return value;
  }

  Uuid uuid(int device) override {
    CUuuid found{};
    check_driver(calls().get_uuid(&found, device), "cuDeviceGetUuid");
    return std::bit_cast<Uuid>(found);
  }

  // Processes in different containers may have one pid.
  uint64_t process() override {
    static const uint64_t salt = std::random_device()();
    return salt << 32 | static_cast<uint32_t>(getpid());
  }

  size_t free_bytes() override {
    size_t unused = 0;
    size_t total = 0;
    check_cuda(cudaMemGetInfo(&unused, &total), "cudaMemGetInfo");
    return unused;
  }

  void* context() override { return calls().current_context(); }

  int device_of(void* context) override {
    const ContextScope scope(context);
    CUdevice device = 0;
    const CUresult result = calls().get_device(&device);
    require(result != CUDA_ERROR_INVALID_CONTEXT && result != CUDA_ERROR_CONTEXT_IS_DESTROYED, "context ", context,
            " is not a live CUDA context");
    check_driver(result, "cuCtxGetDevice");
    return device;
  }

  void adopt(int device, void* context) override {
    require(static_cast<size_t>(device) < adopted_.size(), "context is of device ", device,
            "; it must be of one below ", adopted_.size());
    adopted_[device] = context;
  }

  void* pinned_address(const void* pointer) override {
    unsigned type = 0;
    unsigned managed = 0;
    void* address = nullptr;
    std::array names{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                     CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
    std::array<void*, names.size()> values{&type, &managed, &address};
    const CUresult result =
        calls().describe(names.size(), names.data(), values.data(), reinterpret_cast<CUdeviceptr>(pointer));
    if (result == CUDA_ERROR_INVALID_CONTEXT) return nullptr;
    check_driver(result, "cuPointerGetAttributes");
    if (type != CU_MEMORYTYPE_HOST || managed != 0) return nullptr;
    return address != nullptr ? address : const_cast<void*>(pointer);  // With no context CUDA may name none.
  }

  void* allocate_managed(size_t bytes) override {
    void* memory = nullptr;
    check_cuda(cudaMallocManaged(&memory, bytes), "cudaMallocManaged");
    return memory;
  }

  void free_managed(void* memory) noexcept override {
    release([&] { return cudaFree(memory); });
  }

  void prefetch(const void* managed, size_t bytes, int device, Stream stream) override {
#if CUDART_VERSION >= 13000
    cudaMemLocation target{};
    target.type = device < 0 ? cudaMemLocationTypeHost : cudaMemLocationTypeDevice;
    target.id = std::max(device, 0);
    const cudaError_t error = cudaMemPrefetchAsync(managed, bytes, target, 0, static_cast<cudaStream_t>(stream));
#else
    const cudaError_t error =
        cudaMemPrefetchAsync(managed, bytes, device < 0 ? cudaCpuDeviceId : device, static_cast<cudaStream_t>(stream));
#endif
    if (got(error, cudaErrorInvalidDevice)) fail(Status::unsupported, "this device cannot migrate managed memory");
    check_cuda(error, "cudaMemPrefetchAsync");
  }

  std::optional<uint64_t> mark(void* context, Stream stream, Event event) override {
    if (exiting) fail(Status::no_device, "the process is exiting");
    const ContextScope scope(context);
    auto* const queue = static_cast<CUstream>(stream);
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    check_driver(calls().is_capturing(queue, &capture), "cuStreamIsCapturing");
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) return std::nullopt;
    unsigned long long id = 0;
    check_driver(calls().get_stream_id(queue, &id), "cuStreamGetId");
    if (event != nullptr) check_driver(calls().record(static_cast<CUevent>(event), queue), "cuEventRecord");
    return id;
  }

  // A caller's allocator may hand out parts of one allocation, and CUDA exports only the whole.
  ExportedAddress export_address(const void* device) override {
    CUdeviceptr start = 0;
    size_t bytes = 0;
    cudaIpcMemHandle_t handle{};
    auto error = static_cast<cudaError_t>(calls().get_range(&start, &bytes, reinterpret_cast<CUdeviceptr>(device)));
    if (error == cudaSuccess) error = cudaIpcGetMemHandle(&handle, reinterpret_cast<void*>(start));
    if (got(error, cudaErrorInvalidValue, cudaErrorSymbolNotFound, cudaErrorMapBufferObjectFailed)) {
      fail(Status::unsupported, "CUDA cannot share the memory at ", device, " (", cudaGetErrorName(error),
           "); it must come from cudaMalloc");
    }
    check_cuda(error, "cudaIpcGetMemHandle");
    return {std::bit_cast<std::array<uint8_t, 64>>(handle), reinterpret_cast<CUdeviceptr>(device) - start};
  }

  std::span<std::byte> open_allocation(const ExportedAddress& address) override {
    void* opened = nullptr;
    const cudaError_t error = cudaIpcOpenMemHandle(&opened, std::bit_cast<cudaIpcMemHandle_t>(address.allocation),
                                                   cudaIpcMemLazyEnablePeerAccess);
    require(!got(error, cudaErrorInvalidValue, cudaErrorInvalidResourceHandle, cudaErrorMapBufferObjectFailed,
                 cudaErrorDeviceUninitialized),
            "bytes name memory that CUDA cannot open (", cudaGetErrorName(error),
            "); the share may have been freed, or its process may have ended");
    check_cuda(error, "cudaIpcOpenMemHandle");
    CUdeviceptr start = 0;
    size_t bytes = 0;
    const CUresult result = calls().get_range(&start, &bytes, reinterpret_cast<CUdeviceptr>(opened));
    if (result != CUDA_SUCCESS) close_allocation(opened);
    check_driver(result, "cuMemGetAddressRange");
    return {static_cast<std::byte*>(opened), start + bytes - reinterpret_cast<CUdeviceptr>(opened)};
  }

  void close_allocation(void* start) noexcept override {
    release([&] { return cudaIpcCloseMemHandle(start); });
  }

  void* load_module(const void* image) override {
    std::array<char, 800> log{};
    std::array names{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    std::array<void*, names.size()> values{log.data(), reinterpret_cast<void*>(log.size() - 1)};
    CUmodule module = nullptr;
    const CUresult result = calls().load(&module, image, names.size(), names.data(), values.data());
    const char* name = cudaGetErrorName(static_cast<cudaError_t>(result));
    if (result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ||
        result == CUDA_ERROR_JIT_COMPILER_NOT_FOUND || result == CUDA_ERROR_JIT_COMPILATION_DISABLED) {
      fail(Status::unsupported, "program has no code that this device and driver can run (", name, ") ", log.data());
    }
    require(result != CUDA_ERROR_INVALID_IMAGE && result != CUDA_ERROR_INVALID_PTX &&
                result != CUDA_ERROR_INVALID_SOURCE && result != CUDA_ERROR_INVALID_VALUE &&
                result != CUDA_ERROR_NOT_FOUND && result != CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND &&
                result != CUDA_ERROR_SHARED_OBJECT_INIT_FAILED,
            "program is not code that CUDA accepts (", name, ") ", log.data());
    check_driver(result, "cuModuleLoadDataEx");
    return module;
  }

  // NOLINTNEXTLINE(bugprone-exception-escape): calls() throws only the first time, at the module's load.
  void unload_module(void* module) noexcept override {
    if (!exiting) calls().unload(static_cast<CUmodule>(module));
  }

  std::optional<Function> find_function(void* module, const char* name) override {
    CUfunction function = nullptr;
    const CUresult result = calls().get_function(&function, static_cast<CUmodule>(module), name);
    if (result == CUDA_ERROR_NOT_FOUND || result == CUDA_ERROR_INVALID_VALUE) return std::nullopt;
    check_driver(result, "cuModuleGetFunction");
    const auto limit = [&](CUfunction_attribute which) {
      int value = 0;
      check_driver(calls().get_limit(&value, which, function), "cuFuncGetAttribute");
      return static_cast<size_t>(value);
    };
    CUdevice device = 0;
    check_driver(calls().get_device(&device), "cuCtxGetDevice");
    const size_t fixed = limit(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    const int most = attribute(device, cudaDevAttrMaxSharedMemoryPerBlockOptin) - static_cast<int>(fixed);
    check_driver(calls().set_limit(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most),
                 "cuFuncSetAttribute");
    return Function{.handle = function,
                    .max_threads = limit(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
                    .max_shared_bytes = static_cast<size_t>(most),
                    .static_shared_bytes = fixed,
                    .constant_bytes = limit(CU_FUNC_ATTRIBUTE_CONST_SIZE_BYTES),
                    .local_bytes = limit(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES),
                    .registers = limit(CU_FUNC_ATTRIBUTE_NUM_REGS),
                    .parameter_bytes = parameters_of(function)};
  }

  void launch(void* function, const LaunchGrid& grid, void** arguments, Stream stream) override {
    const auto& [blocks, threads, shared_bytes] = grid;
    check_driver(calls().launch(static_cast<CUfunction>(function), blocks[0], blocks[1], blocks[2], threads[0],
                                threads[1], threads[2], static_cast<unsigned>(shared_bytes),
                                static_cast<CUstream>(stream), arguments, nullptr),
                 "cuLaunchKernel");
  }

  Graphics& graphics() override { return cuda_graphics(); }

 private:
  std::array<std::atomic<void*>, 64> adopted_{};
};

}  // namespace nearside::gpu
