#include "cpu/ivf/additive_rows.hpp"

#include "core/quantize/additive_quantizer.hpp"
#include "cpu/base/best.hpp"
#include "cpu/base/tasks.hpp"

namespace nearside::cpu {
namespace {

/// Neighbouring stages that span the same dimensions are chosen together, by a beam search.
class AdditiveBeam {
 public:
  AdditiveBeam(const Kernels& kernels, const QuantizerView& quantizer)
      : kernels_(kernels),
        tables_(quantizer),
        bytes_(quantizer.bytes()),
        rest_(quantizer.dim),
        residuals_(2 * kWidth * rest_.size()),
        steps_(kWidth * quantizer.fields),
        fields_(quantizer.fields) {
    for (int number = 0; number < quantizer.fields; ++number) stages_.push_back(tables_.stage(number));
  }

  void encode(const float* vector, uint8_t* code) {
    std::copy_n(vector, rest_.size(), rest_.begin());
    for (size_t first = 0, end = 0; first < stages_.size(); first = end) {
      const AdditiveStage& head = stages_[first];
      while (end < stages_.size() && stages_[end].first_dim == head.first_dim && stages_[end].dim == head.dim) ++end;
      if (end - first > 1) {
        choose_together(first, end);
      } else {
        choose_alone(first);
      }
    }
    std::fill_n(code, bytes_, 0);
    for (size_t stage = 0; stage < stages_.size(); ++stage) stages_[stage].set_field(code, fields_[stage]);
  }

 private:
  static constexpr size_t kWidth = 5;  // Faiss's default.
  static constexpr int kMaxSweeps = 4;

  float* residual(size_t stage, size_t path) { return &residuals_[(stage % 2 * kWidth + path) * rest_.size()]; }

  /// Offers the length of each path's residual with each codeword, under the number path * levels + codeword.
  void try_codewords(const AdditiveStage& stage, Vectors paths, Best& best) const {
    for (uint32_t first = 0; first < stage.levels; first += kStripRows) {
      const uint32_t count = std::min<uint32_t>(kStripRows, stage.levels - first);
      std::array<const float*, kStripRows> codewords;
      for (uint32_t i = 0; i < count; ++i) codewords[i] = tables_.codeword(stage, first + i);
      std::array<float, kWidth * kStripRows> distances;
      kernels_.distances(Metric::l2, static_cast<int>(stage.dim), paths, {codewords.data(), count}, distances.data());
      for (uint32_t path = 0; path < paths.size(); ++path) {
        for (uint32_t i = 0; i < count; ++i) {
          best.offer(make_key(Metric::l2, distances[path * kStripRows + i], path * stage.levels + first + i));
        }
      }
    }
  }

  /// Takes from the rest of the vector the stage's nearest codeword.
  void choose_alone(size_t number) {
    const AdditiveStage& stage = stages_[number];
    float* rest = &rest_[stage.first_dim];
    Key nearest = kNoKey;
    Best best({&nearest, 1});
    try_codewords(stage, {&rest, 1}, best);
    fields_[number] = position_of(nearest);
    std::transform(rest, rest + stage.dim, tables_.codeword(stage, fields_[number]), rest, std::minus());
  }

  void choose_together(size_t first, size_t end) {
    float* rest = &rest_[stages_[first].first_dim];
    std::copy_n(rest, stages_[first].dim, residual(first, 0));
    for (size_t stage = first, width = 1; stage < end; ++stage) width = advance(stage, width);
    for (size_t stage = end, path = 0; stage-- > first;) {
      const uint32_t step = position_of(steps_[stage * kWidth + path]);
      fields_[stage] = step % stages_[stage].levels;
      path = step / stages_[stage].levels;
    }
    std::copy_n(residual(end, 0), stages_[first].dim, rest);
    // Each stage in turn gets the codeword that best suits the others, until none changes. That matters most for
    // Faiss's LSQ, whose codebooks have no order.
    bool changed = true;
    for (int sweep = 0; changed && sweep < kMaxSweeps; ++sweep) {
      changed = false;
      for (size_t stage = first; stage < end; ++stage) {
        const uint32_t before = fields_[stage];
        std::transform(rest, rest + stages_[stage].dim, tables_.codeword(stages_[stage], before), rest, std::plus());
        choose_alone(stage);
        changed |= fields_[stage] != before;
      }
    }
  }

  /// Returns the number of paths that go on.
  size_t advance(size_t number, size_t width) {
    const AdditiveStage& stage = stages_[number];
    std::array<const float*, kWidth> paths{};
    for (size_t path = 0; path < width; ++path) paths[path] = residual(number, path);
    Best best({&steps_[number * kWidth], kWidth});
    try_codewords(stage, {paths.data(), width}, best);
    std::ranges::sort(best.keys());
    for (size_t path = 0; path < best.keys().size(); ++path) {
      const uint32_t step = position_of(best.keys()[path]);
      const float* from = paths[step / stage.levels];
      std::transform(from, from + stage.dim, tables_.codeword(stage, step % stage.levels), residual(number + 1, path),
                     std::minus());
    }
    return best.keys().size();
  }

  const Kernels& kernels_;
  AdditiveTables tables_;
  size_t bytes_;
  std::vector<AdditiveStage> stages_;
  std::vector<float> rest_;       ///< The vector, less the codewords that are chosen.
  std::vector<float> residuals_;  ///< Of the paths before a stage, and of those after it.
  std::vector<Key> steps_;        ///< [stage][path]: the residual's length, and the earlier path with the codeword.
  std::vector<uint32_t> fields_;
};

}  // namespace

void encode_additive(const Kernels& kernels, const Encoding& job, const CallOptions& options) {
  constexpr int64_t kRowsPerTask = 32;
  for_each_run(job.x.count, kRowsPerTask, [&](int64_t first, int64_t end) {
    options.check_deadline();
    AdditiveBeam beam(kernels, job.quantizer);
    for (int64_t row = first; row < end; ++row) {
      beam.encode(job.x.slice(row, 1).data, job.codes + row * job.quantizer.bytes());
    }
  });
}

}  // namespace nearside::cpu
