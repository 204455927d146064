#include "core/quantize/reseeding.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string_view>
#include <unordered_set>
#include <utility>

#include "core/backend/backend_memory.hpp"
#include "core/base/float_mode.hpp"
#include "core/quantize/kmeans.hpp"

namespace nearside {
namespace {

/// Bounds the host's work for a round. It covers all the points that a codebook of 256 codewords trains on.
constexpr int64_t kMaxCandidates = 65'536;
/// A smaller cosine distance is only the rounding error of a float32 centroid, and counts as 0.
constexpr double kMinCosineDistance = 1e-12;

/// The squared distance, or with `spherical` the cosine distance. 0 for a point that lies on the centroid.
double distance_to_centroid(const float* point, const float* centroid, int dim, bool spherical) {
  double squares = 0;
  if (!spherical) {
    for (int i = 0; i < dim; ++i) squares += (double{point[i]} - centroid[i]) * (double{point[i]} - centroid[i]);
    return squares;
  }
  double product = 0;
  double centroid_squares = 0;
  for (int i = 0; i < dim; ++i) {
    squares += double{point[i]} * point[i];
    product += double{point[i]} * centroid[i];
    centroid_squares += double{centroid[i]} * centroid[i];
  }
  if (squares == 0) return 0;
  const double distance = centroid_squares > 0 ? 1 - product / std::sqrt(squares * centroid_squares) : 1;
  return distance > kMinCosineDistance ? distance : 0;
}

/// Points, each after its negated distance so that the farthest sorts first.
using Ranked = std::vector<std::pair<double, const float*>>;

/// The `wanted` farthest of the distinct points of `dim` values, or all if there are fewer.
Ranked farthest_distinct(Ranked ranked, int dim, size_t wanted) {
  std::ranges::sort(ranked);
  Ranked kept;
  std::unordered_set<std::string_view> taken;
  for (auto next = ranked.begin(); next != ranked.end() && kept.size() < wanted; ++next) {
    if (taken.emplace(reinterpret_cast<const char*>(next->second), sizeof(float) * dim).second) kept.push_back(*next);
  }
  return kept;
}

}  // namespace

Reseeder::Reseeder(Backend& backend, const Dense& points, const Assignment& assignment, const Settings& settings,
                   const Ranks* ranks)
    : backend_(backend),
      points_(points),
      assignment_(assignment),
      settings_(settings),
      ranks_(ranks),
      width_(points.dim / assignment.parts) {}

void Reseeder::fetch_candidates(Random& random, const CallOptions& options) {
  if (std::ssize(candidates_) == points_.count) return;
  if (points_.count > kMaxCandidates && settings_.distances == nullptr) {
    candidates_ = random.pick(kMaxCandidates, points_.count);
  } else {
    candidates_.resize(points_.count);
    std::iota(candidates_.begin(), candidates_.end(), 0U);
  }
  if (std::ssize(candidates_) > kMaxCandidates) {
    const std::vector<float> distances = download(backend_, settings_.distances, points_.count);
    std::ranges::nth_element(candidates_, candidates_.begin() + kMaxCandidates, {},
                             [&](uint32_t point) { return std::pair(-distances[point], point); });
    candidates_.resize(kMaxCandidates);
    std::ranges::sort(candidates_);
  }
  values_.resize(candidates_.size() * points_.dim);
  const size_t row_bytes = sizeof(float) * points_.dim;
  const Chunks chunks = chunks_of(backend_, std::ssize(candidates_), row_bytes);
  const auto gathered = backend_.make_buffer(chunks.size() * row_bytes, Purpose::scratch);
  chunks.for_each([&](int64_t first, int64_t count) {
    options.check_deadline();
    backend_.dense().gather(points_, std::span(candidates_).subspan(first, count), gathered->as<float>());
    backend_.copy(&values_[first * points_.dim], gathered->data(), count * row_bytes, {});
  });
}

std::vector<const float*> Reseeder::farthest(const Assignment& on_host, int part, const float* centroids,
                                             size_t wanted) {
  Ranked ranked;
  for (size_t i = 0; i < candidates_.size(); ++i) {
    const float* point = &values_[i * points_.dim + static_cast<size_t>(part) * width_];
    const float* centroid = centroids + size_t{on_host.cluster(candidates_[i], part)} * width_;
    const double distance = distance_to_centroid(point, centroid, width_, settings_.spherical);
    if (distance > 0) ranked.emplace_back(-distance, point);
  }
  ranked = farthest_distinct(std::move(ranked), width_, wanted);
  if (ranks_ != nullptr) {
    std::vector<float> own;
    for (const auto& [key, point] : std::exchange(ranked, {})) {
      own.push_back(static_cast<float>(key));
      own.insert(own.end(), point, point + width_);
    }
    offers_ = ranks_->concatenate(own);
    for (size_t at = 0; at < offers_.size(); at += width_ + 1) ranked.emplace_back(offers_[at], &offers_[at + 1]);
    ranked = farthest_distinct(std::move(ranked), width_, wanted);
  }
  std::vector<const float*> seeds;
  for (const auto& [key, point] : ranked) seeds.push_back(point);
  return seeds;
}

void Reseeder::reseed(std::span<const int64_t> empty, float* centroids, Random& random, const CallOptions& options) {
  const DefaultFloatMode mode;
  Random own = random;  // Ranks draw different amounts here, and must keep `random` in step.
  fetch_candidates(ranks_ != nullptr ? own : random, options);
  Assignment on_host = assignment_;
  std::vector<int64_t> labels;
  std::vector<uint8_t> codes;
  if (assignment_.words != nullptr) {
    codes = download(backend_, assignment_.words, points_.count * assignment_.parts);
    on_host.words = codes.data();
  } else if (points_.count > 0) {
    labels = download(backend_, assignment_.labels, points_.count);
    on_host.labels = labels.data();
  }
  std::vector<float> moved = download(backend_, centroids, assignment_.clusters * points_.dim);
  while (!empty.empty()) {
    options.check_deadline();
    const auto part = static_cast<int>(empty.front() / assignment_.clusters);
    const auto count =
        static_cast<size_t>(std::ranges::lower_bound(empty, (part + 1) * assignment_.clusters) - empty.begin());
    const std::vector<const float*> seeds = farthest(on_host, part, moved.data(), count);
    for (size_t i = 0; i < seeds.size(); ++i) {
      std::transform(seeds[i], seeds[i] + width_, &moved[empty[i] * width_],
                     [&](float value) { return settings_.whole_numbers ? std::round(value) : value; });
    }
    empty = empty.subspan(count);
  }
  backend_.copy(centroids, moved.data(), sizeof(float) * moved.size(), {});
}

}  // namespace nearside
