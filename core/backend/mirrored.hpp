#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <utility>

#include "core/backend/array_edits.hpp"
#include "core/backend/backend.hpp"
#include "core/base/chunks.hpp"

namespace nearside {

/// A CowArray that searches read as a flat array in the back end's memory.
///
/// All copies of the array share a few replicas there. A search takes one that has its version, or patches an idle one
/// with what differs. So a change costs nothing on the device, and the first search after it costs what changed.
template <typename T>
class Mirrored : public CowArray<T> {
 public:
  /// The flat array, which stays as it is while the pointer lives. Null if the array is empty.
  using Resident = std::shared_ptr<const T>;

  Mirrored() = default;
  explicit Mirrored(size_t width) : CowArray<T>(width) {}
  Mirrored(const Mirrored& other) noexcept : Mirrored(other, other.is_edited()) {}
  Mirrored& operator=(const Mirrored&) noexcept = default;

  static size_t bytes_for(size_t items) { return round_up(sizeof(T) * items, 256); }
  size_t capacity() const { return pool_ ? pool_->bytes / sizeof(T) / this->width() : 0; }

  /// Starts a new set of replicas for `items`. With `eager` it allocates the first, so that no search has to.
  void allocate(const std::shared_ptr<Backend>& backend, size_t items, Purpose purpose, bool eager = true) {
    auto pool = items > 0 ? std::make_shared<Pool>(backend, bytes_for(items * this->width()), purpose) : nullptr;
    if (pool && eager) pool->add_replica();
    pool_ = std::move(pool);
  }
  /// The same, if the replicas are too small. With `ahead`, a quarter more, so that small adds seldom allocate.
  void reserve(const std::shared_ptr<Backend>& backend, size_t items, Purpose purpose, bool ahead, bool eager = true) {
    if (items <= capacity()) return;
    const size_t roomy = capacity() + capacity() / 4;
    const bool spare = ahead && 8 * bytes_for(roomy * this->width()) <= backend->room();
    allocate(backend, spare ? std::max(items, roomy) : items, purpose, eager);
  }

  /// `outlives_call` says that queued kernels may read it after the pointer is gone.
  Resident resident(bool outlives_call) const {
    if (this->size() == 0) return nullptr;
    std::unique_lock lock(pool_->mutex);
    pool_->recent.note_search();
    Replica& replica = pool_->find(*this, lock);
    if (!replica.contents.shares_all_with(*this)) pool_->update(replica, *this);
    replica.maybe_queued |= outlives_call;
    ++replica.readers;
    lock.unlock();
    return Resident(replica.memory->template as<T>(), [pool = pool_, &replica](const T*) {
      const std::lock_guard guard(pool->mutex);
      if (--replica.readers == 0) pool->released.notify_all();
    });
  }

 private:
  /// The first copy after an edit is the writer's, for a snapshot.
  Mirrored(const Mirrored& other, bool edited) noexcept : CowArray<T>(other), pool_(other.pool_) {
    if (edited && pool_) pool_->recent.note_version(*this);
  }

  struct Replica {
    std::unique_ptr<Buffer> memory;
    CowArray<T> contents = CowArray<T>();
    int readers = 0;
    bool maybe_queued = false;
  };

  struct Pool {
    /// One for each lane of a GPU. Past them, a search waits for another to end.
    static constexpr size_t kMaxReplicas = 4;
    /// What one thread reads of an array that is copied whole.
    static constexpr size_t kPieceBytes = size_t{512} << 10;

    Pool(std::shared_ptr<Backend> on, size_t size, Purpose use) : backend(std::move(on)), bytes(size), purpose(use) {}

    Replica& add_replica() { return replicas.emplace_back(Replica{backend->make_buffer(bytes, purpose)}); }

    /// A replica that has the version, or else one that nothing reads.
    Replica& find(const CowArray<T>& version, std::unique_lock<std::mutex>& lock) {
      for (const auto give_up = Clock::now() + std::chrono::seconds(1);; released.wait_until(lock, give_up)) {
        Replica* idle = nullptr;
        for (Replica& each : replicas) {
          if (each.contents.shares_all_with(version)) return each;
          if (each.readers == 0 && (idle == nullptr || idle->maybe_queued)) idle = &each;
        }
        if (idle != nullptr && (!idle->maybe_queued || backend->settle(/*wait=*/false))) return *idle;
        const bool affordable =
            replicas.size() < (backend->device() == Backend::kCpu ? 8 * kMaxReplicas : kMaxReplicas) &&
            bytes <= backend->room();
        if (replicas.empty() || affordable || (idle == nullptr && Clock::now() >= give_up)) return add_replica();
        if (idle != nullptr && backend->settle(/*wait=*/true)) return *idle;
      }
    }

    void update(Replica& replica, const CowArray<T>& version) {
      const CowArray<T> old = std::exchange(replica.contents, CowArray<T>());  // Unknown, should this fail.
      replica.maybe_queued = false;
      Difference<T> change{.edits = recent.between(old, version)};
      if (!change.edits) change = Difference<T>::between(old, version);
      if (!change.edits) {
        const size_t item_bytes = sizeof(T) * version.width();
        std::vector<T> values;
        for_each_chunk(static_cast<int64_t>(change.end - change.begin), item_bytes, [&](int64_t done, int64_t count) {
          values.resize(count * version.width());
          const Chunks pieces(count, item_bytes, kPieceBytes);
          const auto step = static_cast<int64_t>(pieces.size());
          parallel_for(ceil_div(count, step), [&](int64_t piece) {
            const size_t length = std::min(step, count - piece * step) * version.width();
            version.read(change.begin + done + piece * step,
                         std::span(values).subspan(piece * step * version.width(), length));
          });
          replica.memory->write(item_bytes * (change.begin + done), std::as_bytes(std::span(values)));
        });
      } else if (!change.edits->empty()) {
        using Words = std::array<uint32_t, sizeof(T) / 4>;
        auto* const items = replica.memory->template as<Words>();
        std::vector<Patch> patches;
        patches.reserve(change.edits->size() * Words().size());
        for (const auto& [at, item] : *change.edits) {
          auto* to = reinterpret_cast<uint32_t*>(items + at);
          for (const uint32_t word : std::bit_cast<Words>(item)) patches.push_back({to++, word});
        }
        backend->patch(patches);
      }
      replica.contents = version;
    }

    const std::shared_ptr<Backend> backend;
    const size_t bytes;
    const Purpose purpose;
    std::mutex mutex;
    std::condition_variable released;
    std::list<Replica> replicas;
    RecentEdits<T> recent;
  };

  std::shared_ptr<Pool> pool_;
};

}  // namespace nearside
