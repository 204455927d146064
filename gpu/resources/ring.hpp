#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "gpu/resources/memory.hpp"
#include "gpu/runtime/handles.hpp"

namespace nearside::gpu {

/// Rows in host memory, addressed as if they were dense.
struct HostRows {
  const std::byte* data = nullptr;
  size_t row_bytes = 0;
  size_t stride = 0;
  size_t count = 0;

  size_t bytes() const { return row_bytes * count; }
  bool is_dense() const { return count == 1 || stride == row_bytes; }
  void pack(std::byte* to, size_t offset, size_t length) const;
};

/// One lane's pinned slots, through which copies pass on its copy stream. Slots are pinned as they are needed, so a
/// small call pins little. With no slot to be had, copies use the caller's memory and are waited for.
class Ring {
 public:
  Ring(Runtime& runtime, Memory& memory, Stream stream);

  /// The caller may reuse `rows` on return.
  void upload(std::byte* device, const HostRows& rows);
  /// The bytes are in `host` after deliver_downloads().
  void download(std::byte* host, const std::byte* device, size_t bytes);
  void deliver_downloads();

  /// Says that the stream is idle: frees every slot for reuse, and forgets what was not delivered.
  void reset() noexcept;
  bool holds_memory() const { return !slots_.empty(); }
  /// The stream must be idle.
  void free_memory() noexcept;

 private:
  enum class Direction { up, down };
  struct Slot {
    std::unique_ptr<Block> memory;
    Owned copied;
    bool taken = false;
    size_t bytes = 0;                  ///< How much of it the copy fills.
    std::byte* destination = nullptr;  ///< Null for an upload.
  };
  /// What one thread packs or delivers at a time.
  struct Chunk {
    Slot* slot;
    size_t at;  ///< Within the slot.
    size_t bytes;
  };

  /// A slot for the first part of `wanted` bytes, or null.
  Slot* take(size_t wanted, Direction direction, bool may_wait);
  Slot* find(size_t wanted, Direction direction, bool may_wait);
  Slot* idle_slot(bool large) const;
  Slot* grow(bool large, Direction direction);
  void mark_queued(Slot& slot);
  /// Delivers and frees the slots whose copies have ended; the first `known` have.
  void retire(size_t known);

  static void cut(Slot& slot, std::vector<Chunk>& chunks);
  /// Returns the offset after the last chunk.
  size_t send(std::byte* device, const HostRows& rows, size_t offset, const std::vector<Chunk>& chunks);
  void upload_unstaged(std::byte* device, const HostRows& rows, size_t offset);

  Runtime& runtime_;
  Memory& memory_;
  Stream stream_;
  std::vector<std::unique_ptr<Slot>> slots_;
  std::vector<Slot*> queued_;  ///< In the stream's order.
};

}  // namespace nearside::gpu
