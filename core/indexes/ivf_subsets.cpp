#include "core/indexes/ivf_subsets.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace nearside {

Ivf::Wanted subset_of(const Ivf& ivf, int type, int64_t a1, int64_t a2) {
  require(type >= 0 && type <= 4, "subset_type is ", type, "; it must be from 0 to 4");
  if (type == 0) return [=](int64_t, int64_t, int64_t id) { return id >= a1 && id < a2; };
  if (type == 4) return [=](int64_t list, int64_t, int64_t) { return list >= a1 && list < a2; };
  const int64_t total = ivf.size();
  if (type == 2) {
    require(a1 >= 0 && a1 <= a2 && a2 <= total, "a1 and a2 are ", a1, " and ", a2, "; they must ascend from 0 to ",
            total);
  } else {
    require(a1 >= 1 && a2 >= 0 && a2 < a1, "a1 and a2 are ", a1, " and ", a2, "; a2 must be from 0 to a1 - 1");
  }
  if (type == 1) return [=](int64_t, int64_t, int64_t id) { return id % a1 == a2; };
  const auto scaled = [](int64_t count, int64_t top, int64_t bottom) {
    return static_cast<int64_t>(static_cast<__int128>(count) * top / std::max<int64_t>(bottom, 1));
  };
  std::vector<std::pair<int64_t, int64_t>> slices;
  int64_t before = 0;
  for (const int64_t size : ivf.store()->list_sizes()) {
    const auto share = [&](int64_t end) { return scaled(before + size, end, total) - scaled(before, end, total); };
    slices.push_back(type == 2 ? std::pair(share(a1), share(a2))
                               : std::pair(scaled(size, a2, a1), scaled(size, a2 + 1, a1)));
    before += size;
  }
  return [slices = std::move(slices)](int64_t list, int64_t place, int64_t) {
    return place >= slices[list].first && place < slices[list].second;
  };
}

}  // namespace nearside
