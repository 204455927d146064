// The state behind a nearside_mpi_index, and its collective operations. Each runs within Group::run().
#pragma once

#include "mpi/group.hpp"
#include "mpi/options.hpp"
#include "mpi/shard.hpp"

namespace nearside::mpi {

/// Search results, row-major with k entries per query.
struct Results {
  std::vector<float> distances;
  std::vector<idx_t> labels;
};

/// Search buffers, kept between calls to avoid page faults.
struct SearchWorkspace {
  std::array<std::vector<std::byte>, 2> queries;  ///< Double-buffered by batch, as is `found`.
  std::array<Results, 2> found;
  Results received;                    ///< Every shard's results, for this rank's share of a batch.
  Results merged;                      ///< The top k of `received`.
  std::vector<float> spare_distances;  ///< Receives the distances if the root passes NULL.
};

/// One rank's state of an index. Only `shard`, `place` and `workspace` differ between ranks.
struct State {
  Shard shard;
  Place place;
  std::string description;  ///< Factory string without IDMap. Empty after a load, which needs no training.
  int64_t total = 0;
  idx_t largest_id = -1;  ///< The largest id ever added, including removed ones.
  SearchWorkspace workspace;
  bool has_whole_documents = false;  ///< Whether it is known that no id is on two ranks.
};

struct Queries {
  int root;
  int64_t count;
  const void* rows;
  int64_t k;
  float* distances;
  idx_t* labels;
};

State create(Group& group, int dim, const char* description, FaissMetricType metric, const Place& place);
void train(Group& group, State& state, int64_t count, const float* rows, const Options& options);

void add(Group& group, State& state, int64_t count, const void* rows, const idx_t* ids, const Options& options);
int64_t remove(Group& group, State& state, const FaissIDSelector* selector, const Options& options);

void search(Group& group, State& state, const Queries& queries, const Options& options);

void search_documents(Group& group, State& state, int root, const nearside_document_queries* given, int64_t k,
                      float* scores, idx_t* ids, const Options& options);
/// Votes on the arguments and settings of a search.
void agree_on_search(Group& group, const Queries& queries, const nearside_call_options& given);
/// Merges the results of `count` queries, which `all` has for one rank after another.
void merge_ranks(const Group& group, const Shard& shard, const Results& all, int64_t count, int64_t k, float* distances,
                 idx_t* labels);
void save(Group& group, State& state, const char* folder, const Options& options);
State load(Group& group, const char* folder, const Place& place, const Options& options);

}  // namespace nearside::mpi
