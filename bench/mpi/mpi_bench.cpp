// Exact search by all ranks, on one device that they share, against a single index of the same rows on that device.
//
//   mpirun -n 2 --bind-to none mpi_bench [ROWS]
#include <nearside/mpi.h>

#include <charconv>
#include <cstdio>
#include <cstring>

#include "bench/gpu/vectors.hpp"

namespace nearside::bench {
namespace {

constexpr int kDim = 128;
constexpr int64_t kQueries = 10'000;
constexpr int64_t kK = 10;
constexpr int64_t kRowsPerAdd = 51'200;

void check_own(int code) {
  if (code != 0) throw std::runtime_error(faiss_get_last_error());
}

void check_all(nearside_status status) {
  if (status != NEARSIDE_OK) throw std::runtime_error(nearside_mpi_last_error());
}

/// The median, in milliseconds, of the time from when all ranks start until all have finished.
double median_ms(int repeats, const std::function<void()>& work) {
  work();
  std::vector<double> times(repeats);
  for (double& time : times) {
    MPI_Barrier(MPI_COMM_WORLD);
    const double start = MPI_Wtime();
    work();
    MPI_Barrier(MPI_COMM_WORLD);
    time = 1e3 * (MPI_Wtime() - start);
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

class Comparison {
 public:
  explicit Comparison(int device) : device_(device), repeats_(device == NEARSIDE_DEVICE_CPU ? 3 : 11) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks_);
  }

  /// Returns whether the sharded and the single index gave bit-identical results.
  bool run(int64_t rows) {
    FaissIndex* single = nullptr;
    if (rank_ == 0) {
      std::printf("%lld x %d, L2, Flat; %lld queries, k = %lld; %d ranks; medians of %d\n",
                  static_cast<long long>(rows), kDim, static_cast<long long>(kQueries), static_cast<long long>(kK),
                  ranks_, repeats_);
      check_own(nearside_index_new(&single, kDim, "Flat", METRIC_L2, device_, nullptr));
      check_own(nearside_index_reserve(single, rows));
    }
    nearside_mpi_index* sharded = filled(rows, device_, single);
    const double single_ms = time_own("A single index", single);
    const support::Found expected = found_;
    time_own("The shards side by side, with no exchange", nearside_mpi_index_shard(sharded));
    const double sharded_ms = time_all("The sharded index", sharded);
    const bool same = found_.labels == expected.labels && found_.distances == expected.distances;
    nearside_mpi_index_free(sharded);
    faiss_Index_free(single);

    // With k rows per shard, the time is almost all exchange and merge, which move as many bytes as with full shards.
    sharded = filled(kK * ranks_, NEARSIDE_DEVICE_CPU, nullptr);
    const double all_ms = time_all("Shards of k rows on the CPU", sharded);
    const double own_ms = time_own("The same with no exchange", nearside_mpi_index_shard(sharded));
    nearside_mpi_index_free(sharded);
    if (rank_ != 0) return true;
    std::printf("Exchange and merge alone: from %.2f to %.2f ms\n", all_ms - own_ms, all_ms);
    std::printf("Sharded over single: %.3f times, with %s results\n", sharded_ms / single_ms,
                same ? "the same" : "DIFFERENT");
    return same;
  }

 private:
  /// Every rank generates all rows and adds its own slice. `single`, unless null, gets all of them.
  nearside_mpi_index* filled(int64_t rows, int device, FaissIndex* single) const {
    nearside_mpi_index* index = nullptr;
    check_all(nearside_mpi_index_new(&index, MPI_COMM_WORLD, kDim, "Flat", METRIC_L2, device, nullptr));
    check_own(nearside_index_reserve(nearside_mpi_index_shard(index), rows / ranks_ + kRowsPerAdd));
    for (int64_t first = 0; first < rows; first += kRowsPerAdd) {
      const support::Matrix part = clustered(std::min(kRowsPerAdd, rows - first), kDim, 2 + first);
      const int64_t begin = part.rows * rank_ / ranks_;
      const int64_t end = part.rows * (rank_ + 1) / ranks_;
      check_all(nearside_mpi_index_add(index, end - begin, part.row(begin), nullptr, nullptr));
      if (single != nullptr) check_own(faiss_Index_add(single, part.rows, part.row(0)));
    }
    return index;
  }

  double time(const char* name, const std::function<void()>& search) {
    std::ranges::fill(found_.labels, -2);
    const double ms = median_ms(repeats_, search);
    if (rank_ == 0) std::printf("%-44s %9.2f ms\n", name, ms);
    return ms;
  }

  double time_own(const char* name, const FaissIndex* index) {
    return time(name, [&] {
      if (index == nullptr) return;
      check_own(
          faiss_Index_search(index, kQueries, queries_.row(0), kK, found_.distances.data(), found_.labels.data()));
    });
  }

  double time_all(const char* name, nearside_mpi_index* index) {
    return time(name, [&] {
      check_all(nearside_mpi_index_search(index, 0, kQueries, queries_.row(0), kK, found_.distances.data(),
                                          found_.labels.data(), nullptr));
    });
  }

  int device_;
  int repeats_;
  int rank_ = 0;
  int ranks_ = 0;
  support::Matrix queries_ = clustered(kQueries, kDim, 1);
  support::Found found_{kQueries, kK};
};

bool run(int argc, char** argv) {
  int gpus = 0;
  check_own(nearside_device_count(&gpus));
  int64_t rows = gpus > 0 ? 10'000'000 : 100'000;
  if (argc > 1) {
    const char* end = argv[1] + std::strlen(argv[1]);
    const std::from_chars_result read = std::from_chars(argv[1], end, rows);
    if (argc > 2 || read.ec != std::errc() || read.ptr != end || rows < 1) {
      throw std::runtime_error("usage: mpirun -n RANKS mpi_bench [ROWS], with ROWS a whole number from 1");
    }
  }
  nearside_device_facts facts{};
  facts.size = sizeof facts;
  if (gpus > 0) check_own(nearside_device_describe(0, &facts));
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) std::printf("On %s: ", gpus > 0 ? facts.name : "the CPU");
  return Comparison(gpus > 0 ? 0 : NEARSIDE_DEVICE_CPU).run(rows);
}

}  // namespace
}  // namespace nearside::bench

int main(int argc, char** argv) try {
  int threads = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threads);
  const bool same = nearside::bench::run(argc, argv);
  MPI_Finalize();
  return same ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return MPI_Abort(MPI_COMM_WORLD, 1);
}
