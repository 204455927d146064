// Changes to the vectors of a group, and its upkeep. The transaction holds every member, and undoes all or none.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <unordered_map>

#include "core/backend/row_source.hpp"
#include "core/backend/unfit_value.hpp"
#include "core/groups/group.hpp"

namespace nearside {
namespace {

/// A small add stays with the shard of the last one while that is less than this far ahead, so that runs are long.
constexpr int64_t kMaxRowsAhead = 4'096;

/// Some rows of a source, with its transforms applied, on the host.
class RowsOnHost {
 public:
  RowsOnHost(Backend& front, const RowSource& source, int64_t first, int64_t count, const CallOptions& options)
      : front_(front), first_(first) {
    if (const Rows* given = source.direct()) {
      rows_ = given->slice(first, count);
    } else {
      values_.resize(count * source.dim());
      if (count > 0)
        source.read(front, first, {values_.data(), count, source.dim()}, RowSource::NotFinite::refuse, options.stops());
      rows_ = Rows::dense(values_.data(), count, source.dim());
    }
  }

  const Rows& rows() const { return rows_; }

  /// A member would name a bad row by its place among those that it was given.
  template <typename Write>
  void naming_bad_rows(Write write) const {
    try {
      write();
    } catch (const Error& error) {
      if (error.status() != Status::invalid_argument) throw;
      std::vector<float> unused;
      for_each_chunk(rows_.count, sizeof(float) * rows_.dim, [&](int64_t done, int64_t count) {
        unused.resize(count * rows_.dim);
        const auto bad = front_.dense().convert(rows_.slice(done, count), unused.data(), /*check=*/true, {});
        require(!bad, "row ", first_ + done + bad.value_or(0), " of x holds NaN or infinity");
      });
      throw;
    }
  }

 private:
  Backend& front_;
  int64_t first_;
  Rows rows_;
  std::vector<float> values_;
};

}  // namespace

void Group::train(const RowSource& rows, const CallOptions& options) {
  first_member();
  const RowsOnHost all(*backend(), rows, 0, rows.count(), options);
  CallOptions on_host = options;
  on_host.stream.reset();
  const Engine& last = members_.back().index().engine();
  const auto model = std::make_shared<Index>(last.copy_to({.backend = last.backend(), .empty = true}));
  model->train(all.rows(), on_host);
  for (const Member& member : members_) {
    Engine& engine = member.link->hold.changing();
    if (!engine.copy_training(model->engine())) engine.train(all.rows(), on_host);
  }
}

std::vector<Group::Portion> Group::apportion(int64_t count) const {
  std::vector<Portion> portions(members_.size(), {0, mode_ == Mode::replicas ? count : 0});
  if (mode_ == Mode::replicas) return portions;
  const auto live = [&](size_t i) { return members_[i].placement.rows.live(); };
  std::vector<size_t> order(members_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, live);
  for (const size_t i : order) {
    const int64_t ahead = live(i) + count - live(order.front());
    if (size() == 0 || ahead > std::min(kMaxRowsAhead, size() / 64)) break;
    if (!members_[i].placement.rows.find(ids_.keys().key_at(size() - 1))) continue;
    portions[i].count = count;
    return portions;
  }
  // The smallest shards are filled to one level.
  int64_t filled = 0;
  int64_t total = count;
  for (; filled < std::ssize(order) && (filled == 0 || live(order[filled]) * filled < total); ++filled) {
    total += live(order[filled]);
  }
  for (int64_t j = 0; j < filled; ++j) {
    portions[order[j]].count = total / filled + (j < total % filled ? 1 : 0) - live(order[j]);
  }
  for (size_t i = 1; i < portions.size(); ++i) portions[i].first = portions[i - 1].first + portions[i - 1].count;
  return portions;
}

void Group::notice_documents(std::span<const int64_t> ids) {
  has_documents_ = has_documents_ || (mode_ == Mode::shards && std::ranges::adjacent_find(ids) != ids.end());
}

Group::Shares Group::share_out(std::span<const Portion> portions, std::span<const int64_t> ids) const {
  Shares shares;
  for (const Portion& portion : portions) shares.push_back(run_of(portion.first, portion.count));
  if (!has_documents_ || ids.empty()) return shares;
  std::unordered_map<int64_t, size_t> homes;
  std::vector<int64_t> keys = ids_.find(ids);
  std::ranges::replace(keys, kNotFound, ids_.keys().end());  // No member has that key.
  const std::vector<Picks> picks = pick(keys, /*all=*/false);
  for (size_t i = 0; i < picks.size(); ++i) {
    for (const int64_t row : picks[i].places) homes.try_emplace(ids[row], i);
  }
  Shares routed(shares.size());
  for (size_t i = 0; i < shares.size(); ++i) {
    for (const int64_t row : shares[i]) routed[homes.try_emplace(ids[row], i).first->second].push_back(row);
  }
  return routed;
}

std::vector<int64_t> Group::member_ids(size_t number, int64_t first_key, int64_t count) const {
  const Placement& placement = members_[number].placement;
  std::vector<int64_t> ids(placement.labelled ? count : 0);
  for (int64_t i = 0; i < std::ssize(ids); ++i) ids[i] = placement.own_id(ids_.id_of(first_key + i));
  return ids;
}

void Group::append_rows(const RowSource& rows, int64_t first_key, std::span<const Portion> portions,
                        const CallOptions& options) {
  const auto append_chunk = [&](int64_t first, int64_t count) {
    const RowsOnHost chunk(*backend(), rows, first, count, options);
    chunk.naming_bad_rows([&] {
      for_each_member([&](size_t i) {
        const int64_t begin = std::max(first, portions[i].first);
        const int64_t length = std::min(first + count, portions[i].first + portions[i].count) - begin;
        if (length <= 0) return;
        const std::vector<int64_t> ids = member_ids(i, first_key + begin, length);
        Engine& engine = members_[i].link->hold.changing();
        UnfitValue::renumbering([&] { engine.add(chunk.rows().slice(begin - first, length), ids, options.stops()); },
                                [&](int64_t row) { return begin + row; });
      });
    });
  };
  if (rows.direct() != nullptr) return append_chunk(0, rows.count());
  for_each_chunk(rows.count(), rows.row_bytes(), append_chunk);
}

void Group::write_rows(const RowSource& rows, std::span<const int64_t> keys, int64_t first_key, const Shares& shares,
                       const CallOptions& options) {
  const RowsOnHost all(*backend(), rows, 0, rows.count(), options);
  std::vector<Picks> picks = pick(keys, /*all=*/true);
  std::vector<int64_t> fresh;
  for (int64_t place = 0; place < std::ssize(keys); ++place) {
    if (keys[place] >= first_key) fresh.push_back(place);
  }
  const auto write_member = [&](size_t i) {
    const int64_t count = std::ssize(shares[i]);
    if (picks[i].slots.empty() && count == 0) return;
    Engine& engine = members_[i].link->hold.changing();
    if (!picks[i].slots.empty()) engine.forget();
    std::vector<int64_t> own = member_keys(i, picks[i], engine);
    std::vector<int64_t>& places = picks[i].places;
    const Placement& placement = members_[i].placement;
    std::vector<int64_t> ids;
    for (int64_t j = 0; j < count; ++j) {
      places.push_back(fresh[shares[i][j]]);
      if (placement.labelled) ids.push_back(placement.own_id(ids_.id_of(first_key + shares[i][j])));
      own.push_back(engine.ids().keys().end() + j);
    }
    Rows picked = all.rows();
    picked.count = std::ssize(places);
    picked.stride = picked.row_bytes();
    std::vector<std::byte> bytes(picked.count * picked.stride);
    for (int64_t j = 0; j < picked.count; ++j)
      std::memcpy(&bytes[j * picked.stride], all.rows().row(places[j]), picked.stride);
    picked.data = bytes.data();
    const Targets targets{own, count, ids};
    UnfitValue::renumbering([&] { engine.write(picked, targets, options.stops()); },
                            [&](int64_t row) { return places[row]; });
  };
  all.naming_bad_rows([&] { for_each_member(write_member); });
}

void Group::write(const RowSource& rows, const Targets& targets, const CallOptions& options) {
  first_member();
  require_ids_unchanged();
  const std::vector<Portion> portions = apportion(targets.appended);
  const int64_t first_key = ids_.keys().end();
  notice_documents(targets.ids);
  if (targets.appended == rows.count() && !has_documents_) {
    ids_.append(targets.appended, targets.ids);
    append_rows(rows, first_key, portions, options);
    for (size_t i = 0; i < members_.size(); ++i)
      members_[i].placement.rows.append(first_key + portions[i].first, portions[i].count);
    return;
  }
  const Shares shares = share_out(portions, targets.ids);
  ids_.append(targets.appended, targets.ids);
  const std::vector<int64_t> next = run_of(first_key, targets.keys.empty() ? rows.count() : 0);
  write_rows(rows, targets.keys.empty() ? next : targets.keys, first_key, shares, options);
  for (size_t i = 0; i < members_.size(); ++i) {
    const std::vector<int64_t>& own = shares[i];
    for (size_t first = 0, end = 0; first < own.size(); first = end) {
      for (++end; end < own.size() && own[end] == own[end - 1] + 1;) ++end;
      members_[i].placement.rows.append(first_key + own[first], static_cast<int64_t>(end - first));
    }
  }
}

void Group::erase(std::span<const int64_t> keys, IdPolicy policy) {
  require_ids_unchanged();
  const auto labelled = [](const Member& member) { return member.placement.labelled; };
  if (policy == IdPolicy::renumber && mode_ == Mode::shards && std::ranges::any_of(members_, labelled)) {
    fail(Status::unsupported, "shards with ids of their own cannot be renumbered; use them without a wrapper");
  }
  const std::vector<Picks> picks = pick(keys, /*all=*/true);
  ids_.erase(keys, numbering() == Numbering::positions ? IdPolicy::renumber : policy);
  for (size_t i = 0; i < members_.size(); ++i) {
    if (picks[i].slots.empty()) continue;
    Engine& engine = members_[i].link->hold.changing();
    engine.erase(member_keys(i, picks[i], engine), labelled(members_[i]) ? policy : IdPolicy::renumber);
    members_[i].placement.rows.erase(picks[i].slots);
  }
}

void Group::clear() {
  ids_.clear();
  for (Member& member : members_) {
    member.placement.rows = {};
    member.placement.shift = 0;
    member.link->hold.changing().clear();
  }
}

void Group::reserve(int64_t rows) {
  first_member();
  if (rows <= size()) return;
  const std::vector<Portion> portions = apportion(rows - size());
  ids_.reserve(rows);
  for_each_member([&](size_t i) {
    SubIndex& member = members_[i].link->hold;
    if (portions[i].count > 0) member->reserve(member->size() + portions[i].count);
  });
}

void Group::compact() {
  if (ids_.keys().dead() == 0) return;
  for_each_member([&](size_t i) {
    Member& member = members_[i];
    member.placement.rows = member.placement.rows.compacted(ids_.keys());
    // A member that has the memory compacts too, after which its map has less to translate.
    if (hold(i)->ids().keys().dead() > 0) member.link->hold->upkeep(MergeGoal::reclaim);
  });
  ids_.compact();
}

bool Group::wants_merge(MergeGoal goal) const {
  for (size_t i = 0; i < members_.size(); ++i) {
    if (hold(i)->wants_upkeep(goal)) return true;
  }
  return false;
}

bool Group::merge(MergeGoal goal) {
  std::atomic<bool> progressed = false;
  for_each_member([&](size_t i) {
    if (members_[i].link->hold->upkeep(goal)) progressed = true;
  });
  return progressed;
}

void Group::trim() {
  for_each_member([&](size_t i) { members_[i].link->hold->trim(); });
  ids_.trim();
}

}  // namespace nearside
