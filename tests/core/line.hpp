// An index whose answers a reader can work out: vector i is the single number i.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "core/indexes/factory.hpp"
#include "tests/core/spy_backend.hpp"

namespace nearside::test {

using Labels = std::vector<int64_t>;

template <typename T>
std::vector<T> counting(T first, int64_t count) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

inline Rows rows_of(const std::vector<float>& values) { return Rows::dense(values.data(), std::ssize(values), 1); }

/// An IDMap gives vector i the id 1000 + i.
inline std::shared_ptr<Index> make_line(const char* description, const std::shared_ptr<Backend>& backend,
                                        int64_t size) {
  auto index = make_index(parse_description(description, 1), backend, Metric::l2);
  const Labels ids = counting<int64_t>(1000, size);
  index->add(rows_of(counting(0.0F, size)), index->engine().inner() ? ids.data() : nullptr, {});
  return index;
}

/// A search and its arrays.
struct Query {
  Query(std::vector<float> asked, int64_t k)
      : points(std::move(asked)), labels(points.size() * k, -2), distances(labels.size()) {
    call.queries = rows_of(points);
    call.k = k;
    call.labels = labels.data();
    call.distances = distances.data();
  }
  Query(const Query&) = delete;
  Query& operator=(const Query&) = delete;

  std::vector<float> points;
  Labels labels;
  std::vector<float> distances;
  Search call;
  Selection selection;
};

inline Labels nearest(const Index& index, float point, int64_t k, Selection selection = {}) {
  Query query({point}, k);
  query.selection = std::move(selection);
  index.search(query.call, query.selection);
  return query.labels;
}

inline SelectorPtr range(int64_t begin, int64_t end) { return std::make_shared<RangeSelector>(begin, end); }

template <typename Body>
Status status_of(Body body) {
  try {
    body();
    return Status::ok;
  } catch (const Error& error) {
    return error.status();
  }
}

}  // namespace nearside::test
