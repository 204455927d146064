// Names the files that are handed over in place of an array.
#pragma once

#include <string>

#include "cli/input_file.hpp"

namespace nearside::cli {

/// What the file seems to be, by its first bytes, with a way out. Empty if they say nothing.
std::string kind_of(const InputFile& file);

}  // namespace nearside::cli
