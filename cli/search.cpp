// nearside search: from a file of queries to their neighbours, a chunk at a time.
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "cli/failure.hpp"
#include "cli/index.hpp"
#include "cli/options.hpp"
#include "cli/progress.hpp"
#include "cli/report.hpp"

namespace nearside::cli {
namespace {

constexpr int64_t kChunkResults = int64_t{1} << 20;
constexpr std::string_view kTableHeader = "query\trank\tid\tdistance\n";

/// A float gets the fewest digits that read back as the same bits.
template <typename Number>
void append(std::string& text, Number number, std::string_view after) {
  std::array<char, 32> digits{};
  text.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr).append(after);
}

std::string table_rows(const Neighbours& best, int64_t first) {
  std::string text;
  for (int64_t query = 0; query < best.queries(); ++query) {
    for (int64_t rank = 0, found = best.found(query); rank < found; ++rank) {
      append(text, first + query, "\t");
      append(text, rank + 1, "\t");
      append(text, best.ids[query * best.k + rank], "\t");
      append(text, best.distances[query * best.k + rank], "\n");
    }
  }
  return text;
}

std::string json_rows(const Neighbours& best, int64_t first) {
  std::string text;
  for (int64_t query = 0; query < best.queries(); ++query) {
    const int64_t start = query * best.k;
    const int64_t end = start + best.found(query);
    text += first + query == 0 ? "\n{\"ids\": [" : ",\n{\"ids\": [";
    for (int64_t i = start; i < end; ++i) append(text, best.ids[i], i + 1 < end ? ", " : "");
    text += "], \"distances\": [";
    for (int64_t i = start; i < end; ++i) {
      if (std::isfinite(best.distances[i])) {
        append(text, best.distances[i], "");
      } else {
        text += "null";
      }
      if (i + 1 < end) text += ", ";
    }
    text += "]}";
  }
  return text;
}

/// Hands `take` the neighbours of each chunk, and the number of its first query.
template <typename Take>
void search_chunks(const Index& index, VectorFile& queries, int64_t k, Progress& progress, const Take& take) {
  const int64_t step = std::clamp<int64_t>(kChunkResults / k, 1, queries.chunk_rows());
  for (int64_t first = 0; first < queries.rows(); first += step) {
    progress.show("searching", first, queries.rows());
    take(index.search(queries.read(first, step), k), first);
  }
}

/// k, limited to the index's size, since text output omits the padding.
int64_t k_for_text(const Index& index, const Options& options) {
  return std::clamp<int64_t>(index.size(), 1, options.k);
}

Index index_for(const VectorFile& queries, const Options& options) {
  Index index(options.index, options.device, options.rerank);
  queries.require_dim(index.dim());
  for (const std::string& settings : options.settings) index.set(settings);
  return index;
}

void search_to_standard_output(VectorFile& queries, const Options& options) {
  const Index index = index_for(queries, options);
  // The header is printed with the first results, so that a refused query file prints nothing.
  std::string opening(options.json ? "{\"results\": [" : kTableHeader);
  Progress progress;
  search_chunks(index, queries, k_for_text(index, options), progress, [&](const Neighbours& best, int64_t first) {
    progress.clear();
    print(std::exchange(opening, {}));
    print(options.json ? json_rows(best, first) : table_rows(best, first));
  });
  print(options.json ? opening + "\n]}\n" : opening);
}

void search_to_files(VectorFile& queries, const Options& options) {
  const Stopwatch stopwatch;
  const bool as_table = has_extension(options.output, ".tsv");
  if (!as_table && !has_extension(options.output, ".npy")) {
    fail("--output: found \"", options.output, "\"; expected a name that ends in .npy or .tsv");
  }
  OutputFile output(options.output, {options.index, options.queries});
  output.write(as_table ? std::string(kTableHeader) : npy_header({'i', 8}, queries.rows(), options.k));
  std::optional<OutputFile> distances;
  if (!options.distances.empty()) {
    if (!has_extension(options.distances, ".npy")) {
      fail("--distances: found \"", options.distances, "\"; expected a name that ends in .npy");
    }
    distances.emplace(options.distances, std::vector<std::string_view>{options.index, options.queries, options.output});
    distances->write(npy_header({'f', 4}, queries.rows(), options.k));
  }

  const Index index = index_for(queries, options);
  Progress progress;
  const int64_t k = as_table && !distances ? k_for_text(index, options) : options.k;
  search_chunks(index, queries, k, progress, [&](const Neighbours& best, int64_t first) {
    as_table ? output.write(table_rows(best, first)) : output.write(bytes_of(best.ids));
    if (distances) distances->write(bytes_of(best.distances));
  });
  if (distances) distances->flush();
  output.commit();
  if (distances) distances->commit();
  progress.clear();

  Report{{{"queries", Value::whole(queries.rows())},
          {"k", Value::whole(options.k)},
          {"device", Value::words(device_name(index.device()))},
          {"seconds", Value::real(stopwatch.seconds(), 3)}}}
      .print(options.json);
}

}  // namespace

void run_search(const Options& options) {
  VectorFile queries(options.queries);
  options.output.empty() ? search_to_standard_output(queries, options) : search_to_files(queries, options);
}

}  // namespace nearside::cli
