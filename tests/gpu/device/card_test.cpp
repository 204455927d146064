#include "gpu/device/card.hpp"

#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <map>
#include <optional>

#include "gpu/buffers/program.hpp"
#include "tests/gpu/resources/rig.hpp"

namespace nearside::gpu {
namespace {

/// Runs each test with none of the variables set, whatever the whole suite is run with.
class Cards : public testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"NEARSIDE_MAIN_LOOP", "NEARSIDE_SHARED_KB", "NEARSIDE_MULTIPROCESSORS"}) {
      const char* value = std::getenv(name);
      saved_[name] = value != nullptr ? value : "";
      unsetenv(name);
    }
  }
  void TearDown() override {
    for (const auto& [name, value] : saved_) setenv(name.c_str(), value.c_str(), 1);
  }

  const DeviceFacts h100 = FakeRuntime().facts(0);

 private:
  std::map<std::string, std::string> saved_;
};

TEST_F(Cards, TakeTheirLoopFromTheLoadedCode) {
  EXPECT_EQ(card_for(h100, {.hopper_loop = true, .early_launch = true}).loop, MainLoop::hopper);
  const Card from_ptx = card_for(h100, {.hopper_loop = false, .early_launch = true});
  EXPECT_EQ(from_ptx.loop, MainLoop::portable);
  EXPECT_TRUE(from_ptx.early_launch);
  EXPECT_FALSE(card_for(h100, {}).early_launch);
}

TEST_F(Cards, ShrinkAsTheEnvironmentSaysButNeverGrow) {
  setenv("NEARSIDE_SHARED_KB", "99", 1);
  setenv("NEARSIDE_MULTIPROCESSORS", "500", 1);
  const Card card = card_for(h100, {.hopper_loop = true, .early_launch = true});
  EXPECT_EQ(card.shared_bytes, 99U * 1024);
  EXPECT_EQ(card.multiprocessors, 132U);
  EXPECT_EQ(card.loop, MainLoop::portable);
  for (const char* bad : {"98", "99k", "-1", "lots"}) {
    setenv("NEARSIDE_SHARED_KB", bad, 1);
    EXPECT_THAT(error_of([&] { card_for(h100, {}); }).what(), testing::HasSubstr("at least 99"));
  }
}

TEST(NvrtcTarget, IsPtxForACardThatIsNewerThanNvrtc) {
  constexpr std::array kOfCuda12{50, 52, 60, 70, 75, 80, 86, 87, 89, 90};
  EXPECT_EQ(nvrtc_target(86, kOfCuda12), "sm_86");
  EXPECT_EQ(nvrtc_target(88, kOfCuda12), "compute_87");
  EXPECT_EQ(nvrtc_target(120, kOfCuda12), "compute_90");
  EXPECT_EQ(status_of([&] { nvrtc_target(35, kOfCuda12); }), Status::unsupported);
}

}  // namespace
}  // namespace nearside::gpu
