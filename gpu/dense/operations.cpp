#include "gpu/dense/dense.hpp"

#include <algorithm>
#include <numeric>

#include "gpu/dense/operations.hpp"
#include "gpu/dense/rotate.hpp"
#include "gpu/device/ordered_call.hpp"

namespace nearside::gpu {
namespace {

class DeviceDense final : public DenseOperations {
 public:
  explicit DeviceDense(Gpu& gpu) : gpu_(gpu) {}

  std::optional<int64_t> convert(const Rows& rows, float* out, bool check, const CallOptions& options) override {
    constexpr uint32_t kNoRow = ~0U;
    const bool staged = !gpu_.holds(rows.data);
    const size_t staged_bytes = staged && rows.element != Element::f32 ? rows.count * rows.row_bytes() : 0;
    OrderedCall call(gpu_, options, {check ? sizeof(uint32_t) : 0, staged_bytes});
    Convert convert{rows, out, call.take<uint32_t>(check ? 1 : 0)};
    if (check) call->runtime().fill(convert.first_bad, 0xFF, sizeof(uint32_t), call->stream());
    if (staged) {
      auto* landing = staged_bytes > 0 ? call.take<std::byte>(staged_bytes) : reinterpret_cast<std::byte*>(out);
      convert.rows = upload(call.lease(), landing, rows);
    }
    launch_convert(call.queue(), convert);
    if (!check) {
      call->detach();
      return std::nullopt;
    }
    const uint32_t first_bad = call.receive(convert.first_bad, 1)[0];
    return first_bad != kNoRow ? std::optional<int64_t>(first_bad) : std::nullopt;
  }

  void gather(const Dense& from, std::span<const uint32_t> picks, float* out) override {
    OrderedCall call(gpu_, {}, {picks.size_bytes()});
    launch_gather(call.queue(), {from.data, call.send(picks), {out, std::ssize(picks), from.dim}});
    call->detach();
  }

  void transform(const Dense& x, const Stage& stage, float* out, const CallOptions& options) override {
    OrderedCall call(gpu_, options);
    if (!stage.shuffles.empty()) {
      launch_rotate(call.queue(), {x.rows(), stage.shuffles.data(), out});
    } else if (stage.sources.empty()) {
      launch_multiply(call.queue(), {x, stage.matrix, stage.bias, out});
    } else {
      launch_remap(call.queue(), {x, stage.sources.data(), stage.bias, {out, x.count, stage.dim_out()}});
    }
    call->detach();
  }

  void subtract(const Dense& x, const StoreView& store, const int64_t* labels, const CallOptions& options) override {
    OrderedCall call(gpu_, options);
    launch_subtract(call.queue(), {x, store, labels});
    call->detach();
  }

  void nearest_codewords(const Dense& x, const QuantizerView& quantizer, uint8_t* words,
                         const CallOptions& options) override {
    OrderedCall call(gpu_, options);
    launch_nearest_codewords(call.queue(), {x, quantizer, words});
    call->detach();
  }

  std::vector<uint32_t> group(const Assignment& assignment, uint32_t* order) override {
    const auto items = static_cast<size_t>(assignment.points * assignment.parts);
    const auto clusters = static_cast<size_t>(assignment.clusters * assignment.parts);
    OrderedCall call(gpu_, {});
    const size_t sorting = sorting_bytes(assignment);
    const size_t each = sizeof(uint32_t) * items;
    call.make_room({sizeof(uint32_t) * clusters, each, each, each, sorting});
    const Grouping grouping{assignment,
                            call.take<uint32_t>(clusters),
                            order,
                            call.take<uint32_t>(items),
                            call.take<uint32_t>(items),
                            call.take<uint32_t>(items),
                            call.take<std::byte>(sorting),
                            sorting};
    call->runtime().fill(grouping.sizes, 0, sizeof(uint32_t) * clusters, call->stream());
    launch_grouping(call.queue(), grouping);
    return call.receive(grouping.sizes, clusters);
  }

  void average(const Dense& x, int parts, const uint32_t* order, std::span<const Run> runs, bool whole_numbers,
               float* means) override {
    OrderedCall call(gpu_, {}, {runs.size_bytes()});
    launch_average(call.queue(), {x, parts, order, call.send(runs), std::ssize(runs), whole_numbers, means});
    call->detach();
  }

  void overshoot(const Dense& x, const float* before, std::span<const uint8_t> stays) override {
    OrderedCall call(gpu_, {}, {stays.size_bytes()});
    launch_overshoot(call.queue(), {x, before, call.send(stays)});
    call->detach();
  }

  double total(const float* values, int64_t count) override {
    OrderedCall call(gpu_, {}, {sizeof(double) * kTotalSums});
    auto* partial = call.take<double>(kTotalSums);
    launch_partial_sums(call.queue(), {values, count, partial});
    const std::vector<double> sums = call.receive(partial, kTotalSums);
    return std::accumulate(sums.begin(), sums.end(), 0.0);
  }

  std::vector<float> cross(const Dense& left, const Dense& right, const CallOptions& options) override {
    constexpr size_t kStepProducts = size_t{1} << 38;  // About 60 ms at half the 19 TFLOPS of an A100.
    const size_t values = static_cast<size_t>(left.dim) * right.dim;
    const auto step = static_cast<int64_t>(kStepProducts / values);
    std::vector<float> sums;
    // Each step is a call of its own, so that no lane is held while the progress callback runs.
    for (int64_t first = 0; first < left.count; first += step) {
      options.report("transform", first, left.count);
      const auto count = static_cast<int>(std::min(step, left.count - first));
      Cross cross{left.slice(first, count), right.slice(first, count)};
      OrderedCall call(gpu_, {}, {sizeof(float) * values * cross.slices()});
      cross.products = call.take<float>(values * cross.slices());
      launch_cross(call.queue(), cross);
      std::vector<float> part = call.receive(cross.products, values);
      if (first > 0) std::ranges::transform(part, sums, part.begin(), std::plus());
      sums = std::move(part);
    }
    return sums;
  }

 private:
  Gpu& gpu_;
};

}  // namespace

std::unique_ptr<DenseOperations> make_dense_operations(Gpu& gpu) { return std::make_unique<DeviceDense>(gpu); }

}  // namespace nearside::gpu
