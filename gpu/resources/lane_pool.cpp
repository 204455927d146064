#include "gpu/resources/lane_pool.hpp"

#include <algorithm>
#include <chrono>

namespace nearside::gpu {
namespace {

/// A thread with no deadline may hold locks that a running call needs, so it does not wait for ever.
constexpr std::chrono::seconds kMaxMemoryWait{5};
/// Detached work signals no condition variable, so it is polled.
constexpr std::chrono::microseconds kPollInterval{200};

/// The over_budget or out_of_memory error that `attempt` threw, or null.
template <typename Attempt>
std::exception_ptr shortage_of(const Attempt& attempt) {
  try {
    attempt();
    return nullptr;
  } catch (const Error& error) {
    if (!is_shortage(error)) throw;
    return std::current_exception();
  }
}

void wait(std::condition_variable& signal, std::unique_lock<std::mutex>& lock, Deadline until) {
  if (until) {
    signal.wait_until(lock, *until);
  } else {
    signal.wait(lock);
  }
}

}  // namespace

/// While one exists, no new call gets a lane.
class LanePool::Shortage {
 public:
  explicit Shortage(LanePool& pool) : pool_(pool) {
    const std::lock_guard lock(pool_.mutex_);
    ++pool_.shortages_;
  }
  Shortage(const Shortage&) = delete;
  Shortage& operator=(const Shortage&) = delete;
  ~Shortage() {
    const std::lock_guard lock(pool_.mutex_);
    --pool_.shortages_;
    pool_.wake_first_waiters();
  }

 private:
  LanePool& pool_;
};

// In order of preference: the lane that is already queued on this stream, the largest that has no queued work, a new
// one, and one that has to wait for other work.
LanePool::Entry* LanePool::choose(Device& device, std::optional<Stream> stream, std::optional<Borrower> borrower,
                                  size_t max_held) {
  const auto is_peer = [&](const Entry& entry) {
    return &entry.lane.device() == &device && entry.borrower == borrower;
  };
  Entry* free = nullptr;
  Entry* held_up = nullptr;
  for (Entry& entry : entries_) {
    if (!is_peer(entry) || entry.use != Use::idle || entry.lane.stack_bytes() > max_held) continue;
    if (entry.lane.has_detached_work() && stream == entry.lane.stream()) return &entry;
    if (!entry.lane.poll()) {
      held_up = &entry;
    } else if (free == nullptr || entry.lane.stack_bytes() > free->lane.stack_bytes()) {
      free = &entry;
    }
  }
  if (free != nullptr) return free;
  const auto peers = static_cast<size_t>(std::count_if(entries_.begin(), entries_.end(), is_peer));
  if (peers >= (borrower ? kLoans : kLanes) && (held_up != nullptr || borrower != Borrower::library)) return held_up;
  Entry& made = entries_.emplace_back(device, memory_, borrower);
  if (!borrower) ++sharers_;
  return &made;
}

LanePool::Waiter* LanePool::first_waiter(const Device* device) {
  const auto first = std::ranges::find(waiters_, device, &Waiter::device);
  return first == waiters_.end() ? nullptr : &*first;
}

void LanePool::wake_first_waiters() {
  if (shortages_ > 0) return;
  for (Waiter& waiter : waiters_) {
    if (first_waiter(waiter.device) == &waiter) waiter.turn.notify_one();
  }
}

LanePool::Entry& LanePool::wait_for_lane(std::unique_lock<std::mutex>& lock, Device& device,
                                         std::optional<Stream> stream, const CallOptions& options) {
  Waiter& self = waiters_.emplace_back();
  self.device = &device;
  const auto leave = [this](Waiter* leaver) {
    waiters_.remove_if([&](const Waiter& waiter) { return &waiter == leaver; });
    wake_first_waiters();
  };
  const std::unique_ptr<Waiter, decltype(leave)> place(&self, leave);
  for (;; wait(self.turn, lock, options.next_poll(options.deadline))) {
    if (has_passed(options.deadline))
      fail(Status::deadline_passed, "the call's deadline passed while it waited for a lane");
    if (options.interrupt != nullptr) {
      lock.unlock();  // The caller's callback may take any time.
      const bool interrupted = options.interrupted();
      lock.lock();
      if (interrupted) fail(Status::cancelled, "the call was interrupted while it waited for a lane");
    }
    if (shortages_ > 0 || first_waiter(&device) != &self) continue;
    if (Entry* entry = choose(device, stream, std::nullopt, kUnlimited)) return *entry;
  }
}

Lane& LanePool::begin(Device& device, std::optional<Stream> callers_stream, const CallOptions& options) {
  std::unique_lock lock(mutex_);
  const bool first = shortages_ == 0 && first_waiter(&device) == nullptr;
  Entry* entry = first ? choose(device, callers_stream, std::nullopt, kUnlimited) : nullptr;
  if (entry == nullptr) entry = &wait_for_lane(lock, device, callers_stream, options);
  return start(lock, *entry, callers_stream);
}

Lane& LanePool::begin_loan(Device& device, Stream stream, Borrower borrower, size_t max_held) {
  std::unique_lock lock(mutex_);
  Entry* entry = choose(device, stream, borrower, max_held);
  if (entry == nullptr) {
    fail(Status::busy, "all ", kLoans, " blocks that callers may hold on device ", device.number(), " are in use");
  }
  return start(lock, *entry, stream);
}

Lane& LanePool::start(std::unique_lock<std::mutex>& lock, Entry& entry, std::optional<Stream> stream) {
  entry.use = Use::call;
  entry.holder = std::this_thread::get_id();
  lock.unlock();
  try {
    entry.lane.begin(stream);
  } catch (...) {
    release(entry.lane);
    throw;
  }
  return entry.lane;
}

LanePool::Entry& LanePool::entry_of(const Lane& lane) {
  return *std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) { return &entry.lane == &lane; });
}

LanePool::Entry* LanePool::own_entry() {
  for (Entry& entry : entries_) {
    if (entry.use == Use::call && entry.holder == std::this_thread::get_id()) return &entry;
  }
  return nullptr;
}

void LanePool::note_change() {
  ++changes_;
  for (Entry& entry : entries_) entry.stuck = false;  // Its holder will try again, however late it wakes.
  changed_.notify_all();
}

void LanePool::mark_lent(Lane& lane) noexcept {
  const std::lock_guard lock(mutex_);
  entry_of(lane).use = Use::lent;
  note_change();
}

void LanePool::end(Lane& lane, bool failed) noexcept {
  lane.end(failed);
  release(lane);
}

void LanePool::release(Lane& lane) noexcept {
  const std::lock_guard lock(mutex_);
  entry_of(lane).use = Use::idle;
  note_change();
  wake_first_waiters();
}

std::vector<LanePool::Entry*> LanePool::all_entries() {
  const std::lock_guard lock(mutex_);
  std::vector<Entry*> entries;
  for (Entry& entry : entries_) entries.push_back(&entry);
  return entries;
}

void LanePool::await_detached(Device& device) {
  for (const Entry* entry : all_entries()) {
    const Lane& lane = entry->lane;
    if (&lane.device() == &device && !entry->borrower && lane.has_detached_work()) lane.wait_for_detached_work();
  }
}

bool LanePool::has_detached_work(Device& device) {
  return std::ranges::any_of(all_entries(), [&](const Entry* entry) {
    return &entry->lane.device() == &device && !entry->borrower && entry->lane.is_running_detached_work();
  });
}

Shed LanePool::shed(Entry& entry, Pool pool) {
  std::unique_lock lock(mutex_);
  const Use use = entry.use;
  // A running call may have handed out its mailbox, so it keeps its pinned memory.
  if (use != Use::idle && (&entry != own_entry() || pool != Pool::device)) return {};
  if (use == Use::idle) entry.use = Use::shedding;
  lock.unlock();

  Shed result;
  std::exception_ptr error;
  try {
    result = entry.lane.shed(pool);
  } catch (...) {
    error = std::current_exception();
  }
  lock.lock();
  entry.use = use;
  if (result.freed) note_change();
  wake_first_waiters();
  if (error) std::rethrow_exception(error);
  return result;
}

Shed LanePool::shed(Pool pool) {
  const std::lock_guard lock(shed_mutex_);
  Shed all = pool == Pool::device ? cache_.shed() : Shed{};
  for (Entry* entry : all_entries()) {
    const Shed one = shed(*entry, pool);
    all = {all.freed || one.freed, all.later || one.later};
  }
  return all;
}

bool LanePool::await_change(uint64_t seen, bool poll, Deadline until) {
  std::unique_lock lock(mutex_);
  if (changes_ != seen) return true;
  if (poll) {
    changed_.wait_for(lock, kPollInterval);
    return true;
  }
  Entry* own = own_entry();
  const auto will_end = [&](const Entry& entry) { return &entry != own && entry.use == Use::call && !entry.stuck; };
  if (std::none_of(entries_.begin(), entries_.end(), will_end)) return false;
  if (own != nullptr) own->stuck = true;
  wait(changed_, lock, until);
  if (own != nullptr) own->stuck = false;
  return true;
}

std::exception_ptr LanePool::make_room(Pool pool, Deadline until, const std::function<void()>& attempt) {
  const Shortage gate(*this);
  for (;;) {
    const uint64_t seen = changes_;
    const Shed swept = shed(pool);
    std::exception_ptr shortage = shortage_of(attempt);
    if (!shortage || has_passed(until)) return shortage;
    if (!await_change(seen, swept.later, until)) std::rethrow_exception(shortage);
  }
}

void LanePool::with_room(Pool pool, const std::function<void()>& attempt) {
  if (!shortage_of(attempt)) return;
  if (const auto shortage = make_room(pool, Clock::now() + kMaxMemoryWait, attempt)) std::rethrow_exception(shortage);
}

std::span<std::byte> LanePool::push(Lane& lane, const ScratchRequest& request, Deadline deadline) {
  std::span<std::byte> block;
  const auto attempt = [&] { block = lane.push(request); };
  if (!shortage_of(attempt)) return block;
  memory_.require_possible(lane.device().facts(), request.least, Purpose::scratch);
  if (make_room(Pool::device, deadline, attempt)) {
    fail(Status::deadline_passed, "the call's deadline passed while it waited for ", request.least,
         " bytes of scratch");
  }
  return block;
}

}  // namespace nearside::gpu
