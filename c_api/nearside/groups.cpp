// Shards and replicas, under both families of names.

#include "c_api/support/arguments.hpp"
#include "c_api/support/placement.hpp"
#include "core/backend/caller_arrays.hpp"
#include "core/groups/group.hpp"
#include "core/groups/merge.hpp"
#include "nearside/shards.h"

using namespace nearside;
using namespace nearside::c_api;

namespace {

constexpr Group::Mode kShards = Group::Mode::shards;
constexpr Group::Mode kReplicas = Group::Mode::replicas;
constexpr size_t kMaxMergedParts = 65'536;

IndexHandle& unwrap_group(Group::Mode mode, const FaissIndex* index) {
  auto& handle = unwrap<IndexHandle>(index, "index");
  const auto* group = engine_as<Group>(index);
  require(group != nullptr && group->mode() == mode, "index is not an Index", mode == kShards ? "Shards" : "Replicas");
  return handle;
}

int new_group(Group::Mode mode, FaissIndex** p_index, idx_t d, bool successive) {
  return construct(p_index, "p_index", [&] {
    const int dim = checked_dim(d);
    return new IndexHandle(index_of<Group>(make_backend(Backend::kCpu, nullptr), dim, mode, successive));
  });
}

int add_member(Group::Mode mode, FaissIndex* index, FaissIndex* member) {
  return guarded([&] {
    IndexHandle& group = unwrap_group(mode, index);
    auto& joining = unwrap<IndexHandle>(member, mode == kShards ? "shard" : "replica");
    require(&joining != &group, "an index cannot go inside itself");
    // Before the group's lock, so that two groups that take each other in are refused and do not wait.
    auto link = std::make_shared<Group::Link>(joining.index);
    const std::lock_guard lock(group.members_mutex);
    group.members.reserve(group.members.size() + 1);
    group.index->change(
        {}, [&](Engine& engine) { static_cast<Group&>(engine).attach(std::move(link), Group::Origin::caller); });
    group.members.push_back(&joining);
  });
}

int remove_member(Group::Mode mode, FaissIndex* index, FaissIndex* member) {
  return guarded([&] {
    IndexHandle& group = unwrap_group(mode, index);
    auto& leaving = unwrap<IndexHandle>(member, mode == kShards ? "shard" : "replica");
    const std::lock_guard lock(group.members_mutex);
    std::shared_ptr<Group::Link> link;
    group.index->change({}, [&](Engine& engine) { link = static_cast<Group&>(engine).detach(*leaving.index); });
    leaving.index->disown();
    std::erase(group.members, &leaving);
    if (group.owns_inner) delete &leaving;
  });
}

FaissIndex* member_at(Group::Mode mode, FaissIndex* index, int i) {
  return guarded_value([&] {
    IndexHandle& group = unwrap_group(mode, index);
    const std::lock_guard lock(group.members_mutex);
    require(i >= 0 && i < std::ssize(group.members), "i is ", i, "; the index has ", group.members.size(), " members");
    return wrap<FaissIndex>(group.members[i]);
  });
}

int owns_members(Group::Mode mode, const FaissIndex* index) {
  return guarded_value([&] { return unwrap_group(mode, index).owns_inner ? 1 : 0; });
}

void set_owns_members(Group::Mode mode, FaissIndex* index, int owns) {
  guarded([&] { unwrap_group(mode, index).owns_inner = owns != 0; });
}

/// Whether two arrays of `count` elements share a byte. A null one has none.
template <typename A, typename B>
bool overlap(const A* a, const B* b, int64_t count) {
  const std::less<const void*> before;
  return a != nullptr && b != nullptr && before(a, b + count) && before(b, a + count);
}

}  // namespace

int faiss_IndexShards_new(FaissIndexShards** p_index, idx_t d) { return new_group(kShards, p_index, d, true); }
int faiss_IndexReplicas_new(FaissIndexReplicas** p_index, idx_t d) { return new_group(kReplicas, p_index, d, false); }

int faiss_IndexShards_new_with_options(FaissIndexShards** p_index, idx_t d, int /*threaded*/, int successive_ids) {
  return new_group(kShards, p_index, d, successive_ids != 0);
}

int faiss_IndexReplicas_new_with_options(FaissIndexReplicas** p_index, idx_t d, int /*threaded*/) {
  return faiss_IndexReplicas_new(p_index, d);
}

void faiss_IndexShards_free(FaissIndexShards* obj) { faiss_Index_free(obj); }
void faiss_IndexReplicas_free(FaissIndexReplicas* obj) { faiss_Index_free(obj); }

int faiss_IndexShards_own_indices(const FaissIndexShards* index) { return owns_members(kShards, index); }
int faiss_IndexReplicas_own_fields(const FaissIndexReplicas* index) { return owns_members(kReplicas, index); }

void faiss_IndexShards_set_own_indices(FaissIndexShards* index, int own_indices) {
  set_owns_members(kShards, index, own_indices);
}

void faiss_IndexReplicas_set_own_fields(FaissIndexReplicas* index, int own_fields) {
  set_owns_members(kReplicas, index, own_fields);
}

int faiss_IndexShards_successive_ids(const FaissIndexShards* index) {
  return guarded_value(
      [&] { return static_cast<const Group&>(unwrap_group(kShards, index).index->engine()).successive() ? 1 : 0; });
}

void faiss_IndexShards_set_successive_ids(FaissIndexShards* index, int successive_ids) {
  guarded([&] {
    unwrap_group(kShards, index).index->change({}, [&](Engine& engine) {
      static_cast<Group&>(engine).set_successive(successive_ids != 0);
    });
  });
}

int faiss_IndexShards_add_shard(FaissIndexShards* index, FaissIndex* shard) {
  return add_member(kShards, index, shard);
}

int faiss_IndexReplicas_add_replica(FaissIndexReplicas* index, FaissIndex* replica) {
  return add_member(kReplicas, index, replica);
}

int faiss_IndexShards_remove_shard(FaissIndexShards* index, FaissIndex* shard) {
  return remove_member(kShards, index, shard);
}

int faiss_IndexReplicas_remove_replica(FaissIndexReplicas* index, FaissIndex* replica) {
  return remove_member(kReplicas, index, replica);
}

FaissIndex* faiss_IndexShards_at(FaissIndexShards* index, int i) { return member_at(kShards, index, i); }
FaissIndex* faiss_IndexReplicas_at(FaissIndexReplicas* index, int i) { return member_at(kReplicas, index, i); }

nearside_status nearside_index_distribute(FaissIndex** p_index, const FaissIndex* source, int layout, size_t count,
                                          const int* devices, FaissGpuResourcesProvider* const* resources) {
  return construct_status(p_index, "p_index", [&] {
    const Index& whole = unwrap_index(source, "source");
    require(layout == NEARSIDE_SHARDS || layout == NEARSIDE_REPLICAS, "layout is ", layout,
            "; it must be NEARSIDE_SHARDS (0) or NEARSIDE_REPLICAS (1)");
    checked_range(count, 1, kMaxMembers, "count");
    return new IndexHandle(distributed(whole, layout == NEARSIDE_SHARDS, {checked_array(devices, 1, "devices"), count},
                                       resources, /*float16=*/false));
  });
}

nearside_status nearside_index_member_count(const FaissIndex* index, size_t* p_count) {
  return guarded_status([&] {
    const Index& self = unwrap_index(index);
    pointee(p_count, "p_count") = self.engine().members().size();
  });
}

nearside_status nearside_merge_results(FaissMetricType metric, idx_t n, idx_t k, size_t parts,
                                       const float* const* distances, const idx_t* const* labels,
                                       float* merged_distances, idx_t* merged_labels) {
  return guarded_status([&] {
    const Metric measure = checked_metric(metric);
    const int64_t results = checked_count(n) * checked_k(k);
    require(parts <= kMaxMergedParts, "parts is ", parts, "; the limit is ", kMaxMergedParts);
    std::vector<ResultRows> given(parts);
    checked_array(distances, std::ssize(given), "distances");
    checked_array(labels, std::ssize(given), "labels");
    checked_array(merged_labels, results, "merged_labels");
    checked_array(merged_distances, merged_distances != nullptr ? results : 0, "merged_distances");
    const auto overlaps_output = [&](const auto* array) {
      return overlap(array, merged_labels, results) || overlap(array, merged_distances, results);
    };
    require(!overlap(merged_labels, merged_distances, results), "merged_labels and merged_distances must not overlap");
    const std::shared_ptr<Backend> host = make_backend(Backend::kCpu, nullptr);
    CallerArrays arrays(*host);
    for (size_t i = 0; i < parts; ++i) {
      given[i] = {arrays.input(checked_array(distances[i], results, "an entry of distances"), results),
                  arrays.input(checked_array(labels[i], results, "an entry of labels"), results)};
      require(!overlaps_output(distances[i]) && !overlaps_output(labels[i]), "part ", i,
              " and an output must not overlap");
    }
    float* out_distances = arrays.output(merged_distances, results);
    idx_t* out_labels = arrays.output(merged_labels, results);
    arrays.run([&](const CallOptions& /*options*/) {
      require_best_first(measure, n, k, given);
      merge_results(measure, n, k, given, out_distances, out_labels);
    });
  });
}
