// nearside documents: from queries of several vectors to the best documents, which are the vectors that share an id.
#include <charconv>

#include "cli/index.hpp"
#include "cli/report.hpp"

namespace nearside::cli {
namespace {

/// Where each query begins among the vectors, and then where the last ends.
std::vector<idx_t> query_limits(const VectorFile& vectors, const std::string& path) {
  if (path.empty()) return row_numbers(0, vectors.rows() + 1);
  IdFile file(path, 1);
  std::vector<idx_t> limits{0};
  for (const idx_t length : file.read(0, file.rows())) {
    if (length < 0 || length > NEARSIDE_MAX_QUERY_VECTORS) {
      fail(path, ": found the length ", length, "; expected from 0 to ", NEARSIDE_MAX_QUERY_VECTORS,
           " vectors a query");
    }
    limits.push_back(limits.back() + length);
  }
  if (limits.back() != vectors.rows()) {
    fail(path, ": found lengths that add up to ", limits.back(), "; expected ", vectors.rows(),
         ", the number of vectors");
  }
  return limits;
}

/// With the fewest digits that read back as the same bits.
Value score_value(float score) {
  std::array<char, 32> digits{};
  const std::string text(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), score).ptr);
  return {text, std::isfinite(score) ? text : "null"};
}

}  // namespace

void run_documents(const Options& options) {
  constexpr int64_t kQueriesAtOnce = 256;
  VectorFile vectors(options.queries);
  const std::vector<idx_t> limits = query_limits(vectors, options.lengths);
  const int64_t count = std::ssize(limits) - 1;
  Index index(options.index, options.device, options.rerank);
  vectors.require_dim(index.dim());
  for (const std::string& settings : options.settings) index.set(settings);

  const int64_t k = std::clamp<int64_t>(index.size(), 1, options.k);
  Report report{{{"queries", Value::whole(count)}, {"k", Value::whole(options.k)}}, "results"};
  Progress progress;
  for (int64_t first = 0; first < count; first += kQueriesAtOnce) {
    progress.show("searching", first, count);
    std::vector<idx_t> own(limits.begin() + first, limits.begin() + std::min(first + kQueriesAtOnce, count) + 1);
    for (idx_t& limit : own) limit -= limits[first];
    const std::vector<float> values = vectors.read_all(limits[first], own.back());
    const nearside_document_queries queries{
        sizeof queries, std::ssize(own) - 1, values.data(), own.data(), nullptr, nullptr, nullptr};
    std::vector<float> scores(queries.count * k);
    std::vector<idx_t> ids(scores.size());
    check(nearside_index_search_documents(index.handle(), &queries, k, scores.data(), ids.data(), nullptr, nullptr));
    for (int64_t i = 0; i < std::ssize(ids); ++i) {
      if (ids[i] == -1) continue;
      report.table.push_back({{"query", Value::whole(first + i / k)},
                              {"rank", Value::whole(i % k + 1)},
                              {"id", Value::whole(ids[i])},
                              {"score", score_value(scores[i])}});
    }
  }
  progress.clear();
  report.print(options.json);
}

}  // namespace nearside::cli
