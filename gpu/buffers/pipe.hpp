#pragma once

#include "gpu/buffers/transfer.hpp"
#include "include/nearside/pipe.cuh"

namespace nearside::gpu {

/// The host's side of a pipe; pipe.cuh has the protocol. Thread-safe. The members that take an Order wait for the
/// launches on memory(), keep others out, and are complete on return.
class PacketQueue {
 public:
  static constexpr size_t kMaxPacketBytes = size_t{1} << 20;
  static constexpr size_t kMaxCapacity = size_t{1} << 30;

  PacketQueue(const std::shared_ptr<Resources>& resources, int device, size_t packet_bytes, size_t capacity);

  /// What a kernel is passed.
  const Pipe& view() const { return view_; }
  /// What a launch holds.
  const Region& memory() const { return memory_; }

  size_t count(Order order);
  /// These return how many packets moved.
  size_t write(const void* packets, size_t count, Order order);
  size_t read(void* packets, size_t most, Order order);
  /// Calls `use` with the oldest packets, which are contiguous and may be none, and removes them unless that throws.
  size_t consume(size_t most, Order order, const std::function<void(const Region& packets, size_t count)>& use);

  /// Copies the last 8 bytes of each of the packets that consume() gave to `ids`.
  void read_ids(const Region& packets, int64_t* ids, const Order& order) const;

 private:
  class Visit;

  Region memory_;
  Region counters_;  ///< These three view `memory_` from inside its gate.
  Region turns_;
  Region packets_;
  Pipe view_{};
};

}  // namespace nearside::gpu
