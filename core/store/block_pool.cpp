#include "core/store/block_pool.hpp"

#include <algorithm>
#include <thread>

#include "core/backend/host_charge.hpp"
#include "core/store/free_blocks.hpp"

namespace nearside {

namespace {

constexpr size_t kMiB = size_t{1} << 20;
constexpr size_t kMaxExtentBytes = 256 * kMiB;
constexpr size_t kExtentStep = 2 * kMiB;  // What CUDA rounds a large allocation to.
constexpr size_t kMinExtents = 8;         // In one growth, so that trim can give most of it back with no spare memory.
constexpr size_t kAheadShare = 32;
constexpr size_t kMaxAheadBytes = 128 * kMiB;
/// Merges stop growing the pool once retired blocks that snapshots still hold take this share of it.
constexpr size_t kMaxRetiredShare = 8;
/// How long a change that is short of memory waits for searches to end.
constexpr std::chrono::milliseconds kPatience{500};
constexpr uint64_t kNever = UINT64_MAX;

/// A block's Life, and its place among the free and the retired.
constexpr size_t kHostBytesPerBlock = 2 * sizeof(uint64_t) + 2 * sizeof(uint32_t);

}  // namespace

/// The versions that can see a block: from `birth` up to but not including `death`.
struct BlockPool::Life {
  uint64_t birth = 0;
  uint64_t death = 0;
};

struct BlockPool::Version {
  explicit Version(uint64_t serial) : number(serial) {}
  ~Version() { ended->store(true, std::memory_order_release); }

  const uint64_t number;
  const std::shared_ptr<std::atomic<bool>> ended = std::make_shared<std::atomic<bool>>(false);
  std::atomic<bool> frozen = false;
};

/// What the original alone reads and writes.
struct BlockPool::Ledger {
  uint64_t latest = 0;
  std::vector<std::pair<uint64_t, std::shared_ptr<const std::atomic<bool>>>> versions;  ///< Ascending.
  std::vector<Life> lives;
  FreeBlocks free;
  std::vector<uint32_t> retired;

  void forget_ended() {
    std::erase_if(versions, [](const auto& each) { return each.second->load(std::memory_order_acquire); });
  }
  bool is_visible(const Life& life) const {
    const auto first = std::ranges::lower_bound(versions, life.birth, {}, [](const auto& each) { return each.first; });
    return first != versions.end() && first->first < life.death;
  }
  /// Goes back to a version. Every block that is not in use there counts as retired, and so is checked before reuse.
  void rewind(uint64_t version, uint32_t capacity) {
    free.clear();
    retired.clear();
    retired.reserve(capacity);
    for (uint32_t block = 0; block < capacity; ++block) {
      Life& life = lives[block];
      if (life.birth > version) life = {};
      if (life.death > version) life.death = kNever;
      if (life.death != kNever) retired.push_back(block);
    }
  }
};

BlockPool::VersionRef& BlockPool::VersionRef::operator=(const VersionRef& other) noexcept {
  if (this != &other) version = other.version;
  if (version && !version->frozen.load(std::memory_order_relaxed)) version->frozen = true;
  return *this;
}

BlockPool::BlockPool(std::shared_ptr<Backend> backend, size_t block_bytes)
    : BlockPool(std::move(backend), block_bytes, {}) {}

BlockPool::BlockPool(std::shared_ptr<Backend> backend, size_t block_bytes, std::vector<Extent> extents)
    : backend_(std::move(backend)),
      block_bytes_(block_bytes),
      extents_(std::make_shared<const std::vector<Extent>>(std::move(extents))),
      ledger_(std::make_shared<Ledger>()) {}

Footprint BlockPool::footprint(size_t block_bytes, size_t blocks) {
  return {blocks * block_bytes, blocks * kHostBytesPerBlock};
}

std::byte* BlockPool::address(uint32_t block) const {
  const Extent& extent = *std::ranges::upper_bound(*extents_, block, {}, &Extent::end);
  return extent.memory->as<std::byte>() + (block - extent.first) * block_bytes_;
}

BlockPool::Ledger& BlockPool::ledger() {
  Ledger& ledger = *ledger_;
  if (version_.version && !version_.version->frozen) return ledger;
  if (const uint64_t own = version_.version ? version_.version->number : 0; own != ledger.latest)
    ledger.rewind(own, capacity());
  ledger.forget_ended();
  auto next = std::make_shared<Version>(ledger.latest + 1);
  ledger.versions.emplace_back(next->number, next->ended);
  ++ledger.latest;
  version_.version = std::move(next);
  return ledger;
}

uint64_t BlockPool::version() { return ledger().latest; }

uint64_t BlockPool::oldest_reader() {
  Ledger& books = ledger();
  books.forget_ended();
  return backend_->settle(/*wait=*/false) ? books.versions.front().first : 0;
}

void BlockPool::grow(size_t blocks) {
  Ledger& books = ledger();
  const uint32_t before = capacity();
  const size_t bytes = (blocks - before) * block_bytes_;
  backend_->require_possible(bytes, Purpose::rows);
  const size_t step = std::max<size_t>(
      std::min(round_up(ceil_div(bytes, kMinExtents), kExtentStep), kMaxExtentBytes) / block_bytes_, 1);
  auto extents = std::make_shared<std::vector<Extent>>(*extents_);
  for (size_t first = before; first < blocks; first += step) {
    const size_t count = std::min(step, blocks - first);
    extents->push_back({backend_->make_buffer(count * block_bytes_, Purpose::rows), static_cast<uint32_t>(first),
                        static_cast<uint32_t>(first + count),
                        std::make_shared<Charge>(charge_host(backend_, Purpose::rows, count * kHostBytesPerBlock))});
  }
  books.lives.resize(before);
  books.lives.resize(blocks);
  books.free.add_unused(before, static_cast<uint32_t>(blocks));
  extents_ = std::move(extents);
}

void BlockPool::reserve(size_t blocks) {
  if (blocks > capacity()) grow(blocks);
}

void BlockPool::reclaim(size_t count, bool patient) {
  Ledger& books = ledger();
  for (const Clock::time_point give_up = Clock::now() + kPatience;
       books.free.size() < count && !books.retired.empty();) {
    books.forget_ended();  // Before the device is asked, since a search is queued before its snapshot ends.
    if (!backend_->settle(patient)) return;
    bool worth_waiting = false;
    std::erase_if(books.retired, [&](uint32_t block) {
      const Life& life = books.lives[block];
      if (books.is_visible(life)) {
        worth_waiting |= life.death < books.latest;  // What this change retired stays visible until it is published.
        return false;
      }
      books.free.give_back(block);
      return true;
    });
    if (!patient || !worth_waiting || books.free.size() >= count || Clock::now() >= give_up) return;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

void BlockPool::require_free(size_t count, bool keep_spare) {
  const FreeBlocks& free = ledger().free;
  reclaim(count, /*patient=*/false);
  const size_t least = used_ + count + (keep_spare ? 1 : 0);
  if (free.size() >= count && capacity() >= least) return;
  // A stream of queued searches never leaves the device idle, and must not make the pool grow for ever.
  if (ledger().retired.size() > count + used_ / kMaxRetiredShare + 8 && backend_->settle(/*wait=*/true))
    reclaim(count, /*patient=*/false);
  const auto needed = [&] { return std::max(least, capacity() + count - std::min(count, free.size())); };
  if (needed() > least && (needed() - capacity()) * block_bytes_ > backend_->room()) reclaim(count, /*patient=*/true);
  if (needed() <= capacity()) return;
  const size_t ahead =
      std::min(capacity() / kAheadShare, std::min(kMaxAheadBytes, backend_->room() / 8) / block_bytes_);
  if (capacity() + ahead <= needed() || !if_memory_allows([&] { grow(capacity() + ahead); })) grow(needed());
}

size_t BlockPool::offer(size_t wanted, bool patient) {
  const FreeBlocks& free = ledger().free;
  reclaim(wanted, /*patient=*/false);
  const size_t slack = capacity() - used_;
  const size_t growth = std::min(wanted, used_ / kAheadShare);
  if (!patient && free.size() < growth && slack < used_ / kMaxRetiredShare &&
      growth * block_bytes_ <= backend_->room() / 8) {
    if_memory_allows([&] { grow(capacity() + growth); });
  }
  if (patient) reclaim(1, /*patient=*/true);
  return std::min(wanted, free.size());
}

uint32_t BlockPool::take() {
  Ledger& books = ledger();
  if (books.free.empty()) fail(Status::internal, "a block was taken from a pool that has none free");
  const uint32_t block = books.free.take();
  books.lives[block] = {books.latest, kNever};
  ++used_;
  return block;
}

void BlockPool::retire(uint32_t block) {
  Ledger& books = ledger();
  books.retired.push_back(block);
  books.lives[block].death = books.latest;
  --used_;
}

uint32_t BlockPool::trimmed_capacity() const {
  if (used_ == 0) return 0;
  return std::ranges::lower_bound(*extents_, std::min(used_ + 1, capacity()), {}, &Extent::end)->end;
}

bool BlockPool::can_take_below(uint32_t end) {
  const FreeBlocks& free = ledger().free;
  if (free.empty() || free.least() >= end) reclaim(SIZE_MAX, /*patient=*/true);
  return !free.empty() && free.least() < end;
}

void BlockPool::shrink_to(uint32_t end) {
  Ledger& books = ledger();
  const auto kept = std::ranges::lower_bound(*extents_, end, {}, &Extent::first);
  extents_ = std::make_shared<const std::vector<Extent>>(extents_->begin(), kept);
  books.rewind(books.latest, end);
}

bool BlockPool::is_worth_rebuilding() const {
  const size_t bytes = (used_ + size_t{1}) * block_bytes_;
  return capacity() > used_ + used_ / 16 + 1 && bytes <= kMaxExtentBytes && 2 * bytes <= backend_->room();
}

}  // namespace nearside
