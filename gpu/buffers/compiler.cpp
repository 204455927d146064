// Compiling with NVRTC.
#include <algorithm>

#include "device_header.hpp"
#include "gpu/buffers/program.hpp"
#include "gpu/buffers/toolkit_library.hpp"

namespace nearside::gpu {
namespace {

const ToolkitLibrary& loaded_nvrtc() {
  static const ToolkitLibrary nvrtc = [] {
    const ToolkitLibrary library("NVRTC", {NEARSIDE_NVRTC_NAMES});
    // NVRTC opens this by its bare name, and some of its builds do not look in their own folder.
    int major = 0;
    int minor = 0;
    if (library.call("nvrtcVersion", &major, &minor) == 0)
      library.load_beside("nvrtcVersion", join("libnvrtc-builtins.so.", major, ".", minor));
    return library;
  }();
  return nvrtc;
}

void check_nvrtc(int result) {
  constexpr int kOutOfMemory = 1;
  if (result == 0) return;
  fail(result == kOutOfMemory ? Status::out_of_memory : Status::internal, "NVRTC failed with ",
       loaded_nvrtc().find<const char* (*)(int)>("nvrtcGetErrorString")(result));
}

}  // namespace

std::string nvrtc_target(int capability, std::span<const int> supported) {
  int newest = 0;
  for (const int each : supported) newest = each <= capability ? std::max(newest, each) : newest;
  if (newest == 0) fail(Status::unsupported, "this NVRTC compiles for no card as old as sm_", capability);
  return join(newest == capability ? "sm_" : "compute_", newest);
}

std::string nvrtc_target(int capability) {
  const ToolkitLibrary& nvrtc = loaded_nvrtc();
  int count = 0;
  check_nvrtc(nvrtc.call("nvrtcGetNumSupportedArchs", &count));
  std::vector<int> supported(count);
  check_nvrtc(nvrtc.call("nvrtcGetSupportedArchs", supported.data()));
  return nvrtc_target(capability, supported);
}

Compilation compile_cuda(const std::string& source, const std::string& architecture, std::vector<const char*> flags,
                         std::span<const NamedHeader> headers) {
  constexpr int kInvalidOption = 5;
  constexpr int kNotCompiled = 6;
  const ToolkitLibrary& nvrtc = loaded_nvrtc();
  const std::string target = "--gpu-architecture=" + architecture;
  flags.push_back(target.c_str());
  void* program = nullptr;
  const std::unique_ptr<void*, ToolkitLibrary::Call<void**>> owner(
      &program, nvrtc.find<ToolkitLibrary::Call<void**>>("nvrtcDestroyProgram"));
  std::vector<const char*> names{"nearside/pipe.cuh"};
  std::vector<const char*> texts{kPipeHeader};
  for (const auto& [name, text] : headers) {
    require(std::ranges::find(names, std::string_view(name)) == names.end(), "two headers are named ", shortened(name));
    names.push_back(name);
    texts.push_back(text);
  }
  check_nvrtc(nvrtc.call("nvrtcCreateProgram", &program, source.c_str(), "source.cu", static_cast<int>(names.size()),
                         texts.data(), names.data()));
  const int result = nvrtc.call("nvrtcCompileProgram", program, static_cast<int>(flags.size()), flags.data());
  Compilation made{"", without_trailing_nulls(nvrtc.fetch(program, "nvrtcGetProgramLog", check_nvrtc))};
  if (result == kInvalidOption || result == kNotCompiled) return made;
  check_nvrtc(result);
  made.binary = nvrtc.fetch(program, architecture.starts_with("sm_") ? "nvrtcGetCUBIN" : "nvrtcGetPTX", check_nvrtc);
  return made;
}

}  // namespace nearside::gpu
