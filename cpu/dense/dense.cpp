#include <atomic>
#include <bit>
#include <numeric>

#include "core/quantize/hadamard.hpp"
#include "cpu/base/convert.hpp"
#include "cpu/base/tasks.hpp"
#include "cpu/dense/dense.hpp"
#include "cpu/simd/code_loops.hpp"

namespace nearside::cpu {
namespace {

/// The addresses of up to kStripRows rows.
class RowAddresses {
 public:
  RowAddresses(const Dense& matrix, int64_t first, int64_t end) : count_(std::min<size_t>(kStripRows, end - first)) {
    for (size_t i = 0; i < count_; ++i) addresses_[i] = matrix.data + (first + i) * matrix.dim;
  }
  Vectors span() const { return {addresses_.data(), count_}; }

 private:
  std::array<const float*, kStripRows> addresses_;
  size_t count_;
};

/// Whether work of `products` multiplications a row takes long enough to be worth checks of the deadline within it.
bool is_lengthy(int64_t rows, size_t products) { return static_cast<size_t>(rows) * products >= size_t{1} << 26; }

/// One round of core/quantize/hadamard.hpp.
void hadamard_round(const float* __restrict from, const uint32_t* shuffle, uint32_t dim, float* __restrict to) {
  for (uint32_t first = 0, size = 0; first < dim; first += size) {
    size = std::bit_floor(dim - first);
    const int level = std::countr_zero(size);
    const float scale = std::ldexp(level % 2 == 0 ? 1.0F : 0x1.6a09e6p-1F, -(level / 2));  // 1 / sqrt(size)
    for (uint32_t i = first; i < first + size; ++i) {
      to[i] = float_of(bits_of(from[shuffle[i] & ~Stage::kFlip]) ^ (shuffle[i] & Stage::kFlip)) * scale;
    }
  }
  const auto butterflies = [&](auto gap) {
    for (float* low = to; low + 2 * gap <= to + dim; low += 2 * gap) {
#pragma omp simd
      for (size_t i = 0; i < gap; ++i) {
        const float sum = low[i] + low[i + gap];
        low[i + gap] = low[i] - low[i + gap];
        low[i] = sum;
      }
    }
  };
  butterflies(std::integral_constant<size_t, 1>());
  butterflies(std::integral_constant<size_t, 2>());
  butterflies(std::integral_constant<size_t, 4>());
  for (size_t gap = 8; 2 * gap <= dim; gap *= 2) butterflies(gap);
}

class HostDense final : public DenseOperations {
 public:
  explicit HostDense(const Kernels& kernels) : kernels_(kernels) {}

  std::optional<int64_t> convert(const Rows& rows, float* out, bool check, const CallOptions& /*options*/) override {
    std::atomic<bool> all_finite = true;
    for_each_index(rows.count, items_per_task(rows.dim), [&](int64_t i) {
      if (is_finite(rows, i)) return cpu::convert(rows, i, out + i * rows.dim);
      std::fill_n(out + i * rows.dim, rows.dim, NAN);
      all_finite = false;
    });
    for (int64_t i = 0; check && !all_finite; ++i) {
      if (!is_finite(rows, i)) return i;
    }
    return std::nullopt;
  }

  void gather(const Dense& from, std::span<const uint32_t> picks, float* out) override {
    for_each_index(std::ssize(picks), items_per_task(from.dim),
                   [&](int64_t i) { std::copy_n(from.slice(picks[i], 1).data, from.dim, out + i * from.dim); });
  }

  void transform(const Dense& x, const Stage& stage, float* out, const CallOptions& options) override {
    if (!stage.shuffles.empty()) return rotate(x, stage.shuffles.data(), out);
    if (stage.sources.empty()) return multiply(x, stage.matrix, stage.bias, out, options);
    remap(x, stage.sources.data(), stage.bias, {out, x.count, stage.dim_out()});
  }

  void subtract(const Dense& x, const StoreView& store, const int64_t* labels,
                const CallOptions& /*options*/) override {
    for_each_index(x.count, items_per_task(x.dim), [&](int64_t i) {
      float* row = x.slice(i, 1).data;
      std::transform(row, row + x.dim, store.row(labels != nullptr ? static_cast<uint32_t>(labels[i]) : 0), row,
                     std::minus());
    });
  }

  void nearest_codewords(const Dense& x, const QuantizerView& quantizer, uint8_t* words,
                         const CallOptions& options) override {
    const int subspace_dim = quantizer.subspace_dim();
    const int levels = quantizer.levels();
    const int books = ceil_div(levels, kMaxCodewords);  // A large codebook is searched in parts.
    const size_t book_size = static_cast<size_t>(subspace_dim) * kMaxCodewords;
    const size_t values = book_size * books * quantizer.fields;
    const auto columns = std::make_unique_for_overwrite<float[]>(values);
    for (int book = 0; book < books * quantizer.fields; ++book) {
      for (int word = 0; word < kMaxCodewords; ++word) {
        const float* codeword =
            ProductCodec::codeword(quantizer, book / books, word < levels ? book % books * kMaxCodewords + word : 0);
        for (int64_t i = 0; i < subspace_dim; ++i) columns[book * book_size + i * kMaxCodewords + word] = codeword[i];
      }
    }
    constexpr int64_t kPoints = 128;  // These points stay in the cache across a subspace's codewords.
    const bool lengthy = is_lengthy(x.count, values);
    for_each_run(x.count, kPoints, [&](int64_t first, int64_t end) {
      if (lengthy) options.check_deadline();
      for (int64_t part = 0; part < quantizer.fields; ++part) {
        std::array<Key, kPoints> best;
        best.fill(kNoKey);
        for (int64_t book = 0; book < books; ++book) {
          for (int64_t i = first; i < end; ++i) {
            const Key nearest = kernels_.nearest_codeword(x.slice(i, 1).data + part * subspace_dim,
                                                          &columns[(part * books + book) * book_size], subspace_dim,
                                                          std::min(levels, kMaxCodewords));
            best[i - first] = std::min<Key>(best[i - first], nearest + book * kMaxCodewords);
          }
        }
        for (int64_t i = first; i < end; ++i)
          set_codeword(words, i * quantizer.fields + part, levels, position_of(best[i - first]));
      }
    });
  }

  std::vector<uint32_t> group(const Assignment& assignment, uint32_t* order) override {
    std::vector<uint32_t> sizes(assignment.parts * assignment.clusters);
    std::vector<uint32_t> next(sizes.size());
    for_each_index(assignment.parts, 1, [&](int64_t number) {
      const auto part = static_cast<int>(number);
      for (int64_t i = 0; i < assignment.points; ++i) ++sizes[assignment.cluster(i, part)];
      const int64_t first = part * assignment.clusters;
      std::exclusive_scan(sizes.begin() + first, sizes.begin() + first + assignment.clusters, next.begin() + first,
                          static_cast<uint32_t>(part * assignment.points));
      for (int64_t i = 0; i < assignment.points; ++i) order[next[assignment.cluster(i, part)]++] = i;
    });
    return sizes;
  }

  void average(const Dense& x, int parts, const uint32_t* order, std::span<const Run> runs, bool whole_numbers,
               float* means) override {
    const int64_t width = x.dim / parts;
    const int64_t clusters = std::ssize(runs) / parts;
    const int64_t step = items_per_task(ceil_div(x.count, clusters) * width);
    for_each_run(std::ssize(runs), step, [&](int64_t first, int64_t end) {
      std::vector<double> sums(width);
      for (int64_t cluster = first; cluster < end; ++cluster) {
        std::ranges::fill(sums, 0);
        for (const uint32_t point : std::span(order + runs[cluster].first, runs[cluster].count)) {
          const float* values = x.slice(point, 1).data + cluster / clusters * width;
          for (int64_t i = 0; i < width; ++i) sums[i] += values[i];
        }
        for (int64_t i = 0; i < width; ++i) {
          const double mean = sums[i] / runs[cluster].count;
          means[cluster * width + i] = static_cast<float>(whole_numbers ? std::round(mean) : mean);
        }
      }
    });
  }

  void overshoot(const Dense& x, const float* before, std::span<const uint8_t> stays) override {
    for_each_index(x.count, items_per_task(x.dim), [&](int64_t i) {
      float* row = x.slice(i, 1).data;
      if (stays[i] == 0) std::transform(row, row + x.dim, before + i * x.dim, row, overshot);
    });
  }

  double total(const float* values, int64_t count) override {
    const DefaultFloatMode mode;
    std::vector<double> sums(kTotalSums);
    for (int64_t i = 0; i < count; ++i) sums[i % kTotalSums] += values[i];
    return std::accumulate(sums.begin(), sums.end(), 0.0);
  }

  std::vector<float> cross(const Dense& left, const Dense& right, const CallOptions& options) override {
    return cpu::cross(left, right, options);
  }

 private:
  void multiply(const Dense& x, const Dense& matrix, const float* bias, float* out, const CallOptions& options) {
    constexpr int64_t kCheckedColumns = int64_t{32} * kStripRows;
    const bool lengthy = is_lengthy(x.count, matrix.values());
    for_each_run(x.count, kStripRows, [&](int64_t first, int64_t end) {
      const RowAddresses vectors(x, first, end);
      std::array<float, size_t{kStripRows} * kStripRows> products;
      for (int64_t column = 0; column < matrix.count; column += kStripRows) {
        if (lengthy && column % kCheckedColumns == 0) options.check_deadline();
        const RowAddresses weights(matrix, column, matrix.count);
        kernels_.distances(Metric::inner_product, x.dim, vectors.span(), weights.span(), products.data());
        for (int64_t i = 0; i < end - first; ++i) {
          for (int64_t j = 0; j < std::ssize(weights.span()); ++j) {
            const float product = products[i * kStripRows + j] + 0.0F;
            out[(first + i) * matrix.count + column + j] = bias != nullptr ? product + bias[column + j] : product;
          }
        }
      }
    });
  }

  static void rotate(const Dense& x, const uint32_t* shuffles, float* out) {
    static_assert(Stage::kRounds == 3);
    const size_t dim = x.dim;
    for_each_index(x.count, items_per_task(int64_t{16} * x.dim), [&](int64_t i) {
      std::array<float, kMaxHadamardDim> between;
      hadamard_round(x.slice(i, 1).data, shuffles, x.dim, between.data());  // `out` may be `x` itself.
      hadamard_round(between.data(), shuffles + dim, x.dim, out + i * dim);
      hadamard_round(out + i * dim, shuffles + 2 * dim, x.dim, between.data());
      std::copy_n(between.data(), dim, out + i * dim);
    });
  }

  static void remap(const Dense& x, const int32_t* sources, const float* bias, const Dense& out) {
    for_each_index(x.count, items_per_task(x.dim + out.dim), [&](int64_t i) {
      const float* from = x.slice(i, 1).data;
      float* to = out.slice(i, 1).data;
      const float zero = is_finite(x.rows(), i) ? 0.0F : NAN;
      for (int j = 0; j < out.dim; ++j) {
        const float value = sources[j] >= 0 ? from[sources[j]] + zero : zero;
        to[j] = bias != nullptr ? value + bias[j] : value;
      }
    });
  }

  const Kernels& kernels_;
};

}  // namespace

std::unique_ptr<DenseOperations> make_dense_operations(const Kernels& kernels) {
  return std::make_unique<HostDense>(kernels);
}

}  // namespace nearside::cpu
