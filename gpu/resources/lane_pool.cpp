#include "gpu/resources/lane_pool.hpp"

#include <algorithm>
#include <chrono>

namespace nearside::gpu {
namespace {

/// A thread with no deadline may hold locks that a running call needs, so it does not wait for ever.
constexpr std::chrono::seconds kPatience{5};
/// Nothing announces the end of detached work.
constexpr std::chrono::microseconds kPollInterval{200};

/// The shortage that the attempt threw, or null.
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

/// Keeps new calls from beginning.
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
LanePool::Seat* LanePool::choose(Device& device, std::optional<Stream> stream, std::optional<Borrower> borrower,
                                 size_t most_held) {
  const auto is_peer = [&](const Seat& seat) { return &seat.lane.device() == &device && seat.borrower == borrower; };
  Seat* free = nullptr;
  Seat* held_up = nullptr;
  for (Seat& seat : seats_) {
    if (!is_peer(seat) || seat.use != Use::idle || seat.lane.stack_bytes() > most_held) continue;
    if (seat.lane.has_detached_work() && stream == seat.lane.stream()) return &seat;
    if (!seat.lane.poll()) {
      held_up = &seat;
    } else if (free == nullptr || seat.lane.stack_bytes() > free->lane.stack_bytes()) {
      free = &seat;
    }
  }
  if (free != nullptr) return free;
  const auto peers = static_cast<size_t>(std::count_if(seats_.begin(), seats_.end(), is_peer));
  if (peers >= (borrower ? kLoans : kLanes) && (held_up != nullptr || borrower != Borrower::library)) return held_up;
  Seat& made = seats_.emplace_back(device, memory_, borrower);
  if (!borrower) ++sharers_;
  return &made;
}

LanePool::Waiter* LanePool::first_waiter(const Device* device) {
  const auto first =
      std::find_if(waiters_.begin(), waiters_.end(), [&](const Waiter& waiter) { return waiter.device == device; });
  return first == waiters_.end() ? nullptr : &*first;
}

void LanePool::wake_first_waiters() {
  if (shortages_ > 0) return;
  for (Waiter& waiter : waiters_) {
    if (first_waiter(waiter.device) == &waiter) waiter.turn.notify_one();
  }
}

LanePool::Seat& LanePool::wait_for_seat(std::unique_lock<std::mutex>& lock, Device& device,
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
    if (Seat* seat = choose(device, stream, std::nullopt, kUnlimited)) return *seat;
  }
}

Lane& LanePool::begin(Device& device, std::optional<Stream> callers_stream, const CallOptions& options) {
  std::unique_lock lock(mutex_);
  const bool first = shortages_ == 0 && first_waiter(&device) == nullptr;
  Seat* seat = first ? choose(device, callers_stream, std::nullopt, kUnlimited) : nullptr;
  if (seat == nullptr) seat = &wait_for_seat(lock, device, callers_stream, options);
  return start(lock, *seat, callers_stream);
}

Lane& LanePool::begin_loan(Device& device, Stream stream, Borrower borrower, size_t most_held) {
  std::unique_lock lock(mutex_);
  Seat* seat = choose(device, stream, borrower, most_held);
  if (seat == nullptr) {
    fail(Status::busy, "all ", kLoans, " blocks that callers may hold on device ", device.number(), " are in use");
  }
  return start(lock, *seat, stream);
}

Lane& LanePool::start(std::unique_lock<std::mutex>& lock, Seat& seat, std::optional<Stream> stream) {
  seat.use = Use::call;
  seat.holder = std::this_thread::get_id();
  lock.unlock();
  try {
    seat.lane.begin(stream);
  } catch (...) {
    release(seat.lane);
    throw;
  }
  return seat.lane;
}

LanePool::Seat& LanePool::seat_of(const Lane& lane) {
  return *std::find_if(seats_.begin(), seats_.end(), [&](const Seat& seat) { return &seat.lane == &lane; });
}

LanePool::Seat* LanePool::own_seat() {
  for (Seat& seat : seats_) {
    if (seat.use == Use::call && seat.holder == std::this_thread::get_id()) return &seat;
  }
  return nullptr;
}

void LanePool::note_change() {
  ++changes_;
  for (Seat& seat : seats_) seat.stuck = false;  // Its holder will try again, however late it wakes.
  changed_.notify_all();
}

void LanePool::mark_lent(Lane& lane) noexcept {
  const std::lock_guard lock(mutex_);
  seat_of(lane).use = Use::lent;
  note_change();
}

void LanePool::end(Lane& lane, bool failed) noexcept {
  lane.end(failed);
  release(lane);
}

void LanePool::release(Lane& lane) noexcept {
  const std::lock_guard lock(mutex_);
  seat_of(lane).use = Use::idle;
  note_change();
  wake_first_waiters();
}

std::vector<LanePool::Seat*> LanePool::all_seats() {
  const std::lock_guard lock(mutex_);
  std::vector<Seat*> seats;
  for (Seat& seat : seats_) seats.push_back(&seat);
  return seats;
}

void LanePool::await_detached(Device& device) {
  for (const Seat* seat : all_seats()) {
    const Lane& lane = seat->lane;
    if (&lane.device() == &device && !seat->borrower && lane.has_detached_work()) lane.wait_for_detached_work();
  }
}

Shed LanePool::shed(Seat& seat, Pool pool) {
  std::unique_lock lock(mutex_);
  const Use use = seat.use;
  // A running call may have handed out its mailbox, so it keeps its pinned memory.
  if (use != Use::idle && (&seat != own_seat() || pool != Pool::device)) return {};
  if (use == Use::idle) seat.use = Use::shedding;
  lock.unlock();

  Shed result;
  std::exception_ptr error;
  try {
    result = seat.lane.shed(pool);
  } catch (...) {
    error = std::current_exception();
  }
  lock.lock();
  seat.use = use;
  if (result.freed) note_change();
  wake_first_waiters();
  if (error) std::rethrow_exception(error);
  return result;
}

Shed LanePool::shed(Pool pool) {
  const std::lock_guard lock(shed_mutex_);
  Shed all = pool == Pool::device ? cache_.shed() : Shed{};
  for (Seat* seat : all_seats()) {
    const Shed one = shed(*seat, pool);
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
  Seat* own = own_seat();
  const auto will_end = [&](const Seat& seat) { return &seat != own && seat.use == Use::call && !seat.stuck; };
  if (std::none_of(seats_.begin(), seats_.end(), will_end)) return false;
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
  if (const auto shortage = make_room(pool, Clock::now() + kPatience, attempt)) std::rethrow_exception(shortage);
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
