// What the command line asks for, and the subcommands that do it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nearside/index.h"

namespace nearside::cli {

enum class Measure { l2, inner_product, cosine };
/// Where the rows that re-rank lie.
enum class RerankPlace { device, host, file };

/// A path is empty if it was not given.
struct Options {
  void (*run)(const Options&) = nullptr;

  std::string index;
  std::vector<std::string> vectors;
  std::string ids;
  std::string queries;
  std::string lengths;
  std::string truth;
  std::string output;
  std::string distances;

  std::string description = "Flat";
  Measure measure = Measure::l2;
  std::optional<int64_t> train_rows;
  std::optional<double> wanted_recall;
  int64_t memory = 0;
  RerankPlace rerank = RerankPlace::device;
  std::vector<std::string> settings;
  int64_t k = 10;
  double recall = 0.95;
  int64_t batch = 10'000;
  double seconds = 1;
  int device = NEARSIDE_DEVICE_AUTO;
  bool approximate = false;
  bool json = false;

  /// The paths of the vectors, and `others`.
  std::vector<std::string_view> vectors_and(std::vector<std::string_view> others) const {
    others.insert(others.end(), vectors.begin(), vectors.end());
    return others;
  }
};

void run_info(const Options& options);
void run_index_info(const Options& options);
void run_build(const Options& options);
void run_search(const Options& options);
void run_documents(const Options& options);
void run_knn(const Options& options);
void run_tune(const Options& options);
void run_bench(const Options& options);

}  // namespace nearside::cli
