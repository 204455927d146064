// An index of the library, whose failures become exceptions.
#pragma once

#include <cfloat>
#include <cmath>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "cli/failure.hpp"
#include "cli/options.hpp"
#include "cli/output_file.hpp"
#include "cli/progress.hpp"
#include "cli/vector_files.hpp"
#include "nearside/nearside.h"

namespace nearside::cli {

/// Throws the library's message unless `status`, from a nearside_* or a faiss_* call, is 0.
inline void check(int status) {
  if (status != 0) fail(faiss_get_last_error());
}

/// The device's name in the syntax of --device.
inline std::string device_name(int device) { return device == NEARSIDE_DEVICE_CPU ? "cpu" : join("gpu:", device); }

template <typename Number>
std::string_view bytes_of(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

/// The `k` results of each query, best first.
struct Neighbours {
  int64_t k = 0;
  std::vector<idx_t> ids;
  std::vector<float> distances;

  int64_t queries() const { return std::ssize(ids) / k; }

  /// How many results of a query come before the padding.
  int64_t found(int64_t query) const {
    const auto is_padding = [&](int64_t place) { return ids[place] == -1 && std::abs(distances[place]) == FLT_MAX; };
    int64_t count = 0;
    while (count < k && !is_padding(query * k + count)) ++count;
    return count;
  }
};

class Index {
 public:
  /// Gives the ids of `count` rows from `first`.
  using IdSource = std::function<std::vector<idx_t>(int64_t first, int64_t count)>;

  Index(int dim, const std::string& description, FaissMetricType metric, int device) {
    FaissIndex* made = nullptr;
    check(nearside_index_new(&made, dim, description.c_str(), metric, device, nullptr));
    handle_.reset(made);
  }

  /// Rows that re-rank from the host are mapped first, since they may not fit the device.
  Index(const std::string& path, int device, RerankPlace rerank) {
    Progress progress;
    const nearside_call_options options = progress.call_options();
    FaissIndex* loaded = nullptr;
    const auto load = rerank == RerankPlace::device ? nearside_index_load : nearside_index_load_rerank_in_file;
    if (load(&loaded, path.c_str(), device, nullptr, &options) != NEARSIDE_OK) {
      fail("cannot load ", path, " as an index: ", faiss_get_last_error());
    }
    handle_.reset(loaded);
    if (rerank == RerankPlace::host) check(nearside_index_rerank_on_host(handle(), 1));
  }

  FaissIndex* handle() const { return handle_.get(); }
  int dim() const { return faiss_Index_d(handle()); }
  int64_t size() const { return faiss_Index_ntotal(handle()); }

  int device() const {
    int device = NEARSIDE_DEVICE_CPU;
    check(nearside_index_device(handle(), &device));
    return device;
  }

  /// Whether it scales vectors to unit length.
  bool normalizes() const {
    int normalizes = 0;
    check(nearside_index_normalizes(handle(), &normalizes));
    return normalizes != 0;
  }

  /// The first layer that is not a chain of transforms.
  FaissIndex* past_transforms() const {
    FaissIndex* layer = handle();
    while (faiss_IndexPreTransform_cast(layer) != nullptr) layer = faiss_IndexPreTransform_index(layer);
    return layer;
  }

  /// Whether an add may give ids of its own.
  bool takes_ids() const {
    FaissIndex* layer = past_transforms();
    return faiss_IndexIDMap_cast(layer) != nullptr || faiss_IndexIVF_cast(layer) != nullptr;
  }

  /// 0 if the index has no setting of that name.
  double setting(const char* name) const {
    double value = 0;
    nearside_index_setting(handle(), name, &value);
    return value;
  }

  /// Takes a text such as "nprobe=32,k_factor_rf=4".
  void set(const std::string& settings) {
    FaissParameterSpace* space = nullptr;
    check(faiss_ParameterSpace_new(&space));
    const int status = faiss_ParameterSpace_set_index_parameters(space, handle(), settings.c_str());
    faiss_ParameterSpace_free(space);
    if (status != 0) fail("--set ", settings, ": ", faiss_get_last_error());
  }

  /// Adds the whole file, with ids unless `ids` is empty. An add has `step` rows, or by default a chunk of the file.
  void add(VectorFiles& vectors, const IdSource& ids, int64_t step = 0) {
    check(nearside_index_reserve(handle(), vectors.rows()));
    Progress progress;
    if (step == 0) step = vectors.chunk_rows();
    for (int64_t first = 0; first < vectors.rows(); first += step) {
      progress.show("adding", first, vectors.rows());
      const std::span<const float> chunk = vectors.read(first, step);
      const int64_t count = std::ssize(chunk) / dim();
      if (nearside_index_add(handle(), count, chunk.data(), ids ? ids(first, count).data() : nullptr, nullptr) != 0) {
        fail("cannot add the ", count, " vectors from row ", first, ": ", faiss_get_last_error());
      }
    }
  }

  Neighbours search(std::span<const float> queries, int64_t k) const {
    const int64_t count = std::ssize(queries) / dim();
    Neighbours best{k, std::vector<idx_t>(count * k), std::vector<float>(count * k)};
    check(nearside_index_search(handle(), count, queries.data(), k, best.distances.data(), best.ids.data(), nullptr));
    return best;
  }

  void save(const std::string& path) const {
    Progress progress;
    const nearside_call_options options = progress.call_options();
    if (nearside_index_save(handle(), path.c_str(), &options) != NEARSIDE_OK) {
      std::string_view cause = faiss_get_last_error();
      if (cause.starts_with("writing failed")) cause.remove_prefix(cause.rfind(": ") + 2);  // It names the file too.
      fail("cannot write ", path, ": ", cause);
    }
  }

 private:
  std::unique_ptr<FaissIndex, decltype(&faiss_Index_free)> handle_{nullptr, faiss_Index_free};
};

/// The IdSource of vectors that were given no ids.
inline std::vector<idx_t> row_numbers(int64_t first, int64_t count) {
  std::vector<idx_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

/// The ids in a file, which must have one for each of `vectors`.
inline Index::IdSource ids_in(const std::string& path, const VectorFiles& vectors) {
  const auto file = std::make_shared<IdFile>(path, 1);
  if (file->rows() != vectors.rows()) file->refuse(join(vectors.rows(), " ids, one for each vector"));
  return [file](int64_t first, int64_t count) { return file->read(first, count); };
}

}  // namespace nearside::cli
