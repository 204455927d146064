// durable_writer PATH DESCRIPTION DEVICE FIRST_STEP: changes a durable index, with checkpoints, until it is killed.
#include <unistd.h>

#include <cstdio>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "nearside/nearside.h"
#include "steps.hpp"

namespace {

using namespace nearside::steps;

void succeed(int code) {
  if (code == 0) return;
  std::fprintf(stderr, "%s\n", nearside_last_message());
  _exit(1);
}

void take_steps(FaissIndex* index, int32_t thread, int32_t step) {
  std::vector<idx_t> ids(kIdsEach);
  std::iota(ids.begin(), ids.end(), thread * kIdsEach);
  FaissIDSelectorRange* own = nullptr;
  succeed(faiss_IDSelectorRange_new(&own, ids.front(), ids.back() + 1));
  for (;; ++step) {
    const std::vector<float> rows(ids.size() * kDim, value_after(step));
    succeed(rows[0] == kAbsent ? faiss_Index_remove_ids(index, reinterpret_cast<FaissIDSelector*>(own), nullptr)
                               : nearside_index_upsert(index, kIdsEach, rows.data(), ids.data(), nullptr));
    const Acknowledgement done{thread, step};
    if (write(STDOUT_FILENO, &done, sizeof done) != sizeof done) _exit(1);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) return 2;
  FaissIndex* index = nullptr;
  succeed(nearside_index_open_durable(&index, argv[1], kDim, argv[2], METRIC_L2, std::stoi(argv[3]), nullptr, nullptr));
  succeed(nearside_index_set_log_limit(index, 20'000));
  for (int32_t thread = 1; thread < kThreads; ++thread)
    std::thread(take_steps, index, thread, std::stoi(argv[4])).detach();
  take_steps(index, 0, std::stoi(argv[4]));
} catch (const std::exception&) {
  return 2;
}
