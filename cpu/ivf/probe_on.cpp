#include "cpu/ivf/probe_on.hpp"

namespace nearside::cpu {
namespace {

/// Writes the keys of the centroids that rank after `last`, but for some whose lists have no selected row.
Key* centroids_after(const ProbeOn& walk, const float* query, Key last, Key* out) {
  const StoreView& centroids = walk.all.centroids;
  for (uint32_t list = 0; list < centroids.rows;) {
    std::array<uint32_t, kStripRows> numbers;
    std::array<const float*, kStripRows> rows;
    size_t count = 0;
    for (; list < centroids.rows && count < kStripRows; ++list) {
      if (walk.selected.is_known_empty(list)) continue;
      numbers[count] = list;
      rows[count++] = centroids.row(list);
    }
    if (count == 0) break;
    std::array<float, kStripRows> distances;
    walk.kernels.distances(centroids.metric, centroids.geometry.dim, {&query, 1}, {rows.data(), count},
                           distances.data());
    for (size_t i = 0; i < count; ++i) {
      if (const Key key = make_key(centroids.metric, distances[i], numbers[i]); key > last) *out++ = key;
    }
  }
  return out;
}

}  // namespace

std::span<Key> ProbeOn::lists(const float* query, std::span<const int64_t> nearest, const float* distances,
                              Key* memory) const {
  int64_t left = 0;
  for (const int64_t list : nearest.first(scan.probes)) left += live_rows(all.view, list);
  left = selected.takes_all ? scan.rows : std::min<int64_t>(left, scan.budget.max_rows);
  Key* taken = memory;
  for (; left > 0 && taken < memory + nearest.size(); ++taken) {
    *taken = make_key(all.centroids.metric, distances[taken - memory], nearest[taken - memory]);
    left -= selected.rows(position_of(*taken));
  }
  // The rest go in runs that double, so that few lists are counted in vain, and then halve to find the last.
  Key* end = left > 0 ? centroids_after(*this, query, taken[-1], taken) : taken;
  while (left > 0 && taken < end) {
    Key* last = taken + std::min(taken - memory, (end - taken - 1) / 2);
    std::nth_element(taken, last, end);
    int64_t before = 0;
    for (const Key key : std::span(taken, last)) before += selected.rows(position_of(key));
    if (before >= left) {
      end = last;
    } else {
      left -= before + selected.rows(position_of(*last));
      taken = last + 1;
    }
  }
  return {memory, std::remove_if(memory, taken, [&](Key key) { return selected.rows(position_of(key)) == 0; })};
}

}  // namespace nearside::cpu
