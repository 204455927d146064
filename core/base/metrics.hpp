// The metrics that only a Flat index on the CPU has. Their sums are float64, in order.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/base/error.hpp"
#include "core/base/rows.hpp"

namespace nearside {

inline bool is_metric(int number) {
  return (number >= 0 && number <= static_cast<int>(Metric::lp)) ||
         (number >= static_cast<int>(Metric::canberra) && number <= static_cast<int>(Metric::jensen_shannon));
}

/// Whether the metric is L2 or inner product, which every index and device supports.
inline bool is_screened(Metric metric) { return metric == Metric::l2 || metric == Metric::inner_product; }

inline void require_screened(Metric metric) {
  if (is_screened(metric)) return;
  fail(Status::unsupported, "metric is ", static_cast<int>(metric),
       ", which only a Flat index on the CPU has; the others take METRIC_INNER_PRODUCT (0) and METRIC_L2 (1)");
}

/// The distance by one of the other metrics. `power` is Lp's p; no root is taken. 0 / 0 and 0 * log(0) count as 0.
inline float other_distance(Metric metric, float power, const float* query, const float* row, int dim) {
  const auto sum = [&](auto term) {
    double total = 0;
    for (int i = 0; i < dim; ++i) total += term(double{query[i]}, double{row[i]});
    return total;
  };
  const auto gap = [](double x, double y) { return std::abs(x - y); };
  const auto ratio = [](double top, double bottom) { return top == 0 ? 0 : top / bottom; };
  double distance = 0;
  switch (metric) {
    case Metric::l_infinity:
      for (int i = 0; i < dim; ++i) distance = std::max(distance, gap(query[i], row[i]));
      break;
    case Metric::lp:
      distance = sum([&](double x, double y) { return std::pow(gap(x, y), power); });
      break;
    case Metric::canberra:
      distance = sum([&](double x, double y) { return ratio(gap(x, y), std::abs(x) + std::abs(y)); });
      break;
    case Metric::bray_curtis:
      distance = ratio(sum(gap), sum([](double x, double y) { return std::abs(x + y); }));
      break;
    case Metric::jensen_shannon:
      distance = sum([](double x, double y) {
        const auto part = [&](double value) { return value == 0 ? 0 : value * std::log(2 * value / (x + y)); };
        return (part(x) + part(y)) / 2;
      });
      break;
    default:
      distance = sum(gap);
  }
  return static_cast<float>(distance);
}

}  // namespace nearside
