// The runtime over CUDA, checked against CUDA itself.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cctype>
#include <sstream>
#include <string>

#include "gpu/runtime/cublas.hpp"
#include "tests/gpu/resources/foreign_kernel.hpp"
#include "tests/gpu/resources/rig.hpp"
#include "tests/support/gpu.hpp"

namespace nearside::gpu {
namespace {

using testing::HasSubstr;

class Cuda : public testing::Test, public Rig {
 protected:
  Cuda() : Rig(system_runtime()) {}
  void SetUp() override {
    NEARSIDE_NEED_GPU(resources->device_count() > 0);
    ASSERT_EQ(cudaGetDeviceProperties(&card, 0), cudaSuccess);
  }

  void expect_no_code(const Error& error) const {
    const std::string message = error.what();
    EXPECT_EQ(error.status(), Status::unsupported);
    EXPECT_THAT(message, HasSubstr(join("architecture is sm_", card.major, card.minor, ";")));
    const size_t list = message.find("built for ");
    ASSERT_NE(list, std::string::npos) << message;
    std::istringstream configured(CONFIGURED_ARCHITECTURES);
    for (std::string each; configured >> each;) {
      const char* kind = each.ends_with("-virtual") ? "compute_" : "sm_";
      if (std::isdigit(each[0]) != 0) each = kind + each.substr(0, each.find('-'));
      EXPECT_THAT(message.substr(list), HasSubstr(each));
    }
  }

  cudaDeviceProp card{};
};

TEST_F(Cuda, NoCodeForTheCardNamesItsArchitectureAndTheBuilds) {
  if (card.major < 8) GTEST_SKIP() << "this card runs the foreign kernel";
  {
    Lease call = lease();
    expect_no_code(error_of([&] { counted->load_kernel(foreign_kernel(), 0); }));
    expect_no_code(error_of([&] { counted->launch(foreign_kernel(), {}, nullptr, call.stream()); }));
  }
  EXPECT_TRUE(survives_round_trip(100));
}

TEST_F(Cuda, FactsAreTheCardsProperties) {
  const DeviceFacts& facts = resources->facts(0);
  EXPECT_EQ(facts.name, card.name);
  EXPECT_EQ(facts.major, card.major);
  EXPECT_EQ(facts.minor, card.minor);
  EXPECT_EQ(facts.multiprocessors, card.multiProcessorCount);
  EXPECT_EQ(facts.shared_bytes_per_block, card.sharedMemPerBlockOptin);
  EXPECT_EQ(facts.total_bytes, card.totalGlobalMem);
  EXPECT_EQ(facts.l2_bytes, card.l2CacheSize);
  EXPECT_EQ(facts.has_pool, card.memoryPoolsSupported != 0);
}

TEST_F(Cuda, CallsDuringACaptureLeaveItAndTheThreadsModeAlone) {
  auto* stream = static_cast<cudaStream_t>(callers_stream());
  lease_on(stream).detach();
  ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
  EXPECT_EQ(status_of([&] { lease_on(stream); }), Status::unsupported);
  EXPECT_EQ(status_of([&] { EXPECT_TRUE(survives_round_trip(100)); }), Status::ok);
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  EXPECT_EQ(cudaThreadExchangeStreamCaptureMode(&mode), cudaSuccess);
  EXPECT_EQ(mode, cudaStreamCaptureModeGlobal);
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  cudaGraphDestroy(graph);
  EXPECT_EQ(status_of([&] { lease_on(stream).finish(); }), Status::ok);
}

TEST_F(Cuda, FullCardIsOutOfMemoryAndStaysUsable) {
  const size_t all = resources->facts(0).total_bytes;
  EXPECT_EQ(status_of([&] { memory(all); }), Status::out_of_memory);
  EXPECT_TRUE(survives_round_trip(100));
}

TEST_F(Cuda, ManagedMemoryCountsAsTheDevices) {
  void* managed = nullptr;
  ASSERT_EQ(cudaMallocManaged(&managed, 100), cudaSuccess);
  EXPECT_TRUE(resources->on_device(managed, 0));
  cudaFree(managed);
}

TEST_F(Cuda, BlasHandleIsOnTheCallsStreamForTheCallersOwnCublas) {
  if (!nearside::support::cublas_can_start()) GTEST_SKIP() << "cuBLAS has no PTX";
  Lease call = lease();
  auto* blas = static_cast<cublasHandle_t>(call.blas());
  void* library = dlopen(join("libcublas.so.", CUBLAS_VER_MAJOR).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  ASSERT_NE(library, nullptr);
  const auto get_stream = reinterpret_cast<decltype(&cublasGetStream)>(dlsym(library, "cublasGetStream_v2"));
  cudaStream_t bound = nullptr;
  ASSERT_EQ(get_stream(blas, &bound), CUBLAS_STATUS_SUCCESS);
  EXPECT_EQ(bound, call.stream());
}

TEST(Cublas, LoadsWithNoDeviceAndNamesItsFailures) {
  const Error error = error_of([] { check_blas(CUBLAS_STATUS_ALLOC_FAILED, "cublasCreate"); });
  EXPECT_EQ(error.status(), Status::out_of_memory);
  EXPECT_STREQ(error.what(), "cublasCreate failed with CUBLAS_STATUS_ALLOC_FAILED");
}

}  // namespace
}  // namespace nearside::gpu
