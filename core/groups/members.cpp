// Who is in a group, and what it takes over from its members.
#include <algorithm>

#include "core/base/parallel.hpp"
#include "core/groups/group.hpp"
#include "core/groups/group_backend.hpp"
#include "core/indexes/id_map.hpp"
#include "core/indexes/ivf.hpp"

namespace nearside {

Group::Group(std::shared_ptr<Backend> host, int dim, Mode mode, bool successive)
    : Engine(std::make_shared<GroupBackend>(std::move(host)), dim, Metric::l2),
      mode_(mode),
      successive_(successive),
      ids_(backend(), /*searchable=*/true) {}

int64_t Group::Member::key(int64_t id, int64_t row) const {
  return placement.labelled ? static_cast<int64_t>(static_cast<uint64_t>(id) - static_cast<uint64_t>(placement.shift))
                            : row;
}

std::vector<std::shared_ptr<Index>> Group::members() const {
  const std::lock_guard lock(members_mutex_);
  std::vector<std::shared_ptr<Index>> indexes(members_.size());
  std::ranges::transform(members_, indexes.begin(), [](const auto& member) { return member->hold->index(); });
  return indexes;
}

std::shared_ptr<Index> Group::first_member() const {
  const std::lock_guard lock(members_mutex_);
  require(!members_.empty(), "index has no ", member_noun(), " yet; add one first");
  return members_.front()->hold->index();
}

void Group::require_whole() const {
  poison_.check();
  for (size_t i = 0; i < members_.size(); ++i) require_ids_unchanged(i);
}

void Group::require_ids_unchanged(size_t number) const {
  const Member& member = *members_[number];
  if (!member.placement.labelled || layer_of<IdMap>(member.index()) == nullptr) return;  // Only an IDMap lends its ids.
  member.index().read([&](const Engine& engine) {
    if (engine.version() == member.checked_version) return;
    const IdView own = engine.ids();
    const int64_t* whole = ids().values;
    const std::vector<uint32_t> live = member.placement.row_map.rows_among(nullptr, own.count);
    for (int64_t row = 0; row < own.count; ++row) {
      if (!has_position(live.data(), row)) continue;
      const int64_t position = member.placement.row_map.position_of(row);
      const int64_t key = member.key(whole != nullptr ? whole[position] : position, row);
      if (own.values[row] == key) continue;
      fail(Status::invalid_argument, "id ", key, " of ", member_noun(), " ", number, " was changed to ",
           own.values[row], " through its own handle; change it back, or remove the ", member_noun(),
           " and add it again");
    }
    member.checked_version = engine.version();
  });
}

void Group::for_each_member(const std::function<void(size_t)>& task) const {
  parallel_for(std::ssize(members_), [&](int64_t number) { task(static_cast<size_t>(number)); });
}

Group::Placement Group::place_after(int64_t size, OwnIds& ids, const Engine& member, bool successive) const {
  const IdView own = member.ids();
  Placement placement;
  placement.shift = successive ? size : 0;
  if (successive && own.values == nullptr && ids.column() != nullptr) {
    const std::vector<int64_t> rows = ids.column()->locate(run_of(size, own.count));
    const bool in_use = std::ranges::any_of(rows, [](int64_t row) { return row != kNotFound; });
    if (in_use) placement.shift = ids.unused(size, own.count).front();
  }
  placement.labelled = own.values != nullptr || member.numbering() >= (successive ? Numbering::ids : Numbering::either);
  placement.row_map.make_room();
  placement.row_map.append(size, 0, own.count);
  std::vector<int64_t> shifted(own.values != nullptr || placement.shift != size ? own.count : 0);
  for (int64_t row = 0; row < std::ssize(shifted); ++row) {
    const int64_t id = own.values != nullptr ? own.values[row] : row;
    require(!__builtin_add_overflow(id, placement.shift, &shifted[row]), "id ", id, " plus ", placement.shift,
            " overflows");
  }
  if (own.count > 0) ids.append(size, own.count, shifted, [] {});
  return placement;
}

void Group::set_members(std::vector<std::shared_ptr<Member>> members, const std::function<void()>& change_rows) {
  std::vector<std::shared_ptr<Backend>> devices(members.size());
  std::ranges::transform(members, devices.begin(), [](const auto& member) { return member->index().backend(); });
  change_rows();
  static_cast<GroupBackend&>(*backend()).set_devices(std::move(devices));
  const bool own_ids = ids_.column() != nullptr || (mode_ == Mode::shards && !successive_);
  Numbering numbering = own_ids ? Numbering::either : Numbering::positions;
  for (const auto& member : members) numbering = std::max(numbering, member->index().engine().numbering());
  numbering_ = numbering;
  if (!members.empty()) set_metric(members.front()->index().metric());
  ++version_;
  const std::lock_guard lock(members_mutex_);
  members_.swap(members);
}

void Group::attach(std::unique_ptr<Index::OwnedSubIndex> hold, Origin origin) {
  const auto member = std::make_shared<Member>();
  member->hold = std::move(hold);
  const Engine& engine = member->index().engine();
  const char* noun = member_noun();
  require(members_.size() < kMaxMembers, "index has ", kMaxMembers, " ", noun, "s, which is the limit");
  require(engine.dim() == dim(), noun, " has ", engine.dim(), " dimensions; it must have ", dim());
  const Ivf* lists = layer_of<Ivf>(member->index());
  require(lists == nullptr || &lists->quantizer()->engine() != this, noun, " has the index itself as its quantizer");
  if (!members_.empty()) {
    require(engine.metric() == metric() && engine.metric_argument() == metric_argument(), noun, " has metric ",
            static_cast<int>(engine.metric()), "; it must have that of the others, ", static_cast<int>(metric()));
    require(engine.trained() == trained(), noun, engine.trained() ? " is" : " is not", " trained, unlike the others");
  }
  std::vector<std::shared_ptr<Member>> longer = members_;
  longer.push_back(member);
  if (mode_ == Mode::replicas && origin == Origin::caller && size_ > 0 && member->index().size() == size_) {
    drop_dead_rows();
    require_same_vectors(member->index());
  }
  set_members(std::move(longer), [&] {
    member->index().read([&](const Engine&) {
      member->checked_version = engine.version();
      if (mode_ == Mode::shards || members_.empty()) {
        member->placement = place_after(size_, ids_, engine, successive_);
        size_ += engine.size();
        return;
      }
      require(engine.size() == size_, "replica holds ", engine.size(), " vectors; it must hold the same ", size_);
      require(engine.numbering() == numbering() && engine.ids() == ids(), "replica must have the ids of the others");
      OwnIds unused(backend(), /*searchable=*/false);
      member->placement = place_after(0, unused, engine, /*successive=*/false);
    });
  });
}

void Group::detach(const Index& index) {
  std::vector<std::shared_ptr<Member>> others = members_;
  const auto found = std::ranges::find(others, &index, [](const auto& member) { return &member->index(); });
  require(found != others.end(), member_noun(), " is not in the index");
  const std::shared_ptr<Member> leaving = std::move(*found);
  others.erase(found);
  leaving->drop_dead_rows();
  set_members(others, [&] {
    if (leaving->placement.row_map.live() == 0 || (mode_ == Mode::replicas && !others.empty())) return;
    std::vector<uint32_t> mask(mask_words(size_));
    invert(mask, size_);
    leaving->placement.row_map.clear_positions_in(mask);
    drop_positions(mask, std::ranges::any_of(others, [](const auto& member) { return member->placement.labelled; }));
  });
}

void Group::set_successive(bool successive) {
  if (successive == successive_) return;
  drop_dead_rows();
  OwnIds ids(backend(), /*searchable=*/true);
  std::vector<Placement> placements;
  int64_t size = 0;
  for (const auto& member : members_) {
    member->index().read(
        [&](const Engine& engine) { placements.push_back(place_after(size, ids, engine, successive)); });
    size += member->index().size();
  }
  set_members(members_, [&] {
    for (size_t i = 0; i < placements.size(); ++i) members_[i]->placement = std::move(placements[i]);
    ids_ = std::move(ids);
    successive_ = successive;
  });
}

std::vector<Group::Picks> Group::pick(std::span<const int64_t> positions, bool all) const {
  std::vector<Picks> picks(members_.size());
  for (int64_t place = 0; place < std::ssize(positions); ++place) {
    for (size_t i = 0; i < members_.size(); ++i) {
      const std::optional<int64_t> row = members_[i]->placement.row_map.row_at(positions[place]);
      if (!row) continue;
      picks[i].places.push_back(place);
      picks[i].rows.push_back(*row);
      if (!all || mode_ == Mode::shards) break;
    }
  }
  return picks;
}

int Group::device() const {
  for (const auto& member : members()) {
    if (const int device = member->engine().device(); device != Backend::kCpu) return device;
  }
  return Backend::kCpu;
}

int Group::copies() const {
  const std::lock_guard lock(members_mutex_);
  return mode_ == Mode::replicas ? std::max(1, static_cast<int>(members_.size())) : 1;
}

Footprint Group::footprint(int64_t rows) const {
  const std::vector<std::shared_ptr<Index>> all = members();
  Footprint total;
  for (const auto& member : all) {
    const Footprint own = member->engine().footprint(mode_ == Mode::shards ? ceil_div(rows, all.size()) : rows);
    total = total + (member->engine().device() != Backend::kCpu ? own : Footprint{0, own.backend + own.host});
  }
  return numbering() == Numbering::ids ? total + IdList::footprint(*backend(), rows, /*searchable=*/true) : total;
}

size_t Group::code_bytes() const { return first_member()->engine().code_bytes(); }

bool Group::trained() const {
  const std::lock_guard lock(members_mutex_);
  return std::ranges::all_of(members_, [](const auto& member) { return member->index().engine().trained(); });
}

float Group::metric_argument() const {
  const std::lock_guard lock(members_mutex_);
  return members_.empty() ? 0 : members_.front()->index().engine().metric_argument();
}

bool Group::ranks_by_cosine() const {
  return std::ranges::any_of(members(), [](const auto& member) { return member->engine().ranks_by_cosine(); });
}

bool Group::results_depend_on_k() const {
  const std::lock_guard lock(members_mutex_);
  return std::ranges::any_of(members_,
                             [](const auto& member) { return member->index().engine().results_depend_on_k(); });
}

bool Group::set_parameter(std::string_view name, double value) const {
  bool applied = false;
  for (const auto& member : members()) applied |= member->engine().set_parameter(name, value);
  return applied;
}

}  // namespace nearside
