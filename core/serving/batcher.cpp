#include "core/serving/batcher.hpp"

#include <algorithm>
#include <utility>

#include "core/base/parallel.hpp"

namespace nearside {
namespace {

/// One batch keeps the device busy while the other is handed over, staged or read back.
constexpr int kSlots = 2;
/// A CPU scans this many floats faster than it wakes a thread, so for such an index every core gets a slot.
constexpr int64_t kQuickScanFloats = int64_t{1} << 18;
/// A GPU takes longer to scan this many than a hand-over takes, so a second slot would only make batches smaller.
constexpr int64_t kLongScanFloats = int64_t{1} << 27;
/// About the length of a small GPU batch: a leader that polls for so long seldom has to be woken.
constexpr std::chrono::microseconds kLeaderPatience{200};

}  // namespace

struct Batcher::Group {
  Batch batch;
  Event slot_given;
  Event answered;  ///< Nudged when the leader withdraws.
  // Under the batcher's mutex:
  bool has_leader = false;
  bool has_slot = false;  ///< From then on the members are fixed.
};

/// Passes on a slot that its thread holds.
class Batcher::Slot {
 public:
  explicit Slot(Batcher& batcher) : batcher_(batcher) {}
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  ~Slot() { batcher_.pass_slot(); }

 private:
  Batcher& batcher_;
};

void Batcher::search(const Snapshot& engine, const Search& call, size_t queue_limit) {
  if (!can_merge(call)) return search_alone(*engine, call);
  if (!try_take_slot(*engine)) {
    if (const GroupPtr group = join(engine, call, queue_limit)) {
      return follow(group, call) ? lead(*engine, group, call) : group->batch.deliver(*group->batch.snapshot(), call);
    }
  }
  const Slot slot(*this);
  search_alone(*engine, call);
}

size_t Batcher::waiting() const {
  const std::lock_guard lock(mutex_);
  return queue_.waiting();
}

int Batcher::slot_count(const Engine& engine) {
  const int64_t floats = engine.size() * engine.dim();
  if (engine.backend()->device() != Backend::kCpu) return floats > kLongScanFloats ? 1 : kSlots;
  return std::max(kSlots * engine.copies(), floats <= kQuickScanFloats ? parallel_width() : 0);
}

bool Batcher::try_take_slot(const Engine& engine) {
  const int slots = slot_count(engine);
  const std::unique_lock lock = lock_briefly(mutex_);
  if (running_ >= slots) return false;
  ++running_;
  return true;
}

void Batcher::pass_slot() noexcept {
  std::unique_lock lock = lock_briefly(mutex_);
  const GroupPtr next = queue_.pop();
  if (!next) {
    --running_;
    return;
  }
  next->has_slot = true;
  lock.unlock();
  next->slot_given.set();
}

Batcher::GroupPtr Batcher::join(const Snapshot& engine, const Search& call, size_t queue_limit) {
  const int slots = slot_count(*engine);

  const std::unique_lock lock = lock_briefly(mutex_);
  if (running_ < slots) {
    ++running_;
    return nullptr;
  }
  return queue_.join(*engine, engine, call, queue_limit);
}

bool Batcher::follow(const GroupPtr& group, const Search& call) {
  while (!group->answered.is_set()) {
    const bool interrupted = call.options.interrupted();
    std::unique_lock lock = lock_briefly(mutex_);
    if (!std::exchange(group->has_leader, true)) return true;
    // Once the group has its slot, the leader reads this call's arrays, so the call must see it through.
    const Deadline deadline = group->has_slot ? std::nullopt : call.options.deadline;
    if (has_passed(deadline) || (interrupted && !group->has_slot)) withdraw(group, call, interrupted);
    const Event::State seen = group->answered.state();
    lock.unlock();
    group->answered.wait_for_change(seen, call.options.next_poll(deadline));
  }
  return false;
}

void Batcher::lead(const Engine& engine, const GroupPtr& group, const Search& call) {
  // On the CPU, polling would take a core from the search that is being waited for.
  if (engine.backend()->device() != Backend::kCpu) group->slot_given.spin(kLeaderPatience);
  while (!group->slot_given.wait(call.options.next_poll(call.options.deadline))) {
    const bool interrupted = call.options.interrupted();
    if (!interrupted && !has_passed(call.options.deadline)) continue;
    const std::unique_lock lock = lock_briefly(mutex_);
    if (group->has_slot) break;
    group->has_leader = false;
    group->answered.nudge();
    withdraw(group, call, interrupted);
  }
  {
    const Slot slot(*this);
    group->batch.run(*group->batch.snapshot(), Batch::Callers::blocked);
    if (group->batch.size() == 1) return group->batch.deliver(*group->batch.snapshot(), call);
  }
  group->answered.set();
  group->batch.deliver(*group->batch.snapshot(), call);
}

void Batcher::withdraw(const GroupPtr& group, const Search& call, bool interrupted) {
  queue_.withdraw(group, call);
  if (interrupted) fail(Status::cancelled, "the call was interrupted while it waited for its batch");
  fail(Status::deadline_passed, "the call's deadline passed while it waited for its batch");
}

}  // namespace nearside
