// The header of NumPy's .npy format.
#pragma once

#include <string>

#include "cli/layout.hpp"

namespace nearside::cli {

bool is_npy(const InputFile& file);

/// Reads versions 1 to 3. It refuses elements other than integers and floats of up to 8 bytes.
Layout npy_layout(const InputFile& file);

/// For rows of little-endian elements.
std::string npy_header(Element element, int64_t rows, int64_t columns);

}  // namespace nearside::cli
