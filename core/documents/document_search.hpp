// Ranks documents, the rows that share an id, for queries of several vectors. docs/documents.md defines the score.
#pragma once

#include <vector>

#include "core/serving/index.hpp"

namespace nearside::documents {

/// The limits and the weights are checked. The vectors and the outputs may be in any kind of memory.
struct DocumentSearch {
  Rows vectors;
  std::vector<int64_t> limits;  ///< Where each query begins among the vectors, and then where the last ends.
  std::vector<float> weights;   ///< For each vector, or none.
  std::vector<int64_t> candidates;
  std::vector<int64_t> candidate_limits;  ///< Empty if there are no given candidates.
  int64_t k = 0;
  float* scores = nullptr;  ///< May be null, like `matches`.
  int64_t* ids = nullptr;
  int64_t* matches = nullptr;
  SearchParams params;
  bool exhaustive = false;  ///< Asks for every document to be scored, whatever the index.
  CallOptions options;

  int64_t count() const { return std::ssize(limits) - 1; }
};

/// Small calls share batches, as ordinary searches do.
void search_documents(const Index& index, const DocumentSearch& search, const Selection& selection);

}  // namespace nearside::documents
