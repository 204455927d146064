// NVRTC, loaded on demand. Its few functions are declared here, so that a build without CUDA can use it too.
#include <dlfcn.h>

#include <algorithm>

#include "gpu/buffers/program.hpp"

namespace nearside::gpu {
namespace {

/// Bare names come first: they find a copy that the program has loaded.
void* open_nvrtc() {
  std::string why;
  for (const char* name : {NEARSIDE_NVRTC_NAMES}) {
    if (void* library = dlopen(name, RTLD_LAZY)) return library;
    if (why.empty()) why = dlerror();
  }
  fail(Status::unsupported, "NVRTC could not be loaded: ", why);
}

struct Nvrtc {
  template <typename... Arguments>
  using Call = int (*)(Arguments...);
  template <typename Pointer>
  Pointer find(const char* name) const {
    void* address = dlsym(library, name);
    if (address == nullptr) fail(Status::unsupported, "this NVRTC has no ", name);
    return reinterpret_cast<Pointer>(address);
  }
  template <typename... Arguments>
  int call(const char* name, Arguments... arguments) const {
    return find<Call<Arguments...>>(name)(arguments...);
  }
  void check(int result) const {
    constexpr int kOutOfMemory = 1;
    if (result == 0) return;
    fail(result == kOutOfMemory ? Status::out_of_memory : Status::internal, "NVRTC failed with ",
         find<const char* (*)(int)>("nvrtcGetErrorString")(result));
  }
  std::string fetch(void* program, const std::string& getter) const {
    size_t bytes = 0;
    check(call((getter + "Size").c_str(), program, &bytes));
    std::string text(bytes, '\0');
    if (bytes > 0) check(call(getter.c_str(), program, text.data()));
    return text;
  }

  void* library = open_nvrtc();
};

const Nvrtc& loaded_nvrtc() {
  static const Nvrtc nvrtc;
  return nvrtc;
}

}  // namespace

std::string nvrtc_target(int capability, std::span<const int> supported) {
  int newest = 0;
  for (const int each : supported) newest = each <= capability ? std::max(newest, each) : newest;
  if (newest == 0) fail(Status::unsupported, "this NVRTC compiles for no card as old as sm_", capability);
  return join(newest == capability ? "sm_" : "compute_", newest);
}

std::string nvrtc_target(int capability) {
  const Nvrtc& nvrtc = loaded_nvrtc();
  int count = 0;
  nvrtc.check(nvrtc.call("nvrtcGetNumSupportedArchs", &count));
  std::vector<int> supported(count);
  nvrtc.check(nvrtc.call("nvrtcGetSupportedArchs", supported.data()));
  return nvrtc_target(capability, supported);
}

Compilation compile_cuda(const std::string& source, const std::string& architecture, std::vector<const char*> flags) {
  constexpr int kInvalidOption = 5;
  constexpr int kNotCompiled = 6;
  const Nvrtc& nvrtc = loaded_nvrtc();
  const std::string target = "--gpu-architecture=" + architecture;
  flags.push_back(target.c_str());
  void* program = nullptr;
  const std::unique_ptr<void*, Nvrtc::Call<void**>> owner(&program,
                                                          nvrtc.find<Nvrtc::Call<void**>>("nvrtcDestroyProgram"));
  const char* const* none = nullptr;
  nvrtc.check(nvrtc.call("nvrtcCreateProgram", &program, source.c_str(), "source.cu", 0, none, none));
  const int result = nvrtc.call("nvrtcCompileProgram", program, static_cast<int>(flags.size()), flags.data());
  Compilation made{"", nvrtc.fetch(program, "nvrtcGetProgramLog")};
  made.log.erase(made.log.find_last_not_of('\0') + 1);
  if (result == kInvalidOption || result == kNotCompiled) return made;
  nvrtc.check(result);
  made.binary = nvrtc.fetch(program, architecture.starts_with("sm_") ? "nvrtcGetCUBIN" : "nvrtcGetPTX");
  return made;
}

}  // namespace nearside::gpu
