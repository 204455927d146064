#pragma once

#include <dlfcn.h>

#include <array>
#include <cstdint>
#include <string>

namespace nearside::gpu {

/// An OpenGL context with no window, through EGL. It needs none of OpenGL's headers or libraries to build.
class HeadlessGl {
 public:
  static constexpr unsigned kArrayBuffer = 0x8892;
  static constexpr unsigned kFramebuffer = 0x8D40;
  static constexpr unsigned kRenderbuffer = 0x8D41;
  static constexpr unsigned kColourAttachment = 0x8CE0;
  static constexpr unsigned kRgba = 0x1908;
  static constexpr unsigned kRgba8 = 0x8058;
  static constexpr unsigned kRgba32f = 0x8814;
  static constexpr unsigned kUnsignedByte = 0x1401;

  /// On the GPU that CUDA gives that number.
  explicit HeadlessGl(int cuda_device) {
    constexpr int kCudaDevice = 0x323A;
    constexpr unsigned kPlatformDevice = 0x313F;
    constexpr unsigned kOpenGl = 0x30A2;
    void* library = dlopen("libEGL.so.1", RTLD_LAZY);
    if (library == nullptr) return;
    find_ = reinterpret_cast<void* (*)(const char*)>(dlsym(library, "eglGetProcAddress"));
    std::array<void*, 32> devices{};
    int count = 0;
    if (find_("eglQueryDevicesEXT") != nullptr) call("eglQueryDevicesEXT", int{devices.size()}, devices.data(), &count);
    for (int i = 0; i < count && context_ == nullptr; ++i) {
      intptr_t number = -1;
      call("eglQueryDeviceAttribEXT", devices[i], kCudaDevice, &number);
      if (number != cuda_device) continue;
      display_ = call<void*>("eglGetPlatformDisplayEXT", kPlatformDevice, devices[i], nullptr);
      if (call<unsigned>("eglInitialize", display_, nullptr, nullptr) == 0) continue;
      call("eglBindAPI", kOpenGl);
      context_ = call<void*>("eglCreateContext", display_, nullptr, nullptr, nullptr);
    }
    if (context_ != nullptr) set_current(true);
  }
  HeadlessGl(const HeadlessGl&) = delete;
  HeadlessGl& operator=(const HeadlessGl&) = delete;
  ~HeadlessGl() {
    if (context_ == nullptr) return;
    set_current(false);
    call("eglDestroyContext", display_, context_);
  }

  bool exists() const { return context_ != nullptr; }
  void set_current(bool current) const {
    call("eglMakeCurrent", display_, nullptr, nullptr, current ? context_ : nullptr);
  }

  template <typename Result = void, typename... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    return reinterpret_cast<Result (*)(Arguments...)>(find_(name))(arguments...);
  }

  /// Makes an object of a kind such as "Texture", and binds it.
  unsigned make(const std::string& kind, unsigned target) const {
    unsigned name = 0;
    call(("glGen" + kind + "s").c_str(), 1, &name);
    call(("glBind" + kind).c_str(), target, name);
    return name;
  }

  /// Covers the bound framebuffer with the value of a GLSL expression of `at`, the fragment's column and row.
  void draw(int width, int height, const std::string& colour) const {
    constexpr unsigned kVertexShader = 0x8B31;
    constexpr unsigned kFragmentShader = 0x8B30;
    constexpr unsigned kTriangles = 4;
    const auto program = call<unsigned>("glCreateProgram");
    const auto attach = [&](unsigned kind, const std::string& source) {
      const auto shader = call<unsigned>("glCreateShader", kind);
      const char* text = source.c_str();
      call("glShaderSource", shader, 1, &text, nullptr);
      call("glCompileShader", shader);
      call("glAttachShader", program, shader);
    };
    attach(kVertexShader,
           "#version 330\nvoid main() { gl_Position = vec4(gl_VertexID % 2 * 4 - 1, gl_VertexID / 2 * 4 - 1, 0, 1); }");
    attach(kFragmentShader,
           "#version 330\nout vec4 colour; void main() { vec2 at = floor(gl_FragCoord.xy); colour = " + colour + "; }");
    call("glLinkProgram", program);
    call("glUseProgram", program);
    call("glViewport", 0, 0, width, height);
    call("glDrawArrays", kTriangles, 0, 3);
  }

 private:
  void* (*find_)(const char*) = nullptr;
  void* display_ = nullptr;
  void* context_ = nullptr;
};

}  // namespace nearside::gpu
