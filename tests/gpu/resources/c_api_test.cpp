// What the C ABI lends from a resources object, with and without a GPU.
#include <gmock/gmock.h>

#include <cstdint>
#include <cstring>
#include <string>

#include "faiss/c_api/error_c.h"
#include "nearside/resources.h"
#include "tests/support/gpu.hpp"

namespace {

using testing::HasSubstr;

class LentResources : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(faiss_get_num_gpus(&gpus), 0);
    ASSERT_EQ(faiss_StandardGpuResources_new(&provider), 0);
    ASSERT_EQ(faiss_GpuResourcesProvider_getResources(provider, &lent), 0);
  }
  void TearDown() override { faiss_GpuResourcesProvider_free(provider); }

  int gpus = -1;
  FaissStandardGpuResources* provider = nullptr;
  FaissGpuResources* lent = nullptr;
};

TEST_F(LentResources, MissingDeviceIsNamedAndLeavesTheOutputs) {
  cudaStream_t stream = nullptr;
  cublasHandle_t blas = nullptr;
  void* block = &stream;
  EXPECT_NE(faiss_GpuResources_initializeForDevice(lent, gpus), 0);
  EXPECT_THAT(faiss_get_last_error(), HasSubstr("device " + std::to_string(gpus) + " is not there"));
  EXPECT_NE(faiss_GpuResources_getAsyncCopyStream(lent, -1, &stream), 0);
  EXPECT_NE(faiss_GpuResources_getBlasHandle(lent, gpus, &blas), 0);
  EXPECT_NE(faiss_GpuResources_syncDefaultStream(lent, gpus), 0);
  EXPECT_EQ(nearside_resources_take_scratch(provider, gpus, 1, nullptr, &block), NEARSIDE_NO_DEVICE);
  EXPECT_EQ(block, &stream);
}

TEST_F(LentResources, CallsOnTheCurrentDeviceNeedOne) {
  EXPECT_EQ(faiss_GpuResources_syncDefaultStreamCurrentDevice(lent) == 0, gpus > 0);
  EXPECT_EQ(faiss_gpu_profiler_start() == 0, gpus > 0);
  EXPECT_EQ(faiss_gpu_profiler_stop() == 0, gpus > 0);
  EXPECT_EQ(faiss_gpu_sync_all_devices(), 0);
}

TEST_F(LentResources, NullOutputsAndForeignBlocksAreRefused) {
  EXPECT_NE(faiss_get_num_gpus(nullptr), 0);
  EXPECT_NE(faiss_GpuResources_getDefaultStreamCurrentDevice(lent, nullptr), 0);
  EXPECT_THAT(faiss_get_last_error(), HasSubstr("p_out"));
  EXPECT_EQ(nearside_resources_take_scratch(provider, 0, 1, nullptr, nullptr), NEARSIDE_INVALID_ARGUMENT);
  EXPECT_EQ(nearside_resources_return_scratch(provider, &gpus), NEARSIDE_INVALID_ARGUMENT);
  EXPECT_EQ(nearside_resources_return_scratch(provider, nullptr), NEARSIDE_OK);
}

TEST_F(LentResources, HandleOutlivesItsFreeAndPinsNothingBeforeSetUp) {
  faiss_GpuResources_free(lent);
  void* pinned = &gpus;
  size_t size = 1;
  ASSERT_EQ(faiss_GpuResources_getPinnedMemory(lent, &pinned, &size), 0);
  EXPECT_EQ(pinned, nullptr);
  EXPECT_EQ(size, 0);
}

TEST_F(LentResources, StreamsAndBlasHandleStayTheSame) {
  if (!nearside::support::cublas_can_start()) GTEST_SKIP() << "cuBLAS has no PTX";
  NEARSIDE_NEED_GPU(gpus > 0);
  const auto both_ways = [&]<typename Handle>(int (*by_number)(FaissGpuResources*, int, Handle*), auto current) {
    Handle first = nullptr;
    Handle second = nullptr;
    EXPECT_EQ(by_number(lent, 0, &first), 0) << faiss_get_last_error();
    EXPECT_EQ(current(lent, &second), 0);
    EXPECT_NE(first, nullptr);
    EXPECT_EQ(first, second);
    return first;
  };
  EXPECT_NE(both_ways(faiss_GpuResources_getDefaultStream, faiss_GpuResources_getDefaultStreamCurrentDevice),
            both_ways(faiss_GpuResources_getAsyncCopyStream, faiss_GpuResources_getAsyncCopyStreamCurrentDevice));
  both_ways(faiss_GpuResources_getBlasHandle, faiss_GpuResources_getBlasHandleCurrentDevice);
}

TEST_F(LentResources, PinnedMemoryAndScratchAreCounted) {
  NEARSIDE_NEED_GPU(gpus > 0);
  ASSERT_EQ(faiss_StandardGpuResources_setPinnedMemory(provider, 4096), 0);
  ASSERT_EQ(faiss_GpuResources_initializeForDevice(lent, 0), 0);
  void* pinned = nullptr;
  void* block = nullptr;
  size_t size = 0;
  ASSERT_EQ(faiss_GpuResources_getPinnedMemory(lent, &pinned, &size), 0);
  std::memset(pinned, 1, size);
  ASSERT_EQ(nearside_resources_take_scratch(provider, 0, 1000, nullptr, &block), NEARSIDE_OK);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % 256, 0);

  nearside_statistics statistics{};
  statistics.size = sizeof statistics;
  ASSERT_EQ(nearside_resources_statistics(provider, &statistics), NEARSIDE_OK);
  EXPECT_EQ(size, 4096);
  EXPECT_EQ(statistics.pinned.total.live_bytes, 4096);
  EXPECT_EQ(statistics.device.by_purpose[NEARSIDE_PURPOSE_SCRATCH].live_bytes, 1000);
  EXPECT_EQ(nearside_resources_return_scratch(provider, block), NEARSIDE_OK);
}

}  // namespace
