// Reading a group: searches, and vectors by id.
#include <algorithm>
#include <map>

#include "core/backend/backend_memory.hpp"
#include "core/backend/host_copy.hpp"
#include "core/backend/host_results.hpp"
#include "core/backend/row_source.hpp"
#include "core/base/parallel.hpp"
#include "core/groups/group.hpp"
#include "core/groups/merge.hpp"
#include "core/ids/id_table.hpp"
#include "core/ids/masks.hpp"

namespace nearside {
namespace {

/// Fewer queries than this do not keep a GPU busy, so they are not divided among replicas.
constexpr int64_t kMinQueriesPerReplica = 1'024;

}  // namespace

class Group::MemberMasks {
 public:
  MemberMasks(const Member& member, const Search& search) {
    const ShardRowMap& row_map = member.placement.row_map;
    const bool dead_rows = member.has_dead_rows();
    masks_.resize(std::max<size_t>(search.masks.size(), dead_rows ? 1 : 0));
    for (size_t query = 0; query < masks_.size(); ++query) {
      const uint32_t* positions = host_mask(search, static_cast<int64_t>(query));
      if (positions == nullptr && !dead_rows) continue;
      std::vector<uint32_t>& words = words_[positions];
      if (words.empty()) words = row_map.rows_among(positions, member.index().size());
      masks_[query].host = words.data();
    }
  }

  std::span<const RowMask> span() const { return masks_; }

 private:
  std::map<const uint32_t*, std::vector<uint32_t>> words_;
  std::vector<RowMask> masks_;
};

bool Group::Member::has_dead_rows_called(std::span<const int64_t> keys) const {
  const IdView own = index().engine().ids();
  if (own.values == nullptr || !has_dead_rows()) return false;
  const std::vector<uint32_t> live = placement.row_map.rows_among(nullptr, own.count);
  const IdSet wanted(keys);
  for (int64_t row = 0; row < own.count; ++row) {
    if (!has_position(live.data(), row) && wanted.find(own.values[row]) >= 0) return true;
  }
  return false;
}

void Group::search_member(const Member& member, const Search& search) {
  const MemberMasks masks(member, search);
  Search own = search;
  own.masks = masks.span();
  member.index().read([&](const Engine& engine) { engine.search(own); }, search.options.deadline);
  for (int64_t& label : std::span(search.labels, search.queries.count * search.k)) {
    if (label >= 0) label = member.placement.row_map.position_of(label);
  }
}

void Group::search_shards(const Search& search) const {
  const int64_t results = search.queries.count * search.k;
  std::vector<const Member*> filled;
  for (const auto& member : members_) {
    if (member->placement.row_map.live() > 0) filled.push_back(member.get());
  }
  const Temporary<float> distances(*backend(), filled.size() * results);
  const Temporary<int64_t> labels(*backend(), filled.size() * results);
  std::vector<ResultRows> parts(filled.size());
  parallel_for(std::ssize(filled), [&](int64_t i) {
    Search own = search;
    own.distances = distances.data() + i * results;
    own.labels = labels.data() + i * results;
    search_member(*filled[i], own);
    parts[i] = {own.distances, own.labels};
  });
  merge_results(metric(), search.queries.count, search.k, parts, search.distances, search.labels);
}

void Group::search_replicas(const Search& search) const {
  struct Turn {
    const Member* member;
    int64_t queries;
    ~Turn() { member->queries -= queries; }
  };
  const auto take_turn = [&](int64_t queries) {
    const std::lock_guard lock(choice_mutex_);
    const auto& idlest = *std::ranges::min_element(members_, {}, [](const auto& each) { return each->queries.load(); });
    idlest->queries += queries;
    return Turn{idlest.get(), queries};
  };
  const int64_t count = search.queries.count;
  const int64_t pieces = std::clamp<int64_t>(count / kMinQueriesPerReplica, 1, std::ssize(members_));
  parallel_for(pieces, [&](int64_t piece) {
    const int64_t first = count * piece / pieces;
    const Search own = search.slice(first, count * (piece + 1) / pieces - first);
    search_member(*take_turn(own.queries.count).member, own);
  });
}

void Group::search(const Search& search) const {
  require_whole();
  const int64_t* names = search.by_position ? nullptr : search.host_ids != nullptr ? search.host_ids : ids().values;
  const size_t query_bytes = std::max(search.queries.stride / 4, (sizeof(float) + sizeof(int64_t)) * search.k);
  for_each_chunk(search.queries.count, query_bytes, [&](int64_t first, int64_t count) {
    Search here = search.slice(first, count);
    here.by_position = true;
    here.ids = nullptr;
    here.host_ids = nullptr;
    here.options.stream.reset();  // The arrays are on the host, and the members may be on several GPUs.
    here.options.check_deadline();
    if (mode_ == Mode::replicas && size_ > 0) {
      search_replicas(here);
    } else {
      search_shards(here);
    }
    name_positions(here, names);
  });
}

void Group::reconstruct(std::span<const int64_t> ids, float* out) const {
  require_whole();
  const size_t row_bytes = sizeof(float) * dim();
  for_each_chunk(std::ssize(ids), row_bytes, [&](int64_t first, int64_t count) {
    const std::span<const int64_t> wanted = ids.subspan(first, count);
    const IdColumn* column = ids_.column();
    for (const int64_t id : wanted.first(column == nullptr ? count : 0)) require_position(id);
    const std::vector<Picks> picks = pick(column != nullptr ? column->require_all(wanted) : wanted, /*all=*/false);
    for_each_member([&](size_t i) {
      const Member& member = *members_[i];
      const Picks& own = picks[i];
      if (own.rows.empty()) return;
      std::vector<int64_t> keys(own.rows.size());
      for (size_t j = 0; j < keys.size(); ++j) keys[j] = member.key(wanted[own.places[j]], own.rows[j]);
      if (member.has_dead_rows_called(keys)) {
        fail(Status::busy, "a ", member_noun(), " has yet to drop a vector with the same id; trim the index first");
      }
      std::vector<float> values(keys.size() * dim());
      member.index().read([&](const Engine& engine) { engine.reconstruct(keys, values.data()); });
      for (size_t j = 0; j < keys.size(); ++j) {
        std::copy_n(&values[j * dim()], dim(), out + (first + own.places[j]) * dim());
      }
    });
  });
}

Records Group::read_records(std::span<const int64_t> positions) const {
  require_whole();
  const std::vector<Picks> picks = pick(positions, /*all=*/false);
  std::vector<Records> parts(members_.size());
  std::vector<std::span<const uint8_t>> in_order(positions.size());
  for_each_member([&](size_t i) {
    if (picks[i].rows.empty()) return;
    members_[i]->index().read([&](const Engine& engine) { parts[i] = engine.read_records(picks[i].rows); });
    for (int64_t j = 0; j < parts[i].count(); ++j) in_order[picks[i].places[j]] = parts[i][j];
  });
  Records records;
  for (const std::span<const uint8_t> record : in_order) records.push_back(record);
  return records;
}

void Group::encode(const RowSource& rows, uint8_t* codes) const {
  const std::shared_ptr<Index> member = first_member();
  if (const Rows* given = rows.direct()) {
    return member->read([&](const Engine& engine) { engine.encode(*given, codes); });
  }
  rows.for_each(*backend(), 0, RowSource::NotFinite::refuse, {},
                [&](int64_t first, const Dense& chunk) { encode(chunk.rows(), codes + first * code_bytes()); });
}

void Group::decode(const uint8_t* codes, int64_t count, float* out) const {
  first_member()->read([&](const Engine& engine) { engine.decode(codes, count, out); });
}

}  // namespace nearside
