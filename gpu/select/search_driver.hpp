#pragma once

#include "core/backend/backend.hpp"
#include "gpu/device/gpu.hpp"
#include "gpu/select/search_context.hpp"
#include "gpu/select/staging.hpp"

namespace nearside::gpu {

/// The kernels of one kind of search, for the length of one call.
class SearchMethod {
 public:
  /// Picks the quickest plan whose scratch fits `room` bytes, or if none does the smallest. Returns its bytes.
  virtual size_t plan(const SearchShape& shape, size_t room) = 0;
  /// Lays the latest plan out in `block`.
  virtual Staging start(const SearchShape& shape, std::byte* block) = 0;
  /// Queues what can be done for a piece of a batch, `offset` queries in, while the next piece comes up.
  virtual void accept(const KernelQueue& queue, const Rows& piece, uint32_t offset) = 0;
  /// Queues the rest. Of `batch.queries`, only the count and the masks are set.
  virtual void answer(const KernelQueue& queue, const SearchContext& batch, int64_t first) = 0;

 protected:
  ~SearchMethod() = default;
};

/// What is searched.
struct SearchTarget {
  StoreView store;           ///< At least its rows, keys, geometry and metric.
  uint32_t max_results = 0;  ///< For one query.
  bool ordered = false;      ///< Whether the method reads memory that the call's stream has yet to write.
};

/// Plans the search, moves its queries and results, and runs it batch by batch.
void run_search(Gpu& gpu, const SearchTarget& target, SearchMethod& method, const Search& search);

}  // namespace nearside::gpu
