#pragma once

#include "core/graph/node_store.hpp"
#include "core/ids/row_ids.hpp"

namespace nearside {

/// Searches a graph with a beam of `ef_search` nodes, and at least k. The search's labels are settled.
///
/// Under a mask the beam is as much wider as the mask is narrow. A query is answered by an exact search if that is
/// quicker, if the beam would be too wide for the device, or if its walk finds fewer than k nodes where there are more.
void search_graph(Backend& backend, const Graph& graph, const NodeStore& store, const RowKeys& keys, int64_t ef_search,
                  const Search& search);

}  // namespace nearside
