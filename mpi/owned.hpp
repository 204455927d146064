// RAII owners for libnearside's handles.
#pragma once

#include <memory>

#include "mpi/failure.hpp"

namespace nearside::mpi {

template <auto Free>
struct FreedBy {
  void operator()(auto* handle) const { Free(handle); }
};

using OwnedIndex = std::unique_ptr<FaissIndex, FreedBy<faiss_Index_free>>;
using OwnedClustering = std::unique_ptr<FaissClustering, FreedBy<faiss_Clustering_free>>;
using OwnedRequest = std::unique_ptr<nearside_request, FreedBy<nearside_request_free>>;
using OwnedBuffer = std::unique_ptr<nearside_buffer, FreedBy<nearside_buffer_free>>;
using OwnedResources = std::unique_ptr<FaissStandardGpuResources, FreedBy<faiss_StandardGpuResources_free>>;
using OwnedParameters = std::unique_ptr<FaissSearchParameters, FreedBy<faiss_SearchParameters_free>>;
using OwnedRange = std::unique_ptr<FaissIDSelectorRange, FreedBy<faiss_IDSelectorRange_free>>;

/// Calls a C constructor that returns its handle through the first argument. Throws if it fails.
template <typename Owned, typename Function, typename... Arguments>
Owned make(Function function, Arguments... arguments) {
  typename Owned::pointer handle = nullptr;
  check(function(&handle, arguments...));
  return Owned(handle);
}

}  // namespace nearside::mpi
