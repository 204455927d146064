// Compiling with headers, linking, and listing kernels. Only the launch needs a GPU.
#include "tests/gpu/images/fixture.hpp"

namespace nearside::gpu {
namespace {

using testing::ElementsAre;

constexpr nearside_header kDeclarations{"maths/twice.h", "__device__ int twice(int x);\nextern __device__ int offset;"};
constexpr const char* kCaller = R"(#include "maths/twice.h"
  extern "C" __global__ void custom(int* x) { x[threadIdx.x] = twice(x[threadIdx.x]) + offset; })";
constexpr const char* kCallee = R"(#include "maths/twice.h"
  __device__ int offset = 100;
  __device__ int twice(int x) { return 2 * x; }
  __global__ void idle() {})";

std::vector<std::string> kernels_of(const nearside_program* program) {
  const char* const* names = nullptr;
  size_t count = 0;
  EXPECT_OK(nearside_program_kernels(program, &names, &count));
  return {names, names + count};
}

class Linking : public WithGraphics {
 protected:
  void SetUp() override {
#ifndef NEARSIDE_HAS_GPU
    GTEST_SKIP() << "this build has no toolkit";
#endif
    WithGraphics::SetUp();
    for_link.architecture = GetParam() ? nullptr : "sm_90";
  }
  static ScopedProgram object(const char* source, const char* architecture) {
    auto options = sized<nearside_compile_options>();
    options.architecture = architecture;
    options.headers = &kDeclarations;
    options.header_count = 1;
    options.relocatable = 1;
    ScopedProgram program;
    EXPECT_OK(nearside_program_compile(program, source, &options));
    return program;
  }
  nearside_status link(ScopedProgram& linked, std::initializer_list<const nearside_program*> programs) const {
    return nearside_program_link(linked, programs.begin(), programs.size(), &for_link);
  }

  nearside_compile_options for_link = sized<nearside_compile_options>();
};

TEST_P(Linking, JoinsObjectsAndPtxIntoOneProgram) {
  const ScopedProgram caller = object(kCaller, for_link.architecture);
  EXPECT_THAT(kernels_of(caller), ElementsAre("custom"));
  for (const char* architecture : {for_link.architecture, "compute_80"}) {
    const ScopedProgram callee = object(kCallee, architecture);
    ScopedProgram linked;
    ScopedKernel kernel;
    EXPECT_THAT(kernels_of(callee), ElementsAre("_Z4idlev"));
    ASSERT_OK(link(linked, {caller, callee}));
    EXPECT_THAT(kernels_of(linked), ElementsAre("_Z4idlev", "custom"));
    if (!GetParam()) continue;
    const ScopedBuffer numbers = holding(as_bytes<int>({1, 2, 3}));
    EXPECT_NE(nearside_kernel_new(kernel, caller, "custom", resources, 0), NEARSIDE_OK);
    EXPECT_THAT(nearside_last_status(), testing::AnyOf(NEARSIDE_INVALID_ARGUMENT, NEARSIDE_UNSUPPORTED))
        << nearside_last_message();
    ASSERT_OK(nearside_kernel_new(kernel, linked, "custom", resources, 0));
    ASSERT_OK(launch(kernel, 1, 3, {{numbers, nullptr, 0}}));
    EXPECT_THAT(as_values<int>(contents(numbers)), ElementsAre(102, 104, 106));
  }
}

TEST_P(Linking, ExplainsWhatDoesNotLink) {
  const ScopedProgram caller = object(kCaller, for_link.architecture);
  const ScopedProgram callee = object(kCallee, for_link.architecture);
  std::string log;
  for_link.log = [](void* to, int /*level*/, const char* text) { *static_cast<std::string*>(to) = text; };
  for_link.log_context = &log;
  ScopedProgram linked;
  ScopedProgram broken;
  EXPECT_REFUSED(link(linked, {caller}), INVALID_ARGUMENT, "twice");
  EXPECT_THAT(log, testing::HasSubstr("offset"));
  EXPECT_REFUSED(link(linked, {caller, callee, callee}), INVALID_ARGUMENT, "Multiple definition");
  ASSERT_OK(nearside_program_load(broken, ".version what", 13));
  EXPECT_REFUSED(link(linked, {broken}), INVALID_ARGUMENT, "do not link");
  EXPECT_REFUSED(link(linked, {caller, nullptr}), INVALID_ARGUMENT, "an entry of programs is NULL");
  const char* flag = "-no-such-flag";
  for_link.flags = &flag;
  for_link.flag_count = 1;
  EXPECT_REFUSED(link(linked, {caller, callee}), INVALID_ARGUMENT, "do not link");
  for_link.flag_count = 0;
  for_link.architecture = "sm_80";
  EXPECT_REFUSED(link(linked, {object(kCaller, "sm_90"), callee}), INVALID_ARGUMENT, "do not link");
  for_link.architecture = "compute_80";
  EXPECT_REFUSED(link(linked, {caller, callee}), INVALID_ARGUMENT, "must start with sm_");
  EXPECT_EQ(linked.handle, nullptr);
}

TEST_P(Linking, FindsThePipeHeaderAndTakesOptionsOfTheFirstSize) {
  const std::array headers{kDeclarations, kDeclarations};
  ScopedProgram program;
  for_link.headers = headers.data();
  for_link.header_count = 2;
  EXPECT_REFUSED(nearside_program_compile(program, "", &for_link), INVALID_ARGUMENT, "two headers are named maths/");
  for_link.size = offsetof(nearside_compile_options, headers);
  ASSERT_OK(nearside_program_compile(program, R"(#include <nearside/pipe.cuh>
    extern "C" __global__ void echo(nearside::Pipe pipe, int* x) { pipe_read_bytes(pipe, x), pipe_write(pipe, *x); })",
                                     &for_link));
  EXPECT_THAT(kernels_of(program), ElementsAre("echo"));
}

INSTANTIATE_TEST_SUITE_P(On, Linking, testing::Bool(), runtime_name);

TEST(KernelNames, SkipWhatOnlyLooksLikeAKernel) {
  const std::string ptx = R"(.version 8.0 // .entry a
    .file 1 ".entry b" /* .entry c */ .extern .entry d(); .func e() {}
    .visible .entry/**/z$1(.param .u32 x) {} .entry
    y() {} /* .entry f)";
  ScopedProgram program;
  ASSERT_OK(nearside_program_load(program, ptx.data(), ptx.size()));
  EXPECT_THAT(kernels_of(program), ElementsAre("y", "z$1"));
}

}  // namespace
}  // namespace nearside::gpu
