// The C API of libnearside_mpi.
#include "mpi/index.hpp"
#include "nearside/mpi.h"

using namespace nearside::mpi;

struct nearside_mpi_index {
  std::optional<Group> group;
  State state;
};

namespace {

thread_local Failure last_failure;

template <typename Body>
nearside_status guarded(Body body) noexcept {
  try {
    body();
    return NEARSIDE_OK;
  } catch (...) {
    last_failure = caught_failure();
    return last_failure.status;
  }
}

/// Runs body(group, state, options) as a collective call.
template <typename Body>
nearside_status run_collective(nearside_mpi_index* index, Call call, const nearside_call_options* given,
                               Body body) noexcept {
  return guarded([&] {
    require(index != nullptr, "index is NULL");
    index->group->run(call, Options::or_defaults(given), [&] { body(*index->group, index->state, Options(given)); });
  });
}

/// Creates an index from the State that build(group, options) returns. Sets `*p_index` only if all ranks succeed.
template <typename Build>
nearside_status open_index(nearside_mpi_index** p_index, MPI_Comm comm, Call call, const nearside_call_options* given,
                           Build build) noexcept {
  return guarded([&] {
    const Options waiting = Options::or_defaults(given);
    Group group(comm, waiting);
    std::unique_ptr<nearside_mpi_index> index;
    group.run(call, waiting, [&] {
      require(p_index != nullptr, "p_index is NULL");
      index = std::make_unique<nearside_mpi_index>();
      index->state = build(group, Options(given).since(waiting));
    });
    index->group.emplace(std::move(group));
    *p_index = index.release();
  });
}

}  // namespace

const char* nearside_mpi_last_error(void) { return last_failure.message.data(); }

nearside_status nearside_mpi_index_new(nearside_mpi_index** p_index, MPI_Comm comm, int d, const char* description,
                                       FaissMetricType metric, int device, FaissGpuResourcesProvider* resources) {
  return nearside_mpi_index_new_with_options(p_index, comm, d, description, metric, device, resources, nullptr);
}

nearside_status nearside_mpi_index_new_with_options(nearside_mpi_index** p_index, MPI_Comm comm, int d,
                                                    const char* description, FaissMetricType metric, int device,
                                                    FaissGpuResourcesProvider* resources,
                                                    const nearside_call_options* options) {
  return open_index(p_index, comm, Call::create, options, [&](Group& group, const Options& given) {
    given.require_time();
    return create(group, d, description, metric, {device, resources});
  });
}

void nearside_mpi_index_free(nearside_mpi_index* index) {
  guarded([&] {
    require(index == nullptr || !index->group->running(), "a callback cannot free the index of the call that runs it");
    delete index;
  });
}

idx_t nearside_mpi_index_ntotal(const nearside_mpi_index* index) { return index != nullptr ? index->state.total : 0; }

FaissIndex* nearside_mpi_index_shard(const nearside_mpi_index* index) {
  return index != nullptr && index->state.shard.trained() ? index->state.shard.get() : nullptr;
}

nearside_status nearside_mpi_index_train(nearside_mpi_index* index, idx_t n, const float* x,
                                         const nearside_call_options* options) {
  return run_collective(index, Call::train, options,
                        [&](Group& group, State& state, const Options& given) { train(group, state, n, x, given); });
}

nearside_status nearside_mpi_index_add(nearside_mpi_index* index, idx_t n, const void* x, const idx_t* ids,
                                       const nearside_call_options* options) {
  return run_collective(index, Call::add, options,
                        [&](Group& group, State& state, const Options& given) { add(group, state, n, x, ids, given); });
}

nearside_status nearside_mpi_index_remove(nearside_mpi_index* index, const FaissIDSelector* selector,
                                          size_t* p_removed) {
  return nearside_mpi_index_remove_with_options(index, selector, p_removed, nullptr);
}

nearside_status nearside_mpi_index_remove_with_options(nearside_mpi_index* index, const FaissIDSelector* selector,
                                                       size_t* p_removed, const nearside_call_options* options) {
  int64_t removed = 0;
  const nearside_status status = run_collective(
      index, Call::remove, options,
      [&](Group& group, State& state, const Options& given) { removed = remove(group, state, selector, given); });
  if (status == NEARSIDE_OK && p_removed != nullptr) *p_removed = removed;
  return status;
}

nearside_status nearside_mpi_index_search(nearside_mpi_index* index, int root, idx_t n, const void* x, idx_t k,
                                          float* distances, idx_t* labels, const nearside_call_options* options) {
  return run_collective(index, Call::search, options, [&](Group& group, State& state, const Options& given) {
    search(group, state, {root, n, x, k, distances, labels}, given);
  });
}

nearside_status nearside_mpi_index_search_documents(nearside_mpi_index* index, int root,
                                                    const nearside_document_queries* queries, idx_t k, float* scores,
                                                    idx_t* ids, const nearside_call_options* options) {
  return run_collective(index, Call::search_documents, options, [&](Group& group, State& state, const Options& given) {
    search_documents(group, state, root, queries, k, scores, ids, given);
  });
}

nearside_status nearside_mpi_index_save(nearside_mpi_index* index, const char* folder,
                                        const nearside_call_options* options) {
  return run_collective(index, Call::save, options,
                        [&](Group& group, State& state, const Options& given) { save(group, state, folder, given); });
}

nearside_status nearside_mpi_index_load(nearside_mpi_index** p_index, MPI_Comm comm, const char* folder, int device,
                                        FaissGpuResourcesProvider* resources, const nearside_call_options* options) {
  return open_index(p_index, comm, Call::load, options, [&](Group& group, const Options& given) {
    return load(group, folder, {device, resources}, given);
  });
}
