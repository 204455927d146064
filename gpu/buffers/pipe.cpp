#include "gpu/buffers/pipe.hpp"

#include <algorithm>

#include "gpu/runtime/graphics.hpp"

namespace nearside::gpu {

/// The host's sole use of a pipe. No kernel is running, so the counters agree and every turn follows from them.
class PacketQueue::Visit {
 public:
  /// Consecutive slots of one lap. `before` counts the packets of earlier runs.
  struct Run {
    size_t slot;
    size_t count;
    uint64_t lap;
    size_t before;
  };

  Visit(PacketQueue& queue, Order order)
      : queue_(queue), order_(std::move(order)), pause_(queue.memory_.owner->gate->pause()) {
    order_.queued = false;
    queue_.memory_.owner->uses.wait();
    read_region(queue_.counters_, &counters_, order_);
    const int64_t capacity = queue_.view_.capacity;
    require(counters_.ready >= 0 && counters_.room >= 0 && int64_t{counters_.ready} + counters_.room == capacity &&
                counters_.written - counters_.read == static_cast<uint64_t>(counters_.ready),
            "a kernel that this library did not launch is using the pipe, or one has overwritten it");
  }

  const Order& order() const { return order_; }
  size_t ready() const { return counters_.ready; }
  size_t room() const { return counters_.room; }

  /// Calls step(Run) for the next `count` slots to write or to read.
  template <typename Step>
  void for_each_run(bool writes, size_t count, const Step& step) const {
    const size_t capacity = queue_.view_.capacity;
    for (size_t done = 0; done < count;) {
      const uint64_t ticket = (writes ? counters_.written : counters_.read) + done;
      const Run run{ticket % capacity, std::min<size_t>(count - done, capacity - ticket % capacity), ticket / capacity,
                    done};
      step(run);
      done += run.count;
    }
  }

  Region packets(const Run& run) const {
    const size_t bytes = queue_.view_.packet_bytes;
    return queue_.packets_.part(run.slot * bytes, run.count * bytes);
  }

  /// Marks slots as written or read. If only a part of that were done, kernels would wait for ever; so after a failure
  /// all is done again, and after a second one the pipe is closed.
  void commit(bool writes, size_t count) {
    if (count == 0) return;
    PipeCounters next = counters_;
    (writes ? next.written : next.read) += count;
    (writes ? next.ready : next.room) += static_cast<int>(count);
    (writes ? next.room : next.ready) -= static_cast<int>(count);
    const auto apply = [&] {
      for_each_run(writes, count, [&](const Run& run) {
        const auto turn = static_cast<unsigned>(2 * run.lap + (writes ? 1 : 2));
        fill_region(queue_.turns_.part(run.slot * sizeof turn, run.count * sizeof turn),
                    std::as_bytes(std::span(&turn, 1)), order_);
      });
      write_region(queue_.counters_, &next, order_);
    };
    if (quietly(apply)) return;
    pause_->close();
    apply();
    pause_->reopen();
  }

 private:
  PipeCounters counters_{};
  PacketQueue& queue_;
  Order order_;
  Gate::Pause pause_;
};

PacketQueue::PacketQueue(const std::shared_ptr<Resources>& resources, int device, size_t packet_bytes,
                         size_t capacity) {
  require(packet_bytes >= 1 && packet_bytes <= kMaxPacketBytes, "packet_bytes is ", packet_bytes,
          "; it must be from 1 to ", kMaxPacketBytes);
  require(capacity >= 1 && capacity <= kMaxCapacity, "capacity is ", capacity, "; it must be from 1 to ", kMaxCapacity);
  const size_t turn_bytes = (capacity * sizeof(unsigned) + kAlignment - 1) / kAlignment * kAlignment;
  memory_ = Allocation::make(resources, sizeof(PipeCounters) + turn_bytes + capacity * packet_bytes,
                             {MemoryKind::device, device});
  memory_.owner->gate = std::make_unique<Gate>(Status::device_fault, "an earlier failure left the pipe half-changed");
  const Region inside = Allocation::wrap(resources, memory_.data, memory_.size, memory_.where);
  counters_ = inside.part(0, sizeof(PipeCounters));
  turns_ = inside.part(counters_.size, turn_bytes);
  packets_ = inside.part(counters_.size + turn_bytes, capacity * packet_bytes);
  view_ = {reinterpret_cast<PipeCounters*>(counters_.data), reinterpret_cast<unsigned*>(turns_.data),
           reinterpret_cast<unsigned char*>(packets_.data), static_cast<unsigned>(capacity),
           static_cast<unsigned>(packet_bytes)};
  const PipeCounters empty{static_cast<int>(capacity), 0, 0, 0};
  fill_region(turns_, std::array{std::byte{0}}, {});
  write_region(counters_, &empty);
}

size_t PacketQueue::count(Order order) { return Visit(*this, std::move(order)).ready(); }

size_t PacketQueue::write(const void* packets, size_t count, Order order) {
  Visit visit(*this, std::move(order));
  count = std::min(count, visit.room());
  visit.for_each_run(true, count, [&](const Visit::Run& run) {
    write_region(visit.packets(run), static_cast<const std::byte*>(packets) + run.before * view_.packet_bytes,
                 visit.order());
  });
  visit.commit(true, count);
  return count;
}

size_t PacketQueue::read(void* packets, size_t most, Order order) {
  Visit visit(*this, std::move(order));
  const size_t count = std::min(most, visit.ready());
  visit.for_each_run(false, count, [&](const Visit::Run& run) {
    read_region(visit.packets(run), static_cast<std::byte*>(packets) + run.before * view_.packet_bytes, visit.order());
  });
  visit.commit(false, count);
  return count;
}

size_t PacketQueue::consume(size_t most, Order order, const std::function<void(const Region&, size_t)>& use) {
  Visit visit(*this, std::move(order));
  const size_t count = std::min(most, visit.ready());
  Region joined = packets_.part(0, 0);
  visit.for_each_run(false, count, [&](const Visit::Run& run) {
    const Region part = visit.packets(run);
    if (run.count == count) {
      joined = part;
      return;
    }
    if (run.before == 0) joined = Allocation::make(memory_.owner->resources, count * view_.packet_bytes, memory_.where);
    copy_region(joined.part(run.before * view_.packet_bytes, part.size), part, visit.order());
  });
  use(joined, count);
  visit.commit(false, count);  // It also waits for what `use` left queued on the stream.
  return count;
}

void PacketQueue::read_ids(const Region& packets, int64_t* ids, const Order& order) const {
  const size_t count = packets.size / view_.packet_bytes;
  if (count == 0) return;
  // The ids are packed on the card, since short rows cross the bus slowly.
  const std::shared_ptr<Resources>& resources = memory_.owner->resources;
  const Region packed = Allocation::make(resources, count * sizeof *ids, memory_.where);
  const std::array regions{packets, packed};
  operate(resources, packets, order, regions, [&](Runtime& runtime, Stream stream) {
    runtime.interop().graphics().copy(
        {nullptr, {}, packed.data, sizeof *ids, packed.size},
        {nullptr, {}, packets.data + view_.packet_bytes - sizeof *ids, view_.packet_bytes, packets.size}, sizeof *ids,
        {1, count, 1}, stream);
  });
  read_region(packed, ids, order);
}

}  // namespace nearside::gpu
