// Changes to the vectors of a group, which happen on all members or on none.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/backend/host_copy.hpp"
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

void Group::Member::drop_dead_rows() {
  if (!has_dead_rows()) return;
  change([&](Engine& engine) { engine.retain(placement.row_map.rows_among(nullptr, engine.size()), policy); });
  placement.row_map.close_gaps();
  policy = IdPolicy::renumber;
}

void Group::drop_dead_rows() {
  require_whole();
  for (const auto& member : members_) member->drop_dead_rows();
}

void Group::tidy() noexcept {
  if (std::ranges::none_of(members_, &Member::has_dead_rows)) return;
  for_each_member([&](size_t i) {
    try {
      members_[i]->drop_dead_rows();
    } catch (const std::exception&) {  // The next change tries again, and reports what is wrong.
    }
  });
}

void Group::train(const RowSource& rows, const CallOptions& options) {
  first_member();
  drop_dead_rows();
  const RowsOnHost all(*backend(), rows, 0, rows.count(), options);
  CallOptions on_host = options;
  on_host.stream.reset();
  // The last member is the last to change, so after a failure it is still as the caller made it.
  const Index& last = members_.back()->index();
  const std::shared_ptr<Index> model = last.copy_to({.backend = last.backend(), .empty = true});
  model->train(all.rows(), on_host);
  for (const auto& member : members_) {
    member->change([&](Engine& engine) {
      if (!engine.copy_training(model->engine())) engine.train(all.rows(), on_host);
    });
  }
}

std::vector<Group::Portion> Group::apportion(int64_t count) const {
  std::vector<Portion> portions(members_.size(), {0, mode_ == Mode::replicas ? count : 0});
  if (mode_ == Mode::replicas) return portions;
  const auto live = [&](size_t i) { return members_[i]->placement.row_map.live(); };
  std::vector<size_t> order(members_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, live);
  for (const size_t i : order) {
    const int64_t ahead = live(i) + count - live(order.front());
    if (!members_[i]->placement.row_map.row_at(size_ - 1) || ahead > std::min(kMaxRowsAhead, size_ / 64)) continue;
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

void Group::grow(int64_t count, const std::function<void(std::span<const Portion>)>& write) {
  first_member();
  drop_dead_rows();
  const std::vector<Portion> portions = apportion(count);
  for (const auto& member : members_) member->placement.row_map.make_room();
  try {
    write(portions);
  } catch (...) {
    tidy();
    throw;
  }
  for (size_t i = 0; i < members_.size(); ++i) {
    ShardRowMap& row_map = members_[i]->placement.row_map;
    row_map.append(size_ + portions[i].first, row_map.live(), portions[i].count);
  }
  size_ += count;
  if (count > 0) ++version_;
}

void Group::add(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  if (numbering() == Numbering::positions) refuse_ids(ids);
  const std::vector<int64_t> unused = ids.empty() ? ids_.unused(size_, rows.count()) : std::vector<int64_t>();
  if (!unused.empty()) ids = unused;
  const auto add_chunk = [&](std::span<const Portion> portions, int64_t first, int64_t count) {
    const RowsOnHost chunk(*backend(), rows, first, count, options);
    chunk.naming_bad_rows([&] {
      for_each_member([&](size_t i) {
        const Member& member = *members_[i];
        const int64_t begin = std::max(first, portions[i].first);
        const int64_t end = std::min(first + count, portions[i].first + portions[i].count);
        if (begin >= end) return;
        std::vector<int64_t> keys(member.placement.labelled ? end - begin : 0);
        for (int64_t j = 0; j < std::ssize(keys); ++j) {
          keys[j] = member.key(ids.empty() ? size_ + begin + j : ids[begin + j], 0);
        }
        member.change([&](Engine& engine) {
          UnfitValue::renumbering(
              [&] { engine.add(chunk.rows().slice(begin - first, end - begin), keys, options.stops()); },
              [&](int64_t row) { return begin + row; });
        });
      });
    });
  };
  ids_.append(size_, rows.count(), ids, [&] {
    grow(rows.count(), [&](std::span<const Portion> portions) {
      if (rows.direct() != nullptr) return add_chunk(portions, 0, rows.count());
      for_each_chunk(rows.count(), rows.row_bytes(),
                     [&](int64_t first, int64_t count) { add_chunk(portions, first, count); });
    });
  });
}

void Group::overwrite(std::span<const Picks> picks, const std::function<void(size_t, Engine&)>& write) {
  struct Before {
    std::vector<int64_t> rows;
    Records records;
    bool changed = false;
  };
  std::vector<Before> before(members_.size());
  const bool several = std::ranges::count_if(picks, [](const Picks& own) { return !own.rows.empty(); }) > 1;
  try {
    for_each_member([&](size_t i) {
      if (picks[i].rows.empty()) return;
      members_[i]->change([&](Engine& engine) {
        Before& own = before[i];
        std::ranges::copy_if(picks[i].rows, std::back_inserter(own.rows),
                             [&](int64_t row) { return several && row < engine.size(); });
        if (!own.rows.empty()) own.records = engine.read_records(own.rows);
        write(i, engine);
        own.changed = !own.rows.empty();
      });
    });
  } catch (...) {
    for (size_t i = 0; i < members_.size(); ++i) {
      if (!before[i].changed) continue;
      poison_.retry_or_poison([&] {
        members_[i]->change([&](Engine& engine) { engine.replace_records(before[i].records, before[i].rows); });
      });
    }
    throw;
  }
}

void Group::upsert(const RowSource& rows, std::span<const int64_t> ids, const CallOptions& options) {
  if (numbering() == Numbering::positions) require_positions_or_next(ids);
  const RowsOnHost all(*backend(), rows, 0, rows.count(), options);
  const auto write_member = [&](const Member& member, const Picks& own, Engine& engine) {
    Rows picked = all.rows();
    picked.count = std::ssize(own.rows);
    picked.stride = picked.row_bytes();
    std::vector<std::byte> bytes(picked.count * picked.stride);
    std::vector<int64_t> keys(picked.count);
    for (int64_t j = 0; j < picked.count; ++j) {
      std::memcpy(&bytes[j * picked.stride], all.rows().row(own.places[j]), picked.stride);
      keys[j] = member.key(ids[own.places[j]], own.rows[j]);
    }
    picked.data = bytes.data();
    UnfitValue::renumbering([&] { engine.upsert(picked, keys, options.stops()); },
                            [&](int64_t row) { return own.places[row]; });
  };
  ids_.upsert(size_, ids, [&](std::span<const int64_t> positions) {
    std::vector<int64_t> fresh;
    for (int64_t place = 0; place < std::ssize(positions); ++place) {
      if (positions[place] >= size_) fresh.push_back(place);
    }
    grow(std::ssize(fresh), [&](std::span<const Portion> portions) {
      std::vector<Picks> picks = pick(positions, /*all=*/true);
      for (size_t i = 0; i < members_.size(); ++i) {
        for (int64_t j = 0; j < portions[i].count; ++j) {
          picks[i].places.push_back(fresh[portions[i].first + j]);
          picks[i].rows.push_back(members_[i]->placement.row_map.live() + j);
        }
      }
      all.naming_bad_rows(
          [&] { overwrite(picks, [&](size_t i, Engine& engine) { write_member(*members_[i], picks[i], engine); }); });
    });
  });
}

void Group::replace_records(const Records& records, std::span<const int64_t> positions) {
  const std::vector<Picks> picks = pick(positions, /*all=*/true);
  overwrite(picks, [&](size_t i, Engine& engine) {
    Records own;
    for (const int64_t place : picks[i].places) own.push_back(records[place]);
    engine.replace_records(own, picks[i].rows);
  });
}

void Group::drop_positions(std::span<const uint32_t> mask, bool keep_ids) {
  const std::vector<RankedWord> ranked = rank_words(mask);
  std::vector<ShardRowMap> kept(members_.size());
  for_each_member([&](size_t i) { kept[i] = members_[i]->placement.row_map.retained(ranked); });
  ids_.retain(size_, mask, keep_ids, [] {});
  for (size_t i = 0; i < members_.size(); ++i) members_[i]->placement.row_map = std::move(kept[i]);
  size_ = ranked.back().rank + std::popcount(ranked.back().bits);
  ++version_;
}

void Group::retain(std::span<const uint32_t> mask, IdPolicy policy) {
  require_whole();
  const auto labelled = [](const auto& member) { return member->placement.labelled; };
  if (policy == IdPolicy::renumber && mode_ == Mode::shards && std::ranges::any_of(members_, labelled)) {
    fail(Status::unsupported, "shards with ids of their own cannot be renumbered; use them without a wrapper");
  }
  drop_positions(mask, policy == IdPolicy::keep_ids && numbering() != Numbering::positions);
  for (const auto& member : members_) {
    if (labelled(member) && member->has_dead_rows()) member->policy = policy;
  }
  tidy();
}

void Group::clear() {
  ids_.clear();
  reservation_.forget();
  size_ = 0;
  ++version_;
  poison_.set(false);
  for (const auto& member : members_) {
    member->placement.row_map = {};
    member->placement.shift = 0;
    try {
      member->change([](Engine& engine) { engine.clear(); });
    } catch (const std::exception&) {  // Its rows are dead, and go with the next change.
    }
  }
}

void Group::reserve(int64_t rows) {
  first_member();
  const auto in_members = [&](int64_t total) {
    if (total <= size_) return;
    const std::vector<Portion> portions = apportion(total - size_);
    for_each_member([&](size_t i) {
      if (portions[i].count == 0) return;
      members_[i]->change([&](Engine& engine) { engine.reserve(engine.size() + portions[i].count); });
    });
  };
  if (rows > size_) ids_.reserve(rows, [&] { reservation_.raise(rows, in_members, [&] { trim_members(); }); });
}

void Group::trim_members() {
  for_each_member([&](size_t i) { members_[i]->change([](Engine& engine) { engine.trim(); }); });
}

void Group::trim() {
  drop_dead_rows();
  reservation_.forget();
  trim_members();
  ids_.trim();
}

}  // namespace nearside
