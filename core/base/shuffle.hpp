#pragma once

#include <span>
#include <utility>

#include "core/base/random.hpp"

namespace nearside {

/// Fisher and Yates, from the last item down. Stored rotations depend on the order that a seed gives.
template <typename T>
void shuffle(std::span<T> items, Random& random) {
  for (int64_t i = std::ssize(items) - 1; i > 0; --i) std::swap(items[i], items[random.below(i + 1)]);
}

}  // namespace nearside
