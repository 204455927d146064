#pragma once

#include <gtest/gtest.h>

#include "gpu/device/gpu.hpp"
#include "tests/support/gpu.hpp"

namespace nearside::gpu {

/// A fixture that opens device 0 with resources of its own.
class WithGpu : public testing::Test {
 protected:
  void SetUp() override {
    auto resources = std::make_shared<Resources>();
    NEARSIDE_NEED_GPU(resources->device_count() > 0);
    gpu = Gpu::open(resources, 0);
  }

  std::shared_ptr<Gpu> gpu;
};

}  // namespace nearside::gpu
