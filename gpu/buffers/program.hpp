// Callers' CUDA code: compiled, loaded and launched.
#pragma once

#include <set>
#include <span>
#include <string>

#include "gpu/buffers/transfer.hpp"

namespace nearside::gpu {

struct Compilation {
  std::string binary;  ///< Empty if the source was refused.
  std::string log;
};

struct NamedHeader {
  const char* name;
  const char* source;
};

/// The source may include `headers` and <nearside/pipe.cuh>. Throws unsupported without NVRTC.
Compilation compile_cuda(const std::string& source, const std::string& architecture, std::vector<const char*> flags,
                         std::span<const NamedHeader> headers = {});

class Program;

/// Makes one cubin, for an architecture such as "sm_90". Throws unsupported without nvJitLink.
Compilation link_cuda(std::span<const Program* const> programs, const std::string& architecture,
                      std::vector<const char*> flags);

/// NVRTC's name for the best target on a card of this compute capability, given as 90 for 9.0: machine code if NVRTC
/// knows the card, and otherwise the newest PTX that the card can run.
std::string nvrtc_target(int capability);
/// The same, among the architectures that an NVRTC supports.
std::string nvrtc_target(int capability, std::span<const int> supported);

/// A Program loaded in one CUDA context. The destructor waits for its queued launches.
struct Module {
  Module(std::shared_ptr<Resources> owner, int number, const std::string& binary);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  std::shared_ptr<Resources> resources;
  int device;
  Interop* interop = nullptr;
  void* context = nullptr;
  void* handle = nullptr;
  Uses uses;
};

struct UserKernel {
  std::shared_ptr<Module> module;
  Function function;

  /// `arguments` and `sizes` have an entry for each parameter; `buffers` are those among them.
  PointPtr launch(const LaunchGrid& grid, void** arguments, std::span<const size_t> sizes,
                  std::span<const Region> buffers, const Order& order) const;
};

/// A cubin, fatbin or PTX, loaded on each device on demand. Thread-safe.
class Program {
 public:
  enum class Form { cubin, fatbin, ptx };

  /// Refuses a binary that is cut short, since CUDA is not told its size.
  explicit Program(std::string binary);

  const std::string& binary() const { return binary_; }
  Form form() const { return form_; }
  /// Sorted, and valid for the life of the program. Throws unsupported for a fatbin, whose code may be compressed.
  std::span<const char* const> kernel_names();
  std::optional<UserKernel> find(const std::shared_ptr<Resources>& resources, int device, const char* name);

 private:
  std::string binary_;
  Form form_ = Form::ptx;
  std::mutex mutex_;
  std::set<std::string> kernels_;
  std::vector<const char*> kernel_names_;
  std::vector<std::weak_ptr<Module>> modules_;
};

/// Adds to a caller's distance() the kernel kDistanceKernel, which scores each row for the query of its block.
std::string with_distance_kernel(const char* source);
inline constexpr const char* kDistanceKernel = "nearside_score_rows_v1";

}  // namespace nearside::gpu

namespace nearside {

class UserDistance : public gpu::UserKernel {};

}  // namespace nearside
