#include "cpu/blas.hpp"

#include <dlfcn.h>

#include <algorithm>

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
  if (found == nullptr) fail(Status::unsupported, "training a transform needs OpenBLAS: ", dlerror());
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

}  // namespace

std::vector<float> cross(const Dense& left, const Dense& right) {
  std::vector<float> product(static_cast<size_t>(left.dim) * right.dim);
  const auto count = static_cast<int>(left.count);
  routine<Sgemm>("sgemm_")("N", "T", &right.dim, &left.dim, &count, &kOne, right.data, &right.dim, left.data, &left.dim,
                           &kZero, product.data(), &right.dim, 1, 1);
  return product;
}

std::vector<float> orthonormalise(std::span<const float> matrix, int rows, int columns) {
  const int rank = std::min(rows, columns);
  const auto size = static_cast<size_t>(rank);
  std::vector<float> result(matrix.begin(), matrix.end());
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

/// In float64, or the rounding of the greatest eigenvalue would swamp the least.
std::vector<float> diagonalise(std::span<float> matrix, int size) {
  std::vector<double> vectors(matrix.begin(), matrix.end());
  std::vector<double> values(size);
  const int integer_count = 3 + 5 * size;
  std::vector<int> integers(integer_count);
  with_work_space<double>("dsyevd", [&](double* work, Int work_size, int* info) {
    routine<Dsyevd>("dsyevd_")("V", "U", &size, vectors.data(), &size, values.data(), work, work_size, integers.data(),
                               &integer_count, info, 1, 1);
  });
  const auto width = static_cast<size_t>(size);
  for (size_t i = 0; i < width; ++i) std::copy_n(&vectors[(width - 1 - i) * width], width, &matrix[i * width]);
  return {values.rbegin(), values.rend()};
}

}  // namespace nearside::cpu
