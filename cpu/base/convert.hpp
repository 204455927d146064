// Callers' rows, of any element type, as float32.
#pragma once

#include <cstdint>

#include "core/base/rows.hpp"

namespace nearside::cpu {

bool is_finite(const Rows& rows, int64_t row);

/// Writes a finite row as `dim` floats, at unit length if `rows` asks for that. Needs DefaultFloatMode.
void convert(const Rows& rows, int64_t row, float* out);

}  // namespace nearside::cpu
