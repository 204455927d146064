// Reading a group: searches, and vectors by id.
#include <algorithm>
#include <map>

#include "core/backend/backend_memory.hpp"
#include "core/backend/host_results.hpp"
#include "core/backend/row_source.hpp"
#include "core/base/parallel.hpp"
#include "core/groups/group.hpp"
#include "core/groups/merge.hpp"

namespace nearside {
namespace {

/// Fewer queries than this do not keep a GPU busy, so they are not divided among replicas.
constexpr int64_t kMinQueriesPerReplica = 1'024;

}  // namespace

std::vector<std::pair<const Engine*, const ShardRowMap*>> Group::member_snapshots() const {
  require_ids_unchanged();
  std::vector<std::pair<const Engine*, const ShardRowMap*>> all;
  all.reserve(members_.size());
  for (size_t i = 0; i < members_.size(); ++i) all.emplace_back(hold(i).operator->(), &members_[i].placement.rows);
  return all;
}

void Group::search_member(size_t number, const Search& search) const {
  const ShardRowMap& rows = members_[number].placement.rows;
  hold(number).read([&](const Engine& engine) {
    const RowKeys& keys = engine.ids().keys();
    std::map<const uint32_t*, std::vector<uint32_t>> translated;
    std::vector<RowMask> masks(search.masks.size());
    for (int64_t query = 0; query < std::ssize(masks); ++query) {
      const uint32_t* mask = host_mask(search, query);
      if (mask == nullptr) continue;
      std::vector<uint32_t>& words = translated[mask];
      if (words.empty()) words = rows.member_mask(mask, keys);
      masks[query].host = words.data();
      if (masks.size() == 1) masks[query].selected = count_members(words);
    }
    Search own = search;
    own.masks = masks;
    own.note_host_arrays();
    engine.search(own);
    relabel(own, [&](int64_t key) { return rows.group_key(key, keys); });
  });
}

void Group::search_shards(const Search& search) const {
  const int64_t results = search.queries.count * search.k;
  std::vector<size_t> filled;
  for (size_t i = 0; i < members_.size(); ++i) {
    if (members_[i].placement.rows.live() > 0) filled.push_back(i);
  }
  const Temporary<float> distances(*backend(), filled.size() * results);
  const Temporary<int64_t> labels(*backend(), filled.size() * results);
  std::vector<ResultRows> parts(filled.size());
  parallel_for(std::ssize(filled), [&](int64_t i) {
    Search own = search;
    own.distances = distances.data() + i * results;
    own.labels = labels.data() + i * results;
    search_member(filled[i], own);
    parts[i] = {own.distances, own.labels};
  });
  merge_results(metric(), search.queries.count, search.k, parts, search.distances, search.labels);
}

void Group::search_replicas(const Search& search) const {
  struct Turn {
    size_t number;
    Link& link;
    int64_t queries;
    ~Turn() { link.queries -= queries; }
  };
  const auto take_turn = [&](int64_t queries) {
    const std::lock_guard lock(*choice_mutex_);
    const auto idlest =
        std::ranges::min_element(members_, {}, [](const Member& each) { return each.link->queries.load(); });
    idlest->link->queries += queries;
    return Turn{static_cast<size_t>(idlest - members_.begin()), *idlest->link, queries};
  };
  const int64_t count = search.queries.count;
  const int64_t pieces = std::clamp<int64_t>(count / kMinQueriesPerReplica, 1, std::ssize(members_));
  parallel_for(pieces, [&](int64_t piece) {
    const int64_t first = count * piece / pieces;
    const Search own = search.slice(first, count * (piece + 1) / pieces - first);
    search_member(take_turn(own.queries.count).number, own);
  });
}

void Group::search(const Search& search) const {
  require_ids_unchanged();
  const size_t query_bytes = std::max(search.queries.stride / 4, (sizeof(float) + sizeof(int64_t)) * search.k);
  for_each_chunk(search.queries.count, query_bytes, [&](int64_t first, int64_t count) {
    Search here = search.slice(first, count);
    here.label_kind = Labels::keys;
    here.naming = {};
    here.host_ids = nullptr;
    here.options.stream.reset();  // The arrays are on the host, and the members may be on several GPUs.
    here.options.check_deadline();
    if (mode_ == Mode::replicas && size() > 0) {
      search_replicas(here);
    } else {
      search_shards(here);
    }
    relabel(here, [&](uint32_t key) {
      if (search.label_kind == Labels::keys) return search.naming(key);
      return search.label_kind == Labels::ids ? ids_.id_of(key) : ids_.keys().position_of(key);
    });
  });
}

void Group::read(std::span<const int64_t> keys, float* out) const {
  require_ids_unchanged();
  for_each_chunk(std::ssize(keys), sizeof(float) * dim(), [&](int64_t first, int64_t count) {
    const std::vector<Picks> picks = pick(keys.subspan(first, count), /*all=*/false);
    for_each_member([&](size_t i) {
      const std::vector<int64_t>& places = picks[i].places;
      if (places.empty()) return;
      std::vector<float> values(places.size() * dim());
      hold(i).read([&](const Engine& engine) { engine.read(member_keys(i, picks[i], engine), values.data()); });
      for (size_t j = 0; j < places.size(); ++j)
        std::copy_n(&values[j * dim()], dim(), out + (first + places[j]) * dim());
    });
  });
}

Records Group::read_records(std::span<const int64_t> keys) const {
  require_ids_unchanged();
  const std::vector<Picks> picks = pick(keys, /*all=*/false);
  std::vector<Records> parts(members_.size());
  std::vector<std::span<const uint8_t>> in_order(keys.size());
  for_each_member([&](size_t i) {
    if (picks[i].places.empty()) return;
    hold(i).read([&](const Engine& engine) { parts[i] = engine.read_records(member_keys(i, picks[i], engine)); });
    for (int64_t j = 0; j < parts[i].count(); ++j) in_order[picks[i].places[j]] = parts[i][j];
  });
  Records records;
  for (const std::span<const uint8_t> record : in_order) records.push_back(record);
  return records;
}

void Group::encode(const RowSource& rows, uint8_t* codes) const {
  const std::shared_ptr<const Engine> member = first_member()->snapshot();
  if (const Rows* given = rows.direct()) return member->encode(*given, codes);
  rows.for_each(*backend(), 0, RowSource::NotFinite::refuse, {},
                [&](int64_t first, const Dense& chunk) { member->encode(chunk.rows(), codes + first * code_bytes()); });
}

void Group::decode(const uint8_t* codes, int64_t count, float* out) const {
  first_member()->snapshot()->decode(codes, count, out);
}

}  // namespace nearside
