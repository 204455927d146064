#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "gpu/resources/ring.hpp"
#include "gpu/resources/stack.hpp"
#include "gpu/runtime/device.hpp"

namespace nearside::gpu {

/// A request for `least` to `wanted` bytes of scratch, by one of `sharers` lanes that divide the budget.
struct ScratchRequest {
  size_t least = 0;
  size_t wanted = 0;
  size_t sharers = 1;
  bool headroom = true;  ///< Whether a stack that grows may take more than it needs now.
};

/// The result of asking a lane or the block cache to free memory.
struct Shed {
  bool freed = false;
  bool later = false;  ///< It has more, which queued work still uses.
};

/// Throws unsupported, for a stream that is being captured into a graph.
[[noreturn]] void refuse_capture(Stream stream);

/// A call's compute and copy streams, cuBLAS handle, pinned staging ring and scratch stack, with the events that order
/// their reuse. One thread holds it at a time, with the device current. Lease documents the members that it forwards.
class Lane {
 public:
  /// Touches no device.
  Lane(Device& device, Memory& memory) : device_(device), runtime_(device.runtime()), memory_(memory) {}
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;
  ~Lane();

  Device& device() const { return device_; }
  /// The stream of the present or the latest call.
  Stream stream() const { return stream_; }
  size_t stack_bytes() const { return stack_.held(); }

  /// Starts a call on the caller's stream, or on the lane's own. The first makes the streams, all or nothing.
  void begin(std::optional<Stream> callers_stream);
  void finish();
  void detach();
  /// Ends the call. Waits for its work if it `failed` or was neither finished nor detached.
  void end(bool failed) noexcept;

  /// Whether detached work may still be running. Any thread may ask, and wait.
  bool has_detached_work() const { return detached_; }
  bool is_running_detached_work() const { return detached_ && !runtime_.has_happened(parts_->done.get()); }
  void wait_for_detached_work() const { runtime_.wait_for_event(parts_->done.get()); }
  /// Asks the device whether detached work has ended.
  bool poll();

  void upload(std::byte* device, const HostRows& rows);
  void download(std::byte* host, const std::byte* device, size_t bytes);
  void fence_copies();
  void wait_for_fence() const { runtime_.wait_for_event(parts_->fence.get()); }
  void await_copies();
  std::span<std::byte> mailbox();
  Blas blas();

  size_t scratch_room(size_t sharers) const;
  /// Allocates scratch. Throws over_budget or out_of_memory without reclaiming from other lanes.
  std::span<std::byte> push(const ScratchRequest& request);
  void pop(const std::byte* block) noexcept { stack_.pop(block); }
  /// Frees the idle part of the stack, or the pinned memory of a lane that is between calls. Sets the device itself.
  Shed shed(Pool pool);

 private:
  struct Parts {
    Parts(Runtime& runtime, Memory& memory);
    Owned own_stream;
    Owned copy_stream;
    Owned fence;   ///< What the copy stream waits for.
    Owned copied;  ///< What the call's stream waits for.
    Owned done;    ///< The end of detached work.
    Owned blas = nullptr;
    std::unique_ptr<Block> mailbox = nullptr;
    Ring ring;
  };

  void start_copy();
  void note_idle() noexcept;
  size_t limit_left() const;
  std::span<std::byte> place(const ScratchRequest& request);
  std::span<std::byte> overflow(size_t bytes);
  void grow(size_t least, size_t size, size_t capacity);
  std::unique_ptr<Block> allocate(size_t bytes);

  Device& device_;
  Runtime& runtime_;
  Memory& memory_;
  std::unique_ptr<Parts> parts_;
  Stack stack_;
  size_t deepest_ = 0;  ///< Peak bytes that nested blocks asked for since the stack last grew.
  std::atomic<bool> detached_ = false;

  // The state of the present call.
  Stream stream_ = nullptr;
  bool open_ = false;          ///< It has to wait or detach before it ends.
  bool fence_due_ = false;     ///< The copy stream has yet to wait for the latest fence.
  bool copies_ahead_ = false;  ///< The copy stream has work that the call's stream does not wait for.
  bool downloading_ = false;
  bool stack_in_use_ = false;  ///< Its queued work may use the stack.
  bool blas_bound_ = false;
};

}  // namespace nearside::gpu
