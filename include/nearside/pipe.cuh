// Writing and reading a pipe from kernels. It needs no other header, and nearside_program_compile() always finds it as
// <nearside/pipe.cuh>. Any number of threads, of any kernels on the pipe's GPU, may write and read at once.
//
// A thread first claims a free slot or a finished packet from a count, and returns at once if there is none. It then
// draws a ticket, which names a slot and a lap of the ring, and waits for that slot's turn. The claim ensures that the
// thread which it waits for already has a ticket, and so is running: no thread waits for one that is yet to start.
#ifndef NEARSIDE_PIPE_CUH
#define NEARSIDE_PIPE_CUH

namespace nearside {

/// Each counter has a cache line of its own.
struct PipeCounters {
  alignas(128) int room;                    ///< Free slots that no writer has claimed. May dip below 0 for a moment.
  alignas(128) int ready;                   ///< Finished packets that no reader has claimed, likewise.
  alignas(128) unsigned long long written;  ///< The next writer's ticket.
  alignas(128) unsigned long long read;     ///< The next reader's ticket.
};

/// A kernel's parameter, passed by value. Only `capacity` and `packet_bytes` are for callers.
struct Pipe {
  PipeCounters* counters;
  unsigned* turns;  ///< For each slot: twice the lap, plus 1 while it holds a packet.
  unsigned char* packets;
  unsigned capacity;
  unsigned packet_bytes;
};

enum class PipeResult {
  ok,
  full,       ///< Every slot holds a packet, or is being written or read.
  empty,      ///< Every packet is claimed, or is still being written.
  wrong_size  ///< The packet's type does not have the pipe's `packet_bytes`.
};

#ifdef __CUDACC__

namespace pipe_detail {

// Threads that find nothing only load the count, so that those which poll cannot hold it below 0.
__device__ inline bool claim(int* count) {
  while (*static_cast<volatile int*>(count) > 0) {
    if (atomicAdd(count, -1) > 0) return true;
    atomicAdd(count, 1);
  }
  return false;
}

template <bool kWrites, typename Copy>
__device__ PipeResult transfer(const Pipe& pipe, Copy copy) {
  PipeCounters& counters = *pipe.counters;
  if (!claim(kWrites ? &counters.room : &counters.ready)) return kWrites ? PipeResult::full : PipeResult::empty;
  const unsigned long long ticket = atomicAdd(kWrites ? &counters.written : &counters.read, 1ULL);
  const unsigned long long lap = ticket / pipe.capacity;
  const unsigned long long slot = ticket - lap * pipe.capacity;
  const unsigned mine = 2 * static_cast<unsigned>(lap) + (kWrites ? 0 : 1);
  volatile unsigned* turn = pipe.turns + slot;
  while (*turn != mine) __nanosleep(20);
  __threadfence();
  copy(pipe.packets + slot * pipe.packet_bytes);
  __threadfence();
  *turn = mine + 1;
  atomicAdd(kWrites ? &counters.ready : &counters.room, 1);
  return PipeResult::ok;
}

}  // namespace pipe_detail

/// Appends a packet, of a trivially copyable type. Those of one thread stay in their order.
template <typename Packet>
__device__ PipeResult pipe_write(const Pipe& pipe, const Packet& packet) {
  if (sizeof(Packet) != pipe.packet_bytes) return PipeResult::wrong_size;
  return pipe_detail::transfer<true>(pipe, [&](void* slot) { *static_cast<Packet*>(slot) = packet; });
}

/// Takes the oldest packet. Unless the result is ok, `packet` keeps its value.
template <typename Packet>
__device__ PipeResult pipe_read(const Pipe& pipe, Packet& packet) {
  if (sizeof(Packet) != pipe.packet_bytes) return PipeResult::wrong_size;
  return pipe_detail::transfer<false>(pipe, [&](const void* slot) { packet = *static_cast<const Packet*>(slot); });
}

/// pipe_write() of the `pipe.packet_bytes` at `packet`, for a size that is not known when compiling. It is slower.
__device__ inline PipeResult pipe_write_bytes(const Pipe& pipe, const void* packet) {
  return pipe_detail::transfer<true>(pipe, [&](void* slot) { memcpy(slot, packet, pipe.packet_bytes); });
}

/// pipe_read(), likewise.
__device__ inline PipeResult pipe_read_bytes(const Pipe& pipe, void* packet) {
  return pipe_detail::transfer<false>(pipe, [&](const void* slot) { memcpy(packet, slot, pipe.packet_bytes); });
}

#endif

}  // namespace nearside

#endif
