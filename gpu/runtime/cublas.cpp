#include "gpu/runtime/cublas.hpp"

#include <dlfcn.h>

#include <string>

#include "core/base/error.hpp"
#include "gpu/runtime/wheel_library.hpp"

namespace nearside::gpu {
namespace {

/// The bare name comes first: it finds the copy that the program has loaded, which is the one to use our handles.
void* open_library() {
  const std::string name = join("libcublas.so.", CUBLAS_VER_MAJOR);
  if (void* library = dlopen(name.c_str(), RTLD_LAZY)) return library;
  const std::string why = dlerror();
  if (void* library = open_from_wheel(name)) return library;
  if (void* library = dlopen(join(NEARSIDE_TOOLKIT_LIBRARIES, "/", name).c_str(), RTLD_LAZY)) return library;
  fail(Status::unsupported, "cuBLAS could not be loaded: ", why);
}

template <typename Function>
void find(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (function == nullptr) fail(Status::unsupported, "this cuBLAS has no ", name);
}

Cublas load() {
  void* library = open_library();
  Cublas functions{};
  find(library, "cublasCreate_v2", functions.create);
  find(library, "cublasDestroy_v2", functions.destroy);
  find(library, "cublasSetStream_v2", functions.set_stream);
  find(library, "cublasGetStatusName", functions.status_name);
  return functions;
}

}  // namespace

const Cublas& cublas() {
  static const Cublas functions = load();
  return functions;
}

void check_blas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  // cuBLAS reports as "not initialised" the memory that it could not get for a new handle.
  const bool shortage = status == CUBLAS_STATUS_ALLOC_FAILED || status == CUBLAS_STATUS_NOT_INITIALIZED;
  fail(shortage ? Status::out_of_memory : Status::internal, call, " failed with ", cublas().status_name(status));
}

}  // namespace nearside::gpu
