// What the core needs from CUDA to use callers' arrays that are not ordinary host memory.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "core/backend/backend.hpp"

namespace nearside {

struct Location {
  enum class Kind { host, pinned, managed, device };
  Kind kind = Kind::host;
  int device = -1;  ///< The GPU that the memory was allocated on or registered with; -1 for `host`.
};

/// Orders one call against its caller's CUDA streams on one GPU.
///
/// The call's stream is the one named for the call, or else the resources' default stream. If the caller has named
/// neither, the call is also ordered against CUDA's legacy stream.
class StreamOrder {
 public:
  virtual ~StreamOrder() = default;

  /// Called on the caller's thread if the remaining members will run on another.
  virtual void hand_over() = 0;
  /// Makes later work on the call's stream follow what the caller has queued.
  virtual void begin() = 0;
  /// Blocks until the work now on the call's stream has ended, or the deadline or an interrupt ends the wait.
  virtual void wait(const CallOptions& options) = 0;
  /// Copies between this GPU and the host, on none of the caller's streams. Complete on return.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  /// Makes the caller's later work follow what is now on the call's stream.
  virtual void end() = 0;
};

class CallerMemory {
 public:
  virtual ~CallerMemory() = default;

  /// Classifies `pointer` for an index on `device`. For Backend::kCpu it never initialises CUDA, and never throws.
  virtual Location locate(const void* pointer, int device) const = 0;
  virtual std::unique_ptr<StreamOrder> order(int device, std::optional<void*> stream) const = 0;
};

}  // namespace nearside
