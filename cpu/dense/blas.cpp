// The matrix work of training, done by OpenBLAS and its LAPACK. The library is loaded on first use: linking it would
// start its threads in every process.
#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <future>
#include <thread>

#include "core/base/parallel.hpp"
#include "core/base/threads.hpp"
#include "cpu/dense/dense.hpp"

namespace nearside::cpu {
namespace {

// Fortran takes every argument by address, and then the length of each string. Its matrices are column-major, so it
// sees each of ours transposed.
using Int = const int*;
using Text = const char*;
using Sgemm = void(Text, Text, Int, Int, Int, const float*, const float*, Int, const float*, Int, const float*, float*,
                   Int, size_t, size_t);
using Sgesdd = void(Text, Int, Int, float*, Int, float*, float*, Int, float*, Int, float*, Int, int*, int*, size_t);
using Dsyevd = void(Text, Text, Int, double*, Int, double*, double*, Int, int*, Int, int*, size_t, size_t);

template <typename Function>
Function* routine(const char* name) {
  void* library = dlopen("libopenblas.so.0", RTLD_LAZY);  // It is never unloaded.
  void* found = library != nullptr ? dlsym(library, name) : nullptr;
  if (found == nullptr) {
    const std::string why = dlerror();
    // Beside the Python package lies the wheel scipy-openblas32, whose names have a prefix.
    library = dlopen("$ORIGIN/../scipy_openblas32/lib/libscipy_openblas.so", RTLD_LAZY);
    found = library != nullptr ? dlsym(library, join("scipy_", name).c_str()) : nullptr;
    if (found == nullptr) fail(Status::unsupported, "training a transform needs OpenBLAS: ", why);
  }
  return reinterpret_cast<Function*>(found);
}

constexpr float kOne = 1;
constexpr float kZero = 0;

/// Calls `solve(work, &size, &info)` to learn how much work space it wants, and then with that much.
template <typename Real, typename Solve>
void with_work_space(const char* name, Solve solve) {
  Real wanted = 0;
  int size = -1;
  int info = 0;
  solve(&wanted, &size, &info);
  size = static_cast<int>(wanted * (1 + 0x1p-20F)) + 1;  // A float32 may have rounded it down.
  std::vector<Real> work(size);
  solve(work.data(), &size, &info);
  if (info != 0) fail(Status::internal, "LAPACK's ", name, " failed with info = ", info);
}

constexpr std::chrono::milliseconds kLapackPollInterval{10};

/// How many factorisations still run for calls that have given up.
std::atomic<int> abandoned_factorisations = 0;

void wait_for_abandoned() {
  while (abandoned_factorisations > 0) std::this_thread::sleep_for(kLapackPollInterval);
}

/// Shared by a call and the thread that factorises for it.
template <typename Result>
struct Factorisation {
  std::packaged_task<Result()> task;
  bool abandoned = false;

  ~Factorisation() {
    if (abandoned) --abandoned_factorisations;
  }
};

/// Returns factorise(), which takes about `operations` steps and must own its data. LAPACK cannot be interrupted, so a
/// long one runs on its own thread, which a cancelled call abandons.
template <typename Factorise>
auto run_stoppably(double operations, const CallOptions& options, Factorise factorise) {
  constexpr double kShortOperations = 0x1p23;  // An SVD of 200 x 200, some tens of milliseconds.
  options.report("transform", 0, 1);
  if (operations < kShortOperations) return factorise();
  // OpenBLAS tears its threads down at exit and at a fork. Handlers that are set after it is loaded run before its own.
  routine<Sgemm>("sgemm_");
  [[maybe_unused]] static const int kHandlers =
      std::atexit(wait_for_abandoned) + pthread_atfork(wait_for_abandoned, nullptr, nullptr);
  // Calls that are retried must not pile up threads.
  while (abandoned_factorisations > 0) {
    std::this_thread::sleep_for(kLapackPollInterval);
    options.report("transform", 0, 1);
  }
  const auto job = std::make_shared<Factorisation<decltype(factorise())>>();
  job->task = decltype(job->task)(std::move(factorise));
  auto result = job->task.get_future();
  start_thread([job] { job->task(); });
  try {
    while (result.wait_for(kLapackPollInterval) != std::future_status::ready) options.report("transform", 0, 1);
  } catch (...) {
    job->abandoned = true;
    ++abandoned_factorisations;
    throw;
  }
  return result.get();
}

std::vector<float> nearest_orthonormal(std::vector<float> result, int rows, int columns) {
  const int rank = std::min(rows, columns);
  const auto size = static_cast<size_t>(rank);
  std::vector<float> values(size);
  std::vector<float> left(size * columns);
  std::vector<float> right(size * rows);
  std::vector<int> integers(8 * size);
  with_work_space<float>("sgesdd", [&](float* work, Int work_size, int* info) {
    routine<Sgesdd>("sgesdd_")("S", &columns, &rows, result.data(), &columns, values.data(), left.data(), &columns,
                               right.data(), &rank, work, work_size, integers.data(), info, 1);
  });
  routine<Sgemm>("sgemm_")("N", "N", &columns, &rows, &rank, &kOne, left.data(), &columns, right.data(), &rank, &kZero,
                           result.data(), &columns, 1, 1);
  return result;
}

struct Eigenpairs {
  std::vector<double> values;  ///< Least first.
  std::vector<double> vectors;
};

/// In float64, or the rounding of the greatest eigenvalue would swamp the least.
Eigenpairs eigenpairs(std::vector<double> vectors, int size) {
  std::vector<double> values(size);
  const int integer_count = 3 + 5 * size;
  std::vector<int> integers(integer_count);
  with_work_space<double>("dsyevd", [&](double* work, Int work_size, int* info) {
    routine<Dsyevd>("dsyevd_")("V", "U", &size, vectors.data(), &size, values.data(), work, work_size, integers.data(),
                               &integer_count, info, 1, 1);
  });
  return {std::move(values), std::move(vectors)};
}

class BlasMath final : public HostMath {
  void distances(Metric metric, int dim, const float* query, Vectors rows, float* out) const override {
    kernels_->distances(metric, dim, {&query, 1}, rows, out);
  }

  void distances(Metric metric, int dim, Vectors queries, Vectors rows, float* out) const override {
    kernels_->distances(metric, dim, queries, rows, out);
  }

  std::vector<float> orthonormalise(std::span<const float> matrix, int rows, int columns,
                                    const CallOptions& options) const override {
    return run_stoppably(static_cast<double>(matrix.size()) * std::min(rows, columns), options,
                         [copy = std::vector(matrix.begin(), matrix.end()), rows, columns]() mutable {
                           return nearest_orthonormal(std::move(copy), rows, columns);
                         });
  }

  std::vector<float> diagonalise(std::span<float> matrix, int size, const CallOptions& options) const override {
    const Eigenpairs pairs = run_stoppably(static_cast<double>(matrix.size()) * size, options,
                                           [copy = std::vector<double>(matrix.begin(), matrix.end()), size]() mutable {
                                             return eigenpairs(std::move(copy), size);
                                           });
    const auto width = static_cast<size_t>(size);
    for (size_t i = 0; i < width; ++i) std::copy_n(&pairs.vectors[(width - 1 - i) * width], width, &matrix[i * width]);
    return {pairs.values.rbegin(), pairs.values.rend()};
  }

  const Kernels* kernels_ = supported_kernels().front();
};

}  // namespace

const HostMath& host_math() {
  static const BlasMath math;
  return math;
}

/// Works through blocks of the inputs' rows and of the product's, each of some tens of milliseconds.
std::vector<float> cross(const Dense& left, const Dense& right, const CallOptions& options) {
  constexpr int kBlockRows = 512;
  const int64_t block_products = (int64_t{1} << 29) * std::min(parallel_width(), 8);
  const int64_t depth = std::max<int64_t>(block_products / (int64_t{std::min(left.dim, kBlockRows)} * right.dim), 1);
  Sgemm* const sgemm = routine<Sgemm>("sgemm_");
  std::vector<float> product(static_cast<size_t>(left.dim) * right.dim);
  for (int row = 0; row < left.dim; row += kBlockRows) {
    const int rows = std::min(kBlockRows, left.dim - row);
    for (int64_t first = 0; first < left.count; first += depth) {
      options.report("transform", row, left.dim);
      const auto count = static_cast<int>(std::min(depth, left.count - first));
      sgemm("N", "T", &right.dim, &rows, &count, &kOne, right.slice(first, count).data, &right.dim,
            left.slice(first, count).data + row, &left.dim, &kOne, &product[static_cast<size_t>(row) * right.dim],
            &right.dim, 1, 1);
    }
  }
  return product;
}

}  // namespace nearside::cpu
