#include "cpu/ivf/additive_rows.hpp"

#include "core/quantize/additive_quantizer.hpp"
#include "cpu/base/best.hpp"
#include "cpu/base/tasks.hpp"

namespace nearside::cpu {
namespace {

class AdditiveBeam {
 public:
  AdditiveBeam(const Kernels& kernels, const QuantizerView& quantizer)
      : kernels_(kernels),
        quantizer_(quantizer),
        dim_(quantizer.dim),
        residuals_(2 * kWidth * dim_),
        steps_(kWidth * quantizer.fields),
        fields_(quantizer.fields) {}

  void encode(const float* vector, uint8_t* code) {
    std::copy_n(vector, dim_, residual(0, 0));
    size_t width = 1;
    for (int stage = 0; stage < quantizer_.fields; ++stage) width = advance(stage, width);
    uint32_t path = 0;
    for (int stage = quantizer_.fields - 1; stage >= 0; --stage) {
      const uint32_t step = position_of(steps_[stage * kWidth + path]);
      fields_[stage] = step % quantizer_.levels();
      path = step / quantizer_.levels();
    }
    revise(residual(quantizer_.fields, 0));
    for (size_t at = 0; at < quantizer_.bytes(); ++at) {
      code[at] = code_byte(quantizer_, static_cast<int>(at), [&](int stage) { return fields_[stage]; });
    }
  }

 private:
  static constexpr size_t kWidth = 5;  // Faiss's default.
  static constexpr int kMaxSweeps = 4;

  float* residual(int stage, size_t path) { return &residuals_[(stage % 2 * kWidth + path) * dim_]; }

  /// Offers the length of each path's residual with each codeword, under the number path * levels + codeword.
  void try_codewords(int stage, Vectors paths, Best& best) const {
    const auto levels = static_cast<uint32_t>(quantizer_.levels());
    for (uint32_t first = 0; first < levels; first += kStripRows) {
      const uint32_t count = std::min<uint32_t>(kStripRows, levels - first);
      std::array<const float*, kStripRows> codewords;
      for (uint32_t i = 0; i < count; ++i) codewords[i] = AdditiveTables::codeword(quantizer_, stage, first + i);
      std::array<float, kWidth * kStripRows> distances;
      kernels_.distances(Metric::l2, quantizer_.dim, paths, {codewords.data(), count}, distances.data());
      for (uint32_t path = 0; path < paths.size(); ++path) {
        for (uint32_t i = 0; i < count; ++i) {
          best.offer(make_key(Metric::l2, distances[path * kStripRows + i], path * levels + first + i));
        }
      }
    }
  }

  /// Gives each stage in turn the codeword that best suits the others, until none changes. That matters most for
  /// Faiss's LSQ, whose codebooks have no order.
  void revise(float* rest) {
    bool changed = true;
    for (int sweep = 0; changed && sweep < kMaxSweeps; ++sweep) {
      changed = false;
      for (int stage = 0; stage < quantizer_.fields; ++stage) {
        std::transform(rest, rest + dim_, AdditiveTables::codeword(quantizer_, stage, fields_[stage]), rest,
                       std::plus());
        Key nearest = kNoKey;
        Best best({&nearest, 1});
        try_codewords(stage, {&rest, 1}, best);
        changed |= std::exchange(fields_[stage], position_of(nearest)) != position_of(nearest);
        std::transform(rest, rest + dim_, AdditiveTables::codeword(quantizer_, stage, fields_[stage]), rest,
                       std::minus());
      }
    }
  }

  /// Returns the number of paths that go on.
  size_t advance(int stage, size_t width) {
    const auto levels = static_cast<uint32_t>(quantizer_.levels());
    std::array<const float*, kWidth> paths{};
    for (size_t path = 0; path < width; ++path) paths[path] = residual(stage, path);
    Best best({&steps_[stage * kWidth], kWidth});
    try_codewords(stage, {paths.data(), width}, best);
    std::ranges::sort(best.keys());
    for (size_t path = 0; path < best.keys().size(); ++path) {
      const uint32_t step = position_of(best.keys()[path]);
      const float* from = paths[step / levels];
      std::transform(from, from + dim_, AdditiveTables::codeword(quantizer_, stage, step % levels),
                     residual(stage + 1, path), std::minus());
    }
    return best.keys().size();
  }

  const Kernels& kernels_;
  const QuantizerView& quantizer_;
  size_t dim_;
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
