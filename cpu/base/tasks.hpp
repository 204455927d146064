#pragma once

#include <algorithm>
#include <functional>

#include "core/base/float_mode.hpp"
#include "core/base/parallel.hpp"
#include "core/base/rows.hpp"

namespace nearside::cpu {

/// How many items that each touch `values` numbers are worth a task.
inline int64_t items_per_task(int64_t values) { return std::max<int64_t>((int64_t{1} << 17) / values, 1); }

/// Calls `work(first, end)` for runs of `step` of the numbers below `count`. Allocates nothing, so a change cannot
/// fail half-way.
template <typename Work>
void for_each_run(int64_t count, int64_t step, const Work& work) {
  const auto task = [&](int64_t i) {
    const DefaultFloatMode mode;
    work(i * step, std::min(count, (i + 1) * step));
  };
  parallel_for(ceil_div(count, step), std::cref(task));
}

template <typename Each>
void for_each_index(int64_t count, int64_t step, const Each& each) {
  for_each_run(count, step, [&](int64_t first, int64_t end) {
    for (int64_t index = first; index < end; ++index) each(index);
  });
}

}  // namespace nearside::cpu
