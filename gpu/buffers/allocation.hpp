#pragma once

#include <functional>

#include "gpu/buffers/gate.hpp"
#include "gpu/buffers/point.hpp"
#include "gpu/resources/block_cache.hpp"

namespace nearside::gpu {

/// The values are those of the public NEARSIDE_BUFFER_*.
enum class MemoryKind : int { device, pinned, managed, host };

struct Whereabouts {
  MemoryKind kind = MemoryKind::host;
  int device = -1;
  std::optional<Stream> stream = {};
  bool read_only = false;
};

/// Asks CUDA what kind of memory `pointer` is. Pinned and managed memory are assigned to `device`.
Whereabouts whereabouts_of(Resources& resources, const void* pointer, int device);

class Allocation;

/// A byte range of an Allocation or, if `owner` is null, of memory that the caller keeps alive.
struct Region {
  std::shared_ptr<Allocation> owner;
  Whereabouts where;
  std::byte* data = nullptr;
  size_t size = 0;

  /// Refuses a range that is not inside; `name` is that of the offset.
  Region part(size_t offset, size_t bytes, const char* name = "offset") const;
  const Region& writable() const;
  /// Throws if the memory has a gate that is closed.
  void require_usable() const;
  /// Enters the memory's gate; null if it has none.
  Gate::Pass pass() const;
};

/// The memory behind a buffer and its slices. It may be destroyed on any thread, at exit, or with work queued.
class Allocation {
 public:
  static Region make(const std::shared_ptr<Resources>& resources, size_t bytes, const Whereabouts& where);
  static Region wrap(const std::shared_ptr<Resources>& resources, void* data, size_t bytes, const Whereabouts& where);
  /// Device memory with no address, such as a CUDA array, so the region is empty. Both run with the device current.
  static Region make_opaque(const std::shared_ptr<Resources>& resources, int device, size_t bytes,
                            const std::function<void*()>& allocate, const std::function<void(void*)>& destroy);

  Allocation(std::shared_ptr<Resources> owner, const Whereabouts& where) : resources(std::move(owner)), where_(where) {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  struct Mapping {
    std::byte* data;
    size_t size;
    bool writes;
    Region host;
  };

  const std::shared_ptr<Resources> resources;
  Uses uses;
  std::function<void()> release;  ///< Frees wrapped memory. Must not throw.
  bool exportable = true;
  std::unique_ptr<Gate> gate;  ///< Null for memory that can always be used.
  std::mutex mappings_mutex;
  std::list<Mapping> mappings;

 private:
  std::byte* obtain(size_t bytes);
  void count_on(Device& device, size_t bytes);

  Whereabouts where_;
  std::unique_ptr<Block> block_;
  BlockCache::Held held_;
  Device* counted_on_ = nullptr;
  size_t counted_ = 0;
};

}  // namespace nearside::gpu
