#include "core/serving/batcher.hpp"

#include <algorithm>
#include <thread>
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
/// A prompt thread polls for so long, since waking it would take about as long as its batch.
constexpr std::chrono::microseconds kPromptPatience{1'000};

/// On the CPU, polling or waiting for absentees would take a core from the search.
bool is_on_gpu(const Engine& engine) { return engine.backend()->device() != Backend::kCpu; }
bool may_poll(const Engine& engine) { return Absentees::is_prompt() && is_on_gpu(engine) && parallel_width() > 1; }

}  // namespace

struct Batcher::Group {
  Batch batch;
  std::atomic<bool> has_leader = false;
  // Under the batcher's mutex:
  bool has_slot = false;  ///< From then on no member leaves.
  bool is_open = true;    ///< Whether it is in the queue.
  int64_t prompt_callers = 0;
  alignas(64) Clock::time_point due;  ///< Until when those are awaited, once it is answered.
  Event slot_given;
  Event answered;  ///< Nudged when the leader withdraws.
};

/// Passes on a slot that its thread holds.
class Batcher::Slot {
 public:
  explicit Slot(Batcher& batcher, const Group* group = nullptr) : batcher_(batcher), group_(group) {}
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  ~Slot() { batcher_.pass_slot(group_ != nullptr ? group_->batch.size() : 0); }

 private:
  Batcher& batcher_;
  const Group* group_;
};

void Batcher::search(const Snapshot& engine, const Search& call, size_t queue_limit) {
  if (!can_merge(call)) return search_alone(*engine, call);
  const GroupPtr group = join(engine, call, queue_limit);
  if (!group) {
    const Slot slot(*this);
    return search_alone(*engine, call);
  }
  follow(*engine, group, call) ? lead(*engine, group, call) : group->batch.deliver(*group->batch.snapshot(), call);
  if (is_on_gpu(*engine)) absentees_.leave(group->due, Clock::now());
}

size_t Batcher::waiting() const {
  const std::lock_guard lock(mutex_);
  return queue_.waiting();
}

int Batcher::slot_count(const Engine& engine) {
  const int64_t floats = engine.size() * engine.dim();
  if (is_on_gpu(engine)) return floats > kLongScanFloats ? 1 : kSlots;
  return std::max(kSlots * engine.copies(), floats <= kQuickScanFloats ? parallel_width() : 0);
}

void Batcher::pass_slot(size_t answered) noexcept {
  std::unique_lock lock = lock_briefly(mutex_);
  grouped_ -= answered;
  const auto oldest = std::ranges::find(queue_.entries(), false, [](const GroupPtr& each) { return each->has_slot; });
  if (oldest == queue_.entries().end()) {
    --running_;
    return;
  }
  const GroupPtr next = *oldest;  // NOLINT(performance-unnecessary-copy-initialization): it leaves the queue below.
  next->has_slot = true;
  next->is_open = queue_.entries().size() == 1 && absentees_.are_awaited(Clock::now());
  if (!next->is_open) queue_.close(next);
  lock.unlock();
  next->slot_given.set();
}

Batcher::GroupPtr Batcher::join(const Snapshot& engine, const Search& call, size_t queue_limit) {
  const int slots = slot_count(*engine);
  const Clock::time_point now = Clock::now();
  const bool awaited = absentees_.arrive(now);
  const std::unique_lock lock = lock_briefly(mutex_);
  if (awaited) absentees_.count_back();
  if (running_ < slots && queue_.waiting() == 0 && !absentees_.are_awaited(now)) {
    ++running_;
    return nullptr;
  }
  size_t admitted = 0;  // They only wait for absentees, and so do not fill the queue.
  for (const GroupPtr& each : queue_.entries()) admitted += each->has_slot ? each->batch.size() : 0;
  GroupPtr group = queue_.join(*engine, engine, call, running_ < slots ? SIZE_MAX : queue_limit, admitted);
  ++grouped_;
  group->prompt_callers += Absentees::is_prompt() ? 1 : 0;
  if (queue_.entries().size() > 1) absentees_.give_up();
  if (running_ < slots && !std::exchange(group->has_slot, true)) {
    ++running_;
    group->slot_given.set();
  }
  return group;
}

bool Batcher::follow(const Engine& engine, const GroupPtr& group, const Search& call) {
  while (!group->answered.is_set()) {
    const Event::State seen = group->answered.state();
    if (!group->has_leader && !group->has_leader.exchange(true)) return true;
    Deadline deadline = call.options.deadline;
    if (const bool interrupted = call.options.interrupted(); interrupted || deadline) {
      const std::unique_lock lock = lock_briefly(mutex_);
      if (!group->has_slot && (interrupted || has_passed(deadline))) withdraw(group, call, interrupted);
      // Once the group has its slot, the leader reads this call's arrays, so the call must see it through.
      if (group->has_slot) deadline.reset();
    }
    if (may_poll(engine)) group->answered.poll(seen, kPromptPatience);
    group->answered.wait_for_change(seen, call.options.next_poll(deadline));
  }
  return false;
}

void Batcher::lead(const Engine& engine, const GroupPtr& group, const Search& call) {
  if (may_poll(engine)) {
    group->slot_given.poll(group->slot_given.state(), kPromptPatience);
  } else if (is_on_gpu(engine)) {
    group->slot_given.spin(kLeaderPatience);
  }
  while (!group->slot_given.wait(call.options.next_poll(call.options.deadline))) {
    const bool interrupted = call.options.interrupted();
    if (!interrupted && !has_passed(call.options.deadline)) continue;
    const std::unique_lock lock = lock_briefly(mutex_);
    if (group->has_slot) break;
    group->has_leader = false;
    group->answered.nudge();
    withdraw(group, call, interrupted);
  }
  run(engine, group, call);
  if (group->batch.size() == 1) return;
  group->answered.set();
  group->batch.deliver(*group->batch.snapshot(), call);
}

void Batcher::run(const Engine& engine, const GroupPtr& group, const Search& call) {
  const Slot slot(*this, group.get());
  if (group->is_open) {
    while (absentees_.are_awaited(Clock::now())) std::this_thread::yield();
    const std::unique_lock lock = lock_briefly(mutex_);
    queue_.close(group);
  }
  const Clock::time_point start = Clock::now();
  group->batch.run(*group->batch.snapshot(), Batch::Callers::blocked);
  if (group->batch.size() == 1) group->batch.deliver(*group->batch.snapshot(), call);
  if (!is_on_gpu(engine)) return;
  const Clock::time_point end = Clock::now();
  const std::unique_lock lock = lock_briefly(mutex_);
  const auto others = static_cast<int64_t>(grouped_ - group->batch.size());
  group->due = absentees_.dismiss(group->prompt_callers, others, start, end);
}

void Batcher::withdraw(const GroupPtr& group, const Search& call, bool interrupted) {
  queue_.withdraw(group, call);
  --grouped_;
  if (interrupted) fail(Status::cancelled, "the call was interrupted while it waited for its batch");
  fail(Status::deadline_passed, "the call's deadline passed while it waited for its batch");
}

}  // namespace nearside
