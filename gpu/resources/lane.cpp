#include "gpu/resources/lane.hpp"

#include <algorithm>
#include <utility>

namespace nearside::gpu {
namespace {

constexpr size_t kMailboxBytes = 256 * kKiB;
constexpr size_t kMinStack = 1 * kMiB;

}  // namespace

// A graph would keep pointers into the stack, and a lane's event that was recorded in one could never be asked again.
void refuse_capture(Stream stream) {
  fail(Status::unsupported, "stream ", stream, " is being captured, and this call cannot be part of a CUDA graph");
}

Lane::Parts::Parts(Runtime& runtime, Memory& memory)
    : own_stream(make_stream(runtime)),
      copy_stream(make_stream(runtime)),
      fence(make_event(runtime)),
      copied(make_event(runtime)),
      done(make_event(runtime)),
      ring(runtime, memory, copy_stream.get()) {}

Lane::~Lane() {
  if (!parts_) return;
  const DeviceScope scope(runtime_, device_.number(), std::nothrow);
  if (detached_) device_.wait_quietly([&] { wait_for_detached_work(); });
  stack_ = Stack();
  // The pool hands freed memory back to the system at a wait.
  device_.wait_quietly([&] { runtime_.wait_for_stream(parts_->own_stream.get()); });
  parts_.reset();
}

void Lane::begin(std::optional<Stream> callers_stream) {
  if (callers_stream && runtime_.is_capturing(*callers_stream)) refuse_capture(*callers_stream);
  if (!parts_) parts_ = std::make_unique<Parts>(runtime_, memory_);
  if (stack_.has_idle_spare() && poll()) stack_.free_idle_spares();
  stream_ = callers_stream.value_or(parts_->own_stream.get());
  fence_due_ = false;
  blas_bound_ = false;
  // Even on what looks like the same stream: handles are reused, and one names a different stream on each thread.
  if (detached_) runtime_.order_after(stream_, parts_->done.get());
  if (callers_stream || detached_) fence_copies();
  open_ = true;
}

void Lane::finish() {
  open_ = true;
  if (downloading_) parts_->ring.deliver_downloads();
  if (copies_ahead_) runtime_.wait_for_stream(parts_->copy_stream.get());
  runtime_.wait_for_stream(stream_);
  note_idle();
}

void Lane::detach() {
  open_ = true;
  if (downloading_) fail(Status::internal, "a call cannot detach while it has downloads pending");
  await_copies();
  runtime_.record(parts_->done.get(), stream_);
  detached_ = true;
  open_ = false;
}

void Lane::end(bool failed) noexcept {
  if (open_ || failed) {
    device_.wait_quietly([&] { runtime_.wait_for_stream(stream_); });
    device_.wait_quietly([&] { runtime_.wait_for_stream(parts_->copy_stream.get()); });
    note_idle();
  }
  stack_in_use_ = false;
  if (detached_) return;
  stack_.free_idle_spares();
  if (stack_.capacity() > limit_left()) stack_.free_idle_base();
}

void Lane::note_idle() noexcept {
  parts_->ring.reset();
  detached_ = false;
  open_ = false;
  copies_ahead_ = false;
  downloading_ = false;
  stack_in_use_ = stack_.has_live_blocks();
}

bool Lane::poll() {
  try {
    if (detached_ && runtime_.has_happened(parts_->done.get())) detached_ = false;
  } catch (const Error& error) {
    if (error.status() != Status::device_fault) throw;
    detached_ = false;  // A lost device runs nothing more. The next wait reports it.
  }
  return !detached_;
}

void Lane::fence_copies() {
  runtime_.record(parts_->fence.get(), stream_);
  fence_due_ = true;
}

void Lane::await_copies() {
  if (!copies_ahead_) return;
  runtime_.record(parts_->copied.get(), parts_->copy_stream.get());
  runtime_.order_after(stream_, parts_->copied.get());
  copies_ahead_ = false;
}

void Lane::start_copy() {
  open_ = true;
  copies_ahead_ = true;
  if (fence_due_) runtime_.order_after(parts_->copy_stream.get(), parts_->fence.get());
  fence_due_ = false;
}

void Lane::upload(std::byte* device, const HostRows& rows) {
  if (rows.bytes() == 0) return;
  start_copy();
  parts_->ring.upload(device, rows);
  await_copies();
}

void Lane::download(std::byte* host, const std::byte* device, size_t bytes) {
  if (bytes == 0) return;
  fence_copies();
  start_copy();
  downloading_ = true;
  parts_->ring.download(host, device, bytes);
}

std::span<std::byte> Lane::mailbox() {
  if (!parts_->mailbox) parts_->mailbox = memory_.try_make_staging(kMailboxBytes);
  if (!parts_->mailbox) return {};
  return {parts_->mailbox->data(), kMailboxBytes};
}

Blas Lane::blas() {
  if (!parts_->blas) parts_->blas = make_blas(runtime_);
  if (!blas_bound_) runtime_.bind_blas(parts_->blas.get(), stream_);
  blas_bound_ = true;
  return parts_->blas.get();
}

size_t Lane::limit_left() const {
  const size_t limit = memory_.stack_limit(device_.facts());
  return limit - std::min(limit, stack_.top());
}

size_t Lane::scratch_room(size_t sharers) const {
  const size_t share = memory_.scratch_budget() / sharers;
  return std::min(limit_left(), std::max(stack_.free_bytes(), share - std::min(share, stack_.top())));
}

std::span<std::byte> Lane::push(const ScratchRequest& request) {
  open_ = true;
  if (stack_in_use_) {  // The bytes may be those of an earlier block, which either stream may still be using.
    await_copies();
    fence_copies();
  }
  const std::span<std::byte> block = place(request);
  stack_in_use_ = true;
  return block;
}

std::span<std::byte> Lane::place(const ScratchRequest& request) {
  const size_t least = request.least;
  if (least > limit_left()) return overflow(least);
  const size_t asked = std::min(request.wanted, limit_left());
  const size_t at_hand = stack_.free_bytes();
  const bool nested = stack_.top() > 0;
  if (asked <= at_hand && (nested || deepest_ == 0)) return stack_.push(asked);
  if (nested) {
    deepest_ = std::max(deepest_, stack_.top() + asked);
    return least <= at_hand ? stack_.push(at_hand) : overflow(least);
  }

  const bool may_free = !stack_in_use_ && poll();
  const size_t room = memory_.accounts().room(Pool::device);
  const size_t affordable = room + std::min(may_free ? at_hand : 0, kUnlimited - room);
  const size_t most = std::min(scratch_room(request.sharers), affordable);
  const size_t needed = std::max(asked, std::exchange(deepest_, 0));
  // A stack that serves is not replaced by one that is hardly larger and still too small.
  if (least <= at_hand && most < needed && most < 2 * at_hand) return stack_.push(std::min(asked, at_hand));

  const size_t size = std::max(least, std::min(asked, most));
  const size_t roomy = request.headroom ? std::min(most, std::max({needed, 2 * at_hand, kMinStack})) : 0;
  if (may_free) stack_.free_idle_base();
  grow(least, size, std::max(size, roomy));
  return stack_.push(std::min(asked, stack_.capacity()));
}

/// Tries `capacity`, then `size`, then ever less down to `least`.
void Lane::grow(size_t least, size_t size, size_t capacity) {
  for (;; capacity = capacity > size ? size : std::max(least, capacity / 2)) {
    try {
      stack_.replace_base(allocate(capacity));
      break;
    } catch (const Error& error) {
      if (!is_shortage(error) || capacity == least) throw;
    }
  }
  fence_copies();  // The memory exists only from this point of the stream on.
  memory_.accounts().log(LogLevel::debug,
                         join("a stack on device ", device_.number(), " grew to ", capacity, " bytes"));
}

std::span<std::byte> Lane::overflow(size_t bytes) {
  if (!stack_.has_idle_spare(bytes)) {
    stack_.add_spare(allocate(bytes));
    fence_copies();
  }
  memory_.accounts().count(Counter::stack_overflows);
  memory_.accounts().log(LogLevel::warning, join("a block of ", bytes, " bytes did not fit its stack on device ",
                                                 device_.number(), ", whose limit leaves ", limit_left()));
  return stack_.push_spare(bytes);
}

std::unique_ptr<Block> Lane::allocate(size_t bytes) {
  stack_.reserve_spare();
  auto block = memory_.make_scratch(device_.number(), device_.facts(), bytes, stream_, parts_->own_stream.get());
  stack_in_use_ = true;  // The allocation is itself queued work.
  return block;
}

Shed Lane::shed(Pool pool) {
  if (!parts_) return {};
  const bool holds = pool == Pool::device ? stack_.has_idle_base() || stack_.has_idle_spare()
                                          : parts_->mailbox || parts_->ring.holds_memory();
  if (!holds) return {};
  const DeviceScope scope(runtime_, device_.number(), std::nothrow);
  if (!poll()) return {.later = true};
  if (pool != Pool::device) {
    parts_->mailbox.reset();
    parts_->ring.free_memory();
    return {.freed = true};
  }
  if (stack_in_use_) {
    await_copies();
    runtime_.wait_for_stream(stream_);
    stack_in_use_ = stack_.has_live_blocks();
  }
  stack_.free_idle_spares();
  stack_.free_idle_base();
  device_.wait_quietly([&] { runtime_.wait_for_stream(parts_->own_stream.get()); });
  return {.freed = true};
}

}  // namespace nearside::gpu
