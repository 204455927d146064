#include "gpu/resources/ring.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>
#include <utility>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "core/base/parallel.hpp"

namespace nearside::gpu {
namespace {

// A ring's slots total at most 32 MiB.
constexpr size_t kSmallSlot = 256 * kKiB;
constexpr size_t kSmallSlots = 16;
constexpr size_t kLargeSlot = 1 * kMiB;
constexpr size_t kLargeSlots = 28;
/// Pinning a slot takes as long as filling it twenty times, and this many keep the link busy.
constexpr size_t kUploadSlots = 8;
constexpr size_t kMinSlot = 16 * kKiB;

constexpr size_t kChunk = 128 * kKiB;
constexpr size_t kLargeCopy = 512 * kKiB;  // Above this, large slots pay.

int width_for(size_t chunks) { return chunks * kChunk > kSmallSlot ? parallel_width() : 1; }

/// Copies with non-temporal stores, because DMA is slow to read lines that a core still caches.
void copy_for_card(std::byte* to, const std::byte* from, size_t bytes) {
#ifdef __SSE2__
  constexpr size_t kLine = 64;
  constexpr size_t kAhead = 4 * kKiB;  // The processor's own prefetching stops at the end of each page.
  if (reinterpret_cast<uintptr_t>(to) % kLine == 0) {
    for (; bytes >= kLine; bytes -= kLine) {
      if (bytes > kAhead) __builtin_prefetch(from + kAhead, 0, 2);
      for (size_t part = 0; part < kLine; part += sizeof(__m128i), to += sizeof(__m128i), from += sizeof(__m128i)) {
        _mm_stream_si128(reinterpret_cast<__m128i*>(to), _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
      }
    }
    _mm_sfence();
  }
#endif
  std::memcpy(to, from, bytes);
}

}  // namespace

void HostRows::pack(std::byte* to, size_t offset, size_t length) const {
  if (is_dense()) {
    copy_for_card(to, data + offset, length);
    return;
  }
  for (size_t row = offset / row_bytes, skip = offset % row_bytes; length > 0; ++row, skip = 0) {
    const size_t part = std::min(length, row_bytes - skip);
    std::memcpy(to, data + row * stride + skip, part);
    to += part;
    length -= part;
  }
}

Ring::Ring(Runtime& runtime, Memory& memory, Stream stream) : runtime_(runtime), memory_(memory), stream_(stream) {
  queued_.reserve(kSmallSlots + kLargeSlots);
}

Ring::Slot* Ring::idle_slot(bool large) const {
  for (const auto& slot : slots_) {
    if (!slot->taken && (slot->memory->size() == kLargeSlot) == large) return slot.get();
  }
  return nullptr;
}

Ring::Slot* Ring::grow(bool large, Direction direction) {
  size_t large_slots = 0;
  size_t uploading = 0;
  for (const auto& slot : slots_) {
    if (slot->memory->size() != kLargeSlot) continue;
    ++large_slots;
    if (slot->destination == nullptr) ++uploading;
  }
  if (large && (large_slots == kLargeSlots || (direction == Direction::up && uploading >= kUploadSlots)))
    return nullptr;
  std::unique_ptr<Block> block = large ? memory_.try_make_staging(kLargeSlot) : nullptr;
  if (!block && slots_.size() - large_slots < kSmallSlots) {
    block = memory_.try_make_staging(std::clamp(memory_.staging_room(), kMinSlot, kSmallSlot));
  }
  if (!block) return nullptr;
  return slots_.emplace_back(std::make_unique<Slot>(Slot{std::move(block), make_event(runtime_)})).get();
}

Ring::Slot* Ring::find(size_t wanted, Direction direction, bool may_wait) {
  const bool large = wanted > kLargeCopy;
  if (Slot* slot = idle_slot(large)) return slot;
  retire(0);
  if (Slot* slot = idle_slot(large)) return slot;
  if (Slot* slot = grow(large, direction)) return slot;
  if (Slot* slot = idle_slot(!large)) return slot;
  if (!may_wait || queued_.empty()) return nullptr;
  Slot* oldest = queued_.front();
  runtime_.wait_for_event(oldest->copied.get());
  retire(1);
  return oldest;
}

Ring::Slot* Ring::take(size_t wanted, Direction direction, bool may_wait) {
  Slot* slot = find(wanted, direction, may_wait);
  if (slot == nullptr) return nullptr;
  slot->taken = true;  // If its copy then fails to queue, it stays so until reset().
  slot->bytes = std::min(wanted, slot->memory->size());
  slot->destination = nullptr;
  return slot;
}

void Ring::mark_queued(Slot& slot) {
  runtime_.record(slot.copied.get(), stream_);
  queued_.push_back(&slot);
}

void Ring::cut(Slot& slot, std::vector<Chunk>& chunks) {
  for (size_t at = 0; at < slot.bytes; at += kChunk) chunks.push_back({&slot, at, std::min(kChunk, slot.bytes - at)});
}

void Ring::retire(size_t known) {
  size_t ended = known;
  while (ended < queued_.size() && runtime_.has_happened(queued_[ended]->copied.get())) ++ended;

  std::vector<Chunk> chunks;
  for (size_t i = 0; i < ended; ++i) {
    if (queued_[i]->destination != nullptr) cut(*queued_[i], chunks);
  }
  const auto deliver = [&](int64_t i) {
    const auto& [slot, at, bytes] = chunks[i];
    std::memcpy(slot->destination + at, slot->memory->data() + at, bytes);
  };
  parallel_for(std::ssize(chunks), deliver, width_for(chunks.size()));

  for (size_t i = 0; i < ended; ++i) queued_[i]->taken = false;
  queued_.erase(queued_.begin(), queued_.begin() + static_cast<ptrdiff_t>(ended));
}

void Ring::upload(std::byte* device, const HostRows& rows) {
  std::vector<Chunk> chunks;
  for (size_t offset = 0; offset < rows.bytes(); offset = send(device, rows, offset, chunks)) {
    chunks.clear();
    for (size_t end = offset; end < rows.bytes();) {
      Slot* slot = take(rows.bytes() - end, Direction::up, /*may_wait=*/chunks.empty());
      if (slot == nullptr) break;
      cut(*slot, chunks);
      end += slot->bytes;
    }
    if (chunks.empty()) return upload_unstaged(device, rows, offset);
  }
}

// The workers are woken once for all the slots at hand. Between its own chunks the calling thread, the only one with
// the device current, queues what has been packed.
size_t Ring::send(std::byte* device, const HostRows& rows, size_t offset, const std::vector<Chunk>& chunks) {
  std::vector<size_t> starts{offset};
  for (const Chunk& chunk : chunks) starts.push_back(starts.back() + chunk.bytes);
  std::vector<std::atomic<bool>> packed(chunks.size());

  size_t ready = 0;
  const auto queue_packed = [&] {
    while (ready < chunks.size() && packed[ready].load(std::memory_order_acquire)) {
      const auto& [slot, at, bytes] = chunks[ready++];
      if (at + bytes < slot->bytes) continue;
      runtime_.copy(device + starts[ready] - slot->bytes, slot->memory->data(), slot->bytes, stream_);
      mark_queued(*slot);
    }
  };
  const auto pack = [&, caller = std::this_thread::get_id()](int64_t i) {
    const auto& [slot, at, bytes] = chunks[i];
    rows.pack(slot->memory->data() + at, starts[i], bytes);
    packed[i].store(true, std::memory_order_release);
    if (std::this_thread::get_id() == caller) queue_packed();
  };
  parallel_for(std::ssize(chunks), pack, width_for(chunks.size()));
  queue_packed();
  return starts.back();
}

void Ring::upload_unstaged(std::byte* device, const HostRows& rows, size_t offset) {
  if (rows.is_dense()) {
    return copy_and_wait(runtime_, device + offset, rows.data + offset, rows.bytes() - offset, stream_);
  }
  std::vector<std::byte> bounce(std::min(kLargeSlot, rows.bytes() - offset));
  for (; offset < rows.bytes(); offset += bounce.size()) {
    const size_t bytes = std::min(bounce.size(), rows.bytes() - offset);
    rows.pack(bounce.data(), offset, bytes);
    copy_and_wait(runtime_, device + offset, bounce.data(), bytes, stream_);
  }
}

void Ring::download(std::byte* host, const std::byte* device, size_t bytes) {
  for (size_t offset = 0; offset < bytes;) {
    Slot* slot = take(bytes - offset, Direction::down, /*may_wait=*/true);
    if (slot == nullptr) return copy_and_wait(runtime_, host + offset, device + offset, bytes - offset, stream_);
    slot->destination = host + offset;
    runtime_.copy(slot->memory->data(), device + offset, slot->bytes, stream_);
    mark_queued(*slot);
    offset += slot->bytes;
  }
}

void Ring::deliver_downloads() {
  for (;;) {
    const auto next = std::find_if(queued_.begin(), queued_.end(), [](Slot* slot) { return slot->destination; });
    if (next == queued_.end()) return;
    runtime_.wait_for_event((*next)->copied.get());
    retire(static_cast<size_t>(next - queued_.begin()) + 1);
  }
}

void Ring::reset() noexcept {
  queued_.clear();
  for (const auto& slot : slots_) slot->taken = false;
}

void Ring::free_memory() noexcept {
  queued_.clear();
  slots_.clear();
}

}  // namespace nearside::gpu
