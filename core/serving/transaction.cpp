#include "core/serving/transaction.hpp"

#include "core/base/waiting.hpp"

namespace nearside {

Index::Transaction::Transaction(Index& index, const Deadline& deadline)
    : shared_(index.shared_), deadline_(deadline), mark_(shared_.get()) {
  if (!shared_->lock.try_lock_until(deadline)) give_up();
  shared_->writer = std::this_thread::get_id();
  try {
    if (Journal* journal = shared_->journal) {
      journal->begin();
      journal_ = journal;
    }
    if (std::ranges::find(shared_->layers, &index) == shared_->layers.end()) shared_->layers.push_back(&index);
    enlist_members();
  } catch (...) {
    end();
    throw;
  }
}

Index::Transaction::~Transaction() { end(); }

void Index::Transaction::enlist_members() {
  for (const std::shared_ptr<Index>& member : shared_->layers.front()->engine_->members()) {
    if (member->shared_->in_group_change) continue;
    members_.emplace_back(member, nullptr).second = std::make_unique<Transaction>(*member, deadline_);
    member->shared_->in_group_change = true;
  }
}

void Index::Transaction::prepare() {
  enlist_members();  // The change may have added one.
  for (const auto& member : members_) member.second->prepare();
  for (Index* layer : shared_->layers) layer->next_snapshot_ = layer->engine_->snapshot();
  if (journal_ == nullptr) return;
  Version version{{}, journal_->changes() + shared_->changing_calls};
  for (Index* layer : shared_->layers) version.layers.emplace_back(layer, layer->next_snapshot_);
  version_ = std::make_shared<const Version>(std::move(version));
}

Journal::Wait Index::Transaction::record(const Change* logged, const CallOptions& options) {
  Journal::Wait wait;
  if (journal_ == nullptr) {
    publish();
  } else if (logged != nullptr) {
    wait = journal_->log(*logged, version_, options);
  } else {
    journal_->rewrite(version_);
  }
  published_ = true;
  return wait;
}

void Index::Transaction::publish() noexcept {
  published_ = true;
  if (journal_ != nullptr) return journal_->amend(version_);
  for (const auto& member : members_) member.second->publish();
  shared_->size = outermost().size();
  for (Index* layer : shared_->layers) {
    const std::unique_lock lock = lock_briefly(layer->snapshot_mutex_);
    layer->snapshot_.swap(layer->next_snapshot_);
  }
  shared_->changes += shared_->changing_calls;
}

void Index::Transaction::end() noexcept {
  for (; !members_.empty(); members_.pop_back()) {  // Their marks are a stack.
    if (members_.back().second) members_.back().first->shared_->in_group_change = false;
    members_.back().second.reset();
  }
  if (!published_ && journal_ != nullptr) journal_->roll_back();
  // The snapshots of a durable index belong to its journal, which may be publishing others.
  const bool plain = shared_->journal == nullptr;
  for (Index* layer : shared_->layers) {
    if (plain && !published_ && layer->snapshot_) layer->engine_->restore(*layer->snapshot_);
    layer->next_snapshot_.reset();
  }
  if (plain)
    std::erase_if(shared_->layers,
                  [](const Index* layer) { return !layer->snapshot_; });  // Its constructor is failing.
  shared_->changing_calls = 0;
  shared_->writer = std::thread::id();
  shared_->lock.unlock();
}

void Version::publish() const noexcept {
  Index::Shared& shared = *layers.back().first->shared_;
  shared.size = outermost().size();
  for (auto [layer, snapshot] : layers) {
    const std::unique_lock lock = lock_briefly(layer->snapshot_mutex_);
    layer->snapshot_.swap(snapshot);
  }
  shared.changes = changes;
}

void Version::restore() const noexcept {
  for (const auto& [layer, snapshot] : layers) layer->engine_->restore(*snapshot);
}

SubIndex::SubIndex(std::shared_ptr<Index> index, std::optional<int64_t> size) {
  hold_->index = std::move(index);
  Index& held = *hold_->index;
  held.require_writable();
  if (held.shared_->journal != nullptr) {
    fail(Status::unsupported, "a durable index cannot go inside another; put all the layers in its description");
  }
  held.read([&](const Engine& engine) {
    require(engine.size() == size.value_or(engine.size()), "index holds ", engine.size(), " vectors; it must hold ",
            size.value_or(0), " to be wrapped");
    require(!size || engine.ids().values() == nullptr, "index has ids of its own; it must number its vectors from 0");
    uint64_t none = 0;
    require(held.owner_.compare_exchange_strong(none, hold_->stamp), "index is already inside another");
  });
  if (size) held.compact();  // So that its keys are those of a wrapper that starts afresh.
}

}  // namespace nearside
