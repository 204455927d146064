#pragma once

namespace nearside::gpu {

/// A named NVTX range on this thread's timeline; nothing in a build without CUDA.
class TraceRange {
 public:
  explicit TraceRange(const char* name) noexcept;
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace nearside::gpu
