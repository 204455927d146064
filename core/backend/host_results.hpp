// The parts of a Search that the CPU reads and writes.
#pragma once

#include <span>

#include "core/backend/host_copy.hpp"
#include "core/base/ranking.hpp"

namespace nearside {

/// Null if the query may find every row.
inline const uint32_t* host_mask(const Search& search, int64_t query) {
  if (search.masks.empty()) return nullptr;
  const RowMask& mask = search.masks[search.masks.size() > 1 ? query : 0];
  return mask.resident != nullptr ? mask.resident : mask.host;
}

/// Writes sorted keys as a query's row of results. They may be stored in that row's labels.
inline void write_results(const Search& search, Metric metric, int64_t query, std::span<const Key> keys) {
  for (int64_t i = 0; i < search.k; ++i) {
    const Key key = i < std::ssize(keys) ? keys[i] : kNoKey;
    const int64_t at = query * search.k + i;
    if (search.distances != nullptr) search.distances[at] = distance_of(metric, key);
    search.labels[at] = key == kNoKey ? -1 : search.naming(position_of(key));
  }
}

/// Replaces each label that a search has found with name(label).
template <typename Name>
void relabel(const Search& search, const Name& name) {
  for (int64_t& label : std::span(search.labels, search.queries.count * search.k)) {
    if (label >= 0) label = name(static_cast<uint32_t>(label));
  }
}

/// Calls run(Search) with the same search in host arrays and on no stream, and then fills the caller's.
template <typename Run>
void search_on_host(Backend& backend, const Search& search, Run run) {
  const int64_t results = search.queries.count * search.k;
  const HostCopy queries(backend, search.queries.row(0), search.queries.extent(), search.options);
  const HostTarget distances(backend, search.distances, results);
  const HostTarget labels(backend, search.labels, results);
  Search here = search;
  here.queries.data = queries.span().data();
  here.distances = distances.data();
  here.labels = labels.data();
  here.options.stream.reset();
  run(here);
  distances.deliver(search.options);
  labels.deliver(search.options);
}

}  // namespace nearside
