#include "core/serving/write_batcher.hpp"

#include <algorithm>
#include <vector>

#include "core/base/reentry.hpp"
#include "core/base/waiting.hpp"

namespace nearside {
namespace {

/// A larger call earns back a flush or a launch by itself.
constexpr int64_t kMaxCallRows = 16;
/// No member can stop a group once it has the lock, so these keep its work and its wait short.
constexpr int64_t kMaxGroupRows = 256;
constexpr std::chrono::milliseconds kMaxGroupWait{100};

}  // namespace

struct WriteBatcher::Group {
  Group(const Change& first, const Deadline& deadline)
      : kind(first.kind),
        form(first.rows),
        start_by(std::min(Clock::now() + kMaxGroupWait, deadline.value_or(Clock::time_point::max()))) {}

  bool accepts(const Change& call, const Deadline& deadline) const {
    return call.kind == kind && call.rows.element == form.element && call.rows.unit_length == form.unit_length &&
           std::ssize(ids) + call.rows.count <= kMaxGroupRows && deadline.value_or(start_by) >= start_by &&
           (kind == Change::Kind::add || std::ranges::find_first_of(ids, call.ids) == ids.end());
  }

  /// All or nothing.
  void add(const Change& call) {
    const size_t row_bytes = form.row_bytes();
    values.resize(row_bytes * ids.size());
    for (int64_t i = 0; i < call.rows.count; ++i)
      values.insert(values.end(), call.rows.row(i), call.rows.row(i) + row_bytes);
    ids.insert(ids.end(), call.ids.begin(), call.ids.end());
    ++calls;
  }

  Merged merged() const {
    return {{values.data(), std::ssize(ids), form.dim, form.element, form.row_bytes(), form.unit_length},
            ids,
            calls,
            start_by};
  }

  Change::Kind kind;
  Rows form;
  Clock::time_point start_by;
  // Under the batcher's mutex, while the group is queued:
  std::vector<std::byte> values;
  std::vector<int64_t> ids;
  int calls = 0;

  Event turn_given;
  Event ended;
  bool stored = false;         ///< Read after `ended`, like the next.
  std::exception_ptr failure;  ///< Of the disk, which is every member's.
};

/// Passes on the turn that its thread holds.
class WriteBatcher::Turn {
 public:
  explicit Turn(WriteBatcher& batcher) : batcher_(batcher) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { batcher_.pass_turn(); }

 private:
  WriteBatcher& batcher_;
};

bool WriteBatcher::takes(const Change& call, const CallOptions& options) {
  // Within a callback, this thread may hold the lock that a group waits for.
  LeafCallback::refuse();
  return InUse::innermost() == nullptr && call.rows.count <= kMaxCallRows && !call.ids.empty() && call.lists.empty() &&
         options.progress == nullptr && !options.stream;
}

void WriteBatcher::write(const Change& call, const Deadline& deadline, const std::function<void()>& alone,
                         const std::function<void(const Merged&)>& together) {
  std::unique_lock lock = lock_briefly(mutex_);
  if (!std::exchange(writing_, true)) {
    lock.unlock();
    const Turn turn(*this);
    return alone();
  }
  const auto open = std::ranges::find_if(groups_, [&](const GroupPtr& each) { return each->accepts(call, deadline); });
  const bool leads = open == groups_.end();
  const GroupPtr group = leads ? std::make_shared<Group>(call, deadline) : *open;
  group->add(call);
  if (leads) groups_.push_back(group);
  lock.unlock();

  leads ? lead(group, together) : void(group->ended.wait());
  if (group->failure) std::rethrow_exception(group->failure);
  if (!group->stored) alone();
}

void WriteBatcher::lead(const GroupPtr& group, const std::function<void(const Merged&)>& together) noexcept {
  bool has_turn = group->turn_given.wait(group->start_by);
  if (!has_turn) {
    const std::unique_lock lock = lock_briefly(mutex_);
    has_turn = std::erase(groups_, group) == 0;
  }
  try {
    if (has_turn) {
      const Turn turn(*this);
      together(group->merged());
      group->stored = true;
    }
  } catch (const Error& error) {
    if (error.status() == Status::io) group->failure = std::current_exception();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): each member meets its own failure, or none.
  }
  group->ended.set();
}

void WriteBatcher::pass_turn() noexcept {
  std::unique_lock lock = lock_briefly(mutex_);
  if (groups_.empty()) {
    writing_ = false;
    return;
  }
  const GroupPtr next = std::move(groups_.front());
  groups_.pop_front();
  lock.unlock();
  next->turn_given.set();
}

}  // namespace nearside
