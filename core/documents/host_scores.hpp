// Scores documents on the host, from the rows that an engine reads. It serves every index that a GPU does not.
#pragma once

#include "core/documents/layers.hpp"
#include "core/documents/segment.hpp"

namespace nearside::documents {

/// DocumentOperations::rank(), with the table, the vectors, the masks and the candidates all on the host.
void rank_on_host(const Engine& holder, const DocumentTable& table, const DocumentQueries& queries,
                  std::span<Key> best);

/// For each document and then each of a query's vectors, the least key of (distance, the row's place in the document).
/// They are all kNoKey if the query has NaN or infinity. The layers may end in a group.
std::vector<Key> best_matches(const Layers& layers, const Rows& query, const KeyLists& documents,
                              const CallOptions& options);

/// The key of a document with these best matches.
Key score_of(Metric metric, std::span<const Key> matches, std::span<const float> weights, uint32_t document);

}  // namespace nearside::documents
