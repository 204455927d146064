#pragma once

namespace nearside::gpu {

/// A named NVTX range on this thread's timeline; nothing in a build without CUDA.
class TraceRange {
 public:
  explicit TraceRange(const char* name) noexcept { push(name); }
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange() { pop(); }

 private:
  static void push(const char* name) noexcept;
  static void pop() noexcept;
};

}  // namespace nearside::gpu
