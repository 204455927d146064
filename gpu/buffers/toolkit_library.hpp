#pragma once

#include <dlfcn.h>

#include <initializer_list>
#include <string>

#include "core/base/error.hpp"
#include "gpu/runtime/wheel_library.hpp"

namespace nearside::gpu {

/// NVRTC or nvJitLink, loaded on demand and called by name, so that a build without CUDA's headers can use them too.
class ToolkitLibrary {
 public:
  template <typename... Arguments>
  using Call = int (*)(Arguments...);

  /// Bare file names should come first: they find a copy that the program has loaded. Throws unsupported.
  ToolkitLibrary(const char* title, std::initializer_list<const char*> files) : title_(title) {
    std::string why;
    for (const char* file : files) {
      library_ = dlopen(file, RTLD_LAZY);
      if (library_ != nullptr) return;
      if (why.empty()) why = dlerror();
      if (*file != '/') library_ = open_from_wheel(file);
      if (library_ != nullptr) return;
    }
    fail(Status::unsupported, title, " could not be loaded: ", why);
  }

  template <typename Pointer>
  Pointer find(const char* name) const {
    void* address = dlsym(library_, name);
    if (address == nullptr) fail(Status::unsupported, "this ", title_, " has no ", name);
    return reinterpret_cast<Pointer>(address);
  }
  template <typename... Arguments>
  int call(const char* name, Arguments... arguments) const {
    return find<Call<Arguments...>>(name)(arguments...);
  }
  /// Loads `file` for good, if it lies in the folder of the library that has the function `name`.
  void load_beside(const char* name, const std::string& file) const {
    Dl_info place{};
    if (dladdr(find<void*>(name), &place) == 0) return;
    const std::string path = place.dli_fname;
    dlopen((path.substr(0, path.rfind('/') + 1) + file).c_str(), RTLD_LAZY);
  }
  /// Fetches bytes through a getter and its twin, whose name ends in "Size". `check` gets each call's result.
  template <typename Check>
  std::string fetch(void* handle, const std::string& getter, const Check& check) const {
    size_t bytes = 0;
    check(call((getter + "Size").c_str(), handle, &bytes));
    std::string text(bytes, '\0');
    if (bytes > 0) check(call(getter.c_str(), handle, text.data()));
    return text;
  }

 private:
  const char* title_;
  void* library_ = nullptr;
};

inline std::string without_trailing_nulls(std::string text) {
  text.erase(text.find_last_not_of('\0') + 1);
  return text;
}

}  // namespace nearside::gpu
