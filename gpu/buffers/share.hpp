// Shares device memory with other processes through CUDA IPC.
#pragma once

#include "gpu/buffers/allocation.hpp"
#include "gpu/buffers/sealed.hpp"

namespace nearside::gpu {

struct Share {
  std::string bytes;
  std::vector<std::shared_ptr<const void>> kept;
};

inline constexpr uint64_t kBufferShare = 0x31'4655'4253'4E;  // "NSBUF1"
inline constexpr uint64_t kIndexShare = 0x31'5844'4953'4E;   // "NSIDX1"

/// Writes this process's id and the device's UUID.
void put_origin(Sealer& fields, Resources& resources, int device);
/// Reads put_origin()'s fields and returns the local device number. Throws if this process wrote them.
int take_origin(Unsealer& fields, Resources& resources);
void put_memory(Sealer& fields, Resources& resources, int device, std::span<std::byte> memory);
Region take_memory(Unsealer& fields, const std::shared_ptr<Resources>& resources, int device);

Share share_region(const Region& region);
Region open_region(const std::shared_ptr<Resources>& resources, std::string_view bytes);

}  // namespace nearside::gpu
