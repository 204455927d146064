#include "nearside/graphs.h"

#include "c_api/support/arguments.hpp"
#include "c_api/support/placement.hpp"
#include "core/backend/caller_arrays.hpp"
#include "core/backend/host_copy.hpp"
#include "core/base/metrics.hpp"
#include "core/graph/neighbours.hpp"
#include "core/groups/group.hpp"
#include "core/indexes/flat.hpp"

using namespace nearside;
using namespace nearside::c_api;

nearside_status nearside_knn_graph(idx_t n, int d, const void* x, idx_t k, FaissMetricType metric, int flags,
                                   int device, FaissGpuResourcesProvider* resources, float* distances, idx_t* labels,
                                   const nearside_call_options* options) {
  return guarded_status([&] {
    const Options given(options);
    const Metric measure = checked_metric(metric);
    require_screened(measure);
    checked_range(flags, 0, NEARSIDE_KNN_APPROXIMATE | NEARSIDE_KNN_UNIT_LENGTH, "flags");
    checked_range(n, 0, INT32_MAX, "n");
    const std::shared_ptr<Backend> backend = make_backend(device, resources);
    const std::shared_ptr<Index> shape = index_of<Flat>(backend, checked_dim(d), measure, Flat::Variant::plain);
    given.rows_to_store(*shape, n, x);
    Search search = given.search(*shape, n, x, k, distances, labels);
    if (n == 0) return;
    CallerArrays arrays(*backend, given.long_call());
    Rows rows = arrays.input(search.queries);
    rows.unit_length = (flags & NEARSIDE_KNN_UNIT_LENGTH) != 0;
    search.distances = arrays.output(distances, n * k);
    search.labels = arrays.output(labels, n * k);
    arrays.run([&](const CallOptions& call) {
      const HostTarget found_distances(*backend, search.distances, n * k);
      const HostTarget found_labels(*backend, search.labels, n * k);
      make_knn_graph(backend, rows, measure, k, (flags & NEARSIDE_KNN_APPROXIMATE) == 0, found_distances.data(),
                     found_labels.data(), call);
      found_distances.deliver(call);
      found_labels.deliver(call);
    });
  });
}

nearside_status nearside_index_merge(FaissIndex* index, const FaissIndex* other) {
  return guarded_status([&] {
    Index& self = unwrap_index(index);
    const Index& source = unwrap_index(other, "other");
    require(&self != &source, "the two indexes are one and the same");
    self.require_trained();
    use_trained_snapshot(source,
                         [&](const Engine& from) { self.change({}, [&](Engine& to) { merge_index(from, to); }); });
  });
}
