// Document search through the C interface, and as a plain loop that shares no code with the library.
#pragma once

#include <cfloat>
#include <map>
#include <optional>
#include <set>

#include "tests/c_api/approximate.hpp"

namespace nearside::abi {

struct DocumentQueries {
  Matrix vectors;
  Ids limits;
  Floats weights = {};
  Ids candidates = {};
  Ids candidate_limits = {};

  /// Cuts the vectors into queries of these lengths, over and over; the last may be shorter.
  static DocumentQueries of(Matrix all, const Ids& lengths) {
    DocumentQueries queries{std::move(all), {0}};
    for (size_t i = 0; queries.limits.back() < queries.vectors.rows; ++i)
      queries.limits.push_back(std::min(queries.limits.back() + lengths[i % lengths.size()], queries.vectors.rows));
    return queries;
  }

  int64_t count() const { return std::ssize(limits) - 1; }

  nearside_document_queries described() const {
    const auto or_null = [](const auto& values) { return values.empty() ? nullptr : values.data(); };
    return {sizeof(nearside_document_queries),
            count(),
            vectors.row(0),
            limits.data(),
            or_null(weights),
            or_null(candidates),
            or_null(candidate_limits)};
  }
};

inline Found search_documents(const FaissIndex* index, const DocumentQueries& queries, int64_t k,
                              const Options& options = {}, Ids* matches = nullptr, Here here = Here()) {
  Found found = blank(queries.count(), k);
  if (matches != nullptr) matches->assign(queries.vectors.rows * k, -7);
  const nearside_document_queries described = queries.described();
  must(nearside_index_search_documents(index, &described, k, found.distances.data(), found.labels.data(),
                                       matches != nullptr ? matches->data() : nullptr, &options),
       here);
  return found;
}

/// Ids for `rows` rows in documents of 1 to `longest` rows each, 3 apart from `first` on.
inline Ids document_ids(int64_t rows, int64_t longest, uint64_t seed, idx_t first = 0) {
  Random random(seed);
  Ids ids;
  for (idx_t id = first; std::ssize(ids) < rows; id += 3) ids.resize(ids.size() + 1 + random.below(longest), id);
  ids.resize(rows);
  return ids;
}

class PlainDocuments {
 public:
  using Allows = std::function<bool(int64_t query, idx_t id)>;

  PlainDocuments(Measure measure, const Matrix& rows, const Ids& ids) : measure_(measure) { add(rows, ids); }

  void add(const Matrix& given, const Ids& ids) {
    const Matrix rows = scaled(given);
    for (int64_t i = 0; i < rows.rows; ++i)
      documents_.try_emplace(ids[i], 0, rows.dim).first->second.append(rows.row(i));
  }

  void remove(const Ids& ids) {
    for (const idx_t id : ids) documents_.erase(id);
  }

  Found search(const DocumentQueries& queries, int64_t k, const Allows& allows = {}, Ids* matches = nullptr) const {
    const Matrix vectors = scaled(queries.vectors);
    Found found(queries.count(), k);
    std::ranges::fill(found.labels, -1);
    std::ranges::fill(found.distances, sign() * FLT_MAX);
    if (matches != nullptr) matches->assign(vectors.rows * k, -1);
    support::on_all_cores(queries.count(), [&](int64_t query) {
      const std::vector<std::pair<float, idx_t>> ranked = rank(queries, vectors, query, allows);
      for (int64_t i = 0; i < std::min<int64_t>(k, std::ssize(ranked)); ++i) {
        found.distances[query * k + i] = sign() * ranked[i].first + 0.0F;
        found.labels[query * k + i] = ranked[i].second;
        for (int64_t v = queries.limits[query]; matches != nullptr && v < queries.limits[query + 1]; ++v)
          (*matches)[v * k + i] = best_match(vectors.row(v), documents_.at(ranked[i].second)).second;
      }
    });
    return found;
  }

 private:
  float sign() const { return measure_ == Measure::l2 ? 1 : -1; }
  Matrix scaled(const Matrix& rows) const { return measure_ == Measure::cosine ? support::unit_length(rows) : rows; }

  /// Its cost and its row.
  std::pair<float, int64_t> best_match(const float* vector, const Matrix& rows) const {
    std::pair<float, int64_t> best{INFINITY, 0};
    for (int64_t i = 0; i < rows.rows; ++i)
      best = std::min(best, {sign() * support::distance(measure_, vector, rows.row(i), rows.dim), i});
    return best;
  }

  std::vector<std::pair<float, idx_t>> rank(const DocumentQueries& queries, const Matrix& vectors, int64_t query,
                                            const Allows& allows) const {
    const int64_t first = queries.limits[query];
    const int64_t end = queries.limits[query + 1];
    const auto weight = [&](int64_t v) { return queries.weights.empty() ? 1 : queries.weights[v]; };
    std::vector<std::pair<float, idx_t>> ranked;
    for (int64_t v = first; v < end; ++v) {
      if (!support::all_finite(vectors.row(v), vectors.dim) || !std::isfinite(weight(v))) return ranked;
    }
    std::optional<std::set<idx_t>> given;
    if (const Ids& limits = queries.candidate_limits; !limits.empty())
      given.emplace(queries.candidates.begin() + limits[query], queries.candidates.begin() + limits[query + 1]);
    for (const auto& [id, rows] : documents_) {
      if (first == end || (allows && !allows(query, id)) || (given && !given->contains(id))) continue;
      float cost = 0;
      for (int64_t v = first; v < end; ++v) cost = std::fma(weight(v), best_match(vectors.row(v), rows).first, cost);
      ranked.emplace_back(std::isnan(cost) ? INFINITY : cost, id);
    }
    std::ranges::sort(ranked);
    return ranked;
  }

  Measure measure_;
  std::map<idx_t, Matrix> documents_;
};

}  // namespace nearside::abi
