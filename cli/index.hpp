// An index of the library, whose failures become exceptions.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cli/arrays.hpp"
#include "cli/output_file.hpp"
#include "nearside/nearside.h"

namespace nearside::cli {

/// Throws the library's message unless `status`, from a nearside_* or a faiss_* call, is 0.
void check(int status);

/// The device's name in the syntax of --device.
std::string device_name(int device);

/// The `k` results of each query, best first.
struct Neighbours {
  int64_t k = 0;
  std::vector<idx_t> ids;
  std::vector<float> distances;

  int64_t queries() const { return std::ssize(ids) / k; }
  /// How many results of a query come before the padding.
  int64_t found(int64_t query) const;
};

class Index {
 public:
  /// Gives the ids of `count` rows from `first`.
  using IdSource = std::function<std::vector<idx_t>(int64_t first, int64_t count)>;

  Index(int dim, const std::string& description, FaissMetricType metric, int device);
  Index(const std::string& path, int device);

  FaissIndex* handle() const { return handle_.get(); }
  int dim() const { return faiss_Index_d(handle()); }
  int64_t size() const { return faiss_Index_ntotal(handle()); }
  int device() const;

  /// Takes a text such as "nprobe=32,k_factor_rf=4".
  void set(const std::string& settings);
  /// Adds the whole file, with ids unless `ids` is empty.
  void add(VectorFile& vectors, const IdSource& ids);
  Neighbours search(std::span<const float> queries, int64_t k) const;
  void save(OutputFile& file) const;

 private:
  std::unique_ptr<FaissIndex, decltype(&faiss_Index_free)> handle_{nullptr, faiss_Index_free};
};

/// The IdSource of vectors that were given no ids.
std::vector<idx_t> row_numbers(int64_t first, int64_t count);

/// The ids in a file, which must have one for each of `vectors`.
Index::IdSource ids_in(const std::string& path, const VectorFile& vectors);

}  // namespace nearside::cli
