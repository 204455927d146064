// Device memory, named to other processes.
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

/// Names this process and the device.
void put_origin(Sealer& fields, Resources& resources, int device);
/// The device's number here. Refuses this process.
int take_origin(Unsealer& fields, Resources& resources);
void put_memory(Sealer& fields, Resources& resources, int device, std::span<std::byte> memory);
Region take_memory(Unsealer& fields, const std::shared_ptr<Resources>& resources, int device);

Share share_region(const Region& region);
Region open_region(const std::shared_ptr<Resources>& resources, std::string_view bytes);

}  // namespace nearside::gpu
