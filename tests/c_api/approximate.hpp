// Helpers for the indexes that are trained.
#pragma once

#include "tests/c_api/harness.hpp"

namespace nearside::abi {

using Space = Owned<FaissParameterSpace, faiss_ParameterSpace_free>;

inline void adjust(FaissIndex* index, const std::string& settings, Here here = Here()) {
  Space space;
  must(faiss_ParameterSpace_new(space.out()), here);
  must(faiss_ParameterSpace_set_index_parameters(space, index, settings.c_str()), here);
}

inline void train(FaissIndex* index, const Matrix& rows, Here here = Here()) {
  must(faiss_Index_train(index, rows.rows, rows.row(0)), here);
}

inline Matrix vectors_of(const FaissIndex* index) {
  return {faiss_Index_d(index), reconstruct(index, 0, faiss_Index_ntotal(index))};
}

inline Ids ids_in_list(const FaissIndex* index, size_t list) {
  Ids ids(faiss_IndexIVF_get_list_size(index, list));
  faiss_IndexIVF_invlists_get_ids(index, list, ids.data());
  return ids;
}

inline Index copy_to(const FaissIndex* index, int device, FaissStandardGpuResources* resources) {
  Index copy;
  must(nearside_index_copy(copy.out(), index, device, resources));
  return copy;
}

inline nearside_index_counts counts_of(const FaissIndex* index) {
  nearside_index_counts counts{};
  counts.size = sizeof counts;
  must(nearside_index_statistics(index, &counts));
  return counts;
}

/// The index as a file.
inline std::string bytes_of(const FaissIndex* index) {
  std::string bytes;
  const auto append = [](void* context, const void* data, size_t size) {
    static_cast<std::string*>(context)->append(static_cast<const char*>(data), size);
    return 0;
  };
  must(nearside_index_write(index, append, &bytes, nullptr));
  return bytes;
}

/// Reads a file into `index`, and gives the code of that call.
inline int read_bytes(std::string_view bytes, Index& index, int device, FaissStandardGpuResources* resources) {
  const auto take = [](void* context, void* data, size_t size) {
    auto& rest = *static_cast<std::string_view*>(context);
    const size_t count = rest.copy(static_cast<char*>(data), size);
    rest.remove_prefix(count);
    return static_cast<int64_t>(count);
  };
  return nearside_index_read(index.out(), take, &bytes, device, resources, nullptr);
}

/// The share of the true neighbours that were found.
inline double recall(const Found& found, const Found& truth) {
  double hits = 0;
  for (size_t i = 0; i < truth.labels.size(); ++i) {
    const auto row = found.labels.begin() + static_cast<ptrdiff_t>(i) / truth.k * found.k;
    hits += std::find(row, row + found.k, truth.labels[i]) != row + found.k ? 1 : 0;
  }
  return hits / static_cast<double>(truth.labels.size());
}

inline double squared_error(const Matrix& left, const Matrix& right) {
  double sum = 0;
  for (size_t i = 0; i < left.values.size(); ++i) sum += std::pow(double{left.values[i]} - right.values[i], 2);
  return sum / static_cast<double>(left.values.size());
}

class OnTrained : public OnBackend {
 protected:
  Index untrained(const std::string& description, int dim, Measure measure = Measure::l2) const {
    Index index;
    must(nearside_index_new(index.out(), dim, description.c_str(),
                            measure == Measure::l2 ? METRIC_L2 : METRIC_INNER_PRODUCT, device(), resources));
    return index;
  }
  Index trained(const std::string& description, const Matrix& rows, Measure measure = Measure::l2) const {
    Index index = untrained(description, rows.dim, measure);
    train(index, rows);
    return index;
  }
  Index filled(const std::string& description, const Matrix& rows, Measure measure = Measure::l2) const {
    Index index = trained(description, rows.slice(0, std::min<int64_t>(rows.rows, 2'000)), measure);
    add(index, rows, description.starts_with("IDMap") ? run_of(0, rows.rows) : Ids());
    return index;
  }
  Index from_bytes(std::string_view bytes) const {
    Index index;
    must(read_bytes(bytes, index, device(), resources));
    return index;
  }
};

}  // namespace nearside::abi
