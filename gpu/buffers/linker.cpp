// Linking with nvJitLink.
#include <map>

#include "gpu/buffers/symbols.hpp"
#include "gpu/buffers/toolkit_library.hpp"

namespace nearside::gpu {
namespace {

void check_linker(int result) {
  if (result != 0) fail(Status::internal, "nvJitLink failed with error ", result);
}

/// The program's nvJitLinkInputType.
int input_type(const Program& program) {
  constexpr int kCubin = 1;
  constexpr int kPtx = 2;
  constexpr int kFatbin = 4;
  if (program.form() == Program::Form::cubin) return kCubin;
  return program.form() == Program::Form::ptx ? kPtx : kFatbin;
}

/// A line for each name that two programs define. nvJitLink 13.0 would only print those, and go on with one of the two.
std::string double_definitions(std::span<const Program* const> programs) {
  std::map<std::string, size_t> first;
  std::string log;
  for (size_t i = 0; i < programs.size(); ++i) {
    for (const std::string& name : symbols_of(*programs[i]).exported) {
      const auto [found, is_new] = first.emplace(name, i);
      if (is_new) continue;
      log += join("Multiple definition of '", name, "' in programs[", found->second, "] and programs[", i, "]\n");
    }
  }
  return log;
}

}  // namespace

Compilation link_cuda(std::span<const Program* const> programs, const std::string& architecture,
                      std::vector<const char*> flags) {
  static const ToolkitLibrary linker("nvJitLink", {NEARSIDE_NVJITLINK_NAMES});
  if (std::string log = double_definitions(programs); !log.empty()) return {"", std::move(log)};
  const std::string target = "-arch=" + architecture;
  flags.push_back(target.c_str());
  std::vector<std::string> names(programs.size());  // nvJitLink keeps the pointers, for its log.
  void* link = nullptr;
  auto* destroy = linker.find<ToolkitLibrary::Call<void**>>("nvJitLinkDestroy");
  int result = linker.call("nvJitLinkCreate", &link, static_cast<uint32_t>(flags.size()), flags.data());
  const std::unique_ptr<void*, decltype(destroy)> owner(link != nullptr ? &link : nullptr, destroy);
  for (size_t i = 0; i < programs.size() && result == 0; ++i) {
    const std::string& binary = programs[i]->binary();
    const bool lacks_null = programs[i]->form() == Program::Form::ptx && binary.back() != '\0';
    names[i] = join("programs[", i, "]");
    result = linker.call("nvJitLinkAddData", link, input_type(*programs[i]), binary.c_str(),
                         binary.size() + (lacks_null ? 1 : 0), names[i].c_str());
  }
  if (result == 0) result = linker.call("nvJitLinkComplete", link);
  Compilation made;
  if (link != nullptr) {
    for (const char* getter : {"nvJitLinkGetErrorLog", "nvJitLinkGetInfoLog"}) {
      made.log += without_trailing_nulls(linker.fetch(link, getter, check_linker));
    }
  }
  if (result == 0) {
    made.binary = linker.fetch(link, "nvJitLinkGetLinkedCubin", check_linker);
  } else if (made.log.empty()) {
    made.log = join("nvJitLink refused an option or an input, with error ", result);
  }
  return made;
}

}  // namespace nearside::gpu
