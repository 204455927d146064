// Every rank runs every test. Rank 0 prints the usual report, and the others only their failures.
#include <cstdio>

#include "tests/mpi/job.hpp"

namespace nearside::job {
namespace {

class FailurePrinter : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (!result.failed()) return;
    std::fprintf(stderr, "rank %d, %s:%d: %s\n", rank(), result.file_name() != nullptr ? result.file_name() : "",
                 result.line_number(), result.message());
  }
};

}  // namespace

INSTANTIATE_TEST_SUITE_P(On, Sharded, testing::Values("Cpu", "Gpu", "Both"),
                         [](const auto& place) { return std::string(place.param); });

}  // namespace nearside::job

int main(int argc, char** argv) {
  int threads = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threads);
  testing::InitGoogleTest(&argc, argv);
  if (nearside::job::rank() != 0) {
    testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new nearside::job::FailurePrinter);
  }
  const int code = RUN_ALL_TESTS();

  // Checks calls after MPI_Finalize, which no TEST can. Open MPI would abort if the library called it then.
  nearside_mpi_index* index = nearside::job::make_index("Flat", NEARSIDE_DEVICE_CPU).release();
  MPI_Finalize();
  const bool refused = nearside_mpi_index_add(index, 0, nullptr, nullptr, nullptr) == NEARSIDE_INVALID_ARGUMENT;
  nearside_mpi_index_free(index);
  if (!refused) std::fputs("A call after MPI_Finalize was not refused.\n", stderr);
  return refused ? code : 1;
}
