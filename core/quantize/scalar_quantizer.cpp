#include "core/quantize/scalar_quantizer.hpp"

#include <algorithm>

#include "core/base/chunks.hpp"
#include "core/base/float_mode.hpp"
#include "core/base/parallel.hpp"

namespace nearside {
namespace {

/// Checks the deadline every kStepsPerCheck steps, for loops too tight to check at each step.
class DeadlinePoller {
 public:
  explicit DeadlinePoller(const CallOptions& options) : options_(options) {}
  void step() {
    if (steps_++ % kStepsPerCheck == 0) options_.check_deadline();
  }

 private:
  static constexpr uint32_t kStepsPerCheck = 1 << 18;
  const CallOptions& options_;
  uint32_t steps_ = 0;
};

/// The bounds of the quantization range for `values`, by the quantizer's RangeStat. May reorder them.
std::pair<double, double> range_of(const Quantizer& quantizer, std::span<float> values, DeadlinePoller poller) {
  const double argument = quantizer.range_argument;
  const auto count = static_cast<double>(values.size());
  const auto less = [&](float a, float b) {
    poller.step();
    return a < b;
  };
  const auto mean_of = [&](auto term) {
    double sum = 0;
    for (const float value : values) {
      poller.step();
      sum += term(value);
    }
    return sum / count;
  };
  if (quantizer.range_stat == RangeStat::minmax) {
    const auto [least, most] = std::ranges::minmax(values, less);
    return {least - argument * (double{most} - least), most + argument * (double{most} - least)};
  }
  if (quantizer.range_stat == RangeStat::meanstd) {
    const double mean = mean_of([](double value) { return value; });
    const double deviation = std::sqrt(mean_of([&](double value) { return (value - mean) * (value - mean); }));
    return {mean - argument * deviation, mean + argument * deviation};
  }
  const auto ranked = [&](ptrdiff_t rank) -> double {
    std::ranges::nth_element(values, values.begin() + rank, less);
    return values[rank];
  };
  const auto skipped = static_cast<ptrdiff_t>(std::min(argument * count, (count - 1) / 2));
  return {ranked(skipped), ranked(std::ssize(values) - 1 - skipped)};
}

/// The tables of a ScalarCodec. `ranges` has minima and then spans. With `centred`, a step decodes to its middle.
std::vector<float> grid_tables(const CodeFormat& format, std::span<const float> ranges, bool centred) {
  const DefaultFloatMode mode;
  const size_t pitch = format.pitch();
  const size_t count = ranges.size() / 2;
  const auto top = static_cast<float>(format.levels() - 1);
  std::vector<float> tables(4 * pitch);
  for (size_t i = 0; i < static_cast<size_t>(format.dim); ++i) {
    const float minimum = ranges[i % count];
    const float span = ranges[count + i % count];
    tables[i] = centred ? minimum + span / top / 2 : minimum;
    tables[pitch + i] = span / top;
    tables[2 * pitch + i] = minimum;
    tables[3 * pitch + i] = span > 0 ? top / span : 0;
  }
  return tables;
}

}  // namespace

std::vector<float> ScalarQuantizer::train(const Quantizer& quantizer, Backend& backend, const Dense& points,
                                          Random& /*random*/, const CallOptions& options) const {
  if (quantizer.range_stat < RangeStat::minmax || quantizer.range_stat > RangeStat::quantiles) {
    fail(Status::unsupported, "rangestat is ", static_cast<int>(quantizer.range_stat),
         "; it may be from RS_minmax (0) to RS_quantiles (2)");
  }
  require(quantizer.range_argument >= 0, "rangestat_arg is ", quantizer.range_argument, "; it must be at least 0");
  const size_t ranges = quantizer.trained_size() / 2;
  const float* values = points.data;
  std::vector<float> copy;
  if (backend.on_device(values)) {
    copy.reserve(points.values());
    for_each_chunk(points.count, sizeof(float) * points.dim, [&](int64_t first, int64_t count) {
      options.check_deadline();
      const Dense chunk = points.slice(first, count);
      copy.resize(copy.size() + chunk.values());
      backend.copy(&copy[first * points.dim], chunk.data, sizeof(float) * chunk.values(), {});
    });
    values = copy.data();
  }
  std::vector<float> trained(2 * ranges);
  parallel_for(static_cast<int64_t>(ranges), [&](int64_t range) {
    const DefaultFloatMode mode;
    const size_t count = points.values() / ranges;
    const auto column = std::make_unique_for_overwrite<float[]>(count);
    DeadlinePoller poller(options);
    for (size_t i = 0; i < count; ++i) {
      poller.step();
      column[i] = values[i * ranges + range];
    }
    const auto [least, most] = range_of(quantizer, {column.get(), count}, poller);
    trained[range] = static_cast<float>(least);
    trained[ranges + range] = static_cast<float>(most - least);
  });
  return trained;
}

std::vector<float> ScalarQuantizer::tables(const Quantizer& quantizer) const {
  return grid_tables(quantizer.format, quantizer.trained, /*centred=*/true);
}

std::vector<float> WholeNumberQuantizer::tables(const Quantizer& quantizer) const {
  return grid_tables(quantizer.format, std::array{least_, static_cast<float>(quantizer.format.levels() - 1)},
                     /*centred=*/false);
}

}  // namespace nearside
