#include "core/backend/cell_table.hpp"

#include <algorithm>
#include <array>
#include <limits>

namespace nearside {

float squares_up_to(const float* a, const float* b, int pitch, float limit) {
  constexpr int kChecked = 16;
  std::array<float, 4> sums{};
  float total = 0;
  for (int first = 0; first < pitch && total <= limit; first += kChecked) {
    for (int i = first; i < std::min(first + kChecked, pitch); i += 4) {
      for (int j = 0; j < 4; ++j) sums[j] += (a[i + j] - b[i + j]) * (a[i + j] - b[i + j]);
    }
    total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
  return total;
}

CellChoice CellTable::place(const float* row) const {
  CellChoice best{0, squares_up_to(row, centre(0), pitch, std::numeric_limits<float>::infinity())};
  for (uint32_t cell = 1; cell < cells; ++cell) {
    const float distance = squares_up_to(row, centre(cell), pitch, std::min(reach(cell), best.distance));
    if (takes(cell, distance, best)) best = {cell, distance};
  }
  return best;
}

}  // namespace nearside
