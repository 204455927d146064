#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "gpu/resources/lane.hpp"
#include "gpu/runtime/interop.hpp"

namespace nearside::gpu {

/// Device memory that is allocated and freed in stream order. A freed block goes at once to the next request on its
/// stream, and to any other once the stream has got that far. Until then it counts as scratch. Any thread may call.
class BlockCache {
  struct Home {
    Device* device;
    Interop* interop;
    void* context;
    Owned stream;  ///< Where blocks go back to CUDA.
  };
  struct Entry {
    const Home* home;
    Owned freed;
    std::unique_ptr<Block> block;
    std::optional<uint64_t> stream_id = {};  ///< The stream it was freed on; empty if `freed` was not recorded.
  };

 public:
  /// One block, or none. It is a list so that giving it back cannot fail.
  using Held = std::list<Entry>;

  explicit BlockCache(Memory& memory) : memory_(memory) {}
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;
  ~BlockCache();

  /// Throws over_budget or out_of_memory without waiting for memory.
  Held take(Device& device, Stream stream, size_t bytes);
  /// Work that is now queued on the stream may go on using the block.
  void give_back(Held& held, Stream stream) noexcept;
  /// Frees the blocks that no queued work uses.
  Shed shed();

 private:
  // These need the lock.
  const Home& home_of(Device& device);
  Held remove(Held::iterator entry);

  static bool is_idle(const Entry& entry);
  static void discard(Held& entries) noexcept;

  Memory& memory_;
  std::mutex mutex_;
  std::map<int, Home> homes_;
  Held cached_;  ///< The latest first.
  size_t cached_bytes_ = 0;
};

}  // namespace nearside::gpu
