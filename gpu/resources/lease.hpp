#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>

#include "core/backend/backend.hpp"
#include "gpu/resources/resources.hpp"
#include "gpu/runtime/handles.hpp"

namespace nearside::gpu {

class Lane;

/// One call's sole use of a lane, with the device current. It stays on its thread, and a thread holds one at a time.
///
/// A call ends with finish() or detach(); it may go on after finish(), and must then end again. Otherwise, and
/// whenever an exception passes, the destructor waits for the queued work and drops the pending downloads.
class Lease {
 public:
  /// Waits its turn for a lane, until the deadline. With `device_pointers` the work is ordered on the options' stream
  /// or else on the default stream; without, on a stream of the lane's own.
  Lease(Resources& resources, int device, bool device_pointers, const CallOptions& options);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

  Stream stream() const;
  Runtime& runtime() const { return resources_.runtime(); }
  /// The lane's cuBLAS handle, bound to stream(). The first request makes it, which is slow.
  Blas blas();
  /// Two counters on the device, for kernels to add to: survivors, then slow-path queries.
  uint64_t* counters() const;

  /// Packs host rows densely into device memory. The host memory is free on return, and later work on stream() sees
  /// the data. The copy overlaps with work on stream(): it waits only for what was queued there before the lease
  /// began, or before the latest fence_copies() or download().
  void upload(void* device, const void* host, size_t row_bytes, size_t host_stride, size_t rows);
  /// Copies after what is now queued on stream(). The bytes are in `host` once finish() returns. Blocks only if the
  /// ring is full.
  void download(void* host, const void* device, size_t bytes);
  /// Later uploads wait for what is now queued on stream().
  void fence_copies();
  /// Blocks until the work before the latest fence_copies() or download() has ended.
  void wait_for_fence();
  /// Later work on stream() waits for the copies queued so far.
  void await_copies();
  /// Pinned memory that kernels read and write in place, for small calls that end with finish(). It has 256 KiB, or
  /// is empty if the pinned limit or budget leaves no room.
  std::span<std::byte> mailbox();

  /// Waits for stream() and the downloads.
  void finish();
  /// Ends the call with its work still queued. No download may be pending.
  void detach();

 private:
  friend class Scratch;
  LanePool& pool() const { return resources_.lanes(); }

  Resources& resources_;
  Device& device_;
  Deadline deadline_;
  DeviceScope scope_;
  Lane& lane_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace nearside::gpu
