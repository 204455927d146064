#include "core/serving/batch.hpp"

#include <algorithm>
#include <cstring>

namespace nearside {
namespace {

/// A batch that has run for this long is given up for a blocked caller who wants to stop; the others search again.
constexpr std::chrono::milliseconds kBatchGrace{100};

/// A batch searches for its largest k, so a call shares with none above 32 or four times its own.
int64_t k_class(int64_t k) {
  int64_t bound = 32;
  while (bound < k) bound *= 4;
  return bound;
}

void count_batch(Accounts& accounts, int64_t queries, size_t calls) {
  accounts.count(Counter::queries, static_cast<uint64_t>(queries));
  accounts.count(Counter::batches);
  accounts.raise(Counter::largest_batch, calls);
  if (calls > 1) accounts.count(Counter::merged_calls, calls);
}

void answer(const Engine& engine, const Search& call) {
  call.answer != nullptr ? call.answer(engine, call) : engine.search(call);
}

}  // namespace

bool can_merge(const Search& call) {
  return call.queries.count > 0 && call.queries.count <= kMaxMergedQueries && call.k <= kMaxMergedK &&
         !call.options.stream && call.distance == nullptr && call.is_known_host(call.labels);
}

bool can_share(const Engine& engine, const Search& a, const Search& b) {
  const bool k_steers =
      engine.results_depend_on_k() || a.answer != nullptr || (a.params.ivf && a.params.ivf->ensure_topk_full);
  return a.answer == b.answer && a.queries.element == b.queries.element && k_class(a.k) == k_class(b.k) &&
         a.params == b.params && (a.k == b.k || !k_steers);
}

void search_alone(const Engine& engine, const Search& call) {
  call.options.check_deadline();
  answer(engine, call);
  count_batch(engine.backend()->accounts(), call.queries.count, 1);
}

bool Batch::accepts(const Engine& engine, const Snapshot& snapshot, const Search& call) const {
  // A call with masks can use no other snapshot than its own.
  if (snapshot != snapshot_ && (snapshot->serial() > snapshot_->serial() ? has_masks_ : !call.masks.empty()))
    return false;
  return can_merge(call) && can_merge(*members_.front().call) && queries_ + call.queries.count <= kMaxBatchQueries &&
         can_share(engine, *members_.front().call, call);
}

void Batch::add(const Snapshot& snapshot, const Search& call) {
  members_.push_back({&call, Clock::now()});
  if (!snapshot_ || snapshot->serial() > snapshot_->serial()) snapshot_ = snapshot;
  has_masks_ |= !call.masks.empty();
  queries_ += call.queries.count;
}

void Batch::remove(const Search& call) noexcept {
  members_.erase(std::ranges::find(members_, &call, &Member::call));
  queries_ -= call.queries.count;
}

void Batch::run(const Engine& engine, Callers callers) noexcept {
  Accounts& accounts = engine.backend()->accounts();
  const Clock::time_point now = Clock::now();
  std::chrono::nanoseconds queued{0};
  for (const Member& member : members_) queued += now - member.since;
  accounts.count(Counter::queued_ns, static_cast<uint64_t>(queued.count()));
  if (size() < 2) return;
  try {
    const auto may_stop = [](const Member& each) {
      return each.call->options.deadline || each.call->options.interrupt != nullptr;
    };
    grace_end_ = now + kBatchGrace;
    const auto poll = [](void* self) { return static_cast<const Batch*>(self)->is_overdue() ? 1 : 0; };
    std::optional<Interrupt> overdue;
    if (callers == Callers::blocked && std::ranges::any_of(members_, may_stop)) overdue.emplace(poll, this);
    search_merged(engine, overdue ? &*overdue : nullptr);
    count_batch(accounts, queries_, size());
    answered_ = true;
  } catch (...) {
    answered_ = false;  // Each call meets the failure again in deliver(), if it is that call's.
  }
}

void Batch::deliver(const Engine& engine, const Search& call) const {
  if (!answered_) return search_alone(engine, call);
  const int64_t first = std::ranges::find(members_, &call, &Member::call)->first;
  for (int64_t i = 0; i < call.queries.count; ++i) {
    const int64_t from = (first + i) * k_;
    std::copy_n(&labels_[from], call.k, call.labels + i * call.k);
    if (call.distances != nullptr) std::copy_n(&distances_[from], call.k, call.distances + i * call.k);
  }
}

bool Batch::is_overdue() const {
  return Clock::now() >= grace_end_ && std::ranges::any_of(members_, [](const Member& member) {
           return has_passed(member.call->options.deadline) || member.call->options.interrupted();
         });
}

void Batch::search_merged(const Engine& engine, const Interrupt* interrupt) {
  Search merged = *members_.front().call;
  merged.options.interrupt = interrupt;
  const size_t row_bytes = merged.queries.row_bytes();
  const auto queries = std::make_unique_for_overwrite<std::byte[]>(queries_ * row_bytes);
  int64_t row = 0;
  for (Member& member : members_) {
    const Search& call = *member.call;
    member.first = row;
    for (int64_t i = 0; i < call.queries.count; ++i, ++row) {
      std::memcpy(&queries[row * row_bytes], call.queries.row(i), row_bytes);
    }
    k_ = std::max(k_, call.k);
    // The batch goes on for as long as any of its callers would.
    auto& deadline = merged.options.deadline;
    deadline = deadline && call.options.deadline ? std::max(deadline, call.options.deadline) : std::nullopt;
  }
  distances_ = std::make_unique_for_overwrite<float[]>(queries_ * k_);
  labels_ = std::make_unique_for_overwrite<int64_t[]>(queries_ * k_);
  const std::vector<RowMask> masks = merged_masks();

  merged.queries = {queries.get(), queries_, merged.queries.dim, merged.queries.element, row_bytes};
  merged.k = k_;
  merged.distances = distances_.get();
  merged.labels = labels_.get();
  merged.masks = masks;
  merged.note_host_arrays();
  answer(engine, merged);
}

std::vector<RowMask> Batch::merged_masks() const {
  std::vector<RowMask> masks;
  for (const Member& member : members_) {
    const std::span<const RowMask> own = member.call->masks;
    if (own.empty()) continue;
    masks.resize(queries_);
    for (int64_t i = 0; i < member.call->queries.count; ++i) masks[member.first + i] = own[own.size() == 1 ? 0 : i];
  }
  return masks;
}

}  // namespace nearside
