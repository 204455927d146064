// Who is in a group, and what it takes over from its members.
#include <algorithm>

#include "core/base/parallel.hpp"
#include "core/groups/group.hpp"
#include "core/indexes/ivf.hpp"

namespace nearside {

Group::Group(std::shared_ptr<Backend> host, int dim, Mode mode, bool successive)
    : Engine(std::make_shared<GroupBackend>(std::move(host)), dim, Metric::l2),
      mode_(mode),
      successive_(successive),
      ids_(backend()) {
  ids_.keep_table(true);
}

Group::Group(const Group& other)
    : Engine(other),
      mode_(other.mode_),
      successive_(other.successive_),
      numbering_(other.numbering_),
      members_(other.members_),
      devices_(other.devices_),
      ids_(other.ids_),
      choice_mutex_(other.choice_mutex_) {
  frozen_.reserve(members_.size());
  for (size_t i = 0; i < members_.size(); ++i) {
    frozen_.push_back(other.hold(i));
    if (other.frozen_.empty()) members_[i].link->current_snapshot = serial();
  }
}

void Group::restore(const Engine& snapshot) noexcept {
  const auto& earlier = static_cast<const Group&>(snapshot);
  successive_ = earlier.successive_;
  numbering_ = earlier.numbering_;
  ids_ = earlier.ids_;
  devices_ = earlier.devices_;
  static_cast<GroupBackend&>(*backend()).set_devices(devices_);
  set_metric(earlier.metric());
  const std::lock_guard lock(members_mutex_);
  members_ = earlier.members_;  // The list never gives up room, so this takes none.
  for (const Member& member : members_) member.link->current_snapshot = earlier.serial();
}

std::vector<std::shared_ptr<Index>> Group::members() const {
  const std::lock_guard lock(members_mutex_);
  std::vector<std::shared_ptr<Index>> indexes(members_.size());
  std::ranges::transform(members_, indexes.begin(), [](const Member& member) { return member.link->hold.index(); });
  return indexes;
}

std::shared_ptr<Index> Group::first_member() const {
  const std::lock_guard lock(members_mutex_);
  require(!members_.empty(), "index has no ", member_noun(), " yet; add one first");
  return members_.front().link->hold.index();
}

template <typename Test>
bool Group::any_member(Test test) const {
  const std::lock_guard lock(members_mutex_);
  return std::ranges::any_of(members_, [&](const Member& member) { return test(member.index().engine()); });
}

void Group::require_ids_unchanged() const {
  for (size_t i = 0; i < members_.size(); ++i) {
    const Member& member = members_[i];
    if (!member.placement.labelled || member.index().engine().id_reloads() == member.link->checked_reloads) continue;
    if (frozen_.empty()) {
      hold(i).read([&](const Engine& engine) { require_ids_unchanged(i, engine); });
      continue;
    }
    // The member's snapshot may be older than the ids that the caller wrote.
    member.index().read([&](const Engine& engine) {
      if (member.link->current_snapshot == serial()) require_ids_unchanged(i, engine);
    });
  }
}

void Group::require_ids_unchanged(size_t number, const Engine& engine) const {
  const Member& member = members_[number];
  const std::vector<int64_t> keys = member.placement.rows.group_keys();
  const std::vector<int64_t> own = engine.ids().ids_from(0, engine.size());
  for (size_t row = 0; row < own.size(); ++row) {
    const int64_t id = member.placement.own_id(ids_.id_of(keys[row]));
    require(own[row] == id, "id ", id, " of ", member_noun(), " ", number, " was changed to ", own[row],
            " through its own handle; change it back, or remove the ", member_noun(), " and add it again");
  }
  member.link->checked_reloads = engine.id_reloads();
}

void Group::for_each_member(const std::function<void(size_t)>& task) const {
  parallel_for(std::ssize(members_), [&](int64_t number) { task(static_cast<size_t>(number)); });
}

Group::Placement Group::place_after(RowIds& ids, const Engine& member, bool successive) {
  const int64_t size = ids.size();
  const int64_t count = member.size();
  const bool has_ids = member.ids().values() != nullptr;
  require_room(size, count);
  Placement placement;
  placement.shift = successive ? size : 0;
  if (successive && !has_ids && ids.values() != nullptr) {
    const std::vector<int64_t> keys = ids.find(run_of(size, count));
    const bool in_use = std::ranges::any_of(keys, [](int64_t key) { return key != kNotFound; });
    if (in_use) placement.shift = ids.unused(count).front();
  }
  placement.labelled = has_ids || member.numbering() >= (successive ? Numbering::ids : Numbering::either);
  placement.rows.append(ids.keys().end(), count);
  std::vector<int64_t> shifted = member.ids().ids_from(0, has_ids || placement.shift != size ? count : 0);
  for (int64_t& id : shifted) {
    const int64_t own = id;
    require(!__builtin_add_overflow(own, placement.shift, &id), "id ", own, " plus ", placement.shift, " overflows");
  }
  ids.append(count, shifted);
  return placement;
}

void Group::add_member(Member member) {
  const std::lock_guard lock(members_mutex_);
  members_.push_back(std::move(member));
}

void Group::follow_members() {
  std::vector<std::shared_ptr<Backend>> devices(members_.size());
  std::ranges::transform(members_, devices.begin(), [](const Member& member) { return member.index().backend(); });
  devices_ = std::make_shared<const std::vector<std::shared_ptr<Backend>>>(std::move(devices));
  static_cast<GroupBackend&>(*backend()).set_devices(devices_);
  const bool own_ids = ids_.values() != nullptr || (mode_ == Mode::shards && !successive_);
  Numbering numbering = own_ids ? Numbering::either : Numbering::positions;
  for (const Member& member : members_) numbering = std::max(numbering, member.index().engine().numbering());
  numbering_ = numbering;
  if (!members_.empty()) set_metric(members_.front().index().metric());
}

void Group::attach(std::shared_ptr<Link> link, Origin origin) {
  const std::shared_ptr<const Engine> engine = link->hold.index()->snapshot();
  const char* noun = member_noun();
  require(members_.size() < kMaxMembers, "index has ", kMaxMembers, " ", noun, "s, which is the limit");
  require(engine->dim() == dim(), noun, " has ", engine->dim(), " dimensions; it must have ", dim());
  const Ivf* lists = layer_of<Ivf>(*link->hold.index());
  require(lists == nullptr || &lists->quantizer()->engine() != this, noun, " has the index itself as its quantizer");
  if (!members_.empty()) {
    require(engine->metric() == metric() && engine->metric_argument() == metric_argument(), noun, " has metric ",
            static_cast<int>(engine->metric()), "; it must have that of the others, ", static_cast<int>(metric()));
    require(engine->trained() == trained(), noun, engine->trained() ? " is" : " is not", " trained, unlike the others");
  }
  Member member{std::move(link), {}};
  if (mode_ == Mode::shards || members_.empty()) {
    const int64_t first_key = ids_.keys().end();
    member.placement = place_after(ids_, *engine, successive_);
    if (ids_.values() != nullptr) notice_documents({ids_.values() + first_key, ids_.values() + ids_.keys().end()});
  } else {
    require(engine->size() == size(), "replica holds ", engine->size(), " vectors; it must hold the same ", size());
    if (origin == Origin::caller && size() > 0) {
      require_ids_unchanged();
      require_same_vectors(*engine);
    }
    const bool positions = engine->ids().values() == nullptr && ids_.values() == nullptr;
    require(engine->numbering() == numbering() &&
                (positions || engine->ids().ids_from(0, size()) == ids_.ids_from(0, size())),
            "replica must have the ids of the others");
    compact();
    member.placement.labelled = engine->ids().values() != nullptr || engine->numbering() != Numbering::positions;
    member.placement.rows.append(0, size());
  }
  add_member(std::move(member));
  follow_members();
}

std::shared_ptr<Group::Link> Group::detach(const Index& index) {
  const auto found = std::ranges::find(members_, &index, [](const Member& member) { return &member.index(); });
  require(found != members_.end(), member_noun(), " is not in the index");
  const bool takes_rows = mode_ == Mode::shards || members_.size() == 1;
  const std::vector<int64_t> keys = takes_rows ? found->placement.rows.group_keys() : std::vector<int64_t>();
  std::shared_ptr<Link> link = found->link;
  link->current_snapshot = 0;
  {
    const std::lock_guard lock(members_mutex_);
    members_.erase(found);
  }
  if (!keys.empty()) {
    const bool keep = std::ranges::any_of(members_, [](const Member& member) { return member.placement.labelled; });
    ids_.erase(keys, keep ? IdPolicy::keep_ids : IdPolicy::renumber);
  }
  follow_members();
  return link;
}

void Group::set_successive(bool successive) {
  if (successive == successive_) return;
  require_ids_unchanged();
  ids_.clear();
  for (Member& member : members_) member.placement = place_after(ids_, member.index().engine(), successive);
  successive_ = successive;
  follow_members();
}

std::vector<Group::Picks> Group::pick(std::span<const int64_t> keys, bool all) const {
  std::vector<Picks> picks(members_.size());
  for (int64_t place = 0; place < std::ssize(keys); ++place) {
    for (size_t i = 0; i < members_.size(); ++i) {
      const std::optional<int64_t> slot = members_[i].placement.rows.find(keys[place]);
      if (!slot) continue;
      picks[i].places.push_back(place);
      picks[i].slots.push_back(*slot);
      if (!all || mode_ == Mode::shards) break;
    }
  }
  return picks;
}

std::vector<int64_t> Group::member_keys(size_t number, const Picks& picks, const Engine& engine) const {
  std::vector<int64_t> keys = picks.slots;
  for (int64_t& key : keys) key = members_[number].placement.rows.member_key(key, engine.ids().keys());
  return keys;
}

int Group::device() const {
  int device = Backend::kCpu;
  any_member([&](const Engine& engine) { return (device = engine.device()) != Backend::kCpu; });
  return device;
}

int Group::copies() const {
  const std::lock_guard lock(members_mutex_);
  return mode_ == Mode::replicas ? std::max(1, static_cast<int>(members_.size())) : 1;
}

Footprint Group::footprint(int64_t rows) const {
  const auto on_host = [](const Footprint& own) { return Footprint{0, own.backend + own.host}; };
  const std::vector<std::shared_ptr<Index>> all = members();
  // Even an IDMap's ids are stored only from the first that is not a position.
  Footprint total = on_host(RowIds::footprint(*backend(), rows, /*stored=*/false, /*with_table=*/false));
  if (numbering() == Numbering::ids)
    total = total + on_host(RowIds::footprint(*backend(), rows, /*stored=*/true, /*with_table=*/true));
  for (const auto& member : all) {
    const Footprint own = member->engine().footprint(mode_ == Mode::shards ? ceil_div(rows, all.size()) : rows);
    total = total + (member->engine().device() != Backend::kCpu ? own : on_host(own));
  }
  return total;
}

size_t Group::code_bytes() const { return first_member()->engine().code_bytes(); }

bool Group::trained() const {
  return !any_member([](const Engine& engine) { return !engine.trained(); });
}

float Group::metric_argument() const {
  const std::lock_guard lock(members_mutex_);
  return members_.empty() ? 0 : members_.front().index().engine().metric_argument();
}

bool Group::ranks_by_cosine() const {
  return any_member([](const Engine& engine) { return engine.ranks_by_cosine(); });
}

bool Group::results_depend_on_k() const {
  return any_member([](const Engine& engine) { return engine.results_depend_on_k(); });
}

bool Group::finds_ids() const {
  return !any_member([](const Engine& engine) { return !engine.finds_ids(); });
}

bool Group::set_parameter(std::string_view name, double value) const {
  bool applied = false;
  for (const auto& member : members()) applied |= member->engine().set_parameter(name, value);
  return applied;
}

StoreStatistics Group::statistics() const {
  StoreStatistics total;
  for (size_t i = 0; i < members_.size(); ++i) {
    hold(i).read([&](const Engine& engine) { total = total + engine.statistics(); });
  }
  return total;
}

}  // namespace nearside
