#pragma once

#include <gtest/gtest.h>

#include <cstring>

#include "tests/support/reference.hpp"

namespace nearside::support {

inline testing::AssertionResult same_bits(const Found& got, const Found& want) {
  if (got.labels != want.labels) return testing::AssertionFailure() << "the labels differ";
  if (std::memcmp(got.distances.data(), want.distances.data(), sizeof(float) * want.distances.size()) != 0) {
    return testing::AssertionFailure() << "the distances differ";
  }
  return testing::AssertionSuccess();
}

}  // namespace nearside::support
